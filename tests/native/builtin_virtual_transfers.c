/* Virtual time: transfers that repeat whatever TCP's timers do, and injected errors. */
#include "virtual.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/wait.h>

/* ---- Repeating ---- */

enum { PAIRS = 3, BULK_BYTES = 5 << 20, SMALL_SENDS = 30 };

static char bulk[BULK_BYTES];
static const struct iovec all_of_bulk = {bulk, BULK_BYTES};
static struct pair {
  int fds[2];
  gyre_op receive, send;
  struct iovec piece;
  size_t sends_left, bytes_left;
  char buffer[64 << 10];
} pairs[PAIRS];
static uint64_t history; /* a hash of each callback, with its time and its result */
static bool dawdles;

static void remember(const struct pair *pair, ssize_t result) {
  const uint64_t facts[] = {(uint64_t)(pair - pairs), (uint64_t)result, gyre_now_ns(loop)};
  for (size_t i = 0; i < COUNT_OF(facts); i++)
    history = (history ^ facts[i]) * 0x100000001b3U;
}

static void on_receive(gyre_loop *unused UNUSED, gyre_op *op, ssize_t result) {
  struct pair *pair = GYRE_CONTAINER_OF(op, struct pair, receive);
  assert_in_range(result, 1, pair->bytes_left);
  remember(pair, result);
  if ((pair->bytes_left -= (size_t)result) > 0)
    assert_ok(gyre_recv(loop, op, pair->fds[0], pair->buffer, sizeof pair->buffer, 0, on_receive));
}

static void on_send(gyre_loop *unused UNUSED, gyre_op *op, ssize_t result) {
  struct pair *pair = GYRE_CONTAINER_OF(op, struct pair, send);
  assert_int_equal(result, pair->piece.iov_len);
  remember(pair, -result);
  if (dawdles && pair->sends_left == SMALL_SENDS / 2)
    sleep_ms(50); /* longer than a delayed ACK */
  if (--pair->sends_left > 0)
    assert_ok(gyre_send(loop, op, pair->fds[1], &pair->piece, 1, on_send));
}

static void start_pair(struct pair *pair, enum link kind, size_t size, size_t sends) {
  *pair = (struct pair){.piece = {bulk, size}, .sends_left = sends, .bytes_left = size * sends};
  make_link(kind, pair->fds);
  assert_ok(gyre_send(loop, &pair->send, pair->fds[1], &pair->piece, 1, on_send));
  assert_ok(gyre_recv(loop, &pair->receive, pair->fds[0], pair->buffer, sizeof pair->buffer, 0,
                      on_receive));
}

static uint64_t history_of(const char *backend, int seed, const char *settings) {
  simulate_on(backend, seed, settings);
  history = 0;
  start_pair(&pairs[0], LINK_TCP, BULK_BYTES, 1);
  start_pair(&pairs[1], LINK_TCP, 7, SMALL_SENDS);
  start_pair(&pairs[2], LINK_UNIX, 100000, 5);
  run();
  for (size_t i = 0; i < PAIRS; i++)
    discard_both(pairs[i].fds);
  return history;
}

TEST(a_seed_repeats_each_transfer_on_any_backend_and_at_any_speed) {
  uint64_t earlier = 0;
  for (int seed = 1; seed <= 3; seed++) {
    dawdles = false;
    uint64_t expected = history_of("epoll", seed, "");
    assert_int_not_equal(expected, earlier);
    assert_int_equal(history_of("shuffle", seed, "shuffle_over=epoll"), expected);
    assert_int_equal(history_of(NULL, seed, "fast,multishot_recv,ring_polls"), expected);
    dawdles = true;
    assert_int_equal(history_of(NULL, seed, ""), expected);
    earlier = expected;
  }
}

TEST(a_short_message_arrives_whole_for_some_seeds_and_in_pieces_for_others) {
  int whole = 0;
  for (int seed = 1; seed <= 4 * SEEDS; seed++) {
    char buffer[100];
    int fds[2];
    simulate(seed, "");
    make_link(LINK_TCP, fds);
    feed(fds, "hello, world");
    whole += gyre_try_recv(loop, fds[0], buffer, sizeof buffer, 0) == 12;
    discard_both(fds);
  }
  assert_in_range(whole, SEEDS, 4 * SEEDS - 1);
}

TEST(a_sender_without_room_lets_the_clock_jump_and_goes_on_once_its_peer_reads) {
  struct named_timer timer = {.name = "hour"};
  struct call send = {0};
  struct probe peer = {0};
  int fds[2];
  simulate(1, "");
  make_link(LINK_TCP, fds);
  start_probe(&peer, fds[0], GYRE_RDHUP);
  assert_ok(gyre_send(loop, &send.op, fds[1], &all_of_bulk, 1, record));
  gyre_timer_start(loop, &timer.timer, HOUR, note_timer);
  gyre_run(loop, GYRE_RUN_ONCE);
  assert_notes("hour");
  assert_int_equal(send.callbacks, 0);
  receive_all(fds[0], bulk, BULK_BYTES);
  assert_int_equal(result_of(&send), BULK_BYTES);
  discard_both(fds);
}

TEST(a_sender_without_room_hears_that_its_peer_has_gone) {
  struct call send = {0};
  struct probe peer = {0};
  int fds[2];
  simulate(1, "");
  make_link(LINK_TCP, fds);
  start_probe(&peer, fds[0], GYRE_RDHUP);
  assert_ok(gyre_send(loop, &send.op, fds[1], &all_of_bulk, 1, record));
  run_for_ms(100);
  discard(fds[0]);
  assert_true(result_of(&send) < BULK_BYTES);
  discard(fds[1]);
}

static void *drain_late(void *fd) {
  static char buffer[64 << 10];
  sleep_ms(30);
  while (poll(&(struct pollfd){*(int *)fd, POLLIN, 0}, 1, 10000) == 1 &&
         read(*(int *)fd, buffer, sizeof buffer) > 0)
    continue;
  return NULL;
}

/* No fd of the loop's becomes ready when such a reader makes room. */
TEST(a_sender_without_room_goes_on_once_another_thread_or_process_reads) {
  for (int forks = 0; forks < 2; forks++) {
    struct call send = {0};
    pthread_t thread = {0};
    int fds[2];
    simulate(1, "");
    make_link(LINK_TCP, fds);
    assert_ok(gyre_send(loop, &send.op, fds[1], &all_of_bulk, 1, record));
    run_for_ms(100);
    pid_t child = forks ? fork() : -1;
    if (child == 0)
      _exit(drain_late(&fds[0]) != NULL);
    if (forks)
      close(fds[0]);
    else
      assert_ok(pthread_create(&thread, NULL, drain_late, &fds[0]));
    assert_int_equal(result_of(&send), BULK_BYTES);
    assert_ok(shutdown(fds[1], SHUT_WR));
    if (forks)
      assert_int_equal(waitpid(child, NULL, 0), child);
    else
      assert_ok(pthread_join(thread, NULL) | close(fds[0]));
    discard(fds[1]);
  }
}

TEST(a_host_is_woken_when_its_embedded_sender_has_room) {
  struct call send = {0};
  pthread_t thread;
  int fds[2];
  simulate(1, "");
  int loop_fd = gyre_loop_fd(loop);
  make_link(LINK_TCP, fds);
  assert_ok(gyre_send(loop, &send.op, fds[1], &all_of_bulk, 1, record));
  assert_ok(pthread_create(&thread, NULL, drain_late, &fds[0]));
  while (gyre_run(loop, GYRE_RUN_NOWAIT) == 1)
    await_events(loop_fd, POLLIN);
  assert_int_equal(send.result, BULK_BYTES);
  assert_ok(shutdown(fds[1], SHUT_WR));
  assert_ok(pthread_join(thread, NULL));
  discard_both(fds);
}

/* The kernel would drop the rest, and try them again after a real second. */
TEST(a_listener_takes_more_connections_than_its_backlog) {
  struct sockaddr_in address;
  struct probe probe = {0};
  int clients[8];
  simulate(1, "");
  int listener = make_listener(&address);
  assert_ok(listen(listener, 1));
  start_probe(&probe, listener, GYRE_IN);
  for (size_t i = 0; i < COUNT_OF(clients); i++) {
    clients[i] = make_tcp();
    gyre_try_connect(loop, clients[i], (struct sockaddr *)&address, sizeof address);
    await_events(clients[i], POLLOUT);
  }
  for (size_t i = 0; i < COUNT_OF(clients); i++)
    discard(clients[i]);
  discard(listener);
}

/* ---- Injected errors ---- */

TEST(an_injected_reset_reaches_both_ends) {
  char byte;
  for (int sends = 0; sends < 2; sends++) {
    int fds[2];
    simulate(1, "inject_econnreset=100");
    make_link(LINK_TCP, fds);
    assert_int_equal(sends ? gyre_try_send(loop, fds[0], &(struct iovec){bulk, 1}, 1, 0)
                           : gyre_try_recv(loop, fds[0], &byte, 1, 0),
                     -ECONNRESET);
    await_events(fds[1], GYRE_IN);
    assert_int_equal(recv(fds[1], &byte, 1, 0), -1);
    assert_int_equal(errno, ECONNRESET);
    for (int end = 0; end < 2; end++) { /* as after a real one, which is reported only once */
      assert_int_equal(gyre_try_recv(loop, fds[end], &byte, 1, 0), 0);
      assert_int_equal(gyre_try_send(loop, fds[end], &(struct iovec){bulk, 1}, 1, MSG_NOSIGNAL),
                       -EPIPE);
    }
    discard_both(fds);
  }
}

TEST(a_refused_connect_never_reaches_the_listener) {
  struct sockaddr_in address;
  struct call call = {0};
  simulate(1, "inject_econnrefused=100");
  int listener = make_listener(&address), fd = make_tcp();
  start_connect(&call, fd, &address);
  assert_int_equal(result_of(&call), -ECONNREFUSED);
  assert_false(is_readable(listener));
  discard(fd);
  discard(listener);
}

static ssize_t write_a_byte(int fd) {
  struct call call = {0};
  assert_ok(gyre_write(loop, &call.op, fd, "x", 1, -1, record));
  return result_of(&call);
}

TEST(a_write_that_finds_no_space_writes_nothing_and_a_pipe_has_space) {
  struct stat about;
  int fds[2], fd = open("file", O_WRONLY | O_CREAT, 0600);
  simulate(1, "inject=100");
  assert_int_equal(write_a_byte(fd), -ENOSPC);
  assert_ok(fstat(fd, &about));
  assert_int_equal(about.st_size, 0);
  make_link(LINK_PIPE, fds);
  assert_int_equal(write_a_byte(fds[1]), 1);
  discard_both(fds);
  discard(fd);
}

static unsigned failed_opens(int seed, const char *settings) {
  unsigned failed = 0;
  simulate(seed, settings);
  for (unsigned i = 0; i < 32; i++) {
    struct call call = {0};
    assert_ok(gyre_openat(loop, &call.op, AT_FDCWD, ".", O_RDONLY, 0, record));
    ssize_t result = result_of(&call);
    if (result != -EMFILE)
      assert_ok(close((int)result));
    failed |= (unsigned)(result == -EMFILE) << i;
  }
  return failed;
}

TEST(the_seed_says_which_opens_fail) {
  unsigned failed = failed_opens(1, "inject=50");
  assert_in_range(__builtin_popcount(failed), 4, 28);
  assert_int_equal(failed_opens(1, "inject_emfile=50"), failed);
  assert_int_not_equal(failed_opens(2, "inject=50"), failed);
  assert_int_equal(failed_opens(1, "inject=50,inject_emfile=0"), 0);
  assert_int_equal(failed_opens(1, ""), 0);
}
