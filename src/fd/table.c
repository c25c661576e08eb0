/*
 * The table of fds.
 *
 * An fd's watcher and its operations each want some events. Changes only mark the entry, and
 * the backend hears of their sum once, just before the wait.
 */
#include "state.h"

#include <fcntl.h>
#include <sys/stat.h>

enum { UNCHECKED_FDS = 1 << 16 };

int fd_reserve(gyre_loop *loop, int fd) {
  if (fd >= 0 && (size_t)fd < loop->fds.count)
    return 0;
  /* A wild number must not cost a huge table. */
  if (fd < 0 || (fd >= UNCHECKED_FDS && fcntl(fd, F_GETFD) < 0))
    return -EBADF;
  struct fd_entry *entries =
      grow_table(loop->fds.entries, &loop->fds.count, (size_t)fd + 1, sizeof *entries);
  if (!entries)
    return -ENOMEM;
  loop->fds.entries = entries;
  return 0;
}

void fd_mark_dirty(gyre_loop *loop, int fd) {
  struct fd_entry *entry = &loop->fds.entries[fd];
  if (entry->flags & FD_DIRTY)
    return;
  if (is_simulated(loop)) /* now, as a connect to a new listener may come before the flush */
    simulated_fd_open(loop, fd);
  entry->flags |= FD_DIRTY;
  entry->next_dirty = -1;
  if (loop->fds.first_dirty < 0)
    loop->fds.first_dirty = fd;
  else
    loop->fds.entries[loop->fds.last_dirty].next_dirty = fd;
  loop->fds.last_dirty = fd;
}

static bool is_ip(int fd) {
  int domain = socket_option(fd, SO_DOMAIN);
  return domain == AF_INET || domain == AF_INET6;
}

static bool is_pipe_or_device(int fd) {
  struct stat about;
  return fstat(fd, &about) == 0 && (S_ISFIFO(about.st_mode) || S_ISCHR(about.st_mode));
}

unsigned fd_classify(gyre_loop *loop, int fd) {
  struct fd_entry *entry = &loop->fds.entries[fd];
  if (!(entry->flags & FD_CLASSIFIED)) {
    int type = socket_option(fd, SO_TYPE);
    entry->flags |= FD_CLASSIFIED | (type == SOCK_STREAM ? FD_STREAM : 0);
    if (type == SOCK_DGRAM || (type != 0 && socket_option(fd, SO_ACCEPTCONN)))
      entry->flags |= FD_HOLDS_PORT;
    if (type != 0 ? !is_ip(fd) : is_pipe_or_device(fd))
      entry->flags |= FD_LOCAL;
  }
  return entry->flags;
}

/* A request keeps its file open for a while after the process has died. `kinds` are the flags of
 * the files where that must not show. */
bool fd_must_stay_unpinned(gyre_loop *loop, int fd, unsigned kinds) {
  return loop->fds.side && !loop->fds.pins_ports && (fd_classify(loop, fd) & kinds);
}

static void set_armed(gyre_loop *loop, struct fd_entry *entry, uint32_t events) {
  size_t change = (size_t)(events != 0) - (size_t)(entry->armed != 0);
  loop->fds.armed_count += change;
  loop->fds.side_count += entry->flags & FD_IN_SIDE ? change : 0;
  entry->armed = events;
  if (!events)
    entry->flags &= (uint16_t)~FD_IN_SIDE;
}

uint32_t fd_interest(gyre_loop *loop, int fd) {
  const struct fd_entry *entry = &loop->fds.entries[fd];
  uint32_t watcher = entry->watcher ? watcher_interest(loop, entry->watcher) : 0;
  uint32_t ops = entry->client ? entry->client->type->interest(loop, entry->client) : 0;
  /* Operations cope with either way of triggering, so a watcher has the say. */
  uint32_t events = watcher ? watcher | (ops & ~(uint32_t)GYRE_EDGE) : ops;
  if ((watcher && !(watcher & GYRE_HINT)) || (ops && !(ops & GYRE_HINT)))
    events &= ~(uint32_t)GYRE_HINT;
  return events ? events | GYRE_ERR | GYRE_HUP : 0;
}

static void unwatch(gyre_loop *loop, int fd) {
  struct fd_entry *entry = &loop->fds.entries[fd];
  gyre_backend *holder =
      loop->fds.side && (entry->flags & FD_IN_SIDE) ? loop->fds.side : loop->backend.main;
  uint32_t before = entry->armed;
  set_armed(loop, entry, 0);
  if (before)
    holder->type->watch(holder, fd, before, 0);
}

/* The barrier: afterwards no watch holds the file. */
void fd_disarm(gyre_loop *loop, int fd) {
  if (loop->fds.entries[fd].armed && has_own_backend(loop)) {
    read_ahead_stop_after_fork(loop);
    unwatch(loop, fd);
  }
  if (fd_interest(loop, fd))
    fd_mark_dirty(loop, fd);
}

int fds_watch_side(gyre_loop *loop) {
  gyre_backend *backend = loop->backend.main;
  int error = backend->type->watch(backend, loop->fds.side_fd, 0, GYRE_IN | GYRE_HINT);
  loop->fds.side_watched = !error;
  return error;
}

static int watch_in_side(gyre_loop *loop, int fd, uint32_t events) {
  struct fd_entry *entry = &loop->fds.entries[fd];
  int error = loop->fds.side_watched ? 0 : fds_watch_side(loop);
  if (error && error != GYRE_DECLINED) /* the poll phase copes with a decline */
    return error;
  if (!(entry->flags & FD_IN_SIDE))
    unwatch(loop, fd);
  entry->flags |= FD_IN_SIDE;
  return loop->fds.side->type->watch(loop->fds.side, fd, entry->armed, events);
}

void fd_deliver(gyre_loop *loop, int fd, int events) {
  struct fd_entry *entry = &loop->fds.entries[fd];
  if (entry->watcher)
    watcher_report(loop, entry->watcher, events);
  if (entry->client)
    entry->client->type->report(loop, entry->client, events);
}

/* The callback of a hinted watcher learns of errors from its own transfer, which would show none
 * here. So the entry stays marked, and each flush tries again. */
static bool retries_after(const struct fd_entry *entry, int error) {
  return (error == -ENOMEM || error == -ENOSPC) && entry->watcher &&
         (entry->watcher->events & GYRE_HINT);
}

static void reconcile(gyre_loop *loop, int fd) {
  struct fd_entry *entry = &loop->fds.entries[fd];
  uint32_t events = fd_interest(loop, fd);
  if (entry->flags & FD_HAS_BUFFER)
    events = read_ahead_reconcile(loop, fd, events);
  if (is_simulated(loop))
    events = simulated_interest(loop, fd, events);
  /* A hint lets a backend report false events, which a libuv program would see as an empty read, a
   * blocking read or a finished connect. The ring reports only what fired during the same wait. */
  if (entry->watcher && loop->backend.main->type != &ring_backend)
    events &= ~(uint32_t)GYRE_HINT;
  bool rearm = entry->flags & FD_REARM;
  entry->flags &= (uint16_t)~FD_REARM;
  if (events == 0) {
    unwatch(loop, fd);
    return;
  }
  if (events == entry->armed && !rearm)
    return;
  int error = GYRE_DECLINED;
  bool belongs_in_side =
      loop->fds.side_only || (entry->flags & FD_IN_SIDE) || (events & GYRE_FOREIGN);
  if (!belongs_in_side || !loop->fds.side)
    error = loop->backend.main->type->watch(loop->backend.main, fd, entry->armed, events);
  if (error == GYRE_DECLINED && loop->fds.side)
    error = watch_in_side(loop, fd, events);
  if (!error) {
    set_armed(loop, entry, events);
    return;
  }
  unwatch(loop, fd);
  fd_mark_dirty(loop, fd);
  if (retries_after(entry, error))
    return;
  /* What epoll refuses with EPERM, poll(2) and the ring find always ready. */
  fd_deliver(loop, fd, error == -EPERM ? GYRE_IN | GYRE_OUT : error);
}

void fds_flush(gyre_loop *loop) {
  int fd = loop->fds.first_dirty;
  loop->fds.first_dirty = -1;
  while (fd >= 0) {
    struct fd_entry *entry = &loop->fds.entries[fd];
    int next = entry->next_dirty;
    if (entry->client)
      entry->client->type->flush(loop, entry->client);
    entry->flags &= (uint16_t)~FD_DIRTY;
    reconcile(loop, fd);
    fd = next;
  }
}

void fd_publish(gyre_loop *loop, int fd) {
  reconcile(loop, fd);
  if (((loop->fds.entries[fd].armed ^ fd_interest(loop, fd)) & ~(uint32_t)GYRE_HINT) ||
      has_ready(loop) || !gyre_list_empty(&loop->sockets.unread))
    embedder_signal(loop);
}

void fd_report(gyre_host *host, int fd, int events) {
  gyre_loop *loop = loop_of_host(host);
  if (fd == loop->fds.side_fd) {
    loop->fds.side_ready = true;
    if (UNLIKELY(events < 0)) /* the next wait asks again */
      loop->fds.side_watched = false;
    return;
  }
  if (UNLIKELY((size_t)fd >= loop->fds.count || !loop->fds.entries[fd].armed))
    return;
  if (UNLIKELY(events < 0)) {
    set_armed(loop, &loop->fds.entries[fd], 0);
    fd_mark_dirty(loop, fd);
    if (events == GYRE_DECLINED && loop->fds.side) {
      loop->fds.entries[fd].flags |= FD_IN_SIDE;
      loop->backend.redo_wait = true;
      return;
    }
  } else if ((events & GYRE_HUP) && (loop->fds.entries[fd].flags & FD_HAS_BUFFER)) {
    events |= GYRE_IN; /* the watch may have left that to a multishot receive */
  }
  if (!is_simulated(loop) || !simulated_report(loop, fd, events))
    fd_deliver(loop, fd, events);
}

void fds_forget_backend(gyre_loop *loop) {
  loop->fds.side_count = 0;
  for (size_t fd = 0; fd < loop->fds.count; fd++) {
    struct fd_entry *entry = &loop->fds.entries[fd];
    if (entry->flags & FD_IN_SIDE)
      entry->flags &= (uint16_t)~FD_IN_SIDE;
    else if (entry->armed)
      set_armed(loop, entry, 0);
    if (entry->client)
      entry->client->type->forget_backend(loop, entry->client);
    if (entry->watcher || entry->client)
      fd_mark_dirty(loop, (int)fd);
  }
}

void fds_free(gyre_loop *loop) {
  for (size_t fd = 0; fd < loop->fds.count; fd++)
    if (loop->fds.entries[fd].client)
      loop->fds.entries[fd].client->type->free(loop->fds.entries[fd].client);
  free_table(loop->fds.entries, loop->fds.count, sizeof *loop->fds.entries);
  gyre_free(loop->fds.simulated.files);
}

/* Forgets what kind of file the number stood for, as it may be closed and reused next. */
void fd_forget_file(gyre_loop *loop, int fd) {
  loop->fds.entries[fd].flags &=
      (uint16_t) ~(FD_CLASSIFIED | FD_STREAM | FD_HOLDS_PORT | FD_LOCAL | FD_NONBLOCKING);
}
