/*
 * What a loop found out about its files within the last millisecond.
 *
 * The program may have changed any of it since, so it only ever decides on which thread a call is
 * made, and never what the call returns. At worst the loop waits for a disk for that millisecond.
 */
#ifndef GYRE_RECENT_H
#define GYRE_RECENT_H

#include "support.h"

enum { RECENT_NS = NS_PER_MS, RECENT_FDS = 64 };

struct recent_files {
  uint64_t expiry_ns;
  uint64_t known; /* a bit for each entry of `fds` */
  struct {
    int fd, flags;
  } fds[RECENT_FDS];
  bool root_is_local;
};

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
