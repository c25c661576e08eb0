/*
 * The program defines libc's and liburing's functions itself, so the library calls these instead.
 *
 * All of them pass only integers and pointers, so one signature of machine words serves for all.
 */
#include "chance.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static struct fault *_Atomic current;
static atomic_int allocations;

void inject(struct fault *fault) {
  current = fault;
}

/* The error that this call is to give, or 0. */
static int draw(struct fault *fault, const char *call, unsigned possible) {
  static const int errors[] = {EINTR, EAGAIN, ENOMEM, EMFILE, ECANCELED, ENOBUFS, EMSGSIZE};
  for (unsigned i = 0; i < sizeof errors / sizeof *errors; i++) {
    if (!(possible & 1U << i))
      continue;
    if (atomic_fetch_sub(&fault->chances_left, 1) == 0) {
      fault->call = call;
      fault->error = errors[i];
    } else if (fault->error != errors[i] || atomic_fetch_sub(&fault->repeats_left, 1) <= 0) {
      continue;
    }
    if (!(possible & HIDDEN) && (!(possible & PASSING) || !(1U << i & (INTR | AGAIN))))
      fault->may_show = true;
    return errors[i];
  }
  return 0;
}

static int take_chance(const char *call, unsigned possible) {
  struct fault *fault = current;
  return fault && !fault->is_in_completions ? draw(fault, call, possible) : 0;
}

int take_completion_chance(const char *call, unsigned possible) {
  struct fault *fault = current;
  return fault && fault->is_in_completions ? draw(fault, call, possible) : 0;
}

/* ---- Allocations ---- */

void *faulty_realloc(void *memory, size_t size) {
  if (take_chance("an allocation", NOMEM)) {
    errno = ENOMEM;
    return NULL;
  }
  allocations += memory == NULL;
  return realloc(memory, size);
}

void *faulty_malloc(size_t size) {
  return faulty_realloc(NULL, size);
}

void *faulty_calloc(size_t count, size_t size) {
  void *memory = faulty_malloc(count * size);
  return memory ? __builtin_memset(memory, 0, count * size) : NULL;
}

void counted_free(void *memory) {
  allocations -= memory != NULL;
  free(memory);
}

int live_allocations(void) {
  return allocations;
}

/* ---- What a call can give, where that depends on its arguments ---- */

/* A signal handler's pipe gives EAGAIN only when it is full, which no scenario brings about. */
static bool in_signal_handler(void) {
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, NULL, &blocked);
  return sigismember(&blocked, SIGSEGV) == 1;
}

/* A call that may sleep can be interrupted, and one that may not can find the fd not ready. */
static unsigned transfer(long fd, long flags) {
  struct stat about;
  if (fstat((int)fd, &about) != 0 || in_signal_handler())
    return 0;
  if (S_ISREG(about.st_mode)) /* as on FUSE, and libuv hands that on */
    return INTR | NOMEM;
  bool waits = !(fcntl((int)fd, F_GETFL) & O_NONBLOCK) && !(flags & MSG_DONTWAIT);
  return PASSING | (waits ? INTR : AGAIN) | (S_ISSOCK(about.st_mode) ? NOMEM : 0);
}

static unsigned if_it_sleeps(bool sleeps) {
  return sleeps ? PASSING | INTR : 0;
}

static unsigned by_number(long number) {
  switch (number) {
  case SYS_epoll_pwait2:
    return PASSING | INTR;
  case SYS_openat2: /* EAGAIN is a miss in the cache */
    return PASSING | INTR | AGAIN | NOMEM | MFILE;
  case SYS_renameat2:
    return NOMEM;
  case SYS_pidfd_open:
    return NOMEM | MFILE;
  default:
    return 0;
  }
}

/* With entries to submit, an interrupted enter returns their count instead. */
static unsigned by_ring_work(long to_submit, long min_complete) {
  return (unsigned)to_submit > 0 ? PASSING | AGAIN | NOMEM : if_it_sleeps((unsigned)min_complete);
}

/* ---- The functions ---- */

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
extern const char __executable_start[], __etext[];

/* The scenarios' own calls never fail. */
static bool is_injecting(const void *caller) {
  return current && ((uintptr_t)caller < (uintptr_t)__executable_start ||
                     (uintptr_t)caller >= (uintptr_t)__etext);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static long sets_errno(int error) {
  errno = error;
  return -1;
}

static long returns_null(int error) {
  errno = error;
  return 0;
}

static long returns_error(int error) {
  return error;
}

static long returns_negated(int error) {
  return -error;
}

#define WORDS long a, long b, long c, long d, long e, long f, long g
#define INTERPOSE(name, fails_by, possible)                                                        \
  INTERPOSE_WITH(name, #name, fails_by, possible, real_##name(a, b, c, d, e, f, g))
/* glibc's headers turn a call of `name` into one of `large_name`, for large files. */
#ifdef __GLIBC__
#define INTERPOSE_LARGE(name, large_name, fails_by, possible)                                      \
  INTERPOSE_WITH(name, #large_name, fails_by, possible, real_##name(a, b, c, d, e, f, g))
#else
#define INTERPOSE_LARGE(name, large_name, fails_by, possible) INTERPOSE(name, fails_by, possible)
#endif
#define INTERPOSE_WITH(name, symbol, fails_by, possible, call)                                     \
  long faulty_##name(WORDS) __asm__(symbol);                                                       \
  static long (*real_##name)(WORDS);                                                               \
  __attribute__((constructor)) static void find_##name(void) {                                     \
    real_##name = (long (*)(WORDS))dlsym(RTLD_NEXT, symbol);                                       \
  }                                                                                                \
  long faulty_##name(WORDS) {                                                                      \
    if (!real_##name) /* another library's constructor comes before ours */                        \
      find_##name();                                                                               \
    int error = is_injecting(__builtin_return_address(0)) ? take_chance(#name, (possible)) : 0;    \
    /* A tail call would write `g` back to the stack, where the caller has something else. */      \
    volatile long result = error ? fails_by(error) : (call);                                       \
    return result;                                                                                 \
  }

static long make_ring(long (*real)(WORDS), WORDS) {
  long result = real(a, b, c, d, e, f, g);
  if ((int)result == 0)
    completions_watch((struct io_uring *)b); /* NOLINT(performance-no-int-to-ptr) */
  return result;
}

static long enter_ring(long (*real)(WORDS), WORDS) {
  completions_before_enter((int)a);
  long result = real(a, b, c, d, e, f, g);
  completions_after_enter((int)a);
  return result;
}

INTERPOSE(read, sets_errno, transfer(a, 0))
INTERPOSE(readv, sets_errno, transfer(a, 0))
INTERPOSE(write, sets_errno, transfer(a, 0))
INTERPOSE(writev, sets_errno, transfer(a, 0))
INTERPOSE_LARGE(pread, pread64, sets_errno, transfer(a, 0))
INTERPOSE_LARGE(preadv, preadv64, sets_errno, transfer(a, 0))
INTERPOSE_LARGE(preadv2, preadv64v2, sets_errno, PASSING | AGAIN | NOMEM)
INTERPOSE_LARGE(pwrite, pwrite64, sets_errno, transfer(a, 0))
INTERPOSE_LARGE(pwritev, pwritev64, sets_errno, transfer(a, 0))
INTERPOSE(recv, sets_errno, transfer(a, d))
INTERPOSE(recvfrom, sets_errno, transfer(a, d))
INTERPOSE(recvmsg, sets_errno, transfer(a, c))
INTERPOSE(recvmmsg, sets_errno, transfer(a, d))
INTERPOSE(send, sets_errno, transfer(a, d))
INTERPOSE(sendto, sets_errno, transfer(a, d))
INTERPOSE(sendmsg, sets_errno, transfer(a, c))
INTERPOSE(sendmmsg, sets_errno, transfer(a, d))
INTERPOSE(accept4, sets_errno, transfer(a, 0) | MFILE)
INTERPOSE(socket, sets_errno, NOMEM | MFILE)
INTERPOSE(socketpair, sets_errno, NOMEM | MFILE)
INTERPOSE(bind, sets_errno, NOMEM)
INTERPOSE(connect, sets_errno, AGAIN | NOMEM)
INTERPOSE(pipe2, sets_errno, NOMEM | MFILE)
INTERPOSE(eventfd, sets_errno, NOMEM | MFILE)
INTERPOSE(dup2, sets_errno, PASSING | INTR)
INTERPOSE(dup3, sets_errno, PASSING | INTR)
INTERPOSE_LARGE(fcntl, fcntl64, sets_errno, (int)b == F_DUPFD_CLOEXEC ? MFILE : 0)
INTERPOSE_LARGE(open, open64, sets_errno, (b & O_PATH ? 0 : PASSING | INTR) | NOMEM | MFILE)
INTERPOSE_LARGE(openat, openat64, sets_errno, (c & O_PATH ? 0 : PASSING | INTR) | NOMEM | MFILE)
INTERPOSE_LARGE(fopen, fopen64, returns_null, NOMEM | MFILE)
INTERPOSE(opendir, returns_null, NOMEM | MFILE)
INTERPOSE(realpath, returns_null, NOMEM)
INTERPOSE_LARGE(scandir, scandir64, sets_errno, NOMEM | MFILE)
INTERPOSE_LARGE(mkostemp, mkostemp64, sets_errno, NOMEM | MFILE)
INTERPOSE(statx, sets_errno, NOMEM)
INTERPOSE_LARGE(stat, stat64, sets_errno, NOMEM)
INTERPOSE(readlink, sets_errno, NOMEM)
INTERPOSE(fsync, sets_errno, PASSING | INTR)
INTERPOSE(fdatasync, sets_errno, PASSING | INTR)
INTERPOSE_LARGE(ftruncate, ftruncate64, sets_errno, PASSING | INTR)
INTERPOSE_LARGE(fallocate, fallocate64, sets_errno, PASSING | INTR | NOMEM)
INTERPOSE(mkdirat, sets_errno, NOMEM)
INTERPOSE(unlinkat, sets_errno, NOMEM)
INTERPOSE_LARGE(sendfile, sendfile64, sets_errno, NOMEM)
INTERPOSE(splice, sets_errno, PASSING | AGAIN | NOMEM)
INTERPOSE(copy_file_range, sets_errno, NOMEM)
INTERPOSE(inotify_init1, sets_errno, NOMEM | MFILE)
INTERPOSE(inotify_add_watch, sets_errno, NOMEM)
INTERPOSE(getrandom, sets_errno, PASSING | INTR)
INTERPOSE(tcsetattr, sets_errno, PASSING | INTR)
INTERPOSE(poll, sets_errno, PASSING | INTR | NOMEM)
INTERPOSE(epoll_create1, sets_errno, NOMEM | MFILE)
INTERPOSE(epoll_ctl, sets_errno, (int)b == EPOLL_CTL_ADD ? NOMEM : 0)
INTERPOSE(epoll_pwait, sets_errno, if_it_sleeps((int)d != 0))
INTERPOSE(fork, sets_errno, AGAIN | NOMEM)
INTERPOSE(execvp, sets_errno, AGAIN | NOMEM | MFILE)
INTERPOSE(waitpid, sets_errno, if_it_sleeps(!(c & WNOHANG)))
INTERPOSE(sem_wait, sets_errno, PASSING | INTR)
INTERPOSE_LARGE(mmap, mmap64, sets_errno, NOMEM)
INTERPOSE(syscall, sets_errno, by_number(a))
INTERPOSE(pthread_create, returns_error, AGAIN)
INTERPOSE_WITH(io_uring_queue_init_params, "io_uring_queue_init_params", returns_negated,
               NOMEM | MFILE, make_ring(real_io_uring_queue_init_params, a, b, c, d, e, f, g))
INTERPOSE(io_uring_register_files, returns_negated, NOMEM | MFILE)
INTERPOSE(io_uring_register_eventfd, returns_negated, NOMEM)
INTERPOSE(io_uring_register_buf_ring, returns_negated, NOMEM)
INTERPOSE(io_uring_register_buffers_sparse, returns_negated, HIDDEN | NOMEM)
INTERPOSE(io_uring_register_buffers_update_tag, returns_negated, HIDDEN | NOMEM)
INTERPOSE(io_uring_ring_dontfork, returns_negated, AGAIN | NOMEM)
INTERPOSE_WITH(io_uring_enter2, "io_uring_enter2", returns_negated, by_ring_work(b, c),
               enter_ring(real_io_uring_enter2, a, b, c, d, e, f, g))
