/* Many sockets' sends in one enter. With MSG_DONTWAIT each completes inside that call. */
#include "ring.h"

void send_complete(struct ring *ring, const struct io_uring_cqe *cqe) {
  ring->sends[(uint32_t)cqe->user_data].result = cqe->res;
  ring->sends_awaited--;
}

void ring_send_batch(gyre_backend *backend, gyre_batched_send *sends, size_t count) {
  struct ring *ring = (struct ring *)backend;
  if (!ring->takes_sockets || (ring->setup_flags & IORING_SETUP_SQPOLL) || !ring_takes_work(ring))
    return;
  ring->sends = sends;
  struct io_uring_sqe *sqe;
  for (size_t i = 0; i < count && (sqe = ring_get_sqe(ring)); i++) {
    io_uring_prep_send(sqe, sends[i].fd, sends[i].bytes, sends[i].length,
                       MSG_DONTWAIT | MSG_NOSIGNAL);
    sqe->user_data = pack(TAG_SEND, 0, (uint32_t)i);
    ring->sends_awaited++;
  }
  ring_start(backend);
  while (ring->sends_awaited > 0 && ring_await(ring))
    continue;
  ring->sends_awaited = 0;
}
