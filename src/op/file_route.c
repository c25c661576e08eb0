/*
 * The route of every file call, the native API's and the drop-in's: the kernel's caches, on this
 * thread; else the backend; else a worker. file.c and file_job.c decide when a call may set out.
 */
#include "state.h"

/* A buffered read that finds the disk's queue full waits for room as it starts. */
enum { BUFFERED_IN_FLIGHT_MAX = 48 };

void route_begin(gyre_loop *loop, const gyre_request *request) {
  const struct op_type *type = op_type_of(request);
  bool uses_position = type && (type->access == ACCESS_READS || type->access == ACCESS_WRITES) &&
                       request->offset < 0;
  if (request->kind == GYRE_REQUEST_CLOSE ||
      ((uses_position || !type) && !position_is_own(loop, request->fd)))
    position_disown(request->fd);
  loop->fs.survey.questions = 0;
  loop->fs.refusal = REASON_NEEDS_WORKER;
}

void route_attach_survey(gyre_loop *loop, gyre_job *job, const gyre_request *request,
                         const ssize_t *result) {
  if (request->kind == GYRE_REQUEST_OPENAT && (request->flags & O_ACCMODE) != O_WRONLY)
    ask_survey(&loop->fs, SURVEY_OPEN);
  survey_attach(loop, job, result);
}

ssize_t route_try_inline(gyre_loop *loop, gyre_request *request) {
  const struct op_type *type = op_type_of(request);
  return type && type->queue == QUEUE_FILES && type->try_call ? type->try_call(loop, request)
                                                              : WOULD_BLOCK;
}

int route_injected_error(const gyre_loop *loop, const gyre_request *request) {
  if (!is_simulated(loop) || !op_type_of(request))
    return 0;
  if (request->kind == GYRE_REQUEST_OPENAT)
    return simulation_injects(INJECT_EMFILE) ? -EMFILE : 0;
  bool takes_space = request->kind == GYRE_REQUEST_FALLOCATE ||
                     (op_type_of(request)->access == ACCESS_WRITES && transfer_size(request) > 0);
  return takes_space && !is_standard_output(request->fd) && file_type(request->fd) == S_IFREG &&
                 simulation_injects(INJECT_ENOSPC)
             ? -ENOSPC
             : 0;
}

/* A call that is to fail still takes its turn in the pool. */
void route_skip_call(gyre_job *job) {
  (void)job;
}

void route_count(gyre_loop *loop, const gyre_op *op, enum route route, enum reason reason) {
  unsigned kind = op->progress >> OP_KIND_SHIFT & 0xff;
  live_count_call(loop, kind ? kind : (unsigned)op->request.kind, route, reason);
}

enum reason reason_for_answer(const gyre_loop *loop) {
  return loop->fs.refusal == REASON_SPECIAL_FILE ? REASON_NONBLOCKING : REASON_CACHED;
}

/* What keeps O_DIRECT from the loop's thread is what suits it to a ring. */
enum reason reason_without_ring(const gyre_loop *loop, enum reason reason) {
  if (reason != REASON_DIRECT_IO || !loop->backend.main)
    return reason;
  if (!loop->backend.main->type->submit || !offers_requests(loop))
    return REASON_NO_RING;
  return settings_get(&loop->settings, "ring_files", 1) ? reason : REASON_SETTING_OFF;
}

static void finish(gyre_loop *loop, gyre_op *op, ssize_t result) {
  op->result = result;
  op->job.callback(loop, &op->job, 0);
}

/* Copying more takes longer than the wake-ups that a hand-off saves. */
enum { HAND_OFF_MAX_BYTES = 128 << 10 };

submit_fn submitter_of(const gyre_request *request, bool is_direct) {
  const struct op_type *type = op_type_of(request);
  enum data_access access = type ? type->access : ACCESS_NONE;
  bool is_short =
      access == ACCESS_NONE || ((access == ACCESS_READS || access == ACCESS_WRITES) && !is_direct &&
                                transfer_size(request) <= HAND_OFF_MAX_BYTES);
  return is_short ? hand_off_submit : pool_submit;
}

void route_to_pool(gyre_loop *loop, gyre_op *op) {
  const struct op_type *type = op_type_of(&op->request);
  bool is_brief = type && type->access == ACCESS_READS && op->request.offset >= 0;
  route_count(loop, op, ROUTE_POOL, reason_without_ring(loop, op_reason(op)));
  op->job.loop = loop;
  op->progress = OP_POOLED | (op->progress & OP_MUST_FINISH ? OP_CANCELLED : 0);
  loop->counters.file_ops_pooled++;
  submit_fn submit = submitter_of(&op->request, op->request.file_facts & GYRE_FILE_DIRECT);
  int error = submit(&op->job, is_brief ? GYRE_JOB_BRIEF : GYRE_JOB_MAY_BLOCK);
  loop->thread.pooled += error == 0;
  if (error && op->request.kind == GYRE_REQUEST_CLOSE) { /* or its fd would leak */
    op->job.run(&op->job);
    finish(loop, op, op->result);
  } else if (error) {
    finish(loop, op, error);
  }
}

static unsigned facts_of(gyre_loop *loop, const gyre_request *request, enum data_access access,
                         struct route_memo *memo) {
  if (memo->fd != request->fd || memo->access != access) {
    memo->fd = request->fd;
    memo->access = access;
    memo->facts = fs_facts(loop, request->fd, access == ACCESS_READS, &memo->size);
  }
  bool is_in_bounds =
      access == ACCESS_READS &&
      add_saturating((uint64_t)request->offset, transfer_size(request)) <= memo->size;
  return memo->facts | (is_in_bounds ? GYRE_FILE_IN_BOUNDS : 0);
}

static bool may_offer(gyre_loop *loop, gyre_op *op, struct route_memo *memo) {
  gyre_request *request = &op->request;
  enum data_access access = op_type_of(request)->access;
  if (!offers_requests(loop) || !loop->backend.main->type->submit || loop->fs.survey.questions ||
      !(memo->is_allowed ||
        (memo->is_allowed = sandbox_allows(FEATURE_FILE_FACTS, real_clock_ns()))))
    return false;
  if (access != ACCESS_NONE && request->offset >= 0)
    request->file_facts = facts_of(loop, request, access, memo);
  if (request->offset >= 0 && access != ACCESS_NONE && (request->file_facts & GYRE_FILE_DIRECT))
    op_set_reason(op, REASON_DIRECT_IO);
  if (loop->fs.survey.questions) {
    if (op_reason(op) == REASON_DIRECT_IO)
      op_set_reason(op, REASON_UNPROVEN);
    memo->fd = -1;
    return false;
  }
  if (access != ACCESS_READS || (request->file_facts & GYRE_FILE_DIRECT))
    return true;
  if (loop->ops.files_in_flight_count >= BUFFERED_IN_FLIGHT_MAX)
    request->file_facts &= ~(unsigned)GYRE_FILE_MAPPED;
  /* A backend would copy cached bytes on this thread too. */
  return fs_reserve_copy(loop, transfer_size(request));
}

void route_to_backend(gyre_loop *loop, gyre_op *op, struct route_memo *memo) {
  gyre_list_append(&loop->ops.files_in_flight, &op->source.link);
  loop->ops.files_in_flight_count++;
  if (may_offer(loop, op, memo) && op_offer(loop, op))
    return;
  route_attach_survey(loop, &op->job, &op->request, &op->result);
  route_complete(loop, op, WOULD_BLOCK);
}

/* A kernel worker raises no SIGXFSZ, and a job may have to write every byte. A write at an offset
 * can be made again. */
static bool must_repeat(const gyre_request *request, ssize_t result) {
  enum data_access access = op_type_of(request)->access;
  if (access == ACCESS_RESIZES)
    return result == -EFBIG;
  return access == ACCESS_WRITES && request->offset >= 0 &&
         (request->file_facts & (GYRE_FILE_REGULAR | GYRE_FILE_APPEND)) == GYRE_FILE_REGULAR &&
         (result == -EFBIG || (result >= 0 && (size_t)result < transfer_size(request)));
}

void route_complete(gyre_loop *loop, gyre_op *op, ssize_t result) {
  gyre_list_remove(&op->source.link);
  loop->ops.files_in_flight_count--;
  if (result == WOULD_BLOCK || must_repeat(&op->request, result)) {
    route_to_pool(loop, op);
    return;
  }
  if (result != -ECANCELED)
    route_count(loop, op, ROUTE_RING, op_reason(op));
  finish(loop, op, result);
}

/* Only a forked child finds any: they are the parent's to finish, as the pool's are. */
void route_forget_backend(gyre_loop *loop) {
  GYRE_LIST_EACH (link, &loop->ops.files_in_flight)
    route_complete(loop, GYRE_CONTAINER_OF(link, gyre_op, source.link), -ECANCELED);
}
