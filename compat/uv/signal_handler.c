/*
 * The process's signal handler, and the table that tells it who listens.
 *
 * The handler reads the table on any thread, so a spin lock guards it, and whoever takes that lock
 * has all signals blocked. The lock holds its owner's pid, which lets a forked child take it from a
 * thread that it does not have.
 */
#include "signals.h"

#include <sched.h>
#include <stdatomic.h>

static gyre_link listeners[NSIG];
static _Atomic pid_t lock_owner;

static pid_t lock(void) {
  pid_t self = getpid();
  while (atomic_exchange_explicit(&lock_owner, self, memory_order_acquire) == self)
    sched_yield();
  return self;
}

static void unlock(void) {
  atomic_store_explicit(&lock_owner, 0, memory_order_release);
}

static void block_and_lock(sigset_t *saved) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, saved);
  lock();
}

static void unlock_and_unblock(const sigset_t *saved) {
  unlock();
  pthread_sigmask(SIG_SETMASK, saved, NULL);
}

static struct signal *listener_at(const gyre_link *link) {
  return GYRE_CONTAINER_OF(link, struct signal, table_link);
}

static void on_signal(int signum) {
  int saved = errno;
  pid_t self = lock();
  GYRE_LIST_EACH (link, &listeners[signum]) {
    const struct signal *signal = listener_at(link);
    const struct caught caught = {signal->id, signum, self};
    /* A pipe that is full holds thousands of signals already, and this one is dropped. */
    (void)!write(loop_of(signal->handle.loop)->signals.write_fd, &caught, sizeof caught);
  }
  unlock();
  errno = saved;
}

enum disposition { BY_DEFAULT, CATCH_ONCE, CATCH_ALWAYS };

static enum disposition wanted_disposition(const gyre_link *list) {
  if (gyre_list_empty(list))
    return BY_DEFAULT;
  return listener_at(list->next)->once ? CATCH_ONCE : CATCH_ALWAYS;
}

static int set_disposition(int signum, enum disposition disposition) {
  struct sigaction action = {.sa_handler = SIG_DFL};
  if (disposition != BY_DEFAULT) {
    action.sa_handler = on_signal;
    action.sa_flags = (int)(SA_RESTART | (disposition == CATCH_ONCE ? SA_RESETHAND : 0));
    sigfillset(&action.sa_mask);
  }
  return (int)or_error(sigaction(signum, &action, NULL));
}

/* libuv's order of callbacks: lasting handles before one-shot ones, and each kind by address. */
static bool precedes(const struct signal *a, const struct signal *b) {
  return a->once != b->once ? b->once : (uintptr_t)a < (uintptr_t)b;
}

int handler_add(struct signal *signal, int signum) {
  if (signum <= 0 || signum >= NSIG)
    return UV_EINVAL;
  gyre_link *list = &listeners[signum];
  sigset_t saved;
  block_and_lock(&saved);
  if (!list->next)
    gyre_list_init(list);
  enum disposition before = wanted_disposition(list);
  gyre_link *successor = list->next;
  while (successor != list && precedes(listener_at(successor), signal))
    successor = successor->next;
  gyre_list_append(successor, &signal->table_link);
  enum disposition after = wanted_disposition(list);
  int error = after == before ? 0 : set_disposition(signum, after);
  if (error)
    gyre_list_remove(&signal->table_link);
  unlock_and_unblock(&saved);
  return error;
}

void handler_remove(struct signal *signal) {
  const gyre_link *list = &listeners[signal->signum];
  sigset_t saved;
  block_and_lock(&saved);
  enum disposition before = wanted_disposition(list);
  gyre_list_remove(&signal->table_link);
  if (wanted_disposition(list) != before)
    set_disposition(signal->signum, wanted_disposition(list));
  unlock_and_unblock(&saved);
}

void handler_redirect(struct loop_signals *signals, int write_fd) {
  sigset_t saved;
  block_and_lock(&saved);
  signals->write_fd = write_fd;
  unlock_and_unblock(&saved);
}
