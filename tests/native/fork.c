/* A loop that a forked child inherits. */
#include "tools.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>

static int fds[2], own[2];
static struct probe probe;
static struct call call;
static char byte;
static gyre_async async;
static int wake_ups;

static void count_wake_up(gyre_loop *unused UNUSED, gyre_async *own_async UNUSED) {
  wake_ups++;
}

static void use_everything(void) {
  struct gate gate = {.open = true};
  submit_gate(&gate, 0);
  run_until_positive(&gate.callbacks);
  gyre_async_send(&async);
  run_until_positive(&wake_ups);
  feed(fds, "x");
  assert_int_equal(events_of_turn(&probe), GYRE_IN);
  assert_int_equal(drain(fds[0]), 1);
  feed(own, "y");
  assert_int_equal(result_of(&call), 1);
  assert_int_equal(byte, 'y');
  assert_backend(gyre_loop_backend(loop));
}

static void use_everything_after_saying_so(void) {
  int before = count_open_fds();
  assert_ok(gyre_loop_fork(loop));
  assert_int_equal(count_open_fds(), before);
  use_everything();
}

static void use_everything_in_a_grandchild(void) {
  turns(1);
  run_in_child(use_everything);
}

static void start_everything(void) {
  make_socket_pair(fds);
  make_socket_pair(own);
  start_probe(&probe, fds[0], GYRE_IN);
  start_recv(&call, own[0], &byte, 1);
  wake_ups = call.callbacks = probe.callbacks = 0;
  gyre_async_start(loop, &async, count_wake_up);
  turns(2);
}

static void stop_everything(void) {
  gyre_async_stop(loop, &async);
  discard_both(fds);
  discard_both(own);
  run();
  gyre_pool_shutdown();
}

TEST(a_child_goes_on_with_what_was_started) {
  void (*const children[])(void) = {use_everything, use_everything_after_saying_so,
                                    use_everything_in_a_grandchild};
  for (size_t i = 0; i < COUNT_OF(children); i++) {
    start_everything();
    run_in_child(children[i]);
    assert_ok(gyre_loop_fork(loop));
    use_everything();
    stop_everything();
  }
}

static void stop_and_destroy(void) {
  assert_ok(gyre_cancel(loop, &call.op));
  gyre_async_send(&async);
  stop_everything();
  assert_int_equal(call.result, -ECANCELED);
  assert_ok(gyre_loop_destroy(loop));
}

static void only_close(void) {
  discard(fds[0]);
  discard(own[0]);
}

TEST(hazard_03_nothing_that_a_child_closes_or_runs_disturbs_the_parent) {
  start_everything();
  run_in_child(stop_and_destroy);
  run_in_child(only_close);
  assert_sleeps();
  assert_int_equal(wake_ups + call.callbacks + probe.callbacks, 0);
  use_everything();
  stop_everything();
}

static void run_without_the_socket(void) {
  discard(own[0]);
  assert_int_equal(result_of(&call), -ECANCELED);
  turns(3);
}

TEST(hazard_03_a_child_takes_no_completion_of_the_parent) {
  start_everything();
  assert_int_equal(write(own[1], "z", 1), 1);
  run_in_child(run_without_the_socket);
  assert_int_equal(result_of(&call), 1);
  assert_int_equal(byte, 'z');
  stop_everything();
}

static void destroy_at_once(void) {
  assert_ok(gyre_loop_destroy(loop));
}

static void embed_afresh(void) {
  int fd = gyre_loop_fd(loop);
  turns(1);
  feed(fds, "x");
  await_events(fd, POLLIN);
  assert_int_equal(events_of_turn(&probe), GYRE_IN);
  drain(fds[0]);
}

TEST(a_child_may_destroy_or_embed_the_loop) {
  make_socket_pair(fds);
  start_probe(&probe, fds[0], GYRE_IN);
  assert_true(gyre_loop_fd(loop) >= 0);
  turns(1);
  run_in_child(destroy_at_once);
  run_in_child(embed_afresh);
  embed_afresh();
  discard_both(fds);
}

static struct gate gates[2];

static void outlive_the_parents_jobs(void) {
  for (int i = 0; i < 2; i++)
    gyre_unref(loop, &gates[i].job.source);
  struct gate gate = {.open = true};
  submit_gate(&gate, 0);
  run();
  assert_int_equal(gate.callbacks, 1);
  assert_false(gates[1].entered);
}

TEST(a_child_has_a_pool_of_its_own_without_the_parents_jobs) {
  assert_ok(gyre_pool_configure(1, NULL));
  for (int i = 0; i < 2; i++)
    submit_gate(&gates[i], 0);
  await_flag(&gates[0].entered);
  run_in_child(outlive_the_parents_jobs);
  gates[0].open = gates[1].open = true;
  run();
  assert_true(gates[1].entered);
  gyre_pool_shutdown();
}

static void ignore_job(gyre_loop *unused UNUSED, gyre_job *job UNUSED, int status UNUSED) {
}

static void post_a_job(void) {
  gyre_job job = {0};
  gyre_job_post(loop, &job, 0, ignore_job);
  run();
}

TEST(a_job_that_a_child_posts_does_not_rouse_the_parents_embedder) {
  int fd = gyre_loop_fd(loop);
  turns(3);
  run_in_child(post_a_job);
  turns(3);
  assert_false(is_readable(fd));
}

static gyre_async asyncs[20000];
static atomic_bool sending;

static void *send_all(void *unused) {
  for (size_t i = 0; i < COUNT_OF(asyncs); i++) {
    gyre_async_send(&asyncs[i]);
    sending = true;
  }
  return unused;
}

static void run_while_a_thread_sends(void) {
  pthread_t thread;
  assert_ok(pthread_create(&thread, NULL, send_all, NULL));
  while (!sending)
    sched_yield();
  turns(1);
  assert_ok(pthread_join(thread, NULL));
  turns(1);
  assert_int_equal(wake_ups, COUNT_OF(asyncs));
  assert_ok(gyre_loop_destroy(loop));
}

TEST(a_thread_of_the_child_may_send_while_the_loop_notices_the_fork) {
  wake_ups = 0;
  for (size_t i = 0; i < COUNT_OF(asyncs); i++)
    gyre_async_start(loop, &asyncs[i], count_wake_up);
  for (int round = 0; round < 30; round++)
    run_in_child(run_while_a_thread_sends);
}

static void close_what_the_parent_writes(void) {
  struct call closer = {0};
  struct gate gate = {.open = true};
  gyre_unref(loop, &call.op.source);
  for (int i = 0; i < 2; i++)
    gyre_unref(loop, &gates[i].job.source);
  submit_gate(&gate, 0);
  assert_ok(gyre_close(loop, &closer.op, fds[1], record));
  run();
  assert_int_equal(closer.callbacks, 1);
  assert_int_equal(gate.callbacks, 1);
  assert_int_equal(call.callbacks + gates[0].callbacks + gates[1].callbacks, 0);
  gyre_pool_shutdown();
  destroy_at_once();
}

TEST(a_child_does_not_wait_for_what_the_parents_pool_has) {
  assert_ok(gyre_pool_configure(1, NULL));
  memset(gates, 0, sizeof gates);
  call.callbacks = 0;
  for (int i = 0; i < 2; i++)
    submit_gate(&gates[i], 0);
  await_flag(&gates[0].entered);
  fds[0] = open(".", O_RDONLY);
  fds[1] = open("file", O_WRONLY | O_CREAT, 0600);
  assert_ok(gyre_write(loop, &call.op, fds[1], "x", 1, -1, record));
  turns(2);
  run_in_child(destroy_at_once);
  run_in_child(close_what_the_parent_writes);
  gates[0].open = gates[1].open = true;
  run();
  assert_int_equal(result_of(&call), 1);
  discard_both(fds);
  gyre_pool_shutdown();
}

static void close_what_the_parent_has_begun(void) {
  gyre_unref(loop, &call.op.source);
  turns(3);
  discard_both(fds);
  assert_int_equal(call.callbacks, 0);
  destroy_at_once();
}

TEST(a_write_that_has_begun_stays_the_parents) {
  static char bytes[100000];
  call.callbacks = 0;
  make_link(LINK_PIPE, fds);
  assert_ok(fcntl(fds[1], F_SETFL, 0));
  assert_ok(gyre_write(loop, &call.op, fds[1], bytes, sizeof bytes, -1, record));
  turns(2);
  size_t received = drain(fds[0]);
  run_in_child(close_what_the_parent_has_begun);
  assert_false(is_readable(fds[0]));
  assert_int_equal(result_of(&call), sizeof bytes);
  assert_int_equal(received + drain(fds[0]), sizeof bytes);
  discard_both(fds);
}
