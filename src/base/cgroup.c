/* The limits that control groups put on this process. It allocates nothing. */
#include "base.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* `list` is "name,name,name:". */
static bool lists(const char *list, const char *name) {
  for (;; list++) {
    size_t length = strcspn(list, ",:");
    if (length == strlen(name) && memcmp(list, name, length) == 0)
      return true;
    list += length;
    if (*list != ',')
      return false;
  }
}

/* Lines are "id:controllers:path". Version 2 lists none, and has those that version 1 does not. */
int cgroup_parse_membership(const char *text, const char *controller, const char **path) {
  int version = 0;
  for (; *text; text += strcspn(text, "\n"), text += *text == '\n') {
    const char *list = text + strspn(text, "0123456789");
    if (list == text || *list++ != ':')
      continue;
    const char *end = list + strcspn(list, ":\n");
    if (end[0] != ':' || end[1] != '/' || (end != list && !lists(list, controller)))
      continue;
    *path = end + 1;
    if (end != list)
      return 1;
    version = 2;
  }
  return version;
}

/* Gives "" on an error. */
static void read_text(const char *path, char *text, size_t size) {
  size_t length = 0;
  int fd = (int)RETRY_SYSCALL(open(path, O_RDONLY | O_CLOEXEC));
  if (fd >= 0) {
    ssize_t count;
    while ((count = RETRY_SYSCALL(read(fd, text + length, size - 1 - length))) > 0)
      length += (size_t)count;
    close(fd);
    if (count < 0)
      length = 0;
  }
  text[length] = '\0';
}

struct group {
  int version;
  size_t root_length; /* the part of `folder` where the hierarchy is mounted */
  char folder[PATH_MAX];
};

static bool find_group(const char *controller, struct group *group) {
  char text[4096];
  const char *path;
  read_text("/proc/self/cgroup", text, sizeof text);
  group->version = cgroup_parse_membership(text, controller, &path);
  if (!group->version)
    return false;
  int path_length = (int)strcspn(path, "\n");
  if (path_length == 1)
    path_length = 0; /* the root */
  int length = snprintf(group->folder, sizeof group->folder, "/sys/fs/cgroup/%s%.*s",
                        group->version == 1 ? controller : "", path_length, path);
  group->root_length = (size_t)(length - path_length);
  return true;
}

/* A container may be told its path on the host, and have that group mounted as the root. So the
 * way up goes on past folders that are missing. */
static bool move_to_parent(struct group *group) {
  char *slash = strrchr(group->folder + group->root_length, '/');
  if (slash)
    *slash = '\0';
  return slash != NULL;
}

/* The number at position `index` in one of the group's files. "max" and -1 give UINT64_MAX. */
static uint64_t read_value(const struct group *group, const char *name, int index,
                           uint64_t fallback) {
  char path[PATH_MAX + NAME_MAX];
  char text[64];
  snprintf(path, sizeof path, "%s/%s", group->folder, name);
  read_text(path, text, sizeof text);
  const char *word = text;
  while (index--) {
    word += strcspn(word, " ");
    word += *word == ' ';
  }
  if (strncmp(word, "max", strlen("max")) == 0)
    return UINT64_MAX;
  char *end;
  uint64_t value = strtoull(word, &end, 10);
  return end == word ? fallback : value;
}

static uint64_t smaller(uint64_t a, uint64_t b) {
  return a < b ? a : b;
}

/* Takes in one more group's limit, which is 0 if that group does not tell. */
static void tighten(gyre_limit *tightest, uint64_t limit, uint64_t used) {
  if (!limit)
    return;
  tightest->limit = tightest->limit ? smaller(tightest->limit, limit) : limit;
  if (limit != UINT64_MAX)
    tightest->available = smaller(tightest->available, limit - smaller(used, limit));
}

static void add_memory(const struct group *group, gyre_limit *tightest) {
  static const struct {
    const char *hard, *soft, *used;
  } names[] = {
      [1] = {"memory.limit_in_bytes", "memory.soft_limit_in_bytes", "memory.usage_in_bytes"},
      [2] = {"memory.max", "memory.high", "memory.current"},
  };
  uint64_t limit = smaller(read_value(group, names[group->version].hard, 0, 0),
                           read_value(group, names[group->version].soft, 0, 0));
  /* Version 1 spells "none" as the most pages that a long can count the bytes of. */
  if (limit > (uint64_t)(LONG_MAX - getpagesize()))
    tighten(tightest, UINT64_MAX, 0);
  /* Before Linux 5.11, a version 1 group could leave the groups below it out of its count. */
  else if (group->version == 2 || !tightest->limit ||
           read_value(group, "memory.use_hierarchy", 0, 1))
    tighten(tightest, limit, read_value(group, names[group->version].used, 0, 0));
}

static void add_cpu(const struct group *group, gyre_limit *tightest) {
  bool is_v1 = group->version == 1;
  uint64_t quota_us = read_value(group, is_v1 ? "cpu.cfs_quota_us" : "cpu.max", 0, 0);
  if (quota_us > UINT64_MAX / 1000) {
    tighten(tightest, UINT64_MAX, 0);
  } else if (quota_us) {
    uint64_t period_us = read_value(group, is_v1 ? "cpu.cfs_period_us" : "cpu.max", !is_v1, 0);
    tighten(tightest, period_us ? quota_us * 1000 / period_us : 0, 0);
  }
}

static gyre_limit tightest_limit(const char *controller,
                                 void (*add)(const struct group *, gyre_limit *)) {
  struct group group;
  gyre_limit tightest = {.available = UINT64_MAX};
  if (!find_group(controller, &group))
    return tightest;
  tightest.cgroup_version = (uint64_t)group.version;
  do
    add(&group, &tightest);
  while (move_to_parent(&group));
  return tightest;
}

uint64_t cgroup_cpu_millis(void) {
  uint64_t millis = tightest_limit("cpu", add_cpu).limit;
  return millis ? millis : UINT64_MAX;
}

int gyre_cgroup_limit(gyre_resource resource, gyre_limit *out, size_t size) {
  if (resource != GYRE_RESOURCE_MEMORY && resource != GYRE_RESOURCE_CPU)
    return -EINVAL;
  gyre_limit limit = resource == GYRE_RESOURCE_MEMORY ? tightest_limit("memory", add_memory)
                                                      : tightest_limit("cpu", add_cpu);
  memset(out, 0, size);
  memcpy(out, &limit, smaller(size, sizeof limit));
  return 0;
}
