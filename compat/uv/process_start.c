/*
 * Makes a child process, and waits for its exec.
 *
 * A fork copies the page tables, and the exec frees them again: tens of milliseconds for each GiB.
 * So the child shares its parent's memory, unless something needs a real fork.
 *
 * Either way the parent waits on a pipe that the exec closes, after the child has left that memory.
 * CLONE_VFORK would wait too, but deaf to signals, so that a Ctrl-Z which stopped the child before
 * its exec would hang the terminal.
 */
#include "os/text.h"
#include "process_child.h"

#include <paths.h>
#include <sched.h>
#include <sys/wait.h>

enum { STACK_BYTES = 32 << 10, STATUS_BYTES = 1 << 10 };

/* ---- A child in the parent's memory ---- */

struct child_memory {
  char stack[STACK_BYTES];
  char *lists[]; /* the child's shell_args, its env, and then its fds */
};

static size_t count_of(char *const *list) {
  size_t count = 0;
  while (list && list[count])
    count++;
  return count;
}

static const char *search_path_in(char *const *env) {
  static const char prefix[] = "PATH=";
  for (; *env; env++)
    if (strncmp(*env, prefix, sizeof prefix - 1) == 0)
      return *env + sizeof prefix - 1;
  return EXECVP_DEFAULT_PATH;
}

/* The environment's array is copied, as a setenv on another thread may free it. So are the fds,
 * which the child renumbers. */
static struct child_memory *prepare_memory(struct child *child) {
  char **args = child->options->args;
  char **env = child->options->env ? child->options->env : environ;
  size_t arg_count = count_of(args);
  size_t env_count = count_of(env);
  size_t shell_slots = arg_count + 3;
  size_t slots = shell_slots + env_count + 1;
  size_t fds_size = (size_t)child->fd_count * sizeof *child->fds;
  struct child_memory *memory = mem_alloc(sizeof *memory + slots * sizeof *env + fds_size);
  if (!memory)
    return NULL;
  child->shell_args = memory->lists;
  child->shell_args[0] = (char *)_PATH_BSHELL;
  child->shell_args[2] = NULL;
  for (size_t i = 1; i <= arg_count; i++)
    child->shell_args[i + 1] = args[i];
  child->env = memory->lists + shell_slots;
  for (size_t i = 0; i < env_count; i++)
    child->env[i] = env[i];
  child->env[env_count] = NULL;
  child->fds = memcpy(memory->lists + slots, child->fds, fds_size);
  child->search_path = search_path_in(child->env);
  return memory;
}

static bool is_traced(void) {
  static const char field[] = "\nTracerPid:\t";
  char status[STATUS_BYTES];
  const char *line = text_read("/proc/thread-self/status", status, sizeof status) > 0
                         ? strstr(status, field)
                         : NULL;
  return line && line[sizeof field - 1] != '0';
}

/* The parent's handlers must not run in the child. */
static pid_t clone_child(struct child *child, struct child_memory *memory) {
  /* Without CLONE_VFORK, a debugger takes the child for a copy and removes its breakpoints. */
  int flags = CLONE_VM | SIGCHLD | (is_traced() ? CLONE_VFORK : 0);
  char *stack_top = memory->stack + sizeof memory->stack;
  gyre_before_spawn();
  sigset_t all;
  sigset_t saved;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &saved);
  pid_t pid = clone(run_sharing_child, stack_top - (uintptr_t)stack_top % 16, flags, child);
  pthread_sigmask(SIG_SETMASK, &saved, NULL);
  return pid;
}

/* A change of identity would make the memory that both have undumpable, and leave it for a moment
 * to a process of another user. */
static bool may_share_memory(uv_loop_t *loop, const uv_process_options_t *options) {
  return HAS_RAW_SYSCALLS && !(options->flags & (UV_PROCESS_SETUID | UV_PROCESS_SETGID)) &&
         !program_needs_fork() && gyre_may_spawn_without_fork(core_of(loop));
}

/* ---- A forked child ---- */

/* Fork handlers run with faults unblocked, for crash reports. */
static pid_t fork_child(struct child *child) {
  static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGSYS, SIGABRT};
  sigset_t blocked;
  sigset_t saved;
  sigfillset(&blocked);
  for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
    sigdelset(&blocked, faults[i]);
  pthread_sigmask(SIG_BLOCK, &blocked, &saved);
  pid_t pid = (pid_t)or_error(fork());
  if (pid == 0)
    run_forked_child(child);
  pthread_sigmask(SIG_SETMASK, &saved, NULL);
  return pid;
}

/* ---- Either ---- */

static pid_t await_exec(pid_t pid, int report_fd) {
  int error;
  if (RETRY(read(report_fd, &error, sizeof error)) != (ssize_t)sizeof error)
    return pid;
  (void)RETRY(waitpid(pid, NULL, 0));
  return error;
}

pid_t child_start(uv_loop_t *loop, const uv_process_options_t *options, int *fds, int fd_count) {
  bool may_share = may_share_memory(loop, options);
  int report[2];
  if (pipe2(report, O_CLOEXEC) != 0)
    return -errno;
  struct child child = {options, fds, fd_count, report[1]};
  struct child_memory *memory = may_share ? prepare_memory(&child) : NULL;
  int cancel_state; /* the child uses this thread's stack */
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  pid_t pid = memory ? clone_child(&child, memory) : -1;
  if (pid < 0) /* an emulator, or a new time namespace, may refuse only the clone */
    pid = fork_child(&child);
  close(report[1]);
  if (pid > 0)
    pid = await_exec(pid, report[0]);
  close(report[0]);
  mem_free(memory);
  pthread_setcancelstate(cancel_state, NULL);
  return pid;
}
