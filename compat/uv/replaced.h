/* Gyre behaves as libuv 1.52. But whoever runs a program with libuv built in has not chosen to
 * upgrade that, so the older behaviour stays wherever the newer would lose something. */
#ifndef GYRE_UV_REPLACED_H
#define GYRE_UV_REPLACED_H

#include <stdbool.h>

/* Before main. `minor` is of the built-in copy's version, or 0 if that is not known. */
void note_replaced_libuv(unsigned minor);
bool replaces_libuv_before(unsigned minor);

#endif
