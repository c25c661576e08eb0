#include "stream.h"

#include <ifaddrs.h>

enum { KEEPALIVE_IDLE_S = 60, KEEPALIVE_INTERVAL_S = 1, KEEPALIVE_PROBES = 10 };

static struct stream *tcp_of(const uv_tcp_t *handle) {
  return stream_of((const uv_stream_t *)handle);
}

static int set_keepalive(int fd, bool on, unsigned idle_s, unsigned interval_s, unsigned probes) {
  int error = socket_set_int(fd, SOL_SOCKET, SO_KEEPALIVE, on);
  if (error || !on)
    return error;
  if (idle_s == 0 || interval_s == 0 || probes == 0)
    return UV_EINVAL;
  if ((error = socket_set_int(fd, IPPROTO_TCP, TCP_KEEPIDLE, (int)idle_s)) ||
      (error = socket_set_int(fd, IPPROTO_TCP, TCP_KEEPINTVL, (int)interval_s)))
    return error;
  return socket_set_int(fd, IPPROTO_TCP, TCP_KEEPCNT, (int)probes);
}

/* Options that were set before the handle had a socket. */
int tcp_apply_options(const struct stream *stream, int fd) {
  unsigned flags = stream->handle.flags;
  int error = flags & TCP_WANTS_NODELAY ? socket_set_int(fd, IPPROTO_TCP, TCP_NODELAY, 1) : 0;
  if (!error && (flags & TCP_WANTS_KEEPALIVE))
    error = set_keepalive(fd, true, KEEPALIVE_IDLE_S, KEEPALIVE_INTERVAL_S, KEEPALIVE_PROBES);
  return error;
}

static int ensure_socket(struct stream *stream, int domain) {
  if (stream_fd(stream) >= 0)
    return 0;
  int fd = socket_create(domain, SOCK_STREAM);
  int error = fd < 0 ? fd : stream_open(stream, fd, 0);
  if (error && fd >= 0)
    close(fd);
  return error;
}

int uv_tcp_init_ex(uv_loop_t *loop, uv_tcp_t *handle, unsigned int flags) {
  if (flags != AF_UNSPEC && flags != AF_INET && flags != AF_INET6)
    return UV_EINVAL;
  struct stream *stream = tcp_of(handle);
  stream_init(loop, stream, UV_TCP, sizeof *stream);
  int error = flags == AF_UNSPEC ? 0 : ensure_socket(stream, (int)flags);
  if (error)
    handle_forget(&stream->handle);
  return error;
}

int uv_tcp_init(uv_loop_t *loop, uv_tcp_t *handle) {
  return uv_tcp_init_ex(loop, handle, AF_UNSPEC);
}

int uv_tcp_open(uv_tcp_t *handle, uv_os_sock_t sock) {
  if (gyre_watcher_of(core_of(handle->loop), sock))
    return UV_EEXIST;
  int error = fd_set_nonblocking(sock, true);
  if (!error && !(error = stream_open(tcp_of(handle), sock, HANDLE_READABLE | HANDLE_WRITABLE)))
    stream_let_fd_escape(tcp_of(handle));
  return error;
}

static int set_bind_options(int fd, int family, unsigned flags) {
  int error = socket_set_int(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  if (!error && (flags & UV_TCP_REUSEPORT))
    error = socket_set_int(fd, SOL_SOCKET, SO_REUSEPORT, 1);
  if (!error && family == AF_INET6)
    error = socket_set_int(fd, IPPROTO_IPV6, IPV6_V6ONLY, (flags & UV_TCP_IPV6ONLY) != 0);
  return error;
}

int uv_tcp_bind(uv_tcp_t *handle, const struct sockaddr *addr, unsigned int flags) {
  struct stream *stream = tcp_of(handle);
  socklen_t size = ip_address_size((const uv_handle_t *)handle, UV_TCP, addr);
  if (size == 0 || ((flags & UV_TCP_IPV6ONLY) && addr->sa_family != AF_INET6))
    return UV_EINVAL;
  int error = ensure_socket(stream, addr->sa_family);
  if (error || (error = set_bind_options(stream_fd(stream), addr->sa_family, flags)))
    return error;
  error = (int)or_error(bind(stream_fd(stream), addr, size));
  if (error && error != UV_EADDRINUSE)
    return error == UV_EAFNOSUPPORT ? UV_EINVAL : error;
  /* An address in use is reported by the listen or the connect that follows. */
  stream->delayed_error = error;
  stream->handle.flags |= HANDLE_BOUND | (addr->sa_family == AF_INET6 ? HANDLE_IPV6 : 0);
  return 0;
}

int tcp_prepare_to_listen(struct stream *stream) {
  return stream->delayed_error ? stream->delayed_error : ensure_socket(stream, AF_INET);
}

/* A link-local address that names no interface means the first one that has such an address. */
static uint32_t link_local_scope(void) {
  struct ifaddrs *all;
  if (getifaddrs(&all) != 0)
    return 0;
  uint32_t scope = 0;
  for (const struct ifaddrs *entry = all; entry && !scope; entry = entry->ifa_next) {
    const struct sockaddr_in6 *address = (const struct sockaddr_in6 *)entry->ifa_addr;
    if (address && address->sin6_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->sin6_addr))
      scope = address->sin6_scope_id;
  }
  freeifaddrs(all);
  return scope;
}

static int start_connecting(const struct stream *stream, const struct sockaddr *address,
                            socklen_t size) {
  struct sockaddr_in6 scoped;
  if (address->sa_family == AF_INET6) {
    memcpy(&scoped, address, sizeof scoped);
    if (IN6_IS_ADDR_LINKLOCAL(&scoped.sin6_addr) && scoped.sin6_scope_id == 0)
      scoped.sin6_scope_id = link_local_scope();
    address = (const struct sockaddr *)&scoped;
  }
  int error = gyre_try_connect(stream_core(stream), stream_fd(stream), address, size);
  return error == -EINPROGRESS ? 0 : error;
}

int uv_tcp_connect(uv_connect_t *req, uv_tcp_t *handle, const struct sockaddr *addr,
                   uv_connect_cb cb) {
  struct stream *stream = tcp_of(handle);
  socklen_t size = ip_address_size((const uv_handle_t *)handle, UV_TCP, addr);
  if (size == 0)
    return UV_EINVAL;
  if (stream->connecting)
    return UV_EALREADY;
  int error = stream->delayed_error;
  if (!error) {
    if ((error = ensure_socket(stream, addr->sa_family)))
      return error;
    stream->handle.flags |= HANDLE_READABLE | HANDLE_WRITABLE;
    error = start_connecting(stream, addr, size);
    if (error && error != UV_ECONNREFUSED)
      return error;
  }
  stream_await_connect(stream, req, cb, error);
  return 0;
}

int uv_tcp_getsockname(const uv_tcp_t *handle, struct sockaddr *name, int *namelen) {
  int error = tcp_of(handle)->delayed_error;
  return error ? error : socket_name((const uv_handle_t *)handle, false, name, namelen);
}

int uv_tcp_getpeername(const uv_tcp_t *handle, struct sockaddr *name, int *namelen) {
  int error = tcp_of(handle)->delayed_error;
  return error ? error : socket_name((const uv_handle_t *)handle, true, name, namelen);
}

int uv_tcp_close_reset(uv_tcp_t *handle, uv_close_cb close_cb) {
  const struct stream *stream = tcp_of(handle);
  const struct linger reset = {.l_onoff = 1, .l_linger = 0};
  if (stream->shutting_down)
    return UV_EINVAL;
  if (setsockopt(stream_fd(stream), SOL_SOCKET, SO_LINGER, &reset, sizeof reset) != 0 &&
      errno != EINVAL)
    return -errno;
  uv_close((uv_handle_t *)handle, close_cb);
  return 0;
}

static int remember(struct stream *stream, unsigned flag, bool on, int error) {
  if (!error)
    stream->handle.flags = on ? stream->handle.flags | flag : stream->handle.flags & ~flag;
  return error;
}

int uv_tcp_nodelay(uv_tcp_t *handle, int enable) {
  int fd = stream_fd(tcp_of(handle));
  int error = fd < 0 ? 0 : socket_set_int(fd, IPPROTO_TCP, TCP_NODELAY, enable);
  return remember(tcp_of(handle), TCP_WANTS_NODELAY, enable, error);
}

int uv_tcp_keepalive_ex(uv_tcp_t *handle, int on, unsigned idle, unsigned intvl, unsigned cnt) {
  int fd = stream_fd(tcp_of(handle));
  int error = fd < 0 ? 0 : set_keepalive(fd, on, idle, intvl, cnt);
  return remember(tcp_of(handle), TCP_WANTS_KEEPALIVE, on, error);
}

int uv_tcp_keepalive(uv_tcp_t *handle, int enable, unsigned int delay) {
  return uv_tcp_keepalive_ex(handle, enable, delay, KEEPALIVE_INTERVAL_S, KEEPALIVE_PROBES);
}

/* It tunes Windows alone. */
int uv_tcp_simultaneous_accepts(uv_tcp_t *handle, int enable) {
  (void)handle;
  (void)enable;
  return 0;
}
