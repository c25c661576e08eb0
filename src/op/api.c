/* The public calls that start an operation. Each checks its arguments and makes a request. */
#include "state.h"

#include <sys/syscall.h>

#define START(what, ...)                                                                           \
  op_start(loop, op, &(gyre_request){.kind = GYRE_REQUEST_##what, __VA_ARGS__}, callback)

static bool changes_waiting(int flags) {
  return (flags & (MSG_WAITALL | MSG_DONTWAIT)) != 0;
}

static int make_nonblocking(gyre_loop *loop, int fd) {
  int error = fd_reserve(loop, fd);
  if (error || (loop->fds.entries[fd].flags & FD_NONBLOCKING))
    return error;
  int flags = fcntl(fd, F_GETFL);
  if (flags < 0 || (!(flags & O_NONBLOCK) && fcntl(fd, F_SETFL, flags | O_NONBLOCK) < 0))
    return -errno;
  loop->fds.entries[fd].flags |= FD_NONBLOCKING;
  return 0;
}

int gyre_poll(gyre_loop *loop, gyre_op *op, int fd, uint32_t events, gyre_op_cb callback) {
  return events & ~(uint32_t)GYRE_EVENTS ? -EINVAL : START(POLL, .fd = fd, .flags = (int)events);
}

int gyre_accept(gyre_loop *loop, gyre_op *op, int fd, struct sockaddr *address, socklen_t *length,
                gyre_op_cb callback) {
  /* The kernel would find that out only after taking a connection, and drop it. */
  int error = address && !length ? -EINVAL : make_nonblocking(loop, fd);
  return error ? error
               : START(ACCEPT, .fd = fd, .buffer = address, .address_length = length,
                       .flags = SOCK_CLOEXEC | SOCK_NONBLOCK);
}

int gyre_connect(gyre_loop *loop, gyre_op *op, int fd, const struct sockaddr *address,
                 socklen_t length, gyre_op_cb callback) {
  int error = address ? make_nonblocking(loop, fd) : -EINVAL;
  return error ? error : START(CONNECT, .fd = fd, .address = address, .length = length);
}

int gyre_recv(gyre_loop *loop, gyre_op *op, int fd, void *buffer, size_t length, int flags,
              gyre_op_cb callback) {
  if (changes_waiting(flags))
    return -EINVAL;
  if (loop->sockets.for_operations && flags == 0 && fd_reserve(loop, fd) == 0 &&
      (fd_classify(loop, fd) & FD_STREAM))
    loop->fds.entries[fd].flags |= FD_READ_AHEAD;
  return START(RECV, .fd = fd, .buffer = buffer, .length = length, .flags = flags);
}

int gyre_recvmsg(gyre_loop *loop, gyre_op *op, int fd, struct msghdr *message, int flags,
                 gyre_op_cb callback) {
  if (!message || changes_waiting(flags))
    return -EINVAL;
  return START(RECVMSG, .fd = fd, .buffer = message, .flags = flags | MSG_CMSG_CLOEXEC);
}

int gyre_send(gyre_loop *loop, gyre_op *op, int fd, const struct iovec *iov, size_t count,
              gyre_op_cb callback) {
  if (count > IOV_MAX)
    return -EMSGSIZE;
  if (!iov && count > 0)
    return -EINVAL;
  return START(SEND, .fd = fd, .iov = iov, .length = count);
}

int gyre_sendmsg(gyre_loop *loop, gyre_op *op, int fd, const struct msghdr *message, int flags,
                 gyre_op_cb callback) {
  if (!message || changes_waiting(flags))
    return -EINVAL;
  return START(SENDMSG, .fd = fd, .message = message, .flags = flags | MSG_NOSIGNAL);
}

int gyre_shutdown(gyre_loop *loop, gyre_op *op, int fd, int how, gyre_op_cb callback) {
  return START(SHUTDOWN, .fd = fd, .flags = how);
}

int gyre_close(gyre_loop *loop, gyre_op *op, int fd, gyre_op_cb callback) {
  return START(CLOSE, .fd = fd);
}

int gyre_openat(gyre_loop *loop, gyre_op *op, int dir_fd, const char *path, int flags, mode_t mode,
                gyre_op_cb callback) {
  if (!path)
    return -EINVAL;
  return START(OPENAT, .fd = dir_fd, .path = path, .flags = flags | O_CLOEXEC, .mode = mode);
}

int gyre_read(gyre_loop *loop, gyre_op *op, int fd, void *buffer, size_t length, int64_t offset,
              gyre_op_cb callback) {
  if (offset < -1)
    return -EINVAL;
  return START(READ, .fd = fd, .buffer = buffer, .length = length, .offset = offset);
}

int gyre_write(gyre_loop *loop, gyre_op *op, int fd, const void *buffer, size_t length,
               int64_t offset, gyre_op_cb callback) {
  if (offset < -1)
    return -EINVAL;
  return START(WRITE, .fd = fd, .bytes = buffer, .length = length, .offset = offset);
}

int gyre_fsync(gyre_loop *loop, gyre_op *op, int fd, bool data_only, gyre_op_cb callback) {
  return START(FSYNC, .fd = fd, .flags = data_only);
}

int gyre_statx(gyre_loop *loop, gyre_op *op, int dir_fd, const char *path, int flags, unsigned mask,
               struct statx *out, gyre_op_cb callback) {
  if (!path || !out)
    return -EINVAL;
  return START(STATX, .fd = dir_fd, .path = path, .flags = flags, .mask = mask, .buffer = out);
}

int gyre_wait_process(gyre_loop *loop, gyre_op *op, pid_t pid, gyre_op_cb callback) {
  int fd = (int)or_errno(syscall(SYS_pidfd_open, pid, 0));
  if (fd < 0)
    return fd;
  int error = START(WAIT_PROCESS, .fd = fd);
  if (error)
    close(fd);
  return error;
}
