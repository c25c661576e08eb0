/* Deadlines, on each way that an operation can wait. */
#include "calls.h"
#include "files.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>

enum { SOON_MS = 2, NEVER_MS = 600000, WORKERS = 4 };

static struct call calls[3];
static char bytes[8 << 20];

static void assert_times_out(struct call *call) {
  set_deadline_in_ms(&call->op, SOON_MS);
  uint64_t deadline_ns = gyre_now_ns(loop) + SOON_MS * MS;
  assert_int_equal(result_of(call), -ETIMEDOUT);
  assert_true(clock_ns() >= deadline_ns);
}

TEST(a_receive_times_out_and_loses_nothing) {
  for (enum link kind = 0; kind < SOCKET_LINKS; kind++) {
    int fds[2];
    make_link(kind, fds);
    start_recv(calls, fds[0], bytes, 9);
    assert_times_out(calls);
    feed(fds, "x");
    start_recv(calls, fds[0], bytes, 9);
    set_deadline_in_ms(&calls->op, NEVER_MS);
    assert_int_equal(result_of(calls), 1);
    assert_false(gyre_alive(loop));
    discard_both(fds);
  }
}

TEST(an_accept_a_poll_a_read_and_a_wait_for_a_process_time_out) {
  struct sockaddr_in address;
  int listener = make_listener(&address), fds[2];
  START(calls, accept, listener, NULL, NULL);
  assert_times_out(calls);
  START(calls, poll, listener, GYRE_IN);
  assert_times_out(calls);
  discard(listener);
  assert_ok(pipe(fds));
  START(calls, read, fds[0], bytes, 1, -1);
  assert_times_out(calls);
  discard_both(fds);

  skip_under_qemu("QEMU cannot wait for a pidfd");
  pid_t child = fork();
  if (child == 0)
    _exit((int)sleep(60));
  START(calls, wait_process, child);
  assert_times_out(calls);
  assert_ok(kill(child, SIGKILL));
  assert_int_equal(DO(wait_process, child), SIGKILL);
}

TEST(a_file_operation_times_out_in_the_queue_of_the_pool) {
  struct gate gates[WORKERS] = {0};
  for (int i = 0; i < WORKERS; i++) {
    submit_gate(&gates[i], 0);
    await_flag(&gates[i].entered);
  }
  START(calls, mkdirat, AT_FDCWD, "never", 0700);
  assert_times_out(calls);
  for (int i = 0; i < WORKERS; i++)
    gates[i].open = true;
  run();
  assert_int_equal(access("never", F_OK), -1);
}

TEST(a_send_that_times_out_reports_the_bytes_that_left) {
  int fds[2];
  const struct iovec all = {bytes, sizeof bytes};
  make_socket_pair(fds);
  for (int i = 0; i < 3; i++)
    START(&calls[i], send, fds[1], &all, 1);
  turns(3);
  assert_ok(gyre_set_deadline(loop, &calls[0].op, 0));
  assert_ok(gyre_set_deadline(loop, &calls[1].op, 0));
  run();
  assert_in_range(result_of(&calls[0]), 1, sizeof bytes - 1);
  assert_int_equal(result_of(&calls[1]), -ETIMEDOUT);
  assert_int_equal(result_of(&calls[2]), -ECANCELED);
  assert_int_equal(drain(fds[0]), calls[0].result);
  discard_both(fds);
}

TEST(each_operation_of_an_fd_has_its_own_deadline) {
  int fds[2];
  make_socket_pair(fds);
  for (int i = 0; i < 3; i++)
    start_recv(&calls[i], fds[0], bytes + i, 1);
  set_deadline_in_ms(&calls[0].op, 4 * SOON_MS);
  set_deadline_in_ms(&calls[1].op, NEVER_MS);
  assert_times_out(&calls[2]);
  assert_int_equal(result_of(&calls[0]), -ETIMEDOUT);
  feed(fds, "x");
  assert_int_equal(result_of(&calls[1]), 1);
  discard_both(fds);
}

TEST(a_deadline_can_be_moved_or_removed_and_ends_with_its_operation) {
  int fds[2];
  make_socket_pair(fds);
  for (int i = 0; i < 3; i++) {
    start_recv(&calls[i], fds[0], bytes + i, 1);
    set_deadline_in_ms(&calls[i].op, SOON_MS);
  }
  set_deadline_in_ms(&calls[0].op, NEVER_MS);
  assert_ok(gyre_set_deadline(loop, &calls[1].op, UINT64_MAX));
  assert_ok(gyre_cancel(loop, &calls[2].op));
  assert_int_equal(result_of(&calls[2]), -ECANCELED);
  assert_int_equal(gyre_set_deadline(loop, &calls[2].op, 0), -ENOENT);
  start_recv(&calls[2], fds[0], bytes + 2, 1);
  run_for_ms(3 * SOON_MS);
  assert_times_out(&calls[0]);
  feed(fds, "xy");
  assert_int_equal(result_of(&calls[1]), 1);
  assert_int_equal(result_of(&calls[2]), 1);
  discard_both(fds);
}

TEST(a_byte_that_races_a_deadline_is_received_once) {
  int fds[2];
  make_tcp_pair(fds);
  for (int round = 0; round < 40; round++) {
    start_recv(calls, fds[0], bytes, 9);
    turns(round % 3);
    feed(fds, "x");
    assert_ok(gyre_set_deadline(loop, &calls->op, 0));
    run();
    ssize_t result = result_of(calls);
    assert_true(result == 1 || result == -ETIMEDOUT);
    assert_int_equal(drain(fds[0]), result != 1);
  }
  discard_both(fds);
}

TEST(an_embedder_is_told_of_a_deadline) {
  int fds[2];
  make_socket_pair(fds);
  int loop_fd = gyre_loop_fd(loop);
  start_recv(calls, fds[0], bytes, 1);
  turns(2);
  set_deadline_in_ms(&calls->op, SOON_MS);
  while (calls->callbacks == 0) {
    await_events(loop_fd, GYRE_IN);
    turns(1);
  }
  assert_int_equal(result_of(calls), -ETIMEDOUT);
  discard_both(fds);
}

static int allocations;

static void *count_allocation(void *memory, size_t size) {
  allocations++;
  return realloc(memory, size);
}

TEST(a_deadline_allocates_nothing) {
  int fds[2];
  make_socket_pair(fds);
  start_recv(calls, fds[0], bytes, 1);
  turns(2);
  gyre_set_allocator(count_allocation, free);
  assert_times_out(calls);
  gyre_set_allocator(realloc, free);
  assert_int_equal(allocations, 0);
  discard_both(fds);
}
