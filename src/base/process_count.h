/* A count that starts again at 0 in a forked child. Its upper half is the fork epoch. Every call
 * but the wait is safe in a signal handler. */
#ifndef GYRE_PROCESS_COUNT_H
#define GYRE_PROCESS_COUNT_H

#include "base/base.h"

#include <linux/futex.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/syscall.h>

typedef _Atomic uint64_t process_count;

/* A value that it once had, or the one that stands for 0 if that was in a parent. */
static inline uint64_t in_this_process(uint64_t value) {
  uint64_t zero = fork_epoch() << 32;
  return value >> 32 == zero >> 32 ? value : zero;
}

static inline void process_count_up(process_count *count) {
  uint64_t value = atomic_load_explicit(count, memory_order_relaxed);
  while (!atomic_compare_exchange_weak(count, &value, in_this_process(value) + 1))
    continue;
}

static inline void process_count_down(process_count *count) {
  atomic_fetch_sub_explicit(count, 1, memory_order_release);
}

/* On a futex, because a sandbox that is made for libuv need not allow nanosleep. */
static inline long sleep_briefly(long span_ns) {
  return syscall(SYS_futex, &(int){0}, FUTEX_WAIT_PRIVATE, 0, &(struct timespec){0, span_ns});
}

/* For a count of threads that are in the middle of a few instructions. */
static inline void process_count_await_zero(const process_count *count) {
  enum { YIELDS = 1000 }; /* a yield does not let a thread of lower priority run */
  for (unsigned tries = 0; (uint32_t)in_this_process(atomic_load(count)) > 0; tries++)
    tries < YIELDS ? sched_yield() : sleep_briefly(50L * NS_PER_US);
}

#endif
