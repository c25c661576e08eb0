/* A stream's life: opening, watching, connecting and closing. */
#include "stream.h"

#include <poll.h>

void stream_init(uv_loop_t *loop, struct stream *stream, uv_handle_type type, size_t size) {
  handle_init(loop, &stream->handle, type, size);
  gyre_unref(core_of(loop), &stream->watcher.source);
  stream->watcher.fd = stream->accepted_fd = -1;
  gyre_list_init(&stream->writes);
  gyre_list_init(&stream->finished_writes);
  reserve_spare_fd(loop_of(loop));
}

int stream_open(struct stream *stream, int fd, unsigned flags) {
  if (stream_fd(stream) >= 0 && stream_fd(stream) != fd)
    return UV_EBUSY;
  int error = stream->handle.type == UV_TCP ? tcp_apply_options(stream, fd) : 0;
  if (error)
    return error;
  stream->handle.flags |= flags;
  stream->watcher.fd = fd;
  stream_offer_buffering(stream);
  return 0;
}

void stream_offer_buffering(struct stream *stream) {
  unsigned modes = loop_of(stream->handle.loop)->socket_modes;
  if (modes && stream->handle.type == UV_TCP && !stream->has_escaped)
    stream->is_buffered |= gyre_buffer_socket(stream_core(stream), stream_fd(stream), modes) == 0;
}

void stream_let_fd_escape(struct stream *stream) {
  if (stream_fd(stream) < 0 || stream->has_escaped)
    return;
  stream->has_escaped = true;
  if (stream->is_buffered)
    gyre_buffer_socket(stream_core(stream), stream_fd(stream), 0);
}

static void finish_connect(struct stream *stream) {
  int error = stream->delayed_error;
  stream->delayed_error = 0;
  if (!error) {
    socklen_t size = sizeof error;
    getsockopt(stream_fd(stream), SOL_SOCKET, SO_ERROR, &error, &size);
    error = -error;
  }
  if (error == -EINPROGRESS)
    return;
  uv_connect_t *request = stream->connecting;
  /* libuv forgets these until the socket next signals. */
  bool others_waited = stream->shutting_down || !gyre_list_empty(&stream->finished_writes);
  stream->connecting = NULL;
  /* Writes that waited for the connection leave when it next shows room. */
  stream_await_room(stream, !error && !gyre_list_empty(&stream->writes));
  transfer_end(stream->handle.loop, request, error);
  if (request->cb)
    request->cb(request, error);
  if (stream_fd(stream) < 0)
    return;
  if (error) {
    stream_fail_writes(stream, UV_ECANCELED);
    stream_run_write_callbacks(stream);
  }
  if (others_waited && gyre_list_empty(&stream->writes))
    stream_defer(stream);
}

static void serve_writes(struct stream *stream) {
  stream_write_queued(stream);
  stream_run_write_callbacks(stream);
  if (!gyre_list_empty(&stream->writes))
    return;
  /* A callback has cancelled what the shutdown waited for. That is reported first. */
  if (stream->shutting_down && stream_has_cancelled_write(stream))
    return;
  /* A shutdown must follow the bytes that the core still holds. */
  bool awaits_room = stream->shutting_down && stream->is_buffered &&
                     gyre_flush_sends(stream_core(stream), stream_fd(stream)) == UV_EAGAIN;
  if (!stream->connecting)
    stream_await_room(stream, awaits_room);
  if (stream->shutting_down && !awaits_room)
    stream_finish_shutdown(stream);
}

static void on_ready(gyre_loop *core, gyre_watcher *watcher, int events) {
  (void)core;
  struct stream *stream = GYRE_CONTAINER_OF(watcher, struct stream, watcher);
  if (events < 0) /* the transfer that follows names the cause */
    events = GYRE_ERR;
  if (stream->listens) {
    stream_accept(stream);
  } else if (stream->connecting) {
    finish_connect(stream);
  } else {
    if (events & (GYRE_IN | GYRE_ERR | GYRE_HUP))
      stream_read(stream, events);
    if (stream_fd(stream) >= 0 && !stream->connecting &&
        (events & (GYRE_OUT | GYRE_ERR | GYRE_HUP)))
      serve_writes(stream);
  }
}
SERVES_HANDLE(on_ready, struct stream, watcher);

static bool connect_has_ended(const struct stream *stream) {
  return stream->delayed_error ||
         poll(&(struct pollfd){.fd = stream_fd(stream), .events = POLLOUT}, 1, 0) > 0;
}

static void on_pending(gyre_loop *core, gyre_hook *hook) {
  (void)core;
  struct stream *stream = GYRE_CONTAINER_OF(hook, struct stream, handle.hook);
  if (!stream->connecting)
    serve_writes(stream);
  else if (connect_has_ended(stream))
    finish_connect(stream);
  else if (stream_has_cancelled_write(stream)) /* the connect may take minutes */
    stream_run_write_callbacks(stream);
}
SERVES_HANDLE(on_pending, struct stream, handle.hook);

void stream_defer(struct stream *stream) {
  if (!handle_is_closing(&stream->handle))
    gyre_defer(stream_core(stream), &stream->handle.hook, on_pending);
}

static uint32_t events_wanted(const struct stream *stream) {
  if (stream->listens) /* a connection that nobody has accepted holds back the next */
    return stream->accepted_fd < 0 ? GYRE_IN | GYRE_UNPINNED : 0;
  return (stream->handle.flags & HANDLE_READING ? GYRE_IN : 0) |
         (stream->awaits_room ? GYRE_OUT : 0);
}

int stream_update(struct stream *stream) {
  gyre_watcher *watcher = &stream->watcher;
  uint32_t events = watcher->fd < 0 ? 0 : events_wanted(stream);
  /* A parent expects a child's streams to have ended by the time it learns of the exit. */
  bool pins = stream->handle.type == UV_TCP && loop_of(stream->handle.loop)->pins_connections;
  uint32_t modes = GYRE_HINT | (pins ? 0 : GYRE_UNPINNED);
  if (events)
    return gyre_watcher_start(stream_core(stream), watcher, watcher->fd, events | modes, on_ready);
  gyre_watcher_pause(stream_core(stream), watcher);
  return 0;
}

void stream_await_connect(struct stream *stream, uv_connect_t *req, uv_connect_cb cb, int error) {
  req->type = UV_CONNECT;
  req->cb = cb;
  req->handle = (uv_stream_t *)stream;
  transfer_begin(stream->handle.loop, req, stream_fd(stream));
  stream->connecting = req;
  stream->awaits_room |= !error || stream->handle.type == UV_TCP;
  int watch_error = stream_update(stream);
  stream->delayed_error = error ? error : watch_error;
  if (stream->delayed_error)
    stream_defer(stream);
}

void stream_close(struct stream *stream) {
  if (stream->is_buffered)
    gyre_release_fd(stream_core(stream), stream_fd(stream));
  stream->is_buffered = false;
  gyre_watcher_stop(stream_core(stream), &stream->watcher);
  gyre_hook_stop(stream_core(stream), &stream->handle.hook);
  if (stream_fd(stream) > STDERR_FILENO)
    close(stream_fd(stream));
  stream->watcher.fd = -1;
  uv_read_stop((uv_stream_t *)stream);
  handle_stop(&stream->handle);
  stream->handle.flags &= ~(unsigned)(HANDLE_READABLE | HANDLE_WRITABLE);
  stream_close_passed_fds(stream);
}

void stream_finish_closing(struct stream *stream) {
  uv_connect_t *request = stream->connecting;
  if (request) {
    transfer_end(stream->handle.loop, request, UV_ECANCELED);
    if (request->cb)
      request->cb(request, UV_ECANCELED);
    stream->connecting = NULL;
  }
  stream_fail_writes(stream, UV_ECANCELED);
  stream_run_write_callbacks(stream);
  if (stream->shutting_down)
    stream_finish_shutdown(stream);
}

int uv_is_readable(const uv_stream_t *handle) {
  return (stream_of(handle)->handle.flags & HANDLE_READABLE) != 0;
}

int uv_is_writable(const uv_stream_t *handle) {
  return (stream_of(handle)->handle.flags & HANDLE_WRITABLE) != 0;
}

int uv_stream_set_blocking(uv_stream_t *handle, int blocking) {
  stream_let_fd_escape(stream_of(handle));
  return fd_set_nonblocking(stream_fd(stream_of(handle)), !blocking);
}
