/*
 * File calls that come as jobs, as the drop-in's do. They keep the pool's order, and start inside
 * the call that submits them.
 *
 * A job has no room for a request, so one that may reach the backend gets a carrier: an operation
 * of the loop's own. The backend stands in for workers. As many jobs as there are workers start at
 * once. Further ones, which would have queued, start in groups, by the end of the poll phase or the
 * start of the next, and can be cancelled until then. So do those whose callback has others behind
 * it in the same poll phase.
 */
#include "state.h"

/* More would save little, and leave the disk idle while the callbacks run. */
enum { START_TOGETHER = 8 };
/* More than a disk's queue holds. It bounds the searches of the list, and the spare carriers. */
enum { CARRIERS_MAX = 1024 };

struct carrier {
  gyre_op op; /* `fd_link` is in file_jobs.carriers */
  gyre_job *job;
  _Atomic(gyre_job_fn) run; /* NULL once a worker, or the exit hook, has taken it */
  ssize_t *result;
  bool waits; /* for the earlier carriers of its fd */
};

static struct carrier *carrier_of(gyre_job *job) {
  return GYRE_CONTAINER_OF(job, struct carrier, op.job);
}

static struct carrier *carrier_at(gyre_link *link) {
  return GYRE_CONTAINER_OF(link, struct carrier, op.fd_link);
}

static enum data_access access_of(const gyre_request *request) {
  const struct op_type *type = op_type_of(request);
  return type && type->queue == QUEUE_FILES ? type->access : ACCESS_NONE;
}

static bool is_transfer(const gyre_request *request) {
  return access_of(request) == ACCESS_READS || access_of(request) == ACCESS_WRITES;
}

/* A call that the loop knows nothing about, or one that changes the file's size. */
static bool is_barrier(const gyre_request *request) {
  return request->kind == 0 || access_of(request) == ACCESS_RESIZES;
}

/* ---- Carriers ---- */

static void run_once(struct carrier *carrier) {
  gyre_job_fn run = atomic_exchange(&carrier->run, NULL);
  if (run)
    run(carrier->job);
}

static void run_on_worker(gyre_job *job) {
  run_once(carrier_of(job));
}

/* The pool would have finished all but a few earlier calls of the fd. And a kernel worker looks the
 * fd up late, so a close that did not wait could come first. */
static bool must_follow(const gyre_request *request, const gyre_request *earlier) {
  if (request->kind == GYRE_REQUEST_CLOSE || is_barrier(earlier))
    return true;
  if (is_barrier(request))
    return is_transfer(earlier);
  return !is_transfer(request) && access_of(earlier) == ACCESS_WRITES;
}

/* Whether a call must wait for a carrier that comes before `end`. */
static bool must_wait(const struct file_jobs *jobs, const gyre_request *request,
                      const gyre_link *end) {
  if (request->fd < 0 || (jobs->barrier_count == 0 && is_transfer(request)))
    return false;
  for (gyre_link *link = jobs->carriers.next; link != end; link = link->next) {
    const gyre_request *earlier = &carrier_at(link)->op.request;
    if (earlier->fd == request->fd && must_follow(request, earlier))
      return true;
  }
  return false;
}

static void retire(gyre_loop *loop, struct carrier *carrier) {
  struct file_jobs *jobs = &loop->ops.jobs;
  recursive_lock(&jobs->exit_hook.lock);
  gyre_list_remove(&carrier->op.fd_link);
  recursive_unlock(&jobs->exit_hook.lock);
  gyre_list_prepend(&jobs->spare, &carrier->op.fd_link);
  jobs->count--;
  jobs->waiting_count -= carrier->waits;
  jobs->barrier_count -= is_barrier(&carrier->op.request);
}

/* Starting one can end it, and with it others, and then the search begins afresh. */
static void start_waiting(gyre_loop *loop, int fd) {
  struct file_jobs *jobs = &loop->ops.jobs;
  for (gyre_link *link = jobs->carriers.next; link != &jobs->carriers; link = link->next) {
    struct carrier *carrier = carrier_at(link);
    if (!carrier->waits || carrier->op.request.fd != fd)
      continue;
    if (must_wait(jobs, &carrier->op.request, link))
      return;
    recursive_lock(&jobs->exit_hook.lock);
    carrier->waits = false;
    recursive_unlock(&jobs->exit_hook.lock);
    jobs->waiting_count--;
    size_t count = jobs->count;
    route_to_pool(loop, &carrier->op);
    if (jobs->count != count)
      link = &jobs->carriers;
  }
}

static void end(gyre_loop *loop, struct carrier *carrier, int status) {
  struct file_jobs *jobs = &loop->ops.jobs;
  retire(loop, carrier);
  job_finish(loop, carrier->job, status);
  if (jobs->waiting_count > 0)
    start_waiting(loop, carrier->op.request.fd);
}

static void finish_routed(gyre_loop *loop, gyre_job *job, int status) {
  struct carrier *carrier = carrier_of(job);
  if (carrier->run)
    *carrier->result = carrier->op.result;
  end(loop, carrier, status);
}

static bool cancel(gyre_loop *loop, gyre_job *job) {
  if (!has_own_backend(loop))
    return false;
  GYRE_LIST_EACH (link, &loop->ops.jobs.carriers) {
    struct carrier *carrier = carrier_at(link);
    gyre_op *op = &carrier->op;
    if (carrier->job != job)
      continue;
    if ((op->progress & (OP_IN_FLIGHT | OP_CANCELLED)) ||
        ((op->progress & OP_POOLED) && !pool_withdraw(&op->job)))
      return false;
    loop->thread.pooled -= (op->progress & OP_POOLED) != 0;
    gyre_list_remove(&op->source.link);
    end(loop, carrier, -ECANCELED);
    return true;
  }
  return false;
}

void file_jobs_start(gyre_loop *loop) {
  if (!has_own_backend(loop))
    return;
  loop->ops.jobs.queued_count = 0;
  struct route_memo memo = EMPTY_ROUTE_MEMO;
  for (gyre_link *link; (link = gyre_list_pop(&loop->ops.jobs.queued));) {
    gyre_op *op = GYRE_CONTAINER_OF(link, gyre_op, source.link);
    route_begin(loop, &op->request);
    route_to_backend(loop, op, &memo);
  }
  if (BACKEND_ENTRY(loop->backend.main, start))
    loop->backend.main->type->start(loop->backend.main);
}

/* ---- Exit and fork ---- */

static struct carrier *first_change_in_flight(const struct file_jobs *jobs) {
  GYRE_LIST_EACH (link, &jobs->carriers) {
    const gyre_op *op = &carrier_at(link)->op;
    if ((op->progress & OP_IN_FLIGHT) && access_of(&op->request) != ACCESS_READS)
      return carrier_at(link);
  }
  return NULL;
}

void file_jobs_claim(gyre_loop *loop) {
  struct file_jobs *jobs = &loop->ops.jobs;
  if (jobs->count == 0 || pthread_equal(jobs->thread, pthread_self()) || !has_own_backend(loop))
    return;
  recursive_lock(&jobs->exit_hook.lock);
  jobs->thread = pthread_self();
  recursive_unlock(&jobs->exit_hook.lock);
}

/* An exit would cancel what the backend holds, where the pool finishes its queue. Another thread
 * cannot wait for this loop's backend, so it makes the calls that no worker has. One that the
 * backend made too is no append, and the caller, still owed its callback, has left the bytes alone.
 */
static void finish_at_exit(struct process_hook *hook, enum process_event event) {
  gyre_loop *loop = GYRE_CONTAINER_OF(hook, gyre_loop, ops.jobs.exit_hook);
  struct file_jobs *jobs = &loop->ops.jobs;
  if (event != AT_EXIT || gyre_list_empty(&jobs->carriers))
    return;
  if (pthread_equal(jobs->thread, pthread_self())) {
    file_jobs_start(loop);
    for (const struct carrier *next; (next = first_change_in_flight(jobs));)
      loop->backend.main->type->release_fd(loop->backend.main, next->op.request.fd);
  }
  gyre_pool_shutdown();
  GYRE_LIST_EACH (link, &jobs->carriers) {
    const gyre_request *request = &carrier_at(link)->op.request;
    if (request->kind != GYRE_REQUEST_CLOSE && access_of(request) != ACCESS_READS)
      run_once(carrier_at(link));
  }
  gyre_pool_shutdown(); /* the loop's thread may have given it some of those meanwhile */
}

/* Like the jobs that the parent's workers have, these never call back in the child. */
void file_jobs_leave_parent(gyre_loop *loop) {
  struct file_jobs *jobs = &loop->ops.jobs;
  GYRE_LIST_EACH (link, &jobs->carriers) {
    gyre_op *op = &carrier_at(link)->op;
    if (op->progress & OP_POOLED) /* it may be in the mailbox */
      continue;
    loop->ops.files_in_flight_count -= (op->progress & OP_IN_FLIGHT) != 0;
    gyre_list_remove(&op->source.link);
    loop->unfinished--;
    retire(loop, carrier_at(link));
  }
  mailbox_collect_jobs(loop);
  GYRE_LIST_EACH (link, &jobs->carriers) /* these count in thread.pooled */
    retire(loop, carrier_at(link));
}

void file_jobs_free(gyre_loop *loop) {
  process_hook_remove(&loop->ops.jobs.exit_hook);
  for (gyre_link *link; (link = gyre_list_pop(&loop->ops.jobs.spare));)
    gyre_free(carrier_at(link));
}

/* ---- Submitting ---- */

/* NULL if there is none to be had. */
static struct carrier *carry(gyre_loop *loop, const struct carrier *wanted,
                             const gyre_request *request) {
  struct file_jobs *jobs = &loop->ops.jobs;
  if (!process_hook_add(&jobs->exit_hook, finish_at_exit))
    return NULL;
  gyre_link *spare = gyre_list_pop(&jobs->spare);
  struct carrier *carrier = spare ? carrier_at(spare) : gyre_realloc(NULL, sizeof *carrier);
  if (!carrier)
    return NULL;
  *carrier = *wanted;
  carrier->op.job = (gyre_job){{.kind = SOURCE_OP}, run_on_worker, finish_routed, loop};
  carrier->op.request = *request;
  if (access_of(request) != ACCESS_NONE)
    carrier->op.request.file_facts = 0;
  gyre_list_init(&carrier->op.source.link);
  recursive_lock(&jobs->exit_hook.lock);
  jobs->thread = pthread_self();
  gyre_list_append(&jobs->carriers, &carrier->op.fd_link);
  recursive_unlock(&jobs->exit_hook.lock);
  jobs->count++;
  jobs->waiting_count += carrier->waits;
  jobs->barrier_count += is_barrier(request);
  loop->thread.cancel_elsewhere = cancel;
  return carrier;
}

/* A loop that has changed thread may do so again, and would then wait for the disk. */
static bool backend_takes_jobs(gyre_loop *loop) {
  return has_own_backend(loop) && BACKEND_ENTRY(loop->backend.main, start) &&
         offers_requests(loop) && loop->counters.backend_rebuilds == 0;
}

static bool is_direct_transfer(gyre_loop *loop, const gyre_request *request) {
  return request->offset >= 0 && (status_flags(loop, request->fd) & O_DIRECT);
}

/* A backend copies a buffered read's cached bytes at once, as an inline call does. */
static bool suits_backend(gyre_loop *loop, const gyre_request *request, unsigned flags,
                          bool is_direct) {
  if (!(flags & GYRE_JOB_BACKEND) || !pool_has_room_for_two() ||
      loop->ops.jobs.count >= (loop->run.running ? CARRIERS_MAX : pool_size()))
    return false;
  if (request->offset < 0 || transfer_size(request) == 0 || transfer_size(request) > COPY_MAX_BYTES)
    return false;
  return is_direct || (access_of(request) == ACCESS_READS && (flags & GYRE_JOB_INLINE));
}

/* For a job that must wait, and has no carrier to wait in. Afterwards the pool's queue keeps the
 * order, unless an earlier job is still waiting to join it. */
static bool await_backend(gyre_loop *loop, int fd) {
  file_jobs_start(loop);
  if (loop->backend.main->type->release_fd)
    loop->backend.main->type->release_fd(loop->backend.main, fd);
  GYRE_LIST_EACH (link, &loop->ops.jobs.carriers)
    if (carrier_at(link)->op.request.fd == fd && carrier_at(link)->waits && carrier_at(link)->run)
      return false;
  return true;
}

/* A full group starts when the next job comes, so the last of a burst can always be cancelled. */
static void enqueue(gyre_loop *loop, struct carrier *carrier) {
  struct file_jobs *jobs = &loop->ops.jobs;
  bool can_linger =
      loop->run.running && (jobs->count > pool_size() || !gyre_list_empty(&loop->dispatching));
  if (jobs->queued_count >= START_TOGETHER)
    file_jobs_start(loop);
  gyre_list_append(&jobs->queued, &carrier->op.source.link);
  jobs->queued_count++;
  if (!can_linger)
    file_jobs_start(loop);
}

static bool answers_inline(gyre_loop *loop, gyre_job *job, unsigned flags,
                           const gyre_request *request, ssize_t *result, gyre_job_fn run) {
  if (flags & (GYRE_JOB_EXAMINES_PATH | GYRE_JOB_RESOLVES_PATH))
    return fs_try_examine(loop, flags & GYRE_JOB_EXAMINES_PATH ? CALL_ACCESS : CALL_STAT, request,
                          job, run);
  gyre_request own = *request;
  ssize_t answer = route_try_inline(loop, &own);
  if (answer != WOULD_BLOCK)
    *result = answer;
  return answer != WOULD_BLOCK;
}

int gyre_job_submit_file(gyre_loop *loop, gyre_job *job, unsigned flags,
                         const gyre_request *request, ssize_t *result, gyre_job_fn run,
                         gyre_job_cb callback) {
  struct file_jobs *jobs = &loop->ops.jobs;
  int error = request && result ? job_check(job, run, callback) : -EINVAL;
  if (error)
    return error;
  flags |= GYRE_JOB_FILE;
  bool waits =
      jobs->count > 0 && has_own_backend(loop) && must_wait(jobs, request, &jobs->carriers);
  unsigned kind = kind_of_job(flags, op_type_of(request) ? (unsigned)request->kind : 0);
  route_begin(loop, request);
  if ((error = route_injected_error(loop, request))) {
    *result = error;
    run = route_skip_call;
  }
  if ((flags & GYRE_JOB_INLINE) && !waits &&
      answers_inline(loop, job, flags, request, result, run)) {
    live_count_call(loop, kind, ROUTE_INLINE, reason_for_answer(loop));
    gyre_job_post(loop, job, GYRE_JOB_FILE, callback);
    return 1;
  }
  /* An fsync is no quicker on the ring, and one that had to be made again could hide an error. */
  bool has_backend = is_transfer(request) && !loop->fs.survey.questions && backend_takes_jobs(loop);
  bool is_direct = has_backend && is_direct_transfer(loop, request);
  enum reason reason = waits && (flags & GYRE_JOB_INLINE) ? REASON_FD_IN_USE
                       : reason_of_job(flags)             ? reason_of_job(flags)
                       : is_direct                        ? REASON_DIRECT_IO
                                                          : loop->fs.refusal;
  struct carrier *carrier = NULL;
  if (waits || (has_backend && suits_backend(loop, request, flags, is_direct)))
    carrier = carry(loop, &(struct carrier){.job = job, run, result, waits}, request);
  if (carrier) {
    carrier->op.progress = kind << OP_KIND_SHIFT;
    op_set_reason(&carrier->op, reason);
    job_begin_elsewhere(loop, job, flags, callback);
    if (!waits)
      enqueue(loop, carrier);
    return 0;
  }
  if (waits && !await_backend(loop, request->fd))
    return -ENOMEM;
  route_attach_survey(loop, job, request, result);
  if (!gyre_list_empty(&jobs->queued))
    file_jobs_start(loop);
  /* Or the jobs that found no room would be what keeps the pool full, and the next ones there. */
  if (is_direct)
    flags |= GYRE_JOB_BRIEF;
  error = job_submit(loop, job, flags, run, callback, submitter_of(request, is_direct));
  if (!error)
    live_count_call(loop, kind, ROUTE_POOL, reason_without_ring(loop, reason));
  return error;
}
