/*
 * Transfers under virtual time.
 *
 * Loopback delivers a segment before the send returns, but TCP decides by the real clock when to
 * acknowledge, and how far to grow its buffers. Neither may show. So a sender stops at a window of
 * ours, well within the kernel's buffers. And a reader forces its ACKs out, and goes on reading
 * what they release, until it has the length that the seed chose or the sender has no more.
 */
#include "backend/shuffle.h"
#include "state.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

enum { WINDOW_BYTES = 512 << 10, READ_BITS = 16, SEND_BITS = 19, ARRIVAL_MS = 1000 };

static size_t queued_bytes(int fd, unsigned queue) {
  int count = 0;
  return ioctl(fd, (int)queue, &count) == 0 && count > 0 ? (size_t)count : 0;
}

static void send_ack(int fd) {
  setsockopt(fd, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
}

/* Whether there is a byte to read, once TCP has sent what it had been holding back. */
static bool let_bytes_arrive(int fd, const struct simulated_fd *file) {
  send_ack(fd);
  if (queued_bytes(fd, FIONREAD) > 0)
    return true;
  int peer_fd = simulated_peer_fd(file);
  if (peer_fd >= 0 && queued_bytes(peer_fd, SIOCOUTQNSD) > 0)
    poll(&(struct pollfd){fd, POLLIN, 0}, 1, ARRIVAL_MS);
  return queued_bytes(fd, FIONREAD) > 0;
}

/* A peer that this loop has never used has read nothing, unless the kernel's queues say otherwise.
 */
static size_t unread_bytes(int fd, const struct simulated_fd *file) {
  size_t unsent = queued_bytes(fd, SIOCOUTQNSD);
  int peer_fd = simulated_peer_fd(file);
  if (peer_fd >= 0)
    return unsent + queued_bytes(peer_fd, FIONREAD);
  return unsent > 0 ? file->sent_bytes : 0;
}

/* Nothing would wake the host of an embedded loop when there is room again. */
static bool has_window(gyre_loop *loop, struct simulated_fd *file) {
  return is_tcp(file) && file->is_connected && !loop->run.simulated.is_embedded &&
         simulated_fd_is_inside(loop, file);
}

/* A cut is of use only within the message. The kernel's count of that depends on its timers. */
static size_t draw_read_length(const struct simulated_fd *file, size_t least) {
  uint64_t waiting = file->owed_bytes > 0 ? (uint64_t)file->owed_bytes : 0;
  return least + (waiting > least && waiting <= WHOLE_BYTES
                      ? draw(&simulation.lengths, waiting - least)
                      : draw_any_scale(&simulation.lengths, READ_BITS));
}

static size_t limit_read(struct simulated_fd *file, size_t length) {
  size_t least = file->is_ip ? 1 : WHOLE_BYTES;
  file->may_lag = is_tcp(file);
  return length > least && draw(&simulation.lengths, 2) ? draw_read_length(file, least) : length;
}

static size_t limit_send(gyre_loop *loop, int fd, struct simulated_fd *file, size_t length) {
  if (length <= WHOLE_BYTES || is_standard_output(fd))
    return length;
  size_t limit = draw(&simulation.lengths, 2)
                     ? WHOLE_BYTES + draw_any_scale(&simulation.lengths, SEND_BITS)
                     : length;
  if (!has_window(loop, file))
    return limit;
  size_t unread = unread_bytes(fd, file);
  size_t room = unread < WINDOW_BYTES - WHOLE_BYTES ? WINDOW_BYTES - unread : WHOLE_BYTES;
  return limit < room ? limit : room;
}

size_t simulated_limit(gyre_loop *loop, int fd, size_t length, int direction) {
  struct simulated_fd *file = simulated_fd_open(loop, fd);
  if (!file)
    return length;
  size_t limit =
      direction == GYRE_IN ? limit_read(file, length) : limit_send(loop, fd, file, length);
  return limit < length ? limit : length;
}

/* Dissolving the connection sends a real RST, so the peer sees it too. The shutdown leaves this end
 * as a reset would: without it, a later read gives ENOTCONN. A connection breaks only once. */
static bool injects_reset(int fd, const struct simulated_fd *file) {
  if (!is_tcp(file) || !file->is_connected || !simulation_injects(INJECT_ECONNRESET) ||
      (poll_now(fd, 0) & (POLLERR | POLLHUP)) ||
      connect(fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr)) != 0)
    return false;
  shutdown(fd, SHUT_RDWR);
  socket_option(fd, SO_ERROR); /* which takes the error that the caller is about to get */
  return true;
}

int simulated_send_error(gyre_loop *loop, int fd, bool may_block) {
  struct simulated_fd *file = simulated_fd_open(loop, fd);
  if (!file)
    return 0;
  /* The kernel knows of a broken connection before we do. */
  if (!may_block && has_window(loop, file) && unread_bytes(fd, file) >= WINDOW_BYTES &&
      !(poll_now(fd, 0) & (POLLERR | POLLHUP)) && fd_reserve(loop, fd) == 0) {
    file->is_full = loop->fds.simulated.has_full_sender = true;
    fd_mark_dirty(loop, fd);
    return -EAGAIN;
  }
  return injects_reset(fd, file) ? -ECONNRESET : 0;
}

void simulated_count_sent(gyre_loop *loop, int fd, ssize_t result) {
  const struct simulated_fds *all = &loop->fds.simulated;
  if (result <= 0 || (size_t)fd >= all->count)
    return;
  all->files[fd].sent_bytes += (uint64_t)result;
  size_t peer_fd = (size_t)all->files[fd].peer_fd;
  if (peer_fd < all->count && all->files[peer_fd].inode == all->files[fd].peer_inode) {
    all->files[peer_fd].may_lag = true;
    all->files[peer_fd].owed_bytes += result;
  }
}

ssize_t simulated_recv(gyre_loop *loop, int fd, void *buffer, size_t length, int flags) {
  struct simulated_fd *file = simulated_fd_open(loop, fd);
  bool acks = file && is_tcp(file);
  if (acks && injects_reset(fd, file))
    return -ECONNRESET;
  if (acks) /* a socket that has shut down its sending side acknowledges only inside a read */
    send_ack(fd);
  ssize_t total = flags == GYRE_ANY_FD ? RETRY_SYSCALL(read(fd, buffer, length))
                                       : RETRY_SYSCALL(recv(fd, buffer, length, flags));
  /* A read that found nothing would take an error that belongs to the next call. */
  for (ssize_t got = total;
       acks && got > 0 && let_bytes_arrive(fd, file) && (size_t)total < length;) {
    got = recv(fd, (char *)buffer + total, length - (size_t)total, MSG_DONTWAIT);
    total += got > 0 ? got : 0;
  }
  if (acks && total > 0)
    file->owed_bytes -= total;
  return total;
}

void simulated_sockets_settle(gyre_loop *loop) {
  const struct simulated_fds *all = &loop->fds.simulated;
  for (size_t fd = 0; fd < all->count; fd++) {
    struct simulated_fd *file = &all->files[fd];
    if (file->may_lag && simulated_fd_open(loop, (int)fd) && file->may_lag)
      let_bytes_arrive((int)fd, file);
    file->may_lag = false;
  }
}

bool simulated_senders_resume(gyre_loop *loop) {
  struct simulated_fds *all = &loop->fds.simulated;
  bool has_resumed = all->has_full_sender = false;
  for (size_t fd = 0; fd < all->count; fd++) {
    struct simulated_fd *file = &all->files[fd];
    if (file->is_full && unread_bytes((int)fd, file) <= WINDOW_BYTES / 2) {
      file->is_full = false;
      loop->fds.entries[fd].flags |= FD_REARM;
      fd_mark_dirty(loop, (int)fd);
      has_resumed = true;
    }
    all->has_full_sender |= file->is_full;
  }
  return has_resumed;
}
