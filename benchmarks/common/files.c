/* The files of file workloads. A block is letters, with its number at both ends. */
#include "bench.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

enum { STAMP_SIZE = sizeof(uint64_t), BODY_SIZE = BLOCK_BYTES - 2 * STAMP_SIZE };
enum { DISK_BLOCKS = 16384, OVERWRITTEN_BLOCKS = 4096 };
/* Odd, so that multiples of it visit every block, and far enough apart to defeat read-ahead. */
enum { SCATTER = 6151 };

/* Added to the stamps of overwrites, so that those of an earlier run cannot pass for them. */
static uint64_t run_stamp;

char *allocate_block(void) {
  char *block = aligned_alloc(BLOCK_BYTES, BLOCK_BYTES);
  if (!block)
    fail("out of memory");
  memcpy(block + STAMP_SIZE, pattern(), BODY_SIZE);
  return block;
}

void stamp_block(char *block, uint64_t number) {
  memcpy(block, &number, STAMP_SIZE);
  memcpy(block + STAMP_SIZE + BODY_SIZE, &number, STAMP_SIZE);
}

static bool body_is_right(char *block) {
  bool right = memcmp(block + STAMP_SIZE, pattern(), BODY_SIZE) == 0;
  memset(block, 0, BLOCK_BYTES);
  return right;
}

static void check(char *block, uint64_t number, long length, bool whole) {
  if (need(length, "read") != BLOCK_BYTES || memcmp(block, &number, STAMP_SIZE) != 0 ||
      memcmp(block + STAMP_SIZE + BODY_SIZE, &number, STAMP_SIZE) != 0 ||
      (whole && !body_is_right(block)))
    fail("block %" PRIu64 " has the wrong bytes", number);
  stamp_block(block, UINT64_MAX);
}

/* Comparing every byte would cost a good part of a cached read, so the window checks the ends. */
void check_block(char *block, uint64_t number, long length) {
  check(block, number, length, meter_warming_up());
}

void check_written(int fd, uint64_t writes) {
  char *block = allocate_block();
  for (uint64_t number = 0; number < writes && number < CACHED_BLOCKS; number++)
    check(block, number, pread(fd, block, BLOCK_BYTES, (off_t)number * BLOCK_BYTES), true);
  free(block);
}

static void write_blocks(const char *path, size_t count) {
  int fd = (int)need_call(open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), path);
  char *block = allocate_block();
  for (size_t number = 0; number < count; number++) {
    stamp_block(block, number);
    if (need_call(write(fd, block, BLOCK_BYTES), path) != BLOCK_BYTES)
      fail("%s: the disk is full", path);
  }
  /* Dirty pages could not be dropped, and their write-back would disturb a later run. */
  need_call(fsync(fd), path);
  close(fd);
  free(block);
}

const char *file_of_blocks(size_t count) {
  static char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/gyre-bench-%zu-blocks", options.dir, count);
  struct stat about;
  if (stat(path, &about) != 0 || (size_t)about.st_size != count * BLOCK_BYTES) {
    unlink(path);
    write_blocks(path, count);
  }
  return path;
}

int open_blocks(size_t count, int flags) {
  const char *path = file_of_blocks(count);
  int fd = open(path, O_CLOEXEC | flags);
  if (fd < 0 && errno == EINVAL)
    skip("the folder's file system has no O_DIRECT");
  return (int)need_call(fd, path);
}

int open_scratch_file(void) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/gyre-bench-XXXXXX", options.dir);
  int fd = (int)need_call(mkostemp(path, O_CLOEXEC), path);
  unlink(path);
  return fd;
}

void need_disk(void) {
  struct statfs about;
  need_call(statfs(options.dir, &about), options.dir);
  if (about.f_type == TMPFS_MAGIC || about.f_type == RAMFS_MAGIC)
    skip("the folder is in memory: choose one on a disk with --dir");
}

int open_direct(void) {
  need_disk();
  return open_blocks(DISK_BLOCKS, O_RDONLY | O_DIRECT);
}

int open_uncached(void) {
  need_disk();
  int fd = open_blocks(DISK_BLOCKS, O_RDONLY);
  need(-posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM), "posix_fadvise");
  return fd;
}

uint64_t scattered_block(uint64_t read) {
  return read * SCATTER % DISK_BLOCKS;
}

static void drop_cached_pages(int fd) {
  need(-posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED), "posix_fadvise");
}

void keep_uncached(int fd, uint64_t read) {
  if (read % DISK_BLOCKS == 0)
    drop_cached_pages(fd);
}

int open_overwritten(void) {
  need_disk();
  int fd = open_blocks(OVERWRITTEN_BLOCKS, O_WRONLY | O_DIRECT);
  drop_cached_pages(fd); /* or each write would first have to */
  run_stamp = clock_ns();
  return fd;
}

uint64_t stamp_overwrite(char *block, uint64_t write) {
  uint64_t number = scattered_block(write) % OVERWRITTEN_BLOCKS;
  stamp_block(block, run_stamp + number);
  return number;
}

void check_overwritten(uint64_t writes) {
  int fd = open_blocks(OVERWRITTEN_BLOCKS, O_RDONLY);
  char *block = allocate_block();
  for (uint64_t write = 0; write < writes && write < OVERWRITTEN_BLOCKS; write++) {
    uint64_t number = scattered_block(write) % OVERWRITTEN_BLOCKS;
    check(block, run_stamp + number, pread(fd, block, BLOCK_BYTES, (off_t)number * BLOCK_BYTES),
          true);
  }
  free(block);
  close(fd);
}
