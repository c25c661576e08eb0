/* gyre_cancel, gyre_release_fd and gyre_close. */
#include "tools.h"

#include <poll.h>
#include <stdlib.h>

enum waiter { POLL, RECV, RECVMSG, SEND, SENDMSG, SHUTDOWN, ACCEPT, CONNECT, WAITERS };

static int fds[2];
static int filler;
static char byte;
static struct iovec piece = {&byte, 1};
static struct msghdr message = {.msg_iov = &piece, .msg_iovlen = 1};
static struct sockaddr_in address;
static struct call call, blocker;

/* A listener whose queue is full drops the handshake. */
static void prepare_connect(void) {
  fds[1] = make_listener(&address);
  assert_ok(listen(fds[1], 0));
  filler = connect_to(&address);
  await_events(fds[1], POLLIN);
  fds[0] = make_tcp();
}

/* Starts an operation on fds[0] that cannot finish. */
static void start_waiter(enum waiter kind) {
  filler = -1;
  if (kind == CONNECT) {
    prepare_connect();
    start_connect(&call, fds[0], &address);
    return;
  }
  make_socket_pair(fds);
  choke(fds[0]);
  if (kind == ACCEPT) {
    close(fds[0]);
    fds[0] = make_listener(&address);
    assert_ok(gyre_accept(loop, &call.op, fds[0], NULL, NULL, record));
  } else if (kind == POLL) {
    assert_ok(gyre_poll(loop, &call.op, fds[0], GYRE_IN, record));
  } else if (kind == RECV) {
    start_recv(&call, fds[0], &byte, 1);
  } else if (kind == RECVMSG) {
    assert_ok(gyre_recvmsg(loop, &call.op, fds[0], &message, 0, record));
  } else if (kind == SEND) {
    assert_ok(gyre_send(loop, &call.op, fds[0], &piece, 1, record));
  } else if (kind == SENDMSG) {
    assert_ok(gyre_sendmsg(loop, &call.op, fds[0], &message, 0, record));
  } else {
    assert_ok(gyre_send(loop, &blocker.op, fds[0], &piece, 1, record));
    assert_ok(gyre_shutdown(loop, &call.op, fds[0], SHUT_WR, record));
  }
}

static void end_each_waiter(void (*end)(void)) {
  for (enum waiter kind = 0; kind < WAITERS; kind++)
    for (int turns_before = 0; turns_before < 3; turns_before += 2) {
      start_waiter(kind);
      turns(turns_before);
      end();
      assert_int_equal(call.callbacks, 0);
      assert_int_equal(result_of(&call), -ECANCELED);
      assert_int_equal(gyre_cancel(loop, &call.op), -ENOENT);
      discard_both(fds);
      if (filler >= 0)
        close(filler);
      run();
    }
}

static void cancel_twice(void) {
  assert_ok(gyre_cancel(loop, &call.op));
  assert_ok(gyre_cancel(loop, &call.op));
}

static void release(void) {
  assert_ok(gyre_release_fd(loop, fds[0]));
}

TEST(every_operation_can_be_cancelled_before_and_after_it_starts) {
  end_each_waiter(cancel_twice);
  use_loop_with((gyre_options){.settings = "pin_ports"});
  end_each_waiter(cancel_twice);
}

TEST(releasing_an_fd_cancels_every_operation) {
  end_each_waiter(release);
  use_loop_with((gyre_options){.settings = "pin_ports"});
  end_each_waiter(release);
}

TEST(a_connect_that_had_to_wait_reports_its_outcome) {
  start_waiter(CONNECT);
  assert_sleeps();
  close(accept(fds[1], NULL, NULL));
  assert_ok(result_of(&call));
  close(filler);
  discard_both(fds);
}

TEST(cancelling_one_receive_leaves_the_others_in_order) {
  for (int victim = 0; victim < 3; victim++) {
    struct call calls[3] = {0};
    char bytes[3] = "";
    make_socket_pair(fds);
    for (int i = 0; i < 3; i++)
      start_recv(&calls[i], fds[0], &bytes[i], 1);
    turns(2);
    assert_ok(gyre_cancel(loop, &calls[victim].op));
    assert_int_equal(result_of(&calls[victim]), -ECANCELED);
    feed(fds, "ab");
    run();
    assert_memory_equal(bytes, victim == 0 ? "\0ab" : victim == 1 ? "a\0b" : "ab\0", 3);
    discard_both(fds);
  }
}

TEST(a_cancel_that_loses_the_race_loses_no_data) {
  for (enum link kind = 0; kind < SOCKET_LINKS; kind++)
    for (int releases = 0; releases < 2; releases++) {
      make_link(kind, fds);
      start_recv(&call, fds[0], &byte, 1);
      turns(2);
      assert_int_equal(write(fds[1], "x", 1), 1);
      assert_ok(releases ? gyre_release_fd(loop, fds[0]) : gyre_cancel(loop, &call.op));
      if (result_of(&call) == -ECANCELED)
        await_events(fds[0], POLLIN);
      else
        assert_int_equal(call.result, 1);
      assert_int_equal(drain(fds[0]), call.result == -ECANCELED);
      discard_both(fds);
    }
}

TEST(releasing_an_fd_that_the_loop_never_saw_is_harmless) {
  assert_int_equal(gyre_release_fd(loop, -1), -EBADF);
  assert_ok(gyre_release_fd(loop, 50000));
  assert_false(gyre_alive(loop));
}

struct connection {
  struct call calls[3];
  gyre_hook closer;
  char bytes[3];
};
static struct connection *connection;

static void free_connection(gyre_loop *unused UNUSED, gyre_hook *hook UNUSED) {
  note("freed");
  free(connection);
}

static void hang_up(gyre_loop *unused UNUSED, gyre_hook *hook) {
  gyre_hook_stop(loop, hook);
  discard(fds[0]);
  gyre_defer_close(loop, &connection->closer, free_connection);
}

TEST(released_operations_call_back_in_order_before_the_close_phase) {
  static const char *const names[] = {"a", "b", "c"};
  const gyre_phase phases[] = {GYRE_PHASE_PREPARE, GYRE_PHASE_CHECK};
  for (size_t p = 0; p < COUNT_OF(phases); p++) {
    connection = calloc(1, sizeof *connection);
    make_socket_pair(fds);
    for (int i = 0; i < 3; i++) {
      connection->calls[i].name = names[i];
      start_recv(&connection->calls[i], fds[0], &connection->bytes[i], 1);
    }
    turns(2);
    gyre_hook hook = {0};
    assert_ok(gyre_hook_start(loop, &hook, phases[p], hang_up));
    turns(1);
    assert_notes("a b c freed");
    close(fds[1]);
  }
}

TEST(a_close_follows_what_it_cancels_and_stops_the_watcher) {
  struct call receive = {.name = "recv"};
  struct call closer = {.name = "close"};
  struct probe probe = {0};
  make_socket_pair(fds);
  start_recv(&receive, fds[0], &byte, 1);
  start_probe(&probe, fds[0], GYRE_IN);
  turns(2);
  assert_ok(gyre_close(loop, &closer.op, fds[0], record));
  assert_ok(gyre_cancel(loop, &closer.op));
  run();
  assert_notes("recv close");
  assert_int_equal(receive.result, -ECANCELED);
  assert_ok(closer.result);
  assert_int_equal(probe.callbacks, 0);
  assert_int_equal(read(fds[1], &byte, 1), 0);
  close(fds[1]);
}
