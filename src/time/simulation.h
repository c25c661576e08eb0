/*
 * Virtual time: one simulation for the process, which belongs to one thread.
 *
 * Each layer has its part. time/simulation.c has the clock and the generators, thread/held_jobs.c
 * runs the pool's jobs one at a time, fd/simulated_*.c make readiness and transfers repeatable, and
 * loop/simulated_poll.c takes the place of the wait. docs/simulation.md says what a program sees.
 */
#ifndef GYRE_SIMULATION_H
#define GYRE_SIMULATION_H

#include "base/base.h"
#include "base/random.h"

#include <stdatomic.h>

enum injected_error {
  INJECT_ECONNRESET,
  INJECT_ECONNREFUSED,
  INJECT_ENOSPC,
  INJECT_EMFILE,
  INJECTED_ERRORS
};

extern struct simulation {
  _Atomic uint64_t now_ns;
  /* A generator for each kind of choice, so that one more read, say, does not move every job. */
  uint64_t jobs, turns, order, lengths, errors;
  uint64_t job_stalls, turn_stalls, stall_max_ns;
  uint8_t inject_percent[INJECTED_ERRORS];
} simulation;

/* Settles whether a new loop is simulated. `own_settings` are those that it was given itself. */
int simulation_join(gyre_loop *loop, const char *own_settings);
/* Afterwards the loop's clock goes on from where it is, at the speed of the real one. */
void simulation_leave(gyre_loop *loop);
bool is_simulated_thread(void);
/* The value that virtual time forces on a setting, or else `value`. */
int64_t simulated_setting(const char *name, int64_t value);

/* The simulated thread's reading of the clock. */
uint64_t read_virtual_clock(uint64_t real_ns);
/* Never moves the clock back. */
void simulation_advance_to(uint64_t time_ns);
/* How long a step takes: some microseconds, or now and then up to `stall_max_ns`. `stalls` counts
 * the long ones, which grow rarer so that a long run does not trip its own time-outs. */
uint64_t draw_duration_ns(uint64_t *generator, uint64_t *stalls, uint64_t stall_max_ns);
/* Whether the seed makes this call fail. */
bool simulation_injects(enum injected_error error);

#endif
