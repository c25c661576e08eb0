/* The scenarios' loop, on the native API. */
#include "api.h"

#include <gyre.h>

#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

enum { TICK_NS = 1000000 };

struct operation {
  gyre_op op;
  struct request *request;
};

static gyre_loop *the_loop;
static gyre_timer the_timer;
static void (*on_tick)(void);
static size_t in_flight;

static void on_timer(gyre_loop *loop, gyre_timer *timer) {
  on_tick();
  gyre_timer_start(loop, timer, TICK_NS, on_timer);
}

const char *api_start(void (*tick)(void)) {
  on_tick = tick;
  if (gyre_loop_create(NULL, &the_loop) != 0)
    errx(EXIT_FAILURE, "%s", gyre_last_error());
  gyre_timer_start(the_loop, &the_timer, TICK_NS, on_timer);
  return gyre_loop_backend(the_loop);
}

static void on_result(gyre_loop *loop, gyre_op *op, ssize_t result) {
  (void)loop;
  GYRE_CONTAINER_OF(op, struct operation, op)->request->result = result;
  in_flight--;
}

static int start(gyre_op *op, const struct request *request) {
  int fd = request->fd;
  switch (request->kind) {
  case OPEN:
    return gyre_openat(the_loop, op, AT_FDCWD, request->path, request->flags, 0600, on_result);
  case CLOSE:
    return gyre_close(the_loop, op, fd, on_result);
  case READ:
    return gyre_read(the_loop, op, fd, request->buffer, request->length, request->offset,
                     on_result);
  case WRITE:
    return gyre_write(the_loop, op, fd, request->buffer, request->length, request->offset,
                      on_result);
  case FSYNC:
  case FDATASYNC:
    return gyre_fsync(the_loop, op, fd, request->kind == FDATASYNC, on_result);
  }
  abort();
}

void api_run(struct request *requests, size_t count) {
  struct operation operations[MAX_REQUESTS] = {0};
  for (in_flight = 0; in_flight < count; in_flight++) {
    operations[in_flight].request = &requests[in_flight];
    int error = start(&operations[in_flight].op, &requests[in_flight]);
    if (error)
      errx(EXIT_FAILURE, "a request was refused: %s", strerror(-error));
  }
  while (in_flight)
    api_turn();
}

void api_turn(void) {
  if (gyre_run(the_loop, GYRE_RUN_ONCE) < 0)
    errx(EXIT_FAILURE, "%s", gyre_last_error());
}

ssize_t api_ring_bytes(void) {
  gyre_counters counters;
  gyre_loop_counters(the_loop, &counters, sizeof counters);
  bool has_ring = strcmp(gyre_loop_backend(the_loop), "io_uring") == 0;
  return has_ring ? (ssize_t)counters.backend_bytes_read : -1;
}
