/* An echo server, a keep-alive HTTP responder, datagram senders and a reader, on the native API. */
#include "bench.h"

#include <gyre.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A connection pauses while more replies than this are on their way. */
enum { REPLIES_MAX = 4 };

struct connection {
  gyre_op op; /* receives, and then closes */
  int fd;
  unsigned char state;
  size_t replies;
};

struct piece {
  gyre_op op;
  struct iovec bytes;
  struct reply *reply;
};

/* Its bytes follow the pieces. */
struct reply {
  struct connection *connection;
  size_t sending;
  struct piece pieces[];
};

static gyre_loop *main_loop;

static void on_close(gyre_loop *loop, gyre_op *op, ssize_t result) {
  (void)loop;
  need(result, "close");
  free(GYRE_CONTAINER_OF(op, struct connection, op));
}

static void close_if_done(gyre_loop *loop, struct connection *connection) {
  if (connection->replies == 0 && !gyre_active(&connection->op.source))
    need(gyre_close(loop, &connection->op, connection->fd, on_close), "gyre_close");
}

/* If it failed, the receive ends too. */
static void on_send(gyre_loop *loop, gyre_op *op, ssize_t result) {
  (void)result;
  struct reply *reply = GYRE_CONTAINER_OF(op, struct piece, op)->reply;
  struct connection *connection = reply->connection;
  if (--reply->sending > 0)
    return;
  free(reply);
  if (connection->replies-- == REPLIES_MAX)
    gyre_resume(loop, &connection->op);
  close_if_done(loop, connection);
}

static void send_reply(gyre_loop *loop, struct connection *connection, struct iovec bytes) {
  size_t size = piece_size(), count = (bytes.iov_len - 1) / size + 1;
  struct reply *reply = malloc(sizeof *reply + count * sizeof(struct piece) + bytes.iov_len);
  if (!reply)
    fail("no memory for a reply");
  *reply = (struct reply){connection, count};
  char *copy = memcpy(&reply->pieces[count], bytes.iov_base, bytes.iov_len);
  for (size_t i = 0; i < count; i++) {
    struct piece *piece = &reply->pieces[i];
    *piece = (struct piece){
        .bytes = {copy + i * size, i + 1 < count ? size : bytes.iov_len - i * size}, reply};
    need(gyre_send(loop, &piece->op, connection->fd, &piece->bytes, 1, on_send), "gyre_send");
  }
  if (++connection->replies == REPLIES_MAX)
    gyre_pause(loop, &connection->op);
}

static void on_receive(gyre_loop *loop, gyre_op *op, ssize_t result) {
  struct connection *connection = GYRE_CONTAINER_OF(op, struct connection, op);
  if (result <= 0) {
    close_if_done(loop, connection);
    return;
  }
  struct iovec bytes = reply_to(&connection->state, gyre_received(op), (size_t)result);
  if (bytes.iov_len > 0)
    send_reply(loop, connection, bytes);
}

static void on_accept(gyre_loop *loop, gyre_op *op, ssize_t result) {
  (void)op;
  struct connection *connection = allocate(sizeof *connection);
  connection->fd = (int)need(result, "accept");
  need(gyre_recv_multishot(loop, &connection->op, connection->fd, on_receive), "receive");
}

static void run_loop(void) {
  if (gyre_run(main_loop, GYRE_RUN_DEFAULT) < 0)
    fail("%s", gyre_last_error());
}

static void serve(void) {
  static gyre_op op;
  need(gyre_accept_multishot(main_loop, &op, open_server(SOCK_STREAM), on_accept), "accept");
  run_loop();
}

/* ---- Datagrams ---- */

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

/* Returns the receiver. */
static int open_sender(struct sockaddr_in *address) {
  sender = (int)need_call(socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket");
  return open_bound_socket(SOCK_DGRAM, address);
}

/* Keeps --depth sends queued on one socket. */
static void send_datagrams(void) {
  static struct sockaddr_in address;
  static struct iovec bytes;
  static struct datagram *datagrams;
  int receiver = open_sender(&address);
  bytes = (struct iovec){(char *)pattern(), options.size};
  message = (struct msghdr){&address, sizeof address, &bytes, 1};
  datagrams = allocate(options.depth * sizeof *datagrams);
  for (size_t i = 0; i < options.depth; i++)
    send_datagram(main_loop, &datagrams[i]);
  run_loop();
  check_datagrams(receiver);
}

static gyre_datagram run;

static void on_run_sent(gyre_loop *loop, gyre_op *op, ssize_t result) {
  need(result, "gyre_send_datagrams");
  if (meter_count(options.depth))
    need(gyre_send_datagrams(loop, op, sender, &run, 1, on_run_sent), "gyre_send_datagrams");
}

/* Sends --depth datagrams at a time, as one run. */
static void send_runs(void) {
  static gyre_op op;
  int receiver = open_sender(&run.peer.v4);
  run.segment_size = options.size;
  run.length = options.depth * options.size;
  run.bytes = allocate(run.length);
  for (size_t at = 0; at < run.length; at += options.size)
    memcpy((char *)run.bytes + at, pattern(), options.size);
  need(gyre_send_datagrams(main_loop, &op, sender, &run, 1, on_run_sent), "gyre_send_datagrams");
  run_loop();
  check_datagrams(receiver);
}

/* ---- O_DIRECT reads. Each of --depth lanes starts its next when its last one ends. ---- */

struct lane {
  gyre_op op;
  char *block;
  uint64_t number, began_ns;
};

static int file;

static void on_read(gyre_loop *loop, gyre_op *op, ssize_t result);

static void start_read(gyre_loop *loop, struct lane *lane) {
  static uint64_t started;
  lane->began_ns = latency_begin();
  lane->number = scattered_block(started++);
  need(gyre_read(loop, &lane->op, file, lane->block, BLOCK_BYTES,
                 (int64_t)lane->number * BLOCK_BYTES, on_read),
       "gyre_read");
}

static void on_read(gyre_loop *loop, gyre_op *op, ssize_t result) {
  struct lane *lane = GYRE_CONTAINER_OF(op, struct lane, op);
  check_block(lane->block, lane->number, result);
  latency_end(lane->began_ns);
  if (meter_count(1))
    start_read(loop, lane);
}

static void read_direct(void) {
  static struct lane *lanes;
  size_t size = options.depth * BLOCK_BYTES;
  char *blocks = aligned_alloc(BLOCK_BYTES, size);
  need(gyre_register_buffer(main_loop, blocks, size), "gyre_register_buffer");
  file = open_direct();
  lanes = allocate(options.depth * sizeof *lanes);
  for (size_t i = 0; i < options.depth; i++) {
    lanes[i].block = blocks + i * BLOCK_BYTES;
    start_read(main_loop, &lanes[i]);
  }
  run_loop();
}

int main(int argc, char **argv) {
  static const struct workload workloads[] = {
      {"tcp", serve},          {"http", serve},         {"udp-sends", send_datagrams},
      {"udp-runs", send_runs}, {"direct", read_direct}, {NULL},
  };
  parse_options(argc, argv);
  if (gyre_loop_create(NULL, &main_loop) != 0)
    fail("%s", gyre_last_error());
  printf("backend=%s\n", gyre_loop_backend(main_loop));
  run_workload(workloads);
}
