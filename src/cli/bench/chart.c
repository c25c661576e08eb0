/* Has gnuplot draw results: a sweep as lines, and anything else as ratios. */
#include "chart.h"

#include "child.h"
#include "cli.h"

#include <stdlib.h>
#include <string.h>

enum { GNUPLOT_LIMIT_S = 60 };

/* Every byte is an octal escape, so gnuplot finds no quote, backquote or macro to act on. */
void write_string(const struct chart *chart, const char *text) {
  fputc('"', chart->script);
  for (const unsigned char *at = (const unsigned char *)text; *at; at++)
    fprintf(chart->script, "\\%03o", *at < ' ' ? ' ' : *at);
  fputc('"', chart->script);
}

/* Takes `text`. */
static void write_heading(const struct chart *chart, char *text, double down, const char *style) {
  fputs("set label ", chart->script);
  write_string(chart, text);
  fprintf(chart->script, " at screen 0.5, screen %g center %s\n", 1 - down, style);
  free(text);
}

void write_header(const struct chart *chart, char *title, size_t width_px, size_t height_px) {
  fprintf(chart->script,
          "set terminal svg size %zu, %zu font 'sans-serif,13' background 'white' noenhanced\n"
          "set border 3 linecolor '#555555'; set tics nomirror out scale 0.5 textcolor 'black'\n"
          "set grid linecolor '#dddddd' linetype 1 dashtype solid; set bars 0\n"
          "set xtics offset 0, 0.3\n",
          width_px, height_px);
  const json_t *machine = json_object_get(chart->results, "machine");
  const char *libuv = text_at(json_object_get(chart->results, "versions"), BASELINE);
  const char *settings = text_at(json_object_get(chart->results, "method"), "settings");
  write_heading(chart, title, 20.0 / (double)height_px, "font ',16'");
  write_heading(chart,
                format_text("%s, Linux %s%s%s%s%s", text_at(machine, "cpu"),
                            text_at(machine, "kernel"), libuv[0] ? ", libuv " : "", libuv,
                            settings[0] ? ", Gyre with " : "", settings),
                40.0 / (double)height_px, "font ',12' textcolor '#555555'");
}

/* libuv, epoll and io_uring look the same in every chart. */
static size_t style_of(const struct layout *layout, size_t loop) {
  json_t *order = json_pack("[sss]", BASELINE, "epoll", "io_uring");
  for (size_t i = 0; i <= loop; i++)
    if (index_of(order, string_at(layout->loops, i)) == json_array_size(order))
      json_array_append(order, json_array_get(layout->loops, i));
  size_t style = index_of(order, string_at(layout->loops, loop));
  json_decref(order);
  return style;
}

/* These are Okabe and Ito's, which colour-blind readers can tell apart. */
void write_colour(const struct chart *chart, size_t loop) {
  static const char *const colours[] = {"444444", "d55e00", "0072b2", "009e73",
                                        "cc79a7", "e69f00", "56b4e9"};
  fprintf(chart->script, " linecolor '#%s'",
          colours[style_of(&chart->layout, loop) % COUNT_OF(colours)]);
}

/* Each loop has a shape too. A variant has it hollow, with a dash pattern. */
void write_style(const struct chart *chart, size_t loop, size_t variant) {
  static const int filled_shapes[] = {9, 5, 7, 13, 11, 15};
  write_colour(chart, loop);
  fprintf(chart->script, " linewidth 1.6 dashtype %zu pointtype %d pointsize 0.7",
          variant ? 2 + (variant - 1) % 4 : 1,
          filled_shapes[style_of(&chart->layout, loop) % COUNT_OF(filled_shapes)] - (variant > 0));
}

static bool run_gnuplot(const char *script, const char *path) {
  struct child gnuplot = {
      .argv = (const char *[]){"gnuplot", "--default-settings", "/dev/stdin", NULL},
      .input = script,
  };
  child_run(&gnuplot, GNUPLOT_LIMIT_S);
  bool drawn = gnuplot.failure ? complain(false, "no chart: gnuplot %s", gnuplot.failure)
                               : write_output(path, gnuplot.output);
  child_free(&gnuplot);
  return drawn;
}

bool draw_chart(const json_t *results, const char *path) {
  struct text script;
  struct chart chart = {text_begin(&script), results, layout_create(results)};
  fputs("set encoding utf8\n", chart.script);
  bool written = write_lines(&chart) || write_ratios(&chart);
  text_end(&script);
  layout_free(&chart.layout);
  bool drawn = written ? run_gnuplot(script.bytes, path)
                       : complain(false, "no chart: it needs a sweep, or two subjects to compare");
  free(script.bytes);
  return drawn;
}
