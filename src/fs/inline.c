/*
 * File calls that the kernel's caches can answer on the loop's thread.
 *
 * The result is what the blocking call would have given, with no side effect that it would not have
 * had. In any doubt the answer is -EAGAIN, and a worker makes the real call.
 */
#include "state.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

/* Many reads in a row would hold up the loop as one large read does. */
enum { TURN_MAX_BYTES = 4 << 20 };
enum { SECTOR_BYTES = 512 };
enum { MEMORY_DEVICES = 1 }; /* the major number of /dev/zero and /dev/urandom */
enum { PROBES_AFTER_A_MISS = 64 };

/* Linux 7.2's OPENAT2_REGULAR. Older kernels refuse it with EINVAL. */
#define OPEN_REGULAR (1ULL << 32)

static int open_cached(gyre_loop *loop, int dir_fd, const char *path, uint64_t flags,
                       uint64_t resolve) {
  struct open_how how = {.flags = flags, .resolve = resolve | RESOLVE_CACHED};
  loop->counters.io_calls++;
  return (int)or_errno(syscall(SYS_openat2, dir_fd, path, &how, sizeof how));
}

/* A worker is asked for any other error, which might be openat2's own. */
static int trusted(int result) {
  return result >= 0 || result == -ENOENT ? result : -EAGAIN;
}

static bool describe(gyre_loop *loop, int fd, const char *path, unsigned mask,
                     struct statx *about) {
  loop->counters.io_calls++;
  return statx(fd, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, mask | MOUNT_ID_MASK, about) == 0;
}

static bool describe_local(gyre_loop *loop, int fd, unsigned mask, struct statx *about) {
  return describe(loop, fd, "", mask, about) && mount_is_local(fd, "", about);
}

/* O_PATH finds the file without opening it, so a FIFO or a device does not notice. */
static int describe_path(gyre_loop *loop, int dir_fd, const char *path, int flags, unsigned mask,
                         struct statx *about) {
  int fd = trusted(open_cached(loop, dir_fd, path, (unsigned)flags | O_PATH | O_CLOEXEC, 0));
  if (fd < 0)
    return fd;
  bool local = describe_local(loop, fd, mask, about);
  loop->counters.io_calls++;
  close(fd);
  return local ? 0 : -EAGAIN;
}

static bool is_plain(const struct statx *about) {
  return S_ISREG(about->stx_mode) || S_ISDIR(about->stx_mode);
}

int gyre_try_statx(gyre_loop *loop, int dir_fd, const char *path, int flags, unsigned mask,
                   struct statx *out) {
  if (!loop->fs.tries_inline || (flags & ~(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW)) ||
      (mask & STATX_MNT_ID))
    return -EAGAIN;
  if (path[0] == '\0' && (flags & AT_EMPTY_PATH))
    return describe_local(loop, dir_fd, mask, out) ? 0 : -EAGAIN;
  return describe_path(loop, dir_fd, path, flags & AT_SYMLINK_NOFOLLOW ? O_NOFOLLOW : 0, mask, out);
}

static bool starts_on_local_mount(gyre_loop *loop, int dir_fd, const char *path) {
  struct statx about;
  if (path[0] != '/')
    return describe_local(loop, dir_fd, 0, &about);
  if (!loop->fs.recent.root_is_local)
    loop->fs.recent.root_is_local =
        describe(loop, AT_FDCWD, "/", 0, &about) && mount_is_local(AT_FDCWD, "/", &about);
  return loop->fs.recent.root_is_local;
}

/* Opens without looking first, where the kernel can promise a regular file on a mount that we know:
 * the one where the path starts. A loop whose files are elsewhere tries this only now and then. */
static int open_directly(gyre_loop *loop, int dir_fd, const char *path, int flags) {
  if (loop->fs.opens_to_probe > 0) {
    loop->fs.opens_to_probe--;
    return -EAGAIN;
  }
  int fd = -EXDEV;
  if (starts_on_local_mount(loop, dir_fd, path))
    fd = open_cached(loop, dir_fd, path, (unsigned)flags | OPEN_REGULAR, RESOLVE_NO_XDEV);
  if (fd == -EXDEV || fd == -EINVAL)
    loop->fs.opens_to_probe = PROBES_AFTER_A_MISS;
  return trusted(fd);
}

static int open_after_probing(gyre_loop *loop, int dir_fd, const char *path, int flags) {
  struct statx about;
  int error = describe_path(loop, dir_fd, path, flags & O_NOFOLLOW, STATX_TYPE, &about);
  if (error || !is_plain(&about))
    return error ? error : -EAGAIN;
  return trusted(open_cached(loop, dir_fd, path, (unsigned)flags, 0));
}

int gyre_try_openat(gyre_loop *loop, int dir_fd, const char *path, int flags) {
  const int harmless = O_CLOEXEC | O_NOFOLLOW | O_DIRECTORY | O_NOCTTY | O_NONBLOCK | O_NOATIME;
  if (!loop->fs.tries_inline || (flags & ~harmless) != O_RDONLY)
    return -EAGAIN;
  recent_expire(&loop->fs.recent);
  /* O_NONBLOCK covers a lease on the file, and a FIFO that takes its place after the probe. */
  int fd = flags & O_DIRECTORY ? -EAGAIN : open_directly(loop, dir_fd, path, flags | O_NONBLOCK);
  if (fd == -EAGAIN)
    fd = open_after_probing(loop, dir_fd, path, flags | O_NONBLOCK);
  if (fd < 0)
    return fd;
  if (!(flags & O_NONBLOCK)) {
    loop->counters.io_calls++;
    fcntl(fd, F_SETFL, flags);
  }
  recent_note_flags(&loop->fs.recent, fd, flags);
  return fd;
}

int fs_recent_flags(gyre_loop *loop, int fd) {
  recent_expire(&loop->fs.recent);
  int flags = recent_flags(&loop->fs.recent, fd);
  if (flags < 0) {
    loop->counters.io_calls++;
    flags = fcntl(fd, F_GETFL);
    recent_note_flags(&loop->fs.recent, fd, flags);
  }
  return flags;
}

/* The last close of a deleted file frees its blocks, and that of a written one may flush it. */
static bool closes_at_once(gyre_loop *loop, int fd) {
  struct statx about;
  return describe_local(loop, fd, STATX_TYPE | STATX_NLINK, &about) && is_plain(&about) &&
         about.stx_nlink > 0 && (fs_recent_flags(loop, fd) & O_ACCMODE) == O_RDONLY;
}

int gyre_try_close(gyre_loop *loop, int fd) {
  bool at_once = loop->fs.tries_inline && closes_at_once(loop, fd);
  recent_forget(&loop->fs.recent, fd);
  if (!at_once)
    return -EAGAIN;
  loop->counters.io_calls++;
  return close_fd(fd);
}

static bool copied_enough(const gyre_loop *loop) {
  return loop->fs.copied_bytes >= TURN_MAX_BYTES && loop->fs.copy_turn == loop->counters.turns;
}

static void count_copy(gyre_loop *loop, size_t bytes) {
  loop->fs.copied_bytes =
      bytes + (loop->fs.copy_turn == loop->counters.turns ? loop->fs.copied_bytes : 0);
  loop->fs.copy_turn = loop->counters.turns;
}

/* With O_DIRECT, RWF_NOWAIT still waits for the disk. But only whole sectors get that far. */
static bool would_go_to_disk(gyre_loop *loop, int fd, size_t length) {
  return length % SECTOR_BYTES == 0 && (fs_recent_flags(loop, fd) & O_DIRECT);
}

bool fs_reserve_copy(gyre_loop *loop, size_t length) {
  if (length > COPY_MAX_BYTES)
    return true; /* the ring declines it */
  if (copied_enough(loop))
    return false;
  count_copy(loop, length);
  return true;
}

/* tmpfs refuses RWF_NOWAIT, but its files wait only for swap, as the loop's own memory does. No
 * other file that refuses it has seals. */
static bool is_in_memory(gyre_loop *loop, int fd) {
  loop->counters.io_calls++;
  return fcntl(fd, F_GET_SEALS) >= 0;
}

static ssize_t read_with(gyre_loop *loop, int fd, const struct iovec *iov, size_t count,
                         int64_t offset, int flags) {
  loop->counters.io_calls++;
  /* libc's wrapper is a cancellation point, which costs two atomic operations once there are
   * threads. The kernel takes the offset in two words. */
  return or_errno(
      syscall(SYS_preadv2, fd, iov, count, (long)offset, (long)(offset >> 32), (long)flags));
}

/* A worker is asked for the errors that might be preadv2's own. */
static ssize_t trusted_read(ssize_t result) {
  bool doubtful = result == -EOPNOTSUPP || result == -EINVAL || result == -EINTR ||
                  result == -ENOSYS || result == -EPERM || result == -ENOMEM;
  return doubtful ? -EAGAIN : result;
}

/* Whether a short read ended where the blocking one would have, and not where the cache did. */
static bool ends_at(gyre_loop *loop, int fd, int64_t end) {
  struct statx about;
  if (!describe(loop, fd, "", STATX_TYPE | STATX_SIZE, &about))
    return false;
  if (S_ISCHR(about.stx_mode))
    return about.stx_rdev_major != MEMORY_DEVICES;
  return S_ISREG(about.stx_mode) && (uint64_t)end >= about.stx_size;
}

/* A read at an offset consumes nothing, so a worker can repeat one that came back short. */
static ssize_t read_at_offset(gyre_loop *loop, int fd, const struct iovec *iov, size_t count,
                              int64_t offset) {
  ssize_t result = read_with(loop, fd, iov, count, offset, RWF_NOWAIT);
  if (result == -EOPNOTSUPP && is_in_memory(loop, fd))
    return read_with(loop, fd, iov, count, offset, 0);
  bool is_short = result >= 0 && (size_t)result < iov_size(iov, count);
  return is_short && !ends_at(loop, fd, offset + result) ? -EAGAIN : trusted_read(result);
}

/* A read at the position consumes its bytes, and others may share that position, so it is never
 * undone. A read at the same offset shows first that the bytes are cached. The real one then goes
 * without RWF_NOWAIT, which could cut it short. */
static ssize_t read_at_position(gyre_loop *loop, int fd, const struct iovec *iov, size_t count) {
  struct statx about;
  if (!describe(loop, fd, "", STATX_TYPE, &about) ||
      (S_ISCHR(about.stx_mode) && about.stx_rdev_major == MEMORY_DEVICES))
    return -EAGAIN;
  if (!S_ISREG(about.stx_mode) && !S_ISBLK(about.stx_mode)) /* a stream's short count is final */
    return trusted_read(read_with(loop, fd, iov, count, -1, RWF_NOWAIT));
  loop->counters.io_calls++;
  int64_t position = lseek(fd, 0, SEEK_CUR);
  if (position < 0 || read_at_offset(loop, fd, iov, count, position) < 0)
    return -EAGAIN;
  return trusted_read(read_with(loop, fd, iov, count, -1, 0));
}

ssize_t gyre_try_read(gyre_loop *loop, int fd, const struct iovec *iov, size_t count,
                      int64_t offset) {
  if (!loop->fs.tries_inline || count > IOV_MAX)
    return -EAGAIN;
  size_t length = iov_size(iov, count);
  if (length == 0 || length > COPY_MAX_BYTES || copied_enough(loop) ||
      would_go_to_disk(loop, fd, length))
    return -EAGAIN;
  ssize_t result = offset == -1 ? read_at_position(loop, fd, iov, count)
                                : read_at_offset(loop, fd, iov, count, offset);
  if (result > 0)
    count_copy(loop, (size_t)result);
  return result;
}
