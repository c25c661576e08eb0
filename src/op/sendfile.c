/*
 * gyre_sendfile. A worker calls sendfile(2) until the non-blocking socket is full, and the loop
 * waits for room. So the loop never waits for the disk, and no worker for the peer.
 */
#include "relay.h"

#include <sys/sendfile.h>

/* A cancel waits for one job at most. */
enum { JOB_BYTES = 2 << 20, COPY_BYTES = 16 << 10, DIRECT_ALIGNMENT = 4096 };

/* ---- On a worker ---- */

/* For files that cannot be spliced, as many in /proc, and in sandboxes. Also for O_DIRECT, where a
 * range is not whole blocks. What the socket refuses is read again. */
static ssize_t copy_some(const struct relay *relay, off_t offset, size_t length) {
  _Alignas(DIRECT_ALIGNMENT) char bytes[COPY_BYTES];
  bool is_direct = fcntl(input_fd(relay), F_GETFL) & O_DIRECT;
  ssize_t skipped = is_direct ? (ssize_t)(offset % COPY_BYTES) : 0;
  size_t wanted = is_direct || length > sizeof bytes ? sizeof bytes : length;
  ssize_t size = RETRY_SYSCALL(pread(input_fd(relay), bytes, wanted, offset - skipped));
  if (size <= skipped)
    return size < 0 ? size : 0;
  size_t available = (size_t)(size - skipped);
  return RETRY_SYSCALL(
      send(output_fd(relay), bytes + skipped, available < length ? available : length, 0));
}

static ssize_t send_some(const struct relay *relay) {
  off_t offset = relay->op->request.offset + (off_t)(relay->sent + relay->job_sent);
  size_t length = relay->job_length - relay->job_sent;
  ssize_t result =
      RETRY_SYSCALL(sendfile(output_fd(relay), input_fd(relay), &(off_t){offset}, length));
  return result == -EINVAL || result == -ENOSYS || result == -EPERM
             ? copy_some(relay, offset, length)
             : result;
}

static void run_job(gyre_job *job) {
  struct relay *relay = relay_of(GYRE_CONTAINER_OF(job, gyre_op, job));
  const struct sigpipe_guard guard = sigpipe_block();
  ssize_t result;
  while ((result = send_some(relay)) > 0 && (relay->job_sent += (size_t)result) < relay->job_length)
    continue;
  sigpipe_restore(guard, result < 0 && result != -EAGAIN);
  relay->job_result = result;
}

/* ---- On the loop's thread ---- */

void sendfile_leave_pool(gyre_loop *loop, struct relay *relay) {
  relay->is_pooled = false;
  gyre_list_init(&relay->op->source.link);
  gyre_list_remove(&relay->worker_output.fd_link);
  file_resume_close(loop, fd_ops_at(loop, output_fd(relay)));
}

static void on_job(gyre_loop *loop, gyre_job *job, int status) {
  (void)status;
  gyre_op *op = GYRE_CONTAINER_OF(job, gyre_op, job);
  struct relay *relay = relay_of(op);
  sendfile_leave_pool(loop, relay);
  relay->sent += relay->job_sent;
  if (relay->job_result == 0 && op->request.length == SIZE_MAX) /* so it has done all */
    op->request.length = relay->sent;
  if (relay->job_result == 0 || relay->sent == op->request.length) {
    relay_finish(loop, relay, (ssize_t)relay->sent, 0);
  } else if (relay->job_result < 0 && relay->job_result != -EAGAIN) {
    sendfile_abort(loop, relay, relay->job_result);
  } else if (op->progress & OP_CANCELLED) {
    sendfile_abort(loop, relay, -ECANCELED);
  } else { /* in the next flush, which may be the next turn's */
    relay->output.progress &= ~(uint32_t)OP_PAUSED;
    fd_mark_dirty(loop, output_fd(relay));
  }
}

static void submit_job(gyre_loop *loop, struct relay *relay, size_t length) {
  gyre_job *job = &relay->op->job;
  int fd = output_fd(relay);
  relay->job_length = transfer_limit(loop, fd, length, GYRE_OUT);
  relay->job_sent = 0;
  job->run = run_job;
  job->callback = on_job;
  job->loop = loop;
  submit_fn submit = submitter_of(&(gyre_request){GYRE_REQUEST_READ, .length = length}, false);
  int error = submit(job, GYRE_JOB_BRIEF);
  if (error) {
    sendfile_abort(loop, relay, error);
    return;
  }
  loop->thread.pooled++;
  relay->is_pooled = true;
  relay->output.progress |= OP_PAUSED;
  relay->worker_output.request.fd = fd;
  gyre_list_append(&fd_ops_at(loop, fd)->files, &relay->worker_output.fd_link);
}

ssize_t sendfile_try(gyre_loop *loop, struct relay *relay) {
  size_t left = relay->op->request.length - relay->sent;
  if (relay->job_result == -EAGAIN && !(poll_now(output_fd(relay), POLLOUT) & (POLLOUT | POLLHUP)))
    return WOULD_BLOCK;
  if (left == 0) {
    relay_finish(loop, relay, 0, 0);
    return 0;
  }
  int error = is_simulated(loop) ? simulated_send_error(loop, output_fd(relay), false) : 0;
  if (error == -EAGAIN)
    return WOULD_BLOCK;
  if (error) {
    sendfile_abort(loop, relay, error);
    return 0;
  }
  if (relay->job_length == 0) {
    loop->counters.file_ops_pooled++;
    live_count_call(loop, GYRE_REQUEST_SENDFILE, ROUTE_POOL, REASON_NEEDS_WORKER);
  }
  submit_job(loop, relay, left < JOB_BYTES ? left : JOB_BYTES);
  return 0;
}

/* It ends as a send does. Only a cancel can find it with a worker, and on_job heeds that. */
void sendfile_abort(gyre_loop *loop, struct relay *relay, ssize_t error) {
  if (relay->is_pooled) {
    if (!pool_withdraw(&relay->op->job))
      return;
    loop->thread.pooled--;
    sendfile_leave_pool(loop, relay);
  }
  bool is_cut = error == -ECANCELED && relay->sent > 0;
  bool has_failed = error != -ECANCELED && !fd_ops_at(loop, output_fd(relay))->cut_send;
  relay_finish(loop, relay, is_cut ? (ssize_t)relay->sent : error,
               is_cut || has_failed ? error : 0);
}

static int prepare_sendfile(gyre_loop *loop, const gyre_request *request) {
  int fd = output_fd(relay_bind(request)), error;
  if ((error = relay_check_fd(loop, fd, false)) || (error = make_nonblocking(loop, fd)))
    fd_forget_file(loop, fd); /* it may be closed without a release */
  return error;
}

static void begin_sendfile(gyre_loop *loop, gyre_op *op) {
  struct relay *relay = relay_of(op);
  struct fd_ops *to = fd_ops_at(loop, output_fd(relay));
  loop->counters.file_ops++;
  if (to->cut_send) {
    op_finish(loop, op, cut_error(to));
    return;
  }
  relay_enqueue(loop, &to->writing, &relay->output);
  gyre_list_append(&fd_ops_at(loop, input_fd(relay))->files, &relay->input.fd_link);
}

const struct op_type sendfile_type = {
    "gyre_sendfile",
    QUEUE_OTHERS,
    .prepare = prepare_sendfile,
    .whole_result = transfer_size,
    .begin = begin_sendfile,
    .cancel = relay_cancel,
    .end = relay_end,
};

int gyre_sendfile(gyre_loop *loop, gyre_op *op, int fd, int file_fd, int64_t offset, size_t length,
                  gyre_op_cb callback) {
  if (offset < 0)
    return op_refuse(op, -EINVAL);
  const gyre_request request = {GYRE_REQUEST_SENDFILE, fd, .second_fd = file_fd, .length = length,
                                .offset = offset};
  return relay_start(loop, op, request, callback);
}
