/*
 * Relays: operations between two fds.
 *
 * The operation itself is only listed with one of them. Two parts stand for it in the lists of
 * both, so it keeps its order on each, and the release of either finds it. A part has the kind of
 * its operation and never calls back. While it has OP_PAUSED it holds up its queue, unwatched.
 */
#include "relay.h"

#include <signal.h>

/* In `request.flags`: the call's two fds have changed places. */
enum { SWAPPED = 1 };

static struct relay *take_relay(gyre_loop *loop) {
  struct relay *relay = loop->ops.relays.spare;
  if (!relay)
    return gyre_realloc(NULL, sizeof *relay);
  loop->ops.relays.spare = relay->next_spare;
  return relay;
}

static void spare_relay(gyre_loop *loop, struct relay *relay) {
  relay->next_spare = loop->ops.relays.spare;
  loop->ops.relays.spare = relay;
}

static void init_relay(struct relay *relay, gyre_op *op, int kind) {
  *relay = (struct relay){.op = op};
  gyre_op *const parts[] = {&relay->input, &relay->output, &relay->worker_output};
  for (size_t i = 0; i < COUNT_OF(parts); i++) {
    parts[i]->source.flags = SOURCE_ACTIVE;
    parts[i]->request = (gyre_request){.kind = kind, .buffer = relay};
    parts[i]->deadline_ns = UINT64_MAX;
    gyre_list_init(&parts[i]->fd_link);
  }
}

/* A chain supplies only `request.fd`, so that is whichever of the two is GYRE_PREVIOUS_FD. */
int relay_start(gyre_loop *loop, gyre_op *op, gyre_request request, gyre_op_cb callback) {
  if (request.second_fd == GYRE_PREVIOUS_FD) {
    request.second_fd = request.fd;
    request.fd = GYRE_PREVIOUS_FD;
    request.flags = SWAPPED;
  }
  int error = 0;
  struct fd_ops *second = NULL;
  if (request.second_fd != GYRE_PREVIOUS_FD &&
      (!(second = fd_ops_open(loop, request.second_fd, &error)) || second->closer))
    return op_refuse(op, second ? -EBADF : error);
  struct relay *relay = request.buffer = take_relay(loop);
  if (!relay)
    return op_refuse(op, -ENOMEM);
  init_relay(relay, op, request.kind);
  if ((error = op_start(loop, op, &request, callback))) {
    spare_relay(loop, relay);
  } else if (second && (op->progress & OP_WAITING)) {
    relay->input.request.fd = request.second_fd;
    gyre_list_append(&second->others, &relay->input.fd_link);
  }
  return error;
}

struct relay *relay_bind(const gyre_request *request) {
  struct relay *relay = request->buffer;
  int other_fd = request->second_fd == GYRE_PREVIOUS_FD ? request->fd : request->second_fd;
  bool is_input = (request->kind == GYRE_REQUEST_SPLICE) != (request->flags == SWAPPED);
  gyre_list_remove(&relay->input.fd_link);
  relay->input.request.fd = is_input ? request->fd : other_fd;
  relay->output.request.fd = is_input ? other_fd : request->fd;
  return relay;
}

int relay_check_fd(gyre_loop *loop, int fd, bool allows_pipe) {
  if (fd_classify(loop, fd) & FD_STREAM)
    return 0;
  mode_t type = file_type(fd);
  if (type == S_IFIFO && allows_pipe)
    return 0;
  return type == S_IFSOCK ? -EPROTOTYPE : fcntl(fd, F_GETFD) < 0 ? -EBADF : -ENOTSOCK;
}

/* ---- The parts ---- */

void relay_enqueue(gyre_loop *loop, struct op_queue *queue, gyre_op *part) {
  gyre_list_append(&queue->ops, &part->fd_link);
  fd_mark_dirty(loop, part->request.fd);
}

/* The flush may have passed its fd. */
void relay_resume(gyre_loop *loop, gyre_op *part) {
  part->progress &= ~(uint32_t)OP_PAUSED;
  fd_mark_dirty(loop, part->request.fd);
  loop->backend.redo_wait = true;
}

static void leave_queue(gyre_loop *loop, struct op_queue *queue, gyre_op *part) {
  bool was_head = head_of(queue) == part;
  gyre_list_remove(&part->fd_link);
  if (was_head && (queue->waits_ready || head_of(queue))) {
    queue->waits_ready = false;
    fd_mark_dirty(loop, part->request.fd);
  }
}

void relay_finish(gyre_loop *loop, struct relay *relay, ssize_t result, ssize_t cut) {
  struct fd_ops *from = fd_ops_at(loop, input_fd(relay));
  struct fd_ops *to = fd_ops_at(loop, output_fd(relay));
  leave_queue(loop, &from->reading, &relay->input);
  leave_queue(loop, &to->writing, &relay->output);
  op_finish(loop, relay->op, result);
  if (cut)
    sends_cut(loop, to, relay->op, cut);
  file_resume_close(loop, from);
}

ssize_t relay_try(gyre_loop *loop, gyre_op *part, bool just_woken) {
  return part->request.kind == GYRE_REQUEST_SPLICE ? splice_try(loop, part, just_woken)
                                                   : sendfile_try(loop, relay_of(part));
}

void relay_abort(gyre_loop *loop, const gyre_op *part, ssize_t error) {
  (part->request.kind == GYRE_REQUEST_SPLICE ? splice_abort : sendfile_abort)(loop, relay_of(part),
                                                                              error);
}

void relay_cancel(gyre_loop *loop, gyre_op *op) {
  if (op == relay_of(op)->op)
    relay_abort(loop, op, -ECANCELED);
  else
    gyre_cancel(loop, relay_of(op)->op);
}

void relay_end(gyre_loop *loop, gyre_op *op) {
  struct relay *relay = relay_of(op);
  struct fd_ops *to = fd_ops_at(loop, output_fd(relay));
  if (to && to->cut_send == op)
    to->cut_send = NULL;
  gyre_list_remove(&relay->input.fd_link); /* if it never began */
  spare_relay(loop, relay);
}

/* ---- The loop's life ---- */

/* What is on its way is the parent's to deliver, or it would be doubled. */
static void cancel_if_begun(gyre_loop *loop, struct fd_ops *ops) {
  gyre_op *head = head_of(&ops->writing);
  struct relay *relay = head && op_is_relay(head) ? relay_of(head) : NULL;
  if (!relay || !(relay->conduit.taken || relay->sent || relay->is_pooled))
    return;
  bool may_have_sent = relay->is_pooled;
  if (relay->is_pooled) {
    relay->op->job.source.state = 0;
    loop->thread.pooled--;
    sendfile_leave_pool(loop, relay);
  }
  relay_abort(loop, head, -ECANCELED);
  if (may_have_sent)
    sends_cut(loop, ops, relay->op, -ECANCELED);
}

void relays_leave_parent(gyre_loop *loop) {
  fd_ops_each(loop, cancel_if_begun);
  conduits_free(loop);
}

void relays_free(gyre_loop *loop) {
  conduits_free(loop);
  while (loop->ops.relays.spare)
    gyre_free(take_relay(loop));
}

/* ---- SIGPIPE ---- */

static sigset_t only_sigpipe(void) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGPIPE);
  return set;
}

struct sigpipe_guard sigpipe_block(void) {
  const sigset_t blocked = only_sigpipe();
  sigset_t set;
  pthread_sigmask(SIG_BLOCK, &blocked, &set);
  bool was_blocked = sigismember(&set, SIGPIPE) == 1;
  return (struct sigpipe_guard){was_blocked, was_blocked && sigpending(&set) == 0 &&
                                                 sigismember(&set, SIGPIPE) == 1};
}

void sigpipe_restore(struct sigpipe_guard guard, bool may_be_raised) {
  const sigset_t blocked = only_sigpipe();
  if (may_be_raised && !guard.was_pending)
    TEMP_FAILURE_RETRY(sigtimedwait(&blocked, NULL, &(struct timespec){0}));
  if (!guard.was_blocked)
    pthread_sigmask(SIG_UNBLOCK, &blocked, NULL);
}
