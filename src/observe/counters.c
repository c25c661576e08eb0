/* The counters that every loop keeps, and its idle time. */
#include "observer.h"

#include <string.h>

/* idle_state is one word, so that other threads can read it: the idle time shifted left by one
 * while awake, and the clock minus the idle time, with the low bit set, while asleep. */
uint64_t gyre_idle_ns(const gyre_loop *loop) {
  uint64_t state = atomic_load_explicit(&loop->observe.idle_state, memory_order_relaxed);
  return state & 1 ? real_clock_ns() - (state >> 1) : state >> 1;
}

void observe_toggle_idle(gyre_loop *loop) {
  uint64_t state = atomic_load_explicit(&loop->observe.idle_state, memory_order_relaxed);
  state = (real_clock_ns() - (state >> 1)) << 1 | (~state & 1);
  atomic_store_explicit(&loop->observe.idle_state, state, memory_order_relaxed);
}

void observe_add_idle(gyre_loop *loop, uint64_t idle_ns) {
  atomic_fetch_add_explicit(&loop->observe.idle_state, idle_ns << 1, memory_order_relaxed);
}

void gyre_measure_idle(gyre_loop *loop) {
  loop->observe.measures_idle = true;
}

static void add_pool_counters(const gyre_loop *loop, gyre_counters *counters) {
  if (!loop->observe.observer)
    return;
  counters->pool_jobs = loop->observe.observer->pool_jobs;
  counters->pool_wait_ns = loop->observe.observer->pool_wait_ns;
  counters->pool_wait_max_ns = loop->observe.observer->pool_wait_max_ns;
}

void gyre_loop_counters(const gyre_loop *loop, gyre_counters *out, size_t size) {
  gyre_counters counters = loop->counters;
  counters.idle_ns = gyre_idle_ns(loop);
  add_pool_counters(loop, &counters);
  memset(out, 0, size);
  memcpy(out, &counters, size < sizeof counters ? size : sizeof counters);
}
