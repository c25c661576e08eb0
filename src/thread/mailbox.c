/*
 * Wake-ups and finished jobs, which reach the loop from other threads.
 *
 * A sender raises `has_mail`, and writes to the eventfd only if the loop is asleep. The loop sets
 * `asleep` before its last look at `has_mail`, so one of the two always sees the other. The eventfd
 * is watched for edges and is never read.
 */
#include "state.h"

#include <sys/eventfd.h>
#include <unistd.h>

int mailbox_open(gyre_loop *loop) {
  int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (fd < 0)
    return -errno;
  loop->thread.mailbox.fd = fd;
  if (!gyre_list_empty(&loop->thread.mail_waiters)) /* a fork may have cut a sender short */
    atomic_store(&loop->thread.mailbox.has_mail, true);
  return 0;
}

void mailbox_enter(struct mailbox *mailbox) {
  process_count_up(&mailbox->senders);
}

void mailbox_await_senders(const gyre_loop *loop) {
  process_count_await_zero(&loop->thread.mailbox.senders);
}

void mailbox_close(gyre_loop *loop) {
  atomic_store(&loop->thread.mailbox.asleep, false);
  mailbox_await_senders(loop);
  if (loop->thread.mailbox.fd >= 0)
    close(loop->thread.mailbox.fd);
  loop->thread.mailbox.fd = -1;
}

void mailbox_wake_and_leave(struct mailbox *mailbox) {
  if (!atomic_load(&mailbox->has_mail) && !atomic_exchange(&mailbox->has_mail, true) &&
      atomic_load(&mailbox->asleep)) {
    int saved = errno;
    eventfd_write(mailbox->fd, 1);
    errno = saved;
  }
  process_count_down(&mailbox->senders);
}

struct mailbox *mailbox_put_job(gyre_job *job) {
  struct mailbox *mailbox = &job->loop->thread.mailbox;
  mailbox_enter(mailbox);
  gyre_link *top = atomic_load_explicit(&mailbox->finished_jobs, memory_order_relaxed);
  do
    job->source.link.next = top;
  while (!atomic_compare_exchange_weak(&mailbox->finished_jobs, &top, &job->source.link));
  return mailbox;
}

bool mailbox_collect_jobs(gyre_loop *loop) {
  gyre_link finished;
  gyre_list_init(&finished);
  for (gyre_link *link = atomic_exchange(&loop->thread.mailbox.finished_jobs, NULL), *next; link;
       link = next) {
    next = link->next;
    gyre_list_prepend(&finished, link);
    loop->thread.pooled--;
  }
  bool found = !gyre_list_empty(&finished);
  for (gyre_link *link; (link = gyre_list_pop(&finished));) {
    gyre_job *job = GYRE_CONTAINER_OF(link, gyre_job, source.link);
    if (job->source.kind == SOURCE_OP)
      job->callback(loop, job, 0);
    else
      gyre_list_append(&loop->ready, link);
  }
  return found;
}

void mail_waiter_start(gyre_loop *loop, struct mail_waiter *waiter,
                       void (*check)(gyre_loop *, struct mail_waiter *)) {
  waiter->check = check;
  gyre_list_append(&loop->thread.mail_waiters, &waiter->link);
}

void mail_waiter_stop(struct mail_waiter *waiter) {
  gyre_list_remove(&waiter->link);
}

void mail_waiters_check(gyre_loop *loop) {
  GYRE_LIST_EACH (link, &loop->thread.mail_waiters) {
    struct mail_waiter *waiter = GYRE_CONTAINER_OF(link, struct mail_waiter, link);
    waiter->check(loop, waiter);
  }
}

void embedder_signal(gyre_loop *loop) {
  if (!loop->thread.embedder_signalled)
    eventfd_write(loop->thread.embedder_fd, 1);
  loop->thread.embedder_signalled = true;
}
