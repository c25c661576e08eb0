/* Network interfaces and their addresses. */
#include "alloc.h"
#include "fd.h"
#include "text.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netpacket/packet.h>
#include <string.h>

int uv_if_indextoname(unsigned int ifindex, char *buffer, size_t *size) {
  if (!is_buffer(buffer, size))
    return UV_EINVAL;
  char name[IF_NAMESIZE];
  return if_indextoname(ifindex, name) ? text_return(name, buffer, size) : -errno;
}

int uv_if_indextoiid(unsigned int ifindex, char *buffer, size_t *size) {
  return uv_if_indextoname(ifindex, buffer, size);
}

/* AF_UNSPEC for an entry that has no address, or whose interface is down. */
static int family_of(const struct ifaddrs *entry) {
  const unsigned working = IFF_UP | IFF_RUNNING;
  return entry->ifa_addr && (entry->ifa_flags & working) == working ? entry->ifa_addr->sa_family
                                                                    : AF_UNSPEC;
}

static bool has_ip(const struct ifaddrs *entry) {
  return family_of(entry) == AF_INET || family_of(entry) == AF_INET6;
}

/* An alias, such as "eth0:1", has its interface's hardware address. */
static void find_hardware(const struct ifaddrs *all, uv_interface_address_t *address) {
  size_t length = strcspn(address->name, ":");
  for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
    if (family_of(entry) == AF_PACKET && strlen(entry->ifa_name) == length &&
        memcmp(entry->ifa_name, address->name, length) == 0)
      memcpy(address->phys_addr, ((const struct sockaddr_ll *)entry->ifa_addr)->sll_addr,
             sizeof address->phys_addr);
}

/* The names follow the array, in the same allocation. */
static int list_addresses(const struct ifaddrs *all, uv_interface_address_t **list, int *count) {
  size_t total = 0;
  size_t name_bytes = 0;
  for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
    if (has_ip(entry)) {
      total++;
      name_bytes += strlen(entry->ifa_name) + 1;
    }
  if (total == 0)
    return 0;
  *list = mem_calloc(1, total * sizeof **list + name_bytes);
  if (!*list)
    return UV_ENOMEM;
  char *names = (char *)(*list + total);
  for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
    if (!has_ip(entry))
      continue;
    uv_interface_address_t *address = &(*list)[(*count)++];
    address->name = names;
    names = stpcpy(names, entry->ifa_name) + 1;
    address->is_internal = (entry->ifa_flags & IFF_LOOPBACK) != 0;
    memcpy(&address->address, entry->ifa_addr, address_size(entry->ifa_addr));
    if (entry->ifa_netmask)
      memcpy(&address->netmask, entry->ifa_netmask, address_size(entry->ifa_addr));
    find_hardware(all, address);
  }
  return 0;
}

int uv_interface_addresses(uv_interface_address_t **addresses, int *count) {
  *addresses = NULL;
  *count = 0;
  struct ifaddrs *all;
  if (getifaddrs(&all))
    return -errno;
  int error = list_addresses(all, addresses, count);
  freeifaddrs(all);
  return error;
}

void uv_free_interface_addresses(uv_interface_address_t *addresses, int count) {
  (void)count;
  mem_free(addresses);
}
