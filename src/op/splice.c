/*
 * gyre_splice: non-blocking splice(2) on readiness, on every backend. A ring would give each
 * IORING_OP_SPLICE to a kernel worker.
 *
 * Bytes are taken only once the operation is first on both fds. They pass through a pipe that the
 * loop lends until they have left. Where that cannot be, they are copied through memory.
 */
#include "relay.h"

#include <string.h>

enum { COPY_BYTES = 64 << 10 };

/* ---- Conduits ---- */

static void close_pipe(const int pipe[2]) {
  close(pipe[0]);
  close(pipe[1]);
}

static bool borrow_pipe(struct relay_state *state, struct conduit *conduit) {
  if (state->pipe_count == 0)
    return pipe2(conduit->pipe, O_CLOEXEC | O_NONBLOCK) == 0;
  state->pipe_count--;
  memcpy(conduit->pipe, state->pipes[state->pipe_count], sizeof conduit->pipe);
  return true;
}

static bool borrow_memory(struct relay_state *state, struct conduit *conduit) {
  conduit->bytes = state->bytes ? state->bytes : gyre_realloc(NULL, COPY_BYTES);
  state->bytes = NULL;
  return conduit->bytes != NULL;
}

static void give_back(struct relay_state *state, struct conduit *conduit, bool is_empty) {
  if (conduit->bytes) {
    gyre_free(state->bytes);
    state->bytes = conduit->bytes;
  } else if (is_empty && state->pipe_count < COUNT_OF(state->pipes)) {
    memcpy(state->pipes[state->pipe_count++], conduit->pipe, sizeof conduit->pipe);
  } else {
    close_pipe(conduit->pipe);
  }
  *conduit = (struct conduit){0};
}

void conduits_free(gyre_loop *loop) {
  struct relay_state *state = &loop->ops.relays;
  while (state->pipe_count > 0)
    close_pipe(state->pipes[--state->pipe_count]);
  gyre_free(state->bytes);
  state->bytes = NULL;
}

/* ---- Taking ---- */

static ssize_t splice_now(gyre_loop *loop, int from_fd, int to_fd, size_t length) {
  loop->counters.io_calls++;
  return RETRY_SYSCALL(splice(from_fd, NULL, to_fd, NULL, length, SPLICE_F_NONBLOCK));
}

static ssize_t keep(gyre_loop *loop, struct conduit *conduit, ssize_t result) {
  if (result > 0)
    conduit->taken = (size_t)result;
  else
    give_back(&loop->ops.relays, conduit, true);
  return result;
}

static ssize_t take_into_pipe(gyre_loop *loop, int fd, struct conduit *conduit, size_t length) {
  if (!borrow_pipe(&loop->ops.relays, conduit))
    return -EOPNOTSUPP;
  length = transfer_limit(loop, fd, length < INT32_MAX ? length : INT32_MAX, GYRE_IN);
  count_socket_call(loop, RECV_INLINE);
  return keep(loop, conduit, splice_now(loop, fd, conduit->pipe[1], length));
}

static ssize_t take_into_memory(gyre_loop *loop, int fd, struct conduit *conduit, size_t length) {
  if (!borrow_memory(&loop->ops.relays, conduit))
    return -ENOMEM;
  length = length < COPY_BYTES ? length : COPY_BYTES;
  return keep(loop, conduit, gyre_try_recv(loop, fd, conduit->bytes, length, GYRE_ANY_FD));
}

static bool is_read_ahead(const gyre_loop *loop, int fd) {
  const struct socket_buffer *socket =
      fd_has_flags(loop, fd, FD_HAS_BUFFER) ? loop->sockets.buffers[fd] : NULL;
  return socket && (socket->filled > 0 || socket->is_receiving || socket->error);
}

/* splice(2) never passes TCP's urgent mark. There it finds nothing in a readable socket, or an end
 * that is none. A read does pass it. */
static bool needs_read(ssize_t result, bool just_woken) {
  return result == 0 || (result == -EAGAIN && just_woken) || result == -EOPNOTSUPP ||
         result == -EINVAL || result == -ENOSYS || result == -EPERM;
}

static ssize_t take(gyre_loop *loop, struct relay *relay, bool just_woken) {
  int fd = input_fd(relay);
  size_t length = relay->op->request.length;
  ssize_t result =
      is_read_ahead(loop, fd) ? -EOPNOTSUPP : take_into_pipe(loop, fd, &relay->conduit, length);
  return needs_read(result, just_woken) ? take_into_memory(loop, fd, &relay->conduit, length)
                                        : result;
}

/* ---- Delivering ---- */

static ssize_t deliver_some(gyre_loop *loop, const struct relay *relay) {
  const struct conduit *conduit = &relay->conduit;
  int fd = output_fd(relay);
  int error = is_simulated(loop) ? simulated_send_error(loop, fd, false) : 0;
  if (error)
    return error;
  size_t length = transfer_limit(loop, fd, conduit->taken - relay->sent, GYRE_OUT);
  count_socket_call(loop, SEND_INLINE);
  loop->counters.io_calls += conduit->bytes != NULL;
  ssize_t result = conduit->bytes ? RETRY_SYSCALL(write(fd, conduit->bytes + relay->sent, length))
                                  : splice_now(loop, conduit->pipe[0], fd, length);
  if (is_simulated(loop))
    simulated_count_sent(loop, fd, result);
  return result;
}

/* False if bytes are left. */
static bool deliver(gyre_loop *loop, struct relay *relay) {
  const struct sigpipe_guard guard = sigpipe_block();
  ssize_t result;
  while ((result = deliver_some(loop, relay)) > 0 &&
         (relay->sent += (size_t)result) < relay->conduit.taken)
    continue;
  sigpipe_restore(guard, result <= 0 && result != -EAGAIN);
  if (result == -EAGAIN)
    return false;
  if (result > 0) {
    give_back(&loop->ops.relays, &relay->conduit, true);
    relay_finish(loop, relay, (ssize_t)relay->sent, 0);
  } else {
    splice_abort(loop, relay, result < 0 ? result : -EIO);
  }
  return true;
}

/* ---- The operation ---- */

static ssize_t try_output(gyre_loop *loop, struct relay *relay) {
  if (relay->conduit.taken > 0)
    return deliver(loop, relay) ? 0 : WOULD_BLOCK;
  relay->output.progress |= OP_PAUSED;
  if (relay->input.progress & OP_PAUSED)
    relay_resume(loop, &relay->input);
  return 0;
}

static ssize_t try_input(gyre_loop *loop, struct relay *relay, bool just_woken) {
  struct fd_ops *to = fd_ops_at(loop, output_fd(relay));
  if (!queue_may_write(loop, to, &relay->output)) {
    relay->input.progress |= OP_PAUSED;
    if (relay->output.progress & OP_PAUSED) /* bytes have been held back since it was first */
      relay_resume(loop, &relay->output);
    return 0;
  }
  ssize_t result = take(loop, relay, just_woken);
  if (result == -EAGAIN)
    return WOULD_BLOCK;
  if (result <= 0) {
    relay_finish(loop, relay, result, 0);
  } else if (!deliver(loop, relay)) {
    relay->input.progress |= OP_PAUSED;
    to->writing.waits_ready = true;
    relay_resume(loop, &relay->output);
  }
  return result;
}

ssize_t splice_try(gyre_loop *loop, gyre_op *part, bool just_woken) {
  struct relay *relay = relay_of(part);
  return part == &relay->input ? try_input(loop, relay, just_woken) : try_output(loop, relay);
}

/* A count would pass for success, and -ECANCELED says that nothing was lost. */
void splice_abort(gyre_loop *loop, struct relay *relay, ssize_t error) {
  bool loses_bytes = relay->conduit.taken > 0;
  if (loses_bytes) {
    give_back(&loop->ops.relays, &relay->conduit, false);
    error = error == -ECANCELED ? -ECONNABORTED : error;
  }
  relay_finish(loop, relay, error, loses_bytes ? error : 0);
}

static int prepare_splice(gyre_loop *loop, const gyre_request *request) {
  const struct relay *relay = relay_bind(request);
  int from_fd = input_fd(relay), to_fd = output_fd(relay), error;
  if ((error = check_not_read_ahead(loop, from_fd)) ||
      (error = relay_check_fd(loop, from_fd, true)) ||
      (error = relay_check_fd(loop, to_fd, true)) || (error = make_nonblocking(loop, from_fd)) ||
      (error = make_nonblocking(loop, to_fd))) {
    fd_forget_file(loop, from_fd); /* they may be closed without a release */
    fd_forget_file(loop, to_fd);
  }
  return error;
}

static void begin_splice(gyre_loop *loop, gyre_op *op) {
  struct relay *relay = relay_of(op);
  struct fd_ops *to = fd_ops_at(loop, output_fd(relay));
  if (to->cut_send) {
    op_finish(loop, op, cut_error(to));
    return;
  }
  relay_enqueue(loop, &to->writing, &relay->output);
  relay_enqueue(loop, &fd_ops_at(loop, input_fd(relay))->reading, &relay->input);
}

const struct op_type splice_type = {
    "gyre_splice",         QUEUE_OTHERS,           .prepare = prepare_splice,
    .begin = begin_splice, .cancel = relay_cancel, .end = relay_end,
};

int gyre_splice(gyre_loop *loop, gyre_op *op, int from_fd, int to_fd, size_t length,
                gyre_op_cb callback) {
  if (length == 0) /* its result would stand for the end of the input */
    return op_refuse(op, -EINVAL);
  const gyre_request request = {GYRE_REQUEST_SPLICE, from_fd, .second_fd = to_fd, .length = length};
  return relay_start(loop, op, request, callback);
}
