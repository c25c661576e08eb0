/* Ways in which a ring holds on to files, threads and fd numbers, none of which may show. */
#include "ends.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { CROWD = 64 };

static struct end end, crowd[CROWD];
static uv_tcp_t server;
static uv_udp_t receiver;
static uv_poll_t poller;
static uv_write_t write_request;
static struct sockaddr_in tcp_address, udp_address;

static void ignore_datagram(uv_udp_t *udp, ssize_t count, const uv_buf_t *buffer,
                            const struct sockaddr *sender, unsigned flags) {
  (void)udp, (void)count, (void)buffer, (void)sender, (void)flags;
}

static void take_ports(void) {
  int size = sizeof udp_address;
  listen_on_loopback(&server, &tcp_address, note_connection);
  assert_ok(uv_ip4_addr("127.0.0.1", 0, &udp_address));
  assert_ok(uv_udp_init(loop, &receiver));
  assert_ok(uv_udp_bind(&receiver, (struct sockaddr *)&udp_address, 0));
  assert_ok(uv_udp_getsockname(&receiver, (struct sockaddr *)&udp_address, &size));
  assert_ok(uv_udp_recv_start(&receiver, give_buffer, ignore_datagram));
  turn();
}

static void close_ports(void) {
  uv_close((uv_handle_t *)&server, NULL);
  uv_close((uv_handle_t *)&receiver, NULL);
}

static bool binds(int type, const struct sockaddr_in *address) {
  int fd = socket(AF_INET, type, 0);
  int result = bind(fd, (const struct sockaddr *)address, sizeof *address);
  close(fd);
  return result == 0;
}

static void assert_ports_are_free(void) {
  assert_true(binds(SOCK_STREAM, &tcp_address));
  assert_true(binds(SOCK_DGRAM, &udp_address));
}

static void assert_peer_sees_the_end(void) {
  assert_true(events_of(end.peer, POLLRDHUP, 5000) & (POLLRDHUP | POLLHUP | POLLERR));
}

/* More completions wait than one enter delivers. */
static void keep_the_loop_busy(void) {
  turn();
  for (int i = 0; i < CROWD; i++)
    send_byte(crowd[i].peer);
}

TEST(hazard_01_close_lets_go_at_once_however_busy_the_loop_is) {
  static char large[16 << 20];
  for (int i = 0; i < CROWD; i++)
    open_reader(&crowd[i], OVER_LOCAL_SOCKET);
  for (int writes = 0; writes < 2; writes++)
    EACH_STREAM (medium) {
      open_end(&end, medium, writes);
      if (writes)
        assert_ok(
            uv_write(&write_request, &end.as.stream, &(uv_buf_t){large, sizeof large}, 1, NULL));
      else
        start_counting(&end);
      keep_the_loop_busy();
      uv_close(&end.as.handle, NULL);
      while (writes && events_of(end.peer, POLLIN | POLLRDHUP, 5000) == POLLIN)
        drain(end.peer);
      assert_peer_sees_the_end();
      close_end(&end);
    }
  take_ports();
  keep_the_loop_busy();
  close_ports();
  assert_ports_are_free();
  for (int i = 0; i < CROWD; i++)
    close(crowd[i].peer);
}

TEST(hazard_01_a_stopped_poll_handle_holds_no_file) {
  EACH_STREAM (medium) {
    int fds[2];
    make_pair(medium, false, fds);
    end.peer = fds[1];
    assert_ok(uv_poll_init(loop, &poller, fds[0]));
    assert_ok(uv_poll_start(&poller, UV_READABLE, note_poll));
    turn();
    assert_ok(uv_poll_stop(&poller));
    close(fds[0]);
    assert_peer_sees_the_end();
    close(fds[1]);
    close_and_wait(&poller);
  }
}

/* Returns in both processes. The child has its own loop, and `link` joins the two. */
static pid_t split(int *link) {
  int fds[2];
  assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
  pid_t child = fork();
  assert_true(child >= 0);
  *link = fds[child == 0];
  close(fds[child != 0]);
  if (child == 0) {
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    alarm(60);
    assert_ok(uv_loop_fork(loop));
  }
  return child;
}

static void await_byte(int link) {
  char byte;
  assert_int_equal(read(link, &byte, 1), 1);
}

static void reap(pid_t child, int link, int expected_status) {
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, expected_status);
  close(link);
}

/* Another process may take a port that has become free, but a ring would keep one in each round. */
TEST(hazard_02_ports_are_free_as_soon_as_the_process_is_gone) {
  int rounds_with_taken_port = 0;
  for (int round = 0; round < 10; round++) {
    int link;
    bool killed = round % 2;
    struct sockaddr_in addresses[3];
    pid_t child = split(&link);
    if (child == 0) {
      assert_ok(uv_poll_init(loop, &poller, make_listener(&addresses[2])));
      assert_ok(uv_poll_start(&poller, UV_READABLE, note_poll));
      take_ports();
      addresses[0] = tcp_address;
      addresses[1] = udp_address;
      assert_int_equal(write(link, addresses, sizeof addresses), sizeof addresses);
      _exit(killed ? uv_run(loop, UV_RUN_DEFAULT) : 0);
    }
    assert_int_equal(read(link, addresses, sizeof addresses), sizeof addresses);
    if (killed)
      assert_ok(kill(child, SIGKILL));
    reap(child, link, killed ? SIGKILL : 0);
    rounds_with_taken_port += !binds(SOCK_STREAM, &addresses[0]) ||
                              !binds(SOCK_DGRAM, &addresses[1]) ||
                              !binds(SOCK_STREAM, &addresses[2]);
  }
  assert_in_range(rounds_with_taken_port, 0, 1);
}

static void die_while_watching(enum medium medium, bool polls, bool killed) {
  open_end(&end, medium, false);
  int link;
  pid_t child = split(&link);
  if (child == 0) {
    if (polls) {
      assert_ok(uv_poll_init(loop, &poller, end.fd));
      assert_ok(uv_poll_start(&poller, UV_READABLE, note_poll));
    } else {
      start_counting(&end);
    }
    turn();
    await_byte(link);
    _exit(killed ? raise(SIGKILL) : 0);
  }
  close_and_wait(&end.as.handle);
  send_byte(link);
  reap(child, link, killed ? SIGKILL : 0);
  assert_true(events_of(end.peer, 0, 0) & (POLLHUP | POLLERR));
  close(end.peer);
}

/* Node.js's cluster counts on a worker's channel ending before its exit is known. */
TEST(hazard_02_pipes_and_local_sockets_end_before_their_process_is_reaped) {
  for (int round = 0; round < 12; round++) {
    die_while_watching(OVER_LOCAL_SOCKET, round & 1, round & 2);
    die_while_watching(OVER_PIPE, round & 1, round & 2);
  }
}

TEST(hazard_03_a_child_that_closes_everything_leaves_the_parent_alone) {
  EACH_MEDIUM (medium) {
    int link;
    open_reader(&end, medium);
    take_ports();
    pid_t child = split(&link);
    if (child == 0) {
      turn();
      close_ports();
      close_end(&end);
      send_byte(link);
      await_byte(link);
      _exit(0);
    }
    await_byte(link);
    send_byte(end.peer);
    RUN_UNTIL(end.bytes == 1);
    /* The child still lives, and holds nothing. */
    close_ports();
    uv_close(&end.as.handle, NULL);
    assert_ports_are_free();
    if (medium != OVER_UDP)
      assert_peer_sees_the_end();
    send_byte(link);
    reap(child, link, 0);
    close_end(&end);
  }
}

TEST(hazard_03_a_child_that_ignores_the_loop_pins_nothing) {
  int link[2];
  assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, link));
  open_reader(&end, OVER_TCP);
  turn();
  pid_t child = fork();
  if (child == 0) {
    char byte;
    close(end.fd);
    close(link[0]);
    _exit(write(link[1], "x", 1) != 1 || read(link[1], &byte, 1) != 1);
  }
  await_byte(link[0]);
  uv_close(&end.as.handle, NULL);
  assert_peer_sees_the_end();
  send_byte(link[0]);
  reap(child, link[0], 0);
  close(link[1]);
  close(end.peer);
}

/* Like _Fork and clone, this runs no fork handler. The child lives until `link` is closed. */
static pid_t start_idle_clone(const int link[2]) {
  pid_t child = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
  if (child == 0) {
    char byte;
    close(link[0]);
    _exit((int)read(link[1], &byte, 1));
  }
  return child;
}

static void connect_and_die(const int idle_link[2], bool polls) {
  turn();
  assert_true(start_idle_clone(idle_link) > 0);
  int fd = connect_to(&tcp_address);
  if (polls) {
    assert_ok(uv_poll_init(loop, &poller, fd));
    assert_ok(uv_poll_start(&poller, UV_READABLE, note_poll));
  } else {
    assert_ok(uv_tcp_init(loop, &end.as.tcp));
    assert_ok(uv_tcp_open(&end.as.tcp, fd));
    assert_ok(uv_read_start(&end.as.stream, give_buffer, note_read));
  }
  turn();
  raise(SIGKILL);
}

static void outlive_a_parent(void) {
  assert_ok(unsetenv("GYRE_OPTIONS")); /* some settings put connections on the ring */
  static uv_loop_t fresh;
  int listener = make_listener(&tcp_address);
  for (int polls = 0; polls < 2; polls++) {
    int link[2];
    assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, link));
    pid_t parent = fork();
    if (parent == 0) {
      assert_ok(uv_loop_init(loop = &fresh));
      connect_and_die(link, polls);
    }
    reap(parent, link[1], SIGKILL);
    assert_int_equal(events_of(listener, POLLIN, 5000), POLLIN);
    end.peer = accept(listener, NULL, NULL);
    assert_peer_sees_the_end();
    close(link[0]);
  }
}

TEST(hazard_29_a_connection_ends_with_its_process_although_a_raw_clone_lives_on) {
  run_in_child(outlive_a_parent);
}

TEST(hazard_07_a_regular_file_cannot_be_polled) {
  write_file("file", "x", 1);
  const char *const paths[] = {"file", "."};
  for (size_t i = 0; i < COUNT_OF(paths); i++) {
    int fd = open(paths[i], O_RDONLY);
    assert_int_equal(uv_poll_init(loop, &poller, fd), UV_EPERM);
    close(fd);
  }
}

static void on_a_new_thread(uv_thread_cb body) {
  uv_thread_t thread;
  assert_ok(uv_thread_create(&thread, body, NULL));
  assert_ok(uv_thread_join(&thread));
}

static void make_loop(void *unused) {
  (void)unused;
  assert_ok(uv_loop_init(loop));
  EACH_MEDIUM (medium)
    open_reader(&crowd[medium], medium);
  open_end(&end, OVER_LOCAL_SOCKET, true);
  fill_socket(end.fd);
  write_byte(&write_request, &end, note_write);
}

static void take_a_turn(void *unused) {
  (void)unused;
  turn();
}

static void close_loop(void *unused) {
  (void)unused;
  EACH_MEDIUM (medium)
    close_end(&crowd[medium]);
  close_end(&end);
  assert_ok(uv_loop_close(loop));
}

TEST(hazard_08_a_loop_can_move_from_thread_to_thread) {
  assert_ok(uv_loop_close(loop));
  on_a_new_thread(make_loop);
  for (size_t round = 0; round < 6; round++) {
    on_a_new_thread(take_a_turn);
    EACH_MEDIUM (medium) {
      assert_int_equal(crowd[medium].bytes, round);
      assert_ok(crowd[medium].status);
      send_byte(crowd[medium].peer);
    }
  }
  assert_notes("");
  drain(end.peer);
  on_a_new_thread(take_a_turn);
  assert_notes("write:0");
  on_a_new_thread(close_loop);
  assert_ok(uv_loop_init(loop));
}

static void stay_busy(uv_check_t *check) {
  send_byte(*(int *)check->data);
  await_byte(*(int *)check->data);
  _exit(0);
}

TEST(hazard_13_an_idle_worker_accepts_while_another_is_busy) {
  static uv_check_t check;
  int link;
  listen_on_loopback(&server, &tcp_address, note_connection);
  pid_t child = split(&link);
  if (child == 0) {
    start_check(&check, (const char *)&link, stay_busy);
    turn();
  }
  await_byte(link);
  turn();
  int client = connect_to(&tcp_address);
  uv_run(loop, UV_RUN_ONCE);
  assert_notes("connection:0");
  send_byte(link);
  reap(child, link, 0);
  close(client);
}

static void accept_at_the_limit(void) {
  struct rlimit limit;
  assert_ok(uv_loop_fork(loop));
  listen_on_loopback(&server, &tcp_address, note_connection);
  turn();
  int early = connect_to(&tcp_address);
  assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
  assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, limit.rlim_max}));
  while (dup(early) >= 0)
    continue;
  assert_true(run_for_ms(100) < 50 * MS);
  assert_true(events_of(early, POLLRDHUP, 5000) & POLLRDHUP);
  assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
  connect_to(&tcp_address);
  uv_run(loop, UV_RUN_ONCE);
  assert_notes("connection:0");
}

TEST(hazard_18_a_listener_rests_at_the_fd_limit_and_then_goes_on) {
  run_in_child(accept_at_the_limit);
}

/* The old handle's watch is unsubmitted, armed, or has fired. */
TEST(hazard_25_a_new_file_never_sees_an_old_request) {
  for (int stage = 0; stage < 3; stage++)
    EACH_MEDIUM (medium) {
      int fds[2];
      open_reader(&end, medium);
      make_pair(medium, false, fds);
      if (stage > 0)
        turn();
      if (stage > 1)
        send_byte(end.peer);
      uv_close(&end.as.handle, NULL);
      assert_int_equal(dup2(fds[0], end.fd), end.fd);
      assert_ok(uv_poll_init(loop, &poller, end.fd));
      assert_ok(uv_poll_start(&poller, UV_READABLE, note_poll));
      turn();
      assert_notes("");
      send_byte(fds[1]);
      turn();
      assert_notes("events:1");
      assert_int_equal(end.calls, 0);
      assert_int_equal(drain(end.fd), 1);
      close_and_wait(&poller);
      close(end.fd);
      close(end.peer);
      close(fds[0]);
      close(fds[1]);
    }
}
