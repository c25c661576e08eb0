/*
 * What a child does until its exec.
 *
 * A child that shares its parent's memory also shares the thread-local storage of a thread that is
 * still running. So it makes raw syscalls, which leave errno alone, and calls nothing of libc but
 * string functions, which are bound at load (-fno-plt). It writes only to its stack and to what
 * `struct child` gives it.
 */
#include "process_child.h"

#include <grp.h>
#include <limits.h>
#include <sys/syscall.h>

enum { CLASSIC_SIGNALS = 32, EXIT_NOT_STARTED = 127 };
enum { KERNEL_SIGSET_BYTES = (NSIG - 1) / CHAR_BIT };

/* AddressSanitizer may keep a frame's variables in a store that belongs to the parent's thread. */
#define ON_OWN_STACK __attribute__((no_sanitize("address")))

/* Returns the result, or -errno. */
static int raw_syscall(long number, long a, long b, long c, long d) {
#if defined(__x86_64__)
  register long fourth __asm__("r10") = d;
  __asm__ volatile("syscall"
                   : "+a"(number)
                   : "D"(a), "S"(b), "d"(c), "r"(fourth)
                   : "rcx", "r11", "memory");
  return (int)number;
#elif defined(__aarch64__)
  register long x8 __asm__("x8") = number;
  register long x0 __asm__("x0") = a;
  register long x1 __asm__("x1") = b;
  register long x2 __asm__("x2") = c;
  register long x3 __asm__("x3") = d;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
  return (int)x0;
#else
  return (int)or_error(syscall(number, a, b, c, d));
#endif
}

/* ---- Signals and fds ---- */

/* As on libuv, a real-time signal that the parent ignores stays ignored. */
ON_OWN_STACK static void reset_signal_handlers(void) {
  static const struct kernel_sigaction {
    void (*handler)(int);
    unsigned long rest[3];
  } by_default = {SIG_DFL};
  for (int signum = 1; signum < NSIG; signum++) {
    if (signum == SIGKILL || signum == SIGSTOP)
      continue;
    struct kernel_sigaction action = by_default;
    if (signum >= CLASSIC_SIGNALS)
      raw_syscall(SYS_rt_sigaction, signum, 0, (long)&action, KERNEL_SIGSET_BYTES);
    if (signum < CLASSIC_SIGNALS || (action.handler != SIG_DFL && action.handler != SIG_IGN))
      raw_syscall(SYS_rt_sigaction, signum, (long)&by_default, 0, KERNEL_SIGSET_BYTES);
  }
}

static void unblock_signals(void) {
  static const sigset_t none;
  raw_syscall(SYS_rt_sigprocmask, SIG_SETMASK, (long)&none, 0, KERNEL_SIGSET_BYTES);
}

static int move_above(int *fd, int fd_count) {
  if (*fd < 0 || *fd >= fd_count)
    return 0;
  int copy = raw_syscall(SYS_fcntl, *fd, F_DUPFD_CLOEXEC, fd_count, 0);
  if (copy < 0)
    return copy;
  *fd = copy;
  return 0;
}

#ifndef SYS_dup2 /* where it exists, it is the one that a sandbox for libuv allows */
#define SYS_dup2 SYS_dup3
#endif

static int place_fd(int from, int to) {
  static const int off = 0;
  if (from < 0 && to > STDERR_FILENO)
    return 0;
  if (from < 0) {
    raw_syscall(SYS_close, to, 0, 0, 0); /* so that there is room, even at the limit of fds */
    from = raw_syscall(SYS_openat, AT_FDCWD, (long)"/dev/null",
                       (to == STDIN_FILENO ? O_RDONLY : O_RDWR) | O_CLOEXEC, 0);
    if (from < 0)
      return from;
  }
  int result = from == to ? raw_syscall(SYS_fcntl, to, F_SETFD, 0, 0)
                          : raw_syscall(SYS_dup2, from, to, 0, 0);
  if (result < 0)
    return result;
  if (to <= STDERR_FILENO) /* few programs cope with EAGAIN there */
    raw_syscall(SYS_ioctl, to, FIONBIO, (long)&off, 0);
  return 0;
}

/* Fds are placed in rising order, so a source below its target would be overwritten too soon. */
static int place_fds(struct child *child) {
  int *fds = child->fds;
  int error = move_above(&child->report_fd, child->fd_count);
  for (int i = 0; i < child->fd_count && !error; i++)
    error = fds[i] < i ? move_above(&fds[i], child->fd_count) : 0;
  for (int i = 0; i < child->fd_count && !error; i++)
    error = place_fd(fds[i], i);
  return error;
}

/* `start_program` returns only if it fails. */
ON_OWN_STACK static void run_child(struct child *child,
                                   int (*start_program)(const struct child *child)) {
  reset_signal_handlers();
  if (child->options->flags & UV_PROCESS_DETACHED)
    raw_syscall(SYS_setsid, 0, 0, 0, 0);
  int error = place_fds(child);
  if (!error)
    error = start_program(child);
  raw_syscall(SYS_write, child->report_fd, (long)&error, sizeof error, 0);
  raw_syscall(SYS_exit_group, EXIT_NOT_STARTED, 0, 0, 0);
}

/* ---- After a fork: through libc, and whichever library stands in for it ---- */

static int change_identity(const uv_process_options_t *options) {
  if (options->flags & (UV_PROCESS_SETUID | UV_PROCESS_SETGID))
    setgroups(0, NULL); /* it fails only for those who have no rights to drop */
  if ((options->flags & UV_PROCESS_SETGID) && setgid(options->gid) != 0)
    return -errno;
  if ((options->flags & UV_PROCESS_SETUID) && setuid(options->uid) != 0)
    return -errno;
  return 0;
}

static int start_through_libc(const struct child *child) {
  const uv_process_options_t *options = child->options;
  int error = options->cwd ? (int)or_error(chdir(options->cwd)) : 0;
  if (error || (error = change_identity(options)))
    return error;
  if (options->env) /* before execvp, which searches the child's PATH */
    environ = options->env;
  unblock_signals();
  execvp(options->file, options->args);
  return -errno;
}

void run_forked_child(struct child *child) {
  run_child(child, start_through_libc);
}

/* ---- In the parent's memory ---- */

static int execute(const struct child *child, const char *path) {
  int error = raw_syscall(SYS_execve, (long)path, (long)child->options->args, (long)child->env, 0);
  if (error != -ENOEXEC || !EXECVP_FALLS_BACK_TO_SHELL)
    return error;
  child->shell_args[1] = (char *)path;
  return raw_syscall(SYS_execve, (long)child->shell_args[0], (long)child->shell_args,
                     (long)child->env, 0);
}

static bool means_not_here(int error) {
  return error == -ENOENT || error == -ENOTDIR || error == -ESTALE || error == -ENODEV ||
         error == -ETIMEDOUT;
}

/* What execvp does. An empty entry of the path is the current directory. */
ON_OWN_STACK static int search_and_execute(const struct child *child, const char *name) {
  char path[PATH_MAX];
  size_t name_size = strlen(name) + 1;
  bool was_denied = false;
  int error = -ENOENT;
  for (const char *entry = child->search_path, *end;; entry = end + 1) {
    end = strchrnul(entry, ':');
    size_t length = (size_t)(end - entry);
    if (length < PATH_MAX) {
      size_t name_at = length + (length > 0);
      if (name_at + name_size > sizeof path)
        return -ENAMETOOLONG;
      memcpy(path, entry, length);
      path[length] = '/';
      memcpy(path + name_at, name, name_size);
      error = execute(child, path);
      was_denied |= error == -EACCES;
      if (error != -EACCES && !means_not_here(error))
        return error;
    }
    if (!*end)
      return was_denied ? -EACCES : error;
  }
}

static int start_by_raw_syscalls(const struct child *child) {
  const uv_process_options_t *options = child->options;
  int error = options->cwd ? raw_syscall(SYS_chdir, (long)options->cwd, 0, 0, 0) : 0;
  if (error)
    return error;
  unblock_signals();
  if (!options->file[0])
    return -ENOENT;
  return strchr(options->file, '/') ? execute(child, options->file)
                                    : search_and_execute(child, options->file);
}

int run_sharing_child(void *child) {
  run_child(child, start_by_raw_syscalls);
  return EXIT_NOT_STARTED;
}
