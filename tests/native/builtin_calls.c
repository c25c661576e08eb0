/* How many syscalls the built-in backends make, by the loop's counters. */
#include "tools.h"

#include <fcntl.h>

enum { SOCKETS = 100, SENDS = 16 };

static gyre_counters before;

/* A ring of the default size, which takes what it can. */
static void use_default_settings(void) {
  use_loop_with((gyre_options){.settings = "ring_size=256,ring_sockets,multishot_poll"});
  run_for_ms(1);
  before = counters();
}

/* A transfer is a syscall of the loop's own or a ring entry. */
static uint64_t transfers(void) {
  return counters().io_calls - before.io_calls + counters().submissions - before.submissions;
}

TEST(the_sends_of_one_turn_leave_in_one_syscall) {
  static char text[] = "a-b-c-d-e-f-g-h-i-j-k-l-m-n-o-p";
  for (enum link kind = 0; kind < STREAM_LINKS; kind++) {
    struct call calls[SENDS] = {0};
    struct iovec pieces[SENDS];
    int fds[2];
    use_default_settings();
    make_link(kind, fds);
    for (size_t i = 0; i < SENDS; i++) {
      pieces[i] = (struct iovec){&text[2 * i], 1};
      assert_ok(gyre_send(loop, &calls[i].op, fds[1], &pieces[i], 1, record));
    }
    assert_false(is_readable(fds[0]));
    run();
    assert_int_equal(transfers(), 1);
    char received[SENDS + 1] = "";
    receive_all(fds[0], received, SENDS);
    assert_string_equal(received, "abcdefghijklmnop");
    discard_both(fds);
  }
}

TEST(an_empty_turn_makes_no_syscall) {
  use_default_settings();
  turns(100);
  assert_int_equal(counters().backend_calls, before.backend_calls);
}

TEST(changes_of_interest_that_cancel_out_cost_nothing) {
  struct probe probe = {0};
  int fds[2];
  use_default_settings();
  make_socket_pair(fds);
  start_probe(&probe, fds[0], GYRE_IN);
  turns(2);
  before = counters();
  for (int i = 0; i < 10; i++) {
    start_probe(&probe, fds[0], GYRE_OUT);
    gyre_watcher_pause(loop, &probe.watcher);
    start_probe(&probe, fds[0], GYRE_IN);
  }
  assert_int_equal(events_of_turn(&probe), 0);
  assert_in_range(counters().backend_calls - before.backend_calls, 0, 1);
  discard_both(fds);
}

static int links[SOCKETS][2];
static struct call receives[SOCKETS];

static void start_receives(void) {
  static char bytes[SOCKETS];
  for (int i = 0; i < SOCKETS; i++) {
    make_socket_pair(links[i]);
    start_recv(&receives[i], links[i][0], &bytes[i], 1);
  }
  turns(1);
}

static void finish_receives_in_one_turn(void) {
  for (int i = 0; i < SOCKETS; i++)
    feed(links[i], "x");
  assert_ok(gyre_run(loop, GYRE_RUN_NOWAIT));
  for (int i = 0; i < SOCKETS; i++) {
    assert_int_equal(result_of(&receives[i]), 1);
    discard_both(links[i]);
  }
}

TEST(hazard_10_one_turn_finishes_every_ready_operation) {
  start_receives();
  finish_receives_in_one_turn();
}

static void take_operations_in_one_enter(void) {
  use_loop_with((gyre_options){.backend = "io_uring",
                               .settings = "ring_size=256,ring_sockets,multishot_poll"});
  run_for_ms(1);
  before = counters();
  start_receives();
  assert_int_equal(counters().submissions - before.submissions, SOCKETS);
  assert_int_equal(counters().backend_calls - before.backend_calls, 1);
  finish_receives_in_one_turn();
  assert_int_equal(counters().io_calls, 0);
}

/* A child has closed no loops, so its ring is made at once. */
TEST(the_ring_takes_a_turns_operations_in_one_enter) {
  run_in_child(take_operations_in_one_enter);
}

TEST(watchers_go_through_the_ring_also_when_the_loops_fd_was_asked_for) {
  use_loop_with((gyre_options){.backend = "io_uring"});
  assert_true(gyre_loop_fd(loop) >= 0);
  turns(1);
  before = counters();
  struct call call = {0};
  int fds[2];
  make_socket_pair(fds);
  assert_ok(gyre_poll(loop, &call.op, fds[0], GYRE_OUT, record));
  run();
  assert_true(counters().submissions > before.submissions);
  discard_both(fds);
  use_loop_with((gyre_options){0});
}

/* A ring that is torn down loses its results, and a second fsync would not give the error again. */
TEST(an_fsync_is_never_a_ring_request) {
  struct call call = {0};
  use_default_settings();
  int fd = open("file", O_WRONLY | O_CREAT, 0600);
  assert_ok(gyre_fsync(loop, &call.op, fd, false, record));
  assert_ok(result_of(&call));
  assert_int_equal(counters().file_ops_pooled, 1);
  discard(fd);
}
