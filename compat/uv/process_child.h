/* Starting a child process. */
#ifndef GYRE_UV_PROCESS_CHILD_H
#define GYRE_UV_PROCESS_CHILD_H

#include "fd.h"
#include "handle.h"

/* Whether process_child.c can make a syscall without setting errno. */
#if defined(__x86_64__) || defined(__aarch64__)
#define HAS_RAW_SYSCALLS true
#else
#define HAS_RAW_SYSCALLS false
#endif

struct child {
  const uv_process_options_t *options;
  int *fds; /* fds[i] becomes fd i, and -1 leaves i out. The child may overwrite them */
  int fd_count;
  int report_fd; /* gets the error if the program cannot be started, and is closed by an exec */
  /* Only for a child that shares its parent's memory: */
  char **env;
  const char *search_path;
  char **shell_args; /* for a script without a #! line. The child fills in [1], its path */
};

/* process_start.c: returns the child's pid, or why the program could not be started. */
pid_t child_start(uv_loop_t *loop, const uv_process_options_t *options, int *fds, int fd_count);

/* process_child.c: neither returns. */
void run_forked_child(struct child *child);
int run_sharing_child(void *child);

/* process_needs_fork.c: whether some code in this process counts on a spawn's being a fork. */
bool program_needs_fork(void);
/* For uv_loop_fork, which a program may have found through dlsym. */
void note_program_needs_fork(void);

#endif
