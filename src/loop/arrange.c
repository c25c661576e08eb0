/* Lets a research backend, or virtual time, reorder and delay the callbacks of a poll phase. */
#include "backend/shuffle.h"
#include "state.h"

enum { ARRANGE_MAX = 256, ANY_ORDER = -1, POOL_ORDER = -2 };

static gyre_event describe(gyre_source *source, bool may_delay) {
  gyre_event event = {.token = source, .fd = ANY_ORDER};
  if (source->kind == SOURCE_OP && ((const gyre_op *)source)->request.fd >= 0)
    event.fd = ((const gyre_op *)source)->request.fd;
  else if (source->kind == SOURCE_JOB && pool_size() == 1)
    event.fd = POOL_ORDER;
  event.may_delay = may_delay && (source->kind == SOURCE_OP || source->kind == SOURCE_JOB);
  return event;
}

/* The other fd of an operation that has two, or ANY_ORDER. */
static int second_fd_of(const gyre_source *source) {
  const gyre_op *op = (const gyre_op *)source;
  return source->kind == SOURCE_OP && op_is_relay(op) && op->request.second_fd >= 0
             ? op->request.second_fd
             : ANY_ORDER;
}

/* Such an operation keeps its order on both, so their events all get one value. */
static void join_fds(gyre_event *events, size_t count) {
  int seconds[ARRANGE_MAX];
  for (size_t i = 0; i < count; i++)
    seconds[i] = second_fd_of(events[i].token);
  for (size_t i = 0; i < count; i++) {
    int second = seconds[i], joined = events[i].fd;
    if (joined == ANY_ORDER)
      events[i].fd = second;
    for (size_t j = 0; second != ANY_ORDER && joined != ANY_ORDER && j < count; j++) {
      events[j].fd = events[j].fd == second ? joined : events[j].fd;
      seconds[j] = seconds[j] == second ? joined : seconds[j];
    }
  }
}

/* Had the events come later, the loop would have waited for them, unless a timer ended the wait. */
static bool would_have_waited(gyre_loop *loop) {
  gyre_update_time(loop);
  return !has_ready(loop) && !must_not_wait(loop) &&
         (wheel_empty(&loop->time.wheel) ||
          wheel_earliest_ns(&loop->time.wheel) > loop->time.now_ns);
}

/* Only the batch's tail is offered. Whatever precedes it runs first, so order per fd holds. */
static void arrange_tail(gyre_loop *loop, bool mode_waits) {
  /* What is delayed needs another turn, which a loop that is about to end would not take. */
  bool may_delay = mode_waits && loop->references > 0;
  gyre_event events[ARRANGE_MAX];
  size_t first = ARRANGE_MAX;
  while (first > 0 && !gyre_list_empty(&loop->dispatching)) {
    gyre_link *link = loop->dispatching.prev;
    gyre_list_remove(link);
    events[--first] = describe(GYRE_CONTAINER_OF(link, gyre_source, link), may_delay);
  }
  size_t count = ARRANGE_MAX - first;
  if (count == 0)
    return;
  join_fds(&events[first], count);
  size_t now = is_simulated(loop)
                   ? shuffle_events(&simulation.order, &events[first], count)
                   : loop->backend.main->type->arrange(loop->backend.main, &events[first], count);
  if (now == 0 && would_have_waited(loop))
    now = 1;
  for (size_t i = 0; i < count; i++) {
    gyre_source *source = events[first + i].token;
    gyre_list_append(i < now ? &loop->dispatching : &loop->ready, &source->link);
  }
}

/* Whether there are wake-ups must not change what the seed chooses for the other callbacks. */
static void arrange_simulated(gyre_loop *loop, bool mode_waits) {
  gyre_link *wake_ups = &loop->thread.async_round.link;
  bool has_wake_ups = !gyre_list_empty(wake_ups);
  gyre_list_remove(wake_ups);
  bool wake_ups_lead = !gyre_list_empty(&loop->dispatching) && draw(&simulation.order, 2);
  arrange_tail(loop, mode_waits);
  if (has_wake_ups)
    (wake_ups_lead ? gyre_list_prepend : gyre_list_append)(&loop->dispatching, wake_ups);
}

void arrange_batch(gyre_loop *loop, bool mode_waits) {
  (is_simulated(loop) ? arrange_simulated : arrange_tail)(loop, mode_waits);
}
