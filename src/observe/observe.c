/* The hooks: each adds to the counters, and to the trace if there is one. */
#include "observer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TRACE_LIMIT_DEFAULT_MB = 256, FIRST_WORKER_TRACK = 1000000 };

int gyre_measure_time(gyre_loop *loop) {
  static atomic_uint loops;
  if (loop->observe.observer)
    return 0;
  struct observer *observer = allocate_zeroed(sizeof *observer);
  if (!observer)
    return -ENOMEM;
  observer->loop = loop;
  observer->start_ns = real_time_of(loop, loop->time.now_ns);
  observer->track.id = ++loops;
  snprintf(observer->track.name, sizeof observer->track.name, "loop %u on %s", observer->track.id,
           loop->backend.name);
  loop->observe.observer = observer;
  return 0;
}

const char *gyre_slowest_callback(const gyre_loop *loop) {
  return loop->observe.observer ? loop->observe.observer->slowest : "";
}

void gyre_loop_set_describer(gyre_loop *loop, gyre_describer describer) {
  loop->observe.describer = describer;
}

int observe_open(gyre_loop *loop) {
  int64_t limit_mb = settings_get(&loop->settings, "trace_limit_mb", TRACE_LIMIT_DEFAULT_MB);
  int64_t slow_ms = settings_get(&loop->settings, "trace_slow_ms", 0);
  bool traces = trace_file_open((uint64_t)limit_mb << 20, slow_ms > 0);
  bool prints = stats_are_wanted();
  if (!traces && !prints)
    return 0;
  if (gyre_measure_time(loop) != 0)
    return fail_with(-ENOMEM, "no memory to observe a loop");
  if (traces && slow_ms > 0 && !recorder_open(loop->observe.observer, slow_ms * NS_PER_MS))
    return fail_with(-ENOMEM, "no memory to record a loop");
  loop->observe.observer->traces = traces && slow_ms == 0;
  loop->observe.observer->prints = prints;
  return prints ? stats_enlist(loop->observe.observer) : 0;
}

void observe_close(gyre_loop *loop) {
  if (loop->observe.observer && loop->observe.observer->recorder)
    recorder_close(loop->observe.observer->recorder);
  if (loop->observe.observer && loop->observe.observer->prints)
    stats_print_and_delist(loop->observe.observer);
  live_detach(&loop->observe.live);
  gyre_free(loop->observe.observer);
}

static bool traces(const struct observer *observer) {
  return observer->traces && trace_file_serial() != 0;
}

static bool raise_to(uint64_t *largest, uint64_t value) {
  bool is_larger = value > *largest;
  if (is_larger)
    *largest = value;
  return is_larger;
}

static void write_plain(struct track *track, char type, const char *category, const char *name,
                        uint64_t time_ns) {
  struct event event;
  event_start(&event, track, type, category, name, time_ns);
  event_write(&event);
}

/* The trace is flushed wherever the loop gives up control: to a callback, a wait or its caller. */
void observe_run_end(gyre_loop *loop) {
  if (loop->observe.observer->recorder)
    record_run_end(loop->observe.observer->recorder);
  if (traces(loop->observe.observer))
    trace_file_flush();
}

void observe_run_abandoned(gyre_loop *loop) {
  if (loop->observe.observer->recorder)
    record_run_abandoned(loop->observe.observer->recorder);
}

/* ---- Phases and waits ---- */

uint64_t observe_phase(gyre_loop *loop, gyre_phase phase) {
  struct observer *observer = loop->observe.observer;
  uint64_t now_ns = real_clock_ns();
  observer->phase = phase;
  observer->phase_start_ns = now_ns;
  observer->events_before = loop->counters.events;
  observer->timeout_reason = NULL;
  if (observer->recorder)
    record_phase(observer->recorder, phase, now_ns);
  if (traces(observer))
    write_plain(&observer->track, 'B', "phase", phase_name(phase), now_ns);
  return now_ns;
}

void observe_phase_end(gyre_loop *loop, gyre_phase phase, uint64_t start_ns) {
  struct observer *observer = loop->observe.observer;
  gyre_counters *counters = &loop->counters;
  uint64_t now_ns = real_clock_ns();
  uint64_t batch = phase == GYRE_PHASE_POLL ? counters->events - observer->events_before : 0;
  counters->phase_ns[phase] += now_ns - start_ns;
  observer->phase_start_ns = 0;
  counters->batches += batch > 0;
  counters->batched_events += batch;
  raise_to(&counters->largest_batch, batch);
  if (observer->recorder)
    record_phase_end(observer->recorder, start_ns, now_ns, batch);
  if (!traces(observer))
    return;
  struct event event;
  event_start(&event, &observer->track, 'E', "phase", phase_name(phase), now_ns);
  if (phase == GYRE_PHASE_POLL && observer->timeout_reason) {
    event_add_timeout(&event, observer->timeout_ns, observer->timeout_reason);
    event_add_number(&event, "events", (int64_t)batch);
  }
  event_write(&event);
}

void observe_wait(gyre_loop *loop, int64_t timeout_ns, bool may_wait) {
  struct observer *observer = loop->observe.observer;
  observer->wait_start_ns = real_clock_ns();
  if (observer->recorder)
    record_wait(observer->recorder, observer->wait_start_ns, timeout_ns,
                timeout_reason(loop, timeout_ns, may_wait));
  if (!traces(observer))
    return;
  const char *reason = timeout_reason(loop, timeout_ns, may_wait);
  if (!observer->timeout_reason) {
    observer->timeout_ns = timeout_ns;
    observer->timeout_reason = reason;
  }
  struct event event;
  event_start(&event, &observer->track, 'B', "wait", "wait", observer->wait_start_ns);
  event_add_timeout(&event, timeout_ns, reason);
  event_write(&event);
  if (timeout_ns != 0)
    trace_file_flush();
}

void observe_wait_end(gyre_loop *loop) {
  struct observer *observer = loop->observe.observer;
  uint64_t now_ns = real_clock_ns();
  loop->counters.wait_ns += now_ns - observer->wait_start_ns;
  if (observer->recorder)
    record_wait_end(observer->recorder, observer->wait_start_ns, now_ns);
  observer->wait_start_ns = 0;
  if (traces(observer))
    write_plain(&observer->track, 'E', "wait", "wait", now_ns);
}

/* ---- Operations and callbacks ---- */

static void start_operation_event(struct event *event, struct observer *observer, char type,
                                  const void *id, const char *name) {
  event_start(event, &observer->track, type, "operation", name, real_clock_ns());
  event_identify(event, id);
}

static void trace_submission(struct observer *observer, const void *id,
                             const gyre_description *description) {
  if (observer->recorder) {
    record_submission(observer->recorder, id, description);
    return;
  }
  struct event event;
  start_operation_event(&event, observer, 'b', id, description->name);
  if (description->fd >= 0)
    event_add_number(&event, "fd", description->fd);
  if (description->path)
    event_add_text(&event, "path", description->path);
  event_write(&event);
  trace_file_flush();
}

static void trace_completion(struct observer *observer, const void *id, const char *name,
                             int64_t result) {
  struct event event;
  start_operation_event(&event, observer, 'e', id, name);
  event_add_number(&event, "result", result);
  event_write(&event);
}

void observe_submission(gyre_loop *loop, const gyre_source *source) {
  if (!loop->observe.observer->recorder && !traces(loop->observe.observer))
    return;
  gyre_description description;
  describe_source(loop, source, &description);
  trace_submission(loop->observe.observer, source, &description);
}

bool gyre_loop_traced(const gyre_loop *loop) {
  return loop->observe.observer &&
         (loop->observe.observer->traces || loop->observe.observer->recorder);
}

void gyre_trace_begin(gyre_loop *loop, const void *id, const char *name, int fd) {
  if (loop->observe.observer &&
      (loop->observe.observer->recorder || traces(loop->observe.observer)))
    trace_submission(loop->observe.observer, id, &(gyre_description){.name = name, .fd = fd});
}

void gyre_trace_end(gyre_loop *loop, const void *id, const char *name, int64_t result) {
  if (loop->observe.observer && loop->observe.observer->recorder)
    record_completion(loop->observe.observer->recorder, id, name, result);
  if (!loop->observe.observer || !traces(loop->observe.observer))
    return;
  trace_completion(loop->observe.observer, id, name, result);
  trace_file_flush();
}

static uint64_t count_lateness(gyre_loop *loop, const gyre_timer *timer) {
  /* A deadline of 0 means "at once", and not "when the machine started". */
  uint64_t deadline_ns = real_time_of(loop, timer->deadline_ns);
  raise_to(&deadline_ns, loop->observe.observer->start_ns);
  uint64_t late_ns = real_clock_ns() - deadline_ns;
  loop->counters.timers_fired++;
  loop->counters.timer_late_ns += late_ns;
  raise_to(&loop->counters.timer_late_max_ns, late_ns);
  return late_ns;
}

static void trace_call(struct observer *observer, const gyre_source *source,
                       const gyre_description *description, uint64_t late_ns) {
  const char *function = symbol_name(observer, description->function);
  if (ends_with_callback(source))
    trace_completion(observer, source, description->name, description->result);
  struct event event;
  event_start(&event, &observer->track, 'B', "callback", description->name, real_clock_ns());
  if (description->function)
    event_add_text(&event, "function", function);
  if (description->fd >= 0)
    event_add_number(&event, "fd", description->fd);
  if (source->kind == SOURCE_TIMER)
    event_add_ms(&event, "late_ms", late_ns);
  event_write(&event);
  trace_file_flush();
}

void observe_call(gyre_loop *loop, const gyre_source *source, struct call *call) {
  uint64_t late_ns =
      source->kind == SOURCE_TIMER ? count_lateness(loop, (const gyre_timer *)source) : 0;
  describe_source(loop, source, &call->description);
  loop->counters.callbacks++;
  if (traces(loop->observe.observer))
    trace_call(loop->observe.observer, source, &call->description, late_ns);
  call->start_ns = real_clock_ns();
  if (loop->observe.observer->recorder)
    record_call(loop->observe.observer->recorder, source, call, late_ns);
  loop->observe.observer->call = *call;
  loop->observe.observer->caller = pthread_self();
}

void count_call(struct observer *observer, const struct call *call, uint64_t end_ns) {
  const gyre_description *description = &call->description;
  if (raise_to(&observer->loop->counters.slowest_callback_ns, end_ns - call->start_ns))
    snprintf(observer->slowest, sizeof observer->slowest, "%.64s in %s%s%s", description->name,
             phase_name(observer->phase), description->function ? ": " : "",
             symbol_name(observer, description->function));
  observer->call.start_ns = 0;
}

void observe_call_end(gyre_loop *loop, const struct call *call) {
  uint64_t now_ns = real_clock_ns();
  count_call(loop->observe.observer, call, now_ns);
  if (loop->observe.observer->recorder)
    record_call_end(loop->observe.observer->recorder, call->start_ns, now_ns);
  if (traces(loop->observe.observer))
    write_plain(&loop->observe.observer->track, 'E', "callback", call->description.name, now_ns);
}

/* ---- The pool ---- */

/* A queued job has no status yet, so `source.value` holds the low bits of the time. */
static uint32_t clock_us(void) {
  return (uint32_t)(real_clock_ns() / NS_PER_US);
}

void observe_job_queued(gyre_job *job) {
  job->source.value = (int32_t)clock_us();
}

uint64_t observe_job_wait_ns(const gyre_job *job) {
  return (uint64_t)(clock_us() - (uint32_t)job->source.value) * NS_PER_US;
}

static uint64_t count_pool_wait(struct observer *observer, gyre_job *job) {
  uint64_t wait_ns = observe_job_wait_ns(job);
  job->source.value = 0;
  observer->pool_jobs++;
  observer->pool_wait_ns += wait_ns;
  uint_fast64_t longest_ns = observer->pool_wait_max_ns;
  while (wait_ns > longest_ns &&
         !atomic_compare_exchange_weak(&observer->pool_wait_max_ns, &longest_ns, wait_ns))
    continue;
  return wait_ns;
}

static struct track *worker_track(void) {
  static atomic_uint workers;
  static _Thread_local struct track track;
  if (track.id == 0) {
    track.id = FIRST_WORKER_TRACK + ++workers;
    snprintf(track.name, sizeof track.name, "worker %u", track.id - FIRST_WORKER_TRACK);
  }
  return &track;
}

void observe_job_run(gyre_job *job) {
  struct observer *observer = job->loop->observe.observer;
  uint64_t wait_ns = count_pool_wait(observer, job);
  if (observer->recorder) {
    record_job_run(job, worker_track(), wait_ns);
    return;
  }
  if (!traces(observer)) {
    job->run(job);
    return;
  }
  gyre_description description;
  describe_job(job, &description);
  struct event event;
  event_start(&event, worker_track(), 'B', "work", description.name, real_clock_ns());
  event_add_ms(&event, "queued_ms", wait_ns);
  event_write(&event);
  trace_file_flush();
  job->run(job);
  write_plain(worker_track(), 'E', "work", description.name, real_clock_ns());
  trace_file_flush();
}
