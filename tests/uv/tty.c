/* Terminals, on a pty of the test's own. */
#include "libuv.h"

#include <poll.h>
#include <pty.h>

static uv_tty_t tty;
static int master, slave;

static void open_pty(void) {
  assert_ok(openpty(&master, &slave, NULL, NULL, &(struct winsize){.ws_row = 24, .ws_col = 81}));
}

static void open_terminal(void) {
  open_pty();
  assert_ok(uv_tty_init(loop, &tty, slave, 0));
}

static void close_terminal(void) {
  uv_close((uv_handle_t *)&tty, NULL);
  close(slave);
  close(master);
}

static struct termios settings(void) {
  struct termios now = {0};
  assert_ok(tcgetattr(slave, &now));
  return now;
}

static void assert_settings(const struct termios *expected) {
  struct termios now = settings();
  assert_int_equal(now.c_iflag, expected->c_iflag);
  assert_int_equal(now.c_oflag, expected->c_oflag);
  assert_int_equal(now.c_cflag, expected->c_cflag);
  assert_int_equal(now.c_lflag, expected->c_lflag);
  assert_memory_equal(now.c_cc, expected->c_cc, sizeof now.c_cc);
}

static int fd_of_tty(void) {
  int fd;
  assert_ok(uv_fileno((uv_handle_t *)&tty, &fd));
  return fd;
}

TEST(files_and_closed_fds_are_refused) {
  int fd = open("/dev/null", O_RDWR);
  assert_int_equal(uv_tty_init(loop, &tty, fd, 0), UV_EINVAL);
  close(fd);
  assert_int_equal(uv_tty_init(loop, &tty, fd, 0), UV_EINVAL);
}

TEST(others_who_share_the_terminal_stay_blocking) {
  open_pty();
  int shared = dup(slave);
  assert_int_equal(uv_guess_handle(slave), UV_TTY);
  assert_ok(uv_tty_init(loop, &tty, slave, 0));
  assert_int_not_equal(fd_of_tty(), slave);
  assert_true(fcntl(fd_of_tty(), F_GETFL) & O_NONBLOCK);
  assert_true(fcntl(slave, F_GETFL) & O_NONBLOCK);
  assert_int_equal(fcntl(slave, F_GETFD), FD_CLOEXEC);
  assert_false(fcntl(shared, F_GETFL) & O_NONBLOCK);
  close(shared);
  close_terminal();
}

TEST(a_master_is_not_reopened_and_stays_blocking) {
  open_pty();
  assert_ok(uv_tty_init(loop, &tty, master, 0));
  assert_int_equal(fd_of_tty(), master);
  assert_false(fcntl(master, F_GETFL) & O_NONBLOCK);
  uv_buf_t line = uv_buf_init((char *)"hi\n", 3);
  assert_int_equal(uv_try_write((uv_stream_t *)&tty, &line, 1), 3);
  char bytes[8];
  assert_int_equal(read(slave, bytes, sizeof bytes), 3);
  close(slave);
}

TEST(a_pipe_passes_for_a_terminal_without_modes_or_size) {
  int fds[2];
  assert_ok(pipe(fds));
  assert_ok(uv_tty_init(loop, &tty, fds[0], 0));
  assert_true(uv_is_readable((uv_stream_t *)&tty));
  assert_false(uv_is_writable((uv_stream_t *)&tty));
  int width, height;
  assert_int_equal(uv_tty_get_winsize(&tty, &width, &height), UV_ENOTTY);
  assert_int_equal(uv_tty_set_mode(&tty, UV_TTY_MODE_RAW), UV_ENOTTY);
  assert_ok(uv_tty_set_mode(&tty, UV_TTY_MODE_NORMAL));
  close(fds[1]);
}

TEST(the_window_size_is_the_kernels) {
  open_terminal();
  int width, height;
  assert_ok(uv_tty_get_winsize(&tty, &width, &height));
  assert_int_equal(width, 81);
  assert_int_equal(height, 24);
  uv_tty_vtermstate_t state;
  uv_tty_set_vterm_state(UV_TTY_SUPPORTED);
  assert_int_equal(uv_tty_get_vterm_state(&state), UV_ENOTSUP);
  close_terminal();
}

TEST(each_mode_starts_from_the_original_settings) {
  since_libuv(51);
  open_terminal();
  struct termios normal = settings();
  normal.c_iflag |= BRKINT | INPCK | ISTRIP | IXOFF;
  normal.c_oflag &= ~(tcflag_t)ONLCR;
  normal.c_cc[VTIME] = 3;
  assert_ok(tcsetattr(slave, TCSANOW, &normal));
  struct termios raw = normal;
  raw.c_iflag = IXOFF;
  raw.c_oflag = OPOST | ONLCR;
  raw.c_lflag = ECHOE | ECHOK | ECHOCTL | ECHOKE;
  raw.c_cc[VTIME] = 0;
  struct termios binary = normal;
  cfmakeraw(&binary);
  assert_ok(uv_tty_set_mode(&tty, UV_TTY_MODE_IO));
  assert_settings(&binary);
  assert_ok(uv_tty_set_mode(&tty, UV_TTY_MODE_RAW));
  assert_settings(&raw);
  assert_ok(uv_tty_set_mode(&tty, UV_TTY_MODE_NORMAL));
  assert_settings(&normal);
  assert_ok(uv_tty_set_mode(&tty, (uv_tty_mode_t)UV_TTY_MODE_RAW_VT));
  assert_settings(&raw);
  close_terminal();
}

TEST(reset_and_close_restore_the_terminal) {
  since_libuv(49);
  open_terminal();
  const struct termios normal = settings();
  assert_ok(uv_tty_set_mode(&tty, UV_TTY_MODE_RAW));
  errno = EDOM;
  assert_ok(uv_tty_reset_mode());
  assert_int_equal(errno, EDOM);
  assert_settings(&normal);
  assert_ok(uv_tty_set_mode(&tty, UV_TTY_MODE_IO));
  uv_close((uv_handle_t *)&tty, NULL);
  assert_settings(&normal);
  close(slave);
  close(master);
  assert_ok(uv_tty_reset_mode());
}

static void on_alloc(uv_handle_t *handle, size_t size, uv_buf_t *buffer) {
  (void)handle, (void)size;
  static char bytes[64];
  *buffer = uv_buf_init(bytes, sizeof bytes);
}

static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer) {
  if (count == 0)
    return;
  if (count > 0)
    note("key%d", buffer->base[0]);
  else
    note("%s", uv_err_name((int)count));
  uv_read_stop(stream);
}

static void expect_read(const char *notes) {
  assert_ok(uv_read_start((uv_stream_t *)&tty, on_alloc, on_read));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes(notes);
}

TEST(raw_mode_delivers_control_keys_and_a_hang_up_ends_the_stream) {
  open_terminal();
  assert_ok(uv_tty_set_mode(&tty, UV_TTY_MODE_RAW));
  assert_int_equal(write(master, "\3", 1), 1);
  expect_read("key3");
  close(master);
  expect_read("EOF");
  close(slave);
}

TEST(a_master_reads_what_is_left_and_then_an_error) {
  open_pty();
  assert_ok(uv_tty_init(loop, &tty, master, 0));
  assert_int_equal(write(slave, "A", 1), 1);
  expect_read("key65");
  close(slave);
  expect_read("EIO");
}

static void on_written(uv_write_t *request, int status) {
  (void)request;
  note("written%d", status);
}

TEST(a_write_larger_than_the_terminals_buffer_arrives_whole) {
  static char bytes[256 << 10];
  static uv_write_t request;
  open_terminal();
  uv_buf_t buffer = uv_buf_init(bytes, sizeof bytes);
  assert_ok(uv_write(&request, (uv_stream_t *)&tty, &buffer, 1, on_written));
  assert_true(tty.write_queue_size > 0);
  for (size_t total = 0; total < sizeof bytes; uv_run(loop, UV_RUN_NOWAIT)) {
    char block[4096];
    if (poll(&(struct pollfd){master, POLLIN}, 1, 1) == 1)
      total += (size_t)read(master, block, sizeof block);
  }
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("written0");
  close_terminal();
}
