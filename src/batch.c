/* Joins the sends at the head of a lane into one sendmsg. Their `result` counts what has left. */
#include "op.h"

/* Appends what the send has left. Pieces that touch in memory become one. */
static size_t append_rest(struct iovec *out, size_t count, const gyre_op *op) {
  const struct iovec *pieces = op->request.name;
  size_t skip = (size_t)op->result;
  for (size_t i = 0; i < op->request.length; i++) {
    if (skip >= pieces[i].iov_len) {
      skip -= pieces[i].iov_len;
      continue;
    }
    struct iovec rest = {(char *)pieces[i].iov_base + skip, pieces[i].iov_len - skip};
    skip = 0;
    if (count > 0 && (char *)out[count - 1].iov_base + out[count - 1].iov_len == rest.iov_base)
      out[count - 1].iov_len += rest.iov_len;
    else
      out[count++] = rest;
  }
  return count;
}

static bool reserve_pieces(struct channel *channel, size_t count) {
  struct iovec *pieces =
      grow_array(channel->pieces, &channel->piece_capacity, count + 1, sizeof *pieces);
  if (pieces)
    channel->pieces = pieces;
  return pieces != NULL;
}

/* Returns the batch, or NULL after failing the first send. */
gyre_op *batch_gather(gyre_loop *loop, struct channel *channel) {
  gyre_op *first = op_of_fd_link(channel->writing.ops.next);
  size_t count = 0;
  channel->batch_ops = 0;
  GYRE_LIST_EACH (link, &channel->writing.ops) {
    const gyre_op *op = op_of_fd_link(link);
    /* Datagrams must not merge. */
    if (op != first &&
        (op->request.kind != GYRE_REQUEST_SEND || count + op->request.length > IOV_MAX ||
         !(slot_classify(loop, channel->fd) & SLOT_STREAM)))
      break;
    if (!reserve_pieces(channel, count + op->request.length))
      break;
    count = append_rest(channel->pieces, count, op);
    channel->batch_ops++;
  }
  if (channel->batch_ops == 0) {
    op_finish(loop, first, -ENOMEM);
    return NULL;
  }
  if (UNLIKELY(loop->backend->type->limit != NULL))
    count = limit_pieces(loop, channel->fd, channel->pieces, count);
  channel->message = (struct msghdr){.msg_iov = channel->pieces, .msg_iovlen = count};
  channel->batch.request = (gyre_request){.kind = GYRE_REQUEST_SENDMSG,
                                          .fd = channel->fd,
                                          .name = &channel->message,
                                          .flags = MSG_NOSIGNAL};
  channel->batch.progress = first->progress & OP_DECLINED;
  return &channel->batch;
}

bool batch_includes(const struct channel *channel, const gyre_op *op) {
  const gyre_link *link = channel->writing.ops.next;
  for (size_t i = 0; i < channel->batch_ops; i++, link = link->next)
    if (link == &op->fd_link)
      return true;
  return false;
}

void batch_settle(gyre_loop *loop, struct channel *channel, ssize_t result) {
  size_t sent = result > 0 ? (size_t)result : 0;
  bool in_order = result >= 0; /* every send so far has left whole */
  size_t left = channel->batch_ops;
  GYRE_LIST_EACH (link, &channel->writing.ops) {
    if (left-- == 0)
      break;
    gyre_op *op = op_of_fd_link(link);
    size_t missing = size_of_pieces(op->request.name, op->request.length) - (size_t)op->result;
    size_t share = sent < missing ? sent : missing;
    op->result += (ssize_t)share;
    sent -= share;
    in_order &= share == missing;
    if (result < 0 && result != -ECANCELED)
      op_finish(loop, op, result);
    else if (in_order)
      op_finish(loop, op, op->result);
    else if (op->progress & OP_CANCELLED)
      op_finish(loop, op, op->result > 0 ? op->result : -ECANCELED);
  }
}
