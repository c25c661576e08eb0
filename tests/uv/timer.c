/* Timers, and idle, prepare and check handles. */
#include "ends.h"

static uv_timer_t timers[4];
static uv_check_t checks[3];

TEST(timers_fire_by_deadline_and_then_by_start) {
  start_timer(&timers[0], "c", note_timer, 3);
  start_timer(&timers[1], "d", note_timer, 3);
  start_timer(&timers[2], "b", note_timer, 1);
  start_timer(&timers[3], "a", note_timer, 0);
  assert_ok(uv_timer_start(&timers[0], note_timer, 3, 0));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("a b d c");
}

TEST(a_deadline_is_the_cached_time_plus_the_timeout) {
  uint64_t start_ms = uv_now(loop);
  sleep_ms(15);
  assert_int_equal(uv_now(loop), start_ms);
  start_timer(&timers[0], "timer", note_timer, 20);
  assert_int_equal(uv_timer_get_due_in(&timers[0]), 20);
  assert_int_equal(timers[0].timeout, start_ms + 20); /* Node.js reads this field */
  uv_update_time(loop);
  assert_true(uv_timer_get_due_in(&timers[0]) < 20);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_true(uv_now(loop) >= start_ms + 20);
  assert_true(clock_ns() >= (start_ms + 20) * MS);
  assert_int_equal(uv_timer_get_due_in(&timers[0]), 0);
  assert_notes("timer");
}

static void restart_at_once(uv_timer_t *timer) {
  note_timer(timer);
  assert_ok(uv_timer_start(timer, restart_at_once, 0, 0));
}

TEST(a_timer_that_restarts_itself_with_zero_fires_once_a_turn) {
  since_libuv(48);
  start_timer(&timers[0], "timer", restart_at_once, 0);
  start_check(&checks[0], "check", note_check);
  turn();
  turn();
  assert_notes("check timer check timer");
}

static void repeat_thrice(uv_timer_t *timer) {
  note("%d:%d", uv_is_active((uv_handle_t *)timer), (int)uv_timer_get_due_in(timer));
  if (uv_timer_get_repeat(timer) > 0)
    uv_timer_set_repeat(timer, uv_timer_get_repeat(timer) - 1);
}

TEST(a_repeat_is_armed_before_the_callback) {
  assert_ok(uv_timer_init(loop, &timers[0]));
  assert_ok(uv_timer_start(&timers[0], repeat_thrice, 0, 2));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("1:2 1:1 0:0");
}

TEST(again_restarts_only_a_repeating_timer) {
  assert_ok(uv_timer_init(loop, &timers[0]));
  assert_int_equal(uv_timer_again(&timers[0]), UV_EINVAL);
  assert_ok(uv_timer_start(&timers[0], note_timer, 500, 0));
  assert_ok(uv_timer_again(&timers[0]));
  assert_int_equal(uv_timer_get_due_in(&timers[0]), 500);
  uv_timer_set_repeat(&timers[0], 70);
  assert_ok(uv_timer_again(&timers[0]));
  assert_int_equal(uv_timer_get_due_in(&timers[0]), 70);
}

TEST(huge_timeouts_saturate_and_bad_starts_fail) {
  start_timer(&timers[0], "never", note_timer, UINT64_MAX);
  assert_int_equal(uv_timer_get_due_in(&timers[0]), UINT64_MAX - uv_now(loop));
  turn();
  assert_int_equal(uv_backend_timeout(loop), INT32_MAX);
  assert_int_equal(uv_timer_start(&timers[0], NULL, 0, 0), UV_EINVAL);
  uv_close((uv_handle_t *)&timers[0], note_close);
  assert_int_equal(uv_timer_start(&timers[0], note_timer, 0, 0), UV_EINVAL);
  assert_ok(uv_timer_stop(&timers[0]));
  turn();
  assert_notes("close");
}

static void end_the_next_two(uv_timer_t *timer) {
  note("active:%d,%u", uv_is_active((uv_handle_t *)&timers[3]), timer->loop->active_handles);
  uv_timer_stop(&timers[1]);
  uv_close((uv_handle_t *)&timers[2], NULL);
}

TEST(due_timers_are_inactive_but_can_still_be_stopped) {
  since_libuv(49);
  start_timer(&timers[0], "", end_the_next_two, 0);
  start_timer(&timers[1], "stopped", note_timer, 0);
  start_timer(&timers[2], "closed", note_timer, 0);
  start_timer(&timers[3], "last", note_timer, 0);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("active:0,0 last");
}

TEST(hooks_run_newest_first_and_a_second_start_changes_nothing) {
  start_check(&checks[0], "a", note_check);
  start_check(&checks[1], "b", note_check);
  assert_ok(uv_check_start(&checks[0], (uv_check_cb)NULL));
  turn();
  assert_ok(uv_check_stop(&checks[1]));
  assert_ok(uv_check_stop(&checks[1]));
  turn();
  assert_notes("b a a");
}

static void swap_hooks(uv_check_t *check) {
  uv_check_stop(check);
  uv_check_stop(&checks[0]);
  start_check(&checks[2], "started", note_check);
}

TEST(a_hook_started_in_its_phase_waits_and_a_stopped_one_is_skipped) {
  start_check(&checks[0], "stopped", note_check);
  start_check(&checks[1], "", swap_hooks);
  turn();
  assert_notes("");
  turn();
  assert_notes("started");
}

TEST(hooks_need_a_callback) {
  static uv_idle_t idle;
  static uv_prepare_t prepare;
  assert_ok(uv_idle_init(loop, &idle));
  assert_ok(uv_prepare_init(loop, &prepare));
  assert_ok(uv_check_init(loop, &checks[0]));
  assert_int_equal(uv_idle_start(&idle, NULL), UV_EINVAL);
  assert_int_equal(uv_prepare_start(&prepare, NULL), UV_EINVAL);
  assert_int_equal(uv_check_start(&checks[0], NULL), UV_EINVAL);
  assert_false(uv_loop_alive(loop));
}
