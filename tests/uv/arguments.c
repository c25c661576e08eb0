/* Arguments past the edges of their ranges, on streams and UDP handles. */
#include "ends.h"

#include <pty.h>
#include <stdlib.h>

static struct end end;
static uv_write_t request;
static char bytes[] = "abc";
static const uv_buf_t three = {bytes, 3};

TEST(a_write_takes_up_to_2_to_the_20_buffers) {
  since_libuv(52);
  const unsigned most = 1 << 20;
  const unsigned wrong[] = {0, most + 1, INT32_MAX, (unsigned)-42};
  uv_buf_t *buffers = calloc(most, sizeof *buffers);
  buffers[0] = three;
  EACH_STREAM (medium) {
    open_end(&end, medium, true);
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
      assert_int_equal(uv_try_write(&end.as.stream, buffers, wrong[i]), UV_EINVAL);
      assert_int_equal(uv_write(&request, &end.as.stream, buffers, wrong[i], NULL), UV_EINVAL);
    }
    assert_false(uv_loop_alive(loop));
    assert_in_range(uv_try_write(&end.as.stream, buffers, most), 1, 3);
    close_end(&end);
  }
  free(buffers);
}

TEST(a_negative_length_sends_nothing) {
  since_libuv(52);
  const uv_buf_t negative = {bytes, (size_t)-1};
  open_end(&end, OVER_LOCAL_SOCKET, true);
  assert_int_equal(uv_try_write(&end.as.stream, &negative, 1), UV_EFAULT);
  assert_int_equal(drain(end.peer), 0);
  close_end(&end);
  open_end(&end, OVER_UDP, true);
  assert_int_equal(uv_udp_try_send(&end.as.udp, &negative, 1, NULL), UV_EINVAL);
  close_end(&end);
}

TEST(only_sockets_and_pipes_can_be_sent) {
  since_libuv(52);
  static uv_pipe_t ipc;
  static uv_tty_t tty;
  static uv_poll_t poller;
  static uv_timer_t timer;
  int master, slave, fds[2];
  assert_ok(openpty(&master, &slave, NULL, NULL, NULL));
  make_socket_pair(fds);
  assert_ok(uv_pipe_init(loop, &ipc, 1));
  assert_ok(uv_pipe_open(&ipc, fds[0]));
  assert_ok(uv_tty_init(loop, &tty, slave, 0));
  assert_ok(uv_poll_init(loop, &poller, fds[1]));
  assert_ok(uv_timer_init(loop, &timer));
  void *const others[] = {&tty, &poller, &timer};
  for (size_t i = 0; i < COUNT_OF(others); i++) {
    assert_int_equal(uv_write2(&request, (uv_stream_t *)&ipc, &three, 1, others[i], NULL),
                     UV_EBADF);
    assert_int_equal(uv_try_write2((uv_stream_t *)&ipc, &three, 1, others[i]), UV_EBADF);
  }
  assert_int_equal(drain(fds[1]), 0);
  close_and_wait(&poller);
  close_and_wait(&tty);
  close(fds[1]);
  close(slave);
  close(master);
}

TEST(udp_options_have_ranges) {
  since_libuv(52);
  int (*const setters[])(uv_udp_t *, int) = {uv_udp_set_ttl, uv_udp_set_multicast_ttl,
                                             uv_udp_set_multicast_loop};
  open_end(&end, OVER_UDP, true);
  for (size_t i = 0; i < COUNT_OF(setters); i++) {
    assert_int_equal(setters[i](&end.as.udp, -1), UV_EINVAL);
    assert_int_equal(setters[i](&end.as.udp, 0), i == 0 ? UV_EINVAL : 0);
    assert_ok(setters[i](&end.as.udp, 255));
    assert_int_equal(setters[i](&end.as.udp, 256), UV_EINVAL);
  }
  close_end(&end);
}

static void note_send(uv_udp_send_t *send, int status) {
  (void)send;
  note("send:%d", status);
}

TEST(no_buffers_make_an_empty_datagram_unless_it_is_a_try) {
  since_libuv(52);
  static uv_udp_send_t send;
  open_end(&end, OVER_UDP, true);
  assert_int_equal(uv_udp_try_send(&end.as.udp, &three, 0, NULL), UV_EINVAL);
  assert_ok(uv_udp_send(&send, &end.as.udp, &three, 0, NULL, note_send));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("send:0");
  assert_int_equal(recv(end.peer, &(char){0}, 1, MSG_DONTWAIT), 0);
  close_end(&end);
}

static void fail_to_receive(uv_udp_t *udp, ssize_t count, const uv_buf_t *buffer,
                            const struct sockaddr *sender, unsigned flags) {
  (void)udp, (void)count, (void)buffer, (void)sender, (void)flags;
  fail();
}

TEST(a_handle_of_another_type_cannot_receive_datagrams) {
  open_end(&end, OVER_TCP, true);
  assert_int_equal(uv_udp_recv_start(&end.as.udp, give_buffer, fail_to_receive), UV_EINVAL);
  assert_int_equal(uv_udp_recv_stop(&end.as.udp), UV_EINVAL);
  close_end(&end);
}
