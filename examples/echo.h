/* An echo service on one loop, which echo_server.c and loop_per_core.c share. */
#ifndef EXAMPLE_ECHO_H
#define EXAMPLE_ECHO_H

#include <gyre.h>

#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { RETRY_ACCEPT_NS = 100000000 };

/* One operation at a time is enough: receive, send, receive, and at last close. */
struct connection {
  gyre_op op;
  int fd;
  struct iovec reply;
  char bytes[16384];
};

struct listener {
  gyre_op op;
  gyre_timer retry;
  int fd;
};

static void on_closed(gyre_loop *loop, gyre_op *op, ssize_t result) {
  (void)loop, (void)result;
  free(GYRE_CONTAINER_OF(op, struct connection, op));
}

static void hang_up(gyre_loop *loop, struct connection *connection) {
  if (gyre_close(loop, &connection->op, connection->fd, on_closed) != 0) {
    close(connection->fd);
    free(connection);
  }
}

static void on_received(gyre_loop *loop, gyre_op *op, ssize_t result);

static void on_sent(gyre_loop *loop, gyre_op *op, ssize_t result) {
  struct connection *c = GYRE_CONTAINER_OF(op, struct connection, op);
  if (result < 0 || gyre_recv(loop, op, c->fd, c->bytes, sizeof c->bytes, 0, on_received) != 0)
    hang_up(loop, c);
}

static void on_received(gyre_loop *loop, gyre_op *op, ssize_t result) {
  struct connection *c = GYRE_CONTAINER_OF(op, struct connection, op);
  c->reply = (struct iovec){c->bytes, (size_t)result};
  if (result <= 0 || gyre_send(loop, op, c->fd, &c->reply, 1, on_sent) != 0)
    hang_up(loop, c);
}

static void accept_next(gyre_loop *loop, gyre_timer *retry);

static void on_accepted(gyre_loop *loop, gyre_op *op, ssize_t result) {
  struct listener *listener = GYRE_CONTAINER_OF(op, struct listener, op);
  if (result < 0) { /* out of fds, say: trying again at once would spin */
    gyre_timer_start(loop, &listener->retry, RETRY_ACCEPT_NS, accept_next);
    return;
  }
  struct connection *connection = calloc(1, sizeof *connection);
  if (connection) {
    connection->fd = (int)result;
    on_sent(loop, &connection->op, 0);
  } else {
    close((int)result);
  }
  accept_next(loop, &listener->retry);
}

static void accept_next(gyre_loop *loop, gyre_timer *retry) {
  struct listener *listener = GYRE_CONTAINER_OF(retry, struct listener, retry);
  if (gyre_accept(loop, &listener->op, listener->fd, NULL, NULL, on_accepted) != 0)
    gyre_timer_start(loop, retry, RETRY_ACCEPT_NS, accept_next);
}

/* Listens on loopback, or exits. A port of 0 is replaced by the one that the kernel chose. */
static int listen_on(int *port, int reuse_option) {
  struct sockaddr_in address = {AF_INET, htons((uint16_t)*port), {htonl(INADDR_LOOPBACK)}, {0}};
  socklen_t size = sizeof address;
  const int on = 1;
  int fd = socket(AF_INET, SOCK_STREAM, 0);
  if (fd < 0 || setsockopt(fd, SOL_SOCKET, reuse_option, &on, sizeof on) != 0 ||
      bind(fd, (struct sockaddr *)&address, size) != 0 || listen(fd, SOMAXCONN) != 0 ||
      getsockname(fd, (struct sockaddr *)&address, &size) != 0) {
    perror("listen");
    exit(1);
  }
  *port = ntohs(address.sin_port);
  return fd;
}

/* Serves the listener on a new loop. Returns only by exiting. */
static void serve(int fd) {
  gyre_loop *loop;
  struct listener listener = {.fd = fd};
  if (gyre_loop_create(NULL, &loop) == 0) {
    accept_next(loop, &listener.retry);
    gyre_run(loop, GYRE_RUN_DEFAULT);
  }
  fprintf(stderr, "%s\n", gyre_last_error());
  exit(1);
}

#endif
