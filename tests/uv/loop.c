/* A loop's life, its metrics, embedding it, and forking it. */
#include "ends.h"

#include <sys/epoll.h>

static struct end end;
static uv_timer_t timer;
static uv_async_t async = {.data = (void *)"async"};

TEST(a_loop_keeps_its_data_and_closes_only_when_empty) {
  uv_loop_t other;
  uv_loop_set_data(&other, &timer);
  assert_ok(uv_loop_init(&other));
  assert_ptr_equal(uv_loop_get_data(&other), &timer);
  assert_int_equal(uv_loop_size(), sizeof other);
  assert_ok(uv_timer_init(&other, &timer));
  assert_int_equal(uv_loop_close(&other), UV_EBUSY);
  uv_close((uv_handle_t *)&timer, NULL);
  assert_int_equal(uv_loop_close(&other), UV_EBUSY);
  assert_ok(uv_run(&other, UV_RUN_DEFAULT));
  assert_ok(uv_loop_close(&other));
}

static void close_own_loop(uv_handle_t *handle) {
  note("closed:%d", uv_loop_close(handle->loop));
}

TEST(the_last_close_callback_may_close_the_loop) {
  since_libuv(52); /* a libuv built with assertions poisons a closed loop */
  uv_loop_t other;
  int fds = count_open_fds();
  assert_ok(uv_loop_init(&other));
  assert_ok(uv_timer_init(&other, &timer));
  uv_close((uv_handle_t *)&timer, close_own_loop);
  assert_ok(uv_run(&other, UV_RUN_DEFAULT));
  assert_notes("closed:0");
  assert_int_equal(count_open_fds(), fds);
}

TEST(a_closed_loop_tells_the_time_and_has_nothing_to_run) {
  since_libuv(52); /* a libuv built with assertions poisons a closed loop */
  uv_loop_t other;
  assert_ok(uv_loop_init(&other));
  uint64_t before_ms = uv_now(&other);
  assert_ok(uv_loop_close(&other));
  assert_int_equal(uv_now(&other), before_ms);
  sleep_ms(3);
  uv_update_time(&other);
  assert_true(uv_now(&other) > before_ms);
  uv_stop(&other);
  assert_ok(uv_run(&other, UV_RUN_DEFAULT));
}

TEST(the_default_loop_is_one_and_can_be_made_again) {
  for (int round = 0; round < 2; round++) {
    assert_non_null(uv_default_loop());
    assert_ptr_equal(uv_default_loop(), uv_default_loop());
    assert_ok(uv_run(uv_default_loop(), UV_RUN_DEFAULT));
    assert_ok(uv_loop_close(uv_default_loop()));
  }
}

TEST(many_loops_come_and_go) {
  for (int round = 0; round < 100; round++) {
    uv_loop_t *other = uv_loop_new();
    assert_non_null(other);
    assert_ok(uv_run(other, UV_RUN_NOWAIT));
    uv_loop_delete(other);
  }
}

TEST(a_stop_before_a_run_ends_that_run_only) {
  start_timer(&timer, "timer", note_timer, 0);
  uv_stop(loop);
  assert_int_not_equal(uv_run(loop, UV_RUN_DEFAULT), 0);
  assert_notes("");
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("timer");
}

TEST(a_single_turn_waits_for_a_timer_and_nowait_does_not) {
  start_timer(&timer, "timer", note_timer, 900000);
  assert_int_not_equal(uv_run(loop, UV_RUN_NOWAIT), 0);
  assert_ok(uv_timer_start(&timer, note_timer, 10, 0));
  /* libuv's turn can end a little before the timer is due. */
  for (int turns = 0; uv_run(loop, UV_RUN_ONCE); turns++)
    assert_true(turns < 10);
  assert_notes("timer");
}

TEST(configure_knows_its_options) {
  assert_ok(uv_loop_configure(loop, UV_LOOP_BLOCK_SIGNAL, SIGPROF));
  assert_int_equal(uv_loop_configure(loop, UV_LOOP_BLOCK_SIGNAL, SIGUSR1), UV_EINVAL);
  assert_int_equal(uv_loop_configure(loop, (uv_loop_option)99), UV_ENOSYS);
  start_timer(&timer, "timer", note_timer, 2);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("timer");
}

static void send_later(void *unused) {
  (void)unused;
  sleep_ms(20);
  send_byte(end.peer);
}

TEST(idle_time_is_counted_once_asked_for) {
  run_for_ms(3);
  assert_int_equal(uv_metrics_idle_time(loop), 0);
  assert_ok(uv_loop_configure(loop, UV_METRICS_IDLE_TIME));
  uint64_t start_ns = clock_ns();
  while (uv_metrics_idle_time(loop) < 5 * MS)
    run_for_ms(5);
  assert_true(uv_metrics_idle_time(loop) <= clock_ns() - start_ns);
}

TEST(metrics_count_turns_and_events) {
  since_libuv(45);
  uv_metrics_t metrics;
  assert_ok(uv_loop_configure(loop, UV_METRICS_IDLE_TIME));
  open_reader(&end, OVER_TCP);
  turn();
  send_byte(end.peer);
  uv_run(loop, UV_RUN_ONCE);
  assert_ok(uv_metrics_info(loop, &metrics));
  assert_int_equal(metrics.loop_count, 2);
  assert_int_equal(metrics.events, 1);
  assert_int_equal(metrics.events_waiting, 1);
  close(end.peer);
}

/* uvloop removes its fds from it, and expects an epoll fd's answers. */
TEST(the_backend_fd_is_an_epoll_fd) {
  uv_thread_t thread;
  open_reader(&end, OVER_TCP);
  assert_int_equal(epoll_ctl(uv_backend_fd(loop), EPOLL_CTL_DEL, end.peer, NULL), -1);
  assert_int_equal(errno, ENOENT);
  assert_ok(uv_thread_create(&thread, send_later, NULL));
  RUN_UNTIL(end.bytes == 1);
  assert_ok(uv_thread_join(&thread));
  close(end.peer);
}

static void do_nothing(uv_work_t *request) {
  (void)request;
}

TEST(an_embedder_hears_of_timers_wake_ups_and_work) {
  uv_work_t work;
  assert_ok(uv_async_init(loop, &async, note_async));
  int fd = uv_backend_fd(loop);
  turn();
  assert_int_equal(events_of(fd, POLLIN, 0), 0);
  assert_ok(uv_async_send(&async));
  assert_int_equal(events_of(fd, POLLIN, 0), POLLIN);
  turn();
  assert_ok(uv_queue_work(loop, &work, do_nothing, NULL));
  start_timer(&timer, "timer", note_timer, 5);
  while (loop->active_reqs.count > 0 || uv_is_active((uv_handle_t *)&timer)) {
    events_of(fd, POLLIN, uv_backend_timeout(loop));
    turn();
  }
  assert_notes("async timer");
}

static void use_everything(void) {
  uv_work_t work;
  assert_ok(uv_loop_fork(loop));
  send_byte(end.peer);
  assert_ok(uv_queue_work(loop, &work, do_nothing, NULL));
  RUN_UNTIL(end.bytes == 1 && loop->active_reqs.count == 0 && !uv_is_active((uv_handle_t *)&timer));
  assert_ok(uv_async_send(&async));
  turn();
  assert_notes("timer async");
}

TEST(a_child_goes_on_with_the_loop) {
  open_reader(&end, OVER_TCP);
  assert_ok(uv_async_init(loop, &async, note_async));
  turn();
  start_timer(&timer, "timer", note_timer, 1);
  run_in_child(use_everything);
  close(end.peer);
}

static void expect_no_wake_up(void) {
  assert_ok(uv_loop_fork(loop));
  turn();
  assert_notes("");
}

TEST(a_send_before_a_fork_wakes_only_the_parent) {
  since_libuv(45);
  assert_ok(uv_async_init(loop, &async, note_async));
  assert_ok(uv_async_send(&async));
  run_in_child(expect_no_wake_up);
  turn();
  assert_notes("async");
}

TEST(the_backend_fd_starts_out_quiet) {
  uv_work_t work;
  assert_ok(uv_async_init(loop, &async, note_async));
  start_timer(&timer, "timer", note_timer, 900000);
  assert_ok(uv_queue_work(loop, &work, do_nothing, NULL));
  RUN_UNTIL(loop->active_reqs.count == 0);
  uv_run(loop, UV_RUN_NOWAIT);
  assert_int_equal(events_of(uv_backend_fd(loop), POLLIN, 0), 0);
}

static jmp_buf way_out;
static uv_loop_t left_loop;

static void jump_out(uv_timer_t *handle) {
  (void)handle;
  longjmp(way_out, 1);
}

static void close_left_loop(void *unused) {
  (void)unused;
  uv_close((uv_handle_t *)&timer, NULL);
  assert_ok(uv_run(&left_loop, UV_RUN_DEFAULT));
  assert_ok(uv_loop_close(&left_loop));
}

TEST(a_loop_that_a_longjmp_has_left_closes_its_fds) {
  int fds = count_open_fds();
  assert_ok(uv_loop_init(&left_loop));
  assert_ok(uv_timer_init(&left_loop, &timer));
  assert_ok(uv_timer_start(&timer, jump_out, 0, 0));
  if (setjmp(way_out) == 0)
    fail_msg("the run returned %d", uv_run(&left_loop, UV_RUN_DEFAULT));
  close_left_loop(NULL);
  assert_int_equal(count_open_fds(), fds);
}

static void close_own_loop_and_count(uv_handle_t *handle) {
  assert_ok(uv_loop_close(handle->loop));
  note("fds:%d", count_open_fds() - *(const int *)handle->data);
}

/* The run may never return. */
TEST(a_loop_that_its_own_callback_closes_gives_up_its_fds_at_once) {
  since_libuv(52); /* a libuv built with assertions poisons a closed loop */
  int fds = count_open_fds();
  assert_ok(uv_loop_init(&left_loop));
  assert_ok(uv_timer_init(&left_loop, &timer));
  timer.data = &fds;
  uv_close((uv_handle_t *)&timer, close_own_loop_and_count);
  assert_ok(uv_run(&left_loop, UV_RUN_DEFAULT));
  assert_notes("fds:0");
}
