/* The flight recorder's phases, waits and callbacks: making room for them, and writing them. */
#include "recorder.h"

enum { MAGNITUDES = 64 };

bool spans_still_hold(const struct spans *spans, uint64_t position) {
  return position + SPANS_HELD >= spans->next && position + SPANS_HELD >= spans->furthest;
}

static bool may_be_dropped(const struct span *span) {
  return span->depth > 0 && span->end_ns != 0;
}

static int magnitude(const struct span *span) {
  return MAGNITUDES - 1 - __builtin_clzll((span->end_ns - span->start_ns) | 1);
}

/* Half of the spans are those below the magnitude returned, and `share` of those that have it. */
static int find_median(struct spans *spans, uint64_t first, unsigned *share) {
  unsigned counts[MAGNITUDES] = {0};
  unsigned total = 0;
  for (uint64_t position = first; position < spans->next; position++)
    if (may_be_dropped(span_at(spans, position))) {
      counts[magnitude(span_at(spans, position))]++;
      total++;
    }
  int median = 0;
  for (*share = total / 2; *share > counts[median]; median++)
    *share -= counts[median];
  return median;
}

void thin_spans(struct spans *spans, uint64_t first) {
  unsigned share, depth = 0;
  int median = find_median(spans, first, &share);
  struct span *phase = span_at(spans, first);
  uint64_t kept = first;
  for (uint64_t position = first; position < spans->next; position++) {
    const struct span *span = span_at(spans, position);
    if (may_be_dropped(span) && magnitude(span) < median + (share > 0)) {
      share -= magnitude(span) == median;
      phase->omitted++;
      phase->omitted_ns += span->depth == 1 ? span->end_ns - span->start_ns : 0;
      continue;
    }
    if (span->end_ns == 0)
      spans->open[depth++] = kept;
    if (span->depth == 0)
      phase = span_at(spans, kept);
    *span_at(spans, kept++) = *span;
  }
  if (spans->next > spans->furthest)
    spans->furthest = spans->next;
  spans->next = kept;
}

static void start_span_event(struct event *event, struct track *track, char type,
                             const struct span *span) {
  static const char *const categories[] = {"phase", "wait", "callback"};
  const char *name = span->kind == SPAN_PHASE  ? phase_name(span->phase)
                     : span->kind == SPAN_WAIT ? "wait"
                                               : span->name;
  event_start(event, track, type, categories[span->kind], name,
              type == 'B' ? span->start_ns : span->end_ns);
}

static void write_begin(const struct span *span, struct track *track,
                        struct symbol symbols[SYMBOLS_CACHED]) {
  struct event event;
  start_span_event(&event, track, 'B', span);
  if (span->kind == SPAN_WAIT)
    event_add_timeout(&event, span->timeout_ns, span->reason);
  if (span->kind == SPAN_CALLBACK) {
    if (span->function)
      event_add_text(&event, "function", cached_symbol_name(symbols, span->function));
    if (span->fd >= 0)
      event_add_number(&event, "fd", span->fd);
    if (span->is_timer)
      event_add_ms(&event, "late_ms", span->late_ns);
  }
  event_write(&event);
}

static void write_end(const struct span *span, struct track *track) {
  struct event event;
  start_span_event(&event, track, 'E', span);
  if (span->kind == SPAN_PHASE && span->reason) {
    event_add_timeout(&event, span->timeout_ns, span->reason);
    event_add_number(&event, "events", (int64_t)span->events);
  }
  if (span->kind == SPAN_PHASE && span->omitted > 0) {
    event_add_number(&event, "omitted", (int64_t)span->omitted);
    event_add_ms(&event, "omitted_ms", span->omitted_ns);
  }
  if (span->is_unfinished)
    event_add_number(&event, "unfinished", 1);
  event_write(&event);
}

/* Depth alone does not tell, as the span's own parent may have been dropped. */
static bool encloses(const struct span *outer, const struct span *span) {
  return outer->depth < span->depth && outer->end_ns >= span->end_ns;
}

void write_spans(struct spans *spans, uint64_t first, uint64_t end, struct track *track,
                 struct symbol symbols[SYMBOLS_CACHED]) {
  const struct span *open[SPAN_DEPTH_MAX];
  size_t depth = 0;
  for (uint64_t position = first; position < end && trace_file_has_room(); position++) {
    const struct span *span = span_at(spans, position);
    while (depth > 0 && !encloses(open[depth - 1], span))
      write_end(open[--depth], track);
    write_begin(span, track, symbols);
    open[depth++] = span;
  }
  while (depth > 0)
    write_end(open[--depth], track);
}
