/* When a spawn is a fork. What a program needs is remembered, so each case has its own process. */
#include "busy.h"
#include "filter.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>

static int forks;
static int exit_status;

static void count_fork(void) {
  forks++;
}

__attribute__((constructor(200))) static void count_forks(void) {
  if (pthread_atfork(count_fork, NULL, NULL) != 0)
    abort();
}

static void use_new_loop(const char *settings) {
  static uv_loop_t memory[4];
  static size_t used;
  assert_true(used < COUNT_OF(memory));
  loop = &memory[used++];
  assert_ok(setenv("GYRE_OPTIONS", settings, 1));
  assert_ok(uv_loop_init(loop));
}

static void on_exit_close(uv_process_t *process, int64_t status, int signum) {
  exit_status = signum ? -signum : (int)status;
  uv_close((uv_handle_t *)process, NULL);
}

static int forks_of_spawn(void) {
  uv_process_t process;
  char *args[] = {(char *)"sh", (char *)"-c", (char *)"exit 5", NULL};
  forks = exit_status = 0;
  assert_ok(uv_spawn(loop, &process, &(uv_process_options_t){on_exit_close, "sh", args}));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  return forks;
}

static void expect_forks(int count) {
  assert_int_equal(forks_of_spawn(), count);
  assert_int_equal(exit_status, 5);
}

/* A fork makes each page read-only, so the parent faults when it next writes there. */
static long faults_after_spawn(char *pages, size_t size) {
  struct rusage before;
  struct rusage after;
  memset(pages, 1, size);
  forks_of_spawn();
  assert_ok(getrusage(RUSAGE_THREAD, &before));
  memset(pages, 2, size);
  assert_ok(getrusage(RUSAGE_THREAD, &after));
  return after.ru_minflt - before.ru_minflt;
}

static void count_faults(void) {
  enum { PAGES = 1024 };
  size_t size = PAGES * (size_t)getpagesize();
  char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert_true(pages != MAP_FAILED);
  madvise(pages, size, MADV_NOHUGEPAGE);
  use_new_loop("");
  assert_in_range(faults_after_spawn(pages, size), 0, PAGES / 8);
  use_new_loop("forkless_spawn=0");
  assert_true(faults_after_spawn(pages, size) >= PAGES);
}

TEST(a_spawn_leaves_the_page_tables_alone) {
  skip_under_qemu("QEMU turns a vfork into a fork");
  run_in_child(count_faults);
}

static void try_settings(void) {
  use_new_loop("cached_files=0");
  expect_forks(1);
  use_new_loop("cached_files=0,forkless_spawn");
  expect_forks(0);
}

TEST(the_setting_follows_cached_files) {
  run_in_child(try_settings);
}

static struct connection connection;

static void write_and_spawn(void) {
  static uv_process_t process;
  char *args[] = {(char *)"true", NULL};
  write_burst(&connection);
  collect(&connection);
  assert_true(connection.collected < connection.written);
  forks = 0;
  assert_ok(uv_spawn(loop, &process, &(uv_process_options_t){on_exit_close, "true", args}));
  assert_int_equal(forks, 0);
  collect_all(&connection);
}

TEST(held_writes_leave_before_a_spawn) {
  skip_under_qemu("QEMU does not pass on the socket option");
  use_settings("fast,forkless_spawn");
  open_connection(&connection);
  in_callback(write_and_spawn);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  close_connection(&connection);
}

/* ---- Programs that need a fork ---- */

static const char *module_path(const char *name) {
  static char path[2 * PATH_MAX];
  char self[PATH_MAX];
  assert_ok(uv_exepath(self, &(size_t){sizeof self}));
  *strrchr(self, '/') = '\0';
  snprintf(path, sizeof path, "%s/%s.so", self, name);
  return path;
}

static const char *importer;

static void load_after_the_first_spawn(void) {
  use_new_loop("");
  expect_forks(0);
  assert_non_null(dlopen(module_path("defines_loop_fork"), RTLD_LAZY));
  expect_forks(0);
  assert_non_null(dlopen(module_path(importer), RTLD_LAZY));
  expect_forks(1);
  expect_forks(1);
}

TEST(a_library_that_imports_loop_fork_gets_a_fork_whenever_it_is_loaded) {
  importer = "calls_loop_fork";
  run_in_child(load_after_the_first_spawn);
  importer = "points_to_loop_fork";
  run_in_child(load_after_the_first_spawn);
}

static void call_through_dlsym(void) {
  use_new_loop("");
  expect_forks(0);
  int (*loop_fork)(uv_loop_t *) = dlsym(RTLD_DEFAULT, "uv_loop_fork");
  assert_ok(loop_fork(loop));
  expect_forks(1);
}

TEST(a_program_that_has_called_loop_fork_gets_a_fork) {
  run_in_child(call_through_dlsym);
}

static void preload_a_stand_in(void) {
  assert_ok(setenv("ASAN_OPTIONS", "verify_asan_link_order=0", 1));
  assert_ok(setenv("LD_PRELOAD", module_path("stands_in_for_execvp"), 1));
  run_again("stand-in");
}

TEST(a_library_that_stands_in_for_execvp_sees_the_call) {
  run_in_child(preload_a_stand_in);
}

/* ---- Sandboxes ---- */

static unsigned action;

/* A filter for libuv needs to allow only threads and forks. */
static void forbid_sharing_processes(void) {
  struct sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 4),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, CLONE_VM | CLONE_THREAD),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, CLONE_VM, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, action),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  skip_under_qemu("QEMU refuses seccomp filters");
  assert_ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
  assert_ok(
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(steps), steps}));
}

static void confine_after_a_spawn(void) {
  assert_ok(setenv("GYRE_BACKEND", "auto", 1));
  use_new_loop("");
  expect_forks(0);
  action = SECCOMP_RET_KILL_PROCESS;
  forbid_sharing_processes();
  expect_forks(1);
}

TEST(the_programs_own_filter_brings_the_fork_back) {
  run_in_child(confine_after_a_spawn);
}

static void inherit_a_mild_filter(void) {
  forbid(SYS_acct, SECCOMP_RET_KILL_PROCESS);
  run_again("shares");
}

static void inherit_a_refusal(void) {
  assert_ok(setenv("GYRE_BACKEND", "auto", 1));
  action = SECCOMP_RET_ERRNO | EPERM;
  forbid_sharing_processes();
  run_again("forks");
}

static void inherit_a_ban(void) {
  assert_ok(setenv("GYRE_BACKEND", "epoll", 1));
  action = SECCOMP_RET_KILL_PROCESS;
  forbid_sharing_processes();
  forbid(SYS_uname, SECCOMP_RET_KILL_PROCESS);
  run_again("tries-nothing");
}

TEST(an_inherited_filter_decides) {
  run_in_child(inherit_a_mild_filter);
  run_in_child(inherit_a_refusal);
  run_in_child(inherit_a_ban);
}

__attribute__((constructor)) static void spawn_after_exec(void) {
  if (!is_run_again())
    return;
  use_new_loop(is_run_again_as("tries-nothing") ? "cached_files=0" : "");
  assert_int_equal(forks_of_spawn(), !is_run_again_as("shares"));
  assert_int_equal(exit_status, is_run_again_as("stand-in") ? 9 : 5);
  _exit(0);
}
