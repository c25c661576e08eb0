/* What the parts of the file API call in one another. */
#ifndef GYRE_UV_FS_H
#define GYRE_UV_FS_H

#include "fd.h"
#include "handle.h"

#include <sys/stat.h>

#define STAT_FIELDS (STATX_BASIC_STATS | STATX_BTIME)

/* request.c. Each fs_keep call returns 0 or an error. */
int fs_keep_paths(struct fs *fs, const char *path, const char *new_path);
int fs_keep_buffers(struct fs *fs, const uv_buf_t *buffers, unsigned count);
void fs_drop_buffers(struct fs *fs);
/* The end of uv_fs_event_getpath and uv_fs_poll_getpath. `path` is NULL for a stopped handle. */
int fs_report_path(const char *path, char *buffer, size_t *size);

/* submit.c: starts an asynchronous request. */
int fs_submit(struct fs *fs);

/* changes.c: the loop's list of unfinished requests that change a file. */
void fs_change_begin(struct fs *fs, bool affects_all);
void fs_change_end(struct fs *fs);
bool fs_awaits_change(const struct fs *fs);

/* calls.c: makes the request's blocking calls, and returns its result. */
ssize_t fs_perform(struct fs *fs);
void fs_store_stat(struct fs *fs, const struct statx *about);

/* copy.c */
ssize_t fs_copyfile(const struct fs *fs);
ssize_t fs_sendfile(struct fs *fs);

/* directory.c */
ssize_t fs_scandir(struct fs *fs);
ssize_t fs_opendir(struct fs *fs);
ssize_t fs_readdir(struct fs *fs);
ssize_t fs_closedir(struct fs *fs);
void fs_drop_entries(uv_dir_t *dir, ssize_t count);

/* A uv_buf_t has the layout of an iovec. */
static inline struct iovec *fs_pieces(const struct fs *fs) {
  return (struct iovec *)fs->buffers;
}

#endif
