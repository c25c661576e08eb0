/* The flight recorder of one loop: it follows the turns, and decides which are kept. */
#include "recorder.h"

enum { TURNS_BEFORE = 16, TURNS_AFTER = 16, TURNS_REMEMBERED = 32 };
enum { EXIT_WAITS_NS = 500 * NS_PER_MS };

struct recorder {
  /* The loop's thread has it while it records. An exit, on whichever thread, takes it for good. */
  atomic_bool is_taken;
  struct process_hook hook;
  uint64_t epoch; /* of the process whose past it holds */
  uint64_t slow_ns;
  struct track track;

  /* The turn under way, or the next. */
  uint64_t turn;
  bool is_in_turn;
  pthread_t thread;
  uint64_t start_ns, slept_ns;
  uint64_t first_unwritten;
  uint64_t first_spans[TURNS_REMEMBERED]; /* of it and of the turns before */

  /* What the file has, or will never have. */
  uint64_t next_turn_to_write, next_span_to_write, written_until_ns;
  unsigned turns_owed; /* after a slow one */
  bool needs_flush;

  struct symbol symbols[SYMBOLS_CACHED];
  struct spans spans;
  struct operations operations;
};

static bool take(struct recorder *recorder) {
  return !atomic_exchange_explicit(&recorder->is_taken, true, memory_order_acquire);
}

static void release(struct recorder *recorder) {
  atomic_store_explicit(&recorder->is_taken, false, memory_order_release);
}

/* ---- Writing ---- */

static void write_mark(struct recorder *recorder, struct event *begin, const char *name,
                       uint64_t end_ns) {
  if (!trace_file_has_room())
    return;
  event_write(begin);
  struct event end;
  event_start(&end, &recorder->track, 'e', "recorder", name, end_ns);
  event_identify(&end, recorder);
  event_write(&end);
}

static void mark_gap(struct recorder *recorder, uint64_t turns, uint64_t end_ns) {
  struct event event;
  event_start(&event, &recorder->track, 'b', "recorder", "gap", recorder->written_until_ns);
  event_identify(&event, recorder);
  event_add_number(&event, "turns", (int64_t)turns);
  write_mark(recorder, &event, "gap", end_ns);
}

static uint64_t busy_ns(const struct recorder *recorder, uint64_t now_ns) {
  return now_ns - recorder->start_ns - recorder->slept_ns;
}

static void mark_slow_turn(struct recorder *recorder, uint64_t end_ns) {
  struct event event;
  event_start(&event, &recorder->track, 'b', "recorder", "slow turn", recorder->start_ns);
  event_identify(&event, recorder);
  event_add_ms(&event, "busy_ms", busy_ns(recorder, end_ns));
  event_add_number(&event, "loop", recorder->track.id);
  write_mark(recorder, &event, "slow turn", end_ns);
}

static uint64_t first_span_of(const struct recorder *recorder, uint64_t turn) {
  return recorder->first_spans[turn % TURNS_REMEMBERED];
}

static uint64_t oldest_turn_to_write(const struct recorder *recorder) {
  uint64_t turn = recorder->next_turn_to_write;
  if (turn + TURNS_BEFORE < recorder->turn)
    turn = recorder->turn - TURNS_BEFORE;
  while (turn < recorder->turn &&
         !spans_still_hold(&recorder->spans, first_span_of(recorder, turn)))
    turn++;
  return turn;
}

/* Writes the turns before this one that the file lacks, and this one up to the span `end`. */
static void keep(struct recorder *recorder, uint64_t end, uint64_t now_ns) {
  uint64_t turn = oldest_turn_to_write(recorder);
  uint64_t first = recorder->next_span_to_write, from_ns = recorder->written_until_ns;
  if (turn > recorder->next_turn_to_write) {
    first = first_span_of(recorder, turn);
    from_ns = span_at(&recorder->spans, first)->start_ns;
    mark_gap(recorder, turn - recorder->next_turn_to_write, from_ns);
  }
  write_spans(&recorder->spans, first, end, &recorder->track, recorder->symbols);
  keep_intervals(&recorder->operations, &recorder->track, from_ns, now_ns);
  recorder->next_turn_to_write = recorder->turn;
  recorder->next_span_to_write = recorder->first_unwritten = end;
  recorder->written_until_ns = now_ns;
  recorder->needs_flush = true;
}

static void flush(struct recorder *recorder) {
  if (!recorder->needs_flush)
    return;
  recorder->needs_flush = false;
  if (trace_file_has_room())
    trace_file_flush();
  else
    trace_file_end();
}

/* ---- Turns ---- */

/* A forked child leaves the past to its parent, the turn that forked included. */
static bool is_inherited(const struct recorder *recorder) {
  return recorder->epoch != fork_epoch();
}

static void at_process_event(struct process_hook *hook, enum process_event event);

static void start_afresh(struct recorder *recorder, uint64_t now_ns) {
  recorder->epoch = fork_epoch();
  recorder->next_turn_to_write = recorder->turn;
  recorder->next_span_to_write = recorder->spans.next;
  recorder->written_until_ns = now_ns;
  recorder->turns_owed = 0;
  recorder->needs_flush = false;
  operations_reset(&recorder->operations);
  process_hook_add(&recorder->hook, at_process_event);
}

static void begin_turn(struct recorder *recorder, uint64_t now_ns) {
  if (is_inherited(recorder))
    start_afresh(recorder, now_ns);
  recorder->is_in_turn = true;
  recorder->thread = pthread_self();
  recorder->start_ns = now_ns;
  recorder->slept_ns = 0;
  recorder->first_unwritten = recorder->spans.next;
  recorder->first_spans[recorder->turn % TURNS_REMEMBERED] = recorder->spans.next;
}

static struct span *innermost(struct recorder *recorder) {
  return span_at(&recorder->spans, recorder->spans.open[recorder->spans.depth - 1]);
}

static struct span *end_span(struct recorder *recorder, uint64_t now_ns) {
  struct span *span = innermost(recorder);
  recorder->spans.depth--;
  span->end_ns = now_ns;
  if (span->kind == SPAN_WAIT && span->timeout_ns != 0)
    recorder->slept_ns += now_ns - span->start_ns;
  return span;
}

static void end_turn(struct recorder *recorder, uint64_t now_ns) {
  while (recorder->spans.depth > 0)
    end_span(recorder, now_ns)->is_unfinished = true;
  bool is_slow = busy_ns(recorder, now_ns) >= recorder->slow_ns;
  if ((is_slow || recorder->turns_owed > 0) && !is_inherited(recorder)) {
    keep(recorder, recorder->spans.next, now_ns);
    if (is_slow)
      mark_slow_turn(recorder, now_ns);
    recorder->turns_owed = is_slow ? TURNS_AFTER : recorder->turns_owed - 1;
    recorder->next_turn_to_write++;
  }
  flush(recorder);
  recorder->turn++;
  recorder->is_in_turn = false;
}

/* Nobody saw when an exception or a longjmp left the run, so it ends with its last record. */
static void end_abandoned_turn(struct recorder *recorder) {
  if (!recorder->is_in_turn)
    return;
  uint64_t last_ns = recorder->start_ns;
  for (uint64_t position = recorder->first_unwritten; position < recorder->spans.next; position++) {
    const struct span *span = span_at(&recorder->spans, position);
    uint64_t time_ns = span->end_ns ? span->end_ns : span->start_ns;
    last_ns = time_ns > last_ns ? time_ns : last_ns;
  }
  end_turn(recorder, last_ns);
}

/* ---- Spans ---- */

/* NULL if runs are nested too deeply to follow. */
static inline struct span *begin_span(struct recorder *recorder, enum span_kind kind,
                                      uint64_t now_ns) {
  struct spans *spans = &recorder->spans;
  if (UNLIKELY(spans->depth == SPAN_DEPTH_MAX))
    return NULL;
  if (UNLIKELY(spans->next - recorder->first_unwritten >= SPANS_PER_TURN))
    thin_spans(spans, recorder->first_unwritten);
  struct span *span = span_at(spans, spans->next);
  span->start_ns = now_ns;
  span->end_ns = 0;
  span->kind = (uint8_t)kind;
  span->depth = (uint8_t)spans->depth;
  span->is_unfinished = false;
  spans->open[spans->depth++] = spans->next++;
  return span;
}

/* Also ends those inside it, which a longjmp has left. NULL if it was never recorded. */
static inline struct span *end_span_begun_at(struct recorder *recorder, enum span_kind kind,
                                             uint64_t start_ns, uint64_t now_ns) {
  struct spans *spans = &recorder->spans;
  for (unsigned depth = spans->depth; depth > 0; depth--) {
    const struct span *span = span_at(spans, spans->open[depth - 1]);
    if (span->start_ns == start_ns && span->kind == kind) {
      while (UNLIKELY(spans->depth > depth))
        end_span(recorder, now_ns)->is_unfinished = true;
      return end_span(recorder, now_ns);
    }
  }
  return NULL;
}

void record_phase(struct recorder *recorder, gyre_phase phase, uint64_t now_ns) {
  if (!take(recorder))
    return;
  if (recorder->spans.depth > 0 && !pthread_equal(recorder->thread, pthread_self()))
    end_abandoned_turn(recorder);
  if (!recorder->is_in_turn)
    begin_turn(recorder, now_ns);
  struct span *span = begin_span(recorder, SPAN_PHASE, now_ns);
  if (span) {
    span->phase = (uint8_t)phase;
    span->reason = NULL;
    span->omitted = span->omitted_ns = 0;
  }
  release(recorder);
}

void record_phase_end(struct recorder *recorder, uint64_t start_ns, uint64_t now_ns,
                      uint64_t events) {
  if (!take(recorder))
    return;
  struct span *span = end_span_begun_at(recorder, SPAN_PHASE, start_ns, now_ns);
  if (span) {
    span->events = events;
    if (span->depth == 0 && span->phase == GYRE_PHASE_TIMERS)
      end_turn(recorder, now_ns);
  }
  release(recorder);
}

/* The sleep may last for hours, so the phases that have made the turn slow are written first. */
static void prepare_to_sleep(struct recorder *recorder, uint64_t now_ns) {
  uint64_t poll = recorder->spans.open[0];
  if (busy_ns(recorder, now_ns) >= recorder->slow_ns && poll > recorder->first_unwritten &&
      !is_inherited(recorder))
    keep(recorder, poll, now_ns);
  flush(recorder);
}

void record_wait(struct recorder *recorder, uint64_t now_ns, int64_t timeout_ns,
                 const char *reason) {
  if (!take(recorder))
    return;
  struct span *span = recorder->spans.depth > 0 ? innermost(recorder) : NULL;
  if (span && span->kind == SPAN_PHASE && !span->reason) {
    span->timeout_ns = timeout_ns;
    span->reason = reason;
  }
  if (span && (span = begin_span(recorder, SPAN_WAIT, now_ns))) {
    span->timeout_ns = timeout_ns;
    span->reason = reason;
    if (timeout_ns != 0)
      prepare_to_sleep(recorder, now_ns);
  }
  release(recorder);
}

void record_wait_end(struct recorder *recorder, uint64_t start_ns, uint64_t now_ns) {
  if (!take(recorder))
    return;
  end_span_begun_at(recorder, SPAN_WAIT, start_ns, now_ns);
  release(recorder);
}

static void end_operation(struct recorder *recorder, const void *id, const char *name,
                          int64_t result) {
  if (!is_inherited(recorder))
    recorder->needs_flush |=
        operations_end(&recorder->operations, &recorder->track, id, name, result);
}

void record_call(struct recorder *recorder, const gyre_source *source, const struct call *call,
                 uint64_t late_ns) {
  if (!take(recorder))
    return;
  const gyre_description *description = &call->description;
  if (ends_with_callback(source))
    end_operation(recorder, source, description->name, description->result);
  struct span *span =
      recorder->spans.depth > 0 ? begin_span(recorder, SPAN_CALLBACK, call->start_ns) : NULL;
  if (span) {
    span->function = description->function;
    span->fd = description->fd;
    span->is_timer = source->kind == SOURCE_TIMER;
    span->late_ns = late_ns;
    copy_text(span->name, sizeof span->name, description->name);
  }
  release(recorder);
}

void record_call_end(struct recorder *recorder, uint64_t start_ns, uint64_t now_ns) {
  if (!take(recorder))
    return;
  end_span_begun_at(recorder, SPAN_CALLBACK, start_ns, now_ns);
  release(recorder);
}

void record_submission(struct recorder *recorder, const void *id,
                       const gyre_description *description) {
  if (!take(recorder))
    return;
  if (is_inherited(recorder) && !recorder->is_in_turn)
    start_afresh(recorder, real_clock_ns());
  operations_begin(&recorder->operations, id, description);
  release(recorder);
}

void record_completion(struct recorder *recorder, const void *id, const char *name,
                       int64_t result) {
  if (!take(recorder))
    return;
  end_operation(recorder, id, name, result);
  if (!recorder->is_in_turn)
    flush(recorder);
  release(recorder);
}

/* An error ends a run before its timers. A nested run is a part of its caller's turn. */
void record_run_end(struct recorder *recorder) {
  if (!take(recorder))
    return;
  if (recorder->is_in_turn && recorder->spans.depth == 0)
    end_turn(recorder, real_clock_ns());
  release(recorder);
}

void record_run_abandoned(struct recorder *recorder) {
  if (!take(recorder))
    return;
  end_abandoned_turn(recorder);
  release(recorder);
}

/* ---- Opening and closing ---- */

static void write_last(struct recorder *recorder) {
  if (is_inherited(recorder) || recorder->operations.ended.kept_until_ns == 0)
    return;
  write_unfinished_operations(&recorder->operations, &recorder->track);
  recorder->needs_flush = true;
  flush(recorder);
}

/* The wait has a limit, since a signal handler may exit while its own thread records. */
static void at_process_event(struct process_hook *hook, enum process_event event) {
  struct recorder *recorder = GYRE_CONTAINER_OF(hook, struct recorder, hook);
  if (event != AT_EXIT)
    return;
  for (uint64_t start_ns = real_clock_ns(); !take(recorder);)
    if (real_clock_ns() - start_ns > EXIT_WAITS_NS)
      return;
  if (recorder->is_in_turn)
    end_turn(recorder, real_clock_ns());
  write_last(recorder);
}

bool recorder_open(struct observer *observer, int64_t slow_ns) {
  struct recorder *recorder = gyre_realloc(NULL, sizeof *recorder);
  if (!recorder)
    return false;
  /* The rings are not cleared, so a loop that does little touches few of their pages. */
  memset(recorder, 0, offsetof(struct recorder, spans.ring));
  recorder->track = observer->track;
  recorder->slow_ns = (uint64_t)slow_ns;
  start_afresh(recorder, real_clock_ns());
  observer->recorder = recorder;
  return true;
}

void recorder_close(struct recorder *recorder) {
  process_hook_remove(&recorder->hook);
  if (take(recorder)) {
    end_abandoned_turn(recorder);
    write_last(recorder);
  }
  gyre_free(recorder);
}
