/* Sends the datagrams at the head of a queue with one sendmmsg, on every backend. */
#include "state.h"

#include <netinet/in.h>

/* Fewer would not pay for the syscalls of may_owe_errors. */
enum { DATAGRAMS_MIN = 8, DATAGRAMS_PER_CALL = 64 };

/* What sendmsg would get as flags, or -1 for an operation that this file does not send. */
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

static bool has_option(int fd, int level, int name) {
  int value = 0;
  return getsockopt(fd, level, name, &value, &(socklen_t){sizeof value}) == 0 && value;
}

/* sendmmsg drops the error that ends it early. A datagram's own error comes again when it is sent
 * alone. One that the socket owes for an earlier datagram, such as ECONNREFUSED, does not. */
static bool may_owe_errors(gyre_loop *loop, int fd) {
  struct sockaddr_storage peer;
  return (fd_classify(loop, fd) & FD_LOCAL) ||
         getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) == 0 ||
         has_option(fd, IPPROTO_IP, IP_RECVERR) || has_option(fd, IPPROTO_IPV6, IPV6_RECVERR);
}

static int gather(const gyre_link *queue, int flags, struct mmsghdr *messages) {
  int count = 0;
  for (gyre_link *link = queue->next;
       link != queue && count < DATAGRAMS_PER_CALL && flags_of(op_of_fd_link(link)) == flags;
       link = link->next) {
    messages[count].msg_hdr = message_of(&op_of_fd_link(link)->request);
    messages[count++].msg_hdr.msg_flags = 0; /* sendmmsg, unlike sendmsg, heeds MSG_EOR here */
  }
  return count;
}

bool datagrams_send(gyre_loop *loop, struct fd_ops *ops) {
  gyre_link *queue = &ops->writing.ops;
  while (queue->next != queue->prev && flags_of(op_of_fd_link(queue->next)) >= 0 &&
         !(fd_classify(loop, ops->fd) & FD_STREAM)) {
    struct mmsghdr messages[DATAGRAMS_PER_CALL];
    int flags = flags_of(op_of_fd_link(queue->next));
    int count = gather(queue, flags, messages);
    if (count < DATAGRAMS_MIN || may_owe_errors(loop, ops->fd))
      return false;
    loop->counters.io_calls++;
    count_socket_call(loop, SEND_INLINE);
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
