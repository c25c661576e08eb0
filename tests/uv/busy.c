#include "busy.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/ioctl.h>

enum { PERIOD = 251, BUSY_ROUNDS = 8, PATIENCE_MS = 10000 };

void use_settings(const char *settings) {
  const char *outer = getenv("GYRE_OPTIONS");
  char before[256], both[512];
  snprintf(before, sizeof before, "%s", outer ? outer : "");
  snprintf(both, sizeof both, "%s%s%s", before, *before && *settings ? "," : "", settings);
  assert_ok(uv_loop_close(loop));
  assert_ok(setenv("GYRE_OPTIONS", both, 1));
  assert_ok(uv_loop_init(loop));
  assert_ok(setenv("GYRE_OPTIONS", before, 1));
}

char *pattern_at(size_t position) {
  static char pattern[PERIOD + LARGE];
  if (pattern[1] == 0)
    for (size_t i = 0; i < sizeof pattern; i++)
      pattern[i] = (char)(i % PERIOD);
  return pattern + position % PERIOD;
}

static void check_bytes(size_t *position, const char *bytes, ssize_t count) {
  assert_in_range(count, 0, LARGE);
  assert_ok(memcmp(bytes, pattern_at(*position), (size_t)count));
  *position += (size_t)count;
}

static void on_connect(uv_connect_t *request, int status) {
  assert_ok(status);
  request->data = NULL;
}

void open_connection(struct connection *connection) {
  struct sockaddr_in address;
  int listener = make_listener(&address);
  *connection = (struct connection){0};
  assert_ok(uv_tcp_init(loop, &connection->as.tcp));
  connection->fd = dup(listener);
  close(connection->fd); /* the next socket gets this number */
  assert_ok(uv_tcp_nodelay(&connection->as.tcp, 1));
  uv_connect_t request = {.data = connection};
  assert_ok(uv_tcp_connect(&request, &connection->as.tcp, (struct sockaddr *)&address, on_connect));
  RUN_UNTIL(!request.data);
  assert_int_equal(events_of(listener, POLLIN, PATIENCE_MS), POLLIN);
  connection->peer = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
  assert_ok(setsockopt(connection->peer, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
  close(listener);
}

void close_connection(struct connection *connection) {
  if (connection->peer >= 0)
    close(connection->peer);
  close_and_wait(connection);
}

void reset_peer(struct connection *connection) {
  const struct linger at_once = {.l_onoff = 1};
  assert_ok(setsockopt(connection->peer, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once));
  close(connection->peer);
  connection->peer = -1;
  assert_true(events_of(connection->fd, 0, PATIENCE_MS) & POLLHUP);
}

static void on_alloc(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
  static char bytes[LARGE];
  (void)suggested;
  size_t size = ((struct connection *)handle)->buffer_size;
  *buffer = uv_buf_init(bytes, size ? (unsigned)size : sizeof bytes);
}

static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer) {
  struct connection *connection = (struct connection *)stream;
  assert_ok(connection->status);
  if (count < 0)
    connection->status = (int)count;
  if (count <= 0)
    return;
  check_bytes(&connection->received, buffer->base, count);
  assert_true(connection->received <= connection->fed);
  if (connection->after_read)
    connection->after_read(connection);
}

void start_reading(struct connection *connection) {
  assert_ok(uv_read_start(&connection->as.stream, on_alloc, on_read));
}

void stop_reading(struct connection *connection) {
  assert_ok(uv_read_stop(&connection->as.stream));
}

void feed(struct connection *connection, size_t size) {
  assert_int_equal(write(connection->peer, pattern_at(connection->fed), size), size);
  connection->fed += size;
  assert_true(events_of(connection->fd, POLLIN, PATIENCE_MS) & POLLIN);
}

void receive_what_was_fed(struct connection *connection) {
  RUN_UNTIL(connection->received == connection->fed || connection->status);
  assert_int_equal(connection->received, connection->fed);
}

void make_busy(struct connection *connection) {
  for (int i = 0; i < BUSY_ROUNDS; i++) {
    feed(connection, SMALL);
    receive_what_was_fed(connection);
  }
}

void open_busy_reader(struct connection *connection) {
  open_connection(connection);
  start_reading(connection);
  make_busy(connection);
}

size_t unread_in_kernel(const struct connection *connection) {
  int count = 0;
  assert_ok(ioctl(connection->fd, FIONREAD, &count));
  return (size_t)count;
}

void receive_from_fd(struct connection *connection) {
  static char bytes[LARGE];
  while (connection->received < connection->fed) {
    assert_true(events_of(connection->fd, POLLIN, PATIENCE_MS) & POLLIN);
    check_bytes(&connection->received, bytes, read(connection->fd, bytes, sizeof bytes));
  }
}

void write_now(struct connection *connection, size_t size) {
  for (size_t end = connection->written + size; connection->written < end;) {
    uv_buf_t buffer =
        uv_buf_init(pattern_at(connection->written), (unsigned)(end - connection->written));
    int count = uv_try_write(&connection->as.stream, &buffer, 1);
    assert_in_range(count, 1, buffer.len);
    connection->written += (size_t)count;
  }
}

void write_burst(struct connection *connection) {
  for (int i = 0; i < BUSY_ROUNDS; i++)
    write_now(connection, SMALL);
}

void collect(struct connection *connection) {
  static char bytes[LARGE];
  ssize_t count;
  while ((count = read(connection->peer, bytes, sizeof bytes)) > 0)
    check_bytes(&connection->collected, bytes, count);
  if (!connection->peer_status && (count == 0 || errno != EAGAIN))
    connection->peer_status = count == 0 ? UV_EOF : -errno;
}

static void collect_more(struct connection *connection) {
  assert_true(events_of(connection->peer, POLLIN, PATIENCE_MS) & POLLIN);
  collect(connection);
}

void collect_all(struct connection *connection) {
  collect(connection);
  while (connection->collected < connection->written && !connection->peer_status)
    collect_more(connection);
  assert_int_equal(connection->collected, connection->written);
}

void collect_to_end(struct connection *connection) {
  while (!connection->peer_status)
    collect_more(connection);
  assert_int_equal(connection->peer_status, UV_EOF);
  assert_int_equal(connection->collected, connection->written);
}

static void (*next_body)(void);

static void on_idle(uv_idle_t *idle) {
  uv_close((uv_handle_t *)idle, NULL);
  next_body();
}

void in_callback(void (*body)(void)) {
  static uv_idle_t idle;
  next_body = body;
  assert_ok(uv_idle_init(loop, &idle));
  assert_ok(uv_idle_start(&idle, on_idle));
  turn();
}

static void *run_body(void *body) {
  (*(void (**)(void))body)();
  return NULL;
}

void on_another_thread(void (*body)(void)) {
  pthread_t thread;
  assert_ok(pthread_create(&thread, NULL, run_body, (void *)&body));
  assert_ok(pthread_join(thread, NULL));
}
