/* Gives a loop its kernel objects, and replaces them after a fork or when a ring must be left. */
#include "state.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int64_t host_setting(gyre_host *host, const char *name, int64_t fallback) {
  return gyre_loop_setting(loop_of_host(host), name, fallback);
}

static void host_explain(gyre_host *host, const char *text) {
  gyre_loop *loop = loop_of_host(host);
  snprintf(loop->backend.reason, sizeof loop->backend.reason, "%s", text);
}

/* Lets whoever started the program see that it ran on Gyre, and on which backend. */
static void announce(gyre_loop *loop, const char *name) {
  loop->backend.name = name;
  const char *path = secure_getenv("GYRE_REPORT");
  int fd = path ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666) : -1;
  if (fd >= 0) {
    dprintf(fd, "%d %s\n", (int)getpid(), name);
    close(fd);
  }
}

static void close_former_ring(gyre_loop *loop, bool forked) {
  gyre_timer_stop(loop, &loop->backend.former_ring_check);
  if (loop->backend.former_ring)
    ring_backend.close(loop->backend.former_ring, forked);
  loop->backend.former_ring = NULL;
}

/* Its close would wait for the bytes of zero-copy sends, and so for their peers. */
static void check_former_ring(gyre_loop *loop, gyre_timer *timer) {
  enum { CHECK_NS = 10 * NS_PER_MS };
  has_own_backend(loop); /* a forked child drops it */
  if (loop->backend.former_ring)
    ring_give_up(loop->backend.former_ring);
  if (loop->ops.pins > 0)
    op_timer_start(loop, timer, CHECK_NS, check_former_ring);
  else
    close_former_ring(loop, false);
}

/* The side set, if there is one, takes its place and keeps its own watches. */
static void replace_backend(gyre_loop *loop) {
  loop->backend.main = loop->fds.side;
  loop->fds.side = NULL;
  loop->fds.side_fd = -1;
  loop->fds.side_watched = loop->fds.side_ready = loop->fds.side_only = false;
  fds_forget_backend(loop);
  read_ahead_forget_backend(loop);
  route_forget_backend(loop);
  loop->ops.in_flight = 0;
}

void detach_backend(gyre_loop *loop) {
  embed_close(loop);
  bool forked = loop->fork.epoch != fork_epoch();
  close_former_ring(loop, forked);
  while (loop->backend.main) {
    loop->backend.main->type->close(loop->backend.main, forked);
    replace_backend(loop);
  }
  gyre_watcher_pause(loop, &loop->run.wake_watcher);
  mailbox_close(loop);
}

/* The side set is made now, because a listener needs it most when fds have run out. */
static int open_side(gyre_loop *loop) {
  int error = backend_open_type(&epoll_backend, &loop->backend.host, &loop->fds.side);
  if (!error)
    loop->fds.side_fd = epoll_backend.pollable_fd(loop->fds.side);
  return error;
}

/* What the parent's workers had not finished never calls back here, so nothing may wait for it.
 * Held sends are the parent's too. */
static void leave_parent(gyre_loop *loop) {
  loop->fork.child_epoch = fork_epoch();
  atomic_store(&loop->thread.mailbox.asleep, false);
  embed_close(loop);
  write_behind_discard(loop);
  file_jobs_leave_parent(loop);
  detach_backend(loop);
  zero_copy_leave_parent(loop);
  mailbox_collect_jobs(loop);
  lookups_leave_parent(loop);
  connects_leave_parent(loop);
  relays_leave_parent(loop);
  files_forget_pool(loop);
  loop->unfinished -= loop->thread.pooled;
  loop->thread.pooled = 0;
}

static int open_mailbox(gyre_loop *loop) {
  int error = mailbox_open(loop);
  gyre_unref(loop, &loop->run.wake_watcher.source);
  return error ? error
               : gyre_watcher_start(loop, &loop->run.wake_watcher, loop->thread.mailbox.fd,
                                    GYRE_IN | GYRE_EDGE | GYRE_HINT, NULL);
}

int attach_backend(gyre_loop *loop) {
  loop->backend.host =
      (gyre_host){fd_report,       op_complete_request, host_setting,  host_explain,
                  &loop->counters, read_ahead_complete, zero_copy_pin, zero_copy_unpin};
  loop->fork.leave_parent = leave_parent;
  loop->fork.epoch = fork_epoch();
  int error = backend_open_for_loop(loop->backend.wanted, &loop->backend.host, &loop->backend.main);
  if (error)
    return error;
  const gyre_backend_type *type = loop->backend.main->type;
  announce(loop, type->name);
  loop->backend.may_fall_back = backend_is_auto(loop->backend.wanted) && type != &epoll_backend;
  if (loop->backend.may_fall_back)
    ring_yield_to_filters(loop->backend.main);
  if (type != &epoll_backend)
    error = open_side(loop);
  if (!error)
    error = open_mailbox(loop);
  if (!error && type == &ring_backend)
    ring_note_own_fds(loop->backend.main, loop->fds.side_fd, loop->thread.mailbox.fd);
  if (!error) {
    registered_buffers_announce(loop);
    live_describe_backend(loop);
    return 0;
  }
  detach_backend(loop);
  return fail_with(error, "cannot set up a loop: %s", strerror(-error));
}

int ensure_backend(gyre_loop *loop) {
  return has_own_backend(loop) ? 0 : attach_backend(loop);
}

int gyre_loop_fork(gyre_loop *loop) {
  fork_check_pid();
  if (!has_own_backend(loop))
    asyncs_forget_sends(loop);
  return ensure_backend(loop);
}

/* A new epoll set would look each fd up again, and a number that the program has closed may stand
 * for a stranger's file by now. */
void fall_back_to_epoll(gyre_loop *loop, const char *cause) {
  char reason[ERROR_TEXT_SIZE];
  snprintf(reason, sizeof reason, "auto fell back to epoll: %.300s", cause);
  loop->backend.former_ring = loop->backend.main;
  check_former_ring(loop, &loop->backend.former_ring_check);
  replace_backend(loop);
  loop->backend.may_fall_back = false;
  loop->backend.redo_wait = true;
  embed_follow_fallback(loop);
  announce(loop, epoll_backend.name);
  host_explain(&loop->backend.host, reason);
  live_describe_backend(loop);
}

int recover_backend(gyre_loop *loop, int error) {
  fail_with(error, "the %s backend failed: %s", loop->backend.name, strerror(-error));
  if (!loop->backend.may_fall_back)
    return error;
  fall_back_to_epoll(loop, gyre_last_error());
  return 0;
}

int gyre_check_pollable(gyre_loop *loop, int fd) {
  if (fd < 0)
    return -EBADF;
  int error = ensure_backend(loop);
  return error ? error : epoll_check_fd(loop->fds.side ? loop->fds.side : loop->backend.main, fd);
}
