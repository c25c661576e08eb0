/* Listeners, look-ups, datagrams, signals and channels under faults. */
#include "native_loop.h"
#include "resolver.h"

#include <signal.h>

static struct sockaddr_in address_of(int fd) {
  struct sockaddr_in address = {0};
  assert_ok(getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}));
  return address;
}

static int listen_or_give_up(const char *host, unsigned flags) {
  int fd = gyre_listen(host, 0, flags);
  assert_true(fd >= 0 || strstr(gyre_last_error(), strerror(-fd)));
  return keep_fd((int)must(fd));
}

static void on_connected(gyre_loop *unused, gyre_op *op, ssize_t result) {
  assert_int_equal(resolver.unfreed, 0);
  on_new_fd(unused, op, result);
}

SCENARIO(listening_and_connecting_to_a_host) {
  listen_or_give_up(NULL, GYRE_LISTEN_SHARED);
  const struct sockaddr_in address = address_of(listen_or_give_up("127.0.0.1", 0));
  resolver_add(unused_address());
  resolver_add(address);
  START(0, gyre_connect_host, "name.test", 1, on_connected);
  settle();
  START(1, gyre_connect_host, "127.0.0.1", ntohs(address.sin_port), on_connected);
  settle();
  for (int i = 0; i < 2; i++) {
    struct sockaddr_in peer = {0};
    assert_ok(getpeername((int)results[i], (struct sockaddr *)&peer, &(socklen_t){sizeof peer}));
    assert_int_equal(peer.sin_port, address.sin_port);
  }
}

static struct addrinfo *found[2];

static void on_resolved(gyre_loop *unused, gyre_op *op, ssize_t result) {
  assert_int_equal(found[op - ops] != NULL, result == 0);
  if (result == 0)
    freeaddrinfo(found[op - ops]);
  on_op(unused, op, result == -ECANCELED && op == &ops[1] ? 0 : result);
}

SCENARIO(a_look_up_and_an_abandoned_one) {
  resolver_add(unused_address());
  for (int i = 0; i < 2; i++)
    START(i, gyre_resolve, "name.test", NULL, NULL, &found[i], on_resolved);
  must(gyre_cancel(loop, &ops[1]));
  settle();
}

/* A short result hides its error, so the rest is sent again, as a program would. */
SCENARIO(datagrams_in_batches) {
  enum { SEGMENT = 10, RUN = 70 * SEGMENT, ENTRIES = 3 };
  static gyre_datagram out[ENTRIES], in[8];
  int server = listen_or_give_up("127.0.0.1", GYRE_LISTEN_UDP | GYRE_LISTEN_GRO);
  int client = listen_or_give_up("127.0.0.1", GYRE_LISTEN_UDP);
  for (size_t i = 0; i < ENTRIES; i++)
    out[i] = (gyre_datagram){payload + i * RUN, .length = RUN, .segment_size = i ? 0 : SEGMENT,
                             .peer.v4 = address_of(server), .ecn = 1};
  for (size_t i = 0; i < COUNT_OF(in); i++)
    in[i] = (gyre_datagram){received + i * RUN, RUN};
  START(0, gyre_recv_datagrams, server, in, COUNT_OF(in), on_op);
  must(gyre_run(loop, GYRE_RUN_NOWAIT));
  for (size_t sent = 0; sent < ENTRIES; sent += (size_t)results[1]) {
    START(1, gyre_send_datagrams, client, out + sent, ENTRIES - sent, on_op);
    AWAIT(!gyre_active(&ops[1].source));
  }
  for (size_t total = 0;;) {
    settle();
    for (ssize_t i = 0; i < results[0]; total += in[i++].length) {
      assert_memory_equal(in[i].bytes, payload + total, in[i].length);
      assert_int_equal(in[i].ecn, 1);
    }
    if (total == (size_t)ENTRIES * RUN)
      break;
    START(0, gyre_recv_datagrams, server, in, COUNT_OF(in), on_op);
  }
}

static gyre_channel channel;
static gyre_message messages[3];

static void on_each(gyre_loop *unused, gyre_op *op, ssize_t result) {
  (void)unused;
  if (result < 0)
    finished(op, result == -ECANCELED ? 0 : result);
  else if (op == &ops[1])
    assert_ptr_equal(gyre_received(op), &messages[results[1]]);
  results[op - ops] += result > 0;
}

static void signal_and_send(gyre_job *job) {
  (void)job;
  usleep(500); /* so that the loop sleeps */
  raise(SIGURG);
  for (size_t i = 0; i < COUNT_OF(messages); i++)
    gyre_channel_send(&channel, &messages[i]);
}

static void on_job(gyre_loop *unused, gyre_job *job, int status) {
  (void)unused;
  finished(job, status);
}

SCENARIO(signals_and_messages) {
  static gyre_job job;
  START(0, gyre_catch_signal, SIGURG, on_each);
  START(1, gyre_channel_receive, &channel, on_each);
  started(&job, gyre_job_submit(loop, &job, 0, signal_and_send, on_job));
  AWAIT(results[0] == 1 && results[1] == COUNT_OF(messages));
}
