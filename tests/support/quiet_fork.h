/* gcc 12's ASan does not hold its allocator across a fork. A worker that is still starting may have
 * it locked, and the child then waits for ever. */
#ifndef GYRE_TESTS_QUIET_FORK_H
#define GYRE_TESTS_QUIET_FORK_H

#include <glob.h>
#include <stdio.h>
#include <unistd.h>

static inline size_t threads_awake(void) {
  glob_t threads = {0};
  size_t awake = 0;
  glob("/proc/self/task/*/stat", 0, NULL, &threads);
  for (size_t i = 0; i < threads.gl_pathc; i++) {
    FILE *file = fopen(threads.gl_pathv[i], "re");
    char state;
    awake += file && fscanf(file, "%*d (%*[^)]) %c", &state) == 1 && state != 'S';
    if (file)
      fclose(file);
  }
  globfree(&threads);
  return awake;
}

/* Gives up after some seconds, as a thread may be busy on purpose. */
static inline void await_other_threads_asleep(void) {
#ifdef __SANITIZE_ADDRESS__
  for (int tries = 0, quiet = 0; tries < 2000 && quiet < 2; tries++) {
    quiet = threads_awake() <= 1 ? quiet + 1 : 0;
    usleep(quiet ? 0 : 1000);
  }
#endif
}

#endif
