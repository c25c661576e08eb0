/*
 * What a backend needs to know about a file, and above all whether a read can start without
 * waiting.
 *
 * Starting a read looks up the file's block map, and may update its atime through the journal. Both
 * can wait for the disk whatever the caller's flags say. So a file that is read often earns trust:
 * a worker that makes one of its reads also walks the whole map, which leaves it in memory. The
 * trust is short, since the kernel may reclaim the map, and it ends when the file changes.
 */
#include "state.h"

#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

enum { TRUST_NS = 100 * NS_PER_MS, RENEWAL_NS = TRUST_NS / 2 };
/* A map that takes longer to walk is too large, or is only partly in memory so far. */
enum { SURVEY_LIMIT_NS = 2 * NS_PER_MS, EXTENTS_PER_CALL = 64 };
enum { BLOCK_MAPS = 256 }; /* fds hash modulo this. A collision only withholds trust */
enum { RELATIME_MAX_S = 24 * 3600, MARGIN_S = 60 };

enum { FOUND_MAP = 1, FOUND_NOATIME = 2, FOUND_RELATIME = 4 };

struct block_map {
  uint64_t mount, inode;
  struct statx_timestamp ctime; /* when the last survey was asked for */
  uint64_t read_ns, asked_ns, trusted_until_ns;
  unsigned findings;
  bool is_awaited; /* a survey is under way, so the entry stays this file's */
};

/* ---- On a worker ---- */

/* Btrfs also reads checksums as a read starts, and a walk of ext3's indirect blocks has no bound.
 */
static bool needs_only_its_extents(int fd, const struct statfs *system) {
  int flags = 0;
  return system->f_type == XFS_SUPER_MAGIC ||
         (system->f_type == EXT4_SUPER_MAGIC && ioctl(fd, FS_IOC_GETFLAGS, &flags) == 0 &&
          (flags & (FS_EXTENT_FL | FS_VERITY_FL | FS_ENCRYPT_FL | FS_DAX_FL)) == FS_EXTENT_FL);
}

static bool walk_extents(int fd) {
  union {
    struct fiemap map;
    char bytes[sizeof(struct fiemap) + EXTENTS_PER_CALL * sizeof(struct fiemap_extent)];
  } reply;
  uint64_t limit_ns = gyre_clock_ns() + SURVEY_LIMIT_NS;
  for (uint64_t start = 0; gyre_clock_ns() < limit_ns;) {
    memset(&reply, 0, sizeof reply);
    reply.map.fm_start = start;
    reply.map.fm_length = FIEMAP_MAX_OFFSET - start;
    reply.map.fm_extent_count = EXTENTS_PER_CALL;
    if (ioctl(fd, FS_IOC_FIEMAP, &reply) != 0)
      return false;
    if (reply.map.fm_mapped_extents < EXTENTS_PER_CALL)
      return true;
    const struct fiemap_extent *last = &reply.map.fm_extents[EXTENTS_PER_CALL - 1];
    start = last->fe_logical + last->fe_length;
  }
  return false;
}

unsigned fs_survey(int fd) {
  struct statfs system;
  if (fstatfs(fd, &system) != 0 || !needs_only_its_extents(fd, &system) || !walk_extents(fd))
    return 0;
  return FOUND_MAP | (system.f_flags & (ST_NOATIME | ST_RDONLY) ? FOUND_NOATIME : 0) |
         (system.f_flags & ST_RELATIME ? FOUND_RELATIME : 0);
}

/* ---- On the loop's thread ---- */

static struct block_map *block_map_of(const gyre_loop *loop, int fd) {
  return &loop->fs.block_maps[(unsigned)fd % BLOCK_MAPS];
}

void fs_note_survey(gyre_loop *loop, int fd, unsigned findings) {
  struct block_map *map = block_map_of(loop, fd);
  map->is_awaited = false;
  map->findings = findings;
  map->trusted_until_ns = findings & FOUND_MAP ? map->asked_ns + TRUST_NS : 0;
}

static bool is_later(struct statx_timestamp a, struct statx_timestamp b) {
  return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

static bool updates_atime(const struct statx *about, unsigned findings, int flags) {
  if ((flags & O_NOATIME) || (findings & FOUND_NOATIME))
    return false;
  return !(findings & FOUND_RELATIME) || !is_later(about->stx_atime, about->stx_mtime) ||
         !is_later(about->stx_atime, about->stx_ctime) ||
         time(NULL) - about->stx_atime.tv_sec > RELATIME_MAX_S - MARGIN_S;
}

static unsigned read_facts(gyre_loop *loop, int fd, const struct statx *about, int flags) {
  if (!loop->fs.block_maps &&
      !(loop->fs.block_maps = allocate_zeroed(BLOCK_MAPS * sizeof(struct block_map))))
    return 0;
  struct block_map *map = block_map_of(loop, fd);
  uint64_t now_ns = gyre_clock_ns();
  bool was_read_lately = now_ns - map->read_ns < TRUST_NS;
  if (map->mount != about->stx_mnt_id || map->inode != about->stx_ino) {
    if (!map->is_awaited)
      *map = (struct block_map){about->stx_mnt_id, about->stx_ino, .read_ns = now_ns};
    return 0;
  }
  map->read_ns = now_ns;
  if (is_later(about->stx_ctime, map->ctime) || is_later(map->ctime, about->stx_ctime))
    map->trusted_until_ns = 0;
  if (was_read_lately && !map->is_awaited && now_ns - map->asked_ns >= RENEWAL_NS) {
    map->is_awaited = true;
    map->asked_ns = now_ns;
    map->ctime = about->stx_ctime;
    return FILE_WANTS_SURVEY;
  }
  return now_ns < map->trusted_until_ns && !updates_atime(about, map->findings, flags)
             ? GYRE_FILE_MAPPED
             : 0;
}

unsigned fs_facts(gyre_loop *loop, int fd, bool for_read, uint64_t *size) {
  /* Asking for a file's times makes the kernel keep finer ones, which costs its writers. */
  unsigned mask = STATX_TYPE | MOUNT_ID_MASK |
                  (for_read ? STATX_INO | STATX_SIZE | STATX_ATIME | STATX_MTIME | STATX_CTIME : 0);
  struct statx about;
  loop->counters.io_calls += 2 - for_read;
  /* Stale flags would change only a read's route, but what a write does. */
  int flags = for_read ? fs_recent_flags(loop, fd) : fcntl(fd, F_GETFL);
  if ((flags & O_NONBLOCK) ||
      statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, mask, &about) != 0 ||
      !S_ISREG(about.stx_mode) || !mount_is_local(fd, "", &about))
    return 0;
  *size = about.stx_size;
  return GYRE_FILE_REGULAR | (flags & O_DIRECT ? GYRE_FILE_DIRECT : 0) |
         (flags & O_APPEND ? GYRE_FILE_APPEND : 0) |
         (for_read ? read_facts(loop, fd, &about, flags) : 0);
}
