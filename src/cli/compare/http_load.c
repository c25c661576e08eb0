/*
 * An HTTP client with one request in flight on each connection. It uses plain epoll, so that it is
 * the same for every subject, whatever Gyre's settings are.
 *
 * With a rate, request n is due n / rate seconds after the start, and its latency counts from then,
 * even if it had to wait for a free connection. That avoids coordinated omission.
 */
#include "http.h"

#include "child.h"
#include "cli.h"
#include "time/time.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum { EVENTS_MAX = 256, BUFFER_BYTES = 64 << 10, CHECK_MS = 50, SECOND_NS = 1000000000 };

struct connection {
  int fd; /* -1 while it is closed */
  bool is_busy, is_reused, awaits_room;
  size_t sent; /* bytes of the request */
  uint64_t due_ns, started_ns;
  struct http_reply reply;
  struct connection *next_free;
};

struct http_client {
  struct endpoint endpoint;
  struct http_plan plan;
  char *request;
  size_t request_size;
  int epoll_fd, timer_fd;
  struct rlimit usual_files; /* which the next server and the user's commands must inherit */
  /* The free connections are a queue, so that a low rate still uses them all. */
  struct connection *first_free, *last_free;
  unsigned free_count;

  /* Of the current run. */
  struct http_tally *tally;
  uint64_t start_ns, stop_ns; /* no request starts after the latter */
  uint64_t started, scheduled;

  struct connection connections[];
};

static char *failed(const char *action) {
  return format_text("the load cannot %s: %s", action, strerror(errno));
}

static void disconnect(struct connection *connection) {
  if (connection->fd >= 0)
    close(connection->fd);
  connection->fd = -1;
}

static char *watch(struct http_client *client, struct connection *connection, int operation) {
  struct epoll_event event = {EPOLLIN | (connection->awaits_room ? EPOLLOUT : 0), {connection}};
  return epoll_ctl(client->epoll_fd, operation, connection->fd, &event) == 0 ? NULL
                                                                             : failed("use epoll");
}

static char *reconnect(struct http_client *client, struct connection *connection) {
  const struct endpoint *to = &client->endpoint;
  struct sockaddr_in v4 = {AF_INET, htons((uint16_t)to->port), to->v4};
  struct sockaddr_in6 v6 = {AF_INET6, htons((uint16_t)to->port), .sin6_addr = to->v6};
  disconnect(connection);
  connection->fd = socket(to->family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (connection->fd < 0)
    return failed("open a socket");
  int result = to->family == AF_INET ? connect(connection->fd, (struct sockaddr *)&v4, sizeof v4)
                                     : connect(connection->fd, (struct sockaddr *)&v6, sizeof v6);
  if (result != 0 && errno != EINPROGRESS)
    return failed("connect");
  connection->is_reused = connection->awaits_room = false;
  connection->sent = 0;
  return watch(client, connection, EPOLL_CTL_ADD);
}

static char *send_request(struct http_client *client, struct connection *connection) {
  ssize_t sent = send(connection->fd, client->request + connection->sent,
                      client->request_size - connection->sent, MSG_NOSIGNAL);
  /* The next receive finds a closed connection, and decides what that means. */
  if (sent < 0 && errno != EAGAIN && errno != EPIPE && errno != ECONNRESET)
    return failed(errno == ECONNREFUSED ? "connect" : "send");
  connection->sent += sent > 0 ? (size_t)sent : 0;
  if (connection->awaits_room == (connection->sent < client->request_size))
    return NULL;
  connection->awaits_room = !connection->awaits_room;
  return watch(client, connection, EPOLL_CTL_MOD);
}

static void set_free(struct http_client *client, struct connection *connection) {
  connection->is_busy = false;
  connection->next_free = NULL;
  *(client->free_count++ ? &client->last_free->next_free : &client->first_free) = connection;
  client->last_free = connection;
}

static char *start_request(struct http_client *client, uint64_t due_ns, uint64_t now_ns) {
  struct connection *connection = client->first_free;
  client->first_free = connection->next_free;
  client->free_count--;
  client->started++;
  connection->is_busy = connection->is_reused = true;
  connection->sent = 0;
  connection->due_ns = due_ns;
  connection->started_ns = now_ns;
  connection->reply = (struct http_reply){0};
  char *fault = connection->fd < 0 ? reconnect(client, connection) : NULL;
  return fault ? fault : send_request(client, connection);
}

static void finish_request(struct http_client *client, struct connection *connection) {
  client->tally->replies++;
  histogram_add(&client->tally->latencies, real_clock_ns() - connection->due_ns);
  set_free(client, connection);
}

/* `error` is 0 for an orderly close. */
static char *handle_close(struct http_client *client, struct connection *connection, int error) {
  disconnect(connection);
  if (!connection->is_busy)
    return NULL;
  if (!error && connection->reply.awaits == HTTP_BODY_UNTIL_CLOSE) {
    finish_request(client, connection);
    return NULL;
  }
  if (connection->reply.has_begun || !connection->is_reused)
    return format_text("the server %s the connection %s", error ? "reset" : "closed",
                       connection->reply.has_begun ? "in the middle of a reply"
                                                   : "without a reply");
  /* A server may close a kept connection at any time, even as a request is on its way. */
  client->tally->retries++;
  char *fault = reconnect(client, connection);
  return fault ? fault : send_request(client, connection);
}

static char *receive(struct http_client *client, struct connection *connection) {
  static char buffer[BUFFER_BYTES];
  ssize_t size = recv(connection->fd, buffer, sizeof buffer, 0);
  if (size == 0 || (size < 0 && errno == ECONNRESET))
    return handle_close(client, connection, size ? errno : 0);
  if (size < 0)
    return errno == EAGAIN ? NULL : failed(errno == ECONNREFUSED ? "connect" : "receive");
  char *fault = http_read_reply(&connection->reply, buffer, (size_t)size);
  if (fault || connection->reply.awaits != HTTP_COMPLETE)
    return fault;
  if (connection->reply.closes || connection->awaits_room)
    disconnect(connection);
  finish_request(client, connection);
  return NULL;
}

static uint64_t due_time(const struct http_client *client, uint64_t request) {
  return client->start_ns + request * SECOND_NS / client->plan.rate;
}

static bool has_more_to_start(const struct http_client *client, uint64_t now_ns) {
  return client->started == 0 || (client->started < client->scheduled && now_ns < client->stop_ns);
}

static char *start_due_requests(struct http_client *client) {
  char *fault = NULL;
  while (!fault && client->free_count > 0) {
    uint64_t now_ns = real_clock_ns();
    if (!has_more_to_start(client, now_ns))
      break;
    uint64_t due_ns = client->plan.rate > 0 ? due_time(client, client->started) : now_ns;
    if (due_ns > now_ns) {
      /* The timer is edge-triggered, so it need not be read. */
      struct itimerspec at = {
          .it_value = {(time_t)(due_ns / SECOND_NS), (long)(due_ns % SECOND_NS)}};
      return timerfd_settime(client->timer_fd, TFD_TIMER_ABSTIME, &at, NULL) == 0
                 ? NULL
                 : failed("set a timer");
    }
    fault = start_request(client, due_ns, now_ns);
  }
  return fault;
}

static char *handle_events(struct http_client *client) {
  struct epoll_event events[EVENTS_MAX];
  int count = epoll_wait(client->epoll_fd, events, EVENTS_MAX, CHECK_MS);
  char *fault = count < 0 && errno != EINTR ? failed("use epoll") : NULL;
  for (int i = 0; !fault && i < count; i++) {
    struct connection *connection = events[i].data.ptr;
    if (connection)
      fault = (events[i].events == EPOLLOUT ? send_request : receive)(client, connection);
    /* A free connection would otherwise wait for the rest of the batch. */
    if (!fault && client->plan.rate == 0)
      fault = start_due_requests(client);
  }
  return fault;
}

static char *check_for_silence(const struct http_client *client, uint64_t now_ns) {
  for (unsigned i = 0; i < client->plan.connections; i++) {
    const struct connection *connection = &client->connections[i];
    if (connection->is_busy &&
        (double)(now_ns - connection->started_ns) > client->plan.limit_s * SECOND_NS)
      return format_text("the server %s within %g s; --timeout sets that limit",
                         connection->reply.has_begun ? "did not finish a reply"
                                                     : "did not answer a request",
                         client->plan.limit_s);
  }
  return NULL;
}

/* Leaving them out would hide the longest waits. Each counts with its wait so far. */
static void count_unsent(struct http_client *client, uint64_t now_ns) {
  client->tally->unsent = client->scheduled - client->started;
  for (uint64_t i = client->started; i < client->scheduled; i++)
    histogram_add(&client->tally->latencies, now_ns - due_time(client, i));
}

static void begin_run(struct http_client *client, double seconds, struct http_tally *tally) {
  bool has_rate = client->plan.rate > 0;
  /* A server that has fallen behind the rate gets some time to catch up. */
  double extra_s = has_rate ? fmax(seconds, 1) : 0;
  memset(tally, 0, sizeof *tally);
  client->tally = tally;
  client->started = 0;
  client->scheduled = has_rate ? (uint64_t)fmax(round(seconds * client->plan.rate), 1) : UINT64_MAX;
  client->start_ns = real_clock_ns();
  client->stop_ns = client->start_ns + (uint64_t)((seconds + extra_s) * SECOND_NS);
}

char *http_run(struct http_client *client, double seconds, struct http_tally *tally) {
  begin_run(client, seconds, tally);
  char *fault = NULL;
  uint64_t now_ns = client->start_ns;
  for (uint64_t checked_ns = now_ns; !fault && !(fault = start_due_requests(client));) {
    now_ns = real_clock_ns();
    if (client->free_count == client->plan.connections && !has_more_to_start(client, now_ns))
      break;
    if (now_ns - checked_ns >= (uint64_t)CHECK_MS * 1000000) {
      checked_ns = now_ns;
      exit_if_interrupted();
      fault = check_for_silence(client, now_ns);
    }
    fault = fault ? fault : handle_events(client);
  }
  if (!fault && client->plan.rate > 0) {
    count_unsent(client, now_ns);
    /* The last request has a whole interval too, so that a rate that was met comes out as it is. */
    uint64_t end_ns = due_time(client, client->scheduled);
    now_ns = now_ns > end_ns ? now_ns : end_ns;
  }
  tally->wall_ns = now_ns - client->start_ns;
  return fault;
}

struct http_client *http_open(const struct endpoint *endpoint, char *request,
                              struct http_plan plan) {
  struct http_client *client =
      malloc(sizeof *client + plan.connections * sizeof(struct connection));
  if (!client)
    exit(complain(EXIT_FAILURE, "out of memory"));
  *client = (struct http_client){.endpoint = *endpoint,
                                 .plan = plan,
                                 .request_size = strlen(request),
                                 .epoll_fd = epoll_create1(EPOLL_CLOEXEC),
                                 .timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)};
  client->request = request;
  getrlimit(RLIMIT_NOFILE, &client->usual_files);
  rlim_t most_files = client->usual_files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &(struct rlimit){most_files, most_files});
  struct epoll_event tick = {EPOLLIN | EPOLLET};
  if (client->epoll_fd < 0 || client->timer_fd < 0 ||
      epoll_ctl(client->epoll_fd, EPOLL_CTL_ADD, client->timer_fd, &tick) != 0)
    exit(complain(EXIT_FAILURE, "the load cannot use epoll: %s", strerror(errno)));
  for (unsigned i = 0; i < plan.connections; i++) {
    client->connections[i] = (struct connection){.fd = -1};
    set_free(client, &client->connections[i]);
  }
  return client;
}

void http_close(struct http_client *client) {
  for (unsigned i = 0; i < client->plan.connections; i++)
    disconnect(&client->connections[i]);
  close(client->epoll_fd);
  close(client->timer_fd);
  setrlimit(RLIMIT_NOFILE, &client->usual_files);
  free(client->request);
  free(client);
}
