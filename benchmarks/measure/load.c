/*
 * The load client, the same for every server. Each connection has one request under way, and every
 * byte of its reply is checked. Replies are taken in the order they come, so that no server gains
 * from the order in which it serves.
 *
 * The window begins and ends with nothing under way. So all the CPU time in it belongs to counted
 * requests, and the server is asleep, which is when the kernel's account of that time is exact.
 */
#include "measure.h"
#include "transport.h"

#include <inttypes.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { OPENING_BATCH = 32, HEAD_MAX = 1024, PATIENCE_S = 30, SETTLE_US = 1000 };

static const char http_request[] = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";

static struct sockaddr_in server;
static struct connection *connections;
static const struct transport *transport;
static bool http, datagrams, spinning;
static size_t under_way;
static uint64_t replies, deadline_ns;

static void open_connection(struct connection *connection) {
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

static void begin_request(struct connection *connection, uint64_t now_ns) {
  connection->began_ns = now_ns;
  if (options.churn) {
    close(connection->fd);
    open_connection(connection);
  }
  connection->phase = http ? 0 : (connection->phase + 1) % PATTERN_PERIOD;
  connection->unsent = http ? (struct iovec){(char *)http_request, strlen(http_request)}
                            : (struct iovec){(char *)pattern() + connection->phase, options.size};
  connection->received = 0;
  connection->in_head = http;
  connection->under_way = true;
  under_way++;
  transport->send(connection);
}

static void end_request(struct connection *connection, uint64_t now_ns) {
  connection->under_way = false;
  histogram_add(&latencies, now_ns - connection->began_ns);
  replies++;
  under_way--;
  if (now_ns < deadline_ns)
    begin_request(connection, now_ns);
}

/* Every server here writes a response's head with one call, so it arrives whole. */
static size_t check_head(const char *bytes, size_t length) {
  static const char status[] = "HTTP/1.1 200 ";
  static const char end_of_head[] = "\r\n\r\n";
  const char *end = memmem(bytes, length, end_of_head, strlen(end_of_head));
  if (!end || strncmp(bytes, status, strlen(status)) != 0)
    fail("the server's response does not begin with a whole \"%s\" head", status);
  return (size_t)(end - bytes) + strlen(end_of_head);
}

void load_received(struct connection *connection, const char *bytes, long result, uint64_t now_ns) {
  if (need(result, "recv") == 0)
    fail("the server closed a connection");
  size_t skipped = connection->in_head ? check_head(bytes, (size_t)result) : 0;
  size_t length = (size_t)result - skipped;
  connection->in_head = false;
  if (length > options.size - connection->received ||
      memcmp(bytes + skipped, pattern() + connection->phase + connection->received, length) != 0)
    fail("the server's reply has the wrong bytes");
  connection->received += length;
  if (connection->received == options.size)
    end_request(connection, now_ns);
}

/* A client that slept would charge the server for waking it, by an amount that varies. */
static void take_replies(void) {
  if (transport->poll(!spinning))
    return;
  uint64_t give_up_ns = clock_ns() + PATIENCE_S * 1000000000ULL;
  while (!transport->poll(!spinning))
    if (clock_ns() > give_up_ns)
      fail("the server left %zu requests unanswered for %d s", under_way, PATIENCE_S);
}

/* Each of these connections makes one request, and more until the time is up. */
static void exchange(size_t first, size_t count, uint64_t duration_ns) {
  deadline_ns = clock_ns() + duration_ns;
  for (size_t i = first; i < first + count; i++)
    begin_request(&connections[i], clock_ns());
  while (under_way > 0)
    take_replies();
}

/* Small batches keep the backlog from overflowing, and keep the buffers of requests under way out
 * of the memory figure. What the first batch costs is the server's start, so it does not count. */
static void open_connections(void) {
  uint64_t base_bytes = 0;
  for (size_t first = 0; first < options.connections; first += OPENING_BATCH) {
    size_t left = options.connections - first;
    size_t count = left < OPENING_BATCH ? left : OPENING_BATCH;
    for (size_t i = first; i < first + count; i++) {
      connections[i].phase = (unsigned)(i % PATTERN_PERIOD);
      open_connection(&connections[i]);
    }
    exchange(first, count, 0);
    if (first == 0)
      base_bytes = subject_resident_bytes();
  }
  uint64_t bytes = subject_resident_bytes();
  if (options.connections > OPENING_BATCH)
    printf("bytes_per_connection=%" PRIu64 "\n",
           (bytes > base_bytes ? bytes - base_bytes : 0) / (options.connections - OPENING_BATCH));
}

/* For each connection, so that a server which adapts to busy ones is measured after that. */
enum { WARM_UP_REQUESTS = 8 };

static void measure_window(void) {
  memset(&latencies, 0, sizeof latencies);
  replies = 0;
  usleep(SETTLE_US);
  uint64_t syscalls = subject_syscalls();
  uint64_t cpu_ns = subject_cpu_ns();
  uint64_t start_ns = clock_ns();
  exchange(0, options.connections, options.duration_ns);
  uint64_t wall_ns = clock_ns() - start_ns;
  usleep(SETTLE_US);
  size_t pieces = options.piece && !http ? (options.size - 1) / options.piece + 1 : 1;
  print_figures(replies * pieces, wall_ns, subject_cpu_ns() - cpu_ns);
  if (options.count_syscalls)
    printf("syscalls=%" PRIu64 "\n", subject_syscalls() - syscalls);
}

void run_load(unsigned port, bool spin) {
  server = (struct sockaddr_in){AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}};
  http = strcmp(options.workload, "http") == 0 || strcmp(options.workload, "hello") == 0;
  datagrams = strcmp(options.workload, "udp") == 0;
  spinning = spin;
  transport = options.epoll_client ? &epoll_transport : &ring_transport;
  transport->open(options.size + (http ? HEAD_MAX : 0));
  connections = allocate(options.connections * sizeof *connections);
  open_connections();
  do
    exchange(0, options.connections, options.warm_up_ns);
  while (replies < options.warm_up_count || replies < WARM_UP_REQUESTS * options.connections);
  measure_window();
}
