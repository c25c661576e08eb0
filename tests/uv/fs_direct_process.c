/* Requests that go to the disk, across an exit, a fork, a change of thread and resource limits. */
#include "disk_calls.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>

static void *exit_now(void *unused) {
  (void)unused;
  exit(0);
}

static void on_thread(void *(*body)(void *)) {
  pthread_t thread;
  assert_ok(pthread_create(&thread, NULL, body, NULL));
  assert_ok(pthread_join(thread, NULL));
}

static void write_and_exit(void) {
  start_writes();
  exit(0);
}

static void write_and_exit_elsewhere(void) {
  start_writes();
  on_thread(exit_now);
}

static struct {
  void (*body)(void);
  size_t place;
  int flags;
} exiting;

static void exit_in_child(void) {
  use_new_loop();
  create(exiting.flags);
  places[exiting.place](exiting.body);
}

static void assert_exit_writes_once(void (*body)(void), int flags) {
  EACH_PLACE(place) {
    exiting.body = body;
    exiting.place = place;
    exiting.flags = flags;
    run_in_child(exit_in_child);
    assert_int_equal(stat_of("file").st_size, DEPTH * BLOCK_BYTES);
    if (!(flags & O_APPEND))
      assert_int_equal(count_written(), DEPTH);
  }
}

TEST(exit_finishes_writes) {
  assert_exit_writes_once(write_and_exit, 0);
  assert_exit_writes_once(write_and_exit, O_APPEND);
}

TEST(exit_from_another_thread_finishes_writes) {
  assert_exit_writes_once(write_and_exit_elsewhere, 0);
  assert_exit_writes_once(write_and_exit_elsewhere, O_APPEND);
}

static uv_sem_t entered;

static void *run_elsewhere(void *unused) {
  uv_sem_post(&entered);
  uv_run(loop, UV_RUN_DEFAULT);
  return unused;
}

static void exit_while_the_loop_moves(void) {
  pthread_t thread;
  use_new_loop();
  create(0);
  start_write(0);
  assert_ok(uv_sem_init(&entered, 0));
  assert_ok(pthread_create(&thread, NULL, run_elsewhere, NULL));
  assert_ok(pthread_detach(thread));
  uv_sem_wait(&entered);
  sleep_ms(1);
  exit(0);
}

TEST(exit_finishes_a_write_while_another_thread_takes_the_loop) {
  run_in_child(exit_while_the_loop_moves);
  assert_int_equal(count_written(), 1);
}

static void use_inherited_loop(void) {
  static struct call own;
  const uv_buf_t piece = {blocks[0], BLOCK_BYTES};
  assert_ok(uv_loop_fork(loop));
  int fd = open_file("child", O_RDWR | O_CREAT);
  assert_int_equal(dup2(fd, file), file);
  for (int i = 0; i < 3; i++) {
    assert_ok(uv_fs_write(loop, begin(&own), file, &piece, 1, 0, record));
    assert_int_equal(result_of(&own), BLOCK_BYTES);
    assert_ok(uv_fs_fsync(loop, begin(&own), file, record));
    assert_ok(result_of(&own));
  }
  assert_int_equal(stat_of("child").st_size, BLOCK_BYTES);
}

static void close_inherited_loop(void) {
  assert_int_equal(uv_loop_close(loop), UV_EBUSY);
}

TEST(a_forked_child_leaves_the_requests_to_its_parent) {
  create(0);
  start_writes();
  assert_ok(uv_fs_fsync(loop, begin(next_call), file, record));
  run_in_child(close_inherited_loop);
  run();
  assert_transfers();
  assert_ok(result_of(next_call));
  assert_int_equal(count_written(), DEPTH);
  close(file);
}

/* libuv's child can inherit a lock that a worker holds, so the workers get time to finish. */
TEST(a_forked_child_can_use_a_loop_that_awaits_callbacks) {
  since_libuv(52);
  create(0);
  write_and_await_the_file();
  sleep_ms(100);
  run_in_child(use_inherited_loop);
  assert_int_equal(result_of(&calls[0]), BLOCK_BYTES);
  close(file);
}

static void *run_and_start_reads(void *unused) {
  run();
  assert_transfers();
  start_reads();
  return unused;
}

TEST(hazard_08_requests_survive_changes_of_thread) {
  create(0);
  start_writes();
  on_thread(run_and_start_reads);
  run();
  assert_transfers();
  assert_int_equal(count_written(), DEPTH);
  close(file);
}

TEST(an_embedder_hears_of_every_request) {
  create(0);
  int set = epoll_create1(EPOLL_CLOEXEC);
  struct epoll_event event = {.events = EPOLLIN};
  assert_ok(epoll_ctl(set, EPOLL_CTL_ADD, uv_backend_fd(loop), &event));
  for (int round = 0; round < 2; round++) {
    start_writes();
    assert_ok(uv_fs_fsync(loop, begin(next_call), file, record));
    while (uv_run(loop, UV_RUN_NOWAIT))
      assert_int_equal(TEMP_FAILURE_RETRY(epoll_wait(set, &event, 1, 20000)), 1);
    assert_transfers();
  }
  close_both((int[]){set, file});
}

TEST(a_loop_with_a_request_does_not_close) {
  create(0);
  start_write(0);
  assert_int_equal(uv_loop_close(loop), UV_EBUSY);
  assert_int_equal(result_of(&calls[0]), BLOCK_BYTES);
  close(file);
}

static void write_without_new_threads(void) {
  enum { NOBODY = 65534 };
  use_new_loop();
  file = open_direct("file", O_RDWR | O_CREAT);
  block_workers(WORKERS);
  release_workers(WORKERS);
  assert_ok(uv_fs_access(loop, begin(next_call), ".", F_OK, record));
  run();
  assert_true(getuid() != 0 || setuid(NOBODY) == 0); /* the limit does not bind root */
  assert_ok(setrlimit(RLIMIT_NPROC, &(struct rlimit){0, 0}));
  EACH_PLACE(place) {
    places[place](start_writes);
    assert_transfers();
  }
}

TEST(hazard_27_writes_succeed_after_setuid_at_the_thread_limit) {
  run_in_child(write_without_new_threads);
  assert_int_equal(count_written(), DEPTH);
}

TEST(metrics_count_the_events_of_requests) {
  since_libuv(45);
  uv_metrics_t before, after;
  create(0);
  assert_ok(uv_metrics_info(loop, &before));
  start_write(0);
  run();
  assert_ok(uv_metrics_info(loop, &after));
  assert_true(after.loop_count > before.loop_count);
  assert_int_equal(after.events - before.events, 1);
  close(file);
}
