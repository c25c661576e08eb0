/* Datagrams that are queued on one socket leave together, and each has a result of its own. */
#include "tools.h"

#include <poll.h>

enum { COUNT = 150, TOO_LARGE = 70000 };

static struct call calls[COUNT];
static struct iovec pieces[COUNT];
static struct msghdr messages[COUNT];
static char source[COUNT + TOO_LARGE];
static int fds[2];
static struct sockaddr_in address;

static size_t size_of(size_t number) {
  return number % 7;
}

/* Sends and messages alternate in runs. */
static void queue(size_t number, size_t size) {
  source[number] = (char)number;
  calls[number] = (struct call){0};
  pieces[number] = (struct iovec){source + number, size};
  messages[number] = (struct msghdr){.msg_iov = &pieces[number], .msg_iovlen = 1};
  gyre_op *op = &calls[number].op;
  assert_ok(number / 5 % 2 ? gyre_sendmsg(loop, op, fds[1], &messages[number], 0, record)
                           : gyre_send(loop, op, fds[1], &pieces[number], 1, record));
}

static void expect(size_t number) {
  char bytes[8];
  assert_int_equal(result_of(&calls[number]), size_of(number));
  await_events(fds[0], POLLIN);
  assert_int_equal(recv(fds[0], bytes, sizeof bytes, 0), size_of(number));
  assert_memory_equal(bytes, source + number, size_of(number));
}

static void end(void) {
  assert_false(is_readable(fds[0]));
  discard_both(fds);
}

/* The sender has no peer, so each datagram names the receiver. */
static void make_unconnected(void) {
  fds[1] = make_udp(&address);
  fds[0] = make_udp(&address);
}

static void queue_addressed(size_t number, size_t size) {
  source[number] = (char)number;
  calls[number] = (struct call){0};
  pieces[number] = (struct iovec){source + number, size};
  messages[number] = (struct msghdr){&address, sizeof address, &pieces[number], 1};
  assert_ok(gyre_sendmsg(loop, &calls[number].op, fds[1], &messages[number], 0, record));
}

TEST(queued_datagrams_leave_in_order_with_few_syscalls) {
  make_unconnected();
  for (size_t i = 0; i < COUNT; i++)
    queue_addressed(i, size_of(i));
  run();
  assert_in_range(counters().io_calls + counters().submissions, 1, COUNT / 10);
  for (size_t i = 0; i < COUNT; i++)
    expect(i);
  end();
}

TEST(queued_datagrams_of_a_connected_socket_leave_in_one_turn) {
  make_link(LINK_UDP, fds);
  for (size_t i = 0; i < COUNT; i++)
    queue(i, size_of(i));
  turns(1);
  assert_int_equal(counters().io_calls, COUNT);
  for (size_t i = 0; i < COUNT; i++)
    expect(i);
  end();
}

TEST(each_datagram_that_is_too_large_fails_alone) {
  for (size_t period = 2; period < COUNT; period *= 4) {
    make_unconnected();
    for (size_t i = 0; i < COUNT; i++)
      queue_addressed(i, i % period ? size_of(i) : TOO_LARGE);
    for (size_t i = 0; i < COUNT; i++)
      if (i % period)
        expect(i);
      else
        assert_int_equal(result_of(&calls[i]), -EMSGSIZE);
    end();
  }
}

/* On loopback, each datagram that leaves makes the next send fail. */
static void assert_every_refusal_is_reported(void (*queue_one)(size_t number, size_t size)) {
  close(fds[0]);
  for (size_t i = 0; i < COUNT; i++)
    queue_one(i, 1);
  for (size_t i = 0; i < COUNT; i++)
    assert_int_equal(result_of(&calls[i]), i % 2 ? -ECONNREFUSED : 1);
  discard(fds[1]);
}

TEST(a_closed_port_is_reported) {
  make_link(LINK_UDP, fds);
  assert_every_refusal_is_reported(queue);
  make_unconnected();
  assert_ok(setsockopt(fds[1], IPPROTO_IP, IP_RECVERR, &(int){1}, sizeof(int)));
  assert_every_refusal_is_reported(queue_addressed);
}

static void fill_local_receiver(void) {
  assert_ok(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds));
  assert_ok(setsockopt(fds[1], SOL_SOCKET, SO_SNDBUF, &(int){1}, sizeof(int)));
  for (size_t i = 0; i < COUNT; i++)
    queue(i, size_of(i));
  assert_sleeps();
  assert_int_equal(calls[COUNT / 2].callbacks, 0);
}

TEST(queued_datagrams_wait_for_a_full_local_receiver) {
  fill_local_receiver();
  for (size_t i = 0; i < COUNT; i++)
    expect(i);
  end();
}

TEST(datagrams_that_are_cancelled_while_they_wait_never_leave) {
  fill_local_receiver();
  size_t first_waiting = 0;
  while (calls[first_waiting].callbacks > 0)
    first_waiting++;
  for (size_t i = first_waiting; i < COUNT; i += 3)
    assert_ok(gyre_cancel(loop, &calls[i].op));
  for (size_t i = 0; i < COUNT; i++)
    if (i >= first_waiting && (i - first_waiting) % 3 == 0)
      assert_int_equal(result_of(&calls[i]), -ECANCELED);
    else
      expect(i);
  end();
}
