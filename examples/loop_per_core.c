/*
 * Usage: loop_per_core [PORT]. An echo server with a thread, a loop and a listener for each core.
 *
 * The kernel spreads connections over the listeners, so the loops share nothing but a channel.
 * Through it they hand each finished connection to the main thread, which reports and frees it.
 */
#include <gyre.h>

#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* One operation at a time is enough: receive, send, receive, and at last close. */
struct connection {
  gyre_op op;
  gyre_message message;
  int fd;
  size_t echoed;
  struct iovec reply;
  char bytes[16384];
};

static gyre_channel finished;

static int check(ssize_t result) {
  if (result < 0)
    errx(1, "%s", strerror((int)-result));
  return (int)result;
}

static void on_finished(gyre_loop *loop, gyre_op *op, ssize_t result) {
  (void)loop;
  check(result);
  struct connection *c = GYRE_CONTAINER_OF(gyre_received(op), struct connection, message);
  dprintf(STDOUT_FILENO, "echoed %zu bytes\n", c->echoed);
  free(c);
}

static void on_closed(gyre_loop *loop, gyre_op *op, ssize_t result) {
  (void)loop, (void)result;
  gyre_channel_send(&finished, &GYRE_CONTAINER_OF(op, struct connection, op)->message);
}

static void on_received(gyre_loop *loop, gyre_op *op, ssize_t result);

static void on_sent(gyre_loop *loop, gyre_op *op, ssize_t result) {
  struct connection *c = GYRE_CONTAINER_OF(op, struct connection, op);
  c->echoed += result > 0 ? (size_t)result : 0;
  check(result < 0 ? gyre_close(loop, op, c->fd, on_closed)
                   : gyre_recv(loop, op, c->fd, c->bytes, sizeof c->bytes, 0, on_received));
}

static void on_received(gyre_loop *loop, gyre_op *op, ssize_t result) {
  struct connection *c = GYRE_CONTAINER_OF(op, struct connection, op);
  c->reply = (struct iovec){c->bytes, (size_t)result};
  check(result <= 0 ? gyre_close(loop, op, c->fd, on_closed)
                    : gyre_send(loop, op, c->fd, &c->reply, 1, on_sent));
}

static void on_accepted(gyre_loop *loop, gyre_op *op, ssize_t result) {
  (void)op;
  struct connection *c = calloc(1, sizeof *c);
  if (!c)
    err(1, "calloc");
  c->fd = check(result);
  on_sent(loop, &c->op, 0);
}

static gyre_loop *make_loop(void) {
  gyre_loop *loop;
  if (gyre_loop_create(NULL, &loop) != 0)
    errx(1, "%s", gyre_last_error());
  return loop;
}

static void *serve(void *listener) {
  gyre_loop *loop = make_loop();
  gyre_op op = {0};
  check(gyre_accept_multishot(loop, &op, (int)(intptr_t)listener, on_accepted));
  check(gyre_run(loop, GYRE_RUN_DEFAULT));
  return NULL;
}

int main(int argc, char **argv) {
  unsigned port = 0;
  if (argc > 2 || (argc == 2 && sscanf(argv[1], "%u %c", &port, &(char){0}) != 1))
    errx(2, "the only argument is a port number");
  for (long cores = sysconf(_SC_NPROCESSORS_ONLN); cores > 0; cores--) {
    int listener = gyre_listen("127.0.0.1", port, GYRE_LISTEN_SHARED);
    gyre_address address = {0};
    if (listener < 0)
      errx(1, "%s", gyre_last_error());
    getsockname(listener, &address.any, &(socklen_t){sizeof address});
    port = ntohs(address.v4.sin_port); /* the kernel's choice, in place of 0 */
    check(-pthread_create(&(pthread_t){0}, NULL, serve, (void *)(intptr_t)listener));
  }
  dprintf(STDOUT_FILENO, "listening on port %u\n", port);
  gyre_loop *loop = make_loop();
  gyre_op op = {0};
  check(gyre_channel_receive(loop, &op, &finished, on_finished));
  return check(gyre_run(loop, GYRE_RUN_DEFAULT));
}
