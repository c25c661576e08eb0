/*
 * Running inside another event loop.
 *
 * The fd that an embedder waits on is an epoll set. It holds an eventfd for work that the loop has
 * already collected, the side set, and the backend's pollable fd while the backend has work. All
 * are brought up to date only when a run returns, so a program that merely asks for the fd pays
 * nothing per turn.
 *
 * The kernel tells an outside poller of a ring's readiness only after an RCU grace period, which
 * takes 10 ms and more. So when a run returns, the side set takes over whatever waits for an fd,
 * and all new work until the next default run.
 */
#include "state.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

static int control(const gyre_loop *loop, int operation, int fd) {
  struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
  return (int)or_errno(epoll_ctl(loop->embed.fd, operation, fd, &event));
}

int embed_attach(gyre_loop *loop) {
  gyre_backend *backend = loop->backend.main;
  int fd = backend->type->pollable_fd ? backend->type->pollable_fd(backend) : GYRE_DECLINED;
  if (fd < 0 && fd != GYRE_DECLINED)
    return fd;
  loop->embed.backend_fd = fd;
  loop->embed.has_backend = false;
  return loop->fds.side ? control(loop, EPOLL_CTL_ADD, loop->fds.side_fd) : 0;
}

void embed_close(gyre_loop *loop) {
  if (loop->embed.fd >= 0)
    close(loop->embed.fd);
  if (loop->thread.embedder_fd >= 0)
    close(loop->thread.embedder_fd);
  loop->embed.fd = loop->thread.embedder_fd = -1;
  loop->thread.embedder_signalled = false;
}

static int embed_open(gyre_loop *loop) {
  if ((loop->embed.fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
      (loop->thread.embedder_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
    return -errno;
  int error = control(loop, EPOLL_CTL_ADD, loop->thread.embedder_fd);
  return error ? error : embed_attach(loop);
}

int gyre_loop_fd(gyre_loop *loop) {
  int error = ensure_backend(loop);
  if (!error && loop->embed.fd < 0) {
    error = embed_open(loop);
    /* The backend learns of its watches only in a run, so ask for one. */
    if (error)
      embed_close(loop);
    else
      embedder_signal(loop);
  }
  return error ? error : loop->embed.fd;
}

static bool side_takes_over(const gyre_loop *loop) {
  return loop->fds.side && !loop->fds.side_only;
}

static void hand_over_to_side(gyre_loop *loop) {
  loop->fds.side_only = true;
  for (size_t fd = 0; fd < loop->fds.count; fd++) {
    const struct fd_entry *entry = &loop->fds.entries[fd];
    if (entry->armed && !(entry->flags & FD_IN_SIDE))
      fd_disarm(loop, (int)fd);
    if (entry->flags & FD_HAS_BUFFER)
      fd_mark_dirty(loop, (int)fd);
    if (entry->client)
      fd_ops_recall(loop, fd_ops_at(loop, (int)fd));
  }
}

static int publish_backend(gyre_loop *loop) {
  bool has_work = !loop->fds.side_only || has_requests_in_flight(loop);
  if (loop->embed.backend_fd < 0) {
    if (has_work) /* nothing else would announce its end */
      embedder_signal(loop);
  } else if (has_work != loop->embed.has_backend) {
    int error = control(loop, has_work ? EPOLL_CTL_ADD : EPOLL_CTL_DEL, loop->embed.backend_fd);
    if (error)
      return error;
    loop->embed.has_backend = has_work;
  }
  return has_work && loop->backend.main->type->flush
             ? loop->backend.main->type->flush(loop->backend.main)
             : 0;
}

int embed_publish(gyre_loop *loop) {
  if (!has_own_backend(loop))
    return 0;
  eventfd_t count;
  if (loop->thread.embedder_signalled)
    eventfd_read(loop->thread.embedder_fd, &count);
  loop->thread.embedder_signalled = false;
  if (side_takes_over(loop))
    hand_over_to_side(loop);
  flush_work(loop);
  int error = publish_backend(loop);
  atomic_store(&loop->thread.mailbox.asleep, true);
  /* A shortage of memory may pass, so the embedder is asked for another run. */
  if (error == -ENOMEM || atomic_load(&loop->thread.mailbox.has_mail) || has_poll_work(loop))
    embedder_signal(loop);
  return error == -ENOMEM ? 0 : error;
}
