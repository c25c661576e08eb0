/* The life of an operation: start, offer to the backend, cancel, finish. */
#include "state.h"

/* gyre_after leaves the predecessor in an inactive operation, for the next start alone. */
int op_refuse(gyre_op *op, int error) {
  if (!source_active(&op->source))
    op->chained = NULL;
  return error;
}

static int open_fd(gyre_loop *loop, const struct op_type *type, int fd) {
  if (fd < 0 && (type->has_path || type->has_no_fd))
    return 0;
  int error = 0;
  const struct fd_ops *ops = fd_ops_at(loop, fd);
  if (!ops && !(ops = fd_ops_open(loop, fd, &error)))
    return error;
  return ops->closer ? -EBADF : 0;
}

static int prepare(gyre_loop *loop, const struct op_type *type, const gyre_request *request) {
  int error = open_fd(loop, type, request->fd);
  return error || !type->prepare ? error : type->prepare(loop, request);
}

static void begin(gyre_loop *loop, const struct op_type *type, gyre_op *op) {
  struct fd_ops *ops = fd_ops_of(loop, op);
  if (type->queue == QUEUE_FILES) {
    file_add(loop, ops, op);
  } else if (type->queue == QUEUE_OTHERS) {
    gyre_list_append(&ops->others, &op->fd_link);
    type->begin(loop, op);
  } else {
    queue_add(loop, ops, op);
  }
}

static int check_start(gyre_loop *loop, const struct op_type *type, const gyre_op *previous,
                       const gyre_request *request) {
  if (!previous)
    return prepare(loop, type, request);
  if (!source_active(&previous->source))
    return -ENOENT;
  if (previous->chained)
    return -EBUSY;
  return request->fd == GYRE_PREVIOUS_FD ? 0 : open_fd(loop, type, request->fd);
}

int op_start(gyre_loop *loop, gyre_op *op, const gyre_request *request, gyre_op_cb callback) {
  if (!callback)
    return op_refuse(op, -EINVAL);
  if (source_active(&op->source))
    return -EBUSY;
  const struct op_type *type = op_type_of(request);
  gyre_op *previous = op->chained;
  op->chained = NULL;
  int error = check_start(loop, type, previous, request);
  if (error)
    return error;
  source_activate(loop, &op->source, SOURCE_OP);
  loop->unfinished++;
  op->callback = callback;
  op->request = *request;
  op->result = op->cancel_result = op->source.value = 0;
  op->progress = type->results_per_turn ? OP_MULTISHOT : 0;
  op->deadline_ns = UINT64_MAX;
  gyre_list_init(&op->source.link);
  gyre_list_init(&op->fd_link);
  if (is_observed(loop))
    observe_submission(loop, &op->source);
  if (previous)
    chain_add(loop, previous, op);
  else
    begin(loop, type, op);
  wake_embedder(loop);
  return 0;
}

void op_begin_late(gyre_loop *loop, gyre_op *op) {
  const struct op_type *type = op_type_of(&op->request);
  gyre_list_remove(&op->fd_link);
  op->progress &= OP_MULTISHOT | OP_PAUSED;
  op->request.backend_data = 0;
  int error = prepare(loop, type, &op->request);
  if (error) {
    op_finish(loop, op, error);
    return;
  }
  deadline_watch(loop, fd_ops_of(loop, op), op);
  begin(loop, type, op);
}

void op_finish(gyre_loop *loop, gyre_op *op, ssize_t result) {
  gyre_list_remove(&op->fd_link);
  if (UNLIKELY(op->progress & OP_MULTISHOT)) /* it may have been woken */
    gyre_list_remove(&op->source.link);
  op->result = UNLIKELY(op->cancel_result) && result == -ECANCELED ? op->cancel_result : result;
  if (UNLIKELY(op_is_pinned(op))) {
    zero_copy_linger(loop, op);
    return;
  }
  op->progress = OP_FINISHED;
  gyre_list_append(&loop->ready, &op->source.link);
}

void op_timer_start_at(gyre_loop *loop, gyre_timer *timer, uint64_t deadline_ns,
                       gyre_timer_cb callback) {
  timer->source.flags |= SOURCE_UNREF;
  timer->source.state = TIMER_INTERNAL;
  gyre_timer_start_at(loop, timer, deadline_ns, callback);
}

void op_timer_start(gyre_loop *loop, gyre_timer *timer, uint64_t delay_ns, gyre_timer_cb callback) {
  op_timer_start_at(loop, timer, loop_clock_ns(loop, real_clock_ns()) + delay_ns, callback);
}

static void end(gyre_loop *loop, gyre_op *op) {
  struct fd_ops *ops = fd_ops_at(loop, op->request.fd);
  if (ops && ops->cut_send == op)
    ops->cut_send = NULL;
  if (ops && ops->cut_write == op)
    ops->cut_write = NULL;
  if (op->request.kind == GYRE_REQUEST_WAIT_PROCESS) {
    gyre_release_fd(loop, op->request.fd);
    close(op->request.fd);
  }
  const struct op_type *type = op_type_of(&op->request);
  if (type->end)
    type->end(loop, op);
  if (op->chained)
    chain_continue(loop, op);
  loop->unfinished--;
  source_deactivate(loop, &op->source);
}

void op_dispatch(gyre_loop *loop, gyre_op *op) {
  ssize_t result = op->result;
  if (op->progress & OP_FINISHED)
    end(loop, op);
  else
    op->result = 0; /* which is no progress that a cancel should report */
  op->callback(loop, op, result);
}

bool op_offer(gyre_loop *loop, gyre_op *op) {
  gyre_backend *backend = loop->backend.main;
  if (!backend_knows_request(backend, &op->request) || (op->progress & OP_DECLINED))
    return false;
  op->progress |= OP_IN_FLIGHT;
  loop->ops.in_flight++;
  if (backend->type->submit(backend, &op->request) == 0)
    return true;
  op->progress = (op->progress & ~(uint32_t)OP_IN_FLIGHT) | OP_DECLINED;
  loop->ops.in_flight--;
  return false;
}

static void count_bytes(gyre_counters *counters, const struct op_type *type, uint64_t bytes) {
  bool is_file = type->queue == QUEUE_FILES;
  if (type->access == ACCESS_READS)
    *(is_file ? &counters->backend_bytes_read : &counters->backend_bytes_received) += bytes;
  else if (type->access == ACCESS_WRITES)
    *(is_file ? &counters->backend_bytes_written : &counters->backend_bytes_sent) += bytes;
}

/* These say that nothing happened. The kernel also cancels on its own, for instance when it cannot
 * start a worker, and a request needs memory that the syscall does not. The caller must see
 * neither. Only a sync may fail for an earlier write, and says so only once. */
static bool is_undone(const gyre_request *request, ssize_t result) {
  return result == GYRE_DECLINED || result == -EAGAIN || result == -ECANCELED || result == -EINTR ||
         (result == -ENOMEM && request->kind != GYRE_REQUEST_FSYNC);
}

/* A ring that is left behind declines even what it has done. */
static bool may_have_changed_file(const struct op_type *type, ssize_t result) {
  return (result > 0 || result == GYRE_DECLINED) && type->queue == QUEUE_FILES &&
         (type->access == ACCESS_WRITES || type->access == ACCESS_RESIZES);
}

void op_complete_request(gyre_host *host, gyre_request *request, ssize_t result) {
  gyre_loop *loop = loop_of_host(host);
  gyre_op *op = GYRE_CONTAINER_OF(request, gyre_op, request);
  op->progress &= ~(uint32_t)OP_IN_FLIGHT;
  loop->ops.in_flight--;
  const struct op_type *type = op_type_of(request);
  bool undone = is_undone(request, result);
  if (may_have_changed_file(type, result))
    op->progress |= OP_MUST_FINISH;
  if (undone && (op->progress & (OP_CANCELLED | OP_MUST_FINISH)) == OP_CANCELLED) {
    result = -ECANCELED;
  } else if (undone) {
    op->progress |= OP_DECLINED;
    loop->backend.redo_wait = true;
    result = WOULD_BLOCK;
  }
  if (result > 0)
    count_bytes(&loop->counters, type, (uint64_t)result);
  if (type->queue == QUEUE_FILES)
    route_complete(loop, op, result);
  else
    queue_complete(loop, op, result);
}

int gyre_cancel(gyre_loop *loop, gyre_op *op) {
  if (!source_active(&op->source))
    return -ENOENT;
  has_own_backend(loop);
  if (op->progress & (OP_FINISHED | OP_CANCELLED))
    return 0;
  const struct op_type *type = op_type_of(&op->request);
  if (op->progress & OP_WAITING) {
    chain_cancel(loop, op, false);
  } else if (type->queue == QUEUE_FILES) {
    file_cancel(loop, op);
  } else if (type->queue == QUEUE_OTHERS) {
    op->progress |= OP_CANCELLED;
    type->cancel(loop, op);
  } else {
    queue_cancel(loop, op);
  }
  wake_embedder(loop);
  return 0;
}

int gyre_release_fd(gyre_loop *loop, int fd) {
  if (fd < 0)
    return -EBADF;
  if ((size_t)fd >= loop->fds.count)
    return 0;
  struct fd_entry *entry = &loop->fds.entries[fd];
  read_ahead_stop(loop, fd);
  struct fd_ops *ops = fd_ops_at(loop, fd);
  bool had_multishot = ops && ops->receives_ahead;
  int result = ops ? fd_ops_release(loop, ops) : 0;
  int dropped = entry->flags & FD_HAS_BUFFER ? socket_buffer_release(loop, fd) : 0;
  if (result == 0 && had_multishot)
    result = dropped;
  entry->flags &= (uint16_t) ~(FD_READ_AHEAD | FD_WRITE_BEHIND);
  entry->small_sends = 0;
  if (entry->watcher)
    gyre_watcher_stop(loop, entry->watcher);
  fd_disarm(loop, fd);
  fd_forget_file(loop, fd);
  return has_own_backend(loop) && backend_holds_fd(loop->backend.main, fd) ? -EBUSY : result;
}

void op_describe(const gyre_op *op, gyre_description *out) {
  const struct op_type *type = op_type_of(&op->request);
  if (!type) { /* a carrier's, for some other call */
    *out = (gyre_description){.name = "gyre_job", .fd = op->request.fd};
    return;
  }
  *out = (gyre_description){type->name, (gyre_function)op->callback,
                            type->has_path ? op->request.path : NULL, op->request.fd, op->result};
}
