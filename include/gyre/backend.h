/*
 * The interface between the loop and a backend.
 *
 * A backend reports and never calls user code. It needs only `close`, `watch` and `wait`, because
 * it may decline any piece of work, which the loop then does itself:
 *   - a socket request by trying the call and waiting for readiness through `watch`;
 *   - a file request on the worker pool;
 *   - a watch in an epoll set, whose own fd the backend is asked to watch.
 *
 * Decline the kinds of request that you do not know.
 *
 * The structs only grow at their ends, and `version` says how much of them a backend knows.
 */
#ifndef GYRE_BACKEND_H
#define GYRE_BACKEND_H

#include <gyre.h>

#include <errno.h>
#include <signal.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GYRE_BACKEND_VERSION 4

/* As a result: "nothing was done; do it without me". */
#define GYRE_DECLINED (-EOPNOTSUPP)

/* In `file_facts`: what the loop found out just before it offered the request. */
enum {
  GYRE_FILE_REGULAR = 1, /* a regular file on a local file system, opened without O_NONBLOCK */
  GYRE_FILE_DIRECT = 2,  /* O_DIRECT */
  GYRE_FILE_APPEND = 4,  /* O_APPEND */
  GYRE_FILE_MAPPED = 8, /* starting this read waits neither for the block map nor for the journal */
  GYRE_FILE_IN_BOUNDS = 16, /* this read ends within the file */
};

/* In gyre_completion.flags. */
enum {
  GYRE_COMPLETION_MORE = 1,   /* the request goes on */
  GYRE_COMPLETION_BUFFER = 2, /* `buffer_id` has been filled, and is the loop's again */
};

/* A result with more to it than a number. Only GYRE_DECLINED means that nothing was done. */
typedef struct gyre_completion {
  ssize_t result;
  uint32_t flags;
  uint32_t buffer_id;
} gyre_completion;

/* One of a batch of sends. `result` comes in as GYRE_DECLINED. */
typedef struct gyre_batched_send {
  int fd;
  const void *bytes;
  size_t length;
  ssize_t result;
} gyre_batched_send;

enum { GYRE_PROVIDED_BUFFERS_MAX = 16384, GYRE_REGISTERED_BUFFERS_MAX = 64 };

/* The loop, as a backend sees it. These may be called from inside any entry point. */
typedef struct gyre_host gyre_host;
struct gyre_host {
  /* The events that hold on a watched fd. Or an error or GYRE_DECLINED, which ends the watch. */
  void (*ready)(gyre_host *host, int fd, int events);
  /* The one result of an accepted request. GYRE_DECLINED, -EAGAIN, -EINTR, an -ECANCELED that
   * the loop did not ask for, and -ENOMEM except from an fsync, all mean that nothing was done. */
  void (*complete)(gyre_host *host, gyre_request *request, ssize_t result);
  /* A value from $GYRE_OPTIONS. Your own settings have a dot in their name: "mine.depth". */
  int64_t (*setting)(gyre_host *host, const char *name, int64_t fallback);
  /* Says why `open` fails, or what it found. */
  void (*explain)(gyre_host *host, const char *text);
  /* Add to backend_calls, backend_rebuilds and submissions. */
  gyre_counters *counters;

  /* Version 2: in place of `complete`, for a multishot request. Use it for no other, as a backend
   * of version 1 that wraps yours may have given you a host that ends above. */
  void (*complete_with)(gyre_host *host, gyre_request *request, const gyre_completion *completion);

  /* Version 4, for GYRE_REQUEST_SEND_ZERO_COPY, which completes as a send does and may be short.
   * If the kernel keeps using the bytes, call `pin_bytes` just before `complete`. Give what it
   * returns to `unpin_bytes` when that is over, and in `close` at the latest unless that is
   * `forked`. `release_fd` does not wait for it. */
  void *(*pin_bytes)(gyre_host *host, gyre_request *request);
  void (*unpin_bytes)(gyre_host *host, void *pin);
};

/* A callback that the poll phase is about to run. */
typedef struct gyre_event {
  void *token;
  int fd;         /* events with the same value keep their order, unless it is -1. The jobs of a
                     pool of one thread share -2 */
  bool may_delay; /* false for readiness, which is only true now, and in a run that never waits */
} gyre_event;

/* Make this the first field of your state. */
typedef struct gyre_backend {
  const struct gyre_backend_type *type;
} gyre_backend;

typedef struct gyre_backend_type {
  unsigned version; /* GYRE_BACKEND_VERSION */
  const char *name;

  /* Allocates the state. The loop fills in `type`. */
  int (*open)(gyre_host *host, gyre_backend **out);
  /* Frees it, and first completes each request still held, declining it if need be. With `forked`
   * the kernel objects are the parent's: drop them without using them, and complete nothing. */
  void (*close)(gyre_backend *backend, bool forked);
  /*
   * Replaces the fd's `before` events by `events`, either of which may be 0. It is
   * level-triggered unless GYRE_EDGE is set, and each call looks at readiness afresh. Events must
   * be true when reported, unless GYRE_HINT is set. With GYRE_UNPINNED, hold no reference to the
   * file outside `wait`. After `events` of 0, hold none at all. An error or GYRE_DECLINED leaves
   * the watch as it was.
   */
  int (*watch)(gyre_backend *backend, int fd, uint32_t before, uint32_t events);
  /* Reports all that is ready, waiting up to `timeout_ns` (-1: no limit) if nothing is, with the
   * signal mask `mask` unless that is NULL. Returning early with 0 is fine, as on EINTR. */
  int (*wait)(gyre_backend *backend, int64_t timeout_ns, const sigset_t *mask);

  /* Optional, as a set of three. `submit` returns 0 or GYRE_DECLINED, and is followed by `wait` or
   * `flush` before any user code runs. A socket has one reading and one writing request at most. */
  int (*submit)(gyre_backend *backend, gyre_request *request);
  /* Hastens the request's completion, with -ECANCELED if it has not happened yet. */
  void (*cancel)(gyre_backend *backend, gyre_request *request);
  /* The fd may be closed next. Returns when its requests, all cancelled before, have completed. */
  void (*release_fd)(gyre_backend *backend, int fd);

  /* Optional, for embedding: an fd that is readable while `wait` would report something. */
  int (*pollable_fd)(gyre_backend *backend);
  /* Optional: hands held-back work to the kernel, before an embedded loop's run returns. */
  int (*flush)(gyre_backend *backend);

  /* Optional: reorders a batch, and returns how many run now. The rest come again next turn.
   * A loop that would have waited for an event runs the first one even if that is 0. */
  size_t (*arrange)(gyre_backend *backend, gyre_event *events, size_t count);
  /* Optional: how many of `length` bytes, at least 1, one transfer on a stream socket may move.
   * `direction` is GYRE_IN or GYRE_OUT. It covers every send, and the reads that the loop makes
   * itself, except where the program is owed a whole one: blocking sends, reads with flags, and
   * fds that are watched for edges. From version 4 it is also asked how many of `length` entries a
   * gyre_recv_datagrams may fill. */
  size_t (*limit)(gyre_backend *backend, int fd, size_t length, int direction);

  /* Version 2. All are optional, and count only beside `submit`. */

  /* Hands submitted requests to the kernel now, without waiting, and may then stand for the `wait`
   * that follows a `submit`. With it, a backend is offered the drop-in's file calls too, and its
   * `release_fd` must also await requests that were not cancelled. */
  void (*start)(gyre_backend *backend);
  /* Makes each send, on different sockets, with MSG_DONTWAIT and MSG_NOSIGNAL before it returns. */
  void (*send_batch)(gyre_backend *backend, gyre_batched_send *sends, size_t count);
  /* Lends a buffer to the multishot receives, until a completion names it or the backend is closed.
   * With it, a backend is offered those. Only the first call may fail. A receive must report every
   * byte that it takes, and take none once it has been cancelled. */
  int (*provide_buffer)(gyre_backend *backend, uint32_t id, void *bytes, uint32_t size);

  /* While the backend has no watch and no request, the loop may wait in the epoll set of the
   * watches that it declined, and not call `wait` at all. */
  bool may_be_bypassed;

  /* Version 3, optional. Asked at the end of gyre_release_fd: whether the kernel still holds the
   * file for work that was beyond the reach of a cancel. */
  bool (*holds_fd)(gyre_backend *backend, int fd);

  /* Version 4, optional. The memory may be pinned, until another call for this index. That has a
   * `length` of 0. Transfers must work whether or not it is. */
  void (*register_buffer)(gyre_backend *backend, unsigned index, void *memory, size_t length);
} gyre_backend_type;

/* A backend built as a shared object defines this. */
GYRE_API extern const gyre_backend_type gyre_backend_plugin;

/* Makes a backend available by its name. `type` must last. -EEXIST if the name is taken. */
GYRE_API int gyre_backend_register(const gyre_backend_type *type);
/* Opens a backend by name, by path or as "auto". A backend that wraps another calls this. */
GYRE_API int gyre_backend_open(const char *name, gyre_host *host, gyre_backend **out);

#ifdef __cplusplus
}
#endif

#endif
