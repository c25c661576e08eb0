#include "group.h"

#include "cli.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static void for_each_path(const char *pattern, visit_fn *visit, void *context) {
  glob_t found = {0};
  glob(pattern, GLOB_NOSORT, NULL, &found);
  for (size_t i = 0; i < found.gl_pathc; i++)
    visit(found.gl_pathv[i], context);
  globfree(&found);
}

static void for_each_in_process(pid_t pid, const char *pattern, visit_fn *visit, void *context) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "/proc/%d/%s", pid, pattern);
  for_each_path(path, visit, context);
}

/* The process of a path such as /proc/12, or 0 if it is not in the group. */
static pid_t member_at(const char *path, pid_t group) {
  pid_t pid = (pid_t)strtol(path + strlen("/proc/"), NULL, 10);
  return getpgid(pid) == group ? pid : 0;
}

static int64_t number_after(const char *line, const char *key) {
  return strncmp(line, key, strlen(key)) == 0 ? strtoll(line + strlen(key), NULL, 10) : 0;
}

struct tally {
  pid_t group;
  struct usage usage;
};

static void add_switches(const char *line, void *context) {
  ((struct usage *)context)->context_switches += number_after(line, "voluntary_ctxt_switches:") +
                                                 number_after(line, "nonvoluntary_ctxt_switches:");
}

static void add_thread(const char *path, void *context) {
  for_each_line(path, add_switches, context);
}

static void add_peak(const char *line, void *context) {
  ((struct usage *)context)->peak_bytes += number_after(line, "VmHWM:") * 1024;
}

/* cutime and cstime are the 14th and 15th words after the name, which ends at the last ')'. */
static void add_reaped(const char *line, void *context) {
  const char *name_end = strrchr(line, ')');
  for (unsigned word = 14; name_end && word <= 15; word++)
    ((struct usage *)context)->cpu_ns +=
        strtoll(word_at(name_end, word), NULL, 10) * (1000000000 / sysconf(_SC_CLK_TCK));
}

static void add_process(const char *folder, void *context) {
  struct tally *tally = context;
  pid_t pid = member_at(folder, tally->group);
  clockid_t clock = 0;
  struct timespec used;
  if (!pid || clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0)
    return;
  tally->usage.cpu_ns += used.tv_sec * 1000000000LL + used.tv_nsec;
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/stat", folder);
  for_each_line(path, add_reaped, &tally->usage);
  snprintf(path, sizeof path, "%s/status", folder);
  for_each_line(path, add_peak, &tally->usage);
  for_each_in_process(pid, "task/*/status", add_thread, &tally->usage);
}

struct usage group_usage(pid_t group) {
  struct tally tally = {group};
  for_each_path("/proc/[0-9]*", add_process, &tally);
  return tally.usage;
}

struct search {
  pid_t group;
  unsigned port;
  FILE *links; /* the targets of the group's fds, such as socket:[123] */
  char *text;
  const char *state; /* of a socket that serves, in the table being read */
  struct listeners found;
};

static void note_link(const char *path, void *context) {
  char target[64];
  ssize_t length = readlink(path, target, sizeof target);
  if (length > 0)
    fwrite(target, 1, (size_t)length, ((struct search *)context)->links);
}

static void note_process(const char *folder, void *context) {
  pid_t pid = member_at(folder, ((struct search *)context)->group);
  if (pid)
    for_each_in_process(pid, "fd/*", note_link, context);
}

static bool is_serving(const struct search *search, const char *line, unsigned inode_word) {
  char link[64];
  snprintf(link, sizeof link, "socket:[%llu]", strtoull(word_at(line, inode_word), NULL, 10));
  return strncmp(word_at(line, 3), search->state, strlen(search->state)) == 0 &&
         strstr(search->text, link);
}

/* The address is one or four 32-bit words in hexadecimal, each as it is in memory. */
static bool read_inet(const struct search *search, const char *line, struct endpoint *local) {
  enum { WORD_DIGITS = 8 };
  const char *address = word_at(line, 1);
  size_t words = strcspn(address, ":") / WORD_DIGITS;
  if ((words != 1 && words != 4) || !is_serving(search, line, 9))
    return false;
  *local = (struct endpoint){words == 1 ? AF_INET : AF_INET6,
                             (unsigned)strtoul(address + words * WORD_DIGITS + 1, NULL, 16)};
  for (size_t i = 0; i < words; i++) {
    char digits[WORD_DIGITS + 1] = "";
    memcpy(digits, address + i * WORD_DIGITS, WORD_DIGITS);
    local->v6.s6_addr32[i] = (uint32_t)strtoul(digits, NULL, 16);
  }
  if (IN6_IS_ADDR_V4MAPPED(&local->v6))
    *local = (struct endpoint){AF_INET, local->port, .v6.s6_addr32 = {local->v6.s6_addr32[3]}};
  return !search->port || local->port == search->port;
}

static void check_tcp(const char *line, void *context) {
  struct listeners *found = &((struct search *)context)->found;
  if (found->count < LISTENERS_MAX && read_inet(context, line, &found->tcp[found->count]))
    found->count++;
}

static void check_udp(const char *line, void *context) {
  ((struct search *)context)->found.has_other |= read_inet(context, line, &(struct endpoint){0});
}

static void check_unix(const char *line, void *context) {
  struct search *search = context;
  search->found.has_other |= !search->port && is_serving(search, line, 6);
}

struct listeners group_listeners(pid_t group, unsigned port) {
  static const struct {
    const char *path, *state;
    visit_fn *check;
  } tables[] = {
      {"/proc/net/tcp", "0A", check_tcp},         {"/proc/net/tcp6", "0A", check_tcp},
      {"/proc/net/udp", "07", check_udp},         {"/proc/net/udp6", "07", check_udp},
      {"/proc/net/unix", "00010000", check_unix},
  };
  struct search search = {group, port};
  size_t size = 0;
  if (!(search.links = open_memstream(&search.text, &size)))
    return search.found;
  for_each_path("/proc/[0-9]*", note_process, &search);
  fclose(search.links);
  for (size_t i = 0; i < sizeof tables / sizeof tables[0]; i++) {
    search.state = tables[i].state;
    for_each_line(tables[i].path, tables[i].check, &search);
  }
  free(search.text);
  return search.found;
}
