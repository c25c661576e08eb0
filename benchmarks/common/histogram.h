/* A histogram of latencies from 0 to 2^64 ns, with buckets under 1% wide. It needs only libc. */
#ifndef GYRE_BENCH_HISTOGRAM_H
#define GYRE_BENCH_HISTOGRAM_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/* Each power of two is cut into 128 buckets. */
enum {
  HISTOGRAM_STEP_BITS = 7,
  HISTOGRAM_BUCKETS = (65 - HISTOGRAM_STEP_BITS) << HISTOGRAM_STEP_BITS
};

/* Zeroed, it is empty. It takes 58 KiB. */
struct histogram {
  uint64_t total, max_ns;
  uint64_t counts[HISTOGRAM_BUCKETS];
};

void histogram_add(struct histogram *histogram, uint64_t ns);
/* The largest value that counts[bucket] counts. */
uint64_t histogram_upper_ns(size_t bucket);
/* At least this many thousandths of the values are at most the result: 990 gives p99. */
uint64_t histogram_quantile(const struct histogram *histogram, unsigned thousandths);
/* Prints a sample's latency fields, unless it is empty. Each is a line NAME=JSON: p50_ns, p99_ns,
 * p999_ns, max_ns, and histogram, which is [[upper_ns,count],...] without the empty buckets. */
void histogram_print(const struct histogram *histogram, FILE *output);

#endif
