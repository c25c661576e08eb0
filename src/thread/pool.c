/*
 * The worker pool: one queue for the process, and threads that start with its first job.
 *
 * At most one sleeping worker is on its way to the queue at a time, and it calls the next when it
 * leaves a job behind. A burst thus costs the submitter one wake-up. A slow job waits its turn in
 * the queue like any other, but then runs outside the pool's size, so it holds up no other job.
 * A job that blocked.c finds to be stuck stops counting at all.
 *
 * A worker that is bound to a CPU runs only the jobs that are handed off to it (hand_off.c). It is
 * freed before it is called for any other.
 */
#include "pool.h"
#include "state.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

enum { STACK_BYTES = 8 << 20, CALLS_PER_ROTATION = 64 };
/* How soon a change of priority or placement ends hand-offs. */
enum { RECHECK_NS = NS_PER_MS };

struct pool pool = {
    .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
    .queue = {&pool.queue, &pool.queue},
    .slow_queue = {&pool.slow_queue, &pool.slow_queue},
    .postponed = {&pool.postponed, &pool.postponed},
    .sleepers = {&pool.sleepers, &pool.sleepers},
    .blockers = {&pool.blockers, &pool.blockers},
    .closed = PTHREAD_COND_INITIALIZER,
    .size = 4,
    .name = "gyre-worker",
};

static _Thread_local struct worker *this_worker;

void lock_pool(void) {
  finish_fork_early();
  pthread_mutex_lock(&pool.lock);
}

void unlock_pool(void) {
  pthread_mutex_unlock(&pool.lock);
}

static void add_load(uint8_t state, int change) {
  atomic_fetch_add_explicit(state & JOB_BRIEF ? &pool.brief_load : &pool.load, (unsigned)change,
                            memory_order_release);
}

static void drop_load(struct worker *worker) {
  if (atomic_load_explicit(&worker->job_loads, memory_order_relaxed) &&
      atomic_exchange(&worker->job_loads, false))
    add_load(worker->job_state, -1);
}

void stop_counting(struct worker *worker) {
  --*(worker->runs_slow_job ? &pool.running_slow : &pool.running);
  drop_load(worker);
}

/* The queue whose first job may start now, or NULL. */
static gyre_link *startable_queue(void) {
  bool has_room = pool.running < pool.size;
  while (has_room && !gyre_list_empty(&pool.queue) &&
         (job_of(pool.queue.next)->source.state & JOB_SLOW)) {
    job_of(pool.queue.next)->source.state &= JOB_QUEUED | JOB_OBSERVED | JOB_TIMED | JOB_MAY_BLOCK;
    gyre_list_append(&pool.slow_queue, gyre_list_pop(&pool.queue));
    add_load(JOB_SLOW, -1);
  }
  if (has_room && !gyre_list_empty(&pool.queue))
    return &pool.queue;
  if (pool.running_slow < slow_jobs_max() && !gyre_list_empty(&pool.slow_queue))
    return &pool.slow_queue;
  return NULL;
}

bool pool_can_start_a_job(void) {
  return startable_queue() != NULL;
}

static void *work(void *unused);

static void free_from_cpu(struct worker *worker) {
  if (worker->cpu != NO_CPU && pool.thread_count > 0 &&
      affinity_free(worker->thread, pool.threads[0], worker->cpu))
    worker->cpu = NO_CPU;
}

int create_thread(pthread_t *thread, void *(*run)(void *)) {
  if (this_worker) /* the new thread inherits its CPUs */
    free_from_cpu(this_worker);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  sigset_t all;
  sigset_t saved;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &saved);
  int error = pthread_create(thread, &attributes, run, NULL);
  pthread_sigmask(SIG_SETMASK, &saved, NULL);
  pthread_attr_destroy(&attributes);
  return -error;
}

void begin_thread(const char *name) {
  prctl(PR_SET_NAME, name);
  pthread_sigmask(SIG_SETMASK, &pool.mask, NULL);
}

void join_while_unlocked(pthread_t thread) {
  unlock_pool();
  if (!pthread_equal(thread, pthread_self()))
    pthread_join(thread, NULL);
  lock_pool();
}

void init_monotonic_condition(pthread_cond_t *condition) {
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  pthread_cond_init(condition, &attributes);
  pthread_condattr_destroy(&attributes);
}

uint64_t worker_cpu_ns(const struct worker *worker) {
  clockid_t clock;
  return pthread_getcpuclockid(worker->thread, &clock) == 0 ? clock_reading_ns(clock) : 0;
}

int start_worker(void) {
  if (pool.thread_count == COUNT_OF(pool.threads))
    return -EAGAIN;
  int error = create_thread(&pool.threads[pool.thread_count], work);
  pool.thread_count += error == 0;
  pool.calling |= error == 0;
  return error;
}

/* All at once, as a thread inherits much that the program may change later. One is enough. */
static int start_pool(void) {
  int error = 0;
  pthread_sigmask(SIG_BLOCK, NULL, &pool.mask);
  while (!error && pool.thread_count < pool.size)
    error = start_worker();
  return pool.thread_count > 0 ? 0 : error;
}

/* Now and then the longest sleeper gets its turn, so that even one job at a time reaches every
 * worker in the end. A libuv program may wait for that. */
static void rotate_workers(void) {
  if (gyre_list_empty(&pool.sleepers))
    return;
  gyre_link *longest = pool.sleepers.prev;
  gyre_list_remove(longest);
  gyre_list_prepend(&pool.sleepers, longest);
}

unsigned threads_needed(void) {
  return pool.size + pool.running_slow + !gyre_list_empty(&pool.slow_queue) + pool.stuck[0] +
         pool.stuck[1];
}

void call_worker_and_unlock(void) {
  struct worker *called = NULL;
  if (!pool.calling && startable_queue()) {
    if (++pool.calls % CALLS_PER_ROTATION == 0)
      rotate_workers();
    if (!gyre_list_empty(&pool.sleepers)) {
      called = worker_of(gyre_list_pop(&pool.sleepers));
      free_from_cpu(called);
      pool.calling = true;
    } else if (pool.thread_count < threads_needed()) {
      start_worker(); /* if that fails, the job waits for a thread that exists */
    }
  }
  if (pool.growth_max > 0)
    watch_blockers();
  unlock_pool();
  if (called)
    sem_post(&called->call);
}

void pool_call_worker(void) {
  lock_pool();
  call_worker_and_unlock();
}

static void tell_follower(gyre_job *job, enum job_step step) {
  if (job->source.reserved && job->loop)
    job->loop->thread.follow_job(job, step);
}

static void run_for_loop(struct worker *self, gyre_job *job) {
  tell_follower(job, JOB_STARTS);
  if (UNLIKELY(self->job_state & JOB_OBSERVED))
    observe_job_run(job);
  else
    job->run(job);
  tell_follower(job, JOB_RAN);
  count_finished(job, self);
}

/* In this order, so that whoever finds the room also finds the job finished. */
static void hand_back(struct worker *self, gyre_job *job) {
  struct mailbox *mailbox = mailbox_put_job(job);
  drop_load(self);
  mailbox_wake_and_leave(mailbox);
}

static void run_first_job(struct worker *self, gyre_link *queue) {
  gyre_job *job = job_of(gyre_list_pop(queue));
  self->runs_slow_job = queue == &pool.slow_queue;
  self->job_state = job->source.state;
  atomic_store_explicit(&self->job_loads, !self->runs_slow_job, memory_order_relaxed);
  job->source.state = 0;
  count_started(job, self);
  ++*(self->runs_slow_job ? &pool.running_slow : &pool.running);
  if (self->job_state & JOB_MAY_BLOCK)
    blocker_begin(self);
  bool is_held = held_job_starts(job, self);
  bool has_loop = job->loop != NULL;
  call_worker_and_unlock();
  if (has_loop)
    run_for_loop(self, job);
  else
    job->run(job);
  if (has_loop && !is_held)
    hand_back(self, job);
  else
    drop_load(self);
  lock_pool();
  if (!(self->job_state & JOB_MAY_BLOCK) || blocker_end(self))
    stop_counting(self);
  if (UNLIKELY(is_held) && !held_job_ends(self) && has_loop)
    hand_back(self, job);
}

static void run_jobs(struct worker *self) {
  if (!self->has_hand_off)
    pool.calling = false;
  else if (startable_queue() == &pool.queue &&
           (job_of(pool.queue.next)->source.state & JOB_HANDED_OFF))
    run_first_job(self, &pool.queue);
  bool takes_any_job = !self->has_hand_off || pool.closers > 0;
  self->has_hand_off = false;
  if (!takes_any_job)
    return;
  free_from_cpu(self); /* its caller may have had a seccomp filter */
  for (gyre_link *queue; (queue = startable_queue());)
    run_first_job(self, queue);
}

static void *work(void *unused) {
  struct worker self = {.thread = pthread_self(), .cpu = NO_CPU};
  sem_init(&self.call, 0, 0);
  this_worker = &self;
  lock_pool();
  static unsigned workers;
  self.lane = workers++ % POOL_LANES;
  begin_thread(pool.name);
  for (;;) {
    run_jobs(&self);
    if (pool.closers > 0)
      break;
    (self.cpu == NO_CPU ? gyre_list_prepend : gyre_list_append)(&pool.sleepers, &self.link);
    call_worker_and_unlock();
    while (sem_wait(&self.call) != 0)
      continue;
    lock_pool();
  }
  unlock_pool();
  this_worker = NULL;
  return unused;
}

/* A child has no workers, and the parent's jobs are not its to run. */
static void reset_in_child(void) {
  held_jobs_forget();
  gyre_list_splice(&pool.queue, &pool.slow_queue);
  gyre_list_splice(&pool.queue, &pool.postponed);
  for (gyre_link *link; (link = gyre_list_pop(&pool.queue));)
    job_of(link)->source.state = 0;
  gyre_list_init(&pool.sleepers);
  pool.running = pool.running_slow = pool.thread_count = pool.closers = pool.queued = 0;
  pool.load = pool.brief_load = 0;
  pool.calling = false;
  pthread_cond_init(&pool.closed, NULL);
  forget_blockers();
}

EARLY_CONSTRUCTOR static void handle_forks(void) {
  hold_across_forks(POOL_LOCK, &pool.lock, reset_in_child);
}

/* The sleeper that is bound to `cpu`, or else the best one to bind. Bound ones sleep at the end. */
static struct worker *sleeper_for(int cpu) {
  struct worker *best = NULL;
  for (gyre_link *link = pool.sleepers.prev; link != &pool.sleepers; link = link->prev) {
    if (pthread_equal(worker_of(link)->thread, pool.threads[0]))
      continue;
    best = worker_of(link);
    if (best->cpu == cpu || best->cpu == NO_CPU)
      break;
  }
  return best;
}

static bool bind_to_caller(struct worker *worker, int cpu) {
  uint64_t now_ns = real_clock_ns();
  if (worker->cpu == cpu && pthread_equal(worker->partner, pthread_self()) &&
      now_ns < worker->recheck_ns)
    return true;
  if (!affinity_bind(worker->thread, pool.threads[0], worker->cpu, cpu))
    return false;
  worker->cpu = cpu;
  worker->partner = pthread_self();
  worker->recheck_ns = now_ns + RECHECK_NS;
  return true;
}

static int hand_off_and_unlock(gyre_job *job, int cpu) {
  bool is_next = pool.queue.next == &job->source.link && pool.running < pool.size;
  struct worker *worker = is_next && !pool.calling ? sleeper_for(cpu) : NULL;
  if (!worker || !bind_to_caller(worker, cpu)) {
    call_worker_and_unlock();
    return worker ? POOL_CANNOT_BIND : 0;
  }
  worker->has_hand_off = true;
  gyre_list_remove(&worker->link);
  job->source.state |= JOB_HANDED_OFF;
  unlock_pool();
  sem_post(&worker->call);
  return POOL_HANDED_OFF;
}

int pool_submit(gyre_job *job, unsigned flags) {
  return pool_submit_on(job, flags, NO_CPU);
}

int pool_submit_on(gyre_job *job, unsigned flags, int cpu) {
  if (job->loop)
    live_own(&job->loop->observe.live);
  lock_pool();
  /* A job may wait for those that it submits itself. */
  bool postpones = pool.closers > 0 && !this_worker;
  int error = !postpones && pool.thread_count == 0 ? start_pool() : 0;
  bool holds =
      (!job->loop || is_simulated(job->loop)) && UNLIKELY(is_simulated_thread()) && !postpones;
  if (!error && holds)
    error = held_jobs_prepare();
  if (error) {
    unlock_pool();
    tell_follower(job, JOB_DROPPED);
    return error;
  }
  job->source.state = JOB_QUEUED | JOB_LOADS |
                      (flags & GYRE_JOB_SLOW    ? JOB_SLOW
                       : flags & GYRE_JOB_BRIEF ? JOB_BRIEF
                                                : 0) |
                      (flags & (GYRE_JOB_SLOW | GYRE_JOB_MAY_BLOCK) ? JOB_MAY_BLOCK : 0);
  if (job->loop && is_observed(job->loop))
    job->source.state |= JOB_OBSERVED;
  count_queued(job);
  if (holds)
    hold_job(job);
  else
    gyre_list_append(postpones ? &pool.postponed : &pool.queue, &job->source.link);
  add_load(job->source.state, 1);
  if (cpu != NO_CPU)
    return hand_off_and_unlock(job, cpu);
  call_worker_and_unlock();
  return 0;
}

bool pool_withdraw(gyre_job *job) {
  lock_pool();
  uint8_t state = job->source.state;
  if (state & JOB_QUEUED) {
    gyre_list_remove(&job->source.link);
    count_withdrawn(job);
    held_job_withdrawn(job);
  }
  if (state & JOB_LOADS)
    add_load(state, -1);
  job->source.state = 0;
  unlock_pool();
  if (state & JOB_QUEUED)
    tell_follower(job, JOB_DROPPED);
  return (state & JOB_QUEUED) != 0;
}

int gyre_pool_configure(unsigned threads, const char *name) {
  if (threads < 1 || threads > THREADS_MAX)
    return -EINVAL;
  lock_pool();
  pool.size = threads;
  if (name)
    snprintf(pool.name, sizeof pool.name, "%s", name);
  call_worker_and_unlock();
  return 0;
}

unsigned pool_size(void) {
  return pool.size;
}

bool gyre_pool_has_room(void) {
  return pool.load + (pool.brief_load > 0) < pool.size;
}

bool pool_has_room_for_two(void) {
  return pool.load + 2 <= pool.size;
}

static void reopen(void) {
  pthread_cond_broadcast(&pool.closed);
  if (gyre_list_empty(&pool.postponed))
    return;
  gyre_list_splice(&pool.queue, &pool.postponed);
  start_pool(); /* if that fails, the next job tries again */
}

void gyre_pool_shutdown(void) {
  lock_pool();
  pool.closers++;
  held_jobs_shut_down();
  for (gyre_link *link; (link = gyre_list_pop(&pool.sleepers));)
    sem_post(&worker_of(link)->call);
  stop_monitor();
  while (pool.thread_count > 0)
    join_while_unlocked(pool.threads[--pool.thread_count]);
  if (--pool.closers == 0)
    reopen();
  while (pool.closers > 0 && !this_worker) /* another thread is joining the last workers */
    pthread_cond_wait(&pool.closed, &pool.lock);
  unlock_pool();
}
