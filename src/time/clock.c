/* The core's only source of time, and the loop's cached copy of it. */
#include "state.h"

uint64_t gyre_clock_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

uint64_t gyre_now_ns(const gyre_loop *loop) {
  return loop->time.now_ns;
}

uint64_t gyre_waited_ns(const gyre_loop *loop) {
  return loop->time.waited_ns;
}

void gyre_update_time(gyre_loop *loop) {
  uint64_t elapsed_ns = gyre_clock_ns() - loop->time.now_ns;
  if (loop->time.step_ns == 0)
    loop->time.now_ns += elapsed_ns;
  else if (elapsed_ns >= loop->time.step_ns)
    loop->time.now_ns += elapsed_ns - elapsed_ns % loop->time.step_ns;
}
