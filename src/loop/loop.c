/* Making, describing and destroying a loop. */
#include "state.h"

#include <stdlib.h>
#include <string.h>

static void init_state(gyre_loop *loop) {
  memset(loop, 0, offsetof(gyre_loop, time.wheel));
  gyre_link *const lists[] = {
      &loop->run.pending,
      &loop->run.idle,
      &loop->run.prepare,
      &loop->run.check,
      &loop->run.closing,
      &loop->ready,
      &loop->ready_last,
      &loop->dispatching,
      &loop->thread.asyncs,
      &loop->thread.mail_waiters,
      &loop->ops.files_queued,
      &loop->ops.files_in_flight,
      &loop->ops.typeless_reads,
      &loop->thread.async_round.link,
      &loop->thread.asyncs_in_round,
      &loop->sockets.unread,
      &loop->ops.jobs.carriers,
      &loop->ops.jobs.queued,
      &loop->ops.jobs.spare,
  };
  for (size_t i = 0; i < COUNT_OF(lists); i++)
    gyre_list_init(lists[i]);
  fd_ops_init(&loop->ops.without_fd, -1);
  loop->observe.describe_op = op_describe;
  wheel_init(&loop->time.wheel);
  loop->thread.async_round.kind = SOURCE_ASYNC;
  loop->fds.first_dirty = loop->fds.last_dirty = -1;
  loop->fds.side_fd = loop->thread.embedder_fd = loop->thread.mailbox.fd = -1;
  loop->embed.fd = loop->embed.timer_fd = -1;
  loop->run.thread = pthread_self();
}

static int configure(gyre_loop *loop, const gyre_options *options) {
  int error = settings_parse_environment(&loop->settings);
  if (error || (error = settings_parse(&loop->settings, options->settings)) ||
      (error = simulation_join(loop, options->settings)))
    return error;
  loop->fds.pins_ports = gyre_loop_setting(loop, "pin_ports", 0);
  loop->fs.tries_inline = gyre_loop_setting(loop, "cached_files", 1);
  loop->thread.hand_off.is_enabled = gyre_loop_setting(loop, "hand_off", 1);
  loop->sockets.for_operations = gyre_loop_setting(loop, "multishot_recv", 0);
  loop->run.busy_poll_ns = (uint64_t)gyre_loop_setting(loop, "busy_poll_us", 0) * NS_PER_US;
  loop->time.step_ns = options->clock_step_ns;
  gyre_update_time(loop);

  const char *name = options->backend ? options->backend : secure_getenv("GYRE_BACKEND");
  size_t size = name ? strlen(name) + 1 : 1;
  if (!(loop->backend.wanted = gyre_realloc(NULL, size)))
    return fail_with(-ENOMEM, "no memory for a loop");
  memcpy(loop->backend.wanted, name ? name : "", size);
  return 0;
}

static void free_loop(gyre_loop *loop) {
  observe_close(loop);
  simulation_leave(loop);
  file_jobs_free(loop);
  relays_free(loop);
  socket_buffers_free(loop);
  fds_free(loop);
  gyre_free(loop->ops.received);
  gyre_free(loop->ops.registered);
  gyre_free(loop->backend.wanted);
  gyre_free(loop);
}

/* Takes as much of the caller's struct as this release knows. The rest must be unused. */
static int read_options(gyre_options *known, const gyre_options *given) {
  if (given->size < sizeof given->size)
    return fail_with(-EINVAL, "gyre_options.size is not set");
  memcpy(known, given, given->size < sizeof *known ? given->size : sizeof *known);
  for (size_t i = sizeof *known; i < given->size; i++)
    if (((const char *)given)[i])
      return fail_with(-E2BIG, "gyre_options uses fields that Gyre %s lacks", gyre_version());
  return 0;
}

int gyre_loop_create(const gyre_options *options, gyre_loop **out) {
  if (!out)
    return fail_with(-EINVAL, "gyre_loop_create has nowhere to put the loop");
  gyre_options known = {0};
  int error = options ? read_options(&known, options) : 0;
  if (error)
    return error;
  gyre_loop *loop = gyre_realloc(NULL, sizeof *loop);
  if (!loop)
    return fail_with(-ENOMEM, "no memory for a loop");
  init_state(loop);
  if (!(error = configure(loop, &known)) && !(error = attach_backend(loop)) &&
      (error = observe_open(loop)))
    detach_backend(loop);
  if (error)
    free_loop(loop);
  else
    *out = loop;
  return error;
}

static void close_fds(gyre_loop *loop) {
  /* A closed ring lets go of its files only later. */
  for (size_t fd = 0; fd < loop->fds.count; fd++)
    if (loop->fds.entries[fd].armed && (int)fd != loop->thread.mailbox.fd)
      fd_disarm(loop, (int)fd);
  detach_backend(loop);
  relays_free(loop);
}

int gyre_loop_destroy(gyre_loop *loop) {
  if (!loop)
    return 0;
  /* A forked child awaits nothing from its parent's pool, and need not return to its run. */
  bool is_ours = has_own_backend(loop);
  if (loop->unfinished > 0 || (is_ours && is_inside_run(loop, __builtin_frame_address(0))))
    return -EBUSY;
  close_fds(loop);
  free_loop(loop);
  return 0;
}

int gyre_loop_destroy_after_run(gyre_loop *loop) {
  if (!loop || !is_inside_run(loop, __builtin_frame_address(0)))
    return gyre_loop_destroy(loop);
  has_own_backend(loop);
  if (loop->unfinished > 0)
    return -EBUSY;
  close_fds(loop);
  loop->run.destroys_loop = loop->run.stopping = true;
  return 0;
}

const char *gyre_loop_backend(const gyre_loop *loop) {
  return loop->backend.name;
}

const char *gyre_loop_backend_reason(const gyre_loop *loop) {
  return loop->backend.reason;
}

int64_t gyre_loop_setting(const gyre_loop *loop, const char *name, int64_t fallback) {
  int64_t value = settings_get(&loop->settings, name, fallback);
  return is_simulated(loop) ? simulated_setting(name, value) : value;
}

bool gyre_may_spawn_without_fork(const gyre_loop *loop) {
  return gyre_loop_setting(loop, "forkless_spawn", 1) &&
         sandbox_allows(FEATURE_FORKLESS_SPAWN, real_clock_ns());
}

int gyre_loop_block_signal(gyre_loop *loop, int signal_number) {
  if (sigaddset(&loop->run.blocked, signal_number) != 0)
    return -EINVAL;
  loop->run.blocks_signals = true;
  return 0;
}
