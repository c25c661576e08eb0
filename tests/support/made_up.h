/* Stands in for libc's open, and serves /proc and /sys from the test's directory. For one file of a
 * program that exports its symbols. */
#ifndef GYRE_TEST_MADE_UP_H
#define GYRE_TEST_MADE_UP_H

#include "check.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* Where "proc" is missing from the working directory, the real one shows through. */
int open_made_up(const char *path, int flags, mode_t mode) __asm__("open");
int open_made_up(const char *path, int flags, mode_t mode) {
  bool kernel_file = strncmp(path, "/proc/", 6) == 0 || strncmp(path, "/sys/", 5) == 0;
  if (kernel_file && access("proc", F_OK) == 0)
    path++;
  return (int)syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}
/* The other names that builds of libuv call it by. */
int open_large(const char *, int, mode_t) __asm__("open64") __attribute__((alias("open")));
int open_checked(const char *, int, mode_t) __asm__("__open_2") __attribute__((alias("open")));
int open_both(const char *, int, mode_t) __asm__("__open64_2") __attribute__((alias("open")));

static void put(const char *path, const char *text) {
  char folder[256];
  for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
    snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
    mkdir(folder, 0700);
  }
  write_file(path, text, strlen(text));
}

#endif
