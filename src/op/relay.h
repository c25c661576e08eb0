/* What relay.c, splice.c and sendfile.c share. */
#ifndef GYRE_RELAY_H
#define GYRE_RELAY_H

#include "state.h"

/* Holds what a splice has taken and not yet delivered: a pipe, or else memory. */
struct conduit {
  int pipe[2];
  char *bytes;
  size_t taken; /* 0 unless it is in use */
};

/* The state of an operation between two fds, from its start to its callback. Its `request.buffer`
 * points here, and so does that of each part. */
struct relay {
  gyre_op *op;
  gyre_op input, output; /* the parts: its places with each fd */
  size_t sent;
  struct relay *next_spare;

  struct conduit conduit;

  gyre_op worker_output; /* lists a worker's use of the socket with that one's file operations */
  size_t job_length;
  ssize_t job_result; /* of the worker's last call */
  size_t job_sent;
  bool is_pooled;
};

static inline struct relay *relay_of(const gyre_op *op) {
  return op->request.buffer;
}

static inline int input_fd(const struct relay *relay) {
  return relay->input.request.fd;
}

static inline int output_fd(const struct relay *relay) {
  return relay->output.request.fd;
}

/* relay.c. `request` has the first of the call's fds as `fd`, and the other as `second_fd`. */
int relay_start(gyre_loop *loop, gyre_op *op, gyre_request request, gyre_op_cb callback);
/* Tells the parts their fds, which a chain may have supplied just now. */
struct relay *relay_bind(const gyre_request *request);
/* 0 for a stream socket, and for a pipe if that is allowed. */
int relay_check_fd(gyre_loop *loop, int fd, bool allows_pipe);
void relay_enqueue(gyre_loop *loop, struct op_queue *queue, gyre_op *part);
/* Lets a part at the head of its queue be tried again. */
void relay_resume(gyre_loop *loop, gyre_op *part);
/* With a `cut` other than 0, the sends behind it end with that error. */
void relay_finish(gyre_loop *loop, struct relay *relay, ssize_t result, ssize_t cut);
/* The `cancel` and `end` of both kinds. */
void relay_cancel(gyre_loop *loop, gyre_op *op);
void relay_end(gyre_loop *loop, gyre_op *op);

/* splice(2) and sendfile(2) have no MSG_NOSIGNAL. So SIGPIPE is blocked around them. */
struct sigpipe_guard {
  bool was_blocked, was_pending;
};
struct sigpipe_guard sigpipe_block(void);
void sigpipe_restore(struct sigpipe_guard guard, bool may_be_raised);

/* splice.c */
ssize_t splice_try(gyre_loop *loop, gyre_op *part, bool just_woken);
void splice_abort(gyre_loop *loop, struct relay *relay, ssize_t error);
void conduits_free(gyre_loop *loop);

/* sendfile.c */
ssize_t sendfile_try(gyre_loop *loop, struct relay *relay);
void sendfile_abort(gyre_loop *loop, struct relay *relay, ssize_t error);
void sendfile_leave_pool(gyre_loop *loop, struct relay *relay);

#endif
