/* Short ways to start an operation, by its function's name without "gyre_". */
#ifndef GYRE_TESTS_CALLS_H
#define GYRE_TESTS_CALLS_H

#include "tools.h"

#define START(on, name, ...) assert_ok(gyre_##name(loop, &(on)->op, __VA_ARGS__, record))
#define CHAIN(previous, on, name, ...)                                                             \
  assert_ok(gyre_##name(loop, gyre_after(&(previous)->op, &(on)->op), __VA_ARGS__, record))
/* Gives the error of the start, or else the result. */
#define DO(name, ...) outcome_of(gyre_##name(loop, &sole_call.op, __VA_ARGS__, record))

static struct call sole_call;

static inline ssize_t outcome_of(int error) {
  assert_int_equal(sole_call.callbacks, 0);
  return error ? error : result_of(&sole_call);
}

static inline void set_deadline_in_ms(gyre_op *op, unsigned ms) {
  gyre_update_time(loop);
  assert_ok(gyre_set_deadline(loop, op, gyre_now_ns(loop) + ms * MS));
}

#endif
