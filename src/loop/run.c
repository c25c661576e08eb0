/* The phase driver, and what keeps it running. */
#include "state.h"

#include <alloca.h>
#include <sched.h>

enum { PENDING_ROUNDS = 8 };
/* Reading the clock for each timer's lateness would slow a burst with one deadline. */
enum { TIMERS_PER_READING = 64 };
/* A run keeps the first of these free on the stack. The second is less than any stack. */
enum { STACK_MARGIN_BYTES = 1 << 10, SAME_STACK_BYTES = 8 << 10 };

static bool has(const gyre_link *list) {
  return !gyre_list_empty(list);
}

static gyre_hook *hook_of(gyre_link *link) {
  return GYRE_CONTAINER_OF(link, gyre_hook, source.link);
}

/* A phase takes its list first, so that what a callback adds waits for the next round. Only a
 * nested run keeps that on the stack, which an exception or a longjmp may give up. */
static gyre_link *begin_round(gyre_loop *loop, gyre_link *list, gyre_link *on_stack) {
  gyre_link *round = loop->run.round_home ? on_stack : &loop->run.round;
  if (round != on_stack)
    loop->run.round_home = list;
  gyre_list_take(round, list);
  return round;
}

static void end_round(gyre_loop *loop, const gyre_link *round) {
  if (round == &loop->run.round)
    loop->run.round_home = NULL;
}

COMPILED_TWICE void run_hooks(gyre_loop *loop, gyre_link *hooks, bool observed) {
  if (!has(hooks) || loop->run.destroys_loop)
    return;
  live_before_callbacks(&loop->observe.live);
  gyre_link on_stack;
  gyre_link *round = begin_round(loop, hooks, &on_stack);
  for (gyre_link *link; (link = next_to_call(loop, round));) {
    gyre_hook *hook = hook_of(link);
    gyre_list_append(hooks, link);
    OBSERVE_CALL(observed, loop, &hook->source, hook->callback(loop, hook));
  }
  end_round(loop, round);
}

COMPILED_TWICE void run_tasks(gyre_loop *loop, gyre_link *tasks, bool observed) {
  if (!has(tasks) || loop->run.destroys_loop)
    return;
  live_before_callbacks(&loop->observe.live);
  gyre_link on_stack;
  gyre_link *round = begin_round(loop, tasks, &on_stack);
  if (tasks == &loop->run.closing && loop->ops.released)
    run_released_ops(loop);
  for (gyre_link *link; (link = next_to_call(loop, round));) {
    gyre_hook *hook = hook_of(link);
    source_deactivate(loop, &hook->source);
    OBSERVE_CALL(observed, loop, &hook->source, hook->callback(loop, hook));
  }
  end_round(loop, round);
}

COMPILED_TWICE void fire(gyre_loop *loop, gyre_timer *timer, bool observed) {
  source_deactivate(loop, &timer->source);
  OBSERVE_CALL(observed, loop, &timer->source, timer->callback(loop, timer));
}

static gyre_timer *timer_of(gyre_link *link) {
  return GYRE_CONTAINER_OF(link, gyre_timer, source.link);
}

COMPILED_TWICE void run_timers(gyre_loop *loop, bool ends_turn, bool observed) {
  struct live_state *live = &loop->observe.live;
  gyre_link *due = &loop->time.wheel.due;
  if (UNLIKELY(loop->run.destroys_loop))
    return;
  uint64_t clock_ns = update_time(loop);
  if (ends_turn && live->is_busy)
    live_next_turn(live, clock_ns);
  live->quiet_ns = clock_ns;
  wheel_expire(&loop->time.wheel, loop->time.now_ns);
  gyre_link *link = gyre_list_pop(due);
  if (!link)
    return;
  live_begin_timers(live, real_time_of(loop, timer_of(link)->deadline_ns), clock_ns);
  fire(loop, timer_of(link), observed);
  unsigned untimed = 0;
  uint64_t deadline_ns = 0;
  while ((link = next_to_call(loop, due))) {
    deadline_ns = timer_of(link)->deadline_ns;
    if (++untimed == TIMERS_PER_READING || !has(due) ||
        timer_of(due->next)->deadline_ns - deadline_ns >= FIRST_BUCKET_NS) {
      live_count_timers(live, real_time_of(loop, deadline_ns), real_clock_ns(), untimed);
      untimed = 0;
    }
    fire(loop, timer_of(link), observed);
  }
  if (untimed > 0) /* a callback has stopped the rest */
    live_count_timers(live, real_time_of(loop, deadline_ns), clock_ns, untimed);
}

#define PHASE(name, statement)                                                                     \
  do {                                                                                             \
    uint64_t start_ns = observed ? observe_phase(loop, GYRE_PHASE_##name) : 0;                     \
    statement;                                                                                     \
    if (observed)                                                                                  \
      observe_phase_end(loop, GYRE_PHASE_##name, start_ns);                                        \
  } while (0)

COMPILED_TWICE int run_turn(gyre_loop *loop, gyre_run_mode mode, bool observed) {
  /* A single turn that has done something already does not go on to wait. */
  bool may_wait = mode == GYRE_RUN_DEFAULT ||
                  (mode == GYRE_RUN_ONCE && !has(&loop->run.pending) && !has(&loop->run.idle));
  int polled;
  PHASE(PENDING, run_tasks(loop, &loop->run.pending, observed));
  PHASE(IDLE, run_hooks(loop, &loop->run.idle, observed));
  PHASE(PREPARE, run_hooks(loop, &loop->run.prepare, observed));
  loop->counters.turns++;
  PHASE(POLL, polled = observed ? run_poll_observed(loop, may_wait) : run_poll(loop, may_wait));
  if (polled < 0)
    return polled;
  for (int round = 0; round < PENDING_ROUNDS && has(&loop->run.pending); round++)
    PHASE(PENDING, run_tasks(loop, &loop->run.pending, observed));
  PHASE(CHECK, run_hooks(loop, &loop->run.check, observed));
  PHASE(CLOSE, run_tasks(loop, &loop->run.closing, observed));
  PHASE(TIMERS, run_timers(loop, polled == POLL_READ_NO_CLOCK, observed));
  if (CHECKS_INVARIANTS && !loop->run.destroys_loop)
    check_invariants(loop);
  return 0;
}

COMPILED_TWICE int run(gyre_loop *loop, gyre_run_mode mode, bool observed) {
  bool alive = gyre_alive(loop);
  int error = 0;
  atomic_store_explicit(&loop->thread.mailbox.asleep, false, memory_order_relaxed);
  if (UNLIKELY(loop->thread.embedder_waits))
    embed_begin_run(loop);
  if (mode == GYRE_RUN_DEFAULT) /* no embedder waits during this one: see embed.c */
    loop->fds.side_only = false;
  if (!alive)
    gyre_update_time(loop);
  else if (mode == GYRE_RUN_DEFAULT && !loop->run.stopping)
    PHASE(TIMERS, run_timers(loop, false, observed));
  while (alive && !loop->run.stopping && !error) {
    error = run_turn(loop, mode, observed);
    alive = gyre_alive(loop);
    if (mode != GYRE_RUN_DEFAULT)
      break;
  }
  loop->run.stopping = loop->run.destroys_loop; /* which ends the outer runs too */
  flush_output(loop);
  if (!error && loop->embed.fd >= 0)
    error = embed_publish(loop);
  if (observed)
    observe_run_end(loop);
  return error ? error : alive;
}

__attribute__((noinline)) static int run_observed(gyre_loop *loop, gyre_run_mode mode) {
  return run(loop, mode, true);
}

/* The callbacks that the run had yet to make are left for the next. */
static void end_abandoned_run(gyre_loop *loop) {
  struct run_state *run = &loop->run;
  if (run->round_home == &run->pending) /* oldest first */
    gyre_list_splice(&run->round, &run->pending);
  if (run->round_home)
    gyre_list_splice(run->round_home, &run->round);
  run->round_home = NULL;
  run->running = false;
  if (is_observed(loop))
    observe_run_abandoned(loop);
  if (has(&loop->thread.asyncs_in_round))
    atomic_store(&loop->thread.mailbox.has_mail, true);
}

static bool runs_on_this_thread(const gyre_loop *loop) {
  return loop->run.running && pthread_equal(loop->run.thread, pthread_self());
}

static bool is_abandoned(const gyre_loop *loop, const void *frame) {
  return runs_on_this_thread(loop) && (uintptr_t)frame - loop->run.stack_floor < SAME_STACK_BYTES;
}

/* Another thread cannot tell an abandoned phase from one that is under way. */
bool may_have_skipped_work(const gyre_loop *loop, const void *frame) {
  if (runs_on_this_thread(loop))
    return is_abandoned(loop, frame);
  return has(&loop->time.wheel.due) || has(&loop->thread.asyncs_in_round) ||
         (loop->run.round_home && has(&loop->run.round));
}

bool is_inside_run(gyre_loop *loop, const void *frame) {
  if (is_abandoned(loop, frame))
    end_abandoned_run(loop);
  return loop->run.running;
}

/* The lock holds the fork epoch, so a child does not wait for a thread of its parent. */
void lock_run_thread(gyre_loop *loop) {
  uint64_t held = fork_epoch() + 1;
  while (atomic_exchange(&loop->run.thread_lock, held) == held)
    sched_yield();
}

void unlock_run_thread(gyre_loop *loop) {
  atomic_store(&loop->run.thread_lock, 0);
}

int gyre_run(gyre_loop *loop, gyre_run_mode mode) {
  bool nested = is_inside_run(loop, __builtin_frame_address(0));
  if (!nested && UNLIKELY(!pthread_equal(loop->run.thread, pthread_self()))) {
    lock_run_thread(loop);
    loop->run.thread = pthread_self();
    unlock_run_thread(loop);
  }
  if (is_simulated(loop))
    simulated_run_begins(loop);
  if (UNLIKELY(loop->ops.jobs.count > 0))
    file_jobs_claim(loop);
  if (!nested)
    loop->run.stack_floor = (uintptr_t)alloca(STACK_MARGIN_BYTES);
  loop->run.running = true;
  int result = is_observed(loop) ? run_observed(loop, mode) : run(loop, mode, false);
  loop->run.running = nested;
  if (loop->observe.live.is_busy || nested)
    live_end_run(&loop->observe.live, nested);
  if (UNLIKELY(loop->run.destroys_loop) && !nested)
    gyre_loop_destroy(loop);
  return result;
}

void gyre_stop(gyre_loop *loop) {
  loop->run.stopping = true;
}

static bool has_skipped_tasks(const gyre_loop *loop, const void *frame) {
  const struct run_state *run = &loop->run;
  return (run->round_home == &run->pending || run->round_home == &run->closing) &&
         has(&run->round) && is_abandoned(loop, frame);
}

bool gyre_alive(const gyre_loop *loop) {
  return loop->references > 0 || has(&loop->run.pending) || has(&loop->run.closing) ||
         has_skipped_tasks(loop, __builtin_frame_address(0));
}

bool must_not_wait(const gyre_loop *loop) {
  return loop->run.stopping || loop->references == 0 || has(&loop->run.pending) ||
         has(&loop->run.idle) || has(&loop->run.closing);
}

void gyre_ref(gyre_loop *loop, gyre_source *source) {
  if (source->flags == (SOURCE_ACTIVE | SOURCE_UNREF))
    add_reference(loop);
  source->flags &= SOURCE_ACTIVE;
}

void gyre_unref(gyre_loop *loop, gyre_source *source) {
  loop->references -= source->flags == SOURCE_ACTIVE;
  source->flags |= SOURCE_UNREF;
}

bool gyre_active(const gyre_source *source) {
  return source_active(source);
}

void gyre_hold(gyre_loop *loop) {
  add_reference(loop);
}

void gyre_unhold(gyre_loop *loop) {
  loop->references--;
}
