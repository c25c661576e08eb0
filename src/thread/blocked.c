/*
 * Lets the pool grow while workers are stuck in calls that wait for another process.
 *
 * A monitor thread starts when such a call first holds up a job, and ticks only while one does. A
 * call that has slept for a whole tick stops counting towards the pool's size. So no more jobs use
 * the CPU at once than without it.
 */
#include "pool.h"
#include "state.h"

enum { TICK_NS = 50 * NS_PER_MS };

static struct {
  pthread_t thread;
  bool exists, is_ticking;
  pthread_cond_t wanted;
} monitor;

void blocker_begin(struct worker *worker) {
  worker->is_stuck = false;
  worker->used_ns = 0;
  gyre_list_append(&pool.blockers, &worker->link);
}

bool blocker_end(struct worker *worker) {
  if (worker->is_stuck)
    pool.stuck[worker->runs_slow_job]--;
  else
    gyre_list_remove(&worker->link);
  return !worker->is_stuck;
}

static bool lacks_room(bool is_slow) {
  return is_slow ? pool.running_slow >= slow_jobs_max() && !gyre_list_empty(&pool.slow_queue)
                 : pool.running >= pool.size && !gyre_list_empty(&pool.queue);
}

static bool may_be_replaced(const struct worker *worker) {
  return pool.stuck[worker->runs_slow_job] < pool.growth_max;
}

static bool a_blocker_holds_up_a_job(void) {
  GYRE_LIST_EACH (link, &pool.blockers)
    if (lacks_room(worker_of(link)->runs_slow_job) && may_be_replaced(worker_of(link)))
      return true;
  return false;
}

static bool may_make_threads(void) {
  return sandbox_allows(FEATURE_LATE_THREADS, real_clock_ns());
}

static bool has_slept_since_last_look(struct worker *worker) {
  uint64_t before_ns = worker->used_ns;
  worker->used_ns = worker_cpu_ns(worker);
  return worker->used_ns != 0 && worker->used_ns == before_ns;
}

/* Each gets its replacement here, as the next thread to submit may have no right to make one. */
static void replace_stuck_workers(void) {
  const bool lacked_room[] = {lacks_room(false), lacks_room(true)};
  GYRE_LIST_EACH (link, &pool.blockers) {
    struct worker *worker = worker_of(link);
    if (!has_slept_since_last_look(worker) || !lacked_room[worker->runs_slow_job] ||
        !may_be_replaced(worker))
      continue;
    if (pool.thread_count <= threads_needed() && start_worker() != 0)
      return;
    gyre_list_remove(link);
    worker->is_stuck = true;
    pool.stuck[worker->runs_slow_job]++;
    stop_counting(worker);
  }
}

static void wait_for_a_tick(void) {
  const struct timespec end = timespec_of((int64_t)(real_clock_ns() + TICK_NS));
  while (pool.closers == 0 && pthread_cond_timedwait(&monitor.wanted, &pool.lock, &end) == 0)
    continue;
}

static void *run_monitor(void *unused) {
  lock_pool();
  begin_thread("gyre-monitor");
  if (pool.thread_count > 0) /* the thread that made this one may have been pinned */
    affinity_free(pthread_self(), pool.threads[0], NO_CPU);
  while (pool.closers == 0) {
    monitor.is_ticking = a_blocker_holds_up_a_job();
    if (!monitor.is_ticking) {
      pthread_cond_wait(&monitor.wanted, &pool.lock);
      continue;
    }
    if (may_make_threads())
      replace_stuck_workers();
    call_worker_and_unlock();
    lock_pool();
    wait_for_a_tick();
  }
  unlock_pool();
  return unused;
}

static bool start_monitor(void) {
  init_monotonic_condition(&monitor.wanted);
  return create_thread(&monitor.thread, run_monitor) == 0;
}

void watch_blockers(void) {
  if (monitor.is_ticking || pool.closers > 0 || !a_blocker_holds_up_a_job())
    return;
  if (monitor.exists)
    pthread_cond_signal(&monitor.wanted);
  else
    monitor.exists = may_make_threads() && start_monitor();
  monitor.is_ticking = monitor.exists;
}

void stop_monitor(void) {
  if (monitor.exists) {
    monitor.exists = false;
    pthread_cond_signal(&monitor.wanted);
    join_while_unlocked(monitor.thread);
  }
  monitor.is_ticking = false;
}

void forget_blockers(void) {
  gyre_list_init(&pool.blockers);
  pool.stuck[0] = pool.stuck[1] = 0;
  monitor.exists = monitor.is_ticking = false;
}

int gyre_pool_allow_blocked(unsigned count) {
  if (count > GROWTH_MAX)
    return -EINVAL;
  lock_pool();
  pool.growth_max = count;
  call_worker_and_unlock();
  return 0;
}
