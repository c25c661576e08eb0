/*
 * Times a workload from within: a warm-up, then the measured window.
 *
 * The warm-up also learns how many operations take about 20 us. In the window the clock is read
 * once in that many, which keeps its cost out of operations that take a few nanoseconds.
 */
#include "bench.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>

enum { CLOCK_INTERVAL_NS = 20000 };

static enum { UNSTARTED, WARMING_UP, MEASURING, FINISHED } stage;
static uint64_t count, next_look, stride = 1, until_timed = 1;
static uint64_t start_ns, start_cpu_ns;

struct histogram latencies;

void print_figures(uint64_t operations, uint64_t wall_ns, uint64_t cpu_ns) {
  printf("operations=%" PRIu64 "\nwall_ns=%" PRIu64 "\ncpu_ns=%" PRIu64 "\n", operations, wall_ns,
         cpu_ns);
  histogram_print(&latencies, stdout);
}

static uint64_t process_cpu_ns(void) {
  struct timespec used;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return (uint64_t)used.tv_sec * 1000000000 + (uint64_t)used.tv_nsec;
}

/* `measure` counts the syscalls between two of these. No event loop asks for the id 0. */
static void mark_window(void) {
  getpriority(PRIO_PROCESS, 0);
}

static void open_window(uint64_t warm_up_ns) {
  /* Odd, so that it does not fall in step with the batches of a deep queue. */
  stride = count * CLOCK_INTERVAL_NS / (warm_up_ns + 1) | 1;
  stage = MEASURING;
  count = 0;
  start_cpu_ns = process_cpu_ns();
  mark_window();
  start_ns = clock_ns();
}

static bool look_at_clock(void) {
  uint64_t now_ns = clock_ns();
  if (stage == UNSTARTED) {
    stage = WARMING_UP;
    start_ns = now_ns;
  } else if (stage == WARMING_UP && now_ns - start_ns >= options.warm_up_ns) {
    open_window(now_ns - start_ns);
  } else if (stage == MEASURING && now_ns - start_ns >= options.duration_ns) {
    mark_window();
    print_figures(count, now_ns - start_ns, process_cpu_ns() - start_cpu_ns);
    stage = FINISHED;
  }
  if (stage == FINISHED)
    return false;
  /* In the warm-up the gaps grow, so that the clock does not slow what is being learnt. */
  next_look = count + (stage == MEASURING ? stride : count / 64 + 1);
  return true;
}

bool meter_count(uint64_t operations) {
  count += operations;
  return count < next_look || look_at_clock();
}

bool meter_warming_up(void) {
  return stage < MEASURING;
}

uint64_t latency_begin(void) {
  if (--until_timed > 0)
    return 0;
  until_timed = stride;
  return stage == MEASURING ? clock_ns() : 0;
}

void latency_end(uint64_t began_ns) {
  if (began_ns)
    histogram_add(&latencies, clock_ns() - began_ns);
}
