/* Echo servers for the soak. Each runs until it is killed, in memory that it takes at the start. */
#ifndef GYRE_TESTS_SERVERS_H
#define GYRE_TESTS_SERVERS_H

enum { MESSAGE_MAX_BYTES = 1024 };

void serve_with_libuv(int listener, unsigned fds_max);
void serve_natively(int listener, unsigned fds_max);

#endif
