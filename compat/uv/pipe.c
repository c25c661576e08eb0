/* Local sockets and pipes. A name that starts with a zero byte is in the abstract namespace. */
#include "replaced.h"
#include "stream.h"

#include <sys/stat.h>
#include <sys/un.h>

enum { NAME_OFFSET = offsetof(struct sockaddr_un, sun_path) };

int uv_pipe_init(uv_loop_t *loop, uv_pipe_t *handle, int ipc) {
  stream_init(loop, &pipe_of(handle)->stream, UV_NAMED_PIPE, sizeof(struct pipe));
  handle->ipc = ipc;
  return 0;
}

int uv_pipe_open(uv_pipe_t *handle, uv_file file) {
  if (gyre_watcher_of(core_of(handle->loop), file))
    return UV_EEXIST;
  int status = fcntl(file, F_GETFL);
  int error = status < 0 ? -errno : fd_set_nonblocking(file, true);
  if (error)
    return error;
  return stream_open(&pipe_of(handle)->stream, file, directions_of(status));
}

/* Returns the address's size. A name that is too long is cut, unless the flags forbid it. */
static int make_address(struct sockaddr_un *address, const char *name, size_t length,
                        unsigned flags) {
  if ((flags & ~(unsigned)UV_PIPE_NO_TRUNCATE) || !name)
    return UV_EINVAL;
  if (length > 0 && name[0] != '\0' && memchr(name, '\0', length))
    return UV_EINVAL;
  if (length > sizeof address->sun_path) {
    if (flags & UV_PIPE_NO_TRUNCATE)
      return UV_EINVAL;
    length = sizeof address->sun_path;
  }
  *address = (struct sockaddr_un){.sun_family = AF_UNIX};
  memcpy(address->sun_path, name, length);
  /* The zeros after an abstract name are part of it, so a program that pads reaches only others
   * that do. Before 1.46 the name is nothing but those. */
  bool pads = address->sun_path[0] != '\0' || replaces_libuv_before(length > 0 ? 48 : 46);
  return (int)(pads ? sizeof *address : NAME_OFFSET + length);
}

int uv_pipe_bind2(uv_pipe_t *handle, const char *name, size_t namelen, unsigned flags) {
  struct pipe *pipe = pipe_of(handle);
  struct sockaddr_un address;
  int size = make_address(&address, name, namelen, flags);
  if (size < 0 || stream_fd(&pipe->stream) >= 0 || handle_is_closing(&pipe->stream.handle))
    return UV_EINVAL;
  char *path = NULL;
  if (address.sun_path[0] && !(path = mem_strndup(address.sun_path, sizeof address.sun_path)))
    return UV_ENOMEM;
  int fd = socket_create(AF_UNIX, SOCK_STREAM);
  int error = fd < 0 ? fd : (int)or_error(bind(fd, (struct sockaddr *)&address, (socklen_t)size));
  if (!error) {
    pipe->bound_name = path;
    return stream_open(&pipe->stream, fd, HANDLE_BOUND);
  }
  if (fd >= 0)
    close(fd);
  mem_free(path);
  return error == UV_ENOENT ? UV_EACCES : error; /* libuv's answer on every platform */
}

int uv_pipe_bind(uv_pipe_t *handle, const char *name) {
  return uv_pipe_bind2(handle, name, strlen(name), 0);
}

static int start_connecting(struct stream *stream, const struct sockaddr_un *address,
                            socklen_t size) {
  bool is_new = stream_fd(stream) < 0;
  if (is_new) {
    int fd = socket_create(AF_UNIX, SOCK_STREAM);
    if (fd < 0)
      return fd;
    stream_open(stream, fd, 0);
  }
  int error = gyre_try_connect(stream_core(stream), stream_fd(stream),
                               (const struct sockaddr *)address, size);
  if (error && error != -EINPROGRESS)
    return error;
  stream->handle.flags |= is_new ? HANDLE_READABLE | HANDLE_WRITABLE : 0;
  return 0;
}

int uv_pipe_connect2(uv_connect_t *req, uv_pipe_t *handle, const char *name, size_t namelen,
                     unsigned flags, uv_connect_cb cb) {
  struct stream *stream = &pipe_of(handle)->stream;
  struct sockaddr_un address;
  int size = make_address(&address, name, namelen, flags);
  if (size <= (int)NAME_OFFSET || handle_is_closing(&stream->handle))
    return UV_EINVAL;
  stream_await_connect(stream, req, cb, start_connecting(stream, &address, (socklen_t)size));
  return 0;
}

void uv_pipe_connect(uv_connect_t *req, uv_pipe_t *handle, const char *name, uv_connect_cb cb) {
  int error = uv_pipe_connect2(req, handle, name, strlen(name), 0, cb);
  if (error)
    stream_await_connect(&pipe_of(handle)->stream, req, cb, error);
}

/* The name goes first, or it could be another process's by the time we remove it. */
void pipe_close(struct pipe *pipe) {
  if (pipe->bound_name)
    unlink(pipe->bound_name);
  mem_free(pipe->bound_name);
  pipe->bound_name = NULL;
  stream_close(&pipe->stream);
}

static int get_name(const uv_pipe_t *handle, bool peer, char *buffer, size_t *size) {
  if (!buffer || !size || *size == 0)
    return UV_EINVAL;
  struct sockaddr_un address = {0};
  int address_length = sizeof address;
  int error =
      socket_name((const uv_handle_t *)handle, peer, (struct sockaddr *)&address, &address_length);
  if (error) {
    *size = 0;
    return error;
  }
  bool is_path = address.sun_path[0] != '\0';
  size_t length = is_path ? strnlen(address.sun_path, sizeof address.sun_path)
                          : (size_t)address_length - NAME_OFFSET;
  if (length + is_path > *size) {
    *size = length + is_path;
    return UV_ENOBUFS;
  }
  memcpy(buffer, address.sun_path, length);
  if (is_path)
    buffer[length] = '\0';
  *size = length;
  return 0;
}

int uv_pipe_getsockname(const uv_pipe_t *handle, char *buffer, size_t *size) {
  return get_name(handle, false, buffer, size);
}

int uv_pipe_getpeername(const uv_pipe_t *handle, char *buffer, size_t *size) {
  return get_name(handle, true, buffer, size);
}

/* It tunes Windows alone. */
void uv_pipe_pending_instances(uv_pipe_t *handle, int count) {
  (void)handle;
  (void)count;
}

static int socket_get_int(int fd, int name) {
  int value = -1;
  socklen_t size = sizeof value;
  getsockopt(fd, SOL_SOCKET, name, &value, &size);
  return value;
}

static uv_handle_type guess_socket(int fd) {
  int domain = socket_get_int(fd, SO_DOMAIN);
  int type = socket_get_int(fd, SO_TYPE);
  bool is_ip = domain == AF_INET || domain == AF_INET6;
  if (type == SOCK_STREAM && (is_ip || domain == AF_UNIX))
    return is_ip ? UV_TCP : UV_NAMED_PIPE;
  return type == SOCK_DGRAM && is_ip ? UV_UDP : UV_UNKNOWN_HANDLE;
}

uv_handle_type uv_guess_handle(uv_file file) {
  struct stat about;
  if (file < 0 || fstat(file, &about) != 0)
    return UV_UNKNOWN_HANDLE;
  switch (about.st_mode & S_IFMT) {
  case S_IFCHR:
    return isatty(file) ? UV_TTY : UV_FILE;
  case S_IFREG:
    return UV_FILE;
  case S_IFIFO:
    return UV_NAMED_PIPE;
  case S_IFSOCK:
    return guess_socket(file);
  default:
    return UV_UNKNOWN_HANDLE;
  }
}

uv_handle_type uv_pipe_pending_type(uv_pipe_t *handle) {
  return handle->ipc ? uv_guess_handle(pipe_of(handle)->stream.accepted_fd) : UV_UNKNOWN_HANDLE;
}

int uv_pipe_chmod(uv_pipe_t *handle, int flags) {
  if (!handle || stream_fd(&pipe_of(handle)->stream) < 0)
    return UV_EBADF;
  if (flags == 0 || (flags & ~(UV_READABLE | UV_WRITABLE)))
    return UV_EINVAL;
  char path[sizeof(struct sockaddr_un)] = "";
  size_t size = sizeof path;
  int error = get_name(handle, false, path, &size);
  mode_t mode = (flags & UV_READABLE ? 0444 : 0) | (flags & UV_WRITABLE ? 0222 : 0);
  return error ? error : (int)or_error(chmod(path, mode));
}
