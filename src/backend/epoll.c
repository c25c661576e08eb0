/* The epoll backend. It only reports readiness; the loop makes operations of that. */
#include "registry.h"

#include <sys/epoll.h>
#include <sys/syscall.h>

struct epoll_state {
  gyre_backend backend;
  gyre_host *host;
  int fd;
  bool whole_ms_only; /* the kernel lacks epoll_pwait2 */
  size_t watched;
  /* Has room for every watched fd, so one call reports all that is ready. */
  struct epoll_event *events;
  size_t capacity;
};

static int epoll_open(gyre_host *host, gyre_backend **out) {
  struct epoll_state *state = allocate_zeroed(sizeof *state);
  if (!state)
    return -ENOMEM;
  state->host = host;
  state->fd = (int)or_errno(epoll_create1(EPOLL_CLOEXEC));
  int error = state->fd < 0 ? state->fd : 0;
  if (error)
    gyre_free(state);
  else
    *out = &state->backend;
  return error;
}

static void epoll_close(gyre_backend *backend, bool forked) {
  (void)forked;
  struct epoll_state *state = (struct epoll_state *)backend;
  close(state->fd);
  gyre_free(state->events);
  gyre_free(state);
}

static int control(struct epoll_state *state, int operation, int fd, uint32_t events) {
  struct epoll_event event = {(events & GYRE_EVENTS) | (events & GYRE_EDGE ? EPOLLET : 0),
                              {.fd = fd}};
  state->host->counters->backend_calls++;
  return (int)or_errno(epoll_ctl(state->fd, operation, fd, &event));
}

static int epoll_watch(gyre_backend *backend, int fd, uint32_t before, uint32_t events) {
  struct epoll_state *state = (struct epoll_state *)backend;
  if (!events) {
    state->watched--;
    return control(state, EPOLL_CTL_DEL, fd, 0);
  }
  if (state->watched == state->capacity) { /* not zeroed, so only what a wait fills takes memory */
    size_t capacity = 2 * state->capacity + 16;
    struct epoll_event *room = gyre_realloc(state->events, capacity * sizeof *room);
    if (!room)
      return -ENOMEM;
    state->events = room;
    state->capacity = capacity;
  }
  int error = control(state, before ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, fd, events);
  /* The program may have closed or replaced the file behind our back. */
  if (error == -ENOENT || error == -EEXIST)
    error = control(state, before ? EPOLL_CTL_ADD : EPOLL_CTL_MOD, fd, events);
  state->watched += !error && !before;
  return error;
}

int epoll_check_fd(gyre_backend *backend, int fd) {
  struct epoll_state *state = (struct epoll_state *)backend;
  int error = control(state, EPOLL_CTL_ADD, fd, 0);
  if (!error)
    control(state, EPOLL_CTL_DEL, fd, 0);
  return error == -EEXIST ? 0 : error;
}

static int wait_for_events(struct epoll_state *state, int64_t timeout_ns, const sigset_t *mask) {
  int room = (int)state->capacity;
  if (timeout_ns > 0 && timeout_ns % NS_PER_MS != 0 && !state->whole_ms_only) {
    struct timespec timeout = timespec_of(timeout_ns);
    int count = (int)or_errno(
        syscall(SYS_epoll_pwait2, state->fd, state->events, room, &timeout, mask, _NSIG / 8));
    if (count != -ENOSYS && count != -EPERM)
      return count;
    state->whole_ms_only = true;
  }
  int timeout_ms = timeout_ns < 0 ? -1 : (int)((timeout_ns + NS_PER_MS - 1) / NS_PER_MS);
  return (int)or_errno(epoll_pwait(state->fd, state->events, room, timeout_ms, mask));
}

static int epoll_wait_events(gyre_backend *backend, int64_t timeout_ns, const sigset_t *mask) {
  struct epoll_state *state = (struct epoll_state *)backend;
  if (state->capacity == 0)
    return 0;
  state->host->counters->backend_calls++;
  int count = wait_for_events(state, timeout_ns, mask);
  for (int i = 0; i < count; i++)
    state->host->ready(state->host, state->events[i].data.fd, (int)state->events[i].events);
  return count >= 0 || count == -EINTR ? 0 : count;
}

static int epoll_pollable_fd(gyre_backend *backend) {
  return ((struct epoll_state *)backend)->fd;
}

const gyre_backend_type epoll_backend = {
    .version = GYRE_BACKEND_VERSION,
    .name = "epoll",
    .open = epoll_open,
    .close = epoll_close,
    .watch = epoll_watch,
    .wait = epoll_wait_events,
    .pollable_fd = epoll_pollable_fd,
};
