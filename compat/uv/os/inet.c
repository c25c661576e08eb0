/* IP addresses, to and from text. */
#include "newer.h"

#include <net/if.h>
#include <string.h>

int uv_inet_ntop(int af, const void *src, char *dst, size_t size) {
  socklen_t room = size < INET6_ADDRSTRLEN ? (socklen_t)size : INET6_ADDRSTRLEN;
  return inet_ntop(af, src, dst, room) ? 0 : -errno;
}

int uv_inet_pton(int af, const char *src, void *dst) {
  if (!src || !dst)
    return UV_EINVAL;
  char without_zone[INET6_ADDRSTRLEN];
  if (af == AF_INET6) {
    size_t length = strcspn(src, "%");
    if (length >= sizeof without_zone)
      return UV_EINVAL;
    memcpy(without_zone, src, length);
    without_zone[length] = '\0';
    src = without_zone;
  }
  struct in6_addr address; /* musl writes as it parses, also when it then fails */
  int result = inet_pton(af, src, &address);
  if (result <= 0)
    return result < 0 ? -errno : UV_EINVAL;
  memcpy(dst, &address, af == AF_INET ? sizeof(struct in_addr) : sizeof address);
  return 0;
}

int uv_ip4_addr(const char *ip, int port, struct sockaddr_in *addr) {
  *addr = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
  return uv_inet_pton(AF_INET, ip, &addr->sin_addr);
}

/* A zone that names no interface is ignored. */
int uv_ip6_addr(const char *ip, int port, struct sockaddr_in6 *addr) {
  const char *zone = strchr(ip, '%');
  *addr = (struct sockaddr_in6){
      .sin6_family = AF_INET6,
      .sin6_port = htons((uint16_t)port),
      .sin6_scope_id = zone ? if_nametoindex(zone + 1) : 0,
  };
  return uv_inet_pton(AF_INET6, ip, &addr->sin6_addr);
}

int uv_ip4_name(const struct sockaddr_in *src, char *dst, size_t size) {
  return uv_inet_ntop(AF_INET, &src->sin_addr, dst, size);
}

int uv_ip6_name(const struct sockaddr_in6 *src, char *dst, size_t size) {
  return uv_inet_ntop(AF_INET6, &src->sin6_addr, dst, size);
}

int uv_ip_name(const struct sockaddr *src, char *dst, size_t size) {
  switch (src->sa_family) {
  case AF_INET:
    return uv_ip4_name((const struct sockaddr_in *)src, dst, size);
  case AF_INET6:
    return uv_ip6_name((const struct sockaddr_in6 *)src, dst, size);
  default:
    return UV_EAFNOSUPPORT;
  }
}
