/*
 * The core's hooks for timing and tracing.
 *
 * A function that takes `observed` is compiled twice, with that argument constant, and gyre_run
 * picks one of the two copies. So a loop that nobody observes meets no hook in its turns.
 */
#ifndef GYRE_OBSERVE_H
#define GYRE_OBSERVE_H

#include "base/base.h"
#include "live.h"

#include <stdatomic.h>

struct observe_state {
  struct observer *observer; /* NULL unless the loop is timed or traced */
  void (*describe_op)(const gyre_op *op, gyre_description *out);
  gyre_describer describer;
  bool measures_idle;
  atomic_uint_fast64_t idle_state; /* see counters.c */
  struct live_state live;
};

#define COMPILED_TWICE static inline __attribute__((always_inline))

/* Acts on $GYRE_TRACE, $GYRE_STATS and $GYRE_STATS_FILE. */
int observe_open(gyre_loop *loop);
void observe_close(gyre_loop *loop);
/* Call it on both sides of a wait, if the loop measures its idle time. */
void observe_toggle_idle(gyre_loop *loop);
/* In its place, for a wait in virtual time. */
void observe_add_idle(gyre_loop *loop, uint64_t idle_ns);

/* A callback under way. The callback may free its source, so this is all that its end can use. */
struct call {
  gyre_description description;
  uint64_t start_ns;
};

uint64_t observe_phase(gyre_loop *loop, gyre_phase phase);
void observe_phase_end(gyre_loop *loop, gyre_phase phase, uint64_t start_ns);
void observe_call(gyre_loop *loop, const gyre_source *source, struct call *call);
void observe_call_end(gyre_loop *loop, const struct call *call);
void observe_wait(gyre_loop *loop, int64_t timeout_ns, bool may_wait);
void observe_wait_end(gyre_loop *loop);
void observe_run_end(gyre_loop *loop);
/* The loop has found that an exception or a longjmp left its last run. */
void observe_run_abandoned(gyre_loop *loop);
/* An operation or a job has started. Its callback ends it. */
void observe_submission(gyre_loop *loop, const gyre_source *source);
/* A job joins the pool's queue. The worker that takes it then runs it through observe_job_run. */
void observe_job_queued(gyre_job *job);
uint64_t observe_job_wait_ns(const gyre_job *job);
void observe_job_run(gyre_job *job);

/* Runs `statement`, which calls `source` back. */
#define OBSERVE_CALL(observed, loop, source, statement)                                            \
  do {                                                                                             \
    struct call call;                                                                              \
    if (observed) {                                                                                \
      observe_call(loop, source, &call);                                                           \
      statement;                                                                                   \
      observe_call_end(loop, &call);                                                               \
    } else {                                                                                       \
      statement;                                                                                   \
    }                                                                                              \
  } while (0)

#endif
