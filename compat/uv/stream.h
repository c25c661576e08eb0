/*
 * Streams: TCP sockets, pipes and terminals.
 *
 * A stream waits for readiness and then transfers between the kernel and the program's own
 * buffers. It reads nothing ahead and writes inside the call, as libuv's programs rely on both.
 * The `fast` setting lets the core buffer a TCP socket, underneath the same calls.
 */
#ifndef GYRE_UV_STREAM_H
#define GYRE_UV_STREAM_H

#include "fd.h"
#include "handle.h"

enum {
  TCP_WANTS_NODELAY = HANDLE_OWN_FLAG,
  TCP_WANTS_KEEPALIVE = HANDLE_OWN_FLAG << 1,
};

static inline bool is_stream(const struct handle *handle) {
  return handle->type == UV_TCP || handle->type == UV_NAMED_PIPE || handle->type == UV_TTY;
}

/* The handle flags for what F_GETFL says. */
static inline unsigned directions_of(int status) {
  int mode = status & O_ACCMODE;
  return (mode != O_WRONLY ? HANDLE_READABLE : 0) | (mode != O_RDONLY ? HANDLE_WRITABLE : 0);
}

static inline int stream_fd(const struct stream *stream) {
  return stream->watcher.fd;
}

static inline gyre_loop *stream_core(const struct stream *stream) {
  return core_of(stream->handle.loop);
}

static inline bool stream_is_ipc(const struct stream *stream) {
  return stream->handle.type == UV_NAMED_PIPE && ((const struct pipe *)stream)->ipc;
}

/* stream.c */
void stream_init(uv_loop_t *loop, struct stream *stream, uv_handle_type type, size_t size);
/* Gives the stream an fd, and adds `flags` to the handle's. UV_EBUSY if it has another. */
int stream_open(struct stream *stream, int fd, unsigned flags);
/* Lets the core buffer the socket, as far as the settings allow, once it is busy from now on. */
void stream_offer_buffering(struct stream *stream);
/* Something other than the stream may use its fd from now on, so the core buffers it no more. */
void stream_let_fd_escape(struct stream *stream);
/* Makes the watcher match the stream's state. */
int stream_update(struct stream *stream);
/* Has finished requests served in the pending phase. */
void stream_defer(struct stream *stream);
/* Sets up a connect request. A nonzero `error` is reported in the pending phase. */
void stream_await_connect(struct stream *stream, uv_connect_t *req, uv_connect_cb cb, int error);
/* Closes the fd, unless it is 0, 1 or 2. */
void stream_close(struct stream *stream);
void stream_finish_closing(struct stream *stream);

/* stream_read.c */
void stream_read(struct stream *stream, int events);

/* stream_write.c */
/* Starts or ends the wait for room. If it cannot start, the queued writes fail. */
void stream_await_room(struct stream *stream, bool awaits);
void stream_write_queued(struct stream *stream);
void stream_fail_writes(struct stream *stream, int error);
/* uv_cancel. A write that has ended keeps its result. */
int stream_cancel_write(struct write *write);
/* Whether the callback of one is still to come. */
bool stream_has_cancelled_write(struct stream *stream);
void stream_run_write_callbacks(struct stream *stream);
void stream_finish_shutdown(struct stream *stream);

/* stream_accept.c */
/* Keeps an fd back, with which a listener can turn connections away when fds run out. */
void reserve_spare_fd(struct loop *loop);
void stream_accept(struct stream *server);
/* Queues an fd that arrived over IPC, or closes it and fails. */
int stream_add_passed_fd(struct stream *stream, int fd);
void stream_close_passed_fds(struct stream *stream);

/* tcp.c, pipe.c, tty.c */
int tcp_apply_options(const struct stream *stream, int fd);
int tcp_prepare_to_listen(struct stream *stream);
void pipe_close(struct pipe *pipe);
void tty_close(struct tty *tty);

#endif
