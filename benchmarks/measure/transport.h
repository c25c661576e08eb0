/* How the load client moves bytes. load.c decides what to send, and checks what comes back. */
#ifndef GYRE_BENCH_TRANSPORT_H
#define GYRE_BENCH_TRANSPORT_H

#include "bench.h"

struct connection {
  int fd;
  bool under_way;
  /* The transport's. */
  bool watched; /* false for a new fd */
  struct iovec unsent;
  /* load.c's. */
  bool in_head;
  unsigned phase; /* where in the pattern its message starts */
  size_t received;
  uint64_t began_ns;
};

struct transport {
  /* No reply is longer than `reply_max`. */
  void (*open)(size_t reply_max);
  /* Sends `unsent`, by the next poll at the latest, and receives until the request has ended. With
   * --churn, the fd may be closed as soon as it has. */
  void (*send)(struct connection *connection);
  /* Passes on what has arrived, and says whether anything had. `sleep` waits a second for that. */
  bool (*poll)(bool sleep);
};

extern const struct transport ring_transport, epoll_transport;

/* `result` is a length, or a negative errno value. */
void load_received(struct connection *connection, const char *bytes, long result, uint64_t now_ns);

#endif
