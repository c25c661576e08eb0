/* The loop's time, and the wheel that orders its timers. */
#ifndef GYRE_TIME_H
#define GYRE_TIME_H

#include "base/base.h"

enum { WHEEL_BITS = 6, WHEEL_WIDTH = 1 << WHEEL_BITS, WHEEL_LEVELS = 8 };

struct bucket {
  gyre_link timers;
  uint64_t earliest_ns; /* a lower bound: stopping a timer does not raise it */
};

struct wheel {
  uint64_t cursor;
  unsigned levels; /* a bit for each level that has timers */
  uint64_t occupied[WHEEL_LEVELS];
  gyre_link due;
  struct bucket buckets[WHEEL_LEVELS * WHEEL_WIDTH]; /* valid only where occupied */
};

struct time_state {
  uint64_t now_ns;
  uint64_t step_ns;
  struct wheel wheel;
};

void wheel_init(struct wheel *wheel);
void wheel_insert(struct wheel *wheel, gyre_timer *timer, uint64_t now_ns);
void wheel_remove(struct wheel *wheel, gyre_timer *timer);
/* Moves the timers that are due to `due`, in order of deadline and then of start. */
void wheel_expire(struct wheel *wheel, uint64_t now_ns);
/* No timer is due before this. Takes constant time. Meaningless if the wheel is empty. */
uint64_t wheel_bound_ns(struct wheel *wheel);
/* The first deadline itself, which takes a walk through one bucket. */
uint64_t wheel_earliest_ns(struct wheel *wheel);

static inline bool wheel_empty(const struct wheel *wheel) {
  return wheel->levels == 0;
}

#endif
