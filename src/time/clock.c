/* The core's only source of time, and the loop's cached copy of it. */
#include "state.h"

uint64_t gyre_clock_ns(void) {
  return read_clock_ns();
}

uint64_t gyre_now_ns(const gyre_loop *loop) {
  return loop->time.now_ns;
}

uint64_t gyre_waited_ns(const gyre_loop *loop) {
  return loop->time.waited_ns;
}

void gyre_update_time(gyre_loop *loop) {
  update_time(loop);
}
