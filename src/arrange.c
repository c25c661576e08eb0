/* Lets a research backend reorder and delay the callbacks of a poll phase. */
#include "op.h"

enum { ARRANGE_MAX = 256 };

static gyre_event describe(gyre_source *source) {
  gyre_event event = {.token = source, .fd = -1, .may_delay = source->kind == SOURCE_JOB};
  if (source->kind == SOURCE_OP) {
    const gyre_op *op = (const gyre_op *)source;
    event.fd = op->request.fd < 0 ? -1 : op->request.fd;
    event.may_delay = true;
  }
  return event;
}

/* Only the batch's tail is offered. Whatever precedes it runs first, so order per fd holds. */
void arrange_batch(gyre_loop *loop) {
  gyre_event events[ARRANGE_MAX];
  size_t first = ARRANGE_MAX;
  while (first > 0 && !gyre_list_empty(&loop->dispatching)) {
    gyre_link *link = loop->dispatching.prev;
    gyre_list_remove(link);
    events[--first] = describe(GYRE_CONTAINER_OF(link, gyre_source, link));
  }
  size_t count = ARRANGE_MAX - first;
  size_t now = count ? loop->backend->type->arrange(loop->backend, &events[first], count) : 0;
  for (size_t i = 0; i < count; i++) {
    gyre_source *source = events[first + i].token;
    gyre_list_append(i < now ? &loop->dispatching : &loop->ready, &source->link);
  }
}
