/* Asks the page cache about a file's bytes, without starting any I/O. */
#include "fs/fs.h"

struct page_counts {
  uint64_t cached, dirty, in_writeback, evicted, recently_evicted;
};

/* Newer kernels refuse a caller who neither owns the file nor may write to it. */
static bool count_pages(int fd, uint64_t start, uint64_t end, struct page_counts *counts) {
  const uint64_t range[2] = {start, end - start};
  return sandbox_also_allows(FEATURE_CACHESTAT) &&
         syscall(SYS_CACHESTAT, fd, range, counts, 0) == 0;
}

enum residency pages_are_cached(int fd, uint64_t start, uint64_t end) {
  struct page_counts counts;
  uint64_t page = (uint64_t)getpagesize();
  if (start >= end)
    return RESIDENT;
  if (!count_pages(fd, start, end, &counts))
    return RESIDENCY_UNKNOWN;
  return counts.cached > (end - 1) / page - start / page ? RESIDENT : NOT_RESIDENT;
}

bool pages_are_clean(int fd, uint64_t size) {
  struct page_counts counts;
  return count_pages(fd, 0, size, &counts) && counts.dirty == 0;
}

bool pages_are_swapped(int fd, uint64_t start, uint64_t end) {
  struct page_counts counts;
  return start < end && count_pages(fd, start, end, &counts) && counts.evicted > 0;
}
