/* Sends that queue on one socket. builtin_calls.c counts their syscalls. */
#include "tools.h"

#include <stdlib.h>
#include <sys/un.h>

enum { SENDS = 48, PIECES = 64, BYTES = 1 << 20 };

static int fds[2];
static unsigned char source[BYTES], received[BYTES];
static struct call calls[SENDS];
static struct iovec pieces[SENDS][PIECES];
static size_t next_callback;

static void begin(enum link kind) {
  const int small = 16384;
  unsigned short dice[3] = {1, 2, 3};
  for (size_t i = 0; i < BYTES; i++)
    source[i] = (unsigned char)nrand48(dice);
  make_link(kind, fds);
  assert_ok(setsockopt(fds[1], SOL_SOCKET, SO_SNDBUF, &small, sizeof small));
  next_callback = 0;
}

static void record_in_order(gyre_loop *unused UNUSED, gyre_op *op, ssize_t result) {
  assert_ptr_equal(op, &calls[next_callback++].op);
  record(loop, op, result);
}

static void send_range(size_t index, size_t start, size_t size, gyre_op_cb callback) {
  pieces[index][0] = (struct iovec){source + start, size};
  assert_ok(gyre_send(loop, &calls[index].op, fds[1], pieces[index], 1, callback));
}

/* More pieces than one syscall takes, none adjacent, some empty, and more bytes than fit. */
TEST(hazard_16_bytes_arrive_in_the_order_written) {
  static unsigned char expected[BYTES];
  for (enum link kind = 0; kind < STREAM_LINKS; kind++) {
    begin(kind);
    size_t sizes[SENDS] = {0};
    size_t total = 0;
    for (size_t i = 0; i < SENDS; i++) {
      size_t count = i % 9 == 4 ? 0 : PIECES;
      for (size_t j = 0; j < count; j++) {
        pieces[i][j] = (struct iovec){source + (i * 7919 + j * 104729) % 900000, (i + j) % 5 * 70};
        memcpy(expected + total, pieces[i][j].iov_base, pieces[i][j].iov_len);
        total += pieces[i][j].iov_len;
        sizes[i] += pieces[i][j].iov_len;
      }
      assert_ok(gyre_send(loop, &calls[i].op, fds[1], pieces[i], count, record_in_order));
      turns(i > SENDS / 2 && i % 4 == 0);
    }
    receive_all(fds[0], received, total);
    assert_memory_equal(received, expected, total);
    for (size_t i = 0; i < SENDS; i++)
      assert_int_equal(result_of(&calls[i]), sizes[i]);
    discard_both(fds);
  }
}

TEST(a_message_keeps_its_place_among_sends) {
  begin(LINK_UNIX);
  const struct msghdr message = {.msg_iov = &(struct iovec){source + 10, 1}, .msg_iovlen = 1};
  send_range(0, 0, 10, record_in_order);
  assert_ok(gyre_sendmsg(loop, &calls[1].op, fds[1], &message, 0, record_in_order));
  send_range(2, 11, 10, record_in_order);
  receive_all(fds[0], received, 21);
  assert_memory_equal(received, source, 21);
  for (size_t i = 0; i < 3; i++)
    assert_int_equal(result_of(&calls[i]), i == 1 ? 1 : 10);
  discard_both(fds);
}

static void assert_sends_stay_apart(void) {
  const size_t sizes[] = {3, 0, 5, 1};
  for (size_t i = 0, start = 0; i < COUNT_OF(sizes); start += sizes[i++])
    send_range(i, start, sizes[i], record);
  for (size_t i = 0; i < COUNT_OF(sizes); i++) {
    struct call receive = {0};
    start_recv(&receive, fds[0], received, BYTES);
    assert_int_equal(result_of(&receive), sizes[i]);
    assert_int_equal(result_of(&calls[i]), sizes[i]);
  }
  discard_both(fds);
}

TEST(datagrams_and_packets_do_not_merge) {
  begin(LINK_UDP);
  assert_sends_stay_apart();
  assert_ok(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, fds));
  assert_sends_stay_apart();
}

TEST(a_datagram_that_fails_fails_alone) {
  begin(LINK_UDP);
  send_range(0, 0, 70000, record_in_order);
  send_range(1, 0, 5, record_in_order);
  assert_int_equal(result_of(&calls[0]), -EMSGSIZE);
  assert_int_equal(result_of(&calls[1]), 5);
  discard_both(fds);
}

TEST(nothing_follows_a_cut_send_until_it_has_called_back) {
  for (enum link kind = 0; kind < STREAM_LINKS; kind++) {
    begin(kind);
    const struct msghdr message = {.msg_iov = &(struct iovec){source, 1}, .msg_iovlen = 1};
    send_range(0, 0, BYTES, record_in_order);
    send_range(1, 0, 5, record_in_order);
    assert_ok(gyre_sendmsg(loop, &calls[2].op, fds[1], &message, 0, record_in_order));
    while (!is_readable(fds[0]))
      turns(1);
    assert_ok(gyre_cancel(loop, &calls[0].op));
    send_range(3, 0, 5, record_in_order);
    size_t sent = (size_t)result_of(&calls[0]);
    assert_in_range(sent, 1, BYTES - 1);
    for (size_t i = 1; i <= 3; i++)
      assert_int_equal(result_of(&calls[i]), -ECANCELED);
    send_range(0, sent, BYTES - sent, record);
    receive_all(fds[0], received, BYTES);
    assert_memory_equal(received, source, BYTES);
    assert_int_equal(result_of(&calls[0]), BYTES - sent);
    discard_both(fds);
  }
}

TEST(cancelling_one_send_of_a_batch_spares_the_rest) {
  begin(LINK_UNIX);
  size_t waiting = choke(fds[1]);
  send_range(0, 0, 4, record);
  send_range(1, 100, 4, record);
  send_range(2, 4, 4, record);
  turns(2);
  assert_ok(gyre_cancel(loop, &calls[1].op));
  assert_int_equal(result_of(&calls[1]), -ECANCELED);
  receive_all(fds[0], received, waiting + 8);
  assert_memory_equal(received + waiting, source, 8);
  assert_int_equal(result_of(&calls[0]), 4);
  assert_int_equal(result_of(&calls[2]), 4);
  discard_both(fds);
}

TEST(a_lost_peer_fails_every_waiting_send_in_order) {
  for (enum link kind = 0; kind < STREAM_LINKS; kind++) {
    begin(kind);
    for (size_t i = 0; i < 3; i++)
      send_range(i, 0, BYTES, record_in_order);
    turns(3);
    close(fds[0]);
    for (size_t i = 0; i < 3; i++) {
      ssize_t result = result_of(&calls[i]);
      assert_true(result == -EPIPE || result == -ECONNRESET);
    }
    discard(fds[1]);
  }
}

/* The kernel has copied such a datagram by the time it finds the receiver full. */
TEST(a_datagram_that_waits_for_a_local_receiver_arrives_whole) {
  const struct sockaddr_un address = {AF_UNIX, "receiver"};
  char text[] = "abcdef";
  const struct iovec whole = {text, 6};
  struct call waiting = {0};
  int ends[2];
  for (int i = 0; i < 2; i++)
    ends[i] = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  assert_ok(bind(ends[0], (const struct sockaddr *)&address, sizeof address));
  assert_ok(connect(ends[1], (const struct sockaddr *)&address, sizeof address));
  size_t before = 0;
  while (write(ends[1], "x", 1) == 1)
    before++;
  assert_ok(gyre_send(loop, &waiting.op, ends[1], &whole, 1, record));
  assert_sleeps();
  assert_int_equal(drain(ends[0]), before);
  assert_int_equal(result_of(&waiting), 6);
  assert_int_equal(read(ends[0], text, sizeof text), 6);
  discard_both(ends);
}
