/*
 * Arranges whichever subjects a result has, for the summary and the charts.
 *
 * A subject's name gives a loop, such as "io_uring" or "libev", and a variant of it, such as "",
 * "fast", "native" or "fast ring_size=8". Loops are columns or colours, and variants are rows or
 * kinds of line.
 */
#ifndef GYRE_CLI_LAYOUT_H
#define GYRE_CLI_LAYOUT_H

#include "results.h"

struct layout {
  const char *baseline; /* libuv, or else the first subject */
  /* Arrays of strings, in order of appearance. The variant "" is first. */
  json_t *loops, *variants;
  json_t *subjects; /* objects with a "name", and the indexes "loop" and "variant" */
};

struct layout layout_create(const json_t *results);
void layout_free(struct layout *layout);
const char *string_at(const json_t *array, size_t index);
/* The size of the array if it is not there. */
size_t index_of(const json_t *strings, const char *text);
/* NULL if the workload has none. */
json_t *series_at(const struct layout *layout, const json_t *workload, size_t loop, size_t variant);
/* NaN for the baseline itself. */
struct ratio over_baseline(const struct layout *layout, const json_t *workload,
                           const json_t *series, const struct metric *metric);

#endif
