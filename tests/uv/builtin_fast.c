/* Which bytes `fast` moves through the ring. It runs on io_uring alone. */
#include "busy.h"

#include <gyre/uv.h>

#include <fcntl.h>
#include <stdlib.h>

static struct connection one, other;
static size_t ring_received, ring_sent;

static void use_counted_loop(const char *settings) {
  char all[128];
  snprintf(all, sizeof all, "ring_sockets,%s", settings);
  assert_ok(setenv("GYRE_STATS", "1", 1));
  use_settings(all);
  assert_ok(unsetenv("GYRE_STATS"));
  assert_string_equal(gyre_uv_backend(loop), "io_uring");
  open_connection(&one);
  open_connection(&other);
}

/* Closes the loop, and reads the statistics that it prints. */
static void count(void) {
  char text[2048] = "";
  close_connection(&one);
  close_connection(&other);
  int saved = dup(STDERR_FILENO), file = open("stats", O_RDWR | O_CREAT | O_TRUNC, 0600);
  dup2(file, STDERR_FILENO);
  use_settings("");
  dup2(saved, STDERR_FILENO);
  assert_true(pread(file, text, sizeof text - 1, 0) > 0);
  close(file);
  close(saved);
  const char *line = strstr(text, "bytes via ring");
  assert_non_null(line);
  assert_int_equal(sscanf(line, "%*[^(](received: %zu, sent: %zu", &ring_received, &ring_sent), 2);
}

static void exchange(int times, size_t size) {
  for (; times > 0; times--) {
    feed(&one, size);
    receive_what_was_fed(&one);
  }
}

static void write_bursts(void) {
  write_burst(&one);
  write_burst(&other);
}

TEST(without_the_setting_no_byte_takes_the_ring) {
  use_counted_loop("fast=0");
  start_reading(&one);
  make_busy(&one);
  in_callback(write_bursts);
  count();
  assert_int_equal(ring_received + ring_sent, 0);
}

TEST(a_stream_moves_over_after_four_small_reads_and_back_for_a_large_one) {
  use_counted_loop("fast");
  start_reading(&one);
  exchange(4 + 3, SMALL);
  exchange(1 + 5, 3000);
  exchange(4 + 2, SMALL);
  count();
  assert_int_equal(ring_received, 3 * SMALL + 3000 + 2 * SMALL);
}

static void do_nothing(void) {
}

static void stop_and_start(void) {
  stop_reading(&one);
  start_reading(&one);
}

static void fork_a_child(void) {
  run_in_child(do_nothing);
}

static void turn_on_another_thread(void) {
  on_another_thread(turn);
}

TEST(a_stream_that_moved_back_must_get_busy_again) {
  void (*const causes[])(void) = {stop_and_start, fork_a_child, turn_on_another_thread};
  for (size_t i = 0; i < COUNT_OF(causes); i++) {
    use_counted_loop("fast");
    start_reading(&one);
    exchange(4 + 1, SMALL);
    causes[i]();
    turn();
    exchange(4 + 2, SMALL);
    count();
    assert_int_equal(ring_received, 3 * SMALL);
  }
}

TEST(an_escaped_stream_never_moves_over_again) {
  use_counted_loop("fast");
  start_reading(&one);
  exchange(4 + 1, SMALL);
  assert_ok(uv_fileno(&one.as.handle, &(int){0}));
  assert_ok(uv_send_buffer_size(&one.as.handle, &(int){100000}));
  make_busy(&one);
  in_callback(write_bursts);
  count();
  assert_int_equal(ring_received, SMALL);
  assert_int_equal(ring_sent, 0);
}

static void write_bursts_and_look(void) {
  write_bursts();
  collect(&one);
  assert_int_equal(one.written - one.collected, 5 * SMALL);
}

TEST(streams_that_only_write_leave_together_from_their_fourth_write) {
  use_counted_loop("fast");
  in_callback(write_bursts_and_look);
  collect_all(&one);
  collect_all(&other);
  count();
  assert_int_equal(ring_sent, 2 * 5 * SMALL);
}

static void write_large_then_small(void) {
  write_now(&one, 9000);
  write_now(&other, 9000);
  write_bursts_and_look();
}

TEST(writes_are_held_after_busy_reads_and_again_after_a_large_write) {
  use_counted_loop("fast");
  start_reading(&one);
  make_busy(&one);
  in_callback(write_bursts_and_look);
  in_callback(write_large_then_small);
  count();
  assert_int_equal(ring_sent, 4 * 5 * SMALL);
}

TEST(bytes_taken_early_survive_a_fall_back_to_epoll) {
  assert_ok(setenv("GYRE_BACKEND", "auto", 1));
  use_counted_loop("fast");
  assert_ok(setenv("GYRE_BACKEND", "io_uring", 1));
  start_reading(&one);
  start_reading(&other);
  make_busy(&one);
  one.buffer_size = 1;
  one.after_read = stop_reading;
  feed(&one, 5000);
  turn();
  assert_int_equal(unread_in_kernel(&one), 0);
  for (int i = 0; i < 4; i++) {
    make_busy(&other);
    feed(&other, SMALL);
    turn_on_another_thread();
    assert_int_equal(other.received, other.fed);
  }
  make_busy(&other);
  assert_string_equal(gyre_uv_backend(loop), "epoll");
  one.after_read = NULL;
  feed(&one, SMALL);
  start_reading(&one);
  receive_what_was_fed(&one);
  in_callback(write_bursts);
  collect_all(&one);
  collect_all(&other);
  count();
}

/* The spin would outlast the test's time limit. */
TEST(a_busy_poll_ends_when_the_ring_has_bytes) {
  use_counted_loop("fast,busy_poll_us=1000000");
  start_reading(&one);
  exchange(4 + 100, SMALL);
  count();
  assert_int_equal(ring_received, 100 * SMALL);
}
