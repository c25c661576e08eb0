/* Makes the copies of a subject that --sweep and --cross ask for. */
#include "trial.h"

#include "cli.h"

#include <gyre.h>

#include <stdlib.h>
#include <string.h>

static const char *setting_of(struct trial *trial, const char *sweep) {
  return keep(trial, clean_word(sweep, strcspn(sweep, "=")));
}

/* A backend's path is shown as it was typed, and made absolute for a program that moves. */
static struct subject with_setting(struct trial *trial, const struct subject *subject,
                                   const char *name, const char *value) {
  char *path = NULL;
  if (names_a_file(value))
    path = realpath(value, NULL);
  else
    value = keep(trial, clean_word(value, strlen(value)));
  struct subject copy = *subject;
  copy.name = keep(trial, format_text("%s %s=%s", subject->name, name, value));
  copy.settings = keep(trial, format_text("%s%s%s=%s", subject->settings ? subject->settings : "",
                                          subject->settings ? "," : "", name, path ? path : value));
  free(path);
  return copy;
}

/* Adds a copy of `subject` for each combination of values of the sweeps from `first` to `last`. */
/* NOLINTNEXTLINE(misc-no-recursion): bounded by SWEEPS_MAX */
static int add_combinations(struct trial *trial, const struct subject *subject, size_t first,
                            size_t last) {
  if (first > last)
    return can_open(backend_argument(subject), subject->settings)
               ? add_subject(trial, *subject)
               : complain(EXIT_USAGE, "%s", gyre_last_error());
  const char *sweep = trial->sweeps[first];
  const char *values = strchrnul(sweep, '=');
  values += *values == '=';
  if (!values[strspn(values, ", \t")])
    return complain(EXIT_USAGE, "--sweep is \"%s\", but must be NAME=VALUE,VALUE,...", sweep);
  const char *name = setting_of(trial, sweep);
  int status = 0;
  while (!status && *(values += strspn(values, ", \t"))) {
    size_t length = strcspn(values, ",");
    struct subject copy = with_setting(trial, subject, name, keep_trimmed(trial, values, length));
    status = add_combinations(trial, &copy, first + 1, last);
    values += length;
  }
  return status;
}

/* The later value would win, under a name that shows both. */
static int check_each_setting_is_swept_once(struct trial *trial) {
  for (size_t i = 0; i < trial->sweep_count; i++) {
    const char *name = setting_of(trial, trial->sweeps[i]);
    for (size_t j = 0; j < i; j++)
      if (strcmp(name, setting_of(trial, trial->sweeps[j])) == 0)
        return complain(EXIT_USAGE, "--cross needs all the values of %s in one --sweep", name);
  }
  return 0;
}

int add_variants(struct trial *trial, const struct subject *parent) {
  struct subject copy = *parent;
  copy.versus = parent->name;
  int status = trial->cross ? check_each_setting_is_swept_once(trial) : 0;
  size_t together = trial->cross ? trial->sweep_count : 1;
  for (size_t i = 0; !status && i < trial->sweep_count; i += together)
    status = add_combinations(trial, &copy, i, i + together - 1);
  return status;
}
