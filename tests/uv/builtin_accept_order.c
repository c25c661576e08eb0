/* A program that connects to itself may count on its listener hearing first, as under epoll. */
#include "libuv.h"

static uv_tcp_t server, client;

static void on_connection(uv_stream_t *listener, int status) {
  assert_ok(status);
  note("connection");
  uv_close((uv_handle_t *)listener, NULL);
}

static void on_connect(uv_connect_t *request, int status) {
  assert_ok(status);
  note("connect");
  uv_close((uv_handle_t *)request->handle, NULL);
}

TEST(the_listener_hears_before_the_client) {
  for (int turns_between = 0; turns_between < 2; turns_between++) {
    struct sockaddr_in address = unused_address();
    uv_connect_t request;
    assert_ok(uv_tcp_init(loop, &server));
    assert_ok(uv_tcp_bind(&server, (struct sockaddr *)&address, 0));
    assert_ok(uv_listen((uv_stream_t *)&server, 8, on_connection));
    if (turns_between)
      uv_run(loop, UV_RUN_NOWAIT);
    assert_ok(uv_tcp_init(loop, &client));
    assert_ok(uv_tcp_connect(&request, &client, (struct sockaddr *)&address, on_connect));
    assert_ok(uv_run(loop, UV_RUN_DEFAULT));
    assert_notes("connection connect");
  }
}
