/* Moving bytes between files: uv_fs_sendfile and uv_fs_copyfile. */
#include "fs.h"
#include "replaced.h"

#include <linux/fs.h>
#include <linux/magic.h>
#include <poll.h>
#include <sys/sendfile.h>
#include <sys/statfs.h>

enum { CHUNK_BYTES = 8192 };

/* Waits for room where `fd` is non-blocking, since the bytes cannot be put back. */
static ssize_t write_chunk(int fd, const char *bytes, size_t size) {
  while (size > 0) {
    ssize_t written = RETRY(write(fd, bytes, size));
    if (written == -EAGAIN) {
      struct pollfd wanted = {.fd = fd, .events = POLLOUT};
      if (RETRY(poll(&wanted, 1, -1)) < 0 || wanted.revents != POLLOUT)
        return UV_EIO;
    } else if (written < 0) {
      return written;
    } else {
      bytes += written;
      size -= (size_t)written;
    }
  }
  return 0;
}

static ssize_t send_through_memory(int to, int from, off_t offset, size_t length) {
  char chunk[CHUNK_BYTES];
  size_t total = 0;
  while (total < length) {
    size_t size = length - total < sizeof chunk ? length - total : sizeof chunk;
    ssize_t count = RETRY(pread(from, chunk, size, offset + (off_t)total));
    if (count == -ESPIPE)
      count = RETRY(read(from, chunk, size));
    if (count <= 0)
      return total ? (ssize_t)total : count;
    ssize_t error = write_chunk(to, chunk, (size_t)count);
    if (error)
      return error;
    total += (size_t)count;
  }
  return (ssize_t)total;
}

/* Tries the cheapest way first. File systems refuse it with all sorts of errors, and the next way
 * meets a real error again. EINVAL means a pipe or a socket, which is sent the whole length. */
static ssize_t send_range(int to, int from, off_t offset, size_t length) {
  off_t position = offset;
  ssize_t sent = RETRY(copy_file_range(from, &position, to, NULL, length, 0));
  if (sent < 0 && sent != -EBADF && sent != -EISDIR && sent != -EOVERFLOW && sent != -EINVAL)
    sent = RETRY(sendfile(to, from, &position, length));
  return sent == -EINVAL || sent == -EIO ? send_through_memory(to, from, offset, length) : sent;
}

ssize_t fs_sendfile(struct fs *fs) {
  ssize_t sent = send_range(fs->fd, fs->source_fd, fs->offset, fs->length);
  if (sent > 0)
    fs->offset += sent;
  return sent;
}

static ssize_t copy_bytes(int to, int from, off_t size, int flags) {
  if (flags & (UV_FS_COPYFILE_FICLONE | UV_FS_COPYFILE_FICLONE_FORCE)) {
    ssize_t error = or_error(ioctl(to, FICLONE, from));
    if (!error || (flags & UV_FS_COPYFILE_FICLONE_FORCE))
      return error;
  }
  for (off_t done = 0; done < size;) {
    ssize_t sent = send_range(to, from, done, (size_t)(size - done));
    if (sent <= 0) /* the source has shrunk, or overstates its size as those in /sys do */
      return sent;
    done += sent;
  }
  return 0;
}

static bool is_on_smb_share(int fd) {
  struct statfs about;
  return fstatfs(fd, &about) == 0 &&
         (about.f_type == SMB_SUPER_MAGIC || (unsigned)about.f_type == SMB2_SUPER_MAGIC ||
          (unsigned)about.f_type == CIFS_SUPER_MAGIC);
}

static ssize_t copy_attributes(int to, const struct stat *source) {
  const struct timespec times[] = {source->st_atim, source->st_mtim};
  if (!replaces_libuv_before(49)) {
    if (futimens(to, times) != 0)
      return -errno;
    /* Only a privileged process may give a file away. For any other, the copy is its own. */
    (void)!fchown(to, source->st_uid, source->st_gid);
  }
  ssize_t error = or_error(fchmod(to, source->st_mode));
  return error == -EPERM && is_on_smb_share(to) ? 0 : error;
}

static ssize_t fill_copy(int to, int from, const struct stat *source, int flags) {
  struct stat target;
  if (fstat(to, &target) != 0)
    return -errno;
  if (target.st_dev == source->st_dev && target.st_ino == source->st_ino)
    return 0;
  /* After a truncate, ext4 and Btrfs write the file out as it is closed. And some file servers
   * refuse to truncate a new file that is read-only. */
  bool is_empty = S_ISREG(target.st_mode) && target.st_size == 0 && target.st_blocks == 0;
  ssize_t error = is_empty ? 0 : RETRY(ftruncate(to, 0));
  if (error == -EACCES && target.st_size == 0)
    error = 0;
  if (error || (error = copy_attributes(to, source)))
    return error;
  return copy_bytes(to, from, source->st_size, flags);
}

static ssize_t copy_to_path(const char *path, int from, int flags) {
  struct stat source;
  if (fstat(from, &source) != 0)
    return -errno;
  int exclusive = flags & UV_FS_COPYFILE_EXCL ? O_EXCL : 0;
  int to = (int)RETRY(open(path, O_WRONLY | O_CREAT | O_CLOEXEC | exclusive, source.st_mode));
  if (to < 0)
    return to;
  ssize_t error = fill_copy(to, from, &source, flags);
  if (close(to) != 0 && errno != EINTR && !error)
    error = -errno;
  if (error)
    unlink(path);
  return error;
}

ssize_t fs_copyfile(const struct fs *fs) {
  int from = (int)RETRY(open(fs->path, O_RDONLY | O_CLOEXEC));
  if (from < 0)
    return from;
  ssize_t error = copy_to_path(fs->new_path, from, fs->flags);
  close(from);
  return error;
}
