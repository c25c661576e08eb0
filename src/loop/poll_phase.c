/*
 * The poll phase: flush, wait, then dispatch.
 *
 * The batch is fixed before its first callback runs. Whatever becomes ready during the callbacks
 * waits for the next turn, so no flood can keep the loop from its timers.
 */
#include "state.h"

/* A loop that hops between threads would rebuild its ring for ever. */
enum { REBUILDS_BEFORE_FALLBACK = 4 };
enum { SILENT_LOOKS_MAX = 16 };

static bool has_unflushed(const gyre_loop *loop) {
  return loop->fds.first_dirty >= 0 || !gyre_list_empty(&loop->ops.files_queued);
}

bool has_poll_work(const gyre_loop *loop) {
  return has_ready(loop) || has_unflushed(loop) || !gyre_list_empty(&loop->sockets.unread) ||
         (is_simulated(loop) && loop->thread.pooled > 0 && held_jobs_next_ns() != UINT64_MAX);
}

void flush_work(gyre_loop *loop) {
  flush_output(loop);
  if (!gyre_list_empty(&loop->ops.files_queued))
    files_flush(loop);
  if (loop->fds.first_dirty >= 0)
    fds_flush(loop);
  if (loop->sockets.pool)
    read_ahead_report(loop);
}

static int64_t time_until(const gyre_loop *loop, uint64_t deadline_ns) {
  uint64_t now_ns = __atomic_load_n(&loop->time.now_ns, __ATOMIC_RELAXED);
  uint64_t left_ns = deadline_ns > now_ns ? deadline_ns - now_ns : 0;
  return (int64_t)(left_ns < LONGEST_WAIT_NS ? left_ns : LONGEST_WAIT_NS);
}

/* Nothing would wake the loop for what a flush leaves: an fd that could not be watched, or bytes
 * that a socket refused. */
static int64_t until_retry(const gyre_loop *loop, int64_t timeout_ns) {
  bool retries = loop->fds.first_dirty >= 0 || loop->sockets.held_count > 0;
  return UNLIKELY(retries) && (uint64_t)timeout_ns > RETRY_NS ? RETRY_NS : timeout_ns;
}

/* It follows no pointer, so that a waiting thread may call it. What changes under that thread shows
 * on the fd that it waits for. */
int64_t gyre_timeout_ns(gyre_loop *loop) {
  if (is_simulated(loop))
    loop->run.simulated.is_embedded = true;
  if (must_not_wait(loop) || has_poll_work(loop) ||
      may_have_skipped_work(loop, __builtin_frame_address(0)))
    return 0;
  const struct wheel *wheel = &loop->time.wheel;
  return until_retry(loop, wheel_empty(wheel) ? -1 : time_until(loop, wheel_next_ns(wheel)));
}

/* The wheel's bound may belong to a stopped timer. A wait that ends there simply goes on. */
static int64_t time_to_next_timer(gyre_loop *loop) {
  struct wheel *wheel = &loop->time.wheel;
  if (!gyre_list_empty(&wheel->due)) /* an abandoned run has left them */
    return 0;
  if (wheel_empty(wheel))
    return -1;
  uint64_t bound_ns = wheel_next_ns(wheel);
  return time_until(loop, bound_ns > loop->time.now_ns ? bound_ns : wheel_earliest_ns(wheel));
}

static bool has_mail(const gyre_loop *loop) {
  return atomic_load(&loop->thread.mailbox.has_mail);
}

/* Listeners are in the side set, and its events go before the others of the same wait: one epoll
 * set would report a connection to its listener before it reports it to a client in this loop. */
static int ask_side(gyre_loop *loop, gyre_link *earlier) {
  gyre_link others;
  gyre_list_init(&others);
  while (earlier->next != &loop->ready)
    gyre_list_append(&others, gyre_list_pop(earlier));
  loop->fds.side_ready = false;
  loop->fds.silent_looks = 0;
  int error = loop->fds.side->type->wait(loop->fds.side, 0, NULL);
  gyre_list_splice(&loop->ready, &others);
  return error;
}

/* Whether the side set has all that the loop waits for. The wake-up fd joins it once that is all
 * that the backend has left. */
static bool side_has_everything(gyre_loop *loop) {
  const gyre_backend_type *type = loop->backend.main->type;
  gyre_watcher *wake = &loop->run.wake_watcher;
  if (loop->fds.side_count == 0 || loop->fds.armed_count > loop->fds.side_count + 1 ||
      has_requests_in_flight(loop) || type->version < 2 || !type->may_be_bypassed)
    return false;
  if (!(wake->events & GYRE_UNPINNED)) {
    gyre_watcher_start(loop, wake, wake->fd, wake->events | GYRE_UNPINNED, NULL);
    fds_flush(loop);
  }
  return loop->fds.armed_count == loop->fds.side_count && loop->fds.entries[wake->fd].armed;
}

/* The backend declines to watch the side set, so a wait in one would miss the other's events. */
static int ask_in_turns(gyre_loop *loop, int64_t timeout_ns, const sigset_t *mask) {
  if (loop->fds.armed_count == loop->fds.side_count && !has_requests_in_flight(loop))
    return loop->fds.side->type->wait(loop->fds.side, timeout_ns, mask);
  gyre_link *earlier = loop->ready.prev;
  int error = loop->backend.main->type->wait(
      loop->backend.main, (uint64_t)timeout_ns > NS_PER_MS ? NS_PER_MS : timeout_ns, mask);
  return error ? error : ask_side(loop, earlier);
}

/* Waiting in the side set itself saves a syscall. But a ring that watches the set shows without any
 * that it is still silent. */
static int ask_backend(gyre_loop *loop, int64_t timeout_ns, const sigset_t *mask) {
  gyre_link *earlier = loop->ready.prev;
  if ((timeout_ns != 0 || loop->fds.silent_looks < SILENT_LOOKS_MAX) && side_has_everything(loop)) {
    int error = loop->fds.side->type->wait(loop->fds.side, has_ready(loop) ? 0 : timeout_ns, mask);
    bool was_silent = timeout_ns == 0 && loop->ready.prev == earlier;
    loop->fds.silent_looks = was_silent ? loop->fds.silent_looks + 1 : 0;
    return error;
  }
  if (UNLIKELY(loop->fds.side_count > 0 && !loop->fds.side_watched) && fds_watch_side(loop) != 0)
    return ask_in_turns(loop, timeout_ns, mask);
  int error = loop->backend.main->type->wait(loop->backend.main, timeout_ns, mask);
  return loop->fds.side_ready && !error ? ask_side(loop, earlier) : error;
}

int look_at_backend(gyre_loop *loop) {
  /* The wake-up fd is always armed, but the mailbox can be read without it. */
  bool nothing_to_ask =
      loop->fds.armed_count <= 1 && !has_requests_in_flight(loop) && loop->embed.fd < 0;
  return nothing_to_ask ? 0 : ask_backend(loop, 0, NULL);
}

static int spin(gyre_loop *loop, int64_t timeout_ns) {
  uint64_t span_ns =
      (uint64_t)timeout_ns < loop->run.busy_poll_ns ? (uint64_t)timeout_ns : loop->run.busy_poll_ns;
  uint64_t end_ns = real_clock_ns() + span_ns;
  int error = 0;
  while (!error && !has_poll_work(loop) && !has_mail(loop) && real_clock_ns() < end_ns)
    error = look_at_backend(loop);
  return error;
}

int sleep_in_backend(gyre_loop *loop, int64_t timeout_ns) {
  sigset_t mask;
  if (loop->run.blocks_signals) {
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    sigorset(&mask, &mask, &loop->run.blocked);
  }
  atomic_store(&loop->thread.mailbox.asleep, true);
  int error =
      ask_backend(loop, has_mail(loop) ? 0 : timeout_ns, loop->run.blocks_signals ? &mask : NULL);
  atomic_store_explicit(&loop->thread.mailbox.asleep, false, memory_order_relaxed);
  return error;
}

static int rest(gyre_loop *loop, int64_t timeout_ns, bool spins) {
  uint64_t began_ns = real_clock_ns();
  live_switch(&loop->observe.live, WATCH_WAITING, began_ns);
  if (loop->observe.measures_idle)
    observe_toggle_idle(loop);
  int error = spins ? spin(loop, timeout_ns) : sleep_in_backend(loop, timeout_ns);
  if (loop->observe.measures_idle)
    observe_toggle_idle(loop);
  live_switch(&loop->observe.live, WATCH_RUNNING, update_time(loop));
  uint64_t ended_ns = real_time_of(loop, loop->time.now_ns);
  if (ended_ns > began_ns)
    loop->time.waited_ns += ended_ns - began_ns;
  return error;
}

/* Returns when there is something to do: 1 if the loop slept for it, else 0 or an error. */
COMPILED_TWICE int gather(gyre_loop *loop, bool mode_waits, bool observed) {
  bool may_wait = mode_waits && !must_not_wait(loop);
  bool looks_first = loop->observe.measures_idle;
  bool spins = loop->run.busy_poll_ns > 0;
  bool slept = false;
  for (;;) {
    do { /* a request that ends during the flush may leave its fd without a watch */
      loop->backend.redo_wait = false;
      flush_work(loop);
    } while (UNLIKELY(loop->backend.redo_wait));
    if (UNLIKELY(loop->thread.hand_off.is_open))
      hand_off_yield(loop);
    int64_t timeout_ns =
        may_wait && !has_ready(loop) ? until_retry(loop, time_to_next_timer(loop)) : 0;
    if (observed)
      observe_wait(loop, timeout_ns, mode_waits);
    int error;
    if (timeout_ns == 0 || looks_first || has_mail(loop)) {
      error = look_at_backend(loop);
      looks_first &= loop->backend.redo_wait; /* what was declined has not been looked at */
    } else {
      error = rest(loop, timeout_ns, spins);
      spins = false;
      slept = true;
    }
    if (observed)
      observe_wait_end(loop);
    if (UNLIKELY(error != 0) && (error = recover_backend(loop, error)))
      return error;
    if (!gyre_list_empty(&loop->sockets.unread))
      read_ahead_report(loop);
    if (UNLIKELY(loop->thread.hand_off.is_open))
      hand_off_settle(loop, !slept && has_ready(loop));
    if (has_mail(loop))
      asyncs_collect(loop);
    if (loop->backend.redo_wait)
      continue;
    if (timeout_ns == 0 || has_ready(loop) || (slept && time_to_next_timer(loop) == 0))
      return slept;
  }
}

COMPILED_TWICE void dispatch(gyre_loop *loop, gyre_source *source) {
  switch ((enum source_kind)source->kind) {
  case SOURCE_WATCHER:
    watcher_dispatch(loop, (gyre_watcher *)source);
    break;
  case SOURCE_ASYNC:
    run_asyncs(loop);
    break;
  case SOURCE_OP:
    op_dispatch(loop, (gyre_op *)source);
    break;
  case SOURCE_JOB:
    job_dispatch(loop, (gyre_job *)source);
    break;
  case SOURCE_TIMER:
  case SOURCE_HOOK:
    assert(!"timers and hooks are never on the ready queue");
  }
}

COMPILED_TWICE void run_batch(gyre_loop *loop, bool slept, bool observed) {
  for (gyre_link *link; (link = next_to_call(loop, &loop->dispatching));) {
    gyre_source *source = GYRE_CONTAINER_OF(link, gyre_source, link);
    bool is_job = source->kind == SOURCE_JOB;
    if (source->kind == SOURCE_OP && !ends_with_callback(source) &&
        !multishot_take(loop, (gyre_op *)source))
      continue;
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
    if (is_job && !loop->run.destroys_loop && async_round_is_owed(loop))
      (observed ? run_asyncs_observed : run_asyncs)(loop);
  }
}

COMPILED_TWICE int poll_phase(gyre_loop *loop, bool may_wait, bool observed) {
  if (UNLIKELY(loop->run.destroys_loop))
    return 0;
  int error = 0;
  if (UNLIKELY(!has_own_backend(loop)))
    error = attach_backend(loop);
  else if (UNLIKELY(loop->counters.backend_rebuilds >= REBUILDS_BEFORE_FALLBACK) &&
           loop->backend.may_fall_back && loop->ops.files_in_flight_count == 0)
    fall_back_to_epoll(loop, "the loop keeps moving between threads");
  int slept = error                ? error
              : is_simulated(loop) ? simulated_gather(loop, may_wait)
                                   : gather(loop, may_wait, observed);
  if (slept < 0)
    return slept;
  /* Where no callback can run before the timers do, nobody sees the time in between. */
  bool skips_clock = !slept && !has_ready(loop) && gyre_list_empty(&loop->run.check) &&
                     gyre_list_empty(&loop->run.pending) && gyre_list_empty(&loop->run.closing);
  if (!slept && !skips_clock)
    live_next_turn(&loop->observe.live, update_time(loop));
  gyre_list_splice(&loop->dispatching, &loop->ready);
  if (UNLIKELY(loop->backend.main->type->arrange != NULL) || is_simulated(loop))
    arrange_batch(loop, may_wait);
  else
    loop->ops.released = false;
  gyre_list_splice(&loop->dispatching, &loop->ready_last);
  run_batch(loop, slept, observed);
  flush_output(loop);
  return skips_clock ? POLL_READ_NO_CLOCK : 0;
}

int run_poll(gyre_loop *loop, bool may_wait) {
  return poll_phase(loop, may_wait, false);
}

int run_poll_observed(gyre_loop *loop, bool may_wait) {
  return poll_phase(loop, may_wait, true);
}

/* Once an fd was released, every finished operation precedes the close phase's tasks. */
void run_released_ops(gyre_loop *loop) {
  loop->ops.released = false;
  GYRE_LIST_EACH (link, &loop->ready) {
    const gyre_source *source = GYRE_CONTAINER_OF(link, gyre_source, link);
    if (source->kind == SOURCE_OP && ends_with_callback(source)) {
      gyre_list_remove(link);
      gyre_list_append(&loop->dispatching, link);
    }
  }
  run_batch(loop, false, is_observed(loop));
}
