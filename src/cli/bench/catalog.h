/* The workloads of `gyre bench`, and how one sample of them is taken. */
#ifndef GYRE_CLI_CATALOG_H
#define GYRE_CLI_CATALOG_H

#include "points.h"
#include "trial.h"

enum {
  QUICK = 1, /* in the quick set */
  NODE = 2,  /* run by Node.js */
  LONG = 4,  /* its operations are slow, so its samples last three times as long */
};

enum { TARGETS_MAX = 8, VALUES_MAX = 16 };

/* Workloads that differ only in their parameters. */
struct family {
  const char *title;        /* a description without the parameters */
  unsigned max[DIMENSIONS]; /* 0 for a dimension that it does not have */
  bool echoes_datagrams;
};

struct workload {
  const char *name, *description;
  const char *arguments; /* of the workload program, separated by spaces */
  unsigned subjects, flags;
  struct target targets[TARGETS_MAX]; /* they also say which metrics it is judged by */
  const char *beside;                 /* a smaller form of it */
  const struct family *family;        /* NULL if it cannot be swept */
};

/* It ends with a NULL name. */
extern const struct workload catalog[];

struct point {
  uint64_t at[DIMENSIONS];
};

struct sweep {
  struct values {
    uint64_t each[VALUES_MAX];
    size_t count;
  } values[DIMENSIONS];
  bool curve;
};

struct bench {
  struct trial trial;
  struct sweep sweep;
  double seconds;
  const char *dir, *node;
  char *without_node; /* why Node.js cannot be used, or NULL */
  bool node_has_own_libuv;
  bool no_syscalls;
  size_t failures;
};

/* ---- dimensions.c. An entry is a workload, or one point of it, as the results store it. ---- */

/* These two return 0, or complain and return an exit status. */
int parse_values(struct sweep *sweep, enum dimension dimension, const char *list);
int add_entries(const struct sweep *sweep, const struct workload *workload, json_t *entries);
/* Adds the points of a latency curve, with rates that suit a closed loop that has been measured. */
void add_curve_entries(const struct workload *workload, const json_t *closed_loop, json_t *entries);
bool has_dimension(const struct workload *workload, enum dimension dimension);

/* ---- sample.c ---- */

/* Sets `without_node` and `node_has_own_libuv`. */
void examine_node(struct bench *bench);
/* Sets the trial's `without_ring`. */
void examine_ring(struct bench *bench);
/* Prints the shell commands that take one sample for each subject. */
void print_commands(const struct bench *bench, const struct workload *workload,
                    const json_t *entry);
/* Fills in a workload's entries. Each round visits them all, so that drift cannot pass for a trend.
 */
void run_entries(struct bench *bench, const struct workload *workload, const json_t *entries,
                 const char *progress);

#endif
