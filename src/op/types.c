/* One row for each kind of operation, and the file calls that the rows name. */
#include "state.h"

#include <sys/stat.h>
#include <sys/syscall.h>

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
  struct transfer transfer;
  transfer_init(&transfer, request, 0);
  return unless_blocked(
      gyre_try_read(loop, request->fd, transfer.iov, transfer.count, request->offset));
}

static ssize_t call_transfer(const gyre_request *request) {
  struct transfer transfer;
  transfer_init(&transfer, request, 0);
  return transfer_call(&transfer, request->fd, request->offset);
}

/* The operation's `result` counts what a backend has written before. */
static ssize_t call_writev(const gyre_request *request) {
  return transfer_all(request, (size_t)GYRE_CONTAINER_OF(request, gyre_op, request)->result);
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

/* musl has no wrapper. */
static ssize_t call_renameat(const gyre_request *request) {
  return RETRY_SYSCALL(syscall(SYS_renameat2, request->fd, request->path, request->second_fd,
                               request->second_path, request->flags));
}

static ssize_t call_unlinkat(const gyre_request *request) {
  return RETRY_SYSCALL(unlinkat(request->fd, request->path, request->flags));
}

static ssize_t call_mkdirat(const gyre_request *request) {
  return RETRY_SYSCALL(mkdirat(request->fd, request->path, request->mode));
}

static ssize_t call_ftruncate(const gyre_request *request) {
  return RETRY_SYSCALL(ftruncate(request->fd, request->offset));
}

static ssize_t call_fallocate(const gyre_request *request) {
  return RETRY_SYSCALL(
      fallocate(request->fd, request->flags, request->offset, (off_t)request->length));
}

static int prepare_read(gyre_loop *loop, const gyre_request *request) {
  return check_not_read_ahead(loop, request->fd);
}

static int prepare_recv(gyre_loop *loop, const gyre_request *request) {
  if (request->flags != 0)
    return prepare_read(loop, request);
  if (loop->sockets.for_operations && (fd_classify(loop, request->fd) & FD_STREAM))
    loop->fds.entries[request->fd].flags |= FD_READ_AHEAD;
  return 0;
}

static size_t size_of_pieces(const gyre_request *request) {
  return iov_size(request->iov, request->length);
}

static size_t size_of_message(const gyre_request *request) {
  return iov_size(request->message->msg_iov, request->message->msg_iovlen);
}

#define ROW(kind, ...)                                                                             \
  case GYRE_REQUEST_##kind: {                                                                      \
    static const struct op_type row = {__VA_ARGS__};                                               \
    return &row;                                                                                   \
  }

/* For a kind that has a file of its own. */
#define ROW_ELSEWHERE(kind, row)                                                                   \
  case GYRE_REQUEST_##kind:                                                                        \
    return &(row);

/* A switch, so that a kind without a row does not compile. */
const struct op_type *op_type_of(const gyre_request *request) {
  switch ((gyre_request_kind)request->kind) {
    ROW(POLL, "gyre_poll", QUEUE_POLLS)
    ROW(ACCEPT, "gyre_accept", QUEUE_READING, try_accept, .makes_fd = true,
        .prepare = prepare_nonblocking)
    ROW(CONNECT, "gyre_connect", QUEUE_WRITING, try_connect, .prepare = prepare_nonblocking)
    ROW(RECV, "gyre_recv", QUEUE_READING, try_recv, .access = ACCESS_READS, .prepare = prepare_recv)
    ROW(RECVMSG, "gyre_recvmsg", QUEUE_READING, try_recvmsg, .access = ACCESS_READS,
        .prepare = prepare_read)
    /* send_merge.c makes a SENDMSG of it. */
    ROW(SEND, "gyre_send", QUEUE_WRITING, .whole_result = size_of_pieces)
    ROW(SENDMSG, "gyre_sendmsg", QUEUE_WRITING, try_sendmsg, .access = ACCESS_WRITES,
        .whole_result = size_of_message)
    ROW(SHUTDOWN, "gyre_shutdown", QUEUE_WRITING, try_shutdown)
    ROW(WAIT_PROCESS, "gyre_wait_process", QUEUE_READING, try_waitid)
    ROW(CLOSE, "gyre_close", QUEUE_FILES, try_close, call_close)
    ROW(OPENAT, "gyre_openat", QUEUE_FILES, try_openat, call_openat, .has_path = true,
        .makes_fd = true)
    ROW(READ, "gyre_read", QUEUE_FILES, try_read, call_transfer, ACCESS_READS,
        .prepare = prepare_read)
    ROW(WRITE, "gyre_write", QUEUE_FILES, NULL, call_transfer, ACCESS_WRITES,
        .whole_result = transfer_size)
    ROW(FSYNC, "gyre_fsync", QUEUE_FILES, NULL, call_fsync, ACCESS_SYNCS)
    ROW(STATX, "gyre_statx", QUEUE_FILES, try_statx, call_statx, .has_path = true)
    ROW(READV, "gyre_readv", QUEUE_FILES, try_read, call_transfer, ACCESS_READS,
        .prepare = prepare_read)
    ROW(WRITEV, "gyre_writev", QUEUE_FILES, NULL, call_writev, ACCESS_WRITES,
        .whole_result = transfer_size)
    ROW(RENAMEAT, "gyre_renameat", QUEUE_FILES, NULL, call_renameat, .has_path = true)
    ROW(UNLINKAT, "gyre_unlinkat", QUEUE_FILES, NULL, call_unlinkat, .has_path = true)
    ROW(MKDIRAT, "gyre_mkdirat", QUEUE_FILES, NULL, call_mkdirat, .has_path = true)
    ROW(FTRUNCATE, "gyre_ftruncate", QUEUE_FILES, NULL, call_ftruncate, ACCESS_RESIZES)
    ROW(FALLOCATE, "gyre_fallocate", QUEUE_FILES, NULL, call_fallocate, ACCESS_RESIZES)
    ROW_ELSEWHERE(ACCEPT_MULTISHOT, accept_multishot_type)
    ROW_ELSEWHERE(RECV_MULTISHOT, recv_multishot_type)

    ROW_ELSEWHERE(SEND_ZERO_COPY, send_zero_copy_type)
    ROW_ELSEWHERE(SPLICE, splice_type)
    ROW_ELSEWHERE(SENDFILE, sendfile_type)

    ROW_ELSEWHERE(SEND_DATAGRAMS, send_datagrams_type)
    ROW_ELSEWHERE(RECV_DATAGRAMS, recv_datagrams_type)

    ROW_ELSEWHERE(CATCH_SIGNAL, catch_signal_type)
    ROW_ELSEWHERE(CHANNEL_RECEIVE, channel_receive_type)
    ROW_ELSEWHERE(RESOLVE, resolve_type)
    ROW_ELSEWHERE(CONNECT_HOST, connect_host_type)
  }
  return NULL;
}
