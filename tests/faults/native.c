/* The native API under faults. */
#include "native_loop.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>

static gyre_async async;
static gyre_timer timer;

static void on_timer(gyre_loop *unused, gyre_timer *fired) {
  (void)unused;
  assert_true(gyre_clock_ns() >= fired->deadline_ns);
  note("timer");
}

static void sleep_in_loop(gyre_loop *sleeper, uint64_t delay_ns) {
  gyre_timer_start(sleeper, &timer, delay_ns, on_timer);
  assert_ok(gyre_run(sleeper, GYRE_RUN_DEFAULT));
  assert_notes("timer");
}

SCENARIO(creating_and_embedding_a_loop) {
  int error = gyre_loop_create(&(gyre_options){sizeof(gyre_options)}, &second_loop);
  assert_true(error == 0 || (!second_loop && gyre_last_error()[0]));
  must(error);
  sleep_in_loop(second_loop, MS / 4);
  must(gyre_loop_fd(second_loop));
  sleep_in_loop(second_loop, MS / 4);
}

SCENARIO(a_tcp_connection) {
  static struct sockaddr_in address;
  int listener = keep_fd(make_listener(&address));
  int client = keep_fd(socket(AF_INET, SOCK_STREAM, 0));
  START(0, gyre_accept, listener, NULL, NULL, on_new_fd);
  START(1, gyre_connect, client, (struct sockaddr *)&address, sizeof address, on_op);
  settle();
  int server = (int)results[0];
  static const struct iovec whole = {payload, sizeof payload};
  START(0, gyre_send, client, &whole, 1, on_op);
  START(1, gyre_shutdown, client, SHUT_WR, on_op);
  receive_payload(server, 2, 0, sizeof payload);
  START(2, gyre_recv, server, received, 1, 0, on_op);
  settle();
  assert_int_equal(results[2], 0);
  int error = gyre_close(loop, &ops[0], server, on_op);
  if (!error)
    hand_over_fd(server);
  started(&ops[0], error);
  settle();
}

SCENARIO(many_sends_that_outgrow_the_socket) {
  enum { SENDS = 20, PIECE = sizeof payload / SENDS };
  static struct iovec pieces[SENDS];
  int fds[2];
  keep_socket_pair(fds);
  for (size_t i = 0; i < SENDS; i++) {
    pieces[i] = (struct iovec){payload + i * PIECE, PIECE};
    START(i, gyre_send, fds[0], &pieces[i], 1, on_op);
  }
  receive_payload(fds[1], SENDS, 0, sizeof payload);
  settle();
}

SCENARIO(datagrams) {
  int fds[2];
  assert_ok(socketpair(AF_UNIX, SOCK_DGRAM, 0, fds));
  static struct iovec out = {payload, 100};
  static struct iovec in = {received, 200};
  static struct msghdr outgoing = {.msg_iov = &out, .msg_iovlen = 1};
  static struct msghdr incoming = {.msg_iov = &in, .msg_iovlen = 1};
  keep_fd(fds[1]);
  START(0, gyre_recvmsg, keep_fd(fds[0]), &incoming, 0, on_op);
  must(gyre_run(loop, GYRE_RUN_NOWAIT));
  START(1, gyre_sendmsg, fds[1], &outgoing, 0, on_op);
  settle();
  assert_int_equal(results[0], 100);
  assert_memory_equal(received, payload, 100);
}

static void on_cancelled_read(gyre_loop *unused, gyre_op *op, ssize_t result) {
  on_op(unused, op, result == -ECANCELED ? 0 : result);
}

SCENARIO(blocking_writes_and_reads) {
  for (int is_pipe = 0; is_pipe < 2; is_pipe++) {
    int fds[2];
    assert_ok(is_pipe ? pipe(fds) : socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
    keep_fd(fds[0]);
    START(0, gyre_write, keep_fd(fds[1]), payload, sizeof payload, -1, on_op);
    size_t total = 0;
    while (gyre_active(&ops[0].source) || total < (size_t)results[0]) {
      START(1, gyre_read, fds[0], received + total, sizeof received - total, -1, on_cancelled_read);
      AWAIT(!gyre_active(&ops[1].source) ||
            (!gyre_active(&ops[0].source) && total == (size_t)results[0]));
      gyre_cancel(loop, &ops[1]);
      AWAIT(!gyre_active(&ops[1].source));
      total += (size_t)results[1];
    }
    assert_int_equal(total, results[0]); /* an error after some bytes gives their count */
    assert_memory_equal(received, payload, total);
  }
}

static void on_cancelled(gyre_loop *unused, gyre_op *op, ssize_t result) {
  assert_true(result < 0);
  on_op(unused, op, result == -ECANCELED ? 0 : result);
}

SCENARIO(polls_cancels_and_releases) {
  int fds[2];
  keep_socket_pair(fds);
  START(0, gyre_poll, fds[0], GYRE_IN, on_cancelled);
  START(1, gyre_recv, fds[0], received, 1, 0, on_cancelled);
  START(2, gyre_recv, fds[1], received, 1, 0, on_cancelled);
  START(3, gyre_poll, fds[1], GYRE_OUT, on_op);
  AWAIT(results[3] == GYRE_OUT);
  must(gyre_cancel(loop, &ops[2]));
  must(gyre_release_fd(loop, fds[0]));
  settle();
}

SCENARIO(watchers_in_every_mode) {
  static const uint32_t modes[] = {0, GYRE_EDGE, GYRE_ONESHOT | GYRE_UNPINNED};
  for (size_t i = 0; i < COUNT_OF(modes); i++) {
    int fds[2];
    keep_socket_pair(fds);
    int high = keep_fd(fcntl(fds[0], F_DUPFD, 100 << i)); /* so that the tables grow */
    must(gyre_check_pollable(loop, high));
    must(gyre_watcher_start(loop, &watchers[i], high, GYRE_IN | modes[i], on_watched));
    assert_int_equal(write(fds[1], "x", 1), 1);
  }
  AWAIT(results[0] >= 3 && results[1] && results[2]);
  assert_int_equal(results[2], 1);
}

SCENARIO(files) {
  static struct statx about;
  START(0, gyre_openat, AT_FDCWD, "file", O_RDWR | O_CREAT, 0600, on_new_fd);
  settle();
  int fd = (int)results[0];
  START(0, gyre_write, fd, payload, 5000, 0, on_op);
  settle();
  START(0, gyre_fsync, fd, true, on_op);
  START(1, gyre_statx, AT_FDCWD, "file", 0, STATX_SIZE, &about, on_op);
  START(2, gyre_openat, AT_FDCWD, "file", O_RDONLY, 0, on_new_fd);
  settle();
  assert_int_equal(about.stx_size, 5000);
  START(0, gyre_read, fd, received, 3000, 0, on_op);
  START(1, gyre_read, (int)results[2], received + 5000, 9000, -1, on_op);
  settle();
  assert_memory_equal(received, payload, 3000);
  assert_int_equal(results[1], 5000);
  assert_memory_equal(received + 5000, payload, 5000);
}

static void run_job(gyre_job *job) {
  (void)job;
  gyre_async_send(&async);
}

static void on_job(gyre_loop *unused, gyre_job *job, int status) {
  (void)unused;
  finished(job, status);
}

static void on_async(gyre_loop *unused, gyre_async *woken) {
  (void)unused, (void)woken;
  results[0]++;
}

SCENARIO(jobs_and_wake_ups) {
  static gyre_job jobs[6];
  gyre_unref(loop, &async.source);
  gyre_async_start(loop, &async, on_async);
  for (size_t i = 0; i < COUNT_OF(jobs); i++)
    started(&jobs[i], gyre_job_submit(loop, &jobs[i], i % 2 ? GYRE_JOB_SLOW : 0, run_job, on_job));
  settle();
  must(gyre_run(loop, GYRE_RUN_NOWAIT));
  assert_true(results[0] > 0);
}

SCENARIO(waiting_for_a_process) {
  if ((child = fork()) == 0)
    _exit(5);
  START(0, gyre_wait_process, child, on_op);
  settle();
  assert_int_equal(results[0], W_EXITCODE(5, 0));
}
