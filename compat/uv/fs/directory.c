/* Listing directories, whole or a few entries at a time. */
#include "fs.h"

#include <stdlib.h>

/* What scandir gives is one allocation: the entries, then pointers to their names, sorted. An entry
 * is a byte for its type, and its name. */
struct listing {
  char *bytes;
  size_t size, capacity;
};

static uv_dirent_type_t type_of(const struct dirent *entry) {
  switch (entry->d_type) {
  case DT_REG:
    return UV_DIRENT_FILE;
  case DT_DIR:
    return UV_DIRENT_DIR;
  case DT_LNK:
    return UV_DIRENT_LINK;
  case DT_FIFO:
    return UV_DIRENT_FIFO;
  case DT_SOCK:
    return UV_DIRENT_SOCKET;
  case DT_CHR:
    return UV_DIRENT_CHAR;
  case DT_BLK:
    return UV_DIRENT_BLOCK;
  default:
    return UV_DIRENT_UNKNOWN;
  }
}

/* Skips "." and "..". At the end it returns NULL, with errno 0 unless there was an error. */
static const struct dirent *next_entry(DIR *stream) {
  for (;;) {
    errno = 0;
    const struct dirent *entry = readdir(stream);
    if (!entry || (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0))
      return entry;
  }
}

/* Adds `size` bytes to the end, and returns them. */
static char *extend(struct listing *listing, size_t size) {
  size_t needed = listing->size + size;
  if (needed > listing->capacity) {
    size_t capacity = needed * 2 + NAME_MAX;
    char *bytes = mem_realloc(listing->bytes, capacity);
    if (!bytes)
      return NULL;
    listing->bytes = bytes;
    listing->capacity = capacity;
  }
  listing->size = needed;
  return listing->bytes + needed - size;
}

/* Returns how many entries there are. */
static ssize_t collect(struct listing *listing, DIR *stream) {
  ssize_t count = 0;
  for (const struct dirent *entry; (entry = next_entry(stream)); count++) {
    size_t size = strlen(entry->d_name) + 1;
    char *record = extend(listing, 1 + size);
    if (!record)
      return UV_ENOMEM;
    record[0] = (char)type_of(entry);
    memcpy(record + 1, entry->d_name, size);
  }
  return errno ? -errno : count;
}

static int compare_names(const void *left, const void *right) {
  return strcmp(*(const char *const *)left, *(const char *const *)right);
}

/* The sorted names, or NULL. */
static const char **sort_names(struct listing *listing, size_t count) {
  size_t padding = -listing->size % sizeof(char *);
  char *room = extend(listing, padding + count * sizeof(char *));
  if (!room)
    return NULL;
  const char **names = (const char **)(void *)(room + padding);
  const char *name = listing->bytes + 1;
  for (size_t i = 0; i < count; i++, name += strlen(name) + 2)
    names[i] = name;
  qsort((void *)names, count, sizeof *names, compare_names);
  return names;
}

ssize_t fs_scandir(struct fs *fs) {
  DIR *stream = opendir(fs->path);
  if (!stream)
    return -errno;
  struct listing listing = {0};
  ssize_t count = collect(&listing, stream);
  closedir(stream);
  fs->count = 0;
  if (count > 0 && !(fs->names = sort_names(&listing, (size_t)count)))
    count = UV_ENOMEM;
  if (count > 0)
    fs->ptr = listing.bytes;
  else
    mem_free(listing.bytes);
  return count;
}

int uv_fs_scandir_next(uv_fs_t *req, uv_dirent_t *ent) {
  struct fs *fs = fs_of(req);
  if (fs->result < 0)
    return (int)fs->result;
  if (!fs->ptr || fs->count == fs->result) {
    mem_free(fs->ptr);
    fs->ptr = NULL;
    return UV_EOF;
  }
  ent->name = fs->names[fs->count++];
  ent->type = (uv_dirent_type_t)ent->name[-1];
  return 0;
}

ssize_t fs_opendir(struct fs *fs) {
  uv_dir_t *dir = mem_calloc(1, sizeof *dir);
  if (!dir)
    return UV_ENOMEM;
  directory_of(dir)->stream = opendir(fs->path);
  if (!directory_of(dir)->stream) {
    mem_free(dir);
    return -errno;
  }
  fs->ptr = dir;
  return 0;
}

void fs_drop_entries(uv_dir_t *dir, ssize_t count) {
  for (ssize_t i = 0; i < count && dir->dirents; i++) {
    mem_free((char *)dir->dirents[i].name);
    dir->dirents[i].name = NULL;
  }
}

ssize_t fs_readdir(struct fs *fs) {
  uv_dir_t *dir = fs->ptr;
  ssize_t count = 0;
  for (; (size_t)count < dir->nentries; count++) {
    const struct dirent *entry = next_entry(directory_of(dir)->stream);
    if (!entry && errno == 0)
      break;
    const char *name = entry ? mem_strdup(entry->d_name) : NULL;
    if (!name) {
      fs_drop_entries(dir, count);
      return entry ? UV_ENOMEM : -errno;
    }
    dir->dirents[count] = (uv_dirent_t){name, type_of(entry)};
  }
  return count;
}

ssize_t fs_closedir(struct fs *fs) {
  DIR *stream = directory_of(fs->ptr)->stream;
  if (stream)
    closedir(stream);
  mem_free(fs->ptr);
  fs->ptr = NULL;
  return 0;
}
