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

static ssize_t call(const struct transfer *transfer) {
  return transfer_call(transfer, transfer->fd, -1);
}

static bool is_pty_master(int fd) {
  unsigned number;
  return ioctl(fd, TIOCGPTN, &number) == 0;
}

/* A master whose slave has closed reports a hang-up, yet a write to it still waits for room. */
static bool is_ready(const struct transfer *transfer) {
  int events = poll_now(transfer->fd, transfer->reads ? POLLIN : POLLOUT);
  return events == POLLHUP ? transfer->reads || !is_pty_master(transfer->fd) : events != 0;
}

static ssize_t on_thread_when_ready(const struct transfer *transfer) {
  return is_ready(transfer) ? NEEDS_THREAD : WOULD_BLOCK;
}

/* -EOPNOTSUPP if the file, the kernel or a seccomp filter refuses that. */
static ssize_t transfer_nowait(const struct transfer *transfer) {
  if (!sandbox_allows(FEATURE_NOWAIT_STREAMS, real_clock_ns()))
    return -EOPNOTSUPP;
  int count = (int)transfer->count;
  ssize_t result =
      RETRY_SYSCALL(transfer->reads ? preadv2(transfer->fd, transfer->iov, count, -1, RWF_NOWAIT)
                                    : pwritev2(transfer->fd, transfer->iov, count, -1, RWF_NOWAIT));
  return result == -ENOSYS || result == -EPERM ? -EOPNOTSUPP : unless_blocked(result);
}

/* The second fd is not kept, or a forked child would hold the file open without knowing. Gives
 * -EOPNOTSUPP without /proc, the right to open the file, or a free fd. */
static ssize_t transfer_reopened(const struct transfer *transfer, int flags) {
  char path[PROC_PATH_SIZE];
  snprintf(path, sizeof path, "/proc/thread-self/fd/%d", transfer->fd);
  int fd = (int)RETRY_SYSCALL(open(path, (flags & O_ACCMODE) | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  if (fd < 0)
    return -EOPNOTSUPP;
  if (flags & O_DIRECT) /* a pipe's packet mode, which open refuses */
    fcntl(fd, F_SETFL, O_NONBLOCK | O_DIRECT);
  ssize_t result = transfer_call(transfer, fd, -1);
  close(fd);
  return unless_blocked(result);
}

/* ---- Sockets ---- */

static struct msghdr message_of(const struct transfer *transfer) {
  return (struct msghdr){.msg_iov = (struct iovec *)transfer->iov, .msg_iovlen = transfer->count};
}

/* A blocking write that has moved bytes leaves the error and the SIGPIPE to the next. */
static ssize_t write_socket(gyre_loop *loop, const struct transfer *transfer, bool has_begun) {
  const int broken = POLLERR | POLLHUP;
  if (has_begun && (poll_now(transfer->fd, 0) & broken) == broken)
    return -EPIPE;
  int flags = MSG_DONTWAIT | (has_begun ? MSG_NOSIGNAL : 0);
  if (!(fd_classify(loop, transfer->fd) & FD_STREAM) &&
      socket_option(transfer->fd, SO_TYPE) == SOCK_SEQPACKET)
    flags |= MSG_EOR; /* as write(2) does */
  const struct msghdr message = message_of(transfer);
  return unless_blocked(RETRY_SYSCALL(sendmsg(transfer->fd, &message, flags)));
}

static ssize_t read_socket(const struct transfer *transfer) {
  if (transfer->length == 0) /* recv(2) would drop a datagram */
    return 0;
  bool has_ended = poll_now(transfer->fd, POLLRDHUP) & POLLRDHUP; /* see try_after_shutdown */
  struct msghdr message = message_of(transfer);
  ssize_t result = RETRY_SYSCALL(recvmsg(transfer->fd, &message, MSG_DONTWAIT));
  return result == -EAGAIN && has_ended ? 0 : unless_blocked(result);
}

/* ---- Pipes and FIFOs ---- */

/* A FIFO that never had a writer is at its end, yet never polls as ready. vmsplice reads it without
 * waiting. That would merge packets, so it gets only an empty one. */
static ssize_t read_empty_fifo(const struct transfer *transfer) {
  int waiting;
  if (ioctl(transfer->fd, FIONREAD, &waiting) != 0 || waiting > 0)
    return -EAGAIN;
  return or_errno(vmsplice(transfer->fd, transfer->iov, transfer->count, SPLICE_F_NONBLOCK));
}

static ssize_t try_pipe(const struct transfer *transfer, int flags) {
  ssize_t result = transfer_nowait(transfer);
  if (result == -EOPNOTSUPP)
    result = transfer_reopened(transfer, flags);
  if (result != -EOPNOTSUPP)
    return result;
  if (!transfer->reads && (poll_now(transfer->fd, 0) & POLLERR)) { /* it has no reader */
    raise(SIGPIPE);
    return -EPIPE;
  }
  if ((flags & O_ACCMODE) == O_RDONLY && (result = read_empty_fifo(transfer)) >= 0)
    return result;
  return on_thread_when_ready(transfer);
}

/* ---- Terminals ---- */

/* Whether VMIN and VTIME apply. A master's mode is its slave's, and not its own. */
static bool reads_raw(const struct transfer *transfer, struct termios *mode) {
  return transfer->reads && tcgetattr(transfer->fd, mode) == 0 && !(mode->c_lflag & ICANON) &&
         !is_pty_master(transfer->fd);
}

static dev_t device_of(int fd) {
  struct stat about;
  return fstat(fd, &about) == 0 ? about.st_rdev : 0;
}

/* Readiness comes first, so that a read in the background is not stopped before there is input.
 * Opening any other terminal again would make a new one, or raise its modem lines. */
static ssize_t try_terminal(const struct transfer *transfer, int flags) {
  struct termios mode;
  if (!is_ready(transfer))
    return WOULD_BLOCK;
  bool gathers = reads_raw(transfer, &mode) && mode.c_cc[VMIN] > 1 && mode.c_cc[VTIME] > 0;
  ssize_t result = gathers || major(device_of(transfer->fd)) != PTY_SLAVES
                       ? -EOPNOTSUPP
                       : transfer_reopened(transfer, flags);
  return result == -EOPNOTSUPP ? NEEDS_THREAD : result;
}

/* ---- Other devices ---- */

/* O_NONBLOCK does not keep every driver from sleeping, nor /dev/urandom from taking long. */
static ssize_t try_device(const struct transfer *transfer, bool may_wait) {
  if (major(device_of(transfer->fd)) == MEMORY_DEVICES)
    return may_wait && transfer->reads && !is_ready(transfer) ? WOULD_BLOCK : NEEDS_WORKER;
  if (!may_wait)
    return NEEDS_WORKER;
  ssize_t result = transfer_nowait(transfer);
  return result == -EOPNOTSUPP ? on_thread_when_ready(transfer) : result;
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
static ssize_t write_typeless(const struct transfer *transfer) {
  uint64_t count, value;
  if (transfer->count > 1 || !read_fdinfo(transfer->fd, "\neventfd-count:", &count))
    return NEEDS_THREAD;
  if (transfer->length < sizeof value)
    return -EINVAL;
  memcpy(&value, transfer->iov->iov_base, sizeof value);
  uint64_t sum = add_saturating(count, value);
  if (sum <= INT64_MAX || value == UINT64_MAX) /* which is refused */
    return call(transfer);
  return sum == UINT64_MAX ? WOULD_BLOCK : NEEDS_THREAD;
}

/* A signalfd gives the signals of the thread that reads it, so no other will do. */
static ssize_t read_typeless(const struct transfer *transfer) {
  uint64_t signals;
  if (!is_ready(transfer))
    return WOULD_BLOCK;
  return read_fdinfo(transfer->fd, "\nsigmask:", &signals) ? call(transfer) : NEEDS_THREAD;
}

static ssize_t try_typeless(const struct transfer *transfer) {
  ssize_t result = transfer_nowait(transfer);
  if (result != -EOPNOTSUPP)
    return result;
  return transfer->reads ? read_typeless(transfer) : write_typeless(transfer);
}

/* ---- Any stream ---- */

static ssize_t try_transfer(gyre_loop *loop, const struct stream *stream,
                            const struct transfer *transfer) {
  int flags = stream->flags;
  bool may_wait = !(flags & O_NONBLOCK);
  loop->counters.io_calls++;
  if (flags < 0 || (flags & O_PATH) ||
      (flags & O_ACCMODE) == (transfer->reads ? O_WRONLY : O_RDONLY))
    return -EBADF;
  if (stream->type == S_IFCHR && !isatty(transfer->fd))
    return try_device(transfer, may_wait && transfer->length > 0);
  if (!may_wait)
    return call(transfer);
  switch (stream->type) {
  case S_IFSOCK:
    return transfer->reads ? read_socket(transfer) : write_socket(loop, transfer, stream->done > 0);
  case S_IFCHR: /* even an empty transfer waits for a terminal's other users */
    return transfer->length == 0 ? NEEDS_THREAD : try_terminal(transfer, flags);
  default:
    if (transfer->length == 0)
      return call(transfer);
    return stream->type == S_IFIFO ? try_pipe(transfer, flags) : try_typeless(transfer);
  }
}

ssize_t stream_try_call(gyre_loop *loop, const struct stream *stream) {
  struct transfer transfer;
  transfer_init(&transfer, &stream->first->request, stream->done);
  return try_transfer(loop, stream, &transfer);
}

/* A pipe or a terminal gets only what readiness vouches for, so that a cancel finds the rest. */
ssize_t stream_blocking_call(const gyre_request *request, size_t done) {
  struct transfer transfer;
  transfer_init(&transfer, request, done);
  size_t room = transfer.reads                      ? SIZE_MAX
                : file_type(request->fd) == S_IFIFO ? PIPE_BUF
                : isatty(request->fd)               ? TERMINAL_ROOM
                                                    : SIZE_MAX;
  if (transfer.length <= room)
    return call(&transfer);
  size_t moved = 0;
  do {
    size_t length = transfer.iov->iov_len < room ? transfer.iov->iov_len : room;
    ssize_t result = RETRY_SYSCALL(write(request->fd, transfer.iov->iov_base, length));
    if (result <= 0)
      return moved > 0 ? (ssize_t)moved : result;
    moved += (size_t)result;
    transfer_init(&transfer, request, done + moved);
  } while (transfer.length > 0 && moved < COPY_MAX_BYTES && is_ready(&transfer));
  return (ssize_t)moved;
}

int64_t stream_timeout_ns(const struct stream *stream) {
  struct transfer transfer;
  transfer_init(&transfer, &stream->first->request, 0);
  struct termios mode;
  struct timeval limit = {0};
  if (stream->type == S_IFCHR && reads_raw(&transfer, &mode) && mode.c_cc[VMIN] == 0)
    return mode.c_cc[VTIME] * (int64_t)(NS_PER_S / 10);
  if (stream->type == S_IFSOCK)
    getsockopt(transfer.fd, SOL_SOCKET, transfer.reads ? SO_RCVTIMEO : SO_SNDTIMEO, &limit,
               &(socklen_t){sizeof limit});
  if ((limit.tv_sec == 0 && limit.tv_usec == 0) || limit.tv_sec > INT32_MAX)
    return -1;
  return limit.tv_sec * (int64_t)NS_PER_S + limit.tv_usec * NS_PER_US;
}
