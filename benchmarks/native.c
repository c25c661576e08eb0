/* An echo server, a keep-alive HTTP responder and a datagram sender, on Gyre's native API. */
#include "bench.h"

#include <gyre.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Several, so that a burst of connections does not take a turn for each. */
enum { ACCEPTS = 16 };

struct piece {
  gyre_op op;
  struct iovec bytes;
  struct connection *connection;
};

/* It receives, sends the reply, and only then receives again. Its buffer comes last. */
struct connection {
  gyre_op op;
  int fd;
  unsigned char state;
  bool broken;
  size_t sending;
  char *buffer;
  struct piece pieces[];
};

static gyre_loop *main_loop;
static int listener;

static void on_close(gyre_loop *loop, gyre_op *op, ssize_t result) {
  (void)loop;
  need(result, "close");
  free(GYRE_CONTAINER_OF(op, struct connection, op));
}

static void on_receive(gyre_loop *loop, gyre_op *op, ssize_t result);

static void proceed(gyre_loop *loop, struct connection *connection) {
  if (connection->sending > 0)
    return;
  if (connection->broken)
    need(gyre_close(loop, &connection->op, connection->fd, on_close), "gyre_close");
  else
    need(gyre_recv(loop, &connection->op, connection->fd, connection->buffer, read_buffer_size(), 0,
                   on_receive),
         "gyre_recv");
}

static void on_send(gyre_loop *loop, gyre_op *op, ssize_t result) {
  struct connection *connection = GYRE_CONTAINER_OF(op, struct piece, op)->connection;
  connection->broken |= result < 0;
  connection->sending--;
  proceed(loop, connection);
}

static void send_reply(gyre_loop *loop, struct connection *connection, struct iovec reply) {
  for (size_t sent = 0; sent < reply.iov_len;) {
    size_t left = reply.iov_len - sent;
    struct piece *piece = &connection->pieces[connection->sending++];
    piece->connection = connection;
    piece->bytes.iov_base = (char *)reply.iov_base + sent;
    piece->bytes.iov_len = left < piece_size() ? left : piece_size();
    need(gyre_send(loop, &piece->op, connection->fd, &piece->bytes, 1, on_send), "gyre_send");
    sent += piece->bytes.iov_len;
  }
}

static void on_receive(gyre_loop *loop, gyre_op *op, ssize_t result) {
  struct connection *connection = GYRE_CONTAINER_OF(op, struct connection, op);
  if (result > 0)
    send_reply(loop, connection, reply_to(&connection->state, connection->buffer, (size_t)result));
  else
    connection->broken = true;
  proceed(loop, connection);
}

static void on_accept(gyre_loop *loop, gyre_op *op, ssize_t result) {
  size_t buffer_offset = sizeof(struct connection) + pieces_max() * sizeof(struct piece);
  struct connection *connection = allocate(buffer_offset + read_buffer_size());
  connection->fd = (int)need(result, "accept");
  connection->buffer = (char *)connection + buffer_offset;
  proceed(loop, connection);
  need(gyre_accept(loop, op, listener, NULL, NULL, on_accept), "gyre_accept");
}

static void run_loop(void) {
  if (gyre_run(main_loop, GYRE_RUN_DEFAULT) < 0)
    fail("%s", gyre_last_error());
}

static void serve(void) {
  static gyre_op accepts[ACCEPTS];
  listener = open_server(SOCK_STREAM);
  for (size_t i = 0; i < ACCEPTS; i++)
    need(gyre_accept(main_loop, &accepts[i], listener, NULL, NULL, on_accept), "gyre_accept");
  run_loop();
}

struct datagram {
  gyre_op op;
  uint64_t began_ns;
};

static int sender;
static struct msghdr message;

static void on_datagram_sent(gyre_loop *loop, gyre_op *op, ssize_t result);

static void send_datagram(gyre_loop *loop, struct datagram *datagram) {
  datagram->began_ns = latency_begin();
  need(gyre_sendmsg(loop, &datagram->op, sender, &message, 0, on_datagram_sent), "gyre_sendmsg");
}

static void on_datagram_sent(gyre_loop *loop, gyre_op *op, ssize_t result) {
  struct datagram *datagram = GYRE_CONTAINER_OF(op, struct datagram, op);
  if ((size_t)need(result, "sendmsg") != options.size)
    fail("a send was short");
  latency_end(datagram->began_ns);
  if (meter_count(1))
    send_datagram(loop, datagram);
}

/* The receiver keeps what fits its buffer, and the kernel drops the rest. */
static void check_datagrams(int receiver) {
  char *bytes = allocate(options.size + 1);
  long length = need_call(recv(receiver, bytes, options.size + 1, 0), "no datagram arrived");
  for (; length >= 0; length = recv(receiver, bytes, options.size + 1, 0))
    if ((size_t)length != options.size || memcmp(bytes, pattern(), options.size) != 0)
      fail("a datagram has the wrong bytes");
  free(bytes);
}

/* Keeps --depth sends queued on one socket. */
static void send_datagrams(void) {
  static struct sockaddr_in address;
  static struct iovec bytes;
  static struct datagram *datagrams;
  int receiver = open_bound_socket(SOCK_DGRAM, &address);
  sender = (int)need_call(socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket");
  bytes = (struct iovec){(char *)pattern(), options.size};
  message = (struct msghdr){&address, sizeof address, &bytes, 1};
  datagrams = allocate(options.depth * sizeof *datagrams);
  for (size_t i = 0; i < options.depth; i++)
    send_datagram(main_loop, &datagrams[i]);
  run_loop();
  check_datagrams(receiver);
}

int main(int argc, char **argv) {
  static const struct workload workloads[] = {
      {"tcp", serve}, {"http", serve}, {"udp-sends", send_datagrams}, {NULL}};
  parse_options(argc, argv);
  if (gyre_loop_create(NULL, &main_loop) != 0)
    fail("%s", gyre_last_error());
  printf("backend=%s\n", gyre_loop_backend(main_loop));
  run_workload(workloads);
}
