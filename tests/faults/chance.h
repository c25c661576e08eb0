/* What inject.c and completions.c share. */
#ifndef GYRE_TESTS_CHANCE_H
#define GYRE_TESTS_CHANCE_H

#include "inject.h"

/* What can go wrong. SHORT is less than was asked for, and is reported as EMSGSIZE. */
enum { INTR = 1, AGAIN = 2, NOMEM = 4, MFILE = 8, CANCELED = 16, NOBUFS = 32, SHORT = 64 };
enum {
  PASSING = 128, /* INTR and AGAIN are not the program's business */
  HIDDEN = 256,  /* none of them is */
};

/* The error that this completion is to give, or 0. */
int take_completion_chance(const char *call, unsigned possible);

struct io_uring;
void completions_watch(struct io_uring *uring);
void completions_before_enter(int fd);
void completions_after_enter(int fd);

#endif
