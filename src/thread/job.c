/* Jobs: a loop's side of the worker pool. */
#include "state.h"

static void begin(gyre_loop *loop, gyre_job *job, unsigned flags) {
  source_activate(loop, &job->source, SOURCE_JOB);
  loop->unfinished++;
  loop->counters.file_ops += (flags & GYRE_JOB_FILE) != 0;
}

int gyre_job_submit(gyre_loop *loop, gyre_job *job, unsigned flags, gyre_job_fn run,
                    gyre_job_cb callback) {
  if (!run || !callback)
    return -EINVAL;
  if (source_active(&job->source))
    return -EBUSY;
  has_own_backend(loop); /* or a forked child would take this job for its parent's */
  job->run = run;
  job->callback = callback;
  job->loop = loop;
  job->source.value = 0;
  if (is_observed(loop)) { /* now, as a worker may take the job at once */
    job->source.kind = SOURCE_JOB;
    observe_submission(loop, &job->source);
  }
  int error = pool_submit(job, flags);
  if (error)
    return error;
  begin(loop, job, flags);
  loop->thread.pooled++;
  loop->counters.file_ops_pooled += (flags & GYRE_JOB_FILE) != 0;
  return 0;
}

/* An embedder waits on the loop's fd, and has to hear of new work. */
static bool is_awaited(const gyre_loop *loop) {
  return atomic_load_explicit(&loop->thread.mailbox.asleep, memory_order_relaxed);
}

/* Out of line, so that the usual post saves no registers. */
__attribute__((noinline)) static void announce(gyre_loop *loop, const gyre_job *job) {
  if (is_awaited(loop) && has_own_backend(loop))
    embedder_signal(loop);
  if (is_observed(loop))
    observe_submission(loop, &job->source);
}

void gyre_job_post(gyre_loop *loop, gyre_job *job, unsigned flags, gyre_job_cb callback) {
  if (source_active(&job->source))
    return;
  job->callback = callback;
  job->loop = loop;
  job->source.value = 0;
  begin(loop, job, flags);
  /* Jobs that workers finished earlier call back earlier. */
  if (atomic_load_explicit(&loop->thread.mailbox.finished_jobs, memory_order_relaxed))
    mailbox_collect_jobs(loop);
  gyre_list_append(&loop->ready, &job->source.link);
  if (UNLIKELY(is_awaited(loop)) || is_observed(loop))
    announce(loop, job);
}

int gyre_job_cancel(gyre_job *job) {
  if (!pool_withdraw(job))
    return -EBUSY;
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
