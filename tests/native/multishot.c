/* Multishot receives and accepts: order, fairness, back-pressure and their ends. */
#include "calls.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>

enum { PERIOD = 251, NEVER = -9999 };

/* It checks that the bytes follow the pattern. */
struct receiver {
  gyre_op op;
  int fds[2];
  size_t sent, received;
  ssize_t end;
  int ends;
  void (*then)(struct receiver *receiver);
};

static unsigned char pattern[PERIOD * 1100];

static void on_bytes(gyre_loop *unused UNUSED, gyre_op *op, ssize_t result) {
  struct receiver *receiver = GYRE_CONTAINER_OF(op, struct receiver, op);
  assert_int_equal(gyre_active(&op->source), result > 0);
  if (result <= 0) {
    receiver->end = result;
    receiver->ends++;
    return;
  }
  assert_ok(memcmp(gyre_received(op), pattern + receiver->received % PERIOD, (size_t)result));
  receiver->received += (size_t)result;
  if (receiver->then)
    receiver->then(receiver);
}

static void restart(struct receiver *receiver) {
  assert_ok(gyre_recv_multishot(loop, &receiver->op, receiver->fds[0], on_bytes));
}

static void begin(struct receiver *receiver, enum link kind) {
  for (size_t i = 0; !pattern[sizeof pattern - 1]; i++)
    pattern[i] = (unsigned char)(i % PERIOD);
  *receiver = (struct receiver){0};
  make_link(kind, receiver->fds);
  restart(receiver);
}

/* Returns false if the socket had no room. */
static bool send_more(struct receiver *receiver, size_t length) {
  ssize_t count = write(receiver->fds[1], pattern + receiver->sent % PERIOD, length);
  receiver->sent += count > 0 ? (size_t)count : 0;
  return count > 0;
}

static void catch_up(const struct receiver *receiver) {
  while (receiver->received < receiver->sent)
    assert_int_equal(gyre_run(loop, GYRE_RUN_ONCE), 1);
}

static ssize_t end_of(struct receiver *receiver) {
  run_until_positive(&receiver->ends);
  assert_int_equal(receiver->ends--, 1);
  return receiver->end;
}

static void finish(struct receiver *receiver) {
  assert_ok(shutdown(receiver->fds[1], SHUT_WR));
  assert_ok(end_of(receiver));
  assert_int_equal(receiver->received, receiver->sent);
  discard_both(receiver->fds);
}

static struct receiver one, other;

TEST(small_and_large_transfers_arrive_in_order_until_the_end) {
  static const size_t sizes[] = {1, 7, 2048, 3, 3, 3, 3, 3, 3, 200000, 9, 2047, 70000};
  for (enum link kind = 0; kind < STREAM_LINKS; kind++) {
    begin(&one, kind);
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
      send_more(&one, sizes[i % COUNT_OF(sizes)]);
      if (i % 4)
        catch_up(&one);
    }
    finish(&one);
  }
}

TEST(a_reset_is_the_last_result) {
  begin(&one, LINK_TCP);
  send_more(&one, 5);
  catch_up(&one);
  const struct linger at_once = {1, 0};
  assert_ok(setsockopt(one.fds[1], SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once));
  close(one.fds[1]);
  assert_int_equal(end_of(&one), -ECONNRESET);
  discard(one.fds[0]);
}

static void cancel_itself(struct receiver *receiver) {
  assert_ok(gyre_cancel(loop, &receiver->op));
}

TEST(a_cancel_loses_no_byte) {
  begin(&one, LINK_TCP);
  one.then = cancel_itself;
  for (int round = 0; round < 30; round++) {
    turns(round % 3);
    send_more(&one, round % 2 ? 100 : 150000);
    if (round % 5 == 0)
      gyre_cancel(loop, &one.op);
    assert_int_equal(end_of(&one), -ECANCELED);
    unsigned char byte;
    if (one.received < one.sent) {
      receive_all(one.fds[0], &byte, 1);
      assert_int_equal(byte, one.received++ % PERIOD);
    }
    restart(&one);
  }
  one.then = NULL;
  finish(&one);
}

static void release_after_cancel(bool drains) {
  static unsigned char rest[150000];
  begin(&one, LINK_UNIX);
  one.then = cancel_itself;
  turns(2);
  send_more(&one, 100000);
  assert_int_equal(end_of(&one), -ECANCELED);
  for (ssize_t count; drains; one.received += (size_t)count) {
    if ((count = gyre_try_recv(loop, one.fds[0], rest, sizeof rest, MSG_DONTWAIT)) == -EAGAIN)
      break;
    assert_memory_equal(rest, pattern + one.received % PERIOD, (size_t)count);
  }
  send_more(&one, 4);
  int dropped = gyre_release_fd(loop, one.fds[0]);
  assert_in_range(dropped, 0, drains ? 0 : one.sent);
  one.received += (size_t)dropped;
  assert_int_equal(recv(one.fds[0], rest, sizeof rest, MSG_DONTWAIT), one.sent - one.received);
  assert_memory_equal(rest, pattern + one.received % PERIOD, one.sent - one.received);
  discard_both(one.fds);
}

TEST(a_drained_socket_can_be_passed_on_and_a_release_counts_what_it_drops) {
  release_after_cancel(true);
  release_after_cancel(false);
}

static void pause_itself(struct receiver *receiver) {
  assert_ok(gyre_pause(loop, &receiver->op));
}

TEST(a_pause_holds_the_sender_back) {
  begin(&one, LINK_UNIX);
  one.then = pause_itself;
  send_more(&one, 1);
  catch_up(&one);
  for (int refusals = 0; refusals < 3; turns(1)) {
    refusals = send_more(&one, 1500) ? 0 : refusals + 1;
    assert_in_range(one.sent, 0, 16 << 20);
  }
  assert_sleeps();
  assert_int_equal(one.received, 1);
  one.then = NULL;
  assert_ok(gyre_resume(loop, &one.op));
  assert_ok(gyre_resume(loop, &one.op));
  finish(&one);
}

static void pause_both(struct receiver *receiver UNUSED) {
  pause_itself(&one);
  pause_itself(&other);
}

TEST(a_pause_stops_a_callback_of_the_same_turn) {
  begin(&one, LINK_UNIX);
  begin(&other, LINK_UNIX);
  one.then = other.then = pause_both;
  send_more(&one, 1);
  send_more(&other, 1);
  turns(5);
  assert_int_equal(one.received + other.received, 1);
  one.then = other.then = NULL;
  assert_ok(gyre_resume(loop, &one.op));
  assert_ok(gyre_resume(loop, &other.op));
  finish(&one);
  finish(&other);
}

static void flood(struct receiver *receiver) {
  while (send_more(receiver, 30000))
    continue;
}

TEST(a_flood_starves_no_other_socket) {
  begin(&one, LINK_UNIX);
  begin(&other, LINK_UNIX);
  turns(2);
  one.then = flood;
  flood(&one);
  for (int round = 0; round < 10; round++) {
    size_t before = one.received;
    send_more(&other, 10);
    catch_up(&other);
    assert_in_range(one.received - before, 0, 2 << 20);
  }
  one.then = NULL;
  finish(&one);
  finish(&other);
}

TEST(all_bytes_arrive_when_more_sockets_have_data_than_the_pool_had_buffers) {
  static struct receiver crowd[150];
  for (size_t i = 0; i < COUNT_OF(crowd); i++)
    begin(&crowd[i], LINK_UNIX);
  for (int round = 0; round < 7; round++) {
    turns(1);
    for (size_t i = 0; i < COUNT_OF(crowd); i++)
      send_more(&crowd[i], 1 + i);
    for (size_t i = 0; i < COUNT_OF(crowd); i++)
      catch_up(&crowd[i]);
  }
  for (size_t i = 0; i < COUNT_OF(crowd); i++)
    assert_ok(shutdown(crowd[i].fds[1], SHUT_WR));
  for (size_t i = 0; i < COUNT_OF(crowd); i++)
    finish(&crowd[i]);
}

static void stay_a_while(struct receiver *receiver) {
  set_deadline_in_ms(&receiver->op, 3);
}

TEST(a_deadline_that_each_result_moves_is_an_idle_time_out) {
  begin(&one, LINK_TCP);
  set_deadline_in_ms(&one.op, 600000);
  one.then = stay_a_while;
  send_more(&one, 1);
  assert_int_equal(end_of(&one), -ETIMEDOUT);
  assert_int_equal(one.received, 1);
  restart(&one);
  pause_itself(&one);
  stay_a_while(&one);
  assert_int_equal(end_of(&one), -ETIMEDOUT);
  discard_both(one.fds);
}

TEST(a_multishot_receive_takes_its_turn_among_the_receives_of_its_socket) {
  struct call before = {0}, after = {0};
  unsigned char bytes[2];
  begin(&one, LINK_TCP);
  cancel_itself(&one);
  end_of(&one);
  start_recv(&before, one.fds[0], bytes, 1);
  restart(&one);
  start_recv(&after, one.fds[0], bytes + 1, 1);
  one.received = 1;
  send_more(&one, 3);
  catch_up(&one);
  cancel_itself(&one);
  send_more(&one, 1);
  assert_int_equal(result_of(&before) + result_of(&after), 2);
  assert_memory_equal(bytes, "\0\3", 2);
  discard_both(one.fds);
}

TEST(a_close_ends_a_multishot_receive_first_and_the_peer_sees_that_at_once) {
  begin(&one, LINK_TCP);
  send_more(&one, 1);
  catch_up(&one);
  START(&sole_call, close, one.fds[0]);
  await_events(one.fds[1], GYRE_RDHUP);
  assert_ok(result_of(&sole_call));
  assert_int_equal(one.ends, 1);
  assert_int_equal(one.end, -ECANCELED);
  close(one.fds[1]);
}

static void exchange_a_little(void) {
  for (int i = 0; i < 6; i++) {
    send_more(&one, 10);
    catch_up(&one);
  }
  send_more(&one, 10);
}

TEST(a_multishot_receive_goes_on_when_the_loop_changes_thread_or_is_embedded) {
  begin(&one, LINK_TCP);
  exchange_a_little();
  on_another_thread(exchange_a_little);
  exchange_a_little();
  int loop_fd = gyre_loop_fd(loop);
  for (turns(1), send_more(&one, 10); one.received < one.sent; turns(1))
    await_events(loop_fd, GYRE_IN);
  finish(&one);
}

TEST(an_edge_triggered_watcher_hides_nothing_from_a_multishot_receive) {
  struct probe probe = {0};
  begin(&one, LINK_UNIX);
  start_probe(&probe, one.fds[0], GYRE_IN | GYRE_EDGE);
  flood(&one);
  catch_up(&one);
  finish(&one);
}

TEST(a_read_that_could_miss_the_bytes_of_a_multishot_receive_is_refused) {
  char byte;
  int fds[2];
  begin(&one, LINK_TCP);
  assert_int_equal(DO(read, one.fds[0], &byte, 1, -1), -EBUSY);
  assert_int_equal(DO(recv, one.fds[0], &byte, 1, MSG_PEEK), -EBUSY);
  assert_int_equal(DO(recvmsg, one.fds[0], &(struct msghdr){0}, 0), -EBUSY);
  finish(&one);
  assert_int_equal(gyre_pause(loop, &one.op), -ENOENT);
  make_link(LINK_UDP, fds);
  assert_int_equal(DO(recv_multishot, fds[0]), -EPROTOTYPE);
  start_recv(&sole_call, fds[0], &byte, 1);
  assert_int_equal(gyre_pause(loop, &sole_call.op), -EINVAL);
  discard_both(fds);
  assert_int_equal(result_of(&sole_call), -ECANCELED);
  make_link(LINK_PIPE, fds);
  assert_int_equal(DO(recv_multishot, fds[0]), -ENOTSOCK);
  discard_both(fds);
}

/* ---- Accepting ---- */

static struct call acceptor;
static int accepted, limit;

static void on_connection(gyre_loop *unused, gyre_op *op, ssize_t result) {
  if (result < 0) {
    record(unused, op, result);
    return;
  }
  assert_true(fcntl((int)result, F_GETFL) & O_NONBLOCK);
  assert_int_equal(fcntl((int)result, F_GETFD), FD_CLOEXEC);
  close((int)result);
  if (++accepted == limit)
    assert_ok(gyre_pause(loop, op));
}

static int accept_up_to(int count, struct sockaddr_in *address) {
  int listener = make_listener(address);
  accepted = 0;
  limit = count;
  assert_ok(gyre_accept_multishot(loop, &acceptor.op, listener, on_connection));
  return listener;
}

static void await_accepted(int count) {
  while (accepted < count)
    assert_int_equal(gyre_run(loop, GYRE_RUN_ONCE), 1);
}

TEST(connections_wait_in_the_backlog_during_a_pause) {
  struct sockaddr_in address;
  int listener = accept_up_to(3, &address);
  for (int i = 0; i < 80; i++)
    close(connect_to(&address));
  await_accepted(3);
  turns(3);
  assert_int_equal(accepted, 3);
  assert_ok(close(accept(listener, NULL, NULL)));
  assert_ok(gyre_resume(loop, &acceptor.op));
  await_accepted(79);
  discard(listener);
  assert_int_equal(result_of(&acceptor), -ECANCELED);
}

TEST(accepting_ends_when_the_listener_is_shut_down) {
  struct sockaddr_in address;
  int listener = accept_up_to(NEVER, &address);
  turns(2);
  assert_ok(shutdown(listener, SHUT_RD));
  assert_int_equal(result_of(&acceptor), -EINVAL);
  discard(listener);
}

TEST(a_shortage_of_fds_is_slept_through) {
  struct sockaddr_in address;
  struct rlimit old;
  int listener = accept_up_to(NEVER, &address);
  turns(2);
  close(connect_to(&address));
  assert_ok(getrlimit(RLIMIT_NOFILE, &old));
  int lowest = dup(listener);
  close(lowest);
  assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)lowest, old.rlim_max}));
  assert_sleeps();
  assert_ok(setrlimit(RLIMIT_NOFILE, &old));
  assert_int_equal(accepted, 0);
  await_accepted(1);
  discard(listener);
  assert_int_equal(result_of(&acceptor), -ECANCELED);
}
