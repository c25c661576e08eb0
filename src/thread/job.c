/* Jobs: a loop's side of the worker pool. */
#include "state.h"

static void begin(gyre_loop *loop, gyre_job *job, unsigned flags) {
  source_activate(loop, &job->source, SOURCE_JOB);
  loop->unfinished++;
  loop->counters.file_ops += (flags & GYRE_JOB_FILE) != 0;
}

int job_check(const gyre_job *job, gyre_job_fn run, gyre_job_cb callback) {
  if (!run || !callback)
    return -EINVAL;
  return source_active(&job->source) ? -EBUSY : 0;
}

int gyre_job_submit(gyre_loop *loop, gyre_job *job, unsigned flags, gyre_job_fn run,
                    gyre_job_cb callback) {
  int error = job_check(job, run, callback);
  if (!error && !(error = job_submit(loop, job, flags, run, callback, pool_submit)))
    live_count_call(loop, kind_of_job(flags, 0), ROUTE_POOL, reason_of_job(flags));
  return error;
}

int job_submit(gyre_loop *loop, gyre_job *job, unsigned flags, gyre_job_fn run,
               gyre_job_cb callback, submit_fn submit) {
  has_own_backend(loop); /* or a forked child would take this job for its parent's */
  job->run = run;
  job->callback = callback;
  job->loop = loop;
  job->source.value = 0;
  if (is_observed(loop)) { /* now, as a worker may take the job at once */
    job->source.kind = SOURCE_JOB;
    observe_submission(loop, &job->source);
  }
  int error = submit(job, flags);
  if (error)
    return error;
  begin(loop, job, flags);
  loop->thread.pooled++;
  loop->counters.file_ops_pooled += (flags & GYRE_JOB_FILE) != 0;
  return 0;
}

void job_begin_elsewhere(gyre_loop *loop, gyre_job *job, unsigned flags, gyre_job_cb callback) {
  job->run = NULL;
  job->callback = callback;
  job->loop = loop;
  job->source.value = 0;
  begin(loop, job, flags);
  if (is_observed(loop))
    observe_submission(loop, &job->source);
}

void job_finish(gyre_loop *loop, gyre_job *job, int status) {
  job->source.value = status;
  gyre_list_append(&loop->ready, &job->source.link);
  wake_embedder(loop);
}

void gyre_job_post(gyre_loop *loop, gyre_job *job, unsigned flags, gyre_job_cb callback) {
  if (source_active(&job->source))
    return;
  if (flags >= GYRE_JOB_KIND(0))
    live_count_call(loop, kind_of_job(flags, 0), ROUTE_INLINE,
                    flags & GYRE_JOB_FILE ? REASON_CACHED : REASON_NONBLOCKING);
  job_begin_elsewhere(loop, job, flags, callback);
  /* Jobs that workers finished earlier call back earlier. */
  if (atomic_load_explicit(&loop->thread.mailbox.finished_jobs, memory_order_relaxed))
    mailbox_collect_jobs(loop);
  job_finish(loop, job, 0);
}

int gyre_job_cancel(gyre_job *job) {
  if (!pool_withdraw(job)) {
    gyre_loop *loop = !job->run && source_active(&job->source) ? job->loop : NULL;
    return loop && loop->thread.cancel_elsewhere && loop->thread.cancel_elsewhere(loop, job)
               ? 0
               : -EBUSY;
  }
  job->source.value = -ECANCELED;
  mailbox_wake_and_leave(mailbox_put_job(job));
  return 0;
}

void job_dispatch(gyre_loop *loop, gyre_job *job) {
  begin_async_round(loop);
  loop->unfinished--;
  source_deactivate(loop, &job->source);
  job->callback(loop, job, job->source.value);
}
