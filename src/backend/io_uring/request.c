/* Operations as ring requests. Whatever the ring would get wrong is declined. */
#include "ring.h"

#include <fcntl.h>
#include <sys/stat.h>

/*
 * At the file's position, concurrent ring reads return the same block, and a short write does not
 * move it. Pipes, terminals and devices wait, or do not, where the syscall does the opposite. An
 * append could not be repeated if the loop changed thread. A buffered write goes to a kernel
 * worker, which is no quicker than ours. A cached read is copied inside the submit call.
 */
static bool transfer_suits_ring(const gyre_request *request) {
  if (request->offset < 0 || request->length > COPY_MAX_BYTES || file_type(request->fd) != S_IFREG)
    return false;
  int flags = fcntl(request->fd, F_GETFL);
  if (request->kind == GYRE_REQUEST_WRITE)
    return (flags & (O_DIRECT | O_APPEND | O_NONBLOCK)) == O_DIRECT;
  return !(flags & O_NONBLOCK);
}

/* Not taken: open, which does not wait for a FIFO's other end; close, which finishes too late for
 * an exec of the file; and shutdown, which never blocks but always goes to a kernel worker. */
static bool suits_ring(const struct ring *ring, const gyre_request *request) {
  switch (request->kind) {
  case GYRE_REQUEST_CONNECT: /* a local socket connects at once or not at all */
    return ring->takes_sockets && ((const struct sockaddr *)request->name)->sa_family != AF_UNIX;
  case GYRE_REQUEST_ACCEPT:
  case GYRE_REQUEST_RECV:
  case GYRE_REQUEST_RECVMSG:
  case GYRE_REQUEST_SENDMSG:
    return ring->takes_sockets;
  case GYRE_REQUEST_READ:
  case GYRE_REQUEST_WRITE:
    return ring->takes_files && transfer_suits_ring(request);
  case GYRE_REQUEST_FSYNC:
  case GYRE_REQUEST_STATX:
    return ring->takes_files;
  default:
    return false;
  }
}

static size_t clamp_length(size_t length) {
  return length < INT32_MAX ? length : INT32_MAX;
}

static void prepare_send(struct io_uring_sqe *entry, const gyre_request *request) {
  const struct msghdr *message = request->name;
  if (is_plain_message(message))
    io_uring_prep_send(entry, request->fd, message->msg_iov->iov_base,
                       clamp_length(message->msg_iov->iov_len), request->flags);
  else
    io_uring_prep_sendmsg(entry, request->fd, message, (unsigned)request->flags);
}

static void prepare(struct io_uring_sqe *entry, const gyre_request *request) {
  int fd = request->fd;
  switch (request->kind) {
  case GYRE_REQUEST_ACCEPT:
    io_uring_prep_accept(entry, fd, request->buffer, (socklen_t *)request->name, request->flags);
    break;
  case GYRE_REQUEST_CONNECT:
    io_uring_prep_connect(entry, fd, request->name, (socklen_t)request->length);
    break;
  case GYRE_REQUEST_RECV:
    io_uring_prep_recv(entry, fd, request->buffer, clamp_length(request->length), request->flags);
    break;
  case GYRE_REQUEST_RECVMSG:
    io_uring_prep_recvmsg(entry, fd, request->buffer, (unsigned)request->flags);
    break;
  case GYRE_REQUEST_SENDMSG:
    prepare_send(entry, request);
    break;
  case GYRE_REQUEST_READ:
    io_uring_prep_read(entry, fd, request->buffer, (unsigned)request->length,
                       (uint64_t)request->offset);
    break;
  case GYRE_REQUEST_WRITE:
    io_uring_prep_write(entry, fd, request->name, (unsigned)request->length,
                        (uint64_t)request->offset);
    break;
  case GYRE_REQUEST_FSYNC:
    io_uring_prep_fsync(entry, fd, request->flags ? IORING_FSYNC_DATASYNC : 0);
    break;
  default:
    io_uring_prep_statx(entry, fd, request->name, request->flags, request->mode, request->buffer);
  }
}

/* A kernel worker lets go of a file some time after it has posted the result. Until then the file
 * keeps its locks and cannot be run. A no-op that is linked behind the request completes later. */
static bool needs_fence(const gyre_request *request) {
  return request->kind == GYRE_REQUEST_READ || request->kind == GYRE_REQUEST_WRITE ||
         request->kind == GYRE_REQUEST_FSYNC;
}

static void add_fence(struct ring *ring, struct io_uring_sqe *entry, uint32_t index) {
  entry->flags |= IOSQE_IO_HARDLINK;
  struct io_uring_sqe *fence = io_uring_get_sqe(&ring->uring);
  io_uring_prep_nop(fence);
  fence->user_data = pack(TAG_FENCE, 0, index);
}

static bool reserve_ticket(struct ring *ring) {
  if (ring->free_ticket)
    return true;
  struct ticket *tickets =
      grow_array(ring->tickets, &ring->ticket_count, ring->tickets_used + 1, sizeof *tickets);
  if (!tickets)
    return false;
  ring->tickets = tickets;
  ring->free_ticket = (uint32_t)++ring->tickets_used;
  return true;
}

int ring_submit(gyre_backend *backend, gyre_request *request) {
  struct ring *ring = (struct ring *)backend;
  if (!suits_ring(ring, request) || ring_claim(ring) != 0 || !reserve_ticket(ring) ||
      (request->fd >= 0 && !watch_reserve(ring, request->fd)))
    return GYRE_DECLINED;
  if (ring->reads_ahead && inbox_take(ring, request))
    return 0;
  uint8_t entries = needs_fence(request) ? 2 : 1;
  if (!ring_make_room(ring, entries))
    return GYRE_DECLINED;
  struct io_uring_sqe *entry = io_uring_get_sqe(&ring->uring);
  uint32_t index = ring->free_ticket - 1;
  struct ticket *ticket = &ring->tickets[index];
  ring->free_ticket = ticket->next_free;
  ring->tickets_held++;
  ticket->request = request;
  ticket->result = GYRE_DECLINED;
  ticket->awaited = entries;
  if (request->fd >= 0)
    ring->watches[request->fd].requests++;
  prepare(entry, request);
  entry->user_data = request->backend_data = pack(TAG_REQUEST, ticket->generation, index);
  if (entries > 1)
    add_fence(ring, entry, index);
  return 0;
}

static void finish_ticket(struct ring *ring, uint32_t index) {
  struct ticket *ticket = &ring->tickets[index];
  gyre_request *request = ticket->request;
  int result = ticket->result;
  *ticket = (struct ticket){.generation = (uint16_t)(ticket->generation + 1),
                            .next_free = ring->free_ticket};
  ring->free_ticket = index + 1;
  ring->tickets_held--;
  ring->completed = true;
  if (request->fd >= 0)
    ring->watches[request->fd].requests--;
  ring->host->complete(ring->host, request, result);
}

void request_complete(struct ring *ring, const struct io_uring_cqe *cqe) {
  uint32_t index = (uint32_t)cqe->user_data;
  struct ticket *ticket = &ring->tickets[index];
  if (cqe->user_data >> 48 == TAG_REQUEST)
    ticket->result = cqe->res;
  if (--ticket->awaited == 0)
    finish_ticket(ring, index);
}

void ring_cancel(gyre_backend *backend, gyre_request *request) {
  struct ring *ring = (struct ring *)backend;
  if (request->backend_data >> 48 == TAG_INBOX) {
    inbox_cancel(ring, request);
    return;
  }
  /* Making room can complete the request. The cancel then finds nothing, which is harmless. */
  uint64_t target = request->backend_data;
  ring_claim(ring);
  ring_queue_cancel(ring, target);
}

/* A cancel that has returned is not enough: a request holds its file until its last completion. */
void ring_release_fd(gyre_backend *backend, int fd) {
  struct ring *ring = (struct ring *)backend;
  inbox_release(ring, fd);
  if ((size_t)fd >= ring->watch_count || ring->watches[fd].requests == 0)
    return;
  ring_claim(ring);
  while (ring->watches[fd].requests > 0 && ring_await(ring))
    continue;
}

void requests_decline(struct ring *ring) {
  for (size_t index = 0; index < ring->tickets_used; index++)
    if (ring->tickets[index].request)
      finish_ticket(ring, (uint32_t)index);
}
