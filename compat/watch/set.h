/* A set of epoll-style watches, each of which is one of the loop's watchers. */
#ifndef GYRE_WATCH_SET_H
#define GYRE_WATCH_SET_H

#include <gyre/watch.h>

#include <errno.h>

/* It is in the set while its watcher is active, which gyre_release_fd can end unannounced. */
struct entry {
  gyre_watcher watcher;
  gyre_watch_set *set;
  struct epoll_event wanted;
  uint32_t gathered; /* for gyre_watch_wait */
  gyre_link ready_link;
};

struct gyre_watch_set {
  gyre_loop *loop;
  gyre_watch_cb callback;
  void *context;
  struct entry **entries; /* by fd; made on first use and kept */
  size_t entry_count;

  gyre_link ready;
  gyre_timer timeout;
  gyre_async interruption;
  bool waiting, interrupted;
};

static inline int as_epoll_result(int result) {
  if (result >= 0)
    return result;
  errno = -result;
  return -1;
}

/* set.c */
int entry_arm(struct entry *entry, int fd, uint32_t extra_modes);

/* wait.c */
void wait_prepare(gyre_watch_set *set);
void wait_gather(struct entry *entry, uint32_t events);

#endif
