/*
 * Gyre's native API. docs/api.md, installed in share/doc/gyre, has a tutorial and a guide.
 *
 * - A function that can fail returns a negative errno value.
 * - The caller owns the memory of every timer, hook, watcher, async, job and operation. Zero it
 *   before its first use, do not move it while it is active, and reach your own data from it with
 *   GYRE_CONTAINER_OF.
 * - The sizes of those structs never change, and their fields are private unless marked.
 * - Callbacks run only from gyre_run.
 * - One thread uses a loop at a time, except where a function says otherwise.
 *
 * A "turn" is one iteration of the loop. A "worker" is a thread of the thread pool.
 */
#ifndef GYRE_H
#define GYRE_H

#include <gyre/list.h>

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/types.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GYRE_API __attribute__((visibility("default")))

struct addrinfo;
struct statx;
typedef struct gyre_loop gyre_loop;

/* ---- The library ---- */

GYRE_API const char *gyre_version(void);

/* Why this thread's last gyre_loop_create, gyre_loop_fork, gyre_run or gyre_listen failed, as a
 * sentence. It also tells why gyre_catch_signal refused a signal. */
GYRE_API const char *gyre_last_error(void);

/* Replaces realloc and free for the whole library. Call it before anything else. */
GYRE_API void gyre_set_allocator(void *(*resize)(void *, size_t), void (*release)(void *));
GYRE_API void *gyre_realloc(void *memory, size_t size);
GYRE_API void gyre_free(void *memory);

/* CLOCK_MONOTONIC, or the simulated clock on the thread that has the setting virtual_time. */
GYRE_API uint64_t gyre_clock_ns(void);
/* Blocks the thread for that long, and moves the simulated clock by as much. */
GYRE_API void gyre_sleep_ns(uint64_t duration_ns);

/* Reads a setting from $GYRE_OPTIONS, without a loop. `*value` is unchanged if the setting is
 * absent, and on an error, which gyre_last_error explains. */
GYRE_API int gyre_environment_setting(const char *name, int64_t *value);

/* ---- Loops ---- */

typedef struct gyre_options {
  size_t size;            /* sizeof(gyre_options), which lets the struct grow */
  const char *backend;    /* a name or a path; NULL means $GYRE_BACKEND, or else "auto" */
  const char *settings;   /* "name=value,...", applied on top of $GYRE_OPTIONS */
  uint64_t clock_step_ns; /* the loop's time is rounded down to a multiple of this, unless 0 */
} gyre_options;

typedef enum gyre_run_mode {
  GYRE_RUN_DEFAULT, /* until nothing keeps the loop alive, or gyre_stop */
  GYRE_RUN_ONCE,    /* one turn, which may wait */
  GYRE_RUN_NOWAIT,  /* one turn, which does not wait */
} gyre_run_mode;

typedef enum gyre_phase {
  GYRE_PHASE_TIMERS,
  GYRE_PHASE_PENDING,
  GYRE_PHASE_IDLE,
  GYRE_PHASE_PREPARE,
  GYRE_PHASE_POLL,
  GYRE_PHASE_CHECK,
  GYRE_PHASE_CLOSE,
} gyre_phase;

/* `options` may be NULL. */
GYRE_API int gyre_loop_create(const gyre_options *options, gyre_loop **out);
/* Returns -EBUSY while an operation or a job awaits its callback. It also fails inside the loop's
 * own callbacks, except in a forked child that never returns from one. Other active objects, such
 * as timers, are abandoned: zero them before another loop uses them. NULL is ignored. */
GYRE_API int gyre_loop_destroy(gyre_loop *loop);
/* As gyre_loop_destroy, but also works inside a callback. There it closes the loop's fds and stops
 * the run, and gyre_run frees the loop as it returns. Also use it after an exception or a longjmp
 * has left gyre_run. */
GYRE_API int gyre_loop_destroy_after_run(gyre_loop *loop);
/* In a forked child, recreates the loop's kernel objects now, rather than at its next run. Wake-ups
 * that were sent before this call count as the parent's, and are dropped. */
GYRE_API int gyre_loop_fork(gyre_loop *loop);
/* Does for every loop what Gyre's fork handlers would: flushes buffered sends, and marks file
 * positions as shared with a child. Call it before posix_spawn, vfork or clone, which run no fork
 * handlers. */
GYRE_API void gyre_before_spawn(void);
/* Whether the settings and this thread's seccomp filter allow a child process with CLONE_VM. */
GYRE_API bool gyre_may_spawn_without_fork(const gyre_loop *loop);
/* For embedding the loop in another: an epoll fd that is readable between runs whenever gyre_run
 * has work to do. That includes a due timer, and work started since the last run. The loop owns the
 * fd. */
GYRE_API int gyre_loop_fd(gyre_loop *loop);
/* The name of the backend in use, and why it was chosen. */
GYRE_API const char *gyre_loop_backend(const gyre_loop *loop);
GYRE_API const char *gyre_loop_backend_reason(const gyre_loop *loop);
/* A setting's value, or `fallback` if it was not set. */
GYRE_API int64_t gyre_loop_setting(const gyre_loop *loop, const char *name, int64_t fallback);
/* Keeps a signal blocked while the loop waits. */
GYRE_API int gyre_loop_block_signal(gyre_loop *loop, int signal_number);

/* Returns 1 if the loop is still alive, 0 if it is not, or an error if the backend failed. */
GYRE_API int gyre_run(gyre_loop *loop, gyre_run_mode mode);
/* Makes the current run, or else the next one, return at the end of its turn. */
GYRE_API void gyre_stop(gyre_loop *loop);
GYRE_API bool gyre_alive(const gyre_loop *loop);
/* How long an outer loop may wait on gyre_loop_fd before it must call gyre_run, or -1 for no limit.
 * Safe from any thread, and takes constant time. The result can be too short if more than 64 timers
 * had nearby deadlines and the earliest was stopped. */
GYRE_API int64_t gyre_timeout_ns(gyre_loop *loop);
/* The loop's cached time. It advances after the wait and before timers run. */
GYRE_API uint64_t gyre_now_ns(const gyre_loop *loop);
GYRE_API void gyre_update_time(gyre_loop *loop);
/* The total time that the loop has waited for events. Unlike gyre_idle_ns, it is always counted. It
 * uses the cached time, so each wait can be short by up to clock_step_ns. */
GYRE_API uint64_t gyre_waited_ns(const gyre_loop *loop);

/* ---- What keeps a loop alive ---- */

/* The first field of every object that a loop calls back: timers, hooks, watchers and so on. */
typedef struct gyre_source {
  gyre_link link;
  uint8_t kind;
  uint8_t flags;
  uint8_t state;
  uint8_t reserved;
  int32_t value;
} gyre_source;

/* An active source keeps its loop alive, unless it is unreferenced. It stays unreferenced when it
 * is stopped and started again. */
GYRE_API void gyre_ref(gyre_loop *loop, gyre_source *source);
GYRE_API void gyre_unref(gyre_loop *loop, gyre_source *source);
GYRE_API bool gyre_active(const gyre_source *source);
/* Keeps the loop alive without a source, until each gyre_hold has had its gyre_unhold. */
GYRE_API void gyre_hold(gyre_loop *loop);
GYRE_API void gyre_unhold(gyre_loop *loop);
/* A counted notice that the loop expects an event from outside, so that a simulated clock must not
 * jump ahead of it. It keeps no loop alive, and does nothing without the setting virtual_time. */
GYRE_API void gyre_hold_clock(gyre_loop *loop);
GYRE_API void gyre_unhold_clock(gyre_loop *loop);

/* ---- Timers ---- */

typedef struct gyre_timer gyre_timer;
typedef void (*gyre_timer_cb)(gyre_loop *loop, gyre_timer *timer);
struct gyre_timer {
  gyre_source source;
  gyre_timer_cb callback;
  uint64_t deadline_ns; /* may be read */
};

/* Fires once, `delay_ns` after the loop's cached time. Starting an active timer restarts it. */
GYRE_API void gyre_timer_start(gyre_loop *loop, gyre_timer *timer, uint64_t delay_ns,
                               gyre_timer_cb callback);
GYRE_API void gyre_timer_start_at(gyre_loop *loop, gyre_timer *timer, uint64_t deadline_ns,
                                  gyre_timer_cb callback);
GYRE_API void gyre_timer_stop(gyre_loop *loop, gyre_timer *timer);
/* In a timer's callback, iterates over the due timers that this phase has yet to fire. Pass NULL
 * for the first. Returns NULL after the last. */
GYRE_API gyre_timer *gyre_timer_next_due(gyre_loop *loop, const gyre_timer *previous);

/* ---- Hooks and deferred tasks ---- */

typedef struct gyre_hook gyre_hook;
typedef void (*gyre_hook_cb)(gyre_loop *loop, gyre_hook *hook);
struct gyre_hook {
  gyre_source source;
  gyre_hook_cb callback;
};

/* Calls back in every turn, in the idle, prepare or check `phase`. The newest hook runs first.
 * -EBUSY if the hook is already active. */
GYRE_API int gyre_hook_start(gyre_loop *loop, gyre_hook *hook, gyre_phase phase,
                             gyre_hook_cb callback);
/* Runs once in the next pending phase, oldest first. Does nothing to an active hook. */
GYRE_API void gyre_defer(gyre_loop *loop, gyre_hook *hook, gyre_hook_cb callback);
/* Runs once in the next close phase, newest first. That is after the callbacks of the operations
 * that gyre_release_fd cancelled, so it is the place to free their memory. */
GYRE_API void gyre_defer_close(gyre_loop *loop, gyre_hook *hook, gyre_hook_cb callback);
GYRE_API void gyre_hook_stop(gyre_loop *loop, gyre_hook *hook);

/* ---- Wake-ups from other threads ---- */

typedef struct gyre_async gyre_async;
typedef void (*gyre_async_cb)(gyre_loop *loop, gyre_async *async);
struct gyre_async {
  gyre_source source;
  gyre_async_cb callback;
  gyre_loop *loop;
};

GYRE_API void gyre_async_start(gyre_loop *loop, gyre_async *async, gyre_async_cb callback);
/* Safe from any thread and from signal handlers. Sends that arrive before a callback are coalesced
 * into it. Does nothing unless `async` is active. */
GYRE_API void gyre_async_send(gyre_async *async);
GYRE_API void gyre_async_stop(gyre_loop *loop, gyre_async *async);

/* ---- The thread pool, which all loops of a process share ---- */

typedef struct gyre_job gyre_job;
typedef void (*gyre_job_fn)(gyre_job *job);
typedef void (*gyre_job_cb)(gyre_loop *loop, gyre_job *job, int status);
struct gyre_job {
  gyre_source source;
  gyre_job_fn run;
  gyre_job_cb callback;
  gyre_loop *loop;
};

enum {
  GYRE_JOB_SLOW = 1,  /* may block for long, as DNS does: it gets a thread beyond the pool's size */
  GYRE_JOB_FILE = 2,  /* counts as a file operation */
  GYRE_JOB_BRIEF = 4, /* waits for nothing but a disk, so it is sure to end */
  /* For gyre_job_submit_file: the routes other than a worker that the call may take. */
  GYRE_JOB_INLINE = 8,   /* on this thread, at once, from the kernel's caches */
  GYRE_JOB_BACKEND = 16, /* by the backend, concurrently with earlier jobs */
  /* With GYRE_JOB_INLINE: `run` only examines the request's `path`, relative to its `fd`, as
   * access(2) does. If that path is cached, `run` itself is called on this thread. */
  GYRE_JOB_EXAMINES_PATH = 32,
  /* The same for a `run` that only follows the path and reads its links, as realpath(3) does. */
  GYRE_JOB_RESOLVES_PATH = 64,
  /* May wait indefinitely for another process, as the open of a FIFO does, and uses little CPU. */
  GYRE_JOB_MAY_BLOCK = 128,
  /* Set at most one of these, to tell `gyre stat` why a file call lacks GYRE_JOB_INLINE. */
  GYRE_JOB_BEHIND_CHANGE = 1 << 8,    /* an unfinished job could change its result */
  GYRE_JOB_FD_IN_USE = 2 << 8,        /* it must follow an unfinished job on its fd */
  GYRE_JOB_POOL_BUSY = 3 << 8,        /* it would overtake queued jobs */
  GYRE_JOB_POOL_NOT_STARTED = 4 << 8, /* it is the job that starts the workers */
};

/* A job flag: `gyre stat` counts the job under names[index] of gyre_name_job_kinds. */
#define GYRE_JOB_KIND(index) (((unsigned)(index) + 1) << 16)
enum { GYRE_JOB_KINDS_MAX = 64 };
/* Sets the names for GYRE_JOB_KIND, of up to 23 bytes each. Call it before creating the loops that
 * use them, and never free them. A process has one list, so a different one gives -EEXIST. */
GYRE_API int gyre_name_job_kinds(const char *const *names, unsigned count);

/* Calls `run` on a worker, then `callback` in the poll phase with 0 or -ECANCELED. */
GYRE_API int gyre_job_submit(gyre_loop *loop, gyre_job *job, unsigned flags, gyre_job_fn run,
                             gyre_job_cb callback);
/* Completes a job whose work the caller has already done: it only calls `callback`, in the next
 * poll phase. Does nothing to an active job. */
GYRE_API void gyre_job_post(gyre_loop *loop, gyre_job *job, unsigned flags, gyre_job_cb callback);
/* -EBUSY once a worker has taken the job. */
GYRE_API int gyre_job_cancel(gyre_job *job);
/* Sets the pool's size, which is 4 by default and at most 1,024, and its threads' name, which may
 * be NULL. The first job starts the threads. */
GYRE_API int gyre_pool_configure(unsigned threads, const char *name);
/* Lets the pool grow. While other jobs are queued, a GYRE_JOB_SLOW or GYRE_JOB_MAY_BLOCK job that
 * has been blocked for 50 ms stops counting towards the pool's size. That applies to at most
 * `count` jobs of each kind. `count` is 0 by default, and at most 256. */
GYRE_API int gyre_pool_allow_blocked(unsigned count);
/* Whether a job submitted now would find a free worker, if all GYRE_JOB_BRIEF jobs together took up
 * one. If so, running the job inline breaks no ordering guarantee. */
GYRE_API bool gyre_pool_has_room(void);
/* Finishes the jobs submitted so far and joins the workers. A later job restarts the pool. A job
 * that another thread submits during the shutdown waits for the restart. */
GYRE_API void gyre_pool_shutdown(void);

/* ---- Watchers: readiness of a file descriptor ---- */

enum {
  /* Events, with the values of poll(2). ERR and HUP are reported whether asked for or not. */
  GYRE_IN = 0x1,
  GYRE_PRI = 0x2,
  GYRE_OUT = 0x4,
  GYRE_ERR = 0x8,
  GYRE_HUP = 0x10,
  GYRE_RDHUP = 0x2000,
  GYRE_EVENTS = 0xffff,
  /* Modes. By default a watcher is level-triggered, and reports the same events as epoll would. */
  GYRE_FOREIGN = 1 << 25,  /* the fd may be closed before the watcher is stopped. As with epoll,
                              that closes the file, and a reused fd is not reported */
  GYRE_LAST = 1 << 26,     /* run after the poll phase's other callbacks */
  GYRE_UNPINNED = 1 << 27, /* hold no reference to the file, so it closes at process exit */
  GYRE_HINT = 1 << 28,     /* events may be spurious. Only the callback drains the fd, and it
                              handles EAGAIN, so the loop checks neither events nor file type */
  GYRE_ONESHOT = 1 << 29,  /* disabled after one callback, until started again */
  GYRE_EDGE = 1 << 30,
};

typedef struct gyre_watcher gyre_watcher;
/* `events` is a negative errno value if the fd cannot be watched. The watcher is then paused. With
 * GYRE_HINT, the loop keeps retrying instead if it is short of memory or of epoll watches. */
typedef void (*gyre_watcher_cb)(gyre_loop *loop, gyre_watcher *watcher, int events);
struct gyre_watcher {
  gyre_source source;
  gyre_watcher_cb callback;
  int fd;          /* may be read */
  uint32_t events; /* may be read */
};

/* Starts a watcher, or changes its events. An fd has one watcher per loop, or -EEXIST. */
GYRE_API int gyre_watcher_start(gyre_loop *loop, gyre_watcher *watcher, int fd, uint32_t events,
                                gyre_watcher_cb callback);
/* Deactivates the watcher without a syscall. You must still stop it. */
GYRE_API void gyre_watcher_pause(gyre_loop *loop, gyre_watcher *watcher);
/* After this the fd may be closed and the watcher freed. */
GYRE_API void gyre_watcher_stop(gyre_loop *loop, gyre_watcher *watcher);
/* The active watcher of an fd, or NULL. */
GYRE_API gyre_watcher *gyre_watcher_of(const gyre_loop *loop, int fd);
/* 0 if epoll would accept the fd; else its error, such as -EPERM for a regular file. */
GYRE_API int gyre_check_pollable(gyre_loop *loop, int fd);

/* ---- Operations ---- */

/* A request's kind, and the fields that it uses beside `fd`. */
typedef enum gyre_request_kind {
  GYRE_REQUEST_POLL = 1,     /* flags: events */
  GYRE_REQUEST_ACCEPT,       /* buffer: sockaddr; address_length, flags */
  GYRE_REQUEST_CONNECT,      /* address, length */
  GYRE_REQUEST_RECV,         /* buffer, length, flags */
  GYRE_REQUEST_RECVMSG,      /* buffer: msghdr; flags */
  GYRE_REQUEST_SEND,         /* iov; length: iovec count. Reaches a backend as SENDMSG */
  GYRE_REQUEST_SENDMSG,      /* message, flags */
  GYRE_REQUEST_SHUTDOWN,     /* flags: how */
  GYRE_REQUEST_WAIT_PROCESS, /* fd is a pidfd */
  GYRE_REQUEST_CLOSE,
  GYRE_REQUEST_OPENAT, /* path, flags, mode */
  GYRE_REQUEST_READ,   /* buffer, length, offset */
  GYRE_REQUEST_WRITE,  /* bytes, length, offset */
  GYRE_REQUEST_FSYNC,  /* flags: 1 for data only */
  GYRE_REQUEST_STATX,  /* path, flags, mask; buffer: struct statx */
  /* Only a backend of version 2 or later is offered these. */
  GYRE_REQUEST_READV,          /* iov; length: iovec count; offset */
  GYRE_REQUEST_WRITEV,         /* likewise */
  GYRE_REQUEST_RECV_MULTISHOT, /* receives into provided buffers until it is cancelled */
  /* Only a backend of version 4 or later is offered these. */
  GYRE_REQUEST_RENAMEAT,       /* path, second_fd, second_path, flags */
  GYRE_REQUEST_UNLINKAT,       /* path, flags */
  GYRE_REQUEST_MKDIRAT,        /* path, mode */
  GYRE_REQUEST_FTRUNCATE,      /* offset: the new size */
  GYRE_REQUEST_FALLOCATE,      /* flags: the mode; offset, length */
  GYRE_REQUEST_SEND_ZERO_COPY, /* bytes, length */
  /* The loop does these itself. */
  GYRE_REQUEST_SPLICE,
  GYRE_REQUEST_SENDFILE,
  GYRE_REQUEST_ACCEPT_MULTISHOT,
  GYRE_REQUEST_SEND_DATAGRAMS,
  GYRE_REQUEST_RECV_DATAGRAMS,
  GYRE_REQUEST_CATCH_SIGNAL,
  GYRE_REQUEST_CHANNEL_RECEIVE,
  GYRE_REQUEST_RESOLVE,
  GYRE_REQUEST_CONNECT_HOST,
} gyre_request_kind;

/* An operation's arguments. Each union is one field, which different kinds use under different
 * names. */
typedef struct gyre_request {
  int kind; /* a gyre_request_kind */
  int fd;
  int flags;
  union {
    unsigned mode;
    unsigned mask;
    unsigned file_facts; /* of a read, a write or an fsync: see <gyre/backend.h> */
    int second_fd;       /* for a kind that has two */
  };
  union {
    void *buffer;
    const char *second_path; /* likewise */
  };
  size_t length;
  int64_t offset;
  union {
    const void *name;
    const void *bytes;
    const char *path;
    const struct sockaddr *address;
    socklen_t *address_length;
    const struct iovec *iov;
    const struct msghdr *message;
  };
  uint64_t backend_data;
} gyre_request;

typedef struct gyre_op gyre_op;
/* Runs in the poll phase. `result` is the syscall's return value, or a negative errno value. */
typedef void (*gyre_op_cb)(gyre_loop *loop, gyre_op *op, ssize_t result);
struct gyre_op {
  union {
    gyre_source source;
    gyre_job job;
  };
  gyre_op_cb callback;
  gyre_link fd_link;
  gyre_request request;
  ssize_t result;
  uint32_t progress;
  int32_t cancel_result;
  gyre_op *chained;
  uint64_t deadline_ns;
};

/*
 * These rules apply to every function that starts an operation:
 *
 * - It returns 0 and calls back exactly once, or returns an error and never calls back. The error
 *   is -EBUSY if `op` is active.
 * - Whatever an argument points to must stay valid until the callback.
 * - The operation starts in the next poll phase.
 * - The receives on one socket run in order, and so do its sends.
 * - Only gyre_write and gyre_writev raise SIGPIPE.
 * - Every new fd is close-on-exec.
 */

/* Waits once for any of `events`. The result is the events that are ready. */
GYRE_API int gyre_poll(gyre_loop *loop, gyre_op *op, int fd, uint32_t events, gyre_op_cb callback);
/* These two make `fd` non-blocking. An accepted socket is non-blocking too. gyre_accept's `address`
 * may be NULL. */
GYRE_API int gyre_accept(gyre_loop *loop, gyre_op *op, int fd, struct sockaddr *address,
                         socklen_t *length, gyre_op_cb callback);
GYRE_API int gyre_connect(gyre_loop *loop, gyre_op *op, int fd, const struct sockaddr *address,
                          socklen_t length, gyre_op_cb callback);
/* gyre_recv, gyre_recvmsg and gyre_sendmsg refuse MSG_WAITALL and MSG_DONTWAIT. */
GYRE_API int gyre_recv(gyre_loop *loop, gyre_op *op, int fd, void *buffer, size_t length, int flags,
                       gyre_op_cb callback);
GYRE_API int gyre_recvmsg(gyre_loop *loop, gyre_op *op, int fd, struct msghdr *message, int flags,
                          gyre_op_cb callback);
/* Sends every byte of at most 1,024 iovecs. The sends queued on a stream socket in one turn are
 * merged into one syscall. A send that is cancelled part-way reports the bytes that it sent. Every
 * send that is queued after it, or starts before its callback, is then cancelled too. */
GYRE_API int gyre_send(gyre_loop *loop, gyre_op *op, int fd, const struct iovec *pieces,
                       size_t count, gyre_op_cb callback);
GYRE_API int gyre_sendmsg(gyre_loop *loop, gyre_op *op, int fd, const struct msghdr *message,
                          int flags, gyre_op_cb callback);
GYRE_API int gyre_shutdown(gyre_loop *loop, gyre_op *op, int fd, int how, gyre_op_cb callback);
/* Releases the fd at once, as gyre_release_fd does, waits for workers that still use it, and closes
 * it. */
GYRE_API int gyre_close(gyre_loop *loop, gyre_op *op, int fd, gyre_op_cb callback);
GYRE_API int gyre_openat(gyre_loop *loop, gyre_op *op, int dir_fd, const char *path, int flags,
                         mode_t mode, gyre_op_cb callback);
/* An offset of -1 means the file position. Reads at the position run in order, and so do writes.
 * They have no order relative to receives and sends. On a pipe, a terminal or a socket, a write
 * that is cancelled part-way reports its count and cancels the later writes, as gyre_send does. */
GYRE_API int gyre_read(gyre_loop *loop, gyre_op *op, int fd, void *buffer, size_t length,
                       int64_t offset, gyre_op_cb callback);
GYRE_API int gyre_write(gyre_loop *loop, gyre_op *op, int fd, const void *buffer, size_t length,
                        int64_t offset, gyre_op_cb callback);
/* These two take at most 1,024 iovecs. gyre_writev writes every byte: its result is the total or an
 * error, unless it was cancelled part-way. If it fails at the file position, the writes queued
 * after it fail too. */
GYRE_API int gyre_readv(gyre_loop *loop, gyre_op *op, int fd, const struct iovec *pieces,
                        size_t count, int64_t offset, gyre_op_cb callback);
GYRE_API int gyre_writev(gyre_loop *loop, gyre_op *op, int fd, const struct iovec *pieces,
                         size_t count, int64_t offset, gyre_op_cb callback);
GYRE_API int gyre_ftruncate(gyre_loop *loop, gyre_op *op, int fd, int64_t size,
                            gyre_op_cb callback);
GYRE_API int gyre_fallocate(gyre_loop *loop, gyre_op *op, int fd, int mode, int64_t offset,
                            size_t length, gyre_op_cb callback);
/* `flags` are those of renameat2. `to_dir_fd` must stay open until the callback, and cannot be
 * GYRE_PREVIOUS_FD. */
GYRE_API int gyre_renameat(gyre_loop *loop, gyre_op *op, int dir_fd, const char *path,
                           int to_dir_fd, const char *to_path, unsigned flags, gyre_op_cb callback);
GYRE_API int gyre_unlinkat(gyre_loop *loop, gyre_op *op, int dir_fd, const char *path, int flags,
                           gyre_op_cb callback);
GYRE_API int gyre_mkdirat(gyre_loop *loop, gyre_op *op, int dir_fd, const char *path, mode_t mode,
                          gyre_op_cb callback);
GYRE_API int gyre_fsync(gyre_loop *loop, gyre_op *op, int fd, bool data_only, gyre_op_cb callback);
GYRE_API int gyre_statx(gyre_loop *loop, gyre_op *op, int dir_fd, const char *path, int flags,
                        unsigned mask, struct statx *out, gyre_op_cb callback);
/* Reaps a child through a pidfd. The result is a status as waitpid gives it. */
GYRE_API int gyre_wait_process(gyre_loop *loop, gyre_op *op, pid_t pid, gyre_op_cb callback);

/* The operation's callback gets -ECANCELED, or the real result if it finished first. Returns
 * -ENOENT if the operation is not active. */
GYRE_API int gyre_cancel(gyre_loop *loop, gyre_op *op);
/* Cancels an active operation when the loop's time reaches `deadline_ns`, with -ETIMEDOUT in place
 * of -ECANCELED. Another call moves the deadline, and UINT64_MAX removes it. -ENOENT if not active.
 */
GYRE_API int gyre_set_deadline(gyre_loop *loop, gyre_op *op, uint64_t deadline_ns);

/* As the fd of a chained operation: the fd that the previous one returns, or else the fd it
 * uses. */
enum { GYRE_PREVIOUS_FD = -0x10000 };
/*
 * Chains `op` after `previous`. Pass the result to the function that starts `op`:
 *
 *   gyre_fsync(loop, gyre_after(&write, &sync), fd, true, on_sync);
 *
 * The operation then starts just before the callback of `previous`. If `previous` fails, or writes
 * less than it was given, the rest of the chain is cancelled, except that a gyre_close still closes
 * its fd. Callbacks come in the chain's order. But an operation that is cancelled before it starts,
 * or whose fd is released, calls back at once.
 *
 * The starting function returns -ENOENT if `previous` is not active, and -EBUSY if it already has a
 * successor. If `previous` is NULL, `op` is not chained.
 */
GYRE_API gyre_op *gyre_after(gyre_op *previous, gyre_op *op);

/*
 * Call this before close(2) on an fd that operations have used. It stops the fd's watcher and
 * cancels its operations. It returns:
 *
 * - 0 if the loop no longer holds the file open.
 * - A positive count, also a success, of the unread bytes that it dropped after
 *   gyre_recv_multishot.
 * - -EBUSY if a worker or the kernel is still inside a file operation. gyre_close waits for that.
 * - -EBUSY if the loop has moved to another thread while a child that ran no fork handlers had its
 *   io_uring fd. You may then close the fd, but its file stays open until that child execs or
 *   exits.
 */
GYRE_API int gyre_release_fd(gyre_loop *loop, int fd);

/*
 * Submits a job whose `run` makes the file call that `request` describes. The call is routed as the
 * file operations above are, as far as `flags` allow. If it goes to a worker, `run` is called.
 * Otherwise the loop makes the call and stores its result in `*result`. Either way `callback`
 * follows, as for any job. A `request->kind` of 0 stands for a call that has no kind of its own, on
 * `request->fd` unless that is -1.
 *
 * Returns 1 if the call has been made inline, and otherwise 0 or an error. After it returns, only
 * the buffers of a read or a write must stay valid.
 *
 * A job can have to wait for earlier jobs on the same fd that are in flight in the backend:
 *
 * - A close waits for all of them.
 * - A kind of 0 waits for reads and writes, and all later jobs on the fd wait for it.
 * - Any other call that is not a read or a write waits for writes.
 *
 * Writes that are in flight in the backend are completed when the process exits.
 */
GYRE_API int gyre_job_submit_file(gyre_loop *loop, gyre_job *job, unsigned flags,
                                  const gyre_request *request, ssize_t *result, gyre_job_fn run,
                                  gyre_job_cb callback);

/* Lets the backend pin memory, which makes O_DIRECT reads and writes within it cheaper. Unregister
 * it before it is freed. -EEXIST if it overlaps another, and -ENOSPC beyond 64 of them. */
GYRE_API int gyre_register_buffer(gyre_loop *loop, void *memory, size_t length);
GYRE_API int gyre_unregister_buffer(gyre_loop *loop, void *memory);

/* ---- Multishot operations ---- */

/*
 * These call back once for each result. The final callback gets an error, or 0 for the end of a
 * stream, and only in that callback is the operation inactive. A cancel or a deadline ends the
 * operation and loses nothing: undelivered results remain for the next operation.
 */

/* Each result is a non-blocking socket. If fds or memory run out, it keeps retrying. */
GYRE_API int gyre_accept_multishot(gyre_loop *loop, gyre_op *op, int fd, gyre_op_cb callback);
/* Each result is a count of bytes from a stream socket, which are at gyre_received(op). The loop
 * may read ahead. So until the fd is released, read it only with this, or with gyre_recv or
 * gyre_try_recv without flags. Other operations that read it give -EBUSY. To pass the socket on,
 * end this operation, call gyre_try_recv with MSG_DONTWAIT until it gives -EAGAIN, and then release
 * the fd. */
GYRE_API int gyre_recv_multishot(gyre_loop *loop, gyre_op *op, int fd, gyre_op_cb callback);
/* Each result is the signal's number. Signals that arrive before a callback are coalesced into it.
 * Gyre's handler stays installed until the process's last such operation for that signal has
 * ended. */
GYRE_API int gyre_catch_signal(gyre_loop *loop, gyre_op *op, int signal_number,
                               gyre_op_cb callback);

/* Messages between threads. Embed a gyre_message in the payload, whose ownership passes to the
 * receiver without a copy. */
typedef struct gyre_message {
  struct gyre_message *next;
} gyre_message;

typedef struct gyre_channel {
  void *state[16];
} gyre_channel;

/* Safe from any thread. One sender's messages stay in order, and are queued until received. */
GYRE_API void gyre_channel_send(gyre_channel *channel, gyre_message *message);
/* Each result is 1, and the message is at gyre_received(op). A channel has one receiver at a time:
 * a second gets -EBUSY. */
GYRE_API int gyre_channel_receive(gyre_loop *loop, gyre_op *op, gyre_channel *channel,
                                  gyre_op_cb callback);

/* Call it in a callback with a positive result. For a channel it returns the message, which you now
 * own. For a receive it returns the bytes, which stay valid until the callback returns or runs the
 * loop. */
GYRE_API void *gyre_received(const gyre_op *op);
/* Back-pressure: a paused operation calls back only for a cancel or its deadline. -ENOENT if it is
 * not active, and -EINVAL if it is not multishot. */
GYRE_API int gyre_pause(gyre_loop *loop, gyre_op *op);
GYRE_API int gyre_resume(gyre_loop *loop, gyre_op *op);

/* ---- Operations that move bytes without a copy ---- */

/* gyre_splice and gyre_sendfile run in order with a socket's receives and sends. Releasing either
 * of their fds cancels them. Either fd may be GYRE_PREVIOUS_FD, and that one is then passed down
 * the chain. Otherwise the first fd is. */

/* Waits for bytes on `from_fd`, reads up to `length`, and finishes when `to_fd` has accepted them
 * all. Each fd must be a stream socket or a pipe, and is made non-blocking. A result of 0 is the
 * end of the input. If a cancel or a deadline loses bytes that were already read, the result is
 * -ECONNABORTED. Sends that are queued after it, or start before its callback, then get that
 * too. */
GYRE_API int gyre_splice(gyre_loop *loop, gyre_op *op, int from_fd, int to_fd, size_t length,
                         gyre_op_cb callback);
/* As gyre_send, for `length` bytes of a file. The result is short if the file ends first. A
 * `length` of SIZE_MAX means "to the end", and never counts as short. `fd` must be a stream socket,
 * and is made non-blocking. While a worker is inside the call, gyre_release_fd gives -EBUSY for
 * both fds. */
GYRE_API int gyre_sendfile(gyre_loop *loop, gyre_op *op, int fd, int file_fd, int64_t offset,
                           size_t length, gyre_op_cb callback);
/* As gyre_send, but the kernel may send directly from `bytes`. The one callback comes when the
 * kernel no longer needs them, which can be after the callbacks of later sends. A cancel cannot
 * withdraw bytes that the socket has accepted. Until the callback, gyre_release_fd gives -EBUSY,
 * although you may close the fd. gyre_close closes it at once, but calls back after the send. */
GYRE_API int gyre_send_zero_copy(gyre_loop *loop, gyre_op *op, int fd, const void *bytes,
                                 size_t length, gyre_op_cb callback);

/* ---- UDP in batches ---- */

typedef union gyre_address {
  struct sockaddr any; /* its family is AF_UNSPEC where there is no address */
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
} gyre_address;

/* One datagram, or several segments between the same two addresses. Every field is public. */
typedef struct gyre_datagram {
  void *bytes;
  size_t capacity; /* of `bytes`, for a receive */
  size_t length;
  size_t segment_size; /* unless 0, the size of each datagram. The last may be shorter */
  gyre_address peer;
  gyre_address local;   /* where it arrived, or where to send it from. The port is not used */
  uint8_t ecn;          /* 0 to 3 */
  bool is_truncated;    /* it was longer than `capacity` */
  uint8_t reserved[22]; /* zero in a send */
} gyre_datagram;

/* Takes at most 1,024 entries. The result is the number of entries sent. It is short if the next
 * entry failed or was cancelled, in which case some of that entry's segments may have been sent. */
GYRE_API int gyre_send_datagrams(gyre_loop *loop, gyre_op *op, int fd,
                                 const gyre_datagram *datagrams, size_t count, gyre_op_cb callback);
/* Waits for a datagram, and fills up to `count` entries. The result is the number filled. Both
 * calls give -EPROTOTYPE for a socket that is not UDP. */
GYRE_API int gyre_recv_datagrams(gyre_loop *loop, gyre_op *op, int fd, gyre_datagram *datagrams,
                                 size_t count, gyre_op_cb callback);

/* ---- Hosts and ports ---- */

enum {
  GYRE_LISTEN_UDP = 1,
  GYRE_LISTEN_SHARED = 2, /* SO_REUSEPORT, for a listener in each loop */
  GYRE_LISTEN_GRO = 4,    /* a received entry may hold several segments, of 64 KiB in all */
};

/* Returns a non-blocking socket that listens for TCP, or is bound for UDP. A `host` of NULL or "*"
 * means every address, and a name is looked up on this thread. gyre_last_error explains a failure.
 */
GYRE_API int gyre_listen(const char *host, unsigned port, unsigned flags);
/* getaddrinfo, on a thread of the pool. `hints` may be NULL. After a result of 0, free `*out` with
 * freeaddrinfo. A name without an address gives -ENXIO. */
GYRE_API int gyre_resolve(gyre_loop *loop, gyre_op *op, const char *host, const char *service,
                          const struct addrinfo *hints, struct addrinfo **out, gyre_op_cb callback);
/* Looks the host up and tries its addresses. The result is a non-blocking TCP socket. */
GYRE_API int gyre_connect_host(gyre_loop *loop, gyre_op *op, const char *host, unsigned port,
                               gyre_op_cb callback);

/* ---- Immediate transfers: the result now, or -EAGAIN ---- */

/* Pass this as the only flag to use read, write or writev, so that the fd need not be a socket. */
enum { GYRE_ANY_FD = 0x1000000 };

/* These are recv and sendmsg, except that the loop counts them, and a backend such as `shuffle` may
 * shorten them. They block on a blocking socket, unless `flags` has MSG_DONTWAIT. */
GYRE_API ssize_t gyre_try_recv(gyre_loop *loop, int fd, void *buffer, size_t length, int flags);
GYRE_API ssize_t gyre_try_send(gyre_loop *loop, int fd, const struct iovec *pieces, size_t count,
                               int flags);
/* connect(2), with any error that the setting `inject` adds. It may give -EINPROGRESS. */
GYRE_API int gyre_try_connect(gyre_loop *loop, int fd, const struct sockaddr *address,
                              socklen_t length);

enum {
  /* While the loop waits for the socket with GYRE_HINT, the backend may read ahead. gyre_try_recv
   * and gyre_recv without flags return those bytes, and any other way of reading misses them. */
  GYRE_READ_AHEAD = 1,
  /* Inside gyre_run, gyre_try_send may copy the bytes and report them as sent. They are flushed by
   * the end of the poll phase or the start of the next, and before an exit or a fork. */
  GYRE_WRITE_BEHIND = 2,
};

/* Lets the loop buffer a non-blocking stream socket while it is busy with small transfers. `modes`
 * of 0 stops that. Bytes that were read ahead remain available to gyre_try_recv until
 * gyre_release_fd, which you must call before closing the fd. */
GYRE_API int gyre_buffer_socket(gyre_loop *loop, int fd, unsigned modes);
/* Flushes what GYRE_WRITE_BEHIND has buffered, for all sockets. Returns -EAGAIN if some of the
 * bytes for `fd` could not be sent yet. */
GYRE_API int gyre_flush_sends(gyre_loop *loop, int fd);

/* Each returns what the blocking syscall would, if the call is known not to wait for a disk.
 * Otherwise it returns -EAGAIN and has no effect, though a read may have written to its buffers.
 * They also return -EAGAIN for a read above 512 KiB, and after 256 calls or 4 MiB in one turn. For
 * some files they succeed only after an asynchronous operation has let a worker check the file: see
 * docs/file-calls.md. */
GYRE_API int gyre_try_openat(gyre_loop *loop, int dir_fd, const char *path, int flags);
GYRE_API ssize_t gyre_try_read(gyre_loop *loop, int fd, const struct iovec *pieces, size_t count,
                               int64_t offset);
GYRE_API int gyre_try_statx(gyre_loop *loop, int dir_fd, const char *path, int flags, unsigned mask,
                            struct statx *out);
GYRE_API int gyre_try_close(gyre_loop *loop, int fd);

/* ---- Counters ---- */

/* New fields go at the end. */
typedef struct gyre_counters {
  uint64_t turns;
  uint64_t events;           /* callbacks of the poll phase */
  uint64_t events_waiting;   /* those that were ready before the loop could sleep */
  uint64_t idle_ns;          /* time asleep, since gyre_measure_idle */
  uint64_t backend_calls;    /* the backend's syscalls, such as io_uring_enter and epoll_ctl */
  uint64_t backend_rebuilds; /* times the backend was recreated as the loop changed thread */
  uint64_t submissions;      /* SQEs submitted */
  uint64_t io_calls;         /* the loop's syscalls that move data or make cached file calls */
  uint64_t file_ops;
  uint64_t file_ops_pooled; /* those that needed a worker */

  /* These are updated only after gyre_measure_time. */
  uint64_t phase_ns[GYRE_PHASE_CLOSE + 1]; /* by gyre_phase; the poll phase includes wait_ns */
  uint64_t wait_ns;                        /* time in the backend's wait, asleep or not */
  uint64_t callbacks;
  uint64_t slowest_callback_ns;
  uint64_t timers_fired;
  uint64_t timer_late_ns; /* the sum, from each deadline to its callback */
  uint64_t timer_late_max_ns;
  uint64_t batches;        /* poll phases that had events */
  uint64_t batched_events; /* the total of their events */
  uint64_t largest_batch;
  uint64_t pool_jobs;    /* jobs and file operations that a worker has taken */
  uint64_t pool_wait_ns; /* the sum of their times in its queue */
  uint64_t pool_wait_max_ns;

  /* Always updated: how many of `events` and of `events_waiting` were async wake-ups that arrived
   * together with a finished job. */
  uint64_t shared_events;
  uint64_t shared_events_waiting;

  /* Always updated: the bytes that went through the backend, not through a plain syscall. */
  uint64_t backend_bytes_received, backend_bytes_sent; /* sockets */
  uint64_t backend_bytes_read, backend_bytes_written;  /* files */
} gyre_counters;

/* Fills the first `size` bytes of `out`. Fields that this release lacks read as 0. */
GYRE_API void gyre_loop_counters(const gyre_loop *loop, gyre_counters *out, size_t size);
/* Starts counting idle_ns, and distinguishing events_waiting from events that ended a sleep. */
GYRE_API void gyre_measure_idle(gyre_loop *loop);
/* idle_ns, including the current sleep. Safe from any thread. */
GYRE_API uint64_t gyre_idle_ns(const gyre_loop *loop);
/* Starts to time phases, callbacks and the pool's queue, from the next call of gyre_run. */
GYRE_API int gyre_measure_time(gyre_loop *loop);
/* Describes the callback that took slowest_callback_ns, or is "". The loop owns the text. */
GYRE_API const char *gyre_slowest_callback(const gyre_loop *loop);

/* ---- Tracing, for libraries built on this API. $GYRE_TRACE switches it on ---- */

typedef void (*gyre_function)(void);

/* What a trace and gyre_slowest_callback say about a source. New fields go at the end. */
typedef struct gyre_description {
  const char *name; /* must outlast the callback */
  gyre_function function;
  const char *path; /* or NULL */
  int fd;           /* or -1 */
  int64_t result;   /* what the callback is about to get: a result, a status or events */
} gyre_description;

/* Edits a description, so that a library's trace can name its user's callback instead of its own.
 * On entry, `function` is the source's callback. For a job, the describer may be called on a
 * worker, just before `run`. */
typedef void (*gyre_describer)(const gyre_source *source, gyre_description *description);
GYRE_API void gyre_loop_set_describer(gyre_loop *loop, gyre_describer describer);

/* Whether the loop writes a trace. That is decided when the loop is created. */
GYRE_API bool gyre_loop_traced(const gyre_loop *loop);
/* Shows work of your own as an operation in the trace. Pass both the same `id` and `name`. */
GYRE_API void gyre_trace_begin(gyre_loop *loop, const void *id, const char *name, int fd);
GYRE_API void gyre_trace_end(gyre_loop *loop, const void *id, const char *name, int64_t result);

#ifdef __cplusplus
}
#endif

#endif
