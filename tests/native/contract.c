/*
 * The rules of <gyre/backend.h>, one at a time. `gyre check` runs these first. Each uses as little
 * else as it can, so that the first one to fail names the cause.
 */
#include "tools.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <time.h>

enum { MANY = 100 };

static int fds[2];
static struct probe probe;
static struct call call;

/* TCP, because the loop asks nothing special of its watches. */
static void watch_socket(uint32_t events) {
  make_tcp_pair(fds);
  probe.callbacks = 0;
  start_probe(&probe, fds[0], events);
}

TEST_OF_RULE(RULE_CLOSE, a_closed_backend_leaves_no_fd_open) {
  const int fds_before = count_open_fds();
  use_loop_with((gyre_options){0});
  const int fds_leaked = count_open_fds() - fds_before;
  assert_int_equal(fds_leaked, 0);
}

TEST_OF_RULE(RULE_TIMEOUT, a_wait_with_a_timeout_of_zero_returns_at_once) {
  watch_socket(GYRE_IN);
  turns(1);
  discard_both(fds);
}

TEST_OF_RULE(RULE_TIMEOUT, a_wait_ends_when_its_timeout_expires) {
  watch_socket(GYRE_IN);
  const uint64_t start_ns = clock_ns();
  run_for_ms(10);
  const uint64_t waited_ms = (clock_ns() - start_ns) / MS;
  assert_in_range(waited_ms, 10, 5000);
  discard_both(fds);
}

TEST_OF_RULE(RULE_REPORT_ALL, an_fd_that_becomes_readable_is_reported_by_the_next_wait) {
  watch_socket(GYRE_IN);
  assert_int_equal(events_of_turn(&probe), 0);
  feed(fds, "x");
  assert_int_equal(events_of_turn(&probe), GYRE_IN);
  discard_both(fds);
}

TEST_OF_RULE(RULE_RETURNS_ZERO, a_wait_that_reports_events_returns_0_and_not_their_number) {
  watch_socket(GYRE_OUT);
  turns(1);
  if (strstr(gyre_last_error(), "backend failed"))
    fail_msg("the loop took the result for an error: %s", gyre_last_error());
  discard_both(fds);
}

TEST_OF_RULE(RULE_ANEW, an_fd_that_is_ready_before_its_watch_begins_is_reported) {
  watch_socket(GYRE_OUT);
  assert_int_equal(events_of_turn(&probe), GYRE_OUT);
  discard_both(fds);
}

TEST_OF_RULE(RULE_LEVEL, an_fd_that_stays_ready_is_reported_again) {
  watch_socket(GYRE_IN);
  feed(fds, "x");
  turns(3);
  assert_int_equal(probe.callbacks, 3);
  discard_both(fds);
}

TEST_OF_RULE(RULE_EDGE, an_edge_triggered_watch_reports_each_arrival_once) {
  watch_socket(GYRE_IN | GYRE_EDGE);
  feed(fds, "x");
  turns(3);
  assert_int_equal(probe.callbacks, 1);
  discard_both(fds);
}

TEST_OF_RULE(RULE_NOT_STALE, an_fd_that_was_drained_is_not_reported_again) {
  watch_socket(GYRE_IN);
  feed(fds, "x");
  turns(1);
  drain(fds[0]);
  assert_int_equal(events_of_turn(&probe), 0);
  discard_both(fds);
}

TEST_OF_RULE(RULE_REPORT_ALL, one_wait_reports_all_of_100_ready_fds) {
  static struct probe probes[MANY];
  make_tcp_pair(fds);
  for (int i = 0; i < MANY; i++)
    start_probe(&probes[i], dup(fds[0]), GYRE_OUT);
  turns(1);
  int fds_reported = 0;
  for (int i = 0; i < MANY; i++) {
    fds_reported += probes[i].callbacks;
    discard(probes[i].watcher.fd);
  }
  assert_int_equal(fds_reported, MANY);
  discard_both(fds);
}

TEST_OF_RULE(RULE_BLOCK, a_wait_blocks_while_nothing_is_ready) {
  watch_socket(GYRE_IN);
  assert_sleeps();
  discard_both(fds);
}

static void *write_later(void *unused) {
  sleep_ms(60);
  assert_int_equal(write(fds[1], "x", 1), 1);
  return unused;
}

TEST_OF_RULE(RULE_NO_TIMEOUT, a_wait_without_a_timeout_blocks_until_an_fd_is_ready) {
  watch_socket(GYRE_IN);
  pthread_t writer;
  const clock_t cpu_before = clock();
  assert_ok(pthread_create(&writer, NULL, write_later, NULL));
  run_until_positive(&probe.callbacks);
  assert_ok(pthread_join(writer, NULL));
  assert_did_not_spin(cpu_before);
  discard_both(fds);
}

TEST_OF_RULE(RULE_REPLACE, a_changed_watch_has_its_new_events_and_not_its_old_ones) {
  watch_socket(GYRE_IN);
  turns(1);
  start_probe(&probe, fds[0], GYRE_OUT);
  assert_int_equal(events_of_turn(&probe), GYRE_OUT);
  start_probe(&probe, fds[0], GYRE_IN);
  assert_sleeps();
  discard_both(fds);
}

TEST_OF_RULE(RULE_REMOVE, a_removed_watch_ends_no_wait_and_keeps_no_file_open) {
  watch_socket(GYRE_IN);
  turns(1);
  gyre_watcher_stop(loop, &probe.watcher);
  feed(fds, "x");
  assert_sleeps();
  assert_ok(close(fds[0]));
  await_events(fds[1], POLLRDHUP);
  discard(fds[1]);
}

TEST_OF_RULE(RULE_REMOVE, removing_a_watch_leaves_the_others_as_they_were) {
  static struct probe probes[3];
  make_tcp_pair(fds);
  for (int i = 0; i < 3; i++)
    start_probe(&probes[i], dup(fds[0]), i == 1 ? GYRE_IN : GYRE_OUT);
  turns(1);
  discard(probes[0].watcher.fd);
  assert_int_equal(events_of_turn(&probes[2]), GYRE_OUT);
  start_probe(&probes[2], probes[2].watcher.fd, GYRE_IN);
  assert_sleeps();
  discard(probes[2].watcher.fd);
  feed(fds, "x");
  assert_int_equal(events_of_turn(&probes[1]), GYRE_IN);
  discard(probes[1].watcher.fd);
  discard_both(fds);
}

TEST_OF_RULE(RULE_EVENTS, a_reset_is_reported_as_an_error_and_a_hang_up_although_not_asked_for) {
  watch_socket(GYRE_IN | GYRE_RDHUP);
  turns(1);
  assert_ok(
      setsockopt(fds[1], SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)));
  assert_ok(close(fds[1]));
  await_events(fds[0], POLLHUP);
  assert_int_equal(events_of_turn(&probe), GYRE_IN | GYRE_RDHUP | GYRE_ERR | GYRE_HUP);
  discard(fds[0]);
}

static void ignore(int number UNUSED) {
}

TEST_OF_RULE(RULE_EINTR, a_signal_that_interrupts_a_wait_is_no_error) {
  watch_socket(GYRE_IN);
  timer_t timer;
  struct sigevent how = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
  assert_ok(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore}, NULL));
  assert_ok(timer_create(CLOCK_MONOTONIC, &how, &timer));
  assert_ok(timer_settime(timer, 0, &(struct itimerspec){{0, 5 * MS}, {0, 5 * MS}}, NULL));
  run_for_ms(30);
  assert_ok(timer_delete(timer));
  discard_both(fds);
}

static void start_waiting_receive(char *byte) {
  make_tcp_pair(fds);
  start_recv(&call, fds[0], byte, 1);
  turns(2);
  assert_int_equal(call.callbacks, 0);
}

TEST_OF_RULE(RULE_COMPLETE_ONCE, a_receive_completes_once_with_its_byte) {
  char byte = 0;
  start_waiting_receive(&byte);
  feed(fds, "x");
  assert_int_equal(result_of(&call), 1);
  assert_int_equal(byte, 'x');
  turns(2);
  assert_int_equal(call.callbacks, 0);
  discard_both(fds);
}

TEST_OF_RULE(RULE_CANCEL, a_cancelled_receive_completes_and_takes_no_later_byte) {
  char byte = 0;
  start_waiting_receive(&byte);
  assert_ok(gyre_cancel(loop, &call.op));
  assert_int_equal(result_of(&call), -ECANCELED);
  feed(fds, "x");
  turns(2);
  assert_int_equal(drain(fds[0]), 1);
  discard_both(fds);
}

TEST_OF_RULE(RULE_RELEASE, no_request_keeps_a_released_fd_open) {
  char byte = 0;
  start_waiting_receive(&byte);
  discard(fds[0]);
  await_events(fds[1], POLLRDHUP);
  assert_int_equal(result_of(&call), -ECANCELED);
  discard(fds[1]);
}
