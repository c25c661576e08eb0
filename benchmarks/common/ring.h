/* The one ring of a program that uses liburing directly, and its provided buffers. */
#ifndef GYRE_BENCH_RING_H
#define GYRE_BENCH_RING_H

#include "bench.h"

#include <liburing.h>

extern struct io_uring ring;

/* Fails before Linux 6.1, so a ring that opens has every feature that is used here. */
void ring_open(void);
/* Submits first if the queue is full. */
struct io_uring_sqe *ring_sqe(uint64_t user_data);
/* Takes what a call that enters the ring returned, and fails unless trying again will do. */
void ring_check_enter(int result);

/* Two for each of --connections, within a limit. Returns how many. */
unsigned ring_provide_buffers(size_t size);
/* Queues a receive into a provided buffer. It ends with -ENOBUFS if none is free. */
void ring_receive(int fd, bool multishot, uint64_t user_data);
char *ring_buffer(unsigned id);
void ring_return_buffer(unsigned id);

#endif
