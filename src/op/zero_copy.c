/*
 * gyre_send_zero_copy. It leaves as any send does, through send_merge.c, and then lingers.
 *
 * Each request that leaves bytes with the kernel pins the operation. One that has finished with
 * pins is out of the queue, and calls back when the last is gone. It holds no file, so its fd may
 * be closed meanwhile. A gyre_close does that at once, and is itself pinned by such operations.
 *
 * `request.flags` counts the pins. A send's `request.buffer` is the close that it pins, and its
 * `request.offset` the socket's inode once the fd has been released.
 */
#include "state.h"

/* Below this, pinning the pages and awaiting the peer's acknowledgement cost more than a copy. */
enum { ZERO_COPY_MIN_BYTES = 16 << 10 };

bool zero_copy_suits(gyre_loop *loop, const gyre_op *op) {
  return op->request.kind == GYRE_REQUEST_SEND_ZERO_COPY && !(op->progress & OP_DECLINED) &&
         op->request.length - (size_t)op->result >= ZERO_COPY_MIN_BYTES &&
         (fd_classify(loop, op->request.fd) & (FD_STREAM | FD_LOCAL)) == FD_STREAM;
}

/* With OP_CANCELLED, no cancel and no deadline touches it. */
void zero_copy_linger(gyre_loop *loop, gyre_op *op) {
  bool is_close = op->request.kind == GYRE_REQUEST_CLOSE;
  op->progress = OP_LINGERING | OP_CANCELLED;
  gyre_list_append(is_close ? &loop->ops.without_fd.others : &fd_ops_of(loop, op)->others,
                   &op->fd_link);
}

void *zero_copy_pin(gyre_host *host, gyre_request *request) {
  gyre_loop *loop = loop_of_host(host);
  gyre_op *op = head_of(&fd_ops_at(loop, request->fd)->writing);
  op->request.flags++;
  loop->ops.pins++;
  return op;
}

static bool finishes_without_pin(gyre_loop *loop, gyre_op *op) {
  if (--op->request.flags > 0 || !(op->progress & OP_LINGERING))
    return false;
  op_finish(loop, op, op->result);
  return true;
}

void zero_copy_unpin(gyre_host *host, void *pin) {
  gyre_loop *loop = loop_of_host(host);
  gyre_op *op = pin;
  loop->ops.pins--;
  if (finishes_without_pin(loop, op) && op->request.buffer)
    finishes_without_pin(loop, op->request.buffer);
}

static void list_without_fd(gyre_loop *loop, gyre_op *op) {
  gyre_list_remove(&op->fd_link);
  gyre_list_append(&loop->ops.without_fd.others, &op->fd_link);
}

/* After a release and close(2), the number may stand for another file. */
bool zero_copy_release(gyre_loop *loop, struct fd_ops *ops, gyre_op *closer) {
  bool lingers = false;
  GYRE_LIST_EACH (link, &ops->others) {
    gyre_op *op = op_of_fd_link(link);
    struct stat about = {0};
    if (!(op->progress & OP_LINGERING))
      continue;
    if (file_type(ops->fd) == S_IFSOCK)
      fstat(ops->fd, &about);
    if (op->request.offset != 0 && op->request.offset != (int64_t)about.st_ino) {
      list_without_fd(loop, op);
      continue;
    }
    op->request.offset = (int64_t)about.st_ino;
    lingers = true;
    if (closer) {
      op->request.buffer = closer;
      closer->request.flags++;
      list_without_fd(loop, op);
    }
  }
  return lingers;
}

static void drop_pins(gyre_loop *loop, gyre_op *op) {
  while (op->request.kind == GYRE_REQUEST_SEND_ZERO_COPY && op->request.flags > 0)
    zero_copy_unpin(&loop->backend.host, op);
}

static void drop_pins_of_fd(gyre_loop *loop, struct fd_ops *ops) {
  fd_ops_visit(loop, ops, drop_pins);
}

void zero_copy_leave_parent(gyre_loop *loop) {
  if (loop->ops.pins > 0)
    fd_ops_each(loop, drop_pins_of_fd);
}

/* For the request that the backend has just declined. */
static ssize_t try_with_copy(gyre_loop *loop, gyre_request *request) {
  const struct msghdr *message = &fd_ops_at(loop, request->fd)->message;
  return try_sendmsg(loop,
                     &(gyre_request){.fd = request->fd, .message = message, .flags = MSG_NOSIGNAL});
}

const struct op_type send_zero_copy_type = {
    "gyre_send_zero_copy",         QUEUE_WRITING, try_with_copy, .access = ACCESS_WRITES,
    .whole_result = transfer_size,
};

int gyre_send_zero_copy(gyre_loop *loop, gyre_op *op, int fd, const void *bytes, size_t length,
                        gyre_op_cb callback) {
  if ((!bytes && length > 0) || length > SSIZE_MAX)
    return op_refuse(op, -EINVAL);
  return START(SEND_ZERO_COPY, .fd = fd, .bytes = bytes, .length = length);
}
