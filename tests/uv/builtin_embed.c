/* A host that waits on uv_backend_fd hears of what it started between runs, unlike on libuv. */
#include "ends.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

enum { PATIENCE_MS = 30000, FAR_MS = 900000 };

static struct end end;
static uv_timer_t timer;
static uv_async_t async;
static int backend_fd;

static bool is_readable(int timeout_ms) {
  return events_of(backend_fd, POLLIN, timeout_ms) == POLLIN;
}

static void embed(void) {
  assert_ok(uv_async_init(loop, &async, NULL));
  backend_fd = uv_backend_fd(loop);
  turn();
  assert_false(is_readable(0));
}

TEST(a_new_reader_wakes_the_host_once_it_has_bytes) {
  embed();
  EACH_MEDIUM (medium) {
    open_reader(&end, medium);
    assert_false(is_readable(0));
    send_byte(end.peer);
    assert_true(is_readable(PATIENCE_MS));
    turn();
    assert_int_equal(end.bytes, 1);
    close_end(&end);
  }
}

TEST(a_write_and_a_close_wake_the_host) {
  uv_write_t request;
  open_end(&end, OVER_LOCAL_SOCKET, true);
  embed();
  write_byte(&request, &end, note_write);
  assert_true(is_readable(0));
  turn();
  assert_notes("write:0");
  fill_socket(end.fd);
  write_byte(&request, &end, note_write);
  assert_false(is_readable(0));
  drain(end.peer);
  assert_true(is_readable(0));
  turn();
  assert_notes("write:0");
  assert_false(is_readable(0));
  uv_close(&end.as.handle, NULL);
  assert_true(is_readable(0));
  close(end.peer);
}

static void note_exit(uv_process_t *process, int64_t status, int signal_number) {
  note("exit:%d:%d", (int)status, signal_number);
  uv_close((uv_handle_t *)process, NULL);
}

TEST(a_child_that_exits_wakes_the_host) {
  static uv_process_t process;
  char name[] = "true";
  embed();
  assert_ok(
      uv_spawn(loop, &process, &(uv_process_options_t){note_exit, name, (char *[]){name, NULL}}));
  while (!uv_is_closing((uv_handle_t *)&process)) {
    struct pollfd host = {.fd = backend_fd, .events = POLLIN};
    assert_int_equal(TEMP_FAILURE_RETRY(poll(&host, 1, PATIENCE_MS)), 1);
    turn();
  }
  assert_notes("exit:0:0");
}

static uint64_t time_in_prepare_ms;

static void keep_time(uv_prepare_t *prepare) {
  time_in_prepare_ms = uv_now(prepare->loop);
}

TEST(a_new_timer_wakes_the_host_when_a_single_turn_need_not_wait_for_it) {
  static uv_prepare_t prepare;
  embed();
  assert_ok(uv_prepare_init(loop, &prepare));
  assert_ok(uv_prepare_start(&prepare, keep_time));
  start_timer(&timer, "timer", note_timer, FAR_MS);
  assert_false(is_readable(0));
  uint64_t due_ms = uv_now(loop) + 5;
  assert_ok(uv_timer_start(&timer, note_timer, 5, 0));
  assert_true(is_readable(PATIENCE_MS));
  uv_run(loop, UV_RUN_ONCE);
  assert_notes("timer");
  assert_true(time_in_prepare_ms >= due_ms);
  assert_false(is_readable(0));
}

static void start_timers_under_a_filter(void) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_timerfd_create, 1, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_timerfd_settime, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  skip_under_qemu("QEMU refuses seccomp filters");
  assert_ok(uv_loop_fork(loop));
  embed();
  start_timer(&timer, "timer", note_timer, FAR_MS);
  assert_ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
  assert_ok(
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(rules), rules}));
  assert_ok(uv_timer_start(&timer, note_timer, FAR_MS / 2, 0));
  assert_true(is_readable(0));
  turn();
  assert_false(is_readable(0));
  assert_in_range(uv_backend_timeout(loop), 1, FAR_MS / 2);
}

TEST(where_a_timerfd_is_forbidden_a_new_timer_wakes_the_host_at_once) {
  run_in_child(start_timers_under_a_filter);
}

static atomic_bool is_done;
static atomic_long answers, wrong_answers;

static void keep_asking(void *unused) {
  (void)unused;
  for (; !is_done; answers++) {
    int timeout_ms = uv_backend_timeout(loop);
    wrong_answers += timeout_ms < -1 || timeout_ms > FAR_MS + PATIENCE_MS;
  }
}

TEST(another_thread_may_ask_for_the_timeout_at_any_time) {
  uv_thread_t thread;
  assert_true(uv_backend_fd(loop) >= 0);
  start_timer(&timer, "timer", note_timer, FAR_MS);
  assert_ok(uv_thread_create(&thread, keep_asking, NULL));
  for (uint64_t round = 0; round < 20000 || answers < 20000; round++) {
    assert_ok(uv_timer_stop(&timer));
    assert_false(uv_loop_alive(loop));
    assert_ok(uv_timer_start(&timer, note_timer, FAR_MS - round % 1000, 0));
    if (round % 100 == 0)
      turn();
  }
  is_done = true;
  assert_ok(uv_thread_join(&thread));
  assert_int_equal(wrong_answers, 0);
}
