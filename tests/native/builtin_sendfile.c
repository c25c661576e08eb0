/* gyre_sendfile from a slow disk: this program's sendfile(2) lasts until the test ends it. */
#include "bulk.h"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>

static atomic_bool has_entered, disk_is_done;
static int out[2], file;
static struct call call = {.name = "sendfile"}, other;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
ssize_t sendfile(int to_fd, int from_fd, off_t *offset, size_t length) {
  has_entered = true;
  while (!disk_is_done)
    sleep_ms(1);
  return syscall(SYS_sendfile, to_fd, from_fd, offset, length);
}

static void wait_for_disk(void) {
  has_entered = disk_is_done = false;
  write_file("file", "abc", 3);
  file = open("file", O_RDONLY | O_CLOEXEC);
  make_socket_pair(out);
  assert_ok(gyre_sendfile(loop, &call.op, out[1], file, 0, 3, record));
  while (!has_entered)
    run_for_ms(1);
}

TEST(hazard_30_timers_fire_and_the_close_of_either_fd_waits_for_the_worker) {
  for (int closes_file = 0; closes_file < 2; closes_file++) {
    wait_for_disk();
    int fd = closes_file ? file : out[1];
    other = (struct call){.name = "close"};
    assert_int_equal(gyre_release_fd(loop, fd), -EBUSY);
    assert_ok(gyre_close(loop, &other.op, fd, record));
    run_for_ms(3);
    assert_notes("");
    assert_true(fcntl(fd, F_GETFD) >= 0);
    disk_is_done = true;
    assert_ok(result_of(&other));
    assert_notes("sendfile close");
    assert_int_equal(result_of(&call), 3);
    assert_int_equal(drain(out[0]), 3);
    discard(closes_file ? out[1] : file);
    discard(out[0]);
  }
}

static void end_in_child(void) {
  assert_int_equal(result_of(&call), -ECANCELED);
  assert_int_equal(result_of(&other), -ECANCELED);
  discard(file);
  discard_both(out);
  assert_ok(gyre_loop_destroy(loop));
}

TEST(a_forked_child_does_not_wait_for_its_parents_worker) {
  struct iovec piece;
  wait_for_disk();
  other = (struct call){0};
  start_text(&other, out[1], &piece, ">");
  run_in_child(end_in_child);
  disk_is_done = true;
  assert_int_equal(result_of(&call), 3);
  assert_int_equal(result_of(&other), 1);
  assert_notes("sendfile");
  assert_int_equal(drain(out[0]), 4);
  discard(file);
  discard_both(out);
}
