/* The table of one workload's sweep. */
#include "points.h"
#include "report.h"

#include "cli.h"

#include <math.h>
#include <stdlib.h>

/* Of one CPU. */
static const double SATURATED = 0.8;

static const char *const metric_names[] = {"throughput", "cpu", "p50", "p99",
                                           "p999",       "max", "busy"};

/* A rate is always a column, so that it stands beside the rate that was achieved. */
static bool is_column(const json_t *points, enum dimension dimension) {
  return count_distinct(points, dimension) > (dimension == RATE ? 0 : 1);
}

char *title_of_sweep(const json_t *points) {
  unsigned columns = 0;
  for (enum dimension each = 0; each < DIMENSIONS; each++)
    columns |= (unsigned)is_column(points, each) << each;
  const json_t *first = json_array_get(points, 0);
  char *description = describe_workload(first, columns);
  char *title = format_text("%s: %s", text_at(first, "point_of"), description);
  free(description);
  return title;
}

static void add_parameters(json_t *row, const json_t *points, const json_t *point) {
  for (enum dimension each = 0; each < DIMENSIONS; each++) {
    double value = parameter_of(point, each);
    char *text = format_parameter(each, value);
    add_cell(row, "%s", !is_column(points, each) ? "" : value > 0 ? text : "closed loop");
    free(text);
  }
}

/* Over all the rounds, so that no unsent request is hidden by a median. */
static void add_unsent(json_t *row, const json_t *series) {
  const json_t *samples = json_object_get(series, "samples");
  double offered = 0;
  double unsent = 0;
  for (size_t i = 0; i < json_array_size(samples); i++) {
    offered += json_number_value(json_object_get(json_array_get(samples, i), "offered"));
    unsent += json_number_value(json_object_get(json_array_get(samples, i), "unsent"));
  }
  if (unsent > 0 && offered > 0)
    add_cell(row, "%.3g%%", 100 * unsent / offered);
  else
    add_cell(row, "%s", "");
}

static void add_rows(json_t *table, const json_t *points, const json_t *point,
                     const struct metric *judge) {
  const json_t *all = json_object_get(point, "series");
  for (size_t i = 0; i < json_array_size(all); i++) {
    const json_t *series = json_array_get(all, i);
    if (isnan(median_value(series, find_metric("throughput"))))
      continue;
    json_t *row = add_row(table);
    add_parameters(row, points, point);
    add_cell(row, "%s", text_at(series, "name"));
    for (size_t j = 0; j < COUNT_OF(metric_names); j++) {
      const struct metric *metric = find_metric(metric_names[j]);
      add_value(row, median_value(series, metric), metric->unit);
    }
    add_unsent(row, series);
    add_syscall_total(row, series);
    add_comparisons(row, point, series, judge);
  }
}

json_t *tabulate_sweep(const json_t *points) {
  /* A curve starts with its closed loops, and is judged as its open ones are. */
  const json_t *last = json_array_get(points, json_array_size(points) - 1);
  const struct metric *judge =
      find_metric(text_at(json_array_get(json_object_get(last, "figures"), 0), "metric"));
  char *over = format_text("%s over " BASELINE, judge->title);
  char *ratio = format_text("%s ratio", judge->title);
  json_t *table = create_table((const char *[]){
      "connections", "size", "depth", "offered", "subject",
      is_column(points, RATE) ? "achieved" : "throughput", "CPU/op", "p50", "p99", "p99.9", "max",
      "CPUs busy", "unsent", "syscalls/op", over, "over", ratio, NULL});
  free(over);
  free(ratio);
  for (size_t i = 0; i < json_array_size(points); i++)
    add_rows(table, points, json_array_get(points, i), judge);
  return table;
}

char *doubt_saturation(const json_t *points) {
  json_t *names = json_object();
  struct text list;
  text_begin(&list);
  for (size_t i = 0; i < json_array_size(points); i++) {
    const json_t *point = json_array_get(points, i);
    const json_t *all = json_object_get(point, "series");
    for (size_t j = 0; j < json_array_size(all); j++) {
      const json_t *series = json_array_get(all, j);
      const char *name = text_at(series, "name");
      if (fell_behind(point, series) && median_value(series, find_metric("busy")) < SATURATED &&
          !json_object_get(names, name)) {
        fprintf(list.stream, "%s%s", json_object_size(names) ? ", " : "", name);
        json_object_set_new(names, name, json_true());
      }
    }
  }
  char *doubt = NULL;
  if (text_end(&list)[0])
    doubt = format_text("These fell behind a rate with under %g CPUs busy: %s. The limit there may "
                        "be the client or the number of connections, and not the server.",
                        SATURATED, list.bytes);
  free(list.bytes);
  json_decref(names);
  return doubt;
}
