/* Timers, and the loop's cached time. */
#include "core.h"

uint64_t gyre_now_ns(const gyre_loop *loop) {
  return loop->now_ns;
}

void gyre_update_time(gyre_loop *loop) {
  uint64_t elapsed_ns = gyre_clock_ns() - loop->now_ns;
  if (loop->clock_step_ns == 0)
    loop->now_ns += elapsed_ns;
  else if (elapsed_ns >= loop->clock_step_ns)
    loop->now_ns += elapsed_ns - elapsed_ns % loop->clock_step_ns;
}

void gyre_timer_start_at(gyre_loop *loop, gyre_timer *timer, uint64_t deadline_ns,
                         gyre_timer_cb callback) {
  if (source_active(&timer->source))
    wheel_remove(&loop->wheel, timer);
  source_activate(loop, &timer->source, SOURCE_TIMER);
  timer->callback = callback;
  timer->deadline_ns = deadline_ns;
  wheel_insert(&loop->wheel, timer, loop->now_ns);
}

void gyre_timer_start(gyre_loop *loop, gyre_timer *timer, uint64_t delay_ns,
                      gyre_timer_cb callback) {
  gyre_timer_start_at(loop, timer, add_saturating(loop->now_ns, delay_ns), callback);
}

void gyre_timer_stop(gyre_loop *loop, gyre_timer *timer) {
  if (!source_active(&timer->source))
    return;
  wheel_remove(&loop->wheel, timer);
  source_deactivate(loop, &timer->source);
}

gyre_timer *gyre_timer_next_due(gyre_loop *loop, const gyre_timer *previous) {
  gyre_link *link = previous ? previous->source.link.next : loop->wheel.due.next;
  return link == &loop->wheel.due ? NULL : GYRE_CONTAINER_OF(link, gyre_timer, source.link);
}
