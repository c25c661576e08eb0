/* The load client's transport where there is no io_uring. It costs as much as a fast server. */
#include "transport.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>

enum { EVENTS_MAX = 256 };

static int poller;
static char *buffer;
static size_t buffer_size;

static void open_poller(size_t reply_max) {
  poller = (int)need_call(epoll_create1(EPOLL_CLOEXEC), "epoll_create1");
  buffer_size = reply_max + 1;
  buffer = allocate(buffer_size);
}

static void send_rest(struct connection *connection) {
  struct iovec *unsent = &connection->unsent;
  ssize_t result = send(connection->fd, unsent->iov_base, unsent->iov_len, MSG_DONTWAIT);
  size_t sent = result < 0 && errno == EAGAIN ? 0 : (size_t)need_call(result, "send");
  *unsent = (struct iovec){(char *)unsent->iov_base + sent, unsent->iov_len - sent};
  if (connection->watched && unsent->iov_len == 0)
    return;
  struct epoll_event event = {EPOLLIN | EPOLLET | (unsent->iov_len ? EPOLLOUT : 0),
                              {.ptr = connection}};
  int change = connection->watched ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
  need_call(epoll_ctl(poller, change, connection->fd, &event), "epoll_ctl");
  connection->watched = true;
}

static void receive(struct connection *connection) {
  ssize_t result = recv(connection->fd, buffer, buffer_size, MSG_DONTWAIT);
  if (result < 0)
    result = -errno;
  if (result != -EAGAIN)
    bytes_received(connection, buffer, result, clock_ns());
}

static bool poll_events(uint64_t timeout_ns) {
  struct epoll_event events[EVENTS_MAX];
  struct timespec timeout = {(time_t)(timeout_ns / 1000000000), (long)(timeout_ns % 1000000000)};
  /* epoll_wait's own timeout is in milliseconds, which is too coarse for an open loop. */
  int count = epoll_wait(poller, events, EVENTS_MAX, 0);
  if (count == 0 && timeout_ns && ppoll(&(struct pollfd){poller, POLLIN}, 1, &timeout, NULL) > 0)
    count = epoll_wait(poller, events, EVENTS_MAX, 0);
  for (int i = 0; i < count; i++) {
    struct connection *connection = events[i].data.ptr;
    if (connection->unsent.iov_len > 0)
      send_rest(connection);
    if (events[i].events & ~(uint32_t)EPOLLOUT)
      receive(connection);
  }
  return count > 0;
}

const struct transport epoll_transport = {open_poller, send_rest, poll_events};
