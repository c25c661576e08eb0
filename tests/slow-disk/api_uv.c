/* The scenarios' loop, on libuv's API. */
#include "api.h"

#include <dlfcn.h>
#include <err.h>
#include <stdlib.h>
#include <uv.h>

static uv_loop_t loop;
static uv_timer_t timer;
static uv_idle_t starter;
static void (*on_tick)(void);
static size_t in_flight;

static void check(int error) {
  if (error)
    errx(EXIT_FAILURE, "libuv: %s", uv_strerror(error));
}

static void on_timer(uv_timer_t *handle) {
  (void)handle;
  on_tick();
}

const char *api_start(void (*tick)(void)) {
  on_tick = tick;
  check(uv_loop_init(&loop));
  check(uv_timer_init(&loop, &timer));
  check(uv_idle_init(&loop, &starter));
  check(uv_timer_start(&timer, on_timer, 1, 1));
  const char *(*backend_of)(const uv_loop_t *) = dlsym(RTLD_DEFAULT, "gyre_uv_backend");
  return backend_of ? backend_of(&loop) : "libuv";
}

static void on_result(uv_fs_t *fs) {
  struct request *request = fs->data;
  request->result = fs->result;
  uv_fs_req_cleanup(fs);
  in_flight--;
}

static int start(uv_fs_t *fs, const struct request *request) {
  uv_buf_t buffer = uv_buf_init(request->buffer, request->length);
  switch (request->kind) {
  case OPEN:
    return uv_fs_open(&loop, fs, request->path, request->flags, 0600, on_result);
  case CLOSE:
    return uv_fs_close(&loop, fs, request->fd, on_result);
  case READ:
    return uv_fs_read(&loop, fs, request->fd, &buffer, 1, request->offset, on_result);
  case WRITE:
    return uv_fs_write(&loop, fs, request->fd, &buffer, 1, request->offset, on_result);
  case FSYNC:
    return uv_fs_fsync(&loop, fs, request->fd, on_result);
  case FDATASYNC:
    return uv_fs_fdatasync(&loop, fs, request->fd, on_result);
  }
  abort();
}

static void start_all(uv_idle_t *handle) {
  static uv_fs_t fs[MAX_REQUESTS];
  struct request *requests = handle->data;
  check(uv_idle_stop(handle));
  for (size_t i = 0; i < in_flight; i++) {
    fs[i].data = &requests[i];
    check(start(&fs[i], &requests[i]));
  }
}

/* Outside a callback, the drop-in would give all but a few to the pool. */
void api_run(struct request *requests, size_t count) {
  starter.data = requests;
  in_flight = count;
  if (count <= FEW_REQUESTS)
    start_all(&starter);
  else
    check(uv_idle_start(&starter, start_all));
  while (in_flight)
    api_turn();
}

void api_turn(void) {
  uv_run(&loop, UV_RUN_ONCE);
}

ssize_t api_ring_bytes(void) {
  return -1;
}
