/* support/file_hazards.c, through libuv's API. */
#include "file_hazards.h"
#include "libuv.h"

static uv_fs_t requests[REQUESTS];
static bool under_way[REQUESTS];

static void on_done(uv_fs_t *request) {
  assert_true(under_way[request - requests]);
  under_way[request - requests] = false;
  uv_fs_req_cleanup(request);
}

#define BEGIN(call, ...)                                                                           \
  under_way[request] = true;                                                                       \
  assert_ok(uv_fs_##call(loop, &requests[request], __VA_ARGS__, on_done))

void begin_open(int request, const char *path, int flags) {
  BEGIN(open, path, flags, 0644);
}

void begin_close(int request, int fd) {
  BEGIN(close, fd);
}

void begin_read(int request, int fd, void *buffer, size_t length, int64_t offset) {
  const uv_buf_t piece = {buffer, length};
  BEGIN(read, fd, &piece, 1, offset);
}

void begin_write(int request, int fd, const void *buffer, size_t length, int64_t offset) {
  const uv_buf_t piece = {(char *)buffer, length};
  BEGIN(write, fd, &piece, 1, offset);
}

void begin_fsync(int request, int fd) {
  BEGIN(fsync, fd);
}

void begin_stat(int request, const char *path) {
  BEGIN(stat, path);
}

ssize_t outcome(int request) {
  while (under_way[request])
    uv_run(loop, UV_RUN_ONCE);
  return requests[request].result;
}

bool is_under_way(int request) {
  return under_way[request];
}

void abandon(int request, int fd) {
  (void)fd;
  if (under_way[request] && uv_cancel((uv_req_t *)&requests[request]) != 0)
    outcome(request);
}

static void stop_loop(uv_timer_t *timer) {
  uv_close((uv_handle_t *)timer, NULL);
  uv_stop(loop);
}

void await_timer(unsigned ms) {
  static uv_timer_t timer;
  assert_ok(uv_timer_init(loop, &timer));
  assert_ok(uv_timer_start(&timer, stop_loop, ms, 0));
  uv_run(loop, UV_RUN_DEFAULT);
  uv_run(loop, UV_RUN_NOWAIT);
}

void adopt_loop_after_fork(void) {
  assert_ok(uv_loop_fork(loop));
}
