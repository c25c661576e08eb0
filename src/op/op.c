/* The life of an operation: start, offer to the backend, cancel, finish. */
#include "state.h"

int op_start(gyre_loop *loop, gyre_op *op, const gyre_request *request, gyre_op_cb callback) {
  if (!callback)
    return -EINVAL;
  if (source_active(&op->source))
    return -EBUSY;
  int error = 0;
  struct fd_ops *ops = NULL;
  if (request->fd >= 0 || !op_type_of(request)->has_path) {
    if (!(ops = fd_ops_open(loop, request->fd, &error)))
      return error;
    if (ops->closer)
      return -EBADF;
  }
  source_activate(loop, &op->source, SOURCE_OP);
  loop->unfinished++;
  op->callback = callback;
  op->request = *request;
  op->result = 0;
  op->progress = 0;
  gyre_list_init(&op->source.link);
  gyre_list_init(&op->fd_link);
  if (is_observed(loop))
    observe_submission(loop, &op->source);
  if (op_is_file(op))
    file_add(loop, ops, op);
  else
    queue_add(loop, ops, op);
  wake_embedder(loop);
  return 0;
}

void op_finish(gyre_loop *loop, gyre_op *op, ssize_t result) {
  gyre_list_remove(&op->fd_link);
  op->result = result;
  op->progress = OP_FINISHED;
  gyre_list_append(&loop->ready, &op->source.link);
}

void op_timer_start(gyre_loop *loop, gyre_timer *timer, uint64_t delay_ns, gyre_timer_cb callback) {
  timer->source.flags |= SOURCE_UNREF;
  timer->source.state = TIMER_INTERNAL;
  gyre_timer_start_at(loop, timer, gyre_clock_ns() + delay_ns, callback);
}

void op_dispatch(gyre_loop *loop, gyre_op *op) {
  struct fd_ops *ops = fd_ops_at(loop, op->request.fd);
  if (ops && ops->cut_send == op)
    ops->cut_send = NULL;
  if (ops && ops->cut_write == op)
    ops->cut_write = NULL;
  if (op->request.kind == GYRE_REQUEST_WAIT_PROCESS) {
    gyre_release_fd(loop, op->request.fd);
    close(op->request.fd);
  }
  loop->unfinished--;
  source_deactivate(loop, &op->source);
  op->callback(loop, op, op->result);
}

bool op_offer(gyre_loop *loop, gyre_op *op) {
  gyre_backend *backend = loop->backend.main;
  if (!backend->type->submit || (op->progress & OP_DECLINED))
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

void op_complete_request(gyre_host *host, gyre_request *request, ssize_t result) {
  gyre_loop *loop = loop_of_host(host);
  gyre_op *op = GYRE_CONTAINER_OF(request, gyre_op, request);
  op->progress &= ~(uint32_t)OP_IN_FLIGHT;
  loop->ops.in_flight--;
  bool undone = is_undone(request, result);
  if (undone && (op->progress & OP_CANCELLED)) {
    result = -ECANCELED;
  } else if (undone) {
    op->progress |= OP_DECLINED;
    loop->backend.redo_wait = true;
    result = WOULD_BLOCK;
  }
  if (result > 0)
    count_bytes(&loop->counters, op_type_of(request), (uint64_t)result);
  if (op_is_file(op))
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
  if (op_is_file(op))
    file_cancel(loop, op);
  else
    queue_cancel(loop, op);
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
  int error = ops ? fd_ops_release(loop, ops) : 0;
  if (entry->flags & FD_HAS_BUFFER)
    socket_buffer_release(loop, fd);
  entry->flags &= (uint16_t) ~(FD_READ_AHEAD | FD_WRITE_BEHIND);
  entry->small_sends = 0;
  if (entry->watcher)
    gyre_watcher_stop(loop, entry->watcher);
  fd_disarm(loop, fd);
  fd_forget_file(loop, fd);
  return has_own_backend(loop) && backend_holds_fd(loop->backend.main, fd) ? -EBUSY : error;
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
