/* Terminals. */
#include "stream.h"

#include <limits.h>
#include <sched.h>
#include <stdatomic.h>

/* The first terminal to leave its normal mode, for uv_tty_reset_mode. A signal handler may call
 * that, so the lock is a flag. */
static struct {
  atomic_flag busy;
  int fd;
  struct termios settings;
} first_changed = {ATOMIC_FLAG_INIT, -1};

static void lock_first_changed(void) {
  while (atomic_flag_test_and_set(&first_changed.busy))
    sched_yield();
}

/* A description of our own can be non-blocking without upsetting others who share the terminal.
 * Opening a pty's master again would make a new pty. */
static int reopen(int fd, int access) {
  char path[PATH_MAX];
  unsigned pty_number;
  if (ioctl(fd, TIOCGPTN, &pty_number) == 0 || ttyname_r(fd, path, sizeof path) != 0)
    return -1;
  return (int)RETRY(open(path, access | O_NOCTTY | O_CLOEXEC));
}

int uv_tty_init(uv_loop_t *loop, uv_tty_t *handle, uv_file fd, int readable) {
  (void)readable;
  uv_handle_type type = uv_guess_handle(fd);
  if (type == UV_FILE || type == UV_UNKNOWN_HANDLE)
    return UV_EINVAL;
  int status = fcntl(fd, F_GETFL);
  if (status < 0)
    return -errno;
  int access = status & O_ACCMODE;
  unsigned flags = directions_of(status);
  int own_fd = type == UV_TTY ? reopen(fd, access) : -1;
  if (own_fd >= 0) {
    int result = (int)RETRY(dup3(own_fd, fd, O_CLOEXEC));
    if (result < 0) {
      close(own_fd);
      return result;
    }
    fd = own_fd;
  } else if (type == UV_TTY && access != O_RDONLY) {
    flags |= HANDLE_BLOCKING_WRITES;
  }
  if (!(flags & HANDLE_BLOCKING_WRITES))
    fd_set_nonblocking(fd, true);
  stream_init(loop, &tty_of(handle)->stream, UV_TTY, sizeof(struct tty));
  return stream_open(&tty_of(handle)->stream, fd, flags);
}

static int remember_settings(struct tty *tty) {
  int fd = stream_fd(&tty->stream);
  int error = (int)RETRY(tcgetattr(fd, &tty->normal_settings));
  if (error)
    return error;
  lock_first_changed();
  if (first_changed.fd < 0) {
    first_changed.fd = fd;
    first_changed.settings = tty->normal_settings;
  }
  atomic_flag_clear(&first_changed.busy);
  return 0;
}

/* Keys arrive one by one and untouched, while output is still processed. */
static void make_input_raw(struct termios *settings) {
  settings->c_lflag &= ~(tcflag_t)(ICANON | ECHO | ISIG | IEXTEN);
  settings->c_iflag &= ~(tcflag_t)(ICRNL | IXON | BRKINT | INPCK | ISTRIP);
  settings->c_oflag |= ONLCR;
  settings->c_cflag |= CS8;
  settings->c_cc[VMIN] = 1;
  settings->c_cc[VTIME] = 0;
}

int uv_tty_set_mode(uv_tty_t *handle, uv_tty_mode_t mode) {
  struct tty *tty = tty_of(handle);
  int wanted = (int)mode == UV_TTY_MODE_RAW_VT ? UV_TTY_MODE_RAW : (int)mode;
  if (wanted < UV_TTY_MODE_NORMAL || wanted > UV_TTY_MODE_IO)
    return UV_EINVAL;
  if (wanted == tty->mode)
    return 0;
  int error = tty->mode == UV_TTY_MODE_NORMAL ? remember_settings(tty) : 0;
  if (error)
    return error;
  struct termios settings = tty->normal_settings;
  if (wanted == UV_TTY_MODE_RAW)
    make_input_raw(&settings);
  else if (wanted == UV_TTY_MODE_IO)
    cfmakeraw(&settings);
  error = (int)RETRY(tcsetattr(stream_fd(&tty->stream), TCSADRAIN, &settings));
  if (!error)
    tty->mode = wanted;
  return error;
}

static int restore_first_changed(void) {
  if (first_changed.fd < 0)
    return 0;
  return (int)RETRY(tcsetattr(first_changed.fd, TCSANOW, &first_changed.settings));
}

int uv_tty_reset_mode(void) {
  if (atomic_flag_test_and_set(&first_changed.busy))
    return UV_EBUSY;
  int saved = errno;
  int error = restore_first_changed();
  atomic_flag_clear(&first_changed.busy);
  errno = saved;
  return error;
}

/* Once the fd is closed, uv_tty_reset_mode could no longer restore the terminal. */
void tty_close(struct tty *tty) {
  lock_first_changed();
  if (first_changed.fd == stream_fd(&tty->stream)) {
    restore_first_changed();
    first_changed.fd = -1;
  }
  atomic_flag_clear(&first_changed.busy);
  stream_close(&tty->stream);
}

int uv_tty_get_winsize(uv_tty_t *handle, int *width, int *height) {
  struct winsize size;
  int error = (int)RETRY(ioctl(stream_fd(&tty_of(handle)->stream), TIOCGWINSZ, &size));
  if (error)
    return error;
  *width = size.ws_col;
  *height = size.ws_row;
  return 0;
}

/* These two concern Windows consoles alone. */
void uv_tty_set_vterm_state(uv_tty_vtermstate_t state) {
  (void)state;
}

int uv_tty_get_vterm_state(
    uv_tty_vtermstate_t *state) { /* NOLINT(readability-non-const-parameter) */
  (void)state;
  return UV_ENOTSUP;
}
