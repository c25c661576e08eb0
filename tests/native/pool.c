/* Jobs and the worker pool. Each test leaves the pool without threads, and of its default size. */
#include "tools.h"

#include <pthread.h>
#include <semaphore.h>
#include <sys/prctl.h>

enum { JOBS = 2000, LOOPS = 3 };

static void reset_pool(void) {
  gyre_pool_shutdown();
  assert_ok(gyre_pool_configure(4, NULL));
  assert_ok(gyre_pool_allow_blocked(0));
}

static void open_all(struct gate *gates, size_t count) {
  for (size_t i = 0; i < count; i++)
    gates[i].open = true;
  run();
  for (size_t i = 0; i < count; i++)
    assert_int_equal(gates[i].callbacks, 1);
  reset_pool();
}

struct sum {
  gyre_job job;
  int runs, callbacks;
  pthread_t worker;
  char thread_name[16];
};

static void add_one(gyre_job *job) {
  struct sum *sum = GYRE_CONTAINER_OF(job, struct sum, job);
  sum->runs++;
  sum->worker = pthread_self();
  prctl(PR_GET_NAME, sum->thread_name);
}

static void count_callback(gyre_loop *unused UNUSED, gyre_job *job, int status) {
  assert_ok(status);
  assert_false(gyre_active(&job->source));
  GYRE_CONTAINER_OF(job, struct sum, job)->callbacks++;
}

TEST(a_job_runs_on_a_named_worker_and_calls_back_in_the_loop) {
  struct sum sum = {0};
  assert_ok(gyre_pool_configure(2, "a-name-that-is-too-long"));
  assert_ok(gyre_job_submit(loop, &sum.job, 0, add_one, count_callback));
  assert_int_equal(gyre_job_submit(loop, &sum.job, 0, add_one, count_callback), -EBUSY);
  assert_int_equal(gyre_loop_destroy(loop), -EBUSY);
  gyre_pool_shutdown();
  assert_int_equal(sum.runs, 1);
  assert_int_equal(sum.callbacks, 0);
  run();
  assert_int_equal(sum.callbacks, 1);
  assert_false(pthread_equal(sum.worker, pthread_self()));
  assert_string_equal(sum.thread_name, "a-name-that-is-");
  assert_int_equal(gyre_job_cancel(&sum.job), -EBUSY);
  reset_pool();
}

TEST(bad_arguments_are_refused) {
  gyre_job job = {0};
  assert_int_equal(gyre_job_submit(loop, &job, 0, NULL, count_callback), -EINVAL);
  assert_int_equal(gyre_job_submit(loop, &job, 0, add_one, NULL), -EINVAL);
  assert_int_equal(gyre_pool_configure(0, NULL), -EINVAL);
  assert_int_equal(gyre_pool_configure(1025, NULL), -EINVAL);
  assert_int_equal(gyre_pool_allow_blocked(257), -EINVAL);
  assert_false(gyre_alive(loop));
}

TEST(a_posted_job_only_calls_back) {
  struct sum sum = {0};
  gyre_job_post(loop, &sum.job, GYRE_JOB_FILE, count_callback);
  assert_int_equal(gyre_job_cancel(&sum.job), -EBUSY);
  assert_int_equal(sum.callbacks, 0);
  run();
  assert_int_equal(sum.callbacks, 1);
  assert_int_equal(counters().file_ops, 1);
  assert_int_equal(counters().file_ops_pooled, 0);
}

TEST(the_size_bounds_the_running_jobs_and_can_grow) {
  struct gate gates[3] = {0};
  assert_ok(gyre_pool_configure(2, NULL));
  for (int i = 0; i < 3; i++) {
    assert_int_equal(gyre_pool_has_room(), i < 2);
    submit_gate(&gates[i], GYRE_JOB_FILE);
  }
  await_flag(&gates[0].entered);
  await_flag(&gates[1].entered);
  run_for_ms(10);
  assert_false(gates[2].entered);
  assert_ok(gyre_pool_configure(3, NULL));
  await_flag(&gates[2].entered);
  open_all(gates, 3);
  assert_true(gyre_pool_has_room());
  assert_int_equal(counters().file_ops_pooled, 3);
}

TEST(a_job_can_be_cancelled_until_a_worker_has_it) {
  struct gate gates[3] = {0};
  assert_ok(gyre_pool_configure(1, NULL));
  for (int i = 0; i < 3; i++)
    submit_gate(&gates[i], i == 2 ? GYRE_JOB_SLOW : 0);
  await_flag(&gates[0].entered);
  assert_int_equal(gyre_job_cancel(&gates[0].job), -EBUSY);
  for (int i = 1; i < 3; i++) {
    assert_ok(gyre_job_cancel(&gates[i].job));
    assert_int_equal(gyre_job_cancel(&gates[i].job), -EBUSY);
    assert_int_equal(gates[i].callbacks, 0);
    run_until_positive(&gates[i].callbacks);
    assert_int_equal(gates[i].status, -ECANCELED);
  }
  open_all(gates, 3);
  assert_ok(gates[0].status);
  assert_false(gates[1].entered || gates[2].entered);
}

TEST(slow_jobs_hold_up_no_other_job) {
  struct gate gates[4] = {0};
  assert_ok(gyre_pool_configure(1, NULL));
  for (int i = 0; i < 4; i++)
    submit_gate(&gates[i], i < 3 ? GYRE_JOB_SLOW : 0);
  await_flag(&gates[0].entered);
  await_flag(&gates[3].entered);
  assert_ok(gyre_job_cancel(&gates[2].job));
  open_all(gates, 4);
  assert_true(gates[1].entered);
  assert_int_equal(gates[2].status, -ECANCELED);
}

/* Long enough for the pool to have replaced any job that it could. */
enum { THREE_TICKS_MS = 150 };

/* A gate wakes up every millisecond, so it never counts as blocked. */
static sem_t releases;

static void sleep_until_released(gyre_job *job) {
  GYRE_CONTAINER_OF(job, struct gate, job)->entered = true;
  assert_ok(TEMP_FAILURE_RETRY(sem_wait(&releases)));
}

static void count_release(gyre_loop *unused UNUSED, gyre_job *job, int status) {
  assert_ok(status);
  GYRE_CONTAINER_OF(job, struct gate, job)->callbacks++;
}

static void submit_sleeper(struct gate *gate, unsigned flags) {
  assert_ok(gyre_job_submit(loop, &gate->job, flags, sleep_until_released, count_release));
}

static void release(int count) {
  while (count-- > 0)
    assert_ok(sem_post(&releases));
}

static void begin_with_one_worker(unsigned blocked) {
  assert_ok(sem_init(&releases, 0, 0));
  assert_ok(gyre_pool_configure(1, NULL));
  if (blocked)
    assert_ok(gyre_pool_allow_blocked(blocked));
}

static void assert_only_the_first_enter(const struct gate *gates, int count) {
  for (int i = 0; i < count; i++)
    await_flag(&gates[i].entered);
  sleep_ms(THREE_TICKS_MS);
  assert_false(gates[count].entered);
}

TEST(blocked_jobs_of_each_kind_are_replaced_up_to_the_limit) {
  const unsigned kinds[] = {GYRE_JOB_SLOW, GYRE_JOB_MAY_BLOCK};
  struct gate gates[8] = {0};
  begin_with_one_worker(2);
  for (int i = 0; i < 8; i++)
    submit_sleeper(&gates[i], kinds[i / 4]);
  assert_only_the_first_enter(gates, 3);
  assert_only_the_first_enter(gates + 4, 3);
  release(8);
  open_all(gates, 8);
  assert_true(gyre_pool_has_room());
}

TEST(other_jobs_keep_the_size_during_a_blocked_one_and_after_it) {
  struct gate gates[3] = {0};
  begin_with_one_worker(2);
  submit_sleeper(&gates[0], GYRE_JOB_MAY_BLOCK);
  for (int i = 1; i < 3; i++)
    submit_gate(&gates[i], 0);
  await_flag(&gates[1].entered);
  release(1);
  run_until_positive(&gates[0].callbacks);
  assert_only_the_first_enter(gates, 2);
  open_all(gates, 3);
}

static atomic_bool may_stop;

static void compute(gyre_job *job) {
  add_one(job);
  while (!may_stop)
    continue;
}

TEST(a_job_that_may_block_but_computes_is_not_replaced) {
  struct sum sum = {0};
  struct gate gate = {0};
  begin_with_one_worker(2);
  assert_ok(gyre_job_submit(loop, &sum.job, GYRE_JOB_MAY_BLOCK, compute, count_callback));
  submit_gate(&gate, 0);
  assert_only_the_first_enter(&gate, 0);
  may_stop = true;
  open_all(&gate, 1);
}

TEST(by_default_a_blocked_job_is_not_replaced) {
  struct gate gates[2] = {0};
  begin_with_one_worker(0);
  for (int i = 0; i < 2; i++)
    submit_sleeper(&gates[i], GYRE_JOB_MAY_BLOCK);
  assert_only_the_first_enter(gates, 1);
  release(2);
  open_all(gates, 2);
}

static void *run_jobs_in_own_loop(void *argument) {
  struct sum *sums = argument;
  gyre_loop *own;
  assert_ok(gyre_loop_create(NULL, &own));
  for (int i = 0; i < JOBS; i++) {
    assert_ok(
        gyre_job_submit(own, &sums[i].job, i % 7 ? 0 : GYRE_JOB_SLOW, add_one, count_callback));
    if (i % 100 < 10)
      assert_ok(gyre_run(own, GYRE_RUN_DEFAULT));
  }
  assert_ok(gyre_run(own, GYRE_RUN_DEFAULT));
  assert_ok(gyre_loop_destroy(own));
  return NULL;
}

TEST(loops_on_several_threads_share_the_pool) {
  static struct sum sums[LOOPS][JOBS];
  pthread_t threads[LOOPS];
  for (int i = 0; i < LOOPS; i++)
    assert_ok(pthread_create(&threads[i], NULL, run_jobs_in_own_loop, sums[i]));
  for (int i = 0; i < LOOPS; i++) {
    assert_ok(pthread_join(threads[i], NULL));
    for (int j = 0; j < JOBS; j++)
      assert_true(sums[i][j].runs == 1 && sums[i][j].callbacks == 1);
  }
  reset_pool();
}

TEST(a_cancel_that_races_a_worker_has_one_outcome) {
  for (int round = 0; round < 1000; round++) {
    struct gate gate = {.open = true};
    submit_gate(&gate, 0);
    for (volatile int spin = 0; spin < round * 20; spin++)
      continue;
    bool cancelled = gyre_job_cancel(&gate.job) == 0;
    run();
    assert_int_equal(gate.callbacks, 1);
    assert_int_equal(gate.status, cancelled ? -ECANCELED : 0);
    assert_int_equal(gate.entered, !cancelled);
  }
  reset_pool();
}

enum { FEED_DEPTH = 256, FEED_MAX = 20000 };

static atomic_bool has_shut_down;
static int fed;

static void *shut_down(void *unused) {
  gyre_pool_shutdown();
  has_shut_down = true;
  return unused;
}

static void take_a_moment(gyre_job *job UNUSED) {
  sleep_ms(1);
}

static void feed_again(gyre_loop *unused UNUSED, gyre_job *job, int status) {
  assert_ok(status);
  if (!has_shut_down && ++fed < FEED_MAX)
    assert_ok(gyre_job_submit(loop, job, 0, take_a_moment, feed_again));
}

TEST(jobs_that_keep_coming_neither_hold_up_a_shutdown_nor_get_lost) {
  static gyre_job jobs[FEED_DEPTH];
  pthread_t closer;
  has_shut_down = false;
  for (int i = 0; i < FEED_DEPTH; i++)
    feed_again(loop, &jobs[i], 0);
  assert_ok(pthread_create(&closer, NULL, shut_down, NULL));
  run();
  assert_ok(pthread_join(closer, NULL));
  assert_in_range(fed, FEED_DEPTH, FEED_MAX - 1);
  reset_pool();
}

TEST(two_shutdowns_at_once_both_wait_for_the_job) {
  struct gate gate = {0};
  pthread_t closers[2];
  has_shut_down = false;
  assert_ok(gyre_pool_configure(1, NULL));
  submit_gate(&gate, 0);
  await_flag(&gate.entered);
  for (size_t i = 0; i < COUNT_OF(closers); i++)
    assert_ok(pthread_create(&closers[i], NULL, shut_down, NULL));
  sleep_ms(50);
  assert_false(has_shut_down);
  gate.open = true;
  for (size_t i = 0; i < COUNT_OF(closers); i++)
    assert_ok(pthread_join(closers[i], NULL));
  open_all(&gate, 1);
}
