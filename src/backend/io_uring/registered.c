/*
 * Registered buffers. Each is pinned by its first transfer on a ring, as registering must not bind
 * the ring to a thread. One that the kernel refuses, as for RLIMIT_MEMLOCK, is ordinary memory.
 */
#include "ring.h"

static bool update(struct ring *ring, unsigned index, struct iovec buffer) {
  if (!ring->exists || !ring_is_claimed(ring) || ring_check_sandbox(ring) != 0)
    return false;
  if (!ring->registered.has_table)
    ring->registered.has_table =
        io_uring_register_buffers_sparse(&ring->uring, GYRE_REGISTERED_BUFFERS_MAX) == 0;
  ring->host->counters->backend_calls++;
  return io_uring_register_buffers_update_tag(&ring->uring, index, &buffer, NULL, 1) == 1;
}

/* Another thread's ring keeps its pins until it is replaced, but they are not used again. */
void registered_unpin(struct ring *ring, uint64_t indexes) {
  for (uint64_t left = ring->registered.pinned & indexes; left; left &= left - 1)
    update(ring, (unsigned)__builtin_ctzll(left), (struct iovec){0});
  ring->registered.pinned &= ~indexes;
  ring->registered.wanted &= ~indexes;
}

void ring_register_buffer(gyre_backend *backend, unsigned index, void *memory, size_t length) {
  struct ring *ring = (struct ring *)backend;
  registered_unpin(ring, 1ULL << index);
  ring->registered.buffers[index] = (struct iovec){memory, length};
  ring->registered.wanted |= (uint64_t)(length > 0) << index;
}

static bool pin(struct ring *ring, unsigned index) {
  uint64_t bit = 1ULL << index;
  if ((ring->registered.pinned & bit) || update(ring, index, ring->registered.buffers[index]))
    ring->registered.pinned |= bit;
  else
    ring->registered.wanted &= ~bit;
  return (ring->registered.pinned & bit) != 0;
}

void registered_apply(struct ring *ring, struct io_uring_sqe *sqe) {
  if (sqe->opcode != IORING_OP_READ && sqe->opcode != IORING_OP_WRITE)
    return;
  for (uint64_t left = ring->registered.wanted; left; left &= left - 1) {
    unsigned index = (unsigned)__builtin_ctzll(left);
    const struct iovec *buffer = &ring->registered.buffers[index];
    uint64_t start = sqe->addr - (uintptr_t)buffer->iov_base;
    if (start < buffer->iov_len && sqe->len <= buffer->iov_len - start && pin(ring, index)) {
      sqe->opcode = sqe->opcode == IORING_OP_READ ? IORING_OP_READ_FIXED : IORING_OP_WRITE_FIXED;
      sqe->buf_index = (uint16_t)index;
      return;
    }
  }
}
