/*
 * A hand-written epoll server, ported to Gyre. Each line that changed has the original above it.
 *
 * It prints its port, counts the bytes that each client sends, and answers with the count when the
 * client has finished. SIGTERM ends it.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* accept4 */
#endif
/* #include <sys/epoll.h> */
#include <gyre/watch.h>

#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { BATCH = 64 };

struct client {
  int fd;
  size_t bytes;
};

/* static int set; */
static gyre_watch_set *set;
static volatile sig_atomic_t stopping;

static void on_signal(int number) {
  (void)number;
  stopping = 1;
  /* New: a signal alone does not end the wait. */
  gyre_watch_interrupt(set); /* NOLINT(bugprone-signal-handler): it is async-signal-safe */
}

static void watch(int fd, uint32_t events, struct client *client) {
  struct epoll_event event = {.events = events, .data.ptr = client};
  /* if (epoll_ctl(set, EPOLL_CTL_ADD, fd, &event) == -1) */
  if (gyre_watch_ctl(set, EPOLL_CTL_ADD, fd, &event) == -1)
    err(1, "add");
}

static int listen_on_loopback(void) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
  if (fd == -1 || bind(fd, (struct sockaddr *)&address, size) == -1 ||
      listen(fd, SOMAXCONN) == -1 || getsockname(fd, (struct sockaddr *)&address, &size) == -1)
    err(1, "listen");
  dprintf(STDOUT_FILENO, "%d\n", ntohs(address.sin_port));
  return fd;
}

static void accept_client(int listener) {
  int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
  if (fd == -1)
    return;
  struct client *client = malloc(sizeof *client);
  if (!client)
    err(1, "malloc");
  *client = (struct client){.fd = fd};
  watch(fd, EPOLLIN | EPOLLET, client);
} /* NOLINT(clang-analyzer-unix.Malloc): the set keeps the pointer */

static void serve(struct client *client) {
  char buffer[4096];
  ssize_t size;
  while ((size = read(client->fd, buffer, sizeof buffer)) > 0)
    client->bytes += (size_t)size;
  if (size == -1 && errno == EAGAIN)
    return;
  if (size == 0)
    dprintf(client->fd, "%zu\n", client->bytes);
  /* close(client->fd); */
  gyre_watch_close(set, client->fd);
  free(client);
}

int main(void) {
  /* if ((set = epoll_create1(0)) == -1) */
  gyre_loop *loop;
  if (gyre_loop_create(NULL, &loop) != 0)
    errx(1, "%s", gyre_last_error());
  if (!(set = gyre_watch_create(loop, NULL, NULL)))
    err(1, "create");
  signal(SIGPIPE, SIG_IGN);
  signal(SIGTERM, on_signal);
  int listener = listen_on_loopback();
  watch(listener, EPOLLIN, NULL);

  while (!stopping) {
    struct epoll_event events[BATCH];
    /* int count = epoll_wait(set, events, BATCH, -1); */
    int count = gyre_watch_wait(set, events, BATCH, -1);
    if (count == -1 && errno != EINTR)
      err(1, "wait");
    for (int i = 0; i < count; i++) {
      if (events[i].data.ptr)
        serve(events[i].data.ptr);
      else
        accept_client(listener);
    }
  }

  signal(SIGTERM, SIG_IGN);
  /* close(set); */
  gyre_watch_destroy(set);
  return gyre_loop_destroy(loop) != 0;
}
