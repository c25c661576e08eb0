/* Reports in Prometheus's text format, in which all samples of a metric must stand together. */
#include "stat.h"

#include "base/base.h"

#include <inttypes.h>

/* What a sample is about. */
struct subject {
  const char *metric;
  const struct report *report;
  const struct loop_report *loop; /* or NULL */
};

static void print_label(const char *name, const char *text) {
  printf(",%s=", name);
  print_quoted(stdout, text);
}

/* More labels may follow, and then one of the next two. */
static void begin_sample(const struct subject *subject, const char *suffix) {
  printf("gyre_%s%s{pid=\"%d\"", subject->metric, suffix, subject->report->pid);
  print_label("program", subject->report->program);
  if (subject->loop)
    printf(",loop=\"%u\"", subject->loop->number);
}

static void end_with_count(uint64_t count) {
  printf("} %" PRIu64 "\n", count);
}

static double seconds(uint64_t time_ns) {
  return (double)time_ns / NS_PER_S;
}

static void end_with_time(uint64_t time_ns) {
  printf("} %.9f\n", seconds(time_ns));
}

/* ---- Kinds of metric. `value` is the field that a row of the table below names. ---- */

static void print_count(const struct subject *subject, const void *value) {
  begin_sample(subject, "");
  end_with_count(*(const uint64_t *)value);
}

static void print_time(const struct subject *subject, const void *value) {
  begin_sample(subject, "");
  end_with_time(*(const uint64_t *)value);
}

/* One bucket for each doubling, since each is a series that the server must store. */
static void print_histogram(const struct subject *subject, const void *value) {
  const struct histogram *histogram = value;
  uint64_t count = 0;
  for (unsigned i = 0; i < BUCKET_COUNT; i++) {
    count = add_saturating(count, histogram->buckets[i]);
    if (i % BUCKETS_PER_DOUBLING != 0 && i != BUCKET_COUNT - 1)
      continue;
    begin_sample(subject, "_bucket");
    if (i == BUCKET_COUNT - 1)
      print_label("le", "+Inf");
    else
      printf(",le=\"%.9f\"", seconds(bucket_end_ns(i)));
    end_with_count(count);
  }
  begin_sample(subject, "_sum");
  end_with_time(histogram->sum_ns);
  begin_sample(subject, "_count");
  end_with_count(count);
}

static void print_version(const struct subject *subject, const void *value) {
  begin_sample(subject, "");
  print_label("version", value);
  end_with_count(1);
}

static void print_backend(const struct subject *subject, const void *value) {
  if (subject->loop->state == LOOP_CLOSED)
    return;
  begin_sample(subject, "");
  print_label("backend", value);
  print_label("reason", subject->loop->backend_reason);
  end_with_count(1);
}

static void print_calls(const struct subject *subject, const void *value) {
  const struct call_report *calls = *(struct call_report *const *)value;
  for (size_t i = 0; i < subject->report->call_count; i++) {
    begin_sample(subject, "");
    print_label("call", calls[i].kind);
    print_label("route", route_name(calls[i].route));
    print_label("reason", calls[i].reason);
    end_with_count(calls[i].count);
  }
}

#define OF_PROCESS(field) false, offsetof(struct report, field)
#define OF_LOOP(field) true, offsetof(struct loop_report, field)

static const struct metric {
  const char *name, *type;
  void (*print)(const struct subject *subject, const void *value);
  bool is_per_loop;
  size_t offset;
  const char *help;
} metrics[] = {
    {"info", "gauge", print_version, OF_PROCESS(release), "The release of Gyre in the process."},
    {"unlisted_loops", "gauge", print_count, OF_PROCESS(unlisted_loops),
     "Open loops that these metrics have no room for."},
    {"loop_info", "gauge", print_backend, OF_LOOP(backend), "An open loop's backend, and why."},
    {"loop_open_seconds_total", "counter", print_time, OF_LOOP(open_ns),
     "Time for which the loop has existed."},
    {"loop_busy_seconds_total", "counter", print_time, OF_LOOP(busy_ns),
     "Time in which the loop ran and did not wait. Its rate is the utilisation."},
    {"loop_current_turn_seconds", "gauge", print_time, OF_LOOP(turn_ns),
     "How long the turn under way has taken, or 0."},
    {"loop_turn_seconds", "histogram", print_histogram, OF_LOOP(turns),
     "Busy time from one poll to the next."},
    {"loop_timer_lateness_seconds", "histogram", print_histogram, OF_LOOP(timers),
     "Time from a timer's deadline to its callback."},
    {"pool_size", "gauge", print_count, OF_PROCESS(pool.size), "Jobs that may run at once."},
    {"pool_threads", "gauge", print_count, OF_PROCESS(pool.threads), "Worker threads."},
    {"pool_running_jobs", "gauge", print_count, OF_PROCESS(pool.running),
     "Jobs that a worker is running."},
    {"pool_queued_jobs", "gauge", print_count, OF_PROCESS(pool.queued),
     "Jobs that wait for a worker."},
    {"pool_queued_jobs_max", "gauge", print_count, OF_PROCESS(pool.queued_max),
     "The most jobs that have waited at once."},
    {"pool_jobs_total", "counter", print_count, OF_PROCESS(pool.started),
     "Jobs that a worker has started."},
    {"pool_queue_seconds", "histogram", print_histogram, OF_PROCESS(pool.waits),
     "Time until a worker took a job, for a sample of the jobs."},
    {"calls_total", "counter", print_calls, OF_PROCESS(calls),
     "Calls by kind, by route (inline, ring or pool), and by the reason for that route."},
};

static void print_samples(const struct metric *metric, const struct report *report) {
  struct subject subject = {metric->name, report};
  if (!metric->is_per_loop)
    metric->print(&subject, (const char *)report + metric->offset);
  for (size_t i = 0; metric->is_per_loop && i < report->loop_count; i++) {
    subject.loop = &report->loops[i];
    metric->print(&subject, (const char *)subject.loop + metric->offset);
  }
}

void print_prometheus(const struct process *processes, size_t count) {
  for (const struct metric *metric = metrics; metric < metrics + COUNT_OF(metrics); metric++) {
    printf("# HELP gyre_%s %s\n", metric->name, metric->help);
    printf("# TYPE gyre_%s %s\n", metric->name, metric->type);
    for (size_t i = 0; i < count; i++)
      print_samples(metric, &processes[i].report);
  }
}
