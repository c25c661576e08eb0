/* Chains: their order, their failures, and the fd that they pass along. */
#include "calls.h"
#include "files.h"

#include <signal.h>
#include <sys/resource.h>

static struct call a = {.name = "a"}, b = {.name = "b"}, c = {.name = "c"}, d = {.name = "d"};
static char text[16];

static void assert_results(const char *order, ssize_t of_a, ssize_t of_b, ssize_t of_c) {
  run();
  assert_notes(order);
  assert_int_equal(result_of(&a), of_a);
  assert_int_equal(result_of(&b), of_b);
  assert_int_equal(result_of(&c), of_c);
}

TEST(a_file_is_replaced_by_one_chain) {
  static struct call rename = {.name = "rename"};
  write_file("file", "old", 3);
  START(&a, openat, AT_FDCWD, "next", O_WRONLY | O_CREAT, 0600);
  CHAIN(&a, &b, write, GYRE_PREVIOUS_FD, "new!", 4, -1);
  CHAIN(&b, &c, fsync, GYRE_PREVIOUS_FD, true);
  assert_ok(gyre_close(loop, gyre_after(&c.op, &d.op), GYRE_PREVIOUS_FD, record));
  CHAIN(&d, &rename, renameat, AT_FDCWD, "next", AT_FDCWD, "file", 0);
  assert_ok(result_of(&rename));
  assert_results("a b c d rename", a.result, 4, 0);
  assert_ok(result_of(&d));
  assert_contents("file", "new!");
}

static void open_read_and_close(const char *path) {
  START(&a, openat, AT_FDCWD, path, O_RDONLY, 0);
  CHAIN(&a, &b, read, GYRE_PREVIOUS_FD, text, sizeof text, 0);
  CHAIN(&b, &c, close, GYRE_PREVIOUS_FD);
}

TEST(a_short_read_is_no_failure) {
  write_file("file", "abc", 3);
  open_read_and_close("file");
  run();
  assert_results("a b c", a.result, 3, 0);
  assert_memory_equal(text, "abc", 3);
}

TEST(a_failure_cancels_the_rest) {
  open_read_and_close("missing");
  assert_results("a b c", -ENOENT, -ECANCELED, -ECANCELED);
}

/* The fixture would find a leaked fd. */
TEST(a_close_follows_a_failure_but_nothing_follows_it) {
  open_read_and_close(".");
  CHAIN(&c, &d, mkdirat, AT_FDCWD, "never", 0700);
  run();
  assert_results("a b c d", a.result, -EISDIR, 0);
  assert_int_equal(result_of(&d), -ECANCELED);
  assert_int_equal(access("never", F_OK), -1);
}

static void write_beyond_the_limit(void) {
  int fd = open_file("file", O_WRONLY | O_CREAT);
  signal(SIGXFSZ, SIG_IGN);
  assert_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){2, 2}));
  START(&a, write, fd, "abc", 3, -1);
  CHAIN(&a, &b, fsync, fd, true);
  CHAIN(&b, &c, close, fd);
  assert_results("a b c", 2, -ECANCELED, 0);
}

TEST(a_short_write_is_a_failure) {
  run_in_child(write_beyond_the_limit);
}

static void receive_reply_and_close(const int fds[2]) {
  static const struct iovec reply = {(char *)"reply", 5};
  start_recv(&a, fds[0], text, sizeof text);
  CHAIN(&a, &b, send, fds[0], &reply, 1);
  CHAIN(&b, &c, close, fds[0]);
  turns(3);
  assert_false(is_readable(fds[1]));
}

TEST(a_chain_waits_on_a_socket) {
  int fds[2];
  make_socket_pair(fds);
  receive_reply_and_close(fds);
  feed(fds, "x");
  assert_results("a b c", 1, 5, 0);
  assert_int_equal(drain(fds[1]), 5);
  close(fds[1]);
}

TEST(a_deadline_breaks_a_chain) {
  int fds[2];
  make_socket_pair(fds);
  receive_reply_and_close(fds);
  set_deadline_in_ms(&a.op, 1);
  assert_results("a b c", -ETIMEDOUT, -ECANCELED, 0);
  assert_int_equal(read(fds[1], text, 1), 0);
  close(fds[1]);
}

TEST(a_waiting_link_can_time_out_and_leaves_its_predecessor_alone) {
  int fds[2];
  make_socket_pair(fds);
  receive_reply_and_close(fds);
  set_deadline_in_ms(&b.op, 1);
  assert_ok(gyre_cancel(loop, &c.op));
  run_until_positive(&b.callbacks);
  feed(fds, "x");
  assert_results("b a c", 1, -ETIMEDOUT, 0);
  close(fds[1]);
}

TEST(releasing_an_fd_cancels_what_waits_for_it) {
  int fds[2], others[2];
  make_socket_pair(fds);
  make_socket_pair(others);
  start_recv(&a, fds[0], text, 1);
  CHAIN(&a, &b, write, others[0], "x", 1, -1);
  CHAIN(&b, &c, close, GYRE_PREVIOUS_FD);
  START(&d, close, others[0]);
  assert_ok(result_of(&d));
  assert_int_equal(dup(fds[1]), others[0]);
  feed(fds, "x");
  assert_results("b c d a", 1, -ECANCELED, -ECANCELED);
  discard_both(fds);
  discard_both(others);
}

static void close_at_once(gyre_loop *unused, gyre_op *op, ssize_t result) {
  record(unused, op, result);
  discard((int)result);
}

TEST(an_fd_that_a_callback_closes_is_not_closed_again) {
  assert_ok(gyre_openat(loop, &a.op, AT_FDCWD, ".", O_RDONLY, 0, close_at_once));
  CHAIN(&a, &b, fsync, GYRE_PREVIOUS_FD, false);
  CHAIN(&b, &c, close, GYRE_PREVIOUS_FD);
  run();
  assert_results("a b c", a.result, -ECANCELED, -ECANCELED);
}

TEST(a_close_is_cancelled_with_the_operation_that_would_have_made_its_fd) {
  struct sockaddr_in address;
  int listener = make_listener(&address);
  START(&a, openat, AT_FDCWD, ".", O_RDONLY, 0);
  CHAIN(&a, &b, accept, listener, NULL, NULL);
  CHAIN(&b, &c, close, GYRE_PREVIOUS_FD);
  assert_ok(gyre_cancel(loop, &b.op));
  run();
  assert_int_equal(result_of(&b), -ECANCELED);
  assert_int_equal(result_of(&c), -ECANCELED);
  assert_ok(close((int)result_of(&a)));
  discard(listener);
}

TEST(a_deadline_follows_an_operation_to_its_new_fd) {
  struct sockaddr_in address;
  int listener = make_listener(&address), client = connect_to(&address);
  START(&a, accept, listener, NULL, NULL);
  CHAIN(&a, &b, recv, GYRE_PREVIOUS_FD, text, 1, 0);
  CHAIN(&b, &c, close, GYRE_PREVIOUS_FD);
  set_deadline_in_ms(&b.op, 20);
  run();
  assert_int_equal(result_of(&b), -ETIMEDOUT);
  assert_ok(result_of(&c));
  assert_true(result_of(&a) >= 0);
  discard(listener);
  close(client);
}

TEST(a_bad_link_is_refused_and_forgotten) {
  int fds[2];
  make_socket_pair(fds);
  assert_int_equal(gyre_poll(loop, gyre_after(&a.op, &b.op), fds[0], GYRE_OUT, record), -ENOENT);
  assert_int_equal(gyre_poll(loop, gyre_after(&a.op, &a.op), fds[0], GYRE_OUT, record), -ENOENT);
  assert_int_equal(gyre_poll(loop, &b.op, GYRE_PREVIOUS_FD, GYRE_OUT, record), -EBADF);
  start_recv(&a, fds[0], text, 1);
  assert_int_equal(gyre_read(loop, gyre_after(&a.op, &c.op), fds[0], text, 1, -2, record), -EINVAL);
  assert_int_equal(gyre_renameat(loop, gyre_after(&a.op, &c.op), AT_FDCWD, "a", GYRE_PREVIOUS_FD,
                                 "b", 0, record),
                   -EINVAL);
  START(&c, poll, fds[0], GYRE_OUT);
  assert_int_equal(result_of(&c), GYRE_OUT);
  CHAIN(&a, &b, poll, fds[0], GYRE_OUT);
  assert_int_equal(gyre_poll(loop, gyre_after(&a.op, &c.op), fds[0], GYRE_OUT, record), -EBUSY);
  assert_int_equal(gyre_poll(loop, gyre_after(&b.op, &a.op), fds[0], GYRE_OUT, record), -EBUSY);
  assert_ok(gyre_poll(loop, gyre_after(NULL, &c.op), fds[0], GYRE_OUT, record));
  run_until_positive(&c.callbacks);
  feed(fds, "x");
  assert_results("c c a b", 1, GYRE_OUT, GYRE_OUT);
  discard_both(fds);
}

static void let_go_of_the_chain(void) {
  assert_ok(gyre_loop_fork(loop));
  gyre_unref(loop, &a.op.source);
  assert_int_equal(result_of(&b), -ECANCELED);
  assert_int_equal(result_of(&c), -ECANCELED);
  assert_ok(gyre_loop_destroy(loop));
  loop = NULL;
}

TEST(what_follows_an_operation_of_the_pool_is_cancelled_in_a_forked_child) {
  assert_ok(mkfifo("fifo", 0600));
  open_read_and_close("fifo");
  turns(2);
  run_in_child(let_go_of_the_chain);
  close(open_file("fifo", O_WRONLY));
  run();
  assert_results("a b c", a.result, -ESPIPE, 0);
}
