/*
 * Channels. Senders push on a stack. The receiver takes all of it at once, and reverses it.
 *
 * Only a sender that finds the stack empty wakes the loop. Any other touches nothing after its
 * push. So the end of a receiver waits for those few, and the channel may then be freed.
 */
#include "state.h"

enum { MESSAGES_PER_TURN = 256 };

struct __attribute__((may_alias)) channel {
  _Atomic(gyre_message *) newest;
  _Atomic(struct mailbox *) mailbox; /* the receiver's, or NULL */
  process_count wakers;
  atomic_bool has_receiver;
  void *padding[5]; /* senders leave the receiver's cache line alone */
  gyre_message *oldest;
  gyre_op *op;
  struct mail_waiter waiter;
};
static_assert(sizeof(struct channel) <= sizeof(gyre_channel), "its size is fixed for good");

static bool push_first(struct channel *channel, gyre_message *message) {
  process_count_up(&channel->wakers);
  bool is_pushed = atomic_compare_exchange_strong(&channel->newest, &(gyre_message *){0}, message);
  struct mailbox *mailbox = is_pushed ? atomic_load(&channel->mailbox) : NULL;
  if (mailbox)
    mailbox_enter(mailbox);
  process_count_down(&channel->wakers);
  if (mailbox)
    mailbox_wake_and_leave(mailbox);
  return is_pushed;
}

void gyre_channel_send(gyre_channel *public, gyre_message *message) {
  struct channel *channel = (struct channel *)public;
  for (;;) {
    gyre_message *newest = atomic_load_explicit(&channel->newest, memory_order_relaxed);
    message->next = newest;
    if (newest ? atomic_compare_exchange_weak(&channel->newest, &newest, message)
               : push_first(channel, message))
      return;
  }
}

static struct channel *channel_of(const gyre_request *request) {
  return (struct channel *)request->name;
}

static void take_stack(struct channel *channel) {
  for (gyre_message *message = atomic_exchange(&channel->newest, NULL), *older; message;
       message = older) {
    older = message->next;
    message->next = channel->oldest;
    channel->oldest = message;
  }
}

static ssize_t try_next_message(gyre_loop *loop, gyre_request *request) {
  (void)loop;
  struct channel *channel = channel_of(request);
  if (!channel->oldest && atomic_load(&channel->newest))
    take_stack(channel);
  if (!channel->oldest)
    return WOULD_BLOCK;
  request->buffer = channel->oldest;
  channel->oldest = channel->oldest->next;
  return 1;
}

static void check_for_messages(gyre_loop *loop, struct mail_waiter *waiter) {
  struct channel *channel = GYRE_CONTAINER_OF(waiter, struct channel, waiter);
  if (channel->oldest || atomic_load(&channel->newest))
    multishot_wake(loop, channel->op);
}

static int claim(gyre_loop *loop, const gyre_request *request) {
  (void)loop;
  return atomic_exchange(&channel_of(request)->has_receiver, true) ? -EBUSY : 0;
}

static void begin_receive(gyre_loop *loop, gyre_op *op) {
  struct channel *channel = channel_of(&op->request);
  channel->op = op;
  mail_waiter_start(loop, &channel->waiter, check_for_messages);
  atomic_store(&channel->mailbox, &loop->thread.mailbox);
  check_for_messages(loop, &channel->waiter);
}

static void cancel_receive(gyre_loop *loop, gyre_op *op) {
  struct channel *channel = channel_of(&op->request);
  mail_waiter_stop(&channel->waiter);
  atomic_store(&channel->mailbox, NULL);
  process_count_await_zero(&channel->wakers);
  atomic_store(&channel->has_receiver, false);
  op_finish(loop, op, -ECANCELED);
}

const struct op_type channel_receive_type = {
    "gyre_channel_receive",
    QUEUE_OTHERS,
    try_next_message,
    .has_no_fd = true,
    .results_per_turn = MESSAGES_PER_TURN,
    .prepare = claim,
    .begin = begin_receive,
    .cancel = cancel_receive,
};

int gyre_channel_receive(gyre_loop *loop, gyre_op *op, gyre_channel *channel, gyre_op_cb callback) {
  if (!channel)
    return op_refuse(op, -EINVAL);
  return START(CHANNEL_RECEIVE, .fd = -1, .name = channel);
}
