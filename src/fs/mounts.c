/* Which mounts answer from memory. A file server or a FUSE daemon can make any call block. */
#include "fs/fs.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { VERDICTS = 256, PLACES = 8 /* where one mount's verdict may be */ };

/* Each is a mount's key shifted left by one, plus 1 if it is local. */
static atomic_uint_fast64_t verdicts[VERDICTS];

static bool type_is_local(const char *type) {
  static const char *const local[] = {"ext4 ",  "ext3 ", "ext2 ",  "xfs ",    "btrfs ",
                                      "tmpfs ", "f2fs ", "erofs ", "overlay "};
  for (size_t i = 0; i < COUNT_OF(local); i++)
    if (strncmp(type, local[i], strlen(local[i])) == 0)
      return true;
  return false;
}

/* Reads the mount table, because statfs would itself ask the server. -1 if that fails. */
static int look_up(int fd, const char *path) {
  struct statx about;
  if (statx(fd, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_MNT_ID, &about) != 0)
    return -1;
  FILE *table = fopen("/proc/self/mountinfo", "re");
  if (!table)
    return errno == ENOENT || errno == EACCES ? 0 : -1;
  char *line = NULL;
  size_t size = 0;
  bool local = false;
  while (getline(&line, &size, table) > 0) {
    const char *separator = strstr(line, " - ");
    if (separator && strtoull(line, NULL, 10) == about.stx_mnt_id) {
      local = type_is_local(separator + 3);
      break;
    }
  }
  free(line);
  fclose(table);
  return local;
}

bool mount_is_local(int fd, const char *path, const struct statx *about) {
  if (!(about->stx_mask & (MOUNT_ID_MASK | STATX_MNT_ID)))
    return false;
  uint64_t key = about->stx_mnt_id;
  if (!(about->stx_mask & MOUNT_ID_MASK)) /* ids are reused, but seldom with the same device */
    key |= (uint64_t)about->stx_dev_major << 51 | (uint64_t)about->stx_dev_minor << 31;
  atomic_uint_fast64_t *entry = NULL;
  for (unsigned i = 0; i < PLACES; i++) {
    entry = &verdicts[(about->stx_mnt_id + i) % VERDICTS];
    uint64_t verdict = atomic_load_explicit(entry, memory_order_relaxed);
    if (verdict >> 1 == key)
      return verdict & 1;
    if (verdict == 0)
      break;
  }
  int local = look_up(fd, path);
  if (local >= 0)
    atomic_store_explicit(entry, key << 1 | (uint64_t)local, memory_order_relaxed);
  return local > 0;
}
