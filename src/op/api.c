/* The public calls that start an operation. Each checks its arguments and makes a request. */
#include "state.h"

#include <sys/syscall.h>

static bool changes_waiting(int flags) {
  return (flags & (MSG_WAITALL | MSG_DONTWAIT)) != 0;
}

int gyre_poll(gyre_loop *loop, gyre_op *op, int fd, uint32_t events, gyre_op_cb callback) {
  if (events & ~(uint32_t)GYRE_EVENTS)
    return op_refuse(op, -EINVAL);
  return START(POLL, .fd = fd, .flags = (int)events);
}

int gyre_accept(gyre_loop *loop, gyre_op *op, int fd, struct sockaddr *address, socklen_t *length,
                gyre_op_cb callback) {
  /* The kernel would find that out only after taking a connection, and drop it. */
  if (address && !length)
    return op_refuse(op, -EINVAL);
  return START(ACCEPT, .fd = fd, .buffer = address, .address_length = length,
               .flags = SOCK_CLOEXEC | SOCK_NONBLOCK);
}

int gyre_connect(gyre_loop *loop, gyre_op *op, int fd, const struct sockaddr *address,
                 socklen_t length, gyre_op_cb callback) {
  if (!address)
    return op_refuse(op, -EINVAL);
  return START(CONNECT, .fd = fd, .address = address, .length = length);
}

int gyre_recv(gyre_loop *loop, gyre_op *op, int fd, void *buffer, size_t length, int flags,
              gyre_op_cb callback) {
  if (changes_waiting(flags))
    return op_refuse(op, -EINVAL);
  return START(RECV, .fd = fd, .buffer = buffer, .length = length, .flags = flags);
}

int gyre_recvmsg(gyre_loop *loop, gyre_op *op, int fd, struct msghdr *message, int flags,
                 gyre_op_cb callback) {
  if (!message || changes_waiting(flags))
    return op_refuse(op, -EINVAL);
  return START(RECVMSG, .fd = fd, .buffer = message, .flags = flags | MSG_CMSG_CLOEXEC);
}

int gyre_send(gyre_loop *loop, gyre_op *op, int fd, const struct iovec *iov, size_t count,
              gyre_op_cb callback) {
  if (count > IOV_MAX)
    return op_refuse(op, -EMSGSIZE);
  if (!iov && count > 0)
    return op_refuse(op, -EINVAL);
  return START(SEND, .fd = fd, .iov = iov, .length = count);
}

int gyre_sendmsg(gyre_loop *loop, gyre_op *op, int fd, const struct msghdr *message, int flags,
                 gyre_op_cb callback) {
  if (!message || changes_waiting(flags))
    return op_refuse(op, -EINVAL);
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
    return op_refuse(op, -EINVAL);
  return START(OPENAT, .fd = dir_fd, .path = path, .flags = flags | O_CLOEXEC, .mode = mode);
}

int gyre_read(gyre_loop *loop, gyre_op *op, int fd, void *buffer, size_t length, int64_t offset,
              gyre_op_cb callback) {
  if (offset < -1)
    return op_refuse(op, -EINVAL);
  return START(READ, .fd = fd, .buffer = buffer, .length = length, .offset = offset);
}

int gyre_write(gyre_loop *loop, gyre_op *op, int fd, const void *buffer, size_t length,
               int64_t offset, gyre_op_cb callback) {
  if (offset < -1)
    return op_refuse(op, -EINVAL);
  return START(WRITE, .fd = fd, .bytes = buffer, .length = length, .offset = offset);
}

static int start_vectored(gyre_loop *loop, gyre_op *op, const gyre_request *request,
                          gyre_op_cb callback) {
  if (request->length > IOV_MAX || (!request->iov && request->length > 0) || request->offset < -1)
    return op_refuse(op, -EINVAL);
  return op_start(loop, op, request, callback);
}

int gyre_readv(gyre_loop *loop, gyre_op *op, int fd, const struct iovec *pieces, size_t count,
               int64_t offset, gyre_op_cb callback) {
  const gyre_request request = {GYRE_REQUEST_READV, fd, .iov = pieces, .length = count,
                                .offset = offset};
  return start_vectored(loop, op, &request, callback);
}

int gyre_writev(gyre_loop *loop, gyre_op *op, int fd, const struct iovec *pieces, size_t count,
                int64_t offset, gyre_op_cb callback) {
  const gyre_request request = {GYRE_REQUEST_WRITEV, fd, .iov = pieces, .length = count,
                                .offset = offset};
  return start_vectored(loop, op, &request, callback);
}

int gyre_ftruncate(gyre_loop *loop, gyre_op *op, int fd, int64_t size, gyre_op_cb callback) {
  return START(FTRUNCATE, .fd = fd, .offset = size);
}

int gyre_fallocate(gyre_loop *loop, gyre_op *op, int fd, int mode, int64_t offset, size_t length,
                   gyre_op_cb callback) {
  return START(FALLOCATE, .fd = fd, .flags = mode, .offset = offset, .length = length);
}

int gyre_renameat(gyre_loop *loop, gyre_op *op, int dir_fd, const char *path, int to_dir_fd,
                  const char *to_path, unsigned flags, gyre_op_cb callback) {
  if (!path || !to_path || to_dir_fd == GYRE_PREVIOUS_FD)
    return op_refuse(op, -EINVAL);
  return START(RENAMEAT, .fd = dir_fd, .path = path, .second_fd = to_dir_fd, .second_path = to_path,
               .flags = (int)flags);
}

int gyre_unlinkat(gyre_loop *loop, gyre_op *op, int dir_fd, const char *path, int flags,
                  gyre_op_cb callback) {
  if (!path)
    return op_refuse(op, -EINVAL);
  return START(UNLINKAT, .fd = dir_fd, .path = path, .flags = flags);
}

int gyre_mkdirat(gyre_loop *loop, gyre_op *op, int dir_fd, const char *path, mode_t mode,
                 gyre_op_cb callback) {
  if (!path)
    return op_refuse(op, -EINVAL);
  return START(MKDIRAT, .fd = dir_fd, .path = path, .mode = mode);
}

int gyre_fsync(gyre_loop *loop, gyre_op *op, int fd, bool data_only, gyre_op_cb callback) {
  return START(FSYNC, .fd = fd, .flags = data_only);
}

int gyre_statx(gyre_loop *loop, gyre_op *op, int dir_fd, const char *path, int flags, unsigned mask,
               struct statx *out, gyre_op_cb callback) {
  if (!path || !out)
    return op_refuse(op, -EINVAL);
  return START(STATX, .fd = dir_fd, .path = path, .flags = flags, .mask = mask, .buffer = out);
}

int gyre_wait_process(gyre_loop *loop, gyre_op *op, pid_t pid, gyre_op_cb callback) {
  int fd = (int)or_errno(syscall(SYS_pidfd_open, pid, 0));
  if (fd < 0)
    return op_refuse(op, fd);
  int error = START(WAIT_PROCESS, .fd = fd);
  if (error)
    close(fd);
  return error;
}
