/*
 * Faults in the ring's completions.
 *
 * A result must stay true to what happened, or the fault itself would lose bytes. So a request that
 * is to fail becomes a no-op before the kernel sees it, a short one is made short, and a multishot
 * request that is to end is cancelled. Only then is its CQE rewritten. With deferred task work,
 * CQEs appear only inside an enter.
 */
#include "chance.h"

#include <liburing.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { RINGS_MAX = 64, REWRITES_MAX = 32, SECTOR_BYTES = 4096 };
enum { OP_FTRUNCATE = 55 }; /* newer than liburing 2.3 */
enum { NOT_DONE = INTR | AGAIN | NOMEM | CANCELED };

struct rewrite {
  uint64_t user_data;
  int before, after;
};

/* By fd. */
static struct watched_ring {
  struct io_uring *uring;
  unsigned next_sqe, next_cqe;
  struct rewrite rewrites[REWRITES_MAX];
  size_t count;
} rings[RINGS_MAX];

void completions_watch(struct io_uring *uring) {
  if (uring->ring_fd < RINGS_MAX)
    rings[uring->ring_fd] =
        (struct watched_ring){uring->flags & IORING_SETUP_DEFER_TASKRUN ? uring : NULL};
}

static struct watched_ring *ring_of(int fd) {
  return fd < RINGS_MAX && rings[fd].uring ? &rings[fd] : NULL;
}

static bool is_stream(int fd) {
  int type = 0;
  getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
  return type == SOCK_STREAM;
}

/* ---- Before the kernel sees an SQE ---- */

static bool is_multishot(const struct io_uring_sqe *sqe) {
  return sqe->opcode == IORING_OP_POLL_ADD ? sqe->len & IORING_POLL_ADD_MULTI
                                           : sqe->flags & IOSQE_BUFFER_SELECT;
}

/* The loop can get round any of these, except that ENOBUFS is a socket's own answer. */
static int choose_error(const struct io_uring_sqe *sqe) {
  switch (sqe->opcode) {
  case IORING_OP_POLL_ADD:
    return take_completion_chance("a poll's CQE", HIDDEN | NOMEM | CANCELED);
  case IORING_OP_READ:
  case IORING_OP_READV:
  case IORING_OP_WRITE:
  case IORING_OP_WRITEV:
  case IORING_OP_READ_FIXED:
  case IORING_OP_WRITE_FIXED:
  case IORING_OP_FALLOCATE:
  case OP_FTRUNCATE:
  case IORING_OP_STATX:
    return take_completion_chance("a file request's CQE", HIDDEN | NOT_DONE);
  case IORING_OP_SEND_ZC:
    return take_completion_chance("a zero-copy send's CQE", HIDDEN | NOT_DONE | NOBUFS);
  case IORING_OP_ACCEPT:
  case IORING_OP_CONNECT:
  case IORING_OP_RECV:
  case IORING_OP_RECVMSG:
  case IORING_OP_SEND:
  case IORING_OP_SENDMSG: {
    bool is_buffered = is_multishot(sqe) || (sqe->msg_flags & MSG_DONTWAIT);
    int error = take_completion_chance("a socket request's CQE", HIDDEN | NOT_DONE);
    return error ? error
                 : take_completion_chance("a socket's CQE", (is_buffered ? HIDDEN : 0) | NOBUFS);
  }
  default:
    return 0;
  }
}

/* The length that would be short, or 0. A read that may wait is short only at the file's end. */
static unsigned short_length(const struct io_uring_sqe *sqe) {
  if (sqe->opcode == IORING_OP_WRITE ||
      (sqe->opcode == IORING_OP_READ && (sqe->rw_flags & RWF_NOWAIT)))
    return sqe->len / 2 / SECTOR_BYTES * SECTOR_BYTES;
  if (sqe->opcode == IORING_OP_SEND || sqe->opcode == IORING_OP_SEND_ZC ||
      sqe->opcode == IORING_OP_RECV)
    return is_stream(sqe->fd) ? sqe->len / 2 : 0;
  if (sqe->opcode != IORING_OP_SENDMSG || !is_stream(sqe->fd))
    return 0;
  const struct msghdr *message = (struct msghdr *)(uintptr_t)sqe->addr; /* NOLINT */
  return message->msg_iovlen && !message->msg_controllen ? (unsigned)message->msg_iov->iov_len / 2
                                                         : 0;
}

static void shorten(struct io_uring_sqe *sqe, unsigned length) {
  if (sqe->opcode == IORING_OP_SENDMSG) {
    sqe->opcode = IORING_OP_SEND;
    sqe->addr = (uintptr_t)((struct msghdr *)(uintptr_t)sqe->addr)->msg_iov->iov_base; /* NOLINT */
  }
  sqe->len = length;
}

static void alter(struct watched_ring *ring, struct io_uring_sqe *sqe) {
  int error = ring->count < REWRITES_MAX ? choose_error(sqe) : 0;
  unsigned length = short_length(sqe);
  if (error) {
    ring->rewrites[ring->count++] = (struct rewrite){sqe->user_data, 0, -error};
    *sqe = (struct io_uring_sqe){.opcode = IORING_OP_NOP,
                                 .flags = sqe->flags & IOSQE_IO_HARDLINK,
                                 .user_data = sqe->user_data};
  } else if (length > 0 && take_completion_chance("a short count", HIDDEN | SHORT)) {
    shorten(sqe, length);
  } else if (is_multishot(sqe) &&
             take_completion_chance("a multishot that ends at its first CQE", HIDDEN | SHORT)) {
    sqe->ioprio = 0;
    sqe->len = 0;
  }
}

void completions_before_enter(int fd) {
  struct watched_ring *ring = ring_of(fd);
  if (!ring)
    return;
  const struct io_uring_sq *queue = &ring->uring->sq;
  for (; ring->next_sqe != *queue->ktail; ring->next_sqe++)
    alter(ring, &queue->sqes[ring->next_sqe & queue->ring_mask]);
}

/* ---- Before the library sees a CQE ---- */

static void end_multishot(struct watched_ring *ring, const struct io_uring_cqe *cqe) {
  unsigned possible = HIDDEN | NOMEM | CANCELED | (cqe->flags & IORING_CQE_F_BUFFER ? NOBUFS : 0);
  int error = take_completion_chance("the last CQE of a multishot", possible);
  struct io_uring_sync_cancel_reg cancel = {.addr = cqe->user_data, .timeout = {-1, -1}};
  if (error && syscall(SYS_io_uring_register, ring->uring->ring_fd, IORING_REGISTER_SYNC_CANCEL,
                       &cancel, 1) >= 0)
    ring->rewrites[ring->count++] = (struct rewrite){cqe->user_data, -ECANCELED, -error};
}

static void rewrite(struct watched_ring *ring, struct io_uring_cqe *cqe) {
  for (size_t i = 0; i < ring->count; i++)
    if (ring->rewrites[i].user_data == cqe->user_data) {
      if (cqe->res == ring->rewrites[i].before)
        cqe->res = ring->rewrites[i].after;
      ring->rewrites[i--] = ring->rewrites[--ring->count];
    }
}

void completions_after_enter(int fd) {
  struct watched_ring *ring = ring_of(fd);
  if (!ring)
    return;
  const struct io_uring_cq *queue = &ring->uring->cq;
  if ((int)(*queue->khead - ring->next_cqe) > 0)
    ring->next_cqe = *queue->khead;
  for (; ring->next_cqe != *queue->ktail; ring->next_cqe++) {
    struct io_uring_cqe *cqe = &queue->cqes[ring->next_cqe & queue->ring_mask];
    if (!(cqe->flags & IORING_CQE_F_MORE))
      rewrite(ring, cqe);
    else if (ring->count < REWRITES_MAX)
      end_multishot(ring, cqe);
  }
}
