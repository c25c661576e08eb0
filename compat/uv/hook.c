/* Idle, prepare and check handles, which differ only in their phase. */
#include "handle.h"

void hook_close(struct handle *handle) {
  if (handle_is_active(handle)) {
    gyre_hook_stop(core_of(handle->loop), &handle->hook);
    handle_stop(handle);
  }
}

#define DEFINE_HOOK(name, NAME)                                                                    \
  static void run_##name(gyre_loop *core, gyre_hook *source) {                                     \
    (void)core;                                                                                    \
    struct phase_hook *hook = GYRE_CONTAINER_OF(source, struct phase_hook, handle.hook);           \
    hook->name((uv_##name##_t *)hook);                                                             \
  }                                                                                                \
  SERVES_HANDLE(run_##name, struct phase_hook, handle.hook);                                       \
                                                                                                   \
  int uv_##name##_init(uv_loop_t *loop, uv_##name##_t *name) {                                     \
    handle_init(loop, (struct handle *)(name), UV_##NAME, sizeof(struct phase_hook));              \
    return 0;                                                                                      \
  }                                                                                                \
                                                                                                   \
  int uv_##name##_start(uv_##name##_t *name, uv_##name##_cb cb) {                                  \
    struct phase_hook *hook = (struct phase_hook *)(name);                                         \
    if (handle_is_active(&hook->handle))                                                           \
      return 0;                                                                                    \
    if (!cb || handle_is_closing(&hook->handle))                                                   \
      return UV_EINVAL;                                                                            \
    hook->name = cb;                                                                               \
    handle_start(&hook->handle);                                                                   \
    return gyre_hook_start(core_of((name)->loop), &hook->handle.hook, GYRE_PHASE_##NAME,           \
                           run_##name);                                                            \
  }                                                                                                \
                                                                                                   \
  int uv_##name##_stop(uv_##name##_t *name) {                                                      \
    hook_close((struct handle *)(name));                                                           \
    return 0;                                                                                      \
  }

DEFINE_HOOK(idle, IDLE)
DEFINE_HOOK(prepare, PREPARE)
DEFINE_HOOK(check, CHECK)
