/* The life of an operation: start, offer to the backend, cancel, finish. */
#include "op.h"

#include "observe/observe.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool names_a_directory(int kind) {
  return kind == GYRE_REQUEST_OPENAT || kind == GYRE_REQUEST_STATX;
}

static int start(gyre_loop *loop, gyre_op *op, const gyre_request *request, gyre_op_cb callback) {
  if (!callback)
    return -EINVAL;
  if (source_active(&op->source))
    return -EBUSY;
  int error = 0;
  struct channel *channel = NULL;
  if (request->fd >= 0 || !names_a_directory(request->kind)) {
    if (!(channel = channel_open(loop, request->fd, &error)))
      return error;
    if (channel->closer)
      return -EBADF;
  }
  source_activate(loop, &op->source, SOURCE_OP);
  loop->unfinished++;
  op->callback = callback;
  op->request = *request;
  op->result = 0;
  op->progress = 0;
  gyre_list_init(&op->source.link);
  gyre_list_init(&op->fd_link);
  if (is_observed(loop))
    observe_submission(loop, &op->source);
  if (op_is_file(op))
    file_add(loop, channel, op);
  else
    channel_add(loop, channel, op);
  return 0;
}

void op_finish(gyre_loop *loop, gyre_op *op, ssize_t result) {
  gyre_list_remove(&op->fd_link);
  op->result = result;
  op->progress = OP_FINISHED;
  gyre_list_append(&loop->ready, &op->source.link);
}

void op_dispatch(gyre_loop *loop, gyre_op *op) {
  if (op->request.kind == GYRE_REQUEST_WAIT_PROCESS) {
    gyre_release_fd(loop, op->request.fd);
    close(op->request.fd);
  }
  loop->unfinished--;
  source_deactivate(loop, &op->source);
  op->callback(loop, op, op->result);
}

bool op_offer(gyre_loop *loop, gyre_op *op) {
  gyre_backend *backend = loop->backend;
  if (!backend->type->submit || (op->progress & OP_DECLINED))
    return false;
  op->progress |= OP_FLYING;
  loop->flying++;
  if (backend->type->submit(backend, &op->request) == 0)
    return true;
  op->progress = (op->progress & ~(uint32_t)OP_FLYING) | OP_DECLINED;
  loop->flying--;
  return false;
}

void op_complete_request(gyre_host *host, gyre_request *request, ssize_t result) {
  gyre_loop *loop = loop_of_host(host);
  gyre_op *op = GYRE_CONTAINER_OF(request, gyre_op, request);
  op->progress &= ~(uint32_t)OP_FLYING;
  loop->flying--;
  /* These say that nothing happened. The kernel also cancels on its own, for instance when
   * it cannot start a worker, and the caller must not see that. */
  bool undone =
      result == GYRE_DECLINED || result == -EAGAIN || result == -ECANCELED || result == -EINTR;
  if (undone && (op->progress & OP_CANCELLED)) {
    result = -ECANCELED;
  } else if (undone) {
    op->progress |= OP_DECLINED;
    loop->redo_wait = true;
    result = WOULD_BLOCK;
  }
  if (op_is_file(op))
    file_complete(loop, op, result);
  else
    channel_complete(loop, op, result);
}

int gyre_cancel(gyre_loop *loop, gyre_op *op) {
  if (!source_active(&op->source))
    return -ENOENT;
  backend_is_ours(loop);
  if (op->progress & (OP_FINISHED | OP_CANCELLED))
    return 0;
  if (op_is_file(op))
    file_cancel(loop, op);
  else
    channel_cancel(loop, op);
  return 0;
}

#define START(what, ...)                                                                           \
  start(loop, op, &(gyre_request){.kind = GYRE_REQUEST_##what, __VA_ARGS__}, callback)

static bool changes_waiting(int flags) {
  return (flags & (MSG_WAITALL | MSG_DONTWAIT)) != 0;
}

static int make_nonblocking(gyre_loop *loop, int fd) {
  int error = slot_reserve(loop, fd);
  if (error || (loop->slots[fd].flags & SLOT_NONBLOCKING))
    return error;
  int flags = fcntl(fd, F_GETFL);
  if (flags < 0 || (!(flags & O_NONBLOCK) && fcntl(fd, F_SETFL, flags | O_NONBLOCK) < 0))
    return -errno;
  loop->slots[fd].flags |= SLOT_NONBLOCKING;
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
               : START(ACCEPT, .fd = fd, .buffer = address, .name = length,
                       .flags = SOCK_CLOEXEC | SOCK_NONBLOCK);
}

int gyre_connect(gyre_loop *loop, gyre_op *op, int fd, const struct sockaddr *address,
                 socklen_t length, gyre_op_cb callback) {
  int error = address ? make_nonblocking(loop, fd) : -EINVAL;
  return error ? error : START(CONNECT, .fd = fd, .name = address, .length = length);
}

int gyre_recv(gyre_loop *loop, gyre_op *op, int fd, void *buffer, size_t length, int flags,
              gyre_op_cb callback) {
  if (changes_waiting(flags))
    return -EINVAL;
  return START(RECV, .fd = fd, .buffer = buffer, .length = length, .flags = flags);
}

int gyre_recvmsg(gyre_loop *loop, gyre_op *op, int fd, struct msghdr *message, int flags,
                 gyre_op_cb callback) {
  if (!message || changes_waiting(flags))
    return -EINVAL;
  return START(RECVMSG, .fd = fd, .buffer = message, .flags = flags | MSG_CMSG_CLOEXEC);
}

int gyre_send(gyre_loop *loop, gyre_op *op, int fd, const struct iovec *pieces, size_t count,
              gyre_op_cb callback) {
  if (count > IOV_MAX)
    return -EMSGSIZE;
  if (!pieces && count > 0)
    return -EINVAL;
  return START(SEND, .fd = fd, .name = pieces, .length = count);
}

int gyre_sendmsg(gyre_loop *loop, gyre_op *op, int fd, const struct msghdr *message, int flags,
                 gyre_op_cb callback) {
  if (!message || changes_waiting(flags))
    return -EINVAL;
  return START(SENDMSG, .fd = fd, .name = message, .flags = flags | MSG_NOSIGNAL);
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
  return START(OPENAT, .fd = dir_fd, .name = path, .flags = flags | O_CLOEXEC, .mode = mode);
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
  return START(WRITE, .fd = fd, .name = buffer, .length = length, .offset = offset);
}

int gyre_fsync(gyre_loop *loop, gyre_op *op, int fd, bool data_only, gyre_op_cb callback) {
  return START(FSYNC, .fd = fd, .flags = data_only);
}

int gyre_statx(gyre_loop *loop, gyre_op *op, int dir_fd, const char *path, int flags, unsigned mask,
               struct statx *out, gyre_op_cb callback) {
  if (!path || !out)
    return -EINVAL;
  return START(STATX, .fd = dir_fd, .name = path, .flags = flags, .mode = mask, .buffer = out);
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
