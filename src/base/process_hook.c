/* Lets each loop act when its process forks or exits, whichever thread does that, and keeps the
 * process's locks usable in a child. */
#include "base/base.h"

#include <stdatomic.h>
#include <stdlib.h>

/* The locks are recursive, as a signal handler may exit while its thread holds one. */
static const struct recursive_lock unlocked;

static struct recursive_lock list_lock;
static gyre_link hooks = {&hooks, &hooks};
static _Atomic uint64_t list_epoch; /* a child that no fork handler ran in has another */
static bool forks_handled;
static atomic_bool is_exiting;
static atomic_uint forks;
static _Thread_local pid_t forking_pid; /* the parent's, while this thread has the locks */

static struct {
  pthread_mutex_t *mutex;
  void (*reset)(void);
} process_locks[PROCESS_LOCKS];

static struct process_hook *hook_of(gyre_link *link) {
  return GYRE_CONTAINER_OF(link, struct process_hook, link);
}

static void lock_list(void) {
  recursive_lock(&list_lock);
  if (list_epoch && list_epoch != fork_epoch()) {
    gyre_list_init(&hooks);
    list_epoch = 0;
  }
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
    hook->is_locked_for_fork = recursive_lock_until(&hook->lock, &limit);
    if (hook->is_locked_for_fork)
      hook->run(hook, BEFORE_FORK);
  }
  for (size_t i = 0; i < PROCESS_LOCKS; i++)
    if (process_locks[i].mutex)
      pthread_mutex_lock(process_locks[i].mutex);
  forking_pid = getpid();
  forks++;
}

unsigned fork_count(void) {
  return atomic_load_explicit(&forks, memory_order_relaxed);
}

static void release_process_locks(bool is_child) {
  forking_pid = 0;
  for (size_t i = 0; i < PROCESS_LOCKS; i++) {
    if (is_child && process_locks[i].reset)
      process_locks[i].reset();
    if (process_locks[i].mutex)
      pthread_mutex_unlock(process_locks[i].mutex);
  }
}

static void in_parent(void) {
  release_process_locks(false);
  GYRE_LIST_EACH (link, &hooks)
    if (hook_of(link)->is_locked_for_fork)
      recursive_unlock(&hook_of(link)->lock);
  recursive_unlock(&list_lock);
}

void gyre_before_spawn(void) {
  before_fork();
  in_parent();
}

static void in_child(void) {
  if (!forking_pid)
    return;
  fork_forget_epoch();
  release_process_locks(true);
  GYRE_LIST_EACH (link, &hooks) {
    hook_of(link)->lock = unlocked;
    hook_of(link)->run(hook_of(link), IN_FORKED_CHILD);
  }
  list_lock = unlocked;
}

/* A child's handlers run oldest first, and one may be older than a library that dlopen loaded. */
void finish_fork_early(void) {
  if (UNLIKELY(forking_pid) && forking_pid != getpid())
    in_child();
}

/* The program's handlers may use a loop, as uvloop's does, so they must run while ours hold no
 * lock: ours must be older. An allocator's must be older still, since a thread may allocate under
 * one of our locks. It has registered them by the time it first allocates. */
EARLY_CONSTRUCTOR static void handle_forks(void) {
  char *volatile first = malloc(1);
  free(first);
  forks_handled = pthread_atfork(before_fork, in_parent, in_child) == 0;
}

void hold_across_forks(enum process_lock rank, pthread_mutex_t *mutex, void (*reset)(void)) {
  recursive_lock(&list_lock);
  process_locks[rank].mutex = mutex;
  process_locks[rank].reset = reset;
  recursive_unlock(&list_lock);
}

__attribute__((destructor)) static void at_exit(void) {
  is_exiting = true;
  fork_check_pid();
  if (!list_epoch || list_epoch != fork_epoch())
    return;
  lock_list();
  /* A hook may wait for threads that make or close loops, so it runs without the list's lock. */
  for (gyre_link *link; (link = gyre_list_pop(&hooks)); lock_list()) {
    struct process_hook *hook = hook_of(link);
    recursive_lock(&hook->lock);
    recursive_unlock(&list_lock);
    hook->run(hook, AT_EXIT);
    recursive_unlock(&hook->lock);
  }
  recursive_unlock(&list_lock);
}

bool process_hook_add(struct process_hook *hook,
                      void (*run)(struct process_hook *, enum process_event)) {
  if (hook->epoch != fork_epoch()) {
    lock_list();
    *hook = (struct process_hook){.run = run};
    if (forks_handled) {
      hook->epoch = fork_epoch();
      list_epoch = hook->epoch;
      gyre_list_append(&hooks, &hook->link);
    }
    recursive_unlock(&list_lock);
  }
  return hook->epoch != 0 && !atomic_load_explicit(&is_exiting, memory_order_relaxed);
}

void process_hook_remove(struct process_hook *hook) {
  if (hook->epoch == 0 || hook->epoch != fork_epoch())
    return;
  lock_list();
  gyre_list_remove(&hook->link);
  hook->epoch = 0;
  recursive_unlock(&list_lock);
  recursive_lock(&hook->lock); /* an exit may be running it */
  recursive_unlock(&hook->lock);
}
