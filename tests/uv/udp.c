/* UDP handles. */
#include "libuv.h"

#include <poll.h>

#pragma weak uv_udp_open_ex /* musl binds at load, also to a libuv before 1.52 */

enum { DATAGRAM_MAX_BYTES = 64 << 10 };

static uv_udp_t receiver, sender;
static struct sockaddr_storage storage;
static struct sockaddr *const address = (struct sockaddr *)&storage;
static size_t buffer_size;
static char letters[] = "abcdef";

static void give_buffer(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
  static char bytes[4 * DATAGRAM_MAX_BYTES];
  (void)handle;
  assert_int_equal(suggested, DATAGRAM_MAX_BYTES);
  *buffer = uv_buf_init(bytes, (unsigned)buffer_size);
}

/* Notes "text/flags" for a datagram, and "count/flags" for anything else. */
static void on_receive(uv_udp_t *handle, ssize_t count, const uv_buf_t *buffer,
                       const struct sockaddr *peer, unsigned flags) {
  (void)handle;
  if (flags & UV_UDP_LINUX_RECVERR)
    note("icmp%d:%d", (int)count, peer ? ntohs(((const struct sockaddr_in *)peer)->sin_port) : -1);
  else if (peer && count >= 0)
    note("'%.*s'/%u", (int)count, buffer->base, flags);
  else
    note("%zd/%u", count, flags);
}

static void on_sent(uv_udp_send_t *request, int status) {
  note("sent%d/%zu", status, uv_udp_get_send_queue_count(request->handle));
}

static int fd_of(const uv_udp_t *handle) {
  int fd;
  assert_ok(uv_fileno((const uv_handle_t *)handle, &fd));
  return fd;
}

static int option_of(int fd, int level, int name) {
  int value = 0;
  socklen_t size = sizeof value;
  assert_ok(getsockopt(fd, level, name, &value, &size));
  return value;
}

static void open_pair(unsigned init_flags) {
  int size = sizeof storage;
  buffer_size = 64;
  assert_ok(uv_ip4_addr("127.0.0.1", 0, (struct sockaddr_in *)address));
  assert_ok(uv_udp_init_ex(loop, &receiver, init_flags));
  assert_ok(uv_udp_init(loop, &sender));
  assert_ok(uv_udp_bind(&receiver, address, 0));
  assert_ok(uv_udp_getsockname(&receiver, address, &size));
}

static void send_now(unsigned length) {
  const uv_buf_t buffer = uv_buf_init(letters, length);
  assert_int_equal(uv_udp_try_send(&sender, &buffer, 1, address), length);
}

static void receive_once(uv_udp_t *handle) {
  assert_int_equal(poll(&(struct pollfd){.fd = fd_of(handle), .events = POLLIN}, 1, -1), 1);
  assert_ok(uv_udp_recv_start(handle, give_buffer, on_receive));
  uv_run(loop, UV_RUN_NOWAIT);
  assert_ok(uv_udp_recv_stop(handle));
}

TEST(datagrams_arrive_whole_empty_or_cut) {
  open_pair(0);
  buffer_size = 4;
  send_now(4);
  send_now(0);
  send_now(6);
  receive_once(&receiver);
  assert_notes("'abcd'/0 ''/0 'abcd'/2 0/0");
}

TEST(no_buffer_is_an_error_and_loses_nothing) {
  open_pair(0);
  send_now(1);
  buffer_size = 0;
  receive_once(&receiver);
  buffer_size = 8;
  receive_once(&receiver);
  assert_notes("-105/0 'a'/0 0/0");
}

TEST(recvmmsg_gives_chunks_and_then_the_buffer) {
  open_pair(UV_UDP_RECVMMSG);
  assert_true(uv_udp_using_recvmmsg(&receiver));
  assert_false(uv_udp_using_recvmmsg(&sender));
  buffer_size = 2 * DATAGRAM_MAX_BYTES;
  for (unsigned length = 1; length <= 3; length++)
    send_now(length);
  receive_once(&receiver);
  assert_notes("'a'/8 'ab'/8 0/16 'abc'/8 0/16 0/0");
}

static void close_at_first(uv_udp_t *handle, ssize_t count, const uv_buf_t *buffer,
                           const struct sockaddr *peer, unsigned flags) {
  on_receive(handle, count, buffer, peer, flags);
  if (!uv_is_closing((uv_handle_t *)handle))
    uv_close((uv_handle_t *)handle, NULL);
}

TEST(closing_in_a_batch_still_returns_the_buffer) {
  open_pair(UV_UDP_RECVMMSG);
  buffer_size = 4 * DATAGRAM_MAX_BYTES;
  send_now(1);
  send_now(2);
  assert_ok(uv_udp_recv_start(&receiver, give_buffer, close_at_first));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("'a'/8 'ab'/8 0/16");
}

TEST(sends_keep_their_order_and_are_counted) {
  open_pair(0);
  uv_udp_send_t requests[3];
  uv_buf_t pieces[6];
  for (int i = 0; i < 6; i++)
    pieces[i] = uv_buf_init(letters + i, 1);
  assert_ok(uv_udp_send(&requests[0], &sender, pieces, 6, address, on_sent));
  assert_ok(uv_udp_send(&requests[1], &sender, pieces, 1, address, on_sent));
  assert_ok(uv_udp_send(&requests[2], &sender, pieces, 2, address, on_sent));
  assert_int_equal(uv_udp_get_send_queue_size(&sender), 9);
  assert_int_equal(uv_udp_try_send(&sender, pieces, 1, address), UV_EAGAIN);
  assert_true(uv_is_active((uv_handle_t *)&sender));
  assert_notes("");
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_false(uv_is_active((uv_handle_t *)&sender));
  receive_once(&receiver);
  assert_notes("sent0/2 sent0/1 sent0/0 'abcdef'/0 'a'/0 'ab'/0 0/0");
}

TEST(closing_cancels_what_has_not_left) {
  open_pair(0);
  uv_udp_send_t requests[2];
  const uv_buf_t buffer = uv_buf_init(letters, 1);
  for (int i = 0; i < 2; i++)
    assert_ok(uv_udp_send(&requests[i], &sender, &buffer, 1, address, on_sent));
  uv_close((uv_handle_t *)&sender, NULL);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("sent0/1 sent-125/0");
}

TEST(a_failed_send_does_not_stop_the_next) {
  static char huge[70000];
  open_pair(0);
  uv_udp_send_t requests[2];
  const uv_buf_t buffers[] = {uv_buf_init(huge, sizeof huge), uv_buf_init(letters, 1)};
  for (int i = 0; i < 2; i++)
    assert_ok(uv_udp_send(&requests[i], &sender, &buffers[i], 1, address, on_sent));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("sent-90/1 sent0/0");
}

TEST(try_send2_sends_more_than_one_batch) {
  enum { COUNT = 45 };
  since_libuv(52);
  open_pair(0);
  uv_buf_t buffer = uv_buf_init(letters, 2);
  uv_buf_t *buffers[COUNT];
  unsigned counts[COUNT];
  struct sockaddr *addresses[COUNT];
  for (int i = 0; i < COUNT; i++)
    buffers[i] = &buffer, counts[i] = 1, addresses[i] = address;
  assert_int_equal(uv_udp_try_send2(&sender, 1, buffers, counts, addresses, 0), UV_EINVAL);
  assert_int_equal(uv_udp_try_send2(&receiver, 1, buffers, counts, addresses, 1), UV_EINVAL);
  int total = 0;
  while (total < COUNT) {
    int sent =
        uv_udp_try_send2(&receiver, (unsigned)(COUNT - total), buffers, counts, addresses, 0);
    assert_true(sent > 0);
    total += sent;
  }
  char bytes[8];
  while (recv(fd_of(&receiver), bytes, sizeof bytes, 0) == 2)
    total--;
  assert_int_equal(total, 0);
}

TEST(connecting_changes_which_sends_are_legal) {
  open_pair(0);
  const uv_buf_t buffer = uv_buf_init(letters, 1);
  struct sockaddr_in peer;
  int size = sizeof peer;
  assert_int_equal(uv_udp_getpeername(&sender, (struct sockaddr *)&peer, &size), UV_EBADF);
  assert_int_equal(uv_udp_try_send(&sender, &buffer, 1, NULL), UV_EDESTADDRREQ);
  assert_int_equal(uv_udp_connect(&sender, NULL), UV_ENOTCONN);
  assert_ok(uv_udp_connect(&sender, address));
  assert_int_equal(uv_udp_connect(&sender, address), UV_EISCONN);
  assert_int_equal(uv_udp_try_send(&sender, &buffer, 1, address), UV_EISCONN);
  assert_int_equal(uv_udp_try_send(&sender, &buffer, 1, NULL), 1);
  assert_ok(uv_udp_getpeername(&sender, (struct sockaddr *)&peer, &size));
  assert_memory_equal(&peer, address, sizeof peer);
  assert_ok(uv_udp_connect(&sender, NULL));
  send_now(1);
}

static void provoke_refusal(unsigned bind_flags) {
  open_pair(0);
  struct sockaddr_in local;
  const uv_buf_t buffer = uv_buf_init(letters, 3);
  assert_ok(uv_ip4_addr("127.0.0.1", 0, &local));
  assert_ok(uv_udp_bind(&sender, (struct sockaddr *)&local, bind_flags));
  assert_ok(uv_udp_connect(&sender, address));
  uv_close((uv_handle_t *)&receiver, NULL);
  assert_int_equal(uv_udp_try_send(&sender, &buffer, 1, NULL), 3);
  receive_once(&sender);
}

TEST(a_refusal_reaches_a_connected_handle) {
  since_libuv(52);
  provoke_refusal(0);
  assert_notes("-111/0 0/0");
}

TEST(recverr_reads_the_error_queue) {
  since_libuv(52);
  provoke_refusal(UV_UDP_LINUX_RECVERR);
  assert_notes("-111/0 icmp-111:0 0/0");
}

TEST(bad_arguments_are_refused) {
  open_pair(0);
  uv_udp_t spare;
  const struct sockaddr strange = {.sa_family = AF_NETLINK};
  const uv_buf_t buffer = uv_buf_init(letters, 1);
  assert_int_equal(uv_udp_init_ex(loop, &spare, 47), UV_EINVAL);
  assert_int_equal(uv_udp_set_ttl(&sender, 1), UV_EBADF);
  assert_int_equal(uv_udp_bind(&sender, &strange, 0), UV_EINVAL);
  assert_int_equal(uv_udp_bind(&sender, address, UV_UDP_IPV6ONLY), UV_EINVAL);
  assert_int_equal(uv_udp_bind(&sender, address, 0), UV_EADDRINUSE);
  assert_int_equal(uv_udp_try_send(&sender, &buffer, 1, &strange), UV_EINVAL);
  assert_int_equal(uv_udp_recv_start(&receiver, NULL, on_receive), UV_EINVAL);
  assert_ok(uv_udp_recv_start(&receiver, give_buffer, on_receive));
  assert_int_equal(uv_udp_recv_start(&receiver, give_buffer, on_receive), UV_EALREADY);
  assert_int_equal(uv_udp_open(&receiver, 0), UV_EBUSY);
}

TEST(open_takes_any_datagram_socket) {
  int fds[2];
  const uv_buf_t buffer = uv_buf_init(letters, 2);
  assert_ok(socketpair(AF_UNIX, SOCK_DGRAM, 0, fds));
  assert_ok(uv_udp_init(loop, &sender));
  assert_ok(uv_udp_init(loop, &receiver));
  assert_ok(uv_udp_open(&sender, fds[0]));
  assert_ok(uv_udp_open(&receiver, fds[1]));
  assert_true(option_of(fds[0], SOL_SOCKET, SO_REUSEADDR));
  assert_int_equal(uv_udp_try_send(&sender, &buffer, 1, NULL), 2);
  buffer_size = 8;
  receive_once(&receiver);
  assert_notes("'ab'/0 0/0");
}

TEST(open_ex_sets_only_the_reuse_asked_for) {
  since_libuv(52);
  int fd = socket(AF_INET, SOCK_DGRAM, 0);
  assert_ok(uv_udp_init(loop, &sender));
  assert_int_equal(uv_udp_open_ex(&sender, fd, UV_UDP_IPV6ONLY), UV_EINVAL);
  assert_ok(uv_udp_open_ex(&sender, fd, UV_UDP_REUSEPORT));
  assert_false(option_of(fd, SOL_SOCKET, SO_REUSEADDR));
  assert_true(option_of(fd, SOL_SOCKET, SO_REUSEPORT));
}

TEST(options_reach_the_socket) {
  skip_under_qemu("QEMU does not pass on the socket option");
  open_pair(0);
  int fd = fd_of(&receiver);
  assert_ok(uv_udp_set_ttl(&receiver, 7));
  assert_ok(uv_udp_set_multicast_ttl(&receiver, 9));
  assert_ok(uv_udp_set_multicast_loop(&receiver, 0));
  assert_ok(uv_udp_set_broadcast(&receiver, 1));
  assert_ok(uv_udp_set_multicast_interface(&receiver, "127.0.0.1"));
  note("%d %d %d %d %x", option_of(fd, IPPROTO_IP, IP_TTL),
       option_of(fd, IPPROTO_IP, IP_MULTICAST_TTL), option_of(fd, IPPROTO_IP, IP_MULTICAST_LOOP),
       option_of(fd, SOL_SOCKET, SO_BROADCAST),
       ntohl((uint32_t)option_of(fd, IPPROTO_IP, IP_MULTICAST_IF)));
  assert_notes("7 9 0 1 7f000001");
  assert_ok(uv_udp_set_multicast_interface(&receiver, NULL));
  assert_int_equal(uv_udp_set_multicast_interface(&receiver, "nowhere"), UV_EINVAL);
  assert_int_equal(uv_udp_set_ttl(&receiver, 0), UV_EINVAL);
  assert_int_equal(uv_udp_set_multicast_ttl(&receiver, 256), UV_EINVAL);
}

/* On the loopback interface, so nothing is announced to a network. */
static void join_and_leave(const char *group, const char *interface, const char *source) {
  assert_ok(uv_udp_init(loop, &receiver));
  assert_int_equal(uv_udp_set_membership(&receiver, "nothing", interface, UV_JOIN_GROUP),
                   UV_EINVAL);
  assert_ok(uv_udp_set_membership(&receiver, group, interface, UV_JOIN_GROUP));
  assert_int_equal(uv_udp_set_membership(&receiver, group, interface, UV_JOIN_GROUP),
                   UV_EADDRINUSE);
  assert_ok(uv_udp_set_membership(&receiver, group, interface, UV_LEAVE_GROUP));
  assert_int_equal(uv_udp_set_membership(&receiver, group, interface, UV_LEAVE_GROUP),
                   UV_EADDRNOTAVAIL);
  assert_int_equal(
      uv_udp_set_source_membership(&receiver, group, interface, "nothing", UV_JOIN_GROUP),
      UV_EINVAL);
  assert_ok(uv_udp_set_source_membership(&receiver, group, interface, source, UV_JOIN_GROUP));
  assert_ok(uv_udp_set_source_membership(&receiver, group, interface, source, UV_LEAVE_GROUP));
  assert_ok(uv_udp_set_multicast_interface(&receiver, interface));
  assert_ok(uv_udp_set_multicast_ttl(&receiver, 1));
}

TEST(ipv4_groups_are_joined_and_left) {
  join_and_leave("239.255.0.7", "127.0.0.1", "127.0.0.1");
}

TEST(ipv6_groups_are_joined_and_left) {
  skip_under_qemu("QEMU does not pass on the socket option");
  join_and_leave("ff01::7", "::%lo", "::1");
}
