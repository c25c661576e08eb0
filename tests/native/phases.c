/* The order of the phases, and how long the poll phase waits. */
#include "tools.h"

#include <signal.h>
#include <time.h>

static int fds[2];
static gyre_watcher watcher;

static void watch_for(uint32_t events, gyre_watcher_cb callback) {
  make_socket_pair(fds);
  assert_ok(gyre_watcher_start(loop, &watcher, fds[0], events, callback));
}

static void note_io(gyre_loop *unused UNUSED, gyre_watcher *own, int events UNUSED) {
  note("io");
  gyre_watcher_stop(loop, own);
}

static void note_and_stop(gyre_loop *unused UNUSED, gyre_hook *hook) {
  note_hook(loop, hook);
  gyre_hook_stop(loop, hook);
}

static void note_io_and_defer(gyre_loop *unused UNUSED, gyre_watcher *own, int events) {
  static struct named_hook again = {.name = "pending-again"};
  note_io(loop, own, events);
  gyre_defer(loop, &again.hook, note_hook);
}

static void start_every_phase(void) {
  static struct named_timer timer = {.name = "timer"};
  static struct named_hook hooks[] = {{.name = "close"},
                                      {.name = "check"},
                                      {.name = "prepare"},
                                      {.name = "idle"},
                                      {.name = "pending"}};
  gyre_timer_start(loop, &timer.timer, 0, note_timer);
  gyre_defer_close(loop, &hooks[0].hook, note_hook);
  assert_ok(gyre_hook_start(loop, &hooks[1].hook, GYRE_PHASE_CHECK, note_and_stop));
  watch_for(GYRE_OUT, note_io_and_defer);
  assert_ok(gyre_hook_start(loop, &hooks[2].hook, GYRE_PHASE_PREPARE, note_and_stop));
  assert_ok(gyre_hook_start(loop, &hooks[3].hook, GYRE_PHASE_IDLE, note_and_stop));
  gyre_defer(loop, &hooks[4].hook, note_hook);
}

TEST(a_turn_ends_with_timers) {
  for (gyre_run_mode mode = GYRE_RUN_ONCE; mode <= GYRE_RUN_NOWAIT; mode++) {
    start_every_phase();
    assert_ok(gyre_run(loop, mode));
    assert_notes("pending idle prepare io pending-again check close timer");
    discard_both(fds);
  }
}

TEST(a_default_run_serves_due_timers_first) {
  start_every_phase();
  run();
  assert_notes("timer pending idle prepare io pending-again check close");
  discard_both(fds);
}

static void defer_again(gyre_loop *unused UNUSED, gyre_hook *hook) {
  note("p");
  gyre_defer(loop, hook, defer_again);
}

TEST(pending_runs_at_most_eight_rounds_after_the_poll) {
  gyre_hook task = {0};
  struct named_hook check = {.name = "check"};
  gyre_defer(loop, &task, defer_again);
  watch_for(GYRE_OUT, note_io);
  assert_ok(gyre_hook_start(loop, &check.hook, GYRE_PHASE_CHECK, note_and_stop));
  assert_int_equal(gyre_run(loop, GYRE_RUN_ONCE), 1);
  assert_notes("p io p p p p p p p p check");
  gyre_hook_stop(loop, &task);
  discard_both(fds);
}

/* With a watcher that never fires, a turn that waited would not end. */
static void assert_turn_does_not_wait(void) {
  assert_int_equal(gyre_timeout_ns(loop), 0);
  assert_int_equal(gyre_run(loop, GYRE_RUN_ONCE), 1);
}

TEST(the_timeout_is_zero_while_pending_idle_or_closing_work_waits) {
  watch_for(GYRE_IN, note_io);
  turns(1);
  assert_int_equal(gyre_timeout_ns(loop), -1);
  struct named_hook hook = {.name = "hook"};
  gyre_defer(loop, &hook.hook, note_hook);
  assert_turn_does_not_wait();
  gyre_defer_close(loop, &hook.hook, note_hook);
  assert_turn_does_not_wait();
  assert_ok(gyre_hook_start(loop, &hook.hook, GYRE_PHASE_IDLE, note_and_stop));
  assert_turn_does_not_wait();
  assert_notes("hook hook hook");
  discard_both(fds);
}

static void stop_loop(gyre_loop *unused UNUSED, gyre_hook *hook) {
  gyre_stop(loop);
  gyre_hook_stop(loop, hook);
}

TEST(a_stopping_loop_finishes_its_turn_without_waiting) {
  watch_for(GYRE_IN, note_io);
  gyre_hook prepare = {0};
  struct named_hook check = {.name = "check"};
  assert_ok(gyre_hook_start(loop, &prepare, GYRE_PHASE_PREPARE, stop_loop));
  assert_ok(gyre_hook_start(loop, &check.hook, GYRE_PHASE_CHECK, note_and_stop));
  assert_int_equal(gyre_run(loop, GYRE_RUN_DEFAULT), 1);
  assert_notes("check");

  feed(fds, "x");
  gyre_stop(loop);
  assert_int_equal(gyre_timeout_ns(loop), 0);
  assert_int_equal(gyre_run(loop, GYRE_RUN_DEFAULT), 1);
  assert_notes("");
  run();
  assert_notes("io");
  discard_both(fds);
}

TEST(a_loop_that_nothing_keeps_alive_does_not_wait) {
  watch_for(GYRE_IN, note_io);
  gyre_unref(loop, &watcher.source);
  struct named_hook prepare = {.name = "prepare"};
  assert_ok(gyre_hook_start(loop, &prepare.hook, GYRE_PHASE_PREPARE, note_and_stop));
  run();
  assert_notes("prepare");
  assert_int_equal(gyre_timeout_ns(loop), 0);
  gyre_ref(loop, &watcher.source);
  discard_both(fds);
}

TEST(without_other_work_the_timeout_is_the_time_to_the_next_timer) {
  struct named_timer timers[] = {{.name = "stopped"}, {.name = "near"}, {.name = "far"}};
  turns(1);
  const uint64_t start_ns = gyre_now_ns(loop);
  gyre_timer_start(loop, &timers[0].timer, 20 * MS, note_timer);
  gyre_timer_start(loop, &timers[1].timer, 20 * MS + 7, note_timer);
  gyre_timer_start(loop, &timers[2].timer, 3600000 * MS, note_timer);
  assert_int_equal(gyre_timeout_ns(loop), 20 * MS);
  gyre_timer_stop(loop, &timers[0].timer);
  assert_int_equal(gyre_timeout_ns(loop), 20 * MS + 7);
  assert_int_equal(gyre_run(loop, GYRE_RUN_ONCE), 1);
  assert_notes("near");
  assert_true(clock_ns() >= start_ns + 20 * MS + 7);
  gyre_timer_stop(loop, &timers[2].timer);
}

static void note_signal(int number UNUSED) {
}

/* Interrupts the process every 2 ms. */
static timer_t start_signals(void) {
  assert_ok(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = note_signal}, NULL));
  timer_t timer;
  struct sigevent how = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
  assert_ok(timer_create(CLOCK_MONOTONIC, &how, &timer));
  assert_ok(timer_settime(timer, 0, &(struct itimerspec){{0, 2 * MS}, {0, 2 * MS}}, NULL));
  return timer;
}

static void write_later(gyre_job *job UNUSED) {
  sleep_ms(40);
  feed(fds, "x");
}

static void ignore_job(gyre_loop *unused UNUSED, gyre_job *job UNUSED, int status UNUSED) {
}

TEST(an_unbounded_wait_ends_only_with_an_event) {
  gyre_loop *other;
  gyre_job job = {0};
  assert_ok(gyre_loop_create(NULL, &other));
  watch_for(GYRE_IN, note_io);
  timer_t signals = start_signals();
  assert_ok(gyre_job_submit(other, &job, 0, write_later, ignore_job));
  assert_ok(gyre_run(loop, GYRE_RUN_ONCE));
  assert_notes("io");
  timer_delete(signals);
  assert_ok(gyre_run(other, GYRE_RUN_DEFAULT));
  assert_ok(gyre_loop_destroy(other));
  gyre_pool_shutdown();
  discard_both(fds);
}

/* A wait that started over after each signal would never end. */
TEST(hazard_17_an_interrupted_wait_resumes_with_the_time_that_is_left) {
  watch_for(GYRE_IN, note_io);
  struct named_timer timer = {.name = "timer"};
  timer_t signals = start_signals();
  gyre_timer_start(loop, &timer.timer, 80 * MS, note_timer);
  assert_int_equal(gyre_run(loop, GYRE_RUN_ONCE), 1);
  assert_notes("timer");
  assert_true(clock_ns() >= timer.timer.deadline_ns);
  timer_delete(signals);
  discard_both(fds);
}

static volatile sig_atomic_t handled_at_ms;
static uint64_t wait_start_ns;

static void keep_time(int number UNUSED) {
  handled_at_ms = (sig_atomic_t)((gyre_clock_ns() - wait_start_ns) / MS) + 1;
}

static void raise_during_wait(void) {
  assert_ok(sigaction(SIGUSR2, &(struct sigaction){.sa_handler = keep_time}, NULL));
  timer_t timer;
  struct sigevent how = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR2};
  assert_ok(timer_create(CLOCK_MONOTONIC, &how, &timer));
  turns(1);
  wait_start_ns = clock_ns();
  assert_ok(timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 200 * MS}}, NULL));
  run_for_ms(300);
  assert_true(handled_at_ms >= 300);
}

TEST_OF_RULE(RULE_MASK, a_blocked_signal_waits_for_the_end_of_the_sleep) {
  skip_under_qemu("QEMU delivers the signal only at a later syscall");
  assert_int_equal(gyre_loop_block_signal(loop, 1000), -EINVAL);
  assert_ok(gyre_loop_block_signal(loop, SIGUSR2));
  run_in_child(raise_during_wait);
}

static void write_to_self(gyre_loop *unused UNUSED, gyre_watcher *own UNUSED, int events UNUSED) {
  drain(fds[0]);
  feed(fds, "x");
}

static void end_flood(gyre_loop *unused UNUSED, gyre_timer *timer UNUSED) {
  note("timer");
  gyre_watcher_stop(loop, &watcher);
}

TEST(a_flood_of_events_cannot_starve_timers) {
  const uint32_t modes[] = {0, GYRE_EDGE, GYRE_HINT};
  for (size_t i = 0; i < COUNT_OF(modes); i++) {
    gyre_timer timer = {0};
    watch_for(GYRE_IN | modes[i], write_to_self);
    feed(fds, "x");
    gyre_timer_start(loop, &timer, 10 * MS, end_flood);
    run();
    assert_notes("timer");
    discard_both(fds);
  }
}

static uint64_t origin_ns;

static void make_readable(gyre_loop *unused UNUSED, gyre_hook *hook) {
  while (clock_ns() < origin_ns + 95 * MS)
    sleep_ms(1);
  feed(fds, "x");
  gyre_hook_stop(loop, hook);
}

static void work_for_10_ms(gyre_loop *unused UNUSED, gyre_watcher *own, int events) {
  sleep_ms(10);
  note_io(loop, own, events);
}

TEST(a_timer_is_late_by_as_long_as_an_io_callback_runs) {
  struct named_timer timer = {.name = "timer"};
  gyre_hook prepare = {0};
  watch_for(GYRE_IN, work_for_10_ms);
  assert_ok(gyre_hook_start(loop, &prepare, GYRE_PHASE_PREPARE, make_readable));
  origin_ns = gyre_now_ns(loop);
  gyre_timer_start(loop, &timer.timer, 100 * MS, note_timer);
  assert_ok(gyre_run(loop, GYRE_RUN_ONCE));
  assert_notes("io timer");
  assert_true(gyre_now_ns(loop) >= origin_ns + 105 * MS);
  discard_both(fds);
}

static void arm_timer_and_check(gyre_loop *unused UNUSED, gyre_watcher *own, int events) {
  static struct named_timer timer = {.name = "timer"};
  static struct named_hook check = {.name = "check"};
  gyre_timer_start(loop, &timer.timer, 0, note_timer);
  assert_ok(gyre_hook_start(loop, &check.hook, GYRE_PHASE_CHECK, note_and_stop));
  note_io(loop, own, events);
}

TEST(a_check_hook_armed_in_an_io_callback_precedes_a_zero_timer) {
  watch_for(GYRE_OUT, arm_timer_and_check);
  run();
  assert_notes("io check timer");
  discard_both(fds);
}

TEST(a_refused_connect_is_never_reported_from_inside_the_call) {
  const struct sockaddr_in address = unused_address();
  struct call call = {0};
  int fd = make_tcp();
  start_connect(&call, fd, &address);
  sleep_ms(5);
  assert_int_equal(call.callbacks, 0);
  assert_int_equal(result_of(&call), -ECONNREFUSED);
  discard(fd);
}

TEST(the_loop_ends_when_no_referenced_source_is_left) {
  assert_false(gyre_alive(loop));
  run();
  assert_int_equal(counters().turns, 0);

  struct call call = {.name = "recv"};
  make_socket_pair(fds);
  start_recv(&call, fds[0], &(char){0}, 1);
  assert_int_equal(gyre_run(loop, GYRE_RUN_NOWAIT), 1);
  assert_int_equal(gyre_loop_destroy(loop), -EBUSY);
  gyre_unref(loop, &call.op.source);
  run();
  assert_notes("");
  gyre_ref(loop, &call.op.source);
  feed(fds, "x");
  run();
  assert_notes("recv");
  discard_both(fds);
}
