/* Hooks, deferred tasks, and what keeps a loop alive. */
#include "tools.h"

#include <stdlib.h>

static const gyre_phase phases[] = {GYRE_PHASE_IDLE, GYRE_PHASE_PREPARE, GYRE_PHASE_CHECK};
static struct named_hook a = {.name = "a"}, b = {.name = "b"}, c = {.name = "c"};
static gyre_phase phase;

TEST(hooks_run_every_turn_newest_first) {
  for (size_t i = 0; i < COUNT_OF(phases); i++) {
    assert_ok(gyre_hook_start(loop, &a.hook, phases[i], note_hook));
    assert_ok(gyre_hook_start(loop, &b.hook, phases[i], note_hook));
    assert_int_equal(gyre_hook_start(loop, &a.hook, phases[i], note_hook), -EBUSY);
    turns(2);
    gyre_hook_stop(loop, &b.hook);
    gyre_hook_stop(loop, &b.hook);
    turns(1);
    gyre_hook_stop(loop, &a.hook);
    assert_notes("b a b a a");
    assert_false(gyre_alive(loop));
  }
}

TEST(a_hook_needs_a_callback_and_a_phase_that_has_hooks) {
  assert_int_equal(gyre_hook_start(loop, &a.hook, GYRE_PHASE_IDLE, NULL), -EINVAL);
  assert_int_equal(gyre_hook_start(loop, &a.hook, GYRE_PHASE_POLL, note_hook), -EINVAL);
  assert_false(gyre_active(&a.hook.source));
}

static void replace_b_by_c(gyre_loop *unused UNUSED, gyre_hook *hook) {
  note("replace");
  gyre_hook_stop(loop, &b.hook);
  assert_ok(gyre_hook_start(loop, &c.hook, phase, note_hook));
  gyre_hook_stop(loop, hook);
  free(hook);
}

TEST(a_stop_counts_at_once_and_a_start_from_the_next_turn) {
  for (size_t i = 0; i < COUNT_OF(phases); i++) {
    phase = phases[i];
    assert_ok(gyre_hook_start(loop, &b.hook, phase, note_hook));
    assert_ok(gyre_hook_start(loop, calloc(1, sizeof(gyre_hook)), phase, replace_b_by_c));
    turns(1);
    assert_notes("replace");
    turns(1);
    assert_notes("c");
    gyre_hook_stop(loop, &c.hook);
  }
}

static void defer_three(void (*defer)(gyre_loop *, gyre_hook *, gyre_hook_cb)) {
  defer(loop, &a.hook, note_hook);
  defer(loop, &b.hook, note_hook);
  defer(loop, &c.hook, note_hook);
  defer(loop, &a.hook, note_hook);
  gyre_hook_stop(loop, &b.hook);
  run();
}

TEST(pending_tasks_run_once_oldest_first_and_close_tasks_newest_first) {
  defer_three(gyre_defer);
  assert_notes("a c");
  defer_three(gyre_defer_close);
  assert_notes("c a");
}

static void close_again(gyre_loop *unused UNUSED, gyre_hook *hook) {
  note("first");
  gyre_defer_close(loop, hook, note_hook);
}

TEST(a_close_task_from_the_close_phase_waits_a_turn) {
  gyre_defer_close(loop, &a.hook, close_again);
  assert_int_equal(gyre_run(loop, GYRE_RUN_ONCE), 1);
  assert_notes("first");
  assert_ok(gyre_run(loop, GYRE_RUN_ONCE));
  assert_notes("a");
}

TEST(ref_and_unref_do_not_count_and_outlast_restarts) {
  struct named_timer timer = {.name = "timer"};
  gyre_source *source = &timer.timer.source;
  gyre_ref(loop, source);
  assert_false(gyre_alive(loop));
  gyre_unref(loop, source);
  gyre_unref(loop, source);
  gyre_timer_start(loop, &timer.timer, 0, note_timer);
  assert_true(gyre_active(source));
  run();
  assert_notes("");
  turns(1);
  assert_notes("timer");

  gyre_timer_start(loop, &timer.timer, 0, note_timer);
  assert_false(gyre_alive(loop));
  gyre_ref(loop, source);
  gyre_ref(loop, source);
  assert_true(gyre_alive(loop));
  gyre_unref(loop, source);
  assert_false(gyre_alive(loop));
  gyre_timer_stop(loop, &timer.timer);
  assert_false(gyre_alive(loop));
}

TEST(holds_are_counted) {
  gyre_hold(loop);
  gyre_hold(loop);
  gyre_unhold(loop);
  assert_int_equal(gyre_run(loop, GYRE_RUN_NOWAIT), 1);
  gyre_unhold(loop);
  assert_ok(gyre_run(loop, GYRE_RUN_NOWAIT));
}
