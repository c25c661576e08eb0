/* Lets each loop act when its process forks or exits, whichever thread does that. */
#include "base/base.h"

#include <stdatomic.h>

/* The locks are recursive, as a signal handler may exit while its thread holds one. */
static const pthread_mutex_t unlocked = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static pthread_mutex_t list_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static gyre_link hooks = {&hooks, &hooks};
static _Atomic uint64_t list_epoch; /* a child that no fork handler ran in has another */
static bool forks_handled;
static atomic_bool is_exiting;

static struct process_hook *hook_of(gyre_link *link) {
  return GYRE_CONTAINER_OF(link, struct process_hook, link);
}

static void lock_list(void) {
  pthread_mutex_lock(&list_lock);
  if (list_epoch != fork_epoch())
    gyre_list_init(&hooks);
  list_epoch = fork_epoch();
}

/* The locks stay held across the fork, so that the child finds nothing half done. A thread that
 * keeps one may be waiting for a lock that another fork handler has taken, so it is not outwaited.
 * It is in the middle of its loop, which the child could not use anyway. */
static void before_fork(void) {
  lock_list();
  GYRE_LIST_EACH (link, &hooks) {
    struct process_hook *hook = hook_of(link);
    struct timespec limit;
    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec++;
    hook->is_locked_for_fork = pthread_mutex_timedlock(&hook->lock, &limit) == 0;
    if (hook->is_locked_for_fork)
      hook->run(hook, BEFORE_FORK);
  }
}

static void in_parent(void) {
  GYRE_LIST_EACH (link, &hooks)
    if (hook_of(link)->is_locked_for_fork)
      pthread_mutex_unlock(&hook_of(link)->lock);
  pthread_mutex_unlock(&list_lock);
}

static void in_child(void) {
  GYRE_LIST_EACH (link, &hooks) {
    hook_of(link)->lock = unlocked;
    hook_of(link)->run(hook_of(link), IN_FORKED_CHILD);
  }
  list_lock = unlocked;
}

__attribute__((destructor)) static void at_exit(void) {
  is_exiting = true;
  if (!list_epoch || list_epoch != fork_epoch())
    return;
  lock_list();
  /* A hook may wait for threads that make or close loops, so it runs without the list's lock. */
  for (gyre_link *link; (link = gyre_list_pop(&hooks)); lock_list()) {
    struct process_hook *hook = hook_of(link);
    pthread_mutex_lock(&hook->lock);
    pthread_mutex_unlock(&list_lock);
    hook->run(hook, AT_EXIT);
    pthread_mutex_unlock(&hook->lock);
  }
  pthread_mutex_unlock(&list_lock);
}

bool process_hook_add(struct process_hook *hook,
                      void (*run)(struct process_hook *, enum process_event)) {
  if (hook->epoch != fork_epoch()) {
    lock_list();
    if (!forks_handled)
      forks_handled = pthread_atfork(before_fork, in_parent, in_child) == 0;
    *hook = (struct process_hook){.lock = unlocked, .run = run};
    if (forks_handled) {
      hook->epoch = list_epoch;
      gyre_list_append(&hooks, &hook->link);
    }
    pthread_mutex_unlock(&list_lock);
  }
  return hook->epoch != 0 && !atomic_load_explicit(&is_exiting, memory_order_relaxed);
}

void process_hook_remove(struct process_hook *hook) {
  if (hook->epoch == 0 || hook->epoch != fork_epoch())
    return;
  lock_list();
  gyre_list_remove(&hook->link);
  hook->epoch = 0;
  pthread_mutex_unlock(&list_lock);
  pthread_mutex_lock(&hook->lock); /* an exit may be running it */
  pthread_mutex_unlock(&hook->lock);
}
