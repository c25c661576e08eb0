/*
 * Reads and writes at a file's position. Each direction runs one operation at a time.
 *
 * That of a regular file, a directory or a disk takes the route. Any other makes calls that do not
 * wait, and the loop does the waiting that the blocking syscall would have done. So a cancel always
 * reaches it.
 */
#include "state.h"

#include <poll.h>

static enum data_access access_of(const gyre_op *op) {
  return op_type_of(&op->request)->access;
}

static int awaited_by(const struct stream *stream) {
  return access_of(stream->first) == ACCESS_READS ? GYRE_IN : GYRE_OUT;
}

static bool writes_every_byte(const struct stream *stream) {
  return stream->first->request.kind == GYRE_REQUEST_WRITEV;
}

struct stream *stream_of(const gyre_loop *loop, const gyre_op *op) {
  if (op->request.offset >= 0 || (access_of(op) != ACCESS_READS && access_of(op) != ACCESS_WRITES))
    return NULL;
  struct fd_ops *ops = fd_ops_at(loop, op->request.fd);
  return access_of(op) == ACCESS_READS ? &ops->stream_reads : &ops->stream_writes;
}

static bool reads_typeless(const struct stream *stream) {
  return awaited_by(stream) == GYRE_IN && stream->type != S_IFSOCK && stream->type != S_IFCHR &&
         stream->type != S_IFIFO;
}

static void stop_waiting(gyre_loop *loop, struct stream *stream) {
  if (stream->waits_ready)
    fd_mark_dirty(loop, stream->first->request.fd);
  if (stream->waits_ready && reads_typeless(stream))
    gyre_list_remove(&stream->waiting);
  stream->waits_ready = false;
}

void stream_leave(gyre_loop *loop, struct stream *stream) {
  stop_waiting(loop, stream);
  gyre_timer_stop(loop, &stream->timeout);
  gyre_link *next = gyre_list_pop(&stream->behind);
  stream->first = next ? GYRE_CONTAINER_OF(next, gyre_op, source.link) : NULL;
  stream->done = stream->futile_wakes = 0;
  if (next)
    gyre_list_append(&loop->ops.files_queued, next);
}

/* Whether a later write might succeed after one that ended early with this, and so leave a gap. */
static bool leaves_gap(const struct stream *stream, ssize_t error) {
  if (error >= 0 || awaited_by(stream) == GYRE_IN)
    return false;
  if (error == -ECANCELED)
    return stream->done > 0;
  return writes_every_byte(stream) || error == -EAGAIN || error == -ENOMEM || error == -ENOBUFS;
}

/* As in the syscall, a count of bytes that have moved goes before an error, unless all had to. */
void stream_finish(gyre_loop *loop, struct stream *stream, ssize_t result) {
  gyre_op *op = stream->first;
  struct fd_ops *ops = fd_ops_at(loop, op->request.fd);
  bool is_cut = leaves_gap(stream, result);
  bool gives_count =
      stream->done > 0 && (result >= 0 || result == -ECANCELED || !writes_every_byte(stream));
  file_finish(loop, op, gives_count ? (ssize_t)stream->done : result);
  if (!is_cut)
    return;
  ops->cut_write = op;
  ops->cut_write_error = (int)result;
  GYRE_LIST_EACH (link, &ops->files) {
    gyre_op *later = op_of_fd_link(link);
    if (stream_of(loop, later) == stream) {
      gyre_list_remove(&later->source.link);
      file_finish(loop, later, result);
    }
  }
}

/* ---- Waiting ---- */

static void step(gyre_loop *loop, struct stream *stream);

static void on_timeout(gyre_loop *loop, gyre_timer *timer) {
  struct stream *stream = GYRE_CONTAINER_OF(timer, struct stream, timeout);
  if (stream->waits_ready)
    step(loop, stream);
}

static bool has_timed_out(const struct stream *stream) {
  return stream->timeout.deadline_ns != 0 && !source_active(&stream->timeout.source);
}

/* A local socket's time-out is for each wait, and any other for the whole call. */
static void wait_until_ready(gyre_loop *loop, struct stream *stream, bool has_moved) {
  int fd = stream->first->request.fd;
  if (stream->timeout.deadline_ns == 0 || (has_moved && (fd_classify(loop, fd) & FD_LOCAL))) {
    int64_t timeout_ns = stream_timeout_ns(stream);
    if (timeout_ns >= 0)
      op_timer_start(loop, &stream->timeout, (uint64_t)timeout_ns, on_timeout);
  }
  if (has_timed_out(stream)) {
    stream_finish(loop, stream, stream->type == S_IFSOCK ? -EAGAIN : 0);
    return;
  }
  if (has_moved)
    stream->futile_wakes = 0;
  if (stream->futile_wakes == 0) /* an edge-triggered watch must not hide what is ready already */
    loop->fds.entries[fd].flags |= FD_REARM;
  stream->waits_ready = true;
  if (reads_typeless(stream))
    gyre_list_append(&loop->ops.typeless_reads, &stream->waiting);
  fd_mark_dirty(loop, fd);
}

uint32_t stream_interest(const struct stream *stream) {
  return stream->waits_ready ? events_after_wakes(awaited_by(stream), stream->futile_wakes) : 0;
}

void stream_report(gyre_loop *loop, struct stream *stream, int events) {
  if (!stream->waits_ready)
    return;
  if (events < 0) {
    stream_finish(loop, stream, events);
  } else if (events & (awaited_by(stream) | GYRE_ERR | GYRE_HUP)) {
    stream->futile_wakes += stream->futile_wakes < FUTILE_WAKES_MAX;
    step(loop, stream);
  }
}

void streams_poll_typeless(gyre_loop *loop) {
  gyre_link round;
  gyre_list_take(&round, &loop->ops.typeless_reads);
  for (gyre_link *link; (link = gyre_list_pop(&round));) {
    struct stream *stream = GYRE_CONTAINER_OF(link, struct stream, waiting);
    gyre_list_append(&loop->ops.typeless_reads, link);
    if (poll_now(stream->first->request.fd, POLLIN) & POLLIN)
      stream_report(loop, stream, GYRE_IN);
  }
}

/* ---- Calls ---- */

static void take_result(gyre_loop *loop, struct stream *stream, ssize_t result) {
  const gyre_op *op = stream->first;
  bool waits = !(stream->flags & O_NONBLOCK) || writes_every_byte(stream);
  if (result == -EAGAIN && writes_every_byte(stream))
    result = WOULD_BLOCK;
  if (result > 0 && awaited_by(stream) == GYRE_OUT)
    stream->done += (size_t)result;
  if (result != WOULD_BLOCK &&
      (result <= 0 || stream->done == 0 || stream->done == transfer_size(&op->request)))
    stream_finish(loop, stream, result);
  else if (result > 0 && !waits)
    stream_finish(loop, stream, -EAGAIN);
  else if (op->progress & OP_CANCELLED)
    stream_finish(loop, stream, -ECANCELED);
  else
    wait_until_ready(loop, stream, result > 0);
}

/* `result` comes in as the bytes that have moved. */
static void run_blocking_call(gyre_job *job) {
  gyre_op *op = GYRE_CONTAINER_OF(job, gyre_op, job);
  op->result = stream_blocking_call(&op->request, (size_t)op->result);
}

static void on_call_returned(gyre_loop *loop, gyre_job *job, int status) {
  (void)status;
  gyre_op *op = GYRE_CONTAINER_OF(job, gyre_op, job);
  op->progress &= ~(uint32_t)OP_POOLED;
  loop->backend.redo_wait = true; /* it may need a watch again */
  take_result(loop, stream_of(loop, op), op->result);
}

static void *run_thread(void *argument) {
  gyre_job *job = argument;
  job->run(job);
  mailbox_wake_and_leave(mailbox_put_job(job));
  return NULL;
}

/* A call that might get stuck after all keeps none of the pool's workers, which all loops share. */
static bool start_thread(gyre_loop *loop, gyre_op *op) {
  pthread_t thread;
  op->job.loop = loop;
  if (pthread_create(&thread, NULL, run_thread, &op->job) != 0)
    return false;
  pthread_detach(thread);
  route_count(loop, op, ROUTE_POOL, REASON_SPECIAL_FILE);
  op->progress = OP_POOLED;
  loop->thread.pooled++;
  loop->counters.file_ops_pooled++;
  return true;
}

static void step(gyre_loop *loop, struct stream *stream) {
  stop_waiting(loop, stream);
  ssize_t result = stream_try_call(loop, stream);
  if (result != NEEDS_THREAD && result != NEEDS_WORKER) {
    if (result != WOULD_BLOCK)
      route_count(loop, stream->first, ROUTE_INLINE, REASON_NONBLOCKING);
    take_result(loop, stream, result);
    return;
  }
  op_set_reason(stream->first, REASON_SPECIAL_FILE);
  stream->first->result = (ssize_t)stream->done;
  if (result == NEEDS_WORKER || !start_thread(loop, stream->first))
    route_to_pool(loop, stream->first);
}

void stream_start(gyre_loop *loop, struct stream *stream, gyre_op *op) {
  op->job.run = run_blocking_call;
  op->job.callback = on_call_returned;
  stream->flags = fcntl(op->request.fd, F_GETFL);
  stream->timeout.deadline_ns = 0;
  step(loop, stream);
}
