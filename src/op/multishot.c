/*
 * Multishot operations.
 *
 * A woken one only takes its place among the poll phase's callbacks. Its call is made when that
 * place is reached, so one buffer serves every socket, and a pause or a cancel has no result to put
 * back. `source.value` counts its results in this turn.
 */
#include "state.h"

enum { RECEIVED_BYTES = 64 << 10, ACCEPTS_PER_TURN = 64, ACCEPT_RETRY_NS = 10 * NS_PER_MS };

/* Only now may bytes be received ahead, as the operations before it have had theirs. */
void multishot_wait(gyre_loop *loop, struct fd_ops *ops, const gyre_op *op) {
  if ((op->progress & OP_PAUSED) || source_active(&ops->accept_retry.source))
    return;
  ops->reading.waits_ready = true;
  if (loop->fds.entries[ops->fd].armed & GYRE_EDGE) /* which would hide what is ready already */
    loop->fds.entries[ops->fd].flags |= FD_REARM;
  if (op->request.kind == GYRE_REQUEST_RECV_MULTISHOT)
    read_ahead_begin(loop, ops->fd);
}

void multishot_wake(gyre_loop *loop, gyre_op *op) {
  if (op->progress != OP_MULTISHOT || !gyre_list_empty(&op->source.link))
    return;
  op->source.value = 0;
  gyre_list_append(&loop->ready, &op->source.link);
}

static bool is_last(const gyre_op *op, ssize_t result) {
  return result < 0 || (result == 0 && !op_type_of(&op->request)->makes_fd);
}

/* The result of an operation at the head of its socket's reading queue. */
static ssize_t take_from_socket(gyre_loop *loop, const struct op_type *type, gyre_op *op) {
  struct fd_ops *ops = fd_ops_at(loop, op->request.fd);
  struct op_queue *queue = &ops->reading;
  ssize_t result = type->try_call(loop, &op->request);
  bool is_futile = result == WOULD_BLOCK && op->source.value == 0 && queue->waits_ready;
  if (is_futile)
    result = try_after_shutdown(loop, &op->request);
  bool took_edges = queue->futile_wakes == FUTILE_WAKES_MAX;
  if (result != WOULD_BLOCK)
    queue->futile_wakes = 0;
  else if (is_futile && !took_edges)
    queue->futile_wakes++;
  if (result != WOULD_BLOCK && is_last(op, result))
    queue->waits_ready = false;
  if (!queue->waits_ready || took_edges != (queue->futile_wakes == FUTILE_WAKES_MAX))
    fd_mark_dirty(loop, ops->fd);
  return result;
}

/* Whether it is woken again for what it leaves. */
static bool is_level_triggered(const gyre_loop *loop, const struct op_type *type, int fd) {
  return type->queue == QUEUE_READING && !(loop->fds.entries[fd].armed & GYRE_EDGE);
}

bool multishot_take(gyre_loop *loop, gyre_op *op) {
  const struct op_type *type = op_type_of(&op->request);
  ssize_t result = type->queue == QUEUE_READING ? take_from_socket(loop, type, op)
                                                : type->try_call(loop, &op->request);
  if (result == WOULD_BLOCK)
    return false;
  if (is_last(op, result)) {
    op_finish(loop, op, result);
    gyre_list_remove(&op->source.link);
    return true;
  }
  op->result = result;
  if ((unsigned)++op->source.value < type->results_per_turn)
    gyre_list_prepend(&loop->dispatching, &op->source.link);
  else if (!is_level_triggered(loop, type, op->request.fd))
    multishot_wake(loop, op);
  return true;
}

void *gyre_received(const gyre_op *op) {
  return op->request.buffer;
}

static int set_paused(gyre_loop *loop, gyre_op *op, uint32_t paused) {
  if (!source_active(&op->source))
    return -ENOENT;
  const struct op_type *type = op_type_of(&op->request);
  if (!type->results_per_turn)
    return -EINVAL;
  if ((op->progress & OP_FINISHED) || (op->progress & OP_PAUSED) == paused)
    return 0;
  op->progress ^= OP_PAUSED;
  gyre_list_remove(&op->source.link);
  struct fd_ops *ops = fd_ops_of(loop, op);
  if (type->queue == QUEUE_OTHERS) {
    multishot_wake(loop, op);
  } else if (head_of(&ops->reading) == op) {
    ops->reading.waits_ready = false;
    fd_mark_dirty(loop, ops->fd);
  }
  wake_embedder(loop);
  return 0;
}

int gyre_pause(gyre_loop *loop, gyre_op *op) {
  return set_paused(loop, op, OP_PAUSED);
}

int gyre_resume(gyre_loop *loop, gyre_op *op) {
  return set_paused(loop, op, 0);
}

/* ---- Accepting ---- */

static void retry_accept(gyre_loop *loop, gyre_timer *timer) {
  fd_mark_dirty(loop, GYRE_CONTAINER_OF(timer, struct fd_ops, accept_retry)->fd);
}

/* In a shortage the connection stays in the backlog, and the listener stays ready. */
static ssize_t try_accept_next(gyre_loop *loop, gyre_request *request) {
  ssize_t result = try_accept(loop, request);
  if (result == -EMFILE || result == -ENFILE || result == -ENOMEM || result == -ENOBUFS) {
    struct fd_ops *ops = fd_ops_at(loop, request->fd);
    ops->reading.waits_ready = false;
    op_timer_start(loop, &ops->accept_retry, ACCEPT_RETRY_NS, retry_accept);
    return WOULD_BLOCK;
  }
  return result == -ECONNABORTED || result == -EPROTO ? WOULD_BLOCK : result;
}

const struct op_type accept_multishot_type = {
    "gyre_accept_multishot",
    QUEUE_READING,
    try_accept_next,
    .makes_fd = true,
    .results_per_turn = ACCEPTS_PER_TURN,
    .prepare = prepare_nonblocking,
};

int gyre_accept_multishot(gyre_loop *loop, gyre_op *op, int fd, gyre_op_cb callback) {
  return START(ACCEPT_MULTISHOT, .fd = fd, .flags = SOCK_CLOEXEC | SOCK_NONBLOCK);
}

/* ---- Receiving. fd/read_ahead.c makes the backend's multishot request. ---- */

static int prepare_receive(gyre_loop *loop, const gyre_request *request) {
  int fd = request->fd;
  if (!(fd_classify(loop, fd) & FD_STREAM)) {
    int type;
    fd_forget_file(loop, fd); /* as no operation has used it, it may be closed without a release */
    return getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) ? -errno
                                                                                 : -EPROTOTYPE;
  }
  if (!loop->ops.received && !(loop->ops.received = gyre_realloc(NULL, RECEIVED_BYTES)))
    return -ENOMEM;
  fd_ops_at(loop, fd)->receives_ahead = true;
  return 0;
}

static ssize_t try_receive_next(gyre_loop *loop, gyre_request *request) {
  request->buffer = loop->ops.received;
  return try_recv(loop, request);
}

/* So gyre_try_recv gives -EAGAIN only when a release would drop nothing. */
static void end_receive(gyre_loop *loop, gyre_op *op) {
  const struct fd_ops *ops = fd_ops_at(loop, op->request.fd);
  if (ops && ops->receives_ahead && !head_of(&ops->reading))
    read_ahead_stop(loop, ops->fd);
}

const struct op_type recv_multishot_type = {
    "gyre_recv_multishot",      QUEUE_READING,      try_receive_next, .results_per_turn = 1,
    .prepare = prepare_receive, .end = end_receive,
};

int gyre_recv_multishot(gyre_loop *loop, gyre_op *op, int fd, gyre_op_cb callback) {
  return START(RECV_MULTISHOT, .fd = fd, .length = RECEIVED_BYTES);
}
