/* Under virtual time a backend says which fds are ready, and nothing else that it does can show. */
#include "state.h"

#include <stdlib.h>

uint32_t simulated_interest(gyre_loop *loop, int fd, uint32_t events) {
  const struct simulated_fd *file = events ? simulated_fd_open(loop, fd) : NULL;
  return file && file->is_full ? events & ~(uint32_t)GYRE_OUT : events;
}

bool simulated_report(gyre_loop *loop, int fd, int events) {
  struct simulated_fds *all = &loop->fds.simulated;
  if (events < 0 || (size_t)fd >= all->count || fd == loop->thread.mailbox.fd)
    return false;
  all->files[fd].reported |= events;
  return true;
}

struct report {
  uint64_t serial;
  int fd;
};

static int by_serial(const void *a, const void *b) {
  uint64_t first = ((const struct report *)a)->serial, second = ((const struct report *)b)->serial;
  return (first > second) - (first < second);
}

/* A hint may be stale, and backends differ in what they report unasked. So the kernel is asked. */
static bool deliver(gyre_loop *loop, int fd) {
  int reported = loop->fds.simulated.files[fd].reported;
  uint32_t armed = loop->fds.entries[fd].armed;
  loop->fds.simulated.files[fd].reported = 0;
  int events = armed ? poll_now(fd, (short)(armed & GYRE_EVENTS)) : 0;
  if (events)
    fd_deliver(loop, fd, events & POLLNVAL ? reported : events);
  return events != 0;
}

bool simulated_deliver(gyre_loop *loop) {
  const struct simulated_fds *all = &loop->fds.simulated;
  size_t count = 0;
  for (size_t fd = 0; fd < all->count; fd++)
    count += all->files[fd].reported != 0;
  struct report *reports = count ? gyre_realloc(NULL, count * sizeof *reports) : NULL;
  bool has_delivered = false;
  for (size_t fd = 0, used = 0; fd < all->count; fd++)
    if (all->files[fd].reported && reports)
      reports[used++] = (struct report){all->files[fd].serial, (int)fd};
    else if (all->files[fd].reported) /* without memory, in the order of their numbers */
      has_delivered |= deliver(loop, (int)fd);
  if (!reports)
    return has_delivered;
  qsort(reports, count, sizeof *reports, by_serial);
  for (size_t i = 0; i < count; i++)
    has_delivered |= deliver(loop, reports[i].fd);
  gyre_free(reports);
  return has_delivered;
}

void fds_leave_simulation(gyre_loop *loop) {
  const struct simulated_fds *all = &loop->fds.simulated;
  for (size_t fd = 0; fd < all->count; fd++)
    if (all->files[fd].is_full || all->files[fd].reported) {
      loop->fds.entries[fd].flags |= FD_REARM;
      fd_mark_dirty(loop, (int)fd);
    }
}
