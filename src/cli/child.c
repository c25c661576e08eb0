#include "child.h"

#include "cli.h"
#include "time/time.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { ERRORS_TAIL = 4096, ERRORS_LINES = 30 };

/* A child is reaped only after its group is killed, so these ids cannot have passed to others. */
static pid_t running[CHILDREN_MAX];
/* Blocked from the first child on, and taken only while waiting for one. */
static sigset_t awaited, original_mask;

static int need(int result, const char *what) {
  if (result < 0)
    exit(complain(EXIT_FAILURE, "%s: %s", what, strerror(errno)));
  return result;
}

static void reap_group(pid_t group) {
  while (waitpid(-group, NULL, 0) > 0)
    continue;
}

static void kill_children(void) {
  for (size_t i = 0; i < CHILDREN_MAX; i++)
    if (running[i] && kill(-running[i], SIGKILL) == 0)
      reap_group(running[i]);
}

static void take_charge_of_signals(void) {
  static const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE};
  if (sigismember(&awaited, SIGCHLD))
    return;
  signal(SIGCHLD, SIG_DFL);
  sigaddset(&awaited, SIGCHLD);
  for (size_t i = 0; i < sizeof endings / sizeof endings[0]; i++) {
    struct sigaction action;
    if (sigaction(endings[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
      sigaddset(&awaited, endings[i]);
  }
  sigprocmask(SIG_BLOCK, &awaited, &original_mask);
  /* Orphans come to us, so that child_finish can wait until the whole group is gone. */
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  atexit(kill_children);
}

static void replace_running(pid_t old, pid_t new) {
  for (size_t i = 0; i < CHILDREN_MAX; i++)
    if (running[i] == old) {
      running[i] = new;
      return;
    }
}

static int adopt(const struct subject *subject) {
  if (subject->backend)
    setenv("GYRE_BACKEND", backend_argument(subject), 1);
  if (subject->settings)
    add_setting(subject->settings);
  return subject->library ? preload(subject->library) : 0;
}

static _Noreturn void become(const struct child *child, int input_fd) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  sigprocmask(SIG_SETMASK, &original_mask, NULL);
  dup2(input_fd, STDIN_FILENO);
  dup2(child->joins_output ? child->errors_fd : child->output_fd, STDOUT_FILENO);
  dup2(child->errors_fd, STDERR_FILENO);
  unsetenv(REPORT_VARIABLE);
  if (child->report)
    setenv(REPORT_VARIABLE, child->report, 1);
  int status = child->subject ? adopt(child->subject) : 0;
  _exit(status ? status : exec_program((char **)child->argv));
}

static int open_buffer(bool wanted) {
  return need(wanted ? memfd_create("gyre", MFD_CLOEXEC) : open("/dev/null", O_RDWR | O_CLOEXEC),
              "cannot open a file for a program");
}

void child_start(struct child *child) {
  take_charge_of_signals();
  int input_fd = open_buffer(child->input);
  if (child->input)
    need((int)pwrite(input_fd, child->input, strlen(child->input), 0), "cannot write");
  child->output_fd = open_buffer(!child->drop_output);
  child->errors_fd = open_buffer(true);
  child->start_ns = real_clock_ns();
  child->pid = need(fork(), "cannot fork");
  if (child->pid == 0)
    become(child, input_fd);
  setpgid(child->pid, child->pid);
  replace_running(0, child->pid);
  close(input_fd);
}

void await_any_child(double limit_s) {
  const struct timespec limit = timespec_of((int64_t)(limit_s * 1e9));
  int signal_number = sigtimedwait(&awaited, NULL, &limit);
  if (signal_number > 0 && signal_number != SIGCHLD)
    exit(complain(128 + signal_number, "interrupted"));
}

void exit_if_interrupted(void) {
  await_any_child(0);
}

bool child_wait(struct child *child, double limit_s) {
  uint64_t deadline_ns = real_clock_ns() + (uint64_t)(limit_s * 1e9);
  for (;;) {
    siginfo_t info = {0};
    need(waitid(P_PID, (id_t)child->pid, &info, WEXITED | WNOHANG | WNOWAIT), "cannot wait");
    uint64_t now_ns = real_clock_ns();
    child->wall_ns = now_ns - child->start_ns;
    if (info.si_pid || now_ns >= deadline_ns)
      return info.si_pid;
    await_any_child((double)(deadline_ns - now_ns) / 1e9);
  }
}

/* Closes `fd`. */
static char *read_tail(int fd, size_t limit) {
  size_t size = (size_t)lseek(fd, 0, SEEK_END);
  size_t length = size < limit ? size : limit;
  char *text = calloc(1, length + 1);
  need(text ? (int)pread(fd, text, length, (off_t)(size - length)) : -1, "cannot read output");
  close(fd);
  return text;
}

/* A runtime's last line is seldom the cause: Node.js ends with a stack and its version. */
static char *last_lines(char *text) {
  size_t start = strlen(text);
  while (start > 0 && text[start - 1] == '\n')
    text[--start] = '\0';
  for (int lines = 0; start > 0; start--)
    if (text[start - 1] == '\n' && ++lines == ERRORS_LINES)
      break;
  return memmove(text, text + start, strlen(text + start) + 1);
}

static const char *colon_before(const char *text) {
  return strchr(text, '\n') ? ":\n" : text[0] ? ": " : "";
}

void child_finish(struct child *child) {
  kill(-child->pid, SIGKILL);
  replace_running(child->pid, 0);
  need(wait4(child->pid, &child->status, 0, &child->usage), "cannot wait");
  reap_group(child->pid);
  child->output = read_tail(child->output_fd, INT32_MAX);
  child->errors = last_lines(read_tail(child->errors_fd, ERRORS_TAIL));
  const char *colon = colon_before(child->errors);
  if (WIFSIGNALED(child->status))
    child->failure = format_text("died of signal %d (%s)%s%s", WTERMSIG(child->status),
                                 strsignal(WTERMSIG(child->status)), colon, child->errors);
  else if (child->status != 0)
    child->failure =
        format_text("exited with status %d%s%s", WEXITSTATUS(child->status), colon, child->errors);
}

void child_end(struct child *child, double limit_s) {
  uint64_t wall_ns = child->wall_ns;
  bool ended = child_wait(child, 0);
  child->wall_ns = wall_ns;
  child_finish(child);
  if (!ended) {
    free(child->failure);
    child->failure = format_text("was still running after %g s%s%s", limit_s,
                                 colon_before(child->errors), child->errors);
  }
}

void child_run(struct child *child, double limit_s) {
  child_start(child);
  child_wait(child, limit_s);
  child_end(child, limit_s);
}

void child_free(struct child *child) {
  free(child->output);
  free(child->errors);
  free(child->failure);
}
