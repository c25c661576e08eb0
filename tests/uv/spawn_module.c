/* Libraries for builtin_spawn.c to load. Each macro makes another. */
#include <uv.h>

#include <unistd.h>

#if defined(CALLS)
int after_fork(uv_loop_t *loop);
int after_fork(uv_loop_t *loop) {
  return uv_loop_fork(loop);
}
#elif defined(POINTS)
int (*after_fork)(uv_loop_t *loop) = uv_loop_fork;
#elif defined(DEFINES)
int uv_loop_fork(uv_loop_t *loop) {
  return loop ? 0 : UV_EINVAL;
}
int (*after_fork)(uv_loop_t *loop) = uv_loop_fork;
#elif defined(STANDS_IN)
int execvp(const char *file, char *const args[]) {
  (void)file, (void)args;
  _exit(9);
}
#endif
