/* The order of a turn, and how long its poll phase waits. */
#include "ends.h"

#include <sys/timerfd.h>

static struct end end;
static uv_timer_t timer, other_timer;
static uv_idle_t idle = {.data = (void *)"idle"};
static uv_prepare_t prepare = {.data = (void *)"prepare"};
static uv_check_t check;
static uv_write_t write_request;
static unsigned count;

static void start_idle(void) {
  assert_ok(uv_idle_init(loop, &idle));
  assert_ok(uv_idle_start(&idle, note_idle));
}

static void on_byte(uv_read_cb callback) {
  open_end(&end, OVER_LOCAL_SOCKET, false);
  assert_ok(uv_read_start(&end.as.stream, give_buffer, callback));
  send_byte(end.peer);
}

static void read_and_write(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer) {
  note_read(stream, size, buffer);
  write_byte(&write_request, stream, note_write);
}

TEST(a_turn_runs_every_phase_in_order) {
  since_libuv(45);
  start_timer(&timer, "timer", note_timer, 0);
  start_timer(&other_timer, "", note_timer, 0);
  uv_close((uv_handle_t *)&other_timer, note_close);
  start_check(&check, "check", note_check);
  on_byte(read_and_write);
  assert_ok(uv_prepare_init(loop, &prepare));
  assert_ok(uv_prepare_start(&prepare, note_prepare));
  start_idle();
  write_byte(&write_request, &end, note_write);
  assert_int_not_equal(uv_run(loop, UV_RUN_ONCE), 0);
  assert_notes("write:0 idle prepare read:1 write:0 check close timer");
  close(end.peer);
}

static void stop_idle(uv_check_t *handle) {
  uv_idle_stop(&idle);
  uv_check_stop(handle);
}

TEST(a_default_run_serves_due_timers_before_its_first_turn) {
  start_idle();
  start_check(&check, "", stop_idle);
  start_timer(&timer, "timer", note_timer, 0);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("timer idle");
}

static void write_again(uv_write_t *request, int status) {
  assert_ok(status);
  if (++count < 20)
    write_byte(request, request->handle, write_again);
}

TEST(pending_runs_once_before_poll_and_eight_times_after) {
  since_libuv(45);
  count = 0;
  open_end(&end, OVER_LOCAL_SOCKET, true);
  write_byte(&write_request, &end, write_again);
  turn();
  assert_int_equal(count, 9);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_int_equal(drain(end.peer), 20);
  close(end.peer);
}

/* A turn brings the watchers up to date, and until then the timeout reads 0. */
static int settled_timeout(void) {
  turn();
  return uv_backend_timeout(loop);
}

TEST(the_timeout_is_the_time_to_the_next_timer_or_unbounded) {
  open_reader(&end, OVER_TCP);
  assert_int_equal(settled_timeout(), -1);
  start_timer(&timer, "", note_timer, 900000);
  start_timer(&other_timer, "", note_timer, 500000);
  assert_int_equal(uv_backend_timeout(loop), 500000);
  uv_timer_stop(&other_timer);
  assert_int_equal(uv_backend_timeout(loop), 900000);
  close(end.peer);
}

TEST(the_timeout_is_zero_while_other_work_waits) {
  assert_int_equal(settled_timeout(), 0);
  open_reader(&end, OVER_TCP);
  assert_int_equal(settled_timeout(), -1);
  uv_stop(loop);
  assert_int_equal(uv_backend_timeout(loop), 0);
  assert_int_equal(settled_timeout(), -1);
  write_byte(&write_request, &end, NULL);
  assert_int_equal(uv_backend_timeout(loop), 0);
  assert_int_equal(settled_timeout(), -1);
  start_idle();
  assert_int_equal(settled_timeout(), 0);
  uv_close((uv_handle_t *)&idle, NULL);
  assert_int_equal(uv_backend_timeout(loop), 0);
  assert_int_equal(settled_timeout(), -1);
  uv_unref(&end.as.handle);
  assert_int_equal(uv_backend_timeout(loop), 0);
  close(end.peer);
}

TEST(a_zero_timeout_still_runs_what_is_ready) {
  start_idle();
  on_byte(note_read);
  uv_run(loop, UV_RUN_ONCE);
  assert_notes("idle read:1");
  close(end.peer);
}

static void ignore_signal(int number) {
  (void)number;
}

static uv_thread_t main_thread;

static void interrupt_then_send(void *unused) {
  (void)unused;
  for (int i = 0; i < 10; i++) {
    sleep_ms(3);
    pthread_kill(main_thread, SIGUSR1);
  }
  send_byte(end.peer);
}

TEST(an_unbounded_wait_ends_only_with_an_event) {
  uv_thread_t thread;
  main_thread = uv_thread_self();
  assert_ok(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore_signal}, NULL));
  open_reader(&end, OVER_TCP);
  assert_ok(uv_thread_create(&thread, interrupt_then_send, NULL));
  uv_run(loop, UV_RUN_ONCE);
  assert_int_equal(end.bytes, 1);
  assert_ok(uv_thread_join(&thread));
  close(end.peer);
}

static void read_and_refill(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer) {
  (void)stream, (void)size, (void)buffer;
  fill_socket(end.peer);
}

TEST(a_flood_does_not_starve_timers) {
  on_byte(read_and_refill);
  start_timer(&timer, "timer", note_timer, 5);
  RUN_UNTIL(!uv_is_active((uv_handle_t *)&timer));
  assert_notes("timer");
  close(end.peer);
}

TEST(a_refused_connect_is_never_reported_inside_the_call) {
  static uv_tcp_t tcp;
  static uv_pipe_t local;
  uv_connect_t request;
  struct sockaddr_in address = unused_address();
  assert_ok(uv_tcp_init(loop, &tcp));
  assert_ok(uv_tcp_connect(&request, &tcp, (struct sockaddr *)&address, note_connect));
  note("returned");
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("returned connect:-111");
  /* This error is known at once, so it comes in the pending phase. */
  start_idle();
  assert_ok(uv_pipe_init(loop, &local, 0));
  uv_pipe_connect(&request, &local, "missing", note_connect);
  note("returned");
  turn();
  assert_notes("returned connect:-2 idle");
}

static void work_for_10_ms(uv_poll_t *poller, int status, int events) {
  (void)status, (void)events;
  uv_poll_stop(poller);
  note("io");
  sleep_ms(10);
  note("done");
}

static void start_the_clock(uv_prepare_t *handle) {
  uv_prepare_stop(handle);
  assert_ok(timerfd_settime(end.fd, 0, &(struct itimerspec){.it_value = {0, 95 * MS}}, NULL));
  uv_update_time(loop);
  start_timer(&timer, "timer", note_timer, 100);
}

TEST(a_timer_is_late_by_as_long_as_callbacks_run) {
  end.fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
  assert_ok(uv_poll_init(loop, &end.as.poll, end.fd));
  assert_ok(uv_poll_start(&end.as.poll, UV_READABLE, work_for_10_ms));
  assert_ok(uv_prepare_init(loop, &prepare));
  assert_ok(uv_prepare_start(&prepare, start_the_clock));
  uint64_t start_ns = clock_ns();
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("io done timer");
  assert_true(clock_ns() - start_ns >= 105 * MS);
  close(end.fd);
}

static void check_once(uv_check_t *handle) {
  note_check(handle);
  uv_check_stop(handle);
}

static void arm_timer_and_check(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer) {
  (void)size, (void)buffer;
  uv_read_stop(stream);
  start_timer(&timer, "timer", note_timer, 0);
  start_check(&check, "check", check_once);
}

TEST(a_check_armed_in_io_runs_before_a_zero_timer_armed_there) {
  on_byte(arm_timer_and_check);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("check timer");
  close(end.peer);
}

TEST(the_loop_ends_when_no_referenced_handle_or_request_is_left) {
  start_timer(&other_timer, "never", note_timer, 900000);
  uv_unref((uv_handle_t *)&other_timer);
  open_reader(&end, OVER_TCP);
  uv_unref(&end.as.handle);
  assert_false(uv_loop_alive(loop));
  write_byte(&write_request, &end, note_write);
  assert_true(uv_loop_alive(loop));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  start_timer(&timer, "timer", note_timer, 2);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("write:0 timer");
  close(end.peer);
}
