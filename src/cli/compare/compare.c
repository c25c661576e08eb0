/* gyre compare: measures the user's own program on libuv, and on Gyre's backends. */
#include "comparison.h"

#include "cli.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Of one CPU. */
static const double BUSY_CLIENT = 0.9;

/* Frees `fault`. */
static int check_run(const struct child *program, char *fault) {
  char *wrong_library = check_report(program);
  int status = 0;
  if (fault)
    status = complain(EXIT_FAILURE, "on %s, %s", program->subject->name, fault);
  else if (wrong_library)
    status = complain(EXIT_FAILURE, "on %s, the program %s", program->subject->name, wrong_library);
  free(fault);
  free(wrong_library);
  return status;
}

static struct child program_on(const struct comparison *comparison, const struct subject *subject) {
  return (struct child){.argv = comparison->argv,
                        .subject = subject,
                        .report = comparison->report,
                        .drop_output = true};
}

/* `series` is NULL for a run that only warms the caches. */
static int run_once(const struct comparison *comparison, const struct subject *subject,
                    json_t *series) {
  struct child program = program_on(comparison, subject);
  json_t *sample = json_object();
  int status = check_run(&program, run_program(comparison, &program, sample));
  if (!status && series)
    json_array_append(json_object_get(series, "samples"), sample);
  json_decref(sample);
  child_free(&program);
  return status;
}

/* The first run on libuv has no drop-in, so a Gyre loop in it is the program's own. That finds
 * libgyre however it is linked, and behind any script. If such a run fails, the next says why. */
static int try_baseline(struct comparison *comparison, bool *is_native) {
  struct child program = program_on(comparison, find_subject(&comparison->trial, BASELINE));
  json_t *sample = json_object();
  char *fault = run_program(comparison, &program, sample);
  *is_native = unlink(comparison->report) == 0;
  int status = 0;
  if (*is_native)
    free(fault);
  else
    status = check_run(&program, fault);
  json_decref(sample);
  child_free(&program);
  return status;
}

static int leave_out_libuv(struct trial *trial) {
  drop_baseline(trial);
  if (trial->subject_count == 0)
    return complain(EXIT_USAGE, "the program is native: it uses libgyre, and cannot run on libuv");
  announce(trial, format_text("The program is native: it uses libgyre. So libuv is left out, and "
                              "ratios are over %s.",
                              trial->subjects[0].name));
  return 0;
}

/* Each subject gets a run that does not count. libuv, if it is one, is the first. */
static int try_subjects(struct comparison *comparison) {
  struct trial *trial = &comparison->trial;
  show_progress(trial, "trying each subject", 0);
  bool is_native = false;
  int status = find_subject(trial, BASELINE) ? try_baseline(comparison, &is_native) : 0;
  if (is_native)
    status = leave_out_libuv(trial);
  else
    warn_if_out_of_reach(comparison->argv);
  bool has_baseline = find_subject(trial, BASELINE);
  if (has_baseline && !trial->libuv)
    add_note(trial->results, format_text("libuv is the one that the program loads."));
  for (size_t i = has_baseline; !status && i < trial->subject_count; i++)
    status = run_once(comparison, &trial->subjects[i], NULL);
  return status;
}

static json_t *describe_figures(const struct comparison *comparison) {
  static const char *const of_a_run[] = {"wall_time", "cpu_time", "switches", "peak_memory", NULL};
  static const char *const of_requests[] = {"throughput", "cpu", "p50", "p99", "peak_memory", NULL};
  json_t *figures = json_array();
  for (const char *const *name = comparison->target.path ? of_requests : of_a_run; *name; name++)
    json_array_append_new(figures, json_pack("{ss}", "metric", *name));
  return figures;
}

static void describe_load(const struct comparison *comparison, json_t *workload) {
  json_t *method = json_object_get(comparison->trial.results, "method");
  if (comparison->load)
    json_object_set_new(method, "load", json_text(comparison->load));
  if (!comparison->target.path)
    return;
  json_object_set_new(method, "load", json_sprintf("GET %s", comparison->target.path));
  json_object_set_new(method, "seconds", json_real(comparison->seconds));
  json_object_set_new(method, "warm_up_seconds", json_real(comparison->warm_up_s));
  json_t *parameters = json_pack("{si}", "connections", comparison->plan.connections);
  if (comparison->plan.rate > 0)
    json_object_set_new(parameters, "rate", json_integer((json_int_t)comparison->plan.rate));
  json_object_update(method, parameters);
  json_object_set_new(workload, "parameters", parameters);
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
  json_t *workload =
      json_pack("{ss so so so s[]}", "name", "program", "description", json_text(line), "command",
                command, "figures", describe_figures(comparison), "series");
  free(line);
  describe_load(comparison, workload);
  json_array_append_new(json_object_get(comparison->trial.results, "workloads"), workload);
  return workload;
}

static double sum_of(const json_t *series, const char *field) {
  const json_t *samples = json_object_get(series, "samples");
  double sum = 0;
  for (size_t i = 0; i < json_array_size(samples); i++)
    sum += json_number_value(json_object_get(json_array_get(samples, i), field));
  return sum;
}

/* Says where the figures of --http are not simply the server's. */
static void add_caveats(json_t *results, const json_t *series) {
  const char *name = text_at(series, "name");
  if (sum_of(series, "unsent") > 0)
    add_note(results, format_text("On %s, the server did not keep up with the rate. Its latencies "
                                  "are lower bounds.",
                                  name));
  if (sum_of(series, "retries") > 0)
    add_note(results, format_text("On %s, %.0f requests were sent again, as the server closed a "
                                  "kept connection without a reply.",
                                  name, sum_of(series, "retries")));
  if (sum_of(series, "client_cpu_ns") > BUSY_CLIENT * sum_of(series, "wall_ns"))
    add_note(results, format_text("On %s, the load used a whole CPU, and may have been the limit. "
                                  "Judge by CPU/op.",
                                  name));
}

static int run_rounds(const struct comparison *comparison) {
  const struct trial *trial = &comparison->trial;
  json_t *workload = describe(comparison);
  json_t *series[SUBJECTS_MAX] = {0};
  for (size_t i = 0; i < trial->subject_count; i++)
    series[i] = add_series(workload, &trial->subjects[i]);
  int status = 0;
  for (unsigned round = 0; !status && round < trial->rounds; round++) {
    show_progress(trial, "measuring", round);
    for (size_t turn = 0; !status && turn < trial->subject_count; turn++) {
      size_t i = turn_order(round, turn, trial->subject_count);
      status = run_once(comparison, &trial->subjects[i], series[i]);
    }
  }
  for (size_t i = 0; i < trial->subject_count; i++)
    add_caveats(trial->results, series[i]);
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
  comparison->report = keep(&comparison->trial, format_text("%s/report", scratch));
  status = try_subjects(comparison);
  return status ? status : run_rounds(comparison);
}

int command_compare(int argc, char **argv) {
  struct comparison comparison = {0};
  int status = read_comparison(argc, argv, &comparison);
  if (!status && comparison.argv)
    status = trial_end(&comparison.trial, compare(&comparison));
  http_free_target(&comparison.target);
  return status;
}
