/* Handles that share a table keep their order, and their events, as the table grows and shrinks. */
#include "libuv.h"

#include <stdio.h>
#include <sys/stat.h>

enum { SIGNALS = 40000, SIGNALS_LEFT = 1000, WATCHES = 300, STRIDE = 7919 };

static uv_signal_t signals[SIGNALS];
static uv_fs_event_t events[2 * WATCHES];
static long calls;

static void expect_next_signal(uv_signal_t *signal, int signum) {
  assert_int_equal(signum, SIGUSR1);
  assert_int_equal(signal - signals, calls++ * (SIGNALS / SIGNALS_LEFT));
}

/* A loop can hold only some thousands of caught signals, so most handles stop again. */
TEST(signal_handles_call_back_by_address_however_they_start_and_stop) {
  calls = 0;
  for (long i = 0; i < SIGNALS; i++) {
    uv_signal_t *signal = &signals[i * STRIDE % SIGNALS];
    assert_ok(uv_signal_init(loop, signal));
    assert_ok(uv_signal_start(signal, expect_next_signal, SIGUSR1));
  }
  for (long i = 0; i < SIGNALS; i++)
    if (i % (SIGNALS / SIGNALS_LEFT) != 0)
      assert_ok(uv_signal_stop(&signals[i]));
  raise(SIGUSR1);
  uv_run(loop, UV_RUN_NOWAIT);
  assert_int_equal(calls, SIGNALS_LEFT);
}

static void watch(long index, uv_fs_event_cb callback) {
  char name[24];
  snprintf(name, sizeof name, "%ld", index % WATCHES);
  assert_ok(uv_fs_event_init(loop, &events[index]));
  assert_ok(uv_fs_event_start(&events[index], callback, name, 0));
}

static void change_all(void) {
  calls = 0;
  for (int i = 0; i < WATCHES; i++) {
    char name[24];
    snprintf(name, sizeof name, "%d", i);
    mkdir(name, 0700);
    assert_ok(chmod(name, 0700));
  }
}

static void expect_next_event(uv_fs_event_t *event, const char *name, int kinds, int status) {
  (void)name, (void)kinds;
  assert_ok(status);
  assert_int_equal(event - events, WATCHES + calls++);
}

/* The table grows inside these callbacks. */
static void hand_over(uv_fs_event_t *event, const char *name, int kinds, int status) {
  (void)name, (void)kinds;
  assert_ok(status);
  assert_int_equal(event - events, calls++);
  watch(WATCHES + (event - events), expect_next_event);
}

TEST(each_watch_hears_of_its_own_file) {
  change_all();
  for (long i = 0; i < WATCHES; i++)
    watch(i, hand_over);
  change_all();
  uv_run(loop, UV_RUN_NOWAIT);
  assert_int_equal(calls, WATCHES);
  for (long i = 0; i < WATCHES; i++)
    assert_ok(uv_fs_event_stop(&events[i]));
  change_all();
  uv_run(loop, UV_RUN_NOWAIT);
  assert_int_equal(calls, WATCHES);
}
