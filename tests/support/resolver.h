/*
 * A getaddrinfo of the test's own, so that no query reaches a name server. Include it once.
 *
 * "localhost" and numeric hosts go to libc. Any other name has the answer in `resolver`.
 */
#ifndef GYRE_TESTS_RESOLVER_H
#define GYRE_TESTS_RESOLVER_H

#include "check.h"

#include <gyre.h>

#include <arpa/inet.h>
#include <dlfcn.h>
#include <netdb.h>
#include <stdatomic.h>
#include <stdlib.h>

static struct {
  int status, system_error;
  size_t count;
  gyre_address addresses[4];
  atomic_bool is_stuck;
  atomic_int entered, left; /* calls for a name */
  atomic_int unfreed;       /* lists that they gave */
} resolver;

enum { MADE_UP_FLAG = 1 << 30 };

static inline void resolver_add(struct sockaddr_in address) {
  resolver.addresses[resolver.count++].v4 = address;
}

static int made_up_answer(struct addrinfo **out) {
  struct entry {
    struct addrinfo info;
    gyre_address address;
  } *entries = resolver.status ? NULL : calloc(resolver.count, sizeof *entries);
  errno = resolver.system_error;
  if (!entries)
    return resolver.status ? resolver.status : EAI_MEMORY;
  for (size_t i = 0; i < resolver.count; i++) {
    entries[i].address = resolver.addresses[i];
    entries[i].info =
        (struct addrinfo){.ai_flags = MADE_UP_FLAG,
                          .ai_family = entries[i].address.any.sa_family,
                          .ai_addr = &entries[i].address.any,
                          .ai_addrlen = sizeof entries[i].address,
                          .ai_next = i + 1 < resolver.count ? &entries[i + 1].info : NULL};
  }
  resolver.unfreed++;
  *out = &entries->info;
  return 0;
}

int getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                struct addrinfo **out) {
  struct in6_addr address;
  if (!host || strcmp(host, "localhost") == 0 || inet_pton(AF_INET, host, &address) == 1 ||
      inet_pton(AF_INET6, host, &address) == 1 || (hints && (hints->ai_flags & AI_NUMERICHOST)))
    return ((__typeof__(&getaddrinfo))dlsym(RTLD_NEXT, "getaddrinfo"))(host, service, hints, out);
  resolver.entered++;
  while (resolver.is_stuck)
    usleep(200);
  int status = strlen(host) > 0 ? made_up_answer(out) : EAI_NONAME;
  resolver.left++;
  return status;
}

void freeaddrinfo(struct addrinfo *addresses) {
  if (addresses->ai_flags != MADE_UP_FLAG) {
    ((__typeof__(&freeaddrinfo))dlsym(RTLD_NEXT, "freeaddrinfo"))(addresses);
    return;
  }
  free(addresses);
  resolver.unfreed--;
}

#endif
