/* The built-in backends where the ring is forbidden or rationed, and how they show in /proc. */
#include "filter.h"
#include "tools.h"

#include <poll.h>
#include <pthread.h>
#include <stdio.h>

static const unsigned ring_calls[] = {SYS_io_uring_setup, SYS_io_uring_enter,
                                      SYS_io_uring_register};
static const gyre_options by_name = {sizeof by_name, "io_uring"};
static unsigned forbidden_call, verdict;

static void assert_fell_back(const char *cause) {
  assert_string_equal(gyre_loop_backend(loop), "epoll");
  assert_mentions(gyre_loop_backend_reason(loop), "auto fell back to epoll");
  assert_mentions(gyre_loop_backend_reason(loop), cause);
  assert_loop_works();
}

static void start_under_filter(void) {
  forbid(forbidden_call, verdict);
  assert_no_loop(&by_name, -EPERM, "the io_uring backend is unavailable: a seccomp filter");
  use_loop_with((gyre_options){.backend = "auto"});
  assert_fell_back("seccomp");
}

TEST(hazard_28_auto_falls_back_under_a_filter_that_refuses_traps_or_kills) {
  const unsigned verdicts[] = {SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_ERRNO | ENOSYS,
                               SECCOMP_RET_TRAP, SECCOMP_RET_KILL_PROCESS};
  for (size_t c = 0; c < COUNT_OF(ring_calls); c++)
    for (size_t v = 0; v < COUNT_OF(verdicts); v++) {
      forbidden_call = ring_calls[c];
      verdict = verdicts[v];
      run_in_child(start_under_filter);
    }
}

static void run_epoll_under_deadly_filter(void) {
  for (size_t c = 0; c < COUNT_OF(ring_calls); c++)
    forbid(ring_calls[c], SECCOMP_RET_KILL_PROCESS);
  forbid(SYS_clone, SECCOMP_RET_KILL_PROCESS);
  forbid(SYS_epoll_pwait2, SECCOMP_RET_ERRNO | ENOSYS);
  use_loop_with((gyre_options){.backend = "epoll"});
  assert_loop_works();
}

TEST(hazard_28_epoll_makes_no_ring_syscall_and_needs_no_newer_wait) {
  run_in_child(run_epoll_under_deadly_filter);
}

static void restart_under_harmless_filter(void) {
  forbid(SYS_acct, SECCOMP_RET_TRAP);
  run_again("hazard_28_an_inherited_filter_that_allows_the_ring_costs_nothing");
}

TEST(hazard_28_an_inherited_filter_that_allows_the_ring_costs_nothing) {
  if (!is_run_again())
    run_in_child(restart_under_harmless_filter);
  use_loop_with((gyre_options){.backend = "auto"});
  assert_loop_works();
  assert_string_equal(gyre_loop_backend(loop), "io_uring");
  use_loop_with((gyre_options){0});
}

static void start_under_own_filter(void) {
  forbid(SYS_clone, SECCOMP_RET_KILL_PROCESS);
  forbid(SYS_io_uring_register, SECCOMP_RET_KILL_PROCESS);
  use_loop_with((gyre_options){.backend = "auto"});
  assert_fell_back("the program has installed a seccomp filter");
}

TEST(hazard_28_auto_risks_no_probe_of_the_programs_own_filter) {
  run_in_child(start_under_own_filter);
}

static int fds[2];
static struct call call;

static void forbid_while_receiving(const char *backend) {
  static char byte;
  use_loop_with((gyre_options){.backend = backend});
  make_socket_pair(fds);
  start_recv(&call, fds[0], &byte, 1);
  turns(2);
  forbid(SYS_io_uring_enter, SECCOMP_RET_ERRNO | EPERM);
}

static void lose_the_ring_under_auto(void) {
  forbid_while_receiving("auto");
  int fd = gyre_loop_fd(loop);
  run_for_ms(2);
  assert_fell_back("Operation not permitted");
  feed(fds, "x");
  await_events(fd, POLLIN);
  assert_int_equal(result_of(&call), 1);
}

static void lose_the_ring_in_a_release(void) {
  forbid_while_receiving("auto");
  discard(fds[0]);
  await_events(fds[1], POLLRDHUP);
  assert_int_equal(result_of(&call), -ECANCELED);
  assert_loop_works();
  assert_fell_back("Operation not permitted");
}

static void lose_a_named_ring(void) {
  forbid_while_receiving("io_uring");
  assert_int_equal(gyre_run(loop, GYRE_RUN_DEFAULT), -EPERM);
  assert_mentions(gyre_last_error(), "the io_uring backend failed");
  assert_string_equal(gyre_loop_backend(loop), "io_uring");
}

TEST(hazard_28_a_filter_may_come_after_the_loop) {
  run_in_child(lose_the_ring_under_auto);
  run_in_child(lose_the_ring_in_a_release);
  run_in_child(lose_a_named_ring);
}

/* Root is exempt from the limit. */
static void give_up_locked_memory(void) {
  assert_ok(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0}));
  if (geteuid() == 0)
    assert_ok(setuid(65534));
}

static void start_without_locked_memory(void) {
  give_up_locked_memory();
  gyre_loop *named;
  bool counts = gyre_loop_create(&by_name, &named) != 0; /* older kernels do not count rings */
  use_loop_with((gyre_options){.backend = "auto"});
  assert_loop_works();
  if (counts) {
    assert_no_loop(&by_name, -ENOMEM, "RLIMIT_MEMLOCK");
    assert_fell_back("RLIMIT_MEMLOCK");
  }
}

static void move_without_locked_memory(void) {
  use_loop_with((gyre_options){.backend = "auto"});
  assert_loop_works();
  give_up_locked_memory();
  on_another_thread(assert_loop_works);
}

TEST(hazard_27_auto_runs_without_locked_memory) {
  run_in_child(start_without_locked_memory);
  run_in_child(move_without_locked_memory);
}

enum { SLEEPERS = 32 };

static long tasks_in_iowait(void) {
  FILE *file = fopen("/proc/stat", "re");
  assert_non_null(file);
  long count = -1;
  for (char line[256]; fgets(line, sizeof line, file);)
    if (strncmp(line, "procs_blocked ", 14) == 0)
      count = strtol(line + 14, NULL, 10);
  fclose(file);
  return count;
}

static void *sleep_in_own_loop(void *started) {
  gyre_loop *own;
  struct call wait = {0};
  assert_ok(gyre_loop_create(NULL, &own));
  assert_ok(gyre_poll(own, &wait.op, fds[0], GYRE_IN, record));
  assert_int_equal(gyre_run(own, GYRE_RUN_NOWAIT), 1);
  pthread_barrier_wait(started);
  assert_ok(gyre_run(own, GYRE_RUN_DEFAULT));
  assert_ok(gyre_loop_destroy(own));
  return NULL;
}

/* The count is the whole machine's, so there are more sleepers than other work would explain. */
TEST(hazard_26_an_idle_loop_adds_no_iowait) {
  const char *reason = gyre_loop_backend_reason(loop);
  if (strstr(reason, "a ring of") && !strstr(reason, "no iowait"))
    skip_because("the kernel lacks the flag, or a setting turns it off");
  pthread_t threads[SLEEPERS];
  pthread_barrier_t started;
  pthread_barrier_init(&started, NULL, SLEEPERS + 1);
  make_socket_pair(fds);
  for (int i = 0; i < SLEEPERS; i++)
    assert_ok(pthread_create(&threads[i], NULL, sleep_in_own_loop, &started));
  pthread_barrier_wait(&started);
  sleep_ms(200);
  long blocked = tasks_in_iowait();
  feed(fds, "x");
  for (int i = 0; i < SLEEPERS; i++)
    assert_ok(pthread_join(threads[i], NULL));
  assert_in_range(blocked, 0, SLEEPERS - 1);
  discard_both(fds);
}
