/* Exports results as tidy CSV (RFC 4180): a row for each sample, histogram bucket or syscall. */
#include "results.h"

#include "cli.h"

#include <stdlib.h>
#include <string.h>

/* A row is an object, from a column's name to its value. The columns depend on the results, so the
 * rows are made twice: to find the columns, and to be written. */
struct sheet {
  json_t *columns;
  FILE *output; /* NULL the first time */
  size_t rows;
};

static void write_text(FILE *output, const char *text) {
  /* A spreadsheet would run it as a formula. */
  char first = text[strspn(text, " \t\r\n")];
  const char *apostrophe = first && strchr("=+-@", first) ? "'" : "";
  /* Some spreadsheets also split at semicolons and tabs. */
  const char *quote = strpbrk(text, ",\"\r\n;\t") ? "\"" : "";
  fprintf(output, "%s%s", quote, apostrophe);
  for (; *text; text++) {
    if (*text == '"')
      putc('"', output);
    putc(*text, output);
  }
  fputs(quote, output);
}

/* Without a row, it writes the heading. */
static void write_row(const struct sheet *sheet, const json_t *row) {
  for (size_t i = 0; i < json_array_size(sheet->columns); i++) {
    const json_t *column = json_array_get(sheet->columns, i);
    const json_t *value = row ? json_object_get(row, json_string_value(column)) : column;
    if (i > 0)
      putc(',', sheet->output);
    if (json_is_string(value))
      write_text(sheet->output, json_string_value(value));
    else if (value && !json_is_null(value))
      json_dumpf(value, sheet->output, JSON_ENCODE_ANY | JSON_REAL_PRECISION(STORED_DIGITS));
  }
  fputs("\r\n", sheet->output);
}

/* A new column goes after its neighbour in the row, so that related ones stay together. */
static void add_columns(json_t *columns, json_t *row) {
  size_t place = 0;
  const char *name;
  json_t *value;
  json_object_foreach(row, name, value) {
    size_t i = 0;
    while (i < json_array_size(columns) &&
           strcmp(json_string_value(json_array_get(columns, i)), name) != 0)
      i++;
    if (i == json_array_size(columns))
      json_array_insert_new(columns, i = place, json_string(name));
    place = i >= place ? i + 1 : place;
  }
}

static void emit(struct sheet *sheet, json_t *row) {
  if (sheet->output)
    write_row(sheet, row);
  else
    add_columns(sheet->columns, row);
  sheet->rows++;
}

/* A field that the row has already, with another value, gets `owner` before its name. */
static void add_scalars(json_t *row, json_t *object, const char *prefix, const char *owner) {
  const char *key;
  json_t *value;
  json_object_foreach(object, key, value) {
    if (json_is_array(value) || json_is_object(value) || strcmp(key, "name") == 0)
      continue;
    json_t *present = prefix[0] ? NULL : json_object_get(row, key);
    char *name = format_text("%s%s", present && !json_equal(present, value) ? owner : prefix, key);
    json_object_set(row, name, value);
    free(name);
  }
}

/* The columns that say what was measured. */
static json_t *start_row(const json_t *results, const json_t *workload, const json_t *series) {
  json_t *row = json_pack("{ss ss ss}", "workload", text_at(workload, "name"), "subject",
                          text_at(series, "name"), "backend", text_at(series, "backend"));
  add_scalars(row, json_object_get(workload, "parameters"), "", "parameter_");
  const char *shared = text_at(json_object_get(results, "method"), "settings");
  if (shared[0] && text_at(series, "backend")[0])
    json_object_set_new(row, "shared_settings", json_string(shared));
  add_scalars(row, json_object_get(series, "settings"), "setting_", "");
  return row;
}

static void emit_samples(struct sheet *sheet, json_t *start, json_t *workload, json_t *series) {
  const json_t *samples = json_object_get(series, "samples");
  for (size_t i = 0; i < json_array_size(samples); i++) {
    json_t *row = json_copy(start);
    json_object_set_new(row, "round", json_integer((json_int_t)i + 1));
    add_scalars(row, json_array_get(samples, i), "", "sample_");
    add_scalars(row, series, "", "subject_");
    add_scalars(row, workload, "", "workload_");
    emit(sheet, row);
    json_decref(row);
  }
}

static void emit_buckets(struct sheet *sheet, json_t *row, const json_t *series) {
  const json_t *samples = json_object_get(series, "samples");
  for (size_t i = 0; i < json_array_size(samples); i++) {
    const json_t *buckets = json_object_get(json_array_get(samples, i), "histogram");
    json_object_set_new(row, "round", json_integer((json_int_t)i + 1));
    for (size_t j = 0; j < json_array_size(buckets); j++) {
      const json_t *bucket = json_array_get(buckets, j);
      json_int_t upper_ns = (json_int_t)json_number_value(json_array_get(bucket, 0));
      json_int_t count = (json_int_t)json_number_value(json_array_get(bucket, 1));
      json_object_set_new(row, "upper_ns", json_integer(upper_ns));
      json_object_set_new(row, "count", json_integer(count));
      emit(sheet, row);
    }
  }
}

static void emit_syscalls(struct sheet *sheet, json_t *row, const json_t *series) {
  const char *name;
  json_t *count;
  json_object_foreach(json_object_get(series, "syscalls"), name, count) {
    json_object_set_new(row, "syscall", json_string(name));
    json_object_set_new(row, "per_operation", json_real(json_number_value(count)));
    emit(sheet, row);
  }
}

static void emit_all(struct sheet *sheet, const json_t *results, enum csv_rows rows) {
  const json_t *workloads = json_object_get(results, "workloads");
  for (size_t i = 0; i < json_array_size(workloads); i++) {
    json_t *workload = json_array_get(workloads, i);
    const json_t *all = json_object_get(workload, "series");
    for (size_t j = 0; j < json_array_size(all); j++) {
      json_t *series = json_array_get(all, j);
      json_t *row = start_row(results, workload, series);
      if (rows == CSV_SAMPLES)
        emit_samples(sheet, row, workload, series);
      else
        (rows == CSV_HISTOGRAMS ? emit_buckets : emit_syscalls)(sheet, row, series);
      json_decref(row);
    }
  }
}

bool write_csv(const json_t *results, enum csv_rows rows, const char *path) {
  static const char *const names[] = {"samples", "histograms", "counts of syscalls by name"};
  struct sheet sheet = {.columns = json_array()};
  emit_all(&sheet, results, rows);
  char *text = NULL;
  size_t size = 0;
  bool written = false;
  if (sheet.rows == 0) {
    complain(0, "%s is not written: the results have no %s", path, names[rows]);
  } else if ((sheet.output = open_memstream(&text, &size))) {
    write_row(&sheet, NULL);
    emit_all(&sheet, results, rows);
    written = fclose(sheet.output) == 0 ? write_output(path, text) : complain(0, "out of memory");
  } else {
    complain(0, "out of memory");
  }
  free(text);
  json_decref(sheet.columns);
  return written;
}
