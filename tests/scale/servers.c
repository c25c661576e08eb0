#include "servers.h"

#include "scale.h"

static struct peer {
  union {
    struct {
      uv_tcp_t tcp;
      uv_write_t write;
    };
    gyre_op op;
  };
  struct peer *next_free;
  int fd;
  struct iovec reply;
  char bytes[MESSAGE_MAX_BYTES];
} * free_peers;

static bool is_erratic;

static uint64_t draw(void) {
  static uint64_t draws;
  return scramble(~++draws);
}

static void give_back(struct peer *peer) {
  peer->next_free = free_peers;
  free_peers = peer;
}

static struct peer *take_peer(void) {
  struct peer *peer = free_peers;
  assert_non_null(peer);
  free_peers = peer->next_free;
  memset(peer, 0, sizeof *peer);
  return peer;
}

static void stock_peers(unsigned count) {
  struct peer *peers = calloc(count, sizeof *peers);
  for (unsigned i = 0; i < count; i++)
    give_back(&peers[i]);
}

static void on_closed(uv_handle_t *handle) {
  give_back((struct peer *)handle);
}

static void give_buffer(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
  (void)suggested;
  unsigned size = is_erratic ? erratic_size(draw(), MESSAGE_MAX_BYTES) : MESSAGE_MAX_BYTES;
  *buffer = uv_buf_init(((struct peer *)handle)->bytes, size);
}

static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer);

static void on_written(uv_write_t *write, int status) {
  if (status < 0)
    uv_close((uv_handle_t *)write->handle, on_closed);
  else
    assert_ok(uv_read_start(write->handle, give_buffer, on_read));
}

static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer) {
  if (count < 0)
    uv_close((uv_handle_t *)stream, on_closed);
  if (count <= 0)
    return;
  uv_buf_t reply = uv_buf_init(buffer->base, (unsigned)count);
  int sent = is_erratic && draw() % STOP_ONE_IN ? uv_try_write(stream, &reply, 1) : 0;
  if (sent == count)
    return;
  if (sent > 0)
    reply = uv_buf_init(buffer->base + sent, (unsigned)(count - sent));
  assert_ok(uv_read_stop(stream));
  assert_ok(uv_write(&((struct peer *)stream)->write, stream, &reply, 1, on_written));
}

static void on_connection(uv_stream_t *server, int status) {
  struct peer *peer = take_peer();
  assert_ok(status);
  assert_ok(uv_tcp_init(server->loop, &peer->tcp));
  assert_ok(uv_accept(server, (uv_stream_t *)&peer->tcp));
  assert_ok(uv_tcp_nodelay(&peer->tcp, 1));
  assert_ok(uv_read_start((uv_stream_t *)&peer->tcp, give_buffer, on_read));
}

void serve_with_libuv(int listener, unsigned fds_max) {
  static uv_tcp_t server;
  stock_peers(fds_max);
  assert_ok(uv_tcp_init(uv_default_loop(), &server));
  assert_ok(uv_tcp_open(&server, listener));
  assert_ok(uv_listen((uv_stream_t *)&server, SOMAXCONN, on_connection));
  uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}

void serve_erratically(int listener, unsigned fds_max) {
  is_erratic = true;
  serve_with_libuv(listener, fds_max);
}

static int native_listener;

static void on_op_closed(gyre_loop *core, gyre_op *op, ssize_t result) {
  (void)core;
  assert_ok(result);
  give_back((struct peer *)op);
}

static void on_received(gyre_loop *core, gyre_op *op, ssize_t result);

static void on_sent(gyre_loop *core, gyre_op *op, ssize_t result) {
  struct peer *peer = (struct peer *)op;
  assert_ok(result < 0
                ? gyre_close(core, op, peer->fd, on_op_closed)
                : gyre_recv(core, op, peer->fd, peer->bytes, MESSAGE_MAX_BYTES, 0, on_received));
}

static void on_received(gyre_loop *core, gyre_op *op, ssize_t result) {
  struct peer *peer = (struct peer *)op;
  peer->reply = (struct iovec){peer->bytes, (size_t)result};
  assert_ok(result <= 0 ? gyre_close(core, op, peer->fd, on_op_closed)
                        : gyre_send(core, op, peer->fd, &peer->reply, 1, on_sent));
}

static void on_accepted(gyre_loop *core, gyre_op *op, ssize_t result) {
  struct peer *peer = take_peer();
  assert_true(result >= 0);
  peer->fd = (int)result;
  on_sent(core, &peer->op, 0);
  assert_ok(gyre_accept(core, op, native_listener, NULL, NULL, on_accepted));
}

void serve_natively(int listener, unsigned fds_max) {
  static gyre_op accepts[16];
  gyre_loop *core;
  stock_peers(fds_max);
  native_listener = listener;
  assert_ok(gyre_loop_create(NULL, &core));
  assert_backend(gyre_loop_backend(core));
  for (size_t i = 0; i < COUNT_OF(accepts); i++)
    assert_ok(gyre_accept(core, &accepts[i], listener, NULL, NULL, on_accepted));
  gyre_run(core, GYRE_RUN_DEFAULT);
}
