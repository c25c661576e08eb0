/* Messages between threads. */
#include "tools.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>

enum { SENDERS = 3, EACH = 3000 };

struct letter {
  gyre_message message;
  int sender, number;
};

struct receiver {
  gyre_op op;
  int received, ends;
  int next[SENDERS];
  int cancels_at, pauses_at;
  ssize_t last_result;
};

static gyre_channel channel;
static struct letter letters[SENDERS][EACH];

static void on_letter(gyre_loop *own_loop, gyre_op *op, ssize_t result) {
  struct receiver *receiver = GYRE_CONTAINER_OF(op, struct receiver, op);
  assert_int_equal(gyre_active(&op->source), result == 1);
  if (result != 1) {
    receiver->last_result = result;
    receiver->ends++;
    return;
  }
  const struct letter *letter = gyre_received(op);
  assert_int_equal(letter->number, receiver->next[letter->sender]++);
  if (++receiver->received == receiver->cancels_at)
    assert_ok(gyre_cancel(own_loop, op));
  if (receiver->received == receiver->pauses_at)
    assert_ok(gyre_pause(own_loop, op));
}

static void send_letters(int sender, int from, int to) {
  for (int i = from; i < to; i++) {
    letters[sender][i] = (struct letter){.sender = sender, .number = i};
    gyre_channel_send(&channel, &letters[sender][i].message);
  }
}

static void start(struct receiver *receiver) {
  assert_ok(gyre_channel_receive(loop, &receiver->op, &channel, on_letter));
}

static void stop(struct receiver *receiver) {
  assert_ok(gyre_cancel(loop, &receiver->op));
  run_until_positive(&receiver->ends);
  assert_int_equal(receiver->last_result, -ECANCELED);
}

TEST(messages_wait_for_a_receiver_and_outlast_a_cancel) {
  struct receiver receiver = {.cancels_at = 3};
  send_letters(0, 0, 5);
  start(&receiver);
  run();
  assert_int_equal(receiver.received, 3);
  send_letters(0, 5, 7);
  receiver.cancels_at = 7;
  start(&receiver);
  run();
  assert_int_equal(receiver.received, 7);
  assert_int_equal(receiver.ends, 2);
}

TEST(a_paused_receiver_sleeps_and_loses_nothing) {
  struct receiver receiver = {.pauses_at = 2, .cancels_at = 6};
  start(&receiver);
  send_letters(0, 0, 4);
  while (receiver.received < 2)
    gyre_run(loop, GYRE_RUN_ONCE);
  send_letters(0, 4, 6);
  assert_sleeps();
  assert_int_equal(receiver.received, 2);
  assert_ok(gyre_resume(loop, &receiver.op));
  run();
  assert_int_equal(receiver.received, 6);
}

TEST(a_channel_has_one_receiver) {
  struct receiver first = {0};
  struct receiver second = {.cancels_at = 1};
  assert_int_equal(gyre_channel_receive(loop, &first.op, NULL, on_letter), -EINVAL);
  start(&first);
  assert_int_equal(gyre_channel_receive(loop, &second.op, &channel, on_letter), -EBUSY);
  stop(&first);
  start(&second);
  send_letters(0, 0, 1);
  run();
  assert_int_equal(second.received, 1);
}

TEST(a_receiver_has_a_deadline_and_may_be_unreferenced) {
  struct receiver receiver = {0};
  start(&receiver);
  gyre_unref(loop, &receiver.op.source);
  assert_false(gyre_alive(loop));
  gyre_ref(loop, &receiver.op.source);
  assert_ok(gyre_set_deadline(loop, &receiver.op, gyre_now_ns(loop) + MS));
  run();
  assert_int_equal(receiver.last_result, -ETIMEDOUT);
}

TEST(a_chained_receiver_begins_late_or_never) {
  gyre_channel other = {0};
  struct receiver first = {0};
  struct receiver second = {0};
  struct call folder = {0};
  send_letters(0, 0, 1);
  assert_ok(gyre_channel_receive(loop, &first.op, &other, on_letter));
  assert_ok(gyre_channel_receive(loop, gyre_after(&first.op, &second.op), &channel, on_letter));
  turns(3);
  stop(&first);
  run();
  assert_int_equal(second.received, 0);
  assert_int_equal(second.last_result, -ECANCELED);
  second.cancels_at = 1;
  assert_ok(gyre_mkdirat(loop, &folder.op, AT_FDCWD, "folder", 0700, record));
  assert_ok(gyre_channel_receive(loop, gyre_after(&folder.op, &second.op), &channel, on_letter));
  run();
  assert_int_equal(second.received, 1);
  gyre_pool_shutdown();
}

static void send_again(gyre_loop *unused UNUSED, gyre_op *op, ssize_t result) {
  GYRE_CONTAINER_OF(op, struct receiver, op)->received += result == 1;
  if (result == 1)
    gyre_channel_send(&channel, gyre_received(op));
}

TEST(a_flood_lets_the_turn_end) {
  struct receiver receiver = {0};
  assert_ok(gyre_channel_receive(loop, &receiver.op, &channel, send_again));
  send_letters(0, 0, 1);
  run_for_ms(2);
  run_until_positive(&receiver.received);
  assert_ok(gyre_cancel(loop, &receiver.op));
  run();
  channel = (gyre_channel){0};
}

static void *send_all(void *sender) {
  send_letters((int)(intptr_t)sender, 0, EACH);
  return NULL;
}

TEST(each_senders_order_holds_while_receivers_come_and_go) {
  pthread_t threads[SENDERS];
  struct receiver receiver = {0};
  for (intptr_t i = 0; i < SENDERS; i++)
    assert_ok(pthread_create(&threads[i], NULL, send_all, (void *)i));
  while (receiver.received < SENDERS * EACH) {
    receiver.cancels_at = receiver.received + EACH / 10;
    start(&receiver);
    run();
  }
  for (int i = 0; i < SENDERS; i++) {
    assert_ok(pthread_join(threads[i], NULL));
    assert_int_equal(receiver.next[i], EACH);
  }
}

static void *send_one(void *to) {
  gyre_channel_send(to, &letters[0][0].message);
  return NULL;
}

/* For the sanitizers. */
TEST(the_channel_and_the_loop_may_be_freed_before_the_sender_returns) {
  letters[0][0] = (struct letter){0};
  for (int i = 0; i < 10; i++) {
    gyre_loop *own_loop;
    gyre_channel *own = calloc(1, sizeof *own);
    struct receiver receiver = {.cancels_at = 1};
    pthread_t thread;
    assert_ok(gyre_loop_create(NULL, &own_loop));
    assert_ok(gyre_channel_receive(own_loop, &receiver.op, own, on_letter));
    assert_ok(pthread_create(&thread, NULL, send_one, own));
    assert_ok(gyre_run(own_loop, GYRE_RUN_DEFAULT));
    free(own);
    assert_ok(gyre_loop_destroy(own_loop));
    assert_ok(pthread_join(thread, NULL));
    assert_int_equal(receiver.received, 1);
  }
}

static void send_first(void) {
  send_letters(0, 0, 1);
}

TEST(a_message_wakes_an_embedder) {
  struct receiver receiver = {0};
  int fd = gyre_loop_fd(loop);
  start(&receiver);
  turns(3);
  assert_false(is_readable(fd));
  on_another_thread(send_first);
  await_events(fd, POLLIN);
  run_until_positive(&receiver.received);
  stop(&receiver);
}

static struct receiver forked;

static void receive_the_copy(void) {
  assert_ok(gyre_loop_fork(loop));
  run_until_positive(&forked.received);
  forked.cancels_at = 2;
  send_letters(0, 1, 2);
  run();
  assert_int_equal(forked.received, 2);
}

TEST(a_forked_child_has_its_own_copy) {
  start(&forked);
  send_first();
  run_in_child(receive_the_copy);
  run_until_positive(&forked.received);
  stop(&forked);
  assert_int_equal(forked.received, 1);
}
