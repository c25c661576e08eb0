#ifndef GYRE_BENCH_MEASURE_H
#define GYRE_BENCH_MEASURE_H

#include "bench.h"

#include <sched.h>
#include <stdio.h>
#include <sys/types.h>

/* Starts the measured program on `cpus`, and returns its standard output. It dies with us. */
FILE *subject_start(char **command, const cpu_set_t *cpus);
/* Its status, as waitpid gives it. */
int subject_wait(void);
void subject_kill(void);
/* Of all its threads. */
uint64_t subject_cpu_ns(void);
uint64_t subject_resident_bytes(void);
/* With --count-syscalls: those so far, and those in the window that the subject marked. */
uint64_t subject_syscalls(void);
uint64_t subject_marked_syscalls(void);

/* Loads the server, and prints the figures. `spin` says that the client has a CPU to itself. */
void run_load(unsigned port, bool spin);

#endif
