/*
 * Signals. The handler counts each arrival, and wakes the loops that catch the signal. An operation
 * has a result while that count differs from the one that it saw last, in `request.backend_data`.
 *
 * The handler takes no lock. A loop that leaves the list waits for the handlers under way.
 */
#include "state.h"

#include <signal.h>

enum { SIGNAL_MAX = 64 };

static struct caught_signal {
  process_count arrivals;
  uint64_t last_seen; /* by the last operation to end, so that the next hears what that did not */
  size_t operations;
  struct sigaction replaced;
} signals[SIGNAL_MAX + 1];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(struct signal_catcher *) catchers;
static process_count running_handlers;

EARLY_CONSTRUCTOR static void handle_forks(void) {
  hold_across_forks(SIGNALS_LOCK, &lock, NULL);
}

static void lock_signals(void) {
  finish_fork_early();
  pthread_mutex_lock(&lock);
}

static uint64_t bit_of(int number) {
  return (uint64_t)1 << (number - 1);
}

static void on_signal(int number) {
  int saved = errno;
  process_count_up(&running_handlers);
  process_count_up(&signals[number].arrivals);
  for (struct signal_catcher *catcher = catchers; catcher; catcher = catcher->next) {
    if (!(catcher->caught & bit_of(number)))
      continue;
    struct mailbox *mailbox = &GYRE_CONTAINER_OF(catcher, gyre_loop, ops.signals)->thread.mailbox;
    catcher->is_signalled = true;
    mailbox_enter(mailbox);
    mailbox_wake_and_leave(mailbox);
  }
  process_count_down(&running_handlers);
  errno = saved;
}

static bool has_arrived(const gyre_request *request) {
  return in_this_process(signals[request->flags].arrivals) !=
         in_this_process(request->backend_data);
}

static ssize_t try_next_signal(gyre_loop *loop, gyre_request *request) {
  (void)loop;
  if (!has_arrived(request))
    return WOULD_BLOCK;
  request->backend_data = signals[request->flags].arrivals;
  return request->flags;
}

static bool is_catching(const gyre_op *op) {
  return op->request.kind == GYRE_REQUEST_CATCH_SIGNAL && !(op->progress & OP_WAITING);
}

static void wake_if_arrived(gyre_loop *loop, gyre_op *op) {
  if (is_catching(op) && has_arrived(&op->request))
    multishot_wake(loop, op);
}

static void check_for_signals(gyre_loop *loop, struct mail_waiter *waiter) {
  (void)waiter;
  if (atomic_exchange(&loop->ops.signals.is_signalled, false))
    fd_ops_visit(loop, &loop->ops.without_fd, wake_if_arrived);
}

static void join_catchers(gyre_loop *loop, struct signal_catcher *catcher) {
  mail_waiter_start(loop, &catcher->waiter, check_for_signals);
  catcher->next = catchers;
  catchers = catcher;
}

static void leave_catchers(struct signal_catcher *catcher) {
  _Atomic(struct signal_catcher *) *link = &catchers;
  while (*link != catcher)
    link = &(*link)->next;
  *link = catcher->next;
  process_count_await_zero(&running_handlers);
  mail_waiter_stop(&catcher->waiter);
}

/* No other handler may interrupt ours, as it could jump out and leave it counted. */
static int install_handler(int number) {
  struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
  sigfillset(&action.sa_mask);
  return (int)or_errno(sigaction(number, &action, &signals[number].replaced));
}

static void begin_catch(gyre_loop *loop, gyre_op *op) {
  int number = op->request.flags;
  struct caught_signal *caught = &signals[number];
  lock_signals();
  op->request.backend_data = caught->operations > 0 ? caught->arrivals : caught->last_seen;
  int error = caught->operations > 0 ? 0 : install_handler(number);
  caught->operations += error == 0;
  if (!error && atomic_fetch_or(&loop->ops.signals.caught, bit_of(number)) == 0)
    join_catchers(loop, &loop->ops.signals);
  pthread_mutex_unlock(&lock);
  if (error)
    op_finish(loop, op, error);
  else
    wake_if_arrived(loop, op);
}

static void cancel_catch(gyre_loop *loop, gyre_op *op) {
  op_finish(loop, op, -ECANCELED);
  uint64_t still_caught = 0;
  GYRE_LIST_EACH (link, &loop->ops.without_fd.others)
    if (is_catching(op_of_fd_link(link)))
      still_caught |= bit_of(op_of_fd_link(link)->request.flags);
  struct caught_signal *caught = &signals[op->request.flags];
  lock_signals();
  caught->last_seen = op->request.backend_data;
  if (--caught->operations == 0)
    sigaction(op->request.flags, &caught->replaced, NULL);
  loop->ops.signals.caught = still_caught;
  if (!still_caught)
    leave_catchers(&loop->ops.signals);
  pthread_mutex_unlock(&lock);
}

const struct op_type catch_signal_type = {
    "gyre_catch_signal",   QUEUE_OTHERS,         try_next_signal,        .has_no_fd = true,
    .results_per_turn = 1, .begin = begin_catch, .cancel = cancel_catch,
};

/* NULL if it can be caught. */
static const char *why_not_caught(int number) {
  sigset_t set;
  sigemptyset(&set);
  if (number < 1 || number > SIGNAL_MAX)
    return "there is no such signal";
  if (sigaddset(&set, number) != 0)
    return "the C library keeps it for itself";
  if (number == SIGKILL || number == SIGSTOP)
    return "the kernel lets no process catch it";
  if (number == SIGSEGV || number == SIGBUS || number == SIGFPE || number == SIGILL)
    return "the faulting instruction would run again for ever";
  return NULL;
}

int gyre_catch_signal(gyre_loop *loop, gyre_op *op, int signal_number, gyre_op_cb callback) {
  const char *cause = why_not_caught(signal_number);
  if (cause)
    return op_refuse(op, fail_with(-EINVAL, "cannot catch signal %d: %s", signal_number, cause));
  return START(CATCH_SIGNAL, .fd = -1, .flags = signal_number);
}
