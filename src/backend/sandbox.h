/* The features that need syscalls beyond libuv's, and whether this thread may use them. */
#ifndef GYRE_SANDBOX_H
#define GYRE_SANDBOX_H

#include "base/base.h"

enum { SYS_CACHESTAT = 451 }; /* Linux 6.5 */

enum feature {
  FEATURE_RING = 1,
  FEATURE_FILE_FACTS = 2,
  FEATURE_CACHED_PATHS = 4,
  FEATURE_CACHED_READS = 8,
  FEATURE_CACHESTAT = 16,
  FEATURE_SLEEP_COUNTS = 32,
  FEATURE_BLOCK_MAPS = 64,
  FEATURE_TIMERFD = 128,
  FEATURE_NOWAIT_STREAMS = 256,
  FEATURE_AFFINITY = 512,
  FEATURE_LATE_THREADS = 1024, /* libuv makes none after its first job */
  FEATURE_FORKLESS_SPAWN = 2048,
  FEATURE_MINCORE = 4096,
  FEATURE_LIVE_STATS = 1 << 16,
};

/* The answer holds until the program's own code runs again. */
bool sandbox_allows(enum feature feature, uint64_t now_ns);
/* Makes no syscall. Only for as long as a true answer of sandbox_allows holds. */
bool sandbox_also_allows(enum feature feature);
/* Why the feature is off, or NULL. The text lasts until this thread's next call. */
const char *sandbox_obstacle(enum feature feature);
/* For what was asked for by name: it tries the program's own filter too, which may kill it. */
const char *sandbox_obstacle_at_any_risk(enum feature feature);

#endif
