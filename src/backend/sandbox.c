/*
 * Which of the syscalls that libuv never makes this thread may make.
 *
 * A seccomp filter may answer one by killing the process. A filter that the process inherited, such
 * as Docker's or systemd's, is therefore tried out in a child. One that the program installed
 * itself may forbid the child too, so it switches every feature off. It can come at any time, and
 * is looked for before each use.
 */
#include "sandbox.h"
#include "time/time.h"

#include <linux/capability.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>

/* ---- Finding a filter ---- */

/* Counting filters takes about 7 us, and installing the smallest one over 30. So a thread that was
 * last here less than this long ago has installed none since. */
enum { TOO_SHORT_TO_INSTALL_NS = 10 * NS_PER_US };
enum { UNKNOWN = -1, STATUS_BYTES = 8192 };

static struct {
  long filters;
  bool may_add_filters; /* as it has no_new_privs or CAP_SYS_ADMIN */
  bool is_valgrind;
} at_load;

static _Thread_local bool has_own_filter;
static _Thread_local uint64_t last_look_ns;

static long status_field(const char *status, const char *name, int base) {
  const char *line = strstr(status, name);
  return line ? strtol(line + strlen(name), NULL, base) : UNKNOWN;
}

static long count_filters(bool *may_add_filters) {
  char status[STATUS_BYTES];
  int fd = open("/proc/thread-self/status", O_RDONLY | O_CLOEXEC);
  ssize_t size = fd < 0 ? 0 : read(fd, status, sizeof status - 1);
  if (fd >= 0)
    close(fd);
  status[size > 0 ? size : 0] = '\0';
  *may_add_filters = status_field(status, "\nNoNewPrivs:", 10) != 0 ||
                     (status_field(status, "\nCapPrm:", 16) & 1L << CAP_SYS_ADMIN);
  return status_field(status, "\nSeccomp_filters:", 10);
}

EARLY_CONSTRUCTOR static void look_at_load(void) {
  int saved = errno;
  const char *preload = getenv("LD_PRELOAD");
  at_load.is_valgrind = preload && strstr(preload, "/vgpreload_core");
  at_load.filters = count_filters(&at_load.may_add_filters);
  errno = saved;
}

/* A filter that cannot be counted is taken for the program's own. */
static bool finds_own_filter(uint64_t now_ns) {
  if (has_own_filter)
    return true;
  if (at_load.filters <= 0) {
    int mode = prctl(PR_GET_SECCOMP, 0, 0, 0, 0);
    has_own_filter = mode > 0 || (mode < 0 && errno != EINVAL);
    return has_own_filter;
  }
  if (now_ns - last_look_ns >= TOO_SHORT_TO_INSTALL_NS &&
      (at_load.may_add_filters || prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 0)) {
    bool may_add_filters;
    long filters = count_filters(&may_add_filters);
    has_own_filter = filters > at_load.filters;
    if (filters != at_load.filters)
      return true;
    now_ns = real_clock_ns();
  }
  last_look_ns = now_ns;
  return false;
}

/* ---- Trying syscalls out ---- */

/* Each that takes arguments has a bad one, so a kernel that may run it says EBADF, EINVAL, EFAULT
 * or EOPNOTSUPP. */
static const struct probe {
  unsigned features;
  const char *name;
  long number, arguments[2];
} probes[] = {
    {FEATURE_RING, "io_uring_setup", SYS_io_uring_setup, {-1}},
    {FEATURE_RING, "io_uring_enter", SYS_io_uring_enter, {-1}},
    {FEATURE_RING, "io_uring_register", SYS_io_uring_register, {-1}},
    {FEATURE_FILE_FACTS | FEATURE_CACHED_PATHS | FEATURE_CACHED_READS, "statx", SYS_statx, {-1}},
    {FEATURE_CACHED_PATHS, "openat2", SYS_openat2, {-1}},
    {FEATURE_CACHED_PATHS, "getuid", SYS_getuid},
    {FEATURE_CACHED_PATHS, "geteuid", SYS_geteuid},
    {FEATURE_CACHED_READS | FEATURE_NOWAIT_STREAMS, "preadv2", SYS_preadv2, {-1}},
    {FEATURE_NOWAIT_STREAMS, "pwritev2", SYS_pwritev2, {-1}},
    {FEATURE_CACHED_READS, "lseek", SYS_lseek, {-1}},
    {FEATURE_CACHESTAT, "cachestat", SYS_CACHESTAT, {-1}},
    {FEATURE_MINCORE, "mincore", SYS_mincore, {-1}},
    {FEATURE_SLEEP_COUNTS, "getrusage", SYS_getrusage, {RUSAGE_THREAD}},
    {FEATURE_BLOCK_MAPS, "fstatfs", SYS_fstatfs, {-1}},
    {FEATURE_BLOCK_MAPS, "FS_IOC_GETFLAGS", SYS_ioctl, {-1, (long)FS_IOC_GETFLAGS}},
    {FEATURE_BLOCK_MAPS, "FS_IOC_FIEMAP", SYS_ioctl, {-1, (long)FS_IOC_FIEMAP}},
    {FEATURE_AFFINITY, "sched_getaffinity", SYS_sched_getaffinity, {-1}},
    {FEATURE_AFFINITY, "sched_setaffinity", SYS_sched_setaffinity, {-1, 8}},
    {FEATURE_AFFINITY, "sched_getscheduler", SYS_sched_getscheduler, {-1}},
    {FEATURE_AFFINITY, "getpriority", SYS_getpriority, {-1}},
    {FEATURE_LATE_THREADS, "clock_gettime", SYS_clock_gettime, {-1}},
    {FEATURE_AFFINITY, "sched_yield", SYS_sched_yield},
    {FEATURE_TIMERFD, "timerfd_create", SYS_timerfd_create, {-1}},
    {FEATURE_TIMERFD, "timerfd_settime", SYS_timerfd_settime, {-1}},
    {FEATURE_LIVE_STATS, "memfd_create", SYS_memfd_create, {-1}},
    {FEATURE_LIVE_STATS, "fchmod", SYS_fchmod, {-1}},
    {FEATURE_LIVE_STATS, "ftruncate", SYS_ftruncate, {-1}},
    /* What is tried out is the making of the child, with other flags than a fork's. */
    {FEATURE_FORKLESS_SPAWN, "clone with CLONE_VM", SYS_getpid},
};

enum verdict { UNTRIED, WORKS, MISSING, FORBIDDEN };
enum { PROBE_STACK_BYTES = 16384 };

static atomic_uchar verdicts[COUNT_OF(probes)];
static atomic_uint tried_features, working_features;

__attribute__((no_sanitize("address", "thread"))) static int call(const struct probe *probe) {
  if (syscall(probe->number, probe->arguments[0], probe->arguments[1], 0L, 0L, 0L, 0L) >= 0)
    return probe->arguments[0] ? FORBIDDEN /* by a filter's errno of 0 */ : WORKS;
  if (errno == EBADF || errno == EINVAL || errno == EFAULT || errno == EOPNOTSUPP)
    return WORKS;
  return errno == ENOSYS ? MISSING : FORBIDDEN;
}

__attribute__((no_sanitize("address", "thread"))) static int call_as_child(void *probe) {
  /* A limit of 1 turns off dumps to files and to pipes alike. */
  const struct rlimit no_core = {1, 1};
  syscall(SYS_prlimit64, 0, RLIMIT_CORE, &no_core, NULL);
  return call(probe);
}

/* Before 5.16, a fatal signal in the child would kill all who share its memory. */
static bool child_can_share_memory(void) {
  struct utsname system;
  char *rest;
  if (uname(&system) != 0)
    return false;
  long major = strtol(system.release, &rest, 10);
  return major > 5 || (major == 5 && strtol(rest + 1, NULL, 10) >= 16);
}

/* With signals blocked, no handler of the program runs in the child. It sends no SIGCHLD. */
static enum verdict call_in_child(const struct probe *probe) {
  _Alignas(16) char stack[PROBE_STACK_BYTES];
  int flags = CLONE_VFORK | CLONE_FILES | (child_can_share_memory() ? CLONE_VM : 0);
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int status = -1;
  pid_t child = clone(call_as_child, stack + sizeof stack, flags, (struct probe *)probe);
  bool may_work_later = child < 0 && (errno == EAGAIN || errno == ENOMEM);
  if (child > 0)
    waitpid(child, &status, __WCLONE);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (may_work_later)
    return UNTRIED;
  return WIFEXITED(status) ? (enum verdict)WEXITSTATUS(status) : FORBIDDEN;
}

static enum verdict verdict_of(size_t index) {
  if (has_own_filter) /* it is this thread's alone */
    return call_in_child(&probes[index]);
  if (verdicts[index] == UNTRIED)
    verdicts[index] =
        at_load.filters > 0 ? call_in_child(&probes[index]) : (enum verdict)call(&probes[index]);
  return verdicts[index];
}

static const char no_child[] = "no process can be made to try out the seccomp filter";

static const char *failed_probe(enum feature feature) {
  static _Thread_local char text[ERROR_TEXT_SIZE / 4];
  for (size_t i = 0; i < COUNT_OF(probes); i++) {
    enum verdict verdict = probes[i].features & feature ? verdict_of(i) : WORKS;
    if (verdict == WORKS)
      continue;
    if (verdict == UNTRIED)
      return no_child;
    bool is_filtered = has_own_filter || at_load.filters > 0;
    snprintf(text, sizeof text, "%s %s",
             !is_filtered         ? (verdict == MISSING ? "the kernel lacks" : "the kernel refuses")
             : verdict == MISSING ? "a seccomp filter forbids, or the kernel lacks,"
                                  : "a seccomp filter forbids",
             probes[i].name);
    return text;
  }
  return NULL;
}

/* ---- Answers ---- */

/* Valgrind lets no other thread run during a wait in a ring, and warns of each newer syscall. */
static const char under_valgrind[] = "the program runs under valgrind";

const char *sandbox_obstacle(enum feature feature) {
  if (at_load.is_valgrind)
    return under_valgrind;
  return finds_own_filter(real_clock_ns()) ? "the program has installed a seccomp filter"
                                           : failed_probe(feature);
}

const char *sandbox_obstacle_at_any_risk(enum feature feature) {
  if (at_load.is_valgrind)
    return under_valgrind;
  finds_own_filter(real_clock_ns());
  return failed_probe(feature);
}

bool sandbox_also_allows(enum feature feature) {
  if (UNLIKELY(!(atomic_load_explicit(&tried_features, memory_order_acquire) & feature))) {
    const char *obstacle = failed_probe(feature);
    working_features |= obstacle ? 0 : feature;
    tried_features |= obstacle == no_child ? 0 : feature;
  }
  return atomic_load_explicit(&working_features, memory_order_relaxed) & feature;
}

bool sandbox_allows(enum feature feature, uint64_t now_ns) {
  return !at_load.is_valgrind && !finds_own_filter(now_ns) && sandbox_also_allows(feature);
}
