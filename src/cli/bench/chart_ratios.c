/* Draws each figure's ratios over the baseline, with their intervals, on a logarithmic axis. */
#include "chart.h"

#include "cli.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MARK_PX = 9, ROW_GAP_PX = 11, AXIS_PX = 56, PLOT_PX = 520, LABEL_MAX = 80 };
enum { LEGEND_COLUMNS = 3, LEGEND_LINE_PX = 22 };

/* Rows run downwards, and their unit is the pixel. */
struct rows {
  const struct chart *chart;
  size_t height_px, label_length;
  double min, max;
  bool has_intervals;
  json_t *loops; /* the names of those that have a mark, as keys */
};

/* Cuts between characters. */
static int shortened_length(const char *text) {
  int length = (int)strnlen(text, LABEL_MAX);
  while (length > 0 && (text[length] & 0xc0) == 0x80)
    length--;
  return length;
}

static void add_mark(struct rows *rows, size_t loop, struct ratio ratio, double y_px) {
  const char *name = string_at(rows->chart->layout.loops, loop);
  double low = fmin(ratio.low, ratio.median);
  double high = fmax(ratio.high, ratio.median);
  fprintf(rows->chart->script, "set print $loop%zu%s; print \"%g %g %g %g\"\n", loop,
          json_object_get(rows->loops, name) ? " append" : "", ratio.median, y_px, low, high);
  json_object_set_new(rows->loops, name, json_true());
  rows->has_intervals |= !isnan(ratio.low);
  rows->min = fmin(rows->min, low);
  rows->max = fmax(rows->max, high);
}

static void add_label(struct rows *rows, const json_t *workload, const struct metric *metric,
                      const char *variant, double y_px) {
  char *description = describe_workload(workload, 0);
  char *label =
      format_text("%.*s: %s%s%.*s", shortened_length(description), description, metric->title,
                  *variant ? ", " : "", shortened_length(variant), variant);

  fputs("set label ", rows->chart->script);
  write_string(rows->chart, label);
  fprintf(rows->chart->script, " at graph 0, first %g right offset -1, 0\n", y_px);
  if (strlen(label) > rows->label_length)
    rows->label_length = strlen(label);
  free(label);
  free(description);
}

static void add_chart_row(struct rows *rows, const json_t *workload, const struct metric *metric,
                          size_t variant) {
  const struct layout *layout = &rows->chart->layout;
  size_t marks_px = 0;
  for (size_t loop = 0; loop < json_array_size(layout->loops); loop++) {
    struct ratio ratio =
        over_baseline(layout, workload, series_at(layout, workload, loop, variant), metric);
    if (!(ratio.median > 0))
      continue;
    add_mark(rows, loop, ratio,
             (double)(rows->height_px + marks_px) + (ROW_GAP_PX + MARK_PX) / 2.0);
    marks_px += MARK_PX;
  }
  if (marks_px == 0)
    return;
  add_label(rows, workload, metric, string_at(layout->variants, variant),
            (double)rows->height_px + (double)(marks_px + ROW_GAP_PX) / 2);
  rows->height_px += marks_px + ROW_GAP_PX;
  fprintf(rows->chart->script, "set ytics add ('' %zu)\n", rows->height_px);
}

static void write_axes(const struct rows *rows, double width_px, double height_px) {
  const struct chart *chart = rows->chart;
  fprintf(
      chart->script,
      "set margins at screen %g, at screen %g, at screen %g, at screen %g\n"
      "set logscale x; set xrange [%g:%g]; set yrange [%zu:0]; set ytics scale 0\n"
      "set xtics (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200%s) "
      "format '%%gx'\n"
      "set key at graph 0.5, graph 1 center bottom horizontal maxcols %d reverse Left samplen 2\n"
      "set arrow from 1, graph 0 to 1, graph 1 nohead\n"
      "set xlabel 'below 1x is worse, and above it better (%s)' offset 0, 0.6\n",
      1 - (PLOT_PX + 20) / width_px, 1 - 20 / width_px, AXIS_PX / height_px,
      (double)(AXIS_PX + rows->height_px) / height_px, rows->min / 1.05, rows->max * 1.05,
      rows->height_px, rows->max / rows->min < 20 ? ", 0.7, 1.5, 3" : "", LEGEND_COLUMNS,
      rows->has_intervals ? "median and 95% interval" : "too few rounds for an interval");
}

static void write_plot(const struct rows *rows) {
  const struct chart *chart = rows->chart;
  const char *separator = "plot";
  for (size_t loop = 0; loop < json_array_size(chart->layout.loops); loop++) {
    const char *name = string_at(chart->layout.loops, loop);
    if (!json_object_get(rows->loops, name))
      continue;
    fprintf(chart->script, "%s $loop%zu with xerrorbars title ", separator, loop);
    write_string(chart, name);
    write_style(chart, loop, 0);
    separator = ",";
  }
  fputc('\n', chart->script);
}

bool write_ratios(const struct chart *chart) {
  struct rows rows = {chart, .min = 0.7, .max = 1.5, .loops = json_object()};
  fputs("set ytics ('' -1)\n", chart->script);
  const json_t *workloads = json_object_get(chart->results, "workloads");
  for (size_t i = 0; i < json_array_size(workloads); i++) {
    const json_t *workload = json_array_get(workloads, i);
    const json_t *figures = json_object_get(workload, "figures");
    for (size_t j = 0; j < json_array_size(figures); j++)
      for (size_t variant = 0; variant < json_array_size(chart->layout.variants); variant++)
        add_chart_row(&rows, workload, find_metric(text_at(json_array_get(figures, j), "metric")),
                      variant);
  }
  size_t width_px = rows.label_length * CHARACTER_PX + PLOT_PX + 40;
  size_t loops = json_object_size(rows.loops);
  size_t legend_lines = loops > 1 ? (loops + LEGEND_COLUMNS - 1) / LEGEND_COLUMNS : 0;
  size_t height_px = HEADER_PX + legend_lines * LEGEND_LINE_PX + rows.height_px + AXIS_PX;
  const char *only = loops == 1 ? json_object_iter_key(json_object_iter(rows.loops)) : NULL;
  write_header(chart,
               only ? format_text("%s over %s", only, chart->layout.baseline)
                    : format_text("Ratios over %s", chart->layout.baseline),
               width_px, height_px);
  write_axes(&rows, (double)width_px, (double)height_px);
  if (only)
    fputs("unset key\n", chart->script);
  write_plot(&rows);
  json_decref(rows.loops);
  return rows.height_px > 0;
}
