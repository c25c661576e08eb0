/*
 * Which fds have a position that only one loop uses.
 *
 * Each call at a file's position holds a lock on it, also while it waits for the disk, and no call
 * tries that lock without waiting. So a loop makes such calls itself only on an fd that it opened,
 * and only until the process forks or another loop uses the position.
 */
#include "fs/fs.h"

#include <stdatomic.h>

/* Fds hash modulo this. A collision only sends more reads to the pool. */
static struct owner {
  _Atomic(const gyre_loop *) loop;
  _Atomic uint64_t stamp;
} owners[1024];

static struct owner *owner_of(int fd) {
  return &owners[(unsigned)fd % COUNT_OF(owners)];
}

static uint64_t stamp_of(int fd) {
  return (uint64_t)fork_count() << 32 | (unsigned)fd;
}

void position_claim(const gyre_loop *loop, int fd) {
  atomic_store_explicit(&owner_of(fd)->stamp, stamp_of(fd), memory_order_relaxed);
  atomic_store_explicit(&owner_of(fd)->loop, loop, memory_order_relaxed);
}

bool position_is_own(const gyre_loop *loop, int fd) {
  return atomic_load_explicit(&owner_of(fd)->loop, memory_order_relaxed) == loop &&
         atomic_load_explicit(&owner_of(fd)->stamp, memory_order_relaxed) == stamp_of(fd);
}

void position_disown(int fd) {
  if (atomic_load_explicit(&owner_of(fd)->stamp, memory_order_relaxed) == stamp_of(fd))
    atomic_store_explicit(&owner_of(fd)->stamp, 0, memory_order_relaxed);
}
