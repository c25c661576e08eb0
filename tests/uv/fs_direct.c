/* The results of requests that go to the disk: O_DIRECT transfers, uncached reads and fsync. */
#include "disk_calls.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/uio.h>

TEST(many_direct_or_uncached_reads_in_flight_get_the_right_bytes) {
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

TEST(many_direct_writes_in_flight_all_arrive) {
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

TEST(vectored_and_unaligned_writes_match_the_syscall) {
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
