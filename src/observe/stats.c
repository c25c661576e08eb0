/* $GYRE_STATS: prints a loop's counters when it is destroyed, or else at exit. */
#include "observer.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static gyre_link observers = {&observers, &observers};
static uint64_t asking_epoch; /* of the last process that made a loop with statistics */
static bool has_printed;

EARLY_CONSTRUCTOR static void handle_forks(void) {
  hold_across_forks(STATS_LOCK, &list_lock, NULL);
}

static void lock(void) {
  finish_fork_early();
  pthread_mutex_lock(&list_lock);
}

static void unlock(void) {
  pthread_mutex_unlock(&list_lock);
}

static double ms(uint64_t time_ns) {
  return (double)time_ns / NS_PER_MS;
}

static double ratio(double part, uint64_t whole) {
  return whole ? part / (double)whole : 0;
}

static uint64_t time_since(uint64_t start_ns) {
  return start_ns ? gyre_clock_ns() - start_ns : 0;
}

static void print_phases(FILE *out, const struct observer *observer, gyre_counters *counters) {
  uint64_t waiting_ns = time_since(observer->wait_start_ns);
  counters->phase_ns[observer->phase] += time_since(observer->phase_start_ns);
  for (gyre_phase phase = 0; phase < (gyre_phase)PHASE_COUNT; phase++) {
    fprintf(out, "  %-17s%10.3f ms", phase_name(phase), ms(counters->phase_ns[phase]));
    if (phase == GYRE_PHASE_POLL)
      fprintf(out, ", of which %.3f ms waiting", ms(counters->wait_ns + waiting_ns));
    fputc('\n', out);
  }
}

static void print_spread(FILE *out, const char *title, uint64_t total_ns, uint64_t largest_ns,
                         uint64_t count, const char *unit) {
  fprintf(out, "  %-17s%10.3f ms on average, %.3f ms at most (%s: %" PRIu64 ")\n", title,
          ratio(ms(total_ns), count), ms(largest_ns), unit, count);
}

static void print_report(FILE *out, const struct observer *observer) {
  const gyre_loop *loop = observer->loop;
  gyre_counters counters;
  gyre_loop_counters(loop, &counters, sizeof counters);
  fprintf(out, "gyre: loop %u of %s[%d] on %s (turns: %" PRIu64 ", callbacks: %" PRIu64 ")\n",
          observer->track.id, program_invocation_short_name, getpid(), loop->backend.name,
          counters.turns, counters.callbacks);
  print_phases(out, observer, &counters);
  fprintf(out, "  %-17s%10.3f ms%s%s\n", "slowest callback", ms(counters.slowest_callback_ns),
          observer->slowest[0] ? ", " : "", observer->slowest);
  print_spread(out, "timer lateness", counters.timer_late_ns, counters.timer_late_max_ns,
               counters.timers_fired, "timers");
  print_spread(out, "pool waiting", counters.pool_wait_ns, counters.pool_wait_max_ns,
               counters.pool_jobs, "jobs");
  fprintf(out, "  %-17s%10.1f events on average, %" PRIu64 " at most (batches: %" PRIu64 ")\n",
          "batch size", ratio((double)counters.batched_events, counters.batches),
          counters.largest_batch, counters.batches);
  fprintf(out,
          "  %-17s%10" PRIu64 " (backend: %" PRIu64 ", data and caches: %" PRIu64
          "); ring entries: %" PRIu64 "\n",
          "syscalls", counters.backend_calls + counters.io_calls, counters.backend_calls,
          counters.io_calls, counters.submissions);
  fprintf(out,
          "  %-17s%10" PRIu64 " (received: %" PRIu64 ", sent: %" PRIu64 ", read: %" PRIu64
          ", written: %" PRIu64 ")\n",
          "bytes via ring",
          counters.backend_bytes_received + counters.backend_bytes_sent +
              counters.backend_bytes_read + counters.backend_bytes_written,
          counters.backend_bytes_received, counters.backend_bytes_sent, counters.backend_bytes_read,
          counters.backend_bytes_written);
  fprintf(out, "  %-17s%10" PRIu64 ", of which %.1f%% avoided the pool\n", "file operations",
          counters.file_ops,
          100 * ratio((double)(counters.file_ops - counters.file_ops_pooled), counters.file_ops));
}

/* One write, so that the reports of several processes do not mingle. A forked child leaves a loop
 * that it has not used to its parent. */
static void print(const struct observer *observer) {
  const gyre_loop *loop = observer->loop;
  if (loop->fork.epoch != fork_epoch() || (!loop->counters.turns && !loop->counters.callbacks))
    return;
  char text[2048];
  FILE *out = fmemopen(text, sizeof text, "w");
  if (!out)
    return;
  print_report(out, observer);
  fclose(out);
  write_without_signals(STDERR_FILENO, text, strlen(text), -1);
  has_printed = true;
}

void stats_enlist(struct observer *observer) {
  lock();
  asking_epoch = fork_epoch();
  gyre_list_append(&observers, &observer->link);
  unlock();
}

void stats_print_and_delist(struct observer *observer) {
  lock();
  if (!gyre_list_empty(&observer->link))
    print(observer);
  gyre_list_remove(&observer->link);
  unlock();
}

__attribute__((destructor)) static void print_at_exit(void) {
  if (!asking_epoch)
    return;
  lock();
  for (gyre_link *link; (link = gyre_list_pop(&observers));) {
    struct observer *observer = GYRE_CONTAINER_OF(link, struct observer, link);
    if (observer->call.start_ns && pthread_equal(observer->caller, pthread_self()))
      count_call(observer, &observer->call, gyre_clock_ns());
    print(observer);
  }
  if (!has_printed && asking_epoch == fork_epoch()) {
    char text[NAME_MAX + 64];
    snprintf(text, sizeof text, "gyre: no loop of %.255s[%d] has run\n",
             program_invocation_short_name, getpid());
    write_without_signals(STDERR_FILENO, text, strlen(text), -1);
  }
  unlock();
}
