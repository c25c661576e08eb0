/* Wake-ups. In a gyre_async, `source.value` means "sent". */
#include "state.h"

void gyre_async_start(gyre_loop *loop, gyre_async *async, gyre_async_cb callback) {
  async->callback = callback;
  if (source_active(&async->source))
    return;
  async->loop = loop;
  __atomic_store_n(&async->source.value, 0, __ATOMIC_RELAXED);
  source_activate(loop, &async->source, SOURCE_ASYNC);
  gyre_list_append(&loop->thread.asyncs, &async->source.link);
}

void gyre_async_send(gyre_async *async) {
  /* Not a plain load: the callback that is still to come must see the caller's earlier writes. */
  if (__atomic_fetch_add(&async->source.value, 0, __ATOMIC_SEQ_CST) || !async->loop)
    return;
  /* Once `value` is set, the callback may run and free `async`. */
  struct mailbox *mailbox = &async->loop->thread.mailbox;
  mailbox_enter(mailbox);
  __atomic_exchange_n(&async->source.value, 1, __ATOMIC_SEQ_CST);
  mailbox_wake_and_leave(mailbox);
}

void gyre_async_stop(gyre_loop *loop, gyre_async *async) {
  if (!source_active(&async->source))
    return;
  gyre_list_remove(&async->source.link);
  source_deactivate(loop, &async->source);
  /* Later sends find it marked as sent and do nothing. Those under way are let finish, so that
   * the caller may free it. */
  __atomic_store_n(&async->source.value, 1, __ATOMIC_SEQ_CST);
  mailbox_await_senders(loop);
}

void asyncs_forget_sends(gyre_loop *loop) {
  GYRE_LIST_EACH (link, &loop->thread.asyncs)
    __atomic_store_n(&GYRE_CONTAINER_OF(link, gyre_source, link)->value, 0, __ATOMIC_RELAXED);
  /* In two steps, as a worker of the child may finish a job in between. */
  atomic_store(&loop->thread.mailbox.has_mail, false);
  if (atomic_load(&loop->thread.mailbox.finished_jobs))
    atomic_store(&loop->thread.mailbox.has_mail, true);
}

/* In async_round.state. */
enum { ROUND_WAITS, ROUND_FOLLOWS_JOBS, ROUND_HAS_BEGUN };

static bool was_sent(const gyre_link *link) {
  return __atomic_load_n(&GYRE_CONTAINER_OF(link, gyre_source, link)->value, __ATOMIC_SEQ_CST);
}

/* One entry on the ready queue stands for all wake-ups, which thus keep their order of starting.
 * It follows the jobs, whose callbacks may send. And a send ends a wait even if its wake-up has
 * been served or stopped since. */
void asyncs_collect(gyre_loop *loop) {
  atomic_store(&loop->thread.mailbox.has_mail, false);
  if (mailbox_collect_jobs(loop) && loop->thread.async_round.state == ROUND_WAITS)
    loop->thread.async_round.state = ROUND_FOLLOWS_JOBS;
  if (gyre_list_empty(&loop->thread.async_round.link))
    gyre_list_append(&loop->ready, &loop->thread.async_round.link);
  mail_waiters_check(loop);
}

bool async_round_follows_jobs(const gyre_loop *loop) {
  return loop->thread.async_round.state != ROUND_WAITS;
}

/* The round begins with the first of its jobs, so a wake-up that they start waits for the next. */
void begin_async_round(gyre_loop *loop) {
  if (loop->thread.async_round.state != ROUND_HAS_BEGUN) {
    loop->thread.async_round.state = ROUND_HAS_BEGUN;
    gyre_list_splice(&loop->thread.asyncs_in_round, &loop->thread.asyncs);
  }
}

/* Jobs that needed no worker came without the mailbox, and so without the round's entry. */
bool async_round_is_owed(const gyre_loop *loop) {
  const gyre_link *next = loop->dispatching.next;
  return loop->thread.async_round.state == ROUND_HAS_BEGUN &&
         gyre_list_empty(&loop->thread.async_round.link) &&
         (next == &loop->dispatching ||
          GYRE_CONTAINER_OF(next, gyre_source, link)->kind != SOURCE_JOB);
}

COMPILED_TWICE void async_round(gyre_loop *loop, bool observed) {
  if (loop->thread.async_round.state != ROUND_HAS_BEGUN)
    gyre_list_splice(&loop->thread.asyncs_in_round, &loop->thread.asyncs);
  loop->thread.async_round.state = ROUND_WAITS;
  for (gyre_link *link; (link = next_to_call(loop, &loop->thread.asyncs_in_round));) {
    gyre_async *async = GYRE_CONTAINER_OF(link, gyre_async, source.link);
    gyre_list_append(&loop->thread.asyncs, link);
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
