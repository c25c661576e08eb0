/* Every kind of operation, on sockets, files and a process. It writes to the current directory. */
#include "fixture.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/stat.h>
#include <sys/wait.h>

struct call {
  ssize_t result;
  size_t callbacks;
  gyre_op op; /* last, to touch the guard page */
};

static void done(gyre_loop *from, gyre_op *op, ssize_t result) {
  (void)from;
  struct call *call = GYRE_CONTAINER_OF(op, struct call, op);
  call->result = result;
  call->callbacks++;
}

static gyre_op *new_op(void) {
  return &NEW(struct call)->op;
}

/* Runs the loop until it has no work, and readies `op` for its next use. */
static ssize_t result_of(gyre_op *op) {
  struct call *call = GYRE_CONTAINER_OF(op, struct call, op);
  run_loop();
  assert_int_equal(call->callbacks, 1);
  call->callbacks = 0;
  return call->result;
}

/* Starts an operation on `op`, and gives its result. */
#define AWAIT(function, ...) (assert_ok(function(loop, op, __VA_ARGS__, done)), result_of(op))

static void tcp_carries_bytes(void **state) {
  (void)state;
  gyre_op *op = new_op(), *other = new_op();
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  struct sockaddr_in peer = {0};
  socklen_t length = sizeof address;
  int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
  assert_ok(bind(listener, (struct sockaddr *)&address, length));
  assert_ok(getsockname(listener, (struct sockaddr *)&address, &length));
  assert_ok(listen(listener, 1));
  assert_ok(gyre_accept(loop, other, listener, (struct sockaddr *)&peer, &length, done));
  assert_ok(AWAIT(gyre_connect, client, (struct sockaddr *)&address, sizeof address));
  int server = (int)result_of(other);
  assert_true(server >= 0);
  assert_int_equal(peer.sin_addr.s_addr, address.sin_addr.s_addr);

  char text[8] = "";
  struct iovec pieces[] = {{(char[]){"ab"}, 2}, {(char[]){"cde"}, 3}};
  assert_ok(gyre_recv(loop, other, server, text, sizeof text, 0, done));
  assert_int_equal(AWAIT(gyre_send, client, pieces, 2), 5);
  assert_int_equal(result_of(other), 5);
  assert_string_equal(text, "abcde");

  struct msghdr out = {.msg_iov = &pieces[1], .msg_iovlen = 1};
  struct msghdr in = {.msg_iov = &(struct iovec){text, sizeof text}, .msg_iovlen = 1};
  assert_int_equal(AWAIT(gyre_sendmsg, server, &out, 0), 3);
  assert_int_equal(AWAIT(gyre_poll, client, GYRE_IN), GYRE_IN);
  assert_int_equal(AWAIT(gyre_recvmsg, client, &in, 0), 3);
  assert_memory_equal(text, "cde", 3);

  assert_int_equal(gyre_try_recv(loop, server, text, sizeof text, 0), -EAGAIN);
  assert_int_equal(gyre_try_send(loop, client, pieces, 1, 0), 2);
  assert_int_equal(AWAIT(gyre_recv, server, text, sizeof text, 0), 2);
  assert_ok(AWAIT(gyre_shutdown, client, SHUT_WR));
  assert_ok(AWAIT(gyre_recv, server, text, sizeof text, 0));
  assert_ok(AWAIT(gyre_close, server));
  assert_ok(AWAIT(gyre_close, client));
  assert_ok(AWAIT(gyre_close, listener));
}

static void a_cancel_and_a_release_end_a_receive(void **state) {
  (void)state;
  gyre_op *op = new_op();
  int fds[2];
  char byte;
  assert_ok(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds));
  for (int release = 0; release <= 1; release++) {
    assert_ok(gyre_recv(loop, op, fds[0], &byte, 1, 0, done));
    assert_int_equal(gyre_run(loop, GYRE_RUN_NOWAIT), 1);
    assert_ok(release ? gyre_release_fd(loop, fds[0]) : gyre_cancel(loop, op));
    assert_int_equal(result_of(op), -ECANCELED);
  }
  close(fds[0]);
  assert_ok(read(fds[1], &byte, 1));
  close(fds[1]);
}

static void write_and_read_back(int flags) {
  gyre_op *op = new_op();
  char *out = guarded_alloc(PAGE), *in = guarded_alloc(PAGE);
  for (int i = 0; i < PAGE; i++)
    out[i] = (char)(i % 251);
  int fd = (int)AWAIT(gyre_openat, AT_FDCWD, "file", O_RDWR | O_CREAT | O_EXCL | flags, 0600);
  if (fd == -EINVAL && (flags & O_DIRECT))
    skip(); /* tmpfs, before Linux 6.6 */
  assert_true(fd >= 0);
  assert_int_equal(AWAIT(gyre_write, fd, out, PAGE, PAGE), PAGE);
  assert_ok(AWAIT(gyre_fsync, fd, false));
  assert_int_equal(AWAIT(gyre_read, fd, in, PAGE, PAGE), PAGE);
  assert_memory_equal(in, out, PAGE);

  assert_int_equal(AWAIT(gyre_write, fd, out, PAGE, -1), PAGE);
  assert_ok(AWAIT(gyre_fsync, fd, true));
  assert_ok(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED));
  for (int64_t offset = -1; offset <= 0; offset++) {
    memset(in, 0, PAGE);
    assert_int_equal(AWAIT(gyre_read, fd, in, PAGE, offset), PAGE);
    assert_memory_equal(in, out, PAGE);
  }
  assert_ok(AWAIT(gyre_read, fd, in, PAGE, -1));

  struct statx *status = NEW(struct statx);
  assert_ok(AWAIT(gyre_statx, AT_FDCWD, "file", 0, STATX_SIZE | STATX_MODE, status));
  assert_int_equal(status->stx_size, 2 * PAGE);
  assert_int_equal(status->stx_mode, S_IFREG | 0600);
  assert_ok(AWAIT(gyre_close, fd));
  assert_ok(unlink("file"));
  assert_int_equal(AWAIT(gyre_openat, AT_FDCWD, "file", O_RDONLY, 0), -ENOENT);
}

static void a_buffered_file_keeps_bytes(void **state) {
  (void)state;
  write_and_read_back(0);
}

static void a_direct_file_keeps_bytes(void **state) {
  (void)state;
  write_and_read_back(O_DIRECT);
}

static void a_child_is_reaped(void **state) {
  (void)state;
  gyre_op *op = new_op();
  pid_t child = fork();
  if (child == 0)
    _exit(7);
  assert_int_equal(AWAIT(gyre_wait_process, child), W_EXITCODE(7, 0));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      LOOP_TEST(tcp_carries_bytes),           LOOP_TEST(a_cancel_and_a_release_end_a_receive),
      LOOP_TEST(a_buffered_file_keeps_bytes), LOOP_TEST(a_direct_file_keeps_bytes),
      LOOP_TEST(a_child_is_reaped),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
