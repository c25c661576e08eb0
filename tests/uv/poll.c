/* Poll handles. */
#include "ends.h"

static uv_poll_t poller, rival;
static int fds[2];

static void watch(enum medium medium, bool writes, int events) {
  make_pair(medium, writes, fds);
  assert_ok(uv_poll_init_socket(loop, &poller, fds[0]));
  assert_ok(uv_poll_start(&poller, events, note_poll));
}

static void finish(void) {
  close_and_wait(&poller);
  close(fds[0]);
  close(fds[1]);
}

TEST(only_events_that_were_asked_for_are_reported) {
  watch(OVER_TCP, false, UV_READABLE);
  assert_int_equal(poller.io_watcher.fd, fds[0]); /* older BIND reads this field */
  turn();
  send_byte(fds[1]);
  turn();
  assert_ok(uv_poll_start(&poller, UV_READABLE | UV_WRITABLE | UV_DISCONNECT, note_poll));
  turn();
  assert_ok(shutdown(fds[1], SHUT_WR));
  turn();
  assert_ok(uv_poll_start(&poller, UV_DISCONNECT, note_poll));
  turn();
  assert_notes("events:1 events:3 events:7 events:4");
  assert_ok(uv_poll_start(&poller, 0, note_poll));
  assert_false(uv_is_active((uv_handle_t *)&poller));
  finish();
}

TEST(urgent_data_wakes_a_handle_that_asks_for_nothing_else) {
  watch(OVER_TCP, false, UV_PRIORITIZED);
  turn();
  assert_int_equal(send(fds[1], "!", 1, MSG_OOB), 1);
  turn();
  assert_notes("events:8");
  finish();
}

TEST(a_bare_hang_up_counts_as_what_was_asked_for) {
  watch(OVER_PIPE, false, UV_READABLE);
  turn();
  close(fds[1]);
  fds[1] = -1;
  turn();
  assert_notes("events:1");
  finish();
}

TEST(an_error_stops_the_handle) {
  watch(OVER_PIPE, true, UV_WRITABLE);
  close(fds[1]);
  fds[1] = -1;
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("poll:-9");
  finish();
}

TEST(an_fd_has_one_active_handle) {
  make_pair(OVER_PIPE, false, fds);
  assert_ok(fcntl(fds[0], F_SETFL, 0));
  assert_ok(uv_poll_init(loop, &rival, fds[0]));
  assert_true(fcntl(fds[0], F_GETFL) & O_NONBLOCK);
  assert_ok(uv_poll_init(loop, &poller, fds[0]));
  assert_ok(uv_poll_start(&poller, UV_READABLE, note_poll));
  assert_int_equal(uv_poll_start(&rival, UV_READABLE, note_poll), UV_EEXIST);
  uv_poll_t third;
  assert_int_equal(uv_poll_init(loop, &third, fds[0]), UV_EEXIST);
  assert_int_equal(uv_poll_init(loop, &third, -1), UV_EBADF);
  finish();
}

static void close_both(uv_poll_t *handle, int status, int events) {
  note_poll(handle, status, events);
  uv_close((uv_handle_t *)&poller, NULL);
  uv_close((uv_handle_t *)&rival, NULL);
}

TEST(a_handle_closed_in_the_poll_phase_gets_no_callback) {
  watch(OVER_TCP, false, UV_WRITABLE);
  assert_ok(uv_poll_init(loop, &rival, fds[1]));
  assert_ok(uv_poll_start(&poller, UV_WRITABLE, close_both));
  assert_ok(uv_poll_start(&rival, UV_WRITABLE, close_both));
  turn();
  assert_notes("events:2");
  finish();
}

static void take_a_turn(void *unused) {
  (void)unused;
  turn();
}

TEST(an_fd_that_is_closed_before_the_stop_ends_and_its_number_stays_silent) {
  EACH_STREAM (medium) {
    int stranger[2];
    make_pair(medium, false, stranger);
    watch(medium, false, UV_READABLE);
    turn();
    assert_int_equal(dup2(stranger[0], fds[0]), fds[0]);
    assert_true(events_of(fds[1], POLLRDHUP, 5000) & (POLLRDHUP | POLLHUP | POLLERR));
    send_byte(stranger[1]);
    assert_int_equal(events_of(fds[0], POLLIN, 5000), POLLIN);
    turn();
    if (medium == OVER_TCP) {
      uv_thread_t thread;
      assert_ok(uv_thread_create(&thread, take_a_turn, NULL));
      assert_ok(uv_thread_join(&thread));
      assert_true(uv_backend_fd(loop) >= 0);
      turn();
    }
    assert_notes("");
    finish();
    close(stranger[0]);
    close(stranger[1]);
  }
}
