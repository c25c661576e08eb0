/* Timers and the loop's clock. */
#include "tools.h"

#include <stdlib.h>

TEST(timers_fire_by_deadline_to_the_nanosecond_and_then_by_start) {
  struct named_timer timers[] = {
      {.name = "d"}, {.name = "b"}, {.name = "a"}, {.name = "c"}, {.name = "e"}};
  const uint64_t offsets_ns[] = {2, 1, 0, 1, MS};
  for (size_t i = 0; i < COUNT_OF(timers); i++)
    gyre_timer_start(loop, &timers[i].timer, 3 * MS + offsets_ns[i], note_timer);
  run();
  assert_notes("a b c d e");
}

TEST(a_deadline_counts_from_the_cached_time) {
  struct named_timer timer = {.name = "timer"};
  const uint64_t cached_ns = gyre_now_ns(loop);
  sleep_ms(3);
  assert_int_equal(gyre_now_ns(loop), cached_ns);
  gyre_timer_start(loop, &timer.timer, 2 * MS, note_timer);
  assert_int_equal(timer.timer.deadline_ns, cached_ns + 2 * MS);
  assert_ok(gyre_run(loop, GYRE_RUN_NOWAIT));
  assert_notes("timer");
  assert_in_range(gyre_now_ns(loop), cached_ns + 3 * MS, gyre_clock_ns());
}

TEST(a_restart_replaces_the_deadline_and_goes_last) {
  struct named_timer timers[] = {{.name = "a"}, {.name = "b"}};
  gyre_timer_stop(loop, &timers[0].timer);
  gyre_timer_start(loop, &timers[0].timer, UINT64_MAX, note_timer);
  assert_int_equal(timers[0].timer.deadline_ns, UINT64_MAX);
  turns(1);
  assert_true(gyre_timeout_ns(loop) > 0);
  gyre_timer_start(loop, &timers[0].timer, MS, note_timer);
  gyre_timer_start(loop, &timers[1].timer, MS, note_timer);
  gyre_timer_start(loop, &timers[0].timer, MS, note_timer);
  run();
  assert_notes("b a");
}

static void restart_at_once(gyre_loop *unused UNUSED, gyre_timer *timer) {
  assert_false(gyre_active(&timer->source));
  note("t");
  gyre_timer_start(loop, timer, 0, restart_at_once);
}

TEST(a_timer_that_restarts_itself_with_zero_fires_once_a_turn) {
  gyre_timer timer = {0};
  gyre_timer_start(loop, &timer, 0, restart_at_once);
  turns(3);
  assert_notes("t t t");
  gyre_timer_stop(loop, &timer);
}

static void free_self(gyre_loop *unused UNUSED, gyre_timer *timer) {
  note("freed");
  free(timer);
}

TEST(a_callback_may_free_its_timer) {
  gyre_timer_start(loop, calloc(1, sizeof(gyre_timer)), 0, free_self);
  run();
  assert_notes("freed");
}

static void assert_not_early(gyre_loop *unused UNUSED, gyre_timer *timer) {
  assert_true(clock_ns() >= timer->deadline_ns);
  assert_true(gyre_now_ns(loop) >= timer->deadline_ns);
}

static void run_short_timers(void) {
  for (uint64_t delay_ns = 1; delay_ns < 5 * MS; delay_ns += delay_ns / 2 + 1) {
    gyre_timer timer = {0};
    gyre_timer_start(loop, &timer, delay_ns, assert_not_early);
    assert_ok(gyre_run(loop, GYRE_RUN_ONCE));
  }
}

TEST(no_timer_is_early_and_one_turn_waits_for_it) {
  run_short_timers();
  use_loop_with((gyre_options){.settings = "busy_poll_us=300"});
  run_short_timers();
}

TEST(a_stepped_clock_is_rounded_down) {
  use_loop_with((gyre_options){.clock_step_ns = MS});
  run_short_timers();
  assert_int_equal(gyre_now_ns(loop) % MS, 0);
  assert_true(gyre_now_ns(loop) <= clock_ns());
}

/* The model is an array, searched in full for the timer that should be next. */

enum { MODEL_TIMERS = 300 };

static struct modelled {
  gyre_timer timer;
  uint64_t deadline_ns, start;
  bool active;
} model[MODEL_TIMERS];
static uint64_t starts, starts_before_phase, fired;
static unsigned short dice[3];

static uint64_t below(uint64_t limit) {
  return ((uint64_t)nrand48(dice) << 31 | (uint64_t)nrand48(dice)) % limit;
}

/* The earliest among those whose start is before `start_limit`. */
static struct modelled *earliest(uint64_t start_limit) {
  struct modelled *best = NULL;
  for (struct modelled *one = model; one < model + MODEL_TIMERS; one++)
    if (one->active && one->start < start_limit &&
        (!best || one->deadline_ns < best->deadline_ns ||
         (one->deadline_ns == best->deadline_ns && one->start < best->start)))
      best = one;
  return best;
}

static uint64_t random_deadline(void) {
  const uint64_t now_ns = gyre_now_ns(loop);
  switch (below(8)) {
  case 0: /* a tie */
    return model[below(MODEL_TIMERS)].deadline_ns;
  case 1:
    return now_ns - below(100 * MS);
  case 2: /* any level of the wheel */
    return now_ns + below(1ULL << below(62));
  case 3: /* around the edge of a bucket */
    return (now_ns / (64 * MS) + below(4)) * 64 * MS + below(3) - 1;
  default:
    return now_ns + below(1ULL << below(29));
  }
}

static void on_modelled(gyre_loop *unused, gyre_timer *timer);

static void change_a_timer(void) {
  struct modelled *one = &model[below(MODEL_TIMERS)];
  assert_int_equal(gyre_active(&one->timer.source), one->active);
  one->active = below(4) > 0;
  if (!one->active) {
    gyre_timer_stop(loop, &one->timer);
    return;
  }
  one->deadline_ns = random_deadline();
  one->start = starts++;
  gyre_timer_start_at(loop, &one->timer, one->deadline_ns, on_modelled);
}

static void on_modelled(gyre_loop *unused UNUSED, gyre_timer *timer) {
  assert_ptr_equal(timer, earliest(starts_before_phase));
  assert_not_early(loop, timer);
  ((struct modelled *)timer)->active = false;
  fired++;
  for (uint64_t changes = below(3); changes > 0; changes--)
    change_a_timer();
}

static void assert_model_timeout(void) {
  const struct modelled *next = earliest(UINT64_MAX);
  const uint64_t now_ns = gyre_now_ns(loop);
  if (!next)
    return;
  uint64_t left_ns = next->deadline_ns > now_ns ? next->deadline_ns - now_ns : 0;
  if (left_ns < INT32_MAX * MS)
    assert_int_equal(gyre_timeout_ns(loop), left_ns);
}

static void run_model_turn(void) {
  for (uint64_t changes = below(12); changes > 0; changes--)
    change_a_timer();
  if (below(2))
    assert_model_timeout();
  starts_before_phase = starts;
  turns(1);
  const struct modelled *left = earliest(starts_before_phase);
  assert_true(!left || left->deadline_ns > gyre_now_ns(loop));
  if (below(40) == 0)
    sleep_ms((unsigned)below(below(8) ? 4 : 140));
}

TEST(timers_match_a_model_on_every_level_of_the_wheel) {
  turns(1);
  for (unsigned short seed = 1; seed <= 4; seed++) {
    dice[0] = dice[1] = dice[2] = seed;
    for (int turn = 0; turn < 1500; turn++)
      run_model_turn();
    for (struct modelled *one = model; one < model + MODEL_TIMERS; one++) {
      gyre_timer_stop(loop, &one->timer);
      one->active = false;
    }
    assert_false(gyre_alive(loop));
  }
  assert_true(fired > 5000);
}
