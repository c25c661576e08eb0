/* Makes, stores and opens results. */
#include "results.h"

#include "cli.h"

#include <gyre.h>

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <time.h>

/* Raise it only for a change that an older reader would misread, and keep reading the old ones. */
enum { FORMAT_VERSION = 1 };

json_t *json_text(const char *bytes) {
  json_t *string = json_string(bytes);
  if (string)
    return string;
  char *copy = format_text("%s", bytes);
  for (char *at = copy; *at; at++)
    if (*at & 0x80)
      *at = '?';
  string = json_string(copy);
  free(copy);
  return string;
}

const char *text_at(const json_t *object, const char *key) {
  const char *text = json_string_value(json_object_get(object, key));
  return text ? text : "";
}

json_t *find_named(const json_t *array, const char *name) {
  for (size_t i = 0; i < json_array_size(array); i++)
    if (strcmp(text_at(json_array_get(array, i), "name"), name) == 0)
      return json_array_get(array, i);
  return NULL;
}

json_t *find_series(const json_t *workload, const char *name) {
  return find_named(json_object_get(workload, "series"), name);
}

void add_note(json_t *results, char *text) {
  json_array_append_new(json_object_get(results, "notes"), json_text(text));
  free(text);
}

static json_t *figure_of(json_t *figures, const char *metric) {
  for (size_t i = 0; i < json_array_size(figures); i++)
    if (strcmp(text_at(json_array_get(figures, i), "metric"), metric) == 0)
      return json_array_get(figures, i);
  json_array_append_new(figures, json_pack("{ss s[]}", "metric", metric, "targets"));
  return json_array_get(figures, json_array_size(figures) - 1);
}

/* A reader that does not know "targets" finds the first one in "target" and "native". */
void add_target(json_t *figures, const struct target *target) {
  json_t *figure = figure_of(figures, target->metric);
  json_t *targets = json_object_get(figure, "targets");
  bool first = json_array_size(targets) == 0;
  if (first && strcmp(target->against, BASELINE) == 0)
    json_object_set_new(figure, "target", json_real(target->ratio));
  if (first && strcmp(target->subject, "native-io_uring") == 0)
    json_object_set_new(figure, "native", json_true());
  json_array_append_new(targets, json_pack("{ss ss sf}", "subject", target->subject, "against",
                                           target->against, "ratio", target->ratio));
}

bool get_target(const json_t *figure, size_t index, struct target *target) {
  const json_t *targets = json_object_get(figure, "targets");
  const json_t *item = json_array_get(targets, index);
  target->metric = text_at(figure, "metric");
  if (targets) {
    target->subject = text_at(item, "subject");
    target->against = text_at(item, "against");
    target->ratio = json_number_value(json_object_get(item, "ratio"));
    return item;
  }
  target->subject =
      json_is_true(json_object_get(figure, "native")) ? "native-io_uring" : "io_uring";
  target->against = BASELINE;
  target->ratio = json_number_value(json_object_get(figure, "target"));
  return index == 0 && target->ratio > 0;
}

static void take_first_model(const char *line, void *context) {
  char *model = context;
  if (!model[0])
    sscanf(line, "model name : %255[^\n]", model);
}

static json_t *describe_machine(void) {
  struct utsname system;
  uname(&system);
  char model[256] = "";
  for_each_line("/proc/cpuinfo", take_first_model, model);
  cpu_set_t cpus = {0};
  sched_getaffinity(0, sizeof cpus, &cpus);
  return json_pack("{so so so si}", "kernel", json_text(system.release), "architecture",
                   json_text(system.machine), "cpu", json_text(model[0] ? model : system.machine),
                   "cpus", CPU_COUNT(&cpus));
}

json_t *results_create(const char *kind) {
  char date[32];
  time_t now = time(NULL);
  strftime(date, sizeof date, "%FT%TZ", gmtime(&now));
  return json_pack("{ss si ss ss so s{ss ss} s{} s[] s[]}", "format", RESULTS_FORMAT, "version",
                   FORMAT_VERSION, "kind", kind, "date", date, "machine", describe_machine(),
                   "versions", "gyre", gyre_version(), "liburing", LIBURING_VERSION, "method",
                   "notes", "workloads");
}

/* Complains if it fails. */
static json_t *read_json(const char *path) {
  FILE *file = open_text(path);
  if (!file) {
    complain(0, "cannot read the results in %s: %s", path,
             errno == EILSEQ ? "its UTF-16 is broken" : strerror(errno));
    return NULL;
  }
  json_error_t error;
  json_t *json = json_loadf(file, 0, &error);
  if (ferror(file))
    complain(0, "cannot read the results in %s: %s", path, strerror(errno));
  else if (!json)
    complain(0, "cannot read the results in %s: line %d: %s", path, error.line, error.text);
  fclose(file);
  return json;
}

json_t *results_load(const char *path) {
  json_t *results = read_json(path);
  if (!results)
    return NULL;
  double version = json_number_value(json_object_get(results, "version"));
  if (strcmp(text_at(results, "format"), RESULTS_FORMAT) != 0)
    complain(0, "%s does not hold results of gyre bench or gyre compare", path);
  else if (version < 1)
    complain(0, "%s has no \"version\" that is a number from 1 up", path);
  else if (version > FORMAT_VERSION)
    complain(0, "%s has format version %g, and this Gyre reads up to version %d", path, version,
             FORMAT_VERSION);
  else if (!json_is_array(json_object_get(results, "workloads")))
    complain(0, "%s has no list of workloads", path);
  else
    return results;
  json_decref(results);
  return NULL;
}

static json_t *json_ratio(struct ratio ratio) {
  return json_pack("{sf so* so* ss}", "median", ratio.median, "low", json_real(ratio.low), "high",
                   json_real(ratio.high), "verdict", verdict_of(ratio));
}

/* For other programs that read the file. Gyre works them out again. */
static void add_ratios(const json_t *workload, json_t *figure) {
  const struct metric *metric = find_metric(text_at(figure, "metric"));
  const json_t *all = json_object_get(workload, "series");
  const json_t *baseline = find_series(workload, BASELINE);
  json_t *ratios = json_object();
  for (size_t i = 0; i < json_array_size(all); i++) {
    const json_t *series = json_array_get(all, i);
    struct ratio ratio = paired_ratio(series, baseline, metric);
    if (series != baseline && !isnan(ratio.median))
      json_object_set_new(ratios, text_at(series, "name"), json_ratio(ratio));
  }
  json_object_set_new(figure, "over_libuv", ratios);
}

/* With a line for each number, histograms would make the file four times as large. Only a key can
 * match, as a string has no newline. */
static void put_histograms_on_one_line(char *text) {
  static const char key[] = "\"histogram\": [\n";
  char *kept = text;
  const char *end = text; /* of the histogram that is being copied */
  for (const char *at = text; *at; at++) {
    if (*at == '"' && strncmp(at, key, strlen(key)) == 0)
      end = at + strlen(key) + strspn(at + strlen(key), "0123456789[], \n");
    if (at >= end || !isspace((unsigned char)*at))
      *kept++ = *at;
  }
  *kept = '\0';
}

bool results_save(json_t *results, const char *path) {
  const json_t *workloads = json_object_get(results, "workloads");
  for (size_t i = 0; i < json_array_size(workloads); i++) {
    const json_t *workload = json_array_get(workloads, i);
    const json_t *figures = json_object_get(workload, "figures");
    for (size_t j = 0; j < json_array_size(figures); j++)
      add_ratios(workload, json_array_get(figures, j));
  }
  char *text = json_dumps(results, JSON_INDENT(1) | JSON_REAL_PRECISION(STORED_DIGITS));
  if (text)
    put_histograms_on_one_line(text);
  bool saved = text ? write_output(path, text) : complain(false, "out of memory");
  free(text);
  return saved;
}
