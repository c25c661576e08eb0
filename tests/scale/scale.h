#ifndef GYRE_TESTS_SCALE_H
#define GYRE_TESTS_SCALE_H

#include "libuv.h"

#include <gyre.h>

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

/* These tests run small in the suite, and at full size with GYRE_SCALE=full. */
static inline unsigned scaled(unsigned quick, unsigned full) {
  const char *scale = getenv("GYRE_SCALE");
  return scale && strcmp(scale, "full") == 0 ? full : quick;
}

static inline void allow_fds(unsigned count) {
  struct rlimit limit;
  assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
  if (limit.rlim_max < count)
    fail_msg("the test needs %u fds, and the hard limit is lower", count);
  limit.rlim_cur = limit.rlim_max;
  assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
}

/* splitmix64's finaliser. */
static inline uint64_t scramble(uint64_t value) {
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9ULL;
  value = (value ^ value >> 27) * 0x94d049bb133111ebULL;
  return value ^ value >> 31;
}

#endif
