/* File operations: answered from the kernel's caches, else by the backend, else by a worker. */
#include "op.h"

#include <fcntl.h>
#include <sys/stat.h>

static ssize_t call_blocking(const gyre_request *request) {
  int fd = request->fd;
  switch (request->kind) {
  case GYRE_REQUEST_OPENAT:
    return RETRY_SYSCALL(openat(fd, request->name, request->flags, request->mode));
  case GYRE_REQUEST_READ:
    return RETRY_SYSCALL(request->offset < 0
                             ? read(fd, request->buffer, request->length)
                             : pread(fd, request->buffer, request->length, request->offset));
  case GYRE_REQUEST_WRITE:
    return RETRY_SYSCALL(request->offset < 0
                             ? write(fd, request->name, request->length)
                             : pwrite(fd, request->name, request->length, request->offset));
  case GYRE_REQUEST_FSYNC:
    return RETRY_SYSCALL(request->flags ? fdatasync(fd) : fsync(fd));
  case GYRE_REQUEST_STATX:
    return RETRY_SYSCALL(statx(fd, request->name, request->flags, request->mode, request->buffer));
  default:
    return close_fd(fd);
  }
}

static void run_on_worker(gyre_job *job) {
  gyre_op *op = GYRE_CONTAINER_OF(job, gyre_op, job);
  op->result = call_blocking(&op->request);
}

void file_to_pool(gyre_loop *loop, gyre_op *op) {
  op->job.run = run_on_worker;
  op->job.loop = loop;
  op->progress = OP_POOLED;
  loop->counters.file_ops_pooled++;
  int error = pool_submit(&op->job, 0);
  loop->pooled += error == 0;
  if (error) /* A close that failed this way would leak its fd. */
    file_finish(loop, op,
                op->request.kind == GYRE_REQUEST_CLOSE ? call_blocking(&op->request) : error);
}

static bool close_is_quick(int fd) {
  struct linger linger;
  socklen_t size = sizeof linger;
  if (getsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, &size) == 0)
    return !linger.l_onoff || linger.l_linger == 0;
  return file_type(fd) == S_IFIFO;
}

/* The number is free from here on, so the close happens now or not on this thread at all. */
static void start_close(gyre_loop *loop, gyre_op *op) {
  int fd = op->request.fd;
  ssize_t result = close_is_quick(fd) ? call_blocking(&op->request) : gyre_try_close(loop, fd);
  if (result == -EAGAIN)
    file_to_pool(loop, op);
  else
    op_finish(loop, op, result);
}

static void release_and_close(gyre_loop *loop, gyre_op *op) {
  struct channel *channel = channel_of(loop, op);
  channel->closer = NULL;
  if (gyre_release_fd(loop, op->request.fd) == -EBUSY)
    channel->closer = op;
  else
    start_close(loop, op);
}

/* It goes on in the next flush, since a backend may be in the middle of reporting. */
static void resume_close(gyre_loop *loop, const struct channel *channel) {
  gyre_op *closer = channel->closer;
  if (closer && gyre_list_empty(&channel->files) && gyre_list_empty(&closer->source.link))
    gyre_list_append(&loop->files_queued, &closer->source.link);
}

void file_add(gyre_loop *loop, struct channel *channel, gyre_op *op) {
  loop->counters.file_ops++;
  if (op->request.kind == GYRE_REQUEST_CLOSE) {
    release_and_close(loop, op);
    return;
  }
  if (channel)
    gyre_list_append(&channel->files, &op->fd_link);
  gyre_list_append(&loop->files_queued, &op->source.link);
}

/* NULL unless it is a read or a write at the position. */
static struct line *line_of(const gyre_loop *loop, const gyre_op *op) {
  int kind = op->request.kind;
  if (op->request.offset >= 0 || (kind != GYRE_REQUEST_READ && kind != GYRE_REQUEST_WRITE))
    return NULL;
  struct channel *channel = channel_of(loop, op);
  return kind == GYRE_REQUEST_READ ? &channel->file_reads : &channel->file_writes;
}

static void call_next_in_line(gyre_loop *loop, struct line *line) {
  gyre_link *next = gyre_list_pop(&line->behind);
  line->first = next ? GYRE_CONTAINER_OF(next, gyre_op, source.link) : NULL;
  if (next)
    gyre_list_append(&loop->files_queued, next);
}

/* Lets whatever waited for the operation go on. */
static void leave_channel(gyre_loop *loop, gyre_op *op) {
  struct channel *channel = channel_of(loop, op);
  struct line *line = line_of(loop, op);
  gyre_list_remove(&op->fd_link);
  if (line && line->first == op)
    call_next_in_line(loop, line);
  if (channel)
    resume_close(loop, channel);
}

void file_finish(gyre_loop *loop, gyre_op *op, ssize_t result) {
  leave_channel(loop, op);
  op_finish(loop, op, result);
}

/* Whether no earlier operation is under way on the fd, or waits for it to be ready. */
static bool is_first_on_fd(const gyre_loop *loop, const gyre_op *op) {
  const struct channel *channel = channel_of(loop, op);
  return channel->files.next == &op->fd_link && gyre_list_empty(&channel->polls);
}

static ssize_t try_cache(gyre_loop *loop, const gyre_op *op) {
  const gyre_request *request = &op->request;
  const struct iovec piece = {request->buffer, request->length};
  switch (request->kind) {
  case GYRE_REQUEST_OPENAT:
    return gyre_try_openat(loop, request->fd, request->name, request->flags);
  case GYRE_REQUEST_STATX:
    return gyre_try_statx(loop, request->fd, request->name, request->flags, request->mode,
                          request->buffer);
  case GYRE_REQUEST_READ:
    if (request->offset < 0 && !is_first_on_fd(loop, op))
      return -EAGAIN;
    return gyre_try_read(loop, request->fd, &piece, 1, request->offset);
  default:
    return -EAGAIN;
  }
}

static void wait_at_gate(gyre_loop *loop, gyre_op *op, mode_t type) {
  ssize_t result = try_before_gate(&op->request, type);
  if (result != -EAGAIN) {
    file_finish(loop, op, result);
    return;
  }
  op->progress |= OP_GATED;
  gyre_list_remove(&op->fd_link);
  channel_add(loop, channel_of(loop, op), op);
}

/* A backend would copy cached bytes on this thread too. */
static bool may_offer(gyre_loop *loop, const gyre_request *request) {
  return !loop->side_only &&
         (request->kind != GYRE_REQUEST_READ || reserve_copy(loop, request->fd, request->length));
}

static void start_file_op(gyre_loop *loop, gyre_op *op) {
  struct line *line = line_of(loop, op);
  if (line && line->first && line->first != op) {
    gyre_list_append(&line->behind, &op->source.link);
    return;
  }
  ssize_t result = try_cache(loop, op);
  if (result != -EAGAIN) {
    file_finish(loop, op, result);
    return;
  }
  /* Workers would mix up a stream's bytes, and readiness vouches for only one call. */
  mode_t type = line ? file_type(op->request.fd) : 0;
  if (line && type != S_IFREG && type != S_IFBLK)
    line->first = op;
  if (line && needs_gate(&op->request, type)) {
    wait_at_gate(loop, op, type);
  } else {
    gyre_list_append(&loop->files_flying, &op->source.link);
    if (!may_offer(loop, &op->request) || !op_offer(loop, op))
      file_complete(loop, op, WOULD_BLOCK);
  }
}

void files_flush(gyre_loop *loop) {
  for (gyre_link *link; (link = gyre_list_pop(&loop->files_queued));) {
    gyre_op *op = GYRE_CONTAINER_OF(link, gyre_op, source.link);
    if (op->request.kind == GYRE_REQUEST_CLOSE)
      release_and_close(loop, op);
    else
      start_file_op(loop, op);
  }
}

void file_complete(gyre_loop *loop, gyre_op *op, ssize_t result) {
  gyre_list_remove(&op->source.link);
  if (result == WOULD_BLOCK)
    file_to_pool(loop, op);
  else
    file_finish(loop, op, result);
}

void file_cancel(gyre_loop *loop, gyre_op *op) {
  op->progress |= OP_CANCELLED;
  if (op->request.kind == GYRE_REQUEST_CLOSE) /* the caller has given the fd up */
    return;
  if (op->progress & OP_FLYING) {
    loop->backend->type->cancel(loop->backend, &op->request);
  } else if (!(op->progress & OP_POOLED) || pool_withdraw(&op->job)) {
    loop->pooled -= (op->progress & OP_POOLED) != 0;
    if (op->progress & OP_GATED)
      slot_mark(loop, op->request.fd);
    file_complete(loop, op, -ECANCELED);
  }
}

/* Only a forked child finds any: they are the parent's to finish, as the pool's are. */
void files_forget_backend(gyre_loop *loop) {
  GYRE_LIST_EACH (link, &loop->files_flying)
    file_complete(loop, GYRE_CONTAINER_OF(link, gyre_op, source.link), -ECANCELED);
}

void files_forget_pool(gyre_loop *loop) {
  for (size_t fd = 0; fd < loop->slot_count; fd++) {
    const struct channel *channel = loop->slots[fd].channel;
    if (!channel)
      continue;
    GYRE_LIST_EACH (link, &channel->files)
      if (op_of_fd_link(link)->progress & OP_POOLED)
        leave_channel(loop, op_of_fd_link(link));
  }
}
