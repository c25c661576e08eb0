/* Live statistics as plain figures, and as a table or JSON, for `gyre stat` and `--stats` alike. */
#ifndef GYRE_REPORT_H
#define GYRE_REPORT_H

#include "live_layout.h"

#include <stdbool.h>
#include <stdio.h>

#define REPORT_MARK "\"gyreStatsVersion\""

/* All text in a report is valid UTF-8, and has no control characters. */
enum { REPORT_TEXT_SIZE = 384, REPORT_SEGMENTS_MAX = 4, REPORT_CALLS_MAX = 512 };

enum loop_state { LOOP_NOT_RUNNING, LOOP_BUSY, LOOP_WAITING, LOOP_CLOSED };

struct loop_report {
  unsigned number;
  enum loop_state state;
  uint64_t loops; /* that have had this number */
  uint64_t busy_ns, open_ns;
  uint64_t turn_ns; /* of the turn under way */
  struct histogram turns, timers;
  char backend[32], backend_reason[REPORT_TEXT_SIZE];
};

struct call_report {
  char kind[LIVE_NAME_SIZE], reason[LIVE_NAME_SIZE];
  enum route route;
  uint64_t count;
};

struct pool_report {
  uint64_t size, threads, running, queued, queued_max, started;
  struct histogram waits;
};

/* Zero it before use. */
struct report {
  int pid;
  char program[64], release[32];
  bool is_stopped;
  uint64_t interval_ns; /* that it covers, or 0 if that is each loop's whole life */
  uint64_t unlisted_loops;
  struct pool_report pool;
  struct loop_report *loops;
  struct call_report *calls; /* in order of kind, route and reason */
  size_t loop_count, call_count;
};

/* report.c. The header and the record may be changing, and may hold anything. */
/* Copies at most `length` bytes, with '?' for those that a report's text may not have. */
void copy_clean_text(char *clean, size_t size, const char *text, size_t length);
void report_add_pool(struct report *report, const struct live_header *header);
/* `clock_offset_ns` is how far the writer's clock is ahead. False without memory or room. */
bool report_add_loop(struct report *report, const struct live_header *header,
                     const struct live_record *record, unsigned number, int64_t clock_offset_ns);
/* Leaves only what has happened since an earlier report. */
void report_subtract(struct report *report, const struct report *earlier);
void report_free(struct report *report);

uint64_t histogram_count(const struct histogram *histogram);
/* The end of the bucket that has this share of the times, or the largest time if that is less. */
uint64_t histogram_percentile_ns(const struct histogram *histogram, unsigned per_mille);
/* From 0 to `scale`. */
uint64_t loop_utilisation(const struct loop_report *loop, uint64_t scale);

/* report_text.c. No %f is used, as the program's locale may have a decimal comma. */
const char *route_name(enum route route);
const char *loop_state_name(enum loop_state state);
/* In double quotes, as both JSON and Prometheus read it. */
void print_quoted(FILE *out, const char *clean_text);
void print_loop_rows(FILE *out, const struct loop_report *loop);
void print_pool_rows(FILE *out, const struct pool_report *pool);
void print_call_rows(FILE *out, const struct report *report);
/* The members of a JSON object, without its braces. */
void print_json_members(FILE *out, const struct report *report);

/* stats.c. Allocated, or NULL. A program may change its directory before the file is written. */
char *absolute_stats_path(const char *path);

#endif
