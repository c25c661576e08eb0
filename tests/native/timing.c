/* The counters that gyre_measure_time switches on. */
#include "native.h"

static gyre_counters counters(void) {
  gyre_counters read;
  gyre_loop_counters(loop, &read, sizeof read);
  return read;
}

static void dawdle(gyre_loop *from, gyre_hook *hook) {
  gyre_hook_stop(from, hook);
  sleep_ms(20);
}

static void ignore_timer(gyre_loop *from, gyre_timer *timer) {
  (void)from, (void)timer;
}

static void ignore_job(gyre_loop *from, gyre_job *job, int status) {
  (void)from, (void)job;
  assert_ok(status);
}

TEST(time_goes_to_the_phase_that_spent_it) {
  static const char *const names[] = {NULL, "pending", "idle", "prepare", NULL, "check", "close"};
  assert_ok(gyre_measure_time(loop));
  for (gyre_phase phase = GYRE_PHASE_PENDING; phase <= GYRE_PHASE_CLOSE; phase++) {
    if (!names[phase])
      continue;
    gyre_hook hook = {0};
    if (phase == GYRE_PHASE_PENDING)
      gyre_defer(loop, &hook, dawdle);
    else if (phase == GYRE_PHASE_CLOSE)
      gyre_defer_close(loop, &hook, dawdle);
    else
      assert_ok(gyre_hook_start(loop, &hook, phase, dawdle));
    gyre_counters before = counters();
    assert_ok(gyre_run(loop, GYRE_RUN_NOWAIT));
    assert_true(counters().phase_ns[phase] - before.phase_ns[phase] >= 20 * MS);
    assert_int_equal(counters().callbacks, before.callbacks + 1);
    if (counters().slowest_callback_ns > before.slowest_callback_ns)
      assert_non_null(strstr(gyre_slowest_callback(loop), names[phase]));
  }
  assert_true(counters().slowest_callback_ns >= 20 * MS);
  assert_non_null(strstr(gyre_slowest_callback(loop), "gyre_hook in "));
}

TEST(a_slow_callback_makes_a_timer_late) {
  gyre_timer timer = {0};
  gyre_hook hook = {0};
  assert_ok(gyre_measure_time(loop));
  gyre_timer_start(loop, &timer, 5 * MS, ignore_timer);
  assert_ok(gyre_hook_start(loop, &hook, GYRE_PHASE_IDLE, dawdle));
  assert_ok(gyre_run(loop, GYRE_RUN_NOWAIT));
  assert_int_equal(counters().timers_fired, 1);
  assert_true(counters().timer_late_max_ns >= 15 * MS);
  assert_int_equal(counters().timer_late_ns, counters().timer_late_max_ns);
}

TEST(waiting_is_part_of_the_poll_phase) {
  gyre_timer timer = {0};
  assert_ok(gyre_measure_time(loop));
  gyre_timer_start(loop, &timer, 10 * MS, ignore_timer);
  assert_ok(gyre_run(loop, GYRE_RUN_ONCE));
  assert_true(counters().wait_ns > 0);
  assert_true(counters().phase_ns[GYRE_PHASE_POLL] >= counters().wait_ns);
  assert_int_equal(counters().idle_ns, 0);
}

TEST(batches_are_counted) {
  gyre_job jobs[5] = {0};
  assert_ok(gyre_measure_time(loop));
  for (size_t size = 5; size >= 3; size -= 2) {
    for (size_t i = 0; i < size; i++)
      gyre_job_post(loop, &jobs[i], 0, ignore_job);
    assert_ok(gyre_run(loop, GYRE_RUN_NOWAIT));
  }
  assert_int_equal(counters().batches, 2);
  assert_int_equal(counters().batched_events, 8);
  assert_int_equal(counters().largest_batch, 5);
}

static int gate[2];

static void await_gate(gyre_job *job) {
  (void)job;
  char byte;
  (void)!read(gate[0], &byte, 1);
}

TEST(a_job_behind_another_waits_for_the_pool) {
  gyre_job jobs[2] = {0};
  assert_ok(pipe(gate));
  assert_ok(gyre_measure_time(loop));
  assert_ok(gyre_pool_configure(1, NULL));
  for (size_t i = 0; i < COUNT_OF(jobs); i++)
    assert_ok(gyre_job_submit(loop, &jobs[i], 0, await_gate, ignore_job));
  sleep_ms(21);
  close(gate[1]);
  assert_ok(gyre_run(loop, GYRE_RUN_DEFAULT));
  close(gate[0]);
  assert_int_equal(counters().pool_jobs, 2);
  assert_true(counters().pool_wait_max_ns >= 20 * MS);
  assert_true(counters().pool_wait_ns >= counters().pool_wait_max_ns);
}

static void rename_source(const gyre_source *source, gyre_description *description) {
  (void)source;
  assert_true(description->function == (gyre_function)ignore_timer);
  description->name = "alarm";
  description->function = (gyre_function)gyre_version;
}

TEST(a_layer_names_its_own_callbacks) {
  gyre_timer timer = {0};
  assert_ok(gyre_measure_time(loop));
  gyre_loop_set_describer(loop, rename_source);
  gyre_timer_start(loop, &timer, 0, ignore_timer);
  assert_ok(gyre_run(loop, GYRE_RUN_DEFAULT));
  assert_string_equal(gyre_slowest_callback(loop), "alarm in timers: gyre_version");
}

TEST(nothing_is_timed_unasked) {
  gyre_timer timer = {0};
  gyre_timer_start(loop, &timer, MS, ignore_timer);
  assert_ok(gyre_run(loop, GYRE_RUN_DEFAULT));
  const gyre_counters read = counters();
  const gyre_counters zero = {0};
  assert_memory_equal(read.phase_ns, zero.phase_ns,
                      sizeof read - offsetof(gyre_counters, phase_ns));
  assert_string_equal(gyre_slowest_callback(loop), "");
}
