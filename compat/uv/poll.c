#include "fd.h"
#include "handle.h"

static const struct {
  int theirs, ours;
} event_names[] = {{UV_READABLE, GYRE_IN},
                   {UV_WRITABLE, GYRE_OUT},
                   {UV_DISCONNECT, GYRE_RDHUP},
                   {UV_PRIORITIZED, GYRE_PRI}};

enum { EVENT_KINDS = sizeof event_names / sizeof event_names[0] };

int uv_poll_init(uv_loop_t *loop, uv_poll_t *handle, int fd) {
  if (gyre_watcher_of(core_of(loop), fd))
    return UV_EEXIST;
  int error = gyre_check_pollable(core_of(loop), fd);
  if (error || (error = fd_set_nonblocking(fd, true)))
    return error;
  struct poller *poller = poller_of(handle);
  handle_init(loop, &poller->handle, UV_POLL, sizeof *poller);
  gyre_unref(core_of(loop), &poller->watcher.source);
  poller->watcher.fd = fd;
  return 0;
}

int uv_poll_init_socket(uv_loop_t *loop, uv_poll_t *handle, uv_os_sock_t socket) {
  return uv_poll_init(loop, handle, socket);
}

int uv_poll_stop(uv_poll_t *handle) {
  gyre_watcher_stop(core_of(handle->loop), &poller_of(handle)->watcher);
  handle_stop(&poller_of(handle)->handle);
  return 0;
}

static void on_ready(gyre_loop *core, gyre_watcher *watcher, int events) {
  (void)core;
  struct poller *poller = GYRE_CONTAINER_OF(watcher, struct poller, watcher);
  uv_poll_t *handle = (uv_poll_t *)poller;
  /* A bare error or hang-up counts as whatever was asked for, so that the program's own call finds
   * out. sysfs signals a change with ERR and PRI together, which is no error. */
  if (events == GYRE_ERR || events == GYRE_HUP)
    events |= (int)watcher->events;
  if (events < 0 || (events & (GYRE_ERR | GYRE_PRI)) == GYRE_ERR) {
    uv_poll_stop(handle);
    poller->callback(handle, UV_EBADF, 0);
    return;
  }
  int reported = 0;
  for (int i = 0; i < EVENT_KINDS; i++)
    reported |= events & event_names[i].ours ? event_names[i].theirs : 0;
  poller->callback(handle, 0, reported);
}
SERVES_HANDLE(on_ready, struct poller, watcher);

int uv_poll_start(uv_poll_t *handle, int events, uv_poll_cb cb) {
  struct poller *poller = poller_of(handle);
  gyre_loop *core = core_of(handle->loop);
  const gyre_watcher *present = gyre_watcher_of(core, poller->watcher.fd);
  if (present && present != &poller->watcher)
    return UV_EEXIST;
  if (handle_is_closing(&poller->handle))
    return UV_EINVAL;
  /* Also when it is active: the number may stand for another file by now. */
  uv_poll_stop(handle);
  uint32_t wanted = 0;
  for (int i = 0; i < EVENT_KINDS; i++)
    wanted |= events & event_names[i].theirs ? (uint32_t)event_names[i].ours : 0;
  if (!wanted)
    return 0;
  /* The fd is the program's, which may close it first and stop the handle later. */
  wanted |= GYRE_FOREIGN;
  int error = gyre_watcher_start(core, &poller->watcher, poller->watcher.fd, wanted, on_ready);
  if (error)
    return error;
  poller->callback = cb;
  handle_start(&poller->handle);
  return 0;
}
