/* Reading from a stream. Every alloc_cb is followed by its read_cb. */
#include "stream.h"

enum { SUGGESTED_BYTES = 64 << 10, READS_PER_TURN = 32, FDS_PER_MESSAGE = 64 };

int uv_read_start(uv_stream_t *outside, uv_alloc_cb alloc_cb, uv_read_cb read_cb) {
  if (!outside || !alloc_cb || !read_cb)
    return UV_EINVAL;
  struct stream *stream = stream_of(outside);
  if (handle_is_closing(&stream->handle))
    return UV_EINVAL;
  if (stream->handle.flags & HANDLE_READING)
    return UV_EALREADY;
  if (!(stream->handle.flags & HANDLE_READABLE))
    return UV_ENOTCONN;
  stream->handle.flags |= HANDLE_READING;
  int error = stream_update(stream);
  if (error) {
    stream->handle.flags &= ~(unsigned)HANDLE_READING;
    return error;
  }
  stream->alloc_cb = alloc_cb;
  stream->read_cb = read_cb;
  handle_start(&stream->handle);
  return 0;
}

static void stop_reading(struct stream *stream) {
  stream->handle.flags &= ~(unsigned)HANDLE_READING;
  stream_update(stream);
  handle_stop(&stream->handle);
}

int uv_read_stop(uv_stream_t *outside) {
  struct stream *stream = stream_of(outside);
  if (stream->handle.flags & HANDLE_READING) {
    stop_reading(stream);
    stream->alloc_cb = NULL;
    stream->read_cb = NULL;
  }
  return 0;
}

static ssize_t receive_with_fds(struct stream *stream, const uv_buf_t *buffer) {
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(FDS_PER_MESSAGE * sizeof(int))];
  struct msghdr message = {.msg_iov = (struct iovec *)buffer,
                           .msg_iovlen = 1,
                           .msg_control = control,
                           .msg_controllen = sizeof control};
  ssize_t count = RETRY(recvmsg(stream_fd(stream), &message, MSG_CMSG_CLOEXEC));
  if (count <= 0)
    return count;
  for (struct cmsghdr *header = CMSG_FIRSTHDR(&message); header;
       header = CMSG_NXTHDR(&message, header)) {
    if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
      continue;
    for (size_t at = 0; CMSG_LEN(at) < header->cmsg_len; at += sizeof(int)) {
      int fd;
      memcpy(&fd, CMSG_DATA(header) + at, sizeof fd);
      int error = stream_add_passed_fd(stream, fd);
      count = error ? error : count;
    }
  }
  return count;
}

static ssize_t receive(struct stream *stream, const uv_buf_t *buffer) {
  if (stream_is_ipc(stream))
    return receive_with_fds(stream, buffer);
  return gyre_try_recv(stream_core(stream), stream_fd(stream), buffer->base, buffer->len,
                       GYRE_ANY_FD);
}

static void report_end(struct stream *stream, uv_read_cb read_cb, ssize_t error,
                       const uv_buf_t *buffer) {
  if (error == UV_EOF) {
    stop_reading(stream);
    read_cb((uv_stream_t *)stream, UV_EOF, buffer);
    return;
  }
  stream->handle.flags &= ~(unsigned)(HANDLE_READABLE | HANDLE_WRITABLE);
  read_cb((uv_stream_t *)stream, error, buffer);
  if (stream->handle.flags & HANDLE_READING)
    stop_reading(stream);
}

/* A socket that is not connected signals so. A read would fail, but libuv calls it the end. */
static bool has_silently_ended(const struct stream *stream, int events) {
  int unread;
  return events == (GYRE_OUT | GYRE_HUP) && (stream->handle.flags & HANDLE_READING) &&
         ioctl(stream_fd(stream), FIONREAD, &unread) == 0 && unread == 0;
}

void stream_read(struct stream *stream, int events) {
  uv_stream_t *outside = (uv_stream_t *)stream;
  if (has_silently_ended(stream, events)) {
    report_end(stream, stream->read_cb, UV_EOF, &(uv_buf_t){NULL, 0});
    return;
  }
  for (int reads = 0; reads < READS_PER_TURN && (stream->handle.flags & HANDLE_READING); reads++) {
    uv_read_cb read_cb = stream->read_cb;
    uv_buf_t buffer = {NULL, 0};
    stream->alloc_cb((uv_handle_t *)stream, SUGGESTED_BYTES, &buffer);
    if (stream->read_cb)
      read_cb = stream->read_cb;
    if (!buffer.base || buffer.len == 0) {
      read_cb(outside, UV_ENOBUFS, &buffer);
      return;
    }
    ssize_t count = receive(stream, &buffer);
    if (count == UV_EAGAIN) {
      read_cb(outside, 0, &buffer);
      return;
    }
    if (count <= 0) {
      report_end(stream, read_cb, count == 0 ? UV_EOF : count, &buffer);
      return;
    }
    bool drained = (size_t)count < buffer.len;
    read_cb(outside, count, &buffer);
    if (drained) /* a hang-up or an error behind these bytes waits for the next turn */
      return;
  }
}
