/* support/file_hazards.c, through the native API. */
#include "file_hazards.h"
#include "tools.h"

static struct call calls[REQUESTS];

#define BEGIN(call, ...) assert_ok(gyre_##call(loop, &calls[request].op, __VA_ARGS__, record))

void begin_open(int request, const char *path, int flags) {
  BEGIN(openat, AT_FDCWD, path, flags, 0644);
}

void begin_close(int request, int fd) {
  BEGIN(close, fd);
}

void begin_read(int request, int fd, void *buffer, size_t length, int64_t offset) {
  BEGIN(read, fd, buffer, length, offset);
}

void begin_write(int request, int fd, const void *buffer, size_t length, int64_t offset) {
  BEGIN(write, fd, buffer, length, offset);
}

void begin_fsync(int request, int fd) {
  BEGIN(fsync, fd, false);
}

void begin_stat(int request, const char *path) {
  static struct statx results[REQUESTS];
  BEGIN(statx, AT_FDCWD, path, 0, STATX_BASIC_STATS, &results[request]);
}

ssize_t outcome(int request) {
  return result_of(&calls[request]);
}

bool is_under_way(int request) {
  return gyre_active(&calls[request].op.source);
}

void abandon(int request, int fd) {
  if (gyre_release_fd(loop, fd) == -EBUSY)
    run_until_positive(&calls[request].callbacks);
}

void await_timer(unsigned ms) {
  run_for_ms(ms);
}

void adopt_loop_after_fork(void) {
  assert_ok(gyre_loop_fork(loop));
}
