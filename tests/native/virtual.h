/* What the tests of virtual time share. */
#ifndef GYRE_TESTS_VIRTUAL_H
#define GYRE_TESTS_VIRTUAL_H

#include "tools.h"

#include <stdio.h>

#define HOUR (3600000 * MS)
enum { SEEDS = 16 };

/* Replaces the fixture's loop by a simulated one, in a simulation of its own. */
static inline void simulate_on(const char *backend, int seed, const char *more_settings) {
  char settings[128];
  snprintf(settings, sizeof settings, "virtual_time,seed=%d,%s", seed, more_settings);
  assert_ok(gyre_loop_destroy(loop));
  if (gyre_loop_create(&(gyre_options){sizeof(gyre_options), backend, settings}, &loop) != 0)
    fail_msg("%s", gyre_last_error());
}

static inline void simulate(int seed, const char *more_settings) {
  simulate_on(NULL, seed, more_settings);
}

#endif
