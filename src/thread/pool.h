/* What pool.c, blocked.c and held_jobs.c share. All of it is under the pool's lock, except the
 * atomics. */
#ifndef GYRE_POOL_H
#define GYRE_POOL_H

#include "base/base.h"

#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>

enum { THREADS_MAX = 1024, GROWTH_MAX = 256 };

/* In a job's source.state. */
enum {
  JOB_QUEUED = 1,
  JOB_SLOW = 2,
  JOB_LOADS = 4,
  JOB_OBSERVED = 8,
  JOB_BRIEF = 16,
  JOB_MAY_BLOCK = 32,
  JOB_HANDED_OFF = 64,
  JOB_TIMED = 128, /* `source.value` has the time when it was queued */
};

struct worker {
  gyre_link link; /* in `sleepers` or `blockers` */
  sem_t call;
  pthread_t thread;
  pid_t id;            /* known once it has run a held job */
  int cpu;             /* the one that it is bound to, or NO_CPU */
  pthread_t partner;   /* the thread for which that was last checked, */
  uint64_t recheck_ns; /* and until when it holds */
  bool has_hand_off;   /* it was called for that job alone */
  unsigned lane;       /* where it counts its jobs for `gyre stat` */
  /* Of the job that it runs: */
  uint8_t job_state;
  bool runs_slow_job, is_stuck;
  atomic_bool job_loads; /* it counts in `load` or `brief_load` */
  uint64_t used_ns;      /* its CPU time when the monitor last looked, or 0 */
};

extern struct pool {
  pthread_mutex_t lock;
  gyre_link queue, slow_queue;
  gyre_link postponed; /* submitted during a shutdown, which they could prolong for ever */
  gyre_link sleepers;  /* the most recent first, as its caches are warm */
  gyre_link blockers;  /* workers whose job may block, and still counts as running */
  unsigned running, running_slow, thread_count, queued;
  unsigned stuck[2], growth_max; /* by whether the job is slow, and the limit of each */
  unsigned closers;              /* threads inside gyre_pool_shutdown */
  pthread_cond_t closed;
  bool calling;
  atomic_uint size;
  atomic_uint load;       /* queued or running, slow ones only while in `queue` */
  atomic_uint brief_load; /* brief jobs count here instead */
  char name[16];
  unsigned calls;
  sigset_t mask; /* of the thread that started the pool */
  pthread_t threads[THREADS_MAX + THREADS_MAX / 2 + 2 * GROWTH_MAX];
} pool;

static inline struct worker *worker_of(gyre_link *link) {
  return GYRE_CONTAINER_OF(link, struct worker, link);
}

static inline gyre_job *job_of(gyre_link *link) {
  return GYRE_CONTAINER_OF(link, gyre_job, source.link);
}

static inline unsigned slow_jobs_max(void) {
  return (pool.size + 1) / 2;
}

/* pool.c */
void lock_pool(void);
void unlock_pool(void);
/* Unlocks, and sees to it that a worker comes if a job can start. */
void call_worker_and_unlock(void);
/* The thread has every signal blocked until it calls begin_thread, with the pool locked. */
int create_thread(pthread_t *thread, void *(*run)(void *));
void begin_thread(const char *name);
/* Unlocks the pool meanwhile. A thread does not wait for itself: a job or a handler may call exit.
 */
void join_while_unlocked(pthread_t thread);
void init_monotonic_condition(pthread_cond_t *condition);
int start_worker(void);
bool pool_can_start_a_job(void);
/* 0 if it cannot be read. */
uint64_t worker_cpu_ns(const struct worker *worker);
unsigned threads_needed(void);
/* Gives up the room that the worker's job has in the pool. */
void stop_counting(struct worker *worker);

/* pool_counts.c: for `gyre stat`. The job's loop keeps their memory mapped. */
void count_queued(gyre_job *job);
void count_withdrawn(const gyre_job *job);
void count_started(gyre_job *job, const struct worker *worker);
/* Needs no lock. */
void count_finished(const gyre_job *job, const struct worker *worker);
#ifdef GYRE_WITHOUT_LIVE_STATS /* only for the scripts that measure costs */
#define count_queued(job) ((void)0)
#define count_withdrawn(job) ((void)0)
#define count_started(job, worker) ((void)0)
#define count_finished(job, worker) ((void)0)
#endif

/* blocked.c */
void blocker_begin(struct worker *worker);
/* False if the job has stopped counting already. */
bool blocker_end(struct worker *worker);
/* Has the monitor look at the blockers, if they hold up a job. */
void watch_blockers(void);
/* While `closers` is above 0. It may unlock the pool for a while. */
void stop_monitor(void);
/* In a forked child. */
void forget_blockers(void);

/* held_jobs.c */
/* Makes sure that hold_job, which takes the place of the queue, cannot fail. */
int held_jobs_prepare(void);
void hold_job(gyre_job *job);
/* Whether the simulation is waiting for this job. If so, the worker calls held_job_ends after it,
 * and hands the job back only if that is false. */
bool held_job_starts(const gyre_job *job, struct worker *worker);
bool held_job_ends(const struct worker *worker);
void held_job_withdrawn(const gyre_job *job);
/* As stop_monitor and forget_blockers. */
void held_jobs_shut_down(void);
void held_jobs_forget(void);

#endif
