/* A zero-copy send that overwrites its bytes as it calls back, so that the peer sees it if that was
 * too early. out[1] writes what out[0] reads. */
#ifndef GYRE_TESTS_ZERO_COPY_H
#define GYRE_TESTS_ZERO_COPY_H

#include "bulk.h"

/* More than the peer takes unread, and less than the socket does. */
enum { QUEUED = 200000 };

static int out[2];
static struct call call, other;
static char lent[BULK];

static void overwrite(gyre_loop *unused, gyre_op *op, ssize_t result) {
  memset(lent, 0xff, sizeof lent);
  record(unused, op, result);
}

static inline void start_lending(size_t length) {
  call = other = (struct call){0};
  memcpy(lent, bulk, BULK);
  assert_ok(gyre_send_zero_copy(loop, &call.op, out[1], lent, length, overwrite));
}

/* Returns once a later, empty send has called back. Some of the bytes have yet to leave. */
static inline void leave_bytes_queued(void) {
  make_tcp_pair(out);
  set_buffer_size(out[1], SO_SNDBUF, 1 << 20);
  start_lending(QUEUED);
  assert_ok(gyre_send(loop, &other.op, out[1], NULL, 0, record));
  assert_ok(result_of(&other));
}

static inline void assert_bulk_arrives(size_t length) {
  assert_int_equal(collect(out[0], arrived, length), length);
  assert_memory_equal(arrived, bulk, length);
}

#endif
