/* Asks the page cache about a file's bytes, without starting any I/O. */
#include "fs/fs.h"

#include <sys/mman.h>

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

/* To a caller who neither owns the file nor may write to it, mincore says that every page is there.
 * One past the end gives that away. */
enum residency mapped_pages_are_cached(int fd, uint64_t start, uint64_t size) {
  enum { PAGES_MAX = (COPY_MAX_BYTES + QUICK_COUNT_BYTES) / 4096 + 3 };
  unsigned char is_there[PAGES_MAX];
  uint64_t page = (uint64_t)getpagesize();
  if (start >= size)
    return RESIDENT;
  size_t count = (size - 1) / page - start / page + 1;
  size_t length = (count + 1) * page;
  if (count >= PAGES_MAX || !sandbox_also_allows(FEATURE_MINCORE))
    return RESIDENCY_UNKNOWN;
  void *pages = mmap(NULL, length, PROT_NONE, MAP_PRIVATE, fd, (off_t)(start - start % page));
  if (pages == MAP_FAILED)
    return RESIDENCY_UNKNOWN;
  bool is_known = mincore(pages, length, is_there) == 0 && !(is_there[count] & 1);
  munmap(pages, length);
  for (size_t i = 0; is_known && i < count; i++)
    if (!(is_there[i] & 1))
      return NOT_RESIDENT;
  return is_known ? RESIDENT : RESIDENCY_UNKNOWN;
}

bool pages_are_clean(int fd, uint64_t size) {
  struct page_counts counts;
  return count_pages(fd, 0, size, &counts) && counts.dirty == 0;
}

bool pages_are_swapped(int fd, uint64_t start, uint64_t end) {
  struct page_counts counts;
  return start < end && count_pages(fd, start, end, &counts) && counts.evicted > 0;
}
