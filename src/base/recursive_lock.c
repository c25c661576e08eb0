/*
 * A lock that its holder may take again, and that a forked child may zero while it is held.
 *
 * musl links a recursive pthread mutex into a list of its holder's. Zeroing one would leave that
 * list pointing at it, and the next lock would write there, even after it was freed.
 */
#include "base/base.h"

#include <stdatomic.h>

static bool is_mine(const struct recursive_lock *lock) {
  return atomic_load_explicit(&lock->holder, memory_order_relaxed) == (uintptr_t)pthread_self();
}

bool recursive_lock_until(struct recursive_lock *lock, const struct timespec *limit) {
  if (is_mine(lock)) {
    lock->retakes++;
    return true;
  }
  if (limit ? pthread_mutex_timedlock(&lock->mutex, limit) : pthread_mutex_lock(&lock->mutex))
    return false;
  atomic_store_explicit(&lock->holder, (uintptr_t)pthread_self(), memory_order_relaxed);
  return true;
}

void recursive_lock(struct recursive_lock *lock) {
  recursive_lock_until(lock, NULL);
}

void recursive_unlock(struct recursive_lock *lock) {
  if (!is_mine(lock)) /* a fork has zeroed it */
    return;
  if (lock->retakes > 0) {
    lock->retakes--;
    return;
  }
  atomic_store_explicit(&lock->holder, 0, memory_order_relaxed);
  pthread_mutex_unlock(&lock->mutex);
}
