/* The ring's hazards for receives, sends and accepts. */
#include "tools.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

static int fds[2];
static struct call call;
static char byte;
static struct iovec piece = {&byte, 1};

static void start_accept(int listener) {
  assert_ok(gyre_accept(loop, &call.op, listener, NULL, NULL, record));
}

static void close_accepted(void) {
  assert_true(result_of(&call) >= 0);
  close((int)call.result);
}

enum { MOVED_BYTES = 1 << 20 };
static unsigned char moved[2][MOVED_BYTES];
static size_t moved_count;

static void receive_an_eighth(void) {
  receive_all(fds[0], moved[1] + moved_count, MOVED_BYTES / 8);
  moved_count += MOVED_BYTES / 8;
}

static void make_loop(void) {
  assert_ok(gyre_loop_create(NULL, &loop));
}

static void destroy_loop(void) {
  assert_ok(gyre_loop_destroy(loop));
}

TEST(hazard_08_a_send_goes_on_across_threads_with_no_byte_lost_or_doubled) {
  for (size_t i = 0; i < MOVED_BYTES; i++)
    moved[0][i] = (unsigned char)(i ^ i >> 8 ^ i >> 16);
  const struct iovec all = {moved[0], MOVED_BYTES};
  for (enum link kind = 0; kind < STREAM_LINKS; kind++) {
    on_another_thread(destroy_loop);
    on_another_thread(make_loop);
    make_link(kind, fds);
    assert_ok(setsockopt(fds[1], SOL_SOCKET, SO_SNDBUF, &(int){32768}, sizeof(int)));
    assert_ok(gyre_send(loop, &call.op, fds[1], &all, 1, record));
    for (moved_count = 0; moved_count < MOVED_BYTES;)
      on_another_thread(receive_an_eighth);
    assert_int_equal(result_of(&call), MOVED_BYTES);
    assert_memory_equal(moved[0], moved[1], MOVED_BYTES);
    discard_both(fds);
  }
}

static void *write_soon(void *unused) {
  sleep_ms(10);
  assert_int_equal(write(fds[1], "x", 1), 1);
  return unused;
}

/* epoll_wait is never restarted, so any task work shows as EINTR. */
static void block_in_callback(gyre_loop *unused UNUSED, gyre_timer *timer UNUSED) {
  pthread_t thread;
  int empty = epoll_create1(0);
  assert_ok(pthread_create(&thread, NULL, write_soon, NULL));
  assert_ok(epoll_wait(empty, &(struct epoll_event){0}, 1, 50));
  assert_ok(pthread_join(thread, NULL));
  close(empty);
  note("undisturbed");
}

TEST(hazard_11_blocking_calls_in_callbacks_are_undisturbed) {
  for (enum link kind = 0; kind < LINK_KINDS; kind++) {
    gyre_timer timer = {0};
    make_link(kind, fds);
    if (kind == LINK_PIPE)
      assert_ok(gyre_poll(loop, &call.op, fds[0], GYRE_IN, record));
    else
      start_recv(&call, fds[0], &byte, 1);
    turns(2);
    gyre_timer_start(loop, &timer, 0, block_in_callback);
    assert_int_equal(result_of(&call), 1);
    assert_notes("undisturbed");
    discard_both(fds);
  }
}

TEST(hazard_12_bytes_that_nobody_asked_for_stay_in_the_kernel) {
  for (enum link kind = 0; kind < SOCKET_LINKS; kind++) {
    make_link(kind, fds);
    start_recv(&call, fds[0], &byte, 1);
    turns(2);
    assert_int_equal(write(fds[1], "a", 1), 1);
    assert_int_equal(result_of(&call), 1);
    feed(fds, "rest");
    assert_sleeps();
    assert_int_equal(drain(fds[0]), 4);
    discard_both(fds);
  }
}

static void accept_one_of_three(void) {
  struct sockaddr_in address;
  int listener = make_listener(&address);
  start_accept(listener);
  turns(2);
  for (int i = 0; i < 3; i++)
    close(connect_to(&address));
  close_accepted();
  turns(3);
  start_accept(listener);
  turns(1);
  assert_ok(gyre_release_fd(loop, listener));
  int left = 2;
  if (result_of(&call) != -ECANCELED) {
    assert_ok(close((int)call.result));
    left--;
  }
  for (; left > 0; left--) {
    await_events(listener, POLLIN);
    assert_ok(close(accept(listener, NULL, NULL)));
  }
  close(listener);
}

TEST(hazard_12_connections_that_nobody_asked_for_stay_in_the_backlog) {
  accept_one_of_three();
  use_loop_with((gyre_options){.settings = "pin_ports"});
  accept_one_of_three();
}

TEST(hazard_13_an_idle_worker_accepts_while_the_others_are_busy) {
  struct sockaddr_in address;
  int listener = make_listener(&address);
  gyre_loop *loops[3] = {loop};
  struct call accepts[3] = {0};
  for (int i = 0; i < 3; i++) {
    if (i > 0)
      assert_ok(gyre_loop_create(NULL, &loops[i]));
    assert_ok(gyre_accept(loops[i], &accepts[i].op, listener, NULL, NULL, record));
    assert_int_equal(gyre_run(loops[i], GYRE_RUN_NOWAIT), 1);
  }
  for (int i = 1; i <= 3; i++) {
    loop = loops[i % 3];
    close(connect_to(&address));
    assert_ok(close((int)result_of(&accepts[i % 3])));
    if (i < 3)
      assert_ok(gyre_loop_destroy(loop));
  }
  discard(listener);
}

TEST(hazard_14_a_burst_arrives_whole_with_its_empty_datagrams) {
  enum { BURST = 60 };
  static char buffers[BURST][4];
  struct call calls[BURST] = {0};
  use_loop_with((gyre_options){.settings = "ring_size=2"});
  make_link(LINK_UDP, fds);
  for (int round = 0; round < 3; round++) {
    for (int i = 0; i < BURST; i++)
      start_recv(&calls[i], fds[0], buffers[i], sizeof buffers[i]);
    turns(round);
    for (int i = 0; i < BURST; i++)
      assert_int_equal(send(fds[1], "abc", (size_t)i % 4, 0), i % 4);
    for (int i = 0; i < BURST; i++)
      assert_int_equal(result_of(&calls[i]), i % 4);
  }
  discard_both(fds);
}

static bool flooding;

static void receive_and_refill(gyre_loop *unused UNUSED, gyre_op *op, ssize_t result) {
  static char buffer[4096];
  if (!flooding)
    return;
  assert_true(result > 0);
  fill_socket(fds[1]);
  assert_ok(gyre_recv(loop, op, fds[0], buffer, sizeof buffer, 0, receive_and_refill));
}

TEST(hazard_15_a_busy_socket_starves_no_other) {
  gyre_op busy = {0};
  int quiet[2];
  make_socket_pair(fds);
  make_socket_pair(quiet);
  flooding = true;
  receive_and_refill(loop, &busy, 1);
  for (int round = 0; round < 100; round++) {
    start_recv(&call, quiet[0], &byte, 1);
    turns(3);
    assert_int_equal(write(quiet[1], "x", 1), 1);
    assert_int_equal(result_of(&call), 1);
  }
  assert_true(gyre_active(&busy.source));
  flooding = false;
  discard_both(fds);
  discard_both(quiet);
  run();
}

static void send_to_nobody(void) {
  const struct msghdr message = {.msg_iov = &piece, .msg_iovlen = 1};
  signal(SIGPIPE, SIG_DFL);
  for (enum link kind = 0; kind < STREAM_LINKS; kind++) {
    make_link(kind, fds);
    assert_ok(shutdown(fds[1], SHUT_WR));
    assert_ok(gyre_send(loop, &call.op, fds[1], &piece, 1, record));
    assert_int_equal(result_of(&call), -EPIPE);
    assert_ok(gyre_sendmsg(loop, &call.op, fds[1], &message, 0, record));
    assert_int_equal(result_of(&call), -EPIPE);
    discard_both(fds);
  }
}

TEST(hazard_17_no_send_raises_sigpipe) {
  run_in_child(send_to_nobody);
}

static void accept_at_the_fd_limit(void) {
  struct sockaddr_in address;
  int listener = make_listener(&address);
  start_accept(listener);
  turns(2);
  int spare = make_tcp();
  struct rlimit limit;
  assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
  limit.rlim_cur = 64;
  assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
  while (dup(spare) >= 0)
    continue;
  assert_ok(connect(spare, (struct sockaddr *)&address, sizeof address));
  assert_int_equal(result_of(&call), -EMFILE);
  assert_sleeps();
  assert_int_equal(call.callbacks, 0);
  close(spare);
  start_accept(listener);
  close_accepted();
}

TEST(hazard_18_the_fd_limit_is_reported_once_and_accepting_resumes) {
  run_in_child(accept_at_the_fd_limit);
}
