/* gyre compare: measures the user's own program on libuv, and on Gyre's backends. */
#include "comparison.h"

#include "cli.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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
    return complain(
        EXIT_USAGE,
        "the program is native, or already loads Gyre's libuv.so.1, so it cannot run on libuv");
  announce(trial, format_text("The program is native, or already loads Gyre's libuv.so.1. So libuv "
                              "is left out, and ratios are over %s.",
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

/* A point is one combination of --connections and --rate, and one workload in the results. */
static size_t count_points(const struct comparison *comparison) {
  return comparison->sweep.values[CONNECTIONS].count * comparison->sweep.values[RATE].count;
}

static void choose_point(struct comparison *comparison, size_t point) {
  const struct values *connections = &comparison->sweep.values[CONNECTIONS];
  const struct values *rates = &comparison->sweep.values[RATE];
  comparison->plan.connections = (unsigned)connections->each[point / rates->count];
  comparison->plan.rate = (unsigned)rates->each[point % rates->count];
}

static int run_round(const struct comparison *comparison, const json_t *workload, unsigned round) {
  const struct trial *trial = &comparison->trial;
  const json_t *series = json_object_get(workload, "series");
  int status = 0;
  for (size_t turn = 0; !status && turn < trial->subject_count; turn++) {
    size_t i = turn_order(round, turn, trial->subject_count);
    status = run_once(comparison, &trial->subjects[i], json_array_get(series, i));
  }
  return status;
}

/* Each round visits every point, so that drift cannot pass for a trend. */
static int run_rounds(struct comparison *comparison) {
  const struct trial *trial = &comparison->trial;
  json_t *workloads = json_object_get(trial->results, "workloads");
  size_t points = count_points(comparison);
  for (size_t point = 0; point < points; point++) {
    choose_point(comparison, point);
    json_array_append_new(workloads, describe_comparison(comparison, points > 1));
  }
  int status = 0;
  for (unsigned round = 0; !status && round < trial->rounds; round++) {
    show_progress(trial, "measuring", round);
    for (size_t turn = 0; !status && turn < points; turn++) {
      size_t point = turn_order(round, turn, points);
      choose_point(comparison, point);
      status = run_round(comparison, json_array_get(workloads, point), round);
    }
  }
  add_caveats(trial->results);
  return status;
}

static int compare(struct comparison *comparison) {
  unsigned kinds = comparison->trial.wanted ? ON_UV | ON_FAST : ON_UV;
  int status = trial_begin(&comparison->trial, "compare", kinds);
  if (status)
    return status;
  if (find_simulated(&comparison->trial))
    announce(
        &comparison->trial,
        format_text("With virtual_time, Gyre skips the waits for timers, and switches off fast "
                    "and other fast paths. These are the figures of a simulation."));
  const char *parent = getenv("TMPDIR");
  const char *scratch = make_scratch(parent && parent[0] ? parent : "/tmp");
  if (!scratch)
    return EXIT_FAILURE;
  comparison->report = keep(&comparison->trial, format_text("%s/report", scratch));
  choose_point(comparison, 0);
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
