/* Says in the results what `gyre compare` measured, and what to bear in mind. */
#include "comparison.h"

#include "cli.h"

#include <stdlib.h>

/* Of one CPU. */
static const double BUSY_CLIENT = 0.9;

/* The first is what a sweep is judged by. At a set rate, throughput is no result. */
static json_t *describe_figures(const struct comparison *comparison) {
  static const char *const of_a_run[] = {"wall_time", "cpu_time", "switches", "peak_memory", NULL};
  static const char *const closed[] = {"throughput", "cpu", "p50", "p99", "peak_memory", NULL};
  static const char *const open[] = {"p99", "p50", "cpu", "throughput", "peak_memory", NULL};
  const char *const *name = comparison->plan.rate ? open : closed;
  json_t *figures = json_array();
  for (name = comparison->target.path ? name : of_a_run; *name; name++)
    json_array_append_new(figures, json_pack("{ss}", "metric", *name));
  return figures;
}

static void describe_requests(const struct comparison *comparison, json_t *method, json_t *workload,
                              bool is_one_of_several) {
  const struct http_plan *plan = &comparison->plan;
  json_object_set_new(method, "load", json_sprintf("GET %s", comparison->target.path));
  json_object_set_new(method, "seconds", json_real(comparison->seconds));
  json_object_set_new(method, "warm_up_seconds", json_real(comparison->warm_up_s));
  json_t *parameters = json_pack("{si so*}", "connections", plan->connections, "rate",
                                 plan->rate ? json_integer(plan->rate) : NULL);
  if (is_one_of_several) {
    json_object_set(workload, "point_of", json_object_get(workload, "name"));
    json_object_set_new(
        workload, "name",
        plan->rate ? json_sprintf("program connections=%u rate=%u", plan->connections, plan->rate)
                   : json_sprintf("program connections=%u", plan->connections));
  } else {
    json_object_update(method, parameters);
  }
  json_object_set_new(workload, "parameters", parameters);
}

json_t *describe_comparison(const struct comparison *comparison, bool is_one_of_several) {
  json_t *command = json_array();
  struct text line;
  text_begin(&line);
  for (const char *const *word = comparison->argv; *word; word++) {
    json_array_append_new(command, json_text(*word));
    fprintf(line.stream, "%s%s", word == comparison->argv ? "" : " ", *word);
  }
  json_t *workload =
      json_pack("{ss so so so s[]}", "name", "program", "description", json_text(text_end(&line)),
                "command", command, "figures", describe_figures(comparison), "series");
  free(line.bytes);
  for (size_t i = 0; i < comparison->trial.subject_count; i++)
    add_series(workload, &comparison->trial.subjects[i]);
  json_t *method = json_object_get(comparison->trial.results, "method");
  if (comparison->load)
    json_object_set_new(method, "load", json_text(comparison->load));
  if (comparison->target.path)
    describe_requests(comparison, method, workload, is_one_of_several);
  return workload;
}

static double sum_of(const json_t *series, const char *field) {
  const json_t *samples = json_object_get(series, "samples");
  double sum = 0;
  for (size_t i = 0; i < json_array_size(samples); i++)
    sum += json_number_value(json_object_get(json_array_get(samples, i), field));
  return sum;
}

static void add_caveat(json_t *results, const json_t *workload, const json_t *series,
                       const char *caveat) {
  add_note(results,
           format_text("%s on %s: %s", text_at(workload, "name"), text_at(series, "name"), caveat));
}

static void examine_series(json_t *results, const json_t *workload, const json_t *series) {
  if (sum_of(series, "unsent") > 0)
    add_caveat(results, workload, series,
               "the server did not keep up with the rate, so its latencies are lower bounds.");
  else if (fell_behind(workload, series))
    add_caveat(results, workload, series,
               "the server did not keep up with the rate, so its latencies grow with --seconds.");
  if (sum_of(series, "retries") > 0)
    add_caveat(results, workload, series,
               "requests were sent again, as the server closed a connection without a reply.");
  if (sum_of(series, "client_cpu_ns") > BUSY_CLIENT * sum_of(series, "wall_ns"))
    add_caveat(results, workload, series,
               "the load used a whole CPU, and may have been the limit. Judge by CPU/op.");
}

void add_caveats(json_t *results) {
  const json_t *workloads = json_object_get(results, "workloads");
  for (size_t i = 0; i < json_array_size(workloads); i++) {
    const json_t *workload = json_array_get(workloads, i);
    const json_t *all = json_object_get(workload, "series");
    for (size_t j = 0; j < json_array_size(all); j++)
      examine_series(results, workload, json_array_get(all, j));
  }
}
