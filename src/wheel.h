/*
 * A hierarchical timer wheel with ticks of one millisecond.
 *
 * A timer's bucket follows from the highest base-64 digit in which its tick differs from the
 * cursor. So timers with one deadline always share a bucket, in the order they were started, and
 * the lowest occupied bucket holds the earliest. Nanoseconds are sorted out when a tick expires.
 */
#ifndef GYRE_WHEEL_H
#define GYRE_WHEEL_H

#include <gyre.h>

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
