/* gyre_wait_process. */
#include "tools.h"

#include <signal.h>
#include <sys/wait.h>

static struct call call;

/* The child exits with `code`, or waits for a signal if that is negative. */
static pid_t start_child(int code) {
  pid_t child = fork();
  assert_true(child >= 0);
  if (child == 0) {
    sleep(code < 0 ? 60 : 0);
    _exit(code);
  }
  return child;
}

TEST(each_child_is_reaped_with_its_own_status) {
  struct call calls[20] = {0};
  pid_t children[20];
  for (int i = 0; i < 20; i++)
    children[i] = start_child(i * 13);
  for (int i = 0; i < 20; i++)
    assert_ok(gyre_wait_process(loop, &calls[i].op, children[i], record));
  for (int i = 0; i < 20; i++) {
    assert_int_equal(result_of(&calls[i]), W_EXITCODE(i * 13, 0));
    assert_int_equal(waitpid(children[i], NULL, WNOHANG), -1);
  }
}

TEST(a_stopped_child_is_awaited_until_a_signal_ends_it) {
  pid_t child = start_child(-1);
  assert_ok(gyre_wait_process(loop, &call.op, child, record));
  assert_int_equal(gyre_wait_process(loop, &call.op, child, record), -EBUSY);
  assert_ok(kill(child, SIGSTOP));
  assert_sleeps();
  assert_int_equal(call.callbacks, 0);
  assert_ok(kill(child, SIGKILL));
  assert_int_equal(result_of(&call), W_EXITCODE(0, SIGKILL));
}

TEST(a_cancelled_wait_leaves_the_child_to_its_parent) {
  pid_t child = start_child(-1);
  for (int turns_before = 0; turns_before < 2; turns_before++) {
    assert_ok(gyre_wait_process(loop, &call.op, child, record));
    turns(turns_before);
    assert_ok(gyre_cancel(loop, &call.op));
    assert_int_equal(result_of(&call), -ECANCELED);
  }
  assert_ok(kill(child, SIGKILL));
  turns(2);
  assert_int_equal(waitpid(child, NULL, 0), child);
  assert_int_equal(gyre_wait_process(loop, &call.op, child, record), -ESRCH);
}

TEST(only_a_child_can_be_awaited) {
  assert_int_equal(gyre_wait_process(loop, &call.op, -1, record), -EINVAL);
  assert_ok(gyre_wait_process(loop, &call.op, getpid(), record));
  assert_int_equal(result_of(&call), -ECHILD);
}
