/*
 * The pool under virtual time.
 *
 * A job is held back from the workers. As many as the pool has workers are in slots, and the rest
 * queue behind them. The seed gives each one in a slot a time at which it runs, and then a time at
 * which it is handed back. It runs on a real worker, alone, while the loop's thread waits.
 *
 * Two kinds of program would deadlock on that. If the job waits for the loop or for another job, it
 * is let go, and finishes when it will. If the loop's thread waits for a held job outside the loop,
 * a watchdog runs the job early.
 */
#include "pool.h"
#include "state.h"

#include <string.h>

enum { LOOK_NS = 2 * NS_PER_MS, JOB_SLEEP_MAX_NS = 200 * NS_PER_MS };
#define JOB_CPU_MAX_NS (10ULL * NS_PER_S)
/* The watchdog acts after a second in which the loop's thread sleeps, or ten in which it works. */
enum { WATCHDOG_TICK_NS = 100 * NS_PER_MS, STRIKES_MAX = 100, STRIKES_ASLEEP = 10 };

struct slot {
  gyre_job *job;
  const gyre_loop *loop; /* NULL for a job that is not handed back */
  uint64_t due_ns;       /* of its next step */
  bool has_run;
  bool is_finishing; /* the next step hands it back */
};

/* Under the pool's lock. */
static struct {
  gyre_link queue, in_slots; /* jobs that have not run, linked as in the pool's own queue */
  struct slot *slots;
  size_t slot_count, slot_capacity;
  gyre_job *running;     /* the one that has been given to the pool, */
  struct worker *runner; /* and the worker that has taken it */
  pthread_cond_t changed;
  pid_t loop_thread;
  unsigned strikes; /* since the loop last polled */
  bool has_watchdog, watchdog_is_paused;
  pthread_t watchdog;
  pthread_cond_t watchdog_wanted;
} held = {.queue = {&held.queue, &held.queue}, .in_slots = {&held.in_slots, &held.in_slots}};

/* ---- Slots ---- */

static uint64_t draw_due_ns(uint64_t from_ns) {
  return from_ns +
         draw_duration_ns(&simulation.jobs, &simulation.job_stalls, simulation.stall_max_ns);
}

static struct slot *slot_of(const gyre_job *job) {
  for (size_t i = 0; i < held.slot_count; i++)
    if (held.slots[i].job == job)
      return &held.slots[i];
  return NULL;
}

static void free_slot(struct slot *slot) {
  if (slot)
    memmove(slot, slot + 1, (size_t)(held.slots + --held.slot_count - slot) * sizeof *slot);
}

static void give_to_pool(gyre_job *job) {
  gyre_list_remove(&job->source.link);
  gyre_list_append(&pool.queue, &job->source.link);
}

/* A job that was let go still has its worker. Behind a pool full of those, the rest queue for real,
 * so that the pool can grow. */
static void fill_slots(uint64_t from_ns) {
  unsigned taken = pool.running - (held.runner && pool.running > 0);
  if (taken >= pool.size && held.slot_count == 0)
    gyre_list_splice(&pool.queue, &held.queue);
  while (held.slot_count + taken < pool.size && held.slot_count < held.slot_capacity &&
         !gyre_list_empty(&held.queue)) {
    gyre_job *job = job_of(gyre_list_pop(&held.queue));
    gyre_list_append(&held.in_slots, &job->source.link);
    held.slots[held.slot_count++] = (struct slot){job, job->loop, draw_due_ns(from_ns)};
  }
}

static struct slot *first_due(bool skips_those_that_ran) {
  struct slot *first = NULL;
  for (struct slot *slot = held.slots; slot && slot < held.slots + held.slot_count; slot++)
    if (!(skips_those_that_ran && slot->has_run) && (!first || slot->due_ns < first->due_ns))
      first = slot;
  return first;
}

/* ---- Running one ---- */

static void wait_a_while(pthread_cond_t *condition, uint64_t span_ns) {
  const struct timespec end = timespec_of((int64_t)(real_clock_ns() + span_ns));
  pthread_cond_timedwait(condition, &pool.lock, &end);
}

static void forget_running(void) {
  held.running = NULL;
  held.runner = NULL;
  pthread_cond_broadcast(&held.changed);
}

/* Only a job that sleeps, or finds no worker, uses up the patience. A busy machine does not. */
static void await_running(void) {
  uint64_t slept_ns = 0, first_cpu_ns = 0;
  for (wait_a_while(&held.changed, LOOK_NS); held.running; wait_a_while(&held.changed, LOOK_NS)) {
    if (held.runner ? !thread_is_working(held.runner->id) : !pool_can_start_a_job())
      slept_ns += LOOK_NS;
    uint64_t cpu_ns = held.runner ? worker_cpu_ns(held.runner) : 0;
    first_cpu_ns = first_cpu_ns ? first_cpu_ns : cpu_ns;
    if (slept_ns >= JOB_SLEEP_MAX_NS || cpu_ns > first_cpu_ns + JOB_CPU_MAX_NS) {
      free_slot(slot_of(held.running));
      forget_running();
      return;
    }
  }
}

/* It unlocks the pool for a while, so the slots may have moved afterwards. */
static void run_alone(struct slot *slot) {
  slot->has_run = true;
  held.running = slot->job;
  give_to_pool(slot->job);
  call_worker_and_unlock();
  lock_pool();
  if (held.running)
    await_running();
}

bool held_job_starts(const gyre_job *job, struct worker *worker) {
  if (job != held.running || held.runner)
    return false;
  held.runner = worker;
  worker->id = this_thread_id();
  return true;
}

bool held_job_ends(const struct worker *worker) {
  if (held.runner != worker)
    return false;
  struct slot *slot = slot_of(held.running);
  if (!slot->loop)
    free_slot(slot);
  forget_running();
  return true;
}

void held_job_withdrawn(const gyre_job *job) {
  free_slot(slot_of(job));
  if (job == held.running && !held.runner)
    forget_running();
}

/* ---- Letting go ---- */

static void release(const gyre_loop *loop) {
  for (size_t i = 0; i < held.slot_count;) {
    struct slot *slot = &held.slots[i];
    if (loop && slot->loop != loop) {
      i++;
      continue;
    }
    if (slot->job == held.running)
      forget_running();
    else if (slot->has_run)
      mailbox_wake_and_leave(mailbox_put_job(slot->job));
    else
      give_to_pool(slot->job);
    free_slot(slot);
  }
  GYRE_LIST_EACH (link, &held.queue)
    if (!loop || job_of(link)->loop == loop)
      give_to_pool(job_of(link));
}

void held_jobs_release(const gyre_loop *loop) {
  lock_pool();
  release(loop);
  call_worker_and_unlock();
}

/* Jobs that run early still call back when the seed says. Those without a slot have no such time.
 */
static void unblock_loop_thread(void) {
  if (!gyre_list_empty(&held.queue)) {
    release(NULL);
    call_worker_and_unlock();
    lock_pool();
  }
  for (struct slot *slot; held.strikes >= STRIKES_MAX && (slot = first_due(true));)
    run_alone(slot);
}

static void *run_watchdog(void *unused) {
  lock_pool();
  begin_thread("gyre-watchdog");
  while (pool.closers == 0) {
    if (held.running || held.watchdog_is_paused ||
        (gyre_list_empty(&held.in_slots) && gyre_list_empty(&held.queue)))
      held.strikes = 0;
    else if ((held.strikes += thread_is_working(held.loop_thread) ? 1 : STRIKES_ASLEEP) >=
             STRIKES_MAX)
      unblock_loop_thread();
    if (pool.closers == 0)
      wait_a_while(&held.watchdog_wanted, WATCHDOG_TICK_NS);
  }
  unlock_pool();
  return unused;
}

static bool start_watchdog(void) {
  init_monotonic_condition(&held.changed);
  init_monotonic_condition(&held.watchdog_wanted);
  return create_thread(&held.watchdog, run_watchdog) == 0;
}

void held_jobs_pause_watchdog(bool pauses) {
  lock_pool();
  held.watchdog_is_paused = pauses;
  unlock_pool();
}

void held_jobs_shut_down(void) {
  release(NULL);
  if (!held.has_watchdog)
    return;
  held.has_watchdog = false;
  pthread_cond_signal(&held.watchdog_wanted);
  join_while_unlocked(held.watchdog);
}

void held_jobs_forget(void) {
  gyre_list_splice(&pool.queue, &held.in_slots);
  gyre_list_splice(&pool.queue, &held.queue);
  held.slot_count = 0;
  held.running = NULL;
  held.runner = NULL;
  held.has_watchdog = false;
}

/* ---- The loop's side ---- */

int held_jobs_prepare(void) {
  struct slot *slots = grow_array(held.slots, &held.slot_capacity, pool.size, sizeof *slots);
  if (!slots)
    return -ENOMEM;
  held.slots = slots;
  if (!held.has_watchdog && !(held.has_watchdog = start_watchdog()))
    return -EAGAIN;
  held.loop_thread = this_thread_id();
  return 0;
}

void hold_job(gyre_job *job) {
  gyre_list_append(&held.queue, &job->source.link);
  fill_slots(simulation.now_ns);
}

static void take_step(struct slot *slot) {
  uint64_t due_ns = slot->due_ns;
  if (!slot->has_run) {
    run_alone(slot);
  } else if (!slot->is_finishing) {
    slot->is_finishing = true;
    slot->due_ns = draw_due_ns(due_ns);
  } else {
    mailbox_wake_and_leave(mailbox_put_job(slot->job));
    free_slot(slot);
  }
  fill_slots(due_ns);
}

void held_jobs_advance(void) {
  lock_pool();
  for (;;) {
    held.strikes = 0;
    while (held.running) /* the watchdog is running one */
      pthread_cond_wait(&held.changed, &pool.lock);
    fill_slots(simulation.now_ns);
    struct slot *slot = first_due(false);
    if (!slot || slot->due_ns > simulation.now_ns)
      break;
    take_step(slot);
  }
  call_worker_and_unlock();
}

uint64_t held_jobs_next_ns(void) {
  lock_pool();
  const struct slot *slot = first_due(false);
  uint64_t next_ns = slot ? slot->due_ns : UINT64_MAX;
  unlock_pool();
  return next_ns;
}
