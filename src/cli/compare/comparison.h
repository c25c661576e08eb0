/* What the options of `gyre compare` ask for, and one run of its program. */
#ifndef GYRE_CLI_COMPARISON_H
#define GYRE_CLI_COMPARISON_H

#include "http.h"

#include "bench/catalog.h"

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
  struct sweep sweep;    /* connections and rates, at least one of each. Rate 0 is a closed loop. */
  struct http_plan plan; /* of the next run */
  double seconds, warm_up_s;
};

/* options.c. 0, or it complains and gives an exit status. After --help, `argv` is NULL. */
int read_comparison(int argc, char **argv, struct comparison *comparison);

/* describe.c. A new workload for the current plan, with an empty series for each subject. It also
 * records the load in the results' method. */
json_t *describe_comparison(const struct comparison *comparison, bool is_one_of_several);
/* Adds notes where the figures of --http are not simply the server's. */
void add_caveats(json_t *results);

/* sample.c. Runs the program once, with its hooks and its load, and fills in `sample`. Returns
 * NULL, or what went wrong. */
char *run_program(const struct comparison *comparison, struct child *program, json_t *sample);

#endif
