/* GYRE_WRITE_BEHIND, when the kernel refuses bytes that were reported as sent. */
#include "tools.h"

#include <netinet/tcp.h>
#include <poll.h>

static int fds[2];
static size_t before_held;

static void send_text(char *text) {
  const struct iovec piece = {text, strlen(text)};
  assert_int_equal(gyre_try_send(loop, fds[1], &piece, 1, 0), piece.iov_len);
}

static void get_refused(gyre_loop *unused UNUSED, gyre_hook *hook UNUSED) {
  for (before_held = 0; before_held < 4; before_held++)
    send_text((char[]){"x"});
  assert_ok(gyre_flush_sends(loop, fds[1]));
  before_held += choke(fds[1]);
  send_text((char[]){"held"});
  assert_int_equal(gyre_flush_sends(loop, fds[1]), -EAGAIN);
}

static void begin(void) {
  static gyre_hook hook;
  make_link(LINK_TCP, fds);
  assert_ok(gyre_buffer_socket(loop, fds[1], GYRE_WRITE_BEHIND));
  gyre_defer(loop, &hook, get_refused);
  run();
}

static void expect_ending(const char *text) {
  static char bytes[4 << 20];
  struct call call = {0};
  assert_true(before_held + strlen(text) < sizeof bytes);
  size_t size = 0;
  for (ssize_t count = 1; count > 0; size += (size_t)count) {
    start_recv(&call, fds[0], bytes + size, sizeof bytes - size);
    assert_true((count = result_of(&call)) >= 0);
  }
  assert_int_equal(size, before_held + strlen(text));
  assert_memory_equal(bytes + before_held, text, strlen(text));
}

TEST(a_later_send_is_refused_too) {
  begin();
  assert_int_equal(gyre_try_send(loop, fds[1], &(struct iovec){fds, 1}, 1, 0), -EAGAIN);
  assert_sleeps();
  discard(fds[1]);
  expect_ending("held");
  discard(fds[0]);
}

TEST(operations_wait_behind_them) {
  for (int sends = 0; sends < 2; sends++) {
    struct call send = {0}, shutdown = {0};
    const struct iovec piece = {(char[]){"next"}, 4};
    begin();
    if (sends)
      assert_ok(gyre_send(loop, &send.op, fds[1], &piece, 1, record));
    assert_ok(gyre_shutdown(loop, &shutdown.op, fds[1], SHUT_WR, record));
    assert_sleeps();
    expect_ending(sends ? "heldnext" : "held");
    assert_ok(result_of(&shutdown));
    assert_int_equal(send.result, sends ? 4 : 0);
    discard_both(fds);
  }
}

TEST(a_reset_ends_their_wait_and_is_reported_once) {
  const struct iovec piece = {fds, 1};
  begin();
  close(fds[0]);
  await_events(fds[1], POLLHUP);
  assert_ok(gyre_flush_sends(loop, fds[1]));
  assert_int_equal(gyre_try_send(loop, fds[1], &piece, 1, 0), -ECONNRESET);
  assert_int_equal(gyre_try_send(loop, fds[1], &piece, 1, 0), -EPIPE);
  discard(fds[1]);
}

static void meet_low_water_mark(gyre_loop *unused UNUSED, gyre_hook *hook UNUSED) {
  for (before_held = 0; before_held < 4; before_held++)
    send_text((char[]){"x"});
  assert_ok(gyre_flush_sends(loop, fds[1]));
  before_held += fill_socket(fds[1]);
  assert_ok(setsockopt(fds[1], IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){1}, sizeof(int)));
  assert_ok(setsockopt(fds[1], SOL_SOCKET, SO_SNDBUF, &(int){1 << 20}, sizeof(int)));
  send_text((char[]){"held"});
  assert_int_equal(gyre_flush_sends(loop, fds[1]), -EAGAIN);
}

TEST(the_low_water_mark_loses_no_byte_when_the_loop_ends) {
  gyre_hook hook = {0};
  make_link(LINK_TCP, fds);
  assert_ok(setsockopt(fds[1], SOL_SOCKET, SO_SNDBUF, &(int){32768}, sizeof(int)));
  assert_ok(gyre_buffer_socket(loop, fds[1], GYRE_WRITE_BEHIND));
  gyre_defer(loop, &hook, meet_low_water_mark);
  run();
  discard(fds[1]);
  use_loop_with((gyre_options){0});
  expect_ending("held");
  discard(fds[0]);
}

TEST(bad_arguments_are_refused) {
  assert_int_equal(gyre_buffer_socket(loop, -1, GYRE_WRITE_BEHIND), -EBADF);
  assert_int_equal(gyre_buffer_socket(loop, 0, GYRE_WRITE_BEHIND << 1), -EINVAL);
  assert_ok(gyre_flush_sends(loop, -1));
}
