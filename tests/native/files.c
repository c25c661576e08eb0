/* File operations and their cancellation. */
#include "files.h"
#include "calls.h"

#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <termios.h>

enum { WORKERS = 4 };

static struct call call;
static struct gate gates[WORKERS];
static _Alignas(BLOCK_BYTES) char blocks[200][BLOCK_BYTES];
static struct statx about;

static void block_workers(int count, unsigned flags) {
  for (int i = 0; i < count; i++) {
    gates[i] = (struct gate){0};
    submit_gate(&gates[i], flags);
    await_flag(&gates[i].entered);
  }
}

static void release_workers(void) {
  for (int i = 0; i < WORKERS; i++)
    gates[i].open = true;
  run();
}

static void make_a_file_and_read_it(void) {
  assert_ok(mkdir("dir", 0700));
  int dir = (int)DO(openat, AT_FDCWD, "dir", O_DIRECTORY, 0);
  int fd = (int)DO(openat, dir, "file", O_RDWR | O_CREAT, 0600);
  assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
  assert_int_equal(DO(write, fd, "abcd", 4, -1), 4);
  assert_int_equal(DO(write, fd, "X", 1, 1), 1);
  assert_int_equal(DO(write, fd, "ef", 2, -1), 2);
  assert_ok(DO(fsync, fd, true));
  assert_ok(DO(fsync, fd, false));
  assert_ok(DO(statx, fd, "", AT_EMPTY_PATH, STATX_SIZE, &about));
  assert_int_equal(about.stx_size, 6);
  assert_ok(DO(close, fd));
  assert_ok(DO(statx, dir, "file", 0, STATX_MODE, &about));
  assert_int_equal(about.stx_mode, S_IFREG | 0600);

  char text[9] = "";
  fd = (int)DO(openat, dir, "file", O_RDONLY, 0);
  assert_int_equal(DO(read, fd, text, 2, -1), 2);
  assert_int_equal(DO(read, fd, text + 2, 2, 1), 2);
  assert_int_equal(DO(read, fd, text + 4, 5, -1), 4);
  assert_string_equal(text, "aXXccdef");
  assert_ok(DO(read, fd, text, 1, -1));
  assert_ok(DO(read, fd, text, 0, 0));
  assert_ok(DO(close, fd));
  assert_ok(DO(close, dir));
}

TEST(a_file_is_made_and_read) {
  make_a_file_and_read_it();
}

TEST(the_caches_can_be_left_alone) {
  use_loop_with((gyre_options){.settings = "cached_files=0"});
  make_a_file_and_read_it();
  assert_int_equal(gyre_try_openat(loop, AT_FDCWD, "dir/file", O_RDONLY), -EAGAIN);
  assert_int_equal(gyre_try_statx(loop, AT_FDCWD, "dir", 0, STATX_TYPE, &about), -EAGAIN);
}

TEST(errors_are_those_of_the_syscalls) {
  const int fds[2] = {open_file(".", O_RDONLY), open_file("file", O_WRONLY | O_CREAT)};
  assert_int_equal(DO(openat, AT_FDCWD, "missing", O_RDONLY, 0), -ENOENT);
  assert_int_equal(DO(openat, fds[1], "x", O_RDONLY, 0), -ENOTDIR);
  assert_int_equal(DO(statx, AT_FDCWD, "file/x", 0, STATX_TYPE, &about), -ENOTDIR);
  assert_int_equal(DO(statx, AT_FDCWD, "", 0, STATX_TYPE, &about), -ENOENT);
  assert_int_equal(DO(read, fds[0], blocks, 1, 0), -EISDIR);
  assert_int_equal(DO(read, fds[1], blocks, 1, -1), -EBADF);
  assert_int_equal(DO(write, fds[0], blocks, 1, 0), -EBADF);
  assert_int_equal(DO(read, fds[1], blocks, 1, -2), -EINVAL);
  assert_int_equal(DO(openat, AT_FDCWD, NULL, O_RDONLY, 0), -EINVAL);
  discard_both(fds);
  assert_int_equal(DO(fsync, fds[0], false), -EBADF);
  assert_int_equal(DO(close, fds[0]), -EBADF);
  assert_int_equal(DO(close, -1), -EBADF);
}

TEST(cold_partly_cached_and_large_reads_are_whole) {
  for (int cached = 0; cached < 4; cached++) {
    write_blocks("file", 200);
    int fd = open_file("file", O_RDONLY);
    evict(fd, cached * 16 * BLOCK_BYTES);
    assert_int_equal(DO(read, fd, blocks, 100 * BLOCK_BYTES, cached % 2 - 1), 100 * BLOCK_BYTES);
    assert_int_equal(block_index(blocks[99]), 99);
    assert_int_equal(lseek(fd, 0, SEEK_CUR), cached % 2 ? 0 : 100 * BLOCK_BYTES);
    assert_int_equal(DO(read, fd, blocks, sizeof blocks, BLOCK_BYTES), 199 * BLOCK_BYTES);
    assert_int_equal(block_index(blocks[198]), 199);
    discard(fd);
  }
}

TEST(direct_transfers_run_side_by_side) {
  static struct call calls[32];
  int fd = open_direct("file", O_RDWR | O_CREAT);
  for (int i = 0; i < 32; i++)
    START(&calls[i], write, fd, memset(blocks[i], i + 1, BLOCK_BYTES), BLOCK_BYTES,
          i * BLOCK_BYTES);
  for (int i = 0; i < 32; i++)
    assert_int_equal(result_of(&calls[i]), BLOCK_BYTES);
  for (int i = 0; i < 32; i++)
    START(&calls[i], read, fd, blocks[i], BLOCK_BYTES, (31 - i) * BLOCK_BYTES);
  for (int i = 0; i < 32; i++) {
    assert_int_equal(result_of(&calls[i]), BLOCK_BYTES);
    assert_int_equal(block_index(blocks[i]), 31 - i);
  }
  discard(fd);
}

TEST(a_cancelled_operation_has_done_nothing) {
  block_workers(WORKERS, 0);
  for (int started = 0; started <= 1; started++) {
    START(&call, openat, AT_FDCWD, "file", O_WRONLY | O_CREAT, 0600);
    turns(started * 3);
    assert_ok(gyre_cancel(loop, &call.op));
    assert_int_equal(result_of(&call), -ECANCELED);
  }
  release_workers();
  assert_int_equal(access("file", F_OK), -1);
}

TEST(a_close_cannot_be_cancelled) {
  int fd = open_file("file", O_WRONLY | O_CREAT);
  block_workers(WORKERS, 0);
  START(&call, close, fd);
  assert_ok(gyre_cancel(loop, &call.op));
  release_workers();
  assert_ok(result_of(&call));
  assert_int_equal(fcntl(fd, F_GETFD), -1);
}

static void assert_waiting_read_can_be_ended(const int fds[2]) {
  START(&call, read, fds[0], blocks, 8, -1);
  assert_sleeps();
  assert_ok(gyre_cancel(loop, &call.op));
  assert_int_equal(result_of(&call), -ECANCELED);
  START(&call, read, fds[0], blocks, 8, -1);
  turns(3);
  assert_ok(gyre_release_fd(loop, fds[0]));
  assert_int_equal(result_of(&call), -ECANCELED);
  assert_int_equal(DO(write, fds[1], "abc", 3, -1), 3);
  assert_int_equal(DO(read, fds[0], blocks, 8, -1), 3);
  assert_ok(DO(close, fds[0]));
  assert_ok(DO(close, fds[1]));
}

TEST(a_read_that_waits_on_a_pipe_terminal_or_socket_can_be_ended) {
  int fds[2];
  assert_ok(pipe(fds));
  assert_waiting_read_can_be_ended(fds);
  make_terminal(fds);
  assert_waiting_read_can_be_ended(fds);
  assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
  assert_waiting_read_can_be_ended(fds);
}

TEST(a_read_that_would_time_out_does) {
  skip_under_qemu("QEMU does not pass on the socket option");
  int fds[2];
  make_terminal(fds);
  struct termios mode;
  assert_ok(tcgetattr(fds[0], &mode));
  mode.c_cc[VMIN] = mode.c_cc[VTIME] = 0;
  assert_ok(tcsetattr(fds[0], TCSANOW, &mode));
  assert_ok(DO(read, fds[0], blocks, 1, -1));
  discard_both(fds);
  assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
  const struct timeval limit = {.tv_usec = 1000};
  assert_ok(setsockopt(fds[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit));
  assert_int_equal(DO(read, fds[0], blocks, 1, -1), -EAGAIN);
  discard_both(fds);
}

/* A read of a terminal that gathers input is one that only the blocking call can make. */
TEST(close_waits_for_the_thread_that_uses_the_fd) {
  int fds[2];
  make_terminal(fds);
  struct termios mode;
  assert_ok(tcgetattr(fds[0], &mode));
  mode.c_cc[VMIN] = 2;
  mode.c_cc[VTIME] = UINT8_MAX;
  assert_ok(tcsetattr(fds[0], TCSANOW, &mode));
  struct call reading = {0};
  START(&reading, read, fds[0], blocks, 2, -1);
  assert_int_equal(write(fds[1], "a", 1), 1);
  while (counters().file_ops_pooled == 0)
    run_for_ms(1);
  assert_int_equal(gyre_release_fd(loop, fds[0]), -EBUSY);
  START(&call, close, fds[0]);
  assert_int_equal(gyre_fsync(loop, &(gyre_op){0}, fds[0], false, record), -EBADF);
  turns(3);
  assert_int_equal(call.callbacks, 0);
  assert_int_equal(write(fds[1], "b", 1), 1);
  assert_ok(result_of(&call));
  assert_int_equal(result_of(&reading), 2);
  close(fds[1]);
}

TEST(brief_jobs_leave_room_unless_one_worker_takes_them_in_turn) {
  block_workers(WORKERS, GYRE_JOB_BRIEF);
  bool had_room = gyre_pool_has_room();
  release_workers();
  assert_true(had_room);
  block_workers(WORKERS - 1, 0);
  assert_true(gyre_pool_has_room());
  gates[WORKERS - 1] = (struct gate){0};
  submit_gate(&gates[WORKERS - 1], GYRE_JOB_BRIEF);
  had_room = gyre_pool_has_room();
  release_workers();
  assert_false(had_room);
}

TEST(a_worker_that_has_finished_keeps_no_fd_busy) {
  int fd = open_file("file", O_WRONLY | O_CREAT);
  block_workers(WORKERS, 0);
  START(&call, write, fd, "x", 1, -1);
  turns(2);
  for (int i = 0; i < WORKERS; i++)
    gates[i].open = true;
  gyre_pool_shutdown();
  discard(fd);
  run();
  assert_int_equal(result_of(&call), 1);
}

TEST(each_byte_ends_only_one_of_the_waiting_reads) {
  struct call reads[WORKERS + 1] = {0};
  int fds[2];
  assert_ok(pipe(fds));
  for (size_t i = 0; i < COUNT_OF(reads); i++)
    START(&reads[i], read, fds[0], blocks[i], 1, -1);
  turns(2);
  assert_ok(gyre_cancel(loop, &reads[1].op));
  assert_int_equal(write(fds[1], "ab", 2), 2);
  assert_int_equal(result_of(&reads[0]), 1);
  assert_int_equal(result_of(&reads[2]), 1);
  assert_int_equal(blocks[0][0], 'a');
  assert_int_equal(blocks[2][0], 'b');
  assert_sleeps();
  discard_both(fds);
  run();
  for (size_t i = 1; i < COUNT_OF(reads); i++)
    assert_int_equal(reads[i].result, i == 2 ? 1 : -ECANCELED);
}

static void assert_writes_keep_their_order(const int fds[2]) {
  enum { WRITES = 100 };
  static struct call writes[WRITES];
  for (int round = 0; round < 20; round++) {
    for (int i = 0; i < WRITES; i++) {
      blocks[0][i] = (char)i;
      START(&writes[i], write, fds[1], &blocks[0][i], 1, -1);
    }
    for (int i = 0; i < WRITES; i++)
      assert_int_equal(result_of(&writes[i]), 1);
    assert_int_equal(read(fds[0], blocks[1], WRITES), WRITES);
    assert_memory_equal(blocks[1], blocks[0], WRITES);
  }
  discard_both(fds);
}

TEST(writes_to_a_socket_or_a_pipe_keep_their_order) {
  int fds[2];
  make_socket_pair(fds);
  assert_writes_keep_their_order(fds);
  assert_ok(pipe(fds));
  assert_writes_keep_their_order(fds);
}

TEST(a_read_that_waits_on_an_eventfd_or_the_like_can_be_ended) {
  skip_under_qemu("QEMU has no preadv2");
  const int fds[] = {eventfd(0, 0), inotify_init()};
  assert_true(inotify_add_watch(fds[1], ".", IN_CREATE) >= 0);
  for (int i = 0; i < 2; i++) {
    assert_int_equal(DO(read, fds[0], blocks, 1, -1), -EINVAL);
    START(&call, read, fds[i], blocks, BLOCK_BYTES, -1);
    assert_sleeps();
    assert_ok(gyre_release_fd(loop, fds[i]));
    assert_int_equal(result_of(&call), -ECANCELED);
    START(&call, read, fds[i], blocks, BLOCK_BYTES, -1);
    turns(2);
    assert_ok(i == 0 ? eventfd_write(fds[0], 1) : mkdir("folder", 0700));
    assert_true(result_of(&call) >= 8);
  }
  discard_both(fds);
}

TEST(an_absolute_path_needs_no_directory) {
  assert_ok(DO(statx, -1, "/", 0, STATX_TYPE, &about));
  assert_ok(DO(close, (int)DO(openat, -1, "/", O_RDONLY, 0)));
  assert_int_equal(DO(statx, -1, ".", 0, STATX_TYPE, &about), -EBADF);
  assert_int_equal(DO(openat, -1, ".", O_RDONLY, 0), -EBADF);
}
