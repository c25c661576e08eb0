/* Each socket operation, when it succeeds and when it fails. */
#include "tools.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/un.h>

static int fds[2];
static struct call call, other;
static char text[] = "abcdef";
static const struct iovec piece = {text, 6};

TEST(tcp_accepts_connects_serves_closes_and_binds_again) {
  struct sockaddr_in address;
  struct sockaddr_in peer = {0};
  struct sockaddr_in own = {0};
  socklen_t size = sizeof peer;
  int listener = make_listener(&address);
  int client = make_tcp();
  assert_ok(fcntl(listener, F_SETFL, 0));
  assert_ok(gyre_accept(loop, &call.op, listener, (struct sockaddr *)&peer, &size, record));
  turns(2);
  start_connect(&other, client, &address);
  assert_ok(result_of(&other));
  int server = (int)result_of(&call);
  assert_ok(getsockname(client, (struct sockaddr *)&own, &size));
  assert_memory_equal(&peer, &own, sizeof own);
  assert_int_equal(fcntl(server, F_GETFD), FD_CLOEXEC);
  assert_true(fcntl(server, F_GETFL) & fcntl(client, F_GETFL) & fcntl(listener, F_GETFL) &
              O_NONBLOCK);

  char received[7] = "";
  assert_ok(gyre_send(loop, &call.op, client, &piece, 1, record));
  receive_all(server, received, 6);
  assert_int_equal(result_of(&call), 6);
  assert_string_equal(received, text);

  const int all[] = {server, listener, client};
  for (size_t i = 0; i < COUNT_OF(all); i++) {
    assert_ok(gyre_close(loop, &call.op, all[i], record));
    assert_ok(result_of(&call));
  }
  assert_true(can_bind(SOCK_STREAM, &address));
}

TEST(queued_accepts_take_connections_in_order) {
  const char *const settings[] = {"", "pin_ports"};
  for (size_t s = 0; s < COUNT_OF(settings); s++) {
    use_loop_with((gyre_options){.settings = settings[s]});
    struct sockaddr_in address;
    int listener = make_listener(&address);
    struct call accepts[3] = {0};
    int clients[3];
    for (int i = 0; i < 3; i++)
      assert_ok(gyre_accept(loop, &accepts[i].op, listener, NULL, NULL, record));
    turns(2);
    for (int i = 0; i < 3; i++) {
      clients[i] = connect_to(&address);
      assert_int_equal(write(clients[i], &text[i], 1), 1);
    }
    for (int i = 0; i < 3; i++) {
      char byte;
      int server = (int)result_of(&accepts[i]);
      receive_all(server, &byte, 1);
      assert_int_equal(byte, text[i]);
      discard_both((int[]){server, clients[i]});
    }
    discard(listener);
  }
}

TEST(a_send_and_a_receive_may_follow_a_connect_at_once) {
  struct sockaddr_in address;
  int listener = make_listener(&address);
  int client = make_tcp();
  struct call receive = {0};
  char byte;
  start_connect(&call, client, &address);
  start_recv(&receive, client, &byte, 1);
  assert_ok(gyre_send(loop, &other.op, client, &piece, 1, record));
  assert_ok(result_of(&call));
  assert_int_equal(result_of(&other), 6);
  await_events(listener, POLLIN);
  int server = accept(listener, NULL, NULL);
  assert_int_equal(write(server, "x", 1), 1);
  assert_int_equal(result_of(&receive), 1);
  discard_both((int[]){server, client});
  close(listener);
}

TEST(a_receive_does_not_take_the_error_of_a_connect) {
  const struct sockaddr_in address = unused_address();
  int client = make_tcp();
  start_connect(&call, client, &address);
  start_recv(&other, client, &(char){0}, 1);
  assert_int_equal(result_of(&call), -ECONNREFUSED);
  assert_true(result_of(&other) <= 0);
  discard(client);
}

TEST(a_local_socket_connects_or_names_the_reason) {
  const struct sockaddr_un path = {AF_UNIX, "socket"};
  const struct sockaddr *address = (const struct sockaddr *)&path;
  for (int i = 0; i < 2; i++)
    fds[i] = socket(AF_UNIX, SOCK_STREAM, 0);
  assert_ok(gyre_connect(loop, &call.op, fds[1], address, sizeof path, record));
  assert_int_equal(result_of(&call), -ENOENT);
  assert_ok(bind(fds[0], address, sizeof path));
  assert_ok(listen(fds[0], 1));
  for (int i = 0; i < 2; i++) {
    assert_ok(gyre_connect(loop, &call.op, fds[1], address, sizeof path, record));
    assert_int_equal(result_of(&call), i == 0 ? 0 : -EISCONN);
  }
  discard_both(fds);
}

TEST(a_receive_waits_even_on_a_blocking_socket_and_can_peek) {
  for (enum link kind = 0; kind < SOCKET_LINKS; kind++) {
    char bytes[2] = "";
    make_link(kind, fds);
    assert_ok(fcntl(fds[0], F_SETFL, 0));
    assert_ok(gyre_recv(loop, &call.op, fds[0], &bytes[0], 1, MSG_PEEK, record));
    start_recv(&other, fds[0], &bytes[1], 1);
    assert_sleeps();
    assert_int_equal(call.callbacks, 0);
    feed(fds, "x");
    assert_int_equal(result_of(&call), 1);
    assert_int_equal(result_of(&other), 1);
    assert_memory_equal(bytes, "xx", 2);
    discard_both(fds);
  }
}

TEST(a_shutdown_follows_the_sends_before_it) {
  for (enum link kind = 0; kind < STREAM_LINKS; kind++) {
    make_link(kind, fds);
    size_t size = choke(fds[1]) + 6;
    char *bytes = malloc(size);
    assert_ok(gyre_send(loop, &call.op, fds[1], &piece, 1, record));
    assert_ok(gyre_shutdown(loop, &other.op, fds[1], SHUT_WR, record));
    turns(3);
    receive_all(fds[0], bytes, size);
    assert_memory_equal(bytes + size - 6, text, 6);
    assert_ok(result_of(&other));
    assert_int_equal(result_of(&call), 6);
    start_recv(&call, fds[0], bytes, 1);
    assert_int_equal(result_of(&call), 0);
    free(bytes);
    discard_both(fds);
  }
}

TEST(a_reset_reaches_a_waiting_receive) {
  make_tcp_pair(fds);
  start_recv(&call, fds[0], &(char){0}, 1);
  turns(2);
  assert_ok(setsockopt(fds[1], SOL_SOCKET, SO_LINGER, &(struct linger){1}, sizeof(struct linger)));
  close(fds[1]);
  assert_int_equal(result_of(&call), -ECONNRESET);
  discard(fds[0]);
}

TEST(messages_carry_addresses_and_flags) {
  struct sockaddr_in addresses[2];
  struct sockaddr_in sender = {0};
  for (int i = 0; i < 2; i++)
    fds[i] = make_udp(&addresses[i]);
  char received[4];
  struct iovec halves[] = {{received, 1}, {received + 1, 3}};
  struct msghdr in = {&sender, sizeof sender, halves, 2};
  const struct msghdr out = {&addresses[0], sizeof addresses[0], (struct iovec *)&piece, 1};
  assert_ok(gyre_recvmsg(loop, &call.op, fds[0], &in, 0, record));
  turns(2);
  assert_ok(gyre_sendmsg(loop, &other.op, fds[1], &out, 0, record));
  assert_int_equal(result_of(&other), 6);
  assert_int_equal(result_of(&call), 4);
  assert_memory_equal(received, text, 4);
  assert_memory_equal(&sender, &addresses[1], sizeof sender);
  assert_true(in.msg_flags & MSG_TRUNC);
  discard_both(fds);
}

TEST(a_passed_fd_is_close_on_exec) {
  make_socket_pair(fds);
  _Alignas(struct cmsghdr) char control[2][CMSG_SPACE(sizeof(int))] = {0};
  char byte = 'x';
  struct iovec one = {&byte, 1};
  struct msghdr in = {.msg_iov = &one,
                      .msg_iovlen = 1,
                      .msg_control = control[0],
                      .msg_controllen = sizeof control[0]};
  const struct msghdr out = {.msg_iov = &one,
                             .msg_iovlen = 1,
                             .msg_control = control[1],
                             .msg_controllen = sizeof control[1]};
  struct cmsghdr *header = CMSG_FIRSTHDR(&out);
  *header = (struct cmsghdr){
      .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  memcpy(CMSG_DATA(header), &fds[1], sizeof(int));
  assert_ok(gyre_recvmsg(loop, &call.op, fds[0], &in, 0, record));
  assert_ok(gyre_sendmsg(loop, &other.op, fds[1], &out, 0, record));
  assert_int_equal(result_of(&other), 1);
  assert_int_equal(result_of(&call), 1);
  int passed;
  memcpy(&passed, CMSG_DATA((struct cmsghdr *)control[0]), sizeof passed);
  assert_int_equal(fcntl(passed, F_GETFD), FD_CLOEXEC);
  close(passed);
  discard_both(fds);
}

TEST(each_poll_gets_its_own_events) {
  for (enum link kind = 0; kind < LINK_KINDS; kind++) {
    make_link(kind, fds);
    assert_ok(gyre_poll(loop, &call.op, fds[0], GYRE_IN, record));
    assert_ok(gyre_poll(loop, &other.op, fds[kind == LINK_PIPE], GYRE_OUT, record));
    assert_int_equal(result_of(&other), GYRE_OUT);
    assert_sleeps();
    assert_int_equal(call.callbacks, 0);
    feed(fds, "x");
    assert_int_equal(result_of(&call), GYRE_IN);
    discard_both(fds);
  }
}

static void assert_all_fail(int fd, ssize_t error) {
  struct call calls[5] = {0};
  char byte;
  struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1}, .msg_iovlen = 1};
  start_recv(&calls[0], fd, &byte, 1);
  assert_ok(gyre_recvmsg(loop, &calls[1].op, fd, &message, 0, record));
  assert_ok(gyre_send(loop, &calls[2].op, fd, &piece, 1, record));
  assert_ok(gyre_sendmsg(loop, &calls[3].op, fd, &message, 0, record));
  assert_ok(gyre_shutdown(loop, &calls[4].op, fd, SHUT_WR, record));
  for (size_t i = 0; i < COUNT_OF(calls); i++)
    assert_int_equal(result_of(&calls[i]), error);
  assert_ok(gyre_release_fd(loop, fd));
}

TEST(the_wrong_kind_of_fd_fails_in_the_callback) {
  make_link(LINK_PIPE, fds);
  assert_all_fail(fds[0], -ENOTSOCK);
  assert_all_fail(700, -EBADF);
  assert_ok(gyre_poll(loop, &call.op, 700, GYRE_IN, record));
  assert_int_equal(result_of(&call), -EBADF);
  discard_both(fds);

  make_link(LINK_UDP, fds);
  assert_ok(gyre_accept(loop, &call.op, fds[0], NULL, NULL, record));
  assert_int_equal(result_of(&call), -EOPNOTSUPP);
  discard_both(fds);
}

TEST(a_refused_operation_never_calls_back) {
  make_socket_pair(fds);
  gyre_op *op = &call.op;
  struct msghdr message = {0};
  assert_int_equal(gyre_recv(loop, op, -1, text, 1, 0, record), -EBADF);
  assert_int_equal(gyre_recv(loop, op, fds[0], text, 1, 0, NULL), -EINVAL);
  assert_int_equal(gyre_recv(loop, op, fds[0], text, 1, MSG_WAITALL, record), -EINVAL);
  assert_int_equal(gyre_recvmsg(loop, op, fds[0], &message, MSG_DONTWAIT, record), -EINVAL);
  assert_int_equal(gyre_recvmsg(loop, op, fds[0], NULL, 0, record), -EINVAL);
  assert_int_equal(gyre_sendmsg(loop, op, fds[0], &message, MSG_DONTWAIT, record), -EINVAL);
  assert_int_equal(gyre_sendmsg(loop, op, fds[0], NULL, 0, record), -EINVAL);
  assert_int_equal(gyre_send(loop, op, fds[0], &piece, 1025, record), -EMSGSIZE);
  assert_int_equal(gyre_send(loop, op, fds[0], NULL, 1, record), -EINVAL);
  assert_int_equal(gyre_poll(loop, op, fds[0], GYRE_EDGE, record), -EINVAL);
  assert_int_equal(gyre_connect(loop, op, fds[0], NULL, 0, record), -EINVAL);
  assert_int_equal(gyre_accept(loop, op, 700, NULL, NULL, record), -EBADF);
  assert_false(gyre_alive(loop));
  assert_ok(gyre_poll(loop, op, fds[0], GYRE_OUT, record));
  assert_int_equal(gyre_shutdown(loop, op, fds[0], SHUT_WR, record), -EBUSY);
  assert_int_equal(result_of(&call), GYRE_OUT);
  discard_both(fds);
}

TEST(immediate_transfers_give_the_result_or_eagain) {
  make_socket_pair(fds);
  char received[7] = "";
  assert_int_equal(gyre_try_recv(loop, fds[0], received, 6, 0), -EAGAIN);
  const struct iovec halves[] = {{text, 2}, {text + 2, 4}};
  ssize_t sent = gyre_try_send(loop, fds[1], halves, 2, 0);
  assert_in_range(sent, 1, 6);
  ssize_t got = gyre_try_recv(loop, fds[0], received, 6, 0);
  assert_in_range(got, 1, sent);
  assert_memory_equal(received, text, (size_t)got);
  assert_int_equal(counters().io_calls, 3);
  discard_both(fds);
}

/* An unread error queue keeps a socket ready for ever, though no transfer can go on. */
TEST(an_unread_error_queue_lets_a_waiting_receive_sleep) {
  struct sockaddr_in address;
  const struct sockaddr_in nobody = unused_address();
  char byte = 0;
  fds[0] = make_udp(&address);
  assert_ok(setsockopt(fds[0], SOL_IP, IP_RECVERR, &(int){1}, sizeof(int)));
  assert_int_equal(sendto(fds[0], "x", 1, 0, (const struct sockaddr *)&nobody, sizeof nobody), 1);
  await_events(fds[0], POLLERR);
  start_recv(&call, fds[0], &byte, 1);
  assert_int_equal(result_of(&call), -ECONNREFUSED);
  start_recv(&call, fds[0], &byte, 1);
  assert_sleeps();
  for (int i = 0; i < 2; i++)
    assert_int_equal(sendto(fds[0], text + i, 1, 0, (struct sockaddr *)&address, sizeof address),
                     1);
  assert_int_equal(result_of(&call), 1);
  assert_int_equal(byte, 'a');
  start_recv(&call, fds[0], &byte, 1);
  assert_int_equal(result_of(&call), 1);
  assert_int_equal(byte, 'b');
  discard(fds[0]);
}

TEST(unread_data_lets_a_receive_of_errors_sleep_and_still_reaches_a_watcher) {
  skip_under_qemu("QEMU drops MSG_ERRQUEUE");
  struct msghdr message = {0};
  struct probe probe = {0};
  make_link(LINK_UDP, fds);
  assert_ok(setsockopt(fds[0], SOL_IP, IP_RECVERR, &(int){1}, sizeof(int)));
  feed(fds, "x");
  assert_ok(gyre_recvmsg(loop, &call.op, fds[0], &message, MSG_ERRQUEUE, record));
  assert_sleeps();
  start_probe(&probe, fds[0], GYRE_IN);
  for (int turn = 0; turn < 3; turn++)
    assert_int_equal(events_of_turn(&probe), GYRE_IN);
  gyre_watcher_stop(loop, &probe.watcher);
  discard(fds[1]);
  assert_int_equal(write(fds[0], "x", 1), 1);
  assert_ok(result_of(&call));
  assert_true(message.msg_flags & MSG_ERRQUEUE);
  discard(fds[0]);
}

/* An unconnected socket polls as writable, however full the receiver of its next datagram is. */
TEST(a_datagram_for_a_full_local_socket_leaves_when_there_is_room) {
  struct sockaddr_un address = {AF_UNIX, "receiver"};
  const struct msghdr message = {.msg_name = &address,
                                 .msg_namelen = sizeof address,
                                 .msg_iov = (struct iovec *)&piece,
                                 .msg_iovlen = 1};
  for (int i = 0; i < 2; i++)
    fds[i] = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  assert_ok(bind(fds[0], (const struct sockaddr *)&address, sizeof address));
  for (int sent = 1; sent > 0;) {
    int filler = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    for (sent = 0; sendmsg(filler, &message, 0) > 0;)
      sent++;
    close(filler);
  }
  assert_ok(gyre_sendmsg(loop, &call.op, fds[1], &message, 0, record));
  turns(5);
  assert_int_equal(call.callbacks, 0);
  drain(fds[0]);
  assert_int_equal(result_of(&call), 6);
  discard_both(fds);
}
