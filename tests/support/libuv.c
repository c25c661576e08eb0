#include "libuv.h"

#include <dlfcn.h>
#include <stdlib.h>

uv_loop_t *loop;

static void check_library(void) {
  const char *(*backend_of)(const uv_loop_t *) = dlsym(RTLD_DEFAULT, "gyre_uv_backend");
  if (getenv("GYRE_BACKEND") || backend_of)
    assert_backend(backend_of ? backend_of(loop) : "real libuv");
}

void fixture_begin(void) {
  static uv_loop_t memory;
  loop = &memory;
  assert_ok(uv_loop_init(loop));
  check_library();
}

static void close_handle(uv_handle_t *handle, void *unused) {
  (void)unused;
  if (!uv_is_closing(handle))
    uv_close(handle, NULL);
}

void fixture_end(void) {
  check_library();
  uv_walk(loop, close_handle, NULL);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_ok(uv_loop_close(loop));
}

/* The first loop of a process may open fds that stay for good. */
void fixture_prepare(void) {
  fixture_begin();
  fixture_end();
}

void since_libuv(unsigned minor) {
  if ((uv_version() >> 8 & 0xff) >= minor)
    return;
  skip_because("this libuv is too old");
}
