/* gyre_read and gyre_write on pipes, sockets, terminals and the like. */
#include "files.h"
#include "tools.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

enum { BYTES = 1 << 19, MORE_THAN_WORKERS = 6 };
enum kind { TCP, LOCAL, PIPE, FIFO, TERMINAL, KINDS };

static char source[BYTES], received[BYTES];
static struct call call, next;

static void set_blocking(int fd, bool blocks) {
  assert_ok(fcntl(fd, F_SETFL, blocks ? 0 : O_NONBLOCK));
}

/* fds[1] is blocking, and writes what fds[0] reads. Less than BYTES fit between them. */
static void make_stream(enum kind kind, int fds[2]) {
  for (size_t i = source[0] ? BYTES : 0; i < BYTES; i++)
    source[i] = (char)('a' + (i + i / 251) % 26);
  if (kind == FIFO) {
    assert_ok(mkfifo("fifo", 0600));
    fds[0] = open_file("fifo", O_RDONLY | O_NONBLOCK);
    fds[1] = open_file("fifo", O_WRONLY);
    assert_ok(unlink("fifo"));
  } else if (kind == TERMINAL) {
    int ends[2];
    make_terminal(ends);
    fds[0] = ends[1];
    fds[1] = ends[0];
  } else {
    make_link(kind == TCP ? LINK_TCP : kind == LOCAL ? LINK_UNIX : LINK_PIPE, fds);
  }
  if (kind <= LOCAL)
    assert_ok(setsockopt(fds[1], SOL_SOCKET, SO_SNDBUF, &(int){65536}, sizeof(int)));
  set_blocking(fds[0], false);
  set_blocking(fds[1], true);
}

static void start_write(struct call *on, int fd, const void *bytes, size_t length) {
  assert_ok(gyre_write(loop, &on->op, fd, bytes, length, -1, record));
}

static void start_stuck_write(struct call *on, const int fds[2]) {
  start_write(on, fds[1], source, BYTES);
  do
    turns(1);
  while (!is_readable(fds[0]));
}

static void assert_receives_source(int fd, size_t length) {
  for (size_t total = 0; total < length; turns(1)) {
    ssize_t count = read(fd, received + total, length - total);
    assert_true(count > 0 || errno == EAGAIN);
    total += count > 0 ? (size_t)count : 0;
  }
  assert_memory_equal(received, source, length);
}

TEST(a_blocking_write_moves_every_byte_without_a_worker) {
  for (enum kind kind = 0; kind < KINDS; kind++) {
    int fds[2];
    make_stream(kind, fds);
    start_write(&call, fds[1], source, BYTES - 5);
    start_write(&next, fds[1], source + BYTES - 5, 5);
    assert_receives_source(fds[0], BYTES);
    assert_int_equal(result_of(&call), BYTES - 5);
    assert_int_equal(result_of(&next), 5);
    assert_int_equal(fcntl(fds[1], F_GETFL) & O_NONBLOCK, 0);
    discard_both(fds);
  }
  assert_int_equal(counters().file_ops_pooled, 0);
}

TEST(a_non_blocking_write_has_the_result_of_the_syscall_without_a_worker) {
  for (enum kind kind = 0; kind < KINDS; kind++) {
    int fds[2];
    make_stream(kind, fds);
    set_blocking(fds[1], false);
    start_write(&call, fds[1], source, BYTES);
    assert_in_range(result_of(&call), 1, BYTES - 1);
    do
      start_write(&call, fds[1], source, BYTES);
    while (result_of(&call) > 0);
    assert_int_equal(call.result, -EAGAIN);
    discard_both(fds);
  }
  assert_int_equal(counters().file_ops_pooled, 0);
}

TEST(stuck_writes_hold_up_no_file_write_and_no_close) {
  int fds[KINDS * MORE_THAN_WORKERS][2];
  static struct call stuck[COUNT_OF(fds)];
  for (size_t i = 0; i < COUNT_OF(fds); i++) {
    make_stream(i % KINDS, fds[i]);
    start_stuck_write(&stuck[i], fds[i]);
  }
  run_for_ms(10);
  assert_sleeps();
  int file = open_file("file", O_WRONLY | O_CREAT);
  start_write(&call, file, "x", 1);
  assert_int_equal(result_of(&call), 1);
  discard(file);
  for (size_t i = 0; i < COUNT_OF(fds); i++) {
    assert_ok(gyre_close(loop, &call.op, fds[i][1], record));
    assert_ok(result_of(&call));
    assert_int_equal(stuck[i].callbacks, 1);
    assert_in_range(stuck[i].result, 1, BYTES - 1);
    close(fds[i][0]);
  }
}

TEST(nothing_follows_a_cut_write_until_it_has_called_back) {
  for (enum kind kind = 0; kind < KINDS; kind++) {
    int fds[2];
    struct call late = {0};
    make_stream(kind, fds);
    start_stuck_write(&call, fds);
    start_write(&next, fds[1], "!", 1);
    assert_ok(gyre_cancel(loop, &call.op));
    start_write(&late, fds[1], "!", 1);
    size_t done = (size_t)result_of(&call);
    assert_in_range(done, 1, BYTES - 1);
    assert_int_equal(result_of(&next), -ECANCELED);
    assert_int_equal(result_of(&late), -ECANCELED);
    start_write(&call, fds[1], source + done, BYTES - done);
    assert_receives_source(fds[0], BYTES);
    assert_int_equal(result_of(&call), BYTES - done);
    discard_both(fds);
  }
}

/* The second would fit where the first, which a pipe keeps whole, does not. */
TEST(nothing_follows_a_non_blocking_write_that_found_no_room) {
  int fds[2];
  make_stream(PIPE, fds);
  set_blocking(fds[1], false);
  size_t size = (size_t)fcntl(fds[1], F_GETPIPE_SZ) - 100;
  assert_int_equal(write(fds[1], source, size), size);
  start_write(&call, fds[1], source, 200);
  start_write(&next, fds[1], "!", 1);
  assert_int_equal(result_of(&call), -EAGAIN);
  assert_int_equal(result_of(&next), -EAGAIN);
  start_write(&next, fds[1], "!", 1);
  assert_int_equal(result_of(&next), 1);
  assert_int_equal(drain(fds[0]), size + 1);
  discard_both(fds);
}

TEST(cancelling_a_write_that_has_not_begun_spares_the_next) {
  int fds[2];
  make_stream(PIPE, fds);
  set_blocking(fds[1], false);
  size_t waiting = choke(fds[1]);
  set_blocking(fds[1], true);
  start_write(&call, fds[1], "!", 1);
  start_write(&next, fds[1], source, 5);
  turns(3);
  assert_ok(gyre_cancel(loop, &call.op));
  assert_int_equal(result_of(&call), -ECANCELED);
  assert_int_equal(drain(fds[0]), waiting);
  assert_receives_source(fds[0], 5);
  assert_int_equal(result_of(&next), 5);
  discard_both(fds);
}

TEST(a_write_that_loses_its_reader_gives_its_count_and_the_next_the_error) {
  signal(SIGPIPE, SIG_IGN);
  for (enum kind kind = 0; kind < TERMINAL; kind++) {
    int fds[2];
    make_stream(kind, fds);
    start_stuck_write(&call, fds);
    start_write(&next, fds[1], "!", 1);
    close(fds[0]);
    assert_in_range(result_of(&call), 1, BYTES - 1);
    assert_int_equal(result_of(&next), kind == TCP ? -ECONNRESET : -EPIPE);
    discard(fds[1]);
  }
  signal(SIGPIPE, SIG_DFL);
}

TEST(a_write_times_out_as_its_socket_says) {
  skip_under_qemu("QEMU does not pass on the socket option");
  int fds[2];
  make_stream(LOCAL, fds);
  const struct timeval limit = {.tv_usec = 2000};
  assert_ok(setsockopt(fds[1], SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit));
  start_write(&call, fds[1], source, BYTES);
  start_write(&next, fds[1], source, BYTES);
  assert_in_range(result_of(&call), 1, BYTES - 1);
  assert_int_equal(result_of(&next), -EAGAIN);
  discard_both(fds);
}

TEST(a_stuck_write_to_the_master_of_a_terminal_can_be_cancelled) {
  int ends[2];
  make_stream(TERMINAL, ends);
  const int fds[2] = {ends[1], ends[0]};
  set_blocking(fds[0], false);
  set_blocking(fds[1], true);
  start_stuck_write(&call, fds);
  run_for_ms(10);
  assert_ok(gyre_cancel(loop, &call.op));
  size_t done = (size_t)result_of(&call);
  assert_in_range(done, 1, BYTES - 1);
  assert_receives_source(fds[0], done);
  discard_both(fds);
}

TEST(a_stuck_write_to_a_master_whose_slave_has_closed_can_be_cancelled) {
  int ends[2];
  make_stream(TERMINAL, ends);
  const int fds[2] = {ends[1], ends[0]};
  set_blocking(fds[1], true);
  start_stuck_write(&call, fds);
  run_for_ms(10);
  close(fds[0]);
  run_for_ms(20);
  assert_sleeps();
  assert_ok(gyre_cancel(loop, &call.op));
  assert_in_range(result_of(&call), 1, BYTES - 1);
  discard(fds[1]);
}

/* No fd is free, so the FIFO cannot be opened a second time. */
static void cut_a_write_at_the_limit_of_fds(void) {
  int fds[2];
  make_stream(FIFO, fds);
  assert_loop_works();
  int lowest = dup(fds[0]);
  close(lowest);
  assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)lowest, (rlim_t)lowest}));
  start_stuck_write(&call, fds);
  assert_ok(gyre_cancel(loop, &call.op));
  size_t done = (size_t)result_of(&call);
  assert_in_range(done, 1, BYTES - 1);
  start_write(&call, fds[1], source + done, BYTES - done);
  assert_receives_source(fds[0], BYTES);
  assert_int_equal(result_of(&call), BYTES - done);
}

TEST(a_write_to_a_fifo_needs_no_free_fd) {
  run_in_child(cut_a_write_at_the_limit_of_fds);
}

TEST(a_write_to_a_full_eventfd_waits_and_can_be_cancelled) {
  static const uint64_t one = 1;
  int fd = eventfd(0, 0);
  eventfd_t count;
  assert_ok(eventfd_write(fd, UINT64_MAX - 1));
  start_write(&call, fd, &one, sizeof one);
  start_write(&next, fd, &one, sizeof one);
  turns(3);
  assert_ok(gyre_cancel(loop, &call.op));
  assert_int_equal(result_of(&call), -ECANCELED);
  assert_ok(eventfd_read(fd, &count));
  assert_int_equal(result_of(&next), sizeof one);
  assert_ok(eventfd_read(fd, &count));
  assert_int_equal(count, 1);
  discard(fd);
}

TEST(a_signalfd_read_sees_a_signal_that_its_thread_raised) {
  sigset_t signals, before;
  sigemptyset(&signals);
  sigaddset(&signals, SIGUSR1);
  assert_ok(pthread_sigmask(SIG_BLOCK, &signals, &before));
  enum { RAISED_BEFORE, RAISED_WHILE_WAITING, NON_BLOCKING, CASES };
  for (int which = 0; which < CASES; which++) {
    struct signalfd_siginfo info = {0};
    int fd = signalfd(-1, &signals, which == NON_BLOCKING ? SFD_NONBLOCK : 0);
    assert_ok(gyre_read(loop, &call.op, fd, &info, sizeof info, -1, record));
    turns(which == RAISED_WHILE_WAITING ? 3 : 0);
    assert_ok(raise(SIGUSR1));
    assert_int_equal(result_of(&call), sizeof info);
    assert_int_equal(info.ssi_signo, SIGUSR1);
    discard(fd);
  }
  assert_ok(pthread_sigmask(SIG_SETMASK, &before, NULL));
}

static int loop_fd;
static bool host_saw_work;

static void poll_as_a_host(void) {
  host_saw_work = is_readable(loop_fd);
}

static void raise_signal(gyre_loop *unused UNUSED, gyre_timer *timer UNUSED) {
  assert_ok(raise(SIGUSR1));
}

TEST(a_signalfd_read_sees_a_raised_signal_although_another_thread_polls_the_loop) {
  sigset_t signals, before;
  sigemptyset(&signals);
  sigaddset(&signals, SIGUSR1);
  assert_ok(pthread_sigmask(SIG_BLOCK, &signals, &before));
  struct signalfd_siginfo info;
  gyre_timer timer = {0};
  int fd = signalfd(-1, &signals, 0);
  loop_fd = gyre_loop_fd(loop);
  assert_ok(gyre_read(loop, &call.op, fd, &info, sizeof info, -1, record));
  turns(3);
  gyre_timer_start(loop, &timer, 0, raise_signal);
  turns(1);
  on_another_thread(poll_as_a_host);
  assert_true(host_saw_work);
  assert_int_equal(result_of(&call), sizeof info);

  assert_ok(gyre_read(loop, &call.op, fd, &info, sizeof info, -1, record));
  turns(3);
  assert_ok(raise(SIGUSR1));
  on_another_thread(poll_as_a_host);
  run();
  assert_int_equal(result_of(&call), sizeof info);
  discard(fd);
  assert_ok(pthread_sigmask(SIG_SETMASK, &before, NULL));
}

TEST(two_readers_of_a_blocking_stream_stay_cancellable) {
  for (enum kind kind = 0; kind < TERMINAL; kind++) {
    int fds[2];
    make_stream(kind, fds);
    set_blocking(fds[0], true);
    int copy = dup(fds[0]);
    assert_ok(gyre_read(loop, &call.op, fds[0], received, 1, -1, record));
    assert_ok(gyre_read(loop, &next.op, copy, received, 1, -1, record));
    turns(3);
    assert_int_equal(write(fds[1], "x", 1), 1);
    while (call.callbacks + next.callbacks == 0)
      turns(1);
    discard(copy);
    discard_both(fds);
    assert_int_equal(result_of(&call) + result_of(&next), 1 - ECANCELED);
  }
}
