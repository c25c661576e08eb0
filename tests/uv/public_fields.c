/* Programs read fields of libuv's structs, and some write them. */
#include "libuv.h"

TEST(raising_active_handles_keeps_the_loop_alive) {
  loop->active_handles++;
  assert_true(uv_loop_alive(loop));
  assert_true(uv_run(loop, UV_RUN_NOWAIT));
  assert_int_equal(uv_backend_timeout(loop), -1);
  loop->active_handles--;
  assert_int_equal(uv_backend_timeout(loop), 0);
  assert_false(uv_loop_alive(loop));
}

static void on_timer(uv_timer_t *timer) {
  (void)timer;
  note("timer");
}

TEST(lowering_active_handles_lets_the_loop_end) {
  static uv_timer_t timer;
  assert_ok(uv_timer_init(loop, &timer));
  assert_ok(uv_timer_start(&timer, on_timer, 30000, 0));
  assert_int_equal(loop->active_handles--, 1);
  assert_false(uv_run(loop, UV_RUN_DEFAULT));
  loop->active_handles++;
  assert_true(uv_loop_alive(loop));
  assert_notes("");
}

TEST(between_runs_the_stop_flag_decides) {
  static uv_timer_t timer;
  assert_ok(uv_timer_init(loop, &timer));
  assert_ok(uv_timer_start(&timer, on_timer, 1, 0));
  loop->stop_flag = 1;
  assert_int_equal(uv_backend_timeout(loop), 0);
  assert_true(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("");
  uv_stop(loop);
  loop->stop_flag = 0;
  assert_false(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("timer");
}

TEST(a_timer_shows_its_repeat) {
  static uv_timer_t timer;
  assert_ok(uv_timer_init(loop, &timer));
  assert_ok(uv_timer_start(&timer, on_timer, 30000, 7));
  assert_int_equal(timer.repeat, 7);
}

static char words[] = "hello";
static const uv_buf_t pieces[] = {{words, 2}, {words + 2, 3}};

static void note_pieces(const uv_buf_t *in_use, const uv_buf_t *kept) {
  assert_null(in_use);
  for (size_t i = 0; i < COUNT_OF(pieces); i++)
    note("%td+%zu", kept[i].base - words, kept[i].len);
}

static void on_sent(uv_udp_send_t *request, int status) {
  assert_ok(status);
  assert_int_equal(request->nbufs, 2);
  note_pieces(request->bufs, request->bufsml);
}

TEST(a_send_callback_finds_its_buffers_in_the_request) {
  static uv_udp_t udp;
  uv_udp_send_t request;
  struct sockaddr_in self;
  assert_ok(uv_ip4_addr("127.0.0.1", 0, &self));
  assert_ok(uv_udp_init(loop, &udp));
  assert_ok(uv_udp_bind(&udp, (struct sockaddr *)&self, 0));
  assert_ok(uv_udp_getsockname(&udp, (struct sockaddr *)&self, &(int){sizeof self}));
  assert_ok(uv_udp_send(&request, &udp, pieces, 2, (struct sockaddr *)&self, on_sent));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("0+2 2+3");
}

static void on_written(uv_write_t *request, int status) {
  assert_ok(status);
  assert_int_equal(request->nbufs, 2);
  note_pieces(request->bufs, request->bufsml);
}

static void on_transferred(uv_fs_t *request) {
  assert_int_equal(request->result, 5);
  assert_int_equal(request->nbufs, 0);
  uv_fs_req_cleanup(request);
  note_pieces(request->bufs, request->bufsml);
}

TEST(a_write_uses_up_its_buffers_and_a_file_request_keeps_them) {
  static uv_pipe_t pipe;
  uv_write_t write;
  uv_fs_t transfer;
  int fds[2];
  make_socket_pair(fds);
  assert_ok(uv_pipe_init(loop, &pipe, 0));
  assert_ok(uv_pipe_open(&pipe, fds[0]));
  assert_ok(uv_write(&write, (uv_stream_t *)&pipe, pieces, 2, on_written));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("2+0 5+0");
  assert_ok(uv_fs_read(loop, &transfer, fds[1], pieces, 2, -1, on_transferred));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_ok(uv_fs_write(loop, &transfer, fds[1], pieces, 2, -1, on_transferred));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("0+2 2+3 0+2 2+3");
  close(fds[1]);
}
