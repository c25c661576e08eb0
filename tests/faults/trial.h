/*
 * Runs a scenario once for each fault that it can meet, each time in a new process.
 *
 * A scenario is straight-line code that gives up at its first error. Whether it finishes or gives
 * up, it must leave no memory, fd or child behind, and each request must be called back once.
 */
#ifndef GYRE_TESTS_TRIAL_H
#define GYRE_TESTS_TRIAL_H

#include "check.h"
#include "inject.h"

/* Faults begin once the loop exists. */
#define SCENARIO(name)                                                                             \
  static void scenario_##name(void);                                                               \
  TEST(name) {                                                                                     \
    sweep(scenario_##name);                                                                        \
  }                                                                                                \
  static void scenario_##name(void)

void sweep(void (*scenario)(void));
/* The same with faults in the ring's completions, for programs that run only on io_uring. */
void sweep_completions(void (*scenario)(void), const char *settings);

/* Supplied by each program. */
void open_loop(void);
/* One turn, or false if the loop has nothing left to wait for. */
bool turn_loop(void);
/* Ends whatever the scenario left under way. */
void close_loop(void);

/* Returns `result`, or gives up if it is an error. Not for callbacks. */
long must(long result);
/* For callbacks: notes an error, which ends the next wait. True if there is none. */
bool went_well(long result);

/* `key` is to be called back once. */
void owe(const void *key);
/* The same for a call that returned `result`, or gives up if that is an error. */
void started(const void *key, long result);
/* The callback came. */
void finished(const void *key, long result);

/* Gives up if a callback has had an error, and otherwise runs a turn. */
void take_turn(void);
#define AWAIT(condition)                                                                           \
  do {                                                                                             \
    while (!(condition))                                                                           \
      take_turn();                                                                                 \
    give_up_on_error();                                                                            \
  } while (0)
void give_up_on_error(void);
/* Waits for every callback that is owed. */
void settle(void);

/* The scenario's own fds are closed at its end, unless it has handed them over. */
int keep_fd(int fd);
void hand_over_fd(int fd);
void keep_socket_pair(int fds[2]);
/* Bytes whose every stretch is different. */
extern char payload[300000];

#endif
