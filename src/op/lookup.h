/* Name look-ups, for gyre_listen, gyre_resolve and gyre_connect_host. */
#ifndef GYRE_LOOKUP_H
#define GYRE_LOOKUP_H

#include "base/base.h"

#include <netdb.h>

enum { PORT_MAX = 65535 };

/* getaddrinfo's arguments, in memory of their own. */
struct query {
  bool has_host, has_service, has_hints;
  struct addrinfo hints;
  char host[256];
  char service[64];
};

/* Spaces or brackets may surround a text. Each argument may be NULL, as in getaddrinfo. */
int query_init(struct query *query, const char *host, const char *service,
               const struct addrinfo *hints);
int query_init_with_port(struct query *query, const char *host, unsigned port, int socket_type);
/* Blocks. 0 or a negative errno value. */
int query_run(const struct query *query, struct addrinfo **out);

/* It gets the addresses, or else an error. It may run inside a release, so it must use no fd. */
typedef void (*lookup_cb)(gyre_loop *loop, gyre_op *op, int error, struct addrinfo *addresses);

/* Calls back once, now or later. Until then the operation is OP_POOLED, and the look-up has its
 * `job` and its `request.backend_data`. */
void lookup_start(gyre_loop *loop, gyre_op *op, const struct query *query, lookup_cb callback);
/* Never waits for getaddrinfo. */
void lookup_cancel(gyre_loop *loop, gyre_op *op);

#endif
