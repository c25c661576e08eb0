/* The limits that control groups put on this process. */
#ifndef GYRE_UV_CGROUP_H
#define GYRE_UV_CGROUP_H

#include <stdint.h>

/* In bytes, and the tightest of our group and those above it. The limit is 0 if it is unknown, and
 * UINT64_MAX if none is set. */
struct cgroup_memory {
  uint64_t limit, available;
};
struct cgroup_memory cgroup_memory(void);

/* How many whole CPUs our time quota is worth, or UINT64_MAX. */
uint64_t cgroup_cpu_quota(void);

#endif
