/* The ring's hazards for whatever waits on an fd, in every way that the API offers. */
#include "tools.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/wait.h>

enum way { LEVEL, LEVEL_SET, EDGE, EDGE_SET, POLL_OP, TRANSFER, WAYS };
enum { LEVEL_WAYS = EDGE, CROWD = 300 };

#define FOR_EACH(ways, links)                                                                      \
  for (enum way way = 0; way < (enum way)(ways); way++)                                            \
    for (enum link kind = 0; kind < (links); kind++)                                               \
      if (way != TRANSFER || kind != LINK_PIPE)

static int fds[2];
static struct probe probe;
static struct call call;
static gyre_watch_set *set;
static int set_callbacks;
static char byte;

static void count_event(gyre_watch_set *own UNUSED, const struct epoll_event *event UNUSED,
                        void *context UNUSED) {
  set_callbacks++;
}

static void start_transfer(int fd, uint32_t events) {
  static const struct iovec piece = {&byte, 1};
  int listens = 0;
  getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens});
  if (listens)
    assert_ok(gyre_accept(loop, &call.op, fd, NULL, NULL, record));
  else if (events == GYRE_IN)
    start_recv(&call, fd, &byte, 1);
  else
    assert_ok(gyre_send(loop, &call.op, fd, &piece, 1, record));
}

static void start(enum way way, int fd, uint32_t events) {
  probe.callbacks = call.callbacks = set_callbacks = 0;
  set = gyre_watch_create(loop, count_event, NULL);
  if (way == LEVEL || way == EDGE)
    start_probe(&probe, fd, events | (way == EDGE ? GYRE_EDGE : 0));
  else if (way == LEVEL_SET || way == EDGE_SET)
    add_watch(set, fd, events | (way == EDGE_SET ? EPOLLET : 0));
  else if (way == POLL_OP)
    assert_ok(gyre_poll(loop, &call.op, fd, events, record));
  else
    start_transfer(fd, events);
}

static int callbacks(void) {
  return probe.callbacks + call.callbacks + set_callbacks;
}

/* After the fds are gone. */
static void finish(void) {
  assert_ok(gyre_watch_destroy(set));
  run();
}

static struct probe crowd[CROWD];

static void start_crowd(uint32_t events) {
  for (int i = 0; i < CROWD; i++)
    start_probe(&crowd[i], eventfd(0, EFD_NONBLOCK), events);
}

static void rouse_crowd(void) {
  for (int i = 0; i < CROWD; i++)
    assert_ok(eventfd_write(crowd[i].watcher.fd, 1));
}

static void end_crowd(void) {
  for (int i = 0; i < CROWD; i++)
    discard(crowd[i].watcher.fd);
}

static void assert_peer_sees_the_end(enum way way, enum link kind, uint32_t events) {
  const int own = events == GYRE_OUT;
  make_link(kind, fds);
  if (own)
    choke(fds[1]);
  start(way, fds[own], events);
  start_crowd(GYRE_IN);
  turns(2);
  rouse_crowd();
  discard(fds[own]);
  while (own && (drain(fds[0]), read(fds[0], &byte, 1) != 0))
    await_events(fds[0], POLLIN);
  await_events(fds[!own], POLLRDHUP);
  close(fds[!own]);
  end_crowd();
  finish();
}

TEST(hazard_01_the_peer_sees_a_close_without_a_run_however_busy_the_loop_is) {
  FOR_EACH(WAYS, LINK_KINDS) {
    if (kind == LINK_UDP)
      continue;
    assert_peer_sees_the_end(way, kind, GYRE_IN);
    assert_peer_sees_the_end(way, kind, GYRE_OUT);
  }
}

static int open_port(int type, struct sockaddr_in *address) {
  return type == SOCK_STREAM ? make_listener(address) : make_udp(address);
}

static void for_each_port(void (*body)(enum way way, int type)) {
  for (enum way way = 0; way < WAYS; way++) {
    body(way, SOCK_STREAM);
    body(way, SOCK_DGRAM);
  }
}

static void close_and_bind(enum way way, int type) {
  struct sockaddr_in address;
  int fd = open_port(type, &address);
  start(way, fd, GYRE_IN);
  turns(2);
  assert_false(can_bind(type, &address));
  assert_ok(gyre_watch_close(set, fd));
  assert_true(can_bind(type, &address));
  finish();
}

TEST(hazard_01_a_port_binds_straight_after_its_close) {
  for_each_port(close_and_bind);
  use_loop_with((gyre_options){.settings = "pin_ports"});
  for_each_port(close_and_bind);
}

static void kill_and_bind(enum way way, int type) {
  struct sockaddr_in address;
  int fd = open_port(type, &address);
  pid_t child = fork();
  if (child == 0) {
    start(way, fd, GYRE_IN);
    turns(2);
    raise(SIGKILL);
  }
  close(fd);
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_true(can_bind(type, &address));
  assert_int_equal(status, SIGKILL);
}

TEST(hazard_02_a_port_binds_straight_after_its_process_is_killed) {
  for_each_port(kill_and_bind);
}

TEST(hazard_02_a_watched_pipe_or_local_socket_ends_before_its_process_is_reaped) {
  FOR_EACH(POLL_OP, LINK_KINDS) {
    if (kind == LINK_TCP || kind == LINK_UDP)
      continue;
    make_link(kind, fds);
    pid_t child = fork();
    if (child == 0) {
      start(way, fds[0], GYRE_IN);
      turns(2);
      raise(SIGKILL);
    }
    close(fds[0]);
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_int_equal(poll(&(struct pollfd){fds[1]}, 1, 0), 1);
    close(fds[1]);
  }
}

static void bind_beside_a_child(enum way way, int type) {
  struct sockaddr_in address;
  int fd = open_port(type, &address);
  start(way, fd, GYRE_IN);
  turns(2);
  pid_t child = fork();
  if (child == 0) {
    close(fd);
    raise(SIGSTOP);
    _exit(0);
  }
  assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
  discard(fd);
  bool bound = can_bind(type, &address);
  assert_ok(kill(child, SIGKILL));
  assert_int_equal(waitpid(child, NULL, 0), child);
  assert_true(bound);
  finish();
}

TEST(hazard_03_a_child_that_closed_its_copy_pins_no_port) {
  for_each_port(bind_beside_a_child);
}

TEST(hazard_04_what_stays_ready_is_reported_once_every_turn) {
  FOR_EACH(LEVEL_WAYS, LINK_KINDS) {
    for (int own = 0; own < 2; own++) {
      make_link(kind, fds);
      start(way, fds[own], own ? GYRE_OUT : GYRE_IN);
      feed(fds, "x");
      for (int turn = 1; turn <= 5; turn++) {
        assert_int_equal(gyre_run(loop, turn % 2 ? GYRE_RUN_ONCE : GYRE_RUN_NOWAIT), 1);
        assert_int_equal(callbacks(), turn);
      }
      discard_both(fds);
      finish();
    }
  }
}

TEST(hazard_05_data_drained_before_the_poll_phase_causes_no_callback) {
  FOR_EACH(TRANSFER, LINK_KINDS) {
    make_link(kind, fds);
    start(way, fds[0], GYRE_IN);
    turns(2);
    feed(fds, "x");
    drain(fds[0]);
    turns(3);
    assert_int_equal(callbacks(), 0);
    feed(fds, "x");
    turns(1);
    while (way == POLL_OP && callbacks() == 0)
      turns(1);
    assert_int_equal(callbacks(), 1);
    discard_both(fds);
    finish();
  }
}

TEST(hazard_05_room_filled_before_the_poll_phase_causes_no_callback) {
  FOR_EACH(TRANSFER, LINK_KINDS) {
    if (kind == LINK_UDP)
      continue;
    make_link(kind, fds);
    choke(fds[1]);
    start(way, fds[1], GYRE_OUT);
    turns(2);
    drain(fds[0]);
    choke(fds[1]);
    turns(3);
    assert_int_equal(callbacks(), 0);
    discard_both(fds);
    finish();
  }
}

TEST(hazard_06_a_blocked_writer_whose_peer_has_half_closed_sleeps) {
  FOR_EACH(WAYS, STREAM_LINKS) {
    make_link(kind, fds);
    choke(fds[1]);
    start(way, fds[1], GYRE_OUT);
    turns(2);
    assert_ok(shutdown(fds[0], SHUT_WR));
    await_events(fds[1], POLLRDHUP);
    assert_sleeps();
    assert_int_equal(callbacks(), 0);
    while (callbacks() == 0) {
      drain(fds[0]);
      run_for_ms(1);
    }
    discard_both(fds);
    finish();
  }
}

TEST(hazard_07_a_regular_file_cannot_be_watched_and_polls_as_ready) {
  write_file("file", "x", 1);
  int fd = open("file", O_RDONLY);
  start(POLL_OP, fd, GYRE_IN);
  assert_int_equal(gyre_check_pollable(loop, fd), -EPERM);
  assert_int_equal(gyre_watch_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN}), -1);
  assert_int_equal(errno, EPERM);
  assert_int_equal(result_of(&call), GYRE_IN);
  discard(fd);
  finish();
}

static void take_turns(void) {
  turns(2);
}

static void run_until_called(void) {
  while (callbacks() == 0)
    assert_true(gyre_run(loop, GYRE_RUN_ONCE) >= 0);
}

static void close_own_end(void) {
  discard(fds[0]);
}

TEST(hazard_08_a_wait_outlives_the_thread_that_began_it) {
  FOR_EACH(WAYS, LINK_KINDS) {
    make_link(kind, fds);
    start(way, fds[0], GYRE_IN);
    on_another_thread(take_turns);
    take_turns();
    assert_int_equal(callbacks(), 0);
    feed(fds, "x");
    on_another_thread(run_until_called);
    if (way >= POLL_OP)
      assert_int_equal(call.result, 1);
    close_own_end();
    close(fds[1]);
    finish();
  }
}

TEST(hazard_08_another_thread_can_close_what_waits) {
  FOR_EACH(WAYS, STREAM_LINKS) {
    make_link(kind, fds);
    start(way, fds[0], GYRE_IN);
    take_turns();
    on_another_thread(close_own_end);
    await_events(fds[1], POLLRDHUP);
    close(fds[1]);
    finish();
  }
}

static void assert_crowd_is_served_in_one_turn(uint32_t mode) {
  start_crowd(GYRE_IN | mode);
  turns(1);
  for (int round = 0; round < 3; round++) {
    for (int i = 0; i < CROWD; i++)
      crowd[i].callbacks = 0;
    rouse_crowd();
    rouse_crowd();
    turns(1);
    for (int i = 0; i < CROWD; i++)
      assert_int_equal(crowd[i].callbacks, 1);
  }
  end_crowd();
}

TEST(hazard_10_one_turn_serves_every_ready_fd) {
  const uint32_t modes[] = {0, GYRE_EDGE, GYRE_HINT, GYRE_UNPINNED};
  for (size_t i = 0; i < COUNT_OF(modes); i++)
    assert_crowd_is_served_in_one_turn(modes[i]);
}

TEST(hazard_14_edges_go_on_after_the_queues_overflow) {
  use_loop_with((gyre_options){.settings = "ring_size=2"});
  assert_crowd_is_served_in_one_turn(GYRE_EDGE);
}

TEST(hazard_25_a_new_file_never_sees_an_old_request) {
  FOR_EACH(WAYS, LINK_KINDS) {
    for (int turns_before = 0; turns_before < 3; turns_before++) {
      int fresh[2];
      make_link(kind, fds);
      make_socket_pair(fresh);
      feed(fresh, "new");
      start(way, fds[0], turns_before == 0 && kind != LINK_PIPE ? GYRE_OUT : GYRE_IN);
      turns(turns_before / 2);
      assert_ok(gyre_watch_close(set, fds[0]));
      assert_int_equal(dup2(fresh[0], fds[0]), fds[0]);
      turns(2);
      finish();
      assert_int_equal(callbacks(), way >= POLL_OP);
      assert_true(way < POLL_OP || call.result == -ECANCELED);
      assert_int_equal(drain(fresh[0]), 3);
      assert_int_equal(drain(fresh[1]), 0);
      discard_both(fresh);
      discard_both(fds);
    }
  }
}
