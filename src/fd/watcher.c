/* Watchers. `source.value` gathers the events that the next callback reports. */
#include "state.h"

enum { WATCHER_SPENT = 1 }; /* in source.state: a one-shot watcher has fired */

enum {
  WATCHER_MODES = GYRE_FOREIGN | GYRE_LAST | GYRE_UNPINNED | GYRE_HINT | GYRE_ONESHOT | GYRE_EDGE
};

gyre_watcher *gyre_watcher_of(const gyre_loop *loop, int fd) {
  return fd >= 0 && (size_t)fd < loop->fds.count ? loop->fds.entries[fd].watcher : NULL;
}

int gyre_watcher_start(gyre_loop *loop, gyre_watcher *watcher, int fd, uint32_t events,
                       gyre_watcher_cb callback) {
  if ((events & ~(uint32_t)(GYRE_EVENTS | WATCHER_MODES)) ||
      (!callback && watcher != &loop->run.wake_watcher))
    return -EINVAL;
  int error = fd_reserve(loop, fd);
  if (error)
    return error;
  struct fd_entry *entry = &loop->fds.entries[fd];
  if (entry->watcher && entry->watcher != watcher)
    return -EEXIST;
  if (watcher->fd != fd)
    gyre_watcher_stop(loop, watcher);
  if (watcher->source.kind != SOURCE_WATCHER) {
    gyre_list_init(&watcher->source.link);
    watcher->source.value = 0;
  }
  source_activate(loop, &watcher->source, SOURCE_WATCHER);
  watcher->source.state = 0;
  watcher->callback = callback;
  watcher->fd = fd;
  watcher->events = events;
  entry->watcher = watcher;
  if (events & GYRE_EDGE)
    entry->flags |= FD_REARM;
  if (!(events & GYRE_IN) && entry->small_receives)
    read_ahead_stop(loop, fd);
  fd_mark_dirty(loop, fd);
  if (embedder_waits(loop))
    fd_publish(loop, fd);
  return 0;
}

void gyre_watcher_pause(gyre_loop *loop, gyre_watcher *watcher) {
  if (!source_active(&watcher->source))
    return;
  source_deactivate(loop, &watcher->source);
  loop->fds.entries[watcher->fd].watcher = NULL;
  fd_mark_dirty(loop, watcher->fd);
  if (loop->fds.entries[watcher->fd].small_receives)
    read_ahead_stop(loop, watcher->fd);
  if (embedder_waits(loop))
    fd_publish(loop, watcher->fd);
}

void gyre_watcher_stop(gyre_loop *loop, gyre_watcher *watcher) {
  if (watcher->source.kind != SOURCE_WATCHER)
    return;
  struct fd_entry *entry = &loop->fds.entries[watcher->fd];
  if (source_active(&watcher->source))
    entry->watcher = NULL;
  source_deactivate(loop, &watcher->source);
  gyre_list_remove(&watcher->source.link);
  watcher->source.kind = 0;
  if (!entry->watcher) {
    if (entry->small_receives)
      read_ahead_stop(loop, watcher->fd);
    fd_disarm(loop, watcher->fd);
    fd_forget_file(loop, watcher->fd);
    if (embedder_waits(loop)) /* its operations may still await it */
      fd_publish(loop, watcher->fd);
  }
}

uint32_t watcher_interest(gyre_loop *loop, const gyre_watcher *watcher) {
  if (watcher->source.state == WATCHER_SPENT)
    return 0;
  uint32_t events = (watcher->events & ~(uint32_t)(GYRE_LAST | GYRE_ONESHOT)) | GYRE_ERR;
  if (loop->fds.pins_ports)
    return events & ~(uint32_t)(GYRE_UNPINNED | GYRE_FOREIGN);
  if (!(events & (GYRE_HINT | GYRE_FOREIGN)) &&
      fd_must_stay_unpinned(loop, watcher->fd, FD_HOLDS_PORT | FD_LOCAL))
    events |= GYRE_UNPINNED;
  return events;
}

static int wanted(const gyre_watcher *watcher, int events) {
  return events < 0 ? events
                    : events & (int)((watcher->events & GYRE_EVENTS) | GYRE_ERR | GYRE_HUP);
}

void watcher_report(gyre_loop *loop, gyre_watcher *watcher, int events) {
  gyre_source *source = &watcher->source;
  events = wanted(watcher, events);
  if (events == 0 || !watcher->callback || source->state == WATCHER_SPENT)
    return;
  source->value = events < 0 || source->value < 0 ? events : source->value | events;
  if (gyre_list_empty(&source->link))
    gyre_list_append(watcher->events & GYRE_LAST ? &loop->ready_last : &loop->ready, &source->link);
}

void watcher_dispatch(gyre_loop *loop, gyre_watcher *watcher) {
  int events = wanted(watcher, watcher->source.value);
  watcher->source.value = 0;
  if (events == 0 || !source_active(&watcher->source))
    return;
  if (events < 0) {
    gyre_watcher_pause(loop, watcher);
  } else if (watcher->events & GYRE_ONESHOT) {
    watcher->source.state = WATCHER_SPENT;
    fd_mark_dirty(loop, watcher->fd);
  }
  watcher->callback(loop, watcher, events);
}
