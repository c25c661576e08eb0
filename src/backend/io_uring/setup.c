/* Making a ring, and binding it to a thread. */
#include "ring.h"

#include "registry.h"
#include "sandbox.h"

#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

enum { COMPLETIONS_PER_ENTRY = 4, SQPOLL_IDLE_MS = 10 };
enum { MEMORY_RETRIES = 40, MEMORY_RETRY_MS = 5 };
enum { DECLINED_MAX = 1024 };

static int64_t setting(struct ring *ring, const char *name, int64_t fallback) {
  return ring->host->setting(ring->host, name, fallback);
}

/* Unlike a pthread_t, this is never reused. */
static uint64_t this_thread(void) {
  static atomic_uint_fast64_t last;
  static _Thread_local uint64_t id;
  if (UNLIKELY(id == 0))
    id = atomic_fetch_add(&last, 1) + 1;
  return id;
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

static void describe(struct ring *ring) {
  char text[ERROR_TEXT_SIZE];
  const char *mode = ring->setup_flags & IORING_SETUP_DEFER_TASKRUN  ? "deferred task work"
                     : ring->setup_flags & IORING_SETUP_COOP_TASKRUN ? "cooperative task work"
                     : ring->setup_flags & IORING_SETUP_SQPOLL       ? "SQPOLL"
                                                                     : "interrupting task work";
  unsigned entries = ring->exists ? ring->uring.sq.ring_entries : 1;
  while (ring->is_postponed && entries < ring->entries)
    entries *= 2; /* as the kernel will */
  snprintf(text, sizeof text, "a ring of %u entries with %s%s%s%s", entries, mode,
           ring->takes_edges ? ", multishot poll" : "", ring->enter_flags ? ", no iowait" : "",
           ring->is_postponed ? ", made on first use" : "");
  ring->host->explain(ring->host, text);
}

static int set_up(struct ring *ring, int lifeline_end) {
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
  ring->maker = this_thread();
  ring->owner = 0;
  closed_rings_enlist(ring->maker);
  ring->notifies = ring->polls_lifeline = ring->registered.has_table = false;
  ring->registered.pinned = 0;
  bool no_iowait = (params.features & RING_FEAT_NO_IOWAIT) && setting(ring, "no_iowait", 1);
  ring->enter_flags = no_iowait ? RING_ENTER_NO_IOWAIT : 0;
  /* A child must not see the queues, let alone take from them. */
  error = io_uring_ring_dontfork(&ring->uring);
  if (error)
    return refuse(ring, error, "madvise");
  if ((error = io_uring_register_files(&ring->uring, &lifeline_end, 1)))
    return refuse(ring, error, "io_uring_register");
  if (ring->buffers && (error = buffers_register(ring)))
    return refuse(ring, error, "providing buffers");
  return 0;
}

/* The pipe comes first, so that a lack of fds leaves no ring to close. */
static int create_once(struct ring *ring) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0)
    return refuse(ring, -errno, "pipe2");
  ring->lifeline_fd = ends[0];
  int error = set_up(ring, ends[1]);
  close(ends[1]);
  if (error)
    ring_destroy(ring);
  return error;
}

/* Only a ring that defers its task work is sure to do nothing once it is closed. The others
 * interrupt the program anyway. */
void ring_destroy(struct ring *ring) {
  if (ring->exists && (ring->setup_flags & IORING_SETUP_DEFER_TASKRUN))
    closed_rings_add(ring);
  else if (ring->exists)
    io_uring_queue_exit(&ring->uring);
  ring->exists = false;
  if (ring->lifeline_fd >= 0)
    close(ring->lifeline_fd);
  ring->lifeline_fd = -1;
}

/* A ring counts against RLIMIT_MEMLOCK until its teardown is over. */
static int create_after_teardown(struct ring *ring) {
  int error = create_once(ring);
  for (int tries = 0; error == -ENOMEM && tries < MEMORY_RETRIES; tries++) {
    poll(NULL, 0, MEMORY_RETRY_MS);
    error = create_once(ring);
  }
  return error;
}

/* Where closed rings have to go first, one more is made just to wait for them. */
static int create(struct ring *ring) {
  int error = create_once(ring);
  if (error == -ENOMEM && closed_rings_count() > 0) {
    closed_rings_release();
    error = create_after_teardown(ring);
  } else if (closed_rings_count() < CLOSED_MAX) {
    return error;
  }
  if (error)
    return error;
  ring_end_with_closed(ring);
  return create_after_teardown(ring);
}

int ring_begin(struct ring *ring) {
  /* This thread's closed rings show that it can have one. Only a loop can do without. */
  if (backend_opens_for_loop() && closed_rings_count() >= CLOSED_BEFORE_POSTPONING &&
      ring->entries <= DEFAULT_ENTRIES && (ring->setup_flags & IORING_SETUP_DEFER_TASKRUN)) {
    ring->is_postponed = true;
    describe(ring);
    return pipe2(ring->reserved_fds, O_CLOEXEC) == 0 ? 0 : refuse(ring, -errno, "pipe2");
  }
  int error = create(ring);
  if (!error)
    describe(ring);
  return error;
}

static int move_to_reserved(int fd, int *reserved) {
  close(*reserved);
  int moved = fcntl(fd, F_DUPFD_CLOEXEC, *reserved);
  *reserved = -1;
  if (moved < 0)
    return fd;
  close(fd);
  return moved;
}

/* A program may count on the number that its next open gives, so the ring takes no new one. */
static int create_postponed(struct ring *ring) {
  int error = create(ring);
  if (error)
    return error;
  ring->is_postponed = false;
  ring->uring.ring_fd = move_to_reserved(ring->uring.ring_fd, &ring->reserved_fds[0]);
  ring->uring.enter_ring_fd = ring->uring.ring_fd;
  ring->lifeline_fd = move_to_reserved(ring->lifeline_fd, &ring->reserved_fds[1]);
  return 0;
}

static int rebuild(struct ring *ring) {
  ring_abandon(ring);
  ring->host->counters->backend_rebuilds++;
  return create(ring);
}

static int enable(struct ring *ring) {
  int error =
      io_uring_register((unsigned)ring->uring.ring_fd, IORING_REGISTER_ENABLE_RINGS, NULL, 0);
  ring->owner = this_thread();
  closed_rings_enlist(ring->owner);
  return error;
}

/* The kernel is asked once, by the first ring that may. */
bool ring_has_opcode(const struct ring *ring, int opcode) {
  static atomic_int last_opcode;
  if (last_opcode == 0 && ring->exists && (!ring->owner || ring_is_claimed(ring)) &&
      ring_check_sandbox(ring) == 0) {
    struct io_uring_probe probe = {0};
    if (io_uring_register((unsigned)ring->uring.ring_fd, IORING_REGISTER_PROBE, &probe, 0) == 0)
      last_opcode = probe.last_op;
  }
  return opcode <= last_opcode;
}

bool ring_is_claimed(const struct ring *ring) {
  return !ring->error && ring->owner == this_thread();
}

void ring_yield_to_filters(gyre_backend *backend) {
  ((struct ring *)backend)->may_fall_back = true;
}

void ring_note_own_fds(gyre_backend *backend, int side_fd, int wake_fd) {
  ((struct ring *)backend)->side_fd = side_fd;
  ((struct ring *)backend)->wake_fd = wake_fd;
}

int ring_check_sandbox(const struct ring *ring) {
  return ring->may_fall_back && !sandbox_allows(FEATURE_RING, real_clock_ns()) ? -EPERM : 0;
}

/* Makes the ring usable on this thread. */
int ring_claim(struct ring *ring) {
  if (ring->error || ring->owner == this_thread())
    return ring->error;
  int error = ring_check_sandbox(ring);
  if (!error && ring->is_postponed) {
    error = create_postponed(ring);
    if ((error == -EMFILE || error == -ENFILE) && !ring->may_fall_back)
      return error; /* that passes, so this work is declined and the next tries again */
  }
  if (!error && ring->owner)
    error = rebuild(ring);
  return ring->error = error ? error : enable(ring);
}

/* Where epoll would do, a thread that goes through many loops gives a ring only to a busy one. */
bool ring_takes_work(struct ring *ring) {
  if (UNLIKELY(ring->is_postponed) && ring->may_fall_back && ring->declined < DECLINED_MAX) {
    ring->declined++;
    return false;
  }
  return ring_claim(ring) == 0;
}
