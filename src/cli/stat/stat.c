/* gyre stat: shows the statistics of live processes. */
#include "stat.h"
#include "time/time.h"

#include "base/base.h"

#include <dirent.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

enum format { TABLE, JSON, PROMETHEUS };
enum { ALL_PROCESSES = -1 };

struct request {
  enum format format;
  int interval_ms; /* 0 without --watch */
  int pid, folder; /* or ALL_PROCESSES */
};

struct sample {
  struct process *processes;
  size_t count;
  uint64_t time_ns;
};

static int usage(FILE *out, int status) {
  fputs("Usage: gyre stat [OPTIONS] [PID]\n"
        "Shows the loops, the pool and the calls of a process that runs on Gyre.\n"
        "Without a PID it lists your processes on Gyre, or everyone's if you are root.\n\n"
        "  --watch[=SECONDS]   show each second, or each such interval, until the process ends\n"
        "  --json              print one line of JSON for each process\n"
        "  --prometheus        print metrics in Prometheus's text format\n",
        out);
  return status;
}

static void *resize(void *memory, size_t size) {
  memory = realloc(memory, size ? size : 1);
  if (!memory)
    exit(complain(EXIT_FAILURE, "out of memory"));
  return memory;
}

/* 0 unless it is a process id. */
static int parse_pid(const char *text) {
  char *end;
  long pid = strtol(text, &end, 10);
  return pid > 0 && pid <= INT_MAX && !end[strspn(end, " \t\r\n")] ? (int)pid : 0;
}

/* ---- Reading ---- */

static int explain(int pid, enum outcome outcome) {
  static const char *const causes[] = {
      [HAS_ENDED] = "there is no such process",
      [NOT_PERMITTED] =
          "permission denied. Only root and its own user, in its group, may, and only "
          "root if it has changed its user or its privileges",
      [NOT_PUBLISHED] = "it has no open loop on Gyre, or publishes no statistics, as with "
                        "live_stats=0, cached_files=0 or a seccomp filter that forbids them",
      [OTHER_VERSION] = "its statistics have another format. Use the gyre of its own release",
      [DAMAGED] = "its statistics are damaged",
  };
  const char *cause = outcome == READ_FAILED ? strerror(errno) : causes[outcome];
  if (outcome == NOT_PERMITTED && geteuid() == 0)
    cause = "permission denied. Root needs CAP_SYS_PTRACE and CAP_DAC_OVERRIDE, which it may lack "
            "in a container. Run this as the process's user";
  return complain(EXIT_FAILURE, "cannot read process %d: %s", pid, cause);
}

static enum outcome add_process(struct sample *sample, int folder) {
  struct process process;
  enum outcome outcome = read_process(folder, &process);
  if (outcome == WAS_READ) {
    sample->processes = resize(sample->processes, (sample->count + 1) * sizeof process);
    sample->processes[sample->count++] = process;
  }
  return outcome;
}

/* One process that cannot be read does not hide the others. */
static void add_all_processes(struct sample *sample) {
  DIR *all = opendir("/proc");
  if (!all)
    exit(complain(EXIT_FAILURE, "cannot read /proc: %s", strerror(errno)));
  for (struct dirent *entry; (entry = readdir(all));) {
    int pid = parse_pid(entry->d_name);
    int folder = pid ? open_process(pid) : -1;
    if (folder < 0)
      continue;
    enum outcome outcome = add_process(sample, folder);
    if (outcome == OTHER_VERSION || outcome == DAMAGED || outcome == READ_FAILED)
      explain(pid, outcome);
    close(folder);
  }
  closedir(all);
}

static enum outcome take_sample(const struct request *request, struct sample *sample) {
  *sample = (struct sample){.time_ns = real_clock_ns()};
  if (request->pid != ALL_PROCESSES)
    return add_process(sample, request->folder);
  add_all_processes(sample);
  return WAS_READ;
}

static void free_sample(struct sample *sample) {
  for (size_t i = 0; i < sample->count; i++)
    report_free(&sample->processes[i].report);
  free(sample->processes);
}

static void *copy_of(const void *memory, size_t size) {
  return memcpy(resize(NULL, size), size ? memory : "", size);
}

/* What has happened since `earlier`. A process that is new since then keeps its totals. */
static struct sample change_since(const struct sample *now, const struct sample *earlier) {
  struct sample change = {copy_of(now->processes, now->count * sizeof *now->processes), now->count};
  for (size_t i = 0; i < change.count; i++) {
    struct report *report = &change.processes[i].report;
    report->loops = copy_of(report->loops, report->loop_count * sizeof *report->loops);
    report->calls = copy_of(report->calls, report->call_count * sizeof *report->calls);
    for (size_t j = 0; j < earlier->count; j++)
      if (earlier->processes[j].report.pid == report->pid) {
        report_subtract(report, &earlier->processes[j].report);
        report->interval_ns = now->time_ns - earlier->time_ns;
      }
  }
  return change;
}

/* ---- Printing ---- */

static const char *state_text(const struct loop_report *loop) {
  return loop->state == LOOP_NOT_RUNNING ? "not running" : loop_state_name(loop->state);
}

static void print_loop(const struct loop_report *loop) {
  printf("loop %u: %s", loop->number, state_text(loop));
  if (loop->state == LOOP_BUSY)
    printf(", for %.3f ms in this turn", (double)loop->turn_ns / NS_PER_MS);
  if (loop->loops > 1)
    printf(" (the sum of %" PRIu64 " loops, one after another)", loop->loops);
  putchar('\n');
  print_loop_rows(stdout, loop);
}

static void print_table(const struct report *report) {
  printf("%s[%d] on Gyre %s%s", report->program, report->pid, report->release,
         report->is_stopped ? ", stopped" : "");
  if (report->interval_ns)
    printf(", in the last %.2f s", (double)report->interval_ns / NS_PER_S);
  putchar('\n');
  for (size_t i = 0; i < report->loop_count; i++)
    print_loop(&report->loops[i]);
  if (report->unlisted_loops)
    printf("%" PRIu64 " more loops are not counted\n", report->unlisted_loops);
  puts("all loops:");
  print_pool_rows(stdout, &report->pool);
  print_call_rows(stdout, report);
}

/* The busiest open loop stands for the process, but any loop's turn under way may be the longest.
 */
static void print_list_row(const struct process *process) {
  static const struct loop_report none = {.backend = "-"};
  const struct report *report = &process->report;
  const struct loop_report *busiest = &none;
  uint64_t open = report->unlisted_loops, turn_ns = 0;
  for (size_t i = 0; i < report->loop_count; i++) {
    const struct loop_report *loop = &report->loops[i];
    open += loop->state != LOOP_CLOSED;
    if (loop->state == LOOP_BUSY && loop->turn_ns > turn_ns)
      turn_ns = loop->turn_ns;
    if (loop->state != LOOP_CLOSED && (busiest == &none || loop->busy_ns > busiest->busy_ns))
      busiest = loop;
  }
  char state[32];
  if (turn_ns > 0 && !report->is_stopped)
    snprintf(state, sizeof state, "busy %.1f s", (double)turn_ns / NS_PER_S);
  else
    snprintf(state, sizeof state, "%s", report->is_stopped ? "stopped" : state_text(busiest));
  printf("%7d  %-9s %5" PRIu64 " %5.1f%% %12.3f %7" PRIu64 "  %-12s %s\n", report->pid,
         busiest->backend, open, (double)loop_utilisation(busiest, 1000) / 10,
         (double)histogram_percentile_ns(&busiest->turns, 990) / NS_PER_MS, report->pool.queued,
         state, process->command);
}

static void print_sample(const struct request *request, const struct sample *sample) {
  if (request->format == PROMETHEUS) {
    print_prometheus(sample->processes, sample->count);
    return;
  }
  bool is_list = request->format == TABLE && request->pid == ALL_PROCESSES;
  if (is_list)
    puts(sample->count
             ? "    PID  BACKEND   LOOPS   BUSY  P99 TURN MS  QUEUED  NOW          COMMAND"
             : "No process that you may read has a loop on Gyre.");
  for (size_t i = 0; i < sample->count; i++) {
    if (is_list) {
      print_list_row(&sample->processes[i]);
    } else if (request->format == TABLE) {
      print_table(&sample->processes[i].report);
    } else {
      putchar('{');
      print_json_members(stdout, &sample->processes[i].report);
      puts("}");
    }
  }
}

/* ---- The command ---- */

/* A process may be without a loop for a while, as during an exec. */
static int watch(const struct request *request, struct sample *last) {
  while (fflush(stdout) == 0) {
    poll(NULL, 0, request->interval_ms);
    struct sample now;
    enum outcome outcome = take_sample(request, &now);
    if (outcome == NOT_PUBLISHED)
      continue;
    if (outcome == HAS_ENDED)
      return complain(EXIT_SUCCESS, "process %d has ended", request->pid);
    if (outcome != WAS_READ)
      return explain(request->pid, outcome);
    struct sample change = change_since(&now, last);
    if (request->format == TABLE)
      putchar('\n');
    print_sample(request, &change);
    free_sample(&change);
    free_sample(last);
    *last = now;
  }
  return EXIT_FAILURE;
}

static int show(struct request *request) {
  if (request->pid != ALL_PROCESSES && (request->folder = open_process(request->pid)) < 0)
    return explain(request->pid, errno == ENOENT ? HAS_ENDED : READ_FAILED);
  struct sample sample;
  enum outcome outcome = take_sample(request, &sample);
  if (outcome != WAS_READ)
    return explain(request->pid, outcome);
  print_sample(request, &sample);
  int status = request->interval_ms ? watch(request, &sample) : EXIT_SUCCESS;
  free_sample(&sample);
  return status;
}

/* 0 unless it is in range. */
static int parse_interval_ms(const char *text) {
  char *end;
  double seconds = strtod(text, &end);
  end += strspn(end, " ");
  end += *end == 's' || *end == 'S';
  return seconds >= 0.01 && seconds <= 86400 && !end[strspn(end, " ")] ? (int)(seconds * 1000) : 0;
}

int command_stat(int argc, char **argv) {
  static const struct option options[] = {
      {"watch", optional_argument, NULL, 'w'},
      {"json", no_argument, NULL, 'j'},
      {"prometheus", no_argument, NULL, 'p'},
      {"help", no_argument, NULL, 'h'},
      {NULL, 0, NULL, 0},
  };
  struct request request = {.pid = ALL_PROCESSES};
  bool wants_json = false;
  for (int letter; (letter = next_option(argc, argv, options, false)) != -1;) {
    if (letter == 'j')
      wants_json = true;
    else if (letter == 'p')
      request.format = PROMETHEUS;
    else if (letter != 'w')
      return letter == 'h' ? usage(stdout, EXIT_SUCCESS) : usage(stderr, EXIT_USAGE);
    else if (!(request.interval_ms = parse_interval_ms(optarg ? optarg : "1")))
      return complain(EXIT_USAGE, "--watch takes from 0.01 to 86400 seconds, not \"%s\"", optarg);
  }
  if (request.format == PROMETHEUS && (wants_json || request.interval_ms))
    return complain(EXIT_USAGE, "--prometheus does not go with --%s",
                    wants_json ? "json" : "watch");
  if (wants_json)
    request.format = JSON;
  if (argc - optind > 1)
    return complain(EXIT_USAGE, "stat takes one PID. An interval is given as --watch=SECONDS");
  if (optind < argc && !(request.pid = parse_pid(argv[optind])))
    return complain(EXIT_USAGE, "\"%s\" is not a process id; `gyre stat` lists them", argv[optind]);
  return show(&request);
}
