/* A child that is held up before its exec, by a lease on its program. */
#include "libuv.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>

static int lease_fd;
static uv_thread_t spawner;
static pid_t spawner_tid;
static atomic_int handled;

static void count_signal(int signum) {
  (void)signum;
  handled++;
}

static void note_exit(uv_process_t *process, int64_t status, int signum) {
  note(signum ? "signal%d" : "exit%d", signum ? signum : (int)status);
  uv_close((uv_handle_t *)process, NULL);
}

/* The lease starts to break once the child is inside its exec. */
static pid_t await_child(void) {
  char text[64] = "";
  while (fcntl(lease_fd, F_GETLEASE) == F_WRLCK)
    sleep_ms(1);
  snprintf(text, sizeof text, "/proc/self/task/%d/children", spawner_tid);
  int fd = open(text, O_RDONLY);
  memset(text, 0, sizeof text);
  assert_true(read(fd, text, sizeof text - 1) > 0);
  close(fd);
  return atoi(text);
}

static void spawn_beside(void (*meddle)(void *), const char *notes) {
  static const char script[] = "#!/bin/sh\nexit 3\n";
  write_file("tool", script, sizeof script - 1);
  assert_ok(chmod("tool", 0755));
  signal(SIGIO, SIG_IGN);
  lease_fd = open("tool", O_RDONLY | O_CLOEXEC);
  assert_ok(fcntl(lease_fd, F_SETLEASE, F_WRLCK));
  handled = 0;
  spawner = uv_thread_self();
  spawner_tid = gettid();
  uv_thread_t thread;
  uv_process_t process;
  char *args[] = {(char *)"tool", NULL};
  assert_ok(uv_thread_create(&thread, meddle, NULL));
  assert_ok(uv_spawn(loop, &process, &(uv_process_options_t){note_exit, "./tool", args}));
  assert_ok(uv_thread_join(&thread));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes(notes);
  close(lease_fd);
}

static void stop_child_and_signal_parent(void *unused) {
  (void)unused;
  pid_t child = await_child();
  siginfo_t info;
  assert_ok(kill(child, SIGSTOP));
  assert_ok(TEMP_FAILURE_RETRY(waitid(P_PID, (id_t)child, &info, WSTOPPED)));
  assert_ok(pthread_kill(spawner, SIGUSR1));
  while (!handled)
    sleep_ms(1);
  assert_ok(fcntl(lease_fd, F_SETLEASE, F_UNLCK));
  assert_ok(kill(child, SIGCONT));
}

TEST(the_parent_handles_signals_while_its_child_is_stopped) {
  signal(SIGUSR1, count_signal);
  spawn_beside(stop_child_and_signal_parent, "exit3");
}

static int sent;

static void signal_child(void *unused) {
  (void)unused;
  assert_ok(kill(await_child(), sent));
}

TEST(a_signal_ends_the_child_and_runs_no_handler_of_the_parent) {
  skip_under_qemu("QEMU renumbers real-time signals");
  const int signals[] = {SIGUSR1, SIGRTMAX};
  for (size_t i = 0; i < COUNT_OF(signals); i++) {
    char notes[16];
    sent = signals[i];
    snprintf(notes, sizeof notes, "signal%d", sent);
    signal(sent, count_signal);
    spawn_beside(signal_child, notes);
    assert_int_equal(handled, 0);
  }
}
