/*
 * The poll phase: flush, wait, then dispatch.
 *
 * The batch is fixed before its first callback runs. Whatever becomes ready during the callbacks
 * waits for the next turn, so no flood can keep the loop from its timers.
 */
#include "op.h"

#include "observe/observe.h"

#include <string.h>

/* A loop that hops between threads would rebuild its ring for ever. */
enum { REBUILDS_BEFORE_FALLBACK = 4 };
enum { RETRY_NS = 10 * NS_PER_MS };

#define LONGEST_WAIT_NS ((uint64_t)INT32_MAX * NS_PER_MS)

static bool has_unflushed(const gyre_loop *loop) {
  return loop->first_dirty >= 0 || !gyre_list_empty(&loop->files_queued);
}

bool has_poll_work(const gyre_loop *loop) {
  return has_ready(loop) || has_unflushed(loop);
}

void flush_work(gyre_loop *loop) {
  if (!gyre_list_empty(&loop->files_queued))
    files_flush(loop);
  if (loop->first_dirty >= 0)
    slots_flush(loop);
}

static int64_t time_until(const gyre_loop *loop, uint64_t deadline_ns) {
  uint64_t left_ns = deadline_ns > loop->now_ns ? deadline_ns - loop->now_ns : 0;
  return (int64_t)(left_ns < LONGEST_WAIT_NS ? left_ns : LONGEST_WAIT_NS);
}

int64_t gyre_timeout_ns(gyre_loop *loop) {
  if (must_not_wait(loop) || has_poll_work(loop))
    return 0;
  return wheel_empty(&loop->wheel) ? -1 : time_until(loop, wheel_earliest_ns(&loop->wheel));
}

/* The wheel's bound may belong to a stopped timer. A wait that ends there simply goes on. */
static int64_t time_to_next_timer(gyre_loop *loop) {
  struct wheel *wheel = &loop->wheel;
  if (wheel_empty(wheel))
    return -1;
  uint64_t bound_ns = wheel_bound_ns(wheel);
  return time_until(loop, bound_ns > loop->now_ns ? bound_ns : wheel_earliest_ns(wheel));
}

/* A slot that a flush leaves marked could not be watched, so nothing would wake the loop for it. */
static int64_t time_to_sleep(gyre_loop *loop) {
  int64_t timeout_ns = time_to_next_timer(loop);
  return UNLIKELY(loop->first_dirty >= 0) && (uint64_t)timeout_ns > RETRY_NS ? RETRY_NS
                                                                             : timeout_ns;
}

/* idle_state is one word, so that other threads can read it: the idle time shifted left by one
 * while awake, and the clock minus the idle time, with the low bit set, while asleep. */
uint64_t gyre_idle_ns(const gyre_loop *loop) {
  uint64_t state = atomic_load_explicit(&loop->idle_state, memory_order_relaxed);
  return state & 1 ? gyre_clock_ns() - (state >> 1) : state >> 1;
}

static void toggle_idle(gyre_loop *loop) {
  uint64_t state = atomic_load_explicit(&loop->idle_state, memory_order_relaxed);
  state = (gyre_clock_ns() - (state >> 1)) << 1 | (~state & 1);
  atomic_store_explicit(&loop->idle_state, state, memory_order_relaxed);
}

void gyre_measure_idle(gyre_loop *loop) {
  loop->measures_idle = true;
}

static bool has_mail(const gyre_loop *loop) {
  return atomic_load(&loop->mailbox.has_mail);
}

/* Listeners are in the side set, and its events go before the others of the same wait: one epoll
 * set would report a connection to its listener before it reports it to a client in this loop. */
static int ask_side(gyre_loop *loop, gyre_link *earlier) {
  gyre_link others;
  gyre_list_init(&others);
  while (earlier->next != &loop->ready)
    gyre_list_append(&others, gyre_list_pop(earlier));
  loop->side_ready = false;
  int error = loop->side->type->wait(loop->side, 0, NULL);
  gyre_list_splice(&loop->ready, &others);
  return error;
}

static int ask_backend(gyre_loop *loop, int64_t timeout_ns, const sigset_t *mask) {
  gyre_link *earlier = loop->ready.prev;
  int error = loop->backend->type->wait(loop->backend, timeout_ns, mask);
  return loop->side_ready && !error ? ask_side(loop, earlier) : error;
}

static int look(gyre_loop *loop) {
  /* The wake-up fd is always armed, but the mailbox can be read without it. */
  bool nothing_to_ask = loop->armed_count <= 1 && loop->flying == 0 && loop->embed_fd < 0;
  return nothing_to_ask ? 0 : ask_backend(loop, 0, NULL);
}

static int spin(gyre_loop *loop, int64_t timeout_ns) {
  uint64_t span_ns =
      (uint64_t)timeout_ns < loop->busy_poll_ns ? (uint64_t)timeout_ns : loop->busy_poll_ns;
  uint64_t end_ns = gyre_clock_ns() + span_ns;
  int error = 0;
  while (!error && !has_poll_work(loop) && !has_mail(loop) && gyre_clock_ns() < end_ns)
    error = look(loop);
  return error;
}

static int sleep_in_backend(gyre_loop *loop, int64_t timeout_ns) {
  sigset_t mask;
  if (loop->blocks_signals) {
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    sigorset(&mask, &mask, &loop->blocked);
  }
  atomic_store(&loop->mailbox.asleep, true);
  int error =
      ask_backend(loop, has_mail(loop) ? 0 : timeout_ns, loop->blocks_signals ? &mask : NULL);
  atomic_store_explicit(&loop->mailbox.asleep, false, memory_order_relaxed);
  return error;
}

static int rest(gyre_loop *loop, int64_t timeout_ns, bool spins) {
  if (loop->measures_idle)
    toggle_idle(loop);
  int error = spins ? spin(loop, timeout_ns) : sleep_in_backend(loop, timeout_ns);
  if (loop->measures_idle)
    toggle_idle(loop);
  gyre_update_time(loop);
  return error;
}

static int recover(gyre_loop *loop, int error) {
  fail_with(error, "the %s backend failed: %s", loop->backend_name, strerror(-error));
  return loop->chose_backend ? fall_back_to_epoll(loop, gyre_last_error()) : error;
}

/* Returns when there is something to do: 1 if the loop slept for it, else 0 or an error. */
COMPILED_TWICE int gather(gyre_loop *loop, bool mode_waits, bool observed) {
  bool may_wait = mode_waits && !must_not_wait(loop);
  bool looks_first = loop->measures_idle;
  bool spins = loop->busy_poll_ns > 0;
  bool slept = false;
  for (;;) {
    flush_work(loop);
    loop->redo_wait = false;
    int64_t timeout_ns = may_wait && !has_ready(loop) ? time_to_sleep(loop) : 0;
    if (observed)
      observe_wait(loop, timeout_ns, mode_waits);
    int error;
    if (timeout_ns == 0 || looks_first || has_mail(loop)) {
      error = look(loop);
      looks_first = false;
    } else {
      error = rest(loop, timeout_ns, spins);
      spins = false;
      slept = true;
    }
    if (observed)
      observe_wait_end(loop);
    if (UNLIKELY(error != 0) && (error = recover(loop, error)))
      return error;
    if (has_mail(loop))
      mailbox_collect(loop);
    if (loop->redo_wait)
      continue;
    if (timeout_ns == 0 || has_ready(loop) || (slept && time_to_next_timer(loop) == 0))
      return slept;
  }
}

COMPILED_TWICE void dispatch(gyre_loop *loop, gyre_source *source) {
  switch (source->kind) {
  case SOURCE_WATCHER:
    watcher_dispatch(loop, (gyre_watcher *)source);
    break;
  case SOURCE_ASYNC:
    run_asyncs(loop);
    break;
  case SOURCE_OP:
    op_dispatch(loop, (gyre_op *)source);
    break;
  default: {
    gyre_job *job = (gyre_job *)source;
    begin_async_round(loop);
    loop->unfinished--;
    source_deactivate(loop, source);
    job->callback(loop, job, source->value);
  }
  }
}

COMPILED_TWICE void run_batch(gyre_loop *loop, bool slept, bool observed) {
  for (gyre_link *link; (link = gyre_list_pop(&loop->dispatching));) {
    gyre_source *source = GYRE_CONTAINER_OF(link, gyre_source, link);
    if (source->kind == SOURCE_ASYNC && async_round_follows_jobs(loop)) {
      loop->counters.shared_events++;
      loop->counters.shared_events_waiting += !slept;
    }
    if (observed && source->kind == SOURCE_ASYNC)
      run_asyncs_observed(loop);
    else
      OBSERVE_CALL(observed, loop, source, dispatch(loop, source));
    loop->counters.events++;
    loop->counters.events_waiting += !slept;
  }
}

COMPILED_TWICE int poll_phase(gyre_loop *loop, bool may_wait, bool observed) {
  int error = 0;
  if (UNLIKELY(!backend_is_ours(loop)))
    error = attach_backend(loop);
  else if (UNLIKELY(loop->counters.backend_rebuilds >= REBUILDS_BEFORE_FALLBACK) &&
           loop->chose_backend && !loop->reads_ahead)
    error = fall_back_to_epoll(loop, "the loop keeps moving between threads");
  int slept = error ? error : gather(loop, may_wait, observed);
  if (slept < 0)
    return slept;
  /* Where no callback can run before the timers do, nobody sees the time in between. */
  if (!slept && (has_ready(loop) || !gyre_list_empty(&loop->check) ||
                 !gyre_list_empty(&loop->pending) || !gyre_list_empty(&loop->closing)))
    gyre_update_time(loop);
  gyre_list_splice(&loop->dispatching, &loop->ready);
  if (UNLIKELY(loop->backend->type->arrange != NULL))
    arrange_batch(loop, may_wait);
  else
    loop->released_ops = false;
  gyre_list_splice(&loop->dispatching, &loop->ready_last);
  run_batch(loop, slept, observed);
  return 0;
}

int run_poll(gyre_loop *loop, bool may_wait) {
  return poll_phase(loop, may_wait, false);
}

int run_poll_observed(gyre_loop *loop, bool may_wait) {
  return poll_phase(loop, may_wait, true);
}

/* Once an fd was released, every finished operation precedes the close phase's tasks. */
void run_released_ops(gyre_loop *loop) {
  loop->released_ops = false;
  GYRE_LIST_EACH (link, &loop->ready) {
    if (GYRE_CONTAINER_OF(link, gyre_source, link)->kind == SOURCE_OP) {
      gyre_list_remove(link);
      gyre_list_append(&loop->dispatching, link);
    }
  }
  run_batch(loop, false, is_observed(loop));
}
