/*
 * epoll_wait's shape: run the loop, gather what the watchers report, and hand it out.
 *
 * Events that a wait does not hand out are not kept, since they may stop being true. Their entries
 * keep their places in the queue, so that none starves, and the next wait looks at them afresh.
 */
#include "set.h"

enum { NS_PER_MS = 1000000 };

static struct entry *entry_of(gyre_link *link) {
  return GYRE_CONTAINER_OF(link, struct entry, ready_link);
}

static void on_interruption(gyre_loop *loop, gyre_async *async) {
  (void)loop;
  GYRE_CONTAINER_OF(async, gyre_watch_set, interruption)->interrupted = true;
}

void wait_prepare(gyre_watch_set *set) {
  gyre_list_init(&set->ready);
  gyre_unref(set->loop, &set->interruption.source);
  gyre_async_start(set->loop, &set->interruption, on_interruption);
}

void gyre_watch_interrupt(gyre_watch_set *set) {
  gyre_async_send(&set->interruption);
}

void wait_gather(struct entry *entry, uint32_t events) {
  entry->gathered = events;
  if (gyre_list_empty(&entry->ready_link))
    gyre_list_append(&entry->set->ready, &entry->ready_link);
  /* The loop runs for someone else, and must not spin on an event that nobody takes. */
  if (!entry->set->waiting && !(entry->watcher.events & GYRE_ONESHOT))
    entry_arm(entry, entry->watcher.fd, GYRE_ONESHOT);
}

static void look_again_at_leftovers(gyre_watch_set *set) {
  GYRE_LIST_EACH (link, &set->ready) {
    struct entry *entry = entry_of(link);
    if (entry->gathered && gyre_active(&entry->watcher.source))
      entry_arm(entry, entry->watcher.fd, 0);
    entry->gathered = 0;
  }
}

static int hand_out(gyre_watch_set *set, struct epoll_event *events, int capacity) {
  int count = 0;
  for (gyre_link *link; count < capacity && (link = gyre_list_pop(&set->ready));) {
    const struct entry *entry = entry_of(link);
    /* A later callback of the same turn may have changed or deleted it. */
    uint32_t held = entry->gathered & (entry->wanted.events | EPOLLERR | EPOLLHUP);
    if (held && gyre_active(&entry->watcher.source))
      events[count++] = (struct epoll_event){held, entry->wanted.data};
  }
  return count;
}

static void on_timeout(gyre_loop *loop, gyre_timer *timer) {
  (void)loop, (void)timer;
}

/* Without a limit the timer still runs, as it keeps the loop alive when the set is empty. */
static void start_timeout(gyre_watch_set *set, int timeout_ms) {
  if (timeout_ms > 0)
    gyre_update_time(set->loop);
  gyre_timer_start(set->loop, &set->timeout,
                   timeout_ms < 0 ? UINT64_MAX : (uint64_t)timeout_ms * NS_PER_MS, on_timeout);
}

static int run_until_ready(gyre_watch_set *set, struct epoll_event *events, int capacity) {
  do {
    int result = gyre_run(set->loop, GYRE_RUN_ONCE);
    if (result < 0 || (result = hand_out(set, events, capacity)) > 0)
      return result;
    if (set->interrupted) {
      set->interrupted = false;
      return -EINTR;
    }
  } while (gyre_active(&set->timeout.source));
  return 0;
}

int gyre_watch_wait(gyre_watch_set *set, struct epoll_event *events, int capacity, int timeout_ms) {
  if (capacity <= 0 || set->callback)
    return as_epoll_result(-EINVAL);
  if (!events)
    return as_epoll_result(-EFAULT);
  if (set->waiting)
    return as_epoll_result(-EBUSY);
  set->waiting = true;
  look_again_at_leftovers(set);
  start_timeout(set, set->interrupted ? 0 : timeout_ms);
  int result = run_until_ready(set, events, capacity);
  gyre_timer_stop(set->loop, &set->timeout);
  set->waiting = false;
  return as_epoll_result(result);
}
