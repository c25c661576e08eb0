/* Workloads of the loop itself: timers, the empty turn, and making a loop. */
#include "workloads.h"

static uv_timer_t *timers;

static void on_timer(uv_timer_t *timer) {
  (void)timer;
  timers_fired++;
}

static void start_timer(size_t index, unsigned delay_ms) {
  uv_timer_start(&timers[index], on_timer, delay_ms, 0);
}

static void stop_timer(size_t index) {
  uv_timer_stop(&timers[index]);
}

void cycle_timers(void) {
  timers = allocate(options.timers * sizeof *timers);
  for (size_t i = 0; i < options.timers; i++)
    uv_timer_init(loop, &timers[i]);
  exercise_timers(&(struct timer_calls){start_timer, stop_timer, run_loop});
}

static void on_idle(uv_idle_t *idle) {
  if (!meter_count(1))
    uv_stop(idle->loop);
}

static void on_silent_socket(uv_poll_t *poll, int status, int events) {
  (void)poll;
  fail("a silent socket had status %d and events %d", status, events);
}

/* The watched socket keeps a loop from skipping its poll phase for want of anything to watch. */
void turn_empty(void) {
  static uv_idle_t idle;
  static uv_poll_t poll;
  need(uv_poll_init(loop, &poll, open_silent_socket()), "uv_poll_init");
  need(uv_poll_start(&poll, UV_READABLE, on_silent_socket), "uv_poll_start");
  uv_idle_init(loop, &idle);
  uv_idle_start(&idle, on_idle);
  run_loop();
}

static void close_at_once(uv_async_t *async) {
  uv_close((uv_handle_t *)async, NULL);
}

/* The loop takes one event, as a library may put off its set-up until the first run. */
void create_loops(void) {
  do {
    uv_loop_t fresh;
    uv_async_t async;
    uint64_t began_ns = latency_begin();
    need(uv_loop_init(&fresh), "uv_loop_init");
    need(uv_async_init(&fresh, &async, close_at_once), "uv_async_init");
    uv_async_send(&async);
    uv_run(&fresh, UV_RUN_DEFAULT);
    need(uv_loop_close(&fresh), "uv_loop_close");
    latency_end(began_ns);
  } while (meter_count(1));
}
