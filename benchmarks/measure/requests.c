#include "requests.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { HEAD_MAX = 1024 };

static const char http_request[] = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
enum { HTTP_REQUEST_SIZE = sizeof http_request - 1 };

static struct sockaddr_in server;
static const struct transport *transport;
static bool datagrams;
static char *http_requests; /* --depth of them. NULL unless the server speaks HTTP */

const struct transport *requests_prepare(unsigned port) {
  server = (struct sockaddr_in){AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}};
  datagrams = strcmp(options.workload, "udp") == 0;
  if (datagrams && options.depth > 1)
    fail("--depth does not apply to udp");
  if (strcmp(options.workload, "http") == 0 || strcmp(options.workload, "hello") == 0) {
    http_requests = allocate(options.depth * HTTP_REQUEST_SIZE);
    for (size_t i = 0; i < options.depth; i++)
      memcpy(http_requests + i * HTTP_REQUEST_SIZE, http_request, HTTP_REQUEST_SIZE);
  }
  transport = options.epoll_client ? &epoll_transport : &ring_transport;
  transport->open(options.depth * (options.size + (http_requests ? HEAD_MAX : 0)));
  return transport;
}

void open_connection(struct connection *connection) {
  int fd = (int)need_call(socket(AF_INET, datagrams ? SOCK_DGRAM : SOCK_STREAM, 0), "socket");
  if (!datagrams) {
    int on = 1;
    /* Closing resets, or sockets in TIME_WAIT would slow the next sample and use up the ports. */
    struct linger reset = {.l_onoff = 1};
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
  }
  need_call(connect(fd, (struct sockaddr *)&server, sizeof server), "connect");
  connection->fd = fd;
  connection->watched = false;
}

static void await_reply(struct connection *connection) {
  connection->body_left = options.size;
  connection->in_head = http_requests;
  connection->head_length = 0;
  if (http_requests)
    connection->expected = pattern();
}

void send_requests(struct connection *connection, size_t count) {
  if (options.churn) {
    close(connection->fd);
    open_connection(connection);
  }
  connection->phase = (connection->phase + 1) % PATTERN_PERIOD;
  connection->expected = pattern() + connection->phase;
  connection->unsent = http_requests
                           ? (struct iovec){http_requests, count * HTTP_REQUEST_SIZE}
                           : (struct iovec){(char *)connection->expected, count * options.size};
  connection->in_flight = count;
  await_reply(connection);
  transport->send(connection);
}

/* These two return how many of the bytes they took. A head can be split between reads. */
static size_t check_head(struct connection *connection, const char *bytes, size_t length) {
  static const char status[] = "HTTP/1.1 200 ";
  static const uint32_t empty_line = 0x0d0a0d0a;
  size_t taken = 0;
  for (; taken < length && connection->in_head; taken++) {
    size_t at = connection->head_length++;
    if (at == HEAD_MAX || (at < strlen(status) && bytes[taken] != status[at]))
      fail("the server's response does not begin with a short \"%s\" head", status);
    connection->head_tail = connection->head_tail << 8 | (unsigned char)bytes[taken];
    connection->in_head = connection->head_tail != empty_line;
  }
  return taken;
}

static size_t check_body(struct connection *connection, const char *bytes, size_t length) {
  size_t taken = length < connection->body_left ? length : connection->body_left;
  bool surplus = connection->in_flight == 0 || (connection->in_flight == 1 && length > taken);
  if (surplus || memcmp(bytes, connection->expected, taken) != 0)
    fail("the server's reply has the wrong bytes");
  connection->expected += taken;
  connection->body_left -= taken;
  return taken;
}

void bytes_received(struct connection *connection, const char *bytes, long result,
                    uint64_t now_ns) {
  if (need(result, "recv") == 0)
    fail("the server closed a connection");
  for (const char *end = bytes + result; bytes < end;) {
    bytes +=
        (connection->in_head ? check_head : check_body)(connection, bytes, (size_t)(end - bytes));
    if (connection->body_left > 0)
      continue;
    if (--connection->in_flight > 0)
      await_reply(connection);
    request_answered(connection, now_ns);
  }
}
