/* Which threads of the pool get the work. */
#include "libuv.h"

enum { POOL_SIZE = 4, JOBS_MAX = 2000 };

static int workers_seen, jobs;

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
