/* Prints results: where they were measured, a table for each workload, a summary and the targets.
 */
#include "results.h"

#include "cli.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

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

static void add_value(json_t *row, double value, enum unit unit) {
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

static void add_ratio(json_t *row, struct ratio ratio) {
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

static json_t *create_table(const char *const *headings) {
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

/* What each operation cost, whatever the workload is judged by. */
static void add_costs(json_t *row, const json_t *series) {
  static const char *const names[] = {"throughput", "cpu", "p50", "p99", "busy"};
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    const struct metric *metric = find_metric(names[i]);
    add_value(row, median_value(series, metric), metric->unit);
  }
  const json_t *syscalls = json_object_get(series, "syscalls_per_operation");
  if (json_is_number(syscalls))
    add_cell(row, "%.2f", json_number_value(syscalls));
}

static void print_figure(const json_t *workload, const struct metric *metric, bool with_costs) {
  char *over = format_text("%s over " BASELINE, metric->title);
  bool among_costs = with_costs && metric->divisor;
  json_t *table =
      create_table((const char *[]){"subject", over, "over", "ratio", metric->title, "throughput",
                                    "CPU/op", "p50", "p99", "CPUs busy", "syscalls/op", NULL});
  free(over);
  const json_t *all = json_object_get(workload, "series");
  const json_t *baseline = find_series(workload, BASELINE);
  for (size_t i = 0; i < json_array_size(all); i++) {
    const json_t *series = json_array_get(all, i);
    if (isnan(median_value(series, metric)))
      continue;
    struct ratio versus =
        paired_ratio(series, find_series(workload, text_at(series, "versus")), metric);
    json_t *row = add_row(table);
    add_cell(row, "%s", text_at(series, "name"));
    add_ratio(row, paired_ratio(series, series == baseline ? NULL : baseline, metric));
    add_cell(row, "%s", isnan(versus.median) ? "" : text_at(series, "versus"));
    add_ratio(row, versus);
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

static void print_workload(const json_t *workload, const json_t *workloads) {
  putchar('\n');
  print_line("### ",
             format_text("%s: %s", text_at(workload, "name"), text_at(workload, "description")));
  if (json_object_get(workload, "skipped"))
    print_line("\n", format_text("skipped: %s", text_at(workload, "skipped")));
  const json_t *figures = json_object_get(workload, "figures");
  const json_t *all = json_object_get(workload, "series");
  for (size_t i = 0; i < json_array_size(figures); i++) {
    const struct metric *metric = find_metric(text_at(json_array_get(figures, i), "metric"));
    print_figure(workload, metric, i == 0 && metric->divisor);
  }
  print_growth(workload, find_named(workloads, text_at(workload, "beside")));
  for (size_t i = 0; i < json_array_size(all); i++) {
    const json_t *series = json_array_get(all, i);
    if (json_object_get(series, "error"))
      print_line("\n",
                 format_text("%s failed: %s", text_at(series, "name"), text_at(series, "error")));
  }
}

json_t *headline_series(const json_t *workload, const json_t *figure, const char *backend,
                        bool fast) {
  bool native = !fast && json_is_true(json_object_get(figure, "native"));
  char *name = format_text("%s%s%s", native ? "native-" : "", backend, fast ? "-fast" : "");
  json_t *series = find_series(workload, name);
  free(name);
  return series;
}

const char *headline_mark(const json_t *figure, bool fast) {
  if (fast)
    return "fast";
  return json_is_true(json_object_get(figure, "native")) ? "native" : "";
}

static json_t *add_figure_row(json_t *table, const json_t *workload, const struct metric *metric) {
  json_t *row = add_row(table);
  add_cell(row, "%s", text_at(workload, as_markdown ? "description" : "name"));
  add_cell(row, "%s", metric->title);
  return row;
}

static void add_summary_row(json_t *table, const json_t *workload, const json_t *figure,
                            bool fast) {
  const struct metric *metric = find_metric(text_at(figure, "metric"));
  const json_t *baseline = find_series(workload, BASELINE);
  const json_t *epoll = headline_series(workload, figure, "epoll", fast);
  const json_t *ring = headline_series(workload, figure, "io_uring", fast);
  bool skipped = json_object_get(workload, "skipped");
  if (fast && (skipped || (!epoll && !ring)))
    return;
  json_t *row = add_figure_row(table, workload, metric);
  add_cell(row, "%s", headline_mark(figure, fast));
  if (skipped) {
    add_cell(row, "skipped");
    return;
  }
  add_value(row, median_value(baseline, metric), metric->unit);
  add_ratio(row, paired_ratio(epoll, baseline, metric));
  add_ratio(row, paired_ratio(ring, baseline, metric));
  add_ratio(row, paired_ratio(ring, epoll, metric));
}

/* A target of 1 means "never worse", which only a resolved loss misses. */
static void add_target_row(json_t *table, const json_t *workload, const struct target *target) {
  const struct metric *metric = find_metric(target->metric);
  struct ratio ratio = paired_ratio(find_series(workload, target->subject),
                                    find_series(workload, target->against), metric);
  json_t *row = add_figure_row(table, workload, metric);
  add_cell(row, "%s", target->subject);
  add_cell(row, "%s", target->against);
  if (isnan(ratio.median))
    add_cell(row, "not measured");
  else
    add_ratio(row, ratio);
  const char *outcome = "";
  if (!isnan(ratio.low))
    outcome =
        (target->ratio != 1 ? ratio.median : ratio.high) >= target->ratio ? ": met" : ": MISSED";
  if (target->ratio != 1)
    add_cell(row, "%gx%s", target->ratio, outcome);
  else
    add_cell(row, "not worse%s", outcome);
}

/* Frees the table. */
static void print_section(const char *title, json_t *table) {
  if (json_array_size(table) > 1) {
    putchar('\n');
    print_line("### ", format_text("%s", title));
  }
  print_table(table, as_markdown);
}

void print_report(const json_t *results, bool markdown) {
  as_markdown = markdown;
  print_circumstances(results);
  json_t *summary = create_table((const char *[]){"workload", "judged by", "with", BASELINE,
                                                  "epoll over " BASELINE, "io_uring over " BASELINE,
                                                  "io_uring over epoll", NULL});
  json_t *targets = create_table(
      (const char *[]){"workload", "judged by", "subject", "over", "ratio", "target", NULL});
  const json_t *workloads = json_object_get(results, "workloads");
  for (size_t i = 0; i < json_array_size(workloads); i++) {
    const json_t *workload = json_array_get(workloads, i);
    const json_t *figures = json_object_get(workload, "figures");
    print_workload(workload, workloads);
    for (size_t j = 0; j < json_array_size(figures); j++) {
      const json_t *figure = json_array_get(figures, j);
      add_summary_row(summary, workload, figure, false);
      add_summary_row(summary, workload, figure, true);
      struct target target;
      for (size_t k = 0; get_target(figure, k, &target); k++)
        add_target_row(targets, workload, &target);
    }
  }
  if (json_array_size(workloads) < 2)
    json_array_clear(summary);
  print_section("Summary", summary);
  print_section("Targets", targets);
}
