/* The epoll-style watchers. tests/differential compares them with the kernel's at random. */
#include "tools.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <time.h>

#define assert_fails(call, error)                                                                  \
  do {                                                                                             \
    assert_int_equal((call), -1);                                                                  \
    assert_int_equal(errno, (error));                                                              \
  } while (0)

static gyre_watch_set *set;
static int fds[2];

static void begin(gyre_watch_cb callback) {
  set = gyre_watch_create(loop, callback, fds);
  assert_non_null(set);
  make_socket_pair(fds);
}

static void end(void) {
  assert_ok(gyre_watch_close(set, fds[0]));
  assert_ok(gyre_watch_close(set, fds[1]));
  assert_ok(gyre_watch_destroy(set));
  assert_false(gyre_alive(loop));
}

static void change(int fd, uint32_t events, uint64_t data) {
  assert_ok(gyre_watch_ctl(set, EPOLL_CTL_MOD, fd, &(struct epoll_event){events, {.u64 = data}}));
}

TEST(every_error_is_the_one_that_epoll_gives) {
  begin(NULL);
  write_file("file", "", 0);
  int kernel = epoll_create1(0);
  const int targets[] = {fds[0], open("file", O_RDONLY), open(".", O_RDONLY), -1, 900, 1 << 30};
  const int operations[] = {EPOLL_CTL_MOD, EPOLL_CTL_DEL, EPOLL_CTL_ADD,
                            EPOLL_CTL_ADD, EPOLL_CTL_MOD, 77,
                            EPOLL_CTL_DEL, EPOLL_CTL_DEL};
  struct epoll_event *const events[] = {NULL, &(struct epoll_event){EPOLLIN},
                                        &(struct epoll_event){EPOLLIN | EPOLLWAKEUP | 1 << 20},
                                        &(struct epoll_event){EPOLLIN | EPOLLEXCLUSIVE},
                                        &(struct epoll_event){EPOLLONESHOT | EPOLLEXCLUSIVE}};
  for (size_t t = 0; t < COUNT_OF(targets); t++)
    for (size_t e = 0; e < COUNT_OF(events); e++)
      for (size_t o = 0; o < COUNT_OF(operations); o++) {
        int expected = epoll_ctl(kernel, operations[o], targets[t], events[e]) ? errno : 0;
        assert_int_equal(gyre_watch_ctl(set, operations[o], targets[t], events[e]) ? errno : 0,
                         expected);
      }
  close(targets[1]);
  close(targets[2]);
  close(kernel);
  assert_fails(gyre_watch_close(set, 900), EBADF);
  assert_fails(gyre_watch_close(set, -1), EBADF);
  assert_fails(gyre_watch_wait(set, events[1], 0, 0), EINVAL);
  assert_fails(gyre_watch_wait(set, NULL, 1, 0), EFAULT);
  end();
}

TEST(an_fd_is_in_one_set_of_a_loop) {
  begin(NULL);
  gyre_watch_set *other = gyre_watch_create(loop, NULL, NULL);
  add_watch(other, fds[0], EPOLLOUT);
  assert_fails(gyre_watch_ctl(set, EPOLL_CTL_ADD, fds[0], &(struct epoll_event){0}), EEXIST);
  assert_fails(gyre_watch_ctl(set, EPOLL_CTL_DEL, fds[0], NULL), ENOENT);
  assert_int_equal(events_of_wait(other), EPOLLOUT);
  assert_ok(gyre_watch_destroy(other));
  add_watch(set, fds[0], EPOLLIN);
  end();
}

TEST(level_triggered_edge_triggered_and_one_shot_watches_behave_as_in_epoll) {
  begin(NULL);
  add_watch(set, fds[0], EPOLLIN);
  assert_int_equal(events_of_wait(set), 0);
  feed(fds, "a");
  assert_int_equal(events_of_wait(set), EPOLLIN);
  assert_int_equal(events_of_wait(set), EPOLLIN);

  change(fds[0], EPOLLIN | EPOLLET, 0);
  assert_int_equal(events_of_wait(set), EPOLLIN);
  assert_int_equal(events_of_wait(set), 0);
  feed(fds, "b");
  assert_int_equal(events_of_wait(set), EPOLLIN);

  change(fds[0], EPOLLIN | EPOLLONESHOT, 0);
  assert_int_equal(events_of_wait(set), EPOLLIN);
  assert_ok(shutdown(fds[1], SHUT_RDWR));
  assert_int_equal(events_of_wait(set), 0);
  change(fds[0], EPOLLRDHUP | EPOLLONESHOT, 0);
  assert_int_equal(events_of_wait(set), EPOLLRDHUP | EPOLLHUP);
  end();
}

TEST(urgent_data_and_a_reset_are_reported_as_in_epoll) {
  begin(NULL);
  int tcp[2];
  make_tcp_pair(tcp);
  add_watch(set, tcp[0], EPOLLPRI);
  struct epoll_event event;
  assert_int_equal(send(tcp[1], "!", 1, MSG_OOB), 1);
  assert_int_equal(gyre_watch_wait(set, &event, 1, -1), 1);
  assert_int_equal(event.events, EPOLLPRI);
  change(tcp[0], 0, UINT64_MAX - 1);
  assert_ok(setsockopt(tcp[1], SOL_SOCKET, SO_LINGER, &(struct linger){1}, sizeof(struct linger)));
  close(tcp[1]);
  assert_int_equal(gyre_watch_wait(set, &event, 1, -1), 1);
  assert_int_equal(event.events, EPOLLERR | EPOLLHUP);
  assert_int_equal(event.data.u64, UINT64_MAX - 1);
  assert_ok(gyre_watch_close(set, tcp[0]));
  end();
}

TEST(a_small_array_serves_every_fd_in_turn) {
  const uint32_t modes[] = {0, EPOLLET, EPOLLONESHOT};
  for (size_t m = 0; m < COUNT_OF(modes); m++) {
    begin(NULL);
    add_watch(set, fds[0], EPOLLOUT | modes[m]);
    add_watch(set, fds[1], EPOLLOUT | modes[m]);
    struct epoll_event events[3];
    for (int i = 0; i < 3; i++)
      assert_int_equal(gyre_watch_wait(set, &events[i], 1, 0), i < 2 || modes[m] == 0);
    assert_int_equal(events[0].data.fd + events[1].data.fd, fds[0] + fds[1]);
    end();
  }
}

TEST(an_event_that_did_not_fit_is_checked_again) {
  begin(NULL);
  for (int i = 0; i < 2; i++) {
    add_watch(set, fds[i], EPOLLIN | EPOLLONESHOT);
    assert_int_equal(write(fds[i], "x", 1), 1);
  }
  struct epoll_event event;
  assert_int_equal(gyre_watch_wait(set, &event, 1, -1), 1);
  assert_int_equal(drain(fds[0]) + drain(fds[1]), 2);
  assert_int_equal(events_of_wait(set), 0);
  assert_int_equal(write(event.data.fd, "x", 1), 1);
  assert_int_equal(events_of_wait(set), EPOLLIN);
  end();
}

TEST(a_wait_lasts_its_time_and_runs_the_loop) {
  begin(NULL);
  struct named_timer timer = {.name = "timer"};
  gyre_timer_start(loop, &timer.timer, MS, note_timer);
  sleep_ms(10);
  uint64_t start_ns = clock_ns();
  assert_ok(gyre_watch_wait(set, &(struct epoll_event){0}, 1, 20));
  assert_true(clock_ns() - start_ns >= 20 * MS);
  assert_notes("timer");
  end();
}

TEST(events_outside_a_wait_are_kept_without_spinning) {
  begin(NULL);
  add_watch(set, fds[0], EPOLLOUT);
  assert_sleeps();
  assert_int_equal(events_of_wait(set), EPOLLOUT);
  assert_int_equal(events_of_wait(set), EPOLLOUT);
  end();
}

static void meddle(gyre_loop *unused UNUSED, gyre_hook *hook) {
  assert_fails(gyre_watch_destroy(set), EBUSY);
  assert_fails(gyre_watch_wait(set, &(struct epoll_event){0}, 1, 0), EBUSY);
  assert_ok(gyre_watch_ctl(set, EPOLL_CTL_DEL, fds[0], NULL));
  change(fds[1], EPOLLIN, 0);
  gyre_hook_stop(loop, hook);
}

TEST(a_wait_returns_nothing_that_its_own_turn_withdrew) {
  begin(NULL);
  gyre_hook check = {0};
  assert_ok(gyre_hook_start(loop, &check, GYRE_PHASE_CHECK, meddle));
  add_watch(set, fds[0], EPOLLOUT);
  add_watch(set, fds[1], EPOLLOUT);
  assert_int_equal(events_of_wait(set), 0);
  end();
}

static void interrupt(int number UNUSED) {
  gyre_watch_interrupt(set); /* NOLINT(bugprone-signal-handler) */
}

TEST(a_signal_handler_can_end_a_wait) {
  begin(NULL);
  signal(SIGUSR1, interrupt);
  timer_t timer;
  struct sigevent how = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
  assert_ok(timer_create(CLOCK_MONOTONIC, &how, &timer));
  assert_ok(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 10 * MS}, NULL));
  assert_fails(gyre_watch_wait(set, &(struct epoll_event){0}, 1, -1), EINTR);
  assert_int_equal(events_of_wait(set), 0);
  timer_delete(timer);
  end();
}

static void delete_both(gyre_watch_set *own, const struct epoll_event *event, void *context) {
  assert_ptr_equal(own, set);
  assert_ptr_equal(context, fds);
  note("%u", event->events);
  for (int i = 0; i < 2; i++)
    assert_ok(gyre_watch_ctl(own, EPOLL_CTL_DEL, fds[i], NULL));
}

TEST(a_callback_deletes_itself_and_another) {
  begin(delete_both);
  assert_fails(gyre_watch_wait(set, &(struct epoll_event){0}, 1, 0), EINVAL);
  add_watch(set, fds[0], EPOLLOUT);
  add_watch(set, fds[1], EPOLLOUT);
  run();
  assert_notes("4");
  end();
}

static void destroy(gyre_watch_set *own, const struct epoll_event *event UNUSED, void *c UNUSED) {
  note("destroy");
  assert_ok(gyre_watch_destroy(own));
}

TEST(a_callback_destroys_its_set) {
  begin(destroy);
  add_watch(set, fds[0], EPOLLOUT);
  add_watch(set, fds[1], EPOLLOUT);
  run();
  assert_notes("destroy");
  discard_both(fds);
}

TEST(an_fd_that_the_loop_released_or_found_closed_leaves_the_set) {
  begin(NULL);
  add_watch(set, fds[0], EPOLLOUT);
  assert_ok(gyre_release_fd(loop, fds[0]));
  assert_fails(gyre_watch_ctl(set, EPOLL_CTL_DEL, fds[0], NULL), ENOENT);
  int copy = dup(fds[0]);
  add_watch(set, copy, EPOLLOUT);
  close(copy);
  assert_int_equal(events_of_wait(set), 0);
  assert_fails(gyre_watch_ctl(set, EPOLL_CTL_DEL, copy, NULL), EBADF);
  end();
}

static void arm_again(gyre_loop *unused UNUSED, gyre_hook *hook) {
  change(fds[0], EPOLLOUT | EPOLLONESHOT, 0);
  gyre_hook_stop(loop, hook);
}

TEST(a_one_shot_watch_armed_again_before_the_wait_returns_fires_once) {
  begin(NULL);
  gyre_hook check = {0};
  assert_ok(gyre_hook_start(loop, &check, GYRE_PHASE_CHECK, arm_again));
  add_watch(set, fds[0], EPOLLOUT | EPOLLONESHOT);
  int count = 0;
  for (int i = 0; i < 3; i++)
    count += events_of_wait(set) != 0;
  assert_int_equal(count, 1);
  end();
}
