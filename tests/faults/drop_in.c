#include "drop_in.h"

#include <gyre/uv.h>

uv_loop_t *loop;
char received[sizeof payload + 1];
size_t received_size;
int ends_seen;
void (*after_closing)(void);

void open_loop(void) {
  assert_ok(uv_replace_allocator(faulty_malloc, faulty_realloc, faulty_calloc, counted_free));
  loop = uv_default_loop();
  assert_backend(gyre_uv_backend(loop));
}

bool turn_loop(void) {
  return uv_loop_alive(loop) && uv_run(loop, UV_RUN_ONCE) >= 0;
}

static void on_closed(uv_handle_t *handle) {
  finished(&handle->type, 0);
}

static void close_handle(uv_handle_t *handle, void *unused) {
  (void)unused;
  if (!uv_is_closing(handle)) {
    owe(&handle->type);
    uv_close(handle, on_closed);
  }
}

void close_loop(void) {
  uv_walk(loop, close_handle, NULL);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  if (after_closing)
    after_closing();
  assert_ok(uv_loop_close(loop));
  uv_library_shutdown();
}

static void on_alloc(uv_handle_t *handle, size_t size, uv_buf_t *buffer) {
  (void)size;
  owe(&handle->loop);
  *buffer = uv_buf_init(received + received_size, (unsigned)(sizeof received - received_size));
}

static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer) {
  (void)buffer;
  finished(&stream->loop, count == UV_EOF ? 0 : count);
  ends_seen += count == UV_EOF;
  received_size += count > 0 ? (size_t)count : 0;
}

void start_reading(uv_stream_t *stream) {
  must(uv_read_start(stream, on_alloc, on_read));
}

static void on_written(uv_write_t *request, int status) {
  finished(request, status);
}

static void on_shut_down(uv_shutdown_t *request, int status) {
  finished(request, status);
}

void send_payload(uv_stream_t *stream, uv_stream_t *send_handle) {
  enum { PIECES = 6, PIECE = sizeof payload / PIECES };
  static uv_write_t writes[2];
  static uv_shutdown_t shutdown;
  uv_buf_t pieces[PIECES];
  for (size_t i = 0; i < PIECES; i++)
    pieces[i] = uv_buf_init(payload + i * PIECE, PIECE);
  started(&writes[0], uv_write2(&writes[0], stream, pieces, PIECES - 1, send_handle, on_written));
  started(&writes[1], uv_write(&writes[1], stream, &pieces[PIECES - 1], 1, on_written));
  started(&shutdown, uv_shutdown(&shutdown, stream, on_shut_down));
}

void expect_payload(void) {
  settle();
  AWAIT(ends_seen > 0);
  assert_int_equal(ends_seen, 1);
  assert_int_equal(received_size, sizeof payload);
  assert_memory_equal(received, payload, sizeof payload);
}
