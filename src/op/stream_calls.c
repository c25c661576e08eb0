/*
 * Reads and writes of a stream that do not wait, although its fd may be a blocking one.
 *
 * Others share the fd's O_NONBLOCK, so it is never changed. A socket has MSG_DONTWAIT, and some
 * files have RWF_NOWAIT. A FIFO or a pseudo-terminal is opened again for the one call. For the rest
 * readiness is no proof, as someone else may be quicker, so another thread makes the call.
 */
#include "state.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <termios.h>

enum { PTY_SLAVES = 136 }; /* their major number */
/* What a terminal that polls as writable is sure to take, after output processing. */
enum { TERMINAL_ROOM = 256 };
enum { PROC_PATH_SIZE = 48 };

static bool reads(const gyre_request *request) {
  return request->kind == GYRE_REQUEST_READ;
}

static ssize_t transfer(int fd, const gyre_request *request, size_t length) {
  return RETRY_SYSCALL(reads(request) ? read(fd, request->buffer, length)
                                      : write(fd, request->bytes, length));
}

static bool is_pty_master(int fd) {
  unsigned number;
  return ioctl(fd, TIOCGPTN, &number) == 0;
}

/* A master whose slave has closed reports a hang-up, yet a write to it still waits for room. */
static bool is_ready(const gyre_request *request) {
  int events = poll_now(request->fd, reads(request) ? POLLIN : POLLOUT);
  return events == POLLHUP ? reads(request) || !is_pty_master(request->fd) : events != 0;
}

static ssize_t on_thread_when_ready(const gyre_request *request) {
  return is_ready(request) ? NEEDS_THREAD : WOULD_BLOCK;
}

/* -EOPNOTSUPP if the file, the kernel or a seccomp filter refuses that. */
static ssize_t transfer_nowait(const gyre_request *request) {
  if (!sandbox_allows(FEATURE_NOWAIT_STREAMS, gyre_clock_ns()))
    return -EOPNOTSUPP;
  const struct iovec piece = {reads(request) ? request->buffer : (void *)request->bytes,
                              request->length};
  ssize_t result = RETRY_SYSCALL(reads(request) ? preadv2(request->fd, &piece, 1, -1, RWF_NOWAIT)
                                                : pwritev2(request->fd, &piece, 1, -1, RWF_NOWAIT));
  return result == -ENOSYS || result == -EPERM ? -EOPNOTSUPP : unless_blocked(result);
}

/* The second fd is not kept, or a forked child would hold the file open without knowing. Gives
 * -EOPNOTSUPP without /proc, the right to open the file, or a free fd. */
static ssize_t transfer_reopened(const gyre_request *request, int flags) {
  char path[PROC_PATH_SIZE];
  snprintf(path, sizeof path, "/proc/thread-self/fd/%d", request->fd);
  int fd = (int)RETRY_SYSCALL(open(path, (flags & O_ACCMODE) | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  if (fd < 0)
    return -EOPNOTSUPP;
  if (flags & O_DIRECT) /* a pipe's packet mode, which open refuses */
    fcntl(fd, F_SETFL, O_NONBLOCK | O_DIRECT);
  ssize_t result = transfer(fd, request, request->length);
  close(fd);
  return unless_blocked(result);
}

/* ---- Sockets ---- */

/* A blocking write that has moved bytes leaves the error and the SIGPIPE to the next. */
static ssize_t write_socket(gyre_loop *loop, const gyre_request *request, bool has_begun) {
  const int broken = POLLERR | POLLHUP;
  if (has_begun && (poll_now(request->fd, 0) & broken) == broken)
    return -EPIPE;
  int flags = MSG_DONTWAIT | (has_begun ? MSG_NOSIGNAL : 0);
  if (!(fd_classify(loop, request->fd) & FD_STREAM) &&
      socket_option(request->fd, SO_TYPE) == SOCK_SEQPACKET)
    flags |= MSG_EOR; /* as write(2) does */
  return unless_blocked(RETRY_SYSCALL(send(request->fd, request->bytes, request->length, flags)));
}

static ssize_t read_socket(const gyre_request *request) {
  if (request->length == 0) /* recv(2) would drop a datagram */
    return 0;
  bool has_ended = poll_now(request->fd, POLLRDHUP) & POLLRDHUP; /* see try_after_shutdown */
  ssize_t result = RETRY_SYSCALL(recv(request->fd, request->buffer, request->length, MSG_DONTWAIT));
  return result == -EAGAIN && has_ended ? 0 : unless_blocked(result);
}

/* ---- Pipes and FIFOs ---- */

/* A FIFO that never had a writer is at its end, yet never polls as ready. vmsplice reads it without
 * waiting. That would merge packets, so it gets only an empty one. */
static ssize_t read_empty_fifo(const gyre_request *request) {
  int waiting;
  if (ioctl(request->fd, FIONREAD, &waiting) != 0 || waiting > 0)
    return -EAGAIN;
  return or_errno(vmsplice(request->fd, &(struct iovec){request->buffer, request->length}, 1,
                           SPLICE_F_NONBLOCK));
}

static ssize_t try_pipe(const gyre_request *request, int flags) {
  ssize_t result = transfer_nowait(request);
  if (result == -EOPNOTSUPP)
    result = transfer_reopened(request, flags);
  if (result != -EOPNOTSUPP)
    return result;
  if (!reads(request) && (poll_now(request->fd, 0) & POLLERR)) { /* it has no reader */
    raise(SIGPIPE);
    return -EPIPE;
  }
  if ((flags & O_ACCMODE) == O_RDONLY && (result = read_empty_fifo(request)) >= 0)
    return result;
  return on_thread_when_ready(request);
}

/* ---- Terminals ---- */

/* Whether VMIN and VTIME apply. A master's mode is its slave's, and not its own. */
static bool reads_raw(const gyre_request *request, struct termios *mode) {
  return reads(request) && tcgetattr(request->fd, mode) == 0 && !(mode->c_lflag & ICANON) &&
         !is_pty_master(request->fd);
}

static dev_t device_of(int fd) {
  struct stat about;
  return fstat(fd, &about) == 0 ? about.st_rdev : 0;
}

/* Readiness comes first, so that a read in the background is not stopped before there is input.
 * Opening any other terminal again would make a new one, or raise its modem lines. */
static ssize_t try_terminal(const gyre_request *request, int flags) {
  struct termios mode;
  if (!is_ready(request))
    return WOULD_BLOCK;
  bool gathers = reads_raw(request, &mode) && mode.c_cc[VMIN] > 1 && mode.c_cc[VTIME] > 0;
  ssize_t result = gathers || major(device_of(request->fd)) != PTY_SLAVES
                       ? -EOPNOTSUPP
                       : transfer_reopened(request, flags);
  return result == -EOPNOTSUPP ? NEEDS_THREAD : result;
}

/* ---- Other devices ---- */

/* O_NONBLOCK does not keep every driver from sleeping, nor /dev/urandom from taking long. */
static ssize_t try_device(const gyre_request *request, bool may_wait) {
  if (major(device_of(request->fd)) == MEMORY_DEVICES)
    return may_wait && reads(request) && !is_ready(request) ? WOULD_BLOCK : NEEDS_WORKER;
  if (!may_wait)
    return NEEDS_WORKER;
  ssize_t result = transfer_nowait(request);
  return result == -EOPNOTSUPP ? on_thread_when_ready(request) : result;
}

/* ---- Files without a type: eventfd, signalfd, timerfd, inotify and the like ---- */

/* False if the fd's information has no such hexadecimal field. */
static bool read_fdinfo(int fd, const char *label, uint64_t *value) {
  char path[PROC_PATH_SIZE], text[256] = "";
  snprintf(path, sizeof path, "/proc/thread-self/fdinfo/%d", fd);
  int info = (int)RETRY_SYSCALL(open(path, O_RDONLY | O_CLOEXEC));
  if (info < 0)
    return false;
  const char *field =
      RETRY_SYSCALL(read(info, text, sizeof text - 1)) > 0 ? strstr(text, label) : NULL;
  close(info);
  if (field)
    *value = strtoull(field + strlen(label), NULL, 16);
  return field != NULL;
}

/* Only an eventfd makes a writer wait, and only while the sum would overflow. Far from that, no
 * other writer's increment matters. */
static ssize_t write_typeless(const gyre_request *request) {
  uint64_t count, value;
  if (!read_fdinfo(request->fd, "\neventfd-count:", &count))
    return NEEDS_THREAD;
  if (request->length < sizeof value)
    return -EINVAL;
  memcpy(&value, request->bytes, sizeof value);
  uint64_t sum = add_saturating(count, value);
  if (sum <= INT64_MAX || value == UINT64_MAX) /* which is refused */
    return transfer(request->fd, request, request->length);
  return sum == UINT64_MAX ? WOULD_BLOCK : NEEDS_THREAD;
}

/* A signalfd gives the signals of the thread that reads it, so no other will do. */
static ssize_t read_typeless(const gyre_request *request) {
  uint64_t signals;
  if (!is_ready(request))
    return WOULD_BLOCK;
  return read_fdinfo(request->fd, "\nsigmask:", &signals)
             ? transfer(request->fd, request, request->length)
             : NEEDS_THREAD;
}

static ssize_t try_typeless(const gyre_request *request) {
  ssize_t result = transfer_nowait(request);
  if (result != -EOPNOTSUPP)
    return result;
  return reads(request) ? read_typeless(request) : write_typeless(request);
}

/* ---- Any stream ---- */

ssize_t stream_try_call(gyre_loop *loop, const struct stream *stream) {
  const gyre_request *request = &stream->first->request;
  int flags = stream->flags;
  bool may_wait = !(flags & O_NONBLOCK);
  loop->counters.io_calls++;
  if (flags < 0 || (flags & O_PATH) ||
      (flags & O_ACCMODE) == (reads(request) ? O_WRONLY : O_RDONLY))
    return -EBADF;
  if (stream->type == S_IFCHR && !isatty(request->fd))
    return try_device(request, may_wait && request->length > 0);
  if (!may_wait)
    return transfer(request->fd, request, request->length);
  switch (stream->type) {
  case S_IFSOCK:
    return reads(request) ? read_socket(request) : write_socket(loop, request, stream->done > 0);
  case S_IFCHR: /* even an empty transfer waits for a terminal's other users */
    return request->length == 0 ? NEEDS_THREAD : try_terminal(request, flags);
  default:
    if (request->length == 0)
      return transfer(request->fd, request, 0);
    return stream->type == S_IFIFO ? try_pipe(request, flags) : try_typeless(request);
  }
}

/* A pipe or a terminal gets only what readiness vouches for, so that a cancel finds the rest. */
ssize_t stream_blocking_call(const gyre_request *request) {
  size_t room = reads(request)                      ? 0
                : file_type(request->fd) == S_IFIFO ? PIPE_BUF
                : isatty(request->fd)               ? TERMINAL_ROOM
                                                    : 0;
  if (room == 0)
    return transfer(request->fd, request, request->length);
  gyre_request rest = *request;
  size_t done = 0;
  do {
    ssize_t result = transfer(rest.fd, &rest, rest.length < room ? rest.length : room);
    if (result <= 0)
      return done > 0 ? (ssize_t)done : result;
    done += (size_t)result;
    rest.bytes = (const char *)rest.bytes + result;
    rest.length -= (size_t)result;
  } while (rest.length > 0 && done < COPY_MAX_BYTES && is_ready(&rest));
  return (ssize_t)done;
}

int64_t stream_timeout_ns(const struct stream *stream) {
  const gyre_request *request = &stream->first->request;
  struct termios mode;
  struct timeval limit = {0};
  if (stream->type == S_IFCHR && reads_raw(request, &mode) && mode.c_cc[VMIN] == 0)
    return mode.c_cc[VTIME] * (int64_t)(NS_PER_S / 10);
  if (stream->type == S_IFSOCK)
    getsockopt(request->fd, SOL_SOCKET, reads(request) ? SO_RCVTIMEO : SO_SNDTIMEO, &limit,
               &(socklen_t){sizeof limit});
  if ((limit.tv_sec == 0 && limit.tv_usec == 0) || limit.tv_sec > INT32_MAX)
    return -1;
  return limit.tv_sec * (int64_t)NS_PER_S + limit.tv_usec * NS_PER_US;
}
