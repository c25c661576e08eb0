/* Prints a table with aligned columns, plain or as Markdown. */
#include "results.h"

#include <ctype.h>
#include <stdarg.h>
#include <string.h>

enum { COLUMNS_MAX = 17 };

json_t *add_row(json_t *table) {
  json_t *row = json_array();
  json_array_append_new(table, row);
  return json_array_get(table, json_array_size(table) - 1);
}

void add_cell(json_t *row, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  json_array_append_new(row, json_vsprintf(format, arguments));
  va_end(arguments);
}

static bool means_something_in_markdown(const char *text, const char *at) {
  if (*at == '_')
    return at == text || !isalnum((unsigned char)at[-1]) || !isalnum((unsigned char)at[1]);
  return strchr("\\`*[]<>|&~$#", *at);
}

void print_text(const char *text, bool markdown) {
  for (const char *at = text; *at; at++) {
    if (markdown && means_something_in_markdown(text, at))
      putchar('\\');
    putchar(iscntrl((unsigned char)*at) ? ' ' : *at);
  }
}

static const char *cell_at(const json_t *row, size_t column) {
  const char *text = json_string_value(json_array_get(row, column));
  return text ? text : "";
}

static int width_of(const json_t *table, size_t column) {
  size_t width = 0;
  for (size_t i = 1; i < json_array_size(table); i++) {
    size_t length = strlen(cell_at(json_array_get(table, i), column));
    width = length > width ? length : width;
  }
  size_t heading = strlen(cell_at(json_array_get(table, 0), column));
  return (int)(width > 0 && heading > width ? heading : width);
}

static void print_row(const json_t *row, const int *widths, bool markdown) {
  int owed = 0; /* spaces, which are printed only if something follows them */
  for (size_t column = 0; column < COLUMNS_MAX; column++) {
    const char *text = cell_at(row, column);
    if (widths[column] == 0)
      continue;
    if (markdown || text[0]) {
      printf("%*s%s", owed, "", markdown ? "| " : "");
      print_text(text, markdown);
      owed = 0;
    }
    owed += widths[column] - (int)strlen(text) + (markdown ? 1 : 2);
  }
  printf("%*s\n", markdown ? owed + 1 : 0, markdown ? "|" : "");
}

static void print_rule(const int *widths) {
  for (size_t column = 0; column < COLUMNS_MAX; column++)
    for (int i = 0; widths[column] > 0 && i < widths[column] + 3; i++)
      putchar(i == 0 ? '|' : '-');
  puts("|");
}

void print_table(json_t *table, bool markdown) {
  int widths[COLUMNS_MAX];
  for (size_t column = 0; column < COLUMNS_MAX; column++)
    widths[column] = width_of(table, column);
  size_t rows = json_array_size(table);
  for (size_t i = 0; rows > 1 && i < rows; i++) {
    if (i == 0)
      putchar('\n');
    print_row(json_array_get(table, i), widths, markdown);
    if (i == 0 && markdown)
      print_rule(widths);
  }
  json_decref(table);
}
