/* Prints results: where they were measured, a table for each workload, a summary and the targets.
 */
#include "report.h"
#include "points.h"

#include "cli.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SYSCALLS_SHOWN = 6 };

static bool as_markdown;

/* Takes `text`, which format_text made. */
static void print_line(const char *markdown_prefix, char *text) {
  fputs(as_markdown ? markdown_prefix : "", stdout);
  print_text(text, as_markdown);
  putchar('\n');
  free(text);
}

static int decimals_for(double value) {
  return (value < 99.95) + (value < 9.995);
}

void add_value(json_t *row, double value, enum unit unit) {
  static const char *const names[][4] = {
      [PER_SECOND] = {"/s", "k/s", "M/s", "G/s"},
      [NANOSECONDS] = {" ns", " us", " ms", " s"},
      [BYTES] = {" B", " KiB", " MiB", " GiB"},
      [COUNT] = {"", "k", "M", "G"},
  };
  size_t step = 0;
  for (; value >= 999.5 && step < 3; step++)
    value /= unit == BYTES ? 1024 : 1000;
  int decimals = step == 0 && value == floor(value) ? 0 : decimals_for(value);
  if (isnan(value))
    add_cell(row, "%s", "");
  else
    add_cell(row, "%.*f%s", decimals, value, names[unit][step]);
}

void add_ratio(json_t *row, struct ratio ratio) {
  int decimals = decimals_for(ratio.median);
  const char *verdict = verdict_of(ratio);
  bool better = strcmp(verdict, "better") == 0;
  if (isnan(ratio.median))
    add_cell(row, "%s", "");
  else if (isnan(ratio.low))
    add_cell(row, "%.*fx (%s)", decimals, ratio.median, verdict);
  else
    add_cell(row, "%.*fx (%.*f-%.*f)%s%s", decimals, ratio.median, decimals, ratio.low, decimals,
             ratio.high, better ? "" : " ", better ? "" : verdict);
}

json_t *create_table(const char *const *headings) {
  json_t *table = json_array();
  json_t *row = add_row(table);
  for (; *headings; headings++)
    add_cell(row, "%s", *headings);
  return table;
}

static void print_fields(const char *title, json_t *object) {
  char *line = format_text("%s:", title);
  const char *separator = "";
  const char *key;
  json_t *value;
  json_object_foreach(object, key, value) {
    char *longer = json_is_number(value)
                       ? format_text("%s%s %s %g", line, separator, key, json_number_value(value))
                       : format_text("%s%s %s %s", line, separator, key, text_at(object, key));
    free(line);
    line = longer;
    separator = ",";
  }
  print_line("- ", line);
}

static void print_circumstances(const json_t *results) {
  print_line("- ", format_text("gyre %s, %s", text_at(results, "kind"), text_at(results, "date")));
  print_fields("Machine", json_object_get(results, "machine"));
  print_fields("Versions", json_object_get(results, "versions"));
  print_fields("Method", json_object_get(results, "method"));
  print_line("- ", format_text("A ratio above 1 is better. It is the median of the rounds' ratios, "
                               "with its 95%% interval."));
  const json_t *notes = json_object_get(results, "notes");
  for (size_t i = 0; i < json_array_size(notes); i++)
    if (json_is_string(json_array_get(notes, i)))
      print_line("- ", format_text("%s", json_string_value(json_array_get(notes, i))));
}

void add_syscall_total(json_t *row, const json_t *series) {
  const json_t *syscalls = json_object_get(series, "syscalls_per_operation");
  if (json_is_number(syscalls))
    add_cell(row, "%.2f", json_number_value(syscalls));
  else
    add_cell(row, "%s", "");
}

void add_comparisons(json_t *row, const json_t *workload, const json_t *series,
                     const struct metric *metric) {
  const json_t *baseline = find_series(workload, BASELINE);
  struct ratio versus =
      paired_ratio(series, find_series(workload, text_at(series, "versus")), metric);
  add_ratio(row, paired_ratio(series, series == baseline ? NULL : baseline, metric));
  add_cell(row, "%s", isnan(versus.median) ? "" : text_at(series, "versus"));
  add_ratio(row, versus);
}

/* What each operation cost, whatever the workload is judged by. */
static void add_costs(json_t *row, const json_t *series) {
  static const char *const names[] = {"throughput", "cpu", "p50", "p99", "p999", "max", "busy"};
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    const struct metric *metric = find_metric(names[i]);
    add_value(row, median_value(series, metric), metric->unit);
  }
  add_syscall_total(row, series);
}

static void print_figure(const json_t *workload, const struct metric *metric, bool with_costs) {
  char *over = format_text("%s over " BASELINE, metric->title);
  char *ratio = format_text("%s ratio", metric->title);
  bool among_costs = with_costs && metric->divisor;
  json_t *table = create_table((const char *[]){"subject", over, "over", ratio, metric->title,
                                                "throughput", "CPU/op", "p50", "p99", "p99.9",
                                                "max", "CPUs busy", "syscalls/op", NULL});
  free(over);
  free(ratio);
  const json_t *all = json_object_get(workload, "series");
  for (size_t i = 0; i < json_array_size(all); i++) {
    const json_t *series = json_array_get(all, i);
    if (isnan(median_value(series, metric)))
      continue;
    json_t *row = add_row(table);
    add_cell(row, "%s", text_at(series, "name"));
    add_comparisons(row, workload, series, metric);
    add_value(row, among_costs ? NAN : median_value(series, metric), metric->unit);
    if (with_costs)
      add_costs(row, series);
  }
  print_table(table, as_markdown);
}

/* How the cost of an operation grew from a smaller form of the workload. */
static void print_growth(const json_t *workload, const json_t *smaller) {
  const struct metric *cpu = find_metric("cpu");
  json_t *table = create_table((const char *[]){"subject", NULL});
  add_cell(json_array_get(table, 0), "CPU/op in %s", text_at(smaller, "name"));
  add_cell(json_array_get(table, 0), "CPU/op in %s", text_at(workload, "name"));
  add_cell(json_array_get(table, 0), "growth");
  const json_t *all = json_object_get(workload, "series");
  for (size_t i = 0; i < json_array_size(all); i++) {
    const char *name = text_at(json_array_get(all, i), "name");
    double before = median_value(find_series(smaller, name), cpu);
    double after = median_value(json_array_get(all, i), cpu);
    if (!isfinite(after / before))
      continue;
    json_t *row = add_row(table);
    add_cell(row, "%s", name);
    add_value(row, before, cpu->unit);
    add_value(row, after, cpu->unit);
    add_cell(row, "%+.0f%%", (after / before - 1) * 100);
  }
  print_table(table, as_markdown);
}

/* Removes the most frequent from `counts`, and writes it. False if none is worth showing. */
static bool write_main_syscall(FILE *line, json_t *counts, const char *separator) {
  const char *most = NULL;
  double highest = 0.005;
  const char *name;
  json_t *count;
  json_object_foreach(counts, name, count) {
    if (json_number_value(count) > highest) {
      highest = json_number_value(count);
      most = name;
    }
  }
  if (most)
    fprintf(line, "%s%s %.2f", separator, most, highest);
  return most && json_object_del(counts, most) == 0;
}

static void print_syscalls(const json_t *workload) {
  json_t *table = create_table((const char *[]){"subject", "main syscalls/op", NULL});
  const json_t *all = json_object_get(workload, "series");
  for (size_t i = 0; i < json_array_size(all); i++) {
    json_t *counts = json_copy(json_object_get(json_array_get(all, i), "syscalls"));
    if (!counts)
      continue;
    struct text line;
    text_begin(&line);
    for (int shown = 0; shown < SYSCALLS_SHOWN; shown++)
      if (!write_main_syscall(line.stream, counts, shown ? ", " : ""))
        break;
    json_t *row = add_row(table);
    add_cell(row, "%s", text_at(json_array_get(all, i), "name"));
    add_cell(row, "%s", text_end(&line)[0] ? line.bytes : "none");
    free(line.bytes);
    json_decref(counts);
  }
  print_table(table, as_markdown);
}

/* A point is named, as it shares its section with others. */
static void print_trouble(const json_t *workload) {
  char *where = is_point(workload) ? format_text("%s: ", text_at(workload, "name")) : NULL;
  if (json_object_get(workload, "skipped"))
    print_line("\n",
               format_text("%sskipped: %s", where ? where : "", text_at(workload, "skipped")));
  const json_t *all = json_object_get(workload, "series");
  for (size_t i = 0; i < json_array_size(all); i++) {
    const json_t *series = json_array_get(all, i);
    if (json_object_get(series, "error"))
      print_line("\n", format_text("%s%s failed: %s", where ? where : "", text_at(series, "name"),
                                   text_at(series, "error")));
  }
  free(where);
}

static void print_workload(const json_t *workload, const json_t *workloads) {
  putchar('\n');
  print_line("### ",
             format_text("%s: %s", text_at(workload, "name"), text_at(workload, "description")));
  const json_t *figures = json_object_get(workload, "figures");
  for (size_t i = 0; i < json_array_size(figures); i++) {
    const struct metric *metric = find_metric(text_at(json_array_get(figures, i), "metric"));
    print_figure(workload, metric, i == 0 && metric->divisor);
  }
  print_syscalls(workload);
  print_growth(workload, find_named(workloads, text_at(workload, "beside")));
  print_trouble(workload);
}

static void print_sweep(const json_t *points) {
  putchar('\n');
  print_line("### ", title_of_sweep(points));
  print_table(tabulate_sweep(points), as_markdown);
  char *doubt = doubt_saturation(points);
  if (doubt)
    print_line("\n", doubt);
  if (json_array_size(points) == 1)
    print_syscalls(json_array_get(points, 0));
  for (size_t i = 0; i < json_array_size(points); i++)
    print_trouble(json_array_get(points, i));
}

void print_section(const char *title, json_t *table, bool markdown) {
  if (json_array_size(table) > 1)
    printf("\n%s%s\n", markdown ? "### " : "", title);
  print_table(table, markdown);
}

void print_report(const json_t *results, bool markdown) {
  as_markdown = markdown;
  print_circumstances(results);
  const json_t *workloads = json_object_get(results, "workloads");
  for (size_t i = 0; i < json_array_size(workloads); i++)
    if (!is_point(json_array_get(workloads, i)))
      print_workload(json_array_get(workloads, i), workloads);
  json_t *sweeps = find_sweeps(workloads);
  for (size_t i = 0; i < json_array_size(sweeps); i++)
    print_sweep(json_array_get(sweeps, i));
  json_decref(sweeps);
  print_summary(results, markdown);
  print_targets(results, markdown);
}
