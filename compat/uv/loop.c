/* uv_loop_t: a shell around a core loop whose clock counts whole milliseconds. */
#include "handle.h"
#include "process_child.h"
#include "signals.h"

#include <gyre/uv.h>

#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

enum { ACCEPTS_PER_TURN = 64 };

static uv_loop_t default_loop_memory;
static uv_loop_t *default_loop;

/* A program that was written for libuv knows nothing of Gyre's variables, and cannot say that one
 * of them is the cause. Node.js just aborts. A lack of memory or fds is as on libuv. */
static void explain_once(int error) {
  static atomic_flag has_explained = ATOMIC_FLAG_INIT;
  if (error != UV_ENOMEM && error != UV_EMFILE && error != UV_ENFILE &&
      (secure_getenv("GYRE_OPTIONS") || secure_getenv("GYRE_BACKEND")) &&
      !atomic_flag_test_and_set(&has_explained))
    fprintf(stderr, "gyre: cannot make a loop: %s\n", gyre_last_error());
}

int uv_loop_init(uv_loop_t *outside) {
  struct loop *loop = loop_of(outside);
  void *data = loop->data;
  memset(outside, 0, sizeof *outside);
  loop->data = data;
  loop->spare_fd = -1;
  gyre_list_init(&loop->handles);
  gyre_list_init(&loop->file_changes);
  int error = signals_open(&loop->signals);
  if (error)
    return error;
  gyre_name_job_kinds(job_kind_names, JOB_KINDS);
  const gyre_options options = {.size = sizeof options, .clock_step_ns = NS_PER_MS};
  if ((error = gyre_loop_create(&options, &loop->core))) {
    explain_once(error);
    signals_close(outside);
    return error;
  }
  bool is_fast = gyre_loop_setting(loop->core, "fast", 0);
  loop->socket_modes =
      (gyre_loop_setting(loop->core, "multishot_recv", is_fast) && is_fast ? GYRE_READ_AHEAD : 0) |
      (gyre_loop_setting(loop->core, "coalesce_writes", is_fast) ? GYRE_WRITE_BEHIND : 0);
  loop->pins_connections = gyre_loop_setting(loop->core, "ring_polls", 0);
  loop->batches_datagrams = is_fast;
  loop->accepts_per_turn =
      (uint16_t)gyre_loop_setting(loop->core, "accepts_per_turn", ACCEPTS_PER_TURN);
  loop->traced = gyre_loop_traced(loop->core);
  gyre_loop_set_describer(loop->core, describe_for_libuv);
  return 0;
}

int uv_loop_close(uv_loop_t *outside) {
  struct loop *loop = loop_of(outside);
  if (loop->active_requests > 0 || !gyre_list_empty(&loop->handles))
    return UV_EBUSY;
  if (!loop->core)
    return 0;
  loop->closed_now_ms = uv_now(outside);
  signals_close(outside);
  fs_events_close(loop);
  int error = gyre_loop_destroy_after_run(loop->core); /* a callback may close its own loop */
  if (error)
    return error;
  loop->core = NULL;
  mem_free(loop->fd_uses);
  if (loop->spare_fd >= 0)
    close(loop->spare_fd);
  if (outside == default_loop)
    default_loop = NULL;
  return 0;
}

int uv_loop_fork(uv_loop_t *loop) {
  note_program_needs_fork();
  int error = gyre_loop_fork(core_of(loop));
  if (error || (error = signals_after_fork(loop)))
    return error;
  return fs_events_fork(loop_of(loop));
}

uv_loop_t *uv_default_loop(void) {
  if (!default_loop && uv_loop_init(&default_loop_memory) == 0)
    default_loop = &default_loop_memory;
  return default_loop;
}

uv_loop_t *uv_loop_new(void) {
  uv_loop_t *loop = mem_calloc(1, sizeof *loop);
  if (loop && uv_loop_init(loop) != 0) {
    mem_free(loop);
    return NULL;
  }
  return loop;
}

void uv_loop_delete(uv_loop_t *loop) {
  if (uv_loop_close(loop) == 0 && loop != &default_loop_memory)
    mem_free(loop);
}

int uv_loop_configure(uv_loop_t *loop, uv_loop_option option, ...) {
  if (option == UV_METRICS_IDLE_TIME) {
    gyre_measure_idle(core_of(loop));
    return 0;
  }
  /* Accepted and not acted on: SQPOLL would run requests with credentials that were dropped. */
  if (option == UV_LOOP_USE_IO_URING_SQPOLL)
    return 0;
  if (option != UV_LOOP_BLOCK_SIGNAL)
    return UV_ENOSYS;
  va_list arguments;
  va_start(arguments, option);
  int signal_number = va_arg(arguments, int);
  va_end(arguments);
  return signal_number == SIGPROF ? gyre_loop_block_signal(core_of(loop), SIGPROF) : UV_EINVAL;
}

int uv_run(uv_loop_t *outside, uv_run_mode mode) {
  struct loop *loop = loop_of(outside);
  gyre_loop *core = loop->core;
  if (!core)
    return 0;
  bool nested = loop->running;
  loop->running = true;
  if (loop->stop_flag) /* between runs only the flag counts, as a program may clear it */
    gyre_stop(core);
  follow_active_handles(loop);
  int alive = gyre_run(core, (gyre_run_mode)mode);
  if (alive < 0) { /* any value that this returned would mean "run me again" or "all done" */
    fprintf(stderr, "gyre: %s\n", gyre_last_error());
    abort();
  }
  if (loop->core == core)
    loop->running = nested;
  if (loop->stop_flag)
    loop->stop_flag = 0;
  return alive;
}

void uv_stop(uv_loop_t *loop) {
  loop_of(loop)->stop_flag = 1;
  if (core_of(loop) && loop_of(loop)->running)
    gyre_stop(core_of(loop));
}

int uv_loop_alive(const uv_loop_t *loop) {
  if (!core_of(loop))
    return 0;
  follow_active_handles(loop_of(loop));
  return gyre_alive(core_of(loop));
}

uint64_t uv_now(const uv_loop_t *loop) {
  return core_of(loop) ? gyre_now_ns(core_of(loop)) / NS_PER_MS : loop_of(loop)->closed_now_ms;
}

void uv_update_time(uv_loop_t *loop) {
  if (core_of(loop))
    gyre_update_time(core_of(loop));
  else
    loop_of(loop)->closed_now_ms = uv_hrtime() / NS_PER_MS;
}

int uv_backend_fd(const uv_loop_t *loop) {
  int fd = core_of(loop) ? gyre_loop_fd(core_of(loop)) : -1;
  return fd < 0 ? -1 : fd;
}

/* A waiting thread may call it, so it is left to the next run to follow active_handles. */
int uv_backend_timeout(const uv_loop_t *outside) {
  const struct loop *loop = loop_of(outside);
  if (!loop->core || loop->stop_flag || loop->held_by_handles != (loop->active_handles > 0))
    return 0;
  int64_t timeout_ns = gyre_timeout_ns(loop->core);
  return timeout_ns < 0 ? -1 : (int)(timeout_ns / NS_PER_MS);
}

int uv_metrics_info(uv_loop_t *loop, uv_metrics_t *metrics) {
  gyre_counters counters;
  gyre_loop_counters(core_of(loop), &counters, sizeof counters);
  /* libuv counts each job, and the wake-ups only if they came without one. */
  *metrics = (uv_metrics_t){counters.turns, counters.events - counters.shared_events,
                            counters.events_waiting - counters.shared_events_waiting};
  return 0;
}

uint64_t uv_metrics_idle_time(uv_loop_t *loop) {
  return gyre_idle_ns(core_of(loop));
}

const char *gyre_uv_backend(const struct uv_loop_s *loop) {
  return gyre_loop_backend(core_of(loop));
}

const char *gyre_uv_last_error(void) {
  return gyre_last_error();
}
