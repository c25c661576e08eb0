/* Runs the same test with synchronous calls, which get no loop, and with asynchronous ones. */
#ifndef GYRE_TESTS_FS_CALLS_H
#define GYRE_TESTS_FS_CALLS_H

#include "files.h"
#include "libuv.h"

static uv_fs_t request;
static uv_fs_cb callback;
static int callbacks;

static inline void count_callback(uv_fs_t *done) {
  assert_ptr_equal(done, &request);
  callbacks++;
}

/* A request needs no initialising, and keeps its `data`. */
static inline uv_fs_t *fresh_request(void) {
  uv_fs_req_cleanup(&request);
  memset(&request, 0xa5, sizeof request);
  request.data = &callbacks;
  callbacks = 0;
  return &request;
}

static inline ssize_t settle(int returned) {
  assert_ptr_equal(request.data, &callbacks);
  assert_int_equal(callbacks, 0);
  if (callback && returned == 0) {
    assert_ok(uv_run(loop, UV_RUN_DEFAULT));
    assert_int_equal(callbacks, 1);
    return request.result;
  }
  return returned;
}

/* The call's result. `request` stays as it was left until the next one. */
#define FS(call, ...)                                                                              \
  settle(uv_fs_##call(callback ? loop : NULL, fresh_request(), __VA_ARGS__, callback))

static inline void run_with(uv_fs_cb chosen, void (*body)(void)) {
  callback = chosen;
  body();
  uv_fs_req_cleanup(&request);
}

#define FS_TEST(name)                                                                              \
  static void name(void);                                                                          \
  TEST(name##_sync) {                                                                              \
    run_with(NULL, name);                                                                          \
  }                                                                                                \
  TEST(name##_async) {                                                                             \
    run_with(count_callback, name);                                                                \
  }                                                                                                \
  static void name(void)

#endif
