/* The table of fds, and the watchers in it. */
#ifndef GYRE_FD_H
#define GYRE_FD_H

#include "base/base.h"

#include <gyre/backend.h>

/* What else waits on an fd beside its watcher: the head of its operations' state. */
struct fd_client {
  const struct fd_client_type *type;
};

struct fd_client_type {
  /* Starts whatever can start, before the wait. */
  void (*flush)(gyre_loop *loop, struct fd_client *client);
  uint32_t (*interest)(gyre_loop *loop, const struct fd_client *client);
  void (*report)(gyre_loop *loop, struct fd_client *client, int events);
  /* The backend has been closed, with any requests that it held. */
  void (*forget_backend)(gyre_loop *loop, struct fd_client *client);
  void (*free)(struct fd_client *client);
};

/* What the loop knows about one fd number. */
struct fd_entry {
  gyre_watcher *watcher;
  struct fd_client *client; /* made on first use and kept */
  uint32_t armed;           /* the events that the backend or the side set has */
  int32_t next_dirty;
  uint8_t flags;
};

enum {
  FD_DIRTY = 1,      /* on the list that the next flush goes through */
  FD_REARM = 2,      /* to be watched again even if its events are the same */
  FD_IN_SIDE = 4,    /* the backend declined it */
  FD_CLASSIFIED = 8, /* the three flags below are known */
  FD_STREAM = 16,
  FD_HOLDS_PORT = 32,
  FD_LOCAL = 64, /* a pipe, a device such as a terminal, or a socket that is not IP */
  FD_NONBLOCKING = 128,
};

struct fd_table {
  struct fd_entry *entries;
  size_t count;
  size_t armed_count;
  int first_dirty, last_dirty;
  bool pins_ports;

  /* The side set: an epoll set for the watches that the backend declines. */
  gyre_backend *side;
  int side_fd;
  bool side_watched, side_ready;
  bool side_only; /* it has every watch, for an embedder: see loop/embed.c */
};

/* table.c */
int fd_reserve(gyre_loop *loop, int fd);
void fd_mark_dirty(gyre_loop *loop, int fd);
uint8_t fd_classify(gyre_loop *loop, int fd);
bool fd_must_stay_unpinned(gyre_loop *loop, int fd, uint8_t kinds);
void fd_disarm(gyre_loop *loop, int fd);
void fd_forget_file(gyre_loop *loop, int fd);
void fd_report(gyre_host *host, int fd, int events);
void fds_flush(gyre_loop *loop);
void fds_forget_backend(gyre_loop *loop);
void fds_free(gyre_loop *loop);

/* watcher.c */
uint32_t watcher_interest(gyre_loop *loop, const gyre_watcher *watcher);
void watcher_report(gyre_loop *loop, gyre_watcher *watcher, int events);
void watcher_dispatch(gyre_loop *loop, gyre_watcher *watcher);

#endif
