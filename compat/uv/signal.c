/* Signal handles. Caught signals reach a loop through a pipe, which it watches when first needed.
 */
#include "signals.h"

/* A full batch is followed by another read, which also finds what its callbacks raised. The size is
 * the one at which libuv does that. */
enum { CAUGHT_PER_READ = 32, PIPE_CAPACITY = (64 << 10) / sizeof(struct caught) };

static void on_readable(gyre_loop *core, gyre_watcher *watcher, int events);

int signals_open(struct loop_signals *signals) {
  int fds[2];
  if (pipe2(fds, O_CLOEXEC | O_NONBLOCK) != 0)
    return -errno;
  signals->watcher.fd = fds[0];
  signals->write_fd = fds[1];
  signals->pid = getpid();
  gyre_list_init(&signals->children);
  return 0;
}

static int watch_pipe(struct loop *loop, int fd) {
  gyre_watcher *watcher = &loop->signals.watcher;
  gyre_unref(loop->core, &watcher->source);
  /* Unpinned, so that a short-lived loop needs no ring for it. */
  return gyre_watcher_start(loop->core, watcher, fd,
                            GYRE_IN | GYRE_LAST | GYRE_HINT | GYRE_UNPINNED, on_readable);
}

static bool is_watched(const struct loop_signals *signals) {
  return gyre_active(&signals->watcher.source);
}

static void close_pipe(int read_fd, int write_fd) {
  close(read_fd);
  close(write_fd);
}

static size_t read_caught(int fd, struct caught *batch, size_t count) {
  ssize_t size = RETRY(read(fd, batch, count * sizeof *batch));
  return size < 0 ? 0 : (size_t)size / sizeof *batch;
}

/* Moves what this process caught out of an inherited pipe, and puts the parent's share back. */
static void take_own_share(int old_read_fd, int old_write_fd, const struct loop_signals *signals) {
  int size = 0;
  ioctl(old_read_fd, FIONREAD, &size);
  struct caught caught;
  for (; size > 0 && read_caught(old_read_fd, &caught, 1) > 0; size -= (int)sizeof caught)
    (void)!write(caught.pid == signals->pid ? signals->write_fd : old_write_fd, &caught,
                 sizeof caught);
}

/* Gives the loop a pipe of this process's own, in place of the one that it inherited. */
static int replace_pipe(struct loop *loop, bool keeps_caught) {
  struct loop_signals *signals = &loop->signals;
  int old_read_fd = signals->watcher.fd;
  int old_write_fd = signals->write_fd;
  int fds[2];
  if (pipe2(fds, O_CLOEXEC | O_NONBLOCK) != 0)
    return -errno;
  int error = is_watched(signals) ? watch_pipe(loop, fds[0]) : 0;
  if (error) {
    close_pipe(fds[0], fds[1]);
    return error;
  }
  signals->watcher.fd = fds[0];
  signals->pid = getpid();
  handler_redirect(signals, fds[1]);
  if (keeps_caught)
    take_own_share(old_read_fd, old_write_fd, signals);
  close_pipe(old_read_fd, old_write_fd);
  return 0;
}

int signals_after_fork(uv_loop_t *outside) {
  struct loop *loop = loop_of(outside);
  return loop->signals.pid == getpid() ? 0 : replace_pipe(loop, false);
}

void signals_close(uv_loop_t *outside) {
  struct loop_signals *signals = &loop_of(outside)->signals;
  uv_signal_stop(&signals->child_signal);
  gyre_watcher_stop(core_of(outside), &signals->watcher);
  if (signals->write_fd >= 0)
    close_pipe(signals->watcher.fd, signals->write_fd);
  signals->watcher.fd = signals->write_fd = -1;
}

static uint64_t id_of(const struct tree_node *node) {
  return GYRE_CONTAINER_OF(node, struct signal, loop_node)->id;
}

static struct signal *find_started(const struct loop_signals *signals, uint64_t id) {
  struct tree_node *node = tree_first_from(signals->started, id, id_of);
  return node && id_of(node) == id ? GYRE_CONTAINER_OF(node, struct signal, loop_node) : NULL;
}

/* The pipe holds the latest of those that were caught. A wrapped number can cost a turn. */
bool signal_has_unread(const struct signal *signal) {
  const struct loop_signals *signals = &loop_of(signal->handle.loop)->signals;
  int size = 0;
  if (signal->has_caught)
    ioctl(signals->watcher.fd, FIONREAD, &size);
  return (uint16_t)(signals->last_caught - signal->last_caught) <
         (size_t)size / sizeof(struct caught);
}

static void deliver(const struct loop_signals *signals, const struct caught *caught) {
  struct signal *signal = find_started(signals, caught->id);
  if (!signal || signal->signum != caught->signum || caught->pid != signals->pid)
    return;
  signal->callback((uv_signal_t *)signal, signal->signum);
  if (signal->once)
    uv_signal_stop((uv_signal_t *)signal);
}

static void on_readable(gyre_loop *core, gyre_watcher *watcher, int events) {
  (void)core, (void)events;
  struct loop *loop = GYRE_CONTAINER_OF(watcher, struct loop, signals.watcher);
  /* A child may run the loop without uv_loop_fork: as a daemon, or only to close its handles. */
  if (loop->signals.pid != getpid() && replace_pipe(loop, true) != 0)
    return;
  struct caught batch[CAUGHT_PER_READ];
  size_t count = CAUGHT_PER_READ;
  for (size_t total = 0; count == CAUGHT_PER_READ && total < PIPE_CAPACITY; total += count) {
    count = read_caught(watcher->fd, batch, CAUGHT_PER_READ);
    for (size_t i = 0; i < count; i++)
      deliver(&loop->signals, &batch[i]);
  }
}
SERVES_ALL(on_readable, uv_signal_t);

int uv_signal_init(uv_loop_t *loop, uv_signal_t *handle) {
  struct signal *signal = signal_of(handle);
  handle_init(loop, &signal->handle, UV_SIGNAL, sizeof *signal);
  signal->id = ++loop_of(loop)->signals.last_id;
  return 0;
}

static int begin_watching(uv_loop_t *outside) {
  int error = signals_after_fork(outside);
  return error ? error : watch_pipe(loop_of(outside), loop_of(outside)->signals.watcher.fd);
}

static int start(struct signal *signal, uv_signal_cb callback, int signum, bool once) {
  struct loop *loop = loop_of(signal->handle.loop);
  if (signum == 0 || handle_is_closing(&signal->handle))
    return UV_EINVAL;
  if (signum != signal->signum) {
    uv_signal_stop((uv_signal_t *)signal);
    signal->once = once;
    int error = is_watched(&loop->signals) ? 0 : begin_watching(signal->handle.loop);
    if (error || (error = handler_add(signal, signum)))
      return error;
    signal->signum = signum;
    tree_insert(&loop->signals.started, &signal->loop_node, id_of);
    handle_start(&signal->handle);
  }
  signal->callback = callback;
  return 0;
}

int uv_signal_start(uv_signal_t *handle, uv_signal_cb signal_cb, int signum) {
  return start(signal_of(handle), signal_cb, signum, false);
}

int uv_signal_start_oneshot(uv_signal_t *handle, uv_signal_cb signal_cb, int signum) {
  return start(signal_of(handle), signal_cb, signum, true);
}

int uv_signal_stop(uv_signal_t *handle) {
  struct signal *signal = signal_of(handle);
  if (signal->signum != 0) {
    handler_remove(signal);
    tree_remove(&loop_of(handle->loop)->signals.started, &signal->loop_node, id_of);
    signal->signum = 0;
    handle_stop(&signal->handle);
  }
  return 0;
}
