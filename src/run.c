/* The phase driver, and what keeps it running. */
#include "core.h"

enum { PENDING_ROUNDS = 8 };

static bool has(const gyre_link *list) {
  return !gyre_list_empty(list);
}

static int run_turn(gyre_loop *loop, gyre_run_mode mode) {
  /* A single turn that has done something already does not go on to wait. */
  bool may_wait = mode == GYRE_RUN_DEFAULT ||
                  (mode == GYRE_RUN_ONCE && !has(&loop->pending) && !has(&loop->idle));
  if (has(&loop->pending))
    run_deferred(loop, &loop->pending);
  if (has(&loop->idle))
    run_hooks(loop, &loop->idle);
  if (has(&loop->prepare))
    run_hooks(loop, &loop->prepare);
  loop->counters.turns++;
  int error = run_poll(loop, may_wait);
  if (error)
    return error;
  for (int round = 0; round < PENDING_ROUNDS && has(&loop->pending); round++)
    run_deferred(loop, &loop->pending);
  if (has(&loop->check))
    run_hooks(loop, &loop->check);
  if (has(&loop->closing))
    run_closing(loop);
  run_timers(loop);
  return 0;
}

int gyre_run(gyre_loop *loop, gyre_run_mode mode) {
  bool alive = gyre_alive(loop);
  int error = 0;
  atomic_store_explicit(&loop->mailbox.asleep, false, memory_order_relaxed);
  if (!alive)
    gyre_update_time(loop);
  else if (mode == GYRE_RUN_DEFAULT && !loop->stopping)
    run_timers(loop);
  while (alive && !loop->stopping && !error) {
    error = run_turn(loop, mode);
    alive = gyre_alive(loop);
    if (mode != GYRE_RUN_DEFAULT)
      break;
  }
  loop->stopping = false;
  if (!error && loop->embed_fd >= 0)
    error = embed_publish(loop);
  return error ? error : alive;
}

void gyre_stop(gyre_loop *loop) {
  loop->stopping = true;
}

bool gyre_alive(const gyre_loop *loop) {
  return loop->references > 0 || has(&loop->pending) || has(&loop->closing);
}

bool must_not_wait(const gyre_loop *loop) {
  return loop->stopping || loop->references == 0 || has(&loop->pending) || has(&loop->idle) ||
         has(&loop->closing);
}

void gyre_ref(gyre_loop *loop, gyre_source *source) {
  loop->references += source->flags == (SOURCE_ACTIVE | SOURCE_UNREF);
  source->flags &= SOURCE_ACTIVE;
}

void gyre_unref(gyre_loop *loop, gyre_source *source) {
  loop->references -= source->flags == SOURCE_ACTIVE;
  source->flags |= SOURCE_UNREF;
}

bool gyre_active(const gyre_source *source) {
  return source_active(source);
}

void gyre_hold(gyre_loop *loop) {
  loop->references++;
}

void gyre_unhold(gyre_loop *loop) {
  loop->references--;
}
