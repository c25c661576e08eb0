/*
 * Reads on the loop's thread. inline.c has the rules for all inline calls.
 *
 * RWF_NOWAIT does not wait for data, but it does start readahead, which waits for the block map. A
 * missing page starts it, and so can a cached one, for pages that are any distance ahead. So a read
 * is made only if the file is cached from there to its end.
 */
#include "state.h"

#include <limits.h>
#include <sys/syscall.h>

enum { SECTOR_BYTES = 512 };

struct read {
  struct attempt attempt;
  int fd;
  const struct iovec *iov;
  size_t count, length;
  struct file_view view;
};

/* A worker is asked for the errors that might be preadv2's own. */
static ssize_t read_with(const struct read *read, int64_t offset, int flags) {
  read->attempt.loop->counters.io_calls++;
  /* libc's wrapper is a cancellation point, which costs two atomic operations once there are
   * threads. The kernel takes the offset in two words. */
  ssize_t result = or_errno(syscall(SYS_preadv2, read->fd, read->iov, read->count, (long)offset,
                                    (long)(offset >> 32), (long)flags));
  bool doubtful = result == -EOPNOTSUPP || result == -EINVAL || result == -EINTR ||
                  result == -ENOSYS || result == -EPERM || result == -ENOMEM;
  return doubtful ? -EAGAIN : result;
}

static int64_t position_of(const struct read *read) {
  read->attempt.loop->counters.io_calls++;
  return lseek(read->fd, 0, SEEK_CUR);
}

static bool owns_position(const struct read *read) {
  return position_is_own(read->attempt.loop, read->fd) ||
         not_inline(read->attempt.loop, REASON_SHARED_POSITION);
}

/* Where the read ends, or the file if that is first. */
static uint64_t end_of(const struct read *read, uint64_t start) {
  uint64_t size = read->view.about.stx_size;
  return start + read->length < size ? start + read->length : size;
}

/* With O_DIRECT, RWF_NOWAIT still waits for the disk. But only whole sectors get that far. */
static bool flags_make_it_wait(const struct read *read) {
  bool is_due = atime_is_due(&read->view);
  if (!is_due && read->length % SECTOR_BYTES != 0)
    return false;
  int flags = status_flags(read->attempt.loop, read->fd);
  if (flags & O_DIRECT)
    read->attempt.loop->fs.direct_fd = read->fd + 1;
  bool waits = (flags & O_DIRECT) || (is_due && !(flags & O_NOATIME));
  if (waits)
    not_inline(read->attempt.loop, flags & O_DIRECT ? REASON_DIRECT_IO : REASON_ATIME_DUE);
  return waits;
}

static bool rest_is_cached(const struct read *read, uint64_t start) {
  gyre_loop *loop = read->attempt.loop;
  uint64_t size = read->view.about.stx_size;
  uint64_t end = end_of(read, start);
  bool is_short = size - end <= QUICK_COUNT_BYTES;
  loop->counters.io_calls++;
  enum residency residency = pages_are_cached(read->fd, start, is_short ? size : end);
  if (residency == NOT_RESIDENT || (residency == RESIDENT && is_short))
    return residency == RESIDENT;
  not_inline(loop, REASON_UNPROVEN); /* if it is refused below */
  bool is_whole = start == 0 && end == size;
  if ((residency == RESIDENT || is_whole) &&
      asks_for_survey(loop, read->fd, &read->view, read->attempt.start_ns)) {
    ask_survey(&loop->fs, is_whole ? SURVEY_WHOLE_READ : 0);
    return false;
  }
  return fact_holds(file_key(&read->view.about), FACT_CACHED, read->attempt.start_ns);
}

/* It consumes nothing, so a worker can repeat one that a page in transit has cut short. */
static ssize_t read_at_offset(const struct read *read, int64_t offset) {
  if (offset < 0 || !rest_is_cached(read, (uint64_t)offset))
    return -EAGAIN;
  ssize_t result = read_with(read, offset, RWF_NOWAIT);
  bool is_cut = result >= 0 && (uint64_t)offset + (uint64_t)result < end_of(read, (uint64_t)offset);
  return is_cut ? -EAGAIN : result;
}

/* A read at the position consumes its bytes, so it is never undone. A read at the same offset shows
 * first that the bytes are there. The real one then goes without RWF_NOWAIT, which could cut it
 * short. */
static ssize_t read_at_position(const struct read *read) {
  if (!owns_position(read) || read_at_offset(read, position_of(read)) < 0)
    return -EAGAIN;
  return read_with(read, -1, 0);
}

/* tmpfs refuses RWF_NOWAIT, and waits only for swap. */
static ssize_t read_from_memory(const struct read *read, int64_t offset) {
  int64_t start = offset == -1 ? position_of(read) : offset;
  read->attempt.loop->counters.io_calls++;
  if (start < 0 || pages_are_swapped(read->fd, (uint64_t)start, end_of(read, (uint64_t)start)))
    return -EAGAIN;
  return read_with(read, offset, 0);
}

/* A lower layer's atime never changes, so it is due for ever. What shows that is a worker's read
 * after which it is the same. One that was also quick, as was the open, asked no server. */
static bool layer_answers_at_once(const struct read *read) {
  int flags = status_flags(read->attempt.loop, read->fd);
  bool is_due = !(flags & O_NOATIME) && atime_is_due(&read->view);
  uint64_t file = file_key(&read->view.about);
  uint64_t state = atime_key(&read->view.about, is_due);
  if (flags & O_DIRECT)
    return not_inline(read->attempt.loop, REASON_DIRECT_IO);
  if (is_due && atime_is_nearly_due(&read->view))
    return not_inline(read->attempt.loop, REASON_ATIME_DUE);
  if (!fact_holds(call_key(file, CALL_OPEN), FACT_WAS_QUICK, read->attempt.start_ns) ||
      fact_holds(call_key(file, CALL_READ), FACT_BANNED, read->attempt.start_ns))
    return not_inline(read->attempt.loop, REASON_UNPROVEN);
  if (fact_holds(call_key(state, CALL_READ), FACT_WAS_QUICK, read->attempt.start_ns))
    return true;
  attempt_asks_for_quick_call(&read->attempt, read->view.mount, state);
  return false;
}

/* overlayfs refuses RWF_NOWAIT, and has no pages of its own to count. */
static ssize_t read_through_overlay(const struct read *read, int64_t offset) {
  if ((offset == -1 && !owns_position(read)) || !layer_answers_at_once(read))
    return -EAGAIN;
  int64_t start = offset == -1 ? position_of(read) : offset;
  uint64_t size = read->view.about.stx_size;
  if (start < 0 || size - end_of(read, (uint64_t)start) > QUICK_COUNT_BYTES) {
    not_inline(read->attempt.loop, REASON_TOO_LARGE);
    return -EAGAIN;
  }
  read->attempt.loop->counters.io_calls += 3;
  enum residency residency = mapped_pages_are_cached(read->fd, (uint64_t)start, size);
  if (residency == RESIDENCY_UNKNOWN)
    fact_note(call_key(file_key(&read->view.about), CALL_READ), FACT_BANNED,
              read->attempt.start_ns + LONG_TRUST_NS);
  return residency == RESIDENT ? read_with(read, offset, 0) : -EAGAIN;
}

/* A memfd's mount is not listed, but no file on a disk or a server has seals. */
static bool is_in_memory(const struct read *read) {
  if (read->view.mount_flags & MOUNT_LOCAL)
    return read->view.mount_flags & MOUNT_IN_MEMORY;
  read->attempt.loop->counters.io_calls++;
  return fcntl(read->fd, F_GET_SEALS) >= 0;
}

/* A stream's short count is final, but that of /dev/zero is not. */
static bool is_stream(const struct statx *about) {
  if (S_ISCHR(about->stx_mode))
    return about->stx_rdev_major != MEMORY_DEVICES;
  return !S_ISREG(about->stx_mode) && !S_ISBLK(about->stx_mode) && !S_ISDIR(about->stx_mode);
}

static ssize_t try_read(struct read *read, int64_t offset) {
  const struct file_view *view = &read->view;
  if (!view_file(read->attempt.loop, read->fd, READ_MASK, &read->view) ||
      !attempt_admits(&read->attempt, view->mount))
    return -EAGAIN;
  if (!S_ISREG(view->about.stx_mode)) {
    not_inline(read->attempt.loop, REASON_SPECIAL_FILE);
    return offset == -1 && is_stream(&view->about) ? read_with(read, -1, RWF_NOWAIT) : -EAGAIN;
  }
  if (is_in_memory(read))
    return read_from_memory(read, offset);
  if (view->mount_flags & MOUNT_LAYERED)
    return read_through_overlay(read, offset);
  if (!mount_is_local(read->attempt.loop, view) || flags_make_it_wait(read))
    return -EAGAIN;
  return offset == -1 ? read_at_position(read) : read_at_offset(read, offset);
}

/* Saves a busy O_DIRECT fd the other syscalls. */
static bool is_still_direct(gyre_loop *loop, int fd) {
  if (loop->fs.direct_fd - 1 != fd)
    return false;
  if (status_flags(loop, fd) & O_DIRECT) {
    not_inline(loop, REASON_DIRECT_IO);
    return true;
  }
  loop->fs.direct_fd = 0;
  return false;
}

ssize_t gyre_try_read(gyre_loop *loop, int fd, const struct iovec *iov, size_t count,
                      int64_t offset) {
  struct read read;
  read.fd = fd;
  read.iov = iov;
  read.count = count;
  read.length = count <= IOV_MAX ? iov_size(iov, count) : 0;
  if (read.length > COPY_MAX_BYTES)
    not_inline(loop, REASON_TOO_LARGE);
  if (read.length == 0 || read.length > COPY_MAX_BYTES || is_still_direct(loop, fd) ||
      !attempt_begin(&read.attempt, loop, CALL_READ))
    return -EAGAIN;
  return attempt_end(&read.attempt, try_read(&read, offset));
}
