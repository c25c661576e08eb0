/* An echo server and keep-alive HTTP responder, and a UDP echo server, on libuv's API. */
#include "workloads.h"

#include <stdlib.h>

struct connection {
  uv_tcp_t handle;
  unsigned char state;
};

/* One read and the writes that answer it. Its bytes come last. Spare ones are kept in a list. */
struct exchange {
  struct exchange *next;
  size_t writing;
  uv_write_t writes[];
};

static struct exchange *spare;
static size_t bytes_offset;

static void lend_buffer(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
  (void)handle, (void)suggested;
  struct exchange *exchange = spare ? spare : allocate(bytes_offset + read_buffer_size());
  spare = exchange->next;
  *buffer = (uv_buf_t){(char *)exchange + bytes_offset, read_buffer_size()};
}

static void release(struct exchange *exchange) {
  if (exchange->writing > 0)
    return;
  exchange->next = spare;
  spare = exchange;
}

static void free_connection(uv_handle_t *handle) {
  free(handle);
}

static void drop(uv_stream_t *stream) {
  if (!uv_is_closing((uv_handle_t *)stream))
    uv_close((uv_handle_t *)stream, free_connection);
}

static void on_write(uv_write_t *request, int status) {
  struct exchange *exchange = request->data;
  if (status < 0)
    drop(request->handle);
  exchange->writing--;
  release(exchange);
}

static void send_reply(uv_stream_t *stream, struct exchange *exchange, struct iovec reply) {
  for (size_t sent = 0; sent < reply.iov_len;) {
    size_t left = reply.iov_len - sent;
    uv_buf_t piece = {(char *)reply.iov_base + sent, left < piece_size() ? left : piece_size()};
    uv_write_t *request = &exchange->writes[exchange->writing++];
    request->data = exchange;
    need(uv_write(request, stream, &piece, 1, on_write), "uv_write");
    sent += piece.len;
  }
}

static void on_read(uv_stream_t *stream, ssize_t length, const uv_buf_t *buffer) {
  struct connection *connection = (struct connection *)stream;
  if (length < 0)
    drop(stream);
  if (!buffer->base)
    return;
  struct exchange *exchange = (struct exchange *)(buffer->base - bytes_offset);
  if (length > 0)
    send_reply(stream, exchange, reply_to(&connection->state, buffer->base, (size_t)length));
  release(exchange);
}

static void on_connection(uv_stream_t *listener, int status) {
  need(status, "accept");
  uv_stream_t *stream = allocate(sizeof(struct connection));
  need(uv_tcp_init(loop, (uv_tcp_t *)stream), "uv_tcp_init");
  need(uv_accept(listener, stream), "uv_accept");
  need(uv_read_start(stream, lend_buffer, on_read), "uv_read_start");
}

void serve_streams(void) {
  static uv_tcp_t listener;
  need(uv_tcp_init(loop, &listener), "uv_tcp_init");
  need(uv_tcp_open(&listener, open_server(SOCK_STREAM)), "uv_tcp_open");
  bytes_offset = sizeof(struct exchange) + pieces_max() * sizeof(uv_write_t);
  need(uv_listen((uv_stream_t *)&listener, SOMAXCONN, on_connection), "uv_listen");
  run_loop();
}

static void lend_datagram_buffer(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
  static char bytes[65536];
  (void)handle, (void)suggested;
  *buffer = (uv_buf_t){bytes, sizeof bytes};
}

static void on_datagram(uv_udp_t *handle, ssize_t length, const uv_buf_t *buffer,
                        const struct sockaddr *peer, unsigned flags) {
  (void)flags;
  uv_buf_t reply = {buffer->base, (size_t)need(length, "recvmsg")};
  if (peer)
    need(uv_udp_try_send(handle, &reply, 1, peer), "uv_udp_try_send");
}

void serve_udp(void) {
  static uv_udp_t handle;
  need(uv_udp_init(loop, &handle), "uv_udp_init");
  /* Not uv_udp_open: `fast` leaves alone a socket whose fd the program has. */
  struct sockaddr_in address;
  need(uv_ip4_addr("127.0.0.1", (int)options.port, &address), "uv_ip4_addr");
  need(uv_udp_bind(&handle, (struct sockaddr *)&address, 0), "uv_udp_bind");
  need(uv_udp_getsockname(&handle, (struct sockaddr *)&address, &(int){sizeof address}),
       "uv_udp_getsockname");
  print_port(ntohs(address.sin_port));
  need(uv_udp_recv_start(&handle, lend_datagram_buffer, on_datagram), "uv_udp_recv_start");
  run_loop();
}
