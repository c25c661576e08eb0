/* Sockets whose readiness misleads: an operation neither spins nor waits for ever. */
#include "tools.h"

#include <sys/un.h>

static const struct sockaddr_un address = {AF_UNIX, "socket"};
static char byte;
static struct iovec piece = {&byte, 1};
static struct call call;

static int make_local(int type, bool is_bound) {
  int fd = socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (is_bound)
    assert_ok(bind(fd, (const struct sockaddr *)&address, sizeof address));
  return fd;
}

TEST(an_unconnected_local_send_rests_while_its_receiver_is_full) {
  const int fds[2] = {make_local(SOCK_DGRAM, true), make_local(SOCK_DGRAM, false)};
  const struct msghdr message = {(void *)&address, sizeof address, &piece, 1};
  size_t waiting = 0;
  while (sendmsg(fds[1], &message, 0) == 1)
    waiting++;
  assert_ok(gyre_sendmsg(loop, &call.op, fds[1], &message, 0, record));
  turns(3);
  assert_ok(gyre_cancel(loop, &call.op));
  assert_int_equal(result_of(&call), -ECANCELED);
  assert_ok(gyre_sendmsg(loop, &call.op, fds[1], &message, 0, record));
  assert_sleeps();
  assert_int_equal(drain(fds[0]), waiting);
  assert_int_equal(result_of(&call), 1);
  assert_int_equal(drain(fds[0]), 1);
  discard_both(fds);
}

/* `shuts_first` says whether the shutdown precedes the operation. */
static void in_each_order(void (*check)(bool shuts_first)) {
  check(true);
  check(false);
  use_loop_with((gyre_options){.settings = "pin_ports"});
  check(true);
  check(false);
}

static ssize_t result_after_shutdown(int fd, bool shuts_first) {
  turns(shuts_first ? 0 : 3);
  assert_ok(shutdown(fd, SHUT_RD));
  return result_of(&call);
}

static void check_receives(bool shuts_first) {
  for (int local = 0; local < 2; local++) {
    int fds[2];
    struct msghdr message = {.msg_iov = &piece, .msg_iovlen = 1};
    if (local)
      assert_ok(socketpair(AF_UNIX, SOCK_DGRAM, 0, fds));
    else
      make_link(LINK_UDP, fds);
    start_recv(&call, fds[0], &byte, 1);
    assert_int_equal(result_after_shutdown(fds[0], shuts_first), 0);
    assert_ok(gyre_recvmsg(loop, &call.op, fds[0], &message, 0, record));
    assert_int_equal(result_of(&call), 0);
    discard_both(fds);
  }
}

TEST(a_datagram_receive_ends_when_its_socket_is_shut_down) {
  in_each_order(check_receives);
}

static void check_accept(bool shuts_first) {
  int fd = make_local(SOCK_STREAM, true);
  assert_ok(listen(fd, 1));
  assert_ok(gyre_accept(loop, &call.op, fd, NULL, NULL, record));
  assert_int_equal(result_after_shutdown(fd, shuts_first), -EINVAL);
  discard(fd);
  assert_ok(unlink(address.sun_path));
}

TEST(a_local_accept_ends_when_its_listener_is_shut_down) {
  in_each_order(check_accept);
}

TEST(a_datagram_that_came_before_the_shutdown_is_received) {
  int fds[2];
  make_link(LINK_UDP, fds);
  start_recv(&call, fds[0], &byte, 1);
  turns(3);
  feed(fds, "x");
  assert_int_equal(result_after_shutdown(fds[0], true), 1);
  discard_both(fds);
}
