#include "native.h"

gyre_loop *loop;

void fixture_prepare(void) {
}

void fixture_begin(void) {
  if (gyre_loop_create(NULL, &loop) != 0)
    fail_msg("%s", gyre_last_error());
  assert_backend(gyre_loop_backend(loop));
}

void fixture_end(void) {
  assert_backend(gyre_loop_backend(loop));
  assert_ok(gyre_loop_destroy(loop));
}
