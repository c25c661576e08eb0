/* How much memory there is, and how much this process uses and may use. */
#include "cgroup.h"
#include "fd.h"
#include "scan.h"
#include "text.h"

#include <sys/resource.h>
#include <sys/sysinfo.h>

static uint64_t read_meminfo(const char *name) {
  char text[4096];
  text_read("/proc/meminfo", text, sizeof text);
  return scan_meminfo(text, name);
}

/* Containers rewrite /proc/meminfo, so it comes first. A chroot may have no /proc. */
uint64_t uv_get_free_memory(void) {
  struct sysinfo system;
  uint64_t bytes = read_meminfo("MemAvailable");
  return bytes || sysinfo(&system) ? bytes : (uint64_t)system.freeram * system.mem_unit;
}

uint64_t uv_get_total_memory(void) {
  struct sysinfo system;
  uint64_t bytes = read_meminfo("MemTotal");
  return bytes || sysinfo(&system) ? bytes : (uint64_t)system.totalram * system.mem_unit;
}

/* The tighter of the limits on the address space and the data segment, or 0. */
static uint64_t resource_limit(void) {
  struct rlimit space;
  struct rlimit data;
  if (getrlimit(RLIMIT_AS, &space) != 0 || getrlimit(RLIMIT_DATA, &data) != 0)
    return 0;
  rlim_t limit = space.rlim_cur < data.rlim_cur ? space.rlim_cur : data.rlim_cur;
  return limit == RLIM_INFINITY ? 0 : limit;
}

uint64_t uv_get_constrained_memory(void) {
  uint64_t group = cgroup_memory().limit;
  uint64_t own = resource_limit();
  return own && (!group || own < group) ? own : group;
}

/* As in libuv, resource limits do not count here. */
uint64_t uv_get_available_memory(void) {
  struct cgroup_memory memory = cgroup_memory();
  if (memory.limit == 0 || memory.limit > uv_get_total_memory())
    return uv_get_free_memory();
  return memory.available;
}

int uv_resident_set_memory(size_t *rss) {
  char text[256];
  ssize_t length = text_read("/proc/self/statm", text, sizeof text);
  if (length < 0)
    return (int)length;
  const char *at = text;
  uint64_t mapped_pages;
  uint64_t resident_pages;
  if (!scan_number(&at, &mapped_pages) || !scan_number(&at, &resident_pages))
    return UV_EINVAL;
  *rss = resident_pages * (size_t)getpagesize();
  return 0;
}
