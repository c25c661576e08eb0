/* Which file requests need no worker, also while one that changes a file is held in libc. */
#include "files.h"
#include "libuv.h"

#include <limits.h>
#include <linux/magic.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

static atomic_bool holds, is_held;
static uv_loop_t own;
static uv_fs_t change, request;
static bool is_done;
static int changed_fd, same_fd, other_fd;
static char byte;
static const uv_buf_t piece = {&byte, 1};

/* ---- Changes that wait, and then do nothing ---- */

static int hold(void) {
  is_held = true;
  while (holds)
    sleep_ms(1);
  return 0;
}

ssize_t pwrite(int fd, const void *bytes, size_t size, off_t offset) {
  return holds ? hold() : syscall(SYS_pwrite64, fd, bytes, size, offset);
}

int chmod(const char *path, mode_t mode) {
  return holds ? hold() : fchmodat(AT_FDCWD, path, mode, 0);
}

int rename(const char *from, const char *to) {
  return holds ? hold() : renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int symlink(const char *target, const char *path) {
  return holds ? hold() : symlinkat(target, AT_FDCWD, path);
}

static void write_to_file(void) {
  assert_ok(uv_fs_write(&own, &change, changed_fd, &piece, 1, 0, uv_fs_req_cleanup));
}

static void chmod_file(void) {
  assert_ok(uv_fs_chmod(&own, &change, "dir/file", 0, uv_fs_req_cleanup));
}

static void chmod_directory(void) {
  assert_ok(uv_fs_chmod(&own, &change, "dir", 0, uv_fs_req_cleanup));
}

static void rename_directory(void) {
  assert_ok(uv_fs_rename(&own, &change, "./dir/", "missing", uv_fs_req_cleanup));
}

static void make_link(void) {
  assert_ok(uv_fs_symlink(&own, &change, "other", "missing", 0, uv_fs_req_cleanup));
}

/* ---- Requests ---- */

static void end(uv_fs_t *done) {
  if (done->fs_type == UV_FS_OPEN)
    assert_ok(close((int)done->result));
  if (done->result < 0)
    note("%s", uv_err_name((int)done->result));
  else if (done->fs_type == UV_FS_READLINK || done->fs_type == UV_FS_REALPATH)
    note("%s", strrchr(done->ptr, '/') + 1);
  uv_fs_req_cleanup(done);
  is_done = true;
}

static int start(uv_fs_type type, const char *path, int fd) {
  char absolute[PATH_MAX];
  switch (type) {
  case UV_FS_STAT:
    return uv_fs_stat(&own, &request, path, end);
  case UV_FS_OPEN:
    return uv_fs_open(&own, &request, path, O_RDONLY, 0, end);
  case UV_FS_MKDIR:
    return uv_fs_mkdir(&own, &request, path, 0700, end);
  case UV_FS_READLINK:
    return uv_fs_readlink(&own, &request, path, end);
  case UV_FS_REALPATH:
    assert_non_null(getcwd(absolute, PATH_MAX / 2));
    snprintf(absolute + strlen(absolute), PATH_MAX / 2, "/%s", path);
    return uv_fs_realpath(&own, &request, absolute, end);
  case UV_FS_FSTAT:
    return uv_fs_fstat(&own, &request, fd, end);
  default:
    return uv_fs_read(&own, &request, fd, &piece, 1, 0, end);
  }
}

/* Closes the loop, and reads from its statistics whether any request avoided the pool. */
static bool close_and_find_inline_request(void) {
  char text[2048] = "";
  int saved = dup(STDERR_FILENO), file = open_file("stats", O_RDWR | O_CREAT | O_TRUNC);
  dup2(file, STDERR_FILENO);
  int error = uv_loop_close(&own);
  dup2(saved, STDERR_FILENO);
  assert_ok(error);
  assert_true(pread(file, text, sizeof text - 1, 0) > 0);
  close_both((int[]){file, saved});
  assert_non_null(strstr(text, "% avoided the pool"));
  return !strstr(text, " 0.0% avoided the pool");
}

static bool is_inline(void (*start_change)(void), uv_fs_type type, const char *path, int fd) {
  assert_ok(setenv("GYRE_STATS", "1", 1));
  assert_ok(setenv("GYRE_OPTIONS", "cached_files=1,ring_files=0", 1));
  assert_ok(uv_loop_init(&own));
  assert_ok(unsetenv("GYRE_STATS"));
  holds = true;
  is_held = false;
  if (start_change)
    start_change();
  while (start_change && !is_held)
    sleep_ms(1);
  is_done = false;
  assert_ok(start(type, path, fd));
  while (!is_done)
    uv_run(&own, UV_RUN_ONCE);
  holds = false;
  assert_ok(uv_run(&own, UV_RUN_DEFAULT));
  return close_and_find_inline_request();
}

/* Skips the test where the caches cannot be asked. */
static void begin(void) {
  enum { SYS_CACHESTAT = 451 };
  struct statfs system;
  assert_ok(statfs(".", &system));
  if (system.f_type != EXT4_SUPER_MAGIC || syscall(SYS_CACHESTAT, -1, NULL, NULL, 0) >= 0 ||
      errno != EBADF)
    skip_because("it needs cachestat and ext4");
  assert_ok(mkdir("dir", 0700));
  write_blocks("dir/file", 1);
  write_blocks("other", 1);
  assert_ok(link("dir/file", "hard"));
  assert_ok(symlink("dir/file", "soft"));
  assert_ok(symlink("./missing", "dangling"));
  sleep_ms(10);
  settle_atime("other");
  settle_atime("soft"); /* the link's too */
  assert_int_equal(access("dangling", F_OK), -1);
  changed_fd = open_file("dir/file", O_WRONLY);
  same_fd = open_file("hard", O_RDONLY);
  other_fd = open_file("other", O_RDONLY);
  is_inline(NULL, UV_FS_STAT, ".", -1); /* the first request starts the pool */
}

static void finish(void) {
  close_both((int[]){changed_fd, same_fd});
  assert_ok(close(other_fd));
}

TEST(a_write_holds_up_only_reads_and_stats_of_its_own_file) {
  begin();
  assert_true(is_inline(write_to_file, UV_FS_READ, NULL, other_fd));
  assert_true(is_inline(write_to_file, UV_FS_FSTAT, NULL, other_fd));
  assert_true(is_inline(write_to_file, UV_FS_STAT, "other", -1));
  assert_true(is_inline(write_to_file, UV_FS_OPEN, "dir/file", -1));
  assert_true(is_inline(NULL, UV_FS_READ, NULL, same_fd));
  assert_false(is_inline(write_to_file, UV_FS_READ, NULL, same_fd));
  assert_false(is_inline(write_to_file, UV_FS_FSTAT, NULL, same_fd));
  assert_false(is_inline(write_to_file, UV_FS_STAT, "hard", -1));
  assert_false(is_inline(write_to_file, UV_FS_STAT, "soft", -1));
  assert_notes("");
  finish();
}

TEST(new_rights_hold_up_the_file_under_any_name_and_whatever_is_in_a_directory) {
  begin();
  assert_true(is_inline(chmod_file, UV_FS_OPEN, "other", -1));
  assert_false(is_inline(chmod_file, UV_FS_OPEN, "hard", -1));
  assert_false(is_inline(chmod_file, UV_FS_FSTAT, NULL, same_fd));
  assert_false(is_inline(chmod_directory, UV_FS_OPEN, "soft", -1));
  assert_notes("");
  finish();
}

TEST(a_changed_name_holds_up_the_paths_that_have_it) {
  begin();
  assert_true(is_inline(rename_directory, UV_FS_STAT, "other", -1));
  assert_true(is_inline(rename_directory, UV_FS_READ, NULL, other_fd));
  assert_false(is_inline(rename_directory, UV_FS_STAT, "dir/file", -1));
  assert_false(is_inline(rename_directory, UV_FS_FSTAT, NULL, same_fd));
  assert_true(is_inline(make_link, UV_FS_STAT, "other", -1));
  assert_notes("");
  assert_true(is_inline(NULL, UV_FS_STAT, "missing", -1));
  assert_false(is_inline(rename_directory, UV_FS_STAT, "missing", -1));
  assert_false(is_inline(make_link, UV_FS_STAT, "missing", -1));
  assert_notes("ENOENT ENOENT ENOENT");
  finish();
}

TEST(only_a_mkdir_that_finds_its_name_taken_needs_no_worker) {
  begin();
  assert_true(is_inline(NULL, UV_FS_MKDIR, "dir", -1));
  assert_true(is_inline(NULL, UV_FS_MKDIR, "dangling", -1));
  assert_false(is_inline(rename_directory, UV_FS_MKDIR, "dir", -1));
  assert_notes("EEXIST EEXIST EEXIST");
  assert_false(is_inline(NULL, UV_FS_MKDIR, "missing", -1));
  assert_true(S_ISDIR(stat_of("missing").st_mode));
  finish();
}

TEST(cached_links_are_read_without_a_worker_unless_an_atime_is_due) {
  static const struct timespec long_ago[2] = {{.tv_sec = 1}, {.tv_sec = 1}};
  begin();
  assert_true(is_inline(NULL, UV_FS_READLINK, "soft", -1));
  assert_true(is_inline(NULL, UV_FS_READLINK, "dangling", -1));
  assert_true(is_inline(NULL, UV_FS_READLINK, "other", -1));
  assert_true(is_inline(NULL, UV_FS_REALPATH, "soft", -1));
  assert_true(is_inline(NULL, UV_FS_REALPATH, "dangling", -1));
  assert_notes("file missing EINVAL file ENOENT");
  struct statfs system;
  assert_ok(statfs(".", &system));
  assert_ok(utimensat(AT_FDCWD, "soft", long_ago, AT_SYMLINK_NOFOLLOW));
  assert_int_equal(is_inline(NULL, UV_FS_READLINK, "soft", -1), (system.f_flags & ST_NOATIME) != 0);
  assert_notes("file");
  finish();
}
