/* Signal handles. */
#include "libuv.h"

#include <pthread.h>
#include <stdio.h>

static uv_signal_t handles[3];

static void on_signal(uv_signal_t *handle, int signum) {
  assert_int_equal(signum, handle->signum);
  note("%c%d", (char)('a' + (handle - handles)), signum == SIGUSR1 ? 1 : 2);
}

static void listen_for(int index, int signum) {
  assert_ok(uv_signal_init(loop, &handles[index]));
  assert_ok(uv_signal_start(&handles[index], on_signal, signum));
}

static void listen_once(int index, int signum) {
  assert_ok(uv_signal_init(loop, &handles[index]));
  assert_ok(uv_signal_start_oneshot(&handles[index], on_signal, signum));
}

static void expect_turn(const char *notes) {
  uv_run(loop, UV_RUN_NOWAIT);
  assert_notes(notes);
}

static bool is_caught(int signum) {
  struct sigaction action;
  assert_ok(sigaction(signum, NULL, &action));
  return action.sa_handler != SIG_DFL;
}

TEST(every_signal_reaches_every_handle_in_order) {
  listen_for(2, SIGUSR1);
  listen_for(1, SIGUSR2);
  listen_for(0, SIGUSR1);
  raise(SIGUSR2);
  raise(SIGUSR1);
  raise(SIGUSR2);
  assert_notes("");
  expect_turn("b2 a1 c1 b2");
  expect_turn("");
}

static void note_closed(uv_handle_t *handle) {
  note("closed-%c", (char)('a' + ((uv_signal_t *)handle - handles)));
}

static void raise_and_close(uv_check_t *check) {
  raise(SIGUSR1);
  uv_close((uv_handle_t *)&handles[0], note_closed);
  uv_close((uv_handle_t *)&handles[1], note_closed);
  uv_check_stop(check);
}

TEST(a_close_callback_waits_until_caught_signals_are_read) {
  static uv_check_t check;
  listen_for(0, SIGUSR1);
  listen_for(1, SIGUSR2);
  uv_check_init(loop, &check);
  uv_check_start(&check, raise_and_close);
  expect_turn("closed-b");
  expect_turn("closed-a");
}

TEST(a_burst_arrives_whole_in_one_turn) {
  listen_for(0, SIGUSR1);
  char expected[3 * 200] = "";
  for (size_t i = 0; i < 200; i++) {
    raise(SIGUSR1);
    snprintf(expected + strlen(expected), sizeof " a1", i > 0 ? " a1" : "a1");
  }
  expect_turn(expected);
}

TEST(signals_that_cannot_be_caught_are_refused) {
  assert_ok(uv_signal_init(loop, &handles[0]));
  const int refused[] = {0, -1, SIGKILL, SIGSTOP, NSIG, 4096};
  for (size_t i = 0; i < COUNT_OF(refused); i++)
    assert_int_equal(uv_signal_start(&handles[0], on_signal, refused[i]), UV_EINVAL);
  assert_false(uv_is_active((uv_handle_t *)&handles[0]));
  assert_ok(uv_signal_stop(&handles[0]));
}

TEST(the_last_stop_restores_the_default) {
  listen_for(0, SIGUSR1);
  listen_for(1, SIGUSR1);
  assert_ok(uv_signal_stop(&handles[0]));
  assert_true(is_caught(SIGUSR1));
  assert_true(uv_loop_alive(loop));
  assert_ok(uv_signal_stop(&handles[1]));
  assert_false(is_caught(SIGUSR1));
  assert_false(uv_loop_alive(loop));
  assert_int_equal(handles[1].signum, 0);
}

TEST(one_shot_resets_the_disposition_on_arrival) {
  listen_once(0, SIGUSR1);
  raise(SIGUSR1);
  assert_false(is_caught(SIGUSR1));
  expect_turn("a1");
  assert_false(uv_is_active((uv_handle_t *)&handles[0]));
}

TEST(one_shot_follows_lasting_handles_and_leaves_them_listening) {
  listen_once(0, SIGUSR1);
  listen_for(1, SIGUSR1);
  raise(SIGUSR1);
  raise(SIGUSR1);
  expect_turn("b1 a1 b1");
  listen_once(2, SIGUSR1);
  assert_ok(uv_signal_stop(&handles[1]));
  raise(SIGUSR1);
  assert_false(is_caught(SIGUSR1));
  expect_turn("c1");
}

TEST(a_caught_signal_follows_its_handle_only_while_that_wants_it) {
  for (int i = 0; i < 3; i++)
    listen_for(i, SIGUSR1);
  raise(SIGUSR1);
  assert_ok(uv_signal_start(&handles[0], on_signal, SIGUSR2));
  assert_ok(uv_signal_stop(&handles[1]));
  assert_ok(uv_signal_stop(&handles[2]));
  assert_ok(uv_signal_start(&handles[2], on_signal, SIGUSR1));
  expect_turn("c1");
}

static void close_all(uv_signal_t *handle, int signum) {
  on_signal(handle, signum);
  uv_close((uv_handle_t *)&handles[0], NULL);
  uv_close((uv_handle_t *)&handles[1], NULL);
}

TEST(closing_drops_signals_that_were_caught) {
  listen_for(0, SIGUSR1);
  listen_for(1, SIGUSR1);
  assert_ok(uv_signal_start(&handles[0], close_all, SIGUSR1));
  raise(SIGUSR1);
  raise(SIGUSR1);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("a1");
}

static void on_readable(uv_poll_t *poller, int status, int events) {
  (void)status, (void)events;
  note("io");
  uv_close((uv_handle_t *)poller, NULL);
}

TEST(signals_come_after_the_other_callbacks_of_the_poll_phase) {
  static uv_poll_t poller;
  int fds[2];
  make_socket_pair(fds);
  listen_for(0, SIGUSR1);
  assert_ok(uv_poll_init(loop, &poller, fds[0]));
  assert_ok(uv_poll_start(&poller, UV_READABLE, on_readable));
  expect_turn("");
  raise(SIGUSR1);
  assert_int_equal(write(fds[1], "x", 1), 1);
  expect_turn("io a1");
  close(fds[0]);
  close(fds[1]);
}

static void *raise_later(void *unused) {
  sleep_ms(20);
  raise(SIGUSR1);
  return unused;
}

TEST(a_signal_on_another_thread_wakes_every_loop) {
  uv_loop_t other;
  assert_ok(uv_loop_init(&other));
  assert_ok(uv_signal_init(&other, &handles[1]));
  assert_ok(uv_signal_start_oneshot(&handles[1], on_signal, SIGUSR1));
  listen_once(0, SIGUSR1);
  pthread_t thread;
  assert_ok(pthread_create(&thread, NULL, raise_later, NULL));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_ok(uv_run(&other, UV_RUN_DEFAULT));
  assert_ok(pthread_join(thread, NULL));
  assert_notes("a1 b1");
  uv_close((uv_handle_t *)&handles[1], NULL);
  assert_ok(uv_run(&other, UV_RUN_DEFAULT));
  assert_ok(uv_loop_close(&other));
}

static void catch_in_child(void) {
  assert_ok(uv_loop_fork(loop));
  raise(SIGUSR2);
  expect_turn("b2");
  raise(SIGUSR2);
}

TEST(loop_fork_carries_handles_over_and_keeps_the_processes_apart) {
  listen_for(0, SIGUSR1);
  listen_for(1, SIGUSR2);
  expect_turn("");
  raise(SIGUSR1);
  run_in_child(catch_in_child);
  expect_turn("a1");
}

static void close_in_child(void) {
  assert_ok(uv_loop_fork(loop));
  uv_close((uv_handle_t *)&handles[0], NULL);
  uv_run(loop, UV_RUN_NOWAIT);
}

TEST(a_child_that_closes_its_handle_leaves_the_parent_listening) {
  listen_for(0, SIGUSR1);
  expect_turn("");
  run_in_child(close_in_child);
  raise(SIGUSR1);
  expect_turn("a1");
}

static void catch_as_daemon(void) {
  raise(SIGUSR1);
  expect_turn("a1");
  raise(SIGUSR1);
  expect_turn("a1");
}

TEST(a_daemon_catches_signals_without_loop_fork) {
  listen_for(0, SIGUSR1);
  run_in_child(catch_as_daemon);
}
