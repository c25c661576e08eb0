/*
 * Watches as poll requests.
 *
 * A level-triggered watch is a one-shot poll that each wait arms again, since multishot polls are
 * edge-triggered. A poll's result is only what woke it: incomplete, and perhaps no longer true. So
 * watches that need the truth are checked together, by one poll(2), before they are reported.
 *
 * In a large batch a place in that check is cheaper than a new poll. Its watches become multishot,
 * and the wait after each report checks them again, which makes the edges into a level.
 */
#include "ring.h"

#include <poll.h>

enum { CHECKS_PER_CALL = 256, POLLS_PER_FD_MAX = 128, LARGE_BATCH = 8 };

struct watch *watch_reserve(struct ring *ring, int fd) {
  struct watch *watches =
      grow_table(ring->watches, &ring->watch_count, (size_t)fd + 1, sizeof *watches);
  if (!watches)
    return NULL;
  ring->watches = watches;
  return &watches[fd];
}

static void list_to_arm(struct ring *ring, int fd) {
  struct watch *watch = &ring->watches[fd];
  if (watch->listed_to_arm)
    return;
  watch->listed_to_arm = true;
  watch->next_to_arm = -1;
  *(ring->to_arm.first < 0 ? &ring->to_arm.first : &ring->watches[ring->to_arm.last].next_to_arm) =
      fd;
  ring->to_arm.last = fd;
}

static void list_fired(struct ring *ring, int fd) {
  struct watch *watch = &ring->watches[fd];
  if (watch->listed_fired)
    return;
  watch->listed_fired = true;
  watch->next_fired = -1;
  *(ring->fired.first < 0 ? &ring->fired.first : &ring->watches[ring->fired.last].next_fired) = fd;
  ring->fired.last = fd;
}

/* The new generation makes whatever the old poll still says meaningless. */
static void remove_poll(struct ring *ring, int fd) {
  struct watch *watch = &ring->watches[fd];
  uint64_t target = pack(TAG_WATCH, watch->generation++, (uint32_t)fd);
  bool was_armed = watch->armed;
  watch->armed = false;
  watch->fired = 0;
  if (was_armed)
    ring_queue_cancel(ring, target);
}

static void await_polls(struct ring *ring, const struct watch *watch, unsigned at_most) {
  while (watch->polls > at_most && ring_await(ring))
    continue;
}

int ring_watch(gyre_backend *backend, int fd, uint32_t before, uint32_t events) {
  (void)before;
  struct ring *ring = (struct ring *)backend;
  /* Urgent data does not wake a ring's poll that asks for nothing else that it brings. */
  if ((events & (GYRE_UNPINNED | GYRE_PRI)) || ((events & GYRE_EDGE) && !ring->takes_edges))
    return GYRE_DECLINED;
  if (UNLIKELY(ring->is_postponed) && fd != ring->side_fd &&
      (fd == ring->wake_fd || !ring_takes_work(ring)))
    return GYRE_DECLINED;
  struct watch *watch = watch_reserve(ring, fd);
  if (!watch)
    return -ENOMEM;
  watch->events = events;
  watch->busy = false;
  if (watch->polls > 0)
    ring_claim(ring);
  remove_poll(ring, fd);
  await_polls(ring, watch, events ? POLLS_PER_FD_MAX : 0);
  if (events)
    list_to_arm(ring, fd);
  return 0;
}

void watches_arm(struct ring *ring) {
  int fd = ring->to_arm.first;
  ring->to_arm.first = -1;
  while (fd >= 0) {
    struct watch *watch = &ring->watches[fd];
    int next = watch->next_to_arm;
    struct io_uring_sqe *sqe = watch->events && !watch->armed ? ring_get_sqe(ring) : NULL;
    watch->listed_to_arm = false;
    if (sqe) {
      io_uring_prep_poll_add(sqe, fd, watch->events & GYRE_EVENTS);
      sqe->len = (watch->events & GYRE_EDGE) || watch->busy ? IORING_POLL_ADD_MULTI : 0;
      sqe->user_data = pack(TAG_WATCH, watch->generation, (uint32_t)fd);
      watch->armed = true;
      watch->polls++;
    }
    fd = next;
  }
}

void watch_complete(struct ring *ring, const struct io_uring_cqe *cqe) {
  int fd = (int)(uint32_t)cqe->user_data;
  struct watch *watch = &ring->watches[fd];
  bool last = !(cqe->flags & IORING_CQE_F_MORE);
  watch->polls = (uint8_t)(watch->polls - last);
  if ((uint16_t)(cqe->user_data >> 32) != watch->generation)
    return;
  if (last)
    watch->armed = false;
  /* Being cancelled from outside says nothing about the fd, so the check will. */
  int events = cqe->res == -ECANCELED ? (int)(watch->events & GYRE_EVENTS) : cqe->res;
  watch->doubtful |= !ring->waiting || cqe->res == -ECANCELED;
  watch->fired = events < 0 || watch->fired < 0 ? events : watch->fired | events;
  list_fired(ring, fd);
}

/* Hands the watch back. epoll can watch what the ring cannot, or else names the reason. */
static void give_up(struct ring *ring, int fd, int error) {
  ring_watch(&ring->backend, fd, 0, 0);
  ring->host->ready(ring->host, fd, error == -EBADF ? error : GYRE_DECLINED);
}

static void report(struct ring *ring, int fd, int events) {
  struct watch *watch = &ring->watches[fd];
  int wanted = events & (int)(watch->events | GYRE_ERR | GYRE_HUP) & GYRE_EVENTS;
  /* The ring reports RDHUP unasked, and would do so at once on every later poll. */
  if (events < 0 || (!wanted && (events & GYRE_RDHUP))) {
    give_up(ring, fd, events);
    return;
  }
  if (!watch->armed) {
    list_to_arm(ring, fd);
  } else if (wanted && !(watch->events & GYRE_EDGE)) {
    watch->fired = wanted;
    watch->doubtful = true;
    list_fired(ring, fd);
  }
  if (wanted)
    ring->host->ready(ring->host, fd, wanted);
}

static void check_and_report(struct ring *ring, struct pollfd *checks, size_t count) {
  ring->host->counters->backend_calls++;
  bool failed = TEMP_FAILURE_RETRY(poll(checks, count, 0)) < 0;
  for (size_t i = 0; i < count; i++) {
    int events = checks[i].revents & POLLNVAL ? -EBADF : (unsigned short)checks[i].revents;
    ring->watches[checks[i].fd].busy = count >= LARGE_BATCH && ring->takes_edges;
    report(ring, checks[i].fd, failed ? GYRE_DECLINED : events);
  }
}

void watches_report(struct ring *ring) {
  struct pollfd checks[CHECKS_PER_CALL];
  size_t count = 0;
  int fd = ring->fired.first;
  ring->fired.first = -1;
  while (fd >= 0) {
    struct watch *watch = &ring->watches[fd];
    int next = watch->next_fired;
    int events = watch->fired;
    bool both_ways = (watch->events & GYRE_IN) && (watch->events & GYRE_OUT);
    bool needs_check = watch->doubtful || both_ways || !(watch->events & GYRE_HINT);
    watch->fired = 0;
    watch->listed_fired = watch->doubtful = false;
    if (events > 0 && needs_check)
      checks[count++] = (struct pollfd){fd, (short)((watch->events & GYRE_EVENTS) | GYRE_RDHUP), 0};
    else if (events != 0)
      report(ring, fd, events);
    if (count == CHECKS_PER_CALL || (count > 0 && next < 0)) {
      check_and_report(ring, checks, count);
      count = 0;
    }
    fd = next;
  }
}

void watches_cancel(struct ring *ring) {
  for (size_t fd = 0; fd < ring->watch_count; fd++)
    if (ring->watches[fd].armed)
      remove_poll(ring, (int)fd);
}

void watches_restart(struct ring *ring) {
  for (size_t fd = 0; fd < ring->watch_count; fd++) {
    struct watch *watch = &ring->watches[fd];
    if (watch->polls > 0) {
      watch->polls = 0;
      watch->armed = false;
    }
    if (watch->events)
      list_to_arm(ring, (int)fd);
  }
}
