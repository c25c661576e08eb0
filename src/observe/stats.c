/* $GYRE_STATS and $GYRE_STATS_FILE: report on a loop when it is destroyed, or else at exit. */
#include "observer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static gyre_link observers = {&observers, &observers};
static uint64_t asking_epoch; /* of the last process that asked for a table */
static bool has_enlisted, has_printed;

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

static bool wants_table(void) {
  static const char *const refusals[] = {"", "0", "off", "no", "false"};
  const char *text = secure_getenv("GYRE_STATS");
  char word[8] = "";
  if (text)
    clean_name(word, sizeof word, text, strlen(text));
  for (size_t i = 0; i < COUNT_OF(refusals); i++)
    if (strcmp(word, refusals[i]) == 0)
      return false;
  return true;
}

static const char *wanted_file(void) {
  const char *path = secure_getenv("GYRE_STATS_FILE");
  return path && path[0] ? path : NULL;
}

bool stats_are_wanted(void) {
  return wants_table() || wanted_file();
}

/* ---- What only a timed loop knows ---- */

static double ms(uint64_t time_ns) {
  return (double)time_ns / NS_PER_MS;
}

static double ratio(double part, uint64_t whole) {
  return whole ? part / (double)whole : 0;
}

static uint64_t time_since(uint64_t start_ns) {
  return start_ns ? real_clock_ns() - start_ns : 0;
}

/* With the phase and the wait that are under way. */
static gyre_counters counters_now(const struct observer *observer) {
  gyre_counters counters;
  gyre_loop_counters(observer->loop, &counters, sizeof counters);
  counters.wait_ns += time_since(observer->wait_start_ns);
  counters.phase_ns[observer->phase] += time_since(observer->phase_start_ns);
  return counters;
}

static void print_phases(FILE *out, const gyre_counters *counters) {
  for (gyre_phase phase = 0; phase < (gyre_phase)PHASE_COUNT; phase++) {
    fprintf(out, "  %-17s%10.3f ms", phase_name(phase), ms(counters->phase_ns[phase]));
    if (phase == GYRE_PHASE_POLL)
      fprintf(out, ", of which %.3f ms waiting", ms(counters->wait_ns));
    fputc('\n', out);
  }
}

static void print_spread(FILE *out, const char *title, uint64_t total_ns, uint64_t largest_ns,
                         uint64_t count, const char *unit) {
  fprintf(out, "  %-17s%10.3f ms on average, %.3f ms at most (%s: %" PRIu64 ")\n", title,
          ratio(ms(total_ns), count), ms(largest_ns), unit, count);
}

static void print_counters(FILE *out, const struct observer *observer) {
  const gyre_loop *loop = observer->loop;
  const gyre_counters counters = counters_now(observer);
  fprintf(out, "gyre: loop %u of %s[%d] on %s (turns: %" PRIu64 ", callbacks: %" PRIu64 ")\n",
          observer->track.id, program_invocation_short_name, getpid(), loop->backend.name,
          counters.turns, counters.callbacks);
  print_phases(out, &counters);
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

static void print_json_counters(FILE *out, const struct observer *observer) {
  const gyre_counters counters = counters_now(observer);
  char slowest[sizeof observer->slowest];
  copy_clean_text(slowest, sizeof slowest, observer->slowest, sizeof slowest);
  fputs(",\"slowest_callback\":", out);
  print_quoted(out, slowest);
  for (gyre_phase phase = 0; phase < (gyre_phase)PHASE_COUNT; phase++)
    fprintf(out, "%s\"%s\":%" PRIu64, phase ? "," : ",\"counters\":{\"phase_ns\":{",
            phase_name(phase), counters.phase_ns[phase]);
  fputc('}', out);
#define PRINT(field) fprintf(out, ",\"" #field "\":%" PRIu64, counters.field)
  PRINT(wait_ns), PRINT(turns), PRINT(callbacks), PRINT(slowest_callback_ns);
  PRINT(timers_fired), PRINT(timer_late_ns), PRINT(timer_late_max_ns);
  PRINT(pool_jobs), PRINT(pool_wait_ns), PRINT(pool_wait_max_ns);
  PRINT(batches), PRINT(batched_events), PRINT(largest_batch);
  PRINT(backend_calls), PRINT(io_calls), PRINT(submissions);
  PRINT(backend_bytes_received), PRINT(backend_bytes_sent);
  PRINT(backend_bytes_read), PRINT(backend_bytes_written);
  PRINT(file_ops), PRINT(file_ops_pooled);
#undef PRINT
  fputc('}', out);
}

/* ---- Reports ---- */

static bool read_own_record(const struct observer *observer, struct report *report) {
  const struct live_state *live = &observer->loop->observe.live;
  struct live_record record = *live->record;
  memcpy(record.socket_calls, live->socket_calls, sizeof record.socket_calls);
  return report_add_loop(report, live->header, &record, observer->track.id, 0);
}

static bool make_report(const struct observer *observer, struct report *report) {
  if (!read_own_record(observer, report))
    return false;
  if (observer->stats.epoch == fork_epoch())
    report_subtract(report, &observer->stats.earlier);
  struct loop_report *loop = report->loops;
  if (loop->state == LOOP_BUSY) /* the process exits from a callback */
    count_time(&loop->turns, loop->turn_ns, 1);
  loop->loops = 1;
  report_add_pool(report, observer->loop->observe.live.header);
  report->pid = getpid();
  copy_clean_text(report->program, sizeof report->program, program_invocation_short_name,
                  strlen(program_invocation_short_name));
  return true;
}

static void print_table(FILE *out, const struct observer *observer, const struct report *report) {
  print_counters(out, observer);
  print_loop_rows(out, report->loops);
  print_pool_rows(out, &report->pool);
  print_call_rows(out, report);
}

static void print_json(FILE *out, const struct observer *observer, const struct report *report) {
  fputc('{', out);
  print_json_members(out, report);
  print_json_counters(out, observer);
  fputs("}\n", out);
}

typedef void print_fn(FILE *out, const struct observer *observer, const struct report *report);

/* One write, so that the reports of several processes do not mingle. */
static int write_report(int fd, print_fn *print, const struct observer *observer,
                        const struct report *report) {
  char *text = NULL;
  size_t length = 0;
  FILE *out = open_memstream(&text, &length);
  if (!out)
    return -ENOMEM;
  print(out, observer, report);
  ssize_t written = fclose(out) == 0 ? write_without_signals(fd, text, length, -1) : -ENOMEM;
  free(text);
  return written < 0 ? (int)written : (size_t)written < length ? -ENOSPC : 0;
}

/* False if it has had to complain. */
static bool append_to_file(const struct observer *observer, const struct report *report) {
  const char *path = observer->stats.path;
  int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0666);
  int error = fd < 0 ? -errno : write_report(fd, print_json, observer, report);
  if (fd >= 0 && close_fd(fd) != 0 && !error)
    error = -errno;
  if (!error)
    return true;
  char text[PATH_MAX + 128];
  snprintf(text, sizeof text, "gyre: cannot write statistics to %.*s: %s\n", PATH_MAX, path,
           strerror(-error));
  write_without_signals(STDERR_FILENO, text, strlen(text), -1);
  return false;
}

/* A forked child leaves a loop that it has not used to its parent. What the file does not take goes
 * to standard error. */
static void print(const struct observer *observer) {
  const gyre_loop *loop = observer->loop;
  if (loop->fork.epoch != fork_epoch() || loop->observe.live.epoch != fork_epoch() ||
      (!loop->counters.turns && !loop->counters.callbacks))
    return;
  struct report report = {0};
  if (make_report(observer, &report)) {
    bool is_stored = observer->stats.path && append_to_file(observer, &report);
    if (!is_stored || observer->stats.to_stderr)
      write_report(STDERR_FILENO, print_table, observer, &report);
  }
  report_free(&report);
  has_printed = true;
}

char *absolute_stats_path(const char *path) {
  char folder[PATH_MAX];
  if (path[0] == '/' || !getcwd(folder, sizeof folder))
    return strdup(path);
  char *whole;
  return asprintf(&whole, "%s/%s", folder, path) < 0 ? NULL : whole;
}

/* Later loops and descendants must find the same file from any folder. Replacing a variable swaps
 * one pointer, so other threads may go on reading. False without memory. */
static bool settle_path(struct stats_request *request) {
  lock();
  const char *path = wanted_file();
  request->path = path ? absolute_stats_path(path) : NULL;
  if (request->path && path[0] != '/')
    setenv("GYRE_STATS_FILE", request->path, 1);
  unlock();
  return !path || request->path;
}

int stats_enlist(struct observer *observer) {
  struct stats_request *request = &observer->stats;
  request->to_stderr = wants_table();
  request->epoch = fork_epoch();
  gyre_list_init(&observer->link);
  if (!settle_path(request) || (observer->loop->observe.live.record->loops > 1 &&
                                !read_own_record(observer, &request->earlier)))
    return fail_with(-ENOMEM, "no memory for a loop's statistics");
  lock();
  has_enlisted = true;
  if (request->to_stderr)
    asking_epoch = fork_epoch();
  gyre_list_append(&observers, &observer->link);
  unlock();
  return 0;
}

void stats_print_and_delist(struct observer *observer) {
  lock();
  if (!gyre_list_empty(&observer->link))
    print(observer);
  gyre_list_remove(&observer->link);
  unlock();
  report_free(&observer->stats.earlier);
  free(observer->stats.path);
}

__attribute__((destructor)) static void print_at_exit(void) {
  if (!has_enlisted)
    return;
  lock();
  for (gyre_link *link; (link = gyre_list_pop(&observers));) {
    struct observer *observer = GYRE_CONTAINER_OF(link, struct observer, link);
    if (observer->call.start_ns && pthread_equal(observer->caller, pthread_self()))
      count_call(observer, &observer->call, real_clock_ns());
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
