#include "histogram.h"

#include <inttypes.h>

enum { STEPS = 1 << HISTOGRAM_STEP_BITS };

void histogram_add(struct histogram *histogram, uint64_t ns) {
  unsigned shift = ns < STEPS ? 0 : 63 - HISTOGRAM_STEP_BITS - (unsigned)__builtin_clzll(ns);
  histogram->counts[(size_t)shift * STEPS + (ns >> shift)]++;
  histogram->total++;
  if (ns > histogram->max_ns)
    histogram->max_ns = ns;
}

uint64_t histogram_upper_ns(size_t bucket) {
  size_t shift = bucket < STEPS ? 0 : bucket / STEPS - 1;
  return ((uint64_t)(bucket - shift * STEPS + 1) << shift) - 1;
}

uint64_t histogram_quantile(const struct histogram *histogram, unsigned thousandths) {
  size_t bucket = 0;
  for (uint64_t seen = histogram->counts[0]; seen * 1000 < histogram->total * thousandths;)
    seen += histogram->counts[++bucket];
  uint64_t upper_ns = histogram_upper_ns(bucket);
  return upper_ns < histogram->max_ns ? upper_ns : histogram->max_ns;
}

void histogram_print(const struct histogram *histogram, FILE *output) {
  if (histogram->total == 0)
    return;
  fprintf(output,
          "p50_ns=%" PRIu64 "\np99_ns=%" PRIu64 "\np999_ns=%" PRIu64 "\nmax_ns=%" PRIu64 "\n",
          histogram_quantile(histogram, 500), histogram_quantile(histogram, 990),
          histogram_quantile(histogram, 999), histogram->max_ns);
  const char *before = "histogram=[";
  for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
    if (histogram->counts[i]) {
      fprintf(output, "%s[%" PRIu64 ",%" PRIu64 "]", before, histogram_upper_ns(i),
              histogram->counts[i]);
      before = ",";
    }
  fputs("]\n", output);
}
