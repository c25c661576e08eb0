/* What the native API's scenarios share. */
#ifndef GYRE_TESTS_NATIVE_LOOP_H
#define GYRE_TESTS_NATIVE_LOOP_H

#include "trial.h"

#include <gyre.h>

extern gyre_loop *loop, *second_loop;
/* close_loop ends these. */
extern gyre_op ops[24];
extern gyre_watcher watchers[10];
extern pid_t child;

extern ssize_t results[COUNT_OF(ops)];
extern char received[sizeof payload];

/* START(0, gyre_recv, fd, ...) starts ops[0]. */
#define START(index, function, ...) started(&ops[index], function(loop, &ops[index], __VA_ARGS__))

void on_op(gyre_loop *unused, gyre_op *op, ssize_t result);
void on_new_fd(gyre_loop *unused, gyre_op *op, ssize_t result);
/* Counts in `results`. */
void on_watched(gyre_loop *unused, gyre_watcher *watcher, int events);
/* Receives the payload's bytes from `start` to `end`, with ops[index]. */
void receive_payload(int fd, int index, size_t start, size_t end);
/* A scenario for faults of either kind. */
void receive_multishot(void);

#endif
