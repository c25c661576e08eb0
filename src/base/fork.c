/* Detects a fork. */
#include "base/base.h"

#include <stdatomic.h>
#include <sys/mman.h>

/* The kernel zeroes this page in a child. Unlike an atfork handler, that is true before any other
 * handler runs, and after a raw clone too. */
static _Atomic(atomic_uint_fast64_t *) epoch_page;
static atomic_uint_fast64_t last_epoch;

static atomic_uint_fast64_t *map_epoch_page(void) {
  atomic_uint_fast64_t *page =
      mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED)
    return NULL;
  atomic_uint_fast64_t *winner = NULL;
  if (madvise(page, sizeof *page, MADV_WIPEONFORK) == 0 &&
      atomic_compare_exchange_strong(&epoch_page, &winner, page))
    return page;
  munmap(page, sizeof *page);
  return winner;
}

uint64_t fork_epoch(void) {
  atomic_uint_fast64_t *page = atomic_load_explicit(&epoch_page, memory_order_acquire);
  if (UNLIKELY(!page) && !(page = map_epoch_page()))
    return 0;
  uint_fast64_t epoch = atomic_load_explicit(page, memory_order_relaxed);
  if (UNLIKELY(epoch == 0)) {
    finish_fork_early();
    uint_fast64_t fresh = atomic_fetch_add(&last_epoch, 1) + 1;
    if (atomic_compare_exchange_strong(page, &epoch, fresh))
      epoch = fresh;
  }
  return epoch;
}
