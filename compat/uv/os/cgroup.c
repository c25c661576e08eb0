#include "cgroup.h"

#include "scan.h"
#include "text.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct group {
  int version;
  size_t root_length; /* the part of `folder` where the hierarchy is mounted */
  char folder[PATH_MAX];
};

static bool find_group(const char *controller, struct group *group) {
  char text[4096];
  struct span path;
  text_read("/proc/self/cgroup", text, sizeof text);
  group->version = scan_cgroup(text, controller, &path);
  if (!group->version)
    return false;
  int length = snprintf(group->folder, sizeof group->folder, "/sys/fs/cgroup/%s%.*s",
                        group->version == 1 ? controller : "", (int)path.length, path.start);
  group->root_length = (size_t)length - path.length;
  return true;
}

static bool move_to_parent(struct group *group) {
  char *slash = strrchr(group->folder + group->root_length, '/');
  if (slash)
    *slash = '\0';
  return slash != NULL;
}

/* The value at position `index` in one of the group's files, or 0. */
static uint64_t read_value(const struct group *group, const char *name, int index) {
  char path[PATH_MAX + NAME_MAX];
  char text[64];
  snprintf(path, sizeof path, "%s/%s", group->folder, name);
  text_read(path, text, sizeof text);
  const char *at = text;
  uint64_t value = 0;
  for (int i = 0; i <= index; i++)
    if (!scan_limit(&at, &value))
      return 0;
  return value;
}

static uint64_t smaller(uint64_t a, uint64_t b) {
  return a < b ? a : b;
}

/* Before Linux 5.11, a version 1 group could leave the groups below it out of its count. */
static bool counts_children(const struct group *group) {
  return group->version == 2 || read_value(group, "memory.use_hierarchy", 0) != 0;
}

static void tighten(struct cgroup_memory *tightest, const struct group *group) {
  static const struct {
    const char *hard, *soft, *used;
  } names[] = {
      [1] = {"memory.limit_in_bytes", "memory.soft_limit_in_bytes", "memory.usage_in_bytes"},
      [2] = {"memory.max", "memory.high", "memory.current"},
  };
  uint64_t limit = smaller(read_value(group, names[group->version].hard, 0),
                           read_value(group, names[group->version].soft, 0));
  if (limit == 0 || (tightest->limit && !counts_children(group)))
    return;
  /* Version 1 spells "none" as the most pages that a long can count the bytes of. */
  if (limit > (uint64_t)(LONG_MAX - getpagesize()))
    limit = UINT64_MAX;
  uint64_t used = read_value(group, names[group->version].used, 0);
  tightest->limit = tightest->limit ? smaller(tightest->limit, limit) : limit;
  tightest->available = smaller(tightest->available, limit - smaller(used, limit));
}

/* A container may be told its path on the host, and have that group mounted as the root. So the
 * way up goes on past folders that are missing. */
struct cgroup_memory cgroup_memory(void) {
  struct group group;
  struct cgroup_memory tightest = {0, UINT64_MAX};
  if (!find_group("memory", &group))
    return tightest;
  do
    tighten(&tightest, &group);
  while (move_to_parent(&group));
  return tightest;
}

static uint64_t read_cpu_quota(const struct group *group) {
  uint64_t quota_us = read_value(group, "cpu.max", 0);
  if (quota_us == 0 || quota_us == UINT64_MAX)
    return UINT64_MAX;
  uint64_t period_us = read_value(group, "cpu.max", 1);
  return period_us ? quota_us / period_us : UINT64_MAX;
}

/* libuv sees no quota under version 1, and programs size their pools by its answer. */
uint64_t cgroup_cpu_quota(void) {
  struct group group;
  uint64_t quota = UINT64_MAX;
  if (!find_group("cpu", &group) || group.version == 1)
    return quota;
  do
    quota = smaller(quota, read_cpu_quota(&group));
  while (move_to_parent(&group));
  return quota;
}
