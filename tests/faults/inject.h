/*
 * Makes calls of the library fail, or the requests of its ring.
 *
 * Each error that an allocation or a libc call could give is a chance. Chances are counted as they
 * pass, and the chosen one is taken. A shortage seldom hits just one call, so the fault can repeat
 * in the next calls that can give the same error, which are often those that handle the first.
 */
#ifndef GYRE_TESTS_INJECT_H
#define GYRE_TESTS_INJECT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* In memory that is shared with forked children, and so with the process that reports. */
struct fault {
  atomic_int chances_left;
  atomic_int repeats_left;
  bool is_in_completions;   /* of the ring, and not in calls */
  const char *_Atomic call; /* NULL until the fault has happened */
  atomic_int error;
  atomic_bool may_show; /* false if it only meant "try again", which the program must not notice */
};

/* Starts to count chances. NULL stops. */
void inject(struct fault *fault);

void *faulty_malloc(size_t size);
void *faulty_calloc(size_t count, size_t size);
void *faulty_realloc(void *memory, size_t size);
void counted_free(void *memory);
int live_allocations(void);

#endif
