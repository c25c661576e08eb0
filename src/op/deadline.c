/*
 * Deadlines. An operation has no room for a timer, so each fd has one for all of its operations.
 *
 * That timer only moves to an earlier time. When it fires it cancels what is overdue, and starts
 * again for the rest. So a busy connection that keeps putting its deadline off pays a comparison.
 */
#include "state.h"

static void mark_if_overdue(gyre_loop *loop, gyre_op *op) {
  if (op->deadline_ns > loop->time.now_ns)
    deadline_watch(loop, fd_ops_of(loop, op), op);
  else if (!(op->progress & OP_CANCELLED) && op->request.kind != GYRE_REQUEST_CLOSE)
    op->cancel_result = -ETIMEDOUT;
}

static void cancel_if_marked(gyre_loop *loop, gyre_op *op) {
  if (op->cancel_result == -ETIMEDOUT)
    gyre_cancel(loop, op);
}

/* In two passes, as one cancel can take along operations that are overdue themselves. */
static void on_deadline(gyre_loop *loop, gyre_timer *timer) {
  struct fd_ops *ops = GYRE_CONTAINER_OF(timer, struct fd_ops, deadline);
  has_own_backend(loop);
  fd_ops_visit(loop, ops, mark_if_overdue);
  fd_ops_visit(loop, ops, cancel_if_marked);
}

void deadline_watch(gyre_loop *loop, struct fd_ops *ops, const gyre_op *op) {
  gyre_timer *timer = &ops->deadline;
  if (op->deadline_ns < (source_active(&timer->source) ? timer->deadline_ns : UINT64_MAX))
    op_timer_start_at(loop, timer, op->deadline_ns, on_deadline);
}

int gyre_set_deadline(gyre_loop *loop, gyre_op *op, uint64_t deadline_ns) {
  if (!source_active(&op->source))
    return -ENOENT;
  op->deadline_ns = deadline_ns;
  if (!(op->progress & OP_FINISHED))
    deadline_watch(loop, fd_ops_of(loop, op), op);
  return 0;
}
