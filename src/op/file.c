/* The native API's file operations: what each must wait for on its fd before it takes the route. */
#include "state.h"

#include <fcntl.h>
#include <sys/stat.h>

static ssize_t call_blocking(const gyre_request *request) {
  return op_type_of(request)->blocking_call(request);
}

static void run_on_worker(gyre_job *job) {
  gyre_op *op = GYRE_CONTAINER_OF(job, gyre_op, job);
  op->result = call_blocking(&op->request);
}

static void finish_routed(gyre_loop *loop, gyre_job *job, int status) {
  (void)status;
  gyre_op *op = GYRE_CONTAINER_OF(job, gyre_op, job);
  struct stream *stream = stream_of(loop, op);
  if (op->request.kind == GYRE_REQUEST_WRITEV && op->result >= 0 && !(op->progress & OP_POOLED) &&
      (size_t)op->result < transfer_size(&op->request))
    route_to_pool(loop, op); /* for what a backend has left */
  else if (stream)
    stream_finish(loop, stream, op->result);
  else
    file_finish(loop, op, op->result);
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
  if (UNLIKELY(loop->ops.pins > 0))
    zero_copy_release(loop, fd_ops_at(loop, fd), op);
  route_begin(loop, &op->request);
  bool is_quick = close_is_quick(fd);
  ssize_t result = is_quick ? call_blocking(&op->request) : gyre_try_close(loop, fd);
  if (result != -EAGAIN) {
    route_count(loop, op, ROUTE_INLINE, is_quick ? REASON_NONBLOCKING : REASON_CACHED);
    op_finish(loop, op, result);
    return;
  }
  op_set_reason(op, loop->fs.refusal);
  route_attach_survey(loop, &op->job, &op->request, &op->result);
  route_to_pool(loop, op);
}

static void release_and_close(gyre_loop *loop, gyre_op *op) {
  struct fd_ops *ops = fd_ops_at(loop, op->request.fd);
  ops->closer = NULL;
  if (gyre_release_fd(loop, op->request.fd) == -EBUSY && !gyre_list_empty(&ops->files))
    ops->closer = op;
  else
    start_close(loop, op);
}

/* It goes on in the next flush, since a backend may be in the middle of reporting. */
void file_resume_close(gyre_loop *loop, const struct fd_ops *ops) {
  gyre_op *closer = ops->closer;
  if (closer && gyre_list_empty(&ops->files) && gyre_list_empty(&closer->source.link))
    gyre_list_append(&loop->ops.files_queued, &closer->source.link);
}

void file_add(gyre_loop *loop, struct fd_ops *ops, gyre_op *op) {
  loop->counters.file_ops++;
  op->job.run = run_on_worker;
  op->job.callback = finish_routed;
  if (op->request.kind == GYRE_REQUEST_CLOSE) {
    release_and_close(loop, op);
    return;
  }
  if (ops->cut_write && stream_of(loop, op) == &ops->stream_writes) {
    op_finish(loop, op, ops->cut_write_error);
    return;
  }
  int injected = route_injected_error(loop, &op->request);
  if (injected) {
    op->result = injected;
    op->job.run = route_skip_call;
  }
  gyre_list_append(&ops->files, &op->fd_link);
  gyre_list_append(&loop->ops.files_queued, &op->source.link);
}

/* Lets whatever waited for the operation go on. */
static void leave_fd(gyre_loop *loop, gyre_op *op) {
  struct fd_ops *ops = fd_ops_at(loop, op->request.fd);
  struct stream *stream = stream_of(loop, op);
  gyre_list_remove(&op->fd_link);
  if (stream && stream->first == op)
    stream_leave(loop, stream);
  if (ops)
    file_resume_close(loop, ops);
}

void file_finish(gyre_loop *loop, gyre_op *op, ssize_t result) {
  leave_fd(loop, op);
  op_finish(loop, op, result);
}

/* Whether no earlier operation is under way on the fd. */
static bool is_first_on_fd(const gyre_loop *loop, const gyre_op *op) {
  return fd_ops_at(loop, op->request.fd)->files.next == &op->fd_link;
}

static bool takes_route(mode_t type) {
  return type == S_IFREG || type == S_IFDIR || type == S_IFBLK;
}

/* Whether an earlier read of this flush has found its fd to be O_DIRECT. */
static bool is_direct_read(const gyre_op *op, const struct route_memo *memo) {
  return memo->fd == op->request.fd && memo->access == ACCESS_READS &&
         (memo->facts & GYRE_FILE_DIRECT) && op->request.offset >= 0 &&
         op_type_of(&op->request)->access == ACCESS_READS;
}

static void start_file_op(gyre_loop *loop, gyre_op *op, struct route_memo *memo) {
  struct stream *stream = stream_of(loop, op);
  if (stream && stream->first && stream->first != op) {
    gyre_list_append(&stream->behind, &op->source.link);
    return;
  }
  route_begin(loop, &op->request);
  bool must_follow = stream && !is_first_on_fd(loop, op);
  bool is_direct = is_direct_read(op, memo);
  if (is_direct)
    loop->fs.refusal = REASON_DIRECT_IO;
  ssize_t result = must_follow || is_direct ? WOULD_BLOCK : route_try_inline(loop, &op->request);
  if (result != WOULD_BLOCK) {
    route_count(loop, op, ROUTE_INLINE, reason_for_answer(loop));
    file_finish(loop, op, result);
    return;
  }
  bool reads = op_type_of(&op->request)->access == ACCESS_READS;
  op_set_reason(op, must_follow && reads ? REASON_FD_IN_USE : loop->fs.refusal);
  if (stream) {
    stream->first = op;
    stream->type = file_type(op->request.fd);
  }
  if (!stream || takes_route(stream->type))
    route_to_backend(loop, op, memo);
  else
    stream_start(loop, stream, op);
}

void files_flush(gyre_loop *loop) {
  struct route_memo memo = EMPTY_ROUTE_MEMO;
  for (gyre_link *link; (link = gyre_list_pop(&loop->ops.files_queued));) {
    gyre_op *op = GYRE_CONTAINER_OF(link, gyre_op, source.link);
    if (op->request.kind == GYRE_REQUEST_CLOSE)
      release_and_close(loop, op);
    else
      start_file_op(loop, op, &memo);
  }
}

void file_cancel(gyre_loop *loop, gyre_op *op) {
  op->progress |= OP_CANCELLED;
  if (op->request.kind == GYRE_REQUEST_CLOSE) /* the caller has given the fd up */
    return;
  if (op->progress & OP_IN_FLIGHT) {
    loop->backend.main->type->cancel(loop->backend.main, &op->request);
  } else if (!(op->progress & OP_POOLED) || pool_withdraw(&op->job)) {
    loop->thread.pooled -= (op->progress & OP_POOLED) != 0;
    gyre_list_remove(&op->source.link);
    struct stream *stream = stream_of(loop, op);
    if (stream && stream->first == op)
      stream_finish(loop, stream, -ECANCELED);
    else
      file_finish(loop, op, -ECANCELED);
  }
}

static void leave_to_parent(gyre_loop *loop, gyre_op *op) {
  loop->thread.pooled += !(op->progress & OP_POOLED);
  op->progress |= OP_POOLED;
}

/* A write that has begun is the parent's to finish too, or its bytes would be doubled. So is what
 * waits for the position of a file that the parent's pool is using. */
static void forget_stream(gyre_loop *loop, struct stream *stream) {
  if (stream->done > 0)
    leave_to_parent(loop, stream->first);
  if (stream->first && takes_route(stream->type)) {
    if (!(stream->first->progress & OP_POOLED))
      gyre_list_remove(&stream->first->source.link);
    leave_to_parent(loop, stream->first);
    for (gyre_link *link; (link = gyre_list_pop(&stream->behind));)
      leave_to_parent(loop, GYRE_CONTAINER_OF(link, gyre_op, source.link));
  }
}

static void forget_pool(gyre_loop *loop, struct fd_ops *ops) {
  forget_stream(loop, &ops->stream_reads);
  forget_stream(loop, &ops->stream_writes);
  GYRE_LIST_EACH (link, &ops->files)
    if (op_of_fd_link(link)->progress & OP_POOLED)
      leave_fd(loop, op_of_fd_link(link));
}

void files_forget_pool(gyre_loop *loop) {
  fd_ops_each(loop, forget_pool);
  fd_ops_each(loop, chains_leave_parent);
}
