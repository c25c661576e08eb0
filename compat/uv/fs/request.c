/* The memory that a file request owns, and its getters. */
#include "fs.h"

#include "buffers.h"
#include "os/text.h"

/* One allocation holds both paths. A synchronous call borrows them, unless it writes to one. */
int fs_keep_paths(struct fs *fs, const char *path, const char *new_path) {
  if (!fs->callback && fs->type != UV_FS_MKDTEMP && fs->type != UV_FS_MKSTEMP) {
    fs->path = path;
    fs->new_path = new_path;
    return 0;
  }
  size_t size = strlen(path) + 1;
  size_t new_size = new_path ? strlen(new_path) + 1 : 0;
  char *copy = mem_alloc(size + new_size);
  if (!copy)
    return UV_ENOMEM;
  fs->owns_path = true;
  fs->path = memcpy(copy, path, size);
  if (new_path)
    fs->new_path = memcpy(copy + size, new_path, new_size);
  return 0;
}

int fs_keep_buffers(struct fs *fs, const uv_buf_t *buffers, unsigned count) {
  if (!buffers || count == 0)
    return UV_EINVAL;
  if (!(fs->buffers = buffers_copy(fs->inline_buffers, buffers, count)))
    return UV_ENOMEM;
  fs->count = count;
  return 0;
}

void fs_drop_buffers(struct fs *fs) {
  if (fs->buffers)
    fs->count = 0;
  buffers_drop(fs->inline_buffers, &fs->buffers);
}

static void drop_result(struct fs *fs) {
  switch (fs->type) {
  case UV_FS_READDIR:
    fs_drop_entries(fs->ptr, fs->result);
    break;
  case UV_FS_SCANDIR:
  case UV_FS_READLINK:
  case UV_FS_REALPATH:
  case UV_FS_STATFS:
    mem_free(fs->ptr);
    break;
  default:
    break;
  }
}

void uv_fs_req_cleanup(uv_fs_t *req) {
  struct fs *fs = fs_of(req);
  if (!fs)
    return;
  if (fs->path && fs->owns_path)
    mem_free((char *)fs->path);
  fs->path = fs->new_path = NULL;
  fs_drop_buffers(fs);
  if (fs->ptr)
    drop_result(fs);
  fs->ptr = NULL;
}

int fs_report_path(const char *path, char *buffer, size_t *size) {
  if (!is_buffer(buffer, size))
    return UV_EINVAL;
  if (path)
    return text_return(path, buffer, size);
  *size = 0;
  return UV_EINVAL;
}

uv_fs_type uv_fs_get_type(const uv_fs_t *req) {
  return req->fs_type;
}

ssize_t uv_fs_get_result(const uv_fs_t *req) {
  return req->result;
}

int uv_fs_get_system_error(const uv_fs_t *req) {
  return (int)-req->result;
}

void *uv_fs_get_ptr(const uv_fs_t *req) {
  return req->ptr;
}

const char *uv_fs_get_path(const uv_fs_t *req) {
  return req->path;
}

uv_stat_t *uv_fs_get_statbuf(uv_fs_t *req) {
  return &req->statbuf;
}
