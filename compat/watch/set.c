/* Sets, and epoll_ctl's rules for what is in them. */
#include "set.h"

#include <string.h>
#include <unistd.h>

#define POLL_EVENTS                                                                                \
  (EPOLLIN | EPOLLPRI | EPOLLOUT | EPOLLRDNORM | EPOLLRDBAND | EPOLLWRNORM | EPOLLWRBAND |         \
   EPOLLMSG | EPOLLRDHUP)
#define ALLOWED_WITH_EXCLUSIVE                                                                     \
  (EPOLLIN | EPOLLOUT | EPOLLERR | EPOLLHUP | EPOLLWAKEUP | EPOLLET | EPOLLEXCLUSIVE)

gyre_watch_set *gyre_watch_create(gyre_loop *loop, gyre_watch_cb callback, void *context) {
  gyre_watch_set *set = gyre_realloc(NULL, sizeof *set);
  if (!set) {
    errno = ENOMEM;
    return NULL;
  }
  *set = (gyre_watch_set){.loop = loop, .callback = callback, .context = context};
  wait_prepare(set);
  return set;
}

int gyre_watch_destroy(gyre_watch_set *set) {
  if (set->waiting)
    return as_epoll_result(-EBUSY);
  for (size_t fd = 0; fd < set->entry_count; fd++) {
    if (set->entries[fd])
      gyre_watcher_stop(set->loop, &set->entries[fd]->watcher);
    gyre_free(set->entries[fd]);
  }
  gyre_async_stop(set->loop, &set->interruption);
  gyre_free((void *)set->entries);
  gyre_free(set);
  return 0;
}

static void on_ready(gyre_loop *loop, gyre_watcher *watcher, int events) {
  struct entry *entry = GYRE_CONTAINER_OF(watcher, struct entry, watcher);
  gyre_watch_set *set = entry->set;
  if (events == -EBADF) { /* epoll forgets a closed fd without a word */
    gyre_watcher_stop(loop, watcher);
    return;
  }
  if (events < 0) { /* it stays in the set, for the program to delete */
    entry_arm(entry, watcher->fd, 0);
    events = EPOLLERR;
  }
  if (set->callback)
    set->callback(set, &(struct epoll_event){(uint32_t)events, entry->wanted.data}, set->context);
  else
    wait_gather(entry, (uint32_t)events);
}

int entry_arm(struct entry *entry, int fd, uint32_t extra_modes) {
  uint32_t wanted = entry->wanted.events;
  uint32_t modes = (wanted & EPOLLET ? GYRE_EDGE : 0) | (wanted & EPOLLONESHOT ? GYRE_ONESHOT : 0);
  return gyre_watcher_start(entry->set->loop, &entry->watcher, fd,
                            (wanted & POLL_EVENTS) | GYRE_FOREIGN | modes | extra_modes, on_ready);
}

static struct entry *find(const gyre_watch_set *set, int fd) {
  struct entry *entry = fd >= 0 && (size_t)fd < set->entry_count ? set->entries[fd] : NULL;
  return entry && gyre_active(&entry->watcher.source) ? entry : NULL;
}

static bool grow_table(gyre_watch_set *set, size_t count) {
  const size_t size = sizeof(struct entry *);
  void *entries = gyre_realloc((void *)set->entries, count * size);
  if (!entries)
    return false;
  memset((char *)entries + set->entry_count * size, 0, (count - set->entry_count) * size);
  set->entries = (struct entry **)entries;
  set->entry_count = count;
  return true;
}

static struct entry *reserve(gyre_watch_set *set, size_t fd) {
  if (fd >= set->entry_count && !grow_table(set, 2 * fd + 1))
    return NULL;
  if (!set->entries[fd] && (set->entries[fd] = gyre_realloc(NULL, sizeof(struct entry)))) {
    *set->entries[fd] = (struct entry){.set = set};
    gyre_list_init(&set->entries[fd]->ready_link);
  }
  return set->entries[fd];
}

static int add(gyre_watch_set *set, int fd, const struct epoll_event *event) {
  struct entry *entry = reserve(set, (size_t)fd);
  if (!entry)
    return -ENOMEM;
  entry->wanted = *event;
  entry->gathered = 0;
  return entry_arm(entry, fd, 0);
}

static int modify(struct entry *entry, const struct epoll_event *event) {
  if (entry->wanted.events & EPOLLEXCLUSIVE)
    return -EINVAL;
  entry->wanted = *event;
  if (event->events & EPOLLONESHOT) /* the new shot finds whatever still holds */
    entry->gathered = 0;
  return entry_arm(entry, entry->watcher.fd, 0);
}

static bool misuses_exclusive(int operation, uint32_t events) {
  return (events & EPOLLEXCLUSIVE) &&
         (operation == EPOLL_CTL_MOD || (events & ~(uint32_t)ALLOWED_WITH_EXCLUSIVE));
}

/* Where several errors apply, the order is the kernel's. */
static int control(gyre_watch_set *set, int operation, int fd, const struct epoll_event *event) {
  if (operation != EPOLL_CTL_DEL && !event)
    return -EFAULT;
  struct entry *entry = find(set, fd);
  int error = entry ? 0 : gyre_check_pollable(set->loop, fd);
  if (error)
    return error;
  if (operation != EPOLL_CTL_DEL && misuses_exclusive(operation, event->events))
    return -EINVAL;
  switch (operation) {
  case EPOLL_CTL_ADD:
    return entry ? -EEXIST : add(set, fd, event);
  case EPOLL_CTL_MOD:
    return entry ? modify(entry, event) : -ENOENT;
  case EPOLL_CTL_DEL:
    if (entry)
      gyre_watcher_stop(set->loop, &entry->watcher);
    return entry ? 0 : -ENOENT;
  default:
    return -EINVAL;
  }
}

int gyre_watch_ctl(gyre_watch_set *set, int operation, int fd, const struct epoll_event *event) {
  return as_epoll_result(control(set, operation, fd, event));
}

int gyre_watch_close(gyre_watch_set *set, int fd) {
  int error = gyre_release_fd(set->loop, fd);
  return error ? as_epoll_result(error) : close(fd);
}
