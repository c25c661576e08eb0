/* What the files of kv_server offer one another. Only log.c, client.c and main.c use Gyre. */
#ifndef KV_H
#define KV_H

#include "buffer.h"

#include <gyre.h>

/* With valid arguments, an operation fails to start only for lack of memory. */
static inline void must_start(int error) {
  if (error)
    errx(1, "cannot start an operation: %s", strerror(-error));
}

/* ---- protocol.c ---- */

enum { REQUEST_BYTES_MAX = 1 << 20, REQUEST_WORDS_MAX = 1024 };

struct request {
  const char *error; /* a reply that says why it is refused, or NULL */
  size_t count;
  struct slice words[REQUEST_WORDS_MAX];
};

/* Returns the length of the first request, or 0 if that is incomplete or refused. */
size_t parse_request(struct slice input, struct request *request);
void reply_line(struct buffer *replies, const char *line);
void reply_number(struct buffer *replies, char type, size_t number);
void reply_string(struct buffer *replies, struct slice string);

/* ---- store.c ---- */

/* Its `bytes` are NULL for a missing key, and last until the key changes. */
struct slice store_get(struct slice key);
void store_set(struct slice key, struct slice value);
bool store_delete(struct slice key);
void store_free(void);

/* ---- commands.c ---- */

/* Returns whether it changed the store. */
bool execute(const struct request *request, struct buffer *replies);

/* ---- replay.c and log.c ---- */

/* After its first line, a log has a record for each commit: this, then the requests unchanged. */
struct record_header {
  uint64_t length;
  uint32_t requests_crc, header_crc;
};

struct record_header header_of(struct slice requests);
/* Opens, locks and repairs a log, and fills the store from it. Returns its fd, or exits. */
int replay(const char *path, int64_t *size);

void log_open(const char *path);
void log_append(gyre_loop *loop, struct slice request);
/* Calls back once all that was appended so far is on disk, which may be at once. */
struct log_waiter {
  gyre_link link; /* remove it to stop waiting */
  void (*callback)(gyre_loop *loop, struct log_waiter *waiter);
};
void log_wait(gyre_loop *loop, struct log_waiter *waiter);

/* ---- client.c ---- */

extern uint64_t idle_limit_ns;

void client_start(gyre_loop *loop, int fd);
/* Each gets the replies to the requests that were executed, and is then closed. */
void clients_stop(gyre_loop *loop);

#endif
