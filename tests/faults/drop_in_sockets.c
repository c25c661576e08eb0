/* The drop-in's streams, datagrams and pollers under faults. */
#include "drop_in.h"

#include <pty.h>
#include <stdlib.h>

static int connections, datagrams, polls;
static struct sockaddr_in address;

static void on_connection(uv_stream_t *listener, int status) {
  (void)listener;
  connections += went_well(status);
}

static void on_connected(uv_connect_t *request, int status) {
  finished(request, status);
}

static void on_no_bytes(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer) {
  (void)stream, (void)buffer;
  went_well(connections == 0 ? count : 0);
}

static void lend_scratch(uv_handle_t *handle, size_t size, uv_buf_t *buffer) {
  (void)handle, (void)size;
  static char bytes[2 << 16];
  *buffer = uv_buf_init(bytes, sizeof bytes);
}

/* A listener that is out of fds hangs up, and only the client hears of that. */
static void accept_client(uv_stream_t *listener, uv_stream_t *server, uv_stream_t *client) {
  settle();
  must(uv_read_start(client, lend_scratch, on_no_bytes));
  AWAIT(connections == 1);
  must(uv_read_stop(client));
  must(uv_accept(listener, server));
}

static void transfer(uv_stream_t *server, uv_stream_t *client) {
  start_reading(server);
  send_payload(client, NULL);
  expect_payload();
}

static void find_address(uv_handle_t *handle) {
  int fd;
  assert_ok(uv_fileno(handle, &fd));
  assert_ok(getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}));
}

static uv_tcp_t tcp_server, tcp_client;

static void connect_over_tcp(void) {
  static uv_tcp_t listener;
  static uv_connect_t request;
  must(uv_tcp_init_ex(loop, &listener, AF_INET));
  must(uv_tcp_init(loop, &tcp_server));
  must(uv_tcp_init(loop, &tcp_client));
  must(uv_ip4_addr("127.0.0.1", 0, &address));
  must(uv_tcp_bind(&listener, (struct sockaddr *)&address, 0));
  must(uv_listen(STREAM(listener), 8, on_connection));
  find_address((uv_handle_t *)&listener);
  started(&request,
          uv_tcp_connect(&request, &tcp_client, (struct sockaddr *)&address, on_connected));
  accept_client(STREAM(listener), STREAM(tcp_server), STREAM(tcp_client));
}

SCENARIO(tcp) {
  connect_over_tcp();
  transfer(STREAM(tcp_server), STREAM(tcp_client));
}

static void sweep_with_fast(void (*scenario)(void)) {
  assert_ok(setenv("GYRE_OPTIONS", "fast", 1));
  sweep(scenario);
  assert_ok(unsetenv("GYRE_OPTIONS"));
}

enum { PIECE_BYTES = 100, PIECES = 8 };
static size_t pieces_sent;

static void on_piece_written(uv_write_t *request, int status) {
  finished(request, status);
}

/* Both ends write in one callback, so that their bytes leave in a batch. */
static void write_pieces(uv_timer_t *timer) {
  static uv_write_t writes[2];
  (void)timer;
  uv_stream_t *const streams[] = {STREAM(tcp_client), STREAM(tcp_server)};
  const uv_buf_t piece = uv_buf_init(payload + pieces_sent++ * PIECE_BYTES, PIECE_BYTES);
  for (size_t i = 0; i < COUNT_OF(streams); i++)
    if (went_well(uv_write(&writes[i], streams[i], &piece, 1, on_piece_written)))
      owe(&writes[i]);
}

static void keep_streams_busy(void) {
  static uv_timer_t timer;
  connect_over_tcp();
  must(uv_tcp_nodelay(&tcp_client, 1));
  must(uv_timer_init(loop, &timer));
  start_reading(STREAM(tcp_server));
  while (pieces_sent < PIECES) {
    size_t before = pieces_sent;
    must(uv_timer_start(&timer, write_pieces, 0, 0));
    AWAIT(pieces_sent > before);
    settle();
    AWAIT(received_size == pieces_sent * PIECE_BYTES);
  }
  assert_memory_equal(received, payload, received_size);
  received_size = 0;
  send_payload(STREAM(tcp_client), NULL);
  expect_payload();
}

TEST(fast_tcp) {
  sweep_with_fast(keep_streams_busy);
}

SCENARIO(named_pipes) {
  static uv_pipe_t listener, server, client;
  static uv_connect_t request;
  must(uv_pipe_init(loop, &listener, 0));
  must(uv_pipe_init(loop, &server, 0));
  must(uv_pipe_init(loop, &client, 0));
  must(uv_pipe_bind(&listener, "socket"));
  must(uv_listen(STREAM(listener), 8, on_connection));
  owe(&request);
  uv_pipe_connect(&request, &client, "socket", on_connected);
  accept_client(STREAM(listener), STREAM(server), STREAM(client));
  transfer(STREAM(server), STREAM(client));
}

static void open_pipes(uv_pipe_t pipes[2], const int fds[2], int ipc) {
  keep_fd(fds[0]);
  keep_fd(fds[1]);
  for (int i = 0; i < 2; i++) {
    must(uv_pipe_init(loop, &pipes[i], ipc));
    must(uv_pipe_open(&pipes[i], fds[i]));
    hand_over_fd(fds[i]);
  }
}

static void on_handle_sent(uv_write_t *request, int status) {
  finished(request, status);
}

SCENARIO(handles_over_ipc) {
  static uv_pipe_t pipes[2];
  static uv_tcp_t tcp, copy;
  static uv_write_t writes[3];
  int fds[2];
  must(uv_socketpair(SOCK_STREAM, 0, fds, 0, 0));
  open_pipes(pipes, fds, 1);
  must(uv_tcp_init_ex(loop, &tcp, AF_INET));
  uv_buf_t byte = uv_buf_init(payload, 1);
  for (size_t i = 0; i < COUNT_OF(writes); i++)
    started(&writes[i],
            uv_write2(&writes[i], STREAM(pipes[0]), &byte, 1, STREAM(tcp), on_handle_sent));
  start_reading(STREAM(pipes[1]));
  AWAIT(received_size == COUNT_OF(writes));
  received_size = 0;
  send_payload(STREAM(pipes[0]), STREAM(tcp));
  expect_payload();
  assert_int_equal(uv_pipe_pending_count(&pipes[1]), COUNT_OF(writes) + 1);
  must(uv_tcp_init(loop, &copy));
  must(uv_accept(STREAM(pipes[1]), STREAM(copy)));
}

SCENARIO(an_anonymous_pipe) {
  static uv_pipe_t pipes[2];
  static uv_write_t request;
  int fds[2];
  must(uv_pipe(fds, 0, 0));
  open_pipes(pipes, fds, 0);
  uv_buf_t buffer = uv_buf_init(payload, 100000);
  started(&request, uv_write(&request, STREAM(pipes[1]), &buffer, 1, on_handle_sent));
  start_reading(STREAM(pipes[0]));
  AWAIT(received_size == buffer.len);
  assert_memory_equal(received, payload, buffer.len);
}

SCENARIO(a_terminal) {
  static uv_tty_t tty;
  int master, slave, own;
  assert_ok(openpty(&master, &slave, NULL, NULL, NULL));
  keep_fd(master);
  must(uv_tty_init(loop, &tty, keep_fd(slave), 0));
  assert_ok(uv_fileno((uv_handle_t *)&tty, &own));
  hand_over_fd(own); /* which is `slave`, if it could not be opened again */
  must(uv_tty_set_mode(&tty, UV_TTY_MODE_RAW));
  start_reading(STREAM(tty));
  assert_int_equal(write(master, "key", 3), 3);
  AWAIT(received_size == 3);
}

static void on_sent(uv_udp_send_t *request, int status) {
  finished(request, status);
}

static void on_datagram(uv_udp_t *udp, ssize_t size, const uv_buf_t *buffer,
                        const struct sockaddr *sender, unsigned flags) {
  (void)udp, (void)flags;
  if (went_well(size) && sender) {
    assert_int_equal(size, 600);
    assert_memory_equal(buffer->base, payload, 600);
    datagrams++;
  }
}

static void exchange_datagrams(unsigned flags) {
  static uv_udp_t server, client;
  static uv_udp_send_t requests[3];
  must(uv_udp_init_ex(loop, &server, AF_INET | flags));
  must(uv_udp_init(loop, &client));
  must(uv_ip4_addr("127.0.0.1", 0, &address));
  must(uv_udp_bind(&client, (struct sockaddr *)&address, 0));
  must(uv_udp_bind(&server, (struct sockaddr *)&address, 0));
  find_address((uv_handle_t *)&server);
  must(uv_udp_recv_start(&server, lend_scratch, on_datagram));
  uv_buf_t pieces[6];
  for (size_t i = 0; i < COUNT_OF(pieces); i++)
    pieces[i] = uv_buf_init(payload + 100 * i, 100);
  for (size_t i = 0; i < COUNT_OF(requests); i++)
    started(&requests[i], uv_udp_send(&requests[i], &client, pieces, COUNT_OF(pieces),
                                      (struct sockaddr *)&address, on_sent));
  settle();
  AWAIT(datagrams == COUNT_OF(requests));
}

SCENARIO(udp) {
  exchange_datagrams(0);
}

SCENARIO(udp_in_batches) {
  exchange_datagrams(UV_UDP_RECVMMSG);
}

/* The first burst makes the handle busy. */
static void keep_datagrams_coming(void) {
  static uv_udp_t server;
  must(uv_udp_init(loop, &server));
  must(uv_ip4_addr("127.0.0.1", 0, &address));
  must(uv_udp_bind(&server, (struct sockaddr *)&address, 0));
  must(uv_udp_getsockname(&server, (struct sockaddr *)&address, &(int){sizeof address}));
  must(uv_udp_recv_start(&server, lend_scratch, on_datagram));
  int sender = keep_fd(socket(AF_INET, SOCK_DGRAM, 0));
  for (int sent = 1; sent <= 18; sent++) {
    assert_int_equal(sendto(sender, payload, 600, 0, (struct sockaddr *)&address, sizeof address),
                     600);
    if (sent % 6 == 0)
      AWAIT(datagrams == sent);
  }
}

TEST(fast_udp) {
  sweep_with_fast(keep_datagrams_coming);
}

static void on_polled(uv_poll_t *poller, int status, int events) {
  (void)poller;
  polls += went_well(status) && events == UV_READABLE;
}

SCENARIO(a_poller) {
  static uv_poll_t poller;
  int fds[2];
  keep_socket_pair(fds);
  must(uv_poll_init(loop, &poller, keep_fd(fcntl(fds[0], F_DUPFD, 200))));
  must(uv_poll_start(&poller, UV_READABLE, on_polled));
  assert_int_equal(write(fds[1], "x", 1), 1);
  AWAIT(polls == 3);
}
