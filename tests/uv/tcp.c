/* TCP handles: binding, listening, connecting and options. */
#include "ends.h"

#include <stdlib.h>

static uv_tcp_t server, client;
static struct end accepted;
static struct sockaddr_in address;
static uv_connect_t connect_request;
static uv_write_t write_request;

#define ADDRESS ((struct sockaddr *)&address)

static void accept_and_read(uv_stream_t *listener, int status) {
  assert_ok(status);
  accepted = (struct end){.peer = -1};
  assert_ok(uv_tcp_init(loop, &accepted.as.tcp));
  assert_ok(uv_accept(listener, &accepted.as.stream));
  assert_int_equal(uv_accept(listener, &accepted.as.stream), UV_EAGAIN);
  start_counting(&accepted);
  uv_close((uv_handle_t *)listener, NULL);
}

static void connect_client(uv_connect_cb callback) {
  assert_ok(uv_tcp_init(loop, &client));
  assert_ok(uv_tcp_connect(&connect_request, &client, ADDRESS, callback));
}

static int option_of(const uv_tcp_t *handle, int level, int name) {
  int fd;
  int value = -1;
  socklen_t size = sizeof value;
  assert_ok(uv_fileno((const uv_handle_t *)handle, &fd));
  assert_ok(getsockopt(fd, level, name, &value, &size));
  return value;
}

TEST(a_server_serves_closes_and_binds_again) {
  address = unused_address();
  for (int round = 0; round < 2; round++) {
    uv_shutdown_t shutdown_request;
    assert_ok(uv_tcp_init(loop, &server));
    assert_ok(uv_tcp_bind(&server, ADDRESS, 0));
    assert_ok(uv_listen((uv_stream_t *)&server, 8, accept_and_read));
    connect_client(note_connect);
    write_byte(&write_request, &client, note_write);
    assert_int_equal(client.write_queue_size, 1);
    assert_ok(uv_shutdown(&shutdown_request, (uv_stream_t *)&client, note_shutdown));
    assert_ok(uv_run(loop, UV_RUN_DEFAULT));
    assert_notes("connect:0 write:0 shutdown:0");
    assert_int_equal(accepted.bytes, 1);
    assert_int_equal(accepted.status, UV_EOF);
    close_end(&accepted);
    close_and_wait(&client);
  }
}

TEST(both_ends_know_their_names) {
  struct sockaddr_in local;
  struct sockaddr_in remote;
  int size = sizeof local;
  listen_on_loopback(&server, &address, accept_and_read);
  assert_int_equal(uv_tcp_getpeername(&server, (struct sockaddr *)&remote, &size), UV_ENOTCONN);
  connect_client(NULL);
  assert_int_equal(uv_tcp_connect(&(uv_connect_t){0}, &client, ADDRESS, NULL), UV_EALREADY);
  RUN_UNTIL(uv_is_closing((uv_handle_t *)&server) && loop->active_reqs.count == 0);
  assert_ok(uv_tcp_getsockname(&client, (struct sockaddr *)&local, &size));
  assert_ok(uv_tcp_getpeername(&accepted.as.tcp, (struct sockaddr *)&remote, &size));
  assert_int_equal(size, sizeof local);
  assert_memory_equal(&local, &remote, sizeof local);
  assert_ok(uv_tcp_close_reset(&client, note_close));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_int_equal(accepted.status, UV_ECONNRESET);
  assert_notes("close");
}

TEST(an_address_in_use_is_reported_by_the_next_call) {
  int size = sizeof address;
  int listener = make_listener(&address);
  assert_ok(uv_tcp_init(loop, &server));
  assert_int_equal(uv_tcp_getsockname(&server, ADDRESS, &size), UV_EBADF);
  assert_ok(uv_tcp_bind(&server, ADDRESS, 0));
  assert_int_equal(uv_listen((uv_stream_t *)&server, 8, note_connection), UV_EADDRINUSE);
  assert_int_equal(uv_tcp_getsockname(&server, ADDRESS, &size), UV_EADDRINUSE);
  assert_ok(uv_tcp_connect(&connect_request, &server, ADDRESS, note_connect));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("connect:-98");
  close(listener);
}

TEST(bad_arguments_are_refused) {
  const struct sockaddr strange = {.sa_family = AF_NETLINK};
  address = unused_address();
  assert_int_equal(uv_tcp_init_ex(loop, &server, 47), UV_EINVAL);
  assert_int_equal(uv_tcp_init_ex(loop, &server, 1024), UV_EINVAL);
  assert_ok(uv_tcp_init_ex(loop, &server, AF_INET));
  assert_int_equal(uv_tcp_bind(&server, &strange, 0), UV_EINVAL);
  assert_int_equal(uv_tcp_bind(&server, ADDRESS, UV_TCP_IPV6ONLY), UV_EINVAL);
  assert_int_equal(uv_tcp_connect(&connect_request, &server, &strange, NULL), UV_EINVAL);
  assert_ok(uv_tcp_bind(&server, ADDRESS, 0));
  assert_int_equal(uv_tcp_bind(&server, ADDRESS, 0), UV_EINVAL);
  open_reader(&accepted, OVER_TCP);
  assert_int_equal(uv_tcp_open(&server, accepted.fd), UV_EEXIST);
  assert_int_equal(uv_tcp_open(&server, accepted.peer), UV_EBUSY);
  close(accepted.peer);
}

TEST(a_failed_connect_cancels_its_writes) {
  address = unused_address();
  connect_client(note_connect);
  write_byte(&write_request, &client, note_write);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("connect:-111 write:-125");
}

/* The failed write has put the handle in the pending phase. */
TEST(a_connect_that_has_ended_is_reported_with_other_pending_work) {
  static uv_idle_t idle = {.data = (void *)"idle"};
  int listener = make_listener(&address);
  assert_ok(uv_tcp_init(loop, &client));
  assert_ok(uv_tcp_open(&client, socket(AF_INET, SOCK_STREAM, 0)));
  write_byte(&write_request, &client, NULL);
  assert_ok(uv_tcp_connect(&connect_request, &client, ADDRESS, note_connect));
  assert_int_equal(events_of(listener, POLLIN, 30000), POLLIN);
  assert_ok(uv_idle_init(loop, &idle));
  assert_ok(uv_idle_start(&idle, note_idle));
  turn();
  assert_notes("connect:0 idle");
  close(listener);
}

static void try_to_write(uv_connect_t *request, int status) {
  char byte = 0;
  note_connect(request, status);
  note("try:%d", uv_try_write(request->handle, &(uv_buf_t){&byte, 1}, 1));
}

TEST(a_shutdown_brings_a_finished_connect_into_the_pending_phase) {
  static uv_prepare_t prepare = {.data = (void *)"prepare"};
  static uv_tcp_t tcp;
  static uv_connect_t connecting;
  static uv_shutdown_t shutting_down;
  struct sockaddr_in listening;
  int listener = make_listener(&listening);
  assert_ok(uv_prepare_init(loop, &prepare));
  assert_ok(uv_prepare_start(&prepare, note_prepare));
  assert_ok(uv_tcp_init(loop, &tcp));
  assert_ok(uv_tcp_connect(&connecting, &tcp, (struct sockaddr *)&listening, note_connect));
  assert_int_equal(events_of(tcp.io_watcher.fd, POLLOUT, 5000), POLLOUT);
  assert_ok(uv_shutdown(&shutting_down, (uv_stream_t *)&tcp, NULL));
  turn();
  assert_notes("connect:0 prepare");
  close(listener);
}

TEST(closing_cancels_a_connect) {
  int listener = make_listener(&address);
  connect_client(try_to_write);
  write_byte(&write_request, &client, note_write);
  uv_close((uv_handle_t *)&client, note_close);
  turn();
  assert_notes("connect:-125 try:-11 write:-125 close");
  close(listener);
}

TEST(a_socket_that_has_no_connection_reads_as_ended) {
  since_libuv(52);
  uv_buf_t buffers[2] = {{(char *)&address, 1}, {(char *)&address, 0}};
  open_end(&accepted, OVER_TCP, true);
  assert_ok(uv_read_start(&accepted.as.stream, give_buffer, note_read));
  assert_ok(uv_write(&write_request, &accepted.as.stream, buffers, 2, NULL));
  assert_ok(connect(accepted.fd, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr)));
  option_of(&accepted.as.tcp, SOL_SOCKET, SO_ERROR);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("read:-4095");
  close(accepted.peer);
}

TEST(options_apply_before_and_after_there_is_a_socket) {
  since_libuv(49);
  int fds[2];
  make_tcp_pair(fds);
  assert_ok(uv_tcp_init(loop, &client));
  assert_ok(uv_tcp_nodelay(&client, 1));
  assert_ok(uv_tcp_keepalive(&client, 1, 5));
  assert_ok(uv_tcp_simultaneous_accepts(&client, 1));
  assert_ok(uv_tcp_open(&client, fds[0]));
  assert_int_equal(option_of(&client, IPPROTO_TCP, TCP_NODELAY), 1);
  assert_int_equal(option_of(&client, IPPROTO_TCP, TCP_KEEPIDLE), 60);
  assert_ok(uv_tcp_keepalive(&client, 1, 7));
  assert_int_equal(option_of(&client, IPPROTO_TCP, TCP_KEEPIDLE), 7);
  assert_int_equal(option_of(&client, IPPROTO_TCP, TCP_KEEPCNT), 10);
  assert_int_not_equal(uv_tcp_keepalive(&client, 1, 0), 0);
  assert_ok(uv_tcp_keepalive(&client, 0, 0));
  assert_ok(uv_tcp_nodelay(&client, 0));
  assert_int_equal(option_of(&client, SOL_SOCKET, SO_KEEPALIVE), 0);
  assert_int_equal(option_of(&client, IPPROTO_TCP, TCP_NODELAY), 0);
  close(fds[1]);
}

TEST(two_listeners_can_share_a_port) {
  since_libuv(49);
  address = unused_address();
  for (uv_tcp_t *tcp = &server; tcp; tcp = tcp == &server ? &client : NULL) {
    assert_ok(uv_tcp_init(loop, tcp));
    assert_ok(uv_tcp_bind(tcp, ADDRESS, UV_TCP_REUSEPORT));
    assert_ok(uv_listen((uv_stream_t *)tcp, 8, note_connection));
  }
}

TEST(ipv6_works_on_loopback) {
  struct sockaddr_in6 six;
  int size = sizeof six;
  assert_ok(uv_ip6_addr("::1", 0, &six));
  assert_ok(uv_tcp_init(loop, &server));
  if (uv_tcp_bind(&server, (struct sockaddr *)&six, UV_TCP_IPV6ONLY) != 0)
    skip_because("the machine has no IPv6");
  assert_int_equal(option_of(&server, IPPROTO_IPV6, IPV6_V6ONLY), 1);
  assert_ok(uv_listen((uv_stream_t *)&server, 8, accept_and_read));
  assert_ok(uv_tcp_getsockname(&server, (struct sockaddr *)&six, &size));
  assert_ok(uv_tcp_init(loop, &client));
  assert_ok(uv_tcp_connect(&connect_request, &client, (struct sockaddr *)&six, note_connect));
  RUN_UNTIL(uv_is_closing((uv_handle_t *)&server) && loop->active_reqs.count == 0);
  assert_notes("connect:0");
}

TEST(calls_at_the_wrong_moment_are_refused) {
  static uv_tty_t wrong_type = {.type = UV_TTY};
  uv_shutdown_t shutdown_request;
  listen_on_loopback(&server, &address, note_connection);
  connect_client(NULL);
  RUN_UNTIL(loop->active_reqs.count == 0);
  turn();
  assert_notes("connection:0");
  wrong_type.loop = loop;
  assert_int_equal(uv_accept((uv_stream_t *)&server, (uv_stream_t *)&wrong_type), UV_EINVAL);
  open_end(&accepted, OVER_TCP, true);
  assert_int_equal(uv_accept((uv_stream_t *)&server, &accepted.as.stream), UV_EBUSY);
  assert_ok(uv_shutdown(&shutdown_request, (uv_stream_t *)&client, NULL));
  assert_int_equal(uv_tcp_close_reset(&client, NULL), UV_EINVAL);
  close_end(&accepted);
}

static unsigned written;

static void count_write(uv_write_t *request, int status) {
  assert_ok(status);
  assert_int_equal((uintptr_t)request->data, written++);
}

static void remake_loop_with_setting(const char *setting) {
  const char *before = getenv("GYRE_OPTIONS");
  char options[512];
  int length = snprintf(options, sizeof options, "%s", before ? before : "");
  snprintf(options + length, sizeof options - (size_t)length, ",%s", setting);
  assert_ok(uv_loop_close(loop));
  assert_ok(setenv("GYRE_OPTIONS", options, 1));
  assert_ok(uv_loop_init(loop));
  options[length] = '\0';
  assert_ok(setenv("GYRE_OPTIONS", options, 1));
}

/* libuv ignores the setting. */
TEST(coalesced_writes_keep_their_bytes_and_their_order) {
  enum { WRITES = 300 };
  static char sent[WRITES * WRITES * 100], received[sizeof sent];
  static uv_write_t requests[WRITES];
  size_t total = 0;
  for (size_t i = 0; i < sizeof sent; i++)
    sent[i] = (char)(i % 251);
  remake_loop_with_setting("coalesce_writes=1");
  open_end(&accepted, OVER_TCP, true);
  for (uintptr_t i = 0; i < WRITES; i++) {
    uv_buf_t buffers[] = {{sent + total, i % 5 ? i * 150 : 0}, {sent, 0}};
    total += buffers[0].len;
    requests[i].data = (void *)i;
    assert_ok(uv_write(&requests[i], &accepted.as.stream, buffers, 1 + i % 2, count_write));
  }
  for (size_t size = 0; size < total || written < WRITES; turn()) {
    ssize_t count = read(accepted.peer, received + size, sizeof received - size);
    size += count > 0 ? (size_t)count : 0;
  }
  assert_ok(memcmp(sent, received, total));
  assert_int_equal(accepted.as.stream.write_queue_size, 0);
  close(accepted.peer);
}
