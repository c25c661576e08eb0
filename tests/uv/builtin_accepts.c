/* How many connections a turn accepts. The clock moves only when a test spends time. */
#include "busy.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/un.h>

enum { LONG_US = 10000, SHORT_US = 500, BACKLOG = 512 };

static _Atomic uint64_t now_us = 1000000;

int clock_gettime(clockid_t clock, struct timespec *now) {
  if (clock != CLOCK_MONOTONIC)
    return (int)syscall(SYS_clock_gettime, clock, now);
  uint64_t us = now_us;
  *now = (struct timespec){(time_t)(us / 1000000), (long)(us % 1000000 * 1000)};
  return 0;
}

static uv_pipe_t server;
static int accepted;
static void (*in_connection_callback)(void);

static void free_handle(uv_handle_t *handle) {
  free(handle);
}

static void accept_and_close(void) {
  uv_pipe_t *client = malloc(sizeof *client);
  assert_ok(uv_pipe_init(loop, client, 0));
  assert_ok(uv_accept((uv_stream_t *)&server, (uv_stream_t *)client));
  uv_close((uv_handle_t *)client, free_handle);
}

static void on_connection(uv_stream_t *listener, int status) {
  (void)listener;
  assert_ok(status);
  accepted++;
  in_connection_callback();
}

/* A local connection is in the backlog when connect returns, and stays there after a close. */
static void add_connections(int count) {
  const struct sockaddr_un address = {AF_UNIX, "server"};
  for (int i = 0; i < count; i++) {
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    assert_ok(connect(fd, (const struct sockaddr *)&address, sizeof address));
    close(fd);
  }
}

static void listen_with(int waiting) {
  in_connection_callback = accept_and_close;
  assert_ok(uv_pipe_init(loop, &server, 0));
  assert_ok(uv_pipe_bind(&server, "server"));
  assert_ok(uv_listen((uv_stream_t *)&server, BACKLOG, on_connection));
  add_connections(waiting);
}

static void expect_turns(unsigned us, const char *counts) {
  for (const char *rest = counts; rest; rest = strchr(rest + 1, ' ')) {
    now_us += us;
    accepted = 0;
    turn();
    note("%d", accepted);
  }
  assert_notes(counts);
}

TEST(short_turns_accept_one_each) {
  listen_with(8);
  expect_turns(SHORT_US, "1 1 1 1 1 1 1 1 0");
}

TEST(long_turns_accept_more_and_more_up_to_a_limit) {
  listen_with(127);
  expect_turns(LONG_US, "1 2 4 8 16 32");
  add_connections(60);
  expect_turns(LONG_US, "64");
  add_connections(10);
  expect_turns(LONG_US, "64 6 0");
}

TEST(a_blocking_listener_accepts_only_what_it_was_told_of) {
  int fd;
  listen_with(2);
  assert_ok(uv_fileno((uv_handle_t *)&server, &fd));
  assert_ok(fcntl(fd, F_SETFL, 0));
  expect_turns(LONG_US, "1 1 0");
}

TEST(the_setting_is_the_limit) {
  use_settings("accepts_per_turn=1");
  listen_with(8);
  expect_turns(LONG_US, "1 1 1 1");
}

TEST(short_turns_among_long_ones_do_not_hold_the_count_down) {
  listen_with(32);
  expect_turns(LONG_US, "1 2");
  expect_turns(SHORT_US, "1 1");
  expect_turns(LONG_US, "4 8");
}

static void accept_slowly(void) {
  accept_and_close();
  now_us += LONG_US / 3 + 1;
}

TEST(accepting_takes_no_longer_than_the_turn_and_does_not_count_towards_it) {
  listen_with(32);
  in_connection_callback = accept_slowly;
  expect_turns(0, "1 1 1");
  expect_turns(LONG_US, "2 3 3");
}

/* ---- What ends a turn's accepts ---- */

static void begin_a_batch_with(void (*action)(void)) {
  listen_with(32);
  expect_turns(LONG_US, "1 2 4");
  in_connection_callback = action;
}

static void close_server(void) {
  uv_close((uv_handle_t *)&server, NULL);
}

TEST(a_closed_listener_accepts_no_more) {
  begin_a_batch_with(close_server);
  expect_turns(LONG_US, "1 0");
}

static void accept_and_stop(void) {
  accept_and_close();
  uv_stop(loop);
}

TEST(a_stopped_loop_accepts_no_more) {
  begin_a_batch_with(accept_and_stop);
  expect_turns(LONG_US, "1");
}

static void leave_it(void) {
}

TEST(a_connection_that_is_not_accepted_holds_back_the_next) {
  begin_a_batch_with(leave_it);
  expect_turns(LONG_US, "1 0 0");
  accept_and_close();
  in_connection_callback = accept_and_close;
  expect_turns(LONG_US, "1 2 4 8 9 0");
}

static struct rlimit fd_limit;

/* Only the loop's spare fd is left to reuse. */
static void accept_and_use_up_fds(void) {
  accept_and_close();
  int lowest_free = dup(STDERR_FILENO);
  close(lowest_free);
  assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)lowest_free, fd_limit.rlim_max}));
}

TEST(at_the_fd_limit_the_rest_are_turned_away) {
  assert_ok(getrlimit(RLIMIT_NOFILE, &fd_limit));
  begin_a_batch_with(accept_and_use_up_fds);
  expect_turns(LONG_US, "1");
  assert_ok(setrlimit(RLIMIT_NOFILE, &fd_limit));
  in_connection_callback = accept_and_close;
  add_connections(3);
  expect_turns(LONG_US, "1 2 0");
}

/* ---- Fairness ---- */

static void accept_as_an_idle_process(void) {
  assert_ok(uv_loop_fork(loop));
  expect_turns(0, "1 1 1 1 1 1 1 1 0");
}

TEST(a_busy_process_leaves_connections_to_an_idle_one) {
  listen_with(15 + 8);
  expect_turns(LONG_US, "1 2 4 8");
  for (int burst = 0; burst < 3; burst++) {
    run_in_child(accept_as_an_idle_process);
    expect_turns(LONG_US, "0");
    add_connections(1 + 8);
    expect_turns(LONG_US, "1");
  }
}

/* The others that share the listener have seen it empty too, and start from one. */
TEST(the_process_that_ended_a_burst_has_no_lead_in_the_next) {
  listen_with(15 + 10);
  expect_turns(LONG_US, "1 2 4 8 10");
  add_connections(32);
  expect_turns(LONG_US, "1 2 4");
}

static void send_a_burst_later(int signum) {
  (void)signum;
  now_us += 100 * LONG_US;
  add_connections(8);
}

static void interrupt_the_sleep(void *thread) {
  for (char stat[512] = ""; !strstr(stat, ") S "); sleep_ms(1)) {
    int fd = open("/proc/self/stat", O_RDONLY);
    assert_true(read(fd, stat, sizeof stat - 1) > 0);
    close(fd);
  }
  assert_ok(pthread_kill(*(uv_thread_t *)thread, SIGUSR1));
}

static void start_interrupter(uv_prepare_t *prepare) {
  static uv_thread_t self;
  self = uv_thread_self();
  assert_ok(uv_thread_create(prepare->data, interrupt_the_sleep, &self));
  uv_prepare_stop(prepare);
}

TEST(a_sleep_is_no_long_turn) {
  skip_under_qemu("QEMU makes up /proc/self/stat");
  static uv_prepare_t prepare;
  uv_thread_t thread;
  listen_with(7);
  expect_turns(LONG_US, "1 2 4");
  assert_ok(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = send_a_burst_later}, NULL));
  prepare.data = &thread;
  assert_ok(uv_prepare_init(loop, &prepare));
  assert_ok(uv_prepare_start(&prepare, start_interrupter));
  accepted = 0;
  uv_run(loop, UV_RUN_ONCE);
  assert_ok(uv_thread_join(&thread));
  assert_int_equal(accepted, 1);
}
