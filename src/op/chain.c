/*
 * Chains. The loop begins each operation as its predecessor calls back, so a chain may mix the
 * kernel's caches, the backend and the pool.
 *
 * An operation that waits is listed with its fd, where a release or a deadline finds it. One behind
 * a failure has a `cancel_result` of -ECANCELED, and still waits for its turn to call back.
 */
#include "state.h"

/* No backend has it yet, so `backend_data` is free. */
static gyre_op *predecessor_of(const gyre_op *op) {
  return (gyre_op *)(uintptr_t)op->request.backend_data;
}

static void link_behind(gyre_op *previous, gyre_op *op) {
  previous->chained = op;
  op->request.backend_data = (uintptr_t)previous;
}

gyre_op *gyre_after(gyre_op *previous, gyre_op *op) {
  if (!source_active(&op->source))
    op->chained = previous;
  return op;
}

static bool makes_fd(const gyre_op *op) {
  return op_type_of(&op->request)->makes_fd;
}

static void list_with_fd(gyre_loop *loop, gyre_op *op) {
  struct fd_ops *ops = fd_ops_of(loop, op);
  gyre_list_remove(&op->fd_link);
  gyre_list_append(&ops->others, &op->fd_link);
  deadline_watch(loop, ops, op);
}

/* All that will use the fd learn it at once, so that releasing it cancels them. */
static void pass_fd(gyre_loop *loop, gyre_op *op, int fd) {
  for (; op && op->request.fd == GYRE_PREVIOUS_FD; op = makes_fd(op) ? NULL : op->chained) {
    int error; /* it comes again when the operation begins */
    fd_ops_open(loop, fd, &error);
    op->request.fd = fd;
    list_with_fd(loop, op);
  }
}

void chain_add(gyre_loop *loop, gyre_op *previous, gyre_op *op) {
  op->progress |= OP_WAITING;
  link_behind(previous, op);
  list_with_fd(loop, op);
  if (!makes_fd(previous))
    pass_fd(loop, op, previous->request.fd);
}

void chain_cancel(gyre_loop *loop, gyre_op *op, bool ends_close) {
  if (op->request.kind == GYRE_REQUEST_CLOSE && !ends_close)
    return;
  gyre_op *previous = predecessor_of(op), *next = op->chained;
  previous->chained = op->chained = NULL;
  op_finish(loop, op, -ECANCELED);
  if (!next)
    return;
  link_behind(previous, next);
  if (!next->cancel_result)
    next->cancel_result = -ECANCELED;
  if (makes_fd(op))
    pass_fd(loop, next, -1);
}

static bool has_failed(const gyre_op *op) {
  const struct op_type *type = op_type_of(&op->request);
  return op->result < 0 || op->cancel_result == -ECANCELED ||
         (type->whole_result && (size_t)op->result < type->whole_result(&op->request));
}

void chain_continue(gyre_loop *loop, gyre_op *op) {
  gyre_op *next = op->chained;
  op->chained = NULL;
  if (has_failed(op))
    next->cancel_result = -ECANCELED;
  if (makes_fd(op))
    pass_fd(loop, next, op->result < 0 ? -1 : (int)op->result);
  if (!next->cancel_result || (next->request.kind == GYRE_REQUEST_CLOSE && next->request.fd >= 0))
    op_begin_late(loop, next);
  else
    op_finish(loop, next, -ECANCELED);
}

static void cancel_if_orphaned(gyre_loop *loop, gyre_op *op) {
  gyre_op *previous = op->progress & OP_WAITING ? predecessor_of(op) : NULL;
  while (previous && (previous->progress & OP_POOLED) && previous->chained)
    chain_cancel(loop, previous->chained, true);
}

void chains_leave_parent(gyre_loop *loop, struct fd_ops *ops) {
  fd_ops_visit(loop, ops, cancel_if_orphaned);
}
