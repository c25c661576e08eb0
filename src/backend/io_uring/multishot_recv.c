/*
 * The multishot_recv setting: plain receives on stream sockets are served from a multishot request.
 *
 * The kernel fills buffers from a ring that all sockets share. They queue in the socket's inbox,
 * and each receive is a copy from there. A program can tell, since bytes leave the kernel before it
 * asks for them. A socket that hoards buffers loses its multishot request, and when none is free a
 * receive goes the ordinary way, so the shortage never reaches the caller.
 */
#include "ring.h"

#include <string.h>
#include <sys/mman.h>

enum { BUFFERS = 2048, BUFFER_BYTES = 4096, HOARD_MAX = 32 };

struct inbox {
  gyre_request *reader;
  uint16_t first, last, held; /* a queue of buffers */
  int error;                  /* follows the buffers */
  bool armed, stopping, starved, classified, is_stream;
};

struct inboxes {
  struct io_uring_buf shelf[BUFFERS]; /* the kernel's ring of free buffers; first, for alignment */
  char bytes[BUFFERS][BUFFER_BYTES];
  struct {
    uint16_t start, end, next;
    bool held;
  } buffers[BUFFERS];
  struct inbox *by_fd;
  size_t count;
};

static void shelve(struct inboxes *all, uint16_t id) {
  struct io_uring_buf_ring *shelf = (struct io_uring_buf_ring *)all->shelf;
  all->buffers[id].held = false;
  io_uring_buf_ring_add(shelf, all->bytes[id], BUFFER_BYTES, id, BUFFERS - 1, 0);
  io_uring_buf_ring_advance(shelf, 1);
}

int inboxes_register(struct ring *ring) {
  if (!ring->inboxes) {
    void *memory = mmap(NULL, sizeof *ring->inboxes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
      return -errno;
    ring->inboxes = memory;
  }
  struct inboxes *all = ring->inboxes;
  memset(all->shelf, 0, sizeof all->shelf);
  for (size_t id = 0; id < BUFFERS; id++)
    if (!all->buffers[id].held)
      shelve(all, (uint16_t)id);
  struct io_uring_buf_reg registration = {.ring_addr = (uintptr_t)all->shelf,
                                          .ring_entries = BUFFERS};
  return io_uring_register_buf_ring(&ring->uring, &registration, 0);
}

void inboxes_free(struct ring *ring) {
  if (!ring->inboxes)
    return;
  gyre_free(ring->inboxes->by_fd);
  munmap(ring->inboxes, sizeof *ring->inboxes);
}

static struct inbox *inbox_of(const struct ring *ring, int fd) {
  return ring->inboxes && (size_t)fd < ring->inboxes->count ? &ring->inboxes->by_fd[fd] : NULL;
}

static void finish(struct ring *ring, struct inbox *inbox, ssize_t result) {
  gyre_request *reader = inbox->reader;
  inbox->reader = NULL;
  ring->completed = true;
  ring->host->complete(ring->host, reader, result);
}

static void drop_first(struct inboxes *all, struct inbox *inbox) {
  uint16_t id = inbox->first;
  inbox->first = all->buffers[id].next;
  inbox->held--;
  shelve(all, id);
}

static size_t copy_out(struct inboxes *all, struct inbox *inbox, char *out, size_t room) {
  size_t copied = 0;
  while (inbox->held > 0 && copied < room) {
    uint16_t id = inbox->first;
    size_t size = (size_t)(all->buffers[id].end - all->buffers[id].start);
    size = size < room - copied ? size : room - copied;
    memcpy(out + copied, all->bytes[id] + all->buffers[id].start, size);
    copied += size;
    if ((all->buffers[id].start += (uint16_t)size) == all->buffers[id].end)
      drop_first(all, inbox);
  }
  return copied;
}

/* Answers the reader from what has arrived, if anything has. */
static bool serve(struct ring *ring, struct inbox *inbox) {
  int error = inbox->error;
  if (inbox->held > 0) {
    finish(ring, inbox,
           (ssize_t)copy_out(ring->inboxes, inbox, inbox->reader->buffer, inbox->reader->length));
  } else if (error) {
    inbox->error = 0;
    finish(ring, inbox, error);
  }
  return !inbox->reader;
}

static bool arm(struct ring *ring, struct inbox *inbox, int fd) {
  struct io_uring_sqe *sqe = ring_get_sqe(ring);
  if (!sqe)
    return false;
  io_uring_prep_recv_multishot(sqe, fd, NULL, 0, 0);
  sqe->flags |= IOSQE_BUFFER_SELECT;
  sqe->buf_group = 0;
  sqe->user_data = pack(TAG_INBOX, 0, (uint32_t)fd);
  inbox->armed = true;
  inbox->stopping = false;
  return true;
}

bool inbox_take(struct ring *ring, gyre_request *request) {
  struct inboxes *all = ring->inboxes;
  if (request->kind != GYRE_REQUEST_RECV || request->flags != 0 || request->length == 0)
    return false;
  struct inbox *by_fd = grow_array(all->by_fd, &all->count, (size_t)request->fd + 1, sizeof *by_fd);
  if (!by_fd)
    return false;
  all->by_fd = by_fd;
  struct inbox *inbox = &by_fd[request->fd];
  if (!inbox->classified)
    inbox->is_stream = socket_option(request->fd, SO_TYPE) == SOCK_STREAM;
  inbox->classified = true;
  inbox->reader = request;
  request->backend_data = pack(TAG_INBOX, 0, (uint32_t)request->fd);
  if (serve(ring, inbox) || inbox->armed ||
      (inbox->is_stream && !inbox->starved && arm(ring, inbox, request->fd)))
    return true;
  inbox->starved = false;
  inbox->reader = NULL;
  return false;
}

static void stop(struct ring *ring, struct inbox *inbox, int fd) {
  if (inbox->armed && !inbox->stopping) {
    inbox->stopping = true;
    ring_queue_cancel(ring, pack(TAG_INBOX, 0, (uint32_t)fd));
  }
}

static void hold(struct inboxes *all, struct inbox *inbox, uint16_t id, int size) {
  all->buffers[id].start = 0;
  all->buffers[id].end = (uint16_t)size;
  all->buffers[id].held = true;
  *(inbox->held++ == 0 ? &inbox->first : &all->buffers[inbox->last].next) = id;
  inbox->last = id;
}

void inbox_complete(struct ring *ring, const struct io_uring_cqe *cqe) {
  int fd = (int)(uint32_t)cqe->user_data;
  struct inbox *inbox = inbox_of(ring, fd);
  if (cqe->flags & IORING_CQE_F_BUFFER)
    hold(ring->inboxes, inbox, (uint16_t)(cqe->flags >> IORING_CQE_BUFFER_SHIFT),
         cqe->res > 0 ? cqe->res : 0);
  inbox->armed = (cqe->flags & IORING_CQE_F_MORE) != 0;
  inbox->starved = cqe->res == -ENOBUFS;
  if (cqe->res < 0 && cqe->res != -ENOBUFS && cqe->res != -ECANCELED)
    inbox->error = cqe->res;
  /* The end of the stream is not stored, since every later receive finds it again. */
  if (inbox->reader && !serve(ring, inbox) && !inbox->armed)
    finish(ring, inbox, cqe->res == 0 ? 0 : GYRE_DECLINED);
  if (inbox->held > HOARD_MAX)
    stop(ring, inbox, fd);
}

void inbox_cancel(struct ring *ring, const gyre_request *request) {
  finish(ring, inbox_of(ring, request->fd), -ECANCELED);
}

void inbox_release(struct ring *ring, int fd) {
  struct inbox *inbox = inbox_of(ring, fd);
  if (!inbox)
    return;
  if (inbox->armed)
    ring_claim(ring);
  stop(ring, inbox, fd);
  while (inbox->armed && ring_await(ring))
    continue;
  while (inbox->held > 0)
    drop_first(ring->inboxes, inbox);
  *inbox = (struct inbox){0};
}

/* The ring is gone. What had arrived is ours, and stays. */
void inboxes_restart(struct ring *ring) {
  struct inbox *inbox;
  for (int fd = 0; (inbox = inbox_of(ring, fd)); fd++) {
    inbox->armed = false;
    if (inbox->reader)
      finish(ring, inbox, GYRE_DECLINED);
  }
}
