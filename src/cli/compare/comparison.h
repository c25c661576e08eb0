/* What the options of `gyre compare` ask for, and one run of its program. */
#ifndef GYRE_CLI_COMPARISON_H
#define GYRE_CLI_COMPARISON_H

#include "http.h"

#include "bench/trial.h"

/* The shell commands around a run, in their order. Only a server starts between the first two. */
enum hook { HOOK_PREPARE, HOOK_BEFORE, HOOK_AFTER, HOOK_COUNT };

struct comparison {
  struct trial trial;
  const char *const *argv;
  const char *hooks[HOOK_COUNT];
  const char *load; /* a shell command */
  unsigned port;
  double limit_s;
  const char *report; /* the file in which the program's loops name their backends */

  /* Of --http. Without it, the target has no path. */
  struct http_target target;
  struct http_plan plan;
  double seconds, warm_up_s;
};

/* options.c. 0, or it complains and gives an exit status. After --help, `argv` is NULL. */
int read_comparison(int argc, char **argv, struct comparison *comparison);

/* sample.c. Runs the program once, with its hooks and its load, and fills in `sample`. Returns
 * NULL, or what went wrong. */
char *run_program(const struct comparison *comparison, struct child *program, json_t *sample);

#endif
