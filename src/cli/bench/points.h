/* The points of a sweep: stored workloads with a "point_of" and "parameters". */
#ifndef GYRE_CLI_POINTS_H
#define GYRE_CLI_POINTS_H

#include "results.h"

#include <stdio.h>

enum dimension { CONNECTIONS, SIZE, DEPTH, RATE, DIMENSIONS };
/* As options and as parameters. */
extern const char *const dimension_names[DIMENSIONS];

bool is_point(const json_t *workload);
/* 0 if it has none. */
double parameter_of(const json_t *workload, enum dimension dimension);
/* Whether the subject achieved clearly less than the rate that the workload offered. */
bool fell_behind(const json_t *workload, const json_t *series);
/* A new array with an array of points for each sweep. */
json_t *find_sweeps(const json_t *workloads);
/* How many different values the points have. A closed loop has no rate. */
size_t count_distinct(const json_t *points, enum dimension dimension);
/* Such as "4 KiB" or "50k/s". Free it. */
char *format_parameter(enum dimension dimension, double value);
/* The description, and a point's parameters without those in a mask of dimensions. Free it. */
char *describe_workload(const json_t *workload, unsigned left_out);

/* Text that is written piece by piece. The caller frees `bytes`. */
struct text {
  FILE *stream;
  char *bytes;
  size_t size;
};
FILE *text_begin(struct text *text);
char *text_end(struct text *text);

#endif
