/* Making a ring, and binding it to a thread. */
#include "ring.h"

#include "registry.h"
#include "sandbox.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

enum { DEFAULT_ENTRIES = 256, COMPLETIONS_PER_ENTRY = 4, SQPOLL_IDLE_MS = 10 };

static int64_t setting(struct ring *ring, const char *name, int64_t fallback) {
  return ring->host->setting(ring->host, name, fallback);
}

static int refuse(struct ring *ring, int error, const char *call) {
  const char *hint = "";
  if (error == -EPERM || error == -EACCES || error == -ENOSYS)
    hint = " (a seccomp filter, kernel.io_uring_disabled, or a kernel built without it)";
  else if (error == -EINVAL)
    hint = " (deferred task work needs Linux 6.1)";
  else if (error == -ENOMEM)
    hint = " (rings count against RLIMIT_MEMLOCK)";
  char text[ERROR_TEXT_SIZE];
  snprintf(text, sizeof text, "%s: %s%s", call, strerror(-error), hint);
  ring->host->explain(ring->host, text);
  return error;
}

int ring_configure(struct ring *ring) {
  static const unsigned task_run_flags[] = {
      IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN | IORING_SETUP_TASKRUN_FLAG,
      IORING_SETUP_COOP_TASKRUN | IORING_SETUP_TASKRUN_FLAG,
      0,
  };
  ring->entries = (unsigned)setting(ring, "ring_size", DEFAULT_ENTRIES);
  ring->setup_flags = setting(ring, "sqpoll", 0) ? IORING_SETUP_SQPOLL
                                                 : task_run_flags[setting(ring, "task_run", 0)];
  ring->takes_edges = setting(ring, "multishot_poll", 1);
  ring->takes_sockets = setting(ring, "ring_sockets", 1);
  ring->takes_files = setting(ring, "ring_files", 1);
  const char *obstacle = sandbox_obstacle_at_any_risk(FEATURE_RING);
  if (!obstacle)
    return 0;
  ring->host->explain(ring->host, obstacle);
  return -EPERM;
}

static int tie_lifeline(struct ring *ring) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0)
    return refuse(ring, -errno, "pipe2");
  ring->lifeline_fd = ends[0];
  int error = io_uring_register_files(&ring->uring, &ends[1], 1);
  close(ends[1]);
  return error ? refuse(ring, error, "io_uring_register") : 0;
}

static void describe(struct ring *ring) {
  char text[ERROR_TEXT_SIZE];
  const char *mode = ring->setup_flags & IORING_SETUP_DEFER_TASKRUN  ? "deferred task work"
                     : ring->setup_flags & IORING_SETUP_COOP_TASKRUN ? "cooperative task work"
                     : ring->setup_flags & IORING_SETUP_SQPOLL       ? "SQPOLL"
                                                                     : "interrupting task work";
  snprintf(text, sizeof text, "a ring of %u entries with %s%s%s", ring->uring.sq.ring_entries, mode,
           ring->takes_edges ? ", multishot poll" : "", ring->enter_flags ? ", no iowait" : "");
  ring->host->explain(ring->host, text);
}

int ring_create(struct ring *ring) {
  struct io_uring_params params = {
      .flags = ring->setup_flags | IORING_SETUP_R_DISABLED | IORING_SETUP_SUBMIT_ALL |
               IORING_SETUP_CQSIZE | IORING_SETUP_CLAMP,
      .cq_entries = ring->entries * COMPLETIONS_PER_ENTRY,
      .sq_thread_idle = SQPOLL_IDLE_MS,
  };
  int error = io_uring_queue_init_params(ring->entries, &ring->uring, &params);
  if (error)
    return refuse(ring, error, "io_uring_setup");
  ring->exists = true;
  ring->owner = 0;
  ring->notifies = ring->polls_lifeline = false;
  bool no_iowait = (params.features & RING_FEAT_NO_IOWAIT) && setting(ring, "no_iowait", 1);
  ring->enter_flags = no_iowait ? RING_ENTER_NO_IOWAIT : 0;
  /* A child must not see the queues, let alone take from them. */
  error = io_uring_ring_dontfork(&ring->uring);
  error = error ? refuse(ring, error, "madvise") : tie_lifeline(ring);
  if (!error && ring->buffers && (error = buffers_register(ring)))
    refuse(ring, error, "providing buffers");
  if (error)
    ring_destroy(ring);
  else if (ring->host->counters->backend_rebuilds == 0)
    describe(ring);
  return error;
}

void ring_destroy(struct ring *ring) {
  if (ring->exists) {
    ring->exists = false;
    io_uring_queue_exit(&ring->uring);
  }
  if (ring->lifeline_fd >= 0)
    close(ring->lifeline_fd);
  ring->lifeline_fd = -1;
}

/* Unlike a pthread_t, this is never reused. */
static uint64_t this_thread(void) {
  static atomic_uint_fast64_t last;
  static _Thread_local uint64_t id;
  if (UNLIKELY(id == 0))
    id = atomic_fetch_add(&last, 1) + 1;
  return id;
}

static int rebuild(struct ring *ring) {
  ring_abandon(ring);
  ring->host->counters->backend_rebuilds++;
  return ring_create(ring);
}

static int enable(struct ring *ring) {
  int error =
      io_uring_register((unsigned)ring->uring.ring_fd, IORING_REGISTER_ENABLE_RINGS, NULL, 0);
  ring->owner = this_thread();
  return error;
}

bool ring_is_claimed(const struct ring *ring) {
  return !ring->error && ring->owner == this_thread();
}

void ring_yield_to_filters(gyre_backend *backend) {
  ((struct ring *)backend)->yields_to_filters = true;
}

int ring_check_sandbox(const struct ring *ring) {
  return ring->yields_to_filters && !sandbox_allows(FEATURE_RING, gyre_clock_ns()) ? -EPERM : 0;
}

/* Makes the ring usable on this thread. */
int ring_claim(struct ring *ring) {
  if (ring->error || ring->owner == this_thread())
    return ring->error;
  int error = ring_check_sandbox(ring);
  if (!error && ring->owner)
    error = rebuild(ring);
  return ring->error = error ? error : enable(ring);
}
