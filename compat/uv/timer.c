#include "handle.h"

int uv_timer_init(uv_loop_t *loop, uv_timer_t *handle) {
  handle_init(loop, &timer_of(handle)->handle, UV_TIMER, sizeof(struct timer));
  return 0;
}

static void fire(gyre_loop *core, gyre_timer *fired);

static void arm(struct timer *timer, uint64_t timeout_ms) {
  gyre_loop *core = core_of(timer->handle.loop);
  uint64_t deadline_ns;
  if (__builtin_add_overflow(gyre_now_ns(core) / NS_PER_MS, timeout_ms, &timer->due_ms))
    timer->due_ms = UINT64_MAX;
  if (__builtin_mul_overflow(timer->due_ms, NS_PER_MS, &deadline_ns))
    deadline_ns = UINT64_MAX;
  gyre_timer_start_at(core, &timer->handle.timer, deadline_ns, fire);
  handle_start(&timer->handle);
}

/* Every timer that is due counts as inactive before the first of them calls back. */
static void deactivate_due_timers(gyre_loop *core, gyre_timer *first) {
  for (gyre_timer *due = first; due; due = gyre_timer_next_due(core, due == first ? NULL : due))
    if (due->callback == fire)
      handle_stop(GYRE_CONTAINER_OF(due, struct handle, timer));
}

static void fire(gyre_loop *core, gyre_timer *fired) {
  struct timer *timer = GYRE_CONTAINER_OF(fired, struct timer, handle.timer);
  if (handle_is_active(&timer->handle))
    deactivate_due_timers(core, fired);
  if (timer->repeat_ms)
    arm(timer, timer->repeat_ms);
  timer->callback((uv_timer_t *)timer);
}
SERVES_HANDLE(fire, struct timer, handle.timer);

int uv_timer_start(uv_timer_t *handle, uv_timer_cb cb, uint64_t timeout, uint64_t repeat) {
  struct timer *timer = timer_of(handle);
  if (!cb || handle_is_closing(&timer->handle))
    return UV_EINVAL;
  timer->callback = cb;
  timer->repeat_ms = repeat;
  arm(timer, timeout);
  return 0;
}

int uv_timer_stop(uv_timer_t *outside) {
  struct handle *handle = &timer_of(outside)->handle;
  if (!handle_is_closing(handle))
    timer_close(handle);
  return 0;
}

void timer_close(struct handle *handle) {
  gyre_timer_stop(core_of(handle->loop), &handle->timer);
  handle_stop(handle);
}

int uv_timer_again(uv_timer_t *handle) {
  struct timer *timer = timer_of(handle);
  if (!timer->callback)
    return UV_EINVAL;
  if (timer->repeat_ms && !handle_is_closing(&timer->handle))
    arm(timer, timer->repeat_ms);
  return 0;
}

void uv_timer_set_repeat(uv_timer_t *handle, uint64_t repeat) {
  timer_of(handle)->repeat_ms = repeat;
}

uint64_t uv_timer_get_repeat(const uv_timer_t *handle) {
  return timer_of(handle)->repeat_ms;
}

uint64_t uv_timer_get_due_in(const uv_timer_t *handle) {
  uint64_t now_ms = uv_now(handle->loop);
  return timer_of(handle)->due_ms > now_ms ? timer_of(handle)->due_ms - now_ms : 0;
}
