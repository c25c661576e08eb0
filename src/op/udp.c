/* What gyre_send_datagrams and gyre_recv_datagrams learn about a socket, once until its release. */
#include "state.h"

#include <netinet/udp.h>

static int get_option(int fd, int level, int name, int *value) {
  return (int)or_errno(getsockopt(fd, level, name, value, &(socklen_t){sizeof *value}));
}

int udp_examine(gyre_loop *loop, int fd) {
  struct udp_facts *facts = &fd_ops_at(loop, fd)->udp;
  if (facts->family != AF_UNSPEC)
    return 0;
  int family = 0, protocol = 0, segment_size = 0;
  int error = get_option(fd, SOL_SOCKET, SO_DOMAIN, &family);
  if (error || (error = get_option(fd, SOL_SOCKET, SO_PROTOCOL, &protocol)))
    return error;
  if ((family != AF_INET && family != AF_INET6) || protocol != IPPROTO_UDP)
    return -EPROTOTYPE;
  facts->family = (sa_family_t)family;
  /* A kernel without GSO ignores its control message, and would send a run as one datagram. */
  facts->has_gso = get_option(fd, IPPROTO_UDP, UDP_SEGMENT, &segment_size) == 0;
  return 0;
}
