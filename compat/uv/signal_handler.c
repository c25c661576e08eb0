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

static struct tree_node *listeners[NSIG];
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

/* libuv's order of callbacks: lasting handles before one-shot ones, and each kind by address. */
static uint64_t rank_of(const struct tree_node *node) {
  const struct signal *signal = GYRE_CONTAINER_OF(node, struct signal, table_node);
  return (uint64_t)signal->once << 63 | (uintptr_t)signal >> 1;
}

static struct signal *first_listener(int signum, uint64_t least_rank) {
  struct tree_node *node = tree_first_from(listeners[signum], least_rank, rank_of);
  return node ? GYRE_CONTAINER_OF(node, struct signal, table_node) : NULL;
}

static void on_signal(int signum) {
  int saved = errno;
  pid_t self = lock();
  for (struct signal *signal = first_listener(signum, 0); signal;
       signal = first_listener(signum, rank_of(&signal->table_node) + 1)) {
    const struct caught caught = {signal->id, signum, self};
    struct loop_signals *signals = &loop_of(signal->handle.loop)->signals;
    /* A pipe that is full holds thousands of signals already, and this one is dropped. */
    if (write(signals->write_fd, &caught, sizeof caught) > 0) {
      signal->has_caught = true;
      signal->last_caught = ++signals->last_caught;
    }
  }
  unlock();
  errno = saved;
}

enum disposition { BY_DEFAULT, CATCH_ONCE, CATCH_ALWAYS };

static enum disposition wanted_disposition(int signum) {
  const struct signal *first = first_listener(signum, 0);
  if (!first)
    return BY_DEFAULT;
  return first->once ? CATCH_ONCE : CATCH_ALWAYS;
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

int handler_add(struct signal *signal, int signum) {
  if (signum <= 0 || signum >= NSIG)
    return UV_EINVAL;
  sigset_t saved;
  block_and_lock(&saved);
  enum disposition before = wanted_disposition(signum);
  tree_insert(&listeners[signum], &signal->table_node, rank_of);
  enum disposition after = wanted_disposition(signum);
  int error = after == before ? 0 : set_disposition(signum, after);
  if (error)
    tree_remove(&listeners[signum], &signal->table_node, rank_of);
  unlock_and_unblock(&saved);
  return error;
}

void handler_remove(struct signal *signal) {
  sigset_t saved;
  block_and_lock(&saved);
  enum disposition before = wanted_disposition(signal->signum);
  tree_remove(&listeners[signal->signum], &signal->table_node, rank_of);
  enum disposition after = wanted_disposition(signal->signum);
  if (after != before)
    set_disposition(signal->signum, after);
  unlock_and_unblock(&saved);
}

void handler_redirect(struct loop_signals *signals, int write_fd) {
  sigset_t saved;
  block_and_lock(&saved);
  signals->write_fd = write_fd;
  unlock_and_unblock(&saved);
}
