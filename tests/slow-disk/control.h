/* The memory that the disk and the program under test share. */
#ifndef GYRE_TESTS_SLOW_DISK_CONTROL_H
#define GYRE_TESTS_SLOW_DISK_CONTROL_H

#include <err.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct control {
  atomic_bool holding; /* each request waits until `ticks` has advanced */
  atomic_uint ticks;   /* callbacks of the program's timer */
  atomic_uint held;    /* requests that have had to wait */
  atomic_bool stalled; /* the disk gave up waiting for a tick, and cleared `holding` */
};

static inline struct control *map_control(const char *path) {
  int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (fd < 0 || ftruncate(fd, sizeof(struct control)) != 0)
    err(EXIT_FAILURE, "%s", path);
  struct control *control = mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (control == MAP_FAILED)
    err(EXIT_FAILURE, "%s", path);
  close(fd);
  return control;
}

#endif
