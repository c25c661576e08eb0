/* The fds of a generated watch program, and the random things that it does to them. */
#ifndef GYRE_TESTS_WATCH_WORLD_H
#define GYRE_TESTS_WATCH_WORLD_H

#include <gyre/watch.h>

enum { ENDS = 8 }; /* ends 2n and 2n + 1 are made together */

struct end {
  int fd; /* or -1 */
  struct epoll_event wanted;
  uint32_t expected;  /* in the kernel's batch, and not yet in Gyre's */
  uint32_t withdrawn; /* by a change since that batch, which may have come just before its event */
  bool changed;       /* since that batch was taken */
  bool spent;         /* a one-shot watch that the kernel's set lacks, to keep it silent */
};

extern struct world {
  gyre_loop *loop;
  gyre_watch_set *set;
  int kernel;
  struct end ends[ENDS];
} world;

void world_open(unsigned long seed, gyre_watch_cb callback);
void world_close(void);

/* Does `count` random things, many of them to `favourite` unless that is NULL. */
void act(unsigned count, struct end *favourite);
void spend_in_kernel(struct end *end);
struct end *end_of(epoll_data_t data);

unsigned below(unsigned limit);
void trace(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* On failure prints the program so far and its seed, and exits. */
void require(bool condition, const char *what);

#endif
