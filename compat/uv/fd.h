/* Small things that are done to file descriptors and sockets. Errors are libuv's: -errno. */
#ifndef GYRE_UV_FD_H
#define GYRE_UV_FD_H

#include "newer.h"

#include <stdbool.h>
#include <sys/ioctl.h>
#include <unistd.h>

static inline ssize_t or_error(ssize_t result) {
  return result < 0 ? -errno : result;
}

/* Repeats a call that a signal interrupted. */
#define RETRY(call) or_error(TEMP_FAILURE_RETRY(call))

static inline int fd_set_nonblocking(int fd, bool on) {
  int value = on;
  return (int)RETRY(ioctl(fd, FIONBIO, &value));
}

static inline int socket_set_int(int fd, int level, int name, int value) {
  return (int)or_error(setsockopt(fd, level, name, &value, sizeof value));
}

/* Non-blocking and close-on-exec. */
static inline int socket_create(int domain, int type) {
  return (int)or_error(socket(domain, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

/* uv_fileno, for our own use: the fd does not count as having escaped. */
int handle_fd(const uv_handle_t *handle, int *fd);
/* The size of an IPv4, IPv6 or local address, or 0. */
socklen_t address_size(const struct sockaddr *address);
/* The size of an IP address, if the handle is of that type and not closing. Otherwise 0. */
socklen_t ip_address_size(const uv_handle_t *handle, uv_handle_type type,
                          const struct sockaddr *address);
/* The local or the remote name of a handle's socket, as the getsockname calls give it. */
int socket_name(const uv_handle_t *handle, bool peer, struct sockaddr *name, int *length);

#endif
