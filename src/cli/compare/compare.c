/* gyre compare: measures the user's own program on libuv, and on Gyre's two backends. */
#include "group.h"

#include "bench/trial.h"
#include "cli.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_ROUNDS = 9, DEFAULT_LIMIT_S = 600, STARTING_LIMIT_S = 60, STOPPING_LIMIT_S = 2 };

static const double LOOK_INTERVAL_S = 0.02;

struct comparison {
  struct trial trial;
  const char *const *argv;
  const char *load, *before, *after;
  double port, limit_s;
  char *report;
};

struct outcome {
  uint64_t wall_ns;
  struct usage usage;
};

static int print_help(void) {
  printf("Usage: gyre compare [OPTIONS] -- PROGRAM ARGS...\n"
         "Runs a libuv program, such as Node.js, on libuv, and on Gyre with epoll and io_uring.\n"
         "It reports wall time, CPU time, context switches and peak memory.\n\n"
         "  --load 'COMMAND'      the program is a server, measured while this shell command runs\n"
         "  --port N              start the load once this port is open (default: any socket)\n"
         "  --before 'COMMAND'    a shell command before each run or load, which is not measured\n"
         "  --after 'COMMAND'     the same after it; if either fails, there is no figure\n"
         "  --timeout S           the limit on one run (default: %d)\n"
         "%s",
         DEFAULT_LIMIT_S, trial_help);
  return EXIT_SUCCESS;
}

static int64_t to_ns(struct timeval time) {
  return time.tv_sec * 1000000000LL + time.tv_usec * 1000LL;
}

/* These return NULL, or what went wrong. */

static char *run_unmeasured(const struct comparison *comparison, const char *option,
                            const char *command) {
  if (!command)
    return NULL;
  struct child shell = {.argv = (const char *[]){"/bin/sh", "-c", command, NULL},
                        .drop_output = true};
  child_run(&shell, comparison->limit_s);
  char *fault = shell.failure ? format_text("the %s command %s", option, shell.failure) : NULL;
  child_free(&shell);
  return fault;
}

static char *run_to_end(const struct comparison *comparison, struct child *program,
                        struct outcome *outcome) {
  char *fault = run_unmeasured(comparison, "--before", comparison->before);
  if (fault)
    return fault;
  child_run(program, comparison->limit_s);
  const struct rusage *used = &program->usage;
  outcome->wall_ns = program->wall_ns;
  outcome->usage = (struct usage){
      .cpu_ns = to_ns(used->ru_utime) + to_ns(used->ru_stime),
      .context_switches = used->ru_nvcsw + used->ru_nivcsw,
      .peak_bytes = used->ru_maxrss * 1024LL,
  };
  return program->failure ? format_text("the program %s", program->failure) : NULL;
}

static char *await_listening(const struct comparison *comparison, struct child *server) {
  double limit_s = comparison->limit_s < STARTING_LIMIT_S ? comparison->limit_s : STARTING_LIMIT_S;
  for (bool listens = false; !listens;) {
    listens = group_listens(server->pid, (unsigned)comparison->port);
    /* The wait after the last look lets it open its other sockets and settle. */
    if (child_wait(server, LOOK_INTERVAL_S))
      return format_text("the server ended before the load began");
    if (!listens && (double)server->wall_ns > limit_s * 1e9)
      return format_text("the server was not listening after %g s", limit_s);
  }
  return NULL;
}

static int64_t growth(int64_t before, int64_t after) {
  return after > before ? after - before : 0;
}

static char *apply_load(const struct comparison *comparison, struct child *server,
                        struct outcome *outcome) {
  struct child load = {.argv = (const char *[]){"/bin/sh", "-c", comparison->load, NULL},
                       .drop_output = true};
  struct usage before = group_usage(server->pid);
  child_run(&load, comparison->limit_s);
  struct usage after = group_usage(server->pid);
  outcome->wall_ns = load.wall_ns;
  outcome->usage =
      (struct usage){growth(before.cpu_ns, after.cpu_ns),
                     growth(before.context_switches, after.context_switches), after.peak_bytes};
  char *fault = NULL;
  /* A server that is just dying has closed its sockets, but cannot be waited for yet. */
  if (child_wait(server, LOOK_INTERVAL_S))
    fault = format_text("the server ended under the load");
  else if (load.failure)
    fault = format_text("the load command %s", load.failure);
  child_free(&load);
  return fault;
}

static char *run_under_load(const struct comparison *comparison, struct child *server,
                            struct outcome *outcome) {
  child_start(server);
  char *fault = await_listening(comparison, server);
  if (!fault)
    fault = run_unmeasured(comparison, "--before", comparison->before);
  if (!fault)
    fault = apply_load(comparison, server, outcome);
  bool ended = child_wait(server, 0);
  kill(-server->pid, SIGTERM);
  child_wait(server, STOPPING_LIMIT_S);
  child_finish(server);
  if (!fault || !ended)
    return fault;
  char *fuller =
      format_text("%s: it %s", fault, server->failure ? server->failure : "exited with status 0");
  free(fault);
  return fuller;
}

/* `samples` is NULL for a run that only warms the caches. */
static int run_once(const struct comparison *comparison, const struct subject *subject,
                    json_t *samples) {
  struct child program = {.argv = comparison->argv,
                          .subject = subject,
                          .report = comparison->report,
                          .drop_output = true};
  struct outcome outcome = {0};
  char *fault = (comparison->load ? run_under_load : run_to_end)(comparison, &program, &outcome);
  if (!fault)
    fault = run_unmeasured(comparison, "--after", comparison->after);
  char *wrong_library = check_report(&program);
  int status = 0;
  if (fault)
    status = complain(EXIT_FAILURE, "on %s, %s", subject->name, fault);
  else if (wrong_library)
    status = complain(EXIT_FAILURE, "on %s, the program %s", subject->name, wrong_library);
  else if (samples)
    json_array_append_new(samples,
                          json_pack("{sI sI sI sI}", "wall_ns", (json_int_t)outcome.wall_ns,
                                    "cpu_ns", (json_int_t)outcome.usage.cpu_ns, "context_switches",
                                    (json_int_t)outcome.usage.context_switches, "peak_bytes",
                                    (json_int_t)outcome.usage.peak_bytes));
  free(fault);
  free(wrong_library);
  child_free(&program);
  return status;
}

static json_t *describe(const struct comparison *comparison) {
  json_t *command = json_array();
  char *line = format_text("%s", "");
  for (const char *const *word = comparison->argv; *word; word++) {
    json_array_append_new(command, json_text(*word));
    char *longer = format_text("%s%s%s", line, line[0] ? " " : "", *word);
    free(line);
    line = longer;
  }
  json_t *workloads = json_object_get(comparison->trial.results, "workloads");
  json_array_append_new(workloads,
                        json_pack("{ss so so s[{ss}{ss}{ss}{ss}] s[]}", "name", "program",
                                  "description", json_text(line), "command", command, "figures",
                                  "metric", "wall_time", "metric", "cpu_time", "metric", "switches",
                                  "metric", "peak_memory", "series"));
  free(line);
  if (comparison->load)
    json_object_set_new(json_object_get(comparison->trial.results, "method"), "load",
                        json_text(comparison->load));
  return json_array_get(workloads, 0);
}

static int run_rounds(const struct comparison *comparison) {
  const struct trial *trial = &comparison->trial;
  json_t *workload = describe(comparison);
  json_t *samples[SUBJECTS_MAX] = {0};
  int status = 0;
  show_progress(trial, "trying each subject", 0);
  for (size_t i = 0; !status && i < trial->subject_count; i++) {
    samples[i] = json_object_get(add_series(workload, &trial->subjects[i]), "samples");
    status = run_once(comparison, &trial->subjects[i], NULL);
  }
  for (unsigned round = 0; !status && round < trial->rounds; round++) {
    show_progress(trial, "measuring", round);
    for (size_t turn = 0; !status && turn < trial->subject_count; turn++) {
      size_t i = turn_order(round, turn, trial->subject_count);
      status = run_once(comparison, &trial->subjects[i], samples[i]);
    }
  }
  return status;
}

static int compare(struct comparison *comparison) {
  unsigned kinds = comparison->trial.wanted ? ON_UV | ON_FAST : ON_UV;
  int status = trial_begin(&comparison->trial, "compare", kinds);
  if (status)
    return status;
  const char *parent = getenv("TMPDIR");
  const char *scratch = make_scratch(parent && parent[0] ? parent : "/tmp");
  if (!scratch)
    return EXIT_FAILURE;
  if (!comparison->trial.libuv)
    add_note(comparison->trial.results, format_text("libuv is the one that the program loads."));
  warn_if_out_of_reach(comparison->argv);
  comparison->report = format_text("%s/report", scratch);
  status = run_rounds(comparison);
  free(comparison->report);
  return status;
}

int command_compare(int argc, char **argv) {
  static const struct option options[] = {
      {"load", required_argument, NULL, 'l'},
      {"before", required_argument, NULL, 'b'},
      {"after", required_argument, NULL, 'a'},
      {"port", required_argument, NULL, 'p'},
      {"timeout", required_argument, NULL, 't'},
      TRIAL_OPTIONS,
      {NULL, 0, NULL, 0},
  };
  struct comparison comparison = {.trial.rounds = DEFAULT_ROUNDS, .limit_s = DEFAULT_LIMIT_S};
  int status = 0;
  for (int letter; !status && (letter = next_option(argc, argv, options, true)) != -1;) {
    if (letter == 'h')
      return print_help();
    if (letter == 'l')
      comparison.load = optarg;
    else if (letter == 'b')
      comparison.before = optarg;
    else if (letter == 'a')
      comparison.after = optarg;
    else if (letter == 'p')
      status = parse_number("--port", 1, 65535, &comparison.port);
    else if (letter == 't')
      status = parse_number("--timeout", 0.01, 1e6, &comparison.limit_s);
    else
      status = trial_option(&comparison.trial, letter);
  }
  if (status)
    return status;
  if (optind == argc)
    return complain(EXIT_USAGE, "no program to compare; --help shows the usage");
  if (comparison.port > 0 && !comparison.load)
    return complain(EXIT_USAGE, "--port needs --load");
  comparison.argv = (const char *const *)argv + optind;
  return trial_end(&comparison.trial, compare(&comparison));
}
