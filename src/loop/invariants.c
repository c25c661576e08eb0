/* What must hold between turns. A debug build checks it after each. */
#include "state.h"

/* A walk of the whole table each turn would make a large loop crawl. */
enum { FDS_PER_TURN = 256 };

static size_t checked_length(const gyre_link *head) {
  size_t length = 0;
  GYRE_LIST_EACH (link, head) {
    assert(link->next->prev == link);
    length++;
  }
  return length;
}

static void check_ready_queue(const gyre_loop *loop) {
  size_t unfinished = 0;
  GYRE_LIST_EACH (link, &loop->ready) {
    const gyre_source *source = GYRE_CONTAINER_OF(link, gyre_source, link);
    assert(link->next->prev == link);
    assert(source->kind != SOURCE_TIMER && source->kind != SOURCE_HOOK);
    unfinished += source->kind == SOURCE_OP || source->kind == SOURCE_JOB;
    assert(source->kind != SOURCE_OP || ((const gyre_op *)source)->progress == OP_FINISHED ||
           ((const gyre_op *)source)->progress == OP_MULTISHOT);
  }
  assert(unfinished + loop->thread.pooled <= loop->unfinished);
}

static void check_fds(const gyre_loop *loop) {
  size_t armed = 0, in_side = 0, dirty = 0, in_flight = checked_length(&loop->ops.files_in_flight);
  size_t receiving = 0, held = 0;
  assert(in_flight == loop->ops.files_in_flight_count);
  for (size_t fd = 0; fd < loop->fds.count; fd++) {
    const struct fd_entry *entry = &loop->fds.entries[fd];
    const struct fd_ops *ops = fd_ops_at(loop, (int)fd);
    armed += entry->armed != 0;
    in_side += entry->armed && (entry->flags & FD_IN_SIDE);
    dirty += (entry->flags & FD_DIRTY) != 0;
    assert(!entry->watcher ||
           (source_active(&entry->watcher->source) && entry->watcher->fd == (int)fd));
    if (entry->flags & FD_HAS_BUFFER) {
      const struct socket_buffer *socket = loop->sockets.buffers[fd];
      receiving += socket->is_receiving;
      held += socket->held != 0;
      assert(socket->filled > 0 || gyre_list_empty(&socket->unread_link));
    }
    if (ops)
      in_flight += (size_t)(ops->reading.in_flight != NULL) + (ops->writing.in_flight != NULL);
  }
  for (int fd = loop->fds.first_dirty; fd >= 0; fd = loop->fds.entries[fd].next_dirty)
    dirty--;
  assert(dirty == 0);
  assert(receiving == loop->sockets.receiving && held <= loop->sockets.held_count);
  assert(armed == loop->fds.armed_count && in_side == loop->fds.side_count);
  assert(in_flight == loop->ops.in_flight);
}

void check_invariants(const gyre_loop *loop) {
  assert(loop->references <= SIZE_MAX / 2 && loop->unfinished <= SIZE_MAX / 2);
  assert(gyre_list_empty(&loop->time.wheel.due));
  assert(checked_length(&loop->ops.jobs.carriers) == loop->ops.jobs.count);
  check_ready_queue(loop);
  if (loop->counters.turns % (1 + loop->fds.count / FDS_PER_TURN) == 0)
    check_fds(loop);
}
