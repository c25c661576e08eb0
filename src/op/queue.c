/* An fd's operations. What the backend declines is tried at once, and then waits for readiness. */
#include "state.h"

/* A poll is in no queue. */
static bool is_in_queue(const gyre_op *op) {
  enum op_queue_kind queue = op_type_of(&op->request)->queue;
  return queue == QUEUE_READING || queue == QUEUE_WRITING;
}

static struct op_queue *queue_of(struct fd_ops *ops, const gyre_op *op) {
  return op_type_of(&op->request)->queue == QUEUE_WRITING ? &ops->writing : &ops->reading;
}

void queue_add(gyre_loop *loop, struct fd_ops *ops, gyre_op *op) {
  if (UNLIKELY(ops->cut_send != NULL) && op_is_send(op)) {
    op_finish(loop, op, cut_error(ops));
    return;
  }
  gyre_list_append(is_in_queue(op) ? &queue_of(ops, op)->ops : &ops->polls, &op->fd_link);
  /* An edge-triggered watcher of the fd must not hide what is ready already. */
  if (!is_in_queue(op))
    loop->fds.entries[ops->fd].flags |= FD_REARM;
  fd_mark_dirty(loop, ops->fd);
}

static bool is_plain_read(const gyre_op *op) {
  return op->request.kind == GYRE_REQUEST_RECV || op->request.kind == GYRE_REQUEST_SPLICE;
}

static void settle(gyre_loop *loop, struct fd_ops *ops, struct op_queue *queue, gyre_op *op,
                   ssize_t result) {
  queue->has_received = is_plain_read(op) && result > 0;
  if (op == &ops->merged)
    merged_send_complete(loop, ops, result);
  else if (!op_is_relay(op))
    op_finish(loop, op, result);
}

static bool may_offer(gyre_loop *loop, const struct fd_ops *ops, const struct op_queue *queue) {
  if (!loop->backend.main->type->submit || !offers_requests(loop) || op_is_relay(head_of(queue)))
    return false;
  if (head_of(queue)->request.kind == GYRE_REQUEST_CONNECT)
    return !ops->reading.in_flight;
  /* A datagram leaves sooner by a syscall. A local one also uses up its bytes before it finds its
   * receiver full, so a ring's second try would send an empty message. */
  if (queue == &ops->writing)
    return fd_classify(loop, ops->fd) & FD_STREAM;
  return !(loop->fds.entries[ops->fd].flags & (FD_READ_AHEAD | FD_HAS_BUFFER)) &&
         !fd_must_stay_unpinned(loop, ops->fd, FD_HOLDS_PORT);
}

/* A read that follows a finished read would mostly find nothing, and the wait tells us anyway. */
static bool still_watched(const gyre_loop *loop, const struct fd_ops *ops, const gyre_op *op) {
  return is_plain_read(op) && op == head_of(&ops->reading) && op->request.flags == 0 &&
         ops->reading.has_received && !(loop->fds.entries[ops->fd].flags & FD_HAS_BUFFER) &&
         (loop->fds.entries[ops->fd].armed & (GYRE_IN | GYRE_EDGE)) == GYRE_IN;
}

/* A read during a connect would find the socket unconnected, or take the connect's error. */
static bool awaits_connect(const struct fd_ops *ops, const struct op_queue *queue) {
  const gyre_op *writer = queue == &ops->reading ? head_of(&ops->writing) : NULL;
  return writer && writer->request.kind == GYRE_REQUEST_CONNECT;
}

/* A send or a shutdown must follow the bytes that were held back and then refused. */
static bool awaits_held_bytes(const gyre_loop *loop, const struct fd_ops *ops,
                              const struct op_queue *queue) {
  return UNLIKELY(loop->sockets.held_count > 0) && queue == &ops->writing && head_of(queue) &&
         !queue->in_flight && fd_has_flags(loop, ops->fd, FD_HAS_BUFFER) &&
         loop->sockets.buffers[ops->fd]->held;
}

bool queue_may_write(const gyre_loop *loop, const struct fd_ops *ops, const gyre_op *op) {
  return head_of(&ops->writing) == op && !awaits_held_bytes(loop, ops, &ops->writing);
}

/* The head, if it waits for nothing. */
static gyre_op *next_to_try(const struct op_queue *queue) {
  gyre_op *op = queue->in_flight || queue->waits_ready ? NULL : head_of(queue);
  return op && !(op->progress & OP_PAUSED) ? op : NULL;
}

static void wake_queue(gyre_loop *loop, struct fd_ops *ops, struct op_queue *queue, int events,
                       int awaited);

static void retry_send(gyre_loop *loop, gyre_timer *timer) {
  struct fd_ops *ops = GYRE_CONTAINER_OF(timer, struct fd_ops, send_retry);
  wake_queue(loop, ops, &ops->writing, GYRE_OUT, GYRE_OUT);
}

/* A local datagram socket polls as writable while a receiver other than its peer is full, and each
 * failed send is an edge. Nothing tells when there is room, so the send is tried ever more rarely.
 */
static void back_off_if_futile(gyre_loop *loop, struct fd_ops *ops) {
  enum { SHORTEST_NS = 16 * NS_PER_US, DOUBLINGS_MAX = 10 };
  unsigned wakes = ops->writing.futile_wakes;
  if (wakes > 0 && (fd_classify(loop, ops->fd) & (FD_LOCAL | FD_STREAM)) == FD_LOCAL &&
      poll_now(ops->fd, POLLOUT))
    op_timer_start(loop, &ops->send_retry,
                   (uint64_t)SHORTEST_NS << (wakes < DOUBLINGS_MAX ? wakes : DOUBLINGS_MAX),
                   retry_send);
}

static ssize_t try_head(gyre_loop *loop, const struct fd_ops *ops, gyre_op *op, bool just_woken) {
  /* An edge-triggered watch may have reported a shutdown before the operation started. */
  bool may_be_ready = just_woken || (loop->fds.entries[ops->fd].armed & GYRE_EDGE);
  if (op_is_relay(op))
    return relay_try(loop, op, may_be_ready);
  const struct op_type *type = op_type_of(&op->request);
  ssize_t result = type->try_call(loop, &op->request);
  if (result == WOULD_BLOCK && type->queue == QUEUE_READING && may_be_ready)
    return try_after_shutdown(loop, &op->request);
  return result;
}

static void advance(gyre_loop *loop, struct fd_ops *ops, struct op_queue *queue, bool is_ready) {
  if (awaits_connect(ops, queue))
    return;
  if (awaits_held_bytes(loop, ops, queue) && !(head_of(queue)->progress & OP_PAUSED)) {
    queue->waits_ready = true;
    return;
  }
  bool just_woken = is_ready;
  if (queue == &ops->writing && !queue->in_flight && !queue->waits_ready &&
      !datagrams_send(loop, ops))
    is_ready = true;
  for (gyre_op *op; (op = next_to_try(queue));) {
    if (op->progress & OP_MULTISHOT) {
      multishot_wait(loop, ops, op);
      break;
    }
    if (op_is_merged_send(op) && !(op = sends_merge(loop, ops)))
      continue;
    if (!is_ready && may_offer(loop, ops, queue)) {
      queue->in_flight = op;
      if (op_offer(loop, op))
        continue;
      queue->in_flight = NULL;
    }
    ssize_t result = !is_ready && still_watched(loop, ops, op)
                         ? WOULD_BLOCK
                         : try_head(loop, ops, op, just_woken);
    if (!just_woken || result != WOULD_BLOCK)
      queue->futile_wakes = 0;
    else if (queue->futile_wakes < FUTILE_WAKES_MAX)
      queue->futile_wakes++;
    just_woken = false;
    queue->waits_ready = result == WOULD_BLOCK;
    if (result != WOULD_BLOCK)
      settle(loop, ops, queue, op, result);
    else if (queue == &ops->writing && !op_is_relay(op))
      back_off_if_futile(loop, ops);
  }
}

void queues_flush(gyre_loop *loop, struct fd_client *client) {
  struct fd_ops *ops = (struct fd_ops *)client;
  /* A backend may complete one queue's request while it takes the other's. */
  do {
    advance(loop, ops, &ops->writing, false);
    advance(loop, ops, &ops->reading, false);
  } while (next_to_try(&ops->writing));
}

static uint32_t events_awaited(const gyre_op *poll) {
  return (uint32_t)poll->request.flags | GYRE_ERR | GYRE_HUP;
}

static uint32_t queue_interest(const struct op_queue *queue, int awaited) {
  return queue->waits_ready ? events_after_wakes(awaited, queue->futile_wakes) : 0;
}

uint32_t queues_interest(gyre_loop *loop, const struct fd_client *client) {
  const struct fd_ops *ops = (const struct fd_ops *)client;
  uint32_t events = queue_interest(&ops->reading, GYRE_IN);
  if (!source_active(&ops->send_retry.source))
    events |= queue_interest(&ops->writing, GYRE_OUT);
  if (!gyre_list_empty(&ops->files))
    events |= stream_interest(&ops->stream_reads) | stream_interest(&ops->stream_writes);
  else if (events && gyre_list_empty(&ops->polls))
    events |= GYRE_HINT;
  GYRE_LIST_EACH (link, &ops->polls)
    events |= events_awaited(op_of_fd_link(link));
  if (events && fd_must_stay_unpinned(loop, ops->fd, FD_HOLDS_PORT))
    events |= GYRE_UNPINNED;
  return events;
}

static void wake_queue(gyre_loop *loop, struct fd_ops *ops, struct op_queue *queue, int events,
                       int awaited) {
  if (!queue->waits_ready || (events >= 0 && !(events & (awaited | GYRE_ERR | GYRE_HUP))))
    return;
  if (events >= 0 && (head_of(queue)->progress & OP_MULTISHOT)) {
    multishot_wake(loop, head_of(queue));
    return;
  }
  queue->waits_ready = false;
  if (events < 0)
    queued_op_abort(loop, ops, head_of(queue), events);
  else
    advance(loop, ops, queue, true);
  fd_mark_dirty(loop, ops->fd);
}

void queues_report(gyre_loop *loop, struct fd_client *client, int events) {
  struct fd_ops *ops = (struct fd_ops *)client;
  if (!source_active(&ops->send_retry.source))
    wake_queue(loop, ops, &ops->writing, events, GYRE_OUT);
  wake_queue(loop, ops, &ops->reading, events, GYRE_IN);
  if (!gyre_list_empty(&ops->files)) {
    stream_report(loop, &ops->stream_writes, events);
    stream_report(loop, &ops->stream_reads, events);
  }
  GYRE_LIST_EACH (link, &ops->polls) {
    gyre_op *op = op_of_fd_link(link);
    int result = events < 0 ? events : events & (int)events_awaited(op);
    if (result == 0)
      continue;
    fd_mark_dirty(loop, ops->fd);
    op_finish(loop, op, result);
  }
}

static void count_on_ring(gyre_loop *loop, int kind) {
  if (kind == GYRE_REQUEST_RECV || kind == GYRE_REQUEST_RECVMSG)
    count_socket_call(loop, RECV_ON_RING);
  else if (kind == GYRE_REQUEST_SENDMSG || kind == GYRE_REQUEST_SEND_ZERO_COPY)
    count_socket_call(loop, SEND_ON_RING);
  else
    live_count_call(loop, (unsigned)kind, ROUTE_RING, REASON_OFFERED);
}

void queue_complete(gyre_loop *loop, gyre_op *op, ssize_t result) {
  if (result != WOULD_BLOCK && result != -ECANCELED)
    count_on_ring(loop, op->request.kind);
  struct fd_ops *ops = fd_ops_at(loop, op->request.fd);
  struct op_queue *queue = queue_of(ops, op);
  queue->in_flight = NULL;
  if (result != WOULD_BLOCK)
    settle(loop, ops, queue, op, result);
  else if (op == &ops->merged)
    head_of(queue)->progress |= OP_DECLINED;
  else if (op->request.kind == GYRE_REQUEST_CONNECT && !(fd_classify(loop, ops->fd) & FD_LOCAL))
    op->progress |= OP_CONNECTING; /* a lost ring may have begun it, but takes no local socket */
  if (head_of(queue) || op->request.kind == GYRE_REQUEST_CONNECT)
    fd_mark_dirty(loop, ops->fd);
}

void queue_cancel(gyre_loop *loop, gyre_op *op) {
  struct fd_ops *ops = fd_ops_at(loop, op->request.fd);
  struct op_queue *queue = queue_of(ops, op);
  gyre_op *in_flight = is_in_queue(op) ? queue->in_flight : NULL;
  if (in_flight &&
      (in_flight == op || (in_flight == &ops->merged && merged_send_includes(ops, op)))) {
    bool asked = in_flight->progress & OP_CANCELLED;
    op->progress |= OP_CANCELLED;
    in_flight->progress |= OP_CANCELLED;
    if (!asked)
      loop->backend.main->type->cancel(loop->backend.main, &in_flight->request);
    return;
  }
  if (head_of(queue) == op)
    queue->waits_ready = false;
  if (head_of(queue) == op)
    gyre_timer_stop(loop, queue == &ops->writing ? &ops->send_retry : &ops->accept_retry);
  queued_op_abort(loop, ops, op, -ECANCELED);
  fd_mark_dirty(loop, ops->fd);
}
