/* Socket names, and pairs of connected fds. */
#include "fd.h"

#include <sys/un.h>

socklen_t address_size(const struct sockaddr *address) {
  switch (address->sa_family) {
  case AF_INET:
    return sizeof(struct sockaddr_in);
  case AF_INET6:
    return sizeof(struct sockaddr_in6);
  case AF_UNIX:
    return sizeof(struct sockaddr_un);
  default:
    return 0;
  }
}

socklen_t ip_address_size(const uv_handle_t *handle, uv_handle_type type,
                          const struct sockaddr *address) {
  bool usable = handle->type == type && !uv_is_closing(handle);
  return usable && address->sa_family != AF_UNIX ? address_size(address) : 0;
}

int socket_name(const uv_handle_t *handle, bool peer, struct sockaddr *name, int *length) {
  int fd;
  int error = handle_fd(handle, &fd);
  if (error)
    return error;
  socklen_t size = (socklen_t)*length;
  if ((peer ? getpeername(fd, name, &size) : getsockname(fd, name, &size)) != 0)
    return -errno;
  *length = (int)size;
  return 0;
}

static int finish_pair(const int pair[2], int first_flags, int second_flags, int out[2]) {
  int error = first_flags & UV_NONBLOCK_PIPE ? fd_set_nonblocking(pair[0], true) : 0;
  if (!error && (second_flags & UV_NONBLOCK_PIPE))
    error = fd_set_nonblocking(pair[1], true);
  for (int i = 0; i < 2; i++) {
    if (error)
      close(pair[i]);
    else
      out[i] = pair[i];
  }
  return error;
}

int uv_pipe(uv_file fds[2], int read_flags, int write_flags) {
  int pair[2];
  return pipe2(pair, O_CLOEXEC) == 0 ? finish_pair(pair, read_flags, write_flags, fds) : -errno;
}

int uv_socketpair(int type, int protocol, uv_os_sock_t socket_vector[2], int flags0, int flags1) {
  int pair[2];
  if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, protocol, pair) != 0)
    return -errno;
  return finish_pair(pair, flags0, flags1, socket_vector);
}
