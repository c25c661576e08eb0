/*
 * Getting rid of a ring that still has work.
 *
 * If this thread may enter the ring, it cancels the work and waits for the completions. A ring with
 * deferred task work takes no call from another thread, not even a cancel, so that one is closed.
 * Its lifeline, a pipe whose other end only the ring has, hangs up when the kernel has torn it
 * down.
 *
 * That does not happen while a child that ran no fork handler has the ring's fd. The ring is then
 * retired. Its polls and socket requests advance only in an enter, so they can start again at once,
 * but their files count as held. What a kernel worker has may still write to its buffer, and stays
 * in flight until the lifeline hangs up.
 *
 * Nor does it happen while a socket has the bytes of a zero-copy send, which no cancel takes back.
 * That ring is retired too, and its lifeline stands in for the notices. As one silent peer would
 * then hold up every send, the sockets that are still open are also asked from time to time.
 */
#include "ring.h"

#include "sandbox.h"

#include <poll.h>
#include <sys/epoll.h>

/* A child that is about to exec, or to run its fork handlers, gets the first. Teardown itself takes
 * milliseconds, unless it waits for a disk. */
enum { CHILD_LIMIT_MS = 50, TEARDOWN_LIMIT_MS = 2000, PIN_CHECK_MS = 10 };

static bool has_event(int fd, int timeout_ms) {
  uint64_t end_ns = real_clock_ns() + (uint64_t)timeout_ms * NS_PER_MS;
  for (;;) {
    int count = poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout_ms);
    if (count >= 0 || errno != EINTR)
      return count > 0;
    uint64_t now_ns = real_clock_ns();
    if (timeout_ms > 0)
      timeout_ms = now_ns < end_ns ? (int)((end_ns - now_ns) / NS_PER_MS) : 0;
  }
}

static bool is_busy(const struct ring *ring, size_t *first_polled) {
  while (*first_polled < ring->watch_count && ring->watches[*first_polled].polls == 0)
    ++*first_polled;
  return *first_polled < ring->watch_count || ring->tickets_held > ring->tickets_retired;
}

static bool has_own_pins(const struct ring *ring) {
  return ring->pins > ring->pins_retired;
}

/* Whether the ring could outlive its fd, and keep none of the program's files or buffers. */
static bool is_harmless(const struct ring *ring) {
  for (size_t fd = 0; fd < ring->watch_count; fd++)
    if (ring->watches[fd].polls > 0 && (int)fd != ring->side_fd && (int)fd != ring->wake_fd)
      return false;
  return ring->tickets_held == ring->tickets_retired;
}

/* False if the ring broke first. */
static bool cancel_everything(struct ring *ring) {
  watches_cancel(ring);
  for (size_t index = 0; index < ring->tickets_used; index++) {
    struct ticket *ticket = &ring->tickets[index];
    if (ticket->request && !ticket->is_retired) {
      ticket->is_cancelled = true;
      ring_queue_cancel(ring, ticket->request->backend_data);
    }
  }
  for (size_t first_polled = 0; !ring->error && is_busy(ring, &first_polled);) {
    ring_enter(ring, -1, NULL);
    ring_reap(ring);
  }
  return !ring->error;
}

/* An epoll set forgets a file with its last reference. So one that watches the ring for room in its
 * queue stays readable exactly while another process has the ring. */
static bool close_and_await_teardown(struct ring *ring, bool *may_hold_files) {
  int witness = epoll_create1(EPOLL_CLOEXEC);
  epoll_ctl(witness, EPOLL_CTL_ADD, ring->uring.ring_fd, &(struct epoll_event){.events = EPOLLOUT});
  ring->exists = false;
  io_uring_queue_exit(&ring->uring);
  bool is_gone = has_event(ring->lifeline_fd, CHILD_LIMIT_MS);
  bool is_shared = !is_gone && has_event(witness, 0);
  if (!is_gone && !is_shared && !has_own_pins(ring))
    is_gone = has_event(ring->lifeline_fd, TEARDOWN_LIMIT_MS);
  *may_hold_files = is_shared || !has_own_pins(ring);
  if (witness >= 0)
    close(witness);
  return is_gone;
}

/* Closed rings have no lifeline, but their teardown starts first, and interrupts at its start. */
void ring_end_with_closed(struct ring *ring) {
  closed_rings_release();
  close_and_await_teardown(ring, &(bool){false});
  ring_destroy(ring);
}

static bool retire(struct ring *ring, bool may_hold_files) {
  struct retired_ring *retired = gyre_realloc(NULL, sizeof *retired);
  if (!retired)
    return false;
  *retired = (struct retired_ring){ring->retired, ring->lifeline_fd};
  ring->retired = retired;
  ring->lifeline_fd = -1;
  for (size_t fd = 0; may_hold_files && fd < ring->watch_count; fd++)
    if (ring->watches[fd].polls > 0 || ring->watches[fd].requests > 0)
      ring->watches[fd].is_held = true;
  for (size_t index = 0; index < ring->tickets_used; index++) {
    struct ticket *ticket = &ring->tickets[index];
    ticket->is_retired |= ticket->pin != NULL;
    if (!ticket->request || ticket->is_retired)
      continue;
    ticket->is_retired = ticket->uses_worker || request_type_of(ticket->request)->uses_disk ||
                         !(ring->setup_flags & IORING_SETUP_DEFER_TASKRUN);
    ring->tickets_retired += ticket->is_retired;
    if (ticket->uses_worker)
      workers_release(ring, false);
    ticket->uses_worker = false;
  }
  ring->pins_retired = ring->pins;
  return true;
}

void ring_abandon(struct ring *ring) {
  if (!ring->exists)
    return;
  ring_reap(ring);
  bool may_enter = ring_is_claimed(ring) || !(ring->setup_flags & IORING_SETUP_SINGLE_ISSUER);
  /* Even a harmless poll would delay the teardown, but is not worth the risk of a filter. */
  bool is_idle = is_harmless(ring);
  if (may_enter && (!is_idle || sandbox_allows(FEATURE_RING, real_clock_ns())))
    is_idle |= cancel_everything(ring);
  is_idle &= !has_own_pins(ring);
  bool may_hold_files;
  if (is_idle && closed_rings_count() >= CLOSED_MAX)
    ring_end_with_closed(ring);
  else if (!is_idle && !close_and_await_teardown(ring, &may_hold_files) &&
           !retire(ring, may_hold_files))
    has_event(ring->lifeline_fd, -1);
  ring_destroy(ring);
  requests_decline(ring, false);
  watches_restart(ring);
}

/* ---- Retired rings. They are taken as one, which ends with the last of them. ---- */

static void drop_first(struct ring *ring) {
  struct retired_ring *first = ring->retired;
  ring->retired = first->next;
  close(first->lifeline_fd);
  gyre_free(first);
}

void retired_collect(struct ring *ring, int timeout_ms) {
  while (ring->retired && has_event(ring->retired->lifeline_fd, timeout_ms))
    drop_first(ring);
  if (ring->retired)
    return;
  for (size_t fd = 0; fd < ring->watch_count; fd++)
    if (ring->watches[fd].is_held)
      ring->watches[fd].is_held = false;
  requests_decline(ring, true);
}

void retired_watch(struct ring *ring) {
  if (ring->polls_lifeline)
    return;
  static struct __kernel_timespec pin_check = {.tv_nsec = PIN_CHECK_MS * NS_PER_MS};
  retired_collect(ring, 0);
  requests_unpin_acknowledged(ring);
  struct io_uring_sqe *sqe = ring->retired ? ring_get_sqe(ring) : NULL;
  if (!sqe)
    return;
  if (ring->pins_retired > 0)
    io_uring_prep_timeout(sqe, &pin_check, 0, 0);
  else
    io_uring_prep_poll_add(sqe, ring->retired->lifeline_fd, POLLIN);
  sqe->user_data = pack(TAG_LIFELINE, 0, 0);
  ring->polls_lifeline = true;
}

void retired_free(struct ring *ring) {
  while (ring->retired)
    drop_first(ring);
}

bool ring_holds_fd(gyre_backend *backend, int fd) {
  struct ring *ring = (struct ring *)backend;
  if (!ring->retired || (size_t)fd >= ring->watch_count || !ring->watches[fd].is_held)
    return false;
  retired_collect(ring, 0);
  bool is_held = ring->watches[fd].is_held;
  ring->watches[fd].is_held = false; /* the number may stand for another file next */
  return is_held;
}
