/* A UDP handle's life: its socket, its addresses and its watcher. */
#include "udp.h"

int uv_udp_init_ex(uv_loop_t *loop, uv_udp_t *handle, unsigned int flags) {
  int domain = (int)(flags & ~(unsigned)UV_UDP_RECVMMSG);
  if (domain != AF_UNSPEC && domain != AF_INET && domain != AF_INET6)
    return UV_EINVAL;
  int fd = -1;
  if (domain != AF_UNSPEC && (fd = socket_create(domain, SOCK_DGRAM)) < 0)
    return fd;
  struct udp *udp = udp_of(handle);
  handle_init(loop, &udp->handle, UV_UDP, sizeof *udp);
  udp->handle.flags |= flags & UV_UDP_RECVMMSG ? UDP_USES_RECVMMSG : 0;
  gyre_unref(core_of(loop), &udp->watcher.source);
  udp->watcher.fd = fd;
  gyre_list_init(&udp->sends);
  return 0;
}

int uv_udp_init(uv_loop_t *loop, uv_udp_t *handle) {
  return uv_udp_init_ex(loop, handle, AF_UNSPEC);
}

static int set_reuse(int fd, unsigned flags) {
  int error = flags & UV_UDP_REUSEADDR ? socket_set_int(fd, SOL_SOCKET, SO_REUSEADDR, 1) : 0;
  if (!error && (flags & UV_UDP_REUSEPORT))
    error = socket_set_int(fd, SOL_SOCKET, SO_REUSEPORT, 1);
  return error;
}

int uv_udp_open_ex(uv_udp_t *handle, uv_os_sock_t sock, unsigned flags) {
  struct udp *udp = udp_of(handle);
  if (flags & ~(unsigned)(UV_UDP_REUSEADDR | UV_UDP_REUSEPORT))
    return UV_EINVAL;
  if (udp_fd(udp) >= 0)
    return UV_EBUSY;
  if (gyre_watcher_of(core_of(handle->loop), sock))
    return UV_EEXIST;
  int error = fd_set_nonblocking(sock, true);
  if (error || (error = set_reuse(sock, flags)))
    return error;
  udp->watcher.fd = sock;
  udp->handle.flags |= UDP_HAS_ESCAPED;
  struct sockaddr_storage peer;
  socklen_t size = sizeof peer;
  if (getpeername(sock, (struct sockaddr *)&peer, &size) == 0 && size > 0)
    udp->handle.flags |= UDP_CONNECTED;
  return 0;
}

int uv_udp_open(uv_udp_t *handle, uv_os_sock_t sock) {
  return uv_udp_open_ex(handle, sock, UV_UDP_REUSEADDR);
}

static int set_bind_options(int fd, int family, unsigned flags) {
  int error = set_reuse(fd, flags);
  if (!error && (flags & UV_UDP_LINUX_RECVERR))
    error = family == AF_INET6 ? socket_set_int(fd, IPPROTO_IPV6, IPV6_RECVERR, 1)
                               : socket_set_int(fd, IPPROTO_IP, IP_RECVERR, 1);
  if (!error && (flags & UV_UDP_IPV6ONLY))
    error = socket_set_int(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
  return error;
}

int uv_udp_bind(uv_udp_t *handle, const struct sockaddr *addr, unsigned int flags) {
  const unsigned known =
      UV_UDP_IPV6ONLY | UV_UDP_REUSEADDR | UV_UDP_REUSEPORT | UV_UDP_LINUX_RECVERR;
  struct udp *udp = udp_of(handle);
  socklen_t size = ip_address_size((const uv_handle_t *)handle, UV_UDP, addr);
  bool is_ipv6 = addr->sa_family == AF_INET6;
  if (size == 0 || (flags & ~known) || ((flags & UV_UDP_IPV6ONLY) && !is_ipv6))
    return UV_EINVAL;
  int fd = udp_fd(udp) >= 0 ? udp_fd(udp) : socket_create(addr->sa_family, SOCK_DGRAM);
  if (fd < 0)
    return fd;
  udp->watcher.fd = fd;
  int error = set_bind_options(fd, addr->sa_family, flags);
  if (error || (error = (int)or_error(bind(fd, addr, size))))
    return error == UV_EAFNOSUPPORT ? UV_EINVAL : error;
  udp->handle.flags |= HANDLE_BOUND | (is_ipv6 ? HANDLE_IPV6 : 0);
  return 0;
}

int udp_ensure_bound(struct udp *udp, int family, unsigned flags) {
  const struct sockaddr_storage any = {.ss_family = (sa_family_t)family};
  return udp_fd(udp) >= 0 ? 0 : uv_udp_bind((uv_udp_t *)udp, (const struct sockaddr *)&any, flags);
}

int uv_udp_connect(uv_udp_t *handle, const struct sockaddr *addr) {
  static const struct sockaddr nobody = {.sa_family = AF_UNSPEC};
  struct udp *udp = udp_of(handle);
  socklen_t size =
      addr ? ip_address_size((const uv_handle_t *)handle, UV_UDP, addr) : sizeof nobody;
  if (handle->type != UV_UDP || size == 0)
    return UV_EINVAL;
  if ((addr != NULL) == ((udp->handle.flags & UDP_CONNECTED) != 0))
    return addr ? UV_EISCONN : UV_ENOTCONN;
  int error = addr ? udp_ensure_bound(udp, addr->sa_family, 0) : 0;
  if (error || (error = (int)RETRY(connect(udp_fd(udp), addr ? addr : &nobody, size))))
    return error;
  udp->handle.flags ^= UDP_CONNECTED;
  return 0;
}

int uv_udp_getsockname(const uv_udp_t *handle, struct sockaddr *name, int *namelen) {
  return socket_name((const uv_handle_t *)handle, false, name, namelen);
}

int uv_udp_getpeername(const uv_udp_t *handle, struct sockaddr *name, int *namelen) {
  return socket_name((const uv_handle_t *)handle, true, name, namelen);
}

static void on_ready(gyre_loop *core, gyre_watcher *watcher, int events) {
  (void)core;
  struct udp *udp = GYRE_CONTAINER_OF(watcher, struct udp, watcher);
  if (events < 0) /* the transfer that follows names the cause */
    events = GYRE_ERR;
  if (events == GYRE_ERR || events == GYRE_HUP)
    events |= (int)watcher->events & (GYRE_IN | GYRE_OUT);
  udp_receive(udp, events);
  if ((events & GYRE_OUT) && !handle_is_closing(&udp->handle))
    udp_serve_sends(udp);
}
SERVES_HANDLE(on_ready, struct udp, watcher);

int udp_update(struct udp *udp) {
  gyre_loop *core = core_of(udp->handle.loop);
  uint32_t events =
      (udp->recv_cb ? GYRE_IN : 0) | (udp->handle.flags & UDP_AWAITS_ROOM ? GYRE_OUT : 0);
  if (!events || handle_is_closing(&udp->handle)) {
    gyre_watcher_pause(core, &udp->watcher);
    return 0;
  }
  events |= GYRE_HINT | GYRE_UNPINNED;
  if (gyre_active(&udp->watcher.source) && udp->watcher.events == events)
    return 0;
  return gyre_watcher_start(core, &udp->watcher, udp_fd(udp), events, on_ready);
}

void udp_settle(struct udp *udp) {
  udp_update(udp);
  if (!gyre_active(&udp->watcher.source))
    handle_stop(&udp->handle);
}

void udp_close(struct udp *udp) {
  udp_batch_close(udp);
  gyre_watcher_stop(core_of(udp->handle.loop), &udp->watcher);
  gyre_hook_stop(core_of(udp->handle.loop), &udp->handle.hook);
  handle_stop(&udp->handle);
  if (udp_fd(udp) >= 0)
    close(udp_fd(udp));
  udp->watcher.fd = -1;
}
