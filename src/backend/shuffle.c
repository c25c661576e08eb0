/*
 * The shuffle backend: a real backend, with the luck of a busy machine and a bad network.
 *
 * Each kind of choice has a generator of its own, so that one more read, say, does not change the
 * order of every later batch.
 */
#include "shuffle.h"
#include "base/random.h"
#include "registry.h"

#include <inttypes.h>
#include <netinet/in.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <time.h>

enum { DELAY_ONE_IN = 3, STALL_DEFAULT_US = 2000 };

struct shuffle {
  gyre_backend backend;
  gyre_backend *inner;
  uint64_t order, lengths, routes; /* generators */
  long stall_us;
  uint64_t stalls;
};

static struct shuffle *shuffle_of(gyre_backend *backend) {
  return (struct shuffle *)backend;
}

static int shuffle_open(gyre_host *host, gyre_backend **out) {
  struct shuffle *shuffle = gyre_realloc(NULL, sizeof *shuffle);
  if (!shuffle)
    return -ENOMEM;
  uint64_t seed = (uint64_t)host->setting(host, "seed", 0);
  uint64_t state = seed;
  *shuffle =
      (struct shuffle){.stall_us = host->setting(host, "shuffle_stall_us", STALL_DEFAULT_US)};
  shuffle->order = draw(&state, UINT64_MAX);
  shuffle->lengths = draw(&state, UINT64_MAX);
  shuffle->routes = draw(&state, UINT64_MAX);
  const char *inner_name = setting_text("shuffle_over", host->setting(host, "shuffle_over", 0));
  int error = gyre_backend_open(inner_name, host, &shuffle->inner);
  if (error) {
    host->explain(host, gyre_last_error());
    gyre_free(shuffle);
    return error;
  }
  char text[128];
  snprintf(text, sizeof text, "seed %" PRIu64 " over %s", seed, shuffle->inner->type->name);
  host->explain(host, text);
  *out = &shuffle->backend;
  return 0;
}

/* ---- What the inner backend does ---- */

static void shuffle_close(gyre_backend *backend, bool forked) {
  gyre_backend *inner = shuffle_of(backend)->inner;
  inner->type->close(inner, forked);
  gyre_free(backend);
}

static int shuffle_watch(gyre_backend *backend, int fd, uint32_t before, uint32_t events) {
  gyre_backend *inner = shuffle_of(backend)->inner;
  return inner->type->watch(inner, fd, before, events);
}

static int shuffle_wait(gyre_backend *backend, int64_t timeout_ns, const sigset_t *mask) {
  gyre_backend *inner = shuffle_of(backend)->inner;
  return inner->type->wait(inner, timeout_ns, mask);
}

/* Half of all receives are left to the loop, which asks shuffle_limit for their length. And some
 * zero-copy sends are copied, as where the kernel refuses them. */
static int shuffle_submit(gyre_backend *backend, gyre_request *request) {
  struct shuffle *shuffle = shuffle_of(backend);
  gyre_backend *inner = shuffle->inner;
  if (!backend_knows_request(inner, request) ||
      (request->kind == GYRE_REQUEST_RECV && draw(&shuffle->routes, 2)))
    return GYRE_DECLINED;
  if (request->kind == GYRE_REQUEST_SEND_ZERO_COPY && draw(&shuffle->routes, 4) == 0)
    return GYRE_DECLINED;
  return inner->type->submit(inner, request);
}

/* Only a request that the inner backend took is cancelled. */
static void shuffle_cancel(gyre_backend *backend, gyre_request *request) {
  gyre_backend *inner = shuffle_of(backend)->inner;
  inner->type->cancel(inner, request);
}

static void shuffle_release_fd(gyre_backend *backend, int fd) {
  gyre_backend *inner = shuffle_of(backend)->inner;
  if (inner->type->release_fd)
    inner->type->release_fd(inner, fd);
}

static bool shuffle_holds_fd(gyre_backend *backend, int fd) {
  return backend_holds_fd(shuffle_of(backend)->inner, fd);
}

static void shuffle_register_buffer(gyre_backend *backend, unsigned index, void *memory,
                                    size_t length) {
  gyre_backend *inner = shuffle_of(backend)->inner;
  if (inner->type->version >= 4 && inner->type->register_buffer)
    inner->type->register_buffer(inner, index, memory, length);
}

static int shuffle_pollable_fd(gyre_backend *backend) {
  gyre_backend *inner = shuffle_of(backend)->inner;
  return inner->type->pollable_fd ? inner->type->pollable_fd(inner) : GYRE_DECLINED;
}

static int shuffle_flush(gyre_backend *backend) {
  gyre_backend *inner = shuffle_of(backend)->inner;
  return inner->type->flush ? inner->type->flush(inner) : 0;
}

/* ---- Order ---- */

static bool are_bound(const gyre_event *a, const gyre_event *b) {
  return a->fd == b->fd && a->fd != -1;
}

/* Moves an event forward to `to`, and keeps the order of those that it passes. */
static void advance(gyre_event *events, size_t from, size_t to) {
  gyre_event moved = events[from];
  for (; from > to; from--)
    events[from] = events[from - 1];
  events[to] = moved;
}

/* The first event from `start` on that is bound to the one at `index`, which may be that one. */
static size_t first_in_line(const gyre_event *events, size_t start, size_t index) {
  while (start < index && !are_bound(&events[start], &events[index]))
    start++;
  return start;
}

/* A turn takes microseconds, so only a pause lets a timer overtake what was delayed. Pauses grow
 * rarer, as the square root of the delays, so that a long run stays quick. */
static void stall(struct shuffle *shuffle) {
  if (draw(&shuffle->order, 2 + shuffle->stalls) != 0 || shuffle->stall_us == 0)
    return;
  shuffle->stalls++;
  nanosleep(&(struct timespec){.tv_nsec = shuffle->stall_us * 1000}, NULL);
}

size_t shuffle_events(uint64_t *generator, gyre_event *events, size_t count) {
  for (size_t i = 0; i + 1 < count; i++)
    advance(events, first_in_line(events, i, i + draw(generator, count - i)), i);
  /* Those from `now` to `i` are delayed, and hold back whatever is bound to them. */
  size_t now = 0;
  for (size_t i = 0; i < count; i++)
    if (first_in_line(events, now, i) == i &&
        !(events[i].may_delay && draw(generator, DELAY_ONE_IN) == 0))
      advance(events, i, now++);
  return now;
}

static size_t shuffle_arrange(gyre_backend *backend, gyre_event *events, size_t count) {
  struct shuffle *shuffle = shuffle_of(backend);
  size_t now = shuffle_events(&shuffle->order, events, count);
  if (now < count)
    stall(shuffle);
  return now;
}

/* ---- Lengths ---- */

static bool is_local(int fd) {
  int domain = AF_UNIX;
  socklen_t size = sizeof domain;
  getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &size);
  return domain != AF_INET && domain != AF_INET6;
}

/* A network can split a stream anywhere. The kernel on its own does not split small messages. */
static size_t shuffle_limit(gyre_backend *backend, int fd, size_t length, int direction) {
  struct shuffle *shuffle = shuffle_of(backend);
  size_t least = direction == GYRE_OUT || is_local(fd) ? WHOLE_BYTES : 1;
  size_t most = length;
  int waiting = 0;
  if (direction == GYRE_IN && ioctl(fd, FIONREAD, &waiting) == 0 && (size_t)waiting < length)
    most = (size_t)waiting;
  if (most <= least || draw(&shuffle->lengths, 2))
    return length;
  return least + draw(&shuffle->lengths, most - least);
}

const gyre_backend_type shuffle_backend = {
    .version = GYRE_BACKEND_VERSION,
    .name = "shuffle",
    .open = shuffle_open,
    .close = shuffle_close,
    .watch = shuffle_watch,
    .wait = shuffle_wait,
    .submit = shuffle_submit,
    .cancel = shuffle_cancel,
    .release_fd = shuffle_release_fd,
    .pollable_fd = shuffle_pollable_fd,
    .flush = shuffle_flush,
    .arrange = shuffle_arrange,
    .limit = shuffle_limit,
    .holds_fd = shuffle_holds_fd,
    .register_buffer = shuffle_register_buffer,
};
