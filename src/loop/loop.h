/* A loop's life, its phases, and its fd for embedders. */
#ifndef GYRE_LOOP_H
#define GYRE_LOOP_H

#include "base/base.h"

#include <signal.h>
#include <stdatomic.h>

/* simulated_poll.c */
struct simulated_run {
  uint64_t polled_ns;      /* on the real clock; 0 before the first run */
  unsigned still_turns;    /* in a row, that have taken no time */
  bool threads_are_busy;   /* the loop has given up waiting for them */
  atomic_bool is_embedded; /* another loop does the waiting, in real time */
};

struct run_state {
  bool running, stopping;
  bool destroys_loop; /* when the outermost run returns */
  pthread_t thread;   /* the last to make or run the loop */
  _Atomic uint64_t thread_lock;
  uintptr_t stack_floor; /* the outermost run's callbacks have their frames below this */
  gyre_link round;       /* the hooks that its phase has yet to call */
  gyre_link *round_home; /* the list that those came from, or NULL */
  gyre_link pending, idle, prepare, check, closing;
  gyre_watcher wake_watcher; /* of the mailbox's eventfd */
  uint64_t busy_poll_ns;
  bool blocks_signals;
  sigset_t blocked;
  struct simulated_run simulated;
};

struct embed_state {
  atomic_int fd; /* -1 until it is asked for */
  int backend_fd;
  bool is_attached;  /* `backend_fd` is known, and the side set is in the set */
  bool has_backend;  /* `backend_fd` is in the set */
  bool is_published; /* at least once */
  int timer_fd;      /* -1 until there is a timer */
  uint64_t timer_ns; /* when it expires; 0 for never */
};

/* backend.c: the loop's kernel objects */
int attach_backend(gyre_loop *loop);
void detach_backend(gyre_loop *loop);
int ensure_backend(gyre_loop *loop);
void fall_back_to_epoll(gyre_loop *loop, const char *cause);
/* Falls back if that is allowed, or else returns the error. */
int recover_backend(gyre_loop *loop, int error);

/* run.c */
/* While this is held, no run begins on a thread other than `run.thread`. */
void lock_run_thread(gyre_loop *loop);
void unlock_run_thread(gyre_loop *loop);
bool must_not_wait(const gyre_loop *loop);
/* Also ends a run that an exception or a longjmp has left, if the caller's frame shows that. */
bool is_inside_run(gyre_loop *loop, const void *frame);
/* Whether such a run may have left work. It changes nothing, and any thread may ask. */
bool may_have_skipped_work(const gyre_loop *loop, const void *frame);

/* poll_phase.c */
/* 0 or an error. Or this, if no callback can run before the timers, whose reading of the clock is
 * then to end the turn. */
enum { POLL_READ_NO_CLOCK = 1 };
int run_poll(gyre_loop *loop, bool may_wait);
int run_poll_observed(gyre_loop *loop, bool may_wait);
void run_released_ops(gyre_loop *loop);
void flush_work(gyre_loop *loop);
bool has_poll_work(const gyre_loop *loop);
/* These two ask the backend what is ready: without waiting, and for up to `timeout_ns`. */
int look_at_backend(gyre_loop *loop);
int sleep_in_backend(gyre_loop *loop, int64_t timeout_ns);
#define LONGEST_WAIT_NS ((uint64_t)INT32_MAX * NS_PER_MS)
/* How soon a flush is repeated that left something undone. */
enum { RETRY_NS = 10 * NS_PER_MS };

/* simulated_poll.c */
/* A loop that has moved to another thread leaves the simulation here. */
void simulated_run_begins(gyre_loop *loop);
/* Returns when there is something to do: 1 if time has passed for it, else 0 or an error. */
int simulated_gather(gyre_loop *loop, bool mode_waits);

/* arrange.c */
void arrange_batch(gyre_loop *loop, bool mode_waits);

/* embed.c */
void embed_follow_fallback(gyre_loop *loop);
void embed_close(gyre_loop *loop);
void embed_begin_run(gyre_loop *loop);
int embed_publish(gyre_loop *loop);

#ifndef CHECKS_INVARIANTS
#define CHECKS_INVARIANTS 0
#endif
/* invariants.c: aborts if the loop's counts disagree with its lists. */
void check_invariants(const gyre_loop *loop);

#endif
