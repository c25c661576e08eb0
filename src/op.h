/*
 * Operations inside the core.
 *
 * An fd's channel lists its operations. Those on sockets queue in two lanes, and only a lane's head
 * is with the backend, so order holds whatever the backend does. File operations run side by side,
 * except the reads, and the writes, of a pipe or the like, which stand in two lines.
 */
#ifndef GYRE_OP_H
#define GYRE_OP_H

#include "core.h"

#include <limits.h>

/* An attempt's result, where -EAGAIN could be the final answer. */
#define WOULD_BLOCK ((ssize_t)INT_MIN)

/* In gyre_op.progress. */
enum {
  OP_FINISHED = 1,  /* on the ready queue */
  OP_CANCELLED = 2, /* cancelled while the backend had it */
  OP_CONNECTING = 4,
  OP_DECLINED = 8, /* not to be offered to the backend again */
  OP_FLYING = 16,  /* with the backend */
  OP_POOLED = 32,  /* with the pool */
  OP_GATED = 64,   /* a read or write of a pipe or terminal that waits for readiness first */
};

struct lane {
  gyre_link ops;
  gyre_op *flying;    /* the head, or the channel's batch */
  bool parked;        /* waiting for readiness */
  bool has_received;  /* its last call was a receive that got bytes */
  uint8_t vain_wakes; /* in a row, after which its call would still have blocked */
};

struct line {
  gyre_op *first;   /* under way */
  gyre_link behind; /* through their `source.link` */
};

struct channel {
  int fd;
  struct lane reading, writing;
  gyre_link polls; /* operations that wait for events, in no order */
  gyre_link files; /* file operations */
  struct line file_reads, file_writes;
  gyre_op *closer; /* waits for `files` to empty */
  /* The sends that are leaving together. */
  gyre_op batch;
  size_t batch_ops;
  struct msghdr message;
  struct iovec *pieces;
  size_t piece_capacity;
};

static inline gyre_op *op_of_fd_link(gyre_link *link) {
  return GYRE_CONTAINER_OF(link, gyre_op, fd_link);
}

/* NULL for a path with no directory fd. */
static inline struct channel *channel_of(const gyre_loop *loop, const gyre_op *op) {
  return op->request.fd >= 0 ? loop->slots[op->request.fd].channel : NULL;
}

static inline bool op_is_file(const gyre_op *op) {
  return op->request.kind >= GYRE_REQUEST_CLOSE && op->request.kind <= GYRE_REQUEST_STATX;
}

/* op.c */
void op_finish(gyre_loop *loop, gyre_op *op, ssize_t result);
void op_dispatch(gyre_loop *loop, gyre_op *op);
bool op_offer(gyre_loop *loop, gyre_op *op);
void op_complete_request(gyre_host *host, gyre_request *request, ssize_t result);

/* channel.c */
struct channel *channel_open(gyre_loop *loop, int fd, int *error);
void channel_free(struct channel *channel);
void channel_add(gyre_loop *loop, struct channel *channel, gyre_op *op);
void channel_flush(gyre_loop *loop, struct channel *channel);
uint32_t channel_interest(gyre_loop *loop, const struct channel *channel);
void channel_report(gyre_loop *loop, struct channel *channel, int events);
void channel_complete(gyre_loop *loop, gyre_op *op, ssize_t result);
void channel_cancel(gyre_loop *loop, gyre_op *op);
int channel_release(gyre_loop *loop, struct channel *channel);
void channel_recall(gyre_loop *loop, const struct channel *channel);
void channel_forget_backend(gyre_loop *loop, struct channel *channel);

/* batch.c */
gyre_op *batch_gather(gyre_loop *loop, struct channel *channel);
bool batch_includes(const struct channel *channel, const gyre_op *op);
void batch_settle(gyre_loop *loop, struct channel *channel, ssize_t result);

/* attempt.c */
ssize_t attempt_socket_op(gyre_loop *loop, gyre_op *op);
size_t limit_pieces(gyre_loop *loop, int fd, struct iovec *pieces, size_t count);

/* gate.c */
bool needs_gate(const gyre_request *request, mode_t type);
/* The result of a call that would not wait although its fd is not ready, or else -EAGAIN. */
ssize_t try_before_gate(const gyre_request *request, mode_t type);

/* file.c */
void file_add(gyre_loop *loop, struct channel *channel, gyre_op *op);
void files_flush(gyre_loop *loop);
void file_to_pool(gyre_loop *loop, gyre_op *op);
void file_complete(gyre_loop *loop, gyre_op *op, ssize_t result);
void file_finish(gyre_loop *loop, gyre_op *op, ssize_t result);
void file_cancel(gyre_loop *loop, gyre_op *op);
void files_forget_backend(gyre_loop *loop);
void files_forget_pool(gyre_loop *loop);

#endif
