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
#include "op.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

static int control(const gyre_loop *loop, int operation, int fd) {
  struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
  return (int)or_errno(epoll_ctl(loop->embed_fd, operation, fd, &event));
}

int embed_attach(gyre_loop *loop) {
  gyre_backend *backend = loop->backend;
  int fd = backend->type->pollable_fd ? backend->type->pollable_fd(backend) : GYRE_DECLINED;
  if (fd < 0 && fd != GYRE_DECLINED)
    return fd;
  loop->embed_backend_fd = fd;
  loop->embed_has_backend = false;
  return loop->side ? control(loop, EPOLL_CTL_ADD, loop->side_fd) : 0;
}

void embed_close(gyre_loop *loop) {
  if (loop->embed_fd >= 0)
    close(loop->embed_fd);
  if (loop->embed_signal_fd >= 0)
    close(loop->embed_signal_fd);
  loop->embed_fd = loop->embed_signal_fd = -1;
  loop->embed_signalled = false;
}

static int embed_open(gyre_loop *loop) {
  if ((loop->embed_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
      (loop->embed_signal_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
    return -errno;
  int error = control(loop, EPOLL_CTL_ADD, loop->embed_signal_fd);
  return error ? error : embed_attach(loop);
}

int gyre_loop_fd(gyre_loop *loop) {
  int error = ensure_backend(loop);
  if (!error && loop->embed_fd < 0) {
    error = embed_open(loop);
    /* The backend learns of its watches only in a run, so ask for one. */
    if (error)
      embed_close(loop);
    else
      embed_signal(loop);
  }
  return error ? error : loop->embed_fd;
}

void embed_signal(gyre_loop *loop) {
  if (!loop->embed_signalled)
    eventfd_write(loop->embed_signal_fd, 1);
  loop->embed_signalled = true;
}

static bool side_takes_over(const gyre_loop *loop) {
  return loop->side && !loop->side_only && (loop->embed_backend_fd < 0 || !loop->reads_ahead);
}

static void hand_over_to_side(gyre_loop *loop) {
  loop->side_only = true;
  for (size_t fd = 0; fd < loop->slot_count; fd++) {
    const struct slot *slot = &loop->slots[fd];
    if (slot->armed && !(slot->flags & SLOT_IN_SIDE))
      slot_disarm(loop, (int)fd);
    if (slot->channel)
      channel_recall(loop, slot->channel);
  }
}

static int publish_backend(gyre_loop *loop) {
  bool has_work = !loop->side_only || loop->flying > 0;
  if (loop->embed_backend_fd < 0) {
    if (has_work) /* nothing else would announce its end */
      embed_signal(loop);
  } else if (has_work != loop->embed_has_backend) {
    int error = control(loop, has_work ? EPOLL_CTL_ADD : EPOLL_CTL_DEL, loop->embed_backend_fd);
    if (error)
      return error;
    loop->embed_has_backend = has_work;
  }
  return has_work && loop->backend->type->flush ? loop->backend->type->flush(loop->backend) : 0;
}

int embed_publish(gyre_loop *loop) {
  if (!backend_is_ours(loop))
    return 0;
  eventfd_t count;
  if (loop->embed_signalled)
    eventfd_read(loop->embed_signal_fd, &count);
  loop->embed_signalled = false;
  if (side_takes_over(loop))
    hand_over_to_side(loop);
  flush_work(loop);
  int error = publish_backend(loop);
  atomic_store(&loop->mailbox.asleep, true);
  /* A shortage of memory may pass, so the embedder is asked for another run. */
  if (error == -ENOMEM || atomic_load(&loop->mailbox.has_mail) || has_poll_work(loop))
    embed_signal(loop);
  return error == -ENOMEM ? 0 : error;
}
