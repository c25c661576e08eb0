/* Child processes. Nothing here uses uv_loop_fork, which would make every spawn a fork. */
#include "libuv.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum { NOBODY = 65534, DUPLEX = UV_CREATE_PIPE | UV_READABLE_PIPE | UV_WRITABLE_PIPE };

/* Scripts go without a #! line where libc lets them. */
#if EXECVP_FALLS_BACK_TO_SHELL
#define SCRIPT ""
#else
#define SCRIPT "#!/bin/sh\n"
#endif

static uv_process_t process;
static uv_pipe_t output;
static uv_stdio_container_t stdio[64];
static char *arguments[4];
static char text[4096];

static void note_exit(uv_process_t *handle, int64_t status, int signum) {
  assert_false(uv_is_active((uv_handle_t *)handle));
  note(signum ? "signal%d" : "exit%d", signum ? signum : (int)status);
}

static uv_process_options_t shell(const char *script) {
  memset(stdio, 0, sizeof stdio);
  arguments[0] = (char *)"sh";
  arguments[1] = (char *)"-c";
  arguments[2] = (char *)script;
  return (uv_process_options_t){
      .exit_cb = note_exit, .file = "/bin/sh", .args = arguments, .stdio_count = 3, .stdio = stdio};
}

static void run_to_end(const uv_process_options_t *options, const char *notes) {
  assert_ok(uv_spawn(loop, &process, options));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes(notes);
}

static void close_process(void) {
  uv_close((uv_handle_t *)&process, NULL);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
}

static void pipe_at(int fd, int flags) {
  assert_ok(uv_pipe_init(loop, &output, 0));
  stdio[fd] = (uv_stdio_container_t){(uv_stdio_flags)flags, {.stream = (uv_stream_t *)&output}};
}

static void inherit_at(int fd, int from) {
  stdio[fd] = (uv_stdio_container_t){UV_INHERIT_FD, {.fd = from}};
}

static void count_process(uv_handle_t *handle, void *count) {
  *(int *)count += handle->type == UV_PROCESS;
}

static int processes_in_loop(void) {
  int count = 0;
  uv_walk(loop, count_process, &count);
  return count;
}

TEST(a_spawn_that_cannot_set_up_stdio_leaves_the_loop) {
  since_libuv(52);
  static uv_tcp_t no_socket;
  assert_ok(uv_tcp_init(loop, &no_socket));
  const uv_stdio_container_t wrong[] = {{UV_INHERIT_FD, {.fd = -1}},
                                        {UV_INHERIT_STREAM, {(uv_stream_t *)&no_socket}},
                                        {UV_CREATE_PIPE, {(uv_stream_t *)&no_socket}}};
  uv_process_options_t options = shell("exit 1");
  pipe_at(0, DUPLEX);
  for (size_t i = 0; i < COUNT_OF(wrong); i++) {
    stdio[1] = wrong[i];
    assert_int_equal(uv_spawn(loop, &process, &options), UV_EINVAL);
    assert_int_equal(processes_in_loop(), 0);
    assert_int_equal(uv_fileno((uv_handle_t *)&output, &(int){0}), UV_EBADF);
  }
  close_process(); /* as programs do after any failure */

  options = shell("");
  options.file = "./missing";
  assert_int_equal(uv_spawn(loop, &process, &options), UV_ENOENT);
  assert_int_equal(processes_in_loop(), 1);
}

static void on_alloc(uv_handle_t *handle, size_t size, uv_buf_t *buffer) {
  (void)handle, (void)size;
  *buffer = uv_buf_init(text + strlen(text), (unsigned)(sizeof text - 1 - strlen(text)));
}

static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer) {
  (void)buffer;
  if (count < 0) {
    assert_int_equal(count, UV_EOF);
    uv_close((uv_handle_t *)stream, NULL);
  }
}

static const char *read_output(void) {
  memset(text, 0, sizeof text);
  assert_ok(uv_read_start((uv_stream_t *)&output, on_alloc, on_read));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  return text;
}

static void expect_output(const uv_process_options_t *options, const char *expected) {
  pipe_at(1, UV_CREATE_PIPE | UV_WRITABLE_PIPE);
  assert_ok(uv_spawn(loop, &process, options));
  assert_string_equal(read_output(), expected);
  assert_notes("exit0");
}

static void expect_failure(const uv_process_options_t *options, int error) {
  assert_int_equal(uv_spawn(loop, &process, options), error);
  assert_false(uv_is_active((uv_handle_t *)&process));
  close_process();
  assert_notes("");
}

TEST(the_exit_status_is_reported_and_the_child_reaped) {
  uv_process_options_t options = shell("exit 7");
  run_to_end(&options, "exit7");
  assert_int_equal(uv_process_get_pid(&process), process.pid);
  assert_int_equal(uv_kill(process.pid, 0), UV_ESRCH);
}

TEST(a_pipe_may_go_to_a_number_above_its_own) {
  uv_process_options_t options = shell("exit 0");
  options.stdio_count = COUNT_OF(stdio);
  pipe_at(COUNT_OF(stdio) - 1, UV_CREATE_PIPE | UV_WRITABLE_PIPE);
  assert_ok(uv_spawn(loop, &process, &options));
  assert_string_equal(read_output(), ""); /* its end comes once the parent has closed its copy */
  assert_notes("exit0");
}

TEST(a_killed_child_reports_its_signal) {
  uv_process_options_t options = shell("exec sleep 50");
  assert_ok(uv_spawn(loop, &process, &options));
  assert_int_equal(uv_process_kill(&process, 4096), UV_EINVAL);
  assert_ok(uv_process_kill(&process, SIGTERM));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("signal15");
}

TEST(a_program_that_cannot_start_names_the_cause_and_leaves_no_child) {
  uv_process_options_t options = shell("true");
  options.cwd = "missing";
  expect_failure(&options, UV_ENOENT);
  options.cwd = NULL;
  write_file("plain", "", 0);
  options.file = "./plain";
  expect_failure(&options, UV_EACCES);
  options.file = "./missing";
  expect_failure(&options, UV_ENOENT);
  assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
}

TEST(a_program_that_cannot_start_leaves_its_pipes_at_their_end) {
  uv_process_options_t options = shell("true");
  options.file = "./missing";
  pipe_at(1, UV_CREATE_PIPE | UV_WRITABLE_PIPE);
  expect_failure(&options, UV_ENOENT);
  assert_string_equal(read_output(), "");
}

TEST(bad_stdio_is_refused) {
  since_libuv(45);
  uv_process_options_t options = shell("true");
  pipe_at(0, DUPLEX);
  inherit_at(1, -1);
  expect_failure(&options, UV_EINVAL);
  static uv_tcp_t tcp;
  assert_ok(uv_tcp_init(loop, &tcp));
  stdio[1] = (uv_stdio_container_t){UV_CREATE_PIPE, {.stream = (uv_stream_t *)&tcp}};
  expect_failure(&options, UV_EINVAL);
  stdio[1].flags = UV_INHERIT_STREAM;
  expect_failure(&options, UV_EINVAL);
  inherit_at(1, 900);
  expect_failure(&options, UV_EBADF);
}

TEST(a_pipe_that_is_given_twice_is_left_closed) {
  since_libuv(45);
  int fd;
  uv_process_options_t options = shell("read line; exit 3");
  pipe_at(0, DUPLEX);
  stdio[1] = stdio[0];
  assert_int_equal(uv_spawn(loop, &process, &options), UV_EBUSY);
  assert_int_equal(uv_fileno((uv_handle_t *)&output, &fd), UV_EBADF);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("exit3");
}

TEST(the_child_gets_its_directory_environment_and_path) {
  assert_ok(mkdir("bin", 0755));
  static const char script[] = SCRIPT "echo $WORD ${PWD##*/} ${HOME-unset}";
  write_file("bin/tool", script, sizeof script - 1);
  assert_ok(chmod("bin/tool", 0755));
  uv_process_options_t options = shell("");
  options.file = "tool";
  options.cwd = "bin";
  options.env = (char *[]){(char *)"WORD=hello", (char *)"PATH=.", NULL};
  expect_output(&options, "hello bin unset\n");
}

static void write_script(const char *path, const char *script, mode_t mode) {
  write_file(path, script, strlen(script));
  assert_ok(chmod(path, mode));
}

static uv_process_options_t search(const char *file, const char *variable) {
  static char *env[2];
  uv_process_options_t options = shell("printf found");
  env[0] = (char *)variable;
  options.file = file;
  options.env = env;
  return options;
}

static void expect_found(const char *file, const char *variable, const char *expected) {
  uv_process_options_t options = search(file, variable);
  expect_output(&options, expected);
  close_process();
}

static void expect_not_found(const char *file, const char *variable, int error) {
  uv_process_options_t options = search(file, variable);
  expect_failure(&options, error);
}

TEST(the_path_is_searched_as_execvp_does) {
  assert_ok(mkdir("denied", 0755));
  assert_ok(mkdir("good", 0755));
  assert_ok(symlink("circle", "circle"));
  write_script("denied/tool", "printf denied", 0644);
  write_script("good/tool", SCRIPT "printf \"$0 $1\"", 0755);
  write_script("tool", "#!/bin/sh\nprintf here", 0755);
  expect_found("tool", "PATH=missing:tool:denied:good:", "good/tool -c");
  expect_found("tool", "PATH=missing::good", "here");
  expect_found("tool", "PATH=missing:", "here");
  expect_found("tool", "PATH=", "here");
  expect_found("good/tool", "PATH=denied", "good/tool -c");
  expect_found("sh", "PATHS=good", "found");
  expect_not_found("tool", "PATHS=good", UV_ENOENT);
  expect_not_found("sh", "PATH=good", UV_ENOENT);
  expect_not_found("tool", "PATH=denied:missing", UV_EACCES);
  expect_not_found("tool", "PATH=missing:tool", UV_ENOTDIR);
  expect_not_found("tool", "PATH=circle:good", UV_ELOOP);
  expect_not_found("good", "PATH=.", UV_EACCES);
  expect_not_found("", "PATH=good", UV_ENOENT);
}

TEST(a_script_without_an_interpreter_starts_only_if_execvp_would_start_it) {
  write_script("tool", "printf ran", 0755);
  if (EXECVP_FALLS_BACK_TO_SHELL)
    expect_found("tool", "PATH=.", "ran");
  else
    expect_not_found("tool", "PATH=.", -ENOEXEC);
}

TEST(names_and_paths_can_be_too_long) {
  static char long_text[3 * PATH_MAX];
  memset(long_text, 'a', sizeof long_text - 1);
  expect_not_found(long_text, "PATH=/bin", UV_ENAMETOOLONG);
  expect_not_found(long_text + sizeof long_text - NAME_MAX - 2, "PATH=/bin", UV_ENAMETOOLONG);
  snprintf(long_text, sizeof long_text, "PATH=%0*d:/bin", 2 * PATH_MAX, 0);
  expect_found("sh", long_text, "found");
}

TEST(a_script_gets_very_many_arguments) {
  enum { MANY = 50000 };
  static char *many[MANY + 2];
  for (size_t i = 0; i <= MANY; i++)
    many[i] = (char *)"a";
  write_script("tool", SCRIPT "printf $#", 0755);
  uv_process_options_t options = search("./tool", NULL);
  options.args = many;
  expect_output(&options, "50000");
}

TEST(the_parent_keeps_its_directory_environment_and_signals) {
  sigset_t mask = {0}; /* the kernel fills only its start, and an old glibc reads all of it */
  assert_ok(mkdir("inner", 0755));
  assert_ok(setenv("INHERITED", "yes", 1));
  uv_process_options_t options = shell("printf $INHERITED");
  expect_output(&options, "yes");
  close_process();
  char **env = environ;
  options = search("sh", "PATH=/bin");
  options.cwd = "inner";
  expect_output(&options, "found");
  assert_ptr_equal(environ, env);
  assert_ok(access("inner", F_OK));
  assert_true(signal(SIGPIPE, SIG_IGN) == SIG_IGN);
  assert_ok(pthread_sigmask(SIG_BLOCK, NULL, &mask));
  assert_true(sigisemptyset(&mask));
}

TEST(ignored_standard_fds_are_the_null_device) {
  uv_process_options_t options = shell("readlink /proc/self/fd/0 /proc/self/fd/2");
  options.stdio_count = 2;
  expect_output(&options, "/dev/null\n/dev/null\n");
}

TEST(a_pipe_carries_both_ways_on_any_fd) {
  uv_process_options_t options = shell("read word <&9; echo $word$word >&9");
  options.stdio_count = COUNT_OF(stdio);
  pipe_at(9, DUPLEX);
  assert_ok(uv_spawn(loop, &process, &options));
  for (const char *next = "ab\n"; *next; next++) /* a longer write may be short */
    assert_int_equal(uv_try_write((uv_stream_t *)&output, &(uv_buf_t){(char *)next, 1}, 1), 1);
  assert_string_equal(read_output(), "abab\n");
  assert_notes("exit0");
}

TEST(a_pipe_has_only_the_direction_that_was_asked_for) {
  uv_process_options_t options = shell("true");
  pipe_at(0, UV_CREATE_PIPE | UV_READABLE_PIPE);
  run_to_end(&options, "exit0");
  assert_true(uv_is_writable((uv_stream_t *)&output));
  assert_false(uv_is_readable((uv_stream_t *)&output));
  int size = 0;
  assert_ok(uv_send_buffer_size((uv_handle_t *)&output, &size));
  assert_true(size >= 64 << 10);
}

static void use_new_loop(void) {
  static uv_loop_t memory;
  loop = &memory;
  assert_ok(uv_loop_init(loop));
}

static void swap_in_child(void) {
  use_new_loop();
  assert_int_equal(dup2(open("one", O_WRONLY | O_CREAT, 0644), 1), 1);
  assert_int_equal(dup2(open("two", O_WRONLY | O_CREAT, 0644), 2), 2);
  uv_process_options_t options = shell("printf a; printf bb >&2");
  inherit_at(1, 2);
  inherit_at(2, 1);
  run_to_end(&options, "exit0");
}

TEST(inherited_fds_can_swap_places) {
  run_in_child(swap_in_child);
  struct stat about;
  assert_ok(stat("one", &about));
  assert_int_equal(about.st_size, 2);
  assert_ok(stat("two", &about));
  assert_int_equal(about.st_size, 1);
}

TEST(an_inherited_stream_becomes_blocking) {
  static uv_pipe_t theirs;
  int fds[2];
  make_socket_pair(fds);
  assert_ok(uv_pipe_init(loop, &theirs, 0));
  assert_ok(uv_pipe_open(&theirs, fds[1]));
  uv_process_options_t options = shell("printf hi");
  stdio[1] = (uv_stdio_container_t){UV_INHERIT_STREAM, {.stream = (uv_stream_t *)&theirs}};
  run_to_end(&options, "exit0");
  assert_int_equal(read(fds[0], text, sizeof text), 2);
  assert_false(fcntl(fds[1], F_GETFL) & O_NONBLOCK);
  close(fds[0]);
}

TEST(the_child_starts_with_no_signal_blocked_or_ignored) {
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGUSR1);
  assert_ok(pthread_sigmask(SIG_BLOCK, &blocked, NULL));
  uv_process_options_t options = shell("kill -USR1 $$");
  run_to_end(&options, "signal10");
  assert_ok(pthread_sigmask(SIG_UNBLOCK, &blocked, NULL));
  close_process();
  options = shell("kill -PIPE $$");
  run_to_end(&options, "signal13");
}

TEST(an_ignored_real_time_signal_stays_ignored) {
  skip_under_qemu("QEMU renumbers real-time signals");
  signal(40, SIG_IGN); /* by number, as the shell's libc may have another SIGRTMIN */
  uv_process_options_t options = shell("kill -40 $$");
  run_to_end(&options, "exit0");
  signal(40, SIG_DFL);
}

TEST(a_detached_child_leads_its_own_session) {
  uv_process_options_t options = shell("exec sleep 50");
  options.flags = UV_PROCESS_DETACHED;
  assert_ok(uv_spawn(loop, &process, &options));
  assert_int_equal(getsid(process.pid), process.pid);
  uv_unref((uv_handle_t *)&process);
  assert_false(uv_loop_alive(loop));
  uv_ref((uv_handle_t *)&process);
  assert_ok(uv_process_kill(&process, SIGKILL));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("signal9");
}

static void change_identity_in_child(void) {
  use_new_loop();
  uv_process_options_t options = shell("id -u; id -G");
  options.flags = UV_PROCESS_SETUID | UV_PROCESS_SETGID;
  options.uid = options.gid = NOBODY;
  if (getuid() == 0) {
    expect_output(&options, "65534\n65534\n");
    assert_int_equal(prctl(PR_GET_DUMPABLE, 0, 0, 0, 0), 1);
    close_process();
    assert_ok(setgid(NOBODY));
    assert_ok(setuid(NOBODY));
  }
  options = shell("true");
  options.flags = UV_PROCESS_SETUID;
  expect_failure(&options, UV_EPERM);
  options.flags = UV_PROCESS_SETGID;
  expect_failure(&options, UV_EPERM);
}

TEST(only_root_can_choose_who_the_child_is) {
  run_in_child(change_identity_in_child);
}

TEST(an_ignored_sigchld_loses_no_status) {
  signal(SIGCHLD, SIG_IGN);
  uv_process_options_t options = shell("exit 3");
  run_to_end(&options, "exit3");
}

TEST(closing_early_leaves_the_child_to_the_program) {
  uv_process_options_t options = shell("exit 4");
  assert_ok(uv_spawn(loop, &process, &options));
  close_process();
  int status;
  assert_int_equal(waitpid(process.pid, &status, 0), process.pid);
  assert_int_equal(WEXITSTATUS(status), 4);
  assert_notes("");
}

static void await_zombie(pid_t pid) {
  siginfo_t info;
  assert_ok(TEMP_FAILURE_RETRY(waitid(P_PID, (id_t)pid, &info, WEXITED | WNOWAIT)));
}

TEST(a_loop_reaps_only_its_own_children_and_they_cost_no_fd) {
  static uv_process_t many[3];
  uv_loop_t other;
  assert_ok(uv_loop_init(&other));
  uv_process_options_t options = shell("exit 1");
  assert_ok(uv_spawn(&other, &process, &options));
  await_zombie(process.pid);
  int fds = 0;
  options = shell("exit 2");
  for (size_t i = 0; i < COUNT_OF(many); i++) {
    fds = count_open_fds();
    assert_ok(uv_spawn(loop, &many[i], &options));
  }
  assert_int_equal(count_open_fds(), fds);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_ok(uv_run(&other, UV_RUN_DEFAULT));
  assert_notes("exit2 exit2 exit2 exit1");
  uv_close((uv_handle_t *)&process, NULL);
  assert_ok(uv_run(&other, UV_RUN_DEFAULT));
  assert_ok(uv_loop_close(&other));
}

TEST(a_childs_exit_comes_between_its_last_output_and_the_end_of_its_pipe) {
  since_libuv(52);
  uv_process_options_t options = shell("printf x"); /* one byte, which no read can split */
  pipe_at(1, UV_CREATE_PIPE | UV_WRITABLE_PIPE);
  assert_ok(uv_spawn(loop, &process, &options));
  await_zombie(process.pid);
  memset(text, 0, sizeof text);
  assert_ok(uv_read_start((uv_stream_t *)&output, on_alloc, on_read));
  uv_run(loop, UV_RUN_NOWAIT);
  assert_string_equal(text, "x");
  assert_notes("exit0");
  assert_false(uv_is_closing((uv_handle_t *)&output));
  uv_run(loop, UV_RUN_NOWAIT);
  assert_true(uv_is_closing((uv_handle_t *)&output));
}

static void disable_inheritance(void) {
  assert_int_equal(dup2(STDERR_FILENO, 15), 15);
  assert_int_equal(dup2(STDERR_FILENO, 16), 16);
  uv_disable_stdio_inheritance();
  assert_int_equal(fcntl(STDERR_FILENO, F_GETFD), FD_CLOEXEC);
  assert_int_equal(fcntl(15, F_GETFD), FD_CLOEXEC);
  assert_int_equal(fcntl(16, F_GETFD), FD_CLOEXEC);
}

TEST(inherited_fds_can_be_kept_from_children) {
  run_in_child(disable_inheritance);
}
