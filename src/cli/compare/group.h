/* What /proc says about the processes of a group. */
#ifndef GYRE_CLI_GROUP_H
#define GYRE_CLI_GROUP_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct usage {
  int64_t cpu_ns, context_switches, peak_bytes;
};

/* The sum over its processes. CPU time includes that of the children they have reaped. */
struct usage group_usage(pid_t group);
/* Whether one of them has a listening TCP or Unix socket, or an unconnected, bound UDP socket. If
 * `port` is not 0, only TCP and UDP sockets with that port count. It connects to nothing. */
bool group_listens(pid_t group, unsigned port);

#endif
