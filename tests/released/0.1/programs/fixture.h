/* What the programs share. Each struct that the library is given ends at an inaccessible page. */
#ifndef GYRE_TESTS_RELEASED_FIXTURE_H
#define GYRE_TESTS_RELEASED_FIXTURE_H

#include "../guard.h"

#include <gyre.h>

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define NEW(type) ((type *)guarded_alloc(sizeof(type)))
#define assert_ok(call) assert_int_equal((call), 0)
#define LOOP_TEST(name) cmocka_unit_test_setup_teardown(name, create_loop, destroy_loop)

static gyre_loop *loop;

static inline int create_loop(void **state) {
  (void)state;
  gyre_options *options = NEW(gyre_options);
  *options = (gyre_options){.size = sizeof *options, .settings = "released.answer=42"};
  if (gyre_loop_create(options, &loop) != 0)
    fail_msg("%s", gyre_last_error());
  assert_string_equal(gyre_loop_backend(loop), getenv("GYRE_TEST_BACKEND_NAME"));
  assert_int_equal(gyre_loop_setting(loop, "released.answer", 0), 42);
  return 0;
}

static inline int destroy_loop(void **state) {
  (void)state;
  return gyre_loop_destroy(loop);
}

static inline void run_loop(void) {
  assert_ok(gyre_run(loop, GYRE_RUN_DEFAULT));
}

static inline const gyre_counters *read_counters(void) {
  gyre_counters *counters = NEW(gyre_counters);
  gyre_loop_counters(loop, counters, sizeof *counters);
  return counters;
}

#endif
