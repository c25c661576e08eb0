/* Memory that ends where an inaccessible page begins, so that going past a struct crashes. */
#ifndef GYRE_TESTS_RELEASED_GUARD_H
#define GYRE_TESTS_RELEASED_GUARD_H

#include <stdlib.h>
#include <sys/mman.h>

enum { PAGE = 4096 };

/* Zeroed. `size` is at most a page. */
static inline void *guarded_alloc(size_t size) {
  char *pages = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED || mprotect(pages + PAGE, PAGE, PROT_NONE) != 0)
    abort();
  return pages + PAGE - size;
}

static inline void guarded_free(void *memory, size_t size) {
  munmap((char *)memory + size - PAGE, 2 * PAGE);
}

#endif
