/* Poll handles, on fds that the program reads, fills and replaces itself. */
#include "uv_program.h"

static int open_pair(struct actor *actor) {
  return below(3) ? open_local_pair(actor) : open_tcp_pair(actor);
}

static void on_events(uv_poll_t *poll, int status, int events) {
  react(poll, "poll: %d, events %d", status, events);
}

static void start(struct actor *actor) {
  int events = (int)CALL(below(2) ? UV_READABLE : below(16));
  CALL(uv_poll_start(&actor->as.poll, events, on_events));
}

static void stop(struct actor *actor) {
  CALL(uv_poll_stop(&actor->as.poll));
}

static void use_own_end(struct actor *actor) {
  struct actor mirror = {.peer = actor->polled_fd};
  trace("    as its own peer:");
  (below(2) ? peer_reads : peer_writes)(&mirror);
}

static void send_urgent_byte(struct actor *actor) {
  if (uv_guess_handle(actor->peer) != UV_TCP)
    return;
  acknowledge_tcp();
  CALL(send(actor->peer, "!", 1, MSG_OOB));
}

/* The handle keeps its number, which then stands for another file. */
static void replace_file(struct actor *actor) {
  stop(actor);
  int fd = open_pair(actor);
  NEED(dup2(fd, actor->polled_fd));
  close(fd);
  start(actor);
}

static void create(struct actor *actor) {
  actor->polled_fd = open_pair(actor);
  NEED(uv_poll_init(&loop, &actor->as.poll, actor->polled_fd));
  if (below(4))
    start(actor);
}

static const struct action actions[] = {
    {start, 8},        {stop, 2},        {use_own_end, 8}, {send_urgent_byte, 1},
    {replace_file, 2}, {peer_writes, 6}, {peer_reads, 2},  {peer_leaves, 3},
};
const struct kind poll_kind = {"poll", create, actions, COUNT_OF(actions)};
