/* Handles that travel over IPC pipes. */
#include "libuv.h"

static uv_pipe_t sender, receiver;
static uv_tcp_t tcp;
static uv_buf_t one_byte = {(char *)"x", 1};
static size_t bytes_read;
static int tcp_peer;

#define STREAM(handle) ((uv_stream_t *)&(handle))

static void open_pipe(uv_pipe_t *pipe, int fd, int ipc) {
  assert_ok(uv_pipe_init(loop, pipe, ipc));
  assert_ok(uv_pipe_open(pipe, fd));
}

static void connect_ends(int sender_ipc, int receiver_ipc) {
  int fds[2];
  make_socket_pair(fds);
  open_pipe(&sender, fds[0], sender_ipc);
  open_pipe(&receiver, fds[1], receiver_ipc);
  make_tcp_pair(fds);
  assert_ok(uv_tcp_init(loop, &tcp));
  assert_ok(uv_tcp_open(&tcp, fds[0]));
  tcp_peer = fds[1];
  bytes_read = 0;
}

static void on_alloc(uv_handle_t *handle, size_t size, uv_buf_t *buffer) {
  (void)handle, (void)size;
  static char bytes[65536];
  *buffer = uv_buf_init(bytes, sizeof bytes);
}

static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer) {
  (void)stream, (void)buffer;
  assert_true(count >= 0);
  bytes_read += (size_t)count;
}

static void receive(size_t size) {
  assert_ok(uv_read_start(STREAM(receiver), on_alloc, on_read));
  while (bytes_read < size)
    uv_run(loop, UV_RUN_ONCE);
  assert_ok(uv_read_stop(STREAM(receiver)));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_int_equal(bytes_read, size);
}

static void on_written(uv_write_t *request, int status) {
  (void)request;
  note("%s", status ? uv_err_name(status) : "sent");
}

static int fd_of(const void *handle) {
  int fd;
  assert_ok(uv_fileno(handle, &fd));
  return fd;
}

TEST(a_connection_outlives_the_handle_that_sent_it) {
  static uv_write_t request;
  static uv_tcp_t copy;
  connect_ends(1, 1);
  assert_int_equal(uv_pipe_pending_count(&receiver), 0);
  assert_int_equal(uv_pipe_pending_type(&receiver), UV_UNKNOWN_HANDLE);
  assert_ok(uv_write2(&request, STREAM(sender), &one_byte, 1, STREAM(tcp), on_written));
  assert_ptr_equal(request.handle, &sender);
  uv_close((uv_handle_t *)&tcp, NULL);
  receive(1);
  assert_notes("sent");
  assert_int_equal(uv_pipe_pending_count(&receiver), 1);
  assert_int_equal(uv_pipe_pending_type(&receiver), UV_TCP);
  assert_ok(uv_tcp_init(loop, &copy));
  assert_ok(uv_accept(STREAM(receiver), STREAM(copy)));
  assert_int_equal(uv_accept(STREAM(receiver), STREAM(copy)), UV_EAGAIN);
  assert_int_equal(fcntl(fd_of(&copy), F_GETFD), FD_CLOEXEC);
  assert_int_equal(uv_try_write(STREAM(copy), &one_byte, 1), 1);
  char byte;
  assert_ok(fcntl(tcp_peer, F_SETFL, 0));
  assert_int_equal(read(tcp_peer, &byte, 1), 1);
  close(tcp_peer);
}

TEST(handles_of_every_type_queue_in_order) {
  static uv_udp_t udp;
  static uv_pipe_t pipe;
  static union uv_any_handle copies[21];
  connect_ends(1, 1);
  assert_ok(uv_udp_init_ex(loop, &udp, AF_INET));
  int fds[2];
  make_socket_pair(fds);
  open_pipe(&pipe, fds[0], 0);
  uv_stream_t *kinds[] = {STREAM(tcp), STREAM(udp), STREAM(pipe)};
  for (size_t i = 0; i < COUNT_OF(copies); i++)
    assert_int_equal(uv_try_write2(STREAM(sender), &one_byte, 1, kinds[i % 3]), 1);
  receive(COUNT_OF(copies));
  for (size_t i = 0; i < COUNT_OF(copies); i++) {
    uv_handle_type type = uv_pipe_pending_type(&receiver);
    assert_int_equal(type, kinds[i % 3]->type);
    assert_int_equal(uv_pipe_pending_count(&receiver), COUNT_OF(copies) - i);
    if (type == UV_TCP)
      assert_ok(uv_tcp_init(loop, &copies[i].tcp));
    else if (type == UV_UDP)
      assert_ok(uv_udp_init(loop, &copies[i].udp));
    else
      assert_ok(uv_pipe_init(loop, &copies[i].pipe, 0));
    assert_ok(uv_accept(STREAM(receiver), &copies[i].stream));
    assert_int_equal(uv_guess_handle(fd_of(&copies[i])), type);
  }
  close(fds[1]);
  close(tcp_peer);
}

TEST(handles_that_nobody_accepts_close_with_the_pipe) {
  connect_ends(1, 1);
  for (int i = 0; i < 3; i++)
    assert_int_equal(uv_try_write2(STREAM(sender), &one_byte, 1, STREAM(tcp)), 1);
  receive(3);
  int fds = count_open_fds();
  uv_close((uv_handle_t *)&receiver, NULL);
  assert_int_equal(count_open_fds(), fds - 4);
  close(tcp_peer);
}

TEST(a_write_that_leaves_in_parts_sends_its_handle_once) {
  static uv_write_t request;
  static char bytes[4 << 20];
  connect_ends(1, 1);
  uv_buf_t buffer = uv_buf_init(bytes, sizeof bytes);
  assert_ok(uv_write2(&request, STREAM(sender), &buffer, 1, STREAM(tcp), on_written));
  assert_int_equal(uv_try_write2(STREAM(sender), &one_byte, 1, STREAM(tcp)), UV_EAGAIN);
  receive(sizeof bytes);
  assert_notes("sent");
  assert_int_equal(uv_pipe_pending_count(&receiver), 1);
  close(tcp_peer);
}

TEST(a_handle_that_closes_while_it_waits_fails_its_write) {
  static uv_write_t request;
  connect_ends(1, 1);
  size_t size = fill_socket(fd_of(&sender));
  assert_ok(uv_write2(&request, STREAM(sender), &one_byte, 1, STREAM(tcp), on_written));
  uv_close((uv_handle_t *)&tcp, NULL);
  receive(size);
  assert_notes("EBADF");
  assert_int_equal(uv_pipe_pending_count(&receiver), 0);
  close(tcp_peer);
}

TEST(only_an_open_handle_can_be_sent_and_only_over_ipc) {
  static uv_write_t request;
  static uv_tcp_t unopened;
  connect_ends(0, 1);
  assert_ok(uv_tcp_init(loop, &unopened));
  assert_int_equal(uv_write2(&request, STREAM(sender), &one_byte, 1, STREAM(tcp), NULL), UV_EINVAL);
  assert_int_equal(uv_write2(&request, STREAM(receiver), &one_byte, 1, STREAM(unopened), NULL),
                   UV_EBADF);
  close(tcp_peer);
}

TEST(a_pipe_without_ipc_drops_the_handle_and_keeps_the_bytes) {
  connect_ends(1, 0);
  assert_int_equal(uv_try_write2(STREAM(sender), &one_byte, 1, STREAM(tcp)), 1);
  receive(1);
  assert_int_equal(uv_pipe_pending_count(&receiver), 0);
  assert_int_equal(uv_pipe_pending_type(&receiver), UV_UNKNOWN_HANDLE);
  close(tcp_peer);
}
