/* The loop's cached time. */
#include "state.h"

uint64_t gyre_now_ns(const gyre_loop *loop) {
  return loop->time.now_ns;
}

uint64_t gyre_waited_ns(const gyre_loop *loop) {
  return loop->time.waited_ns;
}

void gyre_update_time(gyre_loop *loop) {
  update_time(loop);
}
