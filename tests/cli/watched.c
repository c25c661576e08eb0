/*
 * A program for tests/cli/live-stats. Its arguments are steps, which it takes in order. A step that
 * pauses prints the process id, and goes on after a byte of input, or at the input's end.
 */
#include "check.h"
#include "filter_call.h"
#include "quiet_fork.h"

#include <gyre.h>

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <uv.h>

enum { NOBODY = 65534, BLOCK_BYTES = 4096, MANY_LOOPS = 130 };

static uv_loop_t *loop;
static char **next_step;
static uv_sem_t gate;

static void run(void) {
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
}

static void open_loop(void) {
  loop = uv_default_loop();
  assert_non_null(loop);
}

static void close_loop(void) {
  assert_ok(uv_loop_close(loop));
}

/* ---- Pauses ---- */

static void announce(void) {
  dprintf(STDOUT_FILENO, "%d\n", (int)getpid());
}

static void pause_here(void) {
  char byte;
  announce();
  assert_true(read(STDIN_FILENO, &byte, 1) >= 0);
}

static void on_input(uv_poll_t *watcher, int status, int events) {
  char byte;
  assert_true(status == 0 && events && read(STDIN_FILENO, &byte, 1) >= 0);
  uv_close((uv_handle_t *)watcher, NULL);
}

static void pause_in_wait(void) {
  uv_poll_t watcher;
  assert_ok(uv_poll_init(loop, &watcher, STDIN_FILENO));
  assert_ok(fcntl(STDIN_FILENO, F_SETFL, 0));
  assert_ok(uv_poll_start(&watcher, UV_READABLE, on_input));
  announce();
  run();
}

/* ---- Timers ---- */

static uv_timer_t timers[200];

static void run_timers(size_t count, uint64_t spacing_ms, uv_timer_cb callback) {
  for (size_t i = 0; i < count; i++) {
    assert_ok(uv_timer_init(loop, &timers[i]));
    assert_ok(uv_timer_start(&timers[i], callback, 1 + i * spacing_ms, 0));
  }
  run();
  for (size_t i = 0; i < count; i++)
    uv_close((uv_handle_t *)&timers[i], NULL);
  run();
}

static void on_pausing_timer(uv_timer_t *timer) {
  (void)timer;
  pause_here();
}

static void pause_in_callback(void) {
  run_timers(1, 0, on_pausing_timer);
}

static void on_slow_timer(uv_timer_t *timer) {
  if (timer == &timers[0])
    uv_sleep(60);
}

static void delay_a_timer(void) {
  run_timers(2, 0, on_slow_timer);
}

/* They fall due one after another while the first one sleeps. */
static void delay_30_timers(void) {
  run_timers(31, 2, on_slow_timer);
}

static void on_crowded_timer(uv_timer_t *timer) {
  for (size_t i = 150; timer == &timers[149] && i < COUNT_OF(timers); i++)
    uv_timer_stop(&timers[i]);
}

static void fire_150_timers(void) {
  run_timers(COUNT_OF(timers), 0, on_crowded_timer);
}

/* ---- Calls ---- */

static void pass_gate(uv_work_t *request) {
  (void)request;
  uv_sem_wait(&gate);
}

static void run_one_job(void) {
  uv_work_t request;
  uv_sem_post(&gate);
  assert_ok(uv_queue_work(loop, &request, pass_gate, NULL));
  run();
}

/* The last of eleven jobs is cancelled. */
static void pause_with_ten_jobs(void) {
  uv_work_t requests[11];
  for (size_t i = 0; i < COUNT_OF(requests); i++)
    assert_ok(uv_queue_work(loop, &requests[i], pass_gate, NULL));
  assert_ok(uv_cancel((uv_req_t *)&requests[10]));
  pause_here();
  for (int i = 0; i < 10; i++)
    uv_sem_post(&gate);
  run();
}

static void on_file_call(uv_fs_t *request) {
  assert_true(request->result >= 0);
  uv_fs_req_cleanup(request);
}

static void finish(int error) {
  assert_ok(error);
  run();
}

static void use_files(void) {
  static _Alignas(BLOCK_BYTES) char block[BLOCK_BYTES];
  const uv_buf_t buffer = {block, sizeof block};
  uv_fs_t request;
  int fd = open("file", O_RDWR | O_CREAT, 0600);
  finish(uv_fs_write(loop, &request, fd, &buffer, 1, 0, on_file_call));
  finish(uv_fs_fsync(loop, &request, fd, on_file_call));
  for (int i = 0; i < 50; i++)
    finish(uv_fs_stat(loop, &request, "file", on_file_call));
  finish(uv_fs_lstat(loop, &request, "/proc/self/status", on_file_call));
  assert_ok(fcntl(fd, F_SETFL, O_DIRECT));
  for (int i = 0; i < 20; i++)
    finish(uv_fs_read(loop, &request, fd, &buffer, 1, 0, on_file_call));
  finish(uv_fs_close(loop, &request, fd, on_file_call));
}

static void on_received(gyre_loop *native, gyre_op *op, ssize_t result) {
  (void)native, (void)op;
  assert_int_equal(result, 1);
}

static void on_resolved(gyre_loop *native, gyre_op *op, ssize_t result) {
  (void)native, (void)op;
  assert_ok(result);
}

static void do_nothing(gyre_job *job) {
  (void)job;
}

static void on_job(gyre_loop *native, gyre_job *job, int status) {
  (void)native, (void)job;
  assert_ok(status);
}

/* libgyre is a second copy of Gyre, beside the drop-in. */
static void use_native_loop(void) {
  static gyre_loop *native;
  static const char *const kinds[] = {"unused", "a name that is too long to be kept whole"};
  gyre_job jobs[3] = {0};
  gyre_op op = {0};
  int fds[2];
  char byte;
  assert_int_equal(gyre_name_job_kinds(kinds, GYRE_JOB_KINDS_MAX + 1), -EINVAL);
  assert_ok(gyre_name_job_kinds(kinds, 2));
  assert_int_equal(gyre_name_job_kinds(kinds + 1, 1), -EEXIST);
  assert_ok(gyre_loop_create(NULL, &native));
  for (int i = 0; i < 3; i++) /* with no kind, a named one, and one that has no name */
    assert_ok(gyre_job_submit(native, &jobs[i], i ? GYRE_JOB_KIND(i) : 0, do_nothing, on_job));
  static struct addrinfo *found;
  assert_ok(gyre_resolve(native, &op, "localhost", NULL, NULL, &found, on_resolved));
  assert_ok(gyre_run(native, GYRE_RUN_DEFAULT));
  assert_ok(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds));
  for (int i = 0; i < 5; i++) {
    assert_int_equal(write(fds[1], "x", 1), 1);
    assert_ok(gyre_recv(native, &op, fds[0], &byte, 1, 0, on_received));
    assert_ok(gyre_run(native, GYRE_RUN_DEFAULT));
  }
}

/* ---- More loops and processes ---- */

static void run_own_loop(void *own) {
  assert_ok(uv_loop_init(own));
  for (int i = 0; i < 500; i++) {
    uv_work_t request;
    uv_sem_post(&gate);
    assert_ok(uv_queue_work(own, &request, pass_gate, NULL));
    assert_ok(uv_run(own, UV_RUN_DEFAULT));
  }
}

static void run_three_threads(void) {
  static uv_loop_t loops[3];
  uv_thread_t threads[3];
  for (int i = 0; i < 3; i++)
    assert_ok(uv_thread_create(&threads[i], run_own_loop, &loops[i]));
  for (int i = 0; i < 3; i++)
    assert_ok(uv_thread_join(&threads[i]));
}

static void open_many_loops(void) {
  static uv_loop_t loops[MANY_LOOPS];
  for (int i = 0; i < MANY_LOOPS; i++)
    assert_ok(uv_loop_init(&loops[i]));
}

/* The child takes the steps up to "exit", and then the parent takes the rest. */
static void await_child(pid_t child) {
  int status;
  assert_true(child >= 0);
  if (child == 0)
    return;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
  while (strcmp(*next_step++, "exit") != 0)
    continue;
}

static void fork_child(void) {
  await_other_threads_asleep();
  await_child(fork());
}

static void clone_child(void) {
  await_other_threads_asleep();
  await_child((pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
}

static void adopt_loop(void) {
  assert_ok(uv_loop_fork(loop));
}

static void exit_now(void) {
  exit(EXIT_SUCCESS);
}

static void exec_rest(void) {
  next_step[-1] = program_invocation_name;
  assert_ok(execv("/proc/self/exe", next_step - 1));
}

static void change_folder(void) {
  assert_ok(chdir("inner"));
}

/* As if it had been started by that user. */
static void become_nobody(void) {
  assert_ok(setgid(NOBODY));
  assert_ok(setuid(NOBODY));
  assert_ok(prctl(PR_SET_DUMPABLE, 1, 0, 0, 0));
}

static void forbid_next(void) {
  const char *name = *next_step++;
  filter_call(strcmp(name, "memfd_create") == 0 ? SYS_memfd_create
              : strcmp(name, "fchmod") == 0     ? SYS_fchmod
              : strcmp(name, "ftruncate") == 0  ? SYS_ftruncate
                                                : SYS_reboot,
              0, SECCOMP_RET_KILL_PROCESS);
}

/* As when the kernel has committed all its memory. */
static void refuse_pages(void) {
  filter_call(SYS_madvise, MADV_POPULATE_WRITE, SECCOMP_RET_ERRNO | EFAULT);
}

static const struct {
  const char *name;
  void (*take)(void);
} steps[] = {
    {"open", open_loop},         {"close", close_loop},        {"pause", pause_here},
    {"wait", pause_in_wait},     {"stuck", pause_in_callback}, {"late", delay_a_timer},
    {"timers", fire_150_timers}, {"job", run_one_job},         {"queue", pause_with_ten_jobs},
    {"files", use_files},        {"native", use_native_loop},  {"threads", run_three_threads},
    {"many", open_many_loops},   {"fork", fork_child},         {"clone", clone_child},
    {"adopt", adopt_loop},       {"exit", exit_now},           {"exec", exec_rest},
    {"chdir", change_folder},    {"nobody", become_nobody},    {"forbid", forbid_next},
    {"spread", delay_30_timers}, {"no-pages", refuse_pages},
};

int main(int argc, char **argv) {
  (void)argc;
  setenv("CMOCKA_TEST_ABORT", "1", 1);
  assert_ok(uv_sem_init(&gate, 0));
  for (next_step = argv + 1; *next_step;) {
    size_t i = 0;
    while (strcmp(steps[i].name, *next_step) != 0)
      assert_true(++i < COUNT_OF(steps));
    next_step++;
    steps[i].take();
  }
  return EXIT_SUCCESS;
}
