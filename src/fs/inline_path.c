/* Stats, opens and closes on the loop's thread. inline.c has the rules for all of them. */
#include "state.h"

#include <sys/syscall.h>

/* By then the kernel has long written a change to the disk. */
enum { SETTLED_S = 600 };

/* Linux 7.2's OPENAT2_REGULAR. Older kernels refuse it with EINVAL. */
#define OPEN_REGULAR (1ULL << 32)
/* RESOLVE_CACHED. Older headers lack it, and struct open_how. */
enum { ONLY_IF_CACHED = 0x20 };

static int open_cached(gyre_loop *loop, int dir_fd, const char *path, uint64_t flags) {
  const struct { uint64_t flags, mode, resolve; } how = {flags, 0, ONLY_IF_CACHED};
  loop->counters.io_calls++;
  return (int)or_errno(syscall(SYS_openat2, dir_fd, path, &how, sizeof how));
}

/* A worker is asked for any other error, which might be openat2's own. */
static int trusted(gyre_loop *loop, int result) {
  if (result >= 0 || result == -ENOENT)
    return result;
  not_inline(loop, result == -EAGAIN ? REASON_NOT_CACHED : REASON_FAILS);
  return -EAGAIN;
}

static int view_fd(struct attempt *attempt, int fd, unsigned mask, struct file_view *view) {
  return view_file(attempt->loop, fd, mask, view) && mount_is_local(attempt->loop, view) &&
                 attempt_admits(attempt, view->mount)
             ? 0
             : -EAGAIN;
}

/* O_PATH finds the file without opening it, so a FIFO or a device does not notice. */
static int view_path(struct attempt *attempt, int dir_fd, const char *path, int flags,
                     unsigned mask, struct file_view *view) {
  int fd = trusted(attempt->loop,
                   open_cached(attempt->loop, dir_fd, path, (unsigned)flags | O_PATH | O_CLOEXEC));
  if (fd < 0)
    return fd;
  int error = view_fd(attempt, fd, mask, view);
  attempt->loop->counters.io_calls++;
  close(fd);
  return error;
}

/* Whether a worker has made this call without sleeping, since the file last changed. */
static bool was_quick(const struct attempt *attempt, const struct file_view *view) {
  uint64_t file = file_key(&view->about);
  if (fact_holds(call_key(file, attempt->call), FACT_WAS_QUICK, attempt->start_ns))
    return true;
  attempt_asks_for_quick_call(attempt, view->mount, file);
  return false;
}

/* Anyone else's rights may be in an ACL that is still on the disk. */
static bool is_owner(const struct attempt *attempt, const struct file_view *view) {
  attempt->loop->counters.io_calls++;
  return view->about.stx_uid == (attempt->call == CALL_ACCESS ? getuid() : geteuid());
}

/* ---- Stat ---- */

int gyre_try_statx(gyre_loop *loop, int dir_fd, const char *path, int flags, unsigned mask,
                   struct statx *out) {
  struct attempt attempt;
  struct file_view view;
  if ((flags & ~(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW)) || (mask & STATX_MNT_ID) ||
      !attempt_begin(&attempt, loop, CALL_STAT))
    return -EAGAIN;
  int error = path[0] == '\0' && (flags & AT_EMPTY_PATH)
                  ? view_fd(&attempt, dir_fd, mask, &view)
                  : view_path(&attempt, dir_fd, path, flags & AT_SYMLINK_NOFOLLOW ? O_NOFOLLOW : 0,
                              mask, &view);
  if (!error)
    *out = view.about;
  return (int)attempt_end(&attempt, error);
}

/* A layer of overlayfs may ask its server about rights. */
static bool rights_are_cached(const struct attempt *attempt, const struct file_view *view) {
  if (view->mount_flags & MOUNT_LAYERED)
    return not_inline(attempt->loop, REASON_UNTRUSTED_MOUNT);
  return is_owner(attempt, view) || was_quick(attempt, view);
}

/* RESOLVE_CACHED follows a link only if its text is in memory, and its atime is not due. */
bool fs_try_examine(gyre_loop *loop, enum inline_call call, const gyre_request *request,
                    gyre_job *job, gyre_job_fn run) {
  struct attempt attempt;
  struct file_view view;
  if (!attempt_begin(&attempt, loop, call))
    return false;
  int error = view_path(&attempt, request->fd, request->path, 0, KEY_MASK | STATX_UID, &view);
  bool is_cached =
      error == -ENOENT || (!error && (call != CALL_ACCESS || rights_are_cached(&attempt, &view)));
  if (is_cached)
    run(job);
  attempt_end(&attempt, 0);
  return is_cached;
}

/* ---- Open and close ---- */

/* overlayfs passes an open on to a layer, encryption and verity read what they need for the file,
 * and XFS reads ahead in a directory. */
static bool opens_at_once(const struct attempt *attempt, const struct file_view *view) {
  bool is_plain = !(view->mount_flags & MOUNT_LAYERED) &&
                  !(view->about.stx_attributes & (STATX_ATTR_ENCRYPTED | STATX_ATTR_VERITY));
  if (!S_ISREG(view->about.stx_mode))
    return not_inline(attempt->loop, REASON_SPECIAL_FILE);
  return (is_plain && is_owner(attempt, view)) || was_quick(attempt, view);
}

static struct opened_path *record_of(const struct attempt *attempt, uint64_t key) {
  struct fs_state *state = &attempt->loop->fs;
  return &state->opened[key % COUNT_OF(state->opened)];
}

/* Spares the probe where one has just passed, and the kernel can promise a regular file. */
static int open_again(struct attempt *attempt, const char *path, int flags) {
  uint64_t key = path_key(path);
  const struct opened_path *record = record_of(attempt, key);
  if (record->key != key || attempt->start_ns >= record->expiry_ns ||
      attempt->loop->fs.lacks_open_regular || !attempt_admits(attempt, record->mount))
    return -EAGAIN;
  int fd = open_cached(attempt->loop, AT_FDCWD, path, (unsigned)flags | OPEN_REGULAR);
  attempt->loop->fs.lacks_open_regular = fd == -EINVAL;
  return trusted(attempt->loop, fd);
}

static int open_after_probing(struct attempt *attempt, int dir_fd, const char *path, int flags) {
  struct file_view view;
  int error = view_path(attempt, dir_fd, path, flags & O_NOFOLLOW, KEY_MASK | STATX_UID, &view);
  if (error || !opens_at_once(attempt, &view))
    return error ? error : -EAGAIN;
  if (path[0] == '/') {
    uint64_t key = path_key(path);
    *record_of(attempt, key) = (struct opened_path){key, view.mount, attempt->start_ns + TRUST_NS};
  }
  return trusted(attempt->loop, open_cached(attempt->loop, dir_fd, path, (unsigned)flags));
}

int gyre_try_openat(gyre_loop *loop, int dir_fd, const char *path, int flags) {
  const int harmless = O_CLOEXEC | O_NOFOLLOW | O_NOCTTY | O_NONBLOCK | O_NOATIME;
  struct attempt attempt;
  if ((flags & ~harmless) != O_RDONLY || !attempt_begin(&attempt, loop, CALL_OPEN))
    return -EAGAIN;
  /* O_NONBLOCK covers a lease on the file, and a FIFO that takes its place after the probe. */
  int fd = open_again(&attempt, path, flags | O_NONBLOCK);
  if (fd == -EAGAIN)
    fd = open_after_probing(&attempt, dir_fd, path, flags | O_NONBLOCK);
  if (fd >= 0)
    position_claim(loop, fd);
  if (fd >= 0 && !(flags & O_NONBLOCK)) {
    loop->counters.io_calls++;
    fcntl(fd, F_SETFL, flags);
  }
  return (int)attempt_end(&attempt, fd);
}

/* Once a file has been truncated, its next close starts to write its dirty pages, even a reader's.
 * The close of a file on overlayfs is passed on to a layer. */
static bool close_writes_nothing(const struct attempt *attempt, int fd,
                                 const struct file_view *view) {
  if (view->mount_flags & MOUNT_LAYERED)
    return was_quick(attempt, view);
  if (S_ISDIR(view->about.stx_mode) || (view->mount_flags & MOUNT_IN_MEMORY) ||
      time(NULL) - view->about.stx_ctime.tv_sec > SETTLED_S || was_quick(attempt, view))
    return true;
  attempt->loop->counters.io_calls++;
  if (view->about.stx_size > QUICK_COUNT_BYTES || !pages_are_clean(fd, view->about.stx_size))
    return not_inline(attempt->loop, REASON_MAY_WRITE);
  fact_note(call_key(file_key(&view->about), CALL_CLOSE), FACT_WAS_QUICK,
            attempt->start_ns + LONG_TRUST_NS);
  return true;
}

/* The last close of a deleted file frees its blocks, and that of a written one may flush it. */
static bool closes_at_once(struct attempt *attempt, int fd) {
  struct file_view view;
  if (view_fd(attempt, fd, KEY_MASK | STATX_NLINK | STATX_SIZE, &view) != 0)
    return false;
  if (!S_ISREG(view.about.stx_mode) && !S_ISDIR(view.about.stx_mode))
    return not_inline(attempt->loop, REASON_SPECIAL_FILE);
  if (view.about.stx_nlink == 0 || (status_flags(attempt->loop, fd) & O_ACCMODE) != O_RDONLY)
    return not_inline(attempt->loop, REASON_MAY_WRITE);
  return close_writes_nothing(attempt, fd, &view);
}

int gyre_try_close(gyre_loop *loop, int fd) {
  struct attempt attempt;
  position_disown(fd);
  if (!attempt_begin(&attempt, loop, CALL_CLOSE))
    return -EAGAIN;
  bool at_once = closes_at_once(&attempt, fd);
  loop->counters.io_calls += at_once;
  return (int)attempt_end(&attempt, at_once ? close_fd(fd) : -EAGAIN);
}
