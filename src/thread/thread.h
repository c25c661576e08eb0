/* What crosses threads: the worker pool, jobs and wake-ups. */
#ifndef GYRE_THREAD_H
#define GYRE_THREAD_H

#include "base/base.h"
#include "base/process_count.h"

#include <stdatomic.h>

/* What other threads touch, on cache lines of its own. */
struct mailbox {
  char before[64];
  _Atomic(gyre_link *) finished_jobs; /* a stack, linked through `next` */
  atomic_bool has_mail;
  atomic_bool asleep;    /* a sender must write to `fd` */
  process_count senders; /* threads that may still touch the loop */
  int fd;
  char after[64];
};

/* Part of the loop that other threads leave something for, before they wake the mailbox. */
struct mail_waiter {
  gyre_link link;
  void (*check)(gyre_loop *loop, struct mail_waiter *waiter); /* after any mail. No user code */
};

enum job_step { JOB_STARTS, JOB_RAN, JOB_DROPPED };

/* hand_off.c */
struct hand_off {
  bool is_enabled;
  bool is_open;       /* one was made since the last poll, and these describe it: */
  uint64_t began_ns;  /* when, */
  uint64_t away_ns;   /* how long the loop's thread was off its CPU for it, */
  uint64_t worked_ns; /* and how long it went on working before it polled */
  bool has_yielded;
  int64_t credit_ns;
  uint64_t resume_ns;
};

struct thread_state {
  /* Hears of each step of a job whose `source.reserved` is set, and clears that at the last. */
  void (*follow_job)(gyre_job *job, enum job_step step);
  /* Cancels a job that began elsewhere, or returns false. NULL until there is one. */
  bool (*cancel_elsewhere)(gyre_loop *loop, gyre_job *job);
  size_t pooled; /* jobs and operations that the pool has not handed back */
  gyre_link mail_waiters;
  gyre_link asyncs;
  gyre_link asyncs_in_round;
  gyre_source async_round; /* stands for all wake-ups on the ready queue */
  int embedder_fd;         /* an eventfd that tells an embedder of work, or -1 */
  bool embedder_signalled;
  bool embedder_waits; /* no run has begun since one returned to it */
  struct hand_off hand_off;
  struct mailbox mailbox;
};

/* pool.c */
/* A job without a loop is not handed back, and its `run` may free it. */
int pool_submit(gyre_job *job, unsigned flags);
/* Tries to hand the job off to a worker on `cpu`. Without an error it is submitted in any case. */
enum { NO_CPU = -1, POOL_HANDED_OFF = 1, POOL_CANNOT_BIND = 2 };
int pool_submit_on(gyre_job *job, unsigned flags, int cpu);
/* Calls a worker that is bound to no CPU, if a job can start. */
void pool_call_worker(void);
/* False once a worker has taken the job. */
bool pool_withdraw(gyre_job *job);
unsigned pool_size(void);
/* Whether two jobs would run side by side, so that no order between them is certain. */
bool pool_has_room_for_two(void);

/* held_jobs.c: the pool under virtual time. */
/* Runs, and hands back, the jobs whose time has come. */
void held_jobs_advance(void);
/* When that next has something to do, or UINT64_MAX. */
uint64_t held_jobs_next_ns(void);
/* While the loop's thread sleeps for a reason of the simulation's own. */
void held_jobs_pause_watchdog(bool pauses);
/* Leaves the loop's jobs to the pool's own timing. */
void held_jobs_release(const gyre_loop *loop);

/* quiet.c */
pid_t this_thread_id(void);
bool thread_is_working(pid_t thread);
/* False if another thread of the process is still at work after `limit_ns`. */
bool await_idle_threads(uint64_t limit_ns);

/* affinity.c */
/* False unless the thread is now bound to `cpu`, and fit to share it with the caller. */
bool affinity_bind(pthread_t thread, pthread_t model, int old_cpu, int cpu);
/* Gives it the model's CPUs, if it still has only `cpu` or that is NO_CPU. False if this thread may
 * not make the syscalls. */
bool affinity_free(pthread_t thread, pthread_t model, int cpu);

/* hand_off.c */
/* As pool_submit, for a file call that usually takes microseconds. */
int hand_off_submit(gyre_job *job, unsigned flags);
/* While one is open: before the loop polls, and afterwards. */
void hand_off_yield(gyre_loop *loop);
void hand_off_settle(gyre_loop *loop, bool has_other_work);

/* mailbox.c */
int mailbox_open(gyre_loop *loop);
void mailbox_close(gyre_loop *loop);
/* Counts the caller among the senders, until mailbox_wake_and_leave. */
void mailbox_enter(struct mailbox *mailbox);
void mailbox_wake_and_leave(struct mailbox *mailbox);
void mailbox_await_senders(const gyre_loop *loop);
/* Enters the mailbox of the job's loop, and leaves the job there. */
struct mailbox *mailbox_put_job(gyre_job *job);
/* Moves finished jobs to the ready queue, and returns whether there were any. The job inside an
 * operation is called back at once instead. */
bool mailbox_collect_jobs(gyre_loop *loop);
void mail_waiter_start(gyre_loop *loop, struct mail_waiter *waiter,
                       void (*check)(gyre_loop *, struct mail_waiter *));
void mail_waiter_stop(struct mail_waiter *waiter);
void mail_waiters_check(gyre_loop *loop);
void embedder_signal(gyre_loop *loop);

/* async.c */
/* Empties the mailbox: its jobs, and then a round of wake-ups. */
void asyncs_collect(gyre_loop *loop);
void asyncs_forget_sends(gyre_loop *loop);
bool async_round_follows_jobs(const gyre_loop *loop);
void begin_async_round(gyre_loop *loop);
bool async_round_is_owed(const gyre_loop *loop);
void run_asyncs(gyre_loop *loop);
void run_asyncs_observed(gyre_loop *loop);

/* job.c */
int job_check(const gyre_job *job, gyre_job_fn run, gyre_job_cb callback);
/* `submit` is pool_submit or hand_off_submit. */
typedef int (*submit_fn)(gyre_job *job, unsigned flags);
int job_submit(gyre_loop *loop, gyre_job *job, unsigned flags, gyre_job_fn run,
               gyre_job_cb callback, submit_fn submit);
/* Makes a job active that reaches no worker itself. job_finish then queues its callback. */
void job_begin_elsewhere(gyre_loop *loop, gyre_job *job, unsigned flags, gyre_job_cb callback);
void job_finish(gyre_loop *loop, gyre_job *job, int status);
void job_dispatch(gyre_loop *loop, gyre_job *job);

#endif
