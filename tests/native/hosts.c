/* gyre_listen, gyre_resolve and gyre_connect_host. */
#include "resolver.h"
#include "tools.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>

#define NAME "name.test"

static void reset_resolver(void) {
  assert_int_equal(resolver.unfreed, 0);
  resolver.status = resolver.system_error = 0;
  resolver.count = 0;
  resolver.entered = resolver.left = 0;
}

static gyre_address address_of(int fd) {
  gyre_address address = {0};
  assert_ok(getsockname(fd, &address.any, &(socklen_t){sizeof address}));
  return address;
}

static unsigned port_of(int fd) {
  return ntohs(address_of(fd).v4.sin_port);
}

static ssize_t connect_host(const char *host, unsigned port) {
  struct call call = {0};
  assert_ok(gyre_connect_host(loop, &call.op, host, port, record));
  return result_of(&call);
}

static void assert_new_socket(ssize_t fd) {
  assert_true(fd >= 0);
  assert_true(fcntl((int)fd, F_GETFL) & O_NONBLOCK);
  assert_true(fcntl((int)fd, F_GETFD) & FD_CLOEXEC);
}

static void assert_connected_to(ssize_t fd, int listener) {
  gyre_address peer = {0};
  assert_new_socket(fd);
  assert_ok(getpeername((int)fd, &peer.any, &(socklen_t){sizeof peer}));
  assert_int_equal(ntohs(peer.v4.sin_port), port_of(listener));
  close((int)fd);
}

/* ---- Listening ---- */

TEST(a_listener_on_every_address_takes_both_families) {
  int listener = gyre_listen(NULL, 0, 0);
  assert_new_socket(listener);
  assert_connected_to(connect_host("127.0.0.1", port_of(listener)), listener);
  int v6 = gyre_listen("::1", 0, 0);
  if (v6 >= 0) {
    assert_connected_to(connect_host(" [::1] ", port_of(listener)), listener);
    close(v6);
  }
  close(listener);
}

TEST(a_star_means_every_address) {
  int listener = gyre_listen(" * ", 0, 0);
  assert_connected_to(connect_host("127.0.0.2", port_of(listener)), listener);
  close(listener);
}

TEST(a_port_is_free_again_while_its_old_connections_linger) {
  int listener = gyre_listen("localhost", 0, 0);
  gyre_address address = address_of(listener);
  assert_int_equal(address.v4.sin_addr.s_addr, htonl(INADDR_LOOPBACK));
  int client = connect_to(&address.v4);
  await_events(listener, POLLIN);
  close(accept(listener, NULL, NULL));
  close(listener);
  assert_new_socket(listener = gyre_listen("127.0.0.1", ntohs(address.v4.sin_port), 0));
  close(listener);
  close(client);
}

TEST(a_port_is_shared_only_on_request) {
  for (unsigned kind = 0; kind <= GYRE_LISTEN_UDP; kind++) {
    int first = gyre_listen("127.0.0.1", 0, kind | GYRE_LISTEN_SHARED);
    int second = gyre_listen("127.0.0.1", port_of(first), kind | GYRE_LISTEN_SHARED);
    assert_new_socket(second);
    assert_int_equal(gyre_listen("127.0.0.1", port_of(first), kind), -EADDRINUSE);
    char words[100];
    snprintf(words, sizeof words, "%s port %u of 127.0.0.1: %s", kind ? "UDP" : "TCP",
             port_of(first), strerror(EADDRINUSE));
    assert_mentions(gyre_last_error(), words);
    close(first);
    close(second);
  }
}

TEST(a_listener_names_what_is_wrong) {
  assert_int_equal(gyre_listen(NULL, 65536, 0), -EINVAL);
  assert_mentions(gyre_last_error(), "65536 of every address: the highest port");
  assert_int_equal(gyre_listen(NULL, 0, 8), -EINVAL);
  assert_mentions(gyre_last_error(), "flag");
  assert_int_equal(gyre_listen(NULL, 0, GYRE_LISTEN_GRO), -EINVAL);
  assert_mentions(gyre_last_error(), "needs GYRE_LISTEN_UDP");
  reset_resolver();
  resolver.status = EAI_NONAME;
  assert_int_equal(gyre_listen(NAME, 0, 0), -ENXIO);
  assert_mentions(gyre_last_error(), NAME ": the name has no address");
}

/* ---- Resolving ---- */

static ssize_t resolve(const char *host, const char *service, const struct addrinfo *hints,
                       struct addrinfo **out) {
  struct call call = {0};
  assert_ok(gyre_resolve(loop, &call.op, host, service, hints, out, record));
  assert_int_equal(call.callbacks, 0);
  return result_of(&call);
}

TEST(names_and_numbers_resolve) {
  const struct addrinfo hints = {.ai_family = AF_INET, .ai_socktype = SOCK_DGRAM};
  const char *const hosts[] = {"127.0.0.1", "localhost", NULL};
  for (size_t i = 0; i < COUNT_OF(hosts); i++) {
    struct addrinfo *found = NULL;
    assert_ok(resolve(hosts[i], i == 1 ? " 53 " : "53", &hints, &found));
    const gyre_address *address = (const gyre_address *)found->ai_addr;
    assert_int_equal(found->ai_socktype, SOCK_DGRAM);
    assert_int_equal(address->v4.sin_addr.s_addr, htonl(INADDR_LOOPBACK));
    assert_int_equal(address->v4.sin_port, htons(53));
    freeaddrinfo(found);
  }
}

TEST(failures_of_a_look_up_are_errno_values) {
  static const int cases[][2] = {{EAI_NONAME, ENXIO},  {EAI_NODATA, ENXIO},  {EAI_AGAIN, EAGAIN},
                                 {EAI_MEMORY, ENOMEM}, {EAI_SYSTEM, EMFILE}, {EAI_FAIL, EIO},
                                 {EAI_SERVICE, ENOENT}};
  reset_resolver();
  resolver.system_error = EMFILE;
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct addrinfo *found = &(struct addrinfo){0};
    resolver.status = cases[i][0];
    assert_int_equal(resolve(NAME, NULL, NULL, &found), -cases[i][1]);
    assert_null(found);
    assert_int_equal(connect_host(NAME, 1), -cases[i][1]);
  }
}

TEST(bad_arguments_are_refused_at_once) {
  gyre_op op = {0};
  struct addrinfo *found;
  char long_name[300] = {0};
  memset(long_name, 'x', sizeof long_name - 1);
  assert_int_equal(gyre_resolve(loop, &op, NULL, NULL, NULL, &found, record), -EINVAL);
  assert_int_equal(gyre_resolve(loop, &op, NAME, NULL, NULL, NULL, record), -EINVAL);
  const char *const bad_ports[] = {"65536", " 70000", "+70000", "70000 ", "-1", "4294967376"};
  for (size_t i = 0; i < COUNT_OF(bad_ports); i++)
    assert_int_equal(gyre_resolve(loop, &op, NAME, bad_ports[i], NULL, &found, record), -EINVAL);
  assert_int_equal(gyre_resolve(loop, &op, long_name, NULL, NULL, &found, record), -ENAMETOOLONG);
  assert_int_equal(gyre_connect_host(loop, &op, NULL, 1, record), -EINVAL);
  assert_int_equal(gyre_connect_host(loop, &op, NAME, 0, record), -EINVAL);
  assert_int_equal(gyre_connect_host(loop, &op, NAME, 65536, record), -EINVAL);
  assert_false(gyre_alive(loop));
}

static void make_resolver_stick(void) {
  reset_resolver();
  resolver_add(unused_address());
  resolver.is_stuck = true;
}

static void await_resolver(void) {
  while (resolver.entered == 0)
    usleep(100);
}

static void unstick_resolver(void) {
  resolver.is_stuck = false;
  gyre_pool_shutdown();
  assert_int_equal(resolver.left, resolver.entered);
  assert_int_equal(resolver.unfreed, 0);
}

/* There are more of them than the pool runs at a time. */
TEST(stuck_look_ups_end_at_once_and_may_outlive_their_loop) {
  enum { COUNT = 8 };
  struct call *calls = calloc(COUNT, sizeof *calls);
  struct addrinfo *found;
  char *name = strdup(NAME);
  make_resolver_stick();
  for (int i = 0; i < COUNT; i++)
    assert_ok(i % 2 ? gyre_connect_host(loop, &calls[i].op, name, 1, record)
                    : gyre_resolve(loop, &calls[i].op, name, NULL, NULL, &found, record));
  await_resolver();
  assert_ok(resolve("127.0.0.1", NULL, NULL, &found));
  freeaddrinfo(found);
  for (int i = 0; i < COUNT; i++)
    assert_ok(i % 3 ? gyre_cancel(loop, &calls[i].op)
                    : gyre_set_deadline(loop, &calls[i].op, gyre_now_ns(loop) + MS));
  run();
  for (int i = 0; i < COUNT; i++)
    assert_int_equal(result_of(&calls[i]), i % 3 ? -ECANCELED : -ETIMEDOUT);
  free(calls);
  free(name);
  use_loop_with((gyre_options){0});
  unstick_resolver();
}

TEST(a_cancel_that_races_the_answer_leaks_nothing) {
  reset_resolver();
  resolver_add(unused_address());
  for (int i = 0; i < 40; i++) {
    struct call call = {0};
    struct addrinfo *found = NULL;
    assert_ok(i % 2 ? gyre_connect_host(loop, &call.op, NAME, 1, record)
                    : gyre_resolve(loop, &call.op, NAME, NULL, NULL, &found, record));
    usleep((unsigned)i * 5);
    assert_ok(gyre_cancel(loop, &call.op));
    ssize_t result = result_of(&call);
    assert_int_equal(result, found ? 0 : -ECANCELED);
    if (found)
      freeaddrinfo(found);
  }
  unstick_resolver();
}

static struct call forked;

static void find_it_cancelled(void) {
  assert_int_equal(result_of(&forked), -ECANCELED);
  assert_false(gyre_alive(loop));
  assert_ok(gyre_loop_destroy(loop));
}

TEST(a_look_up_under_way_is_cancelled_in_a_forked_child) {
  struct addrinfo *found;
  make_resolver_stick();
  assert_ok(gyre_resolve(loop, &forked.op, NAME, NULL, NULL, &found, record));
  await_resolver();
  run_in_child(find_it_cancelled);
  resolver.is_stuck = false;
  assert_ok(result_of(&forked));
  freeaddrinfo(found);
}

/* ---- Connecting ---- */

/* A listener whose backlog is full, so that it answers no SYN. */
struct silent {
  struct sockaddr_in address;
  int fds[8];
  size_t count;
};

static void make_silent(struct silent *silent) {
  silent->fds[0] = make_listener(&silent->address);
  assert_ok(listen(silent->fds[0], 0));
  for (silent->count = 1; silent->count < COUNT_OF(silent->fds);) {
    struct pollfd client = {socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), POLLOUT, 0};
    silent->fds[silent->count++] = client.fd;
    (void)!connect(client.fd, (struct sockaddr *)&silent->address, sizeof silent->address);
    if (poll(&client, 1, 5) == 0 && silent->count > 2)
      return;
  }
  fail_msg("the backlog never filled");
}

static void close_silent(const struct silent *silent) {
  for (size_t i = 0; i < silent->count; i++)
    close(silent->fds[i]);
}

static void add_unsupported_address(void) {
  resolver.addresses[resolver.count++] = (gyre_address){.any.sa_family = UINT16_MAX};
}

TEST(addresses_are_tried_until_one_connects) {
  struct sockaddr_in address;
  int listener = make_listener(&address);
  reset_resolver();
  add_unsupported_address();
  resolver_add(unused_address());
  resolver_add(address);
  assert_connected_to(connect_host(NAME, 1), listener);
  close(listener);
}

TEST(a_refusal_explains_more_than_a_missing_family) {
  reset_resolver();
  add_unsupported_address();
  assert_int_equal(connect_host(NAME, 1), -EAFNOSUPPORT);
  resolver_add(unused_address());
  add_unsupported_address();
  assert_int_equal(connect_host(NAME, 1), -ECONNREFUSED);
}

TEST(a_silent_address_gets_only_a_share_of_the_time) {
  struct silent silent;
  struct sockaddr_in address;
  struct call call = {0};
  int listener = make_listener(&address);
  make_silent(&silent);
  reset_resolver();
  resolver_add(silent.address);
  for (int i = 0; i < 3; i++)
    resolver_add(address);
  int open_fds = count_open_fds();
  ssize_t result = -ETIMEDOUT;
  /* On a busy machine it takes longer, but it always beats the fixed delay of 250 ms. */
  for (uint64_t ns = 30 * MS; result == -ETIMEDOUT && ns < 250 * MS; ns *= 2) {
    assert_ok(gyre_connect_host(loop, &call.op, NAME, 1, record));
    gyre_update_time(loop);
    assert_ok(gyre_set_deadline(loop, &call.op, gyre_now_ns(loop) + ns));
    result = result_of(&call);
  }
  assert_int_equal(count_open_fds(), open_fds + 1);
  assert_connected_to(result, listener);
  close_silent(&silent);
  close(listener);
}

TEST(a_deadline_or_a_cancel_at_any_step_closes_every_socket) {
  struct silent silent;
  struct call call = {0};
  make_silent(&silent);
  int open_fds = count_open_fds();
  for (int steps = 0; steps < 4; steps++) {
    assert_ok(gyre_connect_host(loop, &call.op, "127.0.0.1", port_of(silent.fds[0]), record));
    turns(steps);
    gyre_unref(loop, &call.op.source);
    assert_false(gyre_alive(loop));
    gyre_ref(loop, &call.op.source);
    assert_ok(gyre_cancel(loop, &call.op));
    assert_int_equal(result_of(&call), -ECANCELED);
  }
  reset_resolver();
  for (int i = 0; i < 3; i++)
    resolver_add(silent.address);
  assert_ok(gyre_connect_host(loop, &call.op, NAME, 1, record));
  assert_ok(gyre_set_deadline(loop, &call.op, gyre_clock_ns() + 10 * MS));
  assert_int_equal(result_of(&call), -ETIMEDOUT);
  assert_int_equal(count_open_fds(), open_fds);
  unstick_resolver();
  close_silent(&silent);
}

TEST(a_connect_under_way_stays_the_parents) {
  struct silent silent;
  make_silent(&silent);
  for (int steps = 0; steps < 4; steps++) {
    assert_ok(gyre_connect_host(loop, &forked.op, "127.0.0.1", port_of(silent.fds[0]), record));
    turns(steps);
    run_in_child(find_it_cancelled);
    assert_ok(gyre_set_deadline(loop, &forked.op, gyre_clock_ns() + MS));
    assert_int_equal(result_of(&forked), -ETIMEDOUT);
  }
  close_silent(&silent);
}

TEST(a_chain_uses_the_socket_and_an_embedder_hears_of_each_step) {
  struct sockaddr_in address;
  struct call connect = {0}, send = {0}, closing = {0};
  const struct iovec hello = {(char *)"hello", 5};
  int listener = make_listener(&address);
  int loop_fd = gyre_loop_fd(loop);
  reset_resolver();
  resolver_add(unused_address());
  resolver_add(address);
  turns(2);
  assert_ok(gyre_connect_host(loop, &connect.op, NAME, 1, record));
  assert_ok(
      gyre_send(loop, gyre_after(&connect.op, &send.op), GYRE_PREVIOUS_FD, &hello, 1, record));
  assert_ok(gyre_close(loop, gyre_after(&send.op, &closing.op), GYRE_PREVIOUS_FD, record));
  do
    await_events(loop_fd, POLLIN);
  while (gyre_run(loop, GYRE_RUN_NOWAIT) > 0);
  assert_int_equal(result_of(&send), 5);
  assert_ok(result_of(&closing));
  char bytes[8];
  int server = accept(listener, NULL, NULL);
  assert_int_equal(recv(server, bytes, sizeof bytes, MSG_WAITALL), 5);
  close(server);
  close(listener);
  unstick_resolver();
}
