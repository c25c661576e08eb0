/*
 * The watch layer against the kernel's epoll.
 *
 * Usage: watch-programs [COUNT [FIRST_SEED]], on the backend that $GYRE_BACKEND names.
 *
 * A seeded program watches the same fds in a Gyre set and in an epoll set, and changes both alike.
 * Each turn, the kernel's batch says what Gyre must report. Even seeds take the events from
 * gyre_watch_wait, some through a small array, and odd seeds from callbacks. Each event is answered
 * by further changes.
 */
#include "watch_world.h"

#include <stdio.h>
#include <stdlib.h>

enum { TURNS = 24 };

static uint64_t events_compared;

static void expect_kernels_batch(void) {
  struct epoll_event batch[ENDS];
  int count = epoll_wait(world.kernel, batch, ENDS, 0);
  require(count >= 0, "epoll_wait");
  for (int i = 0; i < count; i++)
    end_of(batch[i].data)->expected = batch[i].events;
}

static void compare(const struct epoll_event *event) {
  struct end *end = end_of(event->data);
  uint32_t expected = end->expected & (end->wanted.events | EPOLLERR | EPOLLHUP);
  trace("fd %d reports %#x; the kernel, %#x", end->fd, event->events, expected);
  require(event->events == expected && expected != 0, "the events differ");
  require(event->data.u64 == end->wanted.data.u64, "the data is stale");
  end->expected = 0;
  events_compared++;
}

static void require_nothing_missed(void) {
  for (struct end *end = world.ends; end < world.ends + ENDS; end++) {
    uint32_t missed = end->expected & ~end->withdrawn;
    if (missed)
      trace("fd %d reports nothing; the kernel, %#x", end->fd, missed);
    require(!missed, "an event is missing");
    end->expected = end->withdrawn = 0;
    end->changed = false;
  }
}

static void on_event(gyre_watch_set *set, const struct epoll_event *event, void *context) {
  (void)set, (void)context;
  struct end *end = end_of(event->data);
  compare(event);
  /* An event that follows the change of a one-shot watch is that watch's one shot. */
  if (end->changed && (end->wanted.events & EPOLLONESHOT))
    spend_in_kernel(end);
  act(below(4), end);
}

static void turn_with_callbacks(void) {
  gyre_hold(world.loop);
  require(gyre_run(world.loop, GYRE_RUN_NOWAIT) == 1, "gyre_run");
  gyre_unhold(world.loop);
  require_nothing_missed();
}

static int count_expected(void) {
  int count = 0;
  for (const struct end *end = world.ends; end < world.ends + ENDS; end++)
    count += end->expected != 0;
  return count;
}

/* Through a small array, a batch takes several waits, and no fd may come twice before all have. */
static void turn_with_waits(bool small) {
  struct epoll_event events[ENDS + 1];
  int count = 0;
  do {
    int left = count_expected();
    int room = small && left > 0 ? 1 + (int)below((unsigned)left) : ENDS + 1;
    int got = gyre_watch_wait(world.set, &events[count], room, left > 0 && below(2) ? 5000 : 0);
    require(got >= 0, "gyre_watch_wait");
    for (int i = 0; i < got; i++)
      compare(&events[count++]);
    if (got < room)
      break;
  } while (count_expected() > 0);
  require_nothing_missed();
  for (int i = 0; i < count; i++)
    act(below(2), end_of(events[i].data));
}

static void run_program(unsigned long seed) {
  bool callbacks = seed % 2;
  world_open(seed, callbacks ? on_event : NULL);
  act(12, NULL);
  for (int turn = 0; turn < TURNS; turn++) {
    act(below(5), NULL);
    trace("-- turn %d", turn);
    require_nothing_missed();
    expect_kernels_batch();
    if (callbacks)
      turn_with_callbacks();
    else
      turn_with_waits(seed % 4 == 2);
  }
  world_close();
}

static bool parse(const char *text, unsigned long *number) {
  char *rest;
  *number = strtoul(text, &rest, 10);
  return text[0] >= '0' && text[0] <= '9' && *rest == '\0';
}

int main(int argc, char **argv) {
  unsigned long count = 1000;
  unsigned long first = 0;
  if (argc > 3 || (argc > 1 && !parse(argv[1], &count)) || (argc > 2 && !parse(argv[2], &first))) {
    fprintf(stderr, "usage: %s [COUNT [FIRST_SEED]]\n", argv[0]);
    return 2;
  }
  /* Under "auto", a fallback would compare epoll with itself. */
  const char *backend = getenv("GYRE_BACKEND");
  if (!backend || gyre_loop_create(NULL, &world.loop) != 0) {
    fprintf(stderr, "%s\n", backend ? gyre_last_error() : "set GYRE_BACKEND");
    return 2;
  }
  for (unsigned long i = 0; i < count; i++)
    run_program(first + i);
  printf("%lu programs and %llu events on %s: no difference\n", count,
         (unsigned long long)events_compared, gyre_loop_backend(world.loop));
  return gyre_loop_destroy(world.loop) != 0;
}
