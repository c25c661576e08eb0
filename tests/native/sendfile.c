/* gyre_sendfile. out[1] writes what out[0] reads. */
#include "bulk.h"

#include <fcntl.h>

static int out[2], file;
static struct call call, other, third;
static struct iovec pieces[2];

static void begin(enum link kind) {
  call = other = third = (struct call){0};
  write_file("file", bulk, BULK);
  file = open("file", O_RDONLY | O_CLOEXEC);
  make_narrow_link(kind, out);
}

static void end(void) {
  discard(file);
  discard_both(out);
}

static void start_sendfile(int64_t offset, size_t length) {
  assert_ok(gyre_sendfile(loop, &call.op, out[1], file, offset, length, record));
}

static void stall(void) {
  begin(LINK_UNIX);
  start_sendfile(0, BULK);
  run_until_readable(out[0]);
}

TEST(a_sendfile_sends_a_range_in_order_with_other_sends_and_leaves_the_position) {
  for (enum link kind = 0; kind < STREAM_LINKS; kind++) {
    begin(kind);
    assert_ok(fcntl(out[1], F_SETFL, 0));
    start_text(&other, out[1], &pieces[0], "<");
    start_sendfile(7, BULK - 10);
    start_text(&third, out[1], &pieces[1], ">");
    assert_int_equal(collect(out[0], arrived, BULK - 8), BULK - 8);
    assert_int_equal(result_of(&call), BULK - 10);
    assert_true(arrived[0] == '<' && arrived[BULK - 9] == '>');
    assert_memory_equal(arrived + 1, bulk + 7, BULK - 10);
    assert_int_equal(lseek(file, 0, SEEK_CUR), 0);
    run();
    end();
  }
}

TEST(a_sendfile_is_short_at_the_end_of_the_file_which_ends_a_chain) {
  const size_t cases[][3] = {
      {BULK - 5, SIZE_MAX, 5}, {BULK - 5, 6, 5}, {BULK + 1, 9, 0}, {0, 0, 0}, {1, 2, 2}};
  begin(LINK_UNIX);
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    start_sendfile((int64_t)cases[i][0], cases[i][1]);
    assert_ok(gyre_send(loop, gyre_after(&call.op, &other.op), out[1], NULL, 0, record));
    assert_int_equal(result_of(&call), cases[i][2]);
    bool is_short = cases[i][2] < cases[i][1] && cases[i][1] != SIZE_MAX;
    assert_int_equal(result_of(&other), is_short ? -ECANCELED : 0);
    assert_int_equal(drain(out[0]), cases[i][2]);
  }
  end();
}

TEST(a_chain_opens_sends_and_closes) {
  begin(LINK_TCP);
  assert_ok(gyre_openat(loop, &other.op, AT_FDCWD, "file", O_RDONLY, 0, record));
  assert_ok(gyre_sendfile(loop, gyre_after(&other.op, &call.op), out[1], GYRE_PREVIOUS_FD, 0, BULK,
                          record));
  assert_ok(gyre_close(loop, gyre_after(&call.op, &third.op), GYRE_PREVIOUS_FD, record));
  assert_int_equal(collect(out[0], arrived, BULK), BULK);
  assert_memory_equal(arrived, bulk, BULK);
  assert_ok(result_of(&third));
  assert_int_equal(call.result, BULK);
  end();
}

TEST(a_file_that_cannot_be_spliced_is_sent_too) {
  char expected[4096];
  begin(LINK_UNIX);
  int special = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
  ssize_t size = read(special, expected, sizeof expected);
  assert_ok(gyre_sendfile(loop, &call.op, out[1], special, 0, sizeof expected, record));
  assert_int_equal(result_of(&call), size);
  assert_int_equal(read(out[0], arrived, BULK), size);
  assert_memory_equal(arrived, expected, (size_t)size);
  discard(special);
  end();
}

TEST(any_range_of_a_file_with_o_direct_is_sent) {
  const size_t cases[][2] = {{0, BULK}, {7, BULK - 10}, {BULK - 3, 3}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    begin(LINK_TCP);
    assert_true(fcntl(file, F_SETFL, O_DIRECT) == 0 || errno == EINVAL);
    start_sendfile((int64_t)cases[i][0], cases[i][1]);
    assert_int_equal(collect(out[0], arrived, cases[i][1]), cases[i][1]);
    assert_int_equal(result_of(&call), cases[i][1]);
    assert_memory_equal(arrived, bulk + cases[i][0], cases[i][1]);
    end();
  }
}

TEST(slow_peers_occupy_no_worker) {
  enum { PEERS = 6 };
  static struct call calls[PEERS];
  int links[PEERS][2];
  begin(LINK_UNIX);
  for (int i = 0; i < PEERS; i++) {
    make_narrow_link(LINK_UNIX, links[i]);
    assert_ok(gyre_sendfile(loop, &calls[i].op, links[i][1], file, 0, BULK, record));
    run_until_readable(links[i][0]);
  }
  run_for_ms(10);
  assert_sleeps();
  start_sendfile(0, 9);
  assert_int_equal(result_of(&call), 9);
  for (int i = 0; i < PEERS; i++)
    assert_ok(gyre_cancel(loop, &calls[i].op));
  run();
  for (int i = 0; i < PEERS; i++)
    discard_both(links[i]);
  end();
}

TEST(an_interrupted_sendfile_reports_what_left_and_ends_later_sends_too) {
  for (int by_deadline = 0; by_deadline < 2; by_deadline++) {
    stall();
    start_text(&other, out[1], &pieces[0], "behind");
    if (by_deadline)
      expire(&call);
    else
      assert_ok(gyre_cancel(loop, &call.op));
    assert_in_range(result_of(&call), 1, BULK - 1);
    assert_int_equal(result_of(&other), -ECANCELED);
    assert_int_equal(drain(out[0]), call.result);
    start_sendfile(0, 9);
    assert_int_equal(result_of(&call), 9);
    end();
  }
}

TEST(a_sendfile_waits_for_a_worker_and_a_deadline_there_cuts_nothing) {
  static struct gate gates[4];
  begin(LINK_UNIX);
  for (size_t i = 0; i < COUNT_OF(gates); i++) {
    submit_gate(&gates[i], 0);
    await_flag(&gates[i].entered);
  }
  start_sendfile(0, 9);
  start_text(&other, out[1], &pieces[0], "next");
  turns(2);
  expire(&call);
  assert_int_equal(result_of(&call), -ETIMEDOUT);
  assert_int_equal(result_of(&other), 4);
  assert_int_equal(drain(out[0]), 4);
  for (size_t i = 0; i < COUNT_OF(gates); i++)
    gates[i].open = true;
  run();
  end();
}

/* After one turn a worker often has it. */
TEST(closing_either_fd_ends_a_sendfile_first) {
  for (int round = 0; round < 24; round++) {
    bool closes_file = round & 1;
    begin(LINK_UNIX);
    call.name = "sendfile";
    other.name = "close";
    start_sendfile(0, BULK);
    turns(round / 2 % 3);
    if (round >= 12 && round / 2 % 3 > 0)
      await_events(out[0], POLLIN);
    assert_ok(gyre_close(loop, &other.op, closes_file ? file : out[1], record));
    assert_ok(result_of(&other));
    assert_notes("sendfile close");
    assert_int_equal(drain(out[0]), call.result == -ECANCELED ? 0 : call.result);
    discard(closes_file ? out[1] : file);
    discard(out[0]);
  }
}

static void send_to_nobody(void) {
  assert_true(signal(SIGPIPE, SIG_DFL) != SIG_ERR);
  stall();
  start_text(&other, out[1], &pieces[0], "behind");
  discard(out[0]);
  assert_true(is_broken_pipe(result_of(&call)));
  assert_int_equal(result_of(&other), call.result);
  start_sendfile(0, BULK);
  assert_int_equal(result_of(&call), -EPIPE);
}

TEST(a_peer_that_has_gone_is_an_error_and_no_signal) {
  run_in_child(send_to_nobody);
}

static void end_in_child(void) {
  assert_true(result_of(&call) < BULK);
  assert_int_equal(result_of(&other), -ECANCELED);
  end();
  assert_ok(gyre_loop_destroy(loop));
}

TEST(a_sendfile_that_has_begun_stays_with_the_parent_after_a_fork) {
  stall();
  start_text(&other, out[1], &pieces[0], ">");
  run_in_child(end_in_child);
  assert_int_equal(collect(out[0], arrived, BULK + 1), BULK + 1);
  assert_memory_equal(arrived, bulk, BULK);
  run();
  end();
}

TEST(an_embedder_is_woken_for_the_worker_and_for_room) {
  int fd = gyre_loop_fd(loop);
  size_t total = 0;
  begin(LINK_UNIX);
  start_sendfile(0, BULK);
  while (call.callbacks == 0) {
    await_events(fd, POLLIN);
    turns(1);
    total += drain(out[0]);
  }
  assert_int_equal(total, BULK);
  end();
}

TEST(unsuitable_arguments_give_their_errors) {
  int udp[2], pipe[2];
  begin(LINK_UNIX);
  make_link(LINK_UDP, udp);
  make_link(LINK_PIPE, pipe);
  assert_int_equal(gyre_sendfile(loop, &call.op, out[1], file, -1, 1, record), -EINVAL);
  assert_int_equal(gyre_sendfile(loop, &call.op, out[1], -1, 0, 1, record), -EBADF);
  assert_int_equal(gyre_sendfile(loop, &call.op, -1, file, 0, 1, record), -EBADF);
  assert_int_equal(gyre_sendfile(loop, &call.op, pipe[1], file, 0, 1, record), -ENOTSOCK);
  assert_int_equal(gyre_sendfile(loop, &call.op, udp[1], file, 0, 1, record), -EPROTOTYPE);
  const int bad[][2] = {
      {open("file", O_WRONLY), -EBADF}, {open(".", O_RDONLY), -EISDIR}, {dup(pipe[0]), -ESPIPE}};
  for (size_t i = 0; i < COUNT_OF(bad); i++) {
    assert_ok(gyre_sendfile(loop, &call.op, out[1], bad[i][0], 0, 1, record));
    start_text(&other, out[1], &pieces[0], "behind");
    assert_int_equal(result_of(&call), bad[i][1]);
    assert_int_equal(result_of(&other), bad[i][1]);
    discard(bad[i][0]);
  }
  assert_false(is_readable(out[0]));
  discard_both(udp);
  discard_both(pipe);
  end();
}
