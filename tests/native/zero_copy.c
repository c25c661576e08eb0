/* gyre_send_zero_copy, whether or not it copies. */
#include "zero_copy.h"

#include <fcntl.h>
#include <sys/resource.h>

static struct iovec pieces[2];

static void send_between_others(enum link kind, size_t length) {
  struct call before = {0};
  make_narrow_link(kind, out);
  start_text(&before, out[1], &pieces[0], "<");
  start_lending(length);
  start_text(&other, out[1], &pieces[1], ">");
  assert_int_equal(collect(out[0], arrived, length + 2), length + 2);
  assert_true(arrived[0] == '<' && arrived[length + 1] == '>');
  assert_memory_equal(arrived + 1, bulk, length);
  run();
  assert_int_equal(result_of(&call), length);
  discard_both(out);
}

TEST(a_zero_copy_send_sends_every_byte_in_order_with_other_sends) {
  const size_t lengths[] = {0, 1, 20000, BULK};
  for (enum link kind = 0; kind < STREAM_LINKS; kind++)
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
      send_between_others(kind, lengths[i]);
}

TEST(on_a_datagram_socket_each_zero_copy_send_is_one_datagram) {
  make_link(LINK_UDP, out);
  start_lending(20000);
  assert_ok(gyre_send_zero_copy(loop, &other.op, out[1], bulk, 5, record));
  run();
  await_events(out[0], POLLIN);
  assert_int_equal(read(out[0], arrived, BULK), 20000);
  assert_memory_equal(arrived, bulk, 20000);
  await_events(out[0], POLLIN);
  assert_int_equal(read(out[0], arrived, BULK), 5);
  discard_both(out);
}

TEST(a_cancel_or_a_deadline_does_not_free_the_bytes_early) {
  leave_bytes_queued();
  gyre_cancel(loop, &call.op);
  gyre_set_deadline(loop, &call.op, gyre_now_ns(loop));
  assert_sleeps();
  assert_bulk_arrives(QUEUED);
  assert_int_equal(result_of(&call), QUEUED);
  discard_both(out);
}

TEST(an_interrupted_zero_copy_send_reports_what_left_and_ends_later_sends_too) {
  make_narrow_link(LINK_TCP, out);
  start_lending(BULK);
  start_text(&other, out[1], &pieces[0], "behind");
  run_until_readable(out[0]);
  assert_ok(gyre_cancel(loop, &call.op));
  assert_int_equal(result_of(&other), -ECANCELED);
  assert_ok(shutdown(out[1], SHUT_WR));
  size_t total = collect(out[0], arrived, BULK);
  assert_in_range(total, 1, BULK - 1);
  assert_memory_equal(arrived, bulk, total);
  assert_int_equal(result_of(&call), total);
  discard_both(out);
}

/* Its first part has left, and the rest waits for room. An embedded loop waits without a ring. */
TEST(a_close_or_a_deadline_ends_a_partly_sent_zero_copy_send) {
  for (int round = 0; round < 4; round++) {
    bool closes = round & 1;
    make_narrow_link(LINK_TCP, out);
    start_lending(BULK);
    turns(1);
    if (round >= 2)
      assert_true(gyre_loop_fd(loop) >= 0);
    run_until_readable(out[0]);
    if (!closes) {
      assert_ok(gyre_set_deadline(loop, &call.op, 0));
      turns(2);
    }
    assert_ok(gyre_close(loop, &other.op, out[1], record));
    size_t total = collect(out[0], arrived, BULK);
    assert_in_range(total, 1, BULK - 1);
    assert_memory_equal(arrived, bulk, total);
    assert_ok(result_of(&other));
    assert_int_equal(result_of(&call), total);
    discard(out[0]);
    use_loop_with((gyre_options){0});
  }
}

TEST(a_close_happens_at_once_and_calls_back_after_the_zero_copy_send) {
  for (int releases_first = 0; releases_first < 2; releases_first++) {
    leave_bytes_queued();
    int released = releases_first ? gyre_release_fd(loop, out[1]) : 0;
    assert_true(released == 0 || released == -EBUSY);
    assert_ok(gyre_close(loop, &other.op, out[1], record));
    assert_int_equal(fcntl(out[1], F_GETFD), -1);
    run_for_ms(2);
    assert_true(other.callbacks <= call.callbacks);
    assert_int_equal(collect(out[0], arrived, BULK), QUEUED);
    assert_memory_equal(arrived, bulk, QUEUED);
    assert_ok(result_of(&other));
    assert_true(call.callbacks == 1 && call.result == QUEUED);
    discard(out[0]);
  }
}

TEST(a_later_file_with_the_same_number_does_not_wait_for_a_zero_copy_send) {
  int link[2];
  leave_bytes_queued();
  gyre_release_fd(loop, out[1]);
  make_socket_pair(link);
  assert_int_equal(dup2(link[0], out[1]), out[1]);
  assert_ok(gyre_release_fd(loop, out[1]));
  assert_ok(gyre_close(loop, &other.op, out[1], record));
  assert_ok(result_of(&other));
  assert_bulk_arrives(QUEUED);
  assert_int_equal(result_of(&call), QUEUED);
  discard(out[0]);
  discard_both(link);
}

TEST(a_close_that_resets_ends_a_zero_copy_send_although_the_peer_never_reads) {
  leave_bytes_queued();
  assert_ok(setsockopt(out[1], SOL_SOCKET, SO_LINGER, &(struct linger){1}, sizeof(struct linger)));
  assert_ok(gyre_close(loop, &other.op, out[1], record));
  assert_ok(result_of(&other));
  assert_int_equal(call.callbacks, 1);
  discard(out[0]);
}

static void send_into_reset(void) {
  assert_true(signal(SIGPIPE, SIG_DFL) != SIG_ERR);
  make_narrow_link(LINK_TCP, out);
  start_lending(BULK);
  run_until_readable(out[0]);
  reset(out[0]);
  assert_true(is_broken_pipe(result_of(&call)));
  start_lending(BULK);
  assert_int_equal(result_of(&call), -EPIPE);
  discard(out[1]);
}

TEST(a_reset_is_an_error_and_no_signal) {
  run_in_child(send_into_reset);
}

/* Root has no such limit. */
static void send_without_locked_memory(void) {
  turns(1);
  assert_ok(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){4096, 4096}));
  if (getuid() == 0 && setuid(65534) != 0)
    skip_because("root cannot be left");
  send_between_others(LINK_TCP, BULK);
}

TEST(a_zero_copy_send_works_where_no_memory_may_be_pinned) {
  run_in_child(send_without_locked_memory);
}

static void release_in_child(void) {
  assert_int_equal(result_of(&call), QUEUED);
  discard_both(out);
}

TEST(a_forked_child_does_not_wait_for_its_parents_pages) {
  leave_bytes_queued();
  run_in_child(release_in_child);
  assert_bulk_arrives(QUEUED);
  assert_int_equal(result_of(&call), QUEUED);
  discard_both(out);
}

TEST(a_zero_copy_send_outlasts_a_change_of_thread) {
  leave_bytes_queued();
  on_another_thread(assert_loop_works);
  assert_bulk_arrives(QUEUED);
  assert_int_equal(result_of(&call), QUEUED);
  discard_both(out);
}

TEST(after_a_change_of_thread_a_silent_peer_holds_up_only_its_own) {
  static struct call stuck;
  int silent[2];
  make_tcp_pair(silent);
  set_buffer_size(silent[1], SO_SNDBUF, 1 << 20);
  assert_ok(gyre_send_zero_copy(loop, &stuck.op, silent[1], bulk, QUEUED, record));
  leave_bytes_queued();
  on_another_thread(assert_loop_works);
  assert_bulk_arrives(QUEUED);
  assert_int_equal(result_of(&call), QUEUED);
  assert_int_equal(collect(silent[0], arrived, QUEUED), QUEUED);
  assert_int_equal(result_of(&stuck), QUEUED);
  discard_both(silent);
  discard_both(out);
}

TEST(an_embedder_is_woken_when_the_bytes_are_free) {
  leave_bytes_queued();
  int fd = gyre_loop_fd(loop);
  turns(2);
  for (size_t total = 0; total < QUEUED; total += drain(out[0]))
    await_events(out[0], POLLIN);
  while (call.callbacks == 0) {
    await_events(fd, POLLIN);
    turns(1);
  }
  assert_int_equal(call.result, QUEUED);
  discard_both(out);
}

TEST(unsuitable_arguments_give_their_errors) {
  assert_int_equal(gyre_send_zero_copy(loop, &call.op, -1, bulk, 1, record), -EBADF);
  make_link(LINK_PIPE, out);
  assert_int_equal(gyre_send_zero_copy(loop, &call.op, out[1], NULL, 1, record), -EINVAL);
  assert_int_equal(gyre_send_zero_copy(loop, &call.op, out[1], bulk, SIZE_MAX, record), -EINVAL);
  start_lending(BULK);
  assert_int_equal(result_of(&call), -ENOTSOCK);
  discard_both(out);
}
