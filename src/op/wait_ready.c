/* Which reads and writes wait for readiness before a worker may take them. */
#include "state.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>

enum { NO_FILE_TYPE = 0 }; /* an eventfd, a timerfd, inotify and the like */

static bool socket_times_out(int fd, bool reads) {
  struct timeval limit = {0};
  socklen_t size = sizeof limit;
  getsockopt(fd, SOL_SOCKET, reads ? SO_RCVTIMEO : SO_SNDTIMEO, &limit, &size);
  return limit.tv_sec != 0 || limit.tv_usec != 0;
}

static bool terminal_read_times_out(int fd) {
  struct termios mode;
  return tcgetattr(fd, &mode) == 0 && !(mode.c_lflag & ICANON) && mode.c_cc[VMIN] == 0;
}

/* Pipes, terminals and sockets can keep a worker for ever, beyond the reach of a cancel. */
static bool can_wait_for_ever(int fd, mode_t type, bool reads) {
  switch (type) {
  case S_IFIFO:
    return true;
  case S_IFCHR:
    return !reads || !terminal_read_times_out(fd);
  case S_IFSOCK:
    return !socket_times_out(fd, reads);
  case NO_FILE_TYPE:
    return reads;
  default:
    return false;
  }
}

bool must_wait_ready(const gyre_request *request, mode_t type) {
  bool reads = request->kind == GYRE_REQUEST_READ;
  if (request->length == 0 || !can_wait_for_ever(request->fd, type, reads))
    return false;
  int flags = fcntl(request->fd, F_GETFL);
  int wrong_mode = reads ? O_WRONLY : O_RDONLY;
  return !(flags & O_NONBLOCK) && (flags & O_ACCMODE) != wrong_mode;
}

/* A FIFO that never had a writer is at its end, yet never polls as ready. It refuses RWF_NOWAIT,
 * but vmsplice reads it without waiting. That would merge packets, so it gets only an empty one. */
static ssize_t try_empty_fifo(const gyre_request *request) {
  int fd = request->fd, waiting;
  if ((fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY || ioctl(fd, FIONREAD, &waiting) != 0 ||
      waiting > 0)
    return -EAGAIN;
  ssize_t result =
      vmsplice(fd, &(struct iovec){request->buffer, request->length}, 1, SPLICE_F_NONBLOCK);
  return result < 0 ? -EAGAIN : result;
}

/* Some cannot be read at all, or not into so small a buffer, and say so without waiting. */
static ssize_t try_typeless_file(const gyre_request *request) {
  const struct iovec piece = {request->buffer, request->length};
  ssize_t result = RETRY_SYSCALL(preadv2(request->fd, &piece, 1, -1, RWF_NOWAIT));
  return result >= 0 || result == -EINVAL ? result : -EAGAIN;
}

ssize_t try_before_waiting(const gyre_request *request, mode_t type) {
  if (type == S_IFIFO)
    return try_empty_fifo(request);
  return type == NO_FILE_TYPE ? try_typeless_file(request) : -EAGAIN;
}
