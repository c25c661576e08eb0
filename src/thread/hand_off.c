/*
 * Hand-offs: a file call that a worker makes on the loop's own CPU.
 *
 * A trip to the pool normally wakes an idle CPU for the worker, and another for the loop, and that
 * costs more than most file calls. So the pool wakes a worker that is bound to this CPU, and the
 * loop yields to it where it would have slept. That is two context switches. If the call blocks,
 * the loop has the CPU back at once.
 *
 * It is a loss where the loop had other work for that time, or where the yield let another process
 * run. So each loop keeps an account, and makes no hand-offs for a while after it is overdrawn.
 */
#include "state.h"

#include <sched.h>

/* What a hand-off saves: two wake-ups of an idle CPU, where those are quick. */
enum { SAVING_NS = 20 * NS_PER_US };
/* So much can be saved up, to outlast the odd slow call or preemption. */
enum { CREDIT_MAX_NS = 10 * NS_PER_MS };
/* An absence this long is a loss even if the loop had nothing to do. */
enum { LONG_AWAY_NS = 500 * NS_PER_US };
/* The pause is this many times the debt, so hand-offs that never pay cost about 2%. */
enum { PAUSE_PER_DEBT = 50, PAUSE_MIN_NS = NS_PER_MS, PAUSE_MAX_NS = NS_PER_S };

static void pause_hand_offs(struct hand_off *state, uint64_t now_ns, uint64_t pause_ns) {
  state->credit_ns = 0;
  state->resume_ns = now_ns + (pause_ns < PAUSE_MIN_NS   ? PAUSE_MIN_NS
                               : pause_ns > PAUSE_MAX_NS ? PAUSE_MAX_NS
                                                         : pause_ns);
}

/* Lets the bound worker make its call, unless it has. If the scheduler will not, another does. */
static void yield_once(gyre_loop *loop) {
  struct hand_off *state = &loop->thread.hand_off;
  _Atomic(gyre_link *) *finished = &loop->thread.mailbox.finished_jobs;
  if (state->has_yielded || loop->thread.pooled == 0 ||
      (loop->thread.pooled == 1 && atomic_load(finished)))
    return;
  state->has_yielded = true;
  uint64_t now_ns = real_clock_ns();
  if (sandbox_allows(FEATURE_AFFINITY, now_ns))
    sched_yield();
  state->away_ns += real_clock_ns() - now_ns;
  if (loop->thread.pooled > 1 || !atomic_load(finished))
    pool_call_worker();
}

int hand_off_submit(gyre_job *job, unsigned flags) {
  struct hand_off *state = &job->loop->thread.hand_off;
  if (state->is_open) /* the earlier call keeps its head start */
    yield_once(job->loop);
  if (!state->is_enabled || state->is_open ||
      real_time_of(job->loop, job->loop->time.now_ns) < state->resume_ns)
    return pool_submit(job, flags);
  uint64_t began_ns = real_clock_ns();
  int result = pool_submit_on(job, flags, sched_getcpu());
  if (result == POOL_HANDED_OFF) { /* the worker may have preempted this thread, and be done */
    state->is_open = true;
    state->has_yielded = false;
    state->began_ns = began_ns;
    state->away_ns = real_clock_ns() - began_ns;
  } else if (result == POOL_CANNOT_BIND) {
    pause_hand_offs(state, began_ns, PAUSE_MAX_NS / 10);
  }
  return result < 0 ? result : 0;
}

void hand_off_yield(gyre_loop *loop) {
  struct hand_off *state = &loop->thread.hand_off;
  state->worked_ns = real_clock_ns() - state->began_ns - state->away_ns;
  yield_once(loop);
  if (state->has_yielded)
    gyre_update_time(loop);
}

void hand_off_settle(gyre_loop *loop, bool has_other_work) {
  struct hand_off *state = &loop->thread.hand_off;
  bool is_all_lost =
      has_other_work || state->away_ns > LONG_AWAY_NS || state->worked_ns > state->away_ns;
  state->is_open = false;
  state->credit_ns += SAVING_NS - (int64_t)(is_all_lost ? state->away_ns : state->worked_ns);
  if (state->credit_ns > CREDIT_MAX_NS)
    state->credit_ns = CREDIT_MAX_NS;
  else if (state->credit_ns < 0)
    pause_hand_offs(state, real_time_of(loop, loop->time.now_ns),
                    (uint64_t)-state->credit_ns * PAUSE_PER_DEBT);
}
