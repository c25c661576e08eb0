/* Handles without an fd: timers, idle, prepare and check handles, and wake-ups. */
#include "uv_program.h"

static void on_timer(uv_timer_t *timer) {
  react(timer, "timer, due in %llu", (unsigned long long)uv_timer_get_due_in(timer));
}

static void start_timer(struct actor *actor) {
  uv_timer_t *timer = &actor->as.timer;
  uint64_t timeout = (uint64_t)CALL(ONE_OF(0, 0, 0, 1, 1, 2, 3, 10, 64, 70, 5000, 300000, -1));
  uint64_t repeat = (uint64_t)CALL(ONE_OF(0, 0, 0, 1, 2, 10));
  CALL(uv_timer_start(timer, on_timer, timeout, repeat));
}

static void stop_timer(struct actor *actor) {
  CALL(uv_timer_stop(&actor->as.timer));
}

static void repeat_timer(struct actor *actor) {
  if (below(2))
    uv_timer_set_repeat(&actor->as.timer, below(4));
  else
    CALL(uv_timer_again(&actor->as.timer));
  CALL(uv_timer_get_repeat(&actor->as.timer));
  CALL(uv_timer_get_due_in(&actor->as.timer));
}

static void create_timer(struct actor *actor) {
  CALL(uv_timer_init(&loop, &actor->as.timer));
  if (below(4))
    start_timer(actor);
}

static const struct action timer_actions[] = {
    {start_timer, 5, true}, {stop_timer, 1, true}, {repeat_timer, 2, true}};
const struct kind timer_kind = {"timer", create_timer, timer_actions, COUNT_OF(timer_actions)};

#define DEFINE_HOOK_KIND(name)                                                                     \
  static void on_##name(uv_##name##_t *hook) {                                                     \
    react(hook, #name);                                                                            \
  }                                                                                                \
  static void start_##name(struct actor *actor) {                                                  \
    CALL(uv_##name##_start(&actor->as.name, on_##name));                                           \
  }                                                                                                \
  static void stop_##name(struct actor *actor) {                                                   \
    CALL(uv_##name##_stop(&actor->as.name));                                                       \
  }                                                                                                \
  static void create_##name(struct actor *actor) {                                                 \
    CALL(uv_##name##_init(&loop, &actor->as.name));                                                \
  }                                                                                                \
  static const struct action name##_actions[] = {{start_##name, 1}, {stop_##name, 1, true}};       \
  const struct kind name##_kind = {#name, create_##name, name##_actions, COUNT_OF(name##_actions)}

DEFINE_HOOK_KIND(idle);
DEFINE_HOOK_KIND(prepare);
DEFINE_HOOK_KIND(check);

static void on_async(uv_async_t *async) {
  react(async, "async");
}

static void send_async(struct actor *actor) {
  CALL(uv_async_send(&actor->as.async));
}

static void create_async(struct actor *actor) {
  CALL(uv_async_init(&loop, &actor->as.async, on_async));
}

static const struct action async_actions[] = {{send_async, 1, true}};
const struct kind async_kind = {"async", create_async, async_actions, COUNT_OF(async_actions)};
