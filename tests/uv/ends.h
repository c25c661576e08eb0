/* Handles of every kind that carries bytes, each with a plain fd as its other end. */
#ifndef GYRE_TESTS_UV_ENDS_H
#define GYRE_TESTS_UV_ENDS_H

#include "libuv.h"

#include <poll.h>

enum medium { OVER_TCP, OVER_LOCAL_SOCKET, OVER_PIPE, OVER_UDP };

#define EACH_MEDIUM(medium) for (enum medium medium = OVER_TCP; medium <= OVER_UDP; medium++)
#define EACH_STREAM(medium) for (enum medium medium = OVER_TCP; medium < OVER_UDP; medium++)
#define RUN_UNTIL(condition)                                                                       \
  while (!(condition))                                                                             \
  uv_run(loop, UV_RUN_ONCE)

struct end {
  union uv_any_handle as;
  int fd, peer;
  size_t bytes;   /* received so far */
  unsigned calls; /* of the read callback */
  int status;     /* the last error that it reported, UV_EOF included */
};

/* A pipe's first fd reads, unless `writes`. */
void make_pair(enum medium medium, bool writes, int fds[2]);
void open_end(struct end *end, enum medium medium, bool writes);
/* Counts what arrives in `end`. */
void start_counting(struct end *end);
void open_reader(struct end *end, enum medium medium);
/* Closes both ends, and waits for the handle's close callback. */
void close_end(struct end *end);
void close_and_wait(void *handle);

void turn(void);
void send_byte(int fd);
/* Waits up to `timeout_ms` for the events, and returns those that hold. */
int events_of(int fd, short events, int timeout_ms);
/* Reads until EAGAIN or the end, and returns how much. */
size_t drain(int fd);
/* Runs the loop for that long. Returns the time that this thread computed meanwhile. */
uint64_t run_for_ms(unsigned ms);
void listen_on_loopback(uv_tcp_t *server, struct sockaddr_in *address, uv_connection_cb callback);

/* Callbacks. Those that begin with note_ note their own name and the status, as in "write:0". */
void give_buffer(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer);
void give_no_buffer(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer);
void note_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer);
void note_write(uv_write_t *request, int status);
void note_shutdown(uv_shutdown_t *request, int status);
void note_connect(uv_connect_t *request, int status);
void note_connection(uv_stream_t *server, int status);
void note_close(uv_handle_t *handle);
/* These note the handle's `data`, a string. */
void note_timer(uv_timer_t *timer);
void note_idle(uv_idle_t *idle);
void note_prepare(uv_prepare_t *prepare);
void note_check(uv_check_t *check);
void note_async(uv_async_t *async);
/* "events:N", or "poll:STATUS" on an error. */
void note_poll(uv_poll_t *poller, int status, int events);

/* Starts a write of one byte, which no backend can shorten. */
void write_byte(uv_write_t *request, void *stream, uv_write_cb callback);
void start_timer(uv_timer_t *timer, const char *name, uv_timer_cb callback, uint64_t timeout_ms);
void start_check(uv_check_t *check, const char *name, uv_check_cb callback);

#endif
