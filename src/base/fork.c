/* Detects a fork. */
#include "base/base.h"

#include <stdatomic.h>
#include <sys/mman.h>

/* The kernel zeroes this word's page in a child. Unlike an atfork handler, that is true before any
 * other handler runs, and after a raw clone too. gVisor cannot, so there our handler does it. */
static _Atomic(_Atomic uint64_t *) epoch_word;
static _Atomic uint64_t unwiped_word;
static _Atomic uint64_t last_epoch;
static _Atomic pid_t epoch_pid;
static const uint64_t no_epoch;
const uint64_t *wiped_epoch = &no_epoch;

static _Atomic uint64_t *place_epoch_word(void) {
  _Atomic uint64_t *page =
      mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  bool is_wiped = page != MAP_FAILED && madvise(page, sizeof *page, MADV_WIPEONFORK) == 0;
  _Atomic uint64_t *winner = NULL;
  if (atomic_compare_exchange_strong(&epoch_word, &winner, is_wiped ? page : &unwiped_word))
    winner = epoch_word;
  if (page != MAP_FAILED && winner != page)
    munmap(page, sizeof *page);
  if (winner == page)
    __atomic_store_n(&wiped_epoch, (const uint64_t *)page, __ATOMIC_RELEASE);
  return winner;
}

uint64_t fork_epoch(void) {
  _Atomic uint64_t *word = atomic_load_explicit(&epoch_word, memory_order_acquire);
  if (UNLIKELY(!word))
    word = place_epoch_word();
  if (UNLIKELY(word == &unwiped_word))
    finish_fork_early();
  uint64_t epoch = atomic_load_explicit(word, memory_order_relaxed);
  if (UNLIKELY(epoch == 0)) {
    finish_fork_early();
    epoch_pid = getpid();
    uint64_t fresh = atomic_fetch_add(&last_epoch, 1) + 1;
    if (atomic_compare_exchange_strong(word, &epoch, fresh))
      epoch = fresh;
  }
  return epoch;
}

void fork_forget_epoch(void) {
  unwiped_word = 0;
}

void fork_check_pid(void) {
  if (unwiped_word != 0 && epoch_pid != getpid())
    fork_forget_epoch();
}
