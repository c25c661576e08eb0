/*
 * Wake-ups and finished jobs, which reach the loop from other threads.
 *
 * A sender raises `has_mail`, and writes to the eventfd only if the loop is asleep. The loop sets
 * `asleep` before its last look at `has_mail`, so one of the two always sees the other. The eventfd
 * is watched for edges and is never read.
 */
#include "state.h"

#include <sched.h>
#include <sys/eventfd.h>
#include <unistd.h>

int mailbox_open(gyre_loop *loop) {
  int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (fd < 0)
    return -errno;
  loop->thread.mailbox.fd = fd;
  return 0;
}

/* `senders` has the fork epoch above its count, since the threads that a parent counted do not
 * exist in a child, while the child's own may send before its loop has noticed the fork. */
static uint64_t own_senders(uint64_t senders) {
  uint64_t none = fork_epoch() << 32;
  return senders >> 32 == none >> 32 ? senders : none;
}

void mailbox_enter(struct mailbox *mailbox) {
  uint64_t senders = atomic_load_explicit(&mailbox->senders, memory_order_relaxed);
  while (!atomic_compare_exchange_weak(&mailbox->senders, &senders, own_senders(senders) + 1))
    continue;
}

void mailbox_await_senders(const gyre_loop *loop) {
  enum { YIELDS = 1000 }; /* a yield does not let a thread of lower priority run */
  for (unsigned tries = 0; (uint32_t)own_senders(atomic_load(&loop->thread.mailbox.senders)) > 0;
       tries++)
    tries < YIELDS ? sched_yield() : usleep(50);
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
  atomic_fetch_sub_explicit(&mailbox->senders, 1, memory_order_release);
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

void embedder_signal(gyre_loop *loop) {
  if (!loop->thread.embedder_signalled)
    eventfd_write(loop->thread.embedder_fd, 1);
  loop->thread.embedder_signalled = true;
}
