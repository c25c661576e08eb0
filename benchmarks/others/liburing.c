/* The ring's limit: plain liburing, with no library and no callbacks. */
#include "ring.h"

#include <stdio.h>

/* ---- Servers. The user data of an SQE is an fd, with its kind in the low bits. ---- */

enum kind { ACCEPT, RECEIVE, SEND, CLOSE, KINDS };
enum { FDS_MAX = 32768 };

/* It answers the provided buffer of the same index, and holds that until it has been sent. */
struct reply {
  struct iovec bytes;
  struct reply *next;
};

/* Only its first reply is in flight, as sends that wait for room could overtake each other. */
struct connection {
  struct reply *first, *last;
  unsigned char state;
  bool ended;
};

static struct connection connections[FDS_MAX];
static struct reply *replies;

static uint64_t tag(int fd, enum kind kind) {
  return (uint64_t)fd * KINDS + kind;
}

static void accept_all(int listener) {
  io_uring_prep_multishot_accept(ring_sqe(tag(listener, ACCEPT)), listener, NULL, NULL, 0);
}

static void on_accept(int listener, const struct io_uring_cqe *cqe) {
  if (need(cqe->res, "accept") >= FDS_MAX)
    fail("too many connections");
  connections[cqe->res] = (struct connection){0};
  ring_receive(cqe->res, true, tag(cqe->res, RECEIVE));
  if (!(cqe->flags & IORING_CQE_F_MORE))
    accept_all(listener);
}

/* Call it when no send is in flight. */
static void send_or_close(int fd) {
  const struct reply *reply = connections[fd].first;
  if (reply) {
    io_uring_prep_send(ring_sqe(tag(fd, SEND)), fd, reply->bytes.iov_base, reply->bytes.iov_len,
                       MSG_WAITALL);
  } else if (connections[fd].ended) {
    struct io_uring_sqe *sqe = ring_sqe(tag(fd, CLOSE));
    io_uring_prep_close(sqe, fd);
    sqe->flags |= IOSQE_CQE_SKIP_SUCCESS;
  }
}

static void on_receive(int fd, const struct io_uring_cqe *cqe) {
  struct connection *connection = &connections[fd];
  bool sending = connection->first;
  if (cqe->res > 0) {
    unsigned id = cqe->flags >> IORING_CQE_BUFFER_SHIFT;
    replies[id] = (struct reply){reply_to(&connection->state, ring_buffer(id), (size_t)cqe->res)};
    *(sending ? &connection->last->next : &connection->first) = &replies[id];
    connection->last = &replies[id];
  } else if (cqe->flags & IORING_CQE_F_BUFFER) {
    ring_return_buffer(cqe->flags >> IORING_CQE_BUFFER_SHIFT);
  }
  connection->ended = cqe->res <= 0 && cqe->res != -ENOBUFS;
  if (!sending)
    send_or_close(fd);
  if (!connection->ended && !(cqe->flags & IORING_CQE_F_MORE))
    ring_receive(fd, true, tag(fd, RECEIVE));
}

/* If it failed, the receive ends too. */
static void on_send(int fd) {
  const struct reply *reply = connections[fd].first;
  connections[fd].first = reply->next;
  ring_return_buffer((unsigned)(reply - replies));
  send_or_close(fd);
}

static void serve(const struct io_uring_cqe *cqe) {
  int fd = (int)(cqe->user_data / KINDS);
  switch (cqe->user_data % KINDS) {
  case ACCEPT:
    on_accept(fd, cqe);
    break;
  case RECEIVE:
    on_receive(fd, cqe);
    break;
  case SEND:
    on_send(fd);
    break;
  default:
    need(cqe->res, "close");
  }
}

/* One enter submits all that the last turn queued. */
static void turn(void (*complete)(const struct io_uring_cqe *cqe)) {
  ring_check_enter(io_uring_submit_and_wait(&ring, 1));
  struct io_uring_cqe *cqe;
  unsigned head;
  unsigned count = 0;
  io_uring_for_each_cqe(&ring, head, cqe) {
    complete(cqe);
    count++;
  }
  io_uring_cq_advance(&ring, count);
}

static void serve_streams(void) {
  accept_all(open_server(SOCK_STREAM));
  replies = allocate(ring_provide_buffers(read_buffer_size()) * sizeof *replies);
  for (;;)
    turn(serve);
}

/* ---- Files. Each of --depth lanes starts its next operation when its last one ends. ---- */

struct lane {
  char *block;
  uint64_t number, began_ns;
};

static struct lane *lanes;
static int file;
static enum { UNCACHED_READ, DIRECT_READ, DIRECT_WRITE } operation;
static uint64_t started, finished;

static void begin(struct lane *lane) {
  struct io_uring_sqe *sqe = ring_sqe((uintptr_t)lane);
  lane->began_ns = latency_begin();
  if (operation == UNCACHED_READ)
    keep_uncached(file, started);
  if (operation == DIRECT_WRITE) {
    lane->number = stamp_overwrite(lane->block, started++);
    io_uring_prep_write(sqe, file, lane->block, BLOCK_BYTES, lane->number * BLOCK_BYTES);
  } else {
    lane->number = scattered_block(started++);
    io_uring_prep_read(sqe, file, lane->block, BLOCK_BYTES, lane->number * BLOCK_BYTES);
  }
}

static void end(const struct io_uring_cqe *cqe) {
  struct lane *lane = io_uring_cqe_get_data(cqe);
  if (operation != DIRECT_WRITE)
    check_block(lane->block, lane->number, cqe->res);
  else if (need(cqe->res, "write") != BLOCK_BYTES)
    fail("a write was short");
  latency_end(lane->began_ns);
  finished++;
  if (meter_count(1))
    begin(lane);
}

static void run_lanes(void) {
  lanes = allocate(options.depth * sizeof *lanes);
  for (size_t i = 0; i < options.depth; i++) {
    lanes[i].block = allocate_block();
    begin(&lanes[i]);
  }
  while (finished < started)
    turn(end);
}

static void read_cold(void) {
  file = open_uncached();
  operation = UNCACHED_READ;
  run_lanes();
}

static void read_direct(void) {
  file = open_direct();
  operation = DIRECT_READ;
  run_lanes();
}

static void write_direct(void) {
  file = open_overwritten();
  operation = DIRECT_WRITE;
  run_lanes();
  check_overwritten(started);
}

/* `gyre bench` asks whether this program and the load client can have their rings. */
static void probe(void) {
  ring_provide_buffers(1);
}

int main(int argc, char **argv) {
  static const struct workload workloads[] = {
      {"tcp", serve_streams},
      {"http", serve_streams},
      {"cold", read_cold},
      {"direct", read_direct},
      {"direct-write", write_direct},
      {"probe", probe},
      {NULL},
  };
  parse_options(argc, argv);
  ring_open();
  puts("backend=liburing");
  run_workload(workloads);
}
