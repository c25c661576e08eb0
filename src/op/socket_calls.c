/* Socket calls that never block: for callers who transfer at once, and for operations. */
#include "state.h"

#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>

enum { LIMITED_IOVECS = 16 };

bool limits_transfers(const gyre_loop *loop) {
  return UNLIKELY(loop->backend.main && loop->backend.main->type->limit) || is_simulated(loop);
}

/* After a short transfer, a program that watches for edges may wait for the next one. */
static bool is_watched_for_edges(const gyre_loop *loop, int fd) {
  const gyre_watcher *watcher = gyre_watcher_of(loop, fd);
  return watcher && (watcher->events & GYRE_EDGE);
}

size_t transfer_limit(gyre_loop *loop, int fd, size_t length, int direction) {
  /* A length that the kernel would refuse must stay one. */
  if (!limits_transfers(loop) || length < 2 || length > SSIZE_MAX ||
      socket_option(fd, SO_TYPE) != SOCK_STREAM || is_watched_for_edges(loop, fd))
    return length;
  if (is_simulated(loop))
    return simulated_limit(loop, fd, length, direction);
  return loop->backend.main->type->limit(loop->backend.main, fd, length, direction);
}

/* Cuts the iov down to `length` bytes, and returns how many remain. */
static size_t cut_iov(struct iovec *iov, size_t count, size_t length) {
  for (size_t i = 0; i < count && length > 0; i++) {
    if (iov[i].iov_len >= length) {
      iov[i].iov_len = length;
      return i + 1;
    }
    length -= iov[i].iov_len;
  }
  return count;
}

size_t limit_iov(gyre_loop *loop, int fd, struct iovec *iov, size_t count) {
  return cut_iov(iov, count, transfer_limit(loop, fd, iov_size(iov, count), GYRE_OUT));
}

ssize_t gyre_try_recv(gyre_loop *loop, int fd, void *buffer, size_t length, int flags) {
  bool is_plain = flags == GYRE_ANY_FD || !(flags & ~MSG_DONTWAIT);
  if (limits_transfers(loop) && is_plain)
    length = transfer_limit(loop, fd, length, GYRE_IN);
  if (fd_has_flags(loop, fd, FD_READ_AHEAD | FD_HAS_BUFFER) && is_plain)
    return read_ahead_recv(loop, fd, buffer, length, flags & MSG_DONTWAIT);
  loop->counters.io_calls++;
  count_socket_call(loop, RECV_INLINE);
  if (is_simulated(loop) && is_plain)
    return simulated_recv(loop, fd, buffer, length, flags);
  if (flags == GYRE_ANY_FD)
    return RETRY_SYSCALL(read(fd, buffer, length));
  return RETRY_SYSCALL(recv(fd, buffer, length, flags));
}

static bool may_block(int fd, int flags) {
  return !(flags & MSG_DONTWAIT) && !(fcntl(fd, F_GETFL) & O_NONBLOCK);
}

static ssize_t call_send(int fd, const struct msghdr *message, int flags) {
  const struct iovec *iov = message->msg_iov;
  if (flags == GYRE_ANY_FD)
    return RETRY_SYSCALL(message->msg_iovlen == 1 ? write(fd, iov->iov_base, iov->iov_len)
                                                  : writev(fd, iov, (int)message->msg_iovlen));
  if (is_plain_message(message))
    return RETRY_SYSCALL(send(fd, iov->iov_base, iov->iov_len, flags));
  return RETRY_SYSCALL(sendmsg(fd, message, flags));
}

static ssize_t send_message(gyre_loop *loop, int fd, const struct msghdr *message, int flags) {
  loop->counters.io_calls++;
  count_socket_call(loop, SEND_INLINE);
  if (!is_simulated(loop))
    return call_send(fd, message, flags);
  int error = simulated_send_error(loop, fd, may_block(fd, flags));
  ssize_t result = error ? error : call_send(fd, message, flags);
  simulated_count_sent(loop, fd, result);
  return result;
}

static ssize_t send_now(gyre_loop *loop, int fd, const struct iovec *iov, size_t count, int flags) {
  struct msghdr message = {.msg_iov = (struct iovec *)iov, .msg_iovlen = count};
  struct iovec limited[LIMITED_IOVECS];
  size_t size = limits_transfers(loop) && !may_block(fd, flags) ? iov_size(iov, count) : 0;
  size_t length = size > 0 ? transfer_limit(loop, fd, size, GYRE_OUT) : 0;
  if (length < size) {
    for (; iov->iov_len == 0; count--) /* so that the few which are copied have some bytes */
      iov++;
    count = count < LIMITED_IOVECS ? count : LIMITED_IOVECS;
    message.msg_iov = memcpy(limited, iov, count * sizeof *iov);
    message.msg_iovlen = cut_iov(limited, count, length);
  }
  return send_message(loop, fd, &message, flags);
}

ssize_t gyre_try_send(gyre_loop *loop, int fd, const struct iovec *iov, size_t count, int flags) {
  if (!fd_has_flags(loop, fd, FD_WRITE_BEHIND | FD_HAS_BUFFER))
    return send_now(loop, fd, iov, count, flags);
  ssize_t result = write_behind_send(loop, fd, iov, count, flags & ~GYRE_ANY_FD);
  if (result == GYRE_DECLINED)
    result = send_now(loop, fd, iov, count, flags);
  if (result < 0) /* the next would fail too, so it must not be held and reported as sent */
    loop->fds.entries[fd].small_sends = 0;
  return result;
}

/* The result of one syscall, as an operation's try_call gives it. */
static ssize_t tried(gyre_loop *loop, ssize_t result) {
  loop->counters.io_calls++;
  return unless_blocked(result);
}

ssize_t try_accept(gyre_loop *loop, gyre_request *request) {
  if (is_simulated(loop) && simulation_injects(INJECT_EMFILE))
    return -EMFILE;
  ssize_t result =
      tried(loop, RETRY_SYSCALL(accept4(request->fd, (struct sockaddr *)request->buffer,
                                        request->address_length, request->flags)));
  if (result != WOULD_BLOCK)
    live_count_call(loop, (unsigned)request->kind, ROUTE_INLINE, REASON_NONBLOCKING);
  return result;
}

static int call_connect(gyre_loop *loop, int fd, const struct sockaddr *address, socklen_t length,
                        bool is_first_call) {
  loop->counters.io_calls++;
  const struct simulated_fd *file = is_simulated(loop) ? simulated_fd_open(loop, fd) : NULL;
  if (file && is_first_call && file->socket_type == SOCK_STREAM &&
      simulation_injects(INJECT_ECONNREFUSED))
    return -ECONNREFUSED;
  int result = (int)RETRY_SYSCALL(connect(fd, address, length));
  if (file) /* so that the end which accepts it finds its peer */
    simulated_fd_open(loop, fd);
  return result;
}

int gyre_try_connect(gyre_loop *loop, int fd, const struct sockaddr *address, socklen_t length) {
  return call_connect(loop, fd, address, length, true);
}

/* Calling connect again tells how the first call is doing. */
ssize_t try_connect(gyre_loop *loop, gyre_request *request) {
  gyre_op *op = GYRE_CONTAINER_OF(request, gyre_op, request);
  bool again = op->progress & OP_CONNECTING;
  ssize_t result =
      call_connect(loop, request->fd, request->address, (socklen_t)request->length, !again);
  op->progress |= OP_CONNECTING;
  if (result == -EINPROGRESS || (again && result == -EALREADY))
    return WOULD_BLOCK;
  live_count_call(loop, GYRE_REQUEST_CONNECT, ROUTE_INLINE, REASON_NONBLOCKING);
  return again && result == -EISCONN ? 0 : result;
}

ssize_t try_recv(gyre_loop *loop, gyre_request *request) {
  return unless_blocked(gyre_try_recv(loop, request->fd, request->buffer, request->length,
                                      request->flags | MSG_DONTWAIT));
}

ssize_t try_recvmsg(gyre_loop *loop, gyre_request *request) {
  count_socket_call(loop, RECV_INLINE);
  return tried(loop,
               RETRY_SYSCALL(recvmsg(request->fd, request->buffer, request->flags | MSG_DONTWAIT)));
}

/* Once a datagram socket or a local listener is shut down for reading, only a blocking call learns
 * of that. Others get EAGAIN, while the socket polls as ready. */
ssize_t try_after_shutdown(gyre_loop *loop, gyre_request *request) {
  bool accepts = op_type_of(request)->makes_fd;
  if (!accepts &&
      ((fd_classify(loop, request->fd) & FD_STREAM) || (request->flags & (MSG_ERRQUEUE | MSG_OOB))))
    return WOULD_BLOCK;
  if (!(poll_now(request->fd, POLLRDHUP) & POLLRDHUP))
    return WOULD_BLOCK;
  ssize_t result = op_type_of(request)->try_call(loop, request); /* what came just before it */
  if (result != WOULD_BLOCK)
    return result;
  if (request->kind == GYRE_REQUEST_RECVMSG) {
    struct msghdr *message = request->buffer;
    message->msg_namelen = 0;
    message->msg_controllen = 0;
    message->msg_flags = 0;
  }
  return accepts ? -EINVAL : 0;
}

ssize_t try_sendmsg(gyre_loop *loop, gyre_request *request) {
  return unless_blocked(
      send_message(loop, request->fd, request->message, request->flags | MSG_DONTWAIT));
}

ssize_t try_shutdown(gyre_loop *loop, gyre_request *request) {
  return tried(loop, or_errno(shutdown(request->fd, request->flags)));
}

ssize_t try_waitid(gyre_loop *loop, gyre_request *request) {
  siginfo_t info = {0};
  loop->counters.io_calls++;
  if (waitid(P_PIDFD, (id_t)request->fd, &info, WEXITED | WNOHANG) < 0)
    return -errno;
  if (info.si_pid == 0)
    return WOULD_BLOCK;
  if (info.si_code == CLD_EXITED)
    return W_EXITCODE(info.si_status, 0);
  return info.si_status | (info.si_code == CLD_DUMPED ? WCOREFLAG : 0);
}
