/* Making a loop: options, settings, counters, memory, and the sizes that are fixed for good. */
#include "tools.h"

#include <stdio.h>
#include <stdlib.h>

TEST(public_structs_keep_their_sizes) {
  assert_int_equal(sizeof(gyre_source), 24);
  assert_int_equal(sizeof(gyre_timer), 40);
  assert_int_equal(sizeof(gyre_hook), 32);
  assert_int_equal(sizeof(gyre_async), 40);
  assert_int_equal(sizeof(gyre_job), 48);
  assert_int_equal(sizeof(gyre_watcher), 40);
  assert_int_equal(sizeof(gyre_request), 56);
  assert_int_equal(sizeof(gyre_op), 160);
  assert_int_equal(offsetof(gyre_timer, deadline_ns), 32);
  assert_int_equal(offsetof(gyre_watcher, fd), 32);
  assert_int_equal(offsetof(gyre_options, clock_step_ns), 24);
  assert_int_equal(offsetof(gyre_counters, file_ops_pooled), 72);
  assert_string_equal(gyre_version(), GYRE_VERSION);
}

TEST(options_may_be_older_or_newer_than_the_library) {
  struct {
    gyre_options known;
    uint64_t newer;
  } options = {{.settings = "nonsense"}, 0};
  assert_no_loop(&options.known, -EINVAL, "size");
  gyre_loop *made;
  options.known.size = offsetof(gyre_options, settings);
  assert_ok(gyre_loop_create(&options.known, &made));
  assert_ok(gyre_loop_destroy(made));
  options.known = (gyre_options){.size = sizeof options};
  assert_ok(gyre_loop_create(&options.known, &made));
  assert_ok(gyre_loop_destroy(made));
  options.newer = 1;
  assert_no_loop(&options.known, -E2BIG, gyre_version());
}

TEST(settings_are_read_as_people_type_them) {
  use_loop_with((gyre_options){
      .settings = " Ring-Size = 8 ,,pin ports, cached_files=OFF,seed=1,seed=+7,my.depth=-3,"
                  "task_run= Defer,"});
  assert_int_equal(gyre_loop_setting(loop, "ring_size", -1), 8);
  assert_int_equal(gyre_loop_setting(loop, "pin_ports", -1), 1);
  assert_int_equal(gyre_loop_setting(loop, "cached_files", -1), 0);
  assert_int_equal(gyre_loop_setting(loop, "seed", -1), 7);
  assert_int_equal(gyre_loop_setting(loop, "my.depth", -1), -3);
  assert_int_equal(gyre_loop_setting(loop, "task_run", -1), 0);
  assert_int_equal(gyre_loop_setting(loop, "my.other", 42), 42);
}

TEST(a_bad_setting_is_named) {
  static const char *const cases[][2] = {
      {"ringsize=4", "unknown setting \"ringsize\" (known: ring_size, "},
      {"=4", "unknown setting"},
      {"ring_size=1", "ring_size is \"1\", but must be a number from 2 to 32768"},
      {"ring_size=4k", "\"4k\""},
      {"ring_size=", "ring_size"},
      {"seed=99999999999999999999", "seed"},
      {"seed=0000000000000000000000000000000000000001x", "seed"},
      {"my.name_that_is_far_too_long_to_be_kept=1", "longer than"},
      {"task_run=never", "defer, coop or interrupt"},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++)
    assert_no_loop(&(gyre_options){sizeof(gyre_options), NULL, cases[i][0]}, -EINVAL, cases[i][1]);
  char many[1024] = "";
  for (int i = 0; i < 100; i++)
    snprintf(many + strlen(many), sizeof many - strlen(many), "my.%d,", i);
  assert_no_loop(&(gyre_options){sizeof(gyre_options), NULL, many}, -E2BIG, "settings");
}

static void layer_settings_over_the_environment(void) {
  setenv("GYRE_OPTIONS", "my.a=1,my.b=2", 1);
  use_loop_with((gyre_options){.settings = "my.b=3"});
  assert_int_equal(gyre_loop_setting(loop, "my.a", 0), 1);
  assert_int_equal(gyre_loop_setting(loop, "my.b", 0), 3);
  setenv("GYRE_OPTIONS", "nonsense", 1);
  assert_no_loop(NULL, -EINVAL, "GYRE_OPTIONS: unknown setting \"nonsense\"");
}

TEST(settings_go_on_top_of_the_environment) {
  run_in_child(layer_settings_over_the_environment);
}

TEST(counters_count_turns_and_events_and_fit_any_struct) {
  int fds[2];
  struct probe probe = {0};
  make_socket_pair(fds);
  start_probe(&probe, fds[0], GYRE_OUT);
  turns(3);
  discard_both(fds);
  struct {
    gyre_counters known;
    uint64_t newer;
  } wide;
  memset(&wide, 0xff, sizeof wide);
  gyre_loop_counters(loop, &wide.known, sizeof wide.known.turns);
  assert_int_equal(wide.known.turns, 3);
  assert_int_equal(wide.known.events, UINT64_MAX);
  gyre_loop_counters(loop, &wide.known, sizeof wide);
  assert_int_equal(wide.known.events, 3);
  assert_int_equal(wide.known.events_waiting, 3);
  assert_int_equal(wide.newer, 0);
}

static void wait_until_idle_time_grows(gyre_job *job) {
  while (gyre_idle_ns(job->loop) < 10 * MS)
    sleep_ms(1);
}

static void note_job(gyre_loop *unused UNUSED, gyre_job *job UNUSED, int status) {
  note("%d", status);
}

TEST(idle_time_is_time_asleep_and_other_threads_see_it_grow) {
  gyre_job job = {0};
  const uint64_t start_ns = clock_ns();
  gyre_measure_idle(loop);
  sleep_ms(10);
  turns(1);
  assert_int_equal(gyre_idle_ns(loop), 0);
  assert_ok(gyre_job_submit(loop, &job, 0, wait_until_idle_time_grows, note_job));
  run();
  assert_notes("0");
  assert_in_range(counters().idle_ns, 10 * MS, clock_ns() - start_ns - 10 * MS);
  gyre_pool_shutdown();
}

static long allocations, failing_allocation, live_blocks;

static void *resize(void *memory, size_t size) {
  if (++allocations == failing_allocation)
    return NULL;
  live_blocks += !memory;
  return realloc(memory, size);
}

static void release(void *memory) {
  live_blocks--;
  free(memory);
}

/* Each step succeeds, or fails with ENOMEM. */
static void exchange_a_byte(const int fds[2]) {
  struct call calls[2] = {0};
  char bytes[2] = "x";
  const struct iovec piece = {bytes, 1};
  int error = gyre_send(loop, &calls[0].op, fds[1], &piece, 1, record);
  ssize_t result = error ? error : result_of(&calls[0]);
  if (result == 1) {
    error = gyre_recv(loop, &calls[1].op, fds[0], &bytes[1], 1, 0, record);
    result = error ? error : result_of(&calls[1]);
  }
  assert_true(result == -ENOMEM || (result == 1 && bytes[1] == 'x'));
}

static void watch_once(int fd) {
  gyre_watch_set *set = gyre_watch_create(loop, NULL, NULL);
  struct epoll_event event = {EPOLLOUT};
  if (set && gyre_watch_ctl(set, EPOLL_CTL_ADD, fd, &event) == 0)
    assert_int_equal(gyre_watch_wait(set, &event, 1, -1), 1);
  else
    assert_int_equal(errno, ENOMEM);
  if (set)
    assert_ok(gyre_watch_destroy(set));
}

static void fail_each_allocation(void) {
  int fds[2];
  make_socket_pair(fds);
  assert_ok(gyre_loop_destroy(loop));
  fds[0] = dup2(fds[0], 100);
  const int fds_before = count_open_fds();
  gyre_set_allocator(resize, release);
  do {
    allocations = 0;
    failing_allocation++;
    int error = gyre_loop_create(NULL, &loop);
    if (error == 0) {
      exchange_a_byte(fds);
      watch_once(fds[0]);
      run_for_ms(1);
      assert_ok(gyre_loop_destroy(loop));
    } else {
      assert_int_equal(error, -ENOMEM);
    }
    assert_int_equal(live_blocks, 0);
    assert_int_equal(count_open_fds(), fds_before);
  } while (allocations >= failing_allocation);
  assert_true(failing_allocation > 5);
}

TEST(any_allocation_may_fail) {
  run_in_child(fail_each_allocation);
}

static void exchange_without_allocating(void) {
  int fds[2];
  make_socket_pair(fds);
  gyre_set_allocator(resize, release);
  for (int round = 0; round < 200; round++) {
    if (round == 100)
      allocations = 0;
    exchange_a_byte(fds);
  }
  assert_int_equal(allocations, 0);
}

TEST(the_steady_state_allocates_nothing) {
  run_in_child(exchange_without_allocating);
}
