#include "ring.h"

#include <string.h>
#include <sys/mman.h>

enum { SQ_ENTRIES = 1024, BUFFERS_MIN = 16, BUFFERS_MAX = 32768, BUFFER_BYTES_MAX = 64 << 20 };

struct io_uring ring;

static struct io_uring_buf_ring *free_buffers;
static char *buffers;
static size_t buffer_size;
static unsigned buffer_count;

void ring_open(void) {
  struct io_uring_params params = {
      .flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN | IORING_SETUP_TASKRUN_FLAG |
               IORING_SETUP_SUBMIT_ALL | IORING_SETUP_CQSIZE,
      .cq_entries = 2 * (SQ_ENTRIES + (unsigned)options.connections),
  };
  int result = io_uring_queue_init_params(SQ_ENTRIES, &ring, &params);
  if (result < 0)
    fail("io_uring_setup: %s", result == -EINVAL ? "it needs Linux 6.1" : strerror(-result));
  need(io_uring_register_ring_fd(&ring), "io_uring_register_ring_fd");
}

void ring_check_enter(int result) {
  if (result != -EINTR && result != -ETIME)
    need(result, "io_uring_enter");
}

struct io_uring_sqe *ring_sqe(uint64_t user_data) {
  struct io_uring_sqe *sqe;
  while (!(sqe = io_uring_get_sqe(&ring)))
    ring_check_enter(io_uring_submit(&ring));
  io_uring_sqe_set_data64(sqe, user_data);
  return sqe;
}

unsigned ring_provide_buffers(size_t size) {
  buffer_size = size;
  buffer_count = BUFFERS_MIN;
  while (buffer_count < 2 * options.connections && buffer_count < BUFFERS_MAX &&
         buffer_count * size < BUFFER_BYTES_MAX)
    buffer_count *= 2;
  size_t ring_size = buffer_count * sizeof(struct io_uring_buf);
  free_buffers = mmap(NULL, ring_size + buffer_count * size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (free_buffers == MAP_FAILED)
    fail("out of memory");
  buffers = (char *)free_buffers + ring_size;
  struct io_uring_buf_reg registration = {.ring_addr = (uintptr_t)free_buffers,
                                          .ring_entries = buffer_count};
  need(io_uring_register_buf_ring(&ring, &registration, 0), "io_uring_register_buf_ring");
  for (unsigned id = 0; id < buffer_count; id++)
    ring_return_buffer(id);
  return buffer_count;
}

void ring_receive(int fd, bool multishot, uint64_t user_data) {
  struct io_uring_sqe *sqe = ring_sqe(user_data);
  (multishot ? io_uring_prep_recv_multishot : io_uring_prep_recv)(sqe, fd, NULL, 0, 0);
  sqe->flags |= IOSQE_BUFFER_SELECT;
  sqe->buf_group = 0;
}

char *ring_buffer(unsigned id) {
  return buffers + id * buffer_size;
}

void ring_return_buffer(unsigned id) {
  io_uring_buf_ring_add(free_buffers, ring_buffer(id), (unsigned)buffer_size, (unsigned short)id,
                        io_uring_buf_ring_mask(buffer_count), 0);
  io_uring_buf_ring_advance(free_buffers, 1);
}
