/*
 * The loop's struct: the queues that every layer shares, and then each folder's own part.
 *
 * The folders are layers, in the order of the includes below. Each calls only those before it, and
 * reaches later ones through a callback. tests/layers checks that.
 */
#ifndef GYRE_STATE_H
#define GYRE_STATE_H

// clang-format off
#include "base/base.h"
#include "time/time.h"
#include "backend/registry.h"
#include "observe/observe.h"
#include "thread/thread.h"
#include "fd/fd.h"
#include "fs/fs.h"
#include "op/op.h"
#include "loop/loop.h"
// clang-format on

enum source_kind {
  SOURCE_TIMER = 1,
  SOURCE_HOOK,
  SOURCE_ASYNC,
  SOURCE_JOB,
  SOURCE_WATCHER,
  SOURCE_OP
};
enum { SOURCE_ACTIVE = 1, SOURCE_UNREF = 2 };

struct gyre_loop {
  size_t references;
  size_t unfinished;     /* operations and jobs that await their callback */
  gyre_link ready;       /* sources to call back in the next poll phase */
  gyre_link ready_last;  /* the same, for GYRE_LAST watchers */
  gyre_link dispatching; /* those of this poll phase */
  gyre_counters counters;

  struct fork_state fork;
  struct observe_state observe;
  struct fd_table fds;
  struct socket_state sockets;
  struct op_state ops;
  struct embed_state embed;
  struct run_state run;
  struct backend_state backend;
  struct thread_state thread;
  struct fs_state fs;
  struct settings settings;
  struct time_state time; /* last, because most of its wheel needs no initialising */
};

static inline gyre_loop *loop_of_host(gyre_host *host) {
  return GYRE_CONTAINER_OF(host, gyre_loop, backend.host);
}

static inline bool fd_has_flags(const gyre_loop *loop, int fd, unsigned flags) {
  return (size_t)fd < loop->fds.count && (loop->fds.entries[fd].flags & flags);
}

/* NULL for an fd that no operation has used, and for AT_FDCWD. */
static inline struct fd_ops *fd_ops_at(const gyre_loop *loop, int fd) {
  return (size_t)fd < loop->fds.count ? (struct fd_ops *)loop->fds.entries[fd].client : NULL;
}

/* Whether the source is an operation or a job that is about to get its last callback. */
static inline bool ends_with_callback(const gyre_source *source) {
  return source->kind == SOURCE_JOB ||
         (source->kind == SOURCE_OP && (((const gyre_op *)source)->progress & OP_FINISHED));
}

static inline bool has_requests_in_flight(const gyre_loop *loop) {
  return loop->ops.in_flight + loop->ops.pins + loop->sockets.receiving > 0;
}

static inline bool has_ready(const gyre_loop *loop) {
  return !gyre_list_empty(&loop->ready) || !gyre_list_empty(&loop->ready_last) ||
         !gyre_list_empty(&loop->dispatching);
}

/* A loop that a callback has destroyed forgets its sources, which may have been freed since. */
static inline gyre_link *next_to_call(const gyre_loop *loop, gyre_link *sources) {
  return UNLIKELY(loop->run.destroys_loop) ? NULL : gyre_list_pop(sources);
}

static inline bool source_active(const gyre_source *source) {
  return (source->flags & SOURCE_ACTIVE) != 0;
}

/* An embedder is not told of the timers of a loop that is not alive, since no run would fire them.
 */
static inline void add_reference(gyre_loop *loop) {
  if (loop->references++ == 0 && UNLIKELY(loop->time.on_change != NULL))
    loop->time.on_change(loop, true);
}

static inline void source_activate(gyre_loop *loop, gyre_source *source, enum source_kind kind) {
  source->kind = (uint8_t)kind;
  if (source->flags == 0)
    add_reference(loop);
  source->flags |= SOURCE_ACTIVE;
}

static inline void source_deactivate(gyre_loop *loop, gyre_source *source) {
  loop->references -= source->flags == SOURCE_ACTIVE;
  source->flags &= SOURCE_UNREF;
}

/* The macro gives the baseline against which scripts/hook-cost measures. */
static inline bool is_observed(const gyre_loop *loop) {
#ifdef GYRE_WITHOUT_HOOKS
  return (void)loop, false;
#else
  return UNLIKELY(loop->observe.observer != NULL);
#endif
}

static inline bool is_simulated(const gyre_loop *loop) {
  return UNLIKELY(loop->time.is_virtual);
}

/* The loop's time as it is now, without its steps. */
static inline uint64_t loop_clock_ns(gyre_loop *loop, uint64_t real_ns) {
  if (is_simulated(loop) && is_simulated_thread())
    loop->time.offset_ns = read_virtual_clock(real_ns) - real_ns;
  return real_ns + loop->time.offset_ns;
}

/* Where a time of the loop's lies on the real clock. 0, which means "at once", stays 0. */
static inline uint64_t real_time_of(const gyre_loop *loop, uint64_t time_ns) {
  uint64_t real_ns = time_ns - loop->time.offset_ns;
  return UNLIKELY(loop->time.offset_ns != 0) && (time_ns == 0 || (int64_t)real_ns < 0) ? 0
                                                                                       : real_ns;
}

/* When the loop's time, which goes in steps, reaches a deadline. */
static inline uint64_t round_up_to_step(const gyre_loop *loop, uint64_t deadline_ns) {
  uint64_t step_ns = loop->time.step_ns ? loop->time.step_ns : 1;
  uint64_t later_ns = add_saturating(deadline_ns, step_ns - 1);
  return later_ns - later_ns % step_ns;
}

/* Whether requests may go to the backend. Virtual time could not say when they complete. */
static inline bool offers_requests(const gyre_loop *loop) {
  return !loop->fds.side_only && !is_simulated(loop);
}

/* Updates the loop's time, and returns the real clock's reading. */
static inline uint64_t update_time(gyre_loop *loop) {
  uint64_t real_ns = real_clock_ns();
  uint64_t clock_ns = loop_clock_ns(loop, real_ns);
  uint64_t elapsed_ns = clock_ns - loop->time.now_ns;
  if (loop->time.step_ns == 0)
    loop->time.now_ns = clock_ns;
  else if (elapsed_ns >= loop->time.step_ns)
    loop->time.now_ns = clock_ns - elapsed_ns % loop->time.step_ns;
  return real_ns;
}

static inline void count_socket_call(gyre_loop *loop, enum socket_call call) {
  live_count_socket_call(&loop->observe.live, call);
}

/* Hands to the kernel what callbacks have put off, so that it could go together. */
static inline void flush_output(gyre_loop *loop) {
  if (loop->sockets.held_count > 0)
    write_behind_flush(loop);
  if (!gyre_list_empty(&loop->ops.jobs.queued))
    file_jobs_start(loop);
}

/* False in a forked child, whose inherited backend this drops. */
static inline bool has_own_backend(gyre_loop *loop) {
  if (!is_this_process(loop->fork.epoch) && loop->fork.child_epoch != fork_epoch())
    loop->fork.leave_parent(loop);
  return loop->backend.main != NULL;
}

static inline bool embedder_waits(gyre_loop *loop) {
  return UNLIKELY(loop->thread.embedder_waits) && has_own_backend(loop);
}

/* For a call that leaves work for the next run. */
static inline void wake_embedder(gyre_loop *loop) {
  if (embedder_waits(loop))
    embedder_signal(loop);
}

#endif
