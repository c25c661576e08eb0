/* What the charts share. Each writes a script for gnuplot. */
#ifndef GYRE_CLI_CHART_H
#define GYRE_CLI_CHART_H

#include "layout.h"
#include "points.h"

/* The title and the line below it take this much of the top. */
enum { HEADER_PX = 56, CHARACTER_PX = 7 };

struct chart {
  FILE *script;
  const json_t *results;
  struct layout layout;
};

/* ---- chart.c ---- */

/* Writes any text as a gnuplot string. */
void write_string(const struct chart *chart, const char *text);
/* The size, the style and the headings. Takes `title`. */
void write_header(const struct chart *chart, char *title, size_t width_px, size_t height_px);
void write_colour(const struct chart *chart, size_t loop);
/* The colour, the shape and the dashes. */
void write_style(const struct chart *chart, size_t loop, size_t variant);

/* ---- chart_ratios.c and chart_lines.c. They return false if there is nothing to draw. ---- */

bool write_ratios(const struct chart *chart);
bool write_lines(const struct chart *chart);

#endif
