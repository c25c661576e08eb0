/* The calls that take any handle or any request. */
#include "handle.h"

#include "fd.h"
#include "signals.h"
#include "stream.h"
#include "udp.h"

static void finish_closing(gyre_loop *core, gyre_hook *hook) {
  (void)core;
  struct handle *handle = GYRE_CONTAINER_OF(hook, struct handle, hook);
  if (handle->type == UV_SIGNAL && signal_has_unread((struct signal *)handle)) {
    handle_queue_closed(handle);
    return;
  }
  handle->flags |= HANDLE_CLOSED;
  if (is_stream(handle))
    stream_finish_closing((struct stream *)handle);
  if (handle->type == UV_UDP)
    udp_cancel_sends((struct udp *)handle);
  uv_unref((uv_handle_t *)handle);
  gyre_list_remove(&handle->link);
  if (handle->close_cb)
    handle->close_cb((uv_handle_t *)handle);
}
SERVES_HANDLE(finish_closing, struct handle, hook);

void handle_queue_closed(struct handle *handle) {
  gyre_defer_close(core_of(handle->loop), &handle->hook, finish_closing);
}

static void close_by_type(struct handle *handle) {
  switch (handle->type) {
  case UV_TIMER:
    timer_close(handle);
    break;
  case UV_IDLE:
  case UV_PREPARE:
  case UV_CHECK:
    hook_close(handle);
    break;
  case UV_ASYNC:
    async_close(handle);
    break;
  case UV_POLL:
    uv_poll_stop((uv_poll_t *)handle);
    break;
  case UV_UDP:
    udp_close((struct udp *)handle);
    break;
  case UV_FS_EVENT:
    uv_fs_event_stop((uv_fs_event_t *)handle);
    break;
  case UV_FS_POLL:
    uv_fs_poll_stop((uv_fs_poll_t *)handle);
    break;
  case UV_NAMED_PIPE:
    pipe_close((struct pipe *)handle);
    break;
  case UV_TTY:
    tty_close((struct tty *)handle);
    break;
  case UV_SIGNAL:
    uv_signal_stop((uv_signal_t *)handle);
    break;
  case UV_PROCESS:
    process_close((struct process *)handle);
    break;
  case UV_TCP:
    stream_close((struct stream *)handle);
    break;
  default:
    break;
  }
}

void uv_close(uv_handle_t *outside, uv_close_cb close_cb) {
  struct handle *handle = handle_of(outside);
  if (handle_is_closing(handle))
    return;
  handle->flags |= HANDLE_CLOSING;
  handle->close_cb = close_cb;
  close_by_type(handle);
  if (handle->type != UV_FS_POLL || !((struct fs_poll *)handle)->surveys)
    handle_queue_closed(handle);
}

void uv_ref(uv_handle_t *handle) {
  handle_set_flags(handle_of(handle), handle_of(handle)->flags | HANDLE_REF);
}

void uv_unref(uv_handle_t *handle) {
  handle_set_flags(handle_of(handle), handle_of(handle)->flags & ~(unsigned)HANDLE_REF);
}

int uv_has_ref(const uv_handle_t *handle) {
  return (handle_of(handle)->flags & HANDLE_REF) != 0;
}

int uv_is_active(const uv_handle_t *handle) {
  return handle_is_active(handle_of(handle));
}

int uv_is_closing(const uv_handle_t *handle) {
  return handle_is_closing(handle_of(handle));
}

/* Handles that the callback makes are not visited. */
void uv_walk(uv_loop_t *loop, uv_walk_cb walk_cb, void *arg) {
  gyre_link *handles = &loop_of(loop)->handles;
  gyre_link round;
  gyre_list_take(&round, handles);
  for (gyre_link *link; (link = gyre_list_pop(&round));) {
    gyre_list_append(handles, link);
    walk_cb((uv_handle_t *)GYRE_CONTAINER_OF(link, struct handle, link), arg);
  }
}

static void print_handles(uv_loop_t *loop, FILE *stream, bool only_active) {
  if (!loop && !(loop = uv_default_loop()))
    return;
  GYRE_LIST_EACH (link, &loop_of(loop)->handles) {
    const struct handle *handle = GYRE_CONTAINER_OF(link, struct handle, link);
    if (handle_is_active(handle) || !only_active)
      fprintf(stream ? stream : stderr, "[%c%c-] %-8s %p\n", handle->flags & HANDLE_REF ? 'R' : '-',
              handle_is_active(handle) ? 'A' : '-', uv_handle_type_name(handle->type),
              (const void *)handle);
  }
}

void uv_print_all_handles(uv_loop_t *loop, FILE *stream) {
  print_handles(loop, stream, false);
}

void uv_print_active_handles(uv_loop_t *loop, FILE *stream) {
  print_handles(loop, stream, true);
}

/* NULL for a type that has no fd. */
static const gyre_watcher *watcher_of(const struct handle *handle) {
  if (is_stream(handle))
    return &((const struct stream *)handle)->watcher;
  if (handle->type == UV_UDP)
    return &((const struct udp *)handle)->watcher;
  if (handle->type == UV_POLL)
    return &((const struct poller *)handle)->watcher;
  return NULL;
}

int handle_fd(const uv_handle_t *handle, int *fd) {
  const gyre_watcher *watcher = watcher_of(handle_of(handle));
  if (!watcher)
    return UV_EINVAL;
  if (uv_is_closing(handle) || watcher->fd < 0)
    return UV_EBADF;
  *fd = watcher->fd;
  return 0;
}

int uv_fileno(const uv_handle_t *handle, uv_os_fd_t *fd) {
  if (handle->type == UV_TCP)
    stream_let_fd_escape(stream_of((const uv_stream_t *)handle));
  else if (handle->type == UV_UDP)
    handle_of(handle)->flags |= UDP_HAS_ESCAPED;
  return handle_fd(handle, fd);
}

static int buffer_size(uv_handle_t *handle, int option, int *value) {
  if (!handle || !value)
    return UV_EINVAL;
  if (handle->type != UV_TCP && handle->type != UV_NAMED_PIPE && handle->type != UV_UDP)
    return UV_ENOTSUP;
  int fd = watcher_of(handle_of(handle))->fd;
  if (*value != 0 && handle->type == UV_TCP) /* the core must not count on the old size */
    stream_offer_buffering(stream_of((uv_stream_t *)handle));
  if (*value != 0)
    return socket_set_int(fd, SOL_SOCKET, option, *value);
  socklen_t size = sizeof *value;
  return (int)or_error(getsockopt(fd, SOL_SOCKET, option, value, &size));
}

int uv_send_buffer_size(uv_handle_t *handle, int *value) {
  return buffer_size(handle, SO_SNDBUF, value);
}

int uv_recv_buffer_size(uv_handle_t *handle, int *value) {
  return buffer_size(handle, SO_RCVBUF, value);
}
