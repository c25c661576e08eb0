/* Clocks, sockets and files for tests. */
#include "check.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <time.h>

uint64_t clock_ns(void) {
  struct timespec now;
  assert_ok(clock_gettime(CLOCK_MONOTONIC, &now));
  return (uint64_t)now.tv_sec * 1000 * MS + (uint64_t)now.tv_nsec;
}

void sleep_ms(unsigned ms) {
  struct timespec left = {ms / 1000, (long)(ms % 1000 * MS)};
  while (nanosleep(&left, &left) != 0)
    continue;
}

void make_socket_pair(int fds[2]) {
  assert_ok(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds));
}

static int bind_to_loopback(struct sockaddr_in *address) {
  int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  const int on = 1;
  socklen_t size = sizeof *address;
  *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  assert_ok(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on));
  assert_ok(bind(fd, (struct sockaddr *)address, size));
  assert_ok(getsockname(fd, (struct sockaddr *)address, &size));
  return fd;
}

int make_listener(struct sockaddr_in *address) {
  int fd = bind_to_loopback(address);
  assert_ok(listen(fd, SOMAXCONN));
  return fd;
}

/* Another test may take the port at any time, but on 127.0.0.1. */
struct sockaddr_in unused_address(void) {
  struct sockaddr_in address;
  close(bind_to_loopback(&address));
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK + 2);
  return address;
}

int connect_to(const struct sockaddr_in *address) {
  int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  assert_ok(connect(fd, (const struct sockaddr *)address, sizeof *address));
  return fd;
}

void make_tcp_pair(int fds[2]) {
  struct sockaddr_in address;
  int listener = make_listener(&address);
  assert_ok(fcntl(listener, F_SETFL, 0));
  fds[0] = connect_to(&address);
  assert_ok(fcntl(fds[0], F_SETFL, O_NONBLOCK));
  fds[1] = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
  assert_true(fds[1] >= 0);
  close(listener);
}

size_t fill_socket(int fd) {
  static const char block[65536];
  size_t total = 0;
  for (ssize_t sent; (sent = write(fd, block, sizeof block)) > 0;)
    total += (size_t)sent;
  assert_int_equal(errno, EAGAIN);
  return total;
}

void write_file(const char *path, const void *bytes, size_t size) {
  int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
  assert_int_equal(write(fd, bytes, size), size);
  assert_ok(close(fd));
}
