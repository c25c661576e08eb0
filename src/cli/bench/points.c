#include "points.h"

#include "cli.h"

#include <math.h>
#include <stdlib.h>

/* Of the rate. The last replies always come a little after the end. */
static const double KEPT_UP = 0.95;

const char *const dimension_names[DIMENSIONS] = {"connections", "size", "depth", "rate"};

bool is_point(const json_t *workload) {
  return text_at(workload, "point_of")[0];
}

double parameter_of(const json_t *workload, enum dimension dimension) {
  const json_t *parameters = json_object_get(workload, "parameters");
  return fmax(json_number_value(json_object_get(parameters, dimension_names[dimension])), 0);
}

bool fell_behind(const json_t *workload, const json_t *series) {
  return median_value(series, find_metric("throughput")) < KEPT_UP * parameter_of(workload, RATE);
}

json_t *find_sweeps(const json_t *workloads) {
  json_t *sweeps = json_array();
  json_t *by_name = json_object();
  for (size_t i = 0; i < json_array_size(workloads); i++) {
    json_t *workload = json_array_get(workloads, i);
    const char *name = text_at(workload, "point_of");
    if (name[0] && !json_object_get(by_name, name)) {
      json_object_set_new(by_name, name, json_array());
      json_array_append(sweeps, json_object_get(by_name, name));
    }
    json_array_append(json_object_get(by_name, name), workload);
  }
  json_decref(by_name);
  return sweeps;
}

size_t count_distinct(const json_t *points, enum dimension dimension) {
  size_t count = 0;
  for (size_t i = 0; i < json_array_size(points); i++) {
    double value = parameter_of(json_array_get(points, i), dimension);
    size_t first = 0;
    while (parameter_of(json_array_get(points, first), dimension) != value)
      first++;
    count += value > 0 && first == i;
  }
  return count;
}

char *format_parameter(enum dimension dimension, double value) {
  if (dimension == SIZE)
    return fmod(value, 1024) == 0 ? format_text("%.0f KiB", value / 1024)
                                  : format_text("%.0f B", value);
  if (dimension == RATE)
    return value >= 1000 ? format_text("%.10gk/s", value / 1000) : format_text("%.0f/s", value);
  return format_text("%.0f", value);
}

char *describe_workload(const json_t *workload, unsigned left_out) {
  struct text text;
  fputs(text_at(workload, "description"), text_begin(&text));
  for (enum dimension each = 0; is_point(workload) && each < DIMENSIONS; each++) {
    double value = parameter_of(workload, each);
    if (value == 0 || left_out & 1U << each)
      continue;
    char *formatted = format_parameter(each, value);
    if (each == CONNECTIONS)
      fprintf(text.stream, ", %s connection%s", formatted, value == 1 ? "" : "s");
    else
      fprintf(text.stream, ", %s %s", dimension_names[each], formatted);
    free(formatted);
  }
  return text_end(&text);
}

FILE *text_begin(struct text *text) {
  text->stream = open_memstream(&text->bytes, &text->size);
  if (!text->stream)
    exit(complain(EXIT_FAILURE, "out of memory"));
  return text->stream;
}

char *text_end(struct text *text) {
  if (fclose(text->stream) != 0)
    exit(complain(EXIT_FAILURE, "out of memory"));
  return text->bytes;
}
