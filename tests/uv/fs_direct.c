/* Requests that go to the disk: O_DIRECT transfers, uncached reads and fsync. */
#include "files.h"
#include "libuv.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/uio.h>

enum { DEPTH = 64, WORKERS = 4, NOBODY = 65534, WARM_READS = 32 };

static struct call {
  uv_fs_t request;
  ssize_t result;
  int callbacks;
} calls[DEPTH + 2];
static struct call *const next_call = &calls[DEPTH], *const last_call = &calls[DEPTH + 1];
static _Alignas(BLOCK_BYTES) char blocks[DEPTH][BLOCK_BYTES];
static int file, outstanding;

__attribute__((constructor)) static void prepare(void) {
  setenv("UV_THREADPOOL_SIZE", "4", 1);
}

static void record(uv_fs_t *request) {
  struct call *call = (struct call *)request;
  call->result = request->result;
  call->callbacks++;
  outstanding--;
  uv_fs_req_cleanup(request);
}

static uv_fs_t *begin(struct call *call) {
  call->callbacks = 0;
  outstanding++;
  return &call->request;
}

static void run(void) {
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
}

static ssize_t result_of(const struct call *call) {
  while (call->callbacks == 0)
    uv_run(loop, UV_RUN_ONCE);
  assert_int_equal(call->callbacks, 1);
  return call->result;
}

static void start_read(int index) {
  const uv_buf_t piece = {blocks[index], BLOCK_BYTES};
  memset(blocks[index], 0, BLOCK_BYTES);
  assert_ok(uv_fs_read(loop, begin(&calls[index]), file, &piece, 1, index * BLOCK_BYTES, record));
}

static void start_write_at(int index, int64_t offset) {
  const uv_buf_t piece = {blocks[index], BLOCK_BYTES};
  memset(blocks[index], index + 1, BLOCK_BYTES);
  assert_ok(uv_fs_write(loop, begin(&calls[index]), file, &piece, 1, offset, record));
}

static void start_write(int index) {
  start_write_at(index, index * BLOCK_BYTES);
}

static void start_reads(void) {
  for (int i = 0; i < DEPTH; i++)
    start_read(i);
}

static void start_writes(void) {
  for (int i = 0; i < DEPTH; i++)
    start_write(i);
}

static void assert_transfers(void) {
  for (int i = 0; i < DEPTH; i++) {
    assert_int_equal(result_of(&calls[i]), BLOCK_BYTES);
    assert_int_equal(block_index(blocks[i]), i);
  }
}

/* How many of the file's blocks hold what start_write puts there. */
static int count_written(void) {
  char block[BLOCK_BYTES];
  int fd = open_file("file", O_RDONLY), count = 0;
  for (int i = 0; read(fd, block, sizeof block) == BLOCK_BYTES; i++)
    count += block_index(block) == i;
  close(fd);
  return count;
}

/* A process's first request is a special case, so one has been made when this returns. */
static void create(int flags) {
  file = open_file("file", O_RDWR | O_CREAT | O_TRUNC);
  assert_true(fcntl(file, F_SETFL, O_DIRECT | flags) == 0 || errno == EINVAL);
  assert_ok(uv_fs_fsync(loop, begin(next_call), file, record));
  assert_ok(result_of(next_call));
}

/* A file that has been read often may take another route. */
static void warm_up(void) {
  for (int i = 0; i < WARM_READS; i++) {
    start_read(0);
    assert_int_equal(result_of(&calls[0]), BLOCK_BYTES);
  }
}

static void open_blocks(int flags) {
  write_blocks("file", DEPTH);
  file = open_file("file", O_RDWR);
  assert_true(fcntl(file, F_SETFL, O_NOATIME | flags) == 0 || errno == EINVAL);
  evict(file, 0);
}

static void (*in_timer)(void);

static void on_timer(uv_timer_t *timer) {
  uv_close((uv_handle_t *)timer, NULL);
  in_timer();
}

static void in_callback(void (*body)(void)) {
  static uv_timer_t timer;
  in_timer = body;
  assert_ok(uv_timer_init(loop, &timer));
  assert_ok(uv_timer_start(&timer, on_timer, 0, 0));
  run();
}

static void outside_callbacks(void (*body)(void)) {
  body();
  run();
}

static void (*const places[])(void (*)(void)) = {outside_callbacks, in_callback};
#define EACH_PLACE(place) for (size_t place = 0; (place) < COUNT_OF(places); (place)++)

static void use_new_loop(void) {
  static uv_loop_t memory;
  assert_ok(uv_loop_init(loop = &memory));
}

/* ---- Results ---- */

TEST(direct_and_uncached_reads_at_depth) {
  for (int flags = 0; flags <= O_DIRECT; flags += O_DIRECT) {
    open_blocks(flags);
    for (int round = 0; round < 4; round++) {
      evict(file, 0);
      places[round % 2](start_reads);
      assert_transfers();
      warm_up();
    }
    assert_ok(lseek(file, 0, SEEK_CUR));
    close(file);
  }
}

TEST(direct_writes_at_depth) {
  EACH_PLACE(place) {
    create(0);
    places[place](start_writes);
    assert_transfers();
    assert_int_equal(count_written(), DEPTH);
    assert_ok(lseek(file, 0, SEEK_CUR));
    close(file);
  }
}

static void assert_reads_as_syscall(int fd, size_t skew, size_t length, int64_t offset) {
  for (unsigned count = 1; count <= 2; count++) {
    char *ours = blocks[8], *theirs = blocks[16];
    memset(ours, 0xee, 16 * BLOCK_BYTES);
    const uv_buf_t pieces[] = {{ours + skew, length}, {ours + 4 * BLOCK_BYTES, BLOCK_BYTES}};
    const struct iovec iov[] = {{theirs + skew, length}, {theirs + 4 * BLOCK_BYTES, BLOCK_BYTES}};
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    assert_ok(uv_fs_read(loop, begin(next_call), fd, pieces, count, offset, record));
    ssize_t result = result_of(next_call), expected = preadv(fd, iov, (int)count, offset);
    assert_int_equal(result, expected < 0 ? -errno : expected);
    size_t total = result < 0 ? 0 : (size_t)result, first = total < length ? total : length;
    assert_memory_equal(pieces[0].base, iov[0].iov_base, first);
    assert_memory_equal(pieces[1].base, iov[1].iov_base, total - first);
  }
}

TEST(reads_at_the_end_over_holes_and_unaligned_match_the_syscall) {
  const int64_t hole = DEPTH * BLOCK_BYTES, tail = hole + 8 * BLOCK_BYTES;
  const int64_t offsets[] = {0,    1,        hole - BLOCK_BYTES, hole,     tail - BLOCK_BYTES,
                             tail, tail + 3, tail + BLOCK_BYTES, INT64_MAX};
  for (int round = 0; round < 4; round++) {
    open_blocks(round % 2 ? O_DIRECT : 0);
    int plain = open_file("file", O_WRONLY);
    assert_int_equal(pwrite(plain, "end", 3, tail), 3);
    evict(plain, 0);
    if (round >= 2)
      warm_up();
    for (size_t i = 0; i < COUNT_OF(offsets); i++) {
      assert_reads_as_syscall(file, 0, BLOCK_BYTES, offsets[i]);
      assert_reads_as_syscall(file, 0, 2 * BLOCK_BYTES, offsets[i]);
    }
    assert_reads_as_syscall(file, 1, BLOCK_BYTES, 0);
    assert_reads_as_syscall(file, 0, 100, 0);
    assert_reads_as_syscall(file, 0, 0, 0);
    close(plain);
    close(file);
  }
}

static ssize_t write_result(int fd, const uv_buf_t *pieces, unsigned count, int64_t offset) {
  assert_ok(uv_fs_write(loop, begin(next_call), fd, pieces, count, offset, record));
  return result_of(next_call);
}

static void assert_writes_as_syscall(int fd, size_t skew, size_t length, int64_t offset) {
  const uv_buf_t piece = {blocks[0] + skew, length};
  ssize_t result = write_result(fd, &piece, 1, offset);
  ssize_t expected = pwrite(fd, piece.base, length, offset);
  assert_int_equal(result, expected < 0 ? -errno : expected);
}

TEST(vectored_and_unaligned_writes) {
  uv_buf_t pieces[8];
  create(0);
  for (int i = 0; i < 8; i++)
    pieces[i] = uv_buf_init(memset(blocks[DEPTH - 1 - i], i + 1, BLOCK_BYTES), BLOCK_BYTES);
  assert_int_equal(write_result(file, pieces, 8, 0), 8 * BLOCK_BYTES);
  assert_int_equal(count_written(), 8);
  assert_writes_as_syscall(file, 1, BLOCK_BYTES, 0);
  assert_writes_as_syscall(file, 0, 100, 0);
  assert_writes_as_syscall(file, 0, BLOCK_BYTES, 1);
  close(file);
}

TEST(bad_fds_wrong_modes_and_pipes_match_the_syscall) {
  int ends[2];
  create(0);
  assert_ok(pipe2(ends, O_DIRECT | O_CLOEXEC));
  const int fds[] = {open_direct("file", O_RDONLY),
                     open_direct("file", O_WRONLY),
                     open_file("file", O_PATH),
                     open_file(".", O_RDONLY),
                     ends[0],
                     ends[1],
                     -1,
                     file};
  close(file);
  for (size_t i = 0; i < COUNT_OF(fds); i++) {
    assert_reads_as_syscall(fds[i], 0, BLOCK_BYTES, 0);
    assert_writes_as_syscall(fds[i], 0, BLOCK_BYTES, 0);
    assert_ok(uv_fs_fdatasync(loop, begin(next_call), fds[i], record));
    ssize_t result = result_of(next_call);
    assert_int_equal(result, fdatasync(fds[i]) ? -errno : 0);
    close(fds[i]);
  }
}

TEST(each_append_adds_one_block_whatever_its_offset) {
  EACH_PLACE(place) {
    create(O_APPEND);
    places[place](start_writes);
    assert_transfers();
    assert_int_equal(stat_of("file").st_size, DEPTH * BLOCK_BYTES);
    close(file);
  }
}

static atomic_int size_signals;

static void count_size_signal(int number) {
  size_signals += number == SIGXFSZ;
}

static void write_past_the_limit(void) {
  const uv_buf_t piece = {blocks[0], 2 * BLOCK_BYTES};
  use_new_loop();
  create(0);
  signal(SIGXFSZ, count_size_signal);
  assert_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){2 * BLOCK_BYTES, 2 * BLOCK_BYTES}));
  assert_int_equal(write_result(file, &piece, 1, 2 * BLOCK_BYTES), UV_EFBIG);
  assert_int_equal(size_signals, 1);
  assert_int_equal(write_result(file, &piece, 1, BLOCK_BYTES), BLOCK_BYTES);
  assert_int_equal(size_signals, 2);
}

TEST(the_size_limit_gives_a_short_count_an_error_and_a_signal) {
  run_in_child(write_past_the_limit);
}

TEST(hazard_25_a_reused_fd_number_is_a_new_file) {
  int ends[2];
  open_blocks(O_DIRECT);
  write_file("other", "abc", 3);
  assert_ok(pipe2(ends, O_CLOEXEC));
  const int first = dup(file), others[] = {open_file("other", O_RDWR), ends[0]};
  for (size_t i = 0; i < COUNT_OF(others); i++) {
    assert_int_equal(dup2(first, file), file);
    warm_up();
    assert_int_equal(dup2(others[i], file), file);
    assert_reads_as_syscall(file, 0, BLOCK_BYTES, 0);
    assert_writes_as_syscall(file, 0, 100, 1);
  }
  close_both(ends);
  close_both((int[]){first, others[0]});
  close(file);
}

static void start_syncs(void) {
  for (int i = 0; i < DEPTH; i++)
    assert_ok(uv_fs_fsync(loop, begin(&calls[i]), file, record));
}

static void wait_beside_requests(void) {
  void (*const starts[])(void) = {start_reads, start_writes, start_syncs};
  static size_t round;
  int set = epoll_create1(EPOLL_CLOEXEC);
  starts[round++ % COUNT_OF(starts)]();
  assert_ok(epoll_wait(set, &(struct epoll_event){0}, 1, 3));
  close(set);
}

static void wait_beside_each_kind(void) {
  use_new_loop();
  open_blocks(O_DIRECT);
  for (int round = 0; round < 18; round++)
    places[round % 2](wait_beside_requests);
}

/* In a child, which no loop of an earlier test can interrupt as it ends. */
TEST(hazard_11_requests_interrupt_no_blocking_call) {
  run_in_child(wait_beside_each_kind);
}

/* ---- Cancelling, and order ---- */

static uv_sem_t entered, released;
static uv_work_t blockers[WORKERS];

static void block(uv_work_t *work) {
  (void)work;
  uv_sem_post(&entered);
  uv_sem_wait(&released);
}

static void block_workers(int count) {
  assert_ok(uv_sem_init(&entered, 0));
  assert_ok(uv_sem_init(&released, 0));
  for (int i = 0; i < count; i++) {
    assert_ok(uv_queue_work(loop, &blockers[i], block, NULL));
    uv_sem_wait(&entered);
  }
}

static void release_workers(int count) {
  for (int i = 0; i < count; i++)
    uv_sem_post(&released);
}

static void cancel_behind_blockers(void) {
  block_workers(WORKERS);
  start_writes();
  assert_ok(uv_fs_fsync(loop, begin(next_call), file, record));
  for (int i = 0; i <= DEPTH; i++)
    assert_ok(uv_cancel((uv_req_t *)&calls[i].request));
  release_workers(WORKERS);
}

TEST(requests_behind_a_saturated_pool_can_be_cancelled) {
  create(0);
  EACH_PLACE(place) {
    places[place](cancel_behind_blockers);
    for (int i = 0; i <= DEPTH; i++)
      assert_int_equal(result_of(&calls[i]), UV_ECANCELED);
    assert_int_equal(stat_of("file").st_size, 0);
  }
  close(file);
}

static int cancel_results[DEPTH];

static void cancel_a_burst(void) {
  start_writes();
  for (int i = DEPTH - 1; i >= 0; i--)
    cancel_results[i] = uv_cancel((uv_req_t *)&calls[i].request);
}

TEST(a_write_is_either_cancelled_or_made) {
  EACH_PLACE(place) {
    int made = 0;
    create(0);
    places[place](cancel_a_burst);
    for (int i = 0; i < DEPTH; i++) {
      assert_true(cancel_results[i] == 0 || cancel_results[i] == UV_EBUSY);
      assert_int_equal(result_of(&calls[i]), cancel_results[i] ? BLOCK_BYTES : UV_ECANCELED);
      made += cancel_results[i] != 0;
    }
    assert_int_equal(count_written(), made);
    close(file);
  }
}

static void overwrite_with_one_free_worker(void) {
  block_workers(WORKERS - 1);
  start_write_at(0, BLOCK_BYTES);
  assert_ok(uv_fs_ftruncate(loop, begin(next_call), file, 0, record));
  for (int i = DEPTH - 1; i > 0; i--)
    start_write_at(i, 0);
  const uv_buf_t piece = {blocks[DEPTH - 1], BLOCK_BYTES};
  assert_ok(uv_fs_read(loop, begin(last_call), file, &piece, 1, 0, record));
}

TEST(one_free_worker_keeps_the_order_of_requests) {
  create(0);
  overwrite_with_one_free_worker();
  while (outstanding > 0)
    uv_run(loop, UV_RUN_ONCE);
  release_workers(WORKERS - 1);
  run();
  assert_int_equal(block_index(blocks[DEPTH - 1]), 1);
  assert_int_equal(stat_of("file").st_size, BLOCK_BYTES);
  close(file);
}

static void write_and_truncate(void) {
  start_writes();
  assert_ok(uv_fs_ftruncate(loop, begin(next_call), file, 0, record));
}

/* The other workers may each still hold an earlier request. */
TEST(a_truncate_follows_all_but_a_few_writes) {
  EACH_PLACE(place) {
    create(0);
    places[place](write_and_truncate);
    assert_ok(result_of(next_call));
    assert_in_range(count_written(), 0, WORKERS - 1);
    close(file);
  }
}

static void write_sync_and_close(void) {
  start_writes();
  assert_ok(uv_fs_fsync(loop, begin(next_call), file, record));
  assert_ok(uv_fs_close(loop, begin(last_call), file, record));
}

TEST(a_close_follows_all_but_a_few_writes) {
  EACH_PLACE(place) {
    int made = 0;
    create(0);
    places[place](write_sync_and_close);
    assert_ok(result_of(last_call));
    for (int i = 0; i < DEPTH; i++)
      made += result_of(&calls[i]) == BLOCK_BYTES;
    assert_in_range(made, DEPTH - (WORKERS - 1), DEPTH);
    assert_int_equal(count_written(), made);
  }
}

/* The kernel refuses to run a file that is open for writing before it looks inside. */
TEST(hazard_24_a_written_file_is_not_busy_after_its_callback) {
  for (int round = 0; round < 50; round++) {
    create(0);
    assert_ok(fchmod(file, 0700));
    start_write(0);
    assert_int_equal(result_of(&calls[0]), BLOCK_BYTES);
    close(file);
    assert_int_equal(execv("file", (char *[]){(char[]){"file"}, NULL}), -1);
    assert_int_equal(errno, ENOEXEC);
  }
}

static void write_and_await_the_file(void) {
  start_write(0);
  while (stat_of("file").st_size == 0)
    sleep_ms(1);
}

TEST(a_write_proceeds_while_the_loop_stands_still) {
  EACH_PLACE(place) {
    create(0);
    places[place](write_and_await_the_file);
    assert_int_equal(count_written(), 1);
    close(file);
  }
}

/* ---- Exit, fork, threads and limits ---- */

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

TEST(hazard_8_requests_survive_changes_of_thread) {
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
