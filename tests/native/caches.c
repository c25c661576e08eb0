/* The file calls that ask the kernel's caches. */
#include "files.h"
#include "tools.h"

#include <linux/magic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/statfs.h>

static _Alignas(BLOCK_BYTES) char blocks[200][BLOCK_BYTES];
static struct statx about;

/* Skips the test on a file system whose caches cannot be asked. */
static void require_local_disk(void) {
  struct statfs system;
  assert_ok(statfs(".", &system));
  if (system.f_type == EXT4_SUPER_MAGIC || system.f_type == XFS_SUPER_MAGIC ||
      system.f_type == BTRFS_SUPER_MAGIC)
    return;
  fixture_end();
  skip();
}

static void use_caches(void) {
  use_loop_with((gyre_options){.settings = "cached_files=1"});
}

static ssize_t try_read(int fd, size_t length, int64_t offset) {
  return gyre_try_read(loop, fd, &(struct iovec){blocks, length}, 1, offset);
}

TEST(cached_files_need_no_worker_even_while_one_is_stuck) {
  use_caches();
  require_local_disk();
  write_blocks("file", 2);
  assert_ok(mkfifo("fifo", 0600));
  struct call stuck = {0}, call = {0};
  assert_ok(gyre_openat(loop, &stuck.op, AT_FDCWD, "fifo", O_RDONLY, 0, record));
  assert_ok(gyre_openat(loop, &call.op, AT_FDCWD, "file", O_RDONLY, 0, record));
  int fd = (int)result_of(&call);
  assert_ok(gyre_statx(loop, &call.op, AT_FDCWD, "file", 0, STATX_SIZE, &about, record));
  assert_ok(result_of(&call));
  assert_ok(gyre_read(loop, &call.op, fd, blocks, sizeof blocks / 2, -1, record));
  assert_int_equal(result_of(&call), 2 * BLOCK_BYTES);
  assert_ok(gyre_close(loop, &call.op, fd, record));
  assert_ok(result_of(&call));
  const gyre_counters after = counters();
  const int ends[2] = {open_file("fifo", O_WRONLY), (int)result_of(&stuck)};
  close_both(ends);
  assert_int_equal(after.file_ops, 5);
  assert_int_equal(after.file_ops_pooled, 1);
}

TEST(the_caches_answer_for_plain_files) {
  use_caches();
  require_local_disk();
  write_blocks("file", 2);
  assert_ok(symlink("file", "link"));
  assert_ok(gyre_try_statx(loop, AT_FDCWD, "link", AT_SYMLINK_NOFOLLOW, STATX_TYPE, &about));
  assert_true(S_ISLNK(about.stx_mode));
  assert_ok(gyre_try_statx(loop, AT_FDCWD, "file", 0, STATX_SIZE, &about));
  assert_int_equal(about.stx_size, 2 * BLOCK_BYTES);
  assert_int_equal(access("missing", F_OK), -1);
  assert_int_equal(gyre_try_openat(loop, AT_FDCWD, "missing", O_RDONLY), -ENOENT);
  int fd = gyre_try_openat(loop, AT_FDCWD, "file", O_RDONLY), twin = open_file("file", O_RDONLY);
  assert_int_equal(fcntl(fd, F_GETFL), fcntl(twin, F_GETFL));
  assert_int_equal(try_read(fd, 3 * BLOCK_BYTES, BLOCK_BYTES), BLOCK_BYTES);
  assert_int_equal(block_index(blocks), 1);
  assert_int_equal(try_read(fd, 3 * BLOCK_BYTES, -1), 2 * BLOCK_BYTES);
  assert_ok(try_read(fd, 1, -1));
  assert_ok(gyre_try_close(loop, fd));
  assert_ok(gyre_try_close(loop, twin));
}

TEST(a_file_in_memory_is_read_at_once_and_a_fifo_there_is_not) {
  use_caches();
  int fd = memfd_create("file", MFD_CLOEXEC);
  assert_int_equal(pwrite(fd, "abc", 3, 0), 3);
  assert_int_equal(try_read(fd, 8, -1), 3);
  assert_memory_equal(blocks, "abc", 3);
  assert_ok(try_read(fd, 8, -1));
  close(fd);
  char path[64];
  snprintf(path, sizeof path, "/dev/shm/gyre-test-%d", getpid());
  assert_ok(mkfifo(path, 0600));
  fd = open_file(path, O_RDWR);
  assert_ok(unlink(path));
  assert_int_equal(try_read(fd, 8, -1), -EAGAIN);
  close(fd);
}

TEST(the_caches_decline_whatever_might_wait_or_leave_a_trace) {
  use_caches();
  require_local_disk();
  write_blocks("file", 200);
  assert_ok(mkfifo("fifo", 0600));
  assert_int_equal(gyre_try_openat(loop, AT_FDCWD, "fifo", O_RDONLY), -EAGAIN);
  assert_int_equal(gyre_try_openat(loop, AT_FDCWD, "file", O_WRONLY), -EAGAIN);
  assert_int_equal(gyre_try_openat(loop, AT_FDCWD, "file", O_TRUNC), -EAGAIN);
  assert_int_equal(gyre_try_statx(loop, AT_FDCWD, "/proc", 0, STATX_TYPE, &about), -EAGAIN);
  const int fds[2] = {open_file("file", O_RDWR), open_direct("file", O_RDONLY)};
  assert_int_equal(try_read(fds[0], sizeof blocks, -1), -EAGAIN);
  assert_int_equal(try_read(fds[1], BLOCK_BYTES, -1), -EAGAIN);
  assert_int_equal(gyre_try_close(loop, fds[0]), -EAGAIN);
  assert_ok(unlink("file"));
  assert_int_equal(gyre_try_close(loop, fds[1]), -EAGAIN);
  close_both(fds);
}

TEST(a_read_past_the_cached_part_is_whole_or_not_made) {
  use_caches();
  write_blocks("file", 200);
  int fd = open_file("file", O_RDONLY);
  evict(fd, 16 * BLOCK_BYTES);
  ssize_t result = try_read(fd, 120 * BLOCK_BYTES, -1);
  assert_true(result == -EAGAIN || result == 120 * BLOCK_BYTES);
  assert_int_equal(lseek(fd, 0, SEEK_CUR), result < 0 ? 0 : result);
  close(fd);
}

TEST(a_turn_copies_only_so_much) {
  use_caches();
  require_local_disk();
  write_blocks("file", 128);
  int fd = open_file("file", O_RDONLY);
  for (int turn = 0; turn < 2; turn++) {
    for (int i = 0; i < 8; i++)
      assert_int_equal(try_read(fd, 128 * BLOCK_BYTES, 0), 128 * BLOCK_BYTES);
    assert_int_equal(try_read(fd, 1, 0), -EAGAIN);
    turns(1);
  }
  close(fd);
}

TEST(a_path_that_has_just_become_a_fifo_is_declined) {
  use_caches();
  require_local_disk();
  write_blocks("file", 1);
  assert_ok(mkfifo("fifo", 0600));
  assert_ok(gyre_try_close(loop, gyre_try_openat(loop, AT_FDCWD, "file", O_RDONLY)));
  assert_ok(rename("fifo", "file"));
  assert_int_equal(gyre_try_openat(loop, AT_FDCWD, "file", O_RDONLY), -EAGAIN);
}

TEST(a_number_that_is_reused_for_direct_reads_is_found_out) {
  use_caches();
  require_local_disk();
  write_blocks("file", 1);
  int fd = gyre_try_openat(loop, AT_FDCWD, "file", O_RDONLY);
  assert_int_equal(try_read(fd, BLOCK_BYTES, 0), BLOCK_BYTES);
  assert_ok(fcntl(fd, F_SETFL, O_DIRECT));
  sleep_ms(2); /* what the loop knows lasts a millisecond, unless it hears of the close */
  assert_int_equal(try_read(fd, BLOCK_BYTES, 0), -EAGAIN);
  assert_ok(gyre_try_close(loop, fd));
  assert_int_equal(gyre_try_openat(loop, AT_FDCWD, "file", O_RDONLY), fd);
  assert_ok(gyre_try_close(loop, fd));
  assert_int_equal(open_direct("file", O_RDONLY), fd);
  assert_int_equal(try_read(fd, BLOCK_BYTES, 0), -EAGAIN);
  close(fd);
}
