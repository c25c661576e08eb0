/* What the scenarios need of an event loop. api_uv.c and api_native.c each supply it. */
#ifndef GYRE_TESTS_SLOW_DISK_API_H
#define GYRE_TESTS_SLOW_DISK_API_H

#include <stddef.h>
#include <sys/types.h>

enum { FEW_REQUESTS = 4, MAX_REQUESTS = 384 };

struct request {
  enum { OPEN, CLOSE, READ, WRITE, FSYNC, FDATASYNC } kind;
  int fd;
  const char *path;
  int flags;
  char *buffer;
  size_t length;
  off_t offset;
  ssize_t result;
};

/* Makes a loop whose timer calls `tick` every millisecond. Returns the name of its backend, or
 * "libuv" on real libuv. */
const char *api_start(void (*tick)(void));
/* Starts the requests together, and runs the loop until each has its result. */
void api_run(struct request *requests, size_t count);
/* Runs the loop for one turn, which may wait. */
void api_turn(void);
/* How many bytes the ring has read, or -1 if there is none or the API does not tell. */
ssize_t api_ring_bytes(void);

#endif
