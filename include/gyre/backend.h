/*
 * The interface between the loop and a backend. examples/poll_backend/poll.c is a complete
 * backend, and `gyre check --backend ./mine.so` tests one against the rules below.
 *
 * A backend does two kinds of work:
 *   - a watch reports the readiness of an fd, as a registration in epoll does;
 *   - a request performs I/O and reports its result, as an SQE and its CQE do.
 * It reports both through gyre_host, and never calls user code. The loop runs the callbacks later.
 *
 * Only `open`, `close`, `watch` and `wait` are required, because a backend may decline any watch
 * or request. The loop then emulates it:
 *   - for a socket request, it makes the nonblocking syscall, and on EAGAIN waits through `watch`;
 *   - for a file request, it uses its thread pool;
 *   - for a watch, it adds the fd to an epoll instance of its own, and asks the backend to watch
 *     that instance's fd. If that is declined too, the loop offers it again before each wait, and
 *     meanwhile checks the instance once a millisecond.
 * Decline every kind of request that you do not know.
 *
 * The program must not be able to tell one backend from another:
 *   - A request has the effect and the result that its syscall would have had when it was
 *     submitted, except that a transfer on a stream socket may be short.
 *   - Take no bytes or connections from a socket unless a request asks for them.
 *   - Calls never overlap, but may come from different threads, and watches and requests outlive
 *     the thread that started them.
 *   - Never interrupt the program's own syscalls, as a signal or io_uring's task work can.
 *
 * An entry point that returns an int gives 0 or a negative errno value, unless its comment says
 * otherwise. New fields are only ever appended to the structs, and `version` tells the loop which
 * fields a backend was compiled with.
 */
#ifndef GYRE_BACKEND_H
#define GYRE_BACKEND_H

#include <gyre.h>

#include <errno.h>
#include <signal.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GYRE_BACKEND_VERSION 4

/* The result that declines a watch or a request: nothing was done, and the loop takes over. */
#define GYRE_DECLINED (-EOPNOTSUPP)

/* Bits of gyre_request.file_facts: what the loop knew about the file just before `submit`. */
enum {
  GYRE_FILE_REGULAR = 1,    /* a regular file on a local file system, opened without O_NONBLOCK */
  GYRE_FILE_DIRECT = 2,     /* opened with O_DIRECT */
  GYRE_FILE_APPEND = 4,     /* opened with O_APPEND */
  GYRE_FILE_MAPPED = 8,     /* submitting this read blocks neither on reading the file's block map
                               (its extents) nor on the journal */
  GYRE_FILE_IN_BOUNDS = 16, /* this read does not go past the end of the file */
};

/* Bits of gyre_completion.flags, like IORING_CQE_F_MORE and IORING_CQE_F_BUFFER. */
enum {
  GYRE_COMPLETION_MORE = 1,   /* the request stays in flight, and more completions will follow */
  GYRE_COMPLETION_BUFFER = 2, /* the data is in buffer `buffer_id`, which returns to the loop */
};

/* One completion of a multishot request. Here, unlike in `complete`, GYRE_DECLINED is the only
 * result which means that nothing was done. */
typedef struct gyre_completion {
  ssize_t result;
  uint32_t flags;
  uint32_t buffer_id;
} gyre_completion;

/* One send of `send_batch`. The loop presets `result` to GYRE_DECLINED. */
typedef struct gyre_batched_send {
  int fd;
  const void *bytes;
  size_t length;
  ssize_t result;
} gyre_batched_send;

/* The most buffers that the loop gives to `provide_buffer`, and to `register_buffer`. */
enum { GYRE_PROVIDED_BUFFERS_MAX = 16384, GYRE_REGISTERED_BUFFERS_MAX = 64 };

/* The loop, as a backend sees it. Any entry point of the backend may call these functions. */
typedef struct gyre_host gyre_host;
struct gyre_host {
  /* Reports the events that are ready on a watched fd, as poll(2) does in `revents`. `events` may
   * instead be a negative errno value or GYRE_DECLINED. Either ends the watch. */
  void (*ready)(gyre_host *host, int fd, int events);
  /*
   * Reports the result of a request: what its syscall would return, or a negative errno value.
   * Call it exactly once for each request that `submit` accepted.
   *
   * These results mean that nothing was done, so the loop emulates the request: GYRE_DECLINED,
   * -EAGAIN, -EINTR, -ECANCELED if the loop did not call `cancel`, and -ENOMEM except for an fsync.
   */
  void (*complete)(gyre_host *host, gyre_request *request, ssize_t result);
  /* Returns a setting from $GYRE_OPTIONS, or `fallback` if it is not set. The names of a backend's
   * own settings contain a dot: "mine.depth". */
  int64_t (*setting)(gyre_host *host, const char *name, int64_t fallback);
  /* Gives the user a message from `open`: why it fails, or what it detected. */
  void (*explain)(gyre_host *host, const char *text);
  /* The loop's statistics. A backend adds to backend_calls, backend_rebuilds and submissions. */
  gyre_counters *counters;

  /* Since version 2. Replaces `complete` for multishot requests. Do not use it for other requests:
   * if a backend of version 1 wraps yours, the host that it passes may lack this field. */
  void (*complete_with)(gyre_host *host, gyre_request *request, const gyre_completion *completion);

  /*
   * Since version 4, for GYRE_REQUEST_SEND_ZERO_COPY. That request completes like any send, and may
   * be short. If the kernel still uses its buffer by then, call `pin_bytes` just before `complete`.
   * When the kernel is done with the buffer (IORING_CQE_F_NOTIF), pass the returned pointer to
   * `unpin_bytes`. Do so in `close` at the latest, unless `forked` is true there. `release_fd` does
   * not wait for pinned buffers.
   */
  void *(*pin_bytes)(gyre_host *host, gyre_request *request);
  void (*unpin_bytes)(gyre_host *host, void *pin);
};

/* For `arrange`: one callback that the poll phase is about to run. */
typedef struct gyre_event {
  void *token;    /* identifies the callback to the loop */
  int fd;         /* events with the same value must stay in order, unless it is -1. If the thread
                     pool has only one thread, all its jobs have -2 */
  bool may_delay; /* whether it may be put off to the next iteration. False for readiness, which
                     could be stale by then, and in a run that never blocks */
} gyre_event;

/* Make this the first field of your backend's state. */
typedef struct gyre_backend {
  const struct gyre_backend_type *type;
} gyre_backend;

typedef struct gyre_backend_type {
  unsigned version; /* set it to GYRE_BACKEND_VERSION */
  const char *name;

  /* Allocates the backend's state, and stores its address in `out`. The loop fills in `type`. */
  int (*open)(gyre_host *host, gyre_backend **out);
  /*
   * Frees the state and closes the backend's own fds. First it completes every request that is
   * still in flight, with GYRE_DECLINED if need be.
   *
   * `forked` is true in the child of a fork, where the kernel objects still belong to the parent.
   * Then close them without using them, and complete nothing.
   */
  void (*close)(gyre_backend *backend, bool forked);
  /*
   * Adds, changes or removes the watch of an fd, like epoll_ctl. `events` replaces `before`, the
   * fd's previous events. `before` is 0 for a new watch, and `events` is 0 to remove one. Both hold
   * poll(2) events, in the bits of GYRE_EVENTS, and the mode flags named here.
   *
   *   - A watch is level-triggered: every `wait` reports the fd for as long as it is ready.
   *   - With GYRE_EDGE it is edge-triggered instead, as with EPOLLET.
   *   - Each call checks readiness anew, so an fd that is already ready gets reported.
   *   - An event must still be true when it is reported, unless the watch has GYRE_HINT. With that
   *     flag, stale or spurious events are allowed. The loop sets it only where no callback of the
   *     program would see them.
   *   - With GYRE_UNPINNED, hold no reference to the open file outside `wait`. A poll request that
   *     is pending in the kernel is such a reference, and a registration in epoll is not.
   *   - Once a watch is removed, stop polling its fd, and hold no reference to its file at all.
   *   - Returning an error or GYRE_DECLINED leaves the previous watch as it was.
   */
  int (*watch)(gyre_backend *backend, int fd, uint32_t before, uint32_t events);
  /*
   * Reports every ready fd through `host->ready`, and every finished request through
   * `host->complete`. If there is nothing to report, it blocks until there is, for at most
   * `timeout_ns` nanoseconds. A timeout of -1 means no limit. Unless `mask` is NULL, it is the
   * signal mask while blocked, as in ppoll(2). The time must not count as iowait.
   *
   * It may return 0 before the timeout with nothing to report, and does so on EINTR.
   */
  int (*wait)(gyre_backend *backend, int64_t timeout_ns, const sigset_t *mask);

  /* Requests. These three are optional: define all of them or none. */

  /* Returns 0 to accept a request, or GYRE_DECLINED. It must not block. The loop calls `wait` or
   * `flush` before any user code runs, so the request may be queued until then. A socket has at
   * most one reading and one writing request in flight. gyre_request_kind in <gyre.h> lists each
   * kind's arguments. */
  int (*submit)(gyre_backend *backend, gyre_request *request);
  /* Makes a request complete soon: with -ECANCELED if its I/O has not happened yet, and otherwise
   * with its real result. */
  void (*cancel)(gyre_backend *backend, gyre_request *request);
  /* Returns only when all requests on the fd have completed, because the fd may be closed next. The
   * loop has already called `cancel` for each. */
  void (*release_fd)(gyre_backend *backend, int fd);

  /* Embedding, where another event loop polls this one. Both are optional. */

  /* Returns an fd that is readable whenever `wait` would report something. */
  int (*pollable_fd)(gyre_backend *backend);
  /* Submits any queued work to the kernel. It is called before an embedded loop's run returns. */
  int (*flush)(gyre_backend *backend);

  /* Varying the schedule, as the shuffle backend does to find bugs. Both are optional. */

  /* Reorders the callbacks of one poll phase in place, and returns how many of them run now. The
   * rest are offered again in the next iteration. If it returns 0 and the loop would otherwise have
   * blocked for an event, the first one runs anyway. */
  size_t (*arrange)(gyre_backend *backend, gyre_event *events, size_t count);
  /*
   * Shortens a transfer on a stream socket: returns how many of `length` bytes it may move, at
   * least 1. `direction` is GYRE_IN or GYRE_OUT. It applies to every send, and to the reads that
   * the loop makes itself. It does not apply where a program may rely on a full transfer: blocking
   * sends, reads with flags, and fds with an edge-triggered watcher.
   *
   * Since version 4 it is also asked how many of `length` entries a gyre_recv_datagrams may fill.
   */
  size_t (*limit)(gyre_backend *backend, int fd, size_t length, int direction);

  /* Since version 2. All are optional, and are used only if the backend has `submit`. */

  /* Submits the queued requests to the kernel now, without blocking. The loop may call it in place
   * of the `wait` that follows a `submit`. A backend that has it is also offered the file calls of
   * libuv programs, and its `release_fd` must also wait for requests that were not cancelled. */
  void (*start)(gyre_backend *backend);
  /* Performs the sends before it returns, with MSG_DONTWAIT and MSG_NOSIGNAL, and stores each one's
   * `result`. No two are on the same socket. */
  void (*send_batch)(gyre_backend *backend, gyre_batched_send *sends, size_t count);
  /*
   * Adds a buffer for multishot receives, like io_uring's provided buffers. The backend has it
   * until a completion names its `id`, or until `close`. Only the first call may fail.
   *
   * A backend that has this entry point is offered GYRE_REQUEST_RECV_MULTISHOT. Such a request must
   * report every byte that it takes from the socket, and take no more once it has been cancelled.
   */
  int (*provide_buffer)(gyre_backend *backend, uint32_t id, void *bytes, uint32_t size);

  /* If true, then while the backend has no watches and no requests, the loop may block in its own
   * epoll instance, which has the declined watches, and not call `wait` at all. */
  bool may_be_bypassed;

  /* Since version 3, optional. Called at the end of gyre_release_fd. Returns whether the kernel
   * still has a reference to the file, for work that could not be cancelled. */
  bool (*holds_fd)(gyre_backend *backend, int fd);

  /* Since version 4, optional. Names memory that file transfers will use, like io_uring's
   * registered buffers. The backend may pin it until the next call with this `index`, which has a
   * `length` of 0. Transfers must work whether or not it is pinned. */
  void (*register_buffer)(gyre_backend *backend, unsigned index, void *memory, size_t length);
} gyre_backend_type;

/* A backend that is built as a shared object defines this symbol. */
GYRE_API extern const gyre_backend_type gyre_backend_plugin;

/* Makes a backend available under its name. `type` is not copied, so it must stay valid. Returns
 * -EEXIST if the name is taken. */
GYRE_API int gyre_backend_register(const gyre_backend_type *type);
/* Opens a backend by name, by path or as "auto". A backend that wraps another calls it. */
GYRE_API int gyre_backend_open(const char *name, gyre_host *host, gyre_backend **out);

#ifdef __cplusplus
}
#endif

#endif
