/* Requests in flight: their submission, cancellation and completion. */
#include "ring.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>

/* A kernel worker lets go of a file some time after it has posted the result. Until then the file
 * keeps its locks and cannot be run. A no-op that is linked behind the request completes later. */
static void add_fence(struct ring *ring, struct io_uring_sqe *sqe, uint32_t index) {
  sqe->flags |= IOSQE_IO_HARDLINK;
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
  const struct request_type *type = request_type_of(request);
  if (!type || !type->suits(ring, request) || !ring_takes_work(ring) || !reserve_ticket(ring) ||
      (request->fd >= 0 && !watch_reserve(ring, request->fd)))
    return GYRE_DECLINED;
  bool uses_worker = may_need_worker(type, request);
  if (!ring_make_room(ring, type->uses_disk ? 2 : 1) ||
      (uses_worker && !workers_admit(ring, request)))
    return GYRE_DECLINED;
  struct io_uring_sqe *sqe = io_uring_get_sqe(&ring->uring);
  uint32_t index = ring->free_ticket - 1;
  struct ticket *ticket = &ring->tickets[index];
  ring->free_ticket = ticket->next_free;
  ring->tickets_held++;
  ticket->request = request;
  ticket->uses_worker = uses_worker;
  ticket->result = GYRE_DECLINED;
  if (request->fd >= 0)
    ring->watches[request->fd].requests++;
  type->prepare(sqe, request);
  if (ring->registered.wanted && type->uses_disk && (request->file_facts & GYRE_FILE_DIRECT))
    registered_apply(ring, sqe);
  sqe->user_data = request->backend_data = pack(TAG_REQUEST, ticket->generation, index);
  ticket->must_be_whole = type->uses_disk && (sqe->rw_flags & RWF_NOWAIT);
  ticket->awaited = type->uses_disk && !ticket->must_be_whole ? 2 : 1;
  if (ticket->awaited > 1)
    add_fence(ring, sqe, index);
  return 0;
}

static void free_ticket(struct ring *ring, uint32_t index) {
  struct ticket *ticket = &ring->tickets[index];
  *ticket = (struct ticket){.generation = (uint16_t)(ticket->generation + 1),
                            .next_free = ring->free_ticket};
  ring->free_ticket = index + 1;
}

static void finish_ticket(struct ring *ring, uint32_t index, gyre_completion *completion) {
  struct ticket *ticket = &ring->tickets[index];
  gyre_request *request = ticket->request;
  completion->result = ticket->result;
  if (ticket->uses_worker)
    workers_release(ring, ticket->result == -ECANCELED && !ticket->is_cancelled);
  ring->tickets_retired -= ticket->is_retired;
  if (ticket->awaits_notice)
    ticket->request = NULL;
  else
    free_ticket(ring, index);
  ring->tickets_held--;
  ring->completed = true;
  if (request->fd >= 0)
    ring->watches[request->fd].requests--;
  if (request->kind == GYRE_REQUEST_RECV_MULTISHOT)
    ring->host->complete_with(ring->host, request, completion);
  else
    ring->host->complete(ring->host, request, completion->result);
}

/* ---- Zero-copy sends ---- */

static void finish_notice(struct ring *ring, uint32_t index) {
  const struct ticket ticket = ring->tickets[index];
  free_ticket(ring, index);
  if (!ticket.pin)
    return;
  ring->pins--;
  ring->pins_retired -= ticket.is_retired;
  ring->completed = true;
  ring->host->unpin_bytes(ring->host, ticket.pin);
}

/* A copy needs no optmem, no pages that can be pinned, and no Linux 6.0. If the error is the
 * send's own, it comes again. */
static bool refuses_zero_copy(int result) {
  return result == -ENOBUFS || result == -EFAULT || result == -EINVAL || result == -EMSGSIZE;
}

/* A send that has failed may get a notice too, but has left no bytes in use. */
static void zero_copy_complete(struct ring *ring, uint32_t index, const struct io_uring_cqe *cqe) {
  struct ticket *ticket = &ring->tickets[index];
  ticket->result = refuses_zero_copy(cqe->res) ? GYRE_DECLINED : cqe->res;
  ticket->awaits_notice = (cqe->flags & IORING_CQE_F_MORE) && !ticket->has_notice;
  if (ticket->awaits_notice && cqe->res > 0) {
    ticket->pin = ring->host->pin_bytes(ring->host, ticket->request);
    ticket->pinned_fd = ticket->request->fd;
    ticket->pinned_releases = ring->watches[ticket->pinned_fd].releases;
    ring->pins++;
  }
  finish_ticket(ring, index, &(gyre_completion){0});
}

void requests_unpin_acknowledged(struct ring *ring) {
  for (uint32_t index = 0; index < ring->tickets_used; index++) {
    const struct ticket *ticket = &ring->tickets[index];
    int unacknowledged;
    if (ticket->pin && ticket->is_retired &&
        ticket->pinned_releases == ring->watches[ticket->pinned_fd].releases &&
        ioctl(ticket->pinned_fd, SIOCOUTQ, &unacknowledged) == 0 && unacknowledged == 0)
      finish_notice(ring, index);
  }
}

/* ---- Any request ---- */

void request_complete(struct ring *ring, const struct io_uring_cqe *cqe) {
  uint32_t index = (uint32_t)cqe->user_data;
  struct ticket *ticket = &ring->tickets[index];
  if (UNLIKELY(cqe->flags & IORING_CQE_F_NOTIF)) {
    ticket->has_notice = true;
    if (ticket->awaits_notice)
      finish_notice(ring, index);
    return;
  }
  if (ticket->request->kind == GYRE_REQUEST_SEND_ZERO_COPY) {
    zero_copy_complete(ring, index, cqe);
    return;
  }
  gyre_completion completion = {.result = cqe->res};
  if (cqe->flags & IORING_CQE_F_BUFFER) {
    ring->buffers_taken++;
    completion.flags = GYRE_COMPLETION_BUFFER;
    completion.buffer_id = cqe->flags >> IORING_CQE_BUFFER_SHIFT;
  }
  if (cqe->flags & IORING_CQE_F_MORE) {
    completion.flags |= GYRE_COMPLETION_MORE;
    ring->completed = true;
    ring->host->complete_with(ring->host, ticket->request, &completion);
    return;
  }
  /* A kernel worker looks a registered buffer up late, when it may have been unregistered. */
  bool may_lack_buffer = cqe->res == -EFAULT && request_type_of(ticket->request)->uses_disk;
  if (cqe->user_data >> 48 == TAG_REQUEST && !may_lack_buffer &&
      (!ticket->must_be_whole || (size_t)cqe->res == transfer_size(ticket->request)))
    ticket->result = cqe->res;
  if (--ticket->awaited == 0)
    finish_ticket(ring, index, &completion);
}

void ring_cancel(gyre_backend *backend, gyre_request *request) {
  struct ring *ring = (struct ring *)backend;
  /* Making room can complete the request. The cancel then finds nothing, which is harmless. */
  uint64_t target = request->backend_data;
  ring->tickets[(uint32_t)target].is_cancelled = true;
  ring_claim(ring);
  ring_queue_cancel(ring, target);
}

static bool has_retired_request(const struct ring *ring, int fd) {
  for (size_t index = 0; index < ring->tickets_used; index++)
    if (ring->tickets[index].is_retired && ring->tickets[index].request &&
        ring->tickets[index].request->fd == fd)
      return true;
  return false;
}

/* A cancel that has returned is not enough: a request holds its file until its last completion. */
void ring_release_fd(gyre_backend *backend, int fd) {
  struct ring *ring = (struct ring *)backend;
  if ((size_t)fd >= ring->watch_count)
    return;
  if (ring->watches[fd].requests > 0)
    ring_claim(ring);
  while (ring->watches[fd].requests > 0) {
    if (UNLIKELY(ring->tickets_retired > 0) && has_retired_request(ring, fd))
      retired_collect(ring, -1);
    else
      ring_await(ring);
  }
  ring->watches[fd].releases++;
}

void requests_decline(struct ring *ring, bool retired) {
  for (size_t index = 0; index < ring->tickets_used; index++) {
    const struct ticket *ticket = &ring->tickets[index];
    if (ticket->request && ticket->is_retired == retired)
      finish_ticket(ring, (uint32_t)index, &(gyre_completion){0});
    else if (ticket->awaits_notice && ticket->is_retired == retired)
      finish_notice(ring, (uint32_t)index);
  }
}
