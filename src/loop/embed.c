/*
 * Running inside another event loop.
 *
 * The fd that an embedder waits on is an epoll set. It holds an eventfd for work that the loop has
 * already collected, a timerfd for the first deadline, the side set, and the backend's pollable fd
 * while the backend has work. All are brought up to date when a run returns, and by each call that
 * starts something before the next. So a program that merely asks for the fd pays nothing per turn.
 *
 * The kernel tells an outside poller of a ring's readiness only after an RCU grace period, which
 * takes 10 ms and more. So when a run returns, the side set takes over whatever waits for an fd,
 * and all new work until the next default run.
 */
#include "backend/sandbox.h"
#include "state.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

static int control(int set_fd, int operation, int fd) {
  struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
  return (int)or_errno(epoll_ctl(set_fd, operation, fd, &event));
}

static int embed_attach(gyre_loop *loop) {
  gyre_backend *backend = loop->backend.main;
  int fd = backend->type->pollable_fd ? backend->type->pollable_fd(backend) : GYRE_DECLINED;
  if (fd < 0 && fd != GYRE_DECLINED)
    return fd;
  loop->embed.backend_fd = fd;
  loop->embed.has_backend = loop->embed.is_published = false;
  int error = loop->fds.side ? control(loop->embed.fd, EPOLL_CTL_ADD, loop->fds.side_fd) : 0;
  loop->embed.is_attached = !error;
  return error;
}

/* The side set, which is in the embedder's already, has become the backend. */
void embed_follow_fallback(gyre_loop *loop) {
  loop->embed.backend_fd = epoll_backend.pollable_fd(loop->backend.main);
  loop->embed.has_backend = true;
}

static void close_if_open(int *fd) {
  if (*fd >= 0)
    close(*fd);
  *fd = -1;
}

/* ---- The first deadline ---- */

static bool set_timer_fd(gyre_loop *loop, uint64_t deadline_ns) {
  struct embed_state *embed = &loop->embed;
  if (!sandbox_allows(FEATURE_TIMERFD, real_clock_ns()))
    return false;
  if (embed->timer_fd < 0 &&
      ((embed->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)) < 0 ||
       control(loop->embed.fd, EPOLL_CTL_ADD, embed->timer_fd) != 0))
    return false;
  const struct itimerspec when = {.it_value = timespec_of((int64_t)deadline_ns)};
  return timerfd_settime(embed->timer_fd, TFD_TIMER_ABSTIME, &when, NULL) == 0;
}

/* False if the fd will not announce it. */
static bool publish_deadline(gyre_loop *loop, uint64_t deadline_ns) {
  if (deadline_ns == loop->embed.timer_ns)
    return true;
  bool is_set = set_timer_fd(loop, deadline_ns);
  if (!is_set && loop->embed.timer_fd >= 0) {
    control(loop->embed.fd, EPOLL_CTL_DEL, loop->embed.timer_fd); /* a child may have a copy */
    close_if_open(&loop->embed.timer_fd);
  }
  loop->embed.timer_ns = is_set ? deadline_ns : 0;
  return is_set;
}

/* When the first timer is due, on the real clock. 0 for never. */
static uint64_t first_deadline_ns(const gyre_loop *loop) {
  uint64_t deadline_ns = round_up_to_step(loop, wheel_next_ns(&loop->time.wheel));
  if (wheel_empty(&loop->time.wheel) || deadline_ns > INT64_MAX)
    return 0;
  deadline_ns = real_time_of(loop, deadline_ns);
  return deadline_ns > 0 ? deadline_ns : 1;
}

/* Without a timerfd, the embedder is woken at once to ask for its timeout again. */
static void on_timer_change(gyre_loop *loop, bool is_sooner) {
  if (embedder_waits(loop) && !publish_deadline(loop, first_deadline_ns(loop)) && is_sooner)
    embedder_signal(loop);
}

/* ---- The set ---- */

static void set_waiting(gyre_loop *loop, bool waits) {
  loop->thread.embedder_waits = waits;
  loop->time.on_change = waits ? on_timer_change : NULL;
}

void embed_close(gyre_loop *loop) {
  set_waiting(loop, false);
  int fd = atomic_exchange(&loop->embed.fd, -1);
  close_if_open(&fd);
  loop->embed.is_attached = false;
  close_if_open(&loop->embed.timer_fd);
  close_if_open(&loop->thread.embedder_fd);
  loop->embed.timer_ns = 0;
  loop->thread.embedder_signalled = false;
}

/* A run on another thread takes no notice of the set until `embed.fd` is stored. The set starts out
 * readable, which asks for the run that fills it. */
static int embed_open(gyre_loop *loop) {
  int fd = epoll_create1(EPOLL_CLOEXEC);
  int signal_fd = fd < 0 ? -1 : eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK);
  int error = signal_fd < 0 ? -errno : control(fd, EPOLL_CTL_ADD, signal_fd);
  if (error) {
    close_if_open(&fd);
    close_if_open(&signal_fd);
    return error;
  }
  loop->thread.embedder_fd = signal_fd;
  loop->thread.embedder_signalled = true;
  loop->embed.fd = fd;
  return 0;
}

/* A thread that only waits must leave the loop alone. */
static int open_and_fill(gyre_loop *loop) {
  int error = embed_open(loop);
  if (error || !pthread_equal(loop->run.thread, pthread_self()) || loop->run.running)
    return error;
  if ((error = embed_attach(loop)))
    embed_close(loop);
  else if (embed_publish(loop) != 0) /* a run reports a backend that has broken */
    embedder_signal(loop);
  return error;
}

int gyre_loop_fd(gyre_loop *loop) {
  int error = ensure_backend(loop);
  if (error)
    return error;
  loop->run.simulated.is_embedded = true;
  lock_run_thread(loop);
  if (loop->embed.fd < 0)
    error = open_and_fill(loop);
  unlock_run_thread(loop);
  return error ? error : loop->embed.fd;
}

/* ---- Runs ---- */

/* A run that a timer has caused must not wait for that timer again. */
void embed_begin_run(gyre_loop *loop) {
  set_waiting(loop, false);
  if (loop->embed.timer_ns > real_time_of(loop, loop->time.now_ns) &&
      loop->embed.timer_ns <= real_clock_ns())
    gyre_update_time(loop);
  if (!gyre_list_empty(&loop->ops.typeless_reads) && has_own_backend(loop))
    streams_poll_typeless(loop);
}

static bool side_takes_over(const gyre_loop *loop) {
  return loop->fds.side && !loop->fds.side_only;
}

static void hand_over_to_side(gyre_loop *loop) {
  loop->fds.side_only = true;
  for (size_t fd = 0; fd < loop->fds.count; fd++) {
    const struct fd_entry *entry = &loop->fds.entries[fd];
    if (entry->armed && !(entry->flags & FD_IN_SIDE))
      fd_disarm(loop, (int)fd);
    if (entry->flags & FD_HAS_BUFFER)
      fd_mark_dirty(loop, (int)fd);
    if (entry->client)
      fd_ops_recall(loop, fd_ops_at(loop, (int)fd));
  }
}

/* The flush also shows whether a backend broke while it gave up its work. */
static int publish_backend(gyre_loop *loop, bool had_work) {
  bool has_work = !loop->fds.side_only || has_requests_in_flight(loop);
  /* The kernel may refuse, as it limits how deep epoll sets nest. */
  if (loop->embed.backend_fd >= 0 && has_work != loop->embed.has_backend &&
      control(loop->embed.fd, has_work ? EPOLL_CTL_ADD : EPOLL_CTL_DEL, loop->embed.backend_fd) ==
          0)
    loop->embed.has_backend = has_work;
  if (has_work && !loop->embed.has_backend) /* nothing else would announce its end */
    embedder_signal(loop);
  return (has_work || had_work) && loop->backend.main->type->flush
             ? loop->backend.main->type->flush(loop->backend.main)
             : 0;
}

static int publish_fds(gyre_loop *loop) {
  bool hands_over = side_takes_over(loop);
  bool had_work =
      hands_over && (loop->fds.armed_count > loop->fds.side_count || has_requests_in_flight(loop));
  if (hands_over)
    hand_over_to_side(loop);
  flush_work(loop);
  int error = publish_backend(loop, had_work && loop->embed.backend_fd >= 0);
  if (!error && had_work && loop->fds.first_dirty >= 0) { /* the backend has given work back */
    flush_work(loop);
    error = publish_backend(loop, false);
  }
  /* A set reports an eventfd that joins it, if that was ever written to. */
  eventfd_t count;
  if (hands_over || !loop->embed.is_published)
    eventfd_read(loop->thread.mailbox.fd, &count);
  loop->embed.is_published = true;
  return error;
}

/* Idle hooks do not count, or a host that runs the loop until the fd is quiet would never end. */
static bool has_callbacks(const gyre_loop *loop) {
  return atomic_load(&loop->thread.mailbox.has_mail) || has_poll_work(loop) ||
         !gyre_list_empty(&loop->run.pending) || !gyre_list_empty(&loop->run.closing);
}

int embed_publish(gyre_loop *loop) {
  if (!has_own_backend(loop))
    return 0;
  if (!loop->embed.is_attached && embed_attach(loop) != 0)
    return 0; /* the fd is still readable, so the next run tries again */
  eventfd_t count;
  set_waiting(loop, false);
  if (loop->thread.embedder_signalled)
    eventfd_read(loop->thread.embedder_fd, &count);
  loop->thread.embedder_signalled = false;
  streams_poll_typeless(loop);
  int error = publish_fds(loop);
  if (error && error != -ENOMEM && !(error = recover_backend(loop, error)))
    error = publish_fds(loop);
  publish_deadline(loop, gyre_alive(loop) ? first_deadline_ns(loop) : 0);
  set_waiting(loop, true);
  atomic_store(&loop->thread.mailbox.asleep, true);
  /* A shortage of memory may pass, so the embedder is asked for another run. */
  if (error == -ENOMEM || has_callbacks(loop))
    embedder_signal(loop);
  return error == -ENOMEM ? 0 : error;
}
