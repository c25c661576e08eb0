/* The workloads that fit libevent, on plain events without locks. */
#include "bench.h"

#include <event2/event.h>
#include <event2/event_struct.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct connection {
  struct event event;
  unsigned char state;
};

static struct event_base *base;
static struct event *timers;

static void run_loop(void) {
  if (event_base_dispatch(base) < 0)
    fail("the loop broke");
}

static void watch(struct event *event, int fd, event_callback_fn callback) {
  if (event_assign(event, base, fd, EV_READ | EV_PERSIST, callback, event) != 0 ||
      event_add(event, NULL) != 0)
    fail("cannot watch a socket");
}

static void on_readable(int fd, short events, void *argument) {
  struct connection *connection = argument;
  (void)events;
  if (serve_plain(fd, &connection->state))
    return;
  event_del(&connection->event);
  close(fd);
  free(connection);
}

static void on_connection(int listener, short events, void *argument) {
  (void)events, (void)argument;
  for (int fd; (fd = accept_plain(listener)) >= 0;)
    watch(allocate(sizeof(struct connection)), fd, on_readable);
}

static void serve_streams(void) {
  static struct event listener;
  watch(&listener, open_server(SOCK_STREAM), on_connection);
  run_loop();
}

static void on_timer(int fd, short events, void *argument) {
  (void)fd, (void)events, (void)argument;
  timers_fired++;
}

static void start_timer(size_t index, unsigned delay_ms) {
  event_add(&timers[index], &(struct timeval){delay_ms / 1000, delay_ms % 1000 * 1000L});
}

static void stop_timer(size_t index) {
  event_del(&timers[index]);
}

static void cycle_timers(void) {
  timers = allocate(options.timers * sizeof *timers);
  for (size_t i = 0; i < options.timers; i++)
    evtimer_assign(&timers[i], base, on_timer, NULL);
  exercise_timers(&(struct timer_calls){start_timer, stop_timer, run_loop});
}

static void on_silent_socket(int fd, short events, void *argument) {
  (void)fd, (void)argument;
  fail("a silent socket had events %d", events);
}

/* libevent has no idle hook. */
static void turn_empty(void) {
  static struct event silent;
  watch(&silent, open_silent_socket(), on_silent_socket);
  while (meter_count(1))
    event_base_loop(base, EVLOOP_NONBLOCK);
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
  base = event_base_new();
  if (!base)
    fail("cannot make a loop");
  printf("backend=libevent\nversion.libevent=%s\n", event_get_version());
  run_workload(workloads);
}
