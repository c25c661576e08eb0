/* Turns the words of a segment into a report. It trusts none of them. */
#include "report.h"

#include "live.h"

#include <stdlib.h>
#include <string.h>

static uint64_t difference(uint64_t larger, uint64_t smaller) {
  return larger > smaller ? larger - smaller : 0;
}

void copy_clean_text(char *clean, size_t size, const char *text, size_t length) {
  length = length < size ? length : size - 1;
  memcpy(clean, text, length);
  clean[length] = '\0';
  for (unsigned char *at = (unsigned char *)clean; *at;) {
    size_t bytes = utf8_length(at);
    bool is_control = *at < ' ' || *at == 0x7f || (*at == 0xc2 && at[1] < 0xa0);
    if (bytes == 0 || is_control)
      *at++ = '?';
    else
      at += bytes;
  }
}

#define COPY_TEXT(to, from) copy_clean_text(to, sizeof(to), from, sizeof(from))

/* ---- Histograms ---- */

/* The largest time must lie in the last bucket that is in use. */
static void fit_max(struct histogram *histogram) {
  unsigned end = BUCKET_COUNT;
  while (end > 0 && histogram->buckets[end - 1] == 0)
    end--;
  if (end <= 1)
    histogram->max_ns = end ? FIRST_BUCKET_NS : 0;
  else if (bucket_of(histogram->max_ns) != end - 1)
    histogram->max_ns = bucket_end_ns(end == BUCKET_COUNT ? end - 2 : end - 1);
}

static void merge_histogram(struct histogram *to, const struct histogram *from) {
  for (unsigned i = 0; i < BUCKET_COUNT; i++)
    to->buckets[i] = add_saturating(to->buckets[i], load_word(&from->buckets[i]));
  to->sum_ns = add_saturating(to->sum_ns, load_word(&from->sum_ns));
  uint64_t max_ns = load_word(&from->max_ns);
  to->max_ns = max_ns > to->max_ns ? max_ns : to->max_ns;
  fit_max(to);
}

static void subtract_histogram(struct histogram *from, const struct histogram *earlier) {
  for (unsigned i = 0; i < BUCKET_COUNT; i++)
    from->buckets[i] = difference(from->buckets[i], earlier->buckets[i]);
  from->sum_ns = difference(from->sum_ns, earlier->sum_ns);
  fit_max(from);
}

uint64_t histogram_count(const struct histogram *histogram) {
  uint64_t count = 0;
  for (unsigned i = 0; i < BUCKET_COUNT; i++)
    count = add_saturating(count, histogram->buckets[i]);
  return count;
}

uint64_t histogram_percentile_ns(const struct histogram *histogram, unsigned per_mille) {
  uint64_t count = histogram_count(histogram);
  uint64_t rank = count / 1000 * per_mille + (count % 1000 * per_mille + 999) / 1000;
  unsigned bucket = 0;
  for (; bucket < BUCKET_COUNT - 1 && histogram->buckets[bucket] < rank; bucket++)
    rank -= histogram->buckets[bucket];
  return bucket_end_ns(bucket) < histogram->max_ns ? bucket_end_ns(bucket) : histogram->max_ns;
}

/* ---- Calls ---- */

static int compare_calls(const struct call_report *a, const struct call_report *b) {
  int order = strcmp(a->kind, b->kind);
  if (order == 0)
    order = (int)a->route - (int)b->route;
  return order ? order : strcmp(a->reason, b->reason);
}

/* Where it is, or belongs. */
static size_t place_of(const struct report *report, const struct call_report *call) {
  size_t low = 0;
  for (size_t high = report->call_count; low < high;) {
    size_t middle = (low + high) / 2;
    if (compare_calls(&report->calls[middle], call) < 0)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

static bool is_at(const struct report *report, size_t place, const struct call_report *call) {
  return place < report->call_count && compare_calls(&report->calls[place], call) == 0;
}

static bool add_call(struct report *report, const struct call_report *call) {
  if (call->count == 0)
    return true;
  if (!report->calls && !(report->calls = malloc(REPORT_CALLS_MAX * sizeof *call)))
    return false;
  size_t place = place_of(report, call);
  struct call_report *at = &report->calls[place];
  if (is_at(report, place, call)) {
    at->count = add_saturating(at->count, call->count);
    return true;
  }
  if (report->call_count == REPORT_CALLS_MAX)
    return false;
  memmove(at + 1, at, (report->call_count++ - place) * sizeof *at);
  *at = *call;
  return true;
}

static bool add_cell(struct report *report, const struct live_header *header,
                     const struct call_cell *cell) {
  uint64_t key = load_word(&cell->key);
  unsigned kind = key & 0xff;
  unsigned reason = key >> 8 & 0xff;
  uint64_t route = (key >> 16) - 1;
  if (route >= ROUTE_COUNT || kind >= LIVE_KINDS || reason >= LIVE_REASONS)
    return true;
  struct call_report call = {.route = (enum route)route, .count = load_word(&cell->count)};
  COPY_TEXT(call.kind, header->kinds[header->kinds[kind][0] ? kind : 0]);
  COPY_TEXT(call.reason, header->reasons[reason]);
  return add_call(report, &call);
}

static bool add_calls(struct report *report, const struct live_header *header,
                      const struct live_record *record) {
  static const struct call_report socket_calls[SOCKET_CALLS] = {
      [RECV_INLINE] = {"socket_read", "nonblocking", ROUTE_INLINE},
      [RECV_ON_RING] = {"socket_read", "ring_preferred", ROUTE_RING},
      [SEND_INLINE] = {"socket_write", "nonblocking", ROUTE_INLINE},
      [SEND_ON_RING] = {"socket_write", "ring_preferred", ROUTE_RING},
  };
  bool fits = true;
  for (unsigned i = 0; i < SOCKET_CALLS; i++) {
    struct call_report call = socket_calls[i];
    call.count = load_word(&record->socket_calls[i]);
    fits &= add_call(report, &call);
  }
  for (unsigned i = 0; i < LIVE_CELLS; i++)
    fits &= add_cell(report, header, &record->cells[i]);
  return fits;
}

static void subtract_calls(struct report *report, const struct report *earlier) {
  size_t kept = 0;
  for (size_t i = 0; i < report->call_count; i++) {
    struct call_report call = report->calls[i];
    size_t place = place_of(earlier, &call);
    if (is_at(earlier, place, &call))
      call.count = difference(call.count, earlier->calls[place].count);
    if (call.count > 0)
      report->calls[kept++] = call;
  }
  report->call_count = kept;
}

/* ---- Loops and the pool ---- */

/* The clock is read while the stopwatch stays as it is, or a total could seem to fall later. */
static void read_times(struct loop_report *loop, const struct live_record *record,
                       int64_t clock_offset_ns) {
  enum { TRIES = 8 };
  uint64_t busy, open, turn_start_ns, now_ns;
  int tries = 0;
  do {
    busy = load_word(&record->busy);
    open = load_word(&record->open);
    now_ns = real_clock_ns() + (uint64_t)clock_offset_ns;
    turn_start_ns = load_word(&record->turn_start_ns);
  } while ((busy != load_word(&record->busy) || open != load_word(&record->open)) &&
           ++tries < TRIES);
  loop->busy_ns = stopwatch_total_ns(busy, now_ns);
  loop->open_ns = stopwatch_total_ns(open, now_ns);
  loop->state = stopwatch_state(open) != WATCH_RUNNING   ? LOOP_CLOSED
                : stopwatch_state(busy) == WATCH_RUNNING ? LOOP_BUSY
                : stopwatch_state(busy) == WATCH_WAITING ? LOOP_WAITING
                                                         : LOOP_NOT_RUNNING;
  if (loop->state == LOOP_BUSY && turn_start_ns)
    loop->turn_ns = difference(now_ns, turn_start_ns);
}

bool report_add_loop(struct report *report, const struct live_header *header,
                     const struct live_record *record, unsigned number, int64_t clock_offset_ns) {
  struct loop_report *loop = realloc(report->loops, (report->loop_count + 1) * sizeof *loop);
  if (!loop)
    return false;
  report->loops = loop;
  loop += report->loop_count++;
  *loop = (struct loop_report){.number = number, .loops = load_word(&record->loops)};
  read_times(loop, record, clock_offset_ns);
  merge_histogram(&loop->turns, &record->turns);
  merge_histogram(&loop->timers, &record->timers);
  COPY_TEXT(loop->backend, record->backend);
  COPY_TEXT(loop->backend_reason, record->backend_reason);
  return add_calls(report, header, record);
}

/* A job's later steps are read first, so that it is never counted as less than nothing. */
void report_add_pool(struct report *report, const struct live_header *header) {
  const struct live_pool *live = &header->pool;
  struct pool_report *pool = &report->pool;
  uint64_t started = 0;
  for (unsigned i = 0; i < POOL_LANES; i++) {
    uint64_t finished = load_word(&live->lanes[i].finished);
    uint64_t begun = load_word(&live->lanes[i].started);
    pool->running += difference(begun, finished);
    started += begun;
  }
  uint64_t left_queue = started + load_word(&live->withdrawn);
  uint64_t queued = difference(load_word(&live->submitted), left_queue);
  uint64_t queued_max = load_word(&live->queued_max);
  pool->queued += queued < queued_max ? queued : queued_max;
  pool->queued_max += queued_max;
  pool->started += started;
  pool->size += load_word(&live->size);
  pool->threads += load_word(&live->threads);
  merge_histogram(&pool->waits, &live->waits);
  COPY_TEXT(report->release, header->release);
}

void report_subtract(struct report *report, const struct report *earlier) {
  subtract_calls(report, earlier);
  report->pool.started = difference(report->pool.started, earlier->pool.started);
  subtract_histogram(&report->pool.waits, &earlier->pool.waits);
  for (size_t i = 0; i < report->loop_count; i++)
    for (size_t j = 0; j < earlier->loop_count; j++) {
      struct loop_report *loop = &report->loops[i];
      const struct loop_report *before = &earlier->loops[j];
      if (loop->number != before->number || loop->open_ns < before->open_ns) /* as after an exec */
        continue;
      loop->busy_ns = difference(loop->busy_ns, before->busy_ns);
      loop->open_ns -= before->open_ns;
      subtract_histogram(&loop->turns, &before->turns);
      subtract_histogram(&loop->timers, &before->timers);
    }
}

uint64_t loop_utilisation(const struct loop_report *loop, uint64_t scale) {
  if (loop->busy_ns >= loop->open_ns)
    return loop->open_ns ? scale : 0;
  return (uint64_t)((double)loop->busy_ns / (double)loop->open_ns * (double)scale + 0.5);
}

void report_free(struct report *report) {
  free(report->loops);
  free(report->calls);
  *report = (struct report){0};
}
