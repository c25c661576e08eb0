/*
 * The table of fds.
 *
 * An fd's watcher and its parked operations each want some events. Changes only mark the slot, and
 * the backend hears of their sum once, just before the wait.
 */
#include "op.h"

#include <fcntl.h>
#include <sys/stat.h>

enum { UNCHECKED_FDS = 1 << 16 };

int slot_reserve(gyre_loop *loop, int fd) {
  if (fd >= 0 && (size_t)fd < loop->slot_count)
    return 0;
  /* A wild number must not cost a huge table. */
  if (fd < 0 || (fd >= UNCHECKED_FDS && fcntl(fd, F_GETFD) < 0))
    return -EBADF;
  struct slot *slots = grow_array(loop->slots, &loop->slot_count, (size_t)fd + 1, sizeof *slots);
  if (!slots)
    return -ENOMEM;
  loop->slots = slots;
  return 0;
}

void slot_mark(gyre_loop *loop, int fd) {
  struct slot *slot = &loop->slots[fd];
  if (slot->flags & SLOT_DIRTY)
    return;
  slot->flags |= SLOT_DIRTY;
  slot->next_dirty = -1;
  if (loop->first_dirty < 0)
    loop->first_dirty = fd;
  else
    loop->slots[loop->last_dirty].next_dirty = fd;
  loop->last_dirty = fd;
}

static bool is_ip(int fd) {
  int domain = socket_option(fd, SO_DOMAIN);
  return domain == AF_INET || domain == AF_INET6;
}

static bool is_pipe_or_device(int fd) {
  struct stat about;
  return fstat(fd, &about) == 0 && (S_ISFIFO(about.st_mode) || S_ISCHR(about.st_mode));
}

uint8_t slot_classify(gyre_loop *loop, int fd) {
  struct slot *slot = &loop->slots[fd];
  if (!(slot->flags & SLOT_CLASSIFIED)) {
    int type = socket_option(fd, SO_TYPE);
    slot->flags |= SLOT_CLASSIFIED | (type == SOCK_STREAM ? SLOT_STREAM : 0);
    if (type == SOCK_DGRAM || (type != 0 && socket_option(fd, SO_ACCEPTCONN)))
      slot->flags |= SLOT_HOLDS_PORT;
    if (type != 0 ? !is_ip(fd) : is_pipe_or_device(fd))
      slot->flags |= SLOT_LOCAL;
  }
  return slot->flags;
}

/* A request keeps its file open for a while after the process has died. `kinds` are the flags of
 * the files where that must not show. */
bool slot_must_stay_unpinned(gyre_loop *loop, int fd, uint8_t kinds) {
  return loop->side && !loop->pins_ports && (slot_classify(loop, fd) & kinds);
}

static void set_armed(gyre_loop *loop, struct slot *slot, uint32_t events) {
  loop->armed_count += (size_t)(events != 0) - (size_t)(slot->armed != 0);
  slot->armed = events;
  if (!events)
    slot->flags &= (uint8_t)~SLOT_IN_SIDE;
}

static uint32_t interest(gyre_loop *loop, int fd) {
  const struct slot *slot = &loop->slots[fd];
  uint32_t watcher = slot->watcher ? watcher_interest(loop, slot->watcher) : 0;
  uint32_t ops = slot->channel ? channel_interest(loop, slot->channel) : 0;
  /* Operations cope with either way of triggering, so a watcher has the say. */
  uint32_t events = watcher ? watcher | (ops & ~(uint32_t)GYRE_EDGE) : ops;
  if ((watcher && !(watcher & GYRE_HINT)) || (ops && !(ops & GYRE_HINT)))
    events &= ~(uint32_t)GYRE_HINT;
  return events ? events | GYRE_ERR | GYRE_HUP : 0;
}

static void unwatch(gyre_loop *loop, int fd) {
  struct slot *slot = &loop->slots[fd];
  gyre_backend *holder = loop->side && (slot->flags & SLOT_IN_SIDE) ? loop->side : loop->backend;
  uint32_t before = slot->armed;
  set_armed(loop, slot, 0);
  if (before)
    holder->type->watch(holder, fd, before, 0);
}

/* The barrier: afterwards no watch holds the file. */
void slot_disarm(gyre_loop *loop, int fd) {
  if (loop->slots[fd].armed && backend_is_ours(loop))
    unwatch(loop, fd);
  if (interest(loop, fd))
    slot_mark(loop, fd);
}

static int watch_in_side(gyre_loop *loop, int fd, uint32_t events) {
  struct slot *slot = &loop->slots[fd];
  if (!loop->side_watched) {
    int error = loop->backend->type->watch(loop->backend, loop->side_fd, 0, GYRE_IN | GYRE_HINT);
    if (error)
      return error;
    loop->side_watched = true;
  }
  if (!(slot->flags & SLOT_IN_SIDE))
    unwatch(loop, fd);
  slot->flags |= SLOT_IN_SIDE;
  return loop->side->type->watch(loop->side, fd, slot->armed, events);
}

static void deliver(gyre_loop *loop, int fd, int events) {
  struct slot *slot = &loop->slots[fd];
  if (slot->watcher)
    watcher_report(loop, slot->watcher, events);
  if (slot->channel)
    channel_report(loop, slot->channel, events);
}

/* The callback of a hinted watcher learns of errors from its own transfer, which would show none
 * here. So the slot stays marked, and each flush tries again. */
static bool outwaits(const struct slot *slot, int error) {
  return (error == -ENOMEM || error == -ENOSPC) && slot->watcher &&
         (slot->watcher->events & GYRE_HINT);
}

static void reconcile(gyre_loop *loop, int fd) {
  struct slot *slot = &loop->slots[fd];
  uint32_t events = interest(loop, fd);
  bool afresh = slot->flags & SLOT_AFRESH;
  slot->flags &= (uint8_t)~SLOT_AFRESH;
  if (events == 0) {
    unwatch(loop, fd);
    return;
  }
  if (events == slot->armed && !afresh)
    return;
  int error = GYRE_DECLINED;
  if (!loop->side_only && !(slot->flags & SLOT_IN_SIDE))
    error = loop->backend->type->watch(loop->backend, fd, slot->armed, events);
  if (error == GYRE_DECLINED && loop->side)
    error = watch_in_side(loop, fd, events);
  if (!error) {
    set_armed(loop, slot, events);
    return;
  }
  unwatch(loop, fd);
  slot_mark(loop, fd);
  if (outwaits(slot, error))
    return;
  /* What epoll refuses with EPERM, poll(2) and the ring find always ready. */
  deliver(loop, fd, error == -EPERM ? GYRE_IN | GYRE_OUT : error);
}

void slots_flush(gyre_loop *loop) {
  int fd = loop->first_dirty;
  loop->first_dirty = -1;
  while (fd >= 0) {
    struct slot *slot = &loop->slots[fd];
    int next = slot->next_dirty;
    if (slot->channel)
      channel_flush(loop, slot->channel);
    slot->flags &= (uint8_t)~SLOT_DIRTY;
    reconcile(loop, fd);
    fd = next;
  }
}

void slot_report(gyre_host *host, int fd, int events) {
  gyre_loop *loop = loop_of_host(host);
  if (fd == loop->side_fd) {
    loop->side_ready = true;
    return;
  }
  if (UNLIKELY((size_t)fd >= loop->slot_count || !loop->slots[fd].armed))
    return;
  if (UNLIKELY(events < 0)) {
    set_armed(loop, &loop->slots[fd], 0);
    slot_mark(loop, fd);
    if (events == GYRE_DECLINED && loop->side) {
      loop->slots[fd].flags |= SLOT_IN_SIDE;
      loop->redo_wait = true;
      return;
    }
  }
  deliver(loop, fd, events);
}

void slots_forget_backend(gyre_loop *loop) {
  for (size_t fd = 0; fd < loop->slot_count; fd++) {
    struct slot *slot = &loop->slots[fd];
    set_armed(loop, slot, 0);
    if (slot->channel)
      channel_forget_backend(loop, slot->channel);
    if (slot->watcher || slot->channel)
      slot_mark(loop, (int)fd);
  }
}

void slots_free(gyre_loop *loop) {
  for (size_t fd = 0; fd < loop->slot_count; fd++)
    channel_free(loop->slots[fd].channel);
  gyre_free(loop->slots);
}

/* Forgets what kind of file the number stood for, as it may be closed and reused next. */
void slot_forget_file(gyre_loop *loop, int fd) {
  loop->slots[fd].flags &= SLOT_DIRTY | SLOT_AFRESH | SLOT_IN_SIDE;
}

int gyre_release_fd(gyre_loop *loop, int fd) {
  if (fd < 0)
    return -EBADF;
  recent_forget(&loop->recent, fd);
  if ((size_t)fd >= loop->slot_count)
    return 0;
  struct slot *slot = &loop->slots[fd];
  int error = slot->channel ? channel_release(loop, slot->channel) : 0;
  if (slot->watcher)
    gyre_watcher_stop(loop, slot->watcher);
  slot_disarm(loop, fd);
  slot_forget_file(loop, fd);
  return error;
}
