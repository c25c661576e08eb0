/* Options, errors and the choice of workload. */
#include "bench.h"

#include <getopt.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

struct options options = {
    .dir = "/var/tmp",
    .duration_ns = 1000000000,
    .warm_up_ns = 30000000,
    .depth = 1,
    .connections = 64,
    .size = 64,
    .timers = 500000,
    .resident_mib = 1024,
};

/* Workers and operations may still be active, so nothing is torn down. */
static _Noreturn void leave(int status) {
  fflush(NULL);
  _exit(status);
}

void fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fprintf(stderr, "%s: ", program_invocation_short_name);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  fputc('\n', stderr);
  leave(EXIT_FAILURE);
}

void skip(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  fputc('\n', stderr);
  leave(EXIT_SKIPPED);
}

long need(long result, const char *what) {
  if (result < 0)
    fail("%s: %s", what, strerror((int)-result));
  return result;
}

long need_call(long result, const char *what) {
  return need(result < 0 ? -errno : result, what);
}

void *allocate(size_t size) {
  void *memory = calloc(1, size);
  if (!memory)
    fail("out of memory");
  return memory;
}

uint64_t clock_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

const char *pattern(void) {
  static char letters[MESSAGE_MAX + PATTERN_PERIOD];
  if (!letters[0])
    for (size_t i = 0; i < sizeof letters; i++)
      letters[i] = (char)('a' + i % PATTERN_PERIOD);
  return letters;
}

static double number(const char *name, double min, double max) {
  char *end = NULL;
  double value = strtod(optarg, &end);
  if (end == optarg || *end || !(value >= min && value <= max))
    fail("--%s is \"%s\", but must be a number from %g to %g", name, optarg, min, max);
  return value;
}

static void set_option(int letter, const char *name) {
  switch (letter) {
  case 1: /* the last word that is no option: those before it are the command */
    options.workload = optarg;
    break;
  case 'D':
    options.dir = optarg;
    break;
  case 's':
    options.duration_ns = (uint64_t)(number(name, 0.001, 3600) * 1e9);
    break;
  case 'w':
    options.warm_up_ns = (uint64_t)(number(name, 0, 3600) * 1e9);
    break;
  case 'W':
    options.warm_up_count = (uint64_t)number(name, 0, 1e9);
    break;
  case 'R':
    options.rate = (uint64_t)number(name, 1, 1e7);
    break;
  case 'd':
    options.depth = (size_t)number(name, 1, 1024);
    break;
  case 'c':
    options.connections = (size_t)number(name, 1, 25000);
    break;
  case 'z':
    options.size = (size_t)number(name, 1, MESSAGE_MAX);
    break;
  case 'i':
    options.piece = (size_t)number(name, 1, MESSAGE_MAX);
    break;
  case 'p':
    options.port = (size_t)number(name, 0, 65535);
    break;
  case 'n':
    options.timers = (size_t)number(name, 16, 1e7);
    break;
  case 'r':
    options.resident_mib = (size_t)number(name, 1, 65536);
    break;
  case 'C':
    options.churn = true;
    break;
  case 'T':
    options.threads = true;
    break;
  case 'S':
    options.count_syscalls = true;
    break;
  case 'E':
    options.epoll_client = true;
    break;
  default:
    fail("the options are described in docs/benchmarking.md");
  }
}

static void raise_file_limit(void) {
  struct rlimit limit;
  need_call(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
  rlim_t needed = options.connections + options.depth + 64;
  if (limit.rlim_max < needed)
    skip("it needs %lu open files, and the hard limit is %lu", (unsigned long)needed,
         (unsigned long)limit.rlim_max);
  limit.rlim_cur = limit.rlim_max;
  need_call(setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
}

void parse_options(int argc, char **argv) {
  static const struct option known[] = {
      {"dir", required_argument, NULL, 'D'},
      {"seconds", required_argument, NULL, 's'},
      {"warm-up", required_argument, NULL, 'w'},
      {"warm-up-count", required_argument, NULL, 'W'},
      {"depth", required_argument, NULL, 'd'},
      {"connections", required_argument, NULL, 'c'},
      {"size", required_argument, NULL, 'z'},
      {"piece", required_argument, NULL, 'i'},
      {"port", required_argument, NULL, 'p'},
      {"timers", required_argument, NULL, 'n'},
      {"resident", required_argument, NULL, 'r'},
      {"churn", no_argument, NULL, 'C'},
      {"threads", no_argument, NULL, 'T'},
      {"count-syscalls", no_argument, NULL, 'S'},
      {"epoll-client", no_argument, NULL, 'E'},
      {"rate", required_argument, NULL, 'R'},
      {NULL},
  };
  int index = 0;
  for (int letter; (letter = getopt_long(argc, argv, "-", known, &index)) != -1;)
    set_option(letter, known[index].name);
  if (options.size * options.depth > MESSAGE_MAX)
    fail("--size times --depth must be at most %d", MESSAGE_MAX);
  raise_file_limit();
  signal(SIGPIPE, SIG_IGN);
}

void run_workload(const struct workload *workloads) {
  for (const struct workload *each = workloads; options.workload && each->name; each++)
    if (strcmp(each->name, options.workload) == 0) {
      each->run();
      leave(EXIT_SUCCESS);
    }
  fprintf(stderr, "usage: %s WORKLOAD [OPTIONS]\nworkloads:", program_invocation_short_name);
  for (const struct workload *each = workloads; each->name; each++)
    fprintf(stderr, " %s", each->name);
  fputc('\n', stderr);
  leave(2);
}
