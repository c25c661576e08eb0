/* gyre_send_datagrams and gyre_recv_datagrams. */
#include "tools.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <netinet/udp.h>
#include <poll.h>

enum { ENTRIES = 100, RUN_BYTES = 65536 };

static char payload[70000];
static char buffers[ENTRIES][1500];
static gyre_datagram in[ENTRIES], out[ENTRIES];

/* Loopback never fills a sender's buffer, so this does, after so many messages. -1: never. */
static int room = -1;
static int messages_sent;

#ifdef __GLIBC__
int sendmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags) {
#else
int sendmmsg(int fd, struct mmsghdr *messages, unsigned count, unsigned flags) {
#endif
  errno = EAGAIN;
  if (room == 0)
    return -1;
  int sent = ((__typeof__(&sendmmsg))dlsym(RTLD_NEXT, "sendmmsg"))(
      fd, messages, (unsigned)room < count ? (unsigned)room : count, flags);
  room -= room > 0 && sent > 0 ? sent : 0;
  messages_sent += sent > 0 ? sent : 0;
  return sent;
}

static bool kernel_has(int fd, int udp_option) {
  return getsockopt(fd, IPPROTO_UDP, udp_option, &(int){0}, &(socklen_t){sizeof(int)}) == 0;
}

static void set_option(int fd, int level, int name, int value) {
  assert_ok(setsockopt(fd, level, name, &value, sizeof value));
}

static void reset_entries(void) {
  for (size_t i = 0; i < sizeof payload; i++)
    payload[i] = (char)(i + i / 251);
  for (size_t i = 0; i < ENTRIES; i++) {
    in[i] = (gyre_datagram){buffers[i], sizeof buffers[i]};
    out[i] = (gyre_datagram){payload + i, .length = i};
  }
}

static void open_pair(int fds[2]) {
  reset_entries();
  make_link(LINK_UDP, fds);
  set_option(fds[0], SOL_SOCKET, SO_RCVBUF, 1 << 20);
}

static ssize_t send_entries(int fd, const gyre_datagram *entries, size_t count) {
  struct call call = {0};
  assert_ok(gyre_send_datagrams(loop, &call.op, fd, entries, count, record));
  return result_of(&call);
}

static ssize_t receive_some(int fd, gyre_datagram *entries, size_t count) {
  struct call call = {0};
  assert_ok(gyre_recv_datagrams(loop, &call.op, fd, entries, count, record));
  return result_of(&call);
}

static void receive_entries(int fd, size_t count) {
  for (size_t done = 0; done < count;) {
    ssize_t result = receive_some(fd, in + done, count - done);
    assert_in_range(result, 1, count - done);
    done += (size_t)result;
  }
}

static void assert_bytes(const gyre_datagram *entry, size_t offset, size_t length) {
  assert_int_equal(entry->length, length);
  assert_memory_equal(entry->bytes, payload + offset, length);
  assert_false(entry->is_truncated);
}

/* The datagrams of a run that starts the payload, one by one. */
static void receive_run(int fd, size_t length, size_t segment_size) {
  receive_entries(fd, (length + segment_size - 1) / segment_size);
  for (size_t i = 0, at = 0; at < length; i++, at += segment_size) {
    assert_bytes(&in[i], at, length - at < segment_size ? length - at : segment_size);
    assert_int_equal(in[i].segment_size, 0);
  }
  assert_false(is_readable(fd));
}

TEST(a_batch_arrives_whole_and_in_order) {
  int fds[2];
  open_pair(fds);
  uint64_t calls = counters().io_calls;
  assert_int_equal(send_entries(fds[1], out, ENTRIES), ENTRIES);
  assert_in_range(counters().io_calls - calls, 1, ENTRIES / 10);
  receive_entries(fds[0], ENTRIES);
  for (size_t i = 0; i < ENTRIES; i++)
    assert_bytes(&in[i], i, i);
  assert_int_equal(send_entries(fds[1], NULL, 0), 0);
  discard_both(fds);
}

TEST(a_run_is_cut_into_datagrams_with_or_without_the_kernels_help) {
  /* Too many segments for one call, too many bytes, just one, and a single short one. */
  static const size_t runs[][2] = {{995, 10}, {70000, 1400}, {1200, 1200}, {5, SIZE_MAX / 2}};
  int fds[2];
  open_pair(fds);
  for (int pass = 0; pass < 2; pass++) {
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
      out[0] = (gyre_datagram){payload, .length = runs[i][0], .segment_size = runs[i][1]};
      messages_sent = 0;
      assert_int_equal(send_entries(fds[1], out, 1), 1);
      if (pass == 0 && kernel_has(fds[1], UDP_SEGMENT))
        assert_in_range(messages_sent, 1, 2);
      receive_run(fds[0], runs[i][0], runs[i][1]);
    }
    set_option(fds[1], SOL_SOCKET, SO_NO_CHECK, 1); /* GSO needs checksums */
  }
  discard_both(fds);
}

static gyre_address address_at(const char *text, int port_fd) {
  gyre_address bound = {0}, address = {0};
  assert_ok(getsockname(port_fd, &bound.any, &(socklen_t){sizeof bound}));
  address.any.sa_family = strchr(text, ':') ? AF_INET6 : AF_INET;
  address.v4.sin_port = bound.v4.sin_port;
  assert_int_equal(
      inet_pton(address.any.sa_family, text,
                strchr(text, ':') ? (void *)&address.v6.sin6_addr : (void *)&address.v4.sin_addr),
      1);
  return address;
}

static void assert_host(const gyre_address *address, const char *expected) {
  char text[INET6_ADDRSTRLEN] = "";
  inet_ntop(address->any.sa_family,
            address->any.sa_family == AF_INET6 ? (const void *)&address->v6.sin6_addr
                                               : (const void *)&address->v4.sin_addr,
            text, sizeof text);
  assert_string_equal(text, expected);
}

TEST(a_run_may_arrive_as_one_where_gro_is_asked_for) {
  static char run_bytes[RUN_BYTES];
  int server = gyre_listen("127.0.0.1", 0, GYRE_LISTEN_UDP | GYRE_LISTEN_GRO);
  int client = gyre_listen("127.0.0.1", 0, GYRE_LISTEN_UDP);
  reset_entries();
  out[0] =
      (gyre_datagram){payload, .length = 10500, 1000, address_at("127.0.0.1", server), .ecn = 2};
  assert_int_equal(send_entries(client, out, 1), 1);
  for (size_t at = 0; at < out[0].length; at += in[0].length) {
    in[0] = (gyre_datagram){run_bytes, sizeof run_bytes};
    assert_int_equal(receive_some(server, in, 1), 1);
    assert_bytes(&in[0], at, in[0].length);
    assert_true(in[0].length <= 1000 || in[0].segment_size == 1000);
    if (kernel_has(server, UDP_GRO))
      assert_int_equal(in[0].length, out[0].length);
    assert_int_equal(in[0].ecn, 2);
    assert_host(&in[0].local, "127.0.0.1");
  }
  discard(server);
  discard(client);
}

/* The server answers from the address that it was asked at, by sending the entry back. */
static void exchange(const char *server_host, const char *client_host, const char *to,
                     const char *seen_as) {
  int server = gyre_listen(server_host, 0, GYRE_LISTEN_UDP);
  int client = gyre_listen(client_host, 0, GYRE_LISTEN_UDP);
  const gyre_address address = address_at(to, server);
  reset_entries();
  for (uint8_t ecn = 0; ecn < 4; ecn++) {
    out[9].peer = address;
    out[9].ecn = ecn;
    if (ecn == 3) {
      assert_ok(connect(client, &address.any, sizeof address));
      out[9].peer = (gyre_address){0};
    }
    assert_int_equal(send_entries(client, &out[9], 1), 1);
    receive_entries(server, 1);
    assert_host(&in[0].local, seen_as);
    assert_int_equal(in[0].ecn, ecn);
    in[0].ecn = 3 - ecn;
    assert_int_equal(send_entries(server, in, 1), 1);
    assert_int_equal(receive_some(client, &in[1], 1), 1);
    assert_bytes(&in[1], 9, 9);
    assert_host(&in[1].peer, to);
    assert_int_equal(in[1].peer.v4.sin_port, address.v4.sin_port);
    assert_int_equal(in[1].ecn, 3 - ecn);
  }
  discard(server);
  discard(client);
}

TEST(addresses_and_ecn_travel_both_ways_over_ipv4) {
  exchange("0.0.0.0", "127.0.0.1", "127.0.0.2", "127.0.0.2");
}

TEST(addresses_and_ecn_travel_both_ways_on_ipv6_sockets) {
  int probe = gyre_listen("::1", 0, GYRE_LISTEN_UDP);
  if (probe < 0)
    skip_because("there is no IPv6 on loopback");
  close(probe);
  exchange(NULL, "::1", "::1", "::1");
  exchange(NULL, "127.0.0.1", "127.0.0.2", "::ffff:127.0.0.2");
  exchange("0.0.0.0", NULL, "::ffff:127.0.0.2", "127.0.0.2");
}

TEST(ecn_keeps_the_sockets_dscp) {
  int fds[2];
  open_pair(fds);
  set_option(fds[1], IPPROTO_IP, IP_TOS, 0x28);
  set_option(fds[0], IPPROTO_IP, IP_RECVTOS, 1);
  out[0].ecn = 1;
  assert_int_equal(send_entries(fds[1], out, 1), 1);
  _Alignas(size_t) unsigned char control[64];
  struct msghdr message = {.msg_control = control, .msg_controllen = sizeof control};
  await_events(fds[0], POLLIN);
  assert_ok(recvmsg(fds[0], &message, 0));
  assert_int_equal(control[CMSG_LEN(0)], 0x29);
  discard_both(fds);
}

TEST(a_long_datagram_is_marked_as_truncated) {
  int fds[2];
  open_pair(fds);
  in[0].capacity = 4;
  assert_int_equal(send_entries(fds[1], &out[9], 2), 2);
  receive_entries(fds[0], 2);
  assert_true(in[0].is_truncated);
  assert_int_equal(in[0].length, 4);
  assert_bytes(&in[1], 10, 10);
  discard_both(fds);
}

TEST(a_failed_entry_ends_the_batch_and_its_chain_but_no_other_send) {
  int fds[2];
  struct call batch = {0}, chained = {0}, later = {0};
  open_pair(fds);
  out[2].length = 66000;
  assert_ok(gyre_send_datagrams(loop, &batch.op, fds[1], out, 4, record));
  assert_ok(gyre_send_datagrams(loop, gyre_after(&batch.op, &chained.op), fds[1], out, 1, record));
  assert_ok(gyre_send_datagrams(loop, &later.op, fds[1], &out[7], 1, record));
  assert_int_equal(result_of(&batch), 2);
  assert_int_equal(result_of(&chained), -ECANCELED);
  assert_int_equal(result_of(&later), 1);
  assert_int_equal(send_entries(fds[1], &out[2], 2), -EMSGSIZE);
  receive_entries(fds[0], 3);
  assert_bytes(&in[2], 7, 7);
  assert_false(is_readable(fds[0]));
  discard_both(fds);
}

TEST(a_full_socket_delays_the_rest_of_a_run) {
  int fds[2];
  struct call batch = {0};
  open_pair(fds);
  out[0] = (gyre_datagram){payload, .length = 995, .segment_size = 10};
  room = 1;
  assert_ok(gyre_send_datagrams(loop, &batch.op, fds[1], out, 1, record));
  turns(3);
  room = -1;
  assert_int_equal(batch.callbacks, 0);
  assert_int_equal(result_of(&batch), 1);
  receive_run(fds[0], 995, 10);
  discard_both(fds);
}

TEST(a_cancel_counts_what_has_left_and_spares_later_sends) {
  int fds[2];
  struct call batch = {0}, later = {0};
  open_pair(fds);
  room = 3;
  assert_ok(gyre_send_datagrams(loop, &batch.op, fds[1], out, 9, record));
  assert_ok(gyre_send(loop, &later.op, fds[1], &(struct iovec){payload, 50}, 1, record));
  while (room > 0)
    turns(1);
  assert_ok(gyre_cancel(loop, &batch.op));
  room = -1;
  assert_int_equal(result_of(&batch), 3);
  assert_int_equal(result_of(&later), 50);
  receive_entries(fds[0], 4);
  assert_bytes(&in[3], 0, 50);
  discard_both(fds);
}

TEST(batches_keep_their_place_among_other_sends_and_receives) {
  int fds[2];
  struct call calls[6] = {0};
  char first[8], last[8];
  const struct iovec pieces[] = {{payload, 1}, {payload, 3}};
  open_pair(fds);
  start_recv(&calls[0], fds[0], first, sizeof first);
  assert_ok(gyre_recv_datagrams(loop, &calls[1].op, fds[0], in, 1, record));
  start_recv(&calls[2], fds[0], last, sizeof last);
  turns(2);
  assert_ok(gyre_send(loop, &calls[3].op, fds[1], &pieces[0], 1, record));
  assert_ok(gyre_send_datagrams(loop, &calls[4].op, fds[1], &out[2], 1, record));
  assert_ok(gyre_send(loop, &calls[5].op, fds[1], &pieces[1], 1, record));
  run();
  assert_int_equal(result_of(&calls[0]), 1);
  assert_bytes(&in[0], 2, 2);
  assert_int_equal(result_of(&calls[2]), 3);
  discard_both(fds);
}

TEST(a_receive_ends_by_a_deadline_a_release_or_an_error) {
  int fds[2];
  struct call call = {0};
  open_pair(fds);
  assert_ok(gyre_recv_datagrams(loop, &call.op, fds[0], in, 4, record));
  assert_ok(gyre_set_deadline(loop, &call.op, gyre_now_ns(loop) + MS));
  assert_int_equal(result_of(&call), -ETIMEDOUT);
  assert_ok(gyre_recv_datagrams(loop, &call.op, fds[0], in, 4, record));
  turns(2);
  discard(fds[0]);
  assert_int_equal(result_of(&call), -ECANCELED);
  assert_int_equal(send_entries(fds[1], out, 1), 1);
  assert_int_equal(receive_some(fds[1], in, 4), -ECONNREFUSED);
  discard(fds[1]);
}

TEST(a_chain_echoes_what_it_receives) {
  int fds[2];
  struct call receive = {0}, echo = {0};
  open_pair(fds);
  assert_ok(gyre_recv_datagrams(loop, &receive.op, fds[0], &in[1], 1, record));
  assert_ok(gyre_send_datagrams(loop, gyre_after(&receive.op, &echo.op), GYRE_PREVIOUS_FD, &in[1],
                                1, record));
  assert_int_equal(send_entries(fds[1], &out[9], 1), 1);
  assert_int_equal(result_of(&echo), 1);
  receive_entries(fds[1], 1);
  assert_bytes(&in[0], 9, 9);
  discard_both(fds);
}

TEST(bad_entries_and_other_fds_are_refused) {
  int fds[2];
  gyre_op op = {0};
  open_pair(fds);
  out[1].ecn = 4;
  out[2].reserved[21] = 1;
  out[3].bytes = NULL;
  out[4].peer = address_at("::1", fds[0]);
  out[4].local = address_at("127.0.0.1", fds[0]);
  out[5].peer.any.sa_family = AF_UNIX;
  out[6].local = address_at("::1", fds[0]); /* while the connected peer is IPv4 */
  for (size_t i = 1; i <= 6; i++)
    assert_int_equal(gyre_send_datagrams(loop, &op, fds[1], &out[i], 1, record),
                     i == 5 ? -EAFNOSUPPORT : -EINVAL);
  assert_int_equal(gyre_send_datagrams(loop, &op, fds[1], out, 1025, record), -EMSGSIZE);
  assert_int_equal(gyre_recv_datagrams(loop, &op, fds[0], in, 0, record), -EINVAL);
  assert_int_equal(send_entries(fds[1], out, 1), 1);
  discard_both(fds);
  for (enum link kind = LINK_TCP; kind < LINK_KINDS; kind += kind == LINK_UNIX ? 2 : 1) {
    int error = kind == LINK_PIPE ? -ENOTSOCK : -EPROTOTYPE;
    make_link(kind, fds); /* with the same numbers */
    assert_int_equal(gyre_send_datagrams(loop, &op, fds[1], out, 1, record), error);
    assert_int_equal(gyre_recv_datagrams(loop, &op, fds[0], in, 1, record), error);
    discard_both(fds);
  }
}
