/* What io_uring's file requests are known to get wrong, and a program must never see. */
#include "file_hazards.h"

#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>

enum { NOBODY = 65534, BLOCKS = 96, MIB = 1 << 20 };

static _Alignas(BLOCK_BYTES) char blocks[BLOCKS][BLOCK_BYTES];

static ssize_t open_now(const char *path, int flags) {
  begin_open(0, path, flags);
  return outcome(0);
}

static ssize_t stat_now(const char *path) {
  begin_stat(0, path);
  return outcome(0);
}

static ssize_t read_now(int fd, void *buffer, size_t length) {
  begin_read(0, fd, buffer, length, -1);
  return outcome(0);
}

static ssize_t write_now(int fd, const void *buffer, size_t length, int64_t offset) {
  begin_write(0, fd, buffer, length, offset);
  return outcome(0);
}

static void lose_rights(void) {
  adopt_loop_after_fork();
  assert_true(open_now("private/secret", O_RDWR) >= 0);
  assert_true(open_now("private/secret", O_RDONLY) >= 0);
  assert_ok(stat_now("private/secret"));
  if (setuid(NOBODY) != 0) /* an ordinary user has only this way to lose them */
    assert_ok(chmod("private", 0));
  assert_int_equal(open_now("private/secret", O_RDONLY), -EACCES);
  assert_int_equal(open_now("private/secret", O_RDWR), -EACCES);
  assert_int_equal(open_now("private/new", O_WRONLY | O_CREAT), -EACCES);
  assert_int_equal(stat_now("private/secret"), -EACCES);
  assert_ok(stat_now("private"));
}

TEST(hazard_19_a_request_after_setuid_has_the_new_rights) {
  assert_ok(chmod(".", 0755));
  assert_ok(mkdir("private", 0700));
  write_file("private/secret", "x", 1);
  run_in_child(lose_rights);
  assert_ok(chmod("private", 0700));
}

static void assert_each_block_once(void) {
  bool seen[BLOCKS] = {0};
  for (int i = 0; i < BLOCKS; i++) {
    int index = block_index(blocks[i]);
    assert_in_range(index, 0, BLOCKS - 1);
    assert_false(seen[index]);
    seen[index] = true;
  }
}

static void read_all_at_once(int fd, int blocks_each) {
  memset(blocks, 0, sizeof blocks);
  for (int i = 0; i < BLOCKS; i += blocks_each)
    begin_read(i, fd, blocks[i], blocks_each * BLOCK_BYTES, -1);
  for (int i = 0; i < BLOCKS; i += blocks_each)
    assert_int_equal(outcome(i), blocks_each * BLOCK_BYTES);
  assert_each_block_once();
  close(fd);
}

TEST(hazard_20_cold_reads_at_the_position_get_different_blocks) {
  write_blocks("file", BLOCKS);
  for (int cached = 0; cached < 8; cached++) {
    int fd = open_file("file", O_RDONLY);
    evict(fd, cached * BLOCK_BYTES);
    read_all_at_once(fd, cached % 2 ? 3 : 1);
    write_blocks("file", BLOCKS);
  }
  read_all_at_once(open_direct("file", O_RDONLY), 1);
}

TEST(hazard_20_direct_writes_at_the_position_all_arrive) {
  int fd = open_direct("file", O_WRONLY | O_CREAT);
  for (int i = 0; i < BLOCKS; i++)
    begin_write(i, fd, memset(blocks[i], i + 1, BLOCK_BYTES), BLOCK_BYTES, -1);
  for (int i = 0; i < BLOCKS; i++)
    assert_int_equal(outcome(i), BLOCK_BYTES);
  close(fd);
  read_all_at_once(open_file("file", O_RDONLY), BLOCKS);
}

static void write_past_the_limit(void) {
  adopt_loop_after_fork();
  signal(SIGXFSZ, SIG_IGN);
  assert_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){6, 6}));
  int fd = open_file("file", O_WRONLY | O_CREAT);
  assert_int_equal(write_now(fd, "aaaa", 4, -1), 4);
  assert_int_equal(write_now(fd, "bbbb", 4, -1), 2);
  assert_int_equal(write_now(fd, "cccc", 4, -1), -EFBIG);
  assert_int_equal(write_now(fd, "dddd", 4, 6), -EFBIG);
}

TEST(hazard_21_a_write_at_the_size_limit_is_short_and_then_fails) {
  run_in_child(write_past_the_limit);
  assert_contents("file", "aaaabb");
}

static void assert_read_waits_only_if_blocking(const int fds[2]) {
  char text[8] = "";
  begin_read(0, fds[0], text, sizeof text, -1);
  await_timer(10);
  assert_true(is_under_way(0));
  assert_int_equal(write(fds[1], "abc", 3), 3);
  assert_int_equal(outcome(0), 3);
  assert_string_equal(text, "abc");
  set_nonblocking(fds[0]);
  assert_int_equal(read_now(fds[0], text, sizeof text), -EAGAIN);
  begin_read(0, fds[0], text, sizeof text, 0);
  assert_int_equal(outcome(0), -ESPIPE);
  abandon(0, fds[0]);
  close_both(fds);
}

TEST(hazard_22_empty_pipes_and_terminals_wait_as_the_syscall_does) {
  int fds[2];
  assert_ok(pipe(fds));
  assert_read_waits_only_if_blocking(fds);
  make_terminal(fds);
  assert_read_waits_only_if_blocking(fds);
}

TEST(hazard_22_opening_a_fifo_waits_for_the_other_end) {
  assert_ok(mkfifo("fifo", 0600));
  for (int reads = 0; reads <= 1; reads++) {
    assert_ok(stat_now("fifo"));
    begin_open(0, "fifo", reads ? O_RDONLY : O_WRONLY);
    await_timer(10);
    assert_true(is_under_way(0));
    const int fds[2] = {open_file("fifo", reads ? O_WRONLY : O_RDONLY), (int)outcome(0)};
    close_both(fds);
  }
}

TEST(hazard_22_a_fifo_that_never_had_a_writer_is_at_its_end) {
  assert_ok(mkfifo("fifo", 0600));
  int fd = open_file("fifo", O_RDONLY | O_NONBLOCK);
  assert_ok(fcntl(fd, F_SETFL, 0));
  assert_int_equal(read_now(fd, blocks, 1), 0);
  abandon(0, fd);
  close(fd);
}

static void *swallow_blocks(void *fd) {
  char bytes[BLOCK_BYTES];
  ssize_t count = 1;
  for (size_t left = sizeof blocks; left > 0 && count > 0; left -= (size_t)count)
    count = read(*(const int *)fd, bytes, sizeof bytes);
  return NULL;
}

static void assert_write_waits_and_is_whole(int fd, int other_end) {
  begin_write(0, fd, blocks, sizeof blocks, -1);
  for (int i = 0; i < 3; i++)
    await_timer(5);
  assert_true(is_under_way(0));
  pthread_t reader;
  assert_ok(pthread_create(&reader, NULL, swallow_blocks, &other_end));
  assert_int_equal(outcome(0), sizeof blocks);
  assert_ok(pthread_join(reader, NULL));
  abandon(0, fd);
  close_both((int[]){fd, other_end});
}

TEST(hazard_22_pipe_writes_and_reads_of_dev_zero_are_whole) {
  int fds[2];
  assert_ok(pipe(fds));
  assert_write_waits_and_is_whole(fds[1], fds[0]);
  int fd = open_file("/dev/zero", O_RDONLY);
  for (int i = 0; i < 50; i++) {
    blocks[BLOCKS - 1][BLOCK_BYTES - 1] = 1;
    assert_int_equal(read_now(fd, blocks, sizeof blocks), sizeof blocks);
    assert_int_equal(blocks[BLOCKS - 1][BLOCK_BYTES - 1], 0);
  }
  abandon(0, fd);
  close(fd);
}

TEST(hazard_23_timers_fire_while_a_terminal_write_is_stuck) {
  int fds[2];
  make_terminal(fds);
  assert_write_waits_and_is_whole(fds[0], fds[1]);
}

static uint64_t cpu_ns(clockid_t clock) {
  struct timespec time;
  assert_ok(clock_gettime(clock, &time));
  return (uint64_t)time.tv_sec * 1000 * MS + (uint64_t)time.tv_nsec;
}

/* Processor time shows which thread copied, however busy the machine is. */
static void assert_workers_do_the_copying(int fd, int count) {
  const size_t total = 64 * MIB, each = total / (size_t)count;
  char *memory = malloc(total);
  assert_non_null(memory);
  uint64_t all_ns = cpu_ns(CLOCK_PROCESS_CPUTIME_ID), own_ns = cpu_ns(CLOCK_THREAD_CPUTIME_ID);
  for (int i = 0; i < count; i++)
    begin_read(i, fd, memory + i * each, each, 0);
  for (int i = 0; i < count; i++)
    assert_int_equal(outcome(i), each);
  own_ns = cpu_ns(CLOCK_THREAD_CPUTIME_ID) - own_ns;
  all_ns = cpu_ns(CLOCK_PROCESS_CPUTIME_ID) - all_ns;
  free(memory);
  assert_in_range(own_ns, 0, all_ns * 2 / 3);
}

TEST(hazard_23_long_reads_and_floods_of_reads_leave_the_loop_free) {
  const int fds[2] = {open_file("/dev/urandom", O_RDONLY), open_file("file", O_RDWR | O_CREAT)};
  assert_ok(ftruncate(fds[1], 64 * MIB));
  for (int i = 0; i < 2; i++) {
    assert_workers_do_the_copying(fds[i], 1);
    assert_workers_do_the_copying(fds[i], REQUESTS);
    assert_workers_do_the_copying(fds[i], 1);
  }
  close_both(fds);
}

TEST(hazard_24_a_program_can_be_run_as_soon_as_it_is_closed) {
  static const char script[] = "#!/bin/true\n";
  static char name[] = "./program";
  close(open(name, O_WRONLY | O_CREAT, 0755));
  for (int i = 0; i < 100; i++) {
    int fd = (int)open_now(name, O_WRONLY);
    assert_int_equal(write_now(fd, script, strlen(script), 0), strlen(script));
    begin_fsync(0, fd);
    assert_ok(outcome(0));
    begin_close(0, fd);
    assert_ok(outcome(0));
    pid_t child;
    assert_ok(posix_spawn(&child, name, NULL, NULL, (char *[]){name, NULL}, (char *[]){NULL}));
    assert_int_equal(waitpid(child, NULL, 0), child);
  }
}

/* A kernel worker can be put off its CPU between posting a result and letting go of the file. */
TEST(hazard_24_a_finished_request_holds_no_lock_on_its_file) {
  write_blocks("file", 1);
  for (int i = 0; i < 3000; i++) {
    int fd = i % 30 ? open_file("file", O_RDWR) : open_direct("file", O_RDWR);
    assert_ok(flock(fd, LOCK_EX | LOCK_NB));
    if (i % 30)
      begin_fsync(0, fd);
    else
      begin_write(0, fd, blocks, BLOCK_BYTES, i / 30 * BLOCK_BYTES);
    assert_int_equal(outcome(0), i % 30 ? 0 : BLOCK_BYTES);
    abandon(0, fd);
    close(fd);
  }
}

TEST(hazard_25_a_new_file_never_sees_an_old_request) {
  write_blocks("new", 2);
  for (int i = 0; i < 60; i++) {
    write_blocks("old", 1);
    int fd = i % 2 ? open_direct("old", O_RDWR) : open_file("old", O_RDWR);
    memset(blocks, 9, 2 * BLOCK_BYTES);
    if (i % 3)
      begin_write(0, fd, blocks, BLOCK_BYTES, i % 3 - 2);
    else
      begin_read(0, fd, blocks, 2 * BLOCK_BYTES, 0);
    if (i % 5 == 0)
      await_timer(0);
    abandon(0, fd);
    close(fd);
    assert_int_equal(open_file("new", O_RDWR), fd);
    ssize_t result = outcome(0);
    assert_true(result == -ECANCELED || result == BLOCK_BYTES);
    assert_int_equal(read(fd, blocks, BLOCK_BYTES), BLOCK_BYTES);
    assert_int_equal(block_index(blocks), 0);
    close(fd);
  }
}

static void work_at_the_process_limit(void) {
  adopt_loop_after_fork();
  int fd = (int)open_now("file", O_RDWR);
  int direct = open_direct("file", O_RDWR);
  assert_true(setuid(NOBODY) == 0 || errno == EPERM || errno == EINVAL); /* root has no limit */
  assert_ok(setrlimit(RLIMIT_NPROC, &(struct rlimit){0, 0}));
  for (int i = 0; i < 30; i += 3) {
    begin_fsync(i, fd);
    begin_stat(i + 1, "/proc/version");
    begin_write(i + 2, direct, blocks, BLOCK_BYTES, i * BLOCK_BYTES);
  }
  for (int i = 0; i < 30; i++)
    assert_int_equal(outcome(i), i % 3 == 2 ? BLOCK_BYTES : 0);
}

TEST(hazard_27_nothing_is_cancelled_at_the_process_limit) {
  write_blocks("file", 1);
  run_in_child(work_at_the_process_limit);
}
