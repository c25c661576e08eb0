/* Signals and child processes, as the rest of the layer sees them. */
#ifndef GYRE_UV_SIGNALS_H
#define GYRE_UV_SIGNALS_H

#include "fd.h"
#include "handle.h"

/* What the handler writes to a loop's pipe. It names the handle by id, as the handle may be gone
 * by the time that the loop reads it. */
struct caught {
  uint64_t id;
  int signum;
  pid_t pid; /* of the process that caught it: a forked child shares the pipe at first */
};

/* signal_handler.c: the process-wide part. */
int handler_add(struct signal *signal, int signum);
void handler_remove(struct signal *signal);
/* Once this returns, no handler writes to the pipe that the loop had before. */
void handler_redirect(struct loop_signals *signals, int write_fd);

/* signal.c */
/* Makes the pipe, so that starting a handle needs no fd. */
int signals_open(struct loop_signals *signals);
/* A closed handle's callback waits until the loop has read the signals that were caught for it. */
bool signal_has_unread(const struct signal *signal);
int signals_after_fork(uv_loop_t *loop);
void signals_close(uv_loop_t *loop);

/* process.c */
void process_close(struct process *process);

#endif
