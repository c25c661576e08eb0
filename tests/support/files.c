#include "files.h"

#include <stdlib.h>
#include <termios.h>

void write_blocks(const char *path, int count) {
  int fd = open_file(path, O_WRONLY | O_CREAT | O_TRUNC);
  char block[BLOCK_BYTES];
  for (int i = 0; i < count; i++) {
    memset(block, i + 1, sizeof block);
    assert_int_equal(write(fd, block, sizeof block), sizeof block);
  }
  close(fd);
}

int block_index(const void *block) {
  const unsigned char *bytes = block;
  assert_memory_equal(bytes, bytes + 1, BLOCK_BYTES - 1);
  return bytes[0] - 1;
}

void settle_atime(const char *path) {
  int fd = open_file(path, O_RDONLY);
  char byte;
  for (int tries = 0; tries < 20; tries++) { /* with noatime it never moves */
    assert_int_equal(pread(fd, &byte, 1, 0), 1);
    const struct stat about = stat_of(path);
    if (about.st_atim.tv_sec - about.st_ctim.tv_sec > 0 ||
        (about.st_atim.tv_sec == about.st_ctim.tv_sec &&
         about.st_atim.tv_nsec > about.st_ctim.tv_nsec))
      break;
    sleep_ms(1);
  }
  close(fd);
}

void evict(int fd, off_t offset) {
  assert_ok(fsync(fd));
  assert_ok(posix_fadvise(fd, offset, 0, POSIX_FADV_DONTNEED));
}

int open_file(const char *path, int flags) {
  int fd = open(path, flags | O_CLOEXEC, 0644);
  assert_true(fd >= 0);
  return fd;
}

int open_direct(const char *path, int flags) {
  int fd = open_file(path, flags);
  assert_true(fcntl(fd, F_SETFL, O_DIRECT) == 0 || errno == EINVAL);
  return fd;
}

void make_terminal(int fds[2]) {
  fds[1] = open_file("/dev/ptmx", O_RDWR | O_NOCTTY);
  assert_ok(unlockpt(fds[1]));
  fds[0] = open_file(ptsname(fds[1]), O_RDWR | O_NOCTTY);
  struct termios mode;
  assert_ok(tcgetattr(fds[0], &mode));
  cfmakeraw(&mode);
  assert_ok(tcsetattr(fds[0], TCSANOW, &mode));
}

void set_nonblocking(int fd) {
  assert_ok(fcntl(fd, F_SETFL, O_NONBLOCK));
}

void close_both(const int fds[2]) {
  assert_ok(close(fds[0]));
  assert_ok(close(fds[1]));
}

struct stat stat_of(const char *path) {
  struct stat about;
  assert_ok(lstat(path, &about));
  return about;
}

void assert_contents(const char *path, const char *expected) {
  char text[256] = "";
  int fd = open_file(path, O_RDONLY);
  assert_int_equal(read(fd, text, sizeof text - 1), strlen(expected));
  assert_string_equal(text, expected);
  close(fd);
}
