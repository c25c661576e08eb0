/*
 * The worker pool: one queue for the process, and threads that start with its first job.
 *
 * At most one sleeping worker is on its way to the queue at a time, and it calls the next when it
 * leaves a job behind. A burst thus costs the submitter one wake-up. A slow job waits its turn in
 * the queue like any other, but then runs outside the pool's size, so it holds up no other job.
 */
#include "state.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

enum { THREADS_MAX = 1024, STACK_BYTES = 8 << 20, CALLS_PER_ROTATION = 64 };
/* In source.state, under the lock. */
enum { JOB_QUEUED = 1, JOB_SLOW = 2, JOB_LOADS = 4, JOB_OBSERVED = 8, JOB_BRIEF = 16 };

struct worker {
  gyre_link link;
  sem_t call;
};

static struct {
  pthread_mutex_t lock;
  gyre_link queue, slow_queue;
  gyre_link postponed; /* submitted during a shutdown, which they could prolong for ever */
  gyre_link sleepers;  /* the most recent first, as its caches are warm */
  unsigned running, running_slow, thread_count;
  unsigned closers; /* threads inside gyre_pool_shutdown */
  pthread_cond_t closed;
  bool calling;
  atomic_uint size;
  atomic_uint load;       /* queued or running, slow ones only while in `queue` */
  atomic_uint brief_load; /* brief jobs count here instead */
  char name[16];
  unsigned calls;
  sigset_t mask; /* of the thread that started the pool */
  pthread_t threads[THREADS_MAX + THREADS_MAX / 2];
} pool = {
    .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
    .queue = {&pool.queue, &pool.queue},
    .slow_queue = {&pool.slow_queue, &pool.slow_queue},
    .postponed = {&pool.postponed, &pool.postponed},
    .sleepers = {&pool.sleepers, &pool.sleepers},
    .closed = PTHREAD_COND_INITIALIZER,
    .size = 4,
    .name = "gyre-worker",
};

static _Thread_local bool is_worker;

static gyre_job *job_of(gyre_link *link) {
  return GYRE_CONTAINER_OF(link, gyre_job, source.link);
}

static void lock_pool(void) {
  finish_fork_early();
  pthread_mutex_lock(&pool.lock);
}

static void unlock_pool(void) {
  pthread_mutex_unlock(&pool.lock);
}

static void add_load(uint8_t state, int change) {
  atomic_fetch_add_explicit(state & JOB_BRIEF ? &pool.brief_load : &pool.load, (unsigned)change,
                            memory_order_release);
}

/* The queue whose first job may start now, or NULL. */
static gyre_link *startable_queue(void) {
  bool has_room = pool.running < pool.size;
  while (has_room && !gyre_list_empty(&pool.queue) &&
         (job_of(pool.queue.next)->source.state & JOB_SLOW)) {
    job_of(pool.queue.next)->source.state &= JOB_QUEUED | JOB_OBSERVED;
    gyre_list_append(&pool.slow_queue, gyre_list_pop(&pool.queue));
    add_load(JOB_SLOW, -1);
  }
  if (has_room && !gyre_list_empty(&pool.queue))
    return &pool.queue;
  if (pool.running_slow < (pool.size + 1) / 2 && !gyre_list_empty(&pool.slow_queue))
    return &pool.slow_queue;
  return NULL;
}

static void *work(void *unused);

static int start_thread(void) {
  if (pool.thread_count == COUNT_OF(pool.threads))
    return -EAGAIN;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  pthread_attr_setsigmask_np(&attributes, &pool.mask);
  int error = pthread_create(&pool.threads[pool.thread_count], &attributes, work, NULL);
  pthread_attr_destroy(&attributes);
  pool.thread_count += error == 0;
  pool.calling = error == 0;
  return -error;
}

/* All at once, as a thread inherits much that the program may change later. One is enough. */
static int start_pool(void) {
  int error = 0;
  pthread_sigmask(SIG_BLOCK, NULL, &pool.mask);
  while (!error && pool.thread_count < pool.size)
    error = start_thread();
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

/* Unlocks, and sees to it that a worker comes if a job can start. */
static void call_worker_and_unlock(void) {
  gyre_link *sleeper = NULL;
  if (!pool.calling && startable_queue()) {
    if (++pool.calls % CALLS_PER_ROTATION == 0)
      rotate_workers();
    sleeper = gyre_list_pop(&pool.sleepers);
    if (sleeper)
      pool.calling = true;
    else if (pool.thread_count < pool.size + pool.running_slow + !gyre_list_empty(&pool.slow_queue))
      start_thread(); /* if that fails, the job waits for a thread that exists */
  }
  unlock_pool();
  if (sleeper)
    sem_post(&GYRE_CONTAINER_OF(sleeper, struct worker, link)->call);
}

static void tell_follower(gyre_job *job, enum job_step step) {
  if (job->source.reserved)
    job->loop->thread.follow_job(job, step);
}

static void run_first_job(gyre_link *queue) {
  bool slow = queue == &pool.slow_queue;
  unsigned *running = slow ? &pool.running_slow : &pool.running;
  gyre_job *job = job_of(gyre_list_pop(queue));
  uint8_t state = job->source.state;
  job->source.state = 0;
  ++*running;
  call_worker_and_unlock();
  tell_follower(job, JOB_STARTS);
  if (UNLIKELY(state & JOB_OBSERVED))
    observe_job_run(job);
  else
    job->run(job);
  tell_follower(job, JOB_RAN);
  /* In this order, so that whoever finds the room also finds the job finished. */
  struct mailbox *mailbox = mailbox_put_job(job);
  if (!slow)
    add_load(state, -1);
  mailbox_wake_and_leave(mailbox);
  lock_pool();
  --*running;
}

static void *work(void *unused) {
  struct worker self;
  sem_init(&self.call, 0, 0);
  is_worker = true;
  lock_pool();
  prctl(PR_SET_NAME, pool.name);
  for (;;) {
    pool.calling = false;
    for (gyre_link *queue; (queue = startable_queue());)
      run_first_job(queue);
    if (pool.closers > 0)
      break;
    gyre_list_prepend(&pool.sleepers, &self.link);
    unlock_pool();
    while (sem_wait(&self.call) != 0)
      continue;
    lock_pool();
  }
  unlock_pool();
  return unused;
}

/* A child has no workers, and the parent's jobs are not its to run. */
static void reset_in_child(void) {
  gyre_list_splice(&pool.queue, &pool.slow_queue);
  gyre_list_splice(&pool.queue, &pool.postponed);
  for (gyre_link *link; (link = gyre_list_pop(&pool.queue));)
    job_of(link)->source.state = 0;
  gyre_list_init(&pool.sleepers);
  pool.running = pool.running_slow = pool.thread_count = pool.closers = 0;
  pool.load = pool.brief_load = 0;
  pool.calling = false;
  pthread_cond_init(&pool.closed, NULL);
}

EARLY_CONSTRUCTOR static void handle_forks(void) {
  hold_across_forks(POOL_LOCK, &pool.lock, reset_in_child);
}

int pool_submit(gyre_job *job, unsigned flags) {
  lock_pool();
  /* A job may wait for those that it submits itself. */
  bool postpones = pool.closers > 0 && !is_worker;
  int error = !postpones && pool.thread_count == 0 ? start_pool() : 0;
  if (error) {
    unlock_pool();
    tell_follower(job, JOB_DROPPED);
    return error;
  }
  job->source.state = JOB_QUEUED | JOB_LOADS |
                      (flags & GYRE_JOB_SLOW    ? JOB_SLOW
                       : flags & GYRE_JOB_BRIEF ? JOB_BRIEF
                                                : 0);
  if (is_observed(job->loop)) {
    job->source.state |= JOB_OBSERVED;
    observe_job_queued(job);
  }
  gyre_list_append(postpones ? &pool.postponed : &pool.queue, &job->source.link);
  add_load(job->source.state, 1);
  call_worker_and_unlock();
  return 0;
}

bool pool_withdraw(gyre_job *job) {
  lock_pool();
  uint8_t state = job->source.state;
  if (state & JOB_QUEUED)
    gyre_list_remove(&job->source.link);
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
  for (gyre_link *link; (link = gyre_list_pop(&pool.sleepers));)
    sem_post(&GYRE_CONTAINER_OF(link, struct worker, link)->call);
  while (pool.thread_count > 0) {
    pthread_t thread = pool.threads[--pool.thread_count];
    unlock_pool();
    if (!pthread_equal(thread, pthread_self())) /* a job may call exit */
      pthread_join(thread, NULL);
    lock_pool();
  }
  if (--pool.closers == 0)
    reopen();
  while (pool.closers > 0 && !is_worker) /* another thread is joining the last workers */
    pthread_cond_wait(&pool.closed, &pool.lock);
  unlock_pool();
}
