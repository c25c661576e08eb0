/* The load client's requests, and the check of their replies. load.c decides when to send them. */
#ifndef GYRE_BENCH_REQUESTS_H
#define GYRE_BENCH_REQUESTS_H

#include "transport.h"

/* Returns the transport, opened. */
const struct transport *requests_prepare(unsigned port);
void open_connection(struct connection *connection);
/* Sends `count` requests with one write, on a connection that has none in flight. */
void send_requests(struct connection *connection, size_t count);
/* load.c's. Called for each whole reply, once `in_flight` no longer counts it. */
void request_answered(struct connection *connection, uint64_t now_ns);

#endif
