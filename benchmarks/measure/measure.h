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

void syscalls_count(uint64_t number);
/* Call it at each end of the window. */
void syscalls_mark(void);
void syscalls_print(void);

/* Loads the server, and prints the figures. `spin` says that the client has a CPU to itself. */
void run_load(unsigned port, bool spin);

#endif
