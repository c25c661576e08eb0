/* What `gyre bench` and `gyre compare` share: their subjects, their rounds and their outputs. */
#ifndef GYRE_CLI_TRIAL_H
#define GYRE_CLI_TRIAL_H

#include "child.h"
#include "results.h"

#include <getopt.h>

enum { SUBJECTS_MAX = 96, SWEEPS_MAX = 16 };

/* The kinds of subject. */
enum { ON_UV = 1, ON_NATIVE = 2, ON_EVENTS = 4, ON_BARE = 8, ON_FAST = 16, ON_LIBURING = 32 };

/* Of all CPUs since the boot: the time that they had work, and the part that a hypervisor took. */
struct cpu_ticks {
  double wanted, stolen;
};

struct trial {
  /* From the options. */
  unsigned rounds;
  const char *libuv, *wanted, *json, *svg, *csv[CSV_KINDS];
  const char *sweeps[SWEEPS_MAX];
  size_t sweep_count;
  bool cross, markdown, quiet;

  char *without_ring; /* why plain liburing cannot be used, or NULL */
  json_t *results;
  json_t *texts; /* owns the subjects' strings */
  struct subject subjects[SUBJECTS_MAX];
  size_t subject_count;
  struct cpu_ticks at_start; /* zero for stored results */
};

/* Their letters are capitals. */
#define TRIAL_OPTIONS                                                                              \
  {"rounds", required_argument, NULL, 'R'}, {"libuv", required_argument, NULL, 'L'},               \
      {"subjects", required_argument, NULL, 'U'}, {"set", required_argument, NULL, 'O'},           \
      {"sweep", required_argument, NULL, 'W'}, {"json", required_argument, NULL, 'J'},             \
      {"svg", required_argument, NULL, 'V'}, {"csv", required_argument, NULL, 'C'},                \
      {"csv-histograms", required_argument, NULL, 'H'},                                            \
      {"csv-syscalls", required_argument, NULL, 'Y'}, {"markdown", no_argument, NULL, 'M'},        \
      {"quiet", no_argument, NULL, 'Q'}, {"cross", no_argument, NULL, 'X'}, {                      \
    "help", no_argument, NULL, 'h'                                                                 \
  }

/* ---- trial.c. Those that return an int give 0, or complain and give an exit status. ---- */

extern const char trial_help[];
int trial_option(struct trial *trial, int letter);
int check_gnuplot(void);
/* Checks everything that can be checked before the first run. */
int trial_begin(struct trial *trial, const char *kind, unsigned subject_kinds);
/* Prints and stores the results, unless `status` says that there are none. Frees the trial. */
int trial_end(struct trial *trial, int status);
void trial_free(struct trial *trial);
/* Makes the folder of scratch files, which is removed at exit. NULL after a complaint. */
const char *make_scratch(const char *parent);
/* Adds a note to the results, and shows it now, before a long run. Takes `text`. */
void announce(const struct trial *trial, char *text);
/* The subject that has this turn in a round. */
size_t turn_order(unsigned round, size_t turn, size_t count);
void show_progress(const struct trial *trial, const char *what, unsigned round);

/* ---- subjects.c ---- */

int choose_subjects(struct trial *trial, unsigned kinds);
/* Removes libuv, which must be the first subject. */
void drop_baseline(struct trial *trial);
struct subject *find_subject(struct trial *trial, const char *name);
/* Takes `text`, and keeps it as long as the trial. */
const char *keep(struct trial *trial, char *text);
int add_subject(struct trial *trial, struct subject subject);
/* The first subject that has the setting virtual_time, from wherever, or NULL. */
const struct subject *find_simulated(const struct trial *trial);
bool can_open(const char *backend, const char *settings);
/* The first item of a list with commas that matches no name in an array of objects, or NULL. Free
 * it. */
char *find_unmatched(const char *list, const json_t *named);
json_t *add_series(json_t *workload, const struct subject *subject);
/* NULL if the child's loops ran on what its subject says, else what was wrong. Removes the file. */
char *check_report(const struct child *child);

/* ---- backends.c: the backends that run only when --subjects or GYRE_BACKEND names them ---- */

struct named_backends {
  /* Each has only a name, a backend and perhaps a file. */
  struct subject each[SUBJECTS_MAX];
  size_t count;
  const char *patterns; /* the rest of --subjects, or NULL without that option */
};
int find_named_backends(struct trial *trial, struct named_backends *found);
/* By the rule of `gyre run --backend`. */
bool names_a_file(const char *item);
/* A copy without the spaces at its ends, which lasts as long as the trial. */
const char *keep_trimmed(struct trial *trial, const char *text, size_t length);
/* Whether one of the standard subjects has this name. In subjects.c. */
bool is_standard_subject(const char *name);

/* ---- sweeps.c ---- */

/* Adds the copies of a subject that --sweep asks for. */
int add_variants(struct trial *trial, const struct subject *parent);

#endif
