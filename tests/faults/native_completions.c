/* The native API's ring requests, under faults in their completions. */
#include "files.h"
#include "native_loop.h"

#include <sys/eventfd.h>

static const struct iovec whole = {payload, sizeof payload};

static void connect_and_transfer(void) {
  static struct sockaddr_in address;
  int listener = keep_fd(make_listener(&address));
  int client = keep_fd(socket(AF_INET, SOCK_STREAM, 0));
  START(0, gyre_accept, listener, NULL, NULL, on_new_fd);
  must(gyre_run(loop, GYRE_RUN_NOWAIT));
  START(1, gyre_connect, client, (struct sockaddr *)&address, sizeof address, on_op);
  settle();
  int server = (int)results[0];
  START(0, gyre_send, client, &whole, 1, on_op);
  START(1, gyre_shutdown, client, SHUT_WR, on_op);
  receive_payload(server, 2, 0, sizeof payload);
  START(2, gyre_recv, server, received, 1, 0, on_op);
  settle();
  assert_int_equal(results[0], sizeof payload);
  assert_int_equal(results[2], 0);
}

TEST(a_connection_with_its_listener_on_the_ring) {
  sweep_completions(connect_and_transfer, "pin_ports");
}

TEST(a_connection_with_its_listener_in_the_side_set) {
  sweep_completions(connect_and_transfer, "");
}

/* No more than the peer takes unread, or a scenario that gives up would wait for ever. */
static void send_without_a_copy(void) {
  enum { SIZE = 50000 };
  int fds[2];
  make_tcp_pair(fds);
  keep_fd(fds[0]);
  keep_fd(fds[1]);
  START(0, gyre_send_zero_copy, fds[0], payload, SIZE, on_op);
  receive_payload(fds[1], 1, 0, SIZE);
  settle();
  assert_int_equal(results[0], SIZE);
}

TEST(a_zero_copy_send_that_is_refused_or_short) {
  sweep_completions(send_without_a_copy, "");
}

static void on_any_result(gyre_loop *unused, gyre_op *op, ssize_t result) {
  on_op(unused, op, 0);
  results[op - ops] = result;
}

/* Whichever of them fail, the peer gets a beginning of the stream, with all that was reported. */
static void send_in_pieces(void) {
  enum { SENDS = 6, PIECE = 1000 };
  static struct iovec pieces[SENDS][2];
  static struct msghdr message = {.msg_iov = pieces[SENDS / 2], .msg_iovlen = 0};
  int fds[2];
  keep_socket_pair(fds);
  for (size_t i = 0; i < SENDS; i++) {
    /* Apart in memory, so that they do not become one piece. */
    pieces[i][0] = (struct iovec){memcpy(received + 2 * i * PIECE, payload + i * PIECE, 10), 10};
    pieces[i][1] = (struct iovec){payload + i * PIECE + 10, PIECE - 10};
    START(i, gyre_send, fds[0], pieces[i], 2, on_any_result);
    if (i == SENDS / 2) /* so that those behind it leave in another request */
      START(SENDS, gyre_sendmsg, fds[0], &message, 0, on_any_result);
  }
  settle();
  ssize_t size = read(fds[1], received, sizeof received);
  size = size < 0 ? 0 : size;
  assert_memory_equal(received, payload, (size_t)size);
  for (size_t i = 0; i < SENDS; i++)
    assert_int_equal(results[i] == PIECE, (i + 1) * PIECE <= (size_t)size);
  must(results[SENDS - 1]);
}

TEST(no_send_follows_one_that_failed) {
  sweep_completions(send_in_pieces, "");
}

static void exchange_datagrams(void) {
  int fds[2];
  struct sockaddr_in address = unused_address();
  for (int i = 0; i < 2; i++)
    fds[i] = keep_fd(socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0));
  address.sin_port = 0;
  assert_ok(bind(fds[0], (struct sockaddr *)&address, sizeof address));
  assert_ok(getsockname(fds[0], (struct sockaddr *)&address, &(socklen_t){sizeof address}));
  static struct iovec out, in = {received, 200};
  static struct msghdr outgoing, incoming = {.msg_iov = &in, .msg_iovlen = 1};
  static struct sockaddr_in name;
  name = address;
  for (size_t size = 1; size <= 3; size++) {
    out = (struct iovec){payload + size, size};
    outgoing = (struct msghdr){&name, sizeof name, &out, 1};
    START(0, gyre_recvmsg, fds[0], &incoming, 0, on_op);
    START(1, gyre_sendmsg, fds[1], &outgoing, 0, on_op);
    settle();
    assert_int_equal(results[0], size);
    assert_memory_equal(received, payload + size, size);
  }
  assert_int_equal(read(fds[0], received, 1), -1);
}

TEST(datagrams) {
  sweep_completions(exchange_datagrams, "pin_ports");
}

static void receive_small_messages(void) {
  enum { MESSAGES = 10, SIZE = 50 };
  int fds[2];
  make_tcp_pair(fds);
  keep_fd(fds[0]);
  keep_fd(fds[1]);
  for (size_t start = 0; start < (size_t)MESSAGES * SIZE; start += SIZE) {
    START(0, gyre_recv, fds[0], received + start, 1, 0, on_op);
    must(gyre_run(loop, GYRE_RUN_NOWAIT));
    assert_int_equal(write(fds[1], payload + start, SIZE), SIZE);
    settle();
    receive_payload(fds[0], 0, start + 1, start + SIZE);
  }
  assert_ok(shutdown(fds[1], SHUT_WR));
  START(0, gyre_recv, fds[0], received, 1, 0, on_op);
  settle();
  assert_int_equal(results[0], 0);
}

TEST(multishot_receives) {
  sweep_completions(receive_small_messages, "multishot_recv");
}

TEST(a_multishot_operation) {
  sweep_completions(receive_multishot, "");
}

/* So many make their polls multishot. The last watches for edges. */
static void watch_a_batch(void) {
  enum { COUNT = COUNT_OF(watchers) };
  int fds[COUNT];
  for (size_t i = 0; i < COUNT; i++) {
    fds[i] = keep_fd(eventfd(0, EFD_NONBLOCK));
    must(gyre_watcher_start(loop, &watchers[i], fds[i], GYRE_IN | (i == COUNT - 1 ? GYRE_EDGE : 0),
                            on_watched));
  }
  for (int round = 0; round < 3; round++) {
    eventfd_t count;
    for (size_t i = 0; i < COUNT; i++)
      assert_ok(eventfd_write(fds[i], 1));
    for (size_t i = 0; i < COUNT; i++)
      AWAIT(results[i] > 0);
    for (size_t i = 0; i < COUNT; i++)
      assert_ok(eventfd_read(fds[i], &count));
    memset(results, 0, sizeof results);
    must(gyre_run(loop, GYRE_RUN_NOWAIT));
    for (size_t i = 0; i < COUNT; i++)
      assert_int_equal(results[i], 0);
  }
}

TEST(multishot_polls) {
  sweep_completions(watch_a_batch, "pin_ports");
}

static void transfer_directly(void) {
  enum { PIECES = 3, PIECE = 2 * BLOCK_BYTES };
  static _Alignas(BLOCK_BYTES) char out[PIECES][PIECE], in[PIECES][PIECE];
  static struct statx about;
  int fd = keep_fd(open_direct("file", O_RDWR | O_CREAT));
  memcpy(out, payload, sizeof out);
  must(gyre_register_buffer(loop, in[1], PIECE));
  START(0, gyre_fallocate, fd, 0, 0, 2 * sizeof out, on_op);
  settle();
  START(0, gyre_ftruncate, fd, PIECE, on_op);
  settle();
  for (int i = 0; i < PIECES; i++)
    START(i, gyre_write, fd, out[i], PIECE, (int64_t)i * PIECE, on_op);
  settle();
  for (int round = 0; round < 3; round++) {
    for (int i = 0; i < PIECES; i++)
      assert_int_equal(results[i], PIECE);
    memset(in, 0, sizeof in);
    for (int i = 0; i < PIECES; i++)
      START(i, gyre_read, fd, in[i], PIECE, (int64_t)i * PIECE, on_op);
    settle();
    assert_memory_equal(in, payload, sizeof in);
  }
  START(0, gyre_statx, AT_FDCWD, "file", AT_STATX_FORCE_SYNC, STATX_SIZE, &about, on_op);
  settle();
  assert_int_equal(about.stx_size, sizeof out);
}

TEST(direct_file_transfers) {
  sweep_completions(transfer_directly, "");
}

static void on_cancelled(gyre_loop *unused, gyre_op *op, ssize_t result) {
  assert_true(result < 0);
  on_op(unused, op, result == -ECANCELED ? 0 : result);
}

/* The fault may come in the same enter as the cancel. */
static void cancel_and_release(void) {
  int fds[2];
  keep_socket_pair(fds);
  fill_socket(fds[0]);
  START(0, gyre_recv, fds[0], received, 1, 0, on_cancelled);
  START(1, gyre_send, fds[0], &whole, 1, on_cancelled);
  START(2, gyre_poll, fds[0], GYRE_IN, on_cancelled);
  must(gyre_run(loop, GYRE_RUN_NOWAIT));
  gyre_cancel(loop, &ops[0]);
  must(gyre_release_fd(loop, fds[0]));
  hand_over_fd(fds[0]);
  close(fds[0]);
  assert_int_equal(send(fds[1], "x", 1, MSG_NOSIGNAL), -1);
  settle();
}

TEST(cancels_and_releases) {
  sweep_completions(cancel_and_release, "");
}
