/*
 * Running inside another event loop.
 *
 * The fd that an embedder waits on is an epoll set of two: the backend's pollable fd, and an
 * eventfd for work that the loop has already collected. Both are brought up to date only when a run
 * returns, so a program that merely asks for the fd pays nothing per turn.
 */
#include "core.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

static int include(const gyre_loop *loop, int fd) {
  struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
  return (int)or_errno(epoll_ctl(loop->embed_fd, EPOLL_CTL_ADD, fd, &event));
}

int embed_attach(gyre_loop *loop) {
  gyre_backend *backend = loop->backend;
  int fd = backend->type->pollable_fd ? backend->type->pollable_fd(backend) : GYRE_DECLINED;
  if (fd != GYRE_DECLINED)
    return fd < 0 ? fd : include(loop, fd);
  /* The side set can be waited on, so it takes over every watch. */
  loop->side_only = true;
  for (size_t watched = 0; watched < loop->slot_count; watched++)
    if (loop->slots[watched].armed)
      slot_disarm(loop, (int)watched);
  return include(loop, loop->side_fd);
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
  int error = include(loop, loop->embed_signal_fd);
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

int embed_publish(gyre_loop *loop) {
  if (!backend_is_ours(loop))
    return 0;
  eventfd_t count;
  if (loop->embed_signalled)
    eventfd_read(loop->embed_signal_fd, &count);
  loop->embed_signalled = false;
  flush_work(loop);
  gyre_backend *backend = loop->backend;
  int error = backend->type->flush ? backend->type->flush(backend) : 0;
  atomic_store(&loop->mailbox.asleep, true);
  /* A shortage of memory may pass, so the embedder is asked for another run. */
  if (error == -ENOMEM || atomic_load(&loop->mailbox.has_mail) || has_poll_work(loop))
    embed_signal(loop);
  return error == -ENOMEM ? 0 : error;
}
