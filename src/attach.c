/* Gives a loop its kernel objects, and replaces them after a fork or when a ring must be left. */
#include "op.h"

#include "backend/select.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int64_t host_setting(gyre_host *host, const char *name, int64_t fallback) {
  return gyre_loop_setting(loop_of_host(host), name, fallback);
}

static void host_explain(gyre_host *host, const char *text) {
  gyre_loop *loop = loop_of_host(host);
  snprintf(loop->reason, sizeof loop->reason, "%s", text);
}

/* Lets whoever started the program see that it ran on Gyre, and on which backend. */
static void announce(gyre_loop *loop, const char *name) {
  loop->backend_name = name;
  const char *path = secure_getenv("GYRE_REPORT");
  int fd = path ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666) : -1;
  if (fd >= 0) {
    dprintf(fd, "%d %s\n", (int)getpid(), name);
    close(fd);
  }
}

static void close_backends(gyre_loop *loop, bool forked) {
  if (loop->backend)
    loop->backend->type->close(loop->backend, forked);
  if (loop->side)
    loop->side->type->close(loop->side, forked);
  loop->backend = loop->side = NULL;
  loop->side_fd = -1;
  loop->side_watched = loop->side_ready = loop->side_only = false;
  slots_forget_backend(loop);
  files_forget_backend(loop);
  loop->flying = 0;
}

void detach_backend(gyre_loop *loop) {
  close_backends(loop, loop->epoch != fork_epoch());
  embed_close(loop);
  mailbox_close(loop);
}

/* The side set is made now, because a listener needs it most when fds have run out. */
static int open_side(gyre_loop *loop) {
  int error = backend_open_type(&epoll_backend, &loop->host, &loop->side);
  if (!error)
    loop->side_fd = epoll_backend.pollable_fd(loop->side);
  return error;
}

int attach_backend(gyre_loop *loop) {
  loop->host =
      (gyre_host){slot_report, op_complete_request, host_setting, host_explain, &loop->counters};
  loop->epoch = fork_epoch();
  if (loop->epoch == 0)
    return fail_with(-ENOMEM, "cannot map the page that detects forks");
  int error = gyre_backend_open(loop->wanted_backend, &loop->host, &loop->backend);
  if (error)
    return error;
  const gyre_backend_type *type = loop->backend->type;
  announce(loop, type->name);
  loop->chose_backend = backend_is_auto(loop->wanted_backend) && type != &epoll_backend;
  if (type != &epoll_backend)
    error = open_side(loop);
  if (!error)
    error = mailbox_open(loop);
  if (!error)
    return 0;
  detach_backend(loop);
  return fail_with(error, "cannot set up a loop: %s", strerror(-error));
}

/* What the parent's workers had not finished never calls back here, so nothing may wait for it. */
static void leave_parent(gyre_loop *loop) {
  loop->forked_epoch = fork_epoch();
  detach_backend(loop);
  mailbox_collect_jobs(loop);
  files_forget_pool(loop);
  loop->unfinished -= loop->pooled;
  loop->pooled = 0;
}

bool backend_is_ours(gyre_loop *loop) {
  if (UNLIKELY(loop->epoch != fork_epoch()) && loop->forked_epoch != fork_epoch())
    leave_parent(loop);
  return loop->backend != NULL;
}

int ensure_backend(gyre_loop *loop) {
  return backend_is_ours(loop) ? 0 : attach_backend(loop);
}

int gyre_loop_fork(gyre_loop *loop) {
  if (!backend_is_ours(loop))
    mailbox_forget_sends(loop);
  return ensure_backend(loop);
}

int fall_back_to_epoll(gyre_loop *loop, const char *cause) {
  char reason[ERROR_TEXT_SIZE];
  snprintf(reason, sizeof reason, "auto fell back to epoll: %.300s", cause);
  close_backends(loop, false);
  loop->chose_backend = false;
  loop->redo_wait = true;
  int error = backend_open_type(&epoll_backend, &loop->host, &loop->backend);
  if (!error && loop->embed_fd >= 0)
    error = embed_attach(loop);
  if (error) {
    detach_backend(loop);
    return fail_with(error, "cannot fall back to epoll: %s", strerror(-error));
  }
  announce(loop, epoll_backend.name);
  host_explain(&loop->host, reason);
  return 0;
}
