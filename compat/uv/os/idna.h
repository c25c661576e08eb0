/* International host names, in the form that DNS carries. */
#ifndef GYRE_UV_IDNA_H
#define GYRE_UV_IDNA_H

#include <stdbool.h>

enum { HOST_NAME_SIZE = 256 };

/* Turns each label that is not ASCII into Punycode (RFC 3492). As in libuv, letters are neither
 * case-folded nor normalised. Fails on a name that is empty, is not UTF-8, or comes out too long.
 */
bool idna_to_ascii(const char *name, char ascii[HOST_NAME_SIZE]);

#endif
