/* Fork handlers that the program registered before it made a loop, as uvloop does. */
#include "libuv.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum stage { BEFORE, IN_PARENT, IN_CHILD, FIRST_IN_CHILD, STAGES };

static void (*actions[STAGES])(void);
static int calls;

static void act(enum stage stage) {
  void (*action)(void) = actions[stage];
  actions[stage] = NULL;
  if (action)
    action();
}

static void before(void) {
  act(BEFORE);
}

static void in_parent(void) {
  act(IN_PARENT);
}

static void in_child(void) {
  act(IN_CHILD);
}

static void first_in_child(void) {
  act(FIRST_IN_CHILD);
}

__attribute__((constructor)) static void register_handlers(void) {
  if (pthread_atfork(before, in_parent, in_child) != 0)
    abort();
}

/* This runs before any library's constructor, like a host that loads libuv with dlopen later. */
static void register_first_handler(void) {
  if (pthread_atfork(NULL, NULL, first_in_child) != 0)
    abort();
}
__attribute__((section(".preinit_array"),
               used)) static void (*const first_initializer)(void) = register_first_handler;

static void do_nothing(uv_work_t *work) {
  (void)work;
}

static void count_work(uv_work_t *work, int status) {
  (void)work;
  calls += status == 0;
}

static void count_timer(uv_timer_t *timer) {
  calls++;
  uv_close((uv_handle_t *)timer, NULL);
}

static void finish_one_job(void) {
  uv_work_t work;
  assert_ok(uv_queue_work(loop, &work, do_nothing, count_work));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
}

static void finish_one_timer(uv_loop_t *on) {
  uv_timer_t timer;
  assert_ok(uv_timer_init(on, &timer));
  assert_ok(uv_timer_start(&timer, count_timer, 1, 0));
  assert_ok(uv_run(on, UV_RUN_DEFAULT));
}

static void use_inherited_and_new_loop(void) {
  alarm(10); /* a child that is stuck must not outlive the test */
  assert_ok(uv_loop_fork(loop));
  finish_one_timer(loop);
  uv_loop_t fresh;
  assert_ok(uv_loop_init(&fresh));
  finish_one_timer(&fresh);
  assert_ok(uv_loop_close(&fresh));
}

static void expect_one_call(void) {
  assert_int_equal(calls, 1);
}

static void expect_no_call(void) {
  assert_int_equal(calls, 0);
}

static void expect_both_loops_used(void) {
  assert_int_equal(calls, 2);
  finish_one_timer(loop);
  assert_int_equal(calls, 3);
}

static void fork_with(enum stage stage, void (*action)(void), void (*child)(void)) {
  finish_one_job(); /* the pool is running */
  calls = 0;
  actions[stage] = action;
  run_in_child(child);
  actions[stage] = NULL;
}

TEST(a_handler_can_wait_for_the_pool_before_the_fork) {
  fork_with(BEFORE, finish_one_job, expect_one_call);
  assert_int_equal(calls, 1);
}

TEST(a_handler_can_wait_for_the_pool_in_the_parent) {
  fork_with(IN_PARENT, finish_one_job, expect_no_call);
  assert_int_equal(calls, 1);
}

TEST(a_handler_can_use_loops_in_the_child) {
  fork_with(IN_CHILD, use_inherited_and_new_loop, expect_both_loops_used);
  assert_int_equal(calls, 0);
}

TEST(a_handler_older_than_the_library_can_use_loops_in_the_child) {
  skip_on_musl("musl does not run .preinit_array, which registers the handler");
  fork_with(FIRST_IN_CHILD, use_inherited_and_new_loop, expect_both_loops_used);
  assert_int_equal(calls, 0);
}

static void mark_environment(void) {
  if (uv_loop_fork(loop) == 0)
    setenv("STATUS", "7", 1);
}

static void note_exit(uv_process_t *process, int64_t status, int signum) {
  note("exit%d signal%d", (int)status, signum);
  uv_close((uv_handle_t *)process, NULL);
}

TEST(spawn_runs_fork_handlers_and_loop_fork_works_in_one) {
  uv_process_t process;
  char *args[] = {(char *)"sh", (char *)"-c", (char *)"exit $STATUS", NULL};
  actions[IN_CHILD] = mark_environment;
  assert_ok(uv_spawn(loop, &process, &(uv_process_options_t){note_exit, "/bin/sh", args}));
  actions[IN_CHILD] = NULL;
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("exit7 signal0");
}
