/* The ring of provided buffers, from which the kernel picks one for each multishot receive. */
#include "ring.h"

#include <sys/mman.h>

enum { MASK = GYRE_PROVIDED_BUFFERS_MAX - 1 };
#define RING_BYTES (GYRE_PROVIDED_BUFFERS_MAX * sizeof(struct io_uring_buf))

static void add(struct io_uring_buf_ring *buffers, void *bytes, uint32_t size, uint16_t id) {
  io_uring_buf_ring_add(buffers, bytes, size, id, MASK, 0);
  io_uring_buf_ring_advance(buffers, 1);
}

/* A new io_uring starts at entry 0, so whatever the last one had left moves to a new mapping. */
int buffers_register(struct ring *ring) {
  struct io_uring_buf_ring *fresh =
      mmap(NULL, RING_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (fresh == MAP_FAILED)
    return -errno;
  for (uint16_t at = ring->buffers_taken; ring->buffers && at != ring->buffers->tail; at++) {
    const struct io_uring_buf *left = &ring->buffers->bufs[at & MASK];
    add(fresh, (void *)(uintptr_t)left->addr, left->len, left->bid);
  }
  struct io_uring_buf_reg registration = {.ring_addr = (uintptr_t)fresh,
                                          .ring_entries = GYRE_PROVIDED_BUFFERS_MAX};
  int error = io_uring_register_buf_ring(&ring->uring, &registration, 0);
  if (error) {
    munmap(fresh, RING_BYTES);
    return error;
  }
  buffers_free(ring);
  ring->buffers = fresh;
  ring->buffers_taken = 0;
  return 0;
}

void buffers_free(struct ring *ring) {
  if (ring->buffers)
    munmap(ring->buffers, RING_BYTES);
}

/* Unless task work is deferred, the kernel takes bytes at any time, and a ring that is torn down
 * would take them along. */
int ring_provide_buffer(gyre_backend *backend, uint32_t id, void *bytes, uint32_t size) {
  struct ring *ring = (struct ring *)backend;
  if (UNLIKELY(!ring->buffers) &&
      (!ring->takes_sockets || !(ring->setup_flags & IORING_SETUP_DEFER_TASKRUN) ||
       ring_claim(ring) != 0 || ring_check_sandbox(ring) != 0 || buffers_register(ring) != 0))
    return GYRE_DECLINED;
  add(ring->buffers, bytes, size, (uint16_t)id);
  return 0;
}
