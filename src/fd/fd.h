/* The table of fds, the watchers in it, and the loop's buffers for busy sockets. */
#ifndef GYRE_FD_H
#define GYRE_FD_H

#include "base/base.h"
#include "fd/simulated.h"

#include <gyre/backend.h>

#include <poll.h>

/* The events that hold now, as poll(2) gives them. */
static inline int poll_now(int fd, short events) {
  struct pollfd check = {fd, events, 0};
  return TEMP_FAILURE_RETRY(poll(&check, 1, 0)) > 0 ? check.revents : 0;
}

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
  uint16_t flags;
  uint8_t small_receives, small_sends; /* in a row, up to BUSY_AFTER */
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
  FD_READ_AHEAD = 256, /* this and the next are permitted */
  FD_WRITE_BEHIND = 512,
  FD_HAS_BUFFER = 1024, /* it has a socket_buffer */
};

struct fd_table {
  struct fd_entry *entries;
  size_t count;
  size_t armed_count;
  int first_dirty, last_dirty;
  bool pins_ports;

  /* The side set: an epoll set for foreign fds, and for the watches that the backend declines. */
  gyre_backend *side;
  int side_fd;
  size_t side_count;     /* its share of armed_count */
  unsigned silent_looks; /* in a row, in which it had nothing */
  bool side_watched, side_ready;
  bool side_only; /* it has every watch, for an embedder: see loop/embed.c */

  struct simulated_fds simulated;
};

/* So many small transfers in a row make a socket busy. */
enum { BUSY_AFTER = 4 };

/* An extension of a busy socket's kernel buffers. */
struct socket_buffer {
  gyre_request receive; /* multishot. Its fd is the socket's */
  bool is_receiving, is_stopping;
  uint16_t first, last, filled; /* a queue of provided buffers */
  gyre_link unread_link;
  uint32_t held;      /* its index in write_behind.c's table plus one, or 0 */
  uint32_t send_room; /* bytes that the kernel is known to have room for */
  int error;          /* taken from the socket, and owed to the next call that would have got it */
};

struct socket_state {
  struct socket_buffer **buffers; /* by fd */
  size_t buffer_count;
  bool for_operations; /* gyre_recv reads ahead */

  struct buffer_pool *pool; /* made on first use */
  size_t receiving;         /* multishot requests in flight */
  gyre_link unread;         /* sockets that may have bytes to report */

  struct held_sends *held; /* made on first use */
  size_t held_count;       /* only the loop's thread changes it */
};

/* table.c */
int fd_reserve(gyre_loop *loop, int fd);
void fd_mark_dirty(gyre_loop *loop, int fd);
unsigned fd_classify(gyre_loop *loop, int fd);
bool fd_must_stay_unpinned(gyre_loop *loop, int fd, unsigned kinds);
void fd_disarm(gyre_loop *loop, int fd);
void fd_forget_file(gyre_loop *loop, int fd);
/* The events that its watcher and its client await. */
uint32_t fd_interest(gyre_loop *loop, int fd);
void fd_deliver(gyre_loop *loop, int fd, int events);
void fd_report(gyre_host *host, int fd, int events);
void fds_flush(gyre_loop *loop);
/* Asks the backend to watch the side set's fd. */
int fds_watch_side(gyre_loop *loop);
/* Watches the fd at once, for an embedder that waits, or else asks that one for a run. */
void fd_publish(gyre_loop *loop, int fd);
/* The backend has been closed, and the side set's watches are those of its successor. */
void fds_forget_backend(gyre_loop *loop);
void fds_free(gyre_loop *loop);

/* watcher.c */
uint32_t watcher_interest(gyre_loop *loop, const gyre_watcher *watcher);
void watcher_report(gyre_loop *loop, gyre_watcher *watcher, int events);
void watcher_dispatch(gyre_loop *loop, gyre_watcher *watcher);

/* socket_buffer.c: NULL without memory. */
struct socket_buffer *socket_buffer_open(gyre_loop *loop, int fd);
/* Keeps a result that stands for an error which the socket reports only once. */
void socket_buffer_keep_error(struct socket_buffer *socket, ssize_t result);
/* Returns how many bytes that were received ahead it has dropped. */
int socket_buffer_release(gyre_loop *loop, int fd);
void socket_buffers_free(gyre_loop *loop);

/* read_ahead.c */
ssize_t read_ahead_recv(gyre_loop *loop, int fd, void *bytes, size_t length, int flags);
/* Permits it, and takes the socket for busy. */
void read_ahead_begin(gyre_loop *loop, int fd);
/* Starts or stops the multishot receive, and returns the events that still need a watch. */
uint32_t read_ahead_reconcile(gyre_loop *loop, int fd, uint32_t events);
void read_ahead_complete(gyre_host *host, gyre_request *request, const gyre_completion *completion);
void read_ahead_report(gyre_loop *loop);
/* No more bytes leave the kernel early, until the socket has been busy again. */
void read_ahead_stop(gyre_loop *loop, int fd);
/* Precedes a wait in the backend, a barrier's too, as that lets every socket receive. */
void read_ahead_stop_after_fork(gyre_loop *loop);
int read_ahead_release(gyre_loop *loop, struct socket_buffer *socket);
void read_ahead_forget_backend(gyre_loop *loop);
void read_ahead_free(gyre_loop *loop);

/* write_behind.c: GYRE_DECLINED if the caller is to make the syscall. */
ssize_t write_behind_send(gyre_loop *loop, int fd, const struct iovec *iov, size_t count,
                          int flags);
void write_behind_flush(gyre_loop *loop);
/* A flush that also waits for room, as long as the socket makes progress. */
void write_behind_drain(gyre_loop *loop, const struct socket_buffer *socket);
void write_behind_release(gyre_loop *loop, struct socket_buffer *socket);
void write_behind_discard(gyre_loop *loop);
void write_behind_free(gyre_loop *loop);

#endif
