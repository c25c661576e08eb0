/*
 * Makes a run repeatable, by standing in for four calls that the libraries make.
 *
 * The clock moves only when the program spends time or the loop would sleep, so timeouts are
 * compared exactly and nothing waits. The kernel may report ready fds in any order, so they are
 * sorted: here for libuv, and by uv_order.c for Gyre. Any callback can thus act on any handle.
 */
#include "uv_program.h"

#include <dlfcn.h>
#include <liburing.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>

#define NS_PER_MS 1000000LL
#define NS_PER_S 1000000000LL
#define FOR_EVER_NS (1000000 * NS_PER_S)

_Thread_local bool waits_in_real_time;
static uint64_t clock_ns;
static uv_async_t alarm_clock;
static int ranks[ACTORS_MAX];

void spend_ns(uint64_t ns) {
  __atomic_fetch_add(&clock_ns, ns, __ATOMIC_RELAXED);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int clock_gettime(clockid_t clock, struct timespec *now) {
  if (clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_COARSE)
    return (int)syscall(SYS_clock_gettime, clock, now);
  uint64_t ns = __atomic_load_n(&clock_ns, __ATOMIC_RELAXED);
  *now = (struct timespec){(time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)};
  return 0;
}

/* It would go by the real clock. Without one, Gyre leaves timers to its host's timeout, as libuv
 * does. */
int timerfd_create(int clock, int flags) {
  (void)clock, (void)flags;
  errno = ENOSYS;
  return -1;
}

static void on_alarm(uv_async_t *async) {
  trace("alarm");
  uv_stop(async->loop);
}

/* Nothing is ready. Returns true if only the alarm can end this sleep, which then rings. A timeout
 * counts from the loop's cached time, or an early wake-up would change how late a timer is. */
static bool sleep_for(int64_t timeout_ns) {
  if (timeout_ns >= 0 && timeout_ns < FOR_EVER_NS) {
    uint64_t end_ns = uv_now(&loop) * NS_PER_MS + (uint64_t)timeout_ns + clock_ns % NS_PER_MS;
    spend_ns(end_ns > clock_ns ? end_ns - clock_ns : 0);
    return false;
  }
  trace("the loop sleeps for ever");
  uv_async_send(&alarm_clock);
  return true;
}

int rank_of_source(const void *source) {
  size_t index = ((uintptr_t)source - (uintptr_t)actors) / sizeof *actors;
  return index < ACTORS_MAX ? ranks[index] : -1;
}

/* libuv's private record of a stream's or a UDP handle's fd, or NULL. */
static uv__io_t *watcher_of(struct actor *actor) {
  if (!actor->kind || !is_socket_type(&actor->as.handle))
    return NULL;
  return actor->as.handle.type == UV_UDP ? &actor->as.udp.io_watcher : &actor->as.stream.io_watcher;
}

/* libuv leaves a stopped fd in its epoll set. If an earlier callback started it again, it would be
 * served a turn sooner than in any other order, so such events go first. */
static bool is_leftover(struct actor *actor) {
  return watcher_of(actor) && watcher_of(actor)->pevents == 0;
}

static int rank_of_event(const struct epoll_event *event) {
  for (struct actor *actor = actors; actor < actors + ACTORS_MAX; actor++)
    if (actor->kind && fd_of(actor) == event->data.fd)
      return is_leftover(actor) ? -2 : rank_of_source(actor);
  return -1;
}

static int compare_events(const void *a, const void *b) {
  return rank_of_event(a) - rank_of_event(b);
}

int epoll_pwait(int fd, struct epoll_event *events, int room, int timeout_ms,
                const sigset_t *mask) {
  if (waits_in_real_time)
    return (int)syscall(SYS_epoll_pwait, fd, events, room, timeout_ms, mask, _NSIG / 8);
  int count = (int)syscall(SYS_epoll_pwait, fd, events, room, 0, mask, _NSIG / 8);
  if (count == 0 && timeout_ms != 0 && sleep_for(timeout_ms * NS_PER_MS))
    count = (int)syscall(SYS_epoll_pwait, fd, events, room, -1, mask, _NSIG / 8);
  if (count > 1)
    qsort(events, (size_t)count, sizeof *events, compare_events);
  return count;
}

static int enter(unsigned fd, unsigned entries, unsigned wanted, unsigned flags, void *extra,
                 size_t size) {
  int result = (int)syscall(SYS_io_uring_enter, fd, entries, wanted, flags, extra, size);
  return result < 0 ? -errno : result;
}

int io_uring_enter2(unsigned fd, unsigned entries, unsigned wanted, unsigned flags, sigset_t *extra,
                    size_t size) {
  if (wanted == 0 || waits_in_real_time)
    return enter(fd, entries, wanted, flags, extra, size);
  int64_t timeout_ns = -1;
  if (flags & IORING_ENTER_EXT_ARG) {
    uintptr_t address = ((const struct io_uring_getevents_arg *)extra)->ts;
    const struct __kernel_timespec *timeout = (const void *)address; /* NOLINT(performance-*) */
    timeout_ns = timeout ? timeout->tv_sec * NS_PER_S + timeout->tv_nsec : -1;
  }
  /* A call that submits does not say whether its wait timed out. */
  int submitted = entries ? enter(fd, entries, 0, 0, NULL, 0) : 0;
  const struct __kernel_timespec zero = {0};
  struct io_uring_getevents_arg at_once = {.ts = (uintptr_t)&zero};
  int result = enter(fd, 0, wanted, flags | IORING_ENTER_EXT_ARG, &at_once, sizeof at_once);
  if (result == -ETIME && sleep_for(timeout_ns))
    result = enter(fd, 0, wanted, flags, extra, size);
  return submitted ? submitted : result;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

/* A failed preload would compare Gyre with itself. */
static void check_library(void) {
  const char *(*backend_of)(const uv_loop_t *) = dlsym(RTLD_DEFAULT, "gyre_uv_backend");
  bool is_gyre = backend_of && strcmp(backend_of(&loop), "ordered") == 0;
  NEED(is_gyre == (getenv("GYRE_BACKEND") != NULL) && (is_gyre || !backend_of) ? 0 : -1);
}

void world_begin(void) {
  __atomic_store_n(&clock_ns, below(1 << 30) * NS_PER_MS + below(NS_PER_MS), __ATOMIC_RELAXED);
  for (int i = 0; i < ACTORS_MAX; i++) {
    unsigned other = below((size_t)i + 1);
    ranks[i] = ranks[other];
    ranks[other] = i;
  }
  NEED(uv_loop_init(&loop));
  check_library();
  NEED(uv_async_init(&loop, &alarm_clock, on_alarm));
  uv_unref((uv_handle_t *)&alarm_clock);
}

/* libuv aborts in the child if an fd's events had changed since its last poll phase. */
void world_fork(void) {
  for (struct actor *actor = actors; actor < actors + ACTORS_MAX; actor++)
    if (watcher_of(actor) && !getenv("GYRE_BACKEND"))
      watcher_of(actor)->events = 0;
  CALL(uv_loop_fork(&loop));
}

void world_end(void) {
  uv_close((uv_handle_t *)&alarm_clock, NULL);
}
