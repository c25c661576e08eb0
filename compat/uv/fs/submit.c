/*
 * Describes an asynchronous file request to the core, which picks its route, and says which routes
 * would keep the order of libuv's pool. The callback comes in a later poll phase on all of them.
 *
 * A request that needs no worker looks like one whose worker was very quick. So that is allowed
 * only when a worker could have started at once, and when it overtakes no request that could change
 * it.
 */
#include "fs.h"

#include <stdatomic.h>

/* The first request goes to the pool whatever it is. After it, libuv's programs may give up the
 * right to make threads. */
static atomic_bool pool_has_started;

/* The unfinished requests that use an fd. Fds hash modulo 1,024. A collision only sends more
 * requests to the pool. */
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

static bool only_opens_to_read(const struct fs *fs) {
  return (fs->flags & (O_ACCMODE | O_CREAT | O_TRUNC)) == O_RDONLY;
}

/* How the core may answer a request from the kernel's caches, or 0. */
static unsigned inline_flags(const struct fs *fs) {
  switch (fs->type) {
  case UV_FS_OPEN:
    return only_opens_to_read(fs) ? GYRE_JOB_INLINE : 0;
  case UV_FS_ACCESS:
    return GYRE_JOB_INLINE | GYRE_JOB_EXAMINES_PATH;
  case UV_FS_REALPATH: /* libc would look up the working directory's own path too */
    return fs->path[0] == '/' ? GYRE_JOB_INLINE | GYRE_JOB_RESOLVES_PATH : 0;
  case UV_FS_READLINK:
    return GYRE_JOB_INLINE | GYRE_JOB_RESOLVES_PATH;
  case UV_FS_CLOSE:
  case UV_FS_READ:
  case UV_FS_STAT:
  case UV_FS_LSTAT:
  case UV_FS_FSTAT:
  case UV_FS_MKDIR:
    return GYRE_JOB_INLINE;
  default:
    return 0;
  }
}

static unsigned allowed_routes(const struct loop *loop, const struct fs *fs) {
  const struct fd_use *use = fs->fd >= 0 && loop->fd_uses ? use_of(loop, fs->fd) : NULL;
  bool needs_fd_alone = fs->type == UV_FS_CLOSE || (fs->type == UV_FS_READ && fs->offset < 0);
  unsigned flags = inline_flags(fs);
  if (use && (use->closes > 0 || (needs_fd_alone && use->requests > 0)))
    return flags ? GYRE_JOB_FD_IN_USE : 0;
  /* What the backend takes alone goes to the disk, so it races a change as it would on a worker. */
  return GYRE_JOB_BACKEND | (flags && fs_awaits_change(fs) ? GYRE_JOB_BEHIND_CHANGE : flags);
}

/* For `gyre stat`. A request that needs a worker anyway has no other reason. */
static unsigned reason_without_room(const struct fs *fs) {
  if (!inline_flags(fs))
    return 0;
  return atomic_load_explicit(&pool_has_started, memory_order_relaxed) ? GYRE_JOB_POOL_BUSY
                                                                       : GYRE_JOB_POOL_NOT_STARTED;
}

static gyre_request transfer_request(const struct fs *fs, int plain_kind, int vectored_kind) {
  gyre_request request = {.fd = fs->fd, .offset = fs->offset};
  if (fs->count == 1) {
    request.kind = plain_kind;
    request.bytes = request.buffer = fs->buffers->base;
    request.length = fs->buffers->len;
  } else if (fs->count <= IOV_MAX) {
    request.kind = vectored_kind;
    request.iov = fs_pieces(fs);
    request.length = fs->count;
  }
  return request;
}

static gyre_request stat_request(int dir_fd, const char *path, int flags, struct statx *about) {
  return (gyre_request){.kind = GYRE_REQUEST_STATX,
                        .fd = dir_fd,
                        .flags = flags,
                        .mask = STAT_FIELDS,
                        .buffer = about,
                        .path = path};
}

static gyre_request request_for(const struct fs *fs, struct statx *about) {
  switch (fs->type) {
  case UV_FS_OPEN:
    return (gyre_request){.kind = GYRE_REQUEST_OPENAT,
                          .fd = AT_FDCWD,
                          .flags = fs->flags | O_CLOEXEC,
                          .mode = fs->mode,
                          .path = fs->path};
  case UV_FS_CLOSE:
    return (gyre_request){.kind = GYRE_REQUEST_CLOSE, .fd = fs->fd};
  case UV_FS_READ:
    return transfer_request(fs, GYRE_REQUEST_READ, GYRE_REQUEST_READV);
  case UV_FS_WRITE:
    return transfer_request(fs, GYRE_REQUEST_WRITE, GYRE_REQUEST_WRITEV);
  case UV_FS_FSYNC:
  case UV_FS_FDATASYNC:
    return (gyre_request){
        .kind = GYRE_REQUEST_FSYNC, .fd = fs->fd, .flags = fs->type == UV_FS_FDATASYNC};
  case UV_FS_ACCESS:
  case UV_FS_READLINK:
  case UV_FS_REALPATH:
    return (gyre_request){.fd = AT_FDCWD, .path = fs->path};
  case UV_FS_STAT:
    return stat_request(AT_FDCWD, fs->path, 0, about);
  case UV_FS_LSTAT:
    return stat_request(AT_FDCWD, fs->path, AT_SYMLINK_NOFOLLOW, about);
  case UV_FS_FSTAT:
    return stat_request(fs->fd, "", AT_EMPTY_PATH, about);
  default:
    return (gyre_request){.fd = fs->fd};
  }
}

static void count_fd_use(const struct fs *fs, int change) {
  struct fd_use *use = use_of(loop_of(fs->loop), fs->fd);
  use->requests += (unsigned)change;
  use->closes += fs->type == UV_FS_CLOSE ? (unsigned)change : 0;
}

static void run_on_worker(gyre_job *job) {
  struct fs *fs = fs_of_job(job);
  fs->result = fs_perform(fs);
  atomic_store_explicit(&fs->is_performed, true, memory_order_release);
}

static void finish(gyre_loop *core, gyre_job *job, int status) {
  (void)core;
  struct fs *fs = fs_of_job(job);
  if (fs->uses_fd)
    count_fd_use(fs, -1);
  fs_change_end(fs);
  if (status)
    fs->result = status;
  fs_drop_buffers(fs);
  request_end(fs->loop);
  fs->callback((uv_fs_t *)fs);
}
SERVES_REQUEST(finish);

static bool reserve_fd_uses(struct loop *loop) {
  if (!loop->fd_uses)
    loop->fd_uses = mem_calloc(FD_USES, sizeof *loop->fd_uses);
  return loop->fd_uses != NULL;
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
    return !had_room && only_opens_to_read(fs) && is_plain_file(core, AT_FDCWD, fs->path, 0);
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

/* The file may be a FIFO, a terminal or a socket. */
static bool may_block(const struct fs *fs) {
  return fs->type == UV_FS_OPEN || fs->type == UV_FS_SENDFILE ||
         ((fs->type == UV_FS_READ || fs->type == UV_FS_WRITE) && fs->offset < 0);
}

/* mkdir itself would lock the parent, even to find that it has nothing to do. */
static bool answers_mkdir(gyre_loop *core, struct fs *fs) {
  struct statx about;
  if (gyre_try_statx(core, AT_FDCWD, fs->path, AT_SYMLINK_NOFOLLOW, STATX_TYPE, &about) != 0)
    return false;
  fs->result = UV_EEXIST;
  gyre_job_post(core, &fs->request.job, GYRE_JOB_FILE | GYRE_JOB_KIND(UV_FS_MKDIR), finish);
  return true;
}

/* 1 if the request has its result already, else 0 or an error. */
static int route(gyre_loop *core, struct fs *fs, unsigned flags) {
  if (fs->type == UV_FS_MKDIR && (flags & GYRE_JOB_INLINE) && answers_mkdir(core, fs))
    return 1;
  struct statx about;
  const gyre_request request = request_for(fs, &about);
  int is_answered = gyre_job_submit_file(core, &fs->request.job, flags, &request, &fs->result,
                                         run_on_worker, finish);
  if (is_answered == 1 && request.kind == GYRE_REQUEST_STATX && fs->result == 0)
    fs_store_stat(fs, &about);
  return is_answered;
}

int fs_submit(struct fs *fs) {
  struct loop *loop = loop_of(fs->loop);
  bool has_room =
      atomic_load_explicit(&pool_has_started, memory_order_relaxed) && gyre_pool_has_room();
  if (!has_room)
    pool_prepare(loop->core);
  fs->uses_fd = false;
  fs->effects = 0;
  atomic_store_explicit(&fs->is_performed, false, memory_order_relaxed);
  int is_answered = route(loop->core, fs,
                          GYRE_JOB_KIND(fs->type) |
                              (has_room ? allowed_routes(loop, fs) : reason_without_room(fs)) |
                              (is_brief(loop->core, fs, has_room) ? GYRE_JOB_BRIEF : 0) |
                              (may_block(fs) ? GYRE_JOB_MAY_BLOCK : 0));
  if (is_answered < 0)
    return is_answered;
  request_begin(fs->loop);
  if (is_answered)
    return 0;
  fs->uses_fd = fs->fd >= 0 && reserve_fd_uses(loop);
  if (fs->uses_fd)
    count_fd_use(fs, 1);
  fs_change_begin(fs, fs->fd >= 0 && !fs->uses_fd);
  atomic_store_explicit(&pool_has_started, true, memory_order_relaxed);
  return 0;
}
