/* The file calls that ask the kernel's caches. */
#include "files.h"
#include "quiet_machine.h"
#include "tools.h"

#include <limits.h>
#include <linux/magic.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/fanotify.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

enum { SYS_CACHESTAT = 451 };

static _Alignas(BLOCK_BYTES) char blocks[200][BLOCK_BYTES];
static struct statx about;

/* Skips the test where the caches cannot be asked: before Linux 6.5, or on another file system. */
static void require_local_disk(void) {
  struct statfs system;
  assert_ok(statfs(".", &system));
  bool has_cachestat = syscall(SYS_CACHESTAT, -1, NULL, NULL, 0) < 0 && errno == EBADF;
  if (has_cachestat && (system.f_type == EXT4_SUPER_MAGIC || system.f_type == XFS_SUPER_MAGIC ||
                        system.f_type == BTRFS_SUPER_MAGIC))
    return;
  skip_because("it needs cachestat, and ext4, XFS or Btrfs");
}

static void use_caches(void) {
  use_loop_with((gyre_options){.settings = "cached_files=1"});
}

static void begin_with_file(int block_count) {
  use_caches();
  require_local_disk();
  write_blocks("file", block_count);
  int fd = open_file("file", O_RDONLY);
  assert_ok(fsync(fd));
  close(fd);
  settle_atime("file");
}

static ssize_t try_read(int fd, size_t length, int64_t offset) {
  return gyre_try_read(loop, fd, &(struct iovec){blocks, length}, 1, offset);
}

TEST(cached_files_need_no_worker_even_while_one_is_stuck) {
  begin_with_file(2);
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
  begin_with_file(2);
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
  skip_under_qemu("QEMU has no preadv2");
  use_caches();
  int fd = memfd_create("file", MFD_CLOEXEC);
  assert_int_equal(pwrite(fd, "abc", 3, 0), 3);
  assert_int_equal(try_read(fd, 8, -1), 3);
  assert_memory_equal(blocks, "abc", 3);
  assert_int_equal(lseek(fd, 0, SEEK_CUR), 3);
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
  begin_with_file(200);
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

TEST(a_read_is_declined_while_readahead_could_start) {
  begin_with_file(32);
  int fd = gyre_try_openat(loop, AT_FDCWD, "file", O_RDONLY);
  assert_int_equal(try_read(fd, BLOCK_BYTES, 0), BLOCK_BYTES);
  evict(fd, 0);
  assert_ok(posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM));
  assert_int_equal(pread(fd, blocks, 16 * BLOCK_BYTES, 0), 16 * BLOCK_BYTES);
  assert_int_equal(try_read(fd, BLOCK_BYTES, 0), -EAGAIN);
  assert_int_equal(try_read(fd, 20 * BLOCK_BYTES, -1), -EAGAIN);
  assert_ok(lseek(fd, 0, SEEK_CUR));
  assert_ok(gyre_try_close(loop, fd));
}

TEST(a_read_that_would_update_the_atime_is_declined) {
  begin_with_file(1);
  const int fds[2] = {open_file("file", O_RDONLY), open_file("file", O_RDONLY | O_NOATIME)};
  assert_ok(futimens(fds[0], (const struct timespec[2]){{.tv_sec = 1}, {.tv_nsec = UTIME_OMIT}}));
  assert_int_equal(try_read(fds[1], BLOCK_BYTES, 0), BLOCK_BYTES);
  ssize_t result = try_read(fds[0], BLOCK_BYTES, 0);
  assert_int_equal(stat_of("file").st_atime, 1);
  assert_int_equal(pread(fds[0], blocks, 1, 0), 1);
  assert_int_equal(result, stat_of("file").st_atime == 1 ? BLOCK_BYTES : -EAGAIN);
  close_both(fds);
}

/* A truncate makes the next close write the file out. */
TEST(a_readers_close_of_a_dirty_file_needs_a_worker_until_one_was_quick) {
  begin_with_file(1);
  int writer = open_file("file", O_WRONLY | O_TRUNC);
  assert_int_equal(write(writer, blocks, sizeof blocks), sizeof blocks);
  struct call call = {0};
  int fd, pooled = 0;
  for (; fd = open_file("file", O_RDONLY), gyre_try_close(loop, fd) == -EAGAIN; pooled++) {
    assert_true(pooled < 1000);
    assert_ok(gyre_close(loop, &call.op, fd, record));
    assert_ok(result_of(&call));
  }
  assert_true(pooled > 0);
  close(writer);
}

static void do_nothing(void) {
}

/* Whoever shares the position may hold its lock while waiting for the disk. */
TEST(only_a_position_that_nobody_shares_is_read_at_once) {
  begin_with_file(4);
  int fd = open_file("file", O_RDONLY);
  assert_int_equal(try_read(fd, BLOCK_BYTES, -1), -EAGAIN);
  close(fd);
  fd = gyre_try_openat(loop, AT_FDCWD, "file", O_RDONLY);
  assert_int_equal(try_read(fd, BLOCK_BYTES, -1), BLOCK_BYTES);
  run_in_child(do_nothing);
  assert_int_equal(try_read(fd, BLOCK_BYTES, -1), -EAGAIN);
  assert_int_equal(try_read(fd, BLOCK_BYTES, 0), BLOCK_BYTES);
  assert_int_equal(lseek(fd, 0, SEEK_CUR), BLOCK_BYTES);
  assert_ok(gyre_try_close(loop, fd));
  fd = gyre_try_openat(loop, AT_FDCWD, "file", O_RDONLY);
  assert_int_equal(try_read(fd, BLOCK_BYTES, -1), BLOCK_BYTES);
  gyre_before_spawn();
  assert_int_equal(try_read(fd, BLOCK_BYTES, -1), -EAGAIN);
  assert_ok(gyre_try_close(loop, fd));
}

/* Reads through the loop until one needs no worker. */
static void read_until_trusted(int fd, size_t length) {
  struct call call = {0};
  for (uint64_t limit_ns = clock_ns() + 10000 * MS; try_read(fd, length, 0) != (ssize_t)length;) {
    assert_true(clock_ns() < limit_ns);
    assert_ok(gyre_read(loop, &call.op, fd, blocks, length, 0, record));
    assert_int_equal(result_of(&call), length);
  }
}

TEST(a_long_file_earns_trust_and_a_change_ends_it) {
  begin_with_file(200);
  int fd = open_file("file", O_RDWR | O_NOATIME);
  read_until_trusted(fd, BLOCK_BYTES);
  sleep_ms(20); /* a tick of the clock that stamps files */
  assert_ok(ftruncate(fd, 400 * BLOCK_BYTES));
  assert_int_equal(try_read(fd, BLOCK_BYTES, 0), -EAGAIN);
  close(fd);
}

/* The kernel tells only a file's owner, or who may write to it, which pages are cached. */
static void read_as_another_user(void) {
  enum { NOBODY = 65534 };
  int fd = open_file("file", O_RDONLY);
  assert_true(getuid() != 0 || setuid(NOBODY) == 0);
  use_caches();
  read_until_trusted(fd, 2 * BLOCK_BYTES);
}

TEST(a_file_of_another_user_earns_trust) {
  begin_with_file(2);
  run_in_child(read_as_another_user);
}

static int count_stats_of_turn(void) {
  int calls = 0;
  while (calls < 1000 && gyre_try_statx(loop, AT_FDCWD, "file", 0, STATX_TYPE, &about) == 0)
    calls++;
  turns(1);
  return calls;
}

TEST(a_turn_makes_only_so_many_calls_and_a_flood_goes_to_workers_for_a_while) {
  begin_with_file(1);
  for (int turn = 0; turn < 2; turn++)
    assert_int_equal(count_stats_of_turn(), 256);
  for (int turn = 0; count_stats_of_turn() > 0; turn++)
    assert_true(turn < 1000);
  advance_clock_ms(51);
  gyre_update_time(loop);
  assert_int_equal(count_stats_of_turn(), 256);
}

TEST(a_turn_copies_only_so_much) {
  begin_with_file(128);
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
  begin_with_file(1);
  assert_ok(mkfifo("fifo", 0600));
  char path[PATH_MAX];
  assert_non_null(realpath("file", path));
  for (int i = 0; i < 2; i++)
    assert_ok(gyre_try_close(loop, gyre_try_openat(loop, AT_FDCWD, path, O_RDONLY)));
  assert_ok(rename("fifo", "file"));
  assert_int_equal(gyre_try_openat(loop, AT_FDCWD, path, O_RDONLY), -EAGAIN);
}

TEST(a_number_that_is_reused_for_direct_reads_is_found_out) {
  begin_with_file(1);
  int fd = gyre_try_openat(loop, AT_FDCWD, "file", O_RDONLY);
  assert_int_equal(try_read(fd, BLOCK_BYTES, 0), BLOCK_BYTES);
  assert_ok(fcntl(fd, F_SETFL, O_DIRECT));
  assert_int_equal(try_read(fd, BLOCK_BYTES, 0), -EAGAIN);
  assert_ok(gyre_try_close(loop, fd));
  assert_int_equal(gyre_try_openat(loop, AT_FDCWD, "file", O_RDONLY), fd);
  assert_ok(gyre_try_close(loop, fd));
  assert_int_equal(open_direct("file", O_RDONLY), fd);
  assert_int_equal(try_read(fd, BLOCK_BYTES, 0), -EAGAIN);
  close(fd);
}

/* ---- What only root can set up ---- */

static void require_admin(void) {
  int fd = fanotify_init(FAN_CLASS_CONTENT, O_RDONLY);
  close(fd);
  if (fd >= 0)
    return;
  skip_because("it needs CAP_SYS_ADMIN and fanotify");
}

TEST(another_users_file_is_opened_by_a_worker_until_one_was_quick) {
  require_admin();
  begin_with_file(1);
  assert_ok(chown("file", 1, 1));
  struct call call = {0};
  int fd, pooled = 0;
  for (; (fd = gyre_try_openat(loop, AT_FDCWD, "file", O_RDONLY)) == -EAGAIN; pooled++) {
    assert_true(pooled < 1000);
    assert_ok(gyre_openat(loop, &call.op, AT_FDCWD, "file", O_RDONLY, 0, record));
    assert_ok(close((int)result_of(&call)));
  }
  assert_true(pooled > 0);
  assert_ok(gyre_try_close(loop, fd));
}

/* "lower" is the layer, and the overlay becomes the current folder. */
static void enter_overlay(void) {
  static const struct timespec long_ago[2] = {{.tv_sec = 1}, {.tv_sec = 1}};
  const char *const folders[] = {"lower", "upper", "work", "merged"};
  for (size_t i = 0; i < COUNT_OF(folders); i++)
    assert_ok(mkdir(folders[i], 0755));
  assert_ok(chmod("file", 0644));
  assert_ok(utimensat(AT_FDCWD, "file", long_ago, 0));
  assert_ok(rename("file", "lower/file"));
  assert_ok(unshare(CLONE_NEWNS));
  assert_ok(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
  assert_ok(mount("overlay", "merged", "overlay", MS_RELATIME,
                  "lowerdir=lower,upperdir=upper,workdir=work"));
  assert_ok(chdir("merged"));
}

/* Opens and reads through the loop, and returns whether the read needed no worker. */
static bool reads_at_once(void) {
  struct call call = {0};
  assert_ok(gyre_openat(loop, &call.op, AT_FDCWD, "file", O_RDONLY, 0, record));
  int fd = (int)result_of(&call);
  uint64_t before = counters().file_ops_pooled;
  assert_ok(gyre_read(loop, &call.op, fd, blocks, sizeof blocks / 2, -1, record));
  assert_int_equal(result_of(&call), 2 * BLOCK_BYTES);
  assert_int_equal(block_index(blocks[1]), 1);
  assert_ok(close(fd));
  return counters().file_ops_pooled == before;
}

static void read_until_at_once(void) {
  assert_false(reads_at_once());
  for (int tries = 0; !reads_at_once(); tries++, sleep_ms(1))
    assert_true(tries < 10000);
}

static void read_through_overlay(void) {
  static const struct timespec long_ago[2] = {{.tv_sec = 1}, {.tv_sec = 1}};
  enter_overlay();
  read_until_at_once();
  int fd = open_file("file", O_RDONLY);
  evict(fd, 0);
  assert_int_equal(try_read(fd, BLOCK_BYTES, 0), -EAGAIN);
  assert_ok(utimensat(AT_FDCWD, "file", long_ago, 0)); /* now it is in the upper layer */
  sleep_ms(10);
  read_until_at_once();
  assert_true(stat_of("file").st_atime > 1);
}

TEST(a_file_on_overlayfs_is_read_at_once_while_its_layer_has_the_pages) {
  require_admin();
  begin_with_file(2);
  run_in_child(read_through_overlay);
}

static void read_through_overlay_as_another_user(void) {
  enter_overlay();
  assert_ok(setuid(1));
  for (int i = 0; i < 50; i++)
    assert_false(reads_at_once());
}

TEST(on_overlayfs_a_file_whose_pages_cannot_be_seen_needs_a_worker) {
  require_admin();
  begin_with_file(2);
  run_in_child(read_through_overlay_as_another_user);
}

static int scanner;

static void *approve_one_open_slowly(void *unused) {
  struct fanotify_event_metadata event;
  assert_int_equal(read(scanner, &event, sizeof event), sizeof event);
  advance_clock_ms(15);
  const struct fanotify_response yes = {event.fd, FAN_ALLOW};
  assert_int_equal(write(scanner, &yes, sizeof yes), sizeof yes);
  close(event.fd);
  return unused;
}

static void open_beside_a_virus_scanner(void) {
  pthread_t thread;
  struct call call = {0};
  scanner = fanotify_init(FAN_CLASS_CONTENT, O_RDONLY);
  assert_ok(fanotify_mark(scanner, FAN_MARK_ADD, FAN_OPEN_PERM, AT_FDCWD, "file"));
  assert_ok(pthread_create(&thread, NULL, approve_one_open_slowly, NULL));
  assert_ok(gyre_try_close(loop, gyre_try_openat(loop, AT_FDCWD, "file", O_RDONLY)));
  assert_ok(pthread_join(thread, NULL));
  close(scanner);
  assert_int_equal(gyre_try_openat(loop, AT_FDCWD, "file", O_RDONLY), -EAGAIN);
  assert_ok(gyre_try_statx(loop, AT_FDCWD, "file", 0, STATX_TYPE, &about));
  for (uint64_t limit_ns = clock_ns() + 30000 * MS;
       gyre_try_openat(loop, AT_FDCWD, "file", O_RDONLY) < 0; advance_clock_ms(10)) {
    assert_true(clock_ns() < limit_ns);
    assert_ok(gyre_openat(loop, &call.op, AT_FDCWD, "file", O_RDONLY, 0, record));
    assert_ok(close((int)result_of(&call)));
  }
}

TEST(after_a_slow_call_workers_make_its_kind_until_one_is_quick) {
  require_admin();
  begin_with_file(1);
  run_in_child(open_beside_a_virus_scanner);
}

static void stat_among_many_mounts(void) {
  enum { MOUNTS = 300 };
  char path[16];
  struct call call = {0};
  assert_ok(unshare(CLONE_NEWNS));
  assert_ok(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
  for (int i = 0; i < MOUNTS; i++) {
    snprintf(path, sizeof path, "%d", i);
    assert_ok(mkdir(path, 0700));
    assert_ok(mount("tmpfs", path, "tmpfs", 0, NULL));
  }
  assert_int_equal(gyre_try_statx(loop, AT_FDCWD, path, 0, STATX_TYPE, &about), -EAGAIN);
  for (int pass = 0; pass < 2; pass++) {
    uint64_t before = counters().file_ops_pooled;
    for (int i = 0; i < MOUNTS; i++) {
      snprintf(path, sizeof path, "%d", i);
      assert_ok(gyre_statx(loop, &call.op, AT_FDCWD, path, 0, STATX_TYPE, &about, record));
      assert_ok(result_of(&call));
    }
    assert_true(pass == 0 || counters().file_ops_pooled == before);
  }
}

TEST(a_long_mount_table_is_read_by_workers_and_once_for_each_mount) {
  require_admin();
  use_caches();
  run_in_child(stat_among_many_mounts);
}
