/* A loop's life, its phases, and its fd for embedders. */
#ifndef GYRE_LOOP_H
#define GYRE_LOOP_H

#include "base/base.h"

#include <signal.h>

struct run_state {
  bool running, stopping;
  gyre_link pending, idle, prepare, check, closing;
  gyre_watcher wake_watcher; /* of the mailbox's eventfd */
  uint64_t busy_poll_ns;
  bool blocks_signals;
  sigset_t blocked;
};

struct embed_state {
  int fd; /* -1 until it is asked for */
  int backend_fd;
  bool has_backend; /* `backend_fd` is in the set */
};

/* backend.c: the loop's kernel objects */
int attach_backend(gyre_loop *loop);
void detach_backend(gyre_loop *loop);
int ensure_backend(gyre_loop *loop);
int fall_back_to_epoll(gyre_loop *loop, const char *cause);

/* run.c */
bool must_not_wait(const gyre_loop *loop);

/* poll_phase.c */
int run_poll(gyre_loop *loop, bool may_wait);
int run_poll_observed(gyre_loop *loop, bool may_wait);
void run_released_ops(gyre_loop *loop);
void flush_work(gyre_loop *loop);
bool has_poll_work(const gyre_loop *loop);

/* arrange.c */
void arrange_batch(gyre_loop *loop, bool mode_waits);

/* embed.c */
int embed_attach(gyre_loop *loop);
void embed_close(gyre_loop *loop);
int embed_publish(gyre_loop *loop);

#ifndef CHECKS_INVARIANTS
#define CHECKS_INVARIANTS 0
#endif
/* invariants.c: aborts if the loop's counts disagree with its lists. */
void check_invariants(const gyre_loop *loop);

#endif
