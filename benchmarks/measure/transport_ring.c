/*
 * The load client's transport on io_uring. A connection has one multishot receive, and a send that
 * succeeds has no CQE, so a request costs no syscall of its own.
 */
#include "ring.h"
#include "transport.h"

enum { BUFFER_SIZE_MAX = 128 << 10, SEND = 0 };
/* SQEs to an enter. Fewer cost the client more, and more leave the server idle while they gather.
 */
enum { BATCH = 8 };

static void open_ring(size_t reply_max) {
  ring_open();
  /* One byte more, so that a datagram which is too long is not cut to the right length. */
  ring_provide_buffers(reply_max < BUFFER_SIZE_MAX ? reply_max + 1 : BUFFER_SIZE_MAX);
}

/* A multishot receive would keep a closed socket open, so --churn takes single ones. */
static void keep_receiving(struct connection *connection) {
  if (connection->in_flight > 0 && !connection->watched) {
    ring_receive(connection->fd, !options.churn, (uintptr_t)connection);
    connection->watched = true;
  }
}

static void queue_send(struct connection *connection) {
  struct io_uring_sqe *sqe = ring_sqe(SEND);
  io_uring_prep_send(sqe, connection->fd, connection->unsent.iov_base, connection->unsent.iov_len,
                     MSG_WAITALL);
  sqe->flags |= IOSQE_CQE_SKIP_SUCCESS;
  keep_receiving(connection);
  if (io_uring_sq_ready(&ring) >= BATCH)
    ring_check_enter(io_uring_submit(&ring));
}

static void complete(const struct io_uring_cqe *cqe, uint64_t now_ns) {
  if (cqe->user_data == SEND)
    fail("the server took only %ld bytes of a request", need(cqe->res, "send"));
  struct connection *connection = io_uring_cqe_get_data(cqe);
  unsigned id = cqe->flags >> IORING_CQE_BUFFER_SHIFT;
  connection->watched = cqe->flags & IORING_CQE_F_MORE;
  if (cqe->res != -ENOBUFS)
    bytes_received(connection, ring_buffer(id), cqe->res, now_ns);
  if (cqe->flags & IORING_CQE_F_BUFFER)
    ring_return_buffer(id);
  keep_receiving(connection);
}

static bool poll_ring(uint64_t timeout_ns) {
  struct __kernel_timespec timeout = {(long)(timeout_ns / 1000000000),
                                      (long)(timeout_ns % 1000000000)};
  struct io_uring_cqe *cqe;
  /* io_uring_submit enters the kernel only if there are SQEs, or completions to fetch. */
  ring_check_enter(timeout_ns ? io_uring_submit_and_wait_timeout(&ring, &cqe, 1, &timeout, NULL)
                              : io_uring_submit(&ring));
  unsigned count = io_uring_cq_ready(&ring);
  uint64_t now_ns = count ? clock_ns() : 0;
  for (unsigned i = 0; i < count && io_uring_peek_cqe(&ring, &cqe) == 0; i++) {
    complete(cqe, now_ns);
    io_uring_cqe_seen(&ring, cqe);
  }
  return count > 0;
}

const struct transport ring_transport = {open_ring, queue_send, poll_ring};
