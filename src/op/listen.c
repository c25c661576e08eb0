/* gyre_listen. */
#include "op/lookup.h"

#include <limits.h>
#include <netinet/udp.h>

static int set_option(int fd, int level, int name, int value) {
  return setsockopt(fd, level, name, &value, sizeof value);
}

static int open_listener(const struct sockaddr *address, socklen_t length, unsigned flags) {
  bool is_tcp = !(flags & GYRE_LISTEN_UDP);
  int fd = socket(address->sa_family,
                  (is_tcp ? SOCK_STREAM : SOCK_DGRAM) | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0)
    return -errno;
  if (flags & GYRE_LISTEN_GRO) /* without it, each run is of one datagram */
    set_option(fd, IPPROTO_UDP, UDP_GRO, 1);
  if ((address->sa_family == AF_INET6 && set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0)) ||
      (is_tcp && set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1)) ||
      ((flags & GYRE_LISTEN_SHARED) && set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1)) ||
      bind(fd, address, length) || (is_tcp && listen(fd, INT_MAX))) { /* net.core.somaxconn */
    int error = -errno;
    close(fd);
    return error;
  }
  return fd;
}

/* Any other error is final. A port that is taken must not move the server to another address. */
static bool lacks_address(int result) {
  return result == -EAFNOSUPPORT || result == -EADDRNOTAVAIL;
}

static int listen_everywhere(unsigned port, unsigned flags) {
  const gyre_address v6 = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons((uint16_t)port)}};
  const gyre_address v4 = {.v4 = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)}};
  int result = open_listener(&v6.any, sizeof v6.v6, flags);
  return lacks_address(result) ? open_listener(&v4.any, sizeof v4.v4, flags) : result;
}

/* IPv4 goes first, so that a server on "localhost" is found at 127.0.0.1 on every machine. */
static int listen_on_first(const struct addrinfo *addresses, unsigned flags) {
  static const int families[] = {AF_INET, AF_INET6};
  int result = -EAFNOSUPPORT;
  for (size_t i = 0; i < COUNT_OF(families); i++)
    for (const struct addrinfo *at = addresses; at && lacks_address(result); at = at->ai_next)
      if (at->ai_family == families[i])
        result = open_listener(at->ai_addr, at->ai_addrlen, flags);
  return result;
}

static int listen_on_host(const char *host, unsigned port, unsigned flags) {
  struct query query;
  struct addrinfo *addresses;
  int error = query_init_with_port(&query, host, port, SOCK_STREAM);
  if (!error && strcmp(query.host, "*") == 0) /* which glibc would take for loopback */
    return listen_everywhere(port, flags);
  if (error || (error = query_run(&query, &addresses)))
    return error;
  int result = listen_on_first(addresses, flags);
  freeaddrinfo(addresses);
  return result;
}

/* NULL if they are valid. */
static const char *fault_in_arguments(unsigned port, unsigned flags) {
  if (port > PORT_MAX)
    return "the highest port is 65535";
  if (flags & ~(unsigned)(GYRE_LISTEN_UDP | GYRE_LISTEN_SHARED | GYRE_LISTEN_GRO))
    return "a flag is unknown";
  if ((flags & GYRE_LISTEN_GRO) && !(flags & GYRE_LISTEN_UDP))
    return "GYRE_LISTEN_GRO needs GYRE_LISTEN_UDP";
  return NULL;
}

int gyre_listen(const char *host, unsigned port, unsigned flags) {
  const char *cause = fault_in_arguments(port, flags);
  int result = cause  ? -EINVAL
               : host ? listen_on_host(host, port, flags)
                      : listen_everywhere(port, flags);
  if (result >= 0)
    return result;
  if (!cause)
    cause = result == -ENXIO ? "the name has no address" : strerror(-result);
  return fail_with(result, "cannot listen on %s port %u of %.255s: %s",
                   flags & GYRE_LISTEN_UDP ? "UDP" : "TCP", port, host ? host : "every address",
                   cause);
}
