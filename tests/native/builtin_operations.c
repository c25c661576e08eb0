/* That the ring, and no emulation, does the operations that it should, and how traces show them. */
#include "calls.h"
#include "files.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>

static void use_ring(void) {
  use_loop_with((gyre_options){
      .backend = "io_uring",
      .settings = "ring_files=1,ring_sockets=1,task_run=defer,sqpoll=0,cached_files=1"});
}

static int results;

static void count_results(gyre_loop *unused, gyre_op *op, ssize_t result) {
  if (gyre_active(&op->source))
    results++;
  else
    record(unused, op, result);
}

static void receive_bytes(const int fds[2], int count) {
  assert_ok(gyre_recv_multishot(loop, &sole_call.op, fds[0], count_results));
  turns(1);
  for (int i = 0; i < count; i++) {
    results = 0;
    assert_int_equal(write(fds[1], "x", 1), 1);
    run_until_positive(&results);
  }
  assert_ok(gyre_cancel(loop, &sole_call.op));
  assert_int_equal(result_of(&sole_call), -ECANCELED);
}

TEST(a_multishot_receive_is_one_request) {
  int fds[2];
  use_ring();
  make_tcp_pair(fds);
  receive_bytes(fds, 50);
  assert_int_equal(counters().backend_bytes_received, 50);
  assert_int_equal(counters().io_calls, 0);
  assert_in_range(counters().submissions, 1, 5);
  discard_both(fds);
  use_loop_with((gyre_options){0});
}

static bool kernel_is_at_least(long major, long minor) {
  struct utsname system;
  char *end;
  assert_ok(uname(&system));
  long own = strtol(system.release, &end, 10);
  return own > major || (own == major && strtol(end + 1, NULL, 10) >= minor);
}

TEST(sizes_change_without_the_pool_where_the_kernel_has_the_request) {
  use_ring();
  int fd = open_file("file", O_RDWR | O_CREAT);
  assert_ok(DO(fallocate, fd, 0, 0, 1)); /* a worker may have to look the mount up */
  uint64_t pooled = counters().file_ops_pooled;
  assert_ok(DO(fallocate, fd, 0, 0, 9));
  assert_int_equal(counters().file_ops_pooled, pooled);
  assert_ok(DO(ftruncate, fd, 5));
  assert_int_equal(counters().file_ops_pooled, pooled + !kernel_is_at_least(6, 9));
  assert_int_equal(stat_of("file").st_size, 5);
  discard(fd);
  use_loop_with((gyre_options){0});
}

static char text[1 << 18];

static const char *contents_of(const char *path) {
  int fd = open_file(path, O_RDONLY);
  memset(text, 0, sizeof text);
  assert_in_range(read(fd, text, sizeof text - 1), 1, sizeof text - 2);
  close(fd);
  return text;
}

/* A ring's fdinfo lists its buffers. */
static bool is_pinned(const void *block) {
  char entry[64], path[64];
  snprintf(entry, sizeof entry, ": %p/%ld\n", block, BLOCK_BYTES);
  for (int fd = 0; fd < 64; fd++) {
    snprintf(path, sizeof path, "/proc/self/fdinfo/%d", fd);
    if (fcntl(fd, F_GETFD) >= 0 && strstr(contents_of(path), entry))
      return true;
  }
  return false;
}

TEST(a_registered_buffer_is_pinned_until_it_is_unregistered) {
  static _Alignas(BLOCK_BYTES) char block[BLOCK_BYTES];
  use_ring();
  write_blocks("file", 2);
  int fd = open_direct("file", O_RDONLY);
  assert_ok(gyre_register_buffer(loop, block, sizeof block));
  for (int tries = 0; counters().backend_bytes_read == 0 && tries < 10; tries++)
    assert_int_equal(DO(read, fd, block, sizeof block, BLOCK_BYTES), BLOCK_BYTES);
  assert_int_equal(block_index(block), 1);
  assert_true(is_pinned(block));
  assert_ok(gyre_unregister_buffer(loop, block));
  assert_false(is_pinned(block));
  discard(fd);
  use_loop_with((gyre_options){0});
}

static void do_traced_work(void) {
  static struct call first;
  int fds[2], others[2];
  assert_ok(setenv("GYRE_TRACE", "trace", 1));
  use_loop_with((gyre_options){0});
  make_socket_pair(fds);
  make_socket_pair(others);
  receive_bytes(fds, 3);
  START(&first, mkdirat, AT_FDCWD, "dir", 0700);
  CHAIN(&first, &sole_call, splice, others[0], fds[0], 1);
  set_deadline_in_ms(&sole_call.op, 1);
  run();
  assert_int_equal(result_of(&sole_call), -ETIMEDOUT);
  assert_ok(gyre_catch_signal(loop, &sole_call.op, SIGUSR1, count_results));
  assert_ok(gyre_cancel(loop, &sole_call.op));
  run();
}

TEST(a_trace_has_one_span_for_each_operation_however_often_it_calls_back) {
  run_in_child(do_traced_work);
  contents_of("trace");
  assert_int_equal(count_in(text, "\"ph\":\"b\""), 4);
  assert_int_equal(count_in(text, "\"ph\":\"e\""), 4);
  assert_int_equal(count_in(text, "\"result\":-110"), 1);
  /* The two ends of its span, and of each of its four callbacks. */
  assert_int_equal(count_in(text, "\"gyre_recv_multishot\""), 10);
  assert_int_equal(count_in(text, "\"gyre_splice\""), 4);
  assert_int_equal(count_in(text, "\"gyre_catch_signal\""), 4);
}
