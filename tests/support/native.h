/* The fixture of tests that use the native API. */
#ifndef GYRE_TESTS_NATIVE_H
#define GYRE_TESTS_NATIVE_H

#include "check.h"

#include <gyre.h>

/* Fresh for each test, on the backend that was asked for. */
extern gyre_loop *loop;

#endif
