/* The two queues, and the one syscall that moves them. */
#include "ring.h"

#include <sched.h>

static unsigned kernel_flags(const struct ring *ring) {
  return __atomic_load_n(ring->uring.sq.kflags, __ATOMIC_RELAXED);
}

/* Completions that only an enter brings into the queue. */
bool ring_has_kernel_work(const struct ring *ring) {
  return (kernel_flags(ring) & (IORING_SQ_TASKRUN | IORING_SQ_CQ_OVERFLOW)) != 0;
}

/* liburing 2.3 has no way to pass newer enter flags, so the tail is published here. */
static unsigned publish_entries(struct ring *ring, unsigned *flags) {
  struct io_uring_sq *queue = &ring->uring.sq;
  ring->host->counters->submissions += queue->sqe_tail - queue->sqe_head;
  queue->sqe_head = queue->sqe_tail;
  __atomic_store_n(queue->ktail, queue->sqe_tail, __ATOMIC_RELEASE);
  unsigned count = io_uring_sq_ready(&ring->uring);
  if (count > 0 && (ring->setup_flags & IORING_SETUP_SQPOLL))
    *flags |= IORING_ENTER_SQ_WAKEUP | IORING_ENTER_SQ_WAIT;
  return count;
}

/* Passing faults count as success. */
static int enter(struct ring *ring, unsigned flags, int64_t timeout_ns, const sigset_t *mask) {
  if (ring_check_sandbox(ring) != 0)
    return ring->error = -EPERM;
  unsigned count = publish_entries(ring, &flags);
  struct __kernel_timespec timeout = {timeout_ns / NS_PER_S, timeout_ns % NS_PER_S};
  struct io_uring_getevents_arg extra = {.sigmask = (uintptr_t)mask,
                                         .sigmask_sz = _NSIG / 8,
                                         .ts = timeout_ns > 0 ? (uintptr_t)&timeout : 0};
  bool extended = timeout_ns > 0 || mask;
  ring->host->counters->backend_calls++;
  int result = io_uring_enter2((unsigned)ring->uring.ring_fd, count, timeout_ns != 0,
                               flags | (extended ? IORING_ENTER_EXT_ARG : 0),
                               extended ? (sigset_t *)&extra : NULL, extended ? sizeof extra : 0);
  if (result >= 0 || result == -ETIME || result == -EINTR || result == -EBUSY)
    return 0;
  if (result == -EAGAIN || result == -ENOMEM) {
    sched_yield();
    return 0;
  }
  return ring->error = result;
}

/* Submits, runs deferred task work, and waits for a completion unless the timeout is 0. */
int ring_enter(struct ring *ring, int64_t timeout_ns, const sigset_t *mask) {
  return enter(ring, IORING_ENTER_GETEVENTS | ring->enter_flags, timeout_ns, mask);
}

/* Only submits, so no socket gives up bytes. */
void ring_start(gyre_backend *backend) {
  struct ring *ring = (struct ring *)backend;
  while (ring_is_claimed(ring) && io_uring_sq_ready(&ring->uring) > 0) {
    enter(ring, 0, 0, NULL);
    ring_reap(ring);
  }
}

static void complete(struct ring *ring, const struct io_uring_cqe *cqe) {
  switch ((enum tag)(cqe->user_data >> 48)) {
  case TAG_WATCH:
    watch_complete(ring, cqe);
    break;
  case TAG_REQUEST:
  case TAG_FENCE:
    request_complete(ring, cqe);
    break;
  case TAG_SEND:
    send_complete(ring, cqe);
    break;
  case TAG_LIFELINE:
    ring->polls_lifeline = false;
    break;
  case TAG_IGNORE:
    break;
  }
}

/* CQEs that overflowed are fetched too: they may stand for bytes that have left a socket, and
 * another thread could not ask for them. */
void ring_reap(struct ring *ring) {
  while (ring->exists) {
    if (io_uring_cq_ready(&ring->uring) > 0) {
      const struct io_uring_cq *queue = &ring->uring.cq;
      const struct io_uring_cqe cqe = queue->cqes[*queue->khead & queue->ring_mask];
      io_uring_cq_advance(&ring->uring, 1);
      complete(ring, &cqe);
    } else if (UNLIKELY(kernel_flags(ring) & IORING_SQ_CQ_OVERFLOW) && ring_is_claimed(ring)) {
      ring_enter(ring, 0, NULL);
    } else {
      break;
    }
  }
}

/* One step towards a completion that is sure to come. If the ring has broken, it is abandoned,
 * and the result is false. */
bool ring_await(struct ring *ring) {
  if (!ring->error)
    ring_enter(ring, -1, NULL);
  ring_reap(ring);
  if (ring->error)
    ring_abandon(ring);
  return !ring->error;
}

/* False only if the ring has broken. A full queue is flushed, and nothing is dropped. */
bool ring_make_room(struct ring *ring, unsigned entries) {
  while (!ring->error && io_uring_sq_space_left(&ring->uring) < entries) {
    enter(ring, 0, 0, NULL);
    ring_reap(ring);
  }
  return !ring->error;
}

struct io_uring_sqe *ring_get_sqe(struct ring *ring) {
  return ring_make_room(ring, 1) ? io_uring_get_sqe(&ring->uring) : NULL;
}

/* Asks the kernel to end the request with this user_data, if it still has one. */
void ring_queue_cancel(struct ring *ring, uint64_t target) {
  struct io_uring_sqe *sqe = ring_get_sqe(ring);
  if (sqe) {
    io_uring_prep_cancel64(sqe, target, 0);
    sqe->user_data = TAG_IGNORE;
  }
}
