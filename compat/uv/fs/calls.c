/* The blocking calls behind file requests. They run on a worker, or on a synchronous caller. */
#include "fs.h"

#include <stdlib.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

enum { NS_PER_S = 1000000000 };

static ssize_t read_pieces(int fd, const struct iovec *pieces, int count, int64_t offset) {
  if (count > 1)
    return offset < 0 ? readv(fd, pieces, count) : preadv(fd, pieces, count, offset);
  return offset < 0 ? read(fd, pieces->iov_base, pieces->iov_len)
                    : pread(fd, pieces->iov_base, pieces->iov_len, offset);
}

static ssize_t write_pieces(int fd, const struct iovec *pieces, int count, int64_t offset) {
  if (count > 1)
    return offset < 0 ? writev(fd, pieces, count) : pwritev(fd, pieces, count, offset);
  return offset < 0 ? write(fd, pieces->iov_base, pieces->iov_len)
                    : pwrite(fd, pieces->iov_base, pieces->iov_len, offset);
}

/* Goes on after a short write. An error is reported only if no byte was written before it. */
static ssize_t write_all(const struct fs *fs) {
  struct iovec *next = fs_pieces(fs);
  const struct iovec *end = next + fs->count;
  ssize_t total = 0;
  while (next < end) {
    int count = end - next < IOV_MAX ? (int)(end - next) : IOV_MAX;
    const struct iovec *first = next;
    ssize_t written =
        RETRY(write_pieces(fs->fd, next, count, fs->offset < 0 ? -1 : fs->offset + total));
    if (written < 0)
      return total ? total : written;
    total += written;
    size_t left = (size_t)written;
    for (; next < end && left >= next->iov_len; next++)
      left -= next->iov_len;
    if (written == 0 && next < first + count)
      break;
    if (left > 0)
      *next = (struct iovec){(char *)next->iov_base + left, next->iov_len - left};
  }
  return total;
}

/* Not close(3), which is a cancellation point. The fd is gone even if the call was interrupted. */
static ssize_t close_file(int fd) {
  ssize_t result = or_error(syscall(SYS_close, fd));
  return result == -EINTR || result == -EINPROGRESS ? 0 : result;
}

static uv_timespec_t time_of(struct statx_timestamp time) {
  return (uv_timespec_t){time.tv_sec, time.tv_nsec};
}

void fs_store_stat(struct fs *fs, const struct statx *about) {
  fs->statbuf = (uv_stat_t){
      .st_dev = makedev(about->stx_dev_major, about->stx_dev_minor),
      .st_mode = about->stx_mode,
      .st_nlink = about->stx_nlink,
      .st_uid = about->stx_uid,
      .st_gid = about->stx_gid,
      .st_rdev = makedev(about->stx_rdev_major, about->stx_rdev_minor),
      .st_ino = about->stx_ino,
      .st_size = about->stx_size,
      .st_blksize = about->stx_blksize,
      .st_blocks = about->stx_blocks,
      .st_atim = time_of(about->stx_atime),
      .st_mtim = time_of(about->stx_mtime),
      .st_ctim = time_of(about->stx_ctime),
      .st_birthtim = time_of(about->stx_btime),
  };
  fs->ptr = &fs->statbuf;
}

/* Without statx a file has no birth time, and libuv gives its ctime. */
static ssize_t describe_without_statx(struct fs *fs, int dir_fd, const char *path, int flags) {
  struct stat about;
  if (fstatat(dir_fd, path, &about, flags) != 0)
    return -errno;
  fs->statbuf = (uv_stat_t){
      .st_dev = about.st_dev,
      .st_mode = about.st_mode,
      .st_nlink = about.st_nlink,
      .st_uid = about.st_uid,
      .st_gid = about.st_gid,
      .st_rdev = about.st_rdev,
      .st_ino = about.st_ino,
      .st_size = (uint64_t)about.st_size,
      .st_blksize = (uint64_t)about.st_blksize,
      .st_blocks = (uint64_t)about.st_blocks,
      .st_atim = {about.st_atim.tv_sec, about.st_atim.tv_nsec},
      .st_mtim = {about.st_mtim.tv_sec, about.st_mtim.tv_nsec},
      .st_ctim = {about.st_ctim.tv_sec, about.st_ctim.tv_nsec},
      .st_birthtim = {about.st_ctim.tv_sec, about.st_ctim.tv_nsec},
  };
  fs->ptr = &fs->statbuf;
  return 0;
}

/* Sandboxes and some file systems refuse statx. libc's wrapper would hide ENOSYS. */
static ssize_t describe(struct fs *fs, int dir_fd, const char *path, int flags) {
  struct statx about;
  ssize_t error = or_error(syscall(SYS_statx, dir_fd, path, flags, STAT_FIELDS, &about));
  if (error == -EPERM || error == -ENOSYS || error == -EINVAL || error == -EOPNOTSUPP)
    return describe_without_statx(fs, dir_fd, path, flags);
  if (!error)
    fs_store_stat(fs, &about);
  return error;
}

/* Makes a copy of `bytes` the request's result. */
static ssize_t hand_over(struct fs *fs, const void *bytes, size_t size) {
  fs->ptr = mem_alloc(size);
  if (!fs->ptr)
    return UV_ENOMEM;
  memcpy(fs->ptr, bytes, size);
  return 0;
}

static ssize_t describe_file_system(struct fs *fs) {
  struct statfs about;
  if (statfs(fs->path, &about) != 0)
    return -errno;
  /* In order, because older headers have no name for the fragment size. */
  const uint64_t fields[sizeof(uv_statfs_t) / sizeof(uint64_t)] = {
      (uint64_t)about.f_type, (uint64_t)about.f_bsize, about.f_blocks, about.f_bfree,
      about.f_bavail,         about.f_files,           about.f_ffree,  (uint64_t)about.f_frsize};
  return hand_over(fs, fields, sizeof fields);
}

static ssize_t read_link(struct fs *fs) {
  char target[PATH_MAX + 1];
  ssize_t length = readlink(fs->path, target, PATH_MAX);
  if (length < 0)
    return -errno;
  target[length] = '\0';
  return hand_over(fs, target, (size_t)length + 1);
}

static ssize_t resolve(struct fs *fs) {
  char resolved[PATH_MAX];
  return realpath(fs->path, resolved) ? hand_over(fs, resolved, strlen(resolved) + 1) : -errno;
}

static ssize_t make_temporary_file(const struct fs *fs) {
  char *name = (char *)fs->path;
  ssize_t fd = or_error(mkostemp(name, O_CLOEXEC));
  if (fd < 0)
    name[0] = '\0';
  return fd;
}

static struct timespec timespec_of(double time_s) {
  const double limit_s = 9e18; /* fits a time_t; the file system clamps it further */
  if (isnan(time_s))
    return (struct timespec){.tv_nsec = UTIME_OMIT};
  if (isinf(time_s))
    return (struct timespec){.tv_nsec = UTIME_NOW};
  if (time_s < -limit_s || time_s > limit_s)
    time_s = time_s < 0 ? -limit_s : limit_s;
  struct timespec time = {.tv_sec = (time_t)time_s};
  time.tv_nsec = (long)((time_s - (double)time.tv_sec) * NS_PER_S);
  if (time.tv_nsec < 0) {
    time.tv_nsec += NS_PER_S;
    time.tv_sec--;
  }
  return time;
}

static ssize_t set_times(const struct fs *fs) {
  const struct timespec times[] = {timespec_of(fs->atime_s), timespec_of(fs->mtime_s)};
  if (fs->type == UV_FS_FUTIME)
    return or_error(futimens(fs->fd, times));
  int flags = fs->type == UV_FS_LUTIME ? AT_SYMLINK_NOFOLLOW : 0;
  return or_error(utimensat(AT_FDCWD, fs->path, times, flags));
}

/* The requests that are one libc call, which returns -1 on failure. */
static ssize_t call_libc(const struct fs *fs) {
  switch (fs->type) {
  case UV_FS_OPEN:
    return open(fs->path, fs->flags | O_CLOEXEC, fs->mode);
  case UV_FS_READ:
    return read_pieces(fs->fd, fs_pieces(fs), (int)fs->count, fs->offset);
  case UV_FS_FSYNC:
    return fsync(fs->fd);
  case UV_FS_FDATASYNC:
    return fdatasync(fs->fd);
  case UV_FS_FTRUNCATE:
    return ftruncate(fs->fd, fs->offset);
  case UV_FS_ACCESS:
    return access(fs->path, fs->flags);
  case UV_FS_UNLINK:
    return unlink(fs->path);
  case UV_FS_RMDIR:
    return rmdir(fs->path);
  case UV_FS_MKDIR:
    return mkdir(fs->path, fs->mode);
  case UV_FS_MKDTEMP:
    return mkdtemp((char *)fs->path) ? 0 : -1;
  case UV_FS_RENAME:
    return rename(fs->path, fs->new_path);
  case UV_FS_LINK:
    return link(fs->path, fs->new_path);
  case UV_FS_SYMLINK:
    return symlink(fs->path, fs->new_path);
  case UV_FS_CHMOD:
    return chmod(fs->path, fs->mode);
  case UV_FS_FCHMOD:
    return fchmod(fs->fd, fs->mode);
  case UV_FS_CHOWN:
    return chown(fs->path, fs->uid, fs->gid);
  case UV_FS_FCHOWN:
    return fchown(fs->fd, fs->uid, fs->gid);
  case UV_FS_LCHOWN:
    return lchown(fs->path, fs->uid, fs->gid);
  default:
    errno = ENOSYS;
    return -1;
  }
}

static ssize_t perform_once(struct fs *fs) {
  switch (fs->type) {
  case UV_FS_CLOSE:
    return close_file(fs->fd);
  case UV_FS_WRITE:
    return write_all(fs);
  case UV_FS_SENDFILE:
    return fs_sendfile(fs);
  case UV_FS_COPYFILE:
    return fs_copyfile(fs);
  case UV_FS_STAT:
    return describe(fs, AT_FDCWD, fs->path, 0);
  case UV_FS_LSTAT:
    return describe(fs, AT_FDCWD, fs->path, AT_SYMLINK_NOFOLLOW);
  case UV_FS_FSTAT:
    return describe(fs, fs->fd, "", AT_EMPTY_PATH);
  case UV_FS_STATFS:
    return describe_file_system(fs);
  case UV_FS_READLINK:
    return read_link(fs);
  case UV_FS_REALPATH:
    return resolve(fs);
  case UV_FS_MKSTEMP:
    return make_temporary_file(fs);
  case UV_FS_UTIME:
  case UV_FS_FUTIME:
  case UV_FS_LUTIME:
    return set_times(fs);
  case UV_FS_SCANDIR:
    return fs_scandir(fs);
  case UV_FS_OPENDIR:
    return fs_opendir(fs);
  case UV_FS_READDIR:
    return fs_readdir(fs);
  case UV_FS_CLOSEDIR:
    return fs_closedir(fs);
  default:
    return or_error(call_libc(fs));
  }
}

/* A signal is how a program breaks out of a read, so that alone is not repeated. */
ssize_t fs_perform(struct fs *fs) {
  ssize_t result = perform_once(fs);
  while (result == -EINTR && fs->type != UV_FS_READ)
    result = perform_once(fs);
  return result;
}
