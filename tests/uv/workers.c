/* Which threads of the pool get the work. */
#include "libuv.h"

#include <signal.h>
#include <stdatomic.h>

enum { POOL_SIZE = 4, JOBS_MAX = 2000 };

static int workers_seen, jobs;

static uv_barrier_t all_at_work;
static atomic_int blocking;

static void do_nothing(uv_work_t *work) {
  (void)work;
}

static void inspect_mask(uv_work_t *work) {
  sigset_t mask;
  (void)work;
  pthread_sigmask(SIG_BLOCK, NULL, &mask);
  blocking += sigismember(&mask, SIGTERM);
  uv_barrier_wait(&all_at_work);
}

/* This one comes first, before anything else has used the pool. */
TEST(every_worker_inherits_from_the_moment_of_the_first_job) {
  uv_work_t works[POOL_SIZE];
  sigset_t term;
  sigemptyset(&term);
  sigaddset(&term, SIGTERM);
  assert_ok(pthread_sigmask(SIG_BLOCK, &term, NULL));
  assert_ok(uv_queue_work(loop, works, do_nothing, NULL));
  assert_ok(pthread_sigmask(SIG_UNBLOCK, &term, NULL));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_ok(uv_barrier_init(&all_at_work, POOL_SIZE));
  for (int i = 0; i < POOL_SIZE; i++)
    assert_ok(uv_queue_work(loop, &works[i], inspect_mask, NULL));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  uv_barrier_destroy(&all_at_work);
  assert_int_equal(blocking, POOL_SIZE);
}

static void visit(uv_work_t *work) {
  static _Thread_local bool seen;
  (void)work;
  workers_seen += !seen;
  seen = true;
}

/* The pause lets the worker go back to sleep, so no second one is needed. */
static void queue_next(uv_work_t *work, int status) {
  assert_ok(status);
  sleep_ms(1);
  if (workers_seen < POOL_SIZE && ++jobs < JOBS_MAX)
    assert_ok(uv_queue_work(loop, work, visit, queue_next));
}

TEST(one_job_at_a_time_reaches_every_worker) {
  uv_work_t work;
  queue_next(&work, 0);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_int_equal(workers_seen, POOL_SIZE);
}

TEST(a_finished_job_is_one_event) {
  since_libuv(45);
  uv_work_t work;
  uv_metrics_t metrics;
  assert_ok(uv_queue_work(loop, &work, do_nothing, NULL));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_ok(uv_metrics_info(loop, &metrics));
  assert_int_equal(metrics.events, 1);
}

TEST(jobs_that_finish_together_are_an_event_each) {
  since_libuv(45);
  uv_work_t work[3];
  uv_metrics_t metrics;
  for (int i = 0; i < 3; i++)
    assert_ok(uv_queue_work(loop, &work[i], do_nothing, NULL));
  uv_sleep(50);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_ok(uv_metrics_info(loop, &metrics));
  assert_in_range(metrics.events, 3, 5); /* a late job's wake-up can come after its callback */
}
