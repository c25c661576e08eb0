/*
 * The poll phase's wait, under virtual time.
 *
 * The loop first lets everything come to rest: the jobs that are due, and the process's other
 * threads. If it then has nothing to do, the clock jumps to the next timer or job. Only while it
 * expects something from outside the process does it wait for that long in real time.
 *
 * A runtime's own threads send wake-ups that differ from run to run. So a turn that has nothing but
 * those takes no time and makes no choice, and the program's order is as it would be without them.
 */
#include "state.h"

#include <sys/wait.h>

/* A thread that works for longer is taken to have work of its own. */
#define THREAD_PATIENCE_NS (5ULL * NS_PER_S)
/* A timer that is further off only keeps its loop alive. And the clock must not overflow. */
#define LAST_JUMP_NS (200ULL * 365 * 24 * 3600 * NS_PER_S)
enum { TURN_STALL_MAX_NS = 2 * NS_PER_MS, STILL_TURNS_MAX = 100 };
enum { EMPTY_POLL_NS = NS_PER_MS, LOOK_AGAIN_NS = 2 * NS_PER_MS };

/* ---- Outside the simulation ---- */

static bool expects_wake_up(const gyre_loop *loop) {
  GYRE_LIST_EACH (link, &loop->thread.asyncs)
    if (GYRE_CONTAINER_OF(link, gyre_source, link)->flags == SOURCE_ACTIVE)
      return true;
  GYRE_LIST_EACH (link, &loop->thread.mail_waiters)
    if (link != &loop->ops.signals.waiter.link)
      return true;
  return loop->time.clock_holds > 0;
}

static bool has_children(void) {
  siginfo_t info;
  return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

/* With no job held, whatever the pool still has is blocked. */
static bool expects_outside_event(gyre_loop *loop, bool holds_jobs) {
  return loop->run.simulated.threads_are_busy || (loop->thread.pooled > 0 && !holds_jobs) ||
         expects_wake_up(loop) || watches_outside_fd(loop) || has_children();
}

static void await_other_threads(gyre_loop *loop) {
  bool *are_busy = &loop->run.simulated.threads_are_busy;
  held_jobs_pause_watchdog(true);
  *are_busy = !expects_wake_up(loop) && !await_idle_threads(*are_busy ? 0 : THREAD_PATIENCE_NS);
  held_jobs_pause_watchdog(false);
}

/* ---- Time ---- */

static void take_time(void) {
  uint64_t stall_max_ns =
      simulation.stall_max_ns < TURN_STALL_MAX_NS ? simulation.stall_max_ns : TURN_STALL_MAX_NS;
  simulation_advance_to(simulation.now_ns +
                        draw_duration_ns(&simulation.turns, &simulation.turn_stalls, stall_max_ns));
}

/* When the loop's own time, which goes in steps, reaches the first timer. */
static uint64_t next_timer_ns(gyre_loop *loop) {
  struct wheel *wheel = &loop->time.wheel;
  if (!gyre_list_empty(&wheel->due))
    return 0;
  return wheel_empty(wheel) ? UINT64_MAX : round_up_to_step(loop, wheel_earliest_ns(wheel));
}

/* A wait that runs out ends exactly at `end_ns`, so it leaves the same clock as a jump. */
static int wait_in_real_time(gyre_loop *loop, uint64_t end_ns) {
  uint64_t from_ns = simulation.now_ns;
  /* No event tells that a thread has gone idle, or that a reader outside the loop has made room. */
  bool looks_again = loop->run.simulated.threads_are_busy || loop->fds.simulated.has_full_sender;
  uint64_t limit_ns = looks_again ? LOOK_AGAIN_NS : LONGEST_WAIT_NS;
  uint64_t span_ns = end_ns - from_ns < limit_ns ? end_ns - from_ns : limit_ns;
  uint64_t began_ns = real_clock_ns();
  if (loop->observe.measures_idle)
    observe_toggle_idle(loop);
  int error = sleep_in_backend(loop, (int64_t)span_ns);
  if (loop->observe.measures_idle)
    observe_toggle_idle(loop);
  uint64_t waited_ns = real_clock_ns() - began_ns;
  simulation_advance_to(from_ns + (waited_ns < span_ns ? waited_ns : span_ns));
  return error;
}

static void jump(gyre_loop *loop, uint64_t end_ns) {
  if (loop->observe.measures_idle)
    observe_add_idle(loop, end_ns - simulation.now_ns);
  simulation_advance_to(end_ns);
}

static int pass_time(gyre_loop *loop, uint64_t next_job_ns) {
  uint64_t began_ns = simulation.now_ns;
  uint64_t end_ns = next_timer_ns(loop);
  end_ns = next_job_ns < end_ns ? next_job_ns : end_ns;
  if (end_ns <= began_ns) /* reading the clock has moved it */
    return 0;
  if (loop->fds.first_dirty >= 0 && end_ns - began_ns > RETRY_NS)
    end_ns = began_ns + RETRY_NS;
  if (is_observed(loop))
    observe_wait(loop, end_ns > LAST_JUMP_NS ? -1 : (int64_t)(end_ns - began_ns), true);
  live_switch(&loop->observe.live, WATCH_WAITING, real_clock_ns());
  int error = 0;
  if (end_ns > LAST_JUMP_NS || expects_outside_event(loop, next_job_ns != UINT64_MAX))
    error = wait_in_real_time(loop, end_ns);
  else
    jump(loop, end_ns);
  live_switch(&loop->observe.live, WATCH_RUNNING, update_time(loop));
  if (is_observed(loop))
    observe_wait_end(loop);
  loop->time.waited_ns += simulation.now_ns - began_ns;
  loop->run.simulated.still_turns = 0;
  return error;
}

static bool has_more_than_wake_ups(const gyre_loop *loop) {
  GYRE_LIST_EACH (link, &loop->ready)
    if (link != &loop->thread.async_round.link)
      return true;
  return !gyre_list_empty(&loop->ready_last);
}

/* A turn that does not wait must still move the clock, or a busy loop would never reach a timer. */
static void end_turn(gyre_loop *loop, bool mode_waits, bool holds_jobs) {
  struct simulated_run *state = &loop->run.simulated;
  uint64_t real_ns = real_clock_ns();
  bool is_empty_poll = !mode_waits && !has_ready(loop) && !must_not_wait(loop);
  if (is_empty_poll && (state->is_embedded || expects_outside_event(loop, holds_jobs))) {
    simulation_advance_to(simulation.now_ns + (real_ns - state->polled_ns));
  } else if (is_empty_poll) {
    simulation_advance_to(simulation.now_ns + EMPTY_POLL_NS);
  } else if (has_more_than_wake_ups(loop) || !gyre_list_empty(&loop->run.idle)) {
    state->still_turns = 0;
    take_time();
  } else if (++state->still_turns > STILL_TURNS_MAX) {
    take_time();
  }
  state->polled_ns = real_ns;
}

/* ---- The wait ---- */

/* Another thread may be the reader that gives a sender room. */
static void come_to_rest(gyre_loop *loop) {
  do {
    flush_work(loop);
    simulated_sockets_settle(loop);
    await_other_threads(loop);
  } while (simulated_senders_resume(loop));
}

/* Collects what is ready now. An operation that moved some bytes may have made more fds ready, and
 * the clock must not jump past those. */
static int collect(gyre_loop *loop, bool may_wait) {
  bool goes_on;
  do {
    loop->backend.redo_wait = false;
    come_to_rest(loop);
    int error = look_at_backend(loop);
    if (error && (error = recover_backend(loop, error)))
      return error;
    goes_on = simulated_deliver(loop) && may_wait && loop->fds.first_dirty >= 0 && !has_ready(loop);
  } while (goes_on || loop->backend.redo_wait);
  if (atomic_load(&loop->thread.mailbox.has_mail))
    asyncs_collect(loop);
  return 0;
}

int simulated_gather(gyre_loop *loop, bool mode_waits) {
  bool may_wait = mode_waits && !must_not_wait(loop);
  bool slept = false;
  for (;; slept = true) {
    held_jobs_advance();
    int error = collect(loop, may_wait);
    if (error)
      return error;
    uint64_t next_job_ns = held_jobs_next_ns(); /* the flush may have submitted some */
    if (!may_wait || has_ready(loop) || next_timer_ns(loop) <= simulation.now_ns) {
      end_turn(loop, mode_waits, next_job_ns != UINT64_MAX);
      update_time(loop);
      return slept;
    }
    if ((error = pass_time(loop, next_job_ns)) && (error = recover_backend(loop, error)))
      return error;
  }
}

void simulated_run_begins(gyre_loop *loop) {
  if (!is_simulated_thread()) {
    held_jobs_release(loop);
    fds_leave_simulation(loop);
    simulation_leave(loop);
  } else if (!loop->run.simulated.polled_ns) { /* the program's start has taken some time too */
    loop->run.simulated.polled_ns = real_clock_ns();
    take_time();
  }
}
