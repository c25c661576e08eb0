/* Signal handles, and spawns that fail. A child that ran would end at a moment of its own. */
#include "uv_program.h"

/* These two do nothing by default. */
static int harmless_signal(void) {
  return (int)PICK(SIGWINCH, SIGURG);
}

static void on_signal(uv_signal_t *signal, int number) {
  react(signal, "signal %d", number);
}

/* libuv leaves a handle one-shot for good, and lets a signal that such a handle caught under
 * another number stop it. So those keep to one way and one number. */
static void start_signal(struct actor *actor) {
  int number = below(8) ? harmless_signal() : (int)PICK(0, -1, SIGKILL, 32, 65, 1000);
  if ((actor - actors) % 3 == 0)
    CALL(uv_signal_start_oneshot(&actor->as.signal, on_signal,
                                 number == SIGURG ? SIGWINCH : number));
  else
    CALL(uv_signal_start(&actor->as.signal, on_signal, number));
}

static void stop_signal(struct actor *actor) {
  CALL(uv_signal_stop(&actor->as.signal));
}

static void raise_signal(struct actor *actor) {
  (void)actor;
  CALL(raise(harmless_signal()));
}

static void create_signal(struct actor *actor) {
  CALL(uv_signal_init(&loop, &actor->as.signal));
  if (below(4))
    start_signal(actor);
}

static const struct action signal_actions[] = {
    {start_signal, 3}, {stop_signal, 1}, {raise_signal, 4, true}};
const struct kind signal_kind = {"signal", create_signal, signal_actions, COUNT_OF(signal_actions)};

static void count_handle(uv_handle_t *handle, void *count) {
  (void)handle;
  ++*(int *)count;
}

static int count_handles(void) {
  int count = 0;
  uv_walk(&loop, count_handle, &count);
  return count;
}

static uv_stdio_container_t odd_stdio(void) {
  struct actor *other = &actors[below(ACTORS_MAX)];
  bool usable = (other->kind == &odd_pipe_kind || other->kind == &odd_tcp_kind) &&
                !uv_is_closing(&other->as.handle);
  uv_stdio_flags flags = (uv_stdio_flags)PICK(UV_IGNORE, UV_INHERIT_FD, UV_INHERIT_STREAM,
                                              UV_CREATE_PIPE | UV_READABLE_PIPE);
  if (flags == UV_INHERIT_FD || !usable)
    return (uv_stdio_container_t){UV_INHERIT_FD, .data.fd = (int)PICK(-1, -1, -2, UNUSED_FD, 2)};
  trace("    with %td", other - actors);
  other->has_connected = true;
  return (uv_stdio_container_t){flags, .data.stream = &other->as.stream};
}

static void create_process(struct actor *actor) {
  uv_stdio_container_t stdio[10];
  char *arguments[] = {(char[]){"./missing"}, NULL};
  uv_process_options_t options = {.file = arguments[0], .args = arguments, .stdio = stdio};
  options.stdio_count = (int)PICK(1, 2, 3, 4, COUNT_OF(stdio));
  for (int i = 0; i < options.stdio_count; i++)
    stdio[i] = odd_stdio();
  if (below(8)) /* a fork takes as long as a whole program */
    stdio[options.stdio_count - 1] = (uv_stdio_container_t){UV_INHERIT_FD, .data.fd = -1};
  actor->as.process.pid = 0; /* libuv sets it only on success */
  int before = count_handles();
  CALL(uv_spawn(&loop, &actor->as.process, &options));
  if (CALL(count_handles() - before) == 0)
    actor->kind = NULL;
}

static void ask_pid(struct actor *actor) {
  CALL(uv_process_get_pid(&actor->as.process));
}

static const struct action process_actions[] = {{ask_pid, 1, true}};
const struct kind process_kind = {"process", create_process, process_actions,
                                  COUNT_OF(process_actions)};
