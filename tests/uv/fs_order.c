/* A request that the kernel's caches could answer still takes its turn in the pool. */
#include "files.h"
#include "libuv.h"

#include <stdlib.h>

static uv_sem_t entered, released;
static uv_work_t blocker;
static uv_fs_t requests[8];
static char text[4];
static const uv_buf_t piece = {text, 3};

__attribute__((constructor)) static void prepare(void) {
  setenv("UV_THREADPOOL_SIZE", "1", 1);
  uv_sem_init(&entered, 0);
  uv_sem_init(&released, 0);
}

static void block(uv_work_t *work) {
  (void)work;
  uv_sem_post(&entered);
  uv_sem_wait(&released);
}

static void block_worker(void) {
  assert_ok(uv_queue_work(loop, &blocker, block, NULL));
  uv_sem_wait(&entered);
}

static void release_worker(void) {
  uv_sem_post(&released);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
}

static int finished;

static void note_result(uv_fs_t *request) {
  note("%td:%s", request - requests,
       request->result < 0 ? uv_err_name((int)request->result) : "ok");
  uv_fs_req_cleanup(request);
  finished++;
}

static void await_requests(int count) {
  for (finished = 0; finished < count;)
    uv_run(loop, UV_RUN_ONCE);
}

/* This one comes first, before anything else has used the pool. */
TEST(the_first_request_starts_the_pool) {
  nlink_t threads = stat_of("/proc/self/task").st_nlink;
  assert_ok(uv_fs_stat(loop, &requests[0], ".", note_result));
  assert_true(stat_of("/proc/self/task").st_nlink > threads);
  await_requests(1);
  assert_notes("0:ok");
}

TEST(requests_behind_a_busy_worker_can_be_cancelled) {
  write_file("file", "abc", 3);
  int fd = open_file("file", O_RDONLY);
  block_worker();
  assert_ok(uv_fs_stat(loop, &requests[0], "file", note_result));
  assert_ok(uv_fs_open(loop, &requests[1], "file", O_RDONLY, 0, note_result));
  assert_ok(uv_fs_read(loop, &requests[2], fd, &piece, 1, -1, note_result));
  assert_ok(uv_fs_close(loop, &requests[3], fd, note_result));
  for (int i = 0; i < 4; i++)
    assert_ok(uv_cancel((uv_req_t *)&requests[i]));
  release_worker();
  assert_notes("0:ECANCELED 1:ECANCELED 2:ECANCELED 3:ECANCELED");
  assert_ok(lseek(fd, 0, SEEK_CUR));
  assert_ok(close(fd));
}

TEST(a_pool_of_one_keeps_the_order_of_requests) {
  for (int i = 0; i < 200; i++) {
    write_file("file", "abc", 3);
    assert_ok(uv_fs_stat(loop, &requests[0], "/proc/version", note_result));
    if (i % 4 == 0) /* long enough for the worker to finish, unknown to the loop */
      sleep_ms(1);
    assert_ok(uv_fs_stat(loop, &requests[1], "file", note_result));
    assert_ok(uv_fs_unlink(loop, &requests[2], "file", note_result));
    assert_ok(uv_fs_access(loop, &requests[3], "file", F_OK, note_result));
    await_requests(4);
    assert_notes("0:ok 1:ok 2:ok 3:ENOENT");
  }
}

static uv_async_t async;
static int wake_ups;

static void count_wake_up(uv_async_t *handle) {
  (void)handle;
  wake_ups++;
}

static void send_wake_up(uv_fs_t *request) {
  uv_fs_req_cleanup(request);
  assert_ok(uv_async_send(&async));
  finished++;
}

/* Often enough for the later requests to need no worker. */
TEST(a_wake_up_from_a_callback_comes_in_the_same_turn) {
  assert_ok(uv_async_init(loop, &async, count_wake_up));
  for (int i = 1; i <= 50; i++) {
    assert_ok(uv_fs_stat(loop, &requests[0], ".", send_wake_up));
    await_requests(1);
    assert_int_equal(wake_ups, i);
  }
}

TEST(a_finished_request_cannot_be_cancelled) {
  assert_ok(uv_fs_stat(loop, &requests[0], ".", note_result));
  await_requests(1);
  assert_int_equal(uv_cancel((uv_req_t *)&requests[0]), UV_EBUSY);
  assert_notes("0:ok");
}

TEST(the_arguments_need_not_outlive_the_call) {
  char from[] = "a", to[] = "b";
  write_file(from, "", 0);
  int fd = open_file(from, O_WRONLY);
  uv_buf_t pieces[] = {uv_buf_init(text, 3)};
  strcpy(text, "abc");
  block_worker();
  assert_ok(uv_fs_rename(loop, &requests[0], from, to, uv_fs_req_cleanup));
  assert_ok(uv_fs_write(loop, &requests[1], fd, pieces, 1, 0, uv_fs_req_cleanup));
  from[0] = to[0] = 'x';
  pieces[0].len = 1;
  release_worker();
  assert_contents("b", "abc");
  close(fd);
}

static void assert_locked(void) {
  struct flock lock = {.l_type = F_WRLCK};
  assert_ok(fcntl(open_file("file", O_RDWR), F_GETLK, &lock));
  assert_int_equal(lock.l_type, F_WRLCK);
}

TEST(stat_drops_no_lock) {
  int fd = open_file("file", O_RDWR | O_CREAT);
  assert_ok(fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK}));
  assert_ok(uv_fs_stat(loop, &requests[0], "file", note_result));
  await_requests(1);
  assert_notes("0:ok");
  run_in_child(assert_locked);
  close(fd);
}
