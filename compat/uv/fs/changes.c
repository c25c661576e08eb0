/*
 * Whether an unfinished request could change another's result.
 *
 * libuv runs the two side by side and promises no order, but the first has a head start, and
 * programs come to rely on it. So the second goes to a worker too if it names the same file, or
 * has the changed name in its path.
 */
#include "fs.h"

#include <stdatomic.h>
#include <strings.h>

enum {
  MAKES_NAME = 1,
  REMOVES_NAME = 2,
  WRITES_BYTES = 4, /* which only reads and stats can see */
  ALTERS_FILE = 8,
  AFFECTS_ALL = 16,
};

/* With more unfinished changes than these, a trip to the pool is quicker than the comparisons. */
enum { COMPARED_MAX = 16 };
/* In `changed_file`. */
enum { NOT_LOOKED_UP, NO_LOCAL_FILE, A_DIRECTORY };

static unsigned effects_of(const struct fs *fs) {
  switch (fs->type) {
  case UV_FS_OPEN:
    return (fs->flags & O_CREAT ? MAKES_NAME : 0) |
           ((fs->flags & (O_TRUNC | O_EXCL)) == O_TRUNC ? ALTERS_FILE : 0);
  case UV_FS_WRITE:
    return WRITES_BYTES;
  case UV_FS_FTRUNCATE:
  case UV_FS_UTIME:
  case UV_FS_FUTIME:
  case UV_FS_LUTIME:
  case UV_FS_CHMOD:
  case UV_FS_FCHMOD:
  case UV_FS_CHOWN:
  case UV_FS_FCHOWN:
  case UV_FS_LCHOWN:
    return ALTERS_FILE;
  case UV_FS_MKDIR:
  case UV_FS_SYMLINK:
    return MAKES_NAME;
  case UV_FS_LINK:
  case UV_FS_COPYFILE:
    return MAKES_NAME | ALTERS_FILE;
  case UV_FS_UNLINK:
  case UV_FS_RMDIR:
  case UV_FS_RENAME:
    return REMOVES_NAME;
  case UV_FS_SENDFILE: /* it uses a second fd */
    return AFFECTS_ALL;
  default: /* also mkdtemp and mkstemp, whose names nobody knows yet */
    return 0;
  }
}

void fs_change_begin(struct fs *fs, bool affects_all) {
  fs->effects = (uint8_t)(affects_all ? AFFECTS_ALL : effects_of(fs));
  if (!fs->effects)
    return;
  fs->changed_file = NOT_LOOKED_UP;
  gyre_list_append(&loop_of(fs->loop)->file_changes, &fs->change_link);
}

void fs_change_end(struct fs *fs) {
  if (fs->effects)
    gyre_list_remove(&fs->change_link);
}

/* ---- Names ---- */

/* Letter case is ignored, as some directories do. */
static bool has_last_name_of(const char *path, const char *changed) {
  const char *end = changed + strlen(changed);
  while (end > changed && end[-1] == '/')
    end--;
  const char *name = end;
  while (name > changed && name[-1] != '/')
    name--;
  size_t length = (size_t)(end - name);
  for (const char *at = path; *at; at += strspn(at, "/")) {
    size_t size = strcspn(at, "/");
    if (size == length && strncasecmp(at, name, length) == 0)
      return true;
    at += size;
  }
  return false;
}

/* An fd shows that its file has lost a name, and its close may then have to free the file. */
static bool name_affects(const struct fs *change, const struct fs *fs) {
  if (!fs->path)
    return (change->effects & REMOVES_NAME) && fs->type != UV_FS_READ;
  bool changes_first = !change->new_path || change->type == UV_FS_RENAME;
  return (changes_first && has_last_name_of(fs->path, change->path)) ||
         (change->new_path && has_last_name_of(fs->path, change->new_path));
}

/* ---- Files ---- */

static int identify(const struct fs *fs, const char *path, uint64_t *file) {
  bool follows = fs->type != UV_FS_LSTAT && fs->type != UV_FS_LUTIME && fs->type != UV_FS_LCHOWN;
  struct statx about;
  int error = gyre_try_statx(core_of(fs->loop), path ? AT_FDCWD : fs->fd, path ? path : "",
                             (path ? 0 : AT_EMPTY_PATH) | (follows ? 0 : AT_SYMLINK_NOFOLLOW),
                             STATX_TYPE | STATX_INO, &about);
  *file = error ? NO_LOCAL_FILE
          : S_ISDIR(about.stx_mode)
              ? A_DIRECTORY
              : 1ULL << 63 | (about.stx_ino ^ (uint64_t)about.stx_dev_minor << 40);
  return error;
}

/* A directory's rights decide every look-up through it. A path that is not cached may lead
 * anywhere. */
static bool file_affects(struct fs *change, uint64_t file) {
  const char *path = change->type == UV_FS_COPYFILE ? change->new_path : change->path;
  if (change->changed_file == NOT_LOOKED_UP &&
      identify(change, path, &change->changed_file) == -EAGAIN) {
    change->changed_file = NOT_LOOKED_UP;
    return path != NULL;
  }
  return change->changed_file == A_DIRECTORY ||
         (change->changed_file == file && file != NO_LOCAL_FILE);
}

bool fs_awaits_change(const struct fs *fs) {
  bool sees_bytes = fs->type == UV_FS_READ || fs->type == UV_FS_STAT || fs->type == UV_FS_LSTAT ||
                    fs->type == UV_FS_FSTAT;
  struct fs *altering[COMPARED_MAX];
  size_t count = 0;
  size_t compared = 0;
  bool removes = false;
  GYRE_LIST_EACH (link, &loop_of(fs->loop)->file_changes) {
    struct fs *change = GYRE_CONTAINER_OF(link, struct fs, change_link);
    if (++compared > COMPARED_MAX || change->effects == AFFECTS_ALL)
      return true;
    if (atomic_load_explicit(&change->is_performed, memory_order_acquire))
      continue;
    if ((change->effects & (MAKES_NAME | REMOVES_NAME)) && name_affects(change, fs))
      return true;
    removes |= (change->effects & REMOVES_NAME) != 0;
    if (change->effects & (sees_bytes ? ALTERS_FILE | WRITES_BYTES : ALTERS_FILE))
      altering[count++] = change;
  }
  uint64_t file;
  if (count > 0 && identify(fs, fs->path, &file) == -EAGAIN)
    return true;
  /* A look-up that races the file's removal could be the one that has to free it. */
  for (size_t i = 0; i < count; i++)
    if ((removes && altering[i]->path) || file_affects(altering[i], file))
      return true;
  return false;
}
