/*
 * uv_fs_event_t, over one inotify instance per loop.
 *
 * The kernel gives every path to a file the same watch number, so several handles may share one.
 */
#include "fs.h"

#include <sys/inotify.h>

enum { FIRST_BUCKETS = 16 };
enum {
  CHANGES = IN_ATTRIB | IN_MODIFY,
  RENAMES = IN_CREATE | IN_DELETE | IN_DELETE_SELF | IN_MOVE_SELF | IN_MOVE,
};

struct notifier {
  gyre_watcher watcher; /* watcher.fd is the instance, or -1 */
  unsigned forks;
  int watch_at_hand;   /* whose event is being delivered, or 0 */
  gyre_link round;     /* the handles that have yet to hear of the event at hand */
  gyre_link *buckets;  /* all others that are active, by watch number */
  size_t bucket_count; /* a power of two */
  size_t handle_count;
};

static struct fs_event *event_of_link(gyre_link *link) {
  return GYRE_CONTAINER_OF(link, struct fs_event, link);
}

static gyre_link *bucket_of(struct notifier *notifier, int watch) {
  return &notifier->buckets[(unsigned)watch & (notifier->bucket_count - 1)];
}

static void take_all(struct notifier *notifier, gyre_link *all) {
  for (size_t i = 0; i < notifier->bucket_count; i++)
    gyre_list_splice(all, &notifier->buckets[i]);
}

/* Makes room for one more handle. There are at least as many buckets as handles. */
static int grow_table(struct notifier *notifier) {
  if (notifier->handle_count < notifier->bucket_count)
    return 0;
  size_t count = notifier->bucket_count ? 2 * notifier->bucket_count : FIRST_BUCKETS;
  gyre_link *buckets = mem_alloc(count * sizeof *buckets);
  if (!buckets)
    return UV_ENOMEM;
  gyre_link all;
  gyre_list_init(&all);
  take_all(notifier, &all);
  mem_free(notifier->buckets);
  notifier->buckets = buckets;
  notifier->bucket_count = count;
  for (size_t i = 0; i < count; i++)
    gyre_list_init(&buckets[i]);
  for (gyre_link *link; (link = gyre_list_pop(&all));)
    gyre_list_append(bucket_of(notifier, event_of_link(link)->watch), link);
  return 0;
}

static struct fs_event *find_in(gyre_link *list, int watch) {
  GYRE_LIST_EACH (link, list)
    if (event_of_link(link)->watch == watch)
      return event_of_link(link);
  return NULL;
}

static struct fs_event *find_user(struct notifier *notifier, int watch) {
  struct fs_event *event = find_in(bucket_of(notifier, watch), watch);
  return event || watch != notifier->watch_at_hand ? event : find_in(&notifier->round, watch);
}

/* A watch outlasts its own callbacks, so one that stops and starts again loses no queued event. */
static void drop_watch_if_unused(struct notifier *notifier, int watch) {
  if (watch >= 0 && watch != notifier->watch_at_hand && !find_user(notifier, watch))
    inotify_rm_watch(notifier->watcher.fd, watch);
}

/* Returns the first handle of the round, or NULL. */
static const struct fs_event *begin_round(struct notifier *notifier, int watch) {
  GYRE_LIST_EACH (link, bucket_of(notifier, watch)) {
    if (event_of_link(link)->watch == watch) {
      event_of_link(link)->missed_events = false;
      gyre_list_remove(link);
      gyre_list_append(&notifier->round, link);
    }
  }
  return gyre_list_empty(&notifier->round) ? NULL : event_of_link(notifier->round.next);
}

static void call_round(struct notifier *notifier, int watch, const char *name, int events) {
  /* A copy, as a callback may stop its handle and go on using the name. */
  char copy[NAME_MAX + 1];
  snprintf(copy, sizeof copy, "%s", name ? name : "");
  notifier->watch_at_hand = watch;
  for (gyre_link *link; (link = gyre_list_pop(&notifier->round));) {
    struct fs_event *event = event_of_link(link);
    gyre_list_append(bucket_of(notifier, watch), link);
    event->callback((uv_fs_event_t *)event, name ? copy : NULL, events, 0);
  }
  notifier->watch_at_hand = 0;
  drop_watch_if_unused(notifier, watch);
}

static void deliver(struct notifier *notifier, const struct inotify_event *change) {
  const struct fs_event *first = begin_round(notifier, change->wd);
  int events = (change->mask & CHANGES ? UV_CHANGE : 0) |
               (change->mask & ~(uint32_t)CHANGES ? UV_RENAME : 0);
  if (first)
    call_round(notifier, change->wd, change->len ? change->name : basename(first->path), events);
}

static struct fs_event *find_untold(gyre_link *list) {
  GYRE_LIST_EACH (link, list)
    if (event_of_link(link)->missed_events)
      return event_of_link(link);
  return NULL;
}

/* The kernel does not say whose events it dropped, so every handle hears of a change. libuv allows
 * a null name only for a directory. Programs watch a replaced file anew when they hear of a rename,
 * so a path that now leads elsewhere gets one. */
static void report_lost_events(struct notifier *notifier, struct fs_event *event) {
  int watch = event->watch;
  if (!event->is_replaced) { /* only once, as dropping a watch adds to the queue that overflowed */
    int watch_now = inotify_add_watch(notifier->watcher.fd, event->path, CHANGES | RENAMES);
    drop_watch_if_unused(notifier, watch_now);
    event->is_replaced = watch_now != watch;
  }
  begin_round(notifier, watch);
  call_round(notifier, watch, event->is_directory ? NULL : basename(event->path),
             event->is_replaced ? UV_CHANGE | UV_RENAME : UV_CHANGE);
}

/* A callback may grow the table, which moves no handle to an earlier bucket. */
static void report_overflow(struct notifier *notifier) {
  const unsigned forks = notifier->forks;
  for (size_t i = 0; i < notifier->bucket_count; i++)
    GYRE_LIST_EACH (link, &notifier->buckets[i])
      event_of_link(link)->missed_events = true;
  for (size_t i = 0; i < notifier->bucket_count && notifier->forks == forks;) {
    struct fs_event *event = find_untold(&notifier->buckets[i]);
    if (event)
      report_lost_events(notifier, event);
    else
      i++;
  }
}

static void on_changes(gyre_loop *core, gyre_watcher *watcher, int events) {
  (void)core, (void)events;
  struct notifier *notifier = GYRE_CONTAINER_OF(watcher, struct notifier, watcher);
  const unsigned forks = notifier->forks; /* after a fork, these watch numbers mean nothing */
  _Alignas(struct inotify_event) char bytes[4096];
  for (ssize_t size; (size = RETRY(read(watcher->fd, bytes, sizeof bytes))) > 0;) {
    for (const char *next = bytes; next < bytes + size;) {
      const struct inotify_event *change = (const void *)next;
      next += sizeof *change + change->len;
      if (change->mask & IN_Q_OVERFLOW)
        report_overflow(notifier);
      else
        deliver(notifier, change);
      if (notifier->forks != forks)
        return;
    }
  }
}
SERVES_ALL(on_changes, uv_fs_event_t);

static int open_instance(struct loop *loop) {
  gyre_watcher *watcher = &loop->notifier->watcher;
  if (watcher->fd >= 0)
    return 0;
  int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
  if (fd < 0)
    return -errno;
  int error =
      gyre_watcher_start(loop->core, watcher, fd, GYRE_IN | GYRE_HINT | GYRE_UNPINNED, on_changes);
  if (error)
    close(fd);
  return error;
}

static void close_instance(struct loop *loop) {
  gyre_watcher *watcher = &loop->notifier->watcher;
  if (watcher->fd < 0)
    return;
  gyre_watcher_stop(loop->core, watcher);
  close(watcher->fd);
  watcher->fd = -1;
}

static int make_notifier(struct loop *loop) {
  struct notifier *notifier = loop->notifier = mem_calloc(1, sizeof *notifier);
  if (!notifier)
    return UV_ENOMEM;
  notifier->watcher.fd = -1;
  gyre_unref(loop->core, &notifier->watcher.source);
  gyre_list_init(&notifier->round);
  return 0;
}

/* Returns the watch number. */
static int add_watch(struct loop *loop, const char *path, bool *is_directory) {
  int error = open_instance(loop);
  if (error)
    return error;
  int fd = loop->notifier->watcher.fd;
  int watch = (int)or_error(inotify_add_watch(fd, path, CHANGES | RENAMES | IN_ONLYDIR));
  *is_directory = watch != UV_ENOTDIR;
  return *is_directory ? watch : (int)or_error(inotify_add_watch(fd, path, CHANGES | RENAMES));
}

int uv_fs_event_init(uv_loop_t *loop, uv_fs_event_t *handle) {
  handle_init(loop, &fs_event_of(handle)->handle, UV_FS_EVENT, sizeof(struct fs_event));
  return 0;
}

int uv_fs_event_start(uv_fs_event_t *handle, uv_fs_event_cb cb, const char *path,
                      unsigned int flags) {
  (void)flags; /* none applies to Linux */
  struct fs_event *event = fs_event_of(handle);
  struct loop *loop = loop_of(handle->loop);
  if (handle_is_active(&event->handle) || handle_is_closing(&event->handle))
    return UV_EINVAL;
  int error = loop->notifier ? 0 : make_notifier(loop);
  if (error || (error = grow_table(loop->notifier)))
    return error;
  int watch = add_watch(loop, path, &event->is_directory);
  if (watch < 0)
    return watch;
  /* Handles that share a watch know the file by the first one's path. */
  const struct fs_event *first = find_user(loop->notifier, watch);
  event->path = mem_strdup(first ? first->path : path);
  if (!event->path) {
    drop_watch_if_unused(loop->notifier, watch);
    return UV_ENOMEM;
  }
  event->watch = watch;
  event->missed_events = event->is_replaced = false;
  event->callback = cb;
  gyre_list_append(bucket_of(loop->notifier, watch), &event->link);
  loop->notifier->handle_count++;
  handle_start(&event->handle);
  return 0;
}

int uv_fs_event_stop(uv_fs_event_t *handle) {
  struct fs_event *event = fs_event_of(handle);
  if (!handle_is_active(&event->handle))
    return 0;
  struct notifier *notifier = loop_of(handle->loop)->notifier;
  gyre_list_remove(&event->link);
  notifier->handle_count--;
  drop_watch_if_unused(notifier, event->watch);
  mem_free(event->path);
  event->path = NULL;
  handle_stop(&event->handle);
  return 0;
}

int uv_fs_event_getpath(uv_fs_event_t *handle, char *buffer, size_t *size) {
  return fs_report_path(fs_event_of(handle)->path, buffer, size);
}

/* The inherited instance is the parent's too. A handle whose path cannot be watched is stopped. */
int fs_events_fork(struct loop *loop) {
  struct notifier *notifier = loop->notifier;
  if (!notifier)
    return 0;
  notifier->forks++;
  close_instance(loop);
  gyre_link all;
  gyre_list_take(&all, &notifier->round);
  take_all(notifier, &all);
  int error = 0;
  for (gyre_link *link; (link = gyre_list_pop(&all));) {
    struct fs_event *event = event_of_link(link);
    event->is_replaced = false;
    event->watch = add_watch(loop, event->path, &event->is_directory);
    gyre_list_append(bucket_of(notifier, event->watch), link);
    if (event->watch < 0) {
      error = event->watch;
      uv_fs_event_stop((uv_fs_event_t *)event);
    }
  }
  return error;
}

void fs_events_close(struct loop *loop) {
  if (!loop->notifier)
    return;
  close_instance(loop);
  mem_free(loop->notifier->buckets);
  mem_free(loop->notifier);
  loop->notifier = NULL;
}
