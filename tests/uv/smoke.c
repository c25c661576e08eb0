/* One TCP path from end to end: listen, connect, echo, close, bind again. */
#include "libuv.h"

static uv_tcp_t server, client, peer;
static char bytes[64];

static void give_buffer(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
  (void)handle, (void)suggested;
  *buffer = uv_buf_init(bytes, sizeof bytes);
}

static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer) {
  if (count > 0)
    note("%.*s", (int)count, buffer->base);
  if (count < 0) {
    note("end%zd", count);
    uv_close((uv_handle_t *)stream, NULL);
    uv_close((uv_handle_t *)&server, NULL);
  }
}

static void on_connection(uv_stream_t *listener, int status) {
  assert_ok(status);
  assert_ok(uv_tcp_init(loop, &peer));
  assert_ok(uv_accept(listener, (uv_stream_t *)&peer));
  assert_ok(uv_read_start((uv_stream_t *)&peer, give_buffer, on_read));
}

static void on_written(uv_write_t *request, int status) {
  assert_ok(status);
  uv_close((uv_handle_t *)request->handle, NULL);
}

static void on_connect(uv_connect_t *request, int status) {
  static uv_write_t write;
  static char text[] = "x";
  assert_ok(status);
  uv_buf_t buffer = uv_buf_init(text, 1);
  assert_ok(uv_write(&write, request->handle, &buffer, 1, on_written));
}

TEST(tcp_serves_closes_and_binds_again) {
  struct sockaddr_in address = unused_address();
  for (int round = 0; round < 2; round++) {
    uv_connect_t request;
    assert_ok(uv_tcp_init(loop, &server));
    assert_ok(uv_tcp_bind(&server, (struct sockaddr *)&address, 0));
    assert_ok(uv_listen((uv_stream_t *)&server, 8, on_connection));
    assert_ok(uv_tcp_init(loop, &client));
    assert_ok(uv_tcp_connect(&request, &client, (struct sockaddr *)&address, on_connect));
    assert_ok(uv_run(loop, UV_RUN_DEFAULT));
    assert_notes("x end-4095");
  }
}
