/* Which file calls can be made, or started, on the loop's thread without blocking it. */
#ifndef GYRE_FS_H
#define GYRE_FS_H

#include "base/base.h"

enum { RECENT_NS = NS_PER_MS, RECENT_FDS = 64 };

/*
 * What a loop found out about its files within the last millisecond.
 *
 * The program may have changed any of it since, so it only ever decides on which thread a call is
 * made, and never what the call returns. At worst the loop waits for a disk for that millisecond.
 */
struct recent_files {
  uint64_t expiry_ns;
  uint64_t known; /* a bit for each entry of `fds` */
  struct {
    int fd, flags;
  } fds[RECENT_FDS];
  bool root_is_local;
};

struct fs_state {
  bool tries_inline;
  uint64_t copy_turn;      /* the turn in which the loop last read from the page cache, */
  size_t copied_bytes;     /* and how much it read then */
  unsigned opens_to_probe; /* see inline.c */
  struct recent_files recent;
  struct block_map *block_maps; /* made on first use: see facts.c */
};

/* inline.c: counts a read towards what this turn may copy. False if the turn has copied enough. */
bool fs_reserve_copy(gyre_loop *loop, size_t length);

/* The fd's flags as of the last millisecond. As F_GETFL, so every bit is set for a bad fd. */
int fs_recent_flags(gyre_loop *loop, int fd);

/* facts.c */
/* Beside the GYRE_FILE_ facts: a worker should make this read, and then call fs_survey. */
enum { FILE_WANTS_SURVEY = 1 << 30 };
unsigned fs_facts(gyre_loop *loop, int fd, bool for_read, uint64_t *size);
/* It blocks. Its result is for fs_note_survey. */
unsigned fs_survey(int fd);
void fs_note_survey(gyre_loop *loop, int fd, unsigned findings);

/* Linux 6.8: an id that is never reused. Older kernels answer with STATX_MNT_ID instead. */
#define MOUNT_ID_MASK 0x4000U

/* mounts.c: `about` describes `path` from `fd`, and was asked for with MOUNT_ID_MASK. */
bool mount_is_local(int fd, const char *path, const struct statx *about);

static inline void recent_expire(struct recent_files *recent) {
  uint64_t now_ns = gyre_clock_ns();
  if (now_ns < recent->expiry_ns)
    return;
  recent->expiry_ns = now_ns + RECENT_NS;
  recent->known = 0;
  recent->root_is_local = false;
}

static inline void recent_note_flags(struct recent_files *recent, int fd, int flags) {
  unsigned place = (unsigned)fd % RECENT_FDS;
  recent->fds[place].fd = fd;
  recent->fds[place].flags = flags;
  recent->known |= 1ULL << place;
}

/* The fd's access mode and status flags, or -1. */
static inline int recent_flags(const struct recent_files *recent, int fd) {
  unsigned place = (unsigned)fd % RECENT_FDS;
  return (recent->known >> place & 1) && recent->fds[place].fd == fd ? recent->fds[place].flags
                                                                     : -1;
}

static inline void recent_forget(struct recent_files *recent, int fd) {
  recent->known &= ~(1ULL << (unsigned)fd % RECENT_FDS);
}

#endif
