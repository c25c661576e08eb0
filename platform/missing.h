/*
 * What Gyre uses, and musl, glibc 2.28 or Linux 4.18's headers lack.
 *
 * Meson includes this before every source file. Whether the running kernel has a call is another
 * question, which src/backend/sandbox.c answers.
 */
#ifndef GYRE_PLATFORM_MISSING_H
#define GYRE_PLATFORM_MISSING_H

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

/* ---- Functions ---- */

#ifdef LACKS_GETTID /* before glibc 2.30 */
static inline pid_t gettid(void) {
  return (pid_t)syscall(SYS_gettid);
}
#endif

#ifdef LACKS_STATX /* before musl 1.2.5 */
#include <linux/stat.h>

static inline int statx(int dir_fd, const char *path, int flags, unsigned mask,
                        struct statx *about) {
  return (int)syscall(SYS_statx, dir_fd, path, flags, mask, about);
}
#endif

#ifdef LACKS_PREADV2 /* before musl 1.2.5 */
static inline ssize_t preadv2(int fd, const struct iovec *iov, int count, off_t offset, int flags) {
  return syscall(SYS_preadv2, fd, iov, count, offset, 0L, flags);
}

static inline ssize_t pwritev2(int fd, const struct iovec *iov, int count, off_t offset,
                               int flags) {
  return syscall(SYS_pwritev2, fd, iov, count, offset, 0L, flags);
}
#endif

#ifndef __GLIBC__
#include <libgen.h>

/* GNU's, which never writes to the path. musl has only POSIX's. */
static inline char *gnu_basename(const char *path) {
  const char *slash = strrchr(path, '/');
  return (char *)(slash ? slash + 1 : path);
}
#define basename gnu_basename
#endif

/* How libc's execvp behaves, and so libuv's spawn. */
#ifdef __GLIBC__
#define EXECVP_DEFAULT_PATH "/bin:/usr/bin"
#define EXECVP_FALLS_BACK_TO_SHELL 1 /* for a script without a #! line */
#else
#define EXECVP_DEFAULT_PATH "/usr/local/bin:/bin:/usr/bin"
#define EXECVP_FALLS_BACK_TO_SHELL 0
#endif

/* ---- glibc's macros ---- */

#ifndef TEMP_FAILURE_RETRY
#define TEMP_FAILURE_RETRY(call)                                                                   \
  ({                                                                                               \
    long call_result;                                                                              \
    do                                                                                             \
      call_result = (long)(call);                                                                  \
    while (call_result == -1 && errno == EINTR);                                                   \
    call_result;                                                                                   \
  })
#endif
#ifndef W_EXITCODE
#define W_EXITCODE(status, signum) ((status) << 8 | (signum))
#endif
#ifndef WCOREFLAG
#define WCOREFLAG 0x80
#endif
#ifndef ALLPERMS
#define ALLPERMS 07777
#endif
#ifndef PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP /* each of musl's mutexes spins first */
#define PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP PTHREAD_MUTEX_INITIALIZER
#endif

/* ---- The kernel's constants. Syscalls since Linux 5.1 have one number everywhere. ---- */

#ifndef SYS_io_uring_setup
#define SYS_io_uring_setup 425
#define SYS_io_uring_enter 426
#define SYS_io_uring_register 427
#endif
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif
#ifndef SYS_clone3
#define SYS_clone3 435
#endif
#ifndef SYS_openat2
#define SYS_openat2 437
#endif
#ifndef SYS_epoll_pwait2
#define SYS_epoll_pwait2 441
#endif
#ifndef P_PIDFD
#define P_PIDFD ((idtype_t)3)
#endif
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif
#ifndef UDP_SEGMENT
#define UDP_SEGMENT 103
#endif
#ifndef UDP_GRO
#define UDP_GRO 104
#endif
#ifndef RWF_NOWAIT
#define RWF_NOWAIT 0x00000008
#endif
#ifndef AT_STATX_DONT_SYNC
#define AT_STATX_DONT_SYNC 0x4000
#endif
#ifndef STATX_MNT_ID
#define STATX_MNT_ID 0x00001000U
#endif
#ifndef STATX_ATTR_ENCRYPTED
#define STATX_ATTR_ENCRYPTED 0x00000800
#endif
#ifndef STATX_ATTR_VERITY
#define STATX_ATTR_VERITY 0x00100000
#endif
#ifndef FS_VERITY_FL
#define FS_VERITY_FL 0x00100000
#endif
#ifndef SMB2_SUPER_MAGIC
#define SMB2_SUPER_MAGIC 0xFE534D42
#define CIFS_SUPER_MAGIC 0xFF534D42
#endif

#endif
