/* The last tables of a report: every workload's ratios, and the targets. */
#include "layout.h"
#include "points.h"
#include "report.h"

#include "cli.h"

#include <math.h>
#include <string.h>

/* A table is narrow enough to read with this many loops, and further ones get another. */
enum { LOOPS_MAX = 4 };

struct summary {
  const struct layout *layout;
  size_t loops[LOOPS_MAX], loop_count;
  bool is_first, markdown;
};

static bool is_other_library(const char *loop) {
  return list_matches("libev,libevent,bare,liburing", loop);
}

static json_t *add_figure_row(json_t *table, const json_t *workload, const struct metric *metric,
                              bool markdown) {
  json_t *row = add_row(table);
  add_cell(row, "%s", text_at(workload, markdown ? "description" : "name"));
  add_cell(row, "%s", metric->title);
  return row;
}

/* With epoll as the baseline, io_uring's own column says the same. */
static struct ratio ring_over_epoll(const struct summary *summary, const json_t *workload,
                                    const struct metric *metric, size_t variant) {
  const struct layout *layout = summary->layout;
  bool wanted = summary->is_first && strcmp(layout->baseline, BASELINE) == 0;
  const json_t *ring = series_at(layout, workload, index_of(layout->loops, "io_uring"), variant);
  const json_t *epoll = series_at(layout, workload, index_of(layout->loops, "epoll"), variant);
  return paired_ratio(ring, wanted ? epoll : NULL, metric);
}

static void add_summary_row(json_t *table, const struct summary *summary, const json_t *workload,
                            const struct metric *metric, size_t variant) {
  const struct layout *layout = summary->layout;
  json_t *row = add_figure_row(table, workload, metric, summary->markdown);
  add_cell(row, "%s", string_at(layout->variants, variant));
  double base = median_value(find_series(workload, layout->baseline), metric);
  bool skipped = json_object_get(workload, "skipped");
  if (skipped)
    add_cell(row, "skipped");
  else
    add_value(row, base, metric->unit);
  bool has_news = summary->is_first && variant == 0 && (skipped || !isnan(base));
  for (size_t i = 0; !skipped && i <= summary->loop_count; i++) {
    struct ratio ratio =
        i == summary->loop_count
            ? ring_over_epoll(summary, workload, metric, variant)
            : over_baseline(layout, workload,
                            series_at(layout, workload, summary->loops[i], variant), metric);
    add_ratio(row, ratio);
    has_news |= !isnan(ratio.median);
  }
  if (!has_news)
    json_array_remove(table, json_array_size(table) - 1);
}

static json_t *tabulate(const struct summary *summary, const json_t *workloads) {
  const struct layout *layout = summary->layout;
  json_t *table =
      create_table((const char *[]){"workload", "judged by", "with", layout->baseline, NULL});
  for (size_t i = 0; i < summary->loop_count; i++)
    add_cell(json_array_get(table, 0), "%s over %s", string_at(layout->loops, summary->loops[i]),
             layout->baseline);
  add_cell(json_array_get(table, 0), "io_uring over epoll");
  for (size_t i = 0; i < json_array_size(workloads); i++) {
    const json_t *workload = json_array_get(workloads, i);
    const json_t *figures = json_object_get(workload, "figures");
    for (size_t j = 0; j < json_array_size(figures); j++)
      for (size_t variant = 0; variant < json_array_size(layout->variants); variant++)
        add_summary_row(table, summary, workload,
                        find_metric(text_at(json_array_get(figures, j), "metric")), variant);
  }
  return table;
}

/* Gyre's backends and the other libraries do not share a table. */
static void print_loops(struct summary *summary, const json_t *workloads, bool other_libraries) {
  const json_t *loops = summary->layout->loops;
  size_t next = 0;
  do {
    for (summary->loop_count = 0; next < json_array_size(loops) && summary->loop_count < LOOPS_MAX;
         next++)
      if (strcmp(string_at(loops, next), BASELINE) != 0 &&
          is_other_library(string_at(loops, next)) == other_libraries)
        summary->loops[summary->loop_count++] = next;
    print_section(summary->is_first ? "Summary" : "Summary, continued",
                  tabulate(summary, workloads), summary->markdown);
    summary->is_first = false;
  } while (next < json_array_size(loops));
}

void print_summary(const json_t *results, bool markdown) {
  const json_t *all = json_object_get(results, "workloads");
  json_t *workloads = json_array();
  for (size_t i = 0; i < json_array_size(all); i++)
    if (!is_point(json_array_get(all, i)))
      json_array_append(workloads, json_array_get(all, i));
  struct layout layout = layout_create(results);
  struct summary summary = {&layout, .is_first = true, .markdown = markdown};
  if (json_array_size(workloads) > 1) {
    print_loops(&summary, workloads, false);
    print_loops(&summary, workloads, true);
  }
  layout_free(&layout);
  json_decref(workloads);
}

/* A target of 1 means "never worse", which only a resolved loss misses. */
static const char *outcome_of(const struct target *target, struct ratio ratio) {
  if (isnan(ratio.low))
    return "";
  bool met =
      target->ratio == 1 ? strcmp(verdict_of(ratio), "worse") != 0 : ratio.median >= target->ratio;
  return met ? ": met" : ": MISSED";
}

static void add_target_row(json_t *table, const json_t *workload, const struct target *target,
                           bool markdown) {
  const json_t *subject = find_series(workload, target->subject);
  const json_t *against = find_series(workload, target->against);
  if (!subject || !against)
    return;
  const struct metric *metric = find_metric(target->metric);
  struct ratio ratio = paired_ratio(subject, against, metric);
  json_t *row = add_figure_row(table, workload, metric, markdown);
  add_cell(row, "%s", target->subject);
  add_cell(row, "%s", target->against);
  if (isnan(ratio.median))
    add_cell(row, "not measured");
  else
    add_ratio(row, ratio);
  if (target->ratio != 1)
    add_cell(row, "%gx%s", target->ratio, outcome_of(target, ratio));
  else
    add_cell(row, "not worse%s", outcome_of(target, ratio));
}

void print_targets(const json_t *results, bool markdown) {
  json_t *table = create_table(
      (const char *[]){"workload", "judged by", "subject", "over", "ratio", "target", NULL});
  const json_t *workloads = json_object_get(results, "workloads");
  for (size_t i = 0; i < json_array_size(workloads); i++) {
    const json_t *workload = json_array_get(workloads, i);
    const json_t *figures = json_object_get(workload, "figures");
    struct target target;
    for (size_t j = 0; j < json_array_size(figures); j++)
      for (size_t k = 0; get_target(json_array_get(figures, j), k, &target); k++)
        add_target_row(table, workload, &target, markdown);
  }
  print_section("Targets", table, markdown);
}
