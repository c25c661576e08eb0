/* Hooks of the idle, prepare and check phases, and tasks of the pending and close phases. */
#include "state.h"

/* Puts an inactive hook in front of `successor`. */
static int enlist(gyre_loop *loop, gyre_link *successor, gyre_hook *hook, gyre_hook_cb callback) {
  if (source_active(&hook->source))
    return -EBUSY;
  source_activate(loop, &hook->source, SOURCE_HOOK);
  hook->callback = callback;
  gyre_list_append(successor, &hook->source.link);
  return 0;
}

int gyre_hook_start(gyre_loop *loop, gyre_hook *hook, gyre_phase phase, gyre_hook_cb callback) {
  if (!callback)
    return -EINVAL;
  switch (phase) {
  case GYRE_PHASE_IDLE:
    if (!source_active(&hook->source))
      wake_embedder(loop);
    return enlist(loop, loop->run.idle.next, hook, callback);
  case GYRE_PHASE_PREPARE:
    return enlist(loop, loop->run.prepare.next, hook, callback);
  case GYRE_PHASE_CHECK:
    return enlist(loop, loop->run.check.next, hook, callback);
  default:
    return -EINVAL;
  }
}

void gyre_defer(gyre_loop *loop, gyre_hook *hook, gyre_hook_cb callback) {
  enlist(loop, &loop->run.pending, hook, callback);
  wake_embedder(loop);
}

void gyre_defer_close(gyre_loop *loop, gyre_hook *hook, gyre_hook_cb callback) {
  enlist(loop, loop->run.closing.next, hook, callback);
  wake_embedder(loop);
}

void gyre_hook_stop(gyre_loop *loop, gyre_hook *hook) {
  if (!source_active(&hook->source))
    return;
  gyre_list_remove(&hook->source.link);
  source_deactivate(loop, &hook->source);
}
