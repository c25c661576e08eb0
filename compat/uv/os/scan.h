/* Parsers for the text of /proc and /sys. They do no I/O, and ignore the program's locale. */
#ifndef GYRE_UV_SCAN_H
#define GYRE_UV_SCAN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct span {
  const char *start;
  size_t length;
};

/* Each of these skips blanks, reads one value, and moves *text past it. */
bool scan_number(const char **text, uint64_t *value);
bool scan_decimal(const char **text, double *value);
/* A cgroup's limit: a number, or UINT64_MAX for "max". */
bool scan_limit(const char **text, uint64_t *value);

/* A field of /proc/meminfo in bytes, or 0. */
uint64_t scan_meminfo(const char *text, const char *name);

/* A CPU's line in /proc/stat. */
struct cpu_ticks {
  uint64_t id, user, nice, system, idle, iowait, irq;
};
/* Finds the next such line, and moves *text past it. */
bool scan_cpu_ticks(const char **text, struct cpu_ticks *cpu);
/* Finds a CPU's model in /proc/cpuinfo, which lists CPUs in order, and moves *text past it. */
bool scan_cpu_model(const char **text, uint64_t id, struct span *model);

/* Finds the group that `controller` puts us in, given /proc/self/cgroup. Returns the version of
 * cgroups that it belongs to, or 0. */
int scan_cgroup(const char *text, const char *controller, struct span *path);

#endif
