/* The timer workload. One operation is one timer started, restarted, stopped, started and fired. */
#include "bench.h"

enum { FAR_MS = 1 << 16, NEAR_MS = 1 << 4 };

size_t timers_fired;

/* Every library gets the same delays. */
static unsigned random_below(unsigned limit) {
  static uint64_t state = 1;
  state = state * 6364136223846793005U + 1442695040888963407U;
  return (unsigned)(state >> 33) % limit;
}

static void cycle(const struct timer_calls *calls, size_t count) {
  for (int pass = 0; pass < 2; pass++)
    for (size_t i = 0; i < count; i++)
      calls->start(i, 1000 + random_below(FAR_MS));
  for (size_t i = 0; i < count; i++)
    calls->stop(i);
  for (size_t i = 0; i < count; i++)
    calls->start(i, 1 + random_below(NEAR_MS));
  timers_fired = 0;
  calls->run();
  if (timers_fired != count)
    fail("%zu of %zu timers fired", timers_fired, count);
}

void exercise_timers(const struct timer_calls *calls) {
  for (size_t count = 0; meter_count(count);) {
    count = meter_warming_up() ? options.timers / 16 : options.timers;
    cycle(calls, count);
  }
}
