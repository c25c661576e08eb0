/* Sends the datagrams at the head of a queue with one sendmmsg, on every backend. */
#include "state.h"

enum { DATAGRAMS_PER_CALL = 64 };

/* What sendmsg would get as flags, or -1 for an operation that is no send. */
static int flags_of(const gyre_op *op) {
  if (op->request.kind == GYRE_REQUEST_SEND)
    return MSG_NOSIGNAL;
  return op->request.kind == GYRE_REQUEST_SENDMSG ? op->request.flags : -1;
}

static struct msghdr message_of(const gyre_request *request) {
  if (request->kind == GYRE_REQUEST_SENDMSG)
    return *request->message;
  return (struct msghdr){.msg_iov = (struct iovec *)request->iov, .msg_iovlen = request->length};
}

bool datagrams_send(gyre_loop *loop, struct fd_ops *ops) {
  gyre_link *queue = &ops->writing.ops;
  while (queue->next != queue->prev && flags_of(op_of_fd_link(queue->next)) >= 0 &&
         !(fd_classify(loop, ops->fd) & FD_STREAM)) {
    struct mmsghdr messages[DATAGRAMS_PER_CALL];
    int flags = flags_of(op_of_fd_link(queue->next));
    int count = 0;
    for (gyre_link *link = queue->next;
         link != queue && count < DATAGRAMS_PER_CALL && flags_of(op_of_fd_link(link)) == flags;
         link = link->next) {
      messages[count].msg_hdr = message_of(&op_of_fd_link(link)->request);
      messages[count++].msg_hdr.msg_flags = 0; /* sendmmsg, unlike sendmsg, heeds MSG_EOR here */
    }
    loop->counters.io_calls++;
    int sent =
        (int)RETRY_SYSCALL(sendmmsg(ops->fd, messages, (unsigned)count, flags | MSG_DONTWAIT));
    if (sent < 0 && sent != -EAGAIN)
      op_finish(loop, op_of_fd_link(queue->next), sent);
    for (int i = 0; i < sent; i++)
      op_finish(loop, op_of_fd_link(queue->next), messages[i].msg_len);
    if (sent < count)
      return false;
  }
  return true;
}
