/* Writing to a stream, and shutting it down. Callbacks wait for the pending phase. */
#include "stream.h"

#include "buffers.h"

#include <limits.h>
#include <poll.h>

enum { WRITES_PER_CALL = 33, BUFFERS_MAX = 1 << 20, STILL_QUEUED = 1 };

static struct write *write_at(gyre_link *link) {
  return GYRE_CONTAINER_OF(link, struct write, link);
}

/* -1 unless the handle is of a type that can be sent, and has a socket. Its fd has then escaped. */
static int fd_to_send(const uv_stream_t *handle) {
  int fd = -1;
  if (handle->type == UV_TCP || handle->type == UV_NAMED_PIPE || handle->type == UV_UDP)
    uv_fileno((const uv_handle_t *)handle, &fd);
  return fd;
}

static int check_write(const struct stream *stream, unsigned count,
                       const uv_stream_t *send_handle) {
  if (count == 0 || count > BUFFERS_MAX)
    return UV_EINVAL;
  if (stream_fd(stream) < 0)
    return UV_EBADF;
  if (!(stream->handle.flags & HANDLE_WRITABLE))
    return UV_EPIPE;
  if (!send_handle)
    return 0;
  if (!stream_is_ipc(stream))
    return UV_EINVAL;
  return fd_to_send(send_handle) < 0 ? UV_EBADF : 0;
}

static ssize_t send_with_fd(int socket, struct iovec *pieces, size_t count,
                            const uv_stream_t *send_handle) {
  if (uv_is_closing((const uv_handle_t *)send_handle))
    return UV_EBADF;
  int fd = fd_to_send(send_handle);
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {0};
  struct msghdr message = {.msg_iov = pieces,
                           .msg_iovlen = count,
                           .msg_control = control,
                           .msg_controllen = sizeof control};
  struct cmsghdr *header = CMSG_FIRSTHDR(&message);
  *header = (struct cmsghdr){
      .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  memcpy(CMSG_DATA(header), &fd, sizeof fd);
  return RETRY(sendmsg(socket, &message, 0));
}

/* It blocks if the fd does, and raises SIGPIPE, as write(2) would. */
static ssize_t transmit(struct stream *stream, const uv_buf_t *buffers, size_t count,
                        const uv_stream_t *send_handle) {
  struct iovec *pieces = (struct iovec *)buffers;
  int fd = stream_fd(stream);
  count = count < IOV_MAX ? count : IOV_MAX;
  ssize_t sent = send_handle ? send_with_fd(fd, pieces, count, send_handle)
                             : gyre_try_send(stream_core(stream), fd, pieces, count, GYRE_ANY_FD);
  return sent == UV_ENOBUFS ? UV_EAGAIN : sent;
}

static void finish_write(struct stream *stream, struct write *write, int status) {
  write->status = status;
  gyre_list_remove(&write->link);
  gyre_list_append(&stream->finished_writes, &write->link);
  stream_defer(stream);
}

/* Counts `sent` bytes against the request. Empty buffers behind the last byte take a write of their
 * own, as in libuv. */
static void consume(struct stream *stream, struct write *write, size_t sent) {
  write->request.bytes_written += sent;
  do {
    uv_buf_t *buffer = &write->buffers[write->next];
    size_t share = sent < buffer->len ? sent : buffer->len;
    stream->write_queue_size -= share;
    sent -= share;
    buffer->len -= share;
    if (share > 0) /* an empty buffer may be NULL */
      buffer->base += share;
    if (buffer->len > 0)
      return;
  } while (++write->next < write->count && sent > 0);
  if (write->next == write->count)
    finish_write(stream, write, 0);
}

/* Returns 0 if the first request has left, UV_EAGAIN if it needs more room, or its error. */
static int write_first(struct stream *stream) {
  struct write *first = write_at(stream->writes.next);
  size_t left = first->count - first->next;
  ssize_t sent = transmit(stream, &first->buffers[first->next], left, first->send_handle);
  if (sent == UV_EAGAIN)
    return UV_EAGAIN;
  if (sent < 0) {
    finish_write(stream, first, (int)sent);
    return (int)sent;
  }
  first->send_handle = NULL;
  consume(stream, first, (size_t)sent);
  return first->next == first->count ? 0 : UV_EAGAIN;
}

void stream_await_room(struct stream *stream, bool awaits) {
  if (awaits == stream->awaits_room)
    return;
  stream->awaits_room = awaits;
  int error = stream_update(stream);
  if (error && awaits) {
    stream->awaits_room = false;
    stream_fail_writes(stream, error);
    stream_defer(stream);
  }
}

/* Whatever ends a request defers the stream, and the pending phase goes on with the rest. */
void stream_write_queued(struct stream *stream) {
  for (int writes = 0; writes < WRITES_PER_CALL && !gyre_list_empty(&stream->writes);) {
    int status = write_first(stream);
    if (status == 0) {
      writes++;
    } else if (status == UV_EAGAIN && (stream->handle.flags & HANDLE_BLOCKING_WRITES)) {
      poll(&(struct pollfd){.fd = stream_fd(stream), .events = POLLOUT}, 1, -1);
    } else {
      stream_await_room(stream, status == UV_EAGAIN);
      return;
    }
  }
}

void stream_fail_writes(struct stream *stream, int error) {
  GYRE_LIST_EACH (link, &stream->writes)
    write_at(link)->status = error;
  gyre_list_splice(&stream->finished_writes, &stream->writes);
}

void stream_run_write_callbacks(struct stream *stream) {
  gyre_link round;
  gyre_list_take(&round, &stream->finished_writes);
  if (stream->is_buffered && !gyre_list_empty(&round)) /* the callbacks say that the bytes left */
    gyre_flush_sends(stream_core(stream), -1);
  for (gyre_link *link; (link = gyre_list_pop(&round));) {
    struct write *write = write_at(link);
    stream->write_queue_size -=
        buffers_size(&write->buffers[write->next], write->count - write->next);
    buffers_drop(write->inline_buffers, &write->buffers);
    transfer_end(stream->handle.loop, write, write->status);
    if (write->callback)
      write->callback((uv_write_t *)write, write->status);
  }
}

int uv_write2(uv_write_t *req, uv_stream_t *handle, const uv_buf_t bufs[], unsigned int nbufs,
              uv_stream_t *send_handle, uv_write_cb cb) {
  struct stream *stream = stream_of(handle);
  struct write *write = write_of(req);
  int error = check_write(stream, nbufs, send_handle);
  if (error)
    return error;
  if (!(write->buffers = buffers_copy(write->inline_buffers, bufs, nbufs)))
    return UV_ENOMEM;
  write->request.type = UV_WRITE;
  write->request.bytes_written = 0;
  write->status = STILL_QUEUED;
  write->callback = cb;
  write->send_handle = send_handle;
  write->stream = handle;
  write->next = 0;
  write->count = nbufs;
  transfer_begin(handle->loop, req, stream_fd(stream));
  bool first_in_line = stream->write_queue_size == 0;
  stream->write_queue_size += buffers_size(bufs, nbufs);
  gyre_list_append(&stream->writes, &write->link);
  if (stream->connecting)
    return 0;
  if (first_in_line)
    stream_write_queued(stream);
  else
    stream_await_room(stream, true);
  return 0;
}

int uv_write(uv_write_t *req, uv_stream_t *handle, const uv_buf_t bufs[], unsigned int nbufs,
             uv_write_cb cb) {
  return uv_write2(req, handle, bufs, nbufs, NULL, cb);
}

size_t uv_write_nwritten(const uv_write_t *req) {
  return write_of(req)->request.bytes_written;
}

int stream_cancel_write(struct write *write) {
  if (!write->stream) /* it was never started */
    return UV_EINVAL;
  if (!write->buffers) /* it has been called back, and its stream may be gone */
    return 0;
  struct stream *stream = stream_of(write->stream);
  if (handle_is_closing(&stream->handle))
    return UV_EBUSY;
  if (write->status == STILL_QUEUED)
    finish_write(stream, write, UV_ECANCELED);
  return 0;
}

bool stream_has_cancelled_write(struct stream *stream) {
  GYRE_LIST_EACH (link, &stream->finished_writes)
    if (write_at(link)->status == UV_ECANCELED)
      return true;
  return false;
}

int uv_try_write2(uv_stream_t *handle, const uv_buf_t bufs[], unsigned int nbufs,
                  uv_stream_t *send_handle) {
  struct stream *stream = stream_of(handle);
  if (stream->connecting || stream->write_queue_size > 0)
    return UV_EAGAIN;
  int error = check_write(stream, nbufs, NULL);
  if (error)
    return error;
  return (int)transmit(stream, bufs, nbufs, send_handle);
}

int uv_try_write(uv_stream_t *handle, const uv_buf_t bufs[], unsigned int nbufs) {
  return uv_try_write2(handle, bufs, nbufs, NULL);
}

size_t uv_stream_get_write_queue_size(const uv_stream_t *stream) {
  return stream->write_queue_size;
}

int uv_shutdown(uv_shutdown_t *req, uv_stream_t *handle, uv_shutdown_cb cb) {
  struct stream *stream = stream_of(handle);
  if ((stream->handle.flags & (HANDLE_WRITABLE | HANDLE_SHUT)) != HANDLE_WRITABLE ||
      stream->shutting_down || handle_is_closing(&stream->handle))
    return UV_ENOTCONN;
  req->type = UV_SHUTDOWN;
  req->handle = handle;
  req->cb = cb;
  transfer_begin(handle->loop, req, stream_fd(stream));
  stream->shutting_down = req;
  stream->handle.flags &= ~(unsigned)HANDLE_WRITABLE;
  if (gyre_list_empty(&stream->writes))
    stream_defer(stream);
  return 0;
}

void stream_finish_shutdown(struct stream *stream) {
  uv_shutdown_t *request = stream->shutting_down;
  stream->shutting_down = NULL;
  int error = handle_is_closing(&stream->handle)
                  ? UV_ECANCELED
                  : (int)or_error(shutdown(stream_fd(stream), SHUT_WR));
  if (!error)
    stream->handle.flags |= HANDLE_SHUT;
  transfer_end(stream->handle.loop, request, error);
  if (request->cb)
    request->cb(request, error);
}
