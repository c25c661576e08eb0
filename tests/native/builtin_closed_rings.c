/* The end of a ring interrupts no later call, and closed rings do not pile up. Each test runs in a
 * child, whose thread has closed no ring yet. */
#include "filter.h"
#include "tools.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/resource.h>

enum { POSTPONES_AFTER = 8, CLOSED_MAX = 32 };

static int count_rings(void) {
  char line[512];
  int mappings = 0;
  FILE *maps = fopen("/proc/self/maps", "r");
  assert_non_null(maps);
  while (fgets(line, sizeof line, maps))
    mappings += strstr(line, "[io_uring]") != NULL;
  fclose(maps);
  return mappings / 2;
}

/* No signal handler is needed to make this call fail with EINTR. It outlasts a usual teardown. */
static void assert_undisturbed(void) {
  int fds[2];
  char byte;
  const struct timeval limit = {.tv_usec = 60000};
  assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
  assert_ok(setsockopt(fds[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit));
  assert_int_equal(recv(fds[0], &byte, 1, 0), -1);
  assert_int_equal(errno, EAGAIN);
  close(fds[0]);
  close(fds[1]);
}

static void make(const char *backend) {
  gyre_options options = {.size = sizeof options,
                          .backend = backend,
                          .settings = "task_run=defer,sqpoll=0,ring_sockets=1,multishot_poll=1"};
  if (gyre_loop_create(&options, &loop) != 0)
    fail_msg("%s", gyre_last_error());
  assert_string_equal(gyre_loop_backend(loop), "io_uring");
}

static void destroy(void) {
  assert_ok(gyre_loop_destroy(loop));
}

static void wait_for_a_timer(void) {
  run_for_ms(1);
}

static void receive_a_byte(void) {
  int fds[2];
  struct call call = {0};
  char byte;
  make_link(LINK_TCP, fds);
  start_recv(&call, fds[0], &byte, 1);
  turns(1);
  feed(fds, "x");
  assert_int_equal(result_of(&call), 1);
  discard_both(fds);
}

static void cycle(const char *backend, void (*work)(void), int times) {
  while (times-- > 0) {
    make(backend);
    if (work)
      work();
    destroy();
  }
}

static void close_in_every_way(void) {
  int fds = count_open_fds();
  cycle("io_uring", NULL, 1);
  cycle("io_uring", receive_a_byte, 1);
  make("io_uring");
  wait_for_a_timer();
  on_another_thread(destroy);
  make("io_uring");
  on_another_thread(receive_a_byte);
  destroy();
  assert_int_equal(count_open_fds(), fds);
  assert_undisturbed();
}

TEST(hazard_31_a_closed_loop_interrupts_nothing_and_leaves_no_fd) {
  run_in_child(close_in_every_way);
}

static void *keep_moving(void *unused) {
  for (int i = 0; i < 4; i++)
    on_another_thread(wait_for_a_timer);
  wait_for_a_timer();
  return unused;
}

static void move_away(void) {
  pthread_t thread;
  make("auto");
  wait_for_a_timer();
  assert_ok(pthread_create(&thread, NULL, keep_moving, NULL));
  assert_undisturbed();
  assert_ok(pthread_join(thread, NULL));
  assert_string_equal(gyre_loop_backend(loop), "epoll");
  destroy();
}

TEST(hazard_31_a_loop_that_moves_and_falls_back_leaves_its_old_thread_alone) {
  run_in_child(move_away);
}

static void leave_for_a_filter(void) {
  make("auto");
  receive_a_byte();
  forbid(SYS_io_uring_enter, SECCOMP_RET_KILL_PROCESS);
  wait_for_a_timer();
  assert_string_equal(gyre_loop_backend(loop), "epoll");
  assert_undisturbed();
}

TEST(hazard_31_a_ring_that_is_left_for_a_filter_interrupts_nothing) {
  run_in_child(leave_for_a_filter);
}

static void close_too_many_in_turn(void) {
  cycle("io_uring", receive_a_byte, CLOSED_MAX);
  assert_in_range(count_rings(), 1, CLOSED_MAX);
  cycle("io_uring", receive_a_byte, 1);
  assert_undisturbed();
  assert_in_range(count_rings(), 1, POSTPONES_AFTER);
}

TEST(hazard_31_closed_rings_are_torn_down_together) {
  run_in_child(close_too_many_in_turn);
}

static void close_too_many_at_once(void) {
  gyre_loop *loops[CLOSED_MAX + 1];
  for (size_t i = 0; i < COUNT_OF(loops); i++) {
    make("io_uring");
    loops[i] = loop;
  }
  for (size_t i = 0; i < COUNT_OF(loops); i++)
    assert_ok(gyre_loop_destroy(loops[i]));
  assert_undisturbed();
  assert_int_equal(count_rings(), 0);
}

TEST(hazard_31_so_are_those_of_loops_that_were_open_at_once) {
  run_in_child(close_too_many_at_once);
}

/* The limit holds about five rings. It counts all of a user's, so this takes an id of its own. */
static void cycle_in_little_memory(void) {
  const rlim_t bytes = 200 << 10;
  if (setuid(60000 + (uid_t)getpid() % 5000) == 0)
    assert_ok(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){bytes, bytes}));
  cycle("io_uring", receive_a_byte, POSTPONES_AFTER);
  assert_undisturbed();
}

TEST(hazard_31_closed_rings_give_way_when_locked_memory_runs_out) {
  run_in_child(cycle_in_little_memory);
}

static void cycle_twice(void) {
  cycle("io_uring", wait_for_a_timer, 2);
  assert_int_equal(count_rings(), 2);
}

static void make_by_name(void) {
  make("io_uring");
}

static void outlive_threads(void) {
  on_another_thread(cycle_twice);
  assert_int_equal(count_rings(), 0);
  on_another_thread(make_by_name);
  destroy();
  assert_int_equal(count_rings(), 0);
  cycle_twice();
  run_in_child(cycle_twice);
}

TEST(closed_rings_end_with_their_thread_and_are_not_inherited) {
  run_in_child(outlive_threads);
}

static void postpone_by_name(void) {
  cycle("io_uring", NULL, POSTPONES_AFTER);
  make("io_uring");
  int fds = count_open_fds();
  int next_fd = dup(STDERR_FILENO);
  close(next_fd);
  wait_for_a_timer();
  turns(40);
  assert_int_equal(count_rings(), POSTPONES_AFTER);
  receive_a_byte();
  assert_int_equal(count_rings(), POSTPONES_AFTER + 1);
  assert_true(counters().submissions > 0);
  assert_int_equal(count_open_fds(), fds);
  assert_int_equal(dup(STDERR_FILENO), next_fd);
  assert_loop_works();
  destroy();
}

TEST(after_many_loops_a_ring_is_made_for_its_first_work) {
  run_in_child(postpone_by_name);
}

static void postpone_on_auto(void) {
  cycle("auto", receive_a_byte, 2 * POSTPONES_AFTER);
  assert_int_equal(count_rings(), POSTPONES_AFTER);
  make("auto");
  for (int i = 0; counters().submissions == 0; i++) {
    assert_true(i < 2000);
    receive_a_byte();
  }
  assert_loop_works();
  assert_string_equal(gyre_loop_backend(loop), "io_uring");
  destroy();
}

TEST(after_many_loops_auto_makes_a_ring_only_for_a_busy_one) {
  run_in_child(postpone_on_auto);
}

static void run_out_of_fds(void) {
  struct probe probe = {0};
  struct rlimit limit;
  int fds[2];
  cycle("io_uring", NULL, POSTPONES_AFTER);
  make("io_uring");
  make_link(LINK_TCP, fds);
  feed(fds, "x");
  assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
  assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}));
  start_probe(&probe, fds[0], GYRE_IN);
  assert_int_equal(events_of_turn(&probe), GYRE_IN);
  assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
  discard_both(fds);
  receive_a_byte();
  assert_true(counters().submissions > 0);
  destroy();
}

TEST(a_loop_runs_while_there_is_no_fd_for_its_postponed_ring) {
  run_in_child(run_out_of_fds);
}
