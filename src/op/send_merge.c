/* Joins the sends at the head of a queue into one sendmsg. Their `result` counts what has left. */
#include "state.h"

/* The kernel counts all of a zero-copy request against RLIMIT_MEMLOCK, however little it sends. */
enum { ZERO_COPY_MAX_BYTES = 1 << 20 };

static size_t piece_count(const gyre_op *op) {
  return op->request.kind == GYRE_REQUEST_SEND ? op->request.length : 1;
}

static size_t send_size(const gyre_op *op) {
  return op->request.kind == GYRE_REQUEST_SEND ? iov_size(op->request.iov, op->request.length)
                                               : op->request.length;
}

/* Appends what the send has left. Pieces that touch in memory become one. */
static size_t append_rest(struct iovec *out, size_t count, const gyre_op *op) {
  const struct iovec whole = {(void *)op->request.bytes, op->request.length};
  const struct iovec *iov = op->request.kind == GYRE_REQUEST_SEND ? op->request.iov : &whole;
  size_t skip = (size_t)op->result;
  for (size_t i = 0; i < piece_count(op); i++) {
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
  if (count <= 1)
    return true;
  struct iovec *old = ops->iov == &ops->first_iov ? NULL : ops->iov;
  struct iovec *iov = grow_array(old, &ops->iov_capacity, count, sizeof *iov);
  if (!iov)
    return false;
  if (!old)
    iov[0] = ops->first_iov;
  ops->iov = iov;
  return true;
}

/* The peer of a stream would take later bytes for the rest of a send that was cut or has failed. */
void queued_op_abort(gyre_loop *loop, struct fd_ops *ops, gyre_op *op, ssize_t error) {
  if (op->request.kind == GYRE_REQUEST_SEND_DATAGRAMS) { /* each stands alone */
    op_finish(loop, op, op->result > 0 ? op->result : error);
    return;
  }
  if (op_is_relay(op)) {
    relay_abort(loop, op, error);
    return;
  }
  bool leaves_gap = op->result > 0 || (error != -ECANCELED && op_is_merged_send(op) &&
                                       (fd_classify(loop, ops->fd) & FD_STREAM));
  op_finish(loop, op, op->result > 0 && error == -ECANCELED ? op->result : error);
  if (leaves_gap)
    sends_cut(loop, ops, op, error);
}

void sends_cut(gyre_loop *loop, struct fd_ops *ops, const gyre_op *cut, ssize_t error) {
  ops->cut_send = cut;
  GYRE_LIST_EACH (link, &ops->writing.ops) {
    gyre_op *op = op_of_fd_link(link);
    if (op_is_relay(op))
      relay_abort(loop, op, error);
    else if (op_is_send(op))
      op_finish(loop, op, error);
  }
}

static gyre_request zero_copy_request(const struct fd_ops *ops) {
  size_t length = ops->iov->iov_len;
  return (gyre_request){.kind = GYRE_REQUEST_SEND_ZERO_COPY,
                        .fd = ops->fd,
                        .bytes = ops->iov->iov_base,
                        .length = length < ZERO_COPY_MAX_BYTES ? length : ZERO_COPY_MAX_BYTES};
}

/* Returns the merged send, or NULL after failing the first send. */
gyre_op *sends_merge(gyre_loop *loop, struct fd_ops *ops) {
  gyre_op *first = op_of_fd_link(ops->writing.ops.next);
  bool is_zero_copy = zero_copy_suits(loop, first);
  size_t count = 0;
  ops->merged_count = 0;
  GYRE_LIST_EACH (link, &ops->writing.ops) {
    const gyre_op *op = op_of_fd_link(link);
    /* Datagrams must not merge. */
    if (op != first &&
        (is_zero_copy || !op_is_merged_send(op) || zero_copy_suits(loop, op) ||
         count + piece_count(op) > IOV_MAX || !(fd_classify(loop, ops->fd) & FD_STREAM)))
      break;
    if (!reserve_iov(ops, count + piece_count(op)))
      break;
    count = append_rest(ops->iov, count, op);
    ops->merged_count++;
  }
  if (ops->merged_count == 0) {
    queued_op_abort(loop, ops, first, -ENOMEM);
    return NULL;
  }
  if (limits_transfers(loop))
    count = limit_iov(loop, ops->fd, ops->iov, count);
  ops->message = (struct msghdr){.msg_iov = ops->iov, .msg_iovlen = count};
  ops->merged.request = (gyre_request){
      .kind = GYRE_REQUEST_SENDMSG, .fd = ops->fd, .message = &ops->message, .flags = MSG_NOSIGNAL};
  if (is_zero_copy)
    ops->merged.request = zero_copy_request(ops);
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
    size_t missing = send_size(op) - (size_t)op->result;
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
