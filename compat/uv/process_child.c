/*
 * From fork to exec.
 *
 * It is a real fork, because programs such as uvloop do their own set-up in atfork handlers. The
 * child reports a failure through a pipe that a successful exec closes.
 */
#include "signals.h"

#include <grp.h>
#include <sys/wait.h>

enum { CLASSIC_SIGNALS = 32, EXIT_NOT_STARTED = 127 };

static int move_above(int *fd, int fd_count) {
  if (*fd < 0 || *fd >= fd_count)
    return 0;
  int copy = fcntl(*fd, F_DUPFD_CLOEXEC, fd_count);
  if (copy < 0)
    return -errno;
  *fd = copy;
  return 0;
}

static int place_fd(int from, int to) {
  if (from < 0 && to > STDERR_FILENO)
    return 0;
  if (from < 0) {
    close(to); /* so that there is room, even at the limit of fds */
    from = (int)RETRY(open("/dev/null", (to == STDIN_FILENO ? O_RDONLY : O_RDWR) | O_CLOEXEC));
    if (from < 0)
      return from;
  }
  int result = (int)RETRY(from == to ? fcntl(to, F_SETFD, 0) : dup2(from, to));
  if (result < 0)
    return result;
  if (to <= STDERR_FILENO) /* few programs cope with EAGAIN there */
    fd_set_nonblocking(to, false);
  return 0;
}

/* Fds are placed in rising order, so a source below its target would be overwritten too soon. */
static int place_fds(int *fds, int fd_count) {
  int error = 0;
  for (int i = 0; i < fd_count && !error; i++)
    error = fds[i] < i ? move_above(&fds[i], fd_count) : 0;
  for (int i = 0; i < fd_count && !error; i++)
    error = place_fd(fds[i], i);
  return error;
}

static int change_identity(const uv_process_options_t *options) {
  if (options->flags & (UV_PROCESS_SETUID | UV_PROCESS_SETGID))
    setgroups(0, NULL); /* it fails only for those who have no rights to drop */
  if ((options->flags & UV_PROCESS_SETGID) && setgid(options->gid) != 0)
    return -errno;
  if ((options->flags & UV_PROCESS_SETUID) && setuid(options->uid) != 0)
    return -errno;
  return 0;
}

/* Returns only if it fails. */
static int become_program(const uv_process_options_t *options, int *fds, int fd_count) {
  for (int signum = 1; signum < CLASSIC_SIGNALS; signum++)
    if (signum != SIGKILL && signum != SIGSTOP)
      signal(signum, SIG_DFL);
  if (options->flags & UV_PROCESS_DETACHED)
    setsid();
  int error = place_fds(fds, fd_count);
  if (!error && options->cwd)
    error = (int)or_error(chdir(options->cwd));
  if (error || (error = change_identity(options)))
    return error;
  if (options->env) /* before execvp, which searches the child's PATH */
    environ = options->env;
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
  execvp(options->file, options->args);
  return -errno;
}

static _Noreturn void run_child(const uv_process_options_t *options, int *fds, int fd_count,
                                int report_fd) {
  int error = move_above(&report_fd, fd_count);
  if (!error)
    error = become_program(options, fds, fd_count);
  (void)RETRY(write(report_fd, &error, sizeof error));
  _exit(EXIT_NOT_STARTED);
}

/* The parent's handlers must not run in the child. Faults stay unblocked, for crash reports. */
static void block_signals(sigset_t *saved) {
  static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGSYS, SIGABRT};
  sigset_t blocked;
  sigfillset(&blocked);
  for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
    sigdelset(&blocked, faults[i]);
  pthread_sigmask(SIG_BLOCK, &blocked, saved);
}

pid_t child_start(const uv_process_options_t *options, int *fds, int fd_count) {
  int report[2];
  if (pipe2(report, O_CLOEXEC) != 0)
    return -errno;
  sigset_t saved;
  block_signals(&saved);
  pid_t pid = (pid_t)or_error(fork());
  if (pid == 0)
    run_child(options, fds, fd_count, report[1]);
  pthread_sigmask(SIG_SETMASK, &saved, NULL);
  close(report[1]);
  int error;
  if (pid > 0 && RETRY(read(report[0], &error, sizeof error)) == (ssize_t)sizeof error) {
    (void)RETRY(waitpid(pid, NULL, 0));
    pid = error;
  }
  close(report[0]);
  return pid;
}
