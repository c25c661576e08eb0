/* Vectored transfers, order at the position, changes of size and name, and registered buffers. */
#include "calls.h"
#include "files.h"

#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum { APPENDS = 16, KEEP_SIZE = 1, PUNCH_HOLE = 2, NO_REPLACE = 1 };

static struct call calls[APPENDS];
static char text[32];

TEST(pieces_are_written_and_read_at_an_offset_and_at_the_position) {
  const struct iovec out[] = {
      {(char *)"", 0}, {(char *)"ab", 2}, {(char *)"", 0}, {(char *)"cde", 3}};
  const struct iovec in[] = {{text + 4, 4}, {text, 4}, {text + 8, 20}};
  int fd = open_file("file", O_RDWR | O_CREAT);
  assert_int_equal(DO(writev, fd, out, 4, -1), 5);
  assert_int_equal(DO(writev, fd, out, 4, 4), 5);
  assert_int_equal(DO(writev, fd, NULL, 0, -1), 0);
  assert_contents("file", "abcdabcde");
  assert_int_equal(DO(readv, fd, in, 3, 1), 8);
  assert_memory_equal(text, "bcdebcda", 8);
  assert_int_equal(DO(readv, fd, in, 3, -1), 4);
  assert_int_equal(DO(readv, fd, in, 3, -1), 0);
  assert_int_equal(DO(readv, fd, in, IOV_MAX + 1, 0), -EINVAL);
  assert_int_equal(DO(writev, fd, NULL, 1, 0), -EINVAL);
  assert_int_equal(DO(writev, fd, out, 1, -2), -EINVAL);
  discard(fd);
}

TEST(appends_and_reads_at_the_position_keep_their_order) {
  static const char letters[] = "abcdefghijklmnop";
  struct iovec pieces[APPENDS];
  for (int round = 0; round < 12; round++) {
    int fd = open_file("file", O_RDWR | O_CREAT | O_TRUNC | (round % 2 ? O_APPEND : 0));
    for (int i = 0; i < APPENDS; i++) {
      pieces[i] = (struct iovec){(char *)letters + i, 1};
      if (i % 3)
        START(&calls[i], write, fd, letters + i, 1, -1);
      else
        START(&calls[i], writev, fd, &pieces[i], 1, -1);
    }
    for (int i = 0; i < APPENDS; i++)
      assert_int_equal(result_of(&calls[i]), 1);
    assert_contents("file", letters);
    assert_ok(lseek(fd, 0, SEEK_SET));
    evict(fd, 0);
    for (int i = 0; i < APPENDS; i++)
      START(&calls[i], read, fd, text + i, 1, -1);
    for (int i = 0; i < APPENDS; i++)
      assert_int_equal(result_of(&calls[i]), 1);
    assert_memory_equal(text, letters, APPENDS);
    discard(fd);
  }
}

static void fill_the_file(void) {
  const struct iovec pieces[] = {{(char *)"ab", 2}, {(char *)"cd", 2}};
  int fd = open_file("file", O_WRONLY | O_CREAT);
  signal(SIGXFSZ, SIG_IGN);
  assert_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){7, 7}));
  START(&calls[0], writev, fd, pieces, 2, -1);
  START(&calls[1], writev, fd, pieces, 2, -1);
  START(&calls[2], write, fd, "", 0, -1);
  assert_int_equal(result_of(&calls[0]), 4);
  assert_int_equal(result_of(&calls[1]), -EFBIG);
  assert_int_equal(result_of(&calls[2]), -EFBIG);
  assert_int_equal(DO(writev, fd, pieces, 2, 5), -EFBIG);
  assert_contents("file", "abcdaab");
}

TEST(a_writev_that_cannot_finish_fails_with_the_later_writes) {
  run_in_child(fill_the_file);
}

TEST(a_writev_waits_for_a_stream_whether_that_blocks_or_not) {
  static char out[400000], in[sizeof out];
  const struct iovec pieces[] = {{out, 100001}, {out + 100001, 0}, {out + 100001, 299999}};
  for (size_t i = 0; i < sizeof out; i++)
    out[i] = (char)(i % 251);
  for (int kind = 0; kind < 4; kind++) {
    int fds[2];
    assert_ok(kind < 2 ? pipe(fds) : socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
    if (kind % 2)
      set_nonblocking(fds[1]);
    START(calls, writev, fds[1], pieces, 3, -1);
    for (size_t done = 0; done < sizeof in; done += (size_t)sole_call.result) {
      const struct iovec rest[] = {{in + done, 1}, {in + done + 1, sizeof in - done - 1}};
      assert_true(DO(readv, fds[0], rest, 2, -1) > 0);
    }
    assert_int_equal(result_of(calls), sizeof out);
    assert_ok(memcmp(in, out, sizeof out));

    START(&calls[0], writev, fds[1], pieces, 3, -1);
    START(&calls[1], writev, fds[1], pieces, 3, -1);
    while (!is_readable(fds[0]))
      turns(1);
    assert_ok(gyre_cancel(loop, &calls[0].op));
    assert_in_range(result_of(&calls[0]), 1, sizeof out - 1);
    assert_int_equal(result_of(&calls[1]), -ECANCELED);
    discard_both(fds);
  }
}

TEST(names_are_made_changed_and_removed) {
  assert_ok(DO(mkdirat, AT_FDCWD, "dir", 0700));
  assert_int_equal(stat_of("dir").st_mode & (S_IFMT | 0777), S_IFDIR | 0700);
  assert_int_equal(DO(mkdirat, AT_FDCWD, "dir", 0700), -EEXIST);
  int dir = open_file("dir", O_DIRECTORY);
  write_file("old", "old", 3);
  write_file("dir/new", "new", 3);
  assert_int_equal(DO(renameat, AT_FDCWD, "old", dir, "new", NO_REPLACE), -EEXIST);
  assert_ok(DO(renameat, AT_FDCWD, "old", dir, "new", 0));
  assert_contents("dir/new", "old");
  assert_int_equal(DO(renameat, AT_FDCWD, "old", dir, "new", 0), -ENOENT);
  assert_int_equal(DO(renameat, AT_FDCWD, "old", dir, NULL, 0), -EINVAL);
  assert_int_equal(DO(unlinkat, AT_FDCWD, "dir", AT_REMOVEDIR), -ENOTEMPTY);
  assert_ok(DO(unlinkat, dir, "new", 0));
  assert_ok(DO(unlinkat, AT_FDCWD, "dir", AT_REMOVEDIR));
  assert_int_equal(access("dir", F_OK), -1);
  discard(dir);
}

TEST(sizes_are_changed) {
  write_file("file", "abcdef", 6);
  int fd = open_file("file", O_RDWR), read_only = open_file("file", O_RDONLY);
  for (int size = 5; size > 2; size--) {
    assert_ok(DO(ftruncate, fd, size));
    assert_int_equal(stat_of("file").st_size, size);
  }
  assert_int_equal(DO(ftruncate, fd, -1), -EINVAL);
  assert_int_equal(DO(ftruncate, read_only, 0), -EINVAL);
  assert_int_equal(DO(fallocate, read_only, 0, 0, 1), -EBADF);
  assert_int_equal(DO(fallocate, fd, 0, 0, 0), -EINVAL);
  assert_ok(DO(fallocate, fd, 0, BLOCK_BYTES, BLOCK_BYTES));
  assert_int_equal(stat_of("file").st_size, 2 * BLOCK_BYTES);
  ssize_t punched = DO(fallocate, fd, KEEP_SIZE | PUNCH_HOLE, 1, 1);
  assert_int_equal(pread(fd, text, 3, 0), 3);
  assert_memory_equal(text, punched == -EOPNOTSUPP ? "abc" : "a\0c", 3);
  discard(fd);
  discard(read_only);
}

static volatile sig_atomic_t signals;

static void count_signal(int number UNUSED) {
  signals++;
}

static void grow_beyond_the_limit(void) {
  int fd = open_file("file", O_WRONLY | O_CREAT);
  assert_ok(DO(ftruncate, fd, 1));
  signal(SIGXFSZ, count_signal);
  assert_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){7, 7}));
  assert_int_equal(DO(ftruncate, fd, 8), -EFBIG);
  assert_int_equal(DO(fallocate, fd, 0, 0, 8), -EFBIG);
  assert_int_equal(signals, 2);
}

TEST(a_size_beyond_the_limit_raises_its_signal) {
  run_in_child(grow_beyond_the_limit);
}

/* ---- Registered buffers ---- */

enum { BLOCKS = 4 };
static int file;
static char *memory;

static char *map_blocks(void *where) {
  char *start = mmap(where, BLOCKS * BLOCK_BYTES, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | (where ? MAP_FIXED : 0), -1, 0);
  assert_true(start != MAP_FAILED);
  return start;
}

/* The last two transfers end beyond the registered part. */
static void transfer_blocks(void) {
  for (int i = 0; i < BLOCKS; i++) {
    char *block = memory + i * BLOCK_BYTES;
    memset(block, i + 1, BLOCK_BYTES);
    assert_int_equal(DO(write, file, block, BLOCK_BYTES, i * BLOCK_BYTES), BLOCK_BYTES);
    memset(block, 0, BLOCK_BYTES);
    assert_int_equal(DO(read, file, block, BLOCK_BYTES, i * BLOCK_BYTES), BLOCK_BYTES);
    assert_int_equal(block_index(block), i);
  }
  assert_int_equal(DO(read, file, memory + BLOCK_BYTES, 3 * BLOCK_BYTES, 0), 3 * BLOCK_BYTES);
  assert_int_equal(block_index(memory + 3 * BLOCK_BYTES), 2);
}

TEST(registered_memory_follows_a_fork_a_thread_and_a_new_mapping) {
  write_file("file", "", 0);
  file = open_direct("file", O_RDWR);
  memory = map_blocks(NULL);
  assert_ok(gyre_register_buffer(loop, memory, 3 * BLOCK_BYTES));
  transfer_blocks();
  run_in_child(transfer_blocks);
  on_another_thread(transfer_blocks);
  for (int again = 0; again < 2; again++) {
    assert_ok(gyre_unregister_buffer(loop, memory));
    map_blocks(memory);
    if (again)
      transfer_blocks();
    assert_ok(gyre_register_buffer(loop, memory, 3 * BLOCK_BYTES));
    transfer_blocks();
  }
  assert_ok(gyre_unregister_buffer(loop, memory));
  assert_ok(munmap(memory, BLOCKS * BLOCK_BYTES));
  discard(file);
}

TEST(memory_may_be_unregistered_while_transfers_use_it) {
  static struct call writes[16];
  write_file("file", "", 0);
  file = open_direct("file", O_RDWR);
  memory = map_blocks(NULL);
  for (int round = 0; round < 5; round++) {
    assert_ok(gyre_register_buffer(loop, memory, BLOCK_BYTES));
    for (int i = 0; i < (int)COUNT_OF(writes); i++)
      START(&writes[i], write, file, memory, BLOCK_BYTES, i * BLOCK_BYTES);
    turns(1);
    assert_ok(gyre_unregister_buffer(loop, memory));
    for (size_t i = 0; i < COUNT_OF(writes); i++)
      assert_int_equal(result_of(&writes[i]), BLOCK_BYTES);
  }
  assert_ok(munmap(memory, BLOCKS * BLOCK_BYTES));
  discard(file);
}

static void cancel_and_run(void) {
  gyre_cancel(loop, &sole_call.op);
  run();
}

TEST(a_change_that_another_thread_cancels_too_late_gives_its_real_result) {
  write_file("file", "", 0);
  file = open_direct("file", O_RDWR);
  memory = map_blocks(NULL);
  for (int64_t size = BLOCK_BYTES; size <= 6 * BLOCK_BYTES; size += BLOCK_BYTES) {
    bool writes = size / BLOCK_BYTES % 2;
    if (writes)
      START(&sole_call, write, file, memory, BLOCK_BYTES, size - BLOCK_BYTES);
    else
      START(&sole_call, fallocate, file, 0, 0, (size_t)size);
    for (int tries = 0; stat_of("file").st_size < size; tries++) {
      turns(tries % 200 == 0); /* a backend may hand it back */
      usleep(100);
    }
    on_another_thread(cancel_and_run);
    assert_int_equal(result_of(&sole_call), writes ? BLOCK_BYTES : 0);
  }
  assert_ok(munmap(memory, BLOCKS * BLOCK_BYTES));
  discard(file);
}

TEST(registrations_are_checked) {
  static char bytes[130];
  assert_int_equal(gyre_unregister_buffer(loop, bytes), -ENOENT);
  assert_int_equal(gyre_register_buffer(loop, NULL, 1), -EINVAL);
  assert_int_equal(gyre_register_buffer(loop, bytes, 0), -EINVAL);
  assert_int_equal(gyre_register_buffer(loop, bytes, SIZE_MAX), -EINVAL);
  for (size_t i = 0; i < 64; i++)
    assert_ok(gyre_register_buffer(loop, bytes + 2 * i, 2));
  assert_int_equal(gyre_register_buffer(loop, bytes + 127, 2), -EEXIST);
  assert_int_equal(gyre_register_buffer(loop, bytes + 128, 2), -ENOSPC);
  assert_int_equal(gyre_unregister_buffer(loop, bytes + 1), -ENOENT);
  assert_int_equal(gyre_unregister_buffer(loop, NULL), -ENOENT);
  assert_ok(gyre_unregister_buffer(loop, bytes + 2));
  assert_ok(gyre_register_buffer(loop, bytes + 128, 2));
}
