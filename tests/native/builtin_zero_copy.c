/* Zero-copy sends on a ring, where they must not copy, and what becomes of them when it ends. */
#include "filter.h"
#include "zero_copy.h"

static void linger_on(const char *backend, const char *mode) {
  char settings[64];
  snprintf(settings, sizeof settings, "ring_sockets=1,sqpoll=0,task_run=%s", mode);
  use_loop_with((gyre_options){.backend = backend, .settings = settings});
  leave_bytes_queued();
  assert_string_equal(gyre_loop_backend(loop), "io_uring");
  assert_int_equal(counters().backend_bytes_sent, QUEUED);
  assert_int_equal(call.callbacks, 0);
}

static void finish_lingering(void) {
  run_for_ms(12);
  assert_int_equal(call.callbacks, 0);
  assert_int_equal(gyre_release_fd(loop, out[1]), -EBUSY);
  assert_int_equal(gyre_loop_destroy(loop), -EBUSY);
  assert_bulk_arrives(QUEUED);
  assert_int_equal(result_of(&call), QUEUED);
  discard_both(out);
  use_loop_with((gyre_options){0});
}

TEST(the_callback_waits_for_the_peer_in_each_mode) {
  const char *const modes[] = {"defer", "coop", "interrupt"};
  for (size_t i = 0; i < COUNT_OF(modes); i++) {
    linger_on("io_uring", modes[i]);
    finish_lingering();
  }
}

static void take_a_turn(void) {
  turns(1);
}

TEST(a_ring_that_is_left_for_them_holds_no_other_file) {
  int link[2];
  linger_on("io_uring", "defer");
  make_socket_pair(link);
  start_recv(&other, link[0], arrived, 1);
  turns(1);
  on_another_thread(take_a_turn);
  discard(link[0]);
  assert_int_equal(read(link[1], arrived, 1), 0);
  discard(link[1]);
  finish_lingering();
}

static void fall_back_while_lingering(void) {
  linger_on("auto", "defer");
  forbid(SYS_io_uring_enter, SECCOMP_RET_KILL_PROCESS);
  assert_loop_works();
  assert_string_equal(gyre_loop_backend(loop), "epoll");
  assert_ok(setenv("GYRE_BACKEND", "epoll", 1));
  finish_lingering();
}

TEST(a_fall_back_to_epoll_neither_waits_for_the_peer_nor_frees_the_bytes) {
  run_in_child(fall_back_while_lingering);
}
