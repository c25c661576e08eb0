/* The loop's time, and the wheel that orders its timers. */
#ifndef GYRE_TIME_H
#define GYRE_TIME_H

#include "base/base.h"
#include "time/simulation.h"

enum { WHEEL_BITS = 6, WHEEL_WIDTH = 1 << WHEEL_BITS, WHEEL_LEVELS = 8 };

enum { TIMER_INTERNAL = 1 }; /* in source.state: the loop's own, which the program does not see */

struct bucket {
  gyre_link timers;
  uint64_t earliest_ns; /* a lower bound: stopping a timer does not raise it */
  uint64_t last_ns;     /* of the newest timer if all came in order of deadline, else UINT64_MAX */
};

struct wheel {
  uint64_t cursor;
  uint64_t next_ns; /* see wheel_next_ns */
  unsigned levels;  /* a bit for each level that has timers */
  uint64_t occupied[WHEEL_LEVELS];
  gyre_link due;
  struct bucket buckets[WHEEL_LEVELS * WHEEL_WIDTH]; /* valid only where occupied */
};

struct time_state {
  uint64_t now_ns;
  uint64_t step_ns;
  uint64_t offset_ns; /* how far it is ahead of the real clock: 0 without virtual time */
  bool is_virtual;
  unsigned clock_holds;
  uint64_t waited_ns;
  /* NULL unless an embedder waits. Hears of each start and stop, and of a first reference. */
  void (*on_change)(gyre_loop *loop, bool is_sooner);
  struct wheel wheel;
};

/* 0 if it cannot be read. */
static inline uint64_t clock_reading_ns(clockid_t clock) {
  struct timespec now = {0};
  clock_gettime(clock, &now);
  return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

/* For Gyre's own measurements and limits. gyre_clock_ns is the program's, and may be virtual. */
static inline uint64_t real_clock_ns(void) {
  return clock_reading_ns(CLOCK_MONOTONIC);
}

void wheel_init(struct wheel *wheel);
void wheel_insert(struct wheel *wheel, gyre_timer *timer, uint64_t now_ns);
void wheel_remove(struct wheel *wheel, gyre_timer *timer);
/* Moves the timers that are due to `due`, in order of deadline and then of start. */
void wheel_expire(struct wheel *wheel, uint64_t now_ns);
/* The first deadline itself, which may take a walk through one bucket. */
uint64_t wheel_earliest_ns(struct wheel *wheel);

/* No timer is due before this, and any thread may ask. It is the first deadline, unless that timer
 * was stopped in a large bucket that is out of order. Meaningless if the wheel is empty. */
static inline uint64_t wheel_next_ns(const struct wheel *wheel) {
  return __atomic_load_n(&wheel->next_ns, __ATOMIC_RELAXED);
}

static inline bool wheel_empty(const struct wheel *wheel) {
  return wheel->levels == 0;
}

#endif
