/* The uv_fs_* calls. Each records its arguments, and runs at once if it has no callback. */
#include "fs.h"

/* Fills in what every request has, and what uv_fs_req_cleanup looks at. */
static inline struct fs *begin(uv_loop_t *loop, uv_fs_t *req, uv_fs_type type, uv_fs_cb callback) {
  struct fs *fs = fs_of(req);
  if (!fs)
    return NULL;
  request_init(&fs->request, UV_FS);
  fs->type = type;
  fs->loop = loop;
  fs->callback = callback;
  fs->result = 0;
  fs->ptr = NULL;
  fs->path = fs->new_path = NULL;
  fs->buffers = NULL;
  fs->fd = -1;
  fs->owns_path = false;
  return fs;
}

/* Declares `fs`, in a function whose parameters have libuv's names. */
#define BEGIN(type)                                                                                \
  struct fs *fs = begin(loop, req, UV_FS_##type, cb);                                              \
  if (!fs)                                                                                         \
  return UV_EINVAL

static int start(struct fs *fs) {
  if (!fs->callback) {
    fs->result = fs_perform(fs);
    fs_drop_buffers(fs);
    return (int)fs->result;
  }
  int error = fs->loop ? fs_submit(fs) : UV_EINVAL;
  if (error) {
    uv_fs_req_cleanup((uv_fs_t *)fs);
    fs->result = error;
  }
  return error;
}

static int on_fd(struct fs *fs, uv_file fd) {
  fs->fd = fd;
  return start(fs);
}

/* What the call in libc would say. */
static int refuse_null_path(struct fs *fs) {
  fs->result = fs->type == UV_FS_REALPATH ? UV_EINVAL : UV_EFAULT;
  return (int)fs->result;
}

static int on_path(struct fs *fs, const char *path) {
  int error = path ? fs_keep_paths(fs, path, NULL) : refuse_null_path(fs);
  return error ? error : start(fs);
}

static int on_paths(struct fs *fs, const char *path, const char *new_path) {
  int error = path && new_path ? fs_keep_paths(fs, path, new_path) : refuse_null_path(fs);
  return error ? error : start(fs);
}

/* ---- Opening, reading and writing ---- */

int uv_fs_open(uv_loop_t *loop, uv_fs_t *req, const char *path, int flags, int mode, uv_fs_cb cb) {
  BEGIN(OPEN);
  fs->flags = flags;
  fs->mode = (mode_t)mode;
  return on_path(fs, path);
}

int uv_fs_close(uv_loop_t *loop, uv_fs_t *req, uv_file file, uv_fs_cb cb) {
  BEGIN(CLOSE);
  return on_fd(fs, file);
}

static int transfer(struct fs *fs, uv_file fd, const uv_buf_t *buffers, unsigned count,
                    int64_t offset) {
  fs->offset = offset < 0 ? -1 : offset;
  int error = fs_keep_buffers(fs, buffers, count);
  return error ? error : on_fd(fs, fd);
}

int uv_fs_read(uv_loop_t *loop, uv_fs_t *req, uv_file file, const uv_buf_t bufs[],
               unsigned int nbufs, int64_t offset, uv_fs_cb cb) {
  BEGIN(READ);
  if (cb && nbufs > INT_MAX) /* a negative count, for whose copy libuv finds no memory */
    return UV_ENOMEM;
  return transfer(fs, file, bufs, nbufs < IOV_MAX ? nbufs : IOV_MAX, offset);
}

int uv_fs_write(uv_loop_t *loop, uv_fs_t *req, uv_file file, const uv_buf_t bufs[],
                unsigned int nbufs, int64_t offset, uv_fs_cb cb) {
  BEGIN(WRITE);
  return transfer(fs, file, bufs, nbufs, offset);
}

int uv_fs_fsync(uv_loop_t *loop, uv_fs_t *req, uv_file file, uv_fs_cb cb) {
  BEGIN(FSYNC);
  return on_fd(fs, file);
}

int uv_fs_fdatasync(uv_loop_t *loop, uv_fs_t *req, uv_file file, uv_fs_cb cb) {
  BEGIN(FDATASYNC);
  return on_fd(fs, file);
}

int uv_fs_ftruncate(uv_loop_t *loop, uv_fs_t *req, uv_file file, int64_t offset, uv_fs_cb cb) {
  BEGIN(FTRUNCATE);
  fs->offset = offset;
  return on_fd(fs, file);
}

int uv_fs_sendfile(uv_loop_t *loop, uv_fs_t *req, uv_file out_fd, uv_file in_fd, int64_t in_offset,
                   size_t length, uv_fs_cb cb) {
  BEGIN(SENDFILE);
  fs->source_fd = in_fd;
  fs->offset = in_offset;
  fs->length = length;
  return on_fd(fs, out_fd);
}

int uv_fs_copyfile(uv_loop_t *loop, uv_fs_t *req, const char *path, const char *new_path, int flags,
                   uv_fs_cb cb) {
  BEGIN(COPYFILE);
  if (flags & ~(UV_FS_COPYFILE_EXCL | UV_FS_COPYFILE_FICLONE | UV_FS_COPYFILE_FICLONE_FORCE))
    return UV_EINVAL;
  fs->flags = flags;
  return on_paths(fs, path, new_path);
}

/* ---- Questions ---- */

int uv_fs_stat(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_fs_cb cb) {
  BEGIN(STAT);
  return on_path(fs, path);
}

int uv_fs_lstat(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_fs_cb cb) {
  BEGIN(LSTAT);
  return on_path(fs, path);
}

int uv_fs_fstat(uv_loop_t *loop, uv_fs_t *req, uv_file file, uv_fs_cb cb) {
  BEGIN(FSTAT);
  return on_fd(fs, file);
}

int uv_fs_access(uv_loop_t *loop, uv_fs_t *req, const char *path, int mode, uv_fs_cb cb) {
  BEGIN(ACCESS);
  fs->flags = mode;
  return on_path(fs, path);
}

int uv_fs_statfs(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_fs_cb cb) {
  BEGIN(STATFS);
  return on_path(fs, path);
}

int uv_fs_readlink(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_fs_cb cb) {
  BEGIN(READLINK);
  return on_path(fs, path);
}

int uv_fs_realpath(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_fs_cb cb) {
  BEGIN(REALPATH);
  return on_path(fs, path);
}

/* ---- Names ---- */

int uv_fs_unlink(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_fs_cb cb) {
  BEGIN(UNLINK);
  return on_path(fs, path);
}

int uv_fs_rmdir(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_fs_cb cb) {
  BEGIN(RMDIR);
  return on_path(fs, path);
}

int uv_fs_mkdtemp(uv_loop_t *loop, uv_fs_t *req, const char *tpl, uv_fs_cb cb) {
  BEGIN(MKDTEMP);
  return on_path(fs, tpl);
}

int uv_fs_mkstemp(uv_loop_t *loop, uv_fs_t *req, const char *tpl, uv_fs_cb cb) {
  BEGIN(MKSTEMP);
  return on_path(fs, tpl);
}

int uv_fs_mkdir(uv_loop_t *loop, uv_fs_t *req, const char *path, int mode, uv_fs_cb cb) {
  BEGIN(MKDIR);
  fs->mode = (mode_t)mode;
  return on_path(fs, path);
}

int uv_fs_rename(uv_loop_t *loop, uv_fs_t *req, const char *path, const char *new_path,
                 uv_fs_cb cb) {
  BEGIN(RENAME);
  return on_paths(fs, path, new_path);
}

int uv_fs_link(uv_loop_t *loop, uv_fs_t *req, const char *path, const char *new_path, uv_fs_cb cb) {
  BEGIN(LINK);
  return on_paths(fs, path, new_path);
}

int uv_fs_symlink(uv_loop_t *loop, uv_fs_t *req, const char *path, const char *new_path, int flags,
                  uv_fs_cb cb) {
  BEGIN(SYMLINK);
  fs->flags = flags;
  return on_paths(fs, path, new_path);
}

/* ---- Attributes ---- */

int uv_fs_chmod(uv_loop_t *loop, uv_fs_t *req, const char *path, int mode, uv_fs_cb cb) {
  BEGIN(CHMOD);
  fs->mode = (mode_t)mode;
  return on_path(fs, path);
}

int uv_fs_fchmod(uv_loop_t *loop, uv_fs_t *req, uv_file file, int mode, uv_fs_cb cb) {
  BEGIN(FCHMOD);
  fs->mode = (mode_t)mode;
  return on_fd(fs, file);
}

static struct fs *with_owner(struct fs *fs, uv_uid_t uid, uv_gid_t gid) {
  fs->uid = uid;
  fs->gid = gid;
  return fs;
}

int uv_fs_chown(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_uid_t uid, uv_gid_t gid,
                uv_fs_cb cb) {
  BEGIN(CHOWN);
  return on_path(with_owner(fs, uid, gid), path);
}

int uv_fs_fchown(uv_loop_t *loop, uv_fs_t *req, uv_file file, uv_uid_t uid, uv_gid_t gid,
                 uv_fs_cb cb) {
  BEGIN(FCHOWN);
  return on_fd(with_owner(fs, uid, gid), file);
}

int uv_fs_lchown(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_uid_t uid, uv_gid_t gid,
                 uv_fs_cb cb) {
  BEGIN(LCHOWN);
  return on_path(with_owner(fs, uid, gid), path);
}

static struct fs *with_times(struct fs *fs, double atime_s, double mtime_s) {
  fs->atime_s = atime_s;
  fs->mtime_s = mtime_s;
  return fs;
}

int uv_fs_utime(uv_loop_t *loop, uv_fs_t *req, const char *path, double atime, double mtime,
                uv_fs_cb cb) {
  BEGIN(UTIME);
  return on_path(with_times(fs, atime, mtime), path);
}

int uv_fs_futime(uv_loop_t *loop, uv_fs_t *req, uv_file file, double atime, double mtime,
                 uv_fs_cb cb) {
  BEGIN(FUTIME);
  return on_fd(with_times(fs, atime, mtime), file);
}

int uv_fs_lutime(uv_loop_t *loop, uv_fs_t *req, const char *path, double atime, double mtime,
                 uv_fs_cb cb) {
  BEGIN(LUTIME);
  return on_path(with_times(fs, atime, mtime), path);
}

/* ---- Directories ---- */

int uv_fs_scandir(uv_loop_t *loop, uv_fs_t *req, const char *path, int flags, uv_fs_cb cb) {
  BEGIN(SCANDIR);
  fs->flags = flags;
  return on_path(fs, path);
}

int uv_fs_opendir(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_fs_cb cb) {
  BEGIN(OPENDIR);
  return on_path(fs, path);
}

int uv_fs_readdir(uv_loop_t *loop, uv_fs_t *req, uv_dir_t *dir, uv_fs_cb cb) {
  BEGIN(READDIR);
  if (!dir || !directory_of(dir)->stream || !dir->dirents)
    return UV_EINVAL;
  fs->ptr = dir;
  return start(fs);
}

int uv_fs_closedir(uv_loop_t *loop, uv_fs_t *req, uv_dir_t *dir, uv_fs_cb cb) {
  BEGIN(CLOSEDIR);
  if (!dir)
    return UV_EINVAL;
  fs->ptr = dir;
  return start(fs);
}
