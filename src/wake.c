/*
 * Wake-ups and finished jobs, which reach the loop from other threads.
 *
 * A sender raises `has_mail`, and writes to the eventfd only if the loop is asleep. The loop sets
 * `asleep` before its last look at `has_mail`, so one of the two always sees the other. The eventfd
 * is watched for edges and is never read.
 */
#include "op.h"

#include "observe/observe.h"

#include <sched.h>
#include <sys/eventfd.h>
#include <unistd.h>

int mailbox_open(gyre_loop *loop) {
  int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (fd < 0)
    return -errno;
  loop->mailbox.fd = fd;
  gyre_unref(loop, &loop->wake_watcher.source);
  return gyre_watcher_start(loop, &loop->wake_watcher, fd, GYRE_IN | GYRE_EDGE | GYRE_HINT, NULL);
}

/* `senders` has the fork epoch above its count, since the threads that a parent counted do not
 * exist in a child, while the child's own may send before its loop has noticed the fork. */
static uint64_t own_senders(uint64_t senders) {
  uint64_t none = fork_epoch() << 32;
  return senders >> 32 == none >> 32 ? senders : none;
}

static void enter(struct mailbox *mailbox) {
  uint64_t senders = atomic_load_explicit(&mailbox->senders, memory_order_relaxed);
  while (!atomic_compare_exchange_weak(&mailbox->senders, &senders, own_senders(senders) + 1))
    continue;
}

static void await_senders(const gyre_loop *loop) {
  while ((uint32_t)own_senders(atomic_load(&loop->mailbox.senders)) > 0)
    sched_yield();
}

void mailbox_close(gyre_loop *loop) {
  atomic_store(&loop->mailbox.asleep, false);
  await_senders(loop);
  gyre_watcher_pause(loop, &loop->wake_watcher);
  if (loop->mailbox.fd >= 0)
    close(loop->mailbox.fd);
  loop->mailbox.fd = -1;
}

/* Ends a visit that began by counting the caller among the senders. */
void mailbox_ring_and_leave(struct mailbox *mailbox) {
  if (!atomic_exchange(&mailbox->has_mail, true) && atomic_load(&mailbox->asleep)) {
    int saved = errno;
    eventfd_write(mailbox->fd, 1);
    errno = saved;
  }
  atomic_fetch_sub_explicit(&mailbox->senders, 1, memory_order_release);
}

struct mailbox *mailbox_put_job(gyre_job *job) {
  struct mailbox *mailbox = &job->loop->mailbox;
  enter(mailbox);
  gyre_link *top = atomic_load_explicit(&mailbox->finished_jobs, memory_order_relaxed);
  do
    job->source.link.next = top;
  while (!atomic_compare_exchange_weak(&mailbox->finished_jobs, &top, &job->source.link));
  return mailbox;
}

/* In a gyre_async, `source.value` means "sent". */

void gyre_async_start(gyre_loop *loop, gyre_async *async, gyre_async_cb callback) {
  async->callback = callback;
  if (source_active(&async->source))
    return;
  async->loop = loop;
  __atomic_store_n(&async->source.value, 0, __ATOMIC_RELAXED);
  source_activate(loop, &async->source, SOURCE_ASYNC);
  gyre_list_append(&loop->asyncs, &async->source.link);
}

void gyre_async_send(gyre_async *async) {
  /* Not a plain load: the callback that is still to come must see the caller's earlier writes. */
  if (__atomic_fetch_add(&async->source.value, 0, __ATOMIC_SEQ_CST) || !async->loop)
    return;
  /* Once `value` is set, the callback may run and free `async`. */
  struct mailbox *mailbox = &async->loop->mailbox;
  enter(mailbox);
  __atomic_exchange_n(&async->source.value, 1, __ATOMIC_SEQ_CST);
  mailbox_ring_and_leave(mailbox);
}

void gyre_async_stop(gyre_loop *loop, gyre_async *async) {
  if (!source_active(&async->source))
    return;
  gyre_list_remove(&async->source.link);
  source_deactivate(loop, &async->source);
  /* Later sends find it marked as sent and do nothing. Those under way are let finish, so that
   * the caller may free it. */
  __atomic_store_n(&async->source.value, 1, __ATOMIC_SEQ_CST);
  await_senders(loop);
}

void mailbox_forget_sends(gyre_loop *loop) {
  GYRE_LIST_EACH (link, &loop->asyncs)
    __atomic_store_n(&GYRE_CONTAINER_OF(link, gyre_source, link)->value, 0, __ATOMIC_RELAXED);
  /* In two steps, as a worker of the child may finish a job in between. */
  atomic_store(&loop->mailbox.has_mail, false);
  if (atomic_load(&loop->mailbox.finished_jobs))
    atomic_store(&loop->mailbox.has_mail, true);
}

/* In async_round.state. */
enum { ROUND_WAITS, ROUND_FOLLOWS_JOBS, ROUND_HAS_BEGUN };

bool mailbox_collect_jobs(gyre_loop *loop) {
  gyre_link finished;
  gyre_list_init(&finished);
  for (gyre_link *link = atomic_exchange(&loop->mailbox.finished_jobs, NULL), *next; link;
       link = next) {
    next = link->next;
    gyre_list_prepend(&finished, link);
    loop->pooled--;
  }
  bool found = !gyre_list_empty(&finished);
  for (gyre_link *link; (link = gyre_list_pop(&finished));) {
    gyre_op *op = GYRE_CONTAINER_OF(link, gyre_op, source.link);
    if (op->source.kind == SOURCE_OP)
      file_finish(loop, op, op->result);
    else
      gyre_list_append(&loop->ready, link);
  }
  return found;
}

static bool was_sent(const gyre_link *link) {
  return __atomic_load_n(&GYRE_CONTAINER_OF(link, gyre_source, link)->value, __ATOMIC_SEQ_CST);
}

/* One entry on the ready queue stands for all wake-ups, which thus keep their order of starting.
 * It follows the jobs, whose callbacks may send. And a send ends a wait even if its wake-up has
 * been served or stopped since. */
void mailbox_collect(gyre_loop *loop) {
  atomic_store(&loop->mailbox.has_mail, false);
  if (mailbox_collect_jobs(loop) && loop->async_round.state == ROUND_WAITS)
    loop->async_round.state = ROUND_FOLLOWS_JOBS;
  if (gyre_list_empty(&loop->async_round.link))
    gyre_list_append(&loop->ready, &loop->async_round.link);
}

bool async_round_follows_jobs(const gyre_loop *loop) {
  return loop->async_round.state != ROUND_WAITS;
}

/* The round begins with the first of its jobs, so a wake-up that they start waits for the next. */
void begin_async_round(gyre_loop *loop) {
  if (loop->async_round.state == ROUND_FOLLOWS_JOBS) {
    loop->async_round.state = ROUND_HAS_BEGUN;
    gyre_list_splice(&loop->asyncs_in_round, &loop->asyncs);
  }
}

COMPILED_TWICE void async_round(gyre_loop *loop, bool observed) {
  if (loop->async_round.state != ROUND_HAS_BEGUN)
    gyre_list_splice(&loop->asyncs_in_round, &loop->asyncs);
  loop->async_round.state = ROUND_WAITS;
  for (gyre_link *link; (link = gyre_list_pop(&loop->asyncs_in_round));) {
    gyre_async *async = GYRE_CONTAINER_OF(link, gyre_async, source.link);
    gyre_list_append(&loop->asyncs, link);
    if (was_sent(link) && __atomic_exchange_n(&async->source.value, 0, __ATOMIC_SEQ_CST))
      OBSERVE_CALL(observed, loop, &async->source, async->callback(loop, async));
  }
}

void run_asyncs(gyre_loop *loop) {
  async_round(loop, false);
}

void run_asyncs_observed(gyre_loop *loop) {
  async_round(loop, true);
}
