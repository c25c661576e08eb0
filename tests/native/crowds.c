/* Many watchers that are ready at once. A backend may treat those differently from a few. */
#include "tools.h"

#include <poll.h>
#include <stdlib.h>

enum { CROWD = 48, ROUNDS = 60 };

static int fds[CROWD][2];
static struct probe probes[CROWD];

static void gather_crowd(uint32_t events) {
  for (int i = 0; i < CROWD; i++) {
    make_link((enum link)(i % LINK_KINDS), fds[i]);
    start_probe(&probes[i], fds[i][0], events);
    feed(fds[i], "x");
  }
  turns(3);
}

static void assert_turn_reports_the_readable(void) {
  for (int i = 0; i < CROWD; i++)
    probes[i].callbacks = 0;
  turns(1);
  for (int i = 0; i < CROWD; i++)
    assert_int_equal(probes[i].callbacks, is_readable(fds[i][0]));
}

TEST(each_turn_reports_exactly_the_readable_ones_of_many_fds) {
  unsigned seed = 1;
  gather_crowd(GYRE_IN);
  for (int round = 0; round < ROUNDS; round++) {
    for (int change = 0; change < CROWD; change++) {
      int i = rand_r(&seed) % CROWD;
      if (rand_r(&seed) % ROUNDS < round) /* the crowd thins out */
        drain(fds[i][0]);
      else
        feed(fds[i], "x");
    }
    assert_turn_reports_the_readable();
  }
  for (int i = 0; i < CROWD; i++)
    discard_both(fds[i]);
}

TEST(the_loop_sleeps_when_many_fds_are_drained_and_wakes_again) {
  for (uint32_t hint = 0; hint <= GYRE_HINT; hint += GYRE_HINT) {
    gather_crowd(GYRE_IN | hint);
    for (int i = 0; i < CROWD; i++)
      drain(fds[i][0]);
    assert_turn_reports_the_readable();
    assert_sleeps();
    feed(fds[0], "x");
    for (int round = 0; round < 3; round++)
      assert_turn_reports_the_readable();
    for (int i = 0; i < CROWD; i++)
      discard_both(fds[i]);
  }
}

TEST(the_peer_of_each_of_many_sockets_sees_its_close_without_a_run) {
  gather_crowd(GYRE_IN);
  for (int i = 0; i < CROWD; i++) {
    drain(fds[i][0]);
    discard(fds[i][0]);
    if (i % LINK_KINDS != LINK_UDP)
      await_events(fds[i][1], i % LINK_KINDS == LINK_PIPE ? POLLERR : POLLRDHUP);
    close(fds[i][1]);
  }
}
