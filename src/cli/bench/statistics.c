/*
 * Medians, and ratios with their intervals.
 *
 * Two samples of one round ran moments apart, so their ratio cancels the machine's drift. The
 * interval is the sign test's: it assumes nothing about the distribution, which has long tails.
 */
#include "results.h"

#include "cli.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const double CONFIDENCE = 0.95, LEAST_DIFFERENCE = 0.01;

static const struct metric metrics[] = {
    {"throughput", "throughput", "operations", "wall_ns", PER_SECOND},
    {"cpu", "CPU/op", "cpu_ns", "operations", NANOSECONDS},
    {"cpu_throughput", "throughput per CPU second", "operations", "cpu_ns", PER_SECOND},
    {"p50", "p50", "p50_ns", NULL, NANOSECONDS},
    {"p99", "p99", "p99_ns", NULL, NANOSECONDS},
    {"p999", "p99.9", "p999_ns", NULL, NANOSECONDS},
    {"max", "max", "max_ns", NULL, NANOSECONDS},
    {"busy", "CPUs busy", "cpu_ns", "wall_ns", COUNT},
    {"memory", "memory/connection", "bytes_per_connection", NULL, BYTES},
    {"wall_time", "wall time", "wall_ns", NULL, NANOSECONDS},
    {"cpu_time", "CPU time", "cpu_ns", NULL, NANOSECONDS},
    {"switches", "context switches", "context_switches", NULL, COUNT},
    {"peak_memory", "peak memory", "peak_bytes", NULL, BYTES},
};

const struct metric *find_metric(const char *name) {
  static const struct metric unknown = {"", "an unknown metric", "", NULL, COUNT};
  for (size_t i = 0; i < COUNT_OF(metrics); i++)
    if (strcmp(metrics[i].name, name) == 0)
      return &metrics[i];
  return &unknown;
}

static double number_at(const json_t *sample, const char *field) {
  const json_t *number = json_object_get(sample, field);
  return json_is_number(number) && json_number_value(number) >= 0 ? json_number_value(number) : NAN;
}

static const json_t *samples_of(const json_t *series) {
  return json_object_get(series, "error") ? NULL : json_object_get(series, "samples");
}

static double value_in(const json_t *series, size_t round, const struct metric *metric) {
  const json_t *sample = json_array_get(samples_of(series), round);
  double value = number_at(sample, metric->field);
  if (metric->divisor)
    value /= number_at(sample, metric->divisor);
  return isfinite(value) ? value * (metric->unit == PER_SECOND ? 1e9 : 1) : NAN;
}

/* An occasional count of 0 stands for 1, as leaving its pair out would bias the rest. */
static double ratio_in(const json_t *series, const json_t *other, size_t round,
                       const struct metric *metric) {
  double mine = value_in(series, round, metric);
  double theirs = value_in(other, round, metric);
  double ratio = (mine == 0 ? 1 : mine) / (theirs == 0 ? 1 : theirs);
  return metric->unit == PER_SECOND ? ratio : 1 / ratio;
}

static int ascending(const void *a, const void *b) {
  double left = *(const double *)a;
  double right = *(const double *)b;
  return (left > right) - (left < right);
}

/* The largest k for which the kth smallest and the kth largest of `count` values enclose the true
 * median with enough confidence. 0 if none does, which is so below six values. */
static size_t interval_rank(size_t count) {
  double n = (double)count;
  double tail = 0;
  for (size_t rank = 0;; rank++) {
    double k = (double)rank;
    tail += exp(lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1) - n * M_LN2);
    if (2 * tail > 1 - CONFIDENCE)
      return rank;
  }
}

/* Of the series' own values if `other` is NULL. */
static struct ratio summarize(const json_t *series, const json_t *other,
                              const struct metric *metric) {
  size_t rounds = json_array_size(samples_of(series));
  double *values = calloc(rounds + 1, sizeof *values);
  if (!values)
    exit(complain(EXIT_FAILURE, "out of memory"));
  size_t count = 0;
  for (size_t i = 0; i < rounds; i++) {
    values[count] = other ? ratio_in(series, other, i, metric) : value_in(series, i, metric);
    count += isfinite(values[count]) != 0;
  }
  qsort(values, count, sizeof *values, ascending);
  struct ratio summary = {NAN, NAN, NAN};
  if (count > 0) {
    double below = values[(count - 1) / 2];
    double above = values[count / 2];
    /* The geometric mean makes a over b the inverse of b over a. */
    summary.median = other ? sqrt(below * above) : (below + above) / 2;
  }
  size_t rank = interval_rank(count);
  if (rank > 0) {
    summary.low = values[rank - 1];
    summary.high = values[count - rank];
  }
  free(values);
  return summary;
}

double median_value(const json_t *series, const struct metric *metric) {
  return summarize(series, NULL, metric).median;
}

struct ratio paired_ratio(const json_t *series, const json_t *other, const struct metric *metric) {
  if (!other || (median_value(series, metric) == 0) != (median_value(other, metric) == 0))
    return (struct ratio){NAN, NAN, NAN};
  return summarize(series, other, metric);
}

const char *verdict_of(struct ratio ratio) {
  if (isnan(ratio.low))
    return "too few rounds";
  if (fabs(ratio.median - 1) < LEAST_DIFFERENCE)
    return "no difference";
  if (ratio.low > 1)
    return "better";
  return ratio.high < 1 ? "worse" : "no difference";
}
