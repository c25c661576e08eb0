/*
 * A backend that leaves all work to the one that $UV_PROGRAM_BACKEND names, and sorts each poll
 * phase as uv_world.c sorts libuv's: jobs, wake-ups, and then fds in the program's order.
 */
#include <gyre/backend.h>

#include <stdlib.h>

int rank_of_source(const void *source);

struct ordered {
  gyre_backend backend;
  gyre_backend *inner;
};

static gyre_backend *inner_of(gyre_backend *backend) {
  return ((struct ordered *)backend)->inner;
}

static int ordered_open(gyre_host *host, gyre_backend **out) {
  const char *name = getenv("UV_PROGRAM_BACKEND");
  struct ordered *ordered = name ? calloc(1, sizeof *ordered) : NULL;
  int error = ordered ? gyre_backend_open(name, host, &ordered->inner) : -EINVAL;
  if (error)
    free(ordered);
  else
    *out = &ordered->backend;
  return error;
}

static void ordered_close(gyre_backend *backend, bool forked) {
  inner_of(backend)->type->close(inner_of(backend), forked);
  free(backend);
}

static int ordered_watch(gyre_backend *backend, int fd, uint32_t before, uint32_t events) {
  return inner_of(backend)->type->watch(inner_of(backend), fd, before, events);
}

static int ordered_wait(gyre_backend *backend, int64_t timeout_ns, const sigset_t *mask) {
  return inner_of(backend)->type->wait(inner_of(backend), timeout_ns, mask);
}

/* A stable sort, as jobs and wake-ups have one rank and keep their order. */
static size_t ordered_arrange(gyre_backend *backend, gyre_event *events, size_t count) {
  (void)backend;
  for (size_t i = 1; i < count; i++) {
    gyre_event event = events[i];
    size_t at = i;
    for (; at > 0 && rank_of_source(events[at - 1].token) > rank_of_source(event.token); at--)
      events[at] = events[at - 1];
    events[at] = event;
  }
  return count;
}

const gyre_backend_type gyre_backend_plugin = {
    .version = GYRE_BACKEND_VERSION,
    .name = "ordered",
    .open = ordered_open,
    .close = ordered_close,
    .watch = ordered_watch,
    .wait = ordered_wait,
    .arrange = ordered_arrange,
};
