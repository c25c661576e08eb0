/* File requests: contents, attributes and names. */
#include "fs_calls.h"

#include <stdlib.h>
#include <sys/statfs.h>
#include <time.h>

#define PIECE(text)                                                                                \
  { (char[]){text}, sizeof(text) - 1 }

FS_TEST(open_write_read_close) {
  int fd = (int)FS(open, "file", O_RDWR | O_CREAT, 0600);
  assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
  assert_int_equal(stat_of("file").st_mode, S_IFREG | 0600);
  const uv_buf_t pieces[] = {PIECE("ab"), PIECE(""), PIECE("cdef")};
  assert_int_equal(FS(write, fd, pieces, 3, -1), 6);
  assert_int_equal(FS(write, fd, pieces, 1, -7), 2);
  assert_int_equal(FS(write, fd, pieces, 1, 3), 2);
  assert_int_equal(FS(write, fd, pieces, 3, 8), 6);
  assert_ok(FS(write, fd, pieces + 1, 1, 0));
  assert_ok(FS(fsync, fd));
  assert_ok(FS(fdatasync, fd));
  assert_ok(FS(ftruncate, fd, 11));
  assert_ok(FS(close, fd));
  assert_contents("file", "abcabfababc");

  fd = (int)FS(open, "file", O_RDONLY, 0);
  assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
  assert_int_equal(fcntl(fd, F_GETFL) & (O_NONBLOCK | O_ACCMODE), O_RDONLY);
  assert_int_equal(FS(read, fd, pieces, 3, 2), 6);
  assert_string_equal(pieces[0].base, "ca");
  assert_string_equal(pieces[2].base, "bfab");
  assert_int_equal(FS(read, fd, pieces, 3, -1), 6);
  assert_int_equal(FS(read, fd, pieces + 2, 1, -2), 4);
  assert_string_equal(pieces[2].base, "abab");
  assert_int_equal(FS(read, fd, pieces, 3, -1), 1);
  assert_ok(FS(read, fd, pieces, 1, -1));
  assert_ok(FS(read, fd, pieces, 1, 99));
  assert_int_equal(FS(write, fd, pieces, 1, 0), UV_EBADF);
  assert_ok(FS(close, fd));
  assert_int_equal(FS(close, fd), UV_EBADF);
  assert_int_equal(FS(read, fd, pieces, 1, 0), UV_EBADF);
  assert_int_equal(FS(fstat, INT32_MAX), UV_EBADF);
}

FS_TEST(a_write_takes_any_number_of_pieces_and_a_read_1024) {
  static char bytes[3000], back[3000];
  static uv_buf_t pieces[3000];
  for (int i = 0; i < 3000; i++) {
    bytes[i] = (char)(i % 251);
    pieces[i] = uv_buf_init(&bytes[i], 1);
  }
  int fd = open_file("file", O_RDWR | O_CREAT);
  assert_int_equal(FS(write, fd, pieces, 3000, 5), 3000);
  assert_int_equal(pread(fd, back, 3000, 5), 3000);
  assert_memory_equal(bytes, back, 3000);
  assert_int_equal(FS(read, fd, pieces, 3000, 6), 1024);
  assert_memory_equal(bytes, back + 1, 1024);
  close(fd);
}

TEST(a_missing_path_is_a_fault) {
  since_libuv(52);
  callback = NULL;
  assert_int_equal(FS(stat, NULL), UV_EFAULT);
  assert_int_equal(request.result, UV_EFAULT);
  assert_int_equal(FS(rename, "a", NULL), UV_EFAULT);
  assert_int_equal(FS(realpath, NULL), UV_EINVAL);
}

FS_TEST(sendfile_refuses_a_directory) {
  since_libuv(52);
  int fds[2] = {open_file("file", O_WRONLY | O_CREAT), open_file(".", O_RDONLY)};
  assert_int_equal(FS(sendfile, fds[0], fds[1], 0, 5), UV_EISDIR);
  close_both(fds);
}

FS_TEST(bad_arguments_are_refused_at_once) {
  const uv_buf_t piece = PIECE("a");
  assert_int_equal(uv_fs_stat(loop, NULL, ".", callback), UV_EINVAL);
  assert_int_equal(FS(read, 0, NULL, 1, 0), UV_EINVAL);
  assert_int_equal(FS(write, 1, &piece, 0, 0), UV_EINVAL);
  assert_int_equal(FS(copyfile, "a", "b", 8), UV_EINVAL);
  assert_int_equal(FS(readdir, NULL), UV_EINVAL);
  assert_int_equal(FS(closedir, NULL), UV_EINVAL);
  assert_int_equal(callbacks, 0);
  uv_fs_req_cleanup(NULL);
}

FS_TEST(path_errors_are_the_same_once_the_kernel_has_cached_them) {
  write_file("file", "", 0);
  assert_ok(symlink("loop", "loop"));
  for (int i = 0; i < 2; i++) {
    assert_int_equal(FS(open, "missing", O_RDONLY, 0), UV_ENOENT);
    assert_int_equal(FS(open, "file", O_DIRECTORY, 0), UV_ENOTDIR);
    assert_int_equal(FS(open, "loop", O_NOFOLLOW, 0), UV_ELOOP);
    assert_int_equal(FS(stat, "file/"), UV_ENOTDIR);
    assert_int_equal(FS(stat, "loop"), UV_ELOOP);
    assert_int_equal(FS(lstat, ""), UV_ENOENT);
    assert_null(request.ptr);
    assert_int_equal(uv_fs_get_system_error(&request), ENOENT);
    assert_int_equal(FS(access, "missing", F_OK), UV_ENOENT);
    assert_int_equal(FS(access, "file", X_OK), UV_EACCES);
    assert_int_equal(FS(access, "file", 64), UV_EINVAL);
    assert_ok(FS(access, "file", R_OK | W_OK));
  }
}

static void assert_describes(const char *path) {
  const struct stat expected = stat_of(path);
  const uv_stat_t *got = uv_fs_get_statbuf(&request);
  assert_ptr_equal(uv_fs_get_ptr(&request), got);
  const uint64_t fields[] = {expected.st_dev,
                             expected.st_mode,
                             expected.st_nlink,
                             expected.st_uid,
                             expected.st_gid,
                             expected.st_rdev,
                             expected.st_ino,
                             expected.st_size,
                             expected.st_blksize,
                             expected.st_blocks,
                             0,
                             0};
  assert_memory_equal(got, fields, sizeof fields);
  assert_memory_equal(&got->st_atim, &expected.st_atim, 3 * sizeof expected.st_atim);
}

FS_TEST(stat_agrees_with_libc) {
  write_file("file", "abc", 3);
  assert_ok(symlink("file", "link"));
  assert_ok(FS(stat, "link"));
  assert_describes("file");
  assert_int_equal(uv_fs_get_type(&request), UV_FS_STAT);
  assert_int_equal(request.type, UV_FS);
  assert_string_equal(uv_fs_get_path(&request), "link");
  assert_ok(uv_fs_get_result(&request));
  assert_ok(FS(lstat, "link"));
  assert_describes("link");
  assert_ok(FS(stat, "/dev/null"));
  assert_describes("/dev/null");
  int fd = open_file("file", O_RDONLY);
  assert_ok(FS(fstat, fd));
  assert_describes("file");
  close(fd);
}

FS_TEST(statfs_agrees_with_libc) {
  struct statfs expected;
  assert_ok(statfs(".", &expected));
  assert_ok(FS(statfs, "."));
  const uv_statfs_t *got = request.ptr;
  assert_int_equal(got->f_type, expected.f_type);
  assert_int_equal(got->f_bsize, expected.f_bsize);
  assert_int_equal(got->f_blocks, expected.f_blocks);
  assert_int_equal(FS(statfs, "missing"), UV_ENOENT);
}

FS_TEST(statfs_gives_the_fragment_size) {
  since_libuv(52);
  struct statfs expected;
  assert_ok(statfs(".", &expected));
  assert_ok(FS(statfs, "."));
  assert_int_equal(((const uint64_t *)request.ptr)[7], expected.f_frsize);
}

FS_TEST(names_are_made_moved_and_removed) {
  assert_ok(FS(mkdir, "dir", 0700));
  assert_int_equal(stat_of("dir").st_mode, S_IFDIR | 0700);
  write_file("a", "", 0);
  assert_ok(FS(rename, "a", "dir/b"));
  assert_ok(FS(link, "dir/b", "c"));
  assert_int_equal(stat_of("c").st_nlink, 2);
  assert_ok(FS(symlink, "dir/../c", "d", 0));
  assert_ok(FS(readlink, "d"));
  assert_string_equal(request.ptr, "dir/../c");
  assert_int_equal(FS(readlink, "c"), UV_EINVAL);
  char expected[PATH_MAX];
  assert_ok(FS(realpath, "d"));
  assert_string_equal(request.ptr, realpath("c", expected));
  assert_int_equal(FS(realpath, "a"), UV_ENOENT);
  assert_int_equal(FS(rmdir, "dir"), UV_ENOTEMPTY);
  assert_ok(FS(unlink, "dir/b"));
  assert_ok(FS(rmdir, "dir"));
  assert_int_equal(access("dir", F_OK), -1);
}

FS_TEST(temporary_names_are_left_in_the_request) {
  assert_ok(FS(mkdtemp, "dXXXXXX"));
  assert_true(S_ISDIR(stat_of(request.path).st_mode));
  int fd = (int)FS(mkstemp, "fXXXXXX");
  assert_int_equal(stat_of(request.path).st_mode, S_IFREG | 0600);
  assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
  close(fd);
  assert_int_equal(FS(mkstemp, "fXXXXX"), UV_EINVAL);
  assert_string_equal(request.path, "");
  assert_int_equal(FS(mkdtemp, "missing/XXXXXX"), UV_ENOENT);
}

FS_TEST(modes_and_owners_change) {
  int fd = open_file("file", O_RDWR | O_CREAT);
  assert_ok(symlink("missing", "link"));
  assert_ok(FS(chmod, "file", 04711));
  assert_int_equal(stat_of("file").st_mode & ALLPERMS, 04711);
  assert_ok(FS(chown, "file", getuid(), getgid()));
  assert_int_equal(stat_of("file").st_mode & ALLPERMS, 0711);
  assert_ok(FS(fchmod, fd, 04700));
  assert_ok(FS(fchown, fd, getuid(), -1));
  assert_int_equal(stat_of("file").st_mode & ALLPERMS, 0700);
  assert_ok(FS(lchown, "link", -1, getgid()));
  assert_int_equal(FS(chown, "link", -1, getgid()), UV_ENOENT);
  close(fd);
}

FS_TEST(times_keep_their_fractions_and_may_be_left_alone) {
  since_libuv(52);
  int fd = open_file("file", O_RDWR | O_CREAT);
  assert_ok(symlink("file", "link"));
  assert_ok(FS(utime, "link", 1 + 1.0 / 512, -1.25));
  assert_int_equal(stat_of("file").st_atim.tv_nsec, 1953125);
  assert_int_equal(stat_of("file").st_mtim.tv_sec, -2);
  assert_int_equal(stat_of("file").st_mtim.tv_nsec, 750000000);
  assert_ok(FS(lutime, "link", 7, 8));
  assert_int_equal(stat_of("link").st_mtime, 8);
  time_t before = time(NULL);
  assert_ok(FS(futime, fd, UV_FS_UTIME_OMIT, UV_FS_UTIME_NOW));
  assert_int_equal(stat_of("file").st_atime, 1);
  assert_true(stat_of("file").st_mtime >= before);
  close(fd);
}

static void make_entries(void) {
  write_file("b", "", 0);
  assert_ok(mkdir("a", 0700));
  assert_ok(symlink("b", "C"));
  assert_ok(mkfifo(".d", 0600));
  int fd = socket(AF_UNIX, SOCK_STREAM, 0);
  assert_ok(bind(fd, &(struct sockaddr){AF_UNIX, "e"}, sizeof(struct sockaddr)));
  close(fd);
}

FS_TEST(scandir_lists_in_byte_order) {
  make_entries();
  uv_dirent_t entry;
  assert_int_equal(FS(scandir, ".", 0), 5);
  while (uv_fs_scandir_next(&request, &entry) == 0)
    note("%s:%d", entry.name, entry.type);
  assert_notes(".d:4 C:3 a:2 b:1 e:5");
  assert_int_equal(uv_fs_scandir_next(&request, &entry), UV_EOF);
  assert_int_equal(FS(scandir, ".", 0), 5); /* and is cleaned up half-way */
  assert_ok(uv_fs_scandir_next(&request, &entry));
  assert_ok(FS(scandir, "a", 0));
  assert_int_equal(uv_fs_scandir_next(&request, &entry), UV_EOF);
  assert_int_equal(FS(scandir, "b", 0), UV_ENOTDIR);
  assert_int_equal(uv_fs_scandir_next(&request, &entry), UV_ENOTDIR);
}

FS_TEST(scandir_lists_a_large_directory) {
  char name[200];
  for (int i = 0; i < 300; i++) {
    snprintf(name, sizeof name, "%0150d", i * 7 % 300);
    write_file(name, "", 0);
  }
  assert_int_equal(FS(scandir, ".", 0), 300);
  uv_dirent_t entry;
  for (int i = 0; i < 300; i++) {
    assert_ok(uv_fs_scandir_next(&request, &entry));
    assert_int_equal(strtol(entry.name, NULL, 10), i);
  }
}

FS_TEST(readdir_lists_in_batches) {
  make_entries();
  assert_int_equal(FS(opendir, "b"), UV_ENOTDIR);
  assert_ok(FS(opendir, "."));
  uv_dir_t *dir = request.ptr;
  uv_dirent_t entries[2];
  dir->dirents = entries;
  dir->nentries = COUNT_OF(entries);
  unsigned types = 0;
  for (ssize_t count; (count = FS(readdir, dir)) > 0; note("%zd", count))
    for (int i = 0; i < count; i++)
      types |= 1U << entries[i].type;
  assert_notes("2 2 1");
  assert_int_equal(types, 0x3e);
  assert_ok(FS(closedir, dir));
}

FS_TEST(copyfile_replaces_contents_and_mode) {
  write_file("source", "abc", 3);
  write_file("copy", "something longer", 16);
  assert_ok(chmod("source", 0751));
  assert_int_equal(FS(copyfile, "source", "copy", UV_FS_COPYFILE_EXCL), UV_EEXIST);
  assert_int_equal(FS(copyfile, "missing", "copy", 0), UV_ENOENT);
  assert_contents("copy", "something longer");
  assert_ok(FS(copyfile, "source", "copy", UV_FS_COPYFILE_FICLONE));
  assert_contents("copy", "abc");
  assert_int_equal(stat_of("copy").st_mode & ALLPERMS, 0751);
  assert_ok(FS(copyfile, "source", "./source", 0));
  assert_contents("source", "abc");
  bool cloned = FS(copyfile, "source", "clone", UV_FS_COPYFILE_FICLONE_FORCE) == 0;
  assert_int_equal(access("clone", F_OK) == 0, cloned);
  assert_int_equal(FS(copyfile, "/", "copy", 0), UV_EISDIR);
  assert_int_equal(access("copy", F_OK), -1);
}

FS_TEST(sendfile_takes_files_and_pipes) {
  write_file("source", "abcdef", 6);
  const int files[2] = {open_file("source", O_RDONLY), open_file("copy", O_WRONLY | O_CREAT)};
  int ends[2];
  assert_ok(pipe(ends));
  assert_int_equal(FS(sendfile, files[1], files[0], 4, 99), 2);
  assert_ok(FS(sendfile, files[1], files[0], 6, 99));
  assert_int_equal(FS(sendfile, ends[1], files[0], 1, 3), 3);
  close(ends[1]);
  assert_int_equal(FS(sendfile, files[1], ends[0], 0, 99), 3);
  assert_contents("copy", "efbcd");
  assert_ok(lseek(files[0], 0, SEEK_CUR));
  assert_int_equal(FS(sendfile, files[0], files[0], 0, 1), UV_EBADF);
  close(ends[0]);
  close_both(files);
}

static void receive_blocks(void *fd) {
  char block[BLOCK_BYTES];
  sleep_ms(20);
  for (int i = 0; i < 200; i++) {
    assert_int_equal(recv(*(int *)fd, block, sizeof block, MSG_WAITALL), sizeof block);
    assert_int_equal(block_index(block), i);
  }
}

FS_TEST(sendfile_waits_for_room_in_a_socket) {
  since_libuv(52);
  write_blocks("source", 200);
  int fd = open_file("source", O_RDONLY), ends[2];
  assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
  set_nonblocking(ends[1]);
  uv_thread_t reader;
  assert_ok(uv_thread_create(&reader, receive_blocks, &ends[0]));
  assert_int_equal(FS(sendfile, ends[1], fd, 0, 200 * BLOCK_BYTES), 200 * BLOCK_BYTES);
  assert_ok(uv_thread_join(&reader));
  close(ends[0]);
  assert_int_equal(FS(sendfile, ends[1], fd, 0, 1), UV_EPIPE);
  close_both((int[]){fd, ends[1]});
}
