/* The shuffle backend's choices: that it makes them, repeats them, and keeps them legal. */
#include "native.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

enum { SEEDS = 24, COUNT = 8 };

static gyre_loop *shuffled;
static char order[4 * COUNT];
static gyre_job jobs[COUNT];
static gyre_op ops[COUNT];

/* Runs `body` with each seed, over the backend under test, and counts the times it says yes. */
static int count_seeds(bool (*body)(void), int first, int last) {
  int count = 0;
  for (int seed = first; seed <= last; seed++) {
    char settings[64];
    snprintf(settings, sizeof settings, "seed=%d,shuffle_over=%s", seed, gyre_loop_backend(loop));
    const gyre_options options = {sizeof options, "shuffle", settings, 0};
    assert_ok(gyre_loop_create(&options, &shuffled));
    assert_non_null(strstr(gyre_loop_backend_reason(shuffled), gyre_loop_backend(loop)));
    memset(order, 0, sizeof order);
    count += body();
    assert_ok(gyre_loop_destroy(shuffled));
  }
  return count;
}

static void assert_always(bool (*body)(void)) {
  assert_int_equal(count_seeds(body, 1, SEEDS), SEEDS);
}

static void assert_sometimes(bool (*body)(void)) {
  assert_in_range(count_seeds(body, 1, SEEDS), 1, SEEDS - 1);
}

static void record_job(gyre_loop *from, gyre_job *job, int status) {
  (void)from, (void)status;
  order[strlen(order)] = (char)('0' + (job - jobs));
}

static void post_jobs(size_t count) {
  for (size_t i = 0; i < count; i++)
    gyre_job_post(shuffled, &jobs[i], 0, record_job);
}

static bool jobs_finish_in_order(void) {
  post_jobs(COUNT);
  assert_ok(gyre_run(shuffled, GYRE_RUN_DEFAULT));
  assert_int_equal(strlen(order), COUNT);
  return strcmp(order, "01234567") == 0;
}

TEST(a_seed_repeats_its_order_and_another_differs) {
  char previous[sizeof order] = "";
  for (int seed = 1; seed <= SEEDS; seed++) {
    count_seeds(jobs_finish_in_order, seed, seed);
    assert_string_not_equal(order, previous);
    memcpy(previous, order, sizeof order);
    count_seeds(jobs_finish_in_order, seed, seed);
    assert_string_equal(order, previous);
  }
}

TEST(a_pool_of_one_thread_keeps_its_order) {
  assert_ok(gyre_pool_configure(1, NULL));
  assert_always(jobs_finish_in_order);
  assert_ok(gyre_pool_configure(4, NULL));
}

static bool a_run_without_waiting_delivers_all(void) {
  post_jobs(COUNT);
  return gyre_run(shuffled, GYRE_RUN_NOWAIT) == 0;
}

static bool a_single_turn_delivers_something(void) {
  post_jobs(1);
  return gyre_run(shuffled, GYRE_RUN_ONCE) == 0;
}

TEST(delays_keep_the_promises_of_the_run_modes) {
  assert_always(a_run_without_waiting_delivers_all);
  assert_always(a_single_turn_delivers_something);
}

static void record_timer(gyre_loop *from, gyre_timer *timer) {
  (void)from, (void)timer;
  order[strlen(order)] = 't';
}

static bool a_timer_overtakes_a_job(void) {
  gyre_timer timer = {0};
  gyre_timer_start(shuffled, &timer, MS, record_timer);
  post_jobs(1);
  while (gyre_run(shuffled, GYRE_RUN_ONCE))
    continue;
  return order[0] == 't';
}

TEST(a_delay_can_outlast_a_timer) {
  assert_sometimes(a_timer_overtakes_a_job);
}

static void record_op(gyre_loop *from, gyre_op *op, ssize_t result) {
  (void)from;
  assert_int_equal(result, 1);
  order[strlen(order)] = (char)('0' + (op - ops));
}

static bool sends_keep_their_order_per_socket(void) {
  int fds[2];
  char byte = 'x';
  const struct iovec piece = {&byte, 1};
  make_socket_pair(fds);
  for (size_t i = 0; i < COUNT; i++)
    assert_ok(gyre_send(shuffled, &ops[i], fds[i % 2], &piece, 1, record_op));
  assert_ok(gyre_run(shuffled, GYRE_RUN_DEFAULT));
  close(fds[0]);
  close(fds[1]);
  bool in_order = strlen(order) == COUNT;
  for (int i = 0; in_order && i + 2 < COUNT; i++)
    in_order = strchr(order, '0' + i) < strchr(order, '0' + i + 2);
  return in_order;
}

TEST(one_socket_keeps_its_order) {
  assert_always(sends_keep_their_order_per_socket);
}

/* ---- Lengths ---- */

static char bytes[8192];
static int pair[2];

static bool finish_pair(ssize_t moved, size_t offered) {
  assert_in_range(moved, 1, offered);
  assert_ok(gyre_release_fd(shuffled, pair[1]));
  close(pair[0]);
  close(pair[1]);
  return (size_t)moved == offered;
}

/* The rest must still be there. */
static bool read_is_whole(void) {
  const char text[] = "0123456789";
  assert_int_equal(write(pair[0], text, sizeof text), sizeof text);
  assert_ok(fcntl(pair[1], F_SETFL, 0));
  assert_int_equal(recv(pair[1], bytes, sizeof text, MSG_PEEK | MSG_WAITALL), sizeof text);
  memset(bytes, 0, sizeof bytes);
  ssize_t count = gyre_try_recv(shuffled, pair[1], bytes, sizeof bytes, 0);
  recv(pair[1], bytes + count, sizeof text, MSG_DONTWAIT);
  assert_string_equal(bytes, text);
  return finish_pair(count, sizeof text);
}

static bool tcp_read_is_whole(void) {
  make_tcp_pair(pair);
  return read_is_whole();
}

static bool local_read_is_whole(void) {
  make_socket_pair(pair);
  return read_is_whole();
}

static void ignore_events(gyre_loop *from, gyre_watcher *watcher, int events) {
  (void)from, (void)watcher, (void)events;
}

static bool read_on_an_edge_is_whole(void) {
  gyre_watcher watcher = {0};
  make_tcp_pair(pair);
  assert_ok(gyre_watcher_start(shuffled, &watcher, pair[1], GYRE_IN | GYRE_EDGE, ignore_events));
  return read_is_whole();
}

static void keep_result(gyre_loop *from, gyre_op *op, ssize_t result) {
  (void)from, (void)op;
  snprintf(order, sizeof order, "%zd", result);
}

static bool recv_operation_is_whole(void) {
  make_tcp_pair(pair);
  assert_int_equal(write(pair[0], bytes, 100), 100);
  assert_ok(gyre_recv(shuffled, &ops[0], pair[1], bytes, sizeof bytes, 0, keep_result));
  assert_ok(gyre_run(shuffled, GYRE_RUN_DEFAULT));
  return finish_pair(strtol(order, NULL, 10), 100);
}

TEST(reads_are_cut_only_where_a_network_could) {
  assert_sometimes(tcp_read_is_whole);
  assert_sometimes(recv_operation_is_whole);
  assert_always(local_read_is_whole);
  assert_always(read_on_an_edge_is_whole);
}

static bool send_is_whole(int type, size_t size) {
  const struct iovec piece = {bytes, size};
  assert_ok(socketpair(AF_UNIX, type, 0, pair));
  return finish_pair(gyre_try_send(shuffled, pair[1], &piece, 1, 0), size);
}

static bool large_send_is_whole(void) {
  return send_is_whole(SOCK_STREAM | SOCK_NONBLOCK, sizeof bytes);
}

static bool other_sends_are_whole(void) {
  return send_is_whole(SOCK_STREAM | SOCK_NONBLOCK, 2048) &&
         send_is_whole(SOCK_STREAM, sizeof bytes) &&
         send_is_whole(SOCK_DGRAM | SOCK_NONBLOCK, sizeof bytes);
}

TEST(only_large_sends_that_do_not_block_are_cut) {
  assert_sometimes(large_send_is_whole);
  assert_always(other_sends_are_whole);
}
