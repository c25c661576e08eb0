/* One row for each kind of operation, and the file calls that the rows name. */
#include "state.h"

static ssize_t try_close(gyre_loop *loop, gyre_request *request) {
  return unless_blocked(gyre_try_close(loop, request->fd));
}

static ssize_t call_close(const gyre_request *request) {
  return close_fd(request->fd);
}

static ssize_t try_openat(gyre_loop *loop, gyre_request *request) {
  return unless_blocked(gyre_try_openat(loop, request->fd, request->path, request->flags));
}

static ssize_t call_openat(const gyre_request *request) {
  return RETRY_SYSCALL(openat(request->fd, request->path, request->flags, request->mode));
}

static ssize_t try_read(gyre_loop *loop, gyre_request *request) {
  const struct iovec buffer = {request->buffer, request->length};
  return unless_blocked(gyre_try_read(loop, request->fd, &buffer, 1, request->offset));
}

static ssize_t call_read(const gyre_request *request) {
  return RETRY_SYSCALL(request->offset < 0
                           ? read(request->fd, request->buffer, request->length)
                           : pread(request->fd, request->buffer, request->length, request->offset));
}

static ssize_t call_write(const gyre_request *request) {
  return RETRY_SYSCALL(request->offset < 0
                           ? write(request->fd, request->bytes, request->length)
                           : pwrite(request->fd, request->bytes, request->length, request->offset));
}

static ssize_t try_readv(gyre_loop *loop, gyre_request *request) {
  return unless_blocked(
      gyre_try_read(loop, request->fd, request->iov, request->length, request->offset));
}

static ssize_t call_readv(const gyre_request *request) {
  return RETRY_SYSCALL(
      request->offset == -1
          ? readv(request->fd, request->iov, (int)request->length)
          : preadv(request->fd, request->iov, (int)request->length, request->offset));
}

static ssize_t call_writev(const gyre_request *request) {
  return RETRY_SYSCALL(
      request->offset == -1
          ? writev(request->fd, request->iov, (int)request->length)
          : pwritev(request->fd, request->iov, (int)request->length, request->offset));
}

static ssize_t call_fsync(const gyre_request *request) {
  return RETRY_SYSCALL(request->flags ? fdatasync(request->fd) : fsync(request->fd));
}

static ssize_t try_statx(gyre_loop *loop, gyre_request *request) {
  return unless_blocked(gyre_try_statx(loop, request->fd, request->path, request->flags,
                                       request->mask, request->buffer));
}

static ssize_t call_statx(const gyre_request *request) {
  return RETRY_SYSCALL(
      statx(request->fd, request->path, request->flags, request->mask, request->buffer));
}

#define ROW(kind, ...)                                                                             \
  case GYRE_REQUEST_##kind: {                                                                      \
    static const struct op_type row = {__VA_ARGS__};                                               \
    return &row;                                                                                   \
  }

/* A switch, so that a kind without a row does not compile. */
const struct op_type *op_type_of(const gyre_request *request) {
  switch ((gyre_request_kind)request->kind) {
    ROW(POLL, "gyre_poll", QUEUE_POLLS)
    ROW(ACCEPT, "gyre_accept", QUEUE_READING, try_accept)
    ROW(CONNECT, "gyre_connect", QUEUE_WRITING, try_connect)
    ROW(RECV, "gyre_recv", QUEUE_READING, try_recv, .access = ACCESS_READS)
    ROW(RECVMSG, "gyre_recvmsg", QUEUE_READING, try_recvmsg, .access = ACCESS_READS)
    ROW(SEND, "gyre_send", QUEUE_WRITING) /* send_merge.c makes a SENDMSG of it */
    ROW(SENDMSG, "gyre_sendmsg", QUEUE_WRITING, try_sendmsg, .access = ACCESS_WRITES)
    ROW(SHUTDOWN, "gyre_shutdown", QUEUE_WRITING, try_shutdown)
    ROW(WAIT_PROCESS, "gyre_wait_process", QUEUE_READING, try_waitid)
    ROW(CLOSE, "gyre_close", QUEUE_FILES, try_close, call_close)
    ROW(OPENAT, "gyre_openat", QUEUE_FILES, try_openat, call_openat, .has_path = true)
    ROW(READ, "gyre_read", QUEUE_FILES, try_read, call_read, ACCESS_READS)
    ROW(WRITE, "gyre_write", QUEUE_FILES, NULL, call_write, ACCESS_WRITES)
    ROW(FSYNC, "gyre_fsync", QUEUE_FILES, NULL, call_fsync, ACCESS_SYNCS)
    ROW(STATX, "gyre_statx", QUEUE_FILES, try_statx, call_statx, .has_path = true)
    ROW(READV, "readv", QUEUE_FILES, try_readv, call_readv, ACCESS_READS)
    ROW(WRITEV, "writev", QUEUE_FILES, NULL, call_writev, ACCESS_WRITES)
  case GYRE_REQUEST_RECV_MULTISHOT: /* fd/read_ahead.c makes these, and they are no operations */
    break;
  }
  return NULL;
}
