/* Runs a program in a process group of its own, with a time limit, and keeps what it printed. */
#ifndef GYRE_CLI_CHILD_H
#define GYRE_CLI_CHILD_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/resource.h>
#include <sys/types.h>

enum { CHILDREN_MAX = 256 }; /* at once */

/* What a program runs on. */
struct subject {
  const char *name;
  const char *program;  /* of the workloads */
  unsigned kind;        /* a workload lists the kinds that it fits */
  const char *backend;  /* the name that its Gyre loops report, or NULL */
  const char *versus;   /* whom it is compared with, beside libuv */
  const char *library;  /* to preload */
  const char *settings; /* on top of GYRE_OPTIONS */
  const char *file;     /* that the backend is loaded from, or NULL */
};

/* The subject's GYRE_BACKEND, or NULL. */
static inline const char *backend_argument(const struct subject *subject) {
  return subject->file ? subject->file : subject->backend;
}

struct child {
  /* Set by the caller. */
  const char *const *argv;
  const struct subject *subject; /* NULL leaves the environment alone */
  const char *input;
  const char *report; /* the file in which its loops name their backends */
  bool drop_output;
  bool joins_output; /* its standard output goes where its errors do */

  pid_t pid;
  int output_fd, errors_fd;
  uint64_t start_ns;

  /* Set by child_finish. */
  int status;
  char *output, *errors; /* the last lines of the latter */
  char *failure;         /* such as "exited with status 1: ...", or NULL */
  uint64_t wall_ns;
  struct rusage usage;
};

void child_start(struct child *child);
/* Whether it ended in time. If `gyre` is interrupted meanwhile, it ends its children and exits. */
bool child_wait(struct child *child, double limit_s);
/* These do the same for a caller that has several children, or waits for something else. */
void await_any_child(double limit_s);
void exit_if_interrupted(void);
/* Kills what is left of its group, and collects the results. */
void child_finish(struct child *child);
/* The same after child_wait, but one that is still running has failed to end within `limit_s`. */
void child_end(struct child *child, double limit_s);
/* Starts it, waits for it and ends it. */
void child_run(struct child *child, double limit_s);
void child_free(struct child *child);

#endif
