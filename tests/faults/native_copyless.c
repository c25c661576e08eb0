/* Splice, sendfile and zero-copy sends under faults. */
#include "native_loop.h"

#include <fcntl.h>
#include <poll.h>

static int in[2], out[2];
static size_t arrived;

/* Whatever fails, the peer gets a beginning of the payload. */
static void read_arrivals(void) {
  for (ssize_t size; (size = read(out[0], received, sizeof received)) > 0;
       arrived += (size_t)size) {
    assert_true(arrived + (size_t)size <= sizeof payload);
    assert_memory_equal(received, payload + arrived, (size_t)size);
  }
}

static void await_arrivals(size_t size) {
  while (arrived < size) {
    give_up_on_error();
    must(gyre_run(loop, GYRE_RUN_NOWAIT));
    poll(&(struct pollfd){out[0], POLLIN}, 1, 1);
    read_arrivals();
  }
  settle();
}

static void keep_output(void (*make)(int fds[2])) {
  make(out);
  keep_fd(out[0]);
  keep_fd(out[1]);
  assert_ok(setsockopt(out[1], SOL_SOCKET, SO_SNDBUF, &(int){40000}, sizeof(int)));
}

static void splice_on(gyre_loop *unused, gyre_op *op, ssize_t result) {
  on_op(unused, op, result);
  if (result > 0 && went_well(gyre_splice(loop, op, in[0], out[1], SIZE_MAX, splice_on)))
    owe(op);
}

SCENARIO(splices_into_a_full_socket) {
  enum { FIRST = 70000, REST = 100000 };
  static const struct iovec first = {payload, FIRST};
  keep_socket_pair(in);
  keep_output(make_socket_pair);
  assert_int_equal(write(in[1], payload + FIRST, REST), REST);
  assert_ok(shutdown(in[1], SHUT_WR));
  START(0, gyre_send, out[1], &first, 1, on_op);
  START(1, gyre_splice, in[0], out[1], SIZE_MAX, splice_on);
  must(gyre_run(loop, GYRE_RUN_NOWAIT));
  await_arrivals(FIRST + REST);
  assert_int_equal(results[1], 0);
}

/* ops[0] sends the bytes before it. */
static void send_last_byte(size_t index) {
  static struct iovec last;
  last = (struct iovec){payload + index, 1};
  START(1, gyre_send, out[1], &last, 1, on_op);
  await_arrivals(index + 1);
  assert_int_equal(results[0], index);
}

SCENARIO(a_sendfile_and_a_send_behind_it) {
  write_file("file", payload, sizeof payload);
  int file = keep_fd(open("file", O_RDONLY));
  keep_output(make_socket_pair);
  START(0, gyre_sendfile, out[1], file, 0, sizeof payload - 1, on_op);
  send_last_byte(sizeof payload - 1);
}

/* No more than the peer takes unread, or a scenario that gives up would wait for ever. */
SCENARIO(a_zero_copy_send_and_a_send_behind_it) {
  enum { SIZE = 50000 };
  keep_output(make_tcp_pair);
  START(0, gyre_send_zero_copy, out[1], payload, SIZE, on_op);
  send_last_byte(SIZE);
}
