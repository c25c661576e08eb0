/* The built-in backends, and the choice among them. */
#ifndef GYRE_REGISTRY_H
#define GYRE_REGISTRY_H

#include "base/base.h"

#include <gyre/backend.h>

struct backend_state {
  gyre_host host;
  gyre_backend *main;        /* NULL in a forked child until it runs */
  bool redo_wait;            /* the backend gave work back during the wait */
  bool may_fall_back;        /* "auto" chose it */
  gyre_backend *former_ring; /* after a fall-back, while zero-copy sends linger in it */
  gyre_timer former_ring_check;
  char *wanted;
  const char *name;
  char reason[ERROR_TEXT_SIZE];
};

extern const gyre_backend_type epoll_backend;
extern const gyre_backend_type ring_backend;
extern const gyre_backend_type shuffle_backend;

/* An entry point of version 2, or NULL. An older backend's type ends before them. */
#define BACKEND_ENTRY(backend, name)                                                               \
  ((backend)->type->version >= 2 && (backend)->type->submit ? (backend)->type->name : NULL)

/* Whether it takes requests, and its version has this kind. The loop does the last kinds itself. */
static inline bool backend_knows_request(const gyre_backend *backend, const gyre_request *request) {
  int kind = request->kind;
  unsigned since = kind < GYRE_REQUEST_READV ? 1 : kind < GYRE_REQUEST_RENAMEAT ? 2 : 4;
  return backend->type->submit && kind < GYRE_REQUEST_SPLICE && backend->type->version >= since;
}

static inline bool backend_holds_fd(gyre_backend *backend, int fd) {
  return backend->type->version >= 3 && backend->type->holds_fd &&
         backend->type->holds_fd(backend, fd);
}

/* Makes a ring fail, rather than risk a syscall under a filter that the program installs later. */
void ring_yield_to_filters(gyre_backend *backend);

/* Does what a close would, but waits for no zero-copy send. Each call looks for their end. */
void ring_give_up(gyre_backend *backend);

/* Whether the settings and the kernel let a ring take such a request. */
bool ring_supports(const gyre_backend *backend, const gyre_request *request);

/* Names the loop's side set and wake-up fd, which no one misses if a closed ring keeps them. */
void ring_note_own_fds(gyre_backend *backend, int side_fd, int wake_fd);

bool backend_is_auto(const char *name);
int backend_open_for_loop(const char *name, gyre_host *host, gyre_backend **out);
/* During a backend's open: false if another backend wraps it. */
bool backend_opens_for_loop(void);
int backend_open_type(const gyre_backend_type *type, gyre_host *host, gyre_backend **out);

/* What epoll_ctl says to adding the fd to this epoll backend, which stays as it was. */
int epoll_check_fd(gyre_backend *backend, int fd);

#endif
