#include "ends.h"

static void make_udp_pair(int fds[2]) {
  struct sockaddr_in addresses[2];
  for (int i = 0; i < 2; i++) {
    socklen_t size = sizeof *addresses;
    assert_ok(uv_ip4_addr("127.0.0.1", 0, &addresses[i]));
    fds[i] = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    assert_ok(bind(fds[i], (struct sockaddr *)&addresses[i], size));
    assert_ok(getsockname(fds[i], (struct sockaddr *)&addresses[i], &size));
  }
  for (int i = 0; i < 2; i++)
    assert_ok(connect(fds[i], (struct sockaddr *)&addresses[!i], sizeof *addresses));
}

void make_pair(enum medium medium, bool writes, int fds[2]) {
  if (medium == OVER_PIPE) {
    int ends[2];
    assert_ok(uv_pipe(ends, UV_NONBLOCK_PIPE, UV_NONBLOCK_PIPE));
    fds[0] = ends[writes];
    fds[1] = ends[!writes];
  } else {
    (medium == OVER_TCP   ? make_tcp_pair
     : medium == OVER_UDP ? make_udp_pair
                          : make_socket_pair)(fds);
  }
}

void open_end(struct end *end, enum medium medium, bool writes) {
  int fds[2];
  make_pair(medium, writes, fds);
  *end = (struct end){.fd = fds[0], .peer = fds[1]};
  if (medium == OVER_TCP) {
    assert_ok(uv_tcp_init(loop, &end->as.tcp));
    assert_ok(uv_tcp_open(&end->as.tcp, end->fd));
  } else if (medium == OVER_UDP) {
    assert_ok(uv_udp_init(loop, &end->as.udp));
    assert_ok(uv_udp_open(&end->as.udp, end->fd));
  } else {
    assert_ok(uv_pipe_init(loop, &end->as.pipe, 0));
    assert_ok(uv_pipe_open(&end->as.pipe, end->fd));
  }
}

static void count_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer) {
  (void)buffer;
  struct end *end = (struct end *)stream;
  end->calls++;
  if (count < 0)
    end->status = (int)count;
  else
    end->bytes += (size_t)count;
}

static void count_datagram(uv_udp_t *udp, ssize_t count, const uv_buf_t *buffer,
                           const struct sockaddr *sender, unsigned flags) {
  (void)flags;
  if (sender || count < 0)
    count_read((uv_stream_t *)udp, count, buffer);
}

void start_counting(struct end *end) {
  assert_ok(end->as.handle.type == UV_UDP
                ? uv_udp_recv_start(&end->as.udp, give_buffer, count_datagram)
                : uv_read_start(&end->as.stream, give_buffer, count_read));
}

void open_reader(struct end *end, enum medium medium) {
  open_end(end, medium, false);
  start_counting(end);
}

void close_and_wait(void *handle) {
  if (!uv_is_closing(handle))
    uv_close(handle, NULL);
  turn();
}

void close_end(struct end *end) {
  if (end->peer >= 0)
    close(end->peer);
  close_and_wait(end);
}

void turn(void) {
  uv_run(loop, UV_RUN_NOWAIT);
}

void send_byte(int fd) {
  assert_int_equal(write(fd, "x", 1), 1);
}

int events_of(int fd, short events, int timeout_ms) {
  struct pollfd question = {fd, events, 0};
  assert_true(poll(&question, 1, timeout_ms) >= 0);
  return question.revents;
}

size_t drain(int fd) {
  static char bytes[65536];
  size_t total = 0;
  for (ssize_t count; (count = read(fd, bytes, sizeof bytes)) > 0;)
    total += (size_t)count;
  return total;
}

static uint64_t computed_ns(void) {
  struct timespec now;
  assert_ok(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now));
  return (uint64_t)now.tv_sec * 1000 * MS + (uint64_t)now.tv_nsec;
}

static void stop_loop(uv_timer_t *timer) {
  uv_stop(timer->loop);
}

uint64_t run_for_ms(unsigned ms) {
  static uv_timer_t timer;
  uint64_t start_ns = computed_ns();
  uv_update_time(loop);
  start_timer(&timer, "", stop_loop, ms);
  uv_run(loop, UV_RUN_DEFAULT);
  close_and_wait(&timer);
  return computed_ns() - start_ns;
}

void listen_on_loopback(uv_tcp_t *server, struct sockaddr_in *address, uv_connection_cb callback) {
  int size = sizeof *address;
  assert_ok(uv_ip4_addr("127.0.0.1", 0, address));
  assert_ok(uv_tcp_init(loop, server));
  assert_ok(uv_tcp_bind(server, (struct sockaddr *)address, 0));
  assert_ok(uv_listen((uv_stream_t *)server, 512, callback));
  assert_ok(uv_tcp_getsockname(server, (struct sockaddr *)address, &size));
}

void give_buffer(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
  static char bytes[65536];
  (void)handle;
  assert_int_equal(suggested, sizeof bytes);
  *buffer = uv_buf_init(bytes, sizeof bytes);
}

void give_no_buffer(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
  (void)handle, (void)suggested, (void)buffer;
}

void note_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer) {
  (void)stream, (void)buffer;
  note("read:%zd", count);
}

#define DEFINE_STATUS_NOTE(name, type)                                                             \
  void note_##name(type *source, int status) {                                                     \
    (void)source;                                                                                  \
    note(#name ":%d", status);                                                                     \
  }
DEFINE_STATUS_NOTE(write, uv_write_t)
DEFINE_STATUS_NOTE(shutdown, uv_shutdown_t)
DEFINE_STATUS_NOTE(connect, uv_connect_t)
DEFINE_STATUS_NOTE(connection, uv_stream_t)

#define DEFINE_NAME_NOTE(name)                                                                     \
  void note_##name(uv_##name##_t *handle) {                                                        \
    note("%s", (const char *)handle->data);                                                        \
  }
DEFINE_NAME_NOTE(timer)
DEFINE_NAME_NOTE(idle)
DEFINE_NAME_NOTE(prepare)
DEFINE_NAME_NOTE(check)
DEFINE_NAME_NOTE(async)

void note_close(uv_handle_t *handle) {
  (void)handle;
  note("close");
}

void note_poll(uv_poll_t *poller, int status, int events) {
  (void)poller;
  note(status ? "poll:%d" : "events:%d", status ? status : events);
}

void write_byte(uv_write_t *request, void *stream, uv_write_cb callback) {
  static char byte = 'x';
  assert_ok(uv_write(request, stream, &(uv_buf_t){&byte, 1}, 1, callback));
}

void start_timer(uv_timer_t *timer, const char *name, uv_timer_cb callback, uint64_t timeout_ms) {
  assert_ok(uv_timer_init(loop, timer));
  timer->data = (void *)name;
  assert_ok(uv_timer_start(timer, callback, timeout_ms, 0));
}

void start_check(uv_check_t *check, const char *name, uv_check_cb callback) {
  assert_ok(uv_check_init(loop, check));
  check->data = (void *)name;
  assert_ok(uv_check_start(check, callback));
}
