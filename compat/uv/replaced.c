/* Remembers the version of a built-in libuv that was replaced. */
#include "replaced.h"

static unsigned replaced_minor;

void note_replaced_libuv(unsigned minor) {
  replaced_minor = minor;
}

bool replaces_libuv_before(unsigned minor) {
  return replaced_minor != 0 && replaced_minor < minor;
}
