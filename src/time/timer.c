/* Timers. */
#include "state.h"

void gyre_timer_start_at(gyre_loop *loop, gyre_timer *timer, uint64_t deadline_ns,
                         gyre_timer_cb callback) {
  if (source_active(&timer->source))
    wheel_remove(&loop->time.wheel, timer);
  source_activate(loop, &timer->source, SOURCE_TIMER);
  timer->callback = callback;
  timer->deadline_ns = deadline_ns;
  wheel_insert(&loop->time.wheel, timer, loop->time.now_ns);
  if (UNLIKELY(loop->time.on_change != NULL))
    loop->time.on_change(loop, deadline_ns == wheel_next_ns(&loop->time.wheel));
}

void gyre_timer_start(gyre_loop *loop, gyre_timer *timer, uint64_t delay_ns,
                      gyre_timer_cb callback) {
  gyre_timer_start_at(loop, timer, add_saturating(loop->time.now_ns, delay_ns), callback);
}

void gyre_timer_stop(gyre_loop *loop, gyre_timer *timer) {
  if (!source_active(&timer->source))
    return;
  wheel_remove(&loop->time.wheel, timer);
  source_deactivate(loop, &timer->source);
  if (UNLIKELY(loop->time.on_change != NULL))
    loop->time.on_change(loop, false);
}

gyre_timer *gyre_timer_next_due(gyre_loop *loop, const gyre_timer *previous) {
  gyre_link *link = previous ? previous->source.link.next : loop->time.wheel.due.next;
  while (link != &loop->time.wheel.due &&
         GYRE_CONTAINER_OF(link, gyre_source, link)->state == TIMER_INTERNAL)
    link = link->next;
  return link == &loop->time.wheel.due ? NULL : GYRE_CONTAINER_OF(link, gyre_timer, source.link);
}
