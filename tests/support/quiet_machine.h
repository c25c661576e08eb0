/*
 * For tests that expect file calls on the loop's thread. The rest of the machine can send such a
 * call to a worker in two ways, and a program that links this sees neither.
 *
 * - A mount or unmount in any namespace fails the RESOLVE_CACHED look-ups that it overlaps. So
 *   those are tried again.
 * - A call that takes 10 ms bans its kind, and any call can when a hypervisor pauses the CPU. So
 *   CLOCK_MONOTONIC gains at most 1 ms from one reading to the next. It falls behind the kernel's,
 *   so these tests must not wait for a timer.
 */
#ifndef GYRE_TESTS_QUIET_MACHINE_H
#define GYRE_TESTS_QUIET_MACHINE_H

/* Moves the clock on at once, for all threads and past the cap. */
void advance_clock_ms(unsigned ms);

#endif
