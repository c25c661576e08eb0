/* Chains, deadlines, multishot operations and changes to files, under faults. */
#include "files.h"
#include "native_loop.h"

#define CHAIN(index, function, ...)                                                                \
  started(&ops[index], function(loop, gyre_after(&ops[(index)-1], &ops[index]), __VA_ARGS__))

/* The trial finds the fd if no close follows a failure. A close that could not even start leaves
 * it to the scenario. */
static void on_close(gyre_loop *unused, gyre_op *op, ssize_t result) {
  if (result == 0)
    hand_over_fd((int)results[1]);
  else if (results[1] > 0)
    assert_int_equal(result, -ENOMEM);
  on_op(unused, op, result);
}

SCENARIO(a_chain_that_replaces_a_file) {
  static const struct iovec pieces[] = {{payload, 3000}, {payload + 3000, 3000}};
  static const struct iovec back[] = {{received, 1}, {received + 1, 9000}};
  rmdir("dir");
  START(0, gyre_mkdirat, AT_FDCWD, "dir", 0700, on_op);
  CHAIN(1, gyre_openat, AT_FDCWD, "next", O_RDWR | O_CREAT | O_TRUNC, 0600, on_new_fd);
  CHAIN(2, gyre_fallocate, GYRE_PREVIOUS_FD, 0, 0, 8000, on_op);
  CHAIN(3, gyre_writev, GYRE_PREVIOUS_FD, pieces, 2, -1, on_op);
  CHAIN(4, gyre_ftruncate, GYRE_PREVIOUS_FD, 5000, on_op);
  CHAIN(5, gyre_readv, GYRE_PREVIOUS_FD, back, 2, 0, on_op);
  CHAIN(6, gyre_close, GYRE_PREVIOUS_FD, on_close);
  CHAIN(7, gyre_renameat, AT_FDCWD, "next", AT_FDCWD, "file", 0, on_op);
  CHAIN(8, gyre_unlinkat, AT_FDCWD, "dir", AT_REMOVEDIR, on_op);
  settle();
  assert_int_equal(results[5], 5000);
  assert_memory_equal(received, payload, 5000);
  assert_int_equal(stat_of("file").st_size, 5000);
}

SCENARIO(a_writev_to_a_stream) {
  static const struct iovec pieces[] = {{payload, 7}, {payload + 7, sizeof payload - 7}};
  int fds[2];
  keep_socket_pair(fds);
  START(0, gyre_writev, fds[0], pieces, 2, -1, on_op);
  receive_payload(fds[1], 1, 0, sizeof payload);
  settle();
  assert_int_equal(results[0], sizeof payload);
}

static void on_time_out(gyre_loop *unused, gyre_op *op, ssize_t result) {
  assert_true(result < 0);
  on_op(unused, op, result == -ETIMEDOUT ? 0 : result);
}

static void on_connection(gyre_loop *unused, gyre_op *op, ssize_t result) {
  if (result < 0) {
    on_time_out(unused, op, result);
    return;
  }
  keep_fd((int)result);
  results[1]++;
}

SCENARIO(accepting_until_a_deadline) {
  struct sockaddr_in address;
  int listener = keep_fd(make_listener(&address));
  keep_fd(connect_to(&address));
  keep_fd(connect_to(&address));
  START(0, gyre_accept_multishot, listener, on_connection);
  AWAIT(results[1] == 2);
  must(gyre_set_deadline(loop, &ops[0], 0));
  settle();
}

SCENARIO(a_multishot_receive) {
  receive_multishot();
}

SCENARIO(a_registered_buffer) {
  static _Alignas(BLOCK_BYTES) char block[BLOCK_BYTES];
  int fd = keep_fd(open_direct("file", O_RDWR | O_CREAT));
  must(gyre_register_buffer(loop, block, sizeof block));
  for (int round = 0; round < 2; round++) {
    START(0, gyre_write, fd, memcpy(block, payload, sizeof block), sizeof block, 0, on_op);
    settle();
    START(0, gyre_read, fd, memset(block, 0, sizeof block), sizeof block, 0, on_op);
    settle();
    assert_memory_equal(block, payload, sizeof block);
  }
}
