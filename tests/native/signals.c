/* gyre_catch_signal. */
#include "tools.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>

struct catcher {
  gyre_op op;
  int heard, ends;
  ssize_t number, last_result;
};

static void on_signal(gyre_loop *unused UNUSED, gyre_op *op, ssize_t result) {
  struct catcher *catcher = GYRE_CONTAINER_OF(op, struct catcher, op);
  *(result > 0 ? &catcher->number : &catcher->last_result) = result;
  ++*(result > 0 ? &catcher->heard : &catcher->ends);
}

static void start(struct catcher *catcher, int number) {
  *catcher = (struct catcher){0};
  assert_ok(gyre_catch_signal(loop, &catcher->op, number, on_signal));
}

static void stop(struct catcher *catcher) {
  assert_ok(gyre_cancel(loop, &catcher->op));
  run_until_positive(&catcher->ends);
  assert_int_equal(catcher->last_result, -ECANCELED);
}

static void hear_once(struct catcher *catcher, int number) {
  run_until_positive(&catcher->heard);
  turns(3);
  assert_int_equal(catcher->heard, 1);
  assert_int_equal(catcher->number, number);
  catcher->heard = 0;
}

TEST(signals_merge_and_reach_only_their_own_operations) {
  struct catcher first, second, other;
  start(&first, SIGUSR1);
  start(&second, SIGUSR1);
  start(&other, SIGRTMIN + 1);
  assert_ok(raise(SIGUSR1));
  assert_ok(raise(SIGUSR1));
  assert_int_equal(first.heard, 0);
  hear_once(&first, SIGUSR1);
  hear_once(&second, SIGUSR1);
  assert_int_equal(other.heard, 0);
  stop(&first);
  assert_ok(raise(SIGUSR1));
  assert_ok(raise(SIGRTMIN + 1));
  hear_once(&second, SIGUSR1);
  hear_once(&other, SIGRTMIN + 1);
  stop(&second);
  stop(&other);
}

static volatile sig_atomic_t handled;

static void own_handler(int number UNUSED) {
  handled++;
}

TEST(each_loop_gets_the_signal_and_the_last_restores_the_handler) {
  gyre_loop *second_loop;
  struct catcher here, there = {0};
  assert_ptr_equal(signal(SIGUSR1, own_handler), SIG_DFL);
  assert_ok(gyre_loop_create(NULL, &second_loop));
  start(&here, SIGUSR1);
  assert_ok(gyre_catch_signal(second_loop, &there.op, SIGUSR1, on_signal));
  assert_ok(raise(SIGUSR1));
  while (there.heard == 0)
    gyre_run(second_loop, GYRE_RUN_ONCE);
  assert_ok(gyre_cancel(second_loop, &there.op));
  assert_ok(gyre_run(second_loop, GYRE_RUN_DEFAULT));
  assert_ok(gyre_loop_destroy(second_loop));
  hear_once(&here, SIGUSR1);
  assert_ok(raise(SIGUSR1));
  hear_once(&here, SIGUSR1);
  stop(&here);
  assert_int_equal(handled, 0);
  assert_ok(raise(SIGUSR1));
  assert_int_equal(handled, 1);
  assert_ptr_equal(signal(SIGUSR1, SIG_DFL), own_handler);
}

TEST(a_signal_that_cannot_be_caught_is_refused_with_the_reason) {
  static const struct {
    int number;
    const char *words;
  } cases[] = {{0, "no such signal"},   {-1, "no such signal"},  {65, "no such signal"},
               {SIGKILL, "the kernel"}, {SIGSTOP, "the kernel"}, {SIGSEGV, "faulting"},
               {32, "the C library"}};
  gyre_op op = {0};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    assert_int_equal(gyre_catch_signal(loop, &op, cases[i].number, on_signal), -EINVAL);
    assert_mentions(gyre_last_error(), cases[i].words);
  }
  assert_false(gyre_alive(loop));
}

TEST(a_pause_a_cancel_and_a_deadline_lose_no_signal) {
  struct catcher catcher;
  start(&catcher, SIGUSR1);
  assert_ok(gyre_pause(loop, &catcher.op));
  assert_ok(raise(SIGUSR1));
  assert_sleeps();
  assert_int_equal(catcher.heard, 0);
  assert_ok(gyre_resume(loop, &catcher.op));
  hear_once(&catcher, SIGUSR1);

  assert_ok(raise(SIGUSR1));
  stop(&catcher);
  assert_int_equal(catcher.heard, 0);
  start(&catcher, SIGUSR1);
  hear_once(&catcher, SIGUSR1);

  assert_ok(gyre_set_deadline(loop, &catcher.op, gyre_now_ns(loop) + MS));
  run();
  assert_int_equal(catcher.last_result, -ETIMEDOUT);
  start(&catcher, SIGUSR1);
  turns(3);
  assert_int_equal(catcher.heard, 0);
  stop(&catcher);
}

TEST(an_unreferenced_or_chained_signal_operation_holds_nothing) {
  struct catcher first, chained = {0};
  start(&first, SIGUSR1);
  gyre_unref(loop, &first.op.source);
  assert_false(gyre_alive(loop));
  gyre_ref(loop, &first.op.source);
  assert_ok(gyre_catch_signal(loop, gyre_after(&first.op, &chained.op), SIGUSR2, on_signal));
  assert_ptr_equal(signal(SIGUSR2, SIG_DFL), SIG_DFL);
  stop(&first);
  run();
  assert_int_equal(chained.last_result, -ECANCELED);
}

static void *raise_later(void *unused) {
  sleep_ms(2);
  raise(SIGUSR1);
  return unused;
}

TEST(a_signal_to_another_thread_wakes_the_loop_and_its_embedder) {
  struct catcher catcher;
  start(&catcher, SIGUSR1);
  for (int is_embedded = 0; is_embedded < 2; is_embedded++) {
    pthread_t thread;
    int fd = is_embedded ? gyre_loop_fd(loop) : -1;
    turns(3);
    assert_ok(pthread_create(&thread, NULL, raise_later, NULL));
    if (is_embedded)
      await_events(fd, POLLIN);
    hear_once(&catcher, SIGUSR1);
    assert_ok(pthread_join(thread, NULL));
  }
  stop(&catcher);
}

static struct catcher parents, childs;

static void hear_only_the_childs(void) {
  assert_ok(raise(SIGUSR2));
  assert_ok(gyre_loop_fork(loop));
  hear_once(&childs, SIGUSR2);
  assert_int_equal(parents.heard, 0);
  assert_ok(raise(SIGUSR1));
  hear_once(&parents, SIGUSR1);
}

TEST(a_parent_and_its_child_keep_their_signals_apart) {
  start(&parents, SIGUSR1);
  start(&childs, SIGUSR2);
  assert_ok(raise(SIGUSR1));
  run_in_child(hear_only_the_childs);
  hear_once(&parents, SIGUSR1);
  assert_int_equal(childs.heard, 0);
  stop(&parents);
  stop(&childs);
}

static atomic_bool storm_is_over;

static void *storm(void *unused) {
  while (!storm_is_over) {
    raise(SIGURG); /* which is ignored by default */
    sched_yield();
  }
  return unused;
}

/* For the sanitizers. */
TEST(loops_come_and_go_in_a_storm_of_signals) {
  pthread_t thread;
  assert_ok(pthread_create(&thread, NULL, storm, NULL));
  for (int i = 0; i < 10; i++) {
    gyre_loop *own_loop;
    struct catcher catcher = {0};
    assert_ok(gyre_loop_create(NULL, &own_loop));
    assert_ok(gyre_catch_signal(own_loop, &catcher.op, SIGURG, on_signal));
    while (catcher.heard == 0)
      gyre_run(own_loop, GYRE_RUN_ONCE);
    assert_ok(gyre_cancel(own_loop, &catcher.op));
    assert_ok(gyre_run(own_loop, GYRE_RUN_DEFAULT));
    assert_ok(gyre_loop_destroy(own_loop));
    assert_int_equal(catcher.number, SIGURG);
  }
  storm_is_over = true;
  assert_ok(pthread_join(thread, NULL));
}
