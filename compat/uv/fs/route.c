/*
 * Where an asynchronous file request runs: inside the call if the kernel's caches hold the answer,
 * or else on the pool. Its callback comes in a later poll phase either way.
 *
 * An answer inside the call looks like a worker that was very quick. So it is sought only when a
 * worker could have started at once, and when it overtakes no request that could change it.
 */
#include "fs.h"

#include <stdatomic.h>

/* The first request goes to the pool whatever it is. After it, libuv's programs may give up the
 * right to make threads. */
static atomic_bool pool_has_started;

/* The pooled requests that use an fd. Numbers this far apart share a count, which is only wary. */
enum { FD_USES = 1024 };
struct fd_use {
  unsigned requests, closes;
};

static struct fd_use *use_of(const struct loop *loop, int fd) {
  return &loop->fd_uses[(unsigned)fd % FD_USES];
}

static struct fs *fs_of_job(gyre_job *job) {
  return GYRE_CONTAINER_OF(job, struct fs, request.job);
}

static bool changes_files(const struct fs *fs) {
  switch (fs->type) {
  case UV_FS_OPEN:
    return (fs->flags & (O_ACCMODE | O_CREAT | O_TRUNC)) != O_RDONLY;
  case UV_FS_CLOSE:
  case UV_FS_READ:
  case UV_FS_FSYNC:
  case UV_FS_FDATASYNC:
  case UV_FS_STAT:
  case UV_FS_LSTAT:
  case UV_FS_FSTAT:
  case UV_FS_STATFS:
  case UV_FS_ACCESS:
  case UV_FS_READLINK:
  case UV_FS_REALPATH:
  case UV_FS_SCANDIR:
  case UV_FS_OPENDIR:
  case UV_FS_READDIR:
  case UV_FS_CLOSEDIR:
    return false;
  default:
    return true;
  }
}

static bool would_overtake(const struct loop *loop, const struct fs *fs) {
  if (loop->file_changes > 0)
    return true;
  if (fs->fd < 0 || !loop->fd_uses)
    return false;
  const struct fd_use *use = use_of(loop, fs->fd);
  bool needs_fd_alone = fs->type == UV_FS_CLOSE || (fs->type == UV_FS_READ && fs->offset < 0);
  return (needs_fd_alone ? use->requests : use->closes) > 0;
}

static ssize_t try_stat(gyre_loop *core, struct fs *fs, int dir_fd, const char *path, int flags) {
  struct statx about;
  int error = gyre_try_statx(core, dir_fd, path, flags, STAT_FIELDS, &about);
  if (!error)
    fs_store_stat(fs, &about);
  return error;
}

/* Once a look-up has shown that the path is cached, the real call has nothing to wait for. */
static ssize_t try_access(gyre_loop *core, struct fs *fs) {
  struct statx about;
  int error = gyre_try_statx(core, AT_FDCWD, fs->path, 0, STATX_TYPE, &about);
  return error == -EAGAIN ? error : fs_perform(fs);
}

static ssize_t try_cache(gyre_loop *core, struct fs *fs) {
  switch (fs->type) {
  case UV_FS_OPEN:
    return gyre_try_openat(core, AT_FDCWD, fs->path, fs->flags | O_CLOEXEC);
  case UV_FS_READ:
    return gyre_try_read(core, fs->fd, fs_pieces(fs), fs->count, fs->offset);
  case UV_FS_CLOSE:
    return gyre_try_close(core, fs->fd);
  case UV_FS_STAT:
    return try_stat(core, fs, AT_FDCWD, fs->path, 0);
  case UV_FS_LSTAT:
    return try_stat(core, fs, AT_FDCWD, fs->path, AT_SYMLINK_NOFOLLOW);
  case UV_FS_FSTAT:
    return try_stat(core, fs, fs->fd, "", AT_EMPTY_PATH);
  case UV_FS_ACCESS:
    return try_access(core, fs);
  default:
    return -EAGAIN;
  }
}

static void finish(gyre_loop *core, gyre_job *job, int status) {
  (void)core;
  struct fs *fs = fs_of_job(job);
  if (status)
    fs->result = status;
  fs_drop_buffers(fs);
  request_end(fs->loop);
  fs->callback((uv_fs_t *)fs);
}
SERVES_REQUEST(finish);

static void count_pooled(const struct fs *fs, int change) {
  struct loop *loop = loop_of(fs->loop);
  if (fs->bars_cache) {
    loop->file_changes += (unsigned)change;
  } else if (fs->fd >= 0) {
    use_of(loop, fs->fd)->requests += (unsigned)change;
    use_of(loop, fs->fd)->closes += fs->type == UV_FS_CLOSE ? (unsigned)change : 0;
  }
}

static void run_on_worker(gyre_job *job) {
  fs_of_job(job)->result = fs_perform(fs_of_job(job));
}

static void finish_pooled(gyre_loop *core, gyre_job *job, int status) {
  count_pooled(fs_of_job(job), -1);
  finish(core, job, status);
}
SERVES_REQUEST(finish_pooled);

static bool reserve_fd_uses(struct loop *loop) {
  if (!loop->fd_uses)
    loop->fd_uses = mem_calloc(FD_USES, sizeof *loop->fd_uses);
  return loop->fd_uses != NULL;
}

static int send_to_pool(struct loop *loop, struct fs *fs, unsigned flags) {
  fs->bars_cache = changes_files(fs) || (fs->fd >= 0 && !reserve_fd_uses(loop));
  int error = request_submit(fs->loop, &fs->request, flags, run_on_worker, finish_pooled);
  if (error)
    return error;
  count_pooled(fs, 1);
  atomic_store_explicit(&pool_has_started, true, memory_order_relaxed);
  return 0;
}

static bool is_plain_file(gyre_loop *core, int dir_fd, const char *path, int flags) {
  struct statx about;
  return gyre_try_statx(core, dir_fd, path, flags, STATX_TYPE, &about) == 0 &&
         (S_ISREG(about.stx_mode) || S_ISDIR(about.stx_mode));
}

/* Requests that were sent to the pool for lack of room must not be what keeps it full, or a busy
 * loop would never leave it. Those that might have met a pipe are worth a look for that. */
static bool is_brief(gyre_loop *core, const struct fs *fs, bool had_room) {
  switch (fs->type) {
  case UV_FS_OPEN:
    return !had_room && !changes_files(fs) && is_plain_file(core, AT_FDCWD, fs->path, 0);
  case UV_FS_READ:
    return fs->offset >= 0 || (!had_room && is_plain_file(core, fs->fd, "", AT_EMPTY_PATH));
  case UV_FS_CLOSE:
  case UV_FS_STAT:
  case UV_FS_LSTAT:
  case UV_FS_FSTAT:
  case UV_FS_ACCESS:
    return true;
  default:
    return false;
  }
}

int fs_submit(struct fs *fs) {
  struct loop *loop = loop_of(fs->loop);
  bool has_room =
      atomic_load_explicit(&pool_has_started, memory_order_relaxed) && gyre_pool_has_room();
  bool may_try = has_room && !would_overtake(loop, fs);
  ssize_t result = may_try ? try_cache(loop->core, fs) : -EAGAIN;
  if (result == -EAGAIN)
    return send_to_pool(loop, fs,
                        GYRE_JOB_FILE | (is_brief(loop->core, fs, has_room) ? GYRE_JOB_BRIEF : 0));
  fs->result = result;
  request_begin(fs->loop);
  gyre_job_post(loop->core, &fs->request.job, GYRE_JOB_FILE, finish);
  return 0;
}
