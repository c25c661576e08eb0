/* The workloads that fit libev, on its epoll backend. */
#include "bench.h"

#include <ev.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

struct connection {
  ev_io watcher;
  unsigned char state;
};

static struct ev_loop *the_loop;
static ev_timer *timers;

static void run_loop(void) {
  ev_run(the_loop, 0);
}

static void watch(ev_io *watcher, int fd, void (*callback)(struct ev_loop *, ev_io *, int)) {
  ev_io_init(watcher, callback, fd, EV_READ);
  ev_io_start(the_loop, watcher);
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events) {
  (void)events;
  if (serve_plain(watcher->fd, &((struct connection *)watcher)->state))
    return;
  ev_io_stop(loop, watcher);
  close(watcher->fd);
  free(watcher);
}

static void on_connection(struct ev_loop *loop, ev_io *listener, int events) {
  (void)loop, (void)events;
  for (int fd; (fd = accept_plain(listener->fd)) >= 0;)
    watch(allocate(sizeof(struct connection)), fd, on_readable);
}

static void serve_streams(void) {
  static ev_io listener;
  watch(&listener, open_server(SOCK_STREAM), on_connection);
  run_loop();
}

static void on_timer(struct ev_loop *loop, ev_timer *timer, int events) {
  (void)loop, (void)timer, (void)events;
  timers_fired++;
}

static void stop_timer(size_t index) {
  ev_timer_stop(the_loop, &timers[index]);
}

static void start_timer(size_t index, unsigned delay_ms) {
  stop_timer(index);
  ev_timer_set(&timers[index], delay_ms * 1e-3, 0);
  ev_timer_start(the_loop, &timers[index]);
}

static void cycle_timers(void) {
  timers = allocate(options.timers * sizeof *timers);
  for (size_t i = 0; i < options.timers; i++)
    ev_init(&timers[i], on_timer);
  exercise_timers(&(struct timer_calls){start_timer, stop_timer, run_loop});
}

static void on_idle(struct ev_loop *loop, ev_idle *idle, int events) {
  (void)idle, (void)events;
  if (!meter_count(1))
    ev_break(loop, EVBREAK_ALL);
}

static void on_silent_socket(struct ev_loop *loop, ev_io *watcher, int events) {
  (void)loop, (void)watcher;
  fail("a silent socket had events %d", events);
}

static void turn_empty(void) {
  static ev_io silent;
  static ev_idle idle;
  watch(&silent, open_silent_socket(), on_silent_socket);
  ev_idle_init(&idle, on_idle);
  ev_idle_start(the_loop, &idle);
  run_loop();
}

int main(int argc, char **argv) {
  static const struct workload workloads[] = {
      {"tcp", serve_streams},
      {"http", serve_streams},
      {"timers", cycle_timers},
      {"turn", turn_empty},
      {NULL},
  };
  parse_options(argc, argv);
  the_loop = ev_loop_new(EVBACKEND_EPOLL | EVFLAG_NOENV);
  if (!the_loop)
    fail("cannot make a loop");
  printf("backend=libev\nversion.libev=%d.%d\n", ev_version_major(), ev_version_minor());
  run_workload(workloads);
}
