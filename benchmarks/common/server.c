/* What a server does whatever its event loop: its socket, and its replies. */
#include "bench.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

enum { HTTP_READ_SIZE = 1024, HTTP_BODY_MAX = 16384, DATAGRAM_BATCH = 20, DATAGRAM_MAX = 65536 };

static const char request_end[] = "\r\n\r\n";
enum { REQUEST_END_SIZE = sizeof request_end - 1 };

/* As many copies of the response as one read can ask for. NULL unless the server speaks HTTP. */
static char *responses;
static size_t response_size;

static void prepare_responses(void) {
  if (options.size > HTTP_BODY_MAX)
    fail("an HTTP body has at most %d bytes", HTTP_BODY_MAX);
  char head[128];
  size_t head_size = (size_t)snprintf(
      head, sizeof head,
      "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n\r\n", options.size);
  size_t copies = HTTP_READ_SIZE / REQUEST_END_SIZE;
  response_size = head_size + options.size;
  responses = allocate(copies * response_size);
  for (size_t i = 0; i < copies; i++)
    memcpy(mempcpy(responses + i * response_size, head, head_size), pattern(), options.size);
}

int open_bound_socket(int type, struct sockaddr_in *address) {
  int fd = (int)need_call(socket(AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket");
  int on = 1;
  if (type == SOCK_STREAM) {
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on); /* connections inherit it */
  }
  *address = (struct sockaddr_in){
      .sin_family = AF_INET,
      .sin_port = htons((uint16_t)options.port),
      .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
  };
  socklen_t length = sizeof *address;
  need_call(bind(fd, (struct sockaddr *)address, length), "bind");
  need_call(getsockname(fd, (struct sockaddr *)address, &length), "getsockname");
  return fd;
}

void print_port(unsigned port) {
  printf("port=%u\n", port);
  fflush(stdout);
}

int open_server(int type) {
  if (strcmp(options.workload, "http") == 0)
    prepare_responses();
  struct sockaddr_in address;
  int fd = open_bound_socket(type, &address);
  if (type == SOCK_STREAM)
    need_call(listen(fd, SOMAXCONN), "listen");
  print_port(ntohs(address.sin_port));
  return fd;
}

size_t read_buffer_size(void) {
  return responses ? HTTP_READ_SIZE : 2 * options.size * options.depth;
}

size_t piece_size(void) {
  return options.piece && !responses ? options.piece : SIZE_MAX;
}

size_t pieces_max(void) {
  return (read_buffer_size() - 1) / piece_size() + 1;
}

/* A request is whatever ends with an empty line. `matched` is how much of that end was seen. */
static size_t count_requests(unsigned char *matched, const char *bytes, size_t length) {
  size_t count = 0;
  unsigned at = *matched;
  for (size_t i = 0; i < length; i++) {
    at = bytes[i] == request_end[at] ? at + 1 : bytes[i] == '\r';
    if (at == REQUEST_END_SIZE) {
      count++;
      at = 0;
    }
  }
  *matched = (unsigned char)at;
  return count;
}

struct iovec reply_to(unsigned char *state, void *bytes, size_t length) {
  if (!responses)
    return (struct iovec){bytes, length};
  return (struct iovec){responses, count_requests(state, bytes, length) * response_size};
}

/* The connection blocks, which spares these servers a write queue: the load client always reads. */
int accept_plain(int listener) {
  return accept4(listener, NULL, NULL, SOCK_CLOEXEC);
}

bool serve_plain(int fd, unsigned char *state) {
  static char buffer[2 * MESSAGE_MAX];
  ssize_t length = recv(fd, buffer, read_buffer_size(), MSG_DONTWAIT);
  if (length <= 0)
    return length < 0 && errno == EAGAIN;
  struct iovec reply = reply_to(state, buffer, (size_t)length);
  return reply.iov_len == 0 || send(fd, reply.iov_base, reply.iov_len, 0) == (ssize_t)reply.iov_len;
}

void serve_datagrams(int fd) {
  static char buffers[DATAGRAM_BATCH][DATAGRAM_MAX];
  struct sockaddr_in peers[DATAGRAM_BATCH];
  struct iovec pieces[DATAGRAM_BATCH];
  struct mmsghdr messages[DATAGRAM_BATCH];
  for (size_t i = 0; i < DATAGRAM_BATCH; i++) {
    pieces[i] = (struct iovec){buffers[i], DATAGRAM_MAX};
    messages[i].msg_hdr = (struct msghdr){&peers[i], sizeof peers[i], &pieces[i], 1};
  }
  int count = recvmmsg(fd, messages, DATAGRAM_BATCH, 0, NULL);
  for (int i = 0; i < count; i++)
    pieces[i].iov_len = messages[i].msg_len;
  if (count > 0 && sendmmsg(fd, messages, (unsigned)count, 0) != count)
    fail("a datagram was not sent");
}

int open_silent_socket(void) {
  int fds[2];
  need_call(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds), "socketpair");
  return fds[0];
}
