/*
 * A durable key-value store that speaks Redis's protocol on loopback: GET, SET, DEL and PING.
 *
 *   kv_server 6380 data.log &
 *   redis-cli -p 6380 set greeting hello
 *
 * No reply leaves before the changes that it could reveal are on disk. The log is never compacted.
 */
#include "kv.h"

#include <getopt.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>

#define USAGE "Usage: kv_server [--idle-seconds SECONDS] PORT LOG\n"

static gyre_op accept_op, close_op, signal_ops[2];
static int listener;

static void on_accepted(gyre_loop *loop, gyre_op *op, ssize_t result) {
  (void)op;
  if (result >= 0)
    client_start(loop, (int)result);
  else if (listener >= 0)
    errx(1, "cannot accept: %s", strerror((int)-result));
}

static void on_listener_closed(gyre_loop *loop, gyre_op *op, ssize_t result) {
  (void)op, (void)result;
  clients_stop(loop);
}

static void on_signal(gyre_loop *loop, gyre_op *op, ssize_t result) {
  (void)op;
  if (result > 0 && listener >= 0) {
    must_start(gyre_close(loop, &close_op, listener, on_listener_closed));
    listener = -1;
  }
}

static void run(gyre_loop *loop) {
  if (gyre_run(loop, GYRE_RUN_DEFAULT) < 0)
    errx(1, "%s", gyre_last_error());
}

static void parse_options(int argc, char **argv) {
  static const struct option options[] = {
      {"idle-seconds", required_argument, NULL, 'i'}, {"help", no_argument, NULL, 'h'}, {NULL}};
  double seconds = 300;
  for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
    if (option != 'i') {
      fputs(USAGE, option == 'h' ? stdout : stderr);
      exit(option == 'h' ? 0 : 2);
    }
    if (sscanf(optarg, "%lf %c", &seconds, &(char){0}) != 1 || !(seconds > 0 && seconds <= 1e9))
      errx(2, "--idle-seconds takes a number above 0 and up to 1e9, not \"%s\"", optarg);
  }
  idle_limit_ns = (uint64_t)(seconds * 1e9);
  if (argc - optind != 2) {
    fputs(USAGE, stderr);
    exit(2);
  }
}

/* Returns the port, which the kernel chooses in place of 0. */
static unsigned listen_on(const char *text) {
  char *end;
  long port = strtol(text, &end, 10);
  if (end == text || end[strspn(end, " ")] || port < 0 || port > 65535)
    errx(2, "PORT is a number from 0 to 65535, not \"%s\"", text);
  if ((listener = gyre_listen("127.0.0.1", (unsigned)port, 0)) < 0)
    errx(1, "%s", gyre_last_error());
  gyre_address address = {0};
  if (getsockname(listener, &address.any, &(socklen_t){sizeof address}) != 0 ||
      setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) != 0) /* inherited */
    err(1, "cannot set the listener up");
  return ntohs(address.v4.sin_port);
}

int main(int argc, char **argv) {
  gyre_loop *loop;
  parse_options(argc, argv);
  unsigned port = listen_on(argv[optind]);
  if (gyre_loop_create(NULL, &loop) != 0)
    errx(1, "%s", gyre_last_error());
  signal(SIGXFSZ, SIG_IGN); /* the write fails, and says why */
  log_open(argv[optind + 1]);

  must_start(gyre_accept_multishot(loop, &accept_op, listener, on_accepted));
  for (int i = 0; i < 2; i++) {
    must_start(gyre_catch_signal(loop, &signal_ops[i], i ? SIGINT : SIGTERM, on_signal));
    gyre_unref(loop, &signal_ops[i].source);
  }
  printf("listening on port %u\n", port);
  fflush(stdout);
  run(loop); /* until the listener and every client are closed, and the last commit is done */

  for (int i = 0; i < 2; i++) {
    gyre_ref(loop, &signal_ops[i].source);
    gyre_cancel(loop, &signal_ops[i]);
  }
  run(loop);
  store_free();
  return gyre_loop_destroy(loop) != 0;
}
