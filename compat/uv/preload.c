/* What programs that were not built for Gyre look for in a preloaded library. */
#include "newer.h"

#include <gyre.h>

UV_NEWER int uv__node_patch_is_using_io_uring(void);
UV_NEWER const char *__asan_default_options(void);

static bool had_sqpoll;

static bool has_sqpoll(void) {
  int64_t sqpoll = 0;
  gyre_environment_setting("sqpoll", &sqpoll);
  return sqpoll != 0;
}

/* A program may clear its environment before it drops its rights, and its rings stay. */
__attribute__((constructor)) static void note_sqpoll(void) {
  had_sqpoll = has_sqpoll();
}

/* Node.js 18 and 20 refuse process.setuid if this is true, or missing beside libuv 1.45 or later.
 * Of Gyre's rings, only one with SQPOLL keeps credentials that the program has dropped. */
int uv__node_patch_is_using_io_uring(void) {
  return had_sqpoll || has_sqpoll();
}

/* AddressSanitizer refuses to start behind any preload, in case that hides a function of libc from
 * it. This one hides none. */
__attribute__((no_sanitize("address"))) const char *__asan_default_options(void) {
  return "verify_asan_link_order=0";
}
