/* The HTTP/1.1 load of `gyre compare --http`. A function that returns `char *` gives NULL, or an
 * allocated text that says what went wrong. */
#ifndef GYRE_CLI_HTTP_H
#define GYRE_CLI_HTTP_H

#include "../../../benchmarks/common/histogram.h"
#include "group.h"

/* ---- http_target.c: which address and path get the requests ---- */

struct http_target {
  char *host;             /* as the URL has it, or NULL */
  char *path;             /* with its query, percent-encoded */
  struct endpoint wanted; /* family 0 is any loopback address, and port 0 any port */
};

/* Takes a URL or a path. It refuses any host but a loopback address or "localhost". */
char *http_parse_target(const char *text, struct http_target *target);
void http_free_target(struct http_target *target);
/* Chooses a loopback address among those that the server listens on. */
char *http_choose_endpoint(const struct http_target *target, const struct listeners *listeners,
                           struct endpoint *chosen);
/* The bytes of the request, allocated. */
char *http_format_request(const struct http_target *target, const struct endpoint *endpoint);

/* ---- http_reply.c: finds the end of a reply, as RFC 9112 defines it ---- */

enum { HTTP_LINE_SIZE = 256 };

/* Zeroed, it awaits a reply. */
struct http_reply {
  enum {
    HTTP_STATUS,
    HTTP_HEADER,
    HTTP_BODY,
    HTTP_BODY_UNTIL_CLOSE,
    HTTP_CHUNK_SIZE,
    HTTP_CHUNK,
    HTTP_CHUNK_END,
    HTTP_TRAILER,
    HTTP_COMPLETE,
  } awaits;
  bool has_begun, has_length, has_encoding, is_chunked;
  bool closes; /* the connection cannot take another request */
  unsigned status;
  uint64_t bytes_left; /* of the body or the chunk */
  size_t line_length;
  char line[HTTP_LINE_SIZE]; /* the start of the current line, which is all that matters */
};

/* A status of 400 or more is a fault, and so is a byte past the end. */
char *http_read_reply(struct http_reply *reply, const char *bytes, size_t size);

/* ---- http_load.c: the client ---- */

struct http_plan {
  unsigned connections;
  unsigned rate;  /* requests a second over all connections, or 0 for a closed loop */
  double limit_s; /* on one reply */
};

struct http_tally {
  uint64_t replies, wall_ns;
  uint64_t unsent;  /* requests that were due, but that no connection became free for */
  uint64_t retries; /* requests that were sent again, as a kept connection closed */
  struct histogram latencies;
};

/* It takes `request`, and connects only once it has something to send. */
struct http_client *http_open(const struct endpoint *endpoint, char *request,
                              struct http_plan plan);
/* Sends requests for this long, and waits for their replies. The connections stay open. */
char *http_run(struct http_client *client, double seconds, struct http_tally *tally);
void http_close(struct http_client *client);

#endif
