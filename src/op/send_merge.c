/* Joins the sends at the head of a queue into one sendmsg. Their `result` counts what has left. */
#include "state.h"

/* Appends what the send has left. Pieces that touch in memory become one. */
static size_t append_rest(struct iovec *out, size_t count, const gyre_op *op) {
  const struct iovec *iov = op->request.iov;
  size_t skip = (size_t)op->result;
  for (size_t i = 0; i < op->request.length; i++) {
    if (skip >= iov[i].iov_len) {
      skip -= iov[i].iov_len;
      continue;
    }
    struct iovec rest = {(char *)iov[i].iov_base + skip, iov[i].iov_len - skip};
    skip = 0;
    if (count > 0 && (char *)out[count - 1].iov_base + out[count - 1].iov_len == rest.iov_base)
      out[count - 1].iov_len += rest.iov_len;
    else
      out[count++] = rest;
  }
  return count;
}

static bool reserve_iov(struct fd_ops *ops, size_t count) {
  struct iovec *iov = grow_array(ops->iov, &ops->iov_capacity, count + 1, sizeof *iov);
  if (iov)
    ops->iov = iov;
  return iov != NULL;
}

/* The peer of a stream would take later bytes for the rest of a send that was cut or has failed. */
void queued_op_abort(gyre_loop *loop, struct fd_ops *ops, gyre_op *op, ssize_t error) {
  if (op->request.kind == GYRE_REQUEST_SEND_DATAGRAMS) { /* each stands alone */
    op_finish(loop, op, op->result > 0 ? op->result : error);
    return;
  }
  bool leaves_gap =
      op->result > 0 || (error != -ECANCELED && op->request.kind == GYRE_REQUEST_SEND &&
                         (fd_classify(loop, ops->fd) & FD_STREAM));
  op_finish(loop, op, op->result > 0 && error == -ECANCELED ? op->result : error);
  if (!leaves_gap)
    return;
  ops->cut_send = op;
  GYRE_LIST_EACH (link, &ops->writing.ops)
    if (op_is_send(op_of_fd_link(link)))
      op_finish(loop, op_of_fd_link(link), error);
}

/* Returns the merged send, or NULL after failing the first send. */
gyre_op *sends_merge(gyre_loop *loop, struct fd_ops *ops) {
  gyre_op *first = op_of_fd_link(ops->writing.ops.next);
  size_t count = 0;
  ops->merged_count = 0;
  GYRE_LIST_EACH (link, &ops->writing.ops) {
    const gyre_op *op = op_of_fd_link(link);
    /* Datagrams must not merge. */
    if (op != first &&
        (op->request.kind != GYRE_REQUEST_SEND || count + op->request.length > IOV_MAX ||
         !(fd_classify(loop, ops->fd) & FD_STREAM)))
      break;
    if (!reserve_iov(ops, count + op->request.length))
      break;
    count = append_rest(ops->iov, count, op);
    ops->merged_count++;
  }
  if (ops->merged_count == 0) {
    queued_op_abort(loop, ops, first, -ENOMEM);
    return NULL;
  }
  if (UNLIKELY(loop->backend.main->type->limit != NULL))
    count = limit_iov(loop, ops->fd, ops->iov, count);
  ops->message = (struct msghdr){.msg_iov = ops->iov, .msg_iovlen = count};
  ops->merged.request = (gyre_request){
      .kind = GYRE_REQUEST_SENDMSG, .fd = ops->fd, .message = &ops->message, .flags = MSG_NOSIGNAL};
  ops->merged.progress = first->progress & OP_DECLINED;
  return &ops->merged;
}

bool merged_send_includes(const struct fd_ops *ops, const gyre_op *op) {
  const gyre_link *link = ops->writing.ops.next;
  for (size_t i = 0; i < ops->merged_count; i++, link = link->next)
    if (link == &op->fd_link)
      return true;
  return false;
}

void merged_send_complete(gyre_loop *loop, struct fd_ops *ops, ssize_t result) {
  size_t sent = result > 0 ? (size_t)result : 0;
  bool in_order = result >= 0; /* every send so far has left whole */
  size_t left = ops->merged_count;
  GYRE_LIST_EACH (link, &ops->writing.ops) {
    if (left-- == 0 || ops->cut_send)
      break;
    gyre_op *op = op_of_fd_link(link);
    size_t missing = iov_size(op->request.iov, op->request.length) - (size_t)op->result;
    size_t share = sent < missing ? sent : missing;
    op->result += (ssize_t)share;
    sent -= share;
    in_order &= share == missing;
    if (result < 0 && result != -ECANCELED)
      queued_op_abort(loop, ops, op, result);
    else if (in_order)
      op_finish(loop, op, op->result);
    else if (op->progress & OP_CANCELLED)
      queued_op_abort(loop, ops, op, -ECANCELED);
  }
}
