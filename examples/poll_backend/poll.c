/*
 * A Gyre backend on poll(2). It only reports readiness, and the loop emulates requests on top.
 *
 *   cc -shared -fPIC $(pkg-config --cflags gyre) poll.c -o poll.so
 *   gyre check --backend ./poll.so
 *   gyre run --backend ./poll.so -- node server.js
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* ppoll */
#endif

#include <gyre/backend.h>

#include <poll.h>
#include <stdlib.h>
#include <time.h>

struct state {
  gyre_backend backend;
  gyre_host *host;
  struct pollfd *watches; /* the array for ppoll; `count` entries are in use */
  size_t count;
  size_t *index_of; /* maps a watched fd to its index in `watches` */
  size_t capacity;  /* of both arrays; greater than every watched fd */
};

static int poll_open(gyre_host *host, gyre_backend **out) {
  struct state *state = calloc(1, sizeof *state);
  if (!state)
    return -ENOMEM;
  state->host = host;
  *out = &state->backend;
  return 0;
}

/* poll(2) keeps no state in the kernel, so a forked child needs no special care. */
static void poll_close(gyre_backend *backend, bool forked) {
  (void)forked;
  struct state *state = (struct state *)backend;
  free(state->watches);
  free(state->index_of);
  free(state);
}

static bool make_room(struct state *state, int fd) {
  if ((size_t)fd < state->capacity)
    return true;
  size_t capacity = 2 * (size_t)fd + 16;
  struct pollfd *watches = realloc(state->watches, capacity * sizeof *watches);
  if (!watches)
    return false;
  state->watches = watches;
  size_t *index_of = realloc(state->index_of, capacity * sizeof *index_of);
  if (!index_of)
    return false;
  state->index_of = index_of;
  state->capacity = capacity;
  return true;
}

/* Removes a watch by moving the last entry into its place. */
static void forget(struct state *state, int fd) {
  size_t index = state->index_of[fd];
  state->watches[index] = state->watches[--state->count];
  state->index_of[state->watches[index].fd] = index;
}

static int poll_watch(gyre_backend *backend, int fd, uint32_t before, uint32_t events) {
  struct state *state = (struct state *)backend;
  if (events & GYRE_EDGE) /* poll(2) is level-triggered only */
    return GYRE_DECLINED;
  if (!events) {
    forget(state, fd);
    return 0;
  }
  if (!make_room(state, fd))
    return -ENOMEM;
  if (!before)
    state->index_of[fd] = state->count++;
  state->watches[state->index_of[fd]] = (struct pollfd){fd, (short)(events & GYRE_EVENTS), 0};
  return 0;
}

static void report(struct state *state) {
  for (size_t i = 0; i < state->count;) {
    const struct pollfd watch = state->watches[i];
    if (watch.revents & POLLNVAL) { /* the fd is closed; reporting an error ends the watch */
      forget(state, watch.fd);
      state->host->ready(state->host, watch.fd, -EBADF);
      continue;
    }
    if (watch.revents)
      state->host->ready(state->host, watch.fd, watch.revents);
    i++;
  }
}

static int poll_wait(gyre_backend *backend, int64_t timeout_ns, const sigset_t *mask) {
  struct state *state = (struct state *)backend;
  const struct timespec timeout = {timeout_ns / 1000000000, timeout_ns % 1000000000};
  state->host->counters->backend_calls++;
  int ready = ppoll(state->watches, state->count, timeout_ns < 0 ? NULL : &timeout, mask);
  if (ready < 0)
    return errno == EINTR ? 0 : -errno;
  if (ready > 0)
    report(state);
  return 0;
}

const gyre_backend_type gyre_backend_plugin = {
    .version = GYRE_BACKEND_VERSION,
    .name = "poll",
    .open = poll_open,
    .close = poll_close,
    .watch = poll_watch,
    .wait = poll_wait,
};
