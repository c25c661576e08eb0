/* What the parts of `gyre stat` share. */
#ifndef GYRE_CLI_STAT_H
#define GYRE_CLI_STAT_H

#include "cli.h"
#include "observe/report.h"

struct process {
  struct report report;
  char command[128]; /* with its arguments, as clean text */
};

/* process.c */

enum outcome {
  WAS_READ,
  HAS_ENDED,
  NOT_PERMITTED,
  NOT_PUBLISHED,
  OTHER_VERSION,
  DAMAGED,
  READ_FAILED, /* errno has the cause */
};

/* The process's folder in /proc, which never comes to stand for another process. Or -1. */
int open_process(int pid);
/* Free the report if it was read. */
enum outcome read_process(int folder, struct process *process);

/* prometheus.c */
void print_prometheus(const struct process *processes, size_t count);

#endif
