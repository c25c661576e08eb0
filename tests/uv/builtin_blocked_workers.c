/* Calls that wait for another process do not stop the pool, as they do libuv's. */
#include "files.h"
#include "libuv.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

enum { BLOCKED = 6, POOL_SIZE = 4 };

static uv_sem_t gate;
static uv_fs_t blocked[BLOCKED], scan;
static bool has_passed;

__attribute__((constructor)) static void prepare(void) {
  setenv("GYRE_OPTIONS", "grow_pool=1", 1);
}

int getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                struct addrinfo **found) {
  (void)service, (void)hints, (void)found;
  if (strcmp(host, "stuck") == 0)
    uv_sem_wait(&gate);
  return EAI_NONAME;
}

static void pass(uv_fs_t *request) {
  uv_fs_req_cleanup(request);
  has_passed = true;
}

static void start_a_listing(void) {
  has_passed = false;
  assert_ok(uv_fs_scandir(loop, &scan, ".", 0, pass));
}

static void await_passing(void) {
  while (!has_passed)
    uv_run(loop, UV_RUN_ONCE);
}

static void close_result(uv_fs_t *request) {
  assert_ok(close((int)request->result));
  uv_fs_req_cleanup(request);
}

static void open_fifos_and_list(void) {
  assert_ok(mkfifo("fifo", 0600));
  for (int i = 0; i < BLOCKED; i++)
    assert_ok(uv_fs_open(loop, &blocked[i], "fifo", O_RDONLY, 0, close_result));
  start_a_listing();
}

static void release_fifos(void) {
  int fd = open_file("fifo", O_RDWR);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_ok(close(fd));
  assert_ok(unlink("fifo"));
}

static void wait_behind_fifos(void) {
  assert_ok(setenv("UV_THREADPOOL_SIZE", "4", 1));
  assert_ok(uv_loop_fork(loop));
  open_fifos_and_list();
  sleep_ms(200);
  assert_ok(uv_cancel((uv_req_t *)&scan));
  release_fifos();
}

/* This one comes first, before anything has read the variable. */
TEST(a_size_that_was_asked_for_is_kept) {
  run_in_child(wait_behind_fifos);
}

static void pass_fifos(void) {
  open_fifos_and_list();
  await_passing();
  release_fifos();
}

static void pass_fifos_in_child(void) {
  assert_ok(uv_loop_fork(loop));
  pass_fifos();
}

TEST(opens_of_a_fifo_stop_no_file_work_even_after_a_fork) {
  pass_fifos();
  run_in_child(pass_fifos_in_child);
}

TEST(reads_of_a_pipe_stop_no_file_work) {
  char bytes[BLOCKED] = "";
  int fds[2];
  assert_ok(pipe(fds));
  for (int i = 0; i < BLOCKED; i++)
    assert_ok(
        uv_fs_read(loop, &blocked[i], fds[0], &(uv_buf_t){&bytes[i], 1}, 1, -1, uv_fs_req_cleanup));
  start_a_listing();
  await_passing();
  assert_int_equal(write(fds[1], "aaaaaa", BLOCKED), BLOCKED);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_memory_equal(bytes, "aaaaaa", BLOCKED);
  close_both(fds);
}

static void end_lookup(uv_getaddrinfo_t *request, int status, struct addrinfo *found) {
  (void)request, (void)found;
  assert_int_equal(status, UV_EAI_NONAME);
  has_passed = true;
}

TEST(a_quick_lookup_passes_stuck_ones) {
  uv_getaddrinfo_t lookups[BLOCKED + 1];
  assert_ok(uv_sem_init(&gate, 0));
  has_passed = false;
  for (int i = 0; i <= BLOCKED; i++)
    assert_ok(
        uv_getaddrinfo(loop, &lookups[i], end_lookup, i < BLOCKED ? "stuck" : "quick", NULL, NULL));
  await_passing();
  for (int i = 0; i < BLOCKED; i++)
    uv_sem_post(&gate);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  uv_sem_destroy(&gate);
}

static void wait_at_gate(uv_work_t *work) {
  cpu_set_t own, main_thread;
  (void)work;
  assert_ok(sched_getaffinity(0, sizeof own, &own));
  assert_ok(sched_getaffinity(getpid(), sizeof main_thread, &main_thread));
  assert_true(CPU_EQUAL(&own, &main_thread));
  uv_sem_wait(&gate);
}

TEST(queued_work_keeps_the_limit_and_every_cpu_in_a_pool_that_has_grown) {
  uv_work_t works[POOL_SIZE + 1];
  assert_ok(uv_sem_init(&gate, 0));
  pass_fifos();
  for (int i = 0; i <= POOL_SIZE; i++)
    assert_ok(uv_queue_work(loop, &works[i], wait_at_gate, NULL));
  sleep_ms(200);
  assert_ok(uv_cancel((uv_req_t *)&works[POOL_SIZE]));
  for (int i = 0; i < POOL_SIZE; i++)
    uv_sem_post(&gate);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  uv_sem_destroy(&gate);
}
