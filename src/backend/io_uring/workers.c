/*
 * What the kernel's worker threads may be given.
 *
 * A worker that sleeps while work is queued has the submitting thread make another, and interrupts
 * that thread's syscall to do so. So a thread, whatever rings it has, gives them one request at a
 * time. The exception is the O_DIRECT transfers of one fd. A worker only starts those, so one is
 * enough for any depth, and the thread is limited to one for as long as they last.
 */
#include "ring.h"

#include <stdatomic.h>

/* The ring that is using each thread's workers. Threads hash modulo this, and a collision only
 * declines more. */
static _Atomic(const struct ring *) users[64];

static _Atomic(const struct ring *) *user_of(const struct ring *ring) {
  return &users[ring->owner % COUNT_OF(users)];
}

/* A mapped read that is buffered waits for its pages, and one in bounds is made with RWF_NOWAIT. */
bool may_need_worker(const struct request_type *type, const gyre_request *request) {
  if (!type->uses_disk)
    return request->kind == GYRE_REQUEST_STATX;
  return !(request->file_facts & GYRE_FILE_MAPPED) ||
         (request->file_facts & (GYRE_FILE_DIRECT | GYRE_FILE_IN_BOUNDS)) == GYRE_FILE_DIRECT;
}

/* Returns the limit that held before, or 0 if it could not be changed. */
static unsigned set_limit(struct ring *ring, unsigned limit) {
  if (ring_check_sandbox(ring) != 0)
    return 0;
  unsigned limits[2] = {limit, 0}; /* of those for regular files, and no change to the others */
  ring->host->counters->backend_calls++;
  return io_uring_register_iowq_max_workers(&ring->uring, limits) == 0 ? limits[0] : 0;
}

bool workers_admit(struct ring *ring, const gyre_request *request) {
  bool can_share = request->kind != GYRE_REQUEST_STATX && request->kind != GYRE_REQUEST_FTRUNCATE &&
                   request->kind != GYRE_REQUEST_FALLOCATE &&
                   (request->file_facts & GYRE_FILE_DIRECT);
  if (ring->workers.are_unavailable)
    return false;
  if (ring->workers.requests == 0) {
    const struct ring *none = NULL;
    if (!atomic_compare_exchange_strong(user_of(ring), &none, ring))
      return false;
    ring->workers.shared_fd = can_share ? request->fd : -1;
  } else if (!can_share || request->fd != ring->workers.shared_fd ||
             (!ring->workers.old_limit && !(ring->workers.old_limit = set_limit(ring, 1)))) {
    return false;
  }
  ring->workers.requests++;
  return true;
}

/* The kernel cancels a request for which it could make no worker, after 50 ms of retries that also
 * interrupt the thread. So it is not asked again. */
void workers_release(struct ring *ring, bool found_none) {
  ring->workers.are_unavailable |= found_none;
  if (--ring->workers.requests > 0)
    return;
  if (ring->workers.old_limit && ring->exists && ring_is_claimed(ring))
    set_limit(ring, ring->workers.old_limit);
  ring->workers.old_limit = 0;
  *user_of(ring) = NULL;
}

void workers_leave_parent(const struct ring *ring) {
  if (ring->workers.requests > 0)
    *user_of(ring) = NULL;
}
