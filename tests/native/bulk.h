/* What the tests of splice, sendfile and zero-copy sends share: many bytes, and narrow links. */
#ifndef GYRE_TESTS_BULK_H
#define GYRE_TESTS_BULK_H

#include "tools.h"

#include <poll.h>
#include <signal.h>

enum { BULK = 600000 };

/* Every stretch of it is different. */
static char bulk[BULK];
static char arrived[BULK + 64] UNUSED;

__attribute__((constructor)) static void fill_bulk(void) {
  for (size_t i = 0; i < BULK; i++)
    bulk[i] = (char)(i + i / 251);
}

static inline void set_buffer_size(int fd, int name, int size) {
  setsockopt(fd, SOL_SOCKET, name, &size, sizeof size);
}

/* One that holds much less than `bulk`. */
static inline void make_narrow_link(enum link kind, int fds[2]) {
  make_link(kind, fds);
  set_buffer_size(fds[1], SO_SNDBUF, 65536);
  set_buffer_size(fds[0], SO_RCVBUF, 65536);
}

/* Runs the loop, and reads past it until `length` bytes have come or the stream has ended. */
static inline size_t collect(int fd, char *bytes, size_t length) {
  size_t total = 0;
  while (total < length) {
    turns(1);
    ssize_t size = read(fd, bytes + total, length - total);
    if (size == 0)
      break;
    assert_true(size > 0 || errno == EAGAIN);
    if (size < 0)
      poll(&(struct pollfd){fd, POLLIN}, 1, 1);
    else
      total += (size_t)size;
  }
  return total;
}

static inline void run_until_readable(int fd) {
  while (!is_readable(fd))
    run_for_ms(1);
}

static inline void start_text(struct call *call, int fd, struct iovec *piece, const char *text) {
  *piece = (struct iovec){(void *)text, strlen(text)};
  assert_ok(gyre_send(loop, &call->op, fd, piece, 1, record));
}

static inline void expire(struct call *call) {
  assert_ok(gyre_set_deadline(loop, &call->op, gyre_now_ns(loop) + MS));
}

/* Closes it so that its peer gets a reset. */
static inline void reset(int fd) {
  assert_ok(setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)));
  discard(fd);
}

static inline bool is_broken_pipe(ssize_t result) {
  return result == -EPIPE || result == -ECONNRESET;
}

#endif
