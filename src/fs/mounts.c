/* Which mounts answer from memory. A file server or a FUSE daemon can make any call block. */
#include "fs/fs.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>

enum { PLACES = 8 /* where one mount's entry may be */, FLAG_BITS = 5 };
/* The kernel writes this many lines of mountinfo in about 0.1 ms. */
enum { QUICK_LINES = 64 };

/* Each is a mount's key above its flags. */
static _Atomic uint64_t entries[1 << 14];

uint64_t mount_key(const struct statx *about) {
  uint64_t key = mount_id_of(about);
  if (!(about->stx_mask & MOUNT_ID_MASK)) /* ids are reused, but seldom with the same device */
    key |= (uint64_t)about->stx_dev_major << 46 | (uint64_t)about->stx_dev_minor << 26;
  return key;
}

/* The mount's entry, or else the one that it should take. */
static _Atomic uint64_t *entry_of(uint64_t mount) {
  _Atomic uint64_t *oldest = NULL;
  for (unsigned i = 0; i < PLACES; i++) {
    _Atomic uint64_t *entry = &entries[(mount + i) % COUNT_OF(entries)];
    if (*entry >> FLAG_BITS == mount)
      return entry;
    if (!oldest || *entry < *oldest)
      oldest = entry;
  }
  return oldest;
}

bool mount_flags(uint64_t mount, unsigned *flags) {
  uint64_t entry = *entry_of(mount);
  bool is_known = entry >> FLAG_BITS == mount;
  *flags = is_known ? entry % (1 << FLAG_BITS) : 0;
  return is_known;
}

void mount_forget(uint64_t mount) {
  *entry_of(mount) = 0;
}

static unsigned flags_of_type(const char *type) {
  static const struct {
    const char *name;
    unsigned flags;
  } local[] = {{"ext4"},
               {"ext3"},
               {"ext2"},
               {"xfs"},
               {"btrfs"},
               {"f2fs"},
               {"erofs"},
               {"tmpfs", MOUNT_IN_MEMORY},
               {"overlay", MOUNT_LAYERED}};
  for (size_t i = 0; i < COUNT_OF(local); i++)
    if (strcmp(type, local[i].name) == 0)
      return MOUNT_LOCAL | local[i].flags;
  return 0;
}

static unsigned flags_of_line(const char *line) {
  char options[128];
  char type[16];
  const char *rest = strstr(line, " - ");
  if (!rest || sscanf(line, "%*s %*s %*s %*s %*s %127s", options) != 1 ||
      sscanf(rest, " - %15s", type) != 1)
    return 0;
  bool keeps_atime = strncmp(options, "ro", 2) == 0 || strstr(options, ",noatime");
  return flags_of_type(type) | (keeps_atime ? MOUNT_NOATIME : 0) |
         (strstr(options, ",relatime") ? MOUNT_RELATIME : 0);
}

/* statfs would itself ask the server. A mount that is not listed is another namespace's. */
bool mount_look_up(uint64_t mount, uint64_t listed_mount, bool may_block) {
  FILE *table = fopen("/proc/self/mountinfo", "re");
  bool is_final = !table && (errno == ENOENT || errno == EACCES);
  unsigned flags = 0;
  char *line = NULL;
  size_t size = 0;
  for (int lines = 0; table && !is_final && (may_block || lines < QUICK_LINES); lines++) {
    if (getline(&line, &size, table) <= 0) {
      is_final = feof(table);
      break;
    }
    is_final = strtoull(line, NULL, 10) == listed_mount;
    flags = is_final ? flags_of_line(line) : 0;
  }
  free(line);
  if (table) {
    __fpurge(table); /* or musl's fclose makes an lseek, which a seccomp filter may forbid */
    fclose(table);
  }
  if (is_final)
    *entry_of(mount) = mount << FLAG_BITS | flags;
  return is_final;
}
