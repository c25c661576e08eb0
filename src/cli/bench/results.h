/*
 * The results of `gyre bench` and `gyre compare`. In memory they are the JSON tree that is stored,
 * which docs/results.md describes. Every figure is worked out from the raw samples in it.
 */
#ifndef GYRE_CLI_RESULTS_H
#define GYRE_CLI_RESULTS_H

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define BASELINE "libuv"
#define RESULTS_FORMAT "gyre-results"

/* Of a number that is not whole. */
enum { STORED_DIGITS = 6 };

/* By `metric`, `subject` is to be `ratio` times better than `against`. 1 means never worse. */
struct target {
  const char *metric, *subject, *against;
  double ratio;
};

/* ---- results.c ---- */

json_t *results_create(const char *kind);
/* These two complain if they fail. */
json_t *results_load(const char *path);
bool results_save(json_t *results, const char *path);
/* Takes `text`, which format_text made. */
void add_note(json_t *results, char *text);
/* A JSON string of any bytes: if they are not UTF-8, those outside ASCII become '?'. */
json_t *json_text(const char *bytes);
/* "" if there is none. */
const char *text_at(const json_t *object, const char *key);
/* The item of an array that has this "name", or NULL. */
json_t *find_named(const json_t *array, const char *name);
json_t *find_series(const json_t *workload, const char *name);
/* Adds it to the figure of its metric, which is made if need be. */
void add_target(json_t *figures, const struct target *target);
/* False past the figure's last target. */
bool get_target(const json_t *figure, size_t index, struct target *target);

/* ---- text.c ---- */

/* Gives UTF-8 without a byte-order mark, also from UTF-16 that has one. Or NULL, with errno. */
FILE *open_text(const char *path);
/* check_output, which also finds the mark in such UTF-16. */
int check_text_output(const char *path, const char *mark, const char *kind);

/* ---- csv.c ---- */

/* Every kind starts with these columns. */
#define CSV_MARK "workload,subject,backend,"
enum csv_rows { CSV_SAMPLES, CSV_HISTOGRAMS, CSV_SYSCALLS, CSV_KINDS };
/* Complains if it fails, or if there is no such row. */
bool write_csv(const json_t *results, enum csv_rows rows, const char *path);

/* ---- statistics.c ---- */

enum unit { PER_SECOND, NANOSECONDS, BYTES, COUNT };

struct metric {
  const char *name, *title;
  const char *field, *divisor; /* in a sample; `divisor` may be NULL */
  enum unit unit;
};

/* How many times better a series is than another. NaN with too few samples, or if one is 0. */
struct ratio {
  double median, low, high;
};

/* A metric that this release does not know has no values. */
const struct metric *find_metric(const char *name);
/* NaN if the series has none, or failed. */
double median_value(const json_t *series, const struct metric *metric);
struct ratio paired_ratio(const json_t *series, const json_t *other, const struct metric *metric);
/* "better", "worse", "no difference" or "too few rounds". */
const char *verdict_of(struct ratio ratio);

/* ---- report.c and chart.c ---- */

void print_report(const json_t *results, bool markdown);
/* Complains if it fails. */
bool draw_chart(const json_t *results, const char *path);

/* ---- table.c ---- */

/* A table is an array of rows, and a row an array of strings. The first row is the heading. */
json_t *add_row(json_t *table);
void add_cell(json_t *row, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Frees the table. A column that is empty below its heading is left out. */
void print_table(json_t *table, bool markdown);
/* Neither a terminal nor Markdown acts on anything in `text`. */
void print_text(const char *text, bool markdown);

#endif
