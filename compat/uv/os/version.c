/* The release of libuv whose behaviour this library has. */
#include "newer.h"

unsigned int uv_version(void) {
  return 1U << 16 | 52U << 8 | 1U;
}

const char *uv_version_string(void) {
  return "1.52.1";
}
