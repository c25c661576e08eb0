/* The fixture of tests that use libuv's API. */
#ifndef GYRE_TESTS_LIBUV_H
#define GYRE_TESTS_LIBUV_H

#include "check.h"

#include "newer.h"

/* Fresh for each test. Handles that are open when the test returns are closed, so they must be
 * static. */
extern uv_loop_t *loop;

/* Skips the test on a libuv older than 1.`minor`, where the answer differed or the call was
 * missing. Call it first. Gyre reports 1.52, so it never skips. */
void since_libuv(unsigned minor);

#endif
