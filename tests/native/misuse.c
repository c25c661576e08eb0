/* Calls that come at the wrong time or lack an argument, and must do no damage. */
#include "tools.h"

static void destroy_own_loop(gyre_loop *own, gyre_timer *timer UNUSED) {
  assert_int_equal(gyre_loop_destroy(own), -EBUSY);
  assert_in_range(gyre_run(own, GYRE_RUN_NOWAIT), 0, 1);
  assert_int_equal(gyre_loop_destroy(own), -EBUSY);
  note("refused");
}

TEST(a_callback_cannot_destroy_its_loop) {
  gyre_timer timer = {0};
  gyre_timer_start(loop, &timer, 0, destroy_own_loop);
  run();
  assert_notes("refused");
  assert_loop_works();
}

static void destroy_inherited_loop(void) {
  assert_ok(gyre_loop_destroy(loop));
}

static void fork_and_destroy(gyre_loop *unused UNUSED, gyre_timer *timer UNUSED) {
  run_in_child(destroy_inherited_loop);
  note("forked");
}

TEST(a_child_forked_in_a_callback_can_destroy_the_loop) {
  gyre_timer timer = {0};
  gyre_timer_start(loop, &timer, 0, fork_and_destroy);
  run();
  assert_notes("forked");
}

TEST(a_missing_loop_is_no_crash) {
  assert_int_equal(gyre_loop_create(NULL, NULL), -EINVAL);
  assert_mentions(gyre_last_error(), "nowhere to put");
  assert_ok(gyre_loop_destroy(NULL));
}

static void note_async(gyre_loop *unused UNUSED, gyre_async *async UNUSED) {
  note("woken");
}

TEST(a_send_before_the_start_does_nothing) {
  gyre_async async = {0};
  gyre_async_send(&async);
  gyre_async_start(loop, &async, note_async);
  turns(2);
  gyre_async_stop(loop, &async);
  assert_notes("");
}

static void note_job(gyre_loop *unused UNUSED, gyre_job *job UNUSED, int status) {
  note("job%d", status);
}

TEST(a_job_that_is_posted_twice_calls_back_once) {
  gyre_job job = {0};
  gyre_job_post(loop, &job, 0, note_job);
  gyre_job_post(loop, &job, 0, note_job);
  run();
  assert_notes("job0");
}

TEST(an_accept_with_an_address_but_no_length_loses_no_connection) {
  struct sockaddr_in address;
  struct call call = {0};
  const int listener = make_listener(&address);
  const int client = connect_to(&address);
  assert_int_equal(gyre_accept(loop, &call.op, listener, (struct sockaddr *)&address, NULL, record),
                   -EINVAL);
  assert_ok(gyre_accept(loop, &call.op, listener, NULL, NULL, record));
  assert_ok(close((int)result_of(&call)));
  discard(listener);
  close(client);
}

static void assert_recv_fails_beside_a_watcher(int fd, int error) {
  struct probe probe = {0};
  struct call call = {0};
  char byte;
  start_probe(&probe, fd, GYRE_IN);
  turns(2);
  start_recv(&call, fd, &byte, 1);
  assert_int_equal(result_of(&call), error);
  assert_ok(gyre_release_fd(loop, fd));
}

TEST(a_receive_that_can_never_work_fails_although_the_fd_is_watched) {
  struct sockaddr_in address;
  int fds[2];
  make_link(LINK_PIPE, fds);
  assert_recv_fails_beside_a_watcher(fds[0], -ENOTSOCK);
  discard_both(fds);
  const int listener = make_listener(&address);
  assert_recv_fails_beside_a_watcher(listener, -ENOTCONN);
  discard(listener);
}
