/* A loop inside another, through gyre_loop_fd and gyre_timeout_ns. */
#include "tools.h"

#include <poll.h>
#include <pthread.h>

static int fds[2];
static int loop_fd;

/* Lets the fd fall quiet. It may ask for a run or two that find nothing. */
static void settle(void) {
  loop_fd = gyre_loop_fd(loop);
  assert_true(loop_fd >= 0);
  int runs = 0;
  do {
    assert_true(runs++ < 10);
    turns(1);
  } while (is_readable(loop_fd));
}

static void run_embedded_until_positive(const int *count) {
  while (*count <= 0) {
    if (gyre_timeout_ns(loop) != 0)
      await_events(loop_fd, POLLIN);
    turns(1);
  }
}

TEST(the_loops_fd_is_one_epoll_set_that_starts_out_unreadable) {
  int fd = gyre_loop_fd(loop);
  assert_int_equal(gyre_loop_fd(loop), fd);
  assert_false(is_readable(fd));
  assert_int_equal(epoll_ctl(fd, EPOLL_CTL_DEL, fd + 100, NULL), -1);
  assert_int_equal(epoll_wait(fd, &(struct epoll_event){0}, 1, 0), 0);
  settle();
}

TEST(hazard_09_the_loops_fd_turns_readable_at_once_and_stays_so_while_work_remains) {
  for (enum link kind = 0; kind < LINK_KINDS; kind++) {
    struct probe probe = {0};
    make_link(kind, fds);
    start_probe(&probe, fds[0], GYRE_IN);
    settle();
    feed(fds, "x");
    for (int turn = 0; turn < 3; turn++) {
      assert_true(is_readable(loop_fd));
      assert_true(is_readable(loop_fd));
      assert_int_equal(events_of_turn(&probe), GYRE_IN);
    }
    drain(fds[0]);
    assert_int_equal(events_of_turn(&probe), 0);
    settle();
    discard_both(fds);
  }
}

TEST(hazard_09_the_loops_fd_turns_readable_for_a_watch_set) {
  gyre_watch_set *set = gyre_watch_create(loop, NULL, NULL);
  make_socket_pair(fds);
  add_watch(set, fds[0], EPOLLIN | EPOLLET);
  settle();
  feed(fds, "x");
  assert_true(is_readable(loop_fd));
  assert_int_equal(events_of_wait(set), EPOLLIN);
  settle();
  assert_ok(gyre_watch_destroy(set));
  discard_both(fds);
}

TEST(hazard_09_the_loops_fd_turns_readable_for_operations) {
  for (enum link kind = 0; kind < SOCKET_LINKS; kind++) {
    struct call call = {0};
    char byte;
    make_link(kind, fds);
    start_recv(&call, fds[0], &byte, 1);
    assert_int_equal(gyre_timeout_ns(loop), 0);
    turns(1);
    settle();
    assert_int_equal(gyre_timeout_ns(loop), -1);
    feed(fds, "x");
    assert_true(is_readable(loop_fd));
    run_embedded_until_positive(&call.callbacks);
    assert_int_equal(call.result, 1);
    discard_both(fds);
  }
}

static void stop_loop(gyre_loop *unused UNUSED, gyre_timer *timer UNUSED) {
  gyre_stop(loop);
}

TEST(hazard_09_what_a_default_run_left_waiting_is_announced_too) {
  struct call receive = {0};
  struct call send = {0};
  char byte = 'x';
  const struct iovec piece = {&byte, 1};
  gyre_timer timer = {0};
  make_socket_pair(fds);
  settle();
  choke(fds[0]);
  start_recv(&receive, fds[0], &byte, 1);
  assert_ok(gyre_send(loop, &send.op, fds[0], &piece, 1, record));
  gyre_update_time(loop);
  gyre_timer_start(loop, &timer, 10 * MS, stop_loop);
  assert_int_equal(gyre_run(loop, GYRE_RUN_DEFAULT), 1);
  settle();
  feed(fds, "x");
  assert_true(is_readable(loop_fd));
  assert_int_equal(result_of(&receive), 1);
  settle();
  drain(fds[1]);
  assert_true(is_readable(loop_fd));
  assert_int_equal(result_of(&send), 1);
  discard_both(fds);
}

static struct call late;

static void send_from_a_timer(gyre_loop *unused UNUSED, gyre_timer *timer UNUSED) {
  static char byte;
  static const struct iovec piece = {&byte, 1};
  assert_ok(gyre_send(loop, &late.op, fds[1], &piece, 1, record));
}

TEST(what_the_last_callback_started_is_under_way_when_the_run_returns) {
  gyre_timer timer = {0};
  make_socket_pair(fds);
  settle();
  gyre_timer_start(loop, &timer, 0, send_from_a_timer);
  turns(1);
  await_events(fds[0], POLLIN);
  await_events(loop_fd, POLLIN);
  assert_int_equal(result_of(&late), 1);
  discard_both(fds);
}

static gyre_async async;
static int callbacks;

static void count_async(gyre_loop *unused UNUSED, gyre_async *own UNUSED) {
  callbacks++;
}

static void count_job(gyre_loop *unused UNUSED, gyre_job *job UNUSED, int status UNUSED) {
  callbacks++;
}

static void send_async(void) {
  gyre_async_send(&async);
}

TEST(the_loops_fd_turns_readable_for_wake_ups_and_jobs) {
  gyre_async_start(loop, &async, count_async);
  for (int round = 0; round < 3; round++) {
    settle();
    callbacks = 0;
    on_another_thread(send_async);
    run_embedded_until_positive(&callbacks);

    struct gate gate = {0};
    submit_gate(&gate, 0);
    settle();
    gate.open = true;
    run_embedded_until_positive(&gate.callbacks);

    settle();
    callbacks = 0;
    gyre_job_post(loop, &gate.job, 0, count_job);
    assert_true(is_readable(loop_fd));
    run_until_positive(&callbacks);
  }
  gyre_async_stop(loop, &async);
  gyre_pool_shutdown();
}

static atomic_bool has_started, has_asked;
static int run_result;

static void *ask_for_the_fd(void *unused UNUSED) {
  while (!has_started)
    sched_yield();
  loop_fd = gyre_loop_fd(loop);
  has_asked = true;
  return NULL;
}

static void *run_until_asked(void *unused UNUSED) {
  has_started = true;
  do
    run_result = gyre_run(loop, GYRE_RUN_NOWAIT);
  while (run_result == 1 && !has_asked);
  return NULL;
}

TEST(the_fd_may_first_be_asked_for_while_another_thread_runs_the_loop) {
  uint64_t end_ns = clock_ns() + 300 * MS;
  for (int round = 0; round < 2 || clock_ns() < end_ns; round++) {
    void *(*const parts[])(void *) = {ask_for_the_fd, run_until_asked};
    pthread_t thread;
    use_loop_with((gyre_options){0});
    gyre_async_start(loop, &async, count_async);
    has_started = has_asked = false;
    assert_ok(pthread_create(&thread, NULL, parts[round % 2], NULL));
    parts[1 - round % 2](NULL);
    assert_ok(pthread_join(thread, NULL));
    assert_int_equal(run_result, 1);
    assert_int_equal(loop_fd, gyre_loop_fd(loop));
    settle();
    gyre_async_send(&async);
    await_events(loop_fd, POLLIN);
    gyre_async_stop(loop, &async);
  }
}

TEST(one_loop_can_watch_another) {
  struct probe inner = {0};
  struct probe outer = {0};
  make_socket_pair(fds);
  start_probe(&inner, fds[0], GYRE_IN);
  settle();
  gyre_loop *embedded = loop;
  assert_ok(gyre_loop_create(NULL, &loop));
  start_probe(&outer, loop_fd, GYRE_IN);
  assert_int_equal(events_of_turn(&outer), 0);
  feed(fds, "x");
  assert_int_equal(events_of_turn(&outer), GYRE_IN);
  assert_ok(gyre_loop_destroy(loop));
  loop = embedded;
  assert_int_equal(events_of_turn(&inner), GYRE_IN);
  drain(fds[0]);
  assert_sleeps();
  discard_both(fds);
}

static void ask_at_once(void) {
  loop_fd = gyre_loop_fd(loop);
}

TEST(a_loop_still_runs_after_its_fd_met_the_limit_of_nested_epoll_sets) {
  enum { DEEPEST = 4 };
  int sets[DEEPEST];
  struct probe probe = {0};
  make_socket_pair(fds);
  for (int i = 0; i < DEEPEST; i++) {
    sets[i] = epoll_create1(0);
    assert_ok(epoll_ctl(sets[i], EPOLL_CTL_ADD, i ? sets[i - 1] : fds[0],
                        &(struct epoll_event){.events = EPOLLIN}));
  }
  start_probe(&probe, sets[DEEPEST - 1], GYRE_IN | GYRE_FOREIGN);
  turns(1);
  on_another_thread(ask_at_once);
  assert_true(loop_fd >= 0);
  assert_int_equal(events_of_turn(&probe), 0);
  feed(fds, "x");
  assert_true(is_readable(loop_fd));
  assert_int_equal(events_of_turn(&probe), GYRE_IN);
  for (int i = 0; i < DEEPEST; i++)
    discard(sets[DEEPEST - 1 - i]);
  discard_both(fds);
}

TEST(the_loops_fd_starts_out_unreadable_whatever_the_loop_has_done_and_awaits) {
  struct probe probe = {0};
  struct call call = {0};
  struct gate gate = {.open = true};
  gyre_timer timer = {0};
  int other[2];
  char byte;
  make_link(LINK_TCP, fds);
  make_link(LINK_TCP, other);
  start_probe(&probe, fds[0], GYRE_IN);
  start_recv(&call, other[0], &byte, 1);
  gyre_timer_start(loop, &timer, 900000 * MS, stop_loop);
  submit_gate(&gate, 0);
  run_until_positive(&gate.callbacks);
  gyre_pool_shutdown();
  turns(2);
  loop_fd = gyre_loop_fd(loop);
  assert_false(is_readable(loop_fd));
  feed(other, "x");
  assert_true(is_readable(loop_fd));
  assert_int_equal(result_of(&call), 1);
  gyre_timer_stop(loop, &timer);
  discard_both(fds);
  discard_both(other);
}

TEST(a_watcher_that_starts_between_runs_shows_exactly_while_its_fd_is_ready) {
  for (enum link kind = 0; kind < LINK_KINDS; kind++) {
    struct probe probe = {0};
    make_link(kind, fds);
    settle();
    start_probe(&probe, fds[0], GYRE_IN);
    assert_false(is_readable(loop_fd));
    feed(fds, "x");
    assert_true(is_readable(loop_fd));
    gyre_watcher_pause(loop, &probe.watcher);
    assert_false(is_readable(loop_fd));
    start_probe(&probe, fds[0], GYRE_IN);
    assert_true(is_readable(loop_fd));
    assert_int_equal(events_of_turn(&probe), GYRE_IN);
    gyre_watcher_stop(loop, &probe.watcher);
    assert_false(is_readable(loop_fd));
    discard_both(fds);
  }
}

TEST(a_watcher_that_fails_between_runs_makes_the_loops_fd_readable) {
  struct probe probe = {0};
  make_socket_pair(fds);
  settle();
  discard_both(fds);
  start_probe(&probe, fds[0], GYRE_IN);
  assert_true(is_readable(loop_fd));
  assert_int_equal(events_of_turn(&probe), -EBADF);
  gyre_watcher_stop(loop, &probe.watcher);
}

TEST(operations_cancels_and_tasks_between_runs_make_the_loops_fd_readable) {
  struct call call = {0};
  struct named_hook hook = {.name = "hook"};
  char byte;
  make_socket_pair(fds);
  settle();
  start_recv(&call, fds[0], &byte, 1);
  assert_true(is_readable(loop_fd));
  settle();
  assert_ok(gyre_cancel(loop, &call.op));
  assert_true(is_readable(loop_fd));
  assert_int_equal(result_of(&call), -ECANCELED);
  settle();
  gyre_defer(loop, &hook.hook, note_hook);
  assert_true(is_readable(loop_fd));
  settle();
  gyre_defer_close(loop, &hook.hook, note_hook);
  assert_true(is_readable(loop_fd));
  settle();
  assert_notes("hook hook");
  assert_ok(gyre_hook_start(loop, &hook.hook, GYRE_PHASE_IDLE, note_hook));
  assert_true(is_readable(loop_fd));
  settle();
  gyre_hook_stop(loop, &hook.hook);
  assert_notes("hook");
  discard_both(fds);
}

TEST(a_timer_that_starts_between_runs_shows_when_it_is_due) {
  struct named_timer soon = {.name = "soon"};
  struct named_timer far = {.name = "far"};
  settle();
  gyre_timer_start(loop, &far.timer, 900000 * MS, note_timer);
  assert_false(is_readable(loop_fd));
  gyre_timer_start(loop, &soon.timer, 2 * MS, note_timer);
  await_events(loop_fd, POLLIN);
  turns(1);
  assert_notes("soon");
  assert_false(is_readable(loop_fd));
  gyre_timer_start(loop, &soon.timer, 0, note_timer);
  await_events(loop_fd, POLLIN);
  gyre_timer_stop(loop, &soon.timer);
  assert_false(is_readable(loop_fd));
  gyre_timer_stop(loop, &far.timer);
}

TEST(a_timer_shows_once_the_loop_comes_alive_between_runs) {
  enum { BY_REF, BY_HOLD, BY_ANOTHER_SOURCE, WAYS };
  loop_fd = gyre_loop_fd(loop);
  for (int way = 0; way < WAYS; way++) {
    struct named_timer timer = {.name = "timer"};
    gyre_timer_start(loop, &timer.timer, MS, note_timer);
    gyre_unref(loop, &timer.timer.source);
    sleep_ms(2);
    assert_int_equal(gyre_run(loop, GYRE_RUN_NOWAIT), 0);
    assert_false(is_readable(loop_fd));
    if (way == BY_REF)
      gyre_ref(loop, &timer.timer.source);
    else if (way == BY_HOLD)
      gyre_hold(loop);
    else
      gyre_async_start(loop, &async, count_async);
    await_events(loop_fd, POLLIN);
    turns(1);
    assert_notes("timer");
    if (way == BY_HOLD)
      gyre_unhold(loop);
  }
  gyre_async_stop(loop, &async);
}

enum { MANY = 1000 };
static gyre_timer many[MANY];

static int64_t delay_of(int rank) {
  return (int64_t)(900000 * MS) + rank;
}

/* `stride` has no factor in common with `count`, so each rank comes once. */
static void stop_from_the_first(int count, int stride, bool is_exact) {
  for (int i = 0; i < count; i++)
    gyre_timer_start(loop, &many[i * stride % count], (uint64_t)delay_of(i * stride % count),
                     stop_loop);
  for (int rank = 0; rank < count; rank++) {
    assert_in_range(gyre_timeout_ns(loop), delay_of(is_exact ? rank : 0), delay_of(rank));
    gyre_timer_stop(loop, &many[rank]);
  }
}

TEST(the_timeout_follows_the_first_timer_and_is_never_too_long) {
  turns(1);
  stop_from_the_first(MANY, 1, true);
  stop_from_the_first(64, 37, true);
  stop_from_the_first(MANY, 37, false);
}
