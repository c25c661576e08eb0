/* Stats, opens and closes on the loop's thread. inline.c has the rules for all of them. */
#include "state.h"

#include <linux/openat2.h>
#include <sys/syscall.h>

enum { PROBES_AFTER_A_MISS = 64, ROOT_TRUST_NS = NS_PER_MS };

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

static int view_fd(struct attempt *attempt, int fd, unsigned mask, struct file_view *view) {
  return view_file(attempt->loop, fd, "", mask, view) && (view->mount_flags & MOUNT_LOCAL) &&
                 attempt_admits(attempt, view->mount)
             ? 0
             : -EAGAIN;
}

/* O_PATH finds the file without opening it, so a FIFO or a device does not notice. */
static int view_path(struct attempt *attempt, int dir_fd, const char *path, int flags,
                     unsigned mask, struct file_view *view) {
  int fd =
      trusted(open_cached(attempt->loop, dir_fd, path, (unsigned)flags | O_PATH | O_CLOEXEC, 0));
  if (fd < 0)
    return fd;
  int error = view_fd(attempt, fd, mask, view);
  attempt->loop->counters.io_calls++;
  close(fd);
  return error;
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
bool fs_try_examine(gyre_loop *loop, const gyre_request *request, gyre_job *job, gyre_job_fn run) {
  struct attempt attempt;
  struct file_view view;
  if (!attempt_begin(&attempt, loop, CALL_ACCESS))
    return false;
  int error = view_path(&attempt, request->fd, request->path, 0, 0, &view);
  bool is_cached = error == -ENOENT || (!error && !(view.mount_flags & MOUNT_LAYERED));
  if (is_cached)
    run(job);
  attempt_end(&attempt, 0);
  return is_cached;
}

/* ---- Open and close ---- */

/* Those of overlayfs are passed on to a layer, which only a worker's call can vouch for. XFS reads
 * ahead in a directory as it is opened. */
static bool opens_at_once(const struct attempt *attempt, const struct file_view *view) {
  if (!S_ISREG(view->about.stx_mode))
    return false;
  if (!(view->mount_flags & MOUNT_LAYERED))
    return true;
  uint64_t file = file_key(&view->about);
  if (fact_holds(file, FACT_OPENS_AT_ONCE, attempt->start_ns))
    return true;
  if (attempt->call == CALL_OPEN)
    attempt_asks_for_quick_call(attempt, view->mount, file);
  return false;
}

/* Its key if every file on it opens at once, or else 0. */
static uint64_t plain_mount_of(gyre_loop *loop, int dir_fd, const char *path) {
  struct file_view view;
  return view_file(loop, dir_fd, path, 0, &view) &&
                 (view.mount_flags & (MOUNT_LOCAL | MOUNT_LAYERED)) == MOUNT_LOCAL
             ? view.mount
             : 0;
}

static uint64_t first_mount_of(const struct attempt *attempt, int dir_fd, const char *path) {
  struct fs_state *state = &attempt->loop->fs;
  if (path[0] != '/')
    return plain_mount_of(attempt->loop, dir_fd, "");
  if (attempt->start_ns >= state->root_expiry_ns) {
    state->root_mount = plain_mount_of(attempt->loop, AT_FDCWD, "/");
    state->root_expiry_ns = attempt->start_ns + ROOT_TRUST_NS;
  }
  return state->root_mount;
}

/* Opens without looking first, where the kernel can promise a regular file on a mount that we know:
 * the one where the path starts. A loop whose files are elsewhere tries this only now and then. */
static int open_directly(struct attempt *attempt, int dir_fd, const char *path, int flags) {
  gyre_loop *loop = attempt->loop;
  if (loop->fs.opens_to_probe > 0) {
    loop->fs.opens_to_probe--;
    return -EAGAIN;
  }
  int fd = -EXDEV;
  uint64_t mount = first_mount_of(attempt, dir_fd, path);
  if (mount && attempt_admits(attempt, mount))
    fd = open_cached(loop, dir_fd, path, (unsigned)flags | OPEN_REGULAR, RESOLVE_NO_XDEV);
  if (fd == -EXDEV || fd == -EINVAL)
    loop->fs.opens_to_probe = PROBES_AFTER_A_MISS;
  loop->fs.survey.questions = 0; /* they may not be about the file's mount */
  return trusted(fd);
}

static int open_after_probing(struct attempt *attempt, int dir_fd, const char *path, int flags) {
  struct file_view view;
  int error = view_path(attempt, dir_fd, path, flags & O_NOFOLLOW, KEY_MASK, &view);
  if (error || !opens_at_once(attempt, &view))
    return error ? error : -EAGAIN;
  return trusted(open_cached(attempt->loop, dir_fd, path, (unsigned)flags, 0));
}

int gyre_try_openat(gyre_loop *loop, int dir_fd, const char *path, int flags) {
  const int harmless = O_CLOEXEC | O_NOFOLLOW | O_NOCTTY | O_NONBLOCK | O_NOATIME;
  struct attempt attempt;
  if ((flags & ~harmless) != O_RDONLY || !attempt_begin(&attempt, loop, CALL_OPEN))
    return -EAGAIN;
  /* O_NONBLOCK covers a lease on the file, and a FIFO that takes its place after the probe. */
  int fd = open_directly(&attempt, dir_fd, path, flags | O_NONBLOCK);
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

/* The last close of a deleted file frees its blocks, and that of a written one may flush it. */
static bool closes_at_once(struct attempt *attempt, int fd) {
  struct file_view view;
  if (view_fd(attempt, fd, KEY_MASK | STATX_NLINK, &view) != 0 || view.about.stx_nlink == 0)
    return false;
  bool is_plain_directory = S_ISDIR(view.about.stx_mode) && !(view.mount_flags & MOUNT_LAYERED);
  return (is_plain_directory || opens_at_once(attempt, &view)) &&
         (status_flags(attempt->loop, fd) & O_ACCMODE) == O_RDONLY;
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
