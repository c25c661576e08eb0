/* Multicast, broadcast and time to live. */
#include "udp.h"

static bool is_ipv6(const uv_udp_t *handle) {
  return (udp_of(handle)->handle.flags & HANDLE_IPV6) != 0;
}

static int set_option(const uv_udp_t *handle, int level, int name, const void *value,
                      socklen_t size) {
  return (int)or_error(setsockopt(udp_fd(udp_of(handle)), level, name, value, size));
}

static int set_byte(const uv_udp_t *handle, int ipv4_name, int ipv6_name, int value, int least) {
  if (value < least || value > UINT8_MAX)
    return UV_EINVAL;
  return is_ipv6(handle) ? set_option(handle, IPPROTO_IPV6, ipv6_name, &value, sizeof value)
                         : set_option(handle, IPPROTO_IP, ipv4_name, &value, sizeof value);
}

int uv_udp_set_ttl(uv_udp_t *handle, int ttl) {
  return set_byte(handle, IP_TTL, IPV6_UNICAST_HOPS, ttl, 1);
}

int uv_udp_set_multicast_ttl(uv_udp_t *handle, int ttl) {
  return set_byte(handle, IP_MULTICAST_TTL, IPV6_MULTICAST_HOPS, ttl, 0);
}

int uv_udp_set_multicast_loop(uv_udp_t *handle, int on) {
  return set_byte(handle, IP_MULTICAST_LOOP, IPV6_MULTICAST_LOOP, on, 0);
}

int uv_udp_set_broadcast(uv_udp_t *handle, int on) {
  return set_option(handle, SOL_SOCKET, SO_BROADCAST, &on, sizeof on);
}

union address {
  struct sockaddr_storage storage;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
};

/* NULL stands for any address of the family. */
static bool parse_as(int family, const char *text, union address *address) {
  *address = (union address){.storage.ss_family = (sa_family_t)family};
  return !text || (family == AF_INET ? uv_ip4_addr(text, 0, &address->v4)
                                     : uv_ip6_addr(text, 0, &address->v6)) == 0;
}

/* Returns the family, or AF_UNSPEC. */
static int parse(const char *text, union address *address) {
  if (text && parse_as(AF_INET, text, address))
    return AF_INET;
  return text && parse_as(AF_INET6, text, address) ? AF_INET6 : AF_UNSPEC;
}

int uv_udp_set_multicast_interface(uv_udp_t *handle, const char *interface_addr) {
  union address address = {0};
  int family = interface_addr    ? parse(interface_addr, &address)
               : is_ipv6(handle) ? AF_INET6
                                 : AF_INET;
  if (family == AF_INET)
    return set_option(handle, IPPROTO_IP, IP_MULTICAST_IF, &address.v4.sin_addr,
                      sizeof address.v4.sin_addr);
  if (family == AF_INET6)
    return set_option(handle, IPPROTO_IPV6, IPV6_MULTICAST_IF, &address.v6.sin6_scope_id,
                      sizeof address.v6.sin6_scope_id);
  return UV_EINVAL;
}

/* Returns the group's family, with the handle bound, or an error. */
static int prepare_membership(uv_udp_t *handle, const char *group_text, const char *interface_text,
                              uv_membership membership, union address *group,
                              union address *interface) {
  int family = parse(group_text, group);
  if (family == AF_UNSPEC)
    return UV_EINVAL;
  int error = udp_ensure_bound(udp_of(handle), family, UV_UDP_REUSEADDR);
  if (error)
    return error;
  bool known = membership == UV_JOIN_GROUP || membership == UV_LEAVE_GROUP;
  return known && parse_as(family, interface_text, interface) ? family : UV_EINVAL;
}

int uv_udp_set_membership(uv_udp_t *handle, const char *multicast_addr, const char *interface_addr,
                          uv_membership membership) {
  union address group;
  union address interface;
  int family =
      prepare_membership(handle, multicast_addr, interface_addr, membership, &group, &interface);
  bool joins = membership == UV_JOIN_GROUP;
  if (family < 0)
    return family;
  if (family == AF_INET) {
    const struct ip_mreq request = {group.v4.sin_addr, interface.v4.sin_addr};
    return set_option(handle, IPPROTO_IP, joins ? IP_ADD_MEMBERSHIP : IP_DROP_MEMBERSHIP, &request,
                      sizeof request);
  }
  const struct ipv6_mreq request = {group.v6.sin6_addr, interface.v6.sin6_scope_id};
  return set_option(handle, IPPROTO_IPV6, joins ? IPV6_JOIN_GROUP : IPV6_LEAVE_GROUP, &request,
                    sizeof request);
}

int uv_udp_set_source_membership(uv_udp_t *handle, const char *multicast_addr,
                                 const char *interface_addr, const char *source_addr,
                                 uv_membership membership) {
  union address group;
  union address interface;
  union address source;
  int family = parse(source_addr, &source);
  if (family == AF_UNSPEC || family != parse(multicast_addr, &group))
    return UV_EINVAL;
  family =
      prepare_membership(handle, multicast_addr, interface_addr, membership, &group, &interface);
  bool joins = membership == UV_JOIN_GROUP;
  if (family < 0)
    return family;
  if (family == AF_INET) {
    const struct ip_mreq_source request = {.imr_multiaddr = group.v4.sin_addr,
                                           .imr_interface = interface.v4.sin_addr,
                                           .imr_sourceaddr = source.v4.sin_addr};
    return set_option(handle, IPPROTO_IP,
                      joins ? IP_ADD_SOURCE_MEMBERSHIP : IP_DROP_SOURCE_MEMBERSHIP, &request,
                      sizeof request);
  }
  const struct group_source_req request = {interface.v6.sin6_scope_id, group.storage,
                                           source.storage};
  return set_option(handle, IPPROTO_IPV6,
                    joins ? MCAST_JOIN_SOURCE_GROUP : MCAST_LEAVE_SOURCE_GROUP, &request,
                    sizeof request);
}
