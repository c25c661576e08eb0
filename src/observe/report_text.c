/* A report as rows of a table, and as JSON. */
#include "report.h"

#include "base/base.h"

#include <inttypes.h>
#include <string.h>

static const struct {
  const char *label, *key;
  unsigned per_mille;
} percentiles[] = {{"p50", "p50_ns", 500},
                   {"p90", "p90_ns", 900},
                   {"p99", "p99_ns", 990},
                   {"p99.9", "p999_ns", 999},
                   {"max", "max_ns", 1000}};

const char *route_name(enum route route) {
  static const char *const names[ROUTE_COUNT] = {"inline", "ring", "pool"};
  return names[route];
}

const char *loop_state_name(enum loop_state state) {
  static const char *const names[] = {"not_running", "busy", "waiting", "closed"};
  return names[state];
}

void print_quoted(FILE *out, const char *clean_text) {
  fputc('"', out);
  for (const char *at = clean_text; *at; at++) {
    if (*at == '"' || *at == '\\')
      fputc('\\', out);
    fputc(*at, out);
  }
  fputc('"', out);
}

/* ---- The table ---- */

static void print_ms(FILE *out, uint64_t time_ns) {
  fprintf(out, "%" PRIu64 ".%03" PRIu64, time_ns / NS_PER_MS, time_ns / NS_PER_US % 1000);
}

static void print_percentiles_row(FILE *out, const char *title, const struct histogram *histogram,
                                  const char *unit) {
  uint64_t count = histogram_count(histogram);
  fprintf(out, "  %-17s", title);
  for (size_t i = 0; count > 0 && i < COUNT_OF(percentiles); i++) {
    fprintf(out, "%s ", percentiles[i].label);
    print_ms(out, histogram_percentile_ns(histogram, percentiles[i].per_mille));
    fputs(i + 1 < COUNT_OF(percentiles) ? "  " : " ms ", out);
  }
  fprintf(out, "%s(%s: %" PRIu64 ")\n", count ? "" : "- ", unit, count);
}

void print_loop_rows(FILE *out, const struct loop_report *loop) {
  uint64_t per_mille = loop_utilisation(loop, 1000);
  fprintf(out, "  %-17s%s (%s)\n", "backend", loop->backend, loop->backend_reason);
  fprintf(out, "  %-17s%" PRIu64 ".%" PRIu64 "%% (busy for ", "utilisation", per_mille / 10,
          per_mille % 10);
  print_ms(out, loop->busy_ns);
  fputs(" of ", out);
  print_ms(out, loop->open_ns);
  fputs(" ms)\n", out);
  if (loop->busy_ns == 0) /* such as a helper loop of Node.js */
    return;
  print_percentiles_row(out, "turn time", &loop->turns, "turns");
  print_percentiles_row(out, "timer lateness", &loop->timers, "timers");
}

void print_pool_rows(FILE *out, const struct pool_report *pool) {
  fprintf(out, "  %-17s%" PRIu64 " queued (at most %" PRIu64 "), %" PRIu64 " running", "pool",
          pool->queued, pool->queued_max, pool->running);
  if (pool->size > 0)
    fprintf(out, " (size: %" PRIu64 ", threads: %" PRIu64 ", jobs: %" PRIu64 ")", pool->size,
            pool->threads, pool->started);
  fputc('\n', out);
  print_percentiles_row(out, "time in queue", &pool->waits, "jobs timed");
}

/* The index after the calls that are of the same kind as this one. */
static size_t end_of_kind(const struct report *report, size_t first) {
  size_t end = first;
  while (end < report->call_count &&
         strcmp(report->calls[end].kind, report->calls[first].kind) == 0)
    end++;
  return end;
}

static uint64_t route_total(const struct report *report, size_t first, size_t end,
                            enum route route) {
  uint64_t total = 0;
  for (size_t i = first; i < end; i++)
    total = add_saturating(total, report->calls[i].route == route ? report->calls[i].count : 0);
  return total;
}

static void print_reasons(FILE *out, const struct report *report, size_t first, size_t end) {
  for (size_t i = first; i < end; i++) {
    const struct call_report *call = &report->calls[i];
    if (i == first || call->route != call[-1].route)
      fprintf(out, "%s%s: ", i == first ? "  " : "; ", route_name(call->route));
    else
      fputs(", ", out);
    fputs(call->reason, out);
    if (call->count != route_total(report, first, end, call->route))
      fprintf(out, " %" PRIu64, call->count);
  }
}

void print_call_rows(FILE *out, const struct report *report) {
  int width = 17;
  for (size_t i = 0; i < report->call_count; i++)
    if ((int)strlen(report->calls[i].kind) > width)
      width = (int)strlen(report->calls[i].kind);
  if (report->call_count > 0)
    fprintf(out, "  %-*s %10s %10s %10s  %s\n", width, "call", "inline", "ring", "pool", "why");
  for (size_t first = 0, end; first < report->call_count; first = end) {
    end = end_of_kind(report, first);
    fprintf(out, "  %-*s", width, report->calls[first].kind);
    for (enum route route = 0; route < ROUTE_COUNT; route++)
      fprintf(out, " %10" PRIu64, route_total(report, first, end, route));
    print_reasons(out, report, first, end);
    fputc('\n', out);
  }
}

/* ---- JSON ---- */

static void print_text_member(FILE *out, const char *key, const char *text) {
  fprintf(out, ",\"%s\":", key);
  print_quoted(out, text);
}

static void print_number_member(FILE *out, const char *key, uint64_t number) {
  fprintf(out, ",\"%s\":%" PRIu64, key, number);
}

static void print_histogram_member(FILE *out, const char *key, const struct histogram *histogram) {
  fprintf(out, ",\"%s\":{\"count\":%" PRIu64, key, histogram_count(histogram));
  print_number_member(out, "sum_ns", histogram->sum_ns);
  for (size_t i = 0; i < COUNT_OF(percentiles); i++)
    print_number_member(out, percentiles[i].key,
                        histogram_percentile_ns(histogram, percentiles[i].per_mille));
  fputc('}', out);
}

static void print_json_loop(FILE *out, const struct loop_report *loop) {
  uint64_t share = loop_utilisation(loop, 10000);
  fprintf(out, "{\"loop\":%u", loop->number);
  print_text_member(out, "backend", loop->backend);
  print_text_member(out, "backend_reason", loop->backend_reason);
  print_text_member(out, "state", loop_state_name(loop->state));
  print_number_member(out, "loops_opened", loop->loops);
  fprintf(out, ",\"utilisation\":%" PRIu64 ".%04" PRIu64, share / 10000, share % 10000);
  print_number_member(out, "busy_ns", loop->busy_ns);
  print_number_member(out, "open_ns", loop->open_ns);
  print_number_member(out, "current_turn_ns", loop->turn_ns);
  print_histogram_member(out, "turn_time", &loop->turns);
  print_histogram_member(out, "timer_lateness", &loop->timers);
  fputc('}', out);
}

static void print_json_pool(FILE *out, const struct pool_report *pool) {
  fprintf(out, ",\"pool\":{\"queued\":%" PRIu64, pool->queued);
  print_number_member(out, "queued_max", pool->queued_max);
  print_number_member(out, "running", pool->running);
  print_number_member(out, "size", pool->size);
  print_number_member(out, "threads", pool->threads);
  print_number_member(out, "jobs", pool->started);
  print_histogram_member(out, "time_in_queue", &pool->waits);
  fputc('}', out);
}

static void print_json_kind(FILE *out, const struct report *report, size_t first, size_t end) {
  print_quoted(out, report->calls[first].kind);
  fputs(":{\"reasons\":[", out);
  for (size_t i = first; i < end; i++) {
    fprintf(out, "%s{\"route\":\"%s\"", i > first ? "," : "", route_name(report->calls[i].route));
    print_text_member(out, "reason", report->calls[i].reason);
    print_number_member(out, "count", report->calls[i].count);
    fputc('}', out);
  }
  fputc(']', out);
  for (enum route route = 0; route < ROUTE_COUNT; route++)
    print_number_member(out, route_name(route), route_total(report, first, end, route));
  fputc('}', out);
}

void print_json_members(FILE *out, const struct report *report) {
  fprintf(out, REPORT_MARK ":1,\"pid\":%d", report->pid);
  print_text_member(out, "program", report->program);
  print_text_member(out, "gyre_version", report->release);
  fprintf(out, ",\"stopped\":%s", report->is_stopped ? "true" : "false");
  if (report->interval_ns)
    print_number_member(out, "interval_ns", report->interval_ns);
  print_number_member(out, "unlisted_loops", report->unlisted_loops);
  fputs(",\"loops\":[", out);
  for (size_t i = 0; i < report->loop_count; i++) {
    fputs(i ? "," : "", out);
    print_json_loop(out, &report->loops[i]);
  }
  fputc(']', out);
  print_json_pool(out, &report->pool);
  fputs(",\"calls\":{", out);
  for (size_t first = 0, end; first < report->call_count; first = end) {
    end = end_of_kind(report, first);
    fputs(first ? "," : "", out);
    print_json_kind(out, report, first, end);
  }
  fputc('}', out);
}
