/* Sockets and pipes, seen from outside the loop. */
#include "tools.h"

#include <fcntl.h>
#include <poll.h>

int make_udp(struct sockaddr_in *address) {
  int fd = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  socklen_t size = sizeof *address;
  *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  assert_ok(bind(fd, (struct sockaddr *)address, size));
  assert_ok(getsockname(fd, (struct sockaddr *)address, &size));
  return fd;
}

int make_tcp(void) {
  int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  assert_true(fd >= 0);
  return fd;
}

static void make_udp_pair(int fds[2]) {
  struct sockaddr_in addresses[2];
  for (int i = 0; i < 2; i++)
    fds[i] = make_udp(&addresses[i]);
  for (int i = 0; i < 2; i++)
    assert_ok(connect(fds[i], (struct sockaddr *)&addresses[!i], sizeof addresses[0]));
}

void make_link(enum link kind, int fds[2]) {
  if (kind == LINK_TCP)
    make_tcp_pair(fds);
  else if (kind == LINK_UNIX)
    make_socket_pair(fds);
  else if (kind == LINK_UDP)
    make_udp_pair(fds);
  else
    assert_ok(pipe2(fds, O_NONBLOCK | O_CLOEXEC));
}

static bool has_events(int fd, short events, int timeout_ms) {
  struct pollfd check = {fd, events, 0};
  return TEMP_FAILURE_RETRY(poll(&check, 1, timeout_ms)) == 1;
}

void await_events(int fd, short events) {
  if (!has_events(fd, events, 20000))
    fail_msg("in 20 s, poll(2) did not report %s on the test's fd",
             events == POLLRDHUP ? "that the other end had closed" : "the awaited event");
}

bool is_readable(int fd) {
  return has_events(fd, POLLIN, 0);
}

void feed(const int fds[2], const char *text) {
  assert_int_equal(write(fds[1], text, strlen(text)), strlen(text));
  await_events(fds[0], POLLIN);
}

size_t drain(int fd) {
  static char buffer[65536];
  size_t total = 0;
  for (ssize_t size; (size = read(fd, buffer, sizeof buffer)) > 0;)
    total += (size_t)size;
  return total;
}

size_t choke(int fd) {
  /* A fixed buffer does not grow later, and TCP's delayed acknowledgements make room once more. */
  const int size = 32768;
  setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
  size_t total = fill_socket(fd);
  for (size_t more = 1; more > 0; total += more) {
    int domain = 0;
    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){sizeof domain});
    sleep_ms(domain == AF_INET ? 60 : 0);
    more = fill_socket(fd);
  }
  return total;
}

bool can_bind(int type, const struct sockaddr_in *address) {
  int fd = socket(AF_INET, type | SOCK_CLOEXEC, 0);
  /* TIME_WAIT does not count. For UDP the option would allow sharing. */
  const int reuse = type == SOCK_STREAM;
  assert_ok(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof reuse));
  bool bound = bind(fd, (const struct sockaddr *)address, sizeof *address) == 0;
  close(fd);
  return bound;
}

void discard(int fd) {
  assert_ok(gyre_release_fd(loop, fd));
  assert_ok(close(fd));
}

void discard_both(const int fds[2]) {
  discard(fds[0]);
  discard(fds[1]);
}
