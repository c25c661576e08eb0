/* Socket calls that never block: for callers who transfer at once, and for parked operations. */
#include "op.h"

#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>

#ifndef P_PIDFD
#define P_PIDFD ((idtype_t)3)
#endif

enum { LIMITED_PIECES = 16 };

static bool is_limited(const gyre_loop *loop) {
  return UNLIKELY(loop->backend && loop->backend->type->limit);
}

/* After a short transfer, a program that watches for edges may wait for the next one. */
static bool is_watched_for_edges(const gyre_loop *loop, int fd) {
  const gyre_watcher *watcher = gyre_watcher_of(loop, fd);
  return watcher && (watcher->events & GYRE_EDGE);
}

static size_t transfer_limit(gyre_loop *loop, int fd, size_t length, int direction) {
  if (!is_limited(loop) || length < 2 || socket_option(fd, SO_TYPE) != SOCK_STREAM ||
      is_watched_for_edges(loop, fd))
    return length;
  return loop->backend->type->limit(loop->backend, fd, length, direction);
}

/* Cuts the pieces down to the backend's limit, and returns how many remain. */
size_t limit_pieces(gyre_loop *loop, int fd, struct iovec *pieces, size_t count) {
  size_t length = transfer_limit(loop, fd, size_of_pieces(pieces, count), GYRE_OUT);
  for (size_t i = 0; i < count; i++) {
    if (pieces[i].iov_len >= length) {
      pieces[i].iov_len = length;
      return i + 1;
    }
    length -= pieces[i].iov_len;
  }
  return count;
}

ssize_t gyre_try_recv(gyre_loop *loop, int fd, void *buffer, size_t length, int flags) {
  if (is_limited(loop) && !(flags & ~MSG_DONTWAIT))
    length = transfer_limit(loop, fd, length, GYRE_IN);
  loop->counters.io_calls++;
  return RETRY_SYSCALL(recv(fd, buffer, length, flags));
}

static ssize_t send_message(gyre_loop *loop, int fd, const struct msghdr *message, int flags) {
  loop->counters.io_calls++;
  if (is_plain_message(message))
    return RETRY_SYSCALL(send(fd, message->msg_iov->iov_base, message->msg_iov->iov_len, flags));
  return RETRY_SYSCALL(sendmsg(fd, message, flags));
}

ssize_t gyre_try_send(gyre_loop *loop, int fd, const struct iovec *pieces, size_t count,
                      int flags) {
  struct msghdr message = {.msg_iov = (struct iovec *)pieces, .msg_iovlen = count};
  struct iovec limited[LIMITED_PIECES];
  if (is_limited(loop) && count > 0 && count <= LIMITED_PIECES &&
      ((flags & MSG_DONTWAIT) || (fcntl(fd, F_GETFL) & O_NONBLOCK))) {
    message.msg_iov = memcpy(limited, pieces, count * sizeof *pieces);
    message.msg_iovlen = limit_pieces(loop, fd, limited, count);
  }
  return send_message(loop, fd, &message, flags);
}

/* Calling connect again tells how the first call is doing. */
static ssize_t attempt_connect(gyre_op *op) {
  const gyre_request *request = &op->request;
  const struct sockaddr *address = request->name;
  ssize_t result = RETRY_SYSCALL(connect(request->fd, address, (socklen_t)request->length));
  bool again = op->progress & OP_CONNECTING;
  op->progress |= OP_CONNECTING;
  if (result == -EINPROGRESS || (again && result == -EALREADY))
    return WOULD_BLOCK;
  return again && result == -EISCONN ? 0 : result;
}

static ssize_t attempt_reap(int pidfd) {
  siginfo_t info = {0};
  if (waitid(P_PIDFD, (id_t)pidfd, &info, WEXITED | WNOHANG) < 0)
    return -errno;
  if (info.si_pid == 0)
    return -EAGAIN;
  if (info.si_code == CLD_EXITED)
    return W_EXITCODE(info.si_status, 0);
  return info.si_status | (info.si_code == CLD_DUMPED ? WCOREFLAG : 0);
}

static ssize_t attempt(gyre_loop *loop, const gyre_request *request) {
  int fd = request->fd;
  if (request->kind == GYRE_REQUEST_RECV)
    return gyre_try_recv(loop, fd, request->buffer, request->length, request->flags | MSG_DONTWAIT);
  if (request->kind == GYRE_REQUEST_SENDMSG)
    return send_message(loop, fd, request->name, request->flags | MSG_DONTWAIT);
  loop->counters.io_calls++;
  switch (request->kind) {
  case GYRE_REQUEST_ACCEPT:
    return RETRY_SYSCALL(accept4(fd, (struct sockaddr *)request->buffer, (socklen_t *)request->name,
                                 request->flags));
  case GYRE_REQUEST_RECVMSG:
    return RETRY_SYSCALL(recvmsg(fd, request->buffer, request->flags | MSG_DONTWAIT));
  case GYRE_REQUEST_SHUTDOWN:
    return or_errno(shutdown(fd, request->flags));
  default:
    return attempt_reap(fd);
  }
}

ssize_t attempt_socket_op(gyre_loop *loop, gyre_op *op) {
  if (op->request.kind == GYRE_REQUEST_CONNECT) {
    loop->counters.io_calls++;
    return attempt_connect(op);
  }
  ssize_t result = attempt(loop, &op->request);
  return result == -EAGAIN ? WOULD_BLOCK : result;
}
