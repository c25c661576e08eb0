/* The workloads of `gyre bench`, and how one sample of them is taken. */
#ifndef GYRE_CLI_CATALOG_H
#define GYRE_CLI_CATALOG_H

#include "trial.h"

enum {
  QUICK = 1, /* in the quick set */
  NODE = 2,  /* run by Node.js */
  LONG = 4,  /* its operations are slow, so its samples last three times as long */
};

enum { TARGETS_MAX = 8 };

struct workload {
  const char *name, *description;
  const char *arguments; /* of the workload program, separated by spaces */
  unsigned subjects, flags;
  struct target targets[TARGETS_MAX]; /* they also say which metrics it is judged by */
  const char *beside;                 /* a smaller form of it */
};

/* It ends with a NULL name. */
extern const struct workload catalog[];

struct bench {
  struct trial trial;
  double seconds;
  const char *dir, *node;
  char *without_node; /* why Node.js cannot be used, or NULL */
  bool node_has_own_libuv;
  bool no_syscalls;
  size_t failures;
};

/* Sets `without_node` and `node_has_own_libuv`. */
void examine_node(struct bench *bench);
/* Sets the trial's `without_ring`. */
void examine_ring(struct bench *bench);
/* Prints the shell commands that take one sample for each subject. */
void print_commands(const struct bench *bench, const struct workload *workload);
/* Fills in `entry`, the workload's part of the results. */
void run_workload(struct bench *bench, const struct workload *workload, json_t *entry,
                  const char *progress);

#endif
