/* When a UDP handle counts as active, and which callbacks follow a stop or a close. */
#include "ends.h"

static struct end end;
static uv_udp_send_t sends[2];
static bool stops;

static void send_datagram(uv_udp_send_t *request) {
  static char byte;
  assert_ok(uv_udp_send(request, &end.as.udp, &(uv_buf_t){&byte, 1}, 1, NULL, NULL));
}

TEST(stopping_leaves_a_handle_active_only_while_a_send_has_not_left) {
  open_reader(&end, OVER_UDP);
  send_datagram(&sends[0]);
  assert_ok(uv_udp_recv_stop(&end.as.udp));
  assert_false(uv_is_active(&end.as.handle));
  send_datagram(&sends[1]);
  assert_ok(uv_udp_recv_stop(&end.as.udp));
  assert_true(uv_is_active(&end.as.handle));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_int_equal(drain(end.peer), 2);
  close(end.peer);
}

static void give_batch(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
  static char bytes[4 << 16];
  (void)handle, (void)suggested;
  *buffer = uv_buf_init(bytes, sizeof bytes);
}

static void close_at_once(uv_udp_t *udp, ssize_t count, const uv_buf_t *buffer,
                          const struct sockaddr *sender, unsigned flags) {
  (void)count, (void)buffer, (void)sender;
  note(flags & UV_UDP_MMSG_FREE ? "free" : "chunk");
  if (stops)
    uv_udp_recv_stop(udp);
  if (!uv_is_closing((uv_handle_t *)udp))
    uv_close((uv_handle_t *)udp, NULL);
}

TEST(a_batch_outlasts_a_close_but_not_a_stop) {
  for (int round = 0; round < 2; round++) {
    int fds[2];
    stops = round;
    make_pair(OVER_UDP, false, fds);
    assert_ok(uv_udp_init_ex(loop, &end.as.udp, UV_UDP_RECVMMSG));
    assert_ok(uv_udp_open(&end.as.udp, fds[0]));
    assert_ok(uv_udp_recv_start(&end.as.udp, give_batch, close_at_once));
    send_byte(fds[1]);
    send_byte(fds[1]);
    assert_ok(uv_run(loop, UV_RUN_DEFAULT));
    assert_notes(stops ? "chunk" : "chunk chunk free");
    close(fds[1]);
  }
}
