/* A seccomp filter may answer a ring syscall by killing the caller, so a child asks first. */
#include "ring.h"

#include <linux/seccomp.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>

enum { PROBE_STACK_BYTES = 16384 };

/* Each call has bad arguments, so a kernel that may run it says EBADF, EINVAL or EFAULT. */
__attribute__((no_sanitize("address", "thread"))) static int probe(void *unused) {
  (void)unused;
  static const long calls[] = {SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register};
  /* A limit of 1 turns off dumps to files and to pipes alike. */
  const struct rlimit no_core = {1, 1};
  syscall(SYS_prlimit64, 0, RLIMIT_CORE, &no_core, NULL);
  for (size_t i = 0; i < COUNT_OF(calls); i++)
    if (syscall(calls[i], -1, 0, 0, 0, 0, 0) < 0 && errno != EBADF && errno != EINVAL &&
        errno != EFAULT && errno != EOPNOTSUPP)
      return 1;
  return 0;
}

/* Before 5.16, a fatal signal in the child would kill all who share its memory. */
static bool child_can_die_alone(void) {
  struct utsname system;
  char *rest;
  if (uname(&system) != 0)
    return false;
  long major = strtol(system.release, &rest, 10);
  return major > 5 || (major == 5 && strtol(rest + 1, NULL, 10) >= 16);
}

bool seccomp_traps_ring(void) {
  if (prctl(PR_GET_SECCOMP) != SECCOMP_MODE_FILTER)
    return false;
  if (!child_can_die_alone())
    return true;
  /* With signals blocked, no handler of the program runs in the child. It sends no SIGCHLD. */
  _Alignas(16) char stack[PROBE_STACK_BYTES];
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int status = -1;
  pid_t child = clone(probe, stack + sizeof stack, CLONE_VM | CLONE_VFORK | CLONE_FILES, NULL);
  if (child > 0)
    waitpid(child, &status, __WCLONE);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return status != 0;
}
