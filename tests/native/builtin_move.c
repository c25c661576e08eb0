/* A loop that changes thread while an idle child has its ring. */
#include "tools.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static int fds[2], child_link[2];
static pid_t child;
static struct call call;
static char buffer[8];

/* A raw clone runs no fork handler. The child lives until end_child. */
static void start_child(bool is_raw) {
  assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, child_link));
  child = is_raw ? (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : fork();
  if (child == 0) {
    close(child_link[0]);
    _exit(write(child_link[1], "x", 1) != 1 || read(child_link[1], buffer, 1) != 0);
  }
  close(child_link[1]);
  assert_int_equal(read(child_link[0], buffer, 1), 1);
}

static void end_child(void) {
  int status;
  close(child_link[0]);
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
}

static void start_receiving(const char *settings, bool is_raw) {
  use_loop_with((gyre_options){.backend = "io_uring", .settings = settings});
  start_child(is_raw);
  make_socket_pair(fds);
  start_recv(&call, fds[0], buffer, sizeof buffer);
  turns(1);
}

static int released;

static void cancel_and_release(void) {
  turns(1);
  assert_ok(gyre_cancel(loop, &call.op));
  assert_int_equal(result_of(&call), -ECANCELED);
  released = gyre_release_fd(loop, fds[0]);
}

static void assert_old_request_takes_nothing(void) {
  memset(buffer, 0, sizeof buffer);
  feed(fds, "hello");
  sleep_ms(5);
  assert_int_equal(drain(fds[0]), 5);
  assert_string_equal(buffer, "");
}

static void close_and_await_the_end(void) {
  close(fds[0]);
  await_events(fds[1], POLLRDHUP);
  close(fds[1]);
}

TEST(hazard_29_a_move_lets_go_of_the_socket_and_the_buffer_while_the_child_lives) {
  static const struct {
    const char *settings;
    bool is_raw;
  } cases[] = {
      {"", false}, {"task_run=coop", false}, {"task_run=coop", true}, {"task_run=interrupt", true}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    start_receiving(cases[i].settings, cases[i].is_raw);
    on_another_thread(cancel_and_release);
    assert_ok(released);
    assert_old_request_takes_nothing();
    close_and_await_the_end();
    end_child();
  }
  use_loop_with((gyre_options){0});
}

TEST(hazard_29_a_release_says_so_if_a_raw_clone_keeps_the_old_ring) {
  start_receiving("ring_sockets=1", true);
  on_another_thread(cancel_and_release);
  assert_int_equal(released, -EBUSY);
  assert_old_request_takes_nothing();
  feed(fds, "hello");
  end_child();
  assert_int_equal(drain(fds[0]), 5);
  close_and_await_the_end();
  assert_string_equal(buffer, "");
  use_loop_with((gyre_options){0});
}

static void receive_and_close(void) {
  struct call closer = {0};
  assert_int_equal(result_of(&call), 5);
  assert_memory_equal(buffer, "hello", 5);
  assert_ok(gyre_close(loop, &closer.op, fds[0], record));
  assert_ok(result_of(&closer));
}

TEST(hazard_29_a_receive_goes_on_while_a_raw_clone_keeps_the_old_ring) {
  start_receiving("", true);
  feed(fds, "hello");
  on_another_thread(receive_and_close);
  end_child();
  await_events(fds[1], POLLRDHUP);
  close(fds[1]);
  use_loop_with((gyre_options){0});
}

static void run_and_then_end_the_child(void) {
  run_for_ms(5);
  end_child();
  assert_ok(result_of(&call));
}

TEST(hazard_29_a_move_does_not_wait_for_the_child_to_learn_what_a_kernel_worker_did) {
  struct statx about;
  use_loop_with((gyre_options){.backend = "io_uring", .settings = "cached_files=0,ring_files=1"});
  start_child(true);
  /* The worker's result needs an enter, which the run may or may not make in time. */
  for (int tries = 0;; tries++) {
    assert_true(tries < 10000);
    call.callbacks = 0;
    assert_ok(gyre_statx(loop, &call.op, AT_FDCWD, ".", 0, STATX_TYPE, &about, record));
    turns(1);
    if (call.callbacks == 0)
      break;
  }
  on_another_thread(run_and_then_end_the_child);
  assert_true(S_ISDIR(about.stx_mode));
  gyre_pool_shutdown();
  use_loop_with((gyre_options){0});
}
