/* Many loops, and many timers. */
#include "scale.h"

struct member {
  uv_loop_t loop;
  uv_poll_t poll;
  int fds[2];
  bool served;
};

static void on_readable(uv_poll_t *poll, int status, int events) {
  assert_ok(status);
  assert_int_equal(events, UV_READABLE);
  GYRE_CONTAINER_OF(poll, struct member, poll)->served = true;
  uv_close((uv_handle_t *)poll, NULL);
}

TEST(many_loops_live_side_by_side) {
  unsigned count = scaled(40, 1000);
  allow_fds(count * 8 + 100);
  struct member *members = calloc(count, sizeof *members);
  for (struct member *member = members; member < members + count; member++) {
    make_socket_pair(member->fds);
    assert_ok(uv_loop_init(&member->loop));
    assert_ok(uv_poll_init(&member->loop, &member->poll, member->fds[0]));
    assert_ok(uv_poll_start(&member->poll, UV_READABLE, on_readable));
    assert_true(uv_run(&member->loop, UV_RUN_NOWAIT));
  }
  for (struct member *member = members; member < members + count; member++) {
    assert_false(member->served);
    assert_int_equal(write(member->fds[1], "x", 1), 1);
    assert_ok(uv_run(&member->loop, UV_RUN_DEFAULT));
    assert_true(member->served);
    assert_ok(uv_loop_close(&member->loop));
    close(member->fds[0]);
    close(member->fds[1]);
  }
  free(members);
}

enum { SPREAD_MS = 500 };

static uv_timer_t *timers;
static const uv_timer_t *last_fired;
static uint64_t start_ms;
static unsigned fired;

static uint64_t timeout_of(const uv_timer_t *timer) {
  return scramble((uint64_t)(timer - timers)) % SPREAD_MS;
}

static void on_timer(uv_timer_t *timer) {
  bool in_order = !last_fired || timeout_of(last_fired) < timeout_of(timer) ||
                  (timeout_of(last_fired) == timeout_of(timer) && last_fired < timer);
  assert_true(in_order && uv_now(loop) >= start_ms + timeout_of(timer) &&
              (timer - timers) % 10 != 0);
  last_fired = timer;
  fired++;
  uv_close((uv_handle_t *)timer, NULL);
}

TEST(many_timers_fire_once_each_in_order) {
  unsigned count = scaled(100000, 10000000);
  timers = calloc(count, sizeof *timers);
  start_ms = uv_now(loop);
  for (uv_timer_t *timer = timers; timer < timers + count; timer++) {
    assert_ok(uv_timer_init(loop, timer));
    assert_ok(uv_timer_start(timer, on_timer, timeout_of(timer), 0));
  }
  for (unsigned i = 0; i < count; i += 10)
    uv_close((uv_handle_t *)&timers[i], NULL);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_int_equal(fired, count - count / 10);
  free(timers);
}
