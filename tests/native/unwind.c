/* Runs that a longjmp leaves, as an exception would, and loops that their own callback destroys. */
#include "tools.h"

static jmp_buf way_out;
static struct named_hook hooks[3];

static void note_and_jump(gyre_loop *own, gyre_hook *hook) {
  note_hook(own, hook);
  longjmp(way_out, 1);
}

static void run_until_the_jump(void) {
  if (setjmp(way_out) == 0)
    fail_msg("the run returned %d", gyre_run(loop, GYRE_RUN_DEFAULT));
}

static void name_hooks(void) {
  hooks[0] = (struct named_hook){.name = "a"};
  hooks[1] = (struct named_hook){.name = "b"};
  hooks[2] = (struct named_hook){.name = "c"};
}

TEST(the_next_run_makes_the_callbacks_that_a_jump_skipped) {
  name_hooks();
  gyre_defer(loop, &hooks[0].hook, note_and_jump);
  gyre_defer(loop, &hooks[1].hook, note_hook);
  run_until_the_jump();
  gyre_defer(loop, &hooks[2].hook, note_hook);
  run();
  assert_notes("a b c");

  assert_ok(gyre_hook_start(loop, &hooks[2].hook, GYRE_PHASE_IDLE, note_hook));
  assert_ok(gyre_hook_start(loop, &hooks[1].hook, GYRE_PHASE_IDLE, note_hook));
  assert_ok(gyre_hook_start(loop, &hooks[0].hook, GYRE_PHASE_IDLE, note_and_jump));
  run_until_the_jump();
  gyre_hook_stop(loop, &hooks[0].hook);
  turns(1);
  assert_notes("a b c");
}

static void jump_from_timer(gyre_loop *own UNUSED, gyre_timer *timer UNUSED) {
  longjmp(way_out, 1);
}

static void note_timeout(void) {
  note("timeout:%d", (int)gyre_timeout_ns(loop));
}

TEST(nothing_waits_while_a_timer_that_a_jump_skipped_is_due) {
  gyre_timer first = {0};
  struct named_timer second = {.name = "second"};
  gyre_timer_start(loop, &first, 0, jump_from_timer);
  gyre_timer_start(loop, &second.timer, 0, note_timer);
  run_until_the_jump();
  note_timeout();
  on_another_thread(note_timeout);
  assert_int_equal(gyre_run(loop, GYRE_RUN_ONCE), 0);
  assert_notes("timeout:0 timeout:0 second");
}

TEST(tasks_that_a_jump_skipped_keep_the_loop_alive) {
  for (int closes = 0; closes < 2; closes++) {
    name_hooks();
    for (int i = 0; i < 2; i++) {
      gyre_unref(loop, &hooks[i].hook.source);
      (closes ? gyre_defer_close : gyre_defer)(loop, &hooks[i].hook, note_and_jump);
    }
    run_until_the_jump();
    assert_true(gyre_alive(loop));
    run_until_the_jump();
    assert_false(gyre_alive(loop));
    assert_notes(closes ? "b a" : "a b");
    run();
  }
}

TEST(a_loop_can_be_destroyed_straight_after_a_jump) {
  name_hooks();
  gyre_defer(loop, &hooks[0].hook, note_and_jump);
  run_until_the_jump();
  assert_notes("a");
  assert_ok(gyre_loop_destroy(loop));
  assert_ok(gyre_loop_create(NULL, &loop));
}

static int fds_without_it;

static void destroy_own_loop(gyre_loop *own, gyre_hook *hook UNUSED) {
  assert_int_equal(gyre_loop_destroy(own), -EBUSY);
  assert_ok(gyre_loop_destroy_after_run(own));
  note("fds:%d", count_open_fds() - fds_without_it);
}

TEST(any_phase_may_destroy_its_loop_after_the_run) {
  const gyre_phase phases[] = {GYRE_PHASE_IDLE, GYRE_PHASE_PREPARE, GYRE_PHASE_CHECK};
  fds_without_it = count_open_fds();
  for (size_t i = 0; i < COUNT_OF(phases); i++) {
    gyre_loop *other;
    gyre_hook hook = {0};
    assert_ok(gyre_loop_create(NULL, &other));
    assert_ok(gyre_hook_start(other, &hook, phases[i], destroy_own_loop));
    assert_int_equal(gyre_run(other, GYRE_RUN_NOWAIT), 1);
    assert_notes("fds:0");
    assert_int_equal(count_open_fds(), fds_without_it);
  }
}

static int calls_left;

static void count_down(gyre_loop *own) {
  if (--calls_left == 0)
    assert_ok(gyre_loop_destroy_after_run(own));
}

static void count_hook(gyre_loop *own, gyre_hook *hook UNUSED) {
  count_down(own);
}

static void count_timer(gyre_loop *own, gyre_timer *timer UNUSED) {
  count_down(own);
}

static void count_async(gyre_loop *own, gyre_async *async UNUSED) {
  count_down(own);
}

static void count_watcher(gyre_loop *own, gyre_watcher *watcher UNUSED, int events UNUSED) {
  count_down(own);
}

TEST(no_callback_follows_the_one_that_destroys_the_loop) {
  enum { KINDS = 8, EACH = 2 };
  int fds[EACH];
  make_socket_pair(fds);
  for (int last = 1; last <= KINDS * EACH; last++) {
    struct {
      gyre_hook pending, idle, prepare, check, closing;
      gyre_timer timer;
      gyre_async async;
      gyre_watcher watcher;
    } sources[EACH] = {0};
    gyre_loop *other;
    assert_ok(gyre_loop_create(NULL, &other));
    for (int i = 0; i < EACH; i++) {
      gyre_defer(other, &sources[i].pending, count_hook);
      gyre_defer_close(other, &sources[i].closing, count_hook);
      assert_ok(gyre_hook_start(other, &sources[i].idle, GYRE_PHASE_IDLE, count_hook));
      assert_ok(gyre_hook_start(other, &sources[i].prepare, GYRE_PHASE_PREPARE, count_hook));
      assert_ok(gyre_hook_start(other, &sources[i].check, GYRE_PHASE_CHECK, count_hook));
      assert_ok(gyre_watcher_start(other, &sources[i].watcher, fds[i], GYRE_OUT, count_watcher));
      gyre_timer_start(other, &sources[i].timer, 0, count_timer);
      gyre_async_start(other, &sources[i].async, count_async);
      gyre_async_send(&sources[i].async);
    }
    for (calls_left = last; calls_left > 0;)
      assert_int_equal(gyre_run(other, GYRE_RUN_NOWAIT), 1);
    assert_int_equal(calls_left, 0);
  }
  discard_both(fds);
}

static void run_nested(gyre_loop *own, gyre_hook *hook UNUSED) {
  gyre_defer(own, &hooks[1].hook, count_hook);
  assert_int_equal(gyre_run(own, GYRE_RUN_NOWAIT), 1);
}

TEST(a_loop_that_a_nested_run_destroys_ends_the_outer_run_too) {
  gyre_loop *other;
  name_hooks();
  calls_left = 1;
  assert_ok(gyre_loop_create(NULL, &other));
  assert_ok(gyre_hook_start(other, &hooks[0].hook, GYRE_PHASE_IDLE, run_nested));
  assert_int_equal(gyre_run(other, GYRE_RUN_DEFAULT), 1);
  assert_int_equal(calls_left, 0);
}
