/* What /proc says about the processes of a group. */
#ifndef GYRE_CLI_GROUP_H
#define GYRE_CLI_GROUP_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct usage {
  int64_t cpu_ns, context_switches, peak_bytes;
};

/* The sum over its processes. CPU time includes that of the children they have reaped. */
struct usage group_usage(pid_t group);

struct endpoint {
  int family;
  unsigned port;
  union {
    struct in6_addr v6;
    struct in_addr v4; /* the rest is zero */
  };
};

enum { LISTENERS_MAX = 64 };

struct listeners {
  struct endpoint tcp[LISTENERS_MAX];
  size_t count;
  bool has_other; /* a listening Unix socket, or an unconnected, bound UDP socket */
};

/* The sockets that they serve on. If `port` is not 0, only TCP and UDP sockets with that port
 * count. It connects to nothing. */
struct listeners group_listeners(pid_t group, unsigned port);

#endif
