/* The ring backend's entry points: its life, its wait, and its fd for embedders. */
#include "ring.h"

#include "registry.h"

#include <sys/eventfd.h>

/* The kernel may deliver as few as 20 completions an enter. The bound keeps a flood of edges from
 * starving timers, and grows with the table so that every ready fd is still served. */
enum { EXTRA_ROUNDS = 48, SURE_PER_ROUND = 4 };

/* A child's copy of the fd would keep the ring alive, and every socket that it has a request on.
 * The number stays taken until the child's loop closes it. */
static void on_fork(struct process_hook *hook, enum process_event event) {
  const struct ring *ring = GYRE_CONTAINER_OF(hook, struct ring, fork_hook);
  if (event != IN_FORKED_CHILD || !ring->exists)
    return;
  dup2(ring->lifeline_fd, ring->uring.ring_fd); /* libuv's children make no dup3 */
  fcntl(ring->uring.ring_fd, F_SETFD, FD_CLOEXEC);
}

void ring_give_up(gyre_backend *backend) {
  struct ring *ring = (struct ring *)backend;
  ring_abandon(ring);
  retired_collect(ring, ring->tickets_retired > 0 ? -1 : 0);
}

static void ring_close(gyre_backend *backend, bool forked) {
  struct ring *ring = (struct ring *)backend;
  process_hook_remove(&ring->fork_hook);
  if (forked && ring->exists) { /* the queues are not mapped here */
    close(ring->uring.ring_fd);
    close(ring->lifeline_fd);
    workers_leave_parent(ring);
  } else if (!forked) {
    registered_unpin(ring, UINT64_MAX);
    ring_abandon(ring);
    if (ring->tickets_retired + ring->pins_retired > 0)
      retired_collect(ring, -1);
  }
  retired_free(ring);
  for (size_t i = 0; i < COUNT_OF(ring->reserved_fds); i++)
    if (ring->reserved_fds[i] >= 0)
      close(ring->reserved_fds[i]);
  if (ring->notify_fd >= 0)
    close(ring->notify_fd);
  buffers_free(ring);
  free_table(ring->watches, ring->watch_count, sizeof *ring->watches);
  gyre_free(ring->tickets);
  gyre_free(ring);
}

static int ring_open(gyre_host *host, gyre_backend **out) {
  struct ring *ring = allocate_zeroed(sizeof *ring);
  if (!ring)
    return -ENOMEM;
  ring->host = host;
  ring->lifeline_fd = ring->notify_fd = ring->to_arm.first = ring->fired.first = -1;
  ring->side_fd = ring->wake_fd = ring->reserved_fds[0] = ring->reserved_fds[1] = -1;
  int error = ring_configure(ring);
  if (!error)
    error = ring_begin(ring);
  if (error) {
    ring_close(&ring->backend, false);
    return error;
  }
  process_hook_add(&ring->fork_hook, on_fork);
  *out = &ring->backend;
  return 0;
}

static bool has_news(const struct ring *ring) {
  return ring->completed || ring->fired.first >= 0 || io_uring_cq_ready(&ring->uring) > 0;
}

static void set_notifying(struct ring *ring, bool on) {
  __atomic_store_n(ring->uring.cq.kflags, on ? 0 : IORING_CQ_EVENTFD_DISABLED, __ATOMIC_SEQ_CST);
}

static bool needs_enter(const struct ring *ring) {
  return io_uring_sq_ready(&ring->uring) > 0 || ring_has_kernel_work(ring);
}

static int ring_wait(gyre_backend *backend, int64_t timeout_ns, const sigset_t *mask) {
  struct ring *ring = (struct ring *)backend;
  /* All is in the side set, where the loop sleeps by itself. Its watch takes a hint. */
  if (UNLIKELY(ring->is_postponed) && timeout_ns == 0) {
    ring->host->ready(ring->host, ring->side_fd, GYRE_IN);
    return ring->error;
  }
  int error = ring_claim(ring);
  if (error)
    return error;
  if (UNLIKELY(ring->notifies) && *ring->uring.cq.kflags == 0)
    set_notifying(ring, false);
  ring_reap(ring);
  if (UNLIKELY(ring->retired != NULL))
    retired_watch(ring);
  /* A poll that was woken before now tells of a time when user code could still drain its fd. */
  ring->waiting = !ring_has_kernel_work(ring);
  watches_arm(ring);
  if (timeout_ns != 0 && !has_news(ring)) {
    ring_enter(ring, timeout_ns, mask);
    ring_reap(ring);
  }
  size_t rounds = EXTRA_ROUNDS + (ring->watch_count + ring->tickets_held) / SURE_PER_ROUND;
  for (; rounds > 0 && !ring->error && needs_enter(ring); rounds--) {
    ring_enter(ring, 0, NULL);
    ring_reap(ring);
  }
  ring->waiting = ring->completed = false;
  if (ring->fired.first >= 0)
    watches_report(ring);
  return ring->error;
}

/* The ring's own fd wakes an outside poller late, or not at all, while task work is deferred. */
static int ring_pollable_fd(gyre_backend *backend) {
  struct ring *ring = (struct ring *)backend;
  if (ring->notify_fd < 0 && (ring->notify_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
    return -errno;
  return ring->notify_fd;
}

static int ring_flush(gyre_backend *backend) {
  struct ring *ring = (struct ring *)backend;
  int error = ring_claim(ring);
  if (!error && !ring->notifies && !(error = ring_check_sandbox(ring)))
    error = io_uring_register_eventfd(&ring->uring, ring->notify_fd);
  if (error)
    return error;
  ring->notifies = true;
  if (ring->retired)
    retired_watch(ring);
  watches_arm(ring);
  if (needs_enter(ring))
    ring_enter(ring, 0, NULL);
  ring_reap(ring);
  eventfd_t count;
  eventfd_read(ring->notify_fd, &count);
  set_notifying(ring, true);
  if (has_news(ring) || needs_enter(ring))
    eventfd_write(ring->notify_fd, 1);
  return ring->error;
}

const gyre_backend_type ring_backend = {
    .version = GYRE_BACKEND_VERSION,
    .name = "io_uring",
    .open = ring_open,
    .close = ring_close,
    .watch = ring_watch,
    .wait = ring_wait,
    .submit = ring_submit,
    .cancel = ring_cancel,
    .release_fd = ring_release_fd,
    .pollable_fd = ring_pollable_fd,
    .flush = ring_flush,
    .start = ring_start,
    .send_batch = ring_send_batch,
    .provide_buffer = ring_provide_buffer,
    .may_be_bypassed = true,
    .holds_fd = ring_holds_fd,
    .register_buffer = ring_register_buffer,
};
