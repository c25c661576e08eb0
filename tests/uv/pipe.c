/* Pipe handles as local sockets: names, listening and connecting. */
#include "ends.h"

#include <sys/stat.h>

static uv_pipe_t server, client;
static uv_connect_t request;
static char name[256];

static void init_both(void) {
  assert_ok(uv_pipe_init(loop, &server, 0));
  assert_ok(uv_pipe_init(loop, &client, 0));
}

TEST(a_named_server_accepts_and_removes_its_name) {
  static struct end accepted;
  uv_write_t write_request;
  size_t size = sizeof name;
  init_both();
  assert_ok(uv_pipe_bind(&server, "socket"));
  assert_string_equal(server.pipe_fname, "socket");
  uv_pipe_pending_instances(&server, 4);
  assert_ok(uv_listen((uv_stream_t *)&server, 8, note_connection));
  uv_pipe_connect(&request, &client, "socket", NULL);
  write_byte(&write_request, &client, NULL);
  turn();
  assert_notes("connection:0");
  assert_ok(uv_pipe_init(loop, &accepted.as.pipe, 0));
  int waiting_fd = server.accepted_fd;
  assert_ok(uv_accept((uv_stream_t *)&server, &accepted.as.stream));
  assert_int_equal(accepted.as.stream.io_watcher.fd, waiting_fd);
  assert_int_equal(server.accepted_fd, -1);
  start_counting(&accepted);
  RUN_UNTIL(accepted.bytes == 1);
  assert_ok(uv_pipe_getpeername(&client, name, &size));
  assert_string_equal(name, "socket");
  assert_int_equal(size, 6);
  assert_int_equal(uv_pipe_getsockname(&server, name, &size), UV_ENOBUFS);
  assert_int_equal(size, 7);
  uv_close((uv_handle_t *)&server, NULL);
  assert_int_equal(access("socket", F_OK), -1);
}

TEST(bad_binds_name_their_cause) {
  size_t size = sizeof name;
  init_both();
  assert_int_equal(uv_listen((uv_stream_t *)&server, 8, note_connection), UV_EINVAL);
  assert_int_equal(uv_pipe_getsockname(&server, name, &size), UV_EBADF);
  assert_int_equal(uv_pipe_bind(&server, "missing/socket"), UV_EACCES);
  assert_ok(uv_pipe_bind(&server, "socket"));
  assert_int_equal(uv_pipe_bind(&server, "other"), UV_EINVAL);
  assert_int_equal(uv_pipe_bind(&client, "socket"), UV_EADDRINUSE);
  assert_int_equal(uv_pipe_open(&client, -1), UV_EBADF);
  close_and_wait(&client);
  assert_ok(access("socket", F_OK));
}

TEST(bad_connects_are_reported_later) {
  since_libuv(48);
  init_both();
  assert_ok(uv_pipe_bind(&server, "socket"));
  uv_pipe_connect(&request, &client, "socket", note_connect);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  uv_pipe_connect(&request, &client, "", note_connect);
  note("returned");
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("connect:-111 returned connect:-22");
}

TEST(a_long_name_is_cut_unless_that_is_forbidden) {
  since_libuv(49);
  size_t size = sizeof name;
  init_both();
  memset(name, 'n', 200);
  assert_int_equal(uv_pipe_bind2(&server, name, 200, UV_PIPE_NO_TRUNCATE), UV_EINVAL);
  assert_int_equal(uv_pipe_bind2(&server, name, 5, 64), UV_EINVAL);
  assert_int_equal(uv_pipe_connect2(&request, &client, name, 200, UV_PIPE_NO_TRUNCATE, NULL),
                   UV_EINVAL);
  assert_ok(uv_pipe_bind2(&server, name, 200, 0));
  assert_ok(uv_pipe_getsockname(&server, name, &size));
  assert_int_equal(size, 108);
}

TEST(an_abstract_name_keeps_its_length) {
  since_libuv(47);
  char abstract[32] = "";
  size_t length = 1 + (size_t)snprintf(abstract + 1, sizeof abstract - 1, "gyre-test-%d", getpid());
  size_t size = sizeof name;
  init_both();
  assert_ok(uv_pipe_bind2(&server, abstract, length, 0));
  assert_ok(uv_listen((uv_stream_t *)&server, 8, note_connection));
  assert_ok(uv_pipe_connect2(&request, &client, abstract, length, 0, NULL));
  turn();
  assert_notes("connection:0");
  assert_ok(uv_pipe_getpeername(&client, name, &size));
  assert_int_equal(size, length);
  assert_memory_equal(name, abstract, length);
}

TEST(chmod_gives_everyone_the_same_rights) {
  since_libuv(52);
  struct stat about;
  init_both();
  assert_int_equal(uv_pipe_chmod(&server, UV_READABLE), UV_EBADF);
  assert_ok(uv_pipe_bind(&server, "socket"));
  assert_ok(chmod("socket", 0600));
  assert_int_equal(uv_pipe_chmod(&server, 0), UV_EINVAL);
  assert_ok(uv_pipe_chmod(&server, UV_WRITABLE));
  assert_ok(stat("socket", &about));
  assert_int_equal(about.st_mode & 0777, 0222);
}

TEST(fds_are_told_apart) {
  const uv_handle_type types[] = {UV_TCP, UV_NAMED_PIPE, UV_NAMED_PIPE, UV_UDP};
  int fds[2];
  EACH_MEDIUM (medium) {
    make_pair(medium, false, fds);
    assert_int_equal(uv_guess_handle(fds[0]), types[medium]);
    close(fds[0]);
    close(fds[1]);
  }
  assert_int_equal(uv_guess_handle(-1), UV_UNKNOWN_HANDLE);
  write_file("file", "", 0);
  const char *const paths[] = {"file", "/dev/null", "."};
  for (size_t i = 0; i < COUNT_OF(paths); i++) {
    int fd = open(paths[i], O_RDONLY);
    assert_int_equal(uv_guess_handle(fd), i < 2 ? UV_FILE : UV_UNKNOWN_HANDLE);
    close(fd);
  }
}

TEST(pairs_are_non_blocking_where_asked) {
  int fds[2];
  assert_ok(uv_socketpair(SOCK_STREAM, 0, fds, 0, UV_NONBLOCK_PIPE));
  for (int i = 0; i < 2; i++) {
    assert_int_equal((fcntl(fds[i], F_GETFL) & O_NONBLOCK) != 0, i);
    assert_int_equal(fcntl(fds[i], F_GETFD), FD_CLOEXEC);
    close(fds[i]);
  }
  assert_int_equal(uv_socketpair(SOCK_STREAM, IPPROTO_UDP, fds, 0, 0), UV_EPROTONOSUPPORT);
}
