/* Tells from /proc whether other threads are at work, which virtual time waits for. */
#include "state.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>

enum { PAUSE_MIN_NS = 20 * NS_PER_US, PAUSE_MAX_NS = NS_PER_MS };

pid_t this_thread_id(void) {
  return (pid_t)syscall(SYS_gettid);
}

/* R covers a thread that waits for a CPU, and D one that waits for a disk. So a busy machine makes
 * no thread look idle. */
bool thread_is_working(pid_t thread) {
  char text[64];
  snprintf(text, sizeof text, "/proc/self/task/%d/stat", (int)thread);
  int fd = open(text, O_RDONLY | O_CLOEXEC);
  if (fd < 0)
    return false;
  ssize_t length = read(fd, text, sizeof text - 1);
  close(fd);
  text[length > 0 ? length : 0] = '\0';
  const char *name_end = strrchr(text, ')');
  return name_end && name_end[1] && (name_end[2] == 'R' || name_end[2] == 'D');
}

static long sleeps_of_other_threads(void) {
  struct rusage all, own;
  return getrusage(RUSAGE_SELF, &all) == 0 && getrusage(RUSAGE_THREAD, &own) == 0
             ? all.ru_nvcsw - own.ru_nvcsw
             : 0;
}

static bool finds_a_working_thread(void) {
  DIR *threads = opendir("/proc/self/task");
  if (!threads)
    return false;
  pid_t self = this_thread_id();
  bool found = false;
  for (const struct dirent *entry; !found && (entry = readdir(threads));) {
    pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
    found = thread > 0 && thread != self && thread_is_working(thread);
  }
  closedir(threads);
  return found;
}

/* A thread that fell asleep during the search may first have woken one that it had passed. */
static bool other_threads_are_idle(void) {
  long sleeps = sleeps_of_other_threads();
  return !finds_a_working_thread() && sleeps_of_other_threads() == sleeps;
}

bool await_idle_threads(uint64_t limit_ns) {
  uint64_t end_ns = real_clock_ns() + limit_ns;
  for (long pause_ns = PAUSE_MIN_NS; !other_threads_are_idle();) {
    if (real_clock_ns() >= end_ns)
      return false;
    nanosleep(&(struct timespec){.tv_nsec = pause_ns}, NULL);
    pause_ns = pause_ns < PAUSE_MAX_NS ? 2 * pause_ns : pause_ns;
  }
  return true;
}
