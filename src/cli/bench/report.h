/* What the parts of a printed report share. */
#ifndef GYRE_CLI_REPORT_H
#define GYRE_CLI_REPORT_H

#include "results.h"

/* ---- report.c ---- */

/* `headings` ends with NULL. */
json_t *create_table(const char *const *headings);
/* These add an empty cell for NaN. */
void add_value(json_t *row, double value, enum unit unit);
void add_ratio(json_t *row, struct ratio ratio);
/* Three cells: its ratio over libuv, whom else it is set against, and that ratio. */
void add_comparisons(json_t *row, const json_t *workload, const json_t *series,
                     const struct metric *metric);
void add_syscall_total(json_t *row, const json_t *series);
/* Prints nothing for a table without rows. Frees the table. */
void print_section(const char *title, json_t *table, bool markdown);

/* ---- summary.c ---- */

void print_summary(const json_t *results, bool markdown);
void print_targets(const json_t *results, bool markdown);

/* ---- sweep_table.c ---- */

/* A row for each point and subject. */
json_t *tabulate_sweep(const json_t *points);
/* Free it. */
char *title_of_sweep(const json_t *points);
/* A warning if a server fell behind a rate with CPU time to spare, or NULL. Free it. */
char *doubt_saturation(const json_t *points);

#endif
