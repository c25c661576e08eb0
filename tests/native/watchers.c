/* gyre_watcher: readiness, its modes, and changes from callbacks. */
#include "tools.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>

static int fds[2];
static struct probe probe;

TEST_OF_RULE(RULE_EDGE, an_edge_is_reported_once_and_again_after_a_restart) {
  for (enum link kind = 0; kind < LINK_KINDS; kind++) {
    make_link(kind, fds);
    start_probe(&probe, fds[0], GYRE_IN | GYRE_EDGE);
    assert_int_equal(events_of_turn(&probe), 0);
    for (int round = 0; round < 3; round++) {
      drain(fds[0]);
      feed(fds, "x");
      assert_int_equal(events_of_turn(&probe), GYRE_IN);
      assert_int_equal(events_of_turn(&probe), 0);
    }
    start_probe(&probe, fds[0], GYRE_IN | GYRE_EDGE);
    assert_int_equal(events_of_turn(&probe), GYRE_IN);
    assert_int_equal(events_of_turn(&probe), 0);
    discard_both(fds);
  }
}

TEST(a_one_shot_watcher_stays_active_and_silent) {
  make_socket_pair(fds);
  start_probe(&probe, fds[0], GYRE_OUT | GYRE_ONESHOT);
  assert_int_equal(events_of_turn(&probe), GYRE_OUT);
  assert_ok(shutdown(fds[1], SHUT_RDWR));
  assert_sleeps();
  assert_int_equal(probe.callbacks, 1);
  assert_true(gyre_alive(loop));
  start_probe(&probe, fds[0], GYRE_ONESHOT);
  assert_int_equal(events_of_turn(&probe), GYRE_HUP);
  discard_both(fds);
}

TEST_OF_RULE(RULE_EVENTS, every_event_that_holds_is_reported_together) {
  make_tcp_pair(fds);
  start_probe(&probe, fds[0], GYRE_IN | GYRE_OUT | GYRE_PRI | GYRE_RDHUP);
  assert_int_equal(events_of_turn(&probe), GYRE_OUT);
  feed(fds, "x");
  assert_int_equal(send(fds[1], "!", 1, MSG_OOB), 1);
  assert_ok(shutdown(fds[1], SHUT_WR));
  await_events(fds[0], POLLRDHUP);
  assert_int_equal(events_of_turn(&probe), GYRE_IN | GYRE_OUT | GYRE_PRI | GYRE_RDHUP);
  start_probe(&probe, fds[0], GYRE_PRI);
  assert_int_equal(events_of_turn(&probe), GYRE_PRI);
  discard_both(fds);
}

TEST_OF_RULE(RULE_EVENTS, errors_and_hang_ups_come_unasked) {
  for (int end = 0; end < 2; end++) {
    make_link(LINK_PIPE, fds);
    start_probe(&probe, fds[end], 0);
    assert_int_equal(events_of_turn(&probe), 0);
    close(fds[!end]);
    assert_int_equal(events_of_turn(&probe), end == 0 ? GYRE_HUP : GYRE_ERR);
    discard(fds[end]);
  }
}

static void never(gyre_loop *unused UNUSED, gyre_watcher *watcher UNUSED, int events) {
  fail_msg("a callback with events %d", events);
}

TEST(bad_starts_are_refused_and_change_nothing) {
  make_socket_pair(fds);
  gyre_watcher other = {0};
  gyre_watcher_stop(loop, &other);
  gyre_watcher_pause(loop, &other);
  start_probe(&probe, fds[0], GYRE_OUT);
  assert_int_equal(gyre_watcher_start(loop, &other, fds[0], GYRE_IN, never), -EEXIST);
  assert_int_equal(gyre_watcher_start(loop, &other, fds[1], GYRE_IN, NULL), -EINVAL);
  assert_int_equal(gyre_watcher_start(loop, &probe.watcher, fds[1], 1 << 20, never), -EINVAL);
  assert_int_equal(gyre_watcher_start(loop, &probe.watcher, -1, GYRE_IN, never), -EBADF);
  assert_int_equal(gyre_watcher_start(loop, &probe.watcher, INT32_MAX, GYRE_IN, never), -EBADF);
  assert_ptr_equal(gyre_watcher_of(loop, fds[0]), &probe.watcher);
  assert_null(gyre_watcher_of(loop, fds[1]));
  assert_null(gyre_watcher_of(loop, -1));
  assert_null(gyre_watcher_of(loop, 50000));
  assert_int_equal(events_of_turn(&probe), GYRE_OUT);
  discard_both(fds);
}

TEST_OF_RULE(RULE_ERROR_ENDS_WATCH, a_closed_fd_gives_an_error_and_pauses_the_watcher) {
  start_probe(&probe, 700, GYRE_IN);
  run();
  assert_int_equal(probe.events, -EBADF);
  assert_false(gyre_active(&probe.watcher.source));
  assert_sleeps();
  gyre_watcher_stop(loop, &probe.watcher);
}

TEST(a_watcher_pauses_resumes_and_moves) {
  make_socket_pair(fds);
  feed(fds, "x");
  start_probe(&probe, fds[0], GYRE_IN);
  assert_int_equal(events_of_turn(&probe), GYRE_IN);
  gyre_watcher_pause(loop, &probe.watcher);
  assert_false(gyre_alive(loop));
  assert_sleeps();
  assert_int_equal(events_of_turn(&probe), 0);
  start_probe(&probe, fds[0], GYRE_IN);
  assert_int_equal(events_of_turn(&probe), GYRE_IN);
  start_probe(&probe, fds[1], GYRE_IN | GYRE_OUT);
  assert_null(gyre_watcher_of(loop, fds[0]));
  assert_int_equal(events_of_turn(&probe), GYRE_OUT);
  discard_both(fds);
}

TEST(stopping_a_paused_watcher_spares_its_successor) {
  struct probe paused = {0};
  make_socket_pair(fds);
  start_probe(&paused, fds[0], GYRE_IN);
  turns(1);
  gyre_watcher_pause(loop, &paused.watcher);
  start_probe(&probe, fds[0], GYRE_OUT);
  gyre_watcher_stop(loop, &paused.watcher);
  assert_int_equal(events_of_turn(&probe), GYRE_OUT);
  discard_both(fds);
}

TEST(checking_an_fd_leaves_its_watch_alone) {
  for (uint32_t mode = 0; mode <= GYRE_UNPINNED; mode += GYRE_UNPINNED) {
    make_socket_pair(fds);
    start_probe(&probe, fds[0], GYRE_IN | mode);
    turns(1);
    assert_ok(gyre_check_pollable(loop, fds[0]));
    feed(fds, "x");
    assert_int_equal(events_of_turn(&probe), GYRE_IN);
    discard_both(fds);
  }
  assert_int_equal(gyre_check_pollable(loop, -1), -EBADF);
  assert_int_equal(gyre_check_pollable(loop, fds[0]), -EBADF);
}

static gyre_watcher *pair[2];

static void start_pair(gyre_watcher_cb callback, uint32_t first_mode) {
  make_socket_pair(fds);
  for (int i = 0; i < 2; i++) {
    pair[i] = calloc(1, sizeof *pair[i]);
    assert_ok(gyre_watcher_start(loop, pair[i], fds[i], GYRE_OUT | (i ? 0 : first_mode), callback));
  }
}

static void end_pair(void) {
  discard_both(fds);
  free(pair[0]);
  free(pair[1]);
}

static void free_both(gyre_loop *unused UNUSED, gyre_watcher *own UNUSED, int events UNUSED) {
  note("called");
  end_pair();
}

static void narrow_both(gyre_loop *unused UNUSED, gyre_watcher *own UNUSED, int events UNUSED) {
  note("called");
  for (int i = 0; i < 2; i++)
    assert_ok(gyre_watcher_start(loop, pair[i], fds[i], GYRE_IN, never));
}

static void pause_both(gyre_loop *unused UNUSED, gyre_watcher *own UNUSED, int events UNUSED) {
  note("called");
  for (int i = 0; i < 2; i++)
    gyre_watcher_pause(loop, pair[i]);
}

TEST(a_callback_can_withdraw_events_that_are_already_collected) {
  const gyre_watcher_cb callbacks[] = {free_both, narrow_both, pause_both};
  for (size_t i = 0; i < COUNT_OF(callbacks); i++) {
    start_pair(callbacks[i], 0);
    turns(3);
    assert_notes("called");
    if (callbacks[i] != free_both)
      end_pair();
  }
}

static void note_which(gyre_loop *unused UNUSED, gyre_watcher *own, int events UNUSED) {
  note("%d", own == pair[1]);
}

TEST(a_last_watcher_follows_the_others) {
  start_pair(note_which, GYRE_LAST);
  turns(3);
  assert_notes("1 0 1 0 1 0");
  end_pair();
}

TEST(a_watcher_shares_its_fd_with_operations) {
  const uint32_t modes[] = {0, GYRE_EDGE, GYRE_ONESHOT, GYRE_UNPINNED};
  for (size_t i = 0; i < COUNT_OF(modes); i++) {
    struct call call = {0};
    char byte;
    make_socket_pair(fds);
    start_probe(&probe, fds[0], GYRE_IN | modes[i]);
    feed(fds, "ab");
    assert_int_equal(events_of_turn(&probe), GYRE_IN);
    assert_ok(gyre_poll(loop, &call.op, fds[0], GYRE_IN, record));
    assert_int_equal(result_of(&call), GYRE_IN);
    receive_all(fds[0], &byte, 1);
    receive_all(fds[0], &byte, 1);
    start_recv(&call, fds[0], &byte, 1);
    turns(2);
    gyre_watcher_stop(loop, &probe.watcher);
    feed(fds, "c");
    assert_int_equal(result_of(&call), 1);
    discard_both(fds);
  }
}

TEST_OF_RULE(RULE_CLOSE, a_destroyed_loop_holds_no_file) {
  make_socket_pair(fds);
  struct probe forgotten = {0};
  start_probe(&forgotten, fds[0], GYRE_IN);
  turns(1);
  use_loop_with((gyre_options){0});
  close(fds[0]);
  assert_int_equal(read(fds[1], &(char){0}, 1), 0);
  close(fds[1]);
}
