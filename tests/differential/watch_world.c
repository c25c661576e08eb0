/* Only kinds of file whose readiness changes inside the call, so that no event races a turn. TCP
 * has timers, and tests/native covers it. */
#include "watch_world.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct world world;

static unsigned long current_seed;
static unsigned short dice[3];
static uint64_t serial;
static char history[1 << 17];
static size_t history_size;

unsigned below(unsigned limit) {
  return (unsigned)(nrand48(dice) >> 8) % limit;
}

void trace(const char *format, ...) {
  char line[96];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  if (history_size + sizeof line < sizeof history)
    history_size += (size_t)sprintf(history + history_size, "%s\n", line);
}

void require(bool condition, const char *what) {
  if (condition)
    return;
  fprintf(stderr, "%.*sseed %lu on %s: %s\n", (int)history_size, history, current_seed,
          gyre_loop_backend(world.loop), what);
  _exit(1);
}

struct end *end_of(epoll_data_t data) {
  return &world.ends[data.u64 % ENDS];
}

static void close_end(struct end *end) {
  if (end->fd < 0)
    return;
  trace("close %d", end->fd);
  require(gyre_watch_close(world.set, end->fd) == 0, "gyre_watch_close");
  *end = (struct end){.fd = -1};
}

/* The lowest numbers are free, so they are reused. */
static void reopen_pair(struct end *end) {
  static const int types[] = {SOCK_STREAM, SOCK_STREAM, SOCK_DGRAM, SOCK_SEQPACKET};
  static const char *const names[] = {"stream", "stream", "datagram", "packet", "pipe", "eventfd"};
  struct end *pair = world.ends + ((end - world.ends) & ~1);
  close_end(&pair[0]);
  close_end(&pair[1]);
  unsigned kind = below(6);
  int fds[2] = {-1, -1};
  if (kind < 4)
    socketpair(AF_UNIX, types[kind] | SOCK_NONBLOCK, 0, fds);
  else if (kind == 4)
    require(pipe2(fds, O_NONBLOCK) == 0, "pipe2");
  for (int i = 0; i < 2; i++) {
    pair[i].fd = kind == 5 ? eventfd(0, EFD_NONBLOCK) : fds[i];
    require(pair[i].fd >= 0, "cannot open an fd");
    setsockopt(pair[i].fd, SOL_SOCKET, SO_SNDBUF, &(int){8192}, sizeof(int));
  }
  trace("open %s %d %d", names[kind], pair[0].fd, pair[1].fd);
}

static uint32_t random_events(void) {
  static const uint32_t bits[] = {EPOLLIN,    EPOLLIN,     EPOLLIN, EPOLLOUT, EPOLLOUT,    EPOLLPRI,
                                  EPOLLRDHUP, EPOLLRDNORM, EPOLLET, EPOLLET,  EPOLLONESHOT};
  uint32_t events = 0;
  for (size_t i = 0; i < sizeof bits / sizeof bits[0]; i++)
    events |= below(4) == 0 ? bits[i] : 0;
  return events;
}

void spend_in_kernel(struct end *end) {
  require(epoll_ctl(world.kernel, EPOLL_CTL_DEL, end->fd, NULL) == 0, "epoll_ctl");
  end->spent = true;
}

static int control_kernel(struct end *end, int operation, struct epoll_event *event) {
  if (!end->spent)
    return epoll_ctl(world.kernel, operation, end->fd, event) ? errno : 0;
  if (operation == EPOLL_CTL_ADD)
    return EEXIST;
  end->spent = false;
  return operation == EPOLL_CTL_DEL ? 0 : control_kernel(end, EPOLL_CTL_ADD, event);
}

static void control(struct end *end, int operation) {
  static const char *const names[] = {
      [EPOLL_CTL_ADD] = "add", [EPOLL_CTL_MOD] = "modify", [EPOLL_CTL_DEL] = "delete"};
  struct epoll_event event = {random_events(),
                              {.u64 = ++serial * ENDS + (uint64_t)(end - world.ends)}};
  int expected = control_kernel(end, operation, &event);
  int error = gyre_watch_ctl(world.set, operation, end->fd, &event) ? errno : 0;
  trace("%s %d %#x: error %d; the kernel, %d", names[operation], end->fd, event.events, error,
        expected);
  require(error == expected, "the errors differ");
  if (error)
    return;
  end->wanted = event;
  end->changed = true;
  end->withdrawn |= ~(event.events | EPOLLERR | EPOLLHUP);
  if (operation == EPOLL_CTL_DEL)
    end->expected = 0;
}

static void transfer(const struct end *end, bool writes, bool all) {
  static uint64_t block[512] = {1};
  size_t size = all ? sizeof block : sizeof block[0];
  int rounds = 0;
  block[0] = 1;
  while ((writes ? write(end->fd, block, size) : read(end->fd, block, size)) > 0 && all &&
         ++rounds < 100)
    continue;
  trace("%s %d%s", writes ? "write" : "read", end->fd, all ? " until it blocks" : "");
}

static void act_on(struct end *end) {
  unsigned choice = below(40);
  if (choice == 0 || (end->fd < 0 && choice < 20)) {
    reopen_pair(end);
  } else if (choice == 1) {
    close_end(end);
  } else if (choice == 2) {
    int how = (int)below(3);
    trace("shutdown %d %d: %d", end->fd, how, shutdown(end->fd, how));
  } else if (choice == 3) {
    trace("urgent %d: %zd", end->fd, send(end->fd, "!", 1, MSG_OOB));
  } else if (choice < 22) {
    control(end, choice < 13 ? EPOLL_CTL_ADD : choice < 20 ? EPOLL_CTL_MOD : EPOLL_CTL_DEL);
  } else {
    transfer(end, choice < 31, below(choice < 31 ? 4 : 2) == 0);
  }
}

void act(unsigned count, struct end *favourite) {
  for (; count > 0; count--)
    act_on(favourite && below(2) ? favourite : &world.ends[below(ENDS)]);
}

void world_open(unsigned long seed, gyre_watch_cb callback) {
  signal(SIGPIPE, SIG_IGN);
  alarm(60);
  current_seed = seed;
  history_size = 0;
  const uint64_t mixed = (seed + 1) * 0x9e3779b97f4a7c15 >> 16;
  for (int i = 0; i < 3; i++)
    dice[i] = (unsigned short)(mixed >> 16 * i);
  world.set = gyre_watch_create(world.loop, callback, NULL);
  world.kernel = epoll_create1(0);
  require(world.set && world.kernel >= 0, "cannot make the sets");
  for (int i = 0; i < ENDS; i++)
    world.ends[i] = (struct end){.fd = -1};
  for (int i = 0; i < ENDS; i += 2)
    reopen_pair(&world.ends[i]);
}

void world_close(void) {
  require(gyre_watch_destroy(world.set) == 0 && !gyre_alive(world.loop), "gyre_watch_destroy");
  for (int i = 0; i < ENDS; i++)
    if (world.ends[i].fd >= 0)
      close(world.ends[i].fd);
  close(world.kernel);
}
