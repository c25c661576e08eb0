/*
 * TCP streams for the tests of the setting `fast`, which real libuv ignores.
 *
 * Each direction carries a pattern that tells a byte's position, and every byte is checked.
 */
#ifndef GYRE_TESTS_UV_BUSY_H
#define GYRE_TESTS_UV_BUSY_H

#include "ends.h"

enum { SMALL = 10, LARGE = 60000 };

struct connection {
  union uv_any_handle as;
  int fd; /* the stream's, learnt without letting it escape */
  int peer;
  size_t fed, received;      /* towards the stream */
  size_t written, collected; /* towards the peer */
  size_t buffer_size;        /* of its reads, unless 0 */
  int status;                /* the error that ended its reads, UV_EOF included */
  int peer_status;           /* the same for the peer */
  void (*after_read)(struct connection *connection);
};

/* Replaces the fixture's loop. */
void use_settings(const char *settings);
/* Up to LARGE bytes of the pattern. */
char *pattern_at(size_t position);

void open_connection(struct connection *connection);
/* Closes both ends. */
void close_connection(struct connection *connection);
void reset_peer(struct connection *connection);

void start_reading(struct connection *connection);
void stop_reading(struct connection *connection);
/* The peer sends, and the stream's socket has it on return. */
void feed(struct connection *connection, size_t size);
void receive_what_was_fed(struct connection *connection);
/* Enough small reads, on a stream that is reading, to move it over. */
void make_busy(struct connection *connection);
void open_busy_reader(struct connection *connection);
size_t unread_in_kernel(const struct connection *connection);
/* Reads all that is outstanding from the socket itself. */
void receive_from_fd(struct connection *connection);

/* uv_try_write, until all has been taken. */
void write_now(struct connection *connection, size_t size);
/* Enough small writes that, inside a callback, the last ones are held back. */
void write_burst(struct connection *connection);
/* The peer reads what it has. */
void collect(struct connection *connection);
/* Waits, without running the loop, until the peer has just what was written. */
void collect_all(struct connection *connection);
/* The same, and the end of the stream must follow. */
void collect_to_end(struct connection *connection);

/* Runs one turn, which calls `body` before its poll phase. */
void in_callback(void (*body)(void));
void on_another_thread(void (*body)(void));

#endif
