/* An fd's operations. What the backend declines is tried at once, and parked if it would block. */
#include "op.h"

#include <sys/stat.h>

struct channel *channel_open(gyre_loop *loop, int fd, int *error) {
  if ((*error = slot_reserve(loop, fd)))
    return NULL;
  struct channel *channel = loop->slots[fd].channel;
  if (channel)
    return channel;
  if (!(channel = allocate_zeroed(sizeof *channel))) {
    *error = -ENOMEM;
    return NULL;
  }
  channel->fd = fd;
  gyre_list_init(&channel->reading.ops);
  gyre_list_init(&channel->writing.ops);
  gyre_list_init(&channel->polls);
  gyre_list_init(&channel->files);
  gyre_list_init(&channel->file_reads.behind);
  gyre_list_init(&channel->file_writes.behind);
  return loop->slots[fd].channel = channel;
}

void channel_free(struct channel *channel) {
  if (channel)
    gyre_free(channel->pieces);
  gyre_free(channel);
}

/* A poll is in no lane, and neither is a file operation that waits for readiness. */
static bool is_in_lane(const gyre_op *op) {
  return op->request.kind != GYRE_REQUEST_POLL && !op_is_file(op);
}

static struct lane *lane_of(struct channel *channel, const gyre_op *op) {
  switch (op->request.kind) {
  case GYRE_REQUEST_CONNECT:
  case GYRE_REQUEST_SEND:
  case GYRE_REQUEST_SENDMSG:
  case GYRE_REQUEST_SHUTDOWN:
    return &channel->writing;
  default:
    return &channel->reading;
  }
}

static gyre_op *head_of(const struct lane *lane) {
  return gyre_list_empty(&lane->ops) ? NULL : op_of_fd_link(lane->ops.next);
}

void channel_add(gyre_loop *loop, struct channel *channel, gyre_op *op) {
  gyre_list_append(is_in_lane(op) ? &lane_of(channel, op)->ops : &channel->polls, &op->fd_link);
  if (!is_in_lane(op)) /* an edge-triggered watcher of the fd must not hide what is ready already */
    loop->slots[channel->fd].flags |= SLOT_AFRESH;
  slot_mark(loop, channel->fd);
}

enum { VAIN_WAKES_MAX = 16 };

static void settle(gyre_loop *loop, struct channel *channel, gyre_op *op, ssize_t result) {
  lane_of(channel, op)->has_received = op->request.kind == GYRE_REQUEST_RECV && result > 0;
  if (op == &channel->batch)
    batch_settle(loop, channel, result);
  else
    op_finish(loop, op, result);
}

static bool may_offer(gyre_loop *loop, const struct channel *channel, const struct lane *lane) {
  if (!loop->backend->type->submit || loop->side_only)
    return false;
  if (head_of(lane)->request.kind == GYRE_REQUEST_CONNECT)
    return !channel->reading.flying;
  /* Such a socket uses up the bytes before it finds its receiver full, so a ring's second try
   * would send an empty message. */
  if (lane == &channel->writing)
    return (slot_classify(loop, channel->fd) & (SLOT_LOCAL | SLOT_STREAM)) != SLOT_LOCAL;
  return !slot_must_stay_unpinned(loop, channel->fd, SLOT_HOLDS_PORT);
}

/* A read that follows a finished read would mostly find nothing, and the wait tells us anyway. */
static bool still_watched(const gyre_loop *loop, const struct channel *channel, const gyre_op *op) {
  return op->request.kind == GYRE_REQUEST_RECV && op->request.flags == 0 &&
         channel->reading.has_received &&
         (loop->slots[channel->fd].armed & (GYRE_IN | GYRE_EDGE)) == GYRE_IN;
}

/* A read during a connect would find the socket unconnected, or take the connect's error. */
static bool awaits_connect(const struct channel *channel, const struct lane *lane) {
  const gyre_op *writer = lane == &channel->reading ? head_of(&channel->writing) : NULL;
  return writer && writer->request.kind == GYRE_REQUEST_CONNECT;
}

static void advance(gyre_loop *loop, struct channel *channel, struct lane *lane, bool is_ready) {
  if (awaits_connect(channel, lane))
    return;
  bool just_woken = is_ready;
  for (gyre_op *op; !lane->flying && !lane->parked && (op = head_of(lane));) {
    if (op->request.kind == GYRE_REQUEST_SEND && !(op = batch_gather(loop, channel)))
      continue;
    if (!is_ready && may_offer(loop, channel, lane)) {
      lane->flying = op;
      if (op_offer(loop, op))
        continue;
      lane->flying = NULL;
    }
    ssize_t result =
        !is_ready && still_watched(loop, channel, op) ? WOULD_BLOCK : attempt_socket_op(loop, op);
    if (!just_woken || result != WOULD_BLOCK)
      lane->vain_wakes = 0;
    else if (lane->vain_wakes < VAIN_WAKES_MAX)
      lane->vain_wakes++;
    just_woken = false;
    if (result == WOULD_BLOCK)
      lane->parked = true;
    else
      settle(loop, channel, op, result);
  }
}

void channel_flush(gyre_loop *loop, struct channel *channel) {
  /* A backend may complete one lane's request while it takes the other's. */
  do {
    advance(loop, channel, &channel->writing, false);
    advance(loop, channel, &channel->reading, false);
  } while (!channel->writing.flying && !channel->writing.parked && head_of(&channel->writing));
}

static uint32_t events_awaited(const gyre_op *op) {
  if (op->request.kind == GYRE_REQUEST_POLL)
    return (uint32_t)op->request.flags | GYRE_ERR | GYRE_HUP;
  return (op->request.kind == GYRE_REQUEST_READ ? GYRE_IN : GYRE_OUT) | GYRE_ERR | GYRE_HUP;
}

/* Readiness that does not help, such as an unread error queue, may last. Then only edges count. */
static uint32_t lane_interest(const struct lane *lane, uint32_t awaited) {
  return lane->parked ? awaited | (lane->vain_wakes == VAIN_WAKES_MAX ? GYRE_EDGE : 0) : 0;
}

uint32_t channel_interest(gyre_loop *loop, const struct channel *channel) {
  uint32_t events =
      lane_interest(&channel->reading, GYRE_IN) | lane_interest(&channel->writing, GYRE_OUT);
  if (events && gyre_list_empty(&channel->polls))
    events |= GYRE_HINT;
  GYRE_LIST_EACH (link, &channel->polls)
    events |= events_awaited(op_of_fd_link(link));
  if (events && slot_must_stay_unpinned(loop, channel->fd, SLOT_HOLDS_PORT))
    events |= GYRE_UNPINNED;
  return events;
}

static void wake_lane(gyre_loop *loop, struct channel *channel, struct lane *lane, int events,
                      int awaited) {
  if (!lane->parked || (events >= 0 && !(events & (awaited | GYRE_ERR | GYRE_HUP))))
    return;
  lane->parked = false;
  if (events < 0)
    op_finish(loop, head_of(lane), events);
  else
    advance(loop, channel, lane, true);
  slot_mark(loop, channel->fd);
}

void channel_report(gyre_loop *loop, struct channel *channel, int events) {
  wake_lane(loop, channel, &channel->writing, events, GYRE_OUT);
  wake_lane(loop, channel, &channel->reading, events, GYRE_IN);
  GYRE_LIST_EACH (link, &channel->polls) {
    gyre_op *op = op_of_fd_link(link);
    int result = events < 0 ? events : events & (int)events_awaited(op);
    if (result == 0)
      continue;
    slot_mark(loop, channel->fd);
    if (op->progress & OP_GATED) {
      gyre_list_remove(link);
      gyre_list_append(&channel->files, link);
      file_to_pool(loop, op);
    } else {
      op_finish(loop, op, result);
    }
  }
}

void channel_complete(gyre_loop *loop, gyre_op *op, ssize_t result) {
  struct channel *channel = channel_of(loop, op);
  struct lane *lane = lane_of(channel, op);
  lane->flying = NULL;
  if (result != WOULD_BLOCK)
    settle(loop, channel, op, result);
  else if (op == &channel->batch)
    head_of(lane)->progress |= OP_DECLINED;
  else if (op->request.kind == GYRE_REQUEST_CONNECT)
    op->progress |= OP_CONNECTING;
  if (head_of(lane) || op->request.kind == GYRE_REQUEST_CONNECT)
    slot_mark(loop, channel->fd);
}

void channel_cancel(gyre_loop *loop, gyre_op *op) {
  struct channel *channel = channel_of(loop, op);
  struct lane *lane = lane_of(channel, op);
  gyre_op *flying = is_in_lane(op) ? lane->flying : NULL;
  if (flying && (flying == op || (flying == &channel->batch && batch_includes(channel, op)))) {
    bool asked = flying->progress & OP_CANCELLED;
    op->progress |= OP_CANCELLED;
    flying->progress |= OP_CANCELLED;
    if (!asked)
      loop->backend->type->cancel(loop->backend, &flying->request);
    return;
  }
  if (head_of(lane) == op)
    lane->parked = false;
  op_finish(loop, op, op->result > 0 ? op->result : -ECANCELED);
  slot_mark(loop, channel->fd);
}

/* The oldest operation that is not cancelled yet, or NULL. A cancel can finish others too. */
static gyre_op *next_to_cancel(const gyre_link *ops) {
  GYRE_LIST_EACH (link, ops)
    if (!(op_of_fd_link(link)->progress & OP_CANCELLED))
      return op_of_fd_link(link);
  return NULL;
}

static void cancel_all(gyre_loop *loop, const gyre_link *ops) {
  for (gyre_op *op; (op = next_to_cancel(ops));)
    gyre_cancel(loop, op);
}

/* No cancel hurries a disk, so the loop waits for it in the backend no more than on a worker. */
static bool waits_for_disk(const struct channel *channel) {
  return !gyre_list_empty(&channel->files) && file_type(channel->fd) != S_IFSOCK;
}

int channel_release(gyre_loop *loop, struct channel *channel) {
  struct lane *const lanes[] = {&channel->reading, &channel->writing};
  /* What the backend holds ends first, so that callbacks keep the order of their operations. */
  bool attached = backend_is_ours(loop);
  for (size_t i = 0; i < COUNT_OF(lanes); i++)
    if (lanes[i]->flying)
      gyre_cancel(loop, head_of(lanes[i]));
  if (!gyre_list_empty(&channel->files)) /* a worker may have finished with them */
    mailbox_collect_jobs(loop);
  /* The first of a line may be among the polls, and precedes those behind it. */
  if (channel->file_reads.first)
    gyre_cancel(loop, channel->file_reads.first);
  if (channel->file_writes.first)
    gyre_cancel(loop, channel->file_writes.first);
  cancel_all(loop, &channel->files);
  if (attached && loop->backend->type->release_fd && !waits_for_disk(channel))
    loop->backend->type->release_fd(loop->backend, channel->fd);
  for (size_t i = 0; i < COUNT_OF(lanes); i++)
    cancel_all(loop, &lanes[i]->ops);
  cancel_all(loop, &channel->polls);
  channel->reading.has_received = false;
  loop->released_ops = true;
  return gyre_list_empty(&channel->files) ? 0 : -EBUSY;
}

/* Takes requests back from the backend. As the caller cancelled none, the loop does them itself. */
void channel_recall(gyre_loop *loop, const struct channel *channel) {
  const struct lane *const lanes[] = {&channel->reading, &channel->writing};
  for (size_t i = 0; i < COUNT_OF(lanes); i++)
    if (lanes[i]->flying && !(lanes[i]->flying->progress & OP_CANCELLED))
      loop->backend->type->cancel(loop->backend, &lanes[i]->flying->request);
}

void channel_forget_backend(gyre_loop *loop, struct channel *channel) {
  if (channel->reading.flying)
    op_complete_request(&loop->host, &channel->reading.flying->request, GYRE_DECLINED);
  if (channel->writing.flying)
    op_complete_request(&loop->host, &channel->writing.flying->request, GYRE_DECLINED);
}
