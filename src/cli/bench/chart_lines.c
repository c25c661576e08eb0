/*
 * Draws sweeps as lines, one for each subject.
 *
 * One dimension is the x axis. Each combination of the others gets a row of two panels, for two
 * metrics. With the rate as that dimension, the row is latency against achieved throughput.
 */
#include "chart.h"

#include "cli.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PANELS = 2, PANEL_PX = 330, Y_AXIS_PX = 85, TITLE_PX = 56, PLOT_PX = 270, X_AXIS_PX = 62 };
enum { LEGEND_LINE_PX = 20, LEGEND_SAMPLE_PX = 75, NAME_MAX_LENGTH = 60 };

static const char *const axis_labels[DIMENSIONS] = {"connections", "size", "depth",
                                                    "achieved throughput (requests a second)"};

struct range {
  double min, max;
};

struct panel {
  const struct chart *chart;
  const json_t *points;
  enum dimension axis;
  const struct metric *metric;
  struct range x, y;
};

/* The rate if it varies, or else the dimension with the most values. DIMENSIONS if none varies. */
static enum dimension choose_axis(const json_t *points) {
  if (count_distinct(points, RATE) > 1)
    return RATE;
  enum dimension axis = DIMENSIONS;
  for (enum dimension each = 0; each < RATE; each++)
    if (count_distinct(points, each) > (axis == DIMENSIONS ? 1 : count_distinct(points, axis)))
      axis = each;
  return axis;
}

static bool has_figures(const json_t *point) {
  const json_t *all = json_object_get(point, "series");
  for (size_t i = 0; i < json_array_size(all); i++)
    if (median_value(json_array_get(all, i), find_metric("throughput")) > 0)
      return true;
  return false;
}

/* Adds {"name": title, "axis": dimension, "points": [...]} for each row. */
static void add_rows_of_sweep(json_t *rows, const json_t *points) {
  enum dimension axis = choose_axis(points);
  json_t *own = json_array();
  for (size_t i = 0; axis != DIMENSIONS && i < json_array_size(points); i++) {
    json_t *point = json_array_get(points, i);
    if (parameter_of(point, axis) == 0 || !has_figures(point))
      continue;
    char *title = describe_workload(point, 1U << axis);
    if (!find_named(own, title))
      json_array_append_new(own, json_pack("{ss si s[]}", "name", title, "axis", axis, "points"));
    json_array_append(json_object_get(find_named(own, title), "points"), point);
    free(title);
  }
  json_array_extend(rows, own);
  json_decref(own);
}

static enum dimension axis_of(const json_t *row) {
  return (enum dimension)json_integer_value(json_object_get(row, "axis"));
}

static void widen(struct range *range, double value) {
  range->min = fmin(range->min, value);
  range->max = fmax(range->max, value);
}

static struct range range_of_rounds(const json_t *series, const struct metric *metric) {
  struct range range = {NAN, NAN};
  const json_t *samples = json_object_get(series, "samples");
  for (size_t i = 0; i < json_array_size(samples); i++) {
    json_t *round = json_pack("{s[O]}", "samples", json_array_get(samples, i));
    widen(&range, median_value(round, metric));
    json_decref(round);
  }
  return range;
}

/* Writes the data block $line<index>. False if the subject has no value in this panel. */
static bool write_line(struct panel *panel, size_t index) {
  const json_t *subject = json_array_get(panel->chart->layout.subjects, index);
  bool has_values = false;
  fprintf(panel->chart->script, "$line%zu << END\n", index);
  for (size_t i = 0; i < json_array_size(panel->points); i++) {
    const json_t *point = json_array_get(panel->points, i);
    const json_t *series = find_series(point, text_at(subject, "name"));
    double x = panel->axis == RATE ? median_value(series, find_metric("throughput"))
                                   : parameter_of(point, panel->axis);
    double y = median_value(series, panel->metric);
    if (!(x > 0 && y > 0))
      continue;
    struct range rounds = range_of_rounds(series, panel->metric);
    fprintf(panel->chart->script, "%g %g %g %g\n", x, y, rounds.min, rounds.max);
    widen(&panel->x, x);
    widen(&panel->y, y);
    has_values = true;
    if (panel->axis != RATE)
      widen(&panel->y, rounds.max);
    else if (fell_behind(point, series)) /* higher rates only lengthen the queue */
      break;
  }
  fputs("END\n", panel->chart->script);
  return has_values;
}

/* The series 1, 2, 5, 10, 20 and so on, where step 0 is 1. */
static double round_number(int step) {
  int decade = (int)floor(step / 3.0);
  return (double[]){1, 2, 5}[step - 3 * decade] * pow(10, decade);
}

/* The step of the largest round number that is at most `value`. */
static int step_below(double value) {
  int step = 3 * (int)floor(log10(value)) + 2;
  while (round_number(step) > value)
    step--;
  return step;
}

/* With a label such as "2.5 µs" or "150k". */
static void add_tic(FILE *script, char axis, double value, enum unit unit) {
  static const char *const times[] = {" ns", " µs", " ms", " s"};
  static const char *const counts[] = {"", "k", "M", "G"};
  int thousands = (int)fmin(fmax(floor(log10(value) / 3 + 1e-9), 0), 3);
  fprintf(script, "set %ctics add ('%g%s' %g)\n", axis, value / pow(1000, thousands),
          (unit == NANOSECONDS ? times : counts)[thousands], value);
}

static void write_linear_axis(FILE *script, char axis, double max, enum unit unit) {
  double step = round_number(step_below(max / 2.5));
  int count = (int)ceil(max * 1.03 / step);
  fprintf(script, "unset logscale %c; set %crange [0:%g]; set %ctics ('0' 0)\n", axis, axis,
          count * step, axis);
  for (int i = 1; i <= count; i++)
    add_tic(script, axis, i * step, unit);
}

static void write_logarithmic_y(FILE *script, struct range range, enum unit unit) {
  int first = step_below(range.min);
  int last = step_below(range.max) + 1;
  /* A little wider, or rounding drops the tics at the ends. */
  fprintf(script, "set yrange [%g:%g]; set logscale y; set ytics ('' 1e-9)\n",
          round_number(first) * 0.999, round_number(last) * 1.001);
  for (int step = first; step <= last; step++)
    if (last - first < 12 || step % 3 == 0)
      add_tic(script, 'y', round_number(step), unit);
}

static void write_x_axis(const struct panel *panel) {
  FILE *script = panel->chart->script;
  fprintf(script, "set xlabel '%s' offset 0, 0.6\n", axis_labels[panel->axis]);
  if (panel->axis == RATE) {
    write_linear_axis(script, 'x', panel->x.max, PER_SECOND);
    return;
  }
  fprintf(script, "set xrange [%g:%g]; set logscale x; set xtics ('' 1e-9", panel->x.min / 1.3,
          panel->x.max * 1.3);
  for (size_t i = 0; i < json_array_size(panel->points); i++) {
    double value = parameter_of(json_array_get(panel->points, i), panel->axis);
    char *label = format_parameter(panel->axis, value);
    fprintf(script, ", '%s' %g", label, value);
    free(label);
  }
  fputs(")\n", script);
}

static void write_y_axis(const struct panel *panel) {
  const struct metric *metric = panel->metric;
  bool is_latency = !metric->divisor;
  bool is_rate = metric->unit == PER_SECOND;
  if (is_latency || panel->y.max / panel->y.min > 30)
    write_logarithmic_y(panel->chart->script, panel->y, metric->unit);
  else
    write_linear_axis(panel->chart->script, 'y', panel->y.max, metric->unit);
  fprintf(panel->chart->script, "set title '%s%s (%s is better)' offset 0, -0.7\n",
          is_rate ? "operations a second" : metric->title, is_latency ? " latency" : "",
          is_rate ? "higher" : "lower");
}

/* A curve has no bars: near saturation, its rounds differ along both axes. */
static void write_plot_of(const struct panel *panel, size_t index, FILE *plot) {
  struct chart chart = *panel->chart;
  chart.script = plot;
  const json_t *subject = json_array_get(chart.layout.subjects, index);
  size_t loop = (size_t)json_integer_value(json_object_get(subject, "loop"));
  size_t variant = (size_t)json_integer_value(json_object_get(subject, "variant"));
  if (panel->axis != RATE) {
    fprintf(plot, "$line%zu using 1:3:(0):($4-$3) with vectors nohead", index);
    write_colour(&chart, loop);
    fputs(" notitle, ", plot);
  }
  fprintf(plot, "$line%zu using 1:2 with linespoints title ", index);
  write_string(&chart, text_at(subject, "name"));
  write_style(&chart, loop, variant);
  fputs(", ", plot);
}

static void write_panel(const struct chart *chart, const json_t *row, size_t column) {
  struct panel panel = {chart, json_object_get(row, "points"), axis_of(row), .x = {NAN, NAN},
                        .y = {NAN, NAN}};
  const json_t *figures = json_object_get(json_array_get(panel.points, 0), "figures");
  panel.metric =
      find_metric(panel.axis == RATE ? (column ? "p99" : "p50")
                                     : text_at(json_array_get(figures, column), "metric"));
  struct text plot;
  text_begin(&plot);
  for (size_t i = 0; i < json_array_size(chart->layout.subjects); i++)
    if (write_line(&panel, i))
      write_plot_of(&panel, i, plot.stream);
  if (text_end(&plot)[0]) {
    write_x_axis(&panel);
    write_y_axis(&panel);
    fprintf(chart->script, "plot %s\nunset label\n", plot.bytes);
  }
  free(plot.bytes);
}

struct page {
  double width_px, height_px, row_px;
};

static struct page measure_page(const struct layout *layout, size_t rows) {
  size_t longest = 0;
  for (size_t i = 0; i < json_array_size(layout->subjects); i++) {
    size_t length = strnlen(text_at(json_array_get(layout->subjects, i), "name"), NAME_MAX_LENGTH);
    longest = length > longest ? length : longest;
  }
  double legend_px = (double)json_array_size(layout->subjects) * LEGEND_LINE_PX;
  struct page page = {.row_px = TITLE_PX + fmax(PLOT_PX, legend_px) + X_AXIS_PX};
  page.width_px =
      PANELS * (Y_AXIS_PX + PANEL_PX) + LEGEND_SAMPLE_PX + (double)longest * CHARACTER_PX;
  page.height_px = HEADER_PX + (double)rows * page.row_px;
  return page;
}

/* The legend is to the right of the last panel. */
static void write_row(const struct chart *chart, const struct page *page, const json_t *row,
                      size_t index) {
  double top_px = page->height_px - HEADER_PX - (double)index * page->row_px;
  double top = (top_px - TITLE_PX) / page->height_px;
  double bottom = (top_px - page->row_px + X_AXIS_PX) / page->height_px;
  fputs("set label ", chart->script);
  write_string(chart, text_at(row, "name"));
  fprintf(chart->script, " at screen 0.5, screen %g center font ',15'\nunset key\n",
          (top_px - 14) / page->height_px);
  for (size_t column = 0; column < PANELS; column++) {
    double right_px = (double)(column + 1) * (Y_AXIS_PX + PANEL_PX);
    fprintf(chart->script, "set margins at screen %g, at screen %g, at screen %g, at screen %g\n",
            (right_px - PANEL_PX) / page->width_px, right_px / page->width_px, bottom, top);
    if (column == PANELS - 1)
      fprintf(chart->script, "set key at screen %g, screen %g left top reverse Left samplen 3\n",
              (right_px + 8) / page->width_px, top);
    write_panel(chart, row, column);
  }
}

static char *title_of(const json_t *rows) {
  enum dimension axis = axis_of(json_array_get(rows, 0));
  for (size_t i = 1; i < json_array_size(rows); i++)
    if (axis_of(json_array_get(rows, i)) != axis)
      return format_text("Sweeps");
  if (axis == RATE)
    return format_text("Latency against throughput");
  return format_text("The effect of %s (medians, with the range of the rounds)", axis_labels[axis]);
}

bool write_lines(const struct chart *chart) {
  json_t *sweeps = find_sweeps(json_object_get(chart->results, "workloads"));
  json_t *rows = json_array();
  for (size_t i = 0; i < json_array_size(sweeps); i++)
    add_rows_of_sweep(rows, json_array_get(sweeps, i));
  size_t count = json_array_size(rows);
  if (count > 0) {
    struct page page = measure_page(&chart->layout, count);
    write_header(chart, title_of(rows), (size_t)page.width_px, (size_t)page.height_px);
    fputs("set multiplot\n", chart->script);
    for (size_t i = 0; i < count; i++)
      write_row(chart, &page, json_array_get(rows, i), i);
    fputs("unset multiplot\n", chart->script);
  }
  json_decref(rows);
  json_decref(sweeps);
  return count > 0;
}
