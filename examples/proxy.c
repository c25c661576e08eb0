/*
 * A TCP proxy on loopback. The bytes pass by splice, so it has no buffers of its own.
 *
 *   proxy 8080 localhost 80
 *
 * Either side may finish sending while the other goes on. After a failure or a time-out both get a
 * reset, so that neither takes a cut stream for a whole one.
 */
#include <gyre.h>

#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define USAGE "Usage: proxy [--idle-seconds SECONDS] LISTEN_PORT HOST PORT\n"
#define SECOND_NS 1000000000ULL

enum { CONNECT_SECONDS = 10, GRACE_SECONDS = 1, UNSENT_BYTES = 128 << 10 };
/* Two sockets, and a pipe for each splice that waits for room. */
enum { FDS_PER_CONNECTION = 6, OTHER_FDS = 32 };

/* One side of a connection. Its operation splices to the other, or first connects that. */
struct side {
  gyre_op op;
  int fd;
  struct connection *connection;
};

struct connection {
  gyre_link link;
  struct side client, server;
  bool has_failed;
};

static const char *host;
static unsigned port;
static uint64_t idle_ns, stop_ns = UINT64_MAX;
static gyre_link connections = {&connections, &connections};
static rlim_t room; /* for more connections. Those beyond it wait in the backlog */
static gyre_op accept_op, signal_ops[2];

/* ---- Connections ---- */

/* For both directions, so that traffic in one keeps the other open. */
static void allow(gyre_loop *loop, struct connection *connection, uint64_t time_ns) {
  uint64_t deadline_ns = gyre_now_ns(loop) + time_ns;
  deadline_ns = deadline_ns < stop_ns ? deadline_ns : stop_ns;
  gyre_set_deadline(loop, &connection->client.op, deadline_ns);
  gyre_set_deadline(loop, &connection->server.op, deadline_ns);
}

/* With megabytes unsent, a slow reader would let no splice end for long, and so seem idle. */
static void tune(int fd) {
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){UNSENT_BYTES}, sizeof(int));
}

static void close_side(gyre_loop *loop, const struct side *side) {
  if (side->fd < 0)
    return;
  if (side->connection->has_failed)
    setsockopt(side->fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
  gyre_release_fd(loop, side->fd);
  close(side->fd);
}

/* Follows each step: a connection goes on while it has an operation. */
static void settle(gyre_loop *loop, struct connection *connection, bool has_failed) {
  if ((connection->has_failed |= has_failed)) {
    gyre_cancel(loop, &connection->client.op);
    gyre_cancel(loop, &connection->server.op);
  }
  if (gyre_active(&connection->client.op.source) || gyre_active(&connection->server.op.source)) {
    allow(loop, connection, idle_ns);
    return;
  }
  close_side(loop, &connection->client);
  close_side(loop, &connection->server);
  gyre_list_remove(&connection->link);
  free(connection);
  if (room++ == 0)
    gyre_resume(loop, &accept_op);
}

static int other_fd(const struct side *side) {
  const struct connection *connection = side->connection;
  return side == &connection->client ? connection->server.fd : connection->client.fd;
}

static void on_spliced(gyre_loop *loop, gyre_op *op, ssize_t result);

static int start_splice(gyre_loop *loop, struct side *side) {
  return gyre_splice(loop, &side->op, side->fd, other_fd(side), SIZE_MAX, on_spliced);
}

static void on_spliced(gyre_loop *loop, gyre_op *op, ssize_t result) {
  struct side *side = GYRE_CONTAINER_OF(op, struct side, op);
  if (result > 0)
    result = start_splice(loop, side);
  else if (result == 0 && !side->connection->has_failed)
    result = shutdown(other_fd(side), SHUT_WR);
  settle(loop, side->connection, result < 0);
}

static void on_connected(gyre_loop *loop, gyre_op *op, ssize_t result) {
  struct connection *connection = GYRE_CONTAINER_OF(op, struct connection, server.op);
  if (result >= 0) {
    connection->server.fd = (int)result;
    tune(connection->server.fd);
    if ((result = start_splice(loop, &connection->client)) == 0)
      result = start_splice(loop, &connection->server);
  }
  if (result < 0)
    warnx("cannot connect to %s port %u: %s", host, port,
          result == -ENXIO ? "the name has no address" : strerror((int)-result));
  settle(loop, connection, result < 0);
}

static void on_accepted(gyre_loop *loop, gyre_op *op, ssize_t result) {
  if (result == -ECANCELED)
    return;
  if (result < 0)
    errx(1, "cannot accept: %s", strerror((int)-result));
  struct connection *connection = calloc(1, sizeof *connection);
  if (!connection) {
    warnx("no memory for a connection");
    close((int)result);
    return;
  }
  connection->client = (struct side){.fd = (int)result, .connection = connection};
  connection->server = (struct side){.fd = -1, .connection = connection};
  gyre_list_append(&connections, &connection->link);
  if (--room == 0)
    gyre_pause(loop, op);
  int error = gyre_connect_host(loop, &connection->server.op, host, port, on_connected);
  if (error)
    on_connected(loop, &connection->server.op, error);
  else
    allow(loop, connection, CONNECT_SECONDS * SECOND_NS);
}

/* ---- Starting and stopping ---- */

static int listener;

/* No new connection is taken, and the others get a moment to finish. */
static void on_signal(gyre_loop *loop, gyre_op *op, ssize_t result) {
  (void)op;
  if (result < 0 || stop_ns != UINT64_MAX)
    return;
  stop_ns = gyre_now_ns(loop) + GRACE_SECONDS * SECOND_NS;
  gyre_release_fd(loop, listener);
  close(listener);
  GYRE_LIST_EACH (link, &connections)
    allow(loop, GYRE_CONTAINER_OF(link, struct connection, link), idle_ns);
}

static unsigned parse_port(const char *name, const char *text, long least) {
  char *end;
  long number = strtol(text, &end, 10);
  if (end == text || end[strspn(end, " ")] || number < least || number > 65535)
    errx(2, "%s is a number from %ld to 65535, not \"%s\"", name, least, text);
  return (unsigned)number;
}

/* Returns the port to listen on. */
static unsigned parse_arguments(int argc, char **argv) {
  static const struct option options[] = {
      {"idle-seconds", required_argument, NULL, 'i'}, {"help", no_argument, NULL, 'h'}, {NULL}};
  double seconds = 300;
  int option;
  while ((option = getopt_long(argc, argv, "h", options, NULL)) == 'i') {
    char *end;
    seconds = strtod(optarg, &end);
    if (end[strspn(end, " ")] || !(seconds > 0 && seconds <= 1e9))
      errx(2, "--idle-seconds takes a number above 0 and up to 1e9, not \"%s\"", optarg);
  }
  if (option != -1 || argc - optind != 3) {
    fputs(USAGE, option == 'h' ? stdout : stderr);
    exit(option == 'h' ? 0 : 2);
  }
  idle_ns = (uint64_t)(seconds * SECOND_NS);
  host = strtok(argv[optind + 1], " ");
  if (!host || strtok(NULL, " "))
    errx(2, "HOST is one name or address");
  port = parse_port("PORT", argv[optind + 2], 1);
  return parse_port("LISTEN_PORT", argv[optind], 0);
}

static void must_start(int error) {
  if (error)
    errx(1, "cannot start: %s", strerror(-error));
}

static void run(gyre_loop *loop) {
  if (gyre_run(loop, GYRE_RUN_DEFAULT) < 0)
    errx(1, "%s", gyre_last_error());
}

int main(int argc, char **argv) {
  gyre_loop *loop;
  gyre_address address = {0};
  struct rlimit fds;
  listener = gyre_listen("127.0.0.1", parse_arguments(argc, argv), 0);
  if (listener < 0 || gyre_loop_create(NULL, &loop) != 0)
    errx(1, "%s", gyre_last_error());
  if (getsockname(listener, &address.any, &(socklen_t){sizeof address}) != 0 ||
      getrlimit(RLIMIT_NOFILE, &fds) != 0 ||
      setrlimit(RLIMIT_NOFILE, &(struct rlimit){fds.rlim_max, fds.rlim_max}) != 0)
    err(1, "cannot start");
  room = 1 + (fds.rlim_max > OTHER_FDS ? (fds.rlim_max - OTHER_FDS) / FDS_PER_CONNECTION : 0);
  tune(listener); /* which its connections inherit */

  must_start(gyre_accept_multishot(loop, &accept_op, listener, on_accepted));
  for (int i = 0; i < 2; i++) {
    must_start(gyre_catch_signal(loop, &signal_ops[i], i ? SIGINT : SIGTERM, on_signal));
    gyre_unref(loop, &signal_ops[i].source);
  }
  printf("listening on port %u\n", ntohs(address.v4.sin_port));
  fflush(stdout);
  run(loop); /* until the listener and every connection are closed */

  for (int i = 0; i < 2; i++) {
    gyre_ref(loop, &signal_ops[i].source);
    gyre_cancel(loop, &signal_ops[i]);
  }
  run(loop);
  return gyre_loop_destroy(loop) != 0;
}
