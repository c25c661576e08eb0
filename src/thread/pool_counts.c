/* The pool's queue, as `gyre stat` shows it. */
#undef GYRE_WITHOUT_LIVE_STATS
#include "pool.h"
#include "state.h"

/* The first jobs are all timed, and then a sample. A prime falls in step with no pattern of calls.
 */
enum { FIRST_JOBS = 256, JOBS_PER_SAMPLE = 31 };

static struct live_pool *counts_of(const gyre_job *job) {
  return &job->loop->observe.live.header->pool;
}

void count_queued(gyre_job *job) {
  pool.queued++;
  if (!job->loop)
    return;
  struct live_pool *counts = counts_of(job);
  uint64_t number = counts->submitted;
  if (pool.queued > counts->queued_max)
    store_word(&counts->queued_max, pool.queued);
  store_word(&counts->submitted, number + 1);
  if (number < FIRST_JOBS || number % JOBS_PER_SAMPLE == 0 || (job->source.state & JOB_OBSERVED)) {
    job->source.state |= JOB_TIMED;
    observe_job_queued(job);
    store_word(&counts->size, pool.size);
    store_word(&counts->threads, pool.thread_count);
  }
}

void count_withdrawn(const gyre_job *job) {
  pool.queued--;
  if (job->loop)
    store_word(&counts_of(job)->withdrawn, counts_of(job)->withdrawn + 1);
}

void count_started(gyre_job *job, const struct worker *worker) {
  pool.queued--;
  if (!job->loop)
    return;
  struct live_pool *counts = counts_of(job);
  uint64_t *started = &counts->lanes[worker->lane].started;
  store_word(started, *started + 1);
  if (pool.thread_count > pool.size)
    store_word(&counts->threads, pool.thread_count);
  if (!(worker->job_state & JOB_TIMED))
    return;
  count_time(&counts->waits, observe_job_wait_ns(job), 1);
  if (!(worker->job_state & JOB_OBSERVED))
    job->source.value = 0;
}

void count_finished(const gyre_job *job, const struct worker *worker) {
  __atomic_fetch_add(&counts_of(job)->lanes[worker->lane].finished, 1, __ATOMIC_RELAXED);
}
