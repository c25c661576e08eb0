/* Programs read libuv's public counts, and some write them. */
#include "libuv.h"

TEST(raising_active_handles_keeps_the_loop_alive) {
  loop->active_handles++;
  assert_true(uv_loop_alive(loop));
  assert_true(uv_run(loop, UV_RUN_NOWAIT));
  assert_int_equal(uv_backend_timeout(loop), -1);
  loop->active_handles--;
  assert_int_equal(uv_backend_timeout(loop), 0);
  assert_false(uv_loop_alive(loop));
}

static void on_timer(uv_timer_t *timer) {
  (void)timer;
  note("timer");
}

TEST(lowering_active_handles_lets_the_loop_end) {
  static uv_timer_t timer;
  assert_ok(uv_timer_init(loop, &timer));
  assert_ok(uv_timer_start(&timer, on_timer, 30000, 0));
  assert_int_equal(loop->active_handles--, 1);
  assert_false(uv_run(loop, UV_RUN_DEFAULT));
  loop->active_handles++;
  assert_true(uv_loop_alive(loop));
  assert_notes("");
}
