#include "handle.h"

static void deliver(gyre_loop *core, gyre_async *source) {
  (void)core;
  struct async *async = GYRE_CONTAINER_OF(source, struct async, handle.async);
  if (async->callback)
    async->callback((uv_async_t *)async);
}
SERVES_HANDLE(deliver, struct async, handle.async);

int uv_async_init(uv_loop_t *loop, uv_async_t *outside, uv_async_cb async_cb) {
  struct async *async = async_of(outside);
  handle_init(loop, &async->handle, UV_ASYNC, sizeof *async);
  async->callback = async_cb;
  gyre_async_start(core_of(loop), &async->handle.async, deliver);
  handle_start(&async->handle);
  return 0;
}

int uv_async_send(uv_async_t *async) {
  gyre_async_send(&async_of(async)->handle.async);
  return 0;
}

void async_close(struct handle *handle) {
  gyre_async_stop(core_of(handle->loop), &handle->async);
  handle_stop(handle);
}
