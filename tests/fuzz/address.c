/* An address that is accepted prints as text that gives the same address. */
#include "fuzz.h"

#include "newer.h"

static void check_round_trip(int family, const void *address, size_t size) {
  char text[INET6_ADDRSTRLEN];
  struct in6_addr again;
  assert(uv_inet_ntop(family, address, text, sizeof text) == 0);
  assert(uv_inet_pton(family, text, &again) == 0);
  assert(memcmp(address, &again, size) == 0);
  assert(uv_inet_ntop(family, address, text, strlen(text)) == UV_ENOSPC);
}

void check_text(const char *text, size_t length) {
  (void)length;
  struct sockaddr_in four;
  struct sockaddr_in6 six;
  if (uv_ip4_addr(text, 0, &four) == 0)
    check_round_trip(AF_INET, &four.sin_addr, sizeof four.sin_addr);
  if (uv_ip6_addr(text, 0, &six) == 0)
    check_round_trip(AF_INET6, &six.sin6_addr, sizeof six.sin6_addr);
}
