/* Making, describing and destroying a loop. */
#include "observe/observe.h"

#include <stdlib.h>
#include <string.h>

static void init_state(gyre_loop *loop) {
  memset(loop, 0, offsetof(gyre_loop, wheel));
  gyre_link *const lists[] = {
      &loop->pending,         &loop->idle,         &loop->prepare,      &loop->check,
      &loop->closing,         &loop->ready,        &loop->ready_last,   &loop->dispatching,
      &loop->asyncs,          &loop->files_queued, &loop->files_flying, &loop->async_round.link,
      &loop->asyncs_in_round,
  };
  for (size_t i = 0; i < COUNT_OF(lists); i++)
    gyre_list_init(lists[i]);
  wheel_init(&loop->wheel);
  loop->async_round.kind = SOURCE_ASYNC;
  loop->first_dirty = loop->last_dirty = -1;
  loop->side_fd = loop->embed_fd = loop->embed_signal_fd = loop->mailbox.fd = -1;
}

static int configure(gyre_loop *loop, const gyre_options *options) {
  int error = settings_parse(&loop->settings, secure_getenv("GYRE_OPTIONS"));
  if (error)
    return fail_with(error, "GYRE_OPTIONS: %s", gyre_last_error());
  if ((error = settings_parse(&loop->settings, options->settings)))
    return error;
  loop->pins_ports = gyre_loop_setting(loop, "pin_ports", 0);
  loop->tries_cache = gyre_loop_setting(loop, "cached_files", 1);
  loop->reads_ahead = gyre_loop_setting(loop, "multishot_recv", 0);
  loop->busy_poll_ns = (uint64_t)gyre_loop_setting(loop, "busy_poll_us", 0) * NS_PER_US;
  loop->clock_step_ns = options->clock_step_ns;
  gyre_update_time(loop);

  const char *name = options->backend ? options->backend : secure_getenv("GYRE_BACKEND");
  size_t size = name ? strlen(name) + 1 : 1;
  if (!(loop->wanted_backend = gyre_realloc(NULL, size)))
    return fail_with(-ENOMEM, "no memory for a loop");
  memcpy(loop->wanted_backend, name ? name : "", size);
  return 0;
}

static void free_loop(gyre_loop *loop) {
  observe_close(loop);
  slots_free(loop);
  gyre_free(loop->wanted_backend);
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

int gyre_loop_destroy(gyre_loop *loop) {
  if (!loop)
    return 0;
  /* A forked child awaits nothing from its parent's pool, and need not return to its run. */
  bool is_ours = backend_is_ours(loop);
  if (loop->unfinished > 0 || (loop->running && is_ours))
    return -EBUSY;
  /* A closed ring lets go of its files only later. */
  for (size_t fd = 0; fd < loop->slot_count; fd++)
    if (loop->slots[fd].armed && (int)fd != loop->mailbox.fd)
      slot_disarm(loop, (int)fd);
  detach_backend(loop);
  free_loop(loop);
  return 0;
}

const char *gyre_loop_backend(const gyre_loop *loop) {
  return loop->backend_name;
}

const char *gyre_loop_backend_reason(const gyre_loop *loop) {
  return loop->reason;
}

int64_t gyre_loop_setting(const gyre_loop *loop, const char *name, int64_t fallback) {
  return settings_get(&loop->settings, name, fallback);
}

int gyre_loop_block_signal(gyre_loop *loop, int signal_number) {
  if (sigaddset(&loop->blocked, signal_number) != 0)
    return -EINVAL;
  loop->blocks_signals = true;
  return 0;
}

void gyre_loop_counters(const gyre_loop *loop, gyre_counters *out, size_t size) {
  gyre_counters counters = loop->counters;
  counters.idle_ns = gyre_idle_ns(loop);
  observe_read_counters(loop, &counters);
  memset(out, 0, size);
  memcpy(out, &counters, size < sizeof counters ? size : sizeof counters);
}
