#include "layout.h"

#include "cli.h"

#include <stdlib.h>
#include <string.h>

const char *string_at(const json_t *array, size_t index) {
  const char *text = json_string_value(json_array_get(array, index));
  return text ? text : "";
}

size_t index_of(const json_t *strings, const char *text) {
  size_t index = 0;
  while (index < json_array_size(strings) && strcmp(string_at(strings, index), text) != 0)
    index++;
  return index;
}

/* Takes `text`. */
static json_int_t intern(json_t *strings, char *text) {
  size_t index = index_of(strings, text);
  if (index == json_array_size(strings))
    json_array_append_new(strings, json_text(text));
  free(text);
  return (json_int_t)index;
}

/* The space before the first SETTING=VALUE, or the end of the name. */
static const char *find_settings(const char *name) {
  const char *space = NULL;
  for (; *name; name++) {
    if (*name == '=' && space)
      return space;
    if (*name == ' ')
      space = name;
  }
  return name;
}

/* A name is [native-]LOOP[-fast][ SETTING=VALUE...], and a LOOP that is a path can have spaces. */
static void place_subject(struct layout *layout, const char *name) {
  static const char native[] = "native-", fast[] = "-fast";
  bool is_native = strncmp(name, native, strlen(native)) == 0;
  const char *loop = name + (is_native ? strlen(native) : 0);
  const char *settings = find_settings(loop);
  size_t length = (size_t)(settings - loop);
  bool is_fast = length > strlen(fast) && memcmp(settings - strlen(fast), fast, strlen(fast)) == 0;
  const char *mark = is_native ? "native" : is_fast ? "fast" : "";
  length -= is_fast && !is_native ? strlen(fast) : 0;
  char *variant = format_text("%s%s", mark, settings + (settings[0] && !mark[0]));
  json_array_append_new(layout->subjects,
                        json_pack("{ss sI sI}", "name", name, "loop",
                                  intern(layout->loops, format_text("%.*s", (int)length, loop)),
                                  "variant", intern(layout->variants, variant)));
}

struct layout layout_create(const json_t *results) {
  struct layout layout = {BASELINE, json_array(), json_pack("[s]", ""), json_array()};
  const json_t *workloads = json_object_get(results, "workloads");
  for (size_t i = 0; i < json_array_size(workloads); i++) {
    const json_t *all = json_object_get(json_array_get(workloads, i), "series");
    for (size_t j = 0; j < json_array_size(all); j++) {
      const char *name = text_at(json_array_get(all, j), "name");
      if (!find_named(layout.subjects, name))
        place_subject(&layout, name);
    }
  }
  if (json_array_size(layout.subjects) > 0 && !find_named(layout.subjects, BASELINE))
    layout.baseline = text_at(json_array_get(layout.subjects, 0), "name");
  return layout;
}

void layout_free(struct layout *layout) {
  json_decref(layout->loops);
  json_decref(layout->variants);
  json_decref(layout->subjects);
}

json_t *series_at(const struct layout *layout, const json_t *workload, size_t loop,
                  size_t variant) {
  for (size_t i = 0; i < json_array_size(layout->subjects); i++) {
    const json_t *subject = json_array_get(layout->subjects, i);
    if ((size_t)json_integer_value(json_object_get(subject, "loop")) == loop &&
        (size_t)json_integer_value(json_object_get(subject, "variant")) == variant)
      return find_series(workload, text_at(subject, "name"));
  }
  return NULL;
}

struct ratio over_baseline(const struct layout *layout, const json_t *workload,
                           const json_t *series, const struct metric *metric) {
  const json_t *baseline = find_series(workload, layout->baseline);
  return paired_ratio(series, series == baseline ? NULL : baseline, metric);
}
