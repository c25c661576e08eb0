/* Echo servers for the soak. Each runs until it is killed, in memory that it takes at the start. */
#ifndef GYRE_TESTS_SERVERS_H
#define GYRE_TESTS_SERVERS_H

#include <stdint.h>

enum { MESSAGE_MAX_BYTES = 1024, STOP_ONE_IN = 8 };

/* A read buffer's size, which now and then is small. */
static inline unsigned erratic_size(uint64_t random, unsigned largest) {
  return random % 4 ? largest : (unsigned)(random / 4 % 64 + 1);
}

void serve_with_libuv(int listener, unsigned fds_max);
/* The same, but it mostly reads on while it answers, and at random stops or uses a small buffer. */
void serve_erratically(int listener, unsigned fds_max);
void serve_natively(int listener, unsigned fds_max);

#endif
