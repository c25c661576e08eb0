/* Has gnuplot draw each figure's ratios over libuv, with their intervals, on a logarithmic axis. */
#include "results.h"

#include "child.h"
#include "cli.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { ROW_PX = 26, MARGINS_PX = 130, LABEL_MAX = 64, GNUPLOT_LIMIT_S = 60 };

static const char *const backends[] = {"epoll", "io_uring"};

/* Every byte is an octal escape, so gnuplot finds no quote, backquote or macro to act on. */
static void write_label(FILE *script, char *text, const char *place) {
  fputs("set label \"", script);
  for (const unsigned char *at = (unsigned char *)text; *at; at++)
    fprintf(script, "\\%03o", *at < ' ' ? ' ' : *at);
  fprintf(script, "\" %s noenhanced\n", place);
  free(text);
}

/* Cuts between characters. */
static int label_length(const char *text) {
  int length = (int)strnlen(text, LABEL_MAX);
  while (length > 0 && (text[length] & 0xc0) == 0x80)
    length--;
  return length;
}

struct chart {
  FILE *script;
  size_t rows;
  double min, max;
};

static bool plot_point(struct chart *chart, size_t backend, struct ratio ratio) {
  if (!(ratio.median > 0))
    return false;
  double low = fmin(ratio.low, ratio.median);
  double high = fmax(ratio.high, ratio.median);
  fprintf(chart->script, "set print $points%zu append; print \"%g %g %g %g\"\n", backend,
          ratio.median, (double)chart->rows + (backend ? 0.17 : -0.17), low, high);
  chart->min = fmin(chart->min, low);
  chart->max = fmax(chart->max, high);
  return true;
}

static void plot_figure(struct chart *chart, const json_t *workload, const json_t *figure,
                        bool fast) {
  const struct metric *metric = find_metric(text_at(figure, "metric"));
  bool plotted = false;
  for (size_t i = 0; i < COUNT_OF(backends); i++)
    plotted |= plot_point(chart, i,
                          paired_ratio(headline_series(workload, figure, backends[i], fast),
                                       find_series(workload, BASELINE), metric));
  if (!plotted)
    return;
  char place[96];
  const char *text = text_at(workload, "description");
  const char *mark = headline_mark(figure, fast);
  snprintf(place, sizeof place, "at graph 0, first %zu right offset -1, 0", chart->rows++);
  write_label(
      chart->script,
      format_text("%.*s: %s%s%s", label_length(text), text, metric->title, *mark ? ", " : "", mark),
      place);
}

static void write_frame(const struct chart *chart, const json_t *results) {
  const json_t *machine = json_object_get(results, "machine");
  write_label(chart->script,
              format_text("Gyre over libuv %.40s; Linux %.40s, %.60s",
                          text_at(json_object_get(results, "versions"), BASELINE),
                          text_at(machine, "kernel"), text_at(machine, "cpu")),
              "at screen 0.5, screen 1 center offset 0, -1");
  fprintf(chart->script,
          "set terminal svg size 1100, %zu font 'sans-serif,12' background 'white' noenhanced\n"
          "set lmargin at screen 0.46; set tmargin 4; set bmargin 3.5\n"
          "set logscale x; set xrange [%g:%g]; set yrange [%zu - 0.5:-0.5]\n"
          "set xtics (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200) nomirror format '%%gx'\n"
          "set ytics 1 scale 0 format ''; set grid xtics ytics linecolor '#cccccc'\n"
          "set xlabel 'times better than libuv: median and 95%% interval'\n"
          "set key at graph 0.5, graph 1 center bottom horizontal; set bars 0.5\n"
          "set arrow from 1, graph 0 to 1, graph 1 nohead\n"
          "plot $points0 with xerrorbars title 'epoll' linecolor '#d55e00' pointtype 5 pointsize "
          "0.6, $points1 with xerrorbars title 'io_uring' linecolor '#0072b2' pointtype 7 "
          "pointsize 0.7\n",
          chart->rows * ROW_PX + MARGINS_PX, chart->min / 1.1, chart->max * 1.1, chart->rows);
}

/* NULL if there is nothing to draw. */
static char *write_script(const json_t *results) {
  char *text = NULL;
  size_t size = 0;
  struct chart chart = {.script = open_memstream(&text, &size), .min = 0.5, .max = 2};
  if (!chart.script)
    exit(complain(EXIT_FAILURE, "out of memory"));
  fputs("set encoding utf8\n$points0 << END\nEND\n$points1 << END\nEND\n", chart.script);
  const json_t *workloads = json_object_get(results, "workloads");
  for (size_t i = 0; i < json_array_size(workloads); i++) {
    const json_t *workload = json_array_get(workloads, i);
    const json_t *figures = json_object_get(workload, "figures");
    for (size_t j = 0; j < json_array_size(figures); j++) {
      plot_figure(&chart, workload, json_array_get(figures, j), false);
      plot_figure(&chart, workload, json_array_get(figures, j), true);
    }
  }
  write_frame(&chart, results);
  fclose(chart.script);
  if (chart.rows > 0)
    return text;
  free(text);
  return NULL;
}

bool draw_chart(const json_t *results, const char *path) {
  char *script = write_script(results);
  if (!script)
    return complain(false, "no chart: the results have no ratio over libuv");
  struct child gnuplot = {
      .argv = (const char *[]){"gnuplot", "--default-settings", "/dev/stdin", NULL},
      .input = script,
  };
  child_run(&gnuplot, GNUPLOT_LIMIT_S);
  bool drawn = gnuplot.failure ? complain(false, "no chart: gnuplot %s", gnuplot.failure)
                               : write_output(path, gnuplot.output);
  child_free(&gnuplot);
  free(script);
  return drawn;
}
