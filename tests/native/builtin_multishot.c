/* Receives give the same bytes with multishot_recv as without. A backend without it ignores it. */
#include "native.h"

#include <pthread.h>

enum { STREAM_BYTES = 12 << 20, SOCKETS = 80 };

static ssize_t outcome;

static void record(gyre_loop *unused, gyre_op *op, ssize_t result) {
  (void)unused, (void)op;
  outcome = result;
}

static void use_multishot(void) {
  const gyre_options options = {.size = sizeof options, .settings = "multishot_recv"};
  assert_ok(gyre_loop_destroy(loop));
  assert_ok(gyre_loop_create(&options, &loop));
}

static ssize_t receive(int fd, void *bytes, size_t size) {
  gyre_op op = {0};
  assert_ok(gyre_recv(loop, &op, fd, bytes, size, 0, record));
  assert_ok(gyre_run(loop, GYRE_RUN_DEFAULT));
  return outcome;
}

/* Only a socket that has awaited several small receives is read ahead. */
static void make_busy(const int fds[2]) {
  char byte;
  for (int i = 0; i < 6; i++) {
    gyre_op op = {0};
    assert_ok(gyre_recv(loop, &op, fds[0], &byte, 1, 0, record));
    assert_int_equal(gyre_run(loop, GYRE_RUN_NOWAIT), 1);
    assert_int_equal(write(fds[1], "x", 1), 1);
    assert_ok(gyre_run(loop, GYRE_RUN_DEFAULT));
    assert_int_equal(outcome, 1);
  }
}

static void finish(const int fds[2]) {
  assert_ok(gyre_release_fd(loop, fds[0]));
  close(fds[0]);
  close(fds[1]);
}

TEST(a_long_stream_arrives_in_order_and_ends) {
  static unsigned char pattern[251 * 300];
  static unsigned char bytes[3000];
  int fds[2];
  use_multishot();
  make_tcp_pair(fds);
  make_busy(fds);
  for (size_t i = 0; i < sizeof pattern; i++)
    pattern[i] = (unsigned char)(i % 251);
  size_t sent = 0;
  for (size_t received = 0; received < sent || sent < STREAM_BYTES;) {
    ssize_t count = sent < STREAM_BYTES ? write(fds[1], pattern + sent % 251, 65536) : 0;
    sent += count > 0 ? (size_t)count : 0;
    count = receive(fds[0], bytes, sizeof bytes);
    assert_true(count > 0);
    assert_memory_equal(bytes, pattern + received % 251, (size_t)count);
    received += (size_t)count;
  }
  assert_ok(shutdown(fds[1], SHUT_WR));
  assert_int_equal(receive(fds[0], bytes, 1), 0);
  assert_int_equal(receive(fds[0], bytes, 1), 0);
  finish(fds);
}

TEST(hazard_15_busy_sockets_starve_nobody) {
  static int fds[SOCKETS][2];
  char byte;
  use_multishot();
  for (int i = 0; i < SOCKETS; i++) {
    make_socket_pair(fds[i]);
    make_busy(fds[i]);
    fill_socket(fds[i][1]);
    assert_int_equal(receive(fds[i][0], &byte, 1), 1);
  }
  for (int i = 0; i < SOCKETS; i++) {
    assert_int_equal(receive(fds[i][0], &byte, 1), 1);
    finish(fds[i]);
  }
}

TEST(cancelling_loses_no_byte_and_releasing_frees_the_socket) {
  int fds[2];
  char bytes[4] = "";
  gyre_op op = {0};
  use_multishot();
  make_socket_pair(fds);
  make_busy(fds);
  assert_ok(gyre_recv(loop, &op, fds[0], bytes, 3, 0, record));
  assert_int_equal(gyre_run(loop, GYRE_RUN_NOWAIT), 1);
  assert_ok(gyre_cancel(loop, &op));
  assert_ok(gyre_run(loop, GYRE_RUN_DEFAULT));
  assert_int_equal(outcome, -ECANCELED);
  assert_int_equal(write(fds[1], "abc", 3), 3);
  assert_int_equal(receive(fds[0], bytes, 3), 3);
  assert_string_equal(bytes, "abc");
  assert_ok(gyre_release_fd(loop, fds[0]));
  close(fds[0]);
  assert_int_equal(read(fds[1], bytes, 1), 0);
  close(fds[1]);
}

static void *receive_one_byte(void *fd) {
  char byte = '?';
  receive(*(int *)fd, &byte, 1);
  note("%c", byte);
  return NULL;
}

TEST(bytes_taken_ahead_survive_a_change_of_thread) {
  int fds[2];
  pthread_t thread;
  use_multishot();
  make_socket_pair(fds);
  make_busy(fds);
  assert_int_equal(write(fds[1], "ab", 2), 2);
  receive_one_byte(&fds[0]);
  assert_ok(pthread_create(&thread, NULL, receive_one_byte, &fds[0]));
  assert_ok(pthread_join(thread, NULL));
  assert_int_equal(write(fds[1], "c", 1), 1);
  receive_one_byte(&fds[0]);
  assert_notes("a b c");
  finish(fds);
}

static void receive_on_ever_new_threads(gyre_options options) {
  int fds[2];
  pthread_t thread;
  gyre_loop *own = loop;
  options.size = sizeof options;
  assert_ok(gyre_loop_create(&options, &loop));
  make_socket_pair(fds);
  make_busy(fds);
  assert_int_equal(write(fds[1], "abcdefgh", 8), 8);
  assert_ok(shutdown(fds[1], SHUT_WR));
  for (int i = 0; i < 8; i++) {
    assert_ok(pthread_create(&thread, NULL, receive_one_byte, &fds[0]));
    assert_ok(pthread_join(thread, NULL));
  }
  finish(fds);
  assert_ok(gyre_loop_destroy(loop));
  loop = own;
  assert_notes("a b c d e f g h");
}

TEST(auto_leaves_no_bytes_behind_in_a_ring) {
  receive_on_ever_new_threads((gyre_options){.backend = "auto", .settings = "multishot_recv"});
}

TEST(shuffle_sends_no_receive_around_the_bytes_taken_ahead) {
  receive_on_ever_new_threads((gyre_options){.backend = "shuffle", .settings = "multishot_recv"});
}

TEST(a_ring_carries_the_bytes_of_a_busy_socket) {
  const gyre_options options = {sizeof options, .backend = "io_uring",
                                .settings = "multishot_recv,ring_sockets"};
  gyre_loop *own = loop;
  gyre_counters counters;
  int fds[2];
  assert_ok(gyre_loop_create(&options, &loop));
  make_socket_pair(fds);
  make_busy(fds);
  char byte;
  assert_int_equal(write(fds[1], "abc", 3), 3);
  assert_int_equal(receive(fds[0], &byte, 1), 1);
  gyre_loop_counters(loop, &counters, sizeof counters);
  assert_int_equal(counters.backend_bytes_received, 2 + 3);
  finish(fds);
  assert_ok(gyre_loop_destroy(loop));
  loop = own;
}
