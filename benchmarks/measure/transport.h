/* How the load client moves bytes. requests.c decides what to send, and checks what comes back. */
#ifndef GYRE_BENCH_TRANSPORT_H
#define GYRE_BENCH_TRANSPORT_H

#include "bench.h"

struct connection {
  int fd;
  size_t in_flight; /* requests */
  /* The transport's. */
  bool watched; /* false for a new fd */
  struct iovec unsent;
  /* requests.c's. */
  unsigned phase; /* where in the pattern its last write started */
  bool in_head;
  uint32_t head_tail; /* the head's last four bytes */
  size_t head_length, body_left;
  const char *expected;
  /* load.c's. */
  uint64_t sent_ns;
  uint64_t request; /* in the schedule, the next one to be answered */
  struct connection *next_idle;
};

struct transport {
  /* The replies to one send are no longer than `reply_max`. */
  void (*open)(size_t reply_max);
  /* Sends `unsent`, by the next poll at the latest, and receives while requests are in flight.
   * With --churn, the fd may be closed as soon as none is. */
  void (*send)(struct connection *connection);
  /* Passes on what has arrived, and says whether anything had. It waits this long for that. */
  bool (*poll)(uint64_t timeout_ns);
};

extern const struct transport ring_transport, epoll_transport;

/* `result` is a length, or a negative errno value. */
void bytes_received(struct connection *connection, const char *bytes, long result, uint64_t now_ns);

#endif
