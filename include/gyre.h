/*
 * Gyre's native API.
 *
 * A function that can fail returns a negative errno value. The caller owns the memory of every
 * timer, hook, task, watcher, wake-up, job and operation: zero it before its first use, keep it in
 * place while it is active, and reach your own data from it with GYRE_CONTAINER_OF. Their sizes
 * are fixed for good, and their fields are private unless marked. No callback runs from inside
 * any function but gyre_run. One thread uses a loop at a time, except where a function says so.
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

/* A setting of $GYRE_OPTIONS, where there is no loop to ask. `value` stays as it is if nobody set
 * it, and on an error, which gyre_last_error explains. */
GYRE_API int gyre_environment_setting(const char *name, int64_t *value);

/* ---- Loops ---- */

typedef struct gyre_options {
  size_t size;            /* sizeof(gyre_options), which lets the struct grow */
  const char *backend;    /* a name or a path; NULL means $GYRE_BACKEND, or else "auto" */
  const char *settings;   /* "name=value,...", applied on top of $GYRE_OPTIONS */
  uint64_t clock_step_ns; /* the loop's time is rounded down to this; 0 leaves it exact */
} gyre_options;

typedef enum gyre_run_mode {
  GYRE_RUN_DEFAULT, /* until nothing keeps the loop alive, or gyre_stop */
  GYRE_RUN_ONCE,    /* one turn, which may wait */
  GYRE_RUN_NOWAIT,  /* one turn, which does not */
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
/* -EBUSY while an operation or a job awaits its callback, and inside the loop's own callbacks,
 * except in a forked child that never returns from one. Anything else is forgotten, and must be
 * zeroed before another loop uses it. NULL is ignored. */
GYRE_API int gyre_loop_destroy(gyre_loop *loop);
/* The same, but also inside a callback: it closes the loop's fds and stops the run, whose return
 * frees the rest. Use it too after an exception or a longjmp has left gyre_run. */
GYRE_API int gyre_loop_destroy_after_run(gyre_loop *loop);
/* Gives a forked child's loop its own kernel objects now, rather than at its next run. Wake-ups
 * that were sent until then count as the parent's, and are dropped. */
GYRE_API int gyre_loop_fork(gyre_loop *loop);
/* Does for every loop what a fork would do first: sends the bytes that are held back, and takes
 * file positions for shared. Call it before posix_spawn, vfork or clone, which run no handlers. */
GYRE_API void gyre_before_spawn(void);
/* Whether the settings, and this thread's sandbox, allow a child that shares its memory. */
GYRE_API bool gyre_may_spawn_without_fork(const gyre_loop *loop);
/* An epoll fd that is readable between runs while a run has work, a timer that is due included, and
 * also for what was started since the last run. The loop owns it. */
GYRE_API int gyre_loop_fd(gyre_loop *loop);
/* The backend in use, and why it is. */
GYRE_API const char *gyre_loop_backend(const gyre_loop *loop);
GYRE_API const char *gyre_loop_backend_reason(const gyre_loop *loop);
/* A setting's value. `fallback` is returned where nobody set it. */
GYRE_API int64_t gyre_loop_setting(const gyre_loop *loop, const char *name, int64_t fallback);
/* Keeps a signal blocked while the loop waits. */
GYRE_API int gyre_loop_block_signal(gyre_loop *loop, int signal_number);

/* Returns 1 if the loop is still alive, 0 if it is not, or an error if the backend broke. */
GYRE_API int gyre_run(gyre_loop *loop, gyre_run_mode mode);
/* Ends the current run, or the next one, after its turn. */
GYRE_API void gyre_stop(gyre_loop *loop);
GYRE_API bool gyre_alive(const gyre_loop *loop);
/* How long an embedder may wait on gyre_loop_fd before it must run the loop. -1: no limit.
 * Safe from any thread, and takes constant time. It can be too short once the first of more than 64
 * timers with nearby deadlines has been stopped. */
GYRE_API int64_t gyre_timeout_ns(gyre_loop *loop);
/* The loop's cached time. It advances after the wait and before timers run. */
GYRE_API uint64_t gyre_now_ns(const gyre_loop *loop);
GYRE_API void gyre_update_time(gyre_loop *loop);
/* How long the loop has waited for events. Unlike gyre_idle_ns it is always counted, but by the
 * cached time, so each wait can come out short by one step of the clock. */
GYRE_API uint64_t gyre_waited_ns(const gyre_loop *loop);

/* ---- What keeps a loop alive ---- */

/* The first field of everything that a loop calls back. */
typedef struct gyre_source {
  gyre_link link;
  uint8_t kind;
  uint8_t flags;
  uint8_t state;
  uint8_t reserved;
  int32_t value;
} gyre_source;

/* An active source keeps its loop alive, unless it is unreferenced. That outlasts restarts. */
GYRE_API void gyre_ref(gyre_loop *loop, gyre_source *source);
GYRE_API void gyre_unref(gyre_loop *loop, gyre_source *source);
GYRE_API bool gyre_active(const gyre_source *source);
/* A counted reference that belongs to no source. */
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
/* In a timer's callback, walks the timers that this phase has yet to fire. NULL starts and ends. */
GYRE_API gyre_timer *gyre_timer_next_due(gyre_loop *loop, const gyre_timer *previous);

/* ---- Hooks and deferred tasks ---- */

typedef struct gyre_hook gyre_hook;
typedef void (*gyre_hook_cb)(gyre_loop *loop, gyre_hook *hook);
struct gyre_hook {
  gyre_source source;
  gyre_hook_cb callback;
};

/* Runs in every idle, prepare or check phase, newest first. -EBUSY if it is already active. */
GYRE_API int gyre_hook_start(gyre_loop *loop, gyre_hook *hook, gyre_phase phase,
                             gyre_hook_cb callback);
/* Runs once in the next pending phase, oldest first. Does nothing to an active hook. */
GYRE_API void gyre_defer(gyre_loop *loop, gyre_hook *hook, gyre_hook_cb callback);
/* Runs once in the next close phase, newest first, and after the callbacks of the operations that
 * gyre_release_fd ended. That makes it the place to free memory. */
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
/* Safe from any thread and from signal handlers. Sends that precede a callback merge into it.
 * Does nothing unless the wake-up is active. */
GYRE_API void gyre_async_send(gyre_async *async);
GYRE_API void gyre_async_stop(gyre_loop *loop, gyre_async *async);

/* ---- The worker pool, which all loops of a process share ---- */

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
  /* For gyre_job_submit_file: where the call may be made in place of a worker. */
  GYRE_JOB_INLINE = 8,   /* on this thread, at once, from the kernel's caches */
  GYRE_JOB_BACKEND = 16, /* by the backend, side by side with earlier jobs */
  /* With GYRE_JOB_INLINE: `run` only examines the request's `path` from its `fd`, as access(2)
   * does, and is itself called on this thread if that path is cached. */
  GYRE_JOB_EXAMINES_PATH = 32,
  /* The same for a `run` that only follows the path and reads its links, as realpath(3) does. */
  GYRE_JOB_RESOLVES_PATH = 64,
  /* May wait without end for another process, as the open of a FIFO does, and uses little CPU. */
  GYRE_JOB_MAY_BLOCK = 128,
  /* At most one of these tells `gyre stat` why GYRE_JOB_INLINE was withheld from a file call. */
  GYRE_JOB_BEHIND_CHANGE = 1 << 8,    /* an unfinished job could change its result */
  GYRE_JOB_FD_IN_USE = 2 << 8,        /* it must follow an unfinished job on its fd */
  GYRE_JOB_POOL_BUSY = 3 << 8,        /* it would overtake queued jobs */
  GYRE_JOB_POOL_NOT_STARTED = 4 << 8, /* it is to start the workers */
};

/* A flag: `gyre stat` counts the job under the name with this index. */
#define GYRE_JOB_KIND(index) (((unsigned)(index) + 1) << 16)
enum { GYRE_JOB_KINDS_MAX = 64 };
/* Gives those names, of up to 23 bytes each, before the loops that use them are made. They must
 * last for good. A process has one list: -EEXIST for another. */
GYRE_API int gyre_name_job_kinds(const char *const *names, unsigned count);

/* Calls `run` on a worker, then `callback` in the poll phase with 0 or -ECANCELED. */
GYRE_API int gyre_job_submit(gyre_loop *loop, gyre_job *job, unsigned flags, gyre_job_fn run,
                             gyre_job_cb callback);
/* For a job that the caller did itself: only calls `callback`, in the next poll phase. Does
 * nothing to an active job. */
GYRE_API void gyre_job_post(gyre_loop *loop, gyre_job *job, unsigned flags, gyre_job_cb callback);
/* -EBUSY once a worker has taken the job. */
GYRE_API int gyre_job_cancel(gyre_job *job);
/* At most 1,024 threads, 4 by default. The first job starts them. `name` may be NULL. */
GYRE_API int gyre_pool_configure(unsigned threads, const char *name);
/* While others queue, a GYRE_JOB_SLOW or GYRE_JOB_MAY_BLOCK job that has slept for 50 ms stops
 * counting towards the pool's size, up to `count` of each kind. At most 256, and 0 by default. */
GYRE_API int gyre_pool_allow_blocked(unsigned count);
/* Whether a job submitted now would start without queueing, or behind nothing but brief jobs that
 * more than one worker is free to run. Doing such a job yourself changes no order that is certain.
 */
GYRE_API bool gyre_pool_has_room(void);
/* Finishes the jobs submitted so far and joins the workers. A later job starts them again, and one
 * that another thread submits meanwhile waits for that. */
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
  /* Modes. Without any, a watcher is level-triggered and as exact as epoll. */
  GYRE_FOREIGN = 1 << 25,  /* the fd may be closed before the stop. As with epoll, its file then
                              ends, and a later file with that number is not reported */
  GYRE_LAST = 1 << 26,     /* run after the poll phase's other callbacks */
  GYRE_UNPINNED = 1 << 27, /* keep no reference to the file, so that it dies with the process */
  GYRE_HINT = 1 << 28,     /* only the callback drains the fd, and it copes with EAGAIN: the loop
                              neither checks the events again nor asks what kind of file it is */
  GYRE_ONESHOT = 1 << 29,  /* silent after one callback, until started again */
  GYRE_EDGE = 1 << 30,
};

typedef struct gyre_watcher gyre_watcher;
/* `events` is negative if the fd cannot be watched. The watcher is then paused. With GYRE_HINT, a
 * shortage of memory or of epoll watches is waited out instead. */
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
/* Deactivates it without a syscall. It must still be stopped. */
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
  GYRE_REQUEST_SEND,         /* iov; length: their number. Reaches a backend as SENDMSG */
  GYRE_REQUEST_SENDMSG,      /* message, flags */
  GYRE_REQUEST_SHUTDOWN,     /* flags: how */
  GYRE_REQUEST_WAIT_PROCESS, /* fd is a pidfd */
  GYRE_REQUEST_CLOSE,
  GYRE_REQUEST_OPENAT, /* path, flags, mode */
  GYRE_REQUEST_READ,   /* buffer, length, offset */
  GYRE_REQUEST_WRITE,  /* bytes, length, offset */
  GYRE_REQUEST_FSYNC,  /* flags: 1 for data only */
  GYRE_REQUEST_STATX,  /* path, flags, mask; buffer: struct statx */
  /* Only a backend of version 2 is offered these. */
  GYRE_REQUEST_READV,          /* iov; length: their number; offset */
  GYRE_REQUEST_WRITEV,         /* likewise */
  GYRE_REQUEST_RECV_MULTISHOT, /* receives into provided buffers until it is cancelled */
  /* Only a backend of version 4 is offered these. */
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

/* An operation's arguments. The members of a union are one field under each kind's own name. */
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
/* `result` is what the syscall returns, or a negative errno value. It runs in the poll phase. */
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
 * Each of these returns 0 and calls back exactly once, or returns an error and never does: -EBUSY
 * if `op` is active. Whatever an argument points to stays valid until the callback. Operations
 * start in the next poll phase. Those that read one socket run in order, and so do those that
 * write one. Only gyre_write and gyre_writev raise SIGPIPE. Every new fd is close-on-exec.
 */

/* The result is the events that hold. */
GYRE_API int gyre_poll(gyre_loop *loop, gyre_op *op, int fd, uint32_t events, gyre_op_cb callback);
/* These two make `fd` non-blocking, as the accepted socket is. `address` may be NULL in accept. */
GYRE_API int gyre_accept(gyre_loop *loop, gyre_op *op, int fd, struct sockaddr *address,
                         socklen_t *length, gyre_op_cb callback);
GYRE_API int gyre_connect(gyre_loop *loop, gyre_op *op, int fd, const struct sockaddr *address,
                          socklen_t length, gyre_op_cb callback);
/* MSG_WAITALL and MSG_DONTWAIT are refused, here and in the two calls that take a msghdr. */
GYRE_API int gyre_recv(gyre_loop *loop, gyre_op *op, int fd, void *buffer, size_t length, int flags,
                       gyre_op_cb callback);
GYRE_API int gyre_recvmsg(gyre_loop *loop, gyre_op *op, int fd, struct msghdr *message, int flags,
                          gyre_op_cb callback);
/* Sends every byte of at most 1,024 pieces. The sends queued on a stream socket in one turn leave
 * in one syscall. A send that was cancelled part-way reports the bytes that left, and every send
 * that is behind it, or starts before its callback, is cancelled too. */
GYRE_API int gyre_send(gyre_loop *loop, gyre_op *op, int fd, const struct iovec *pieces,
                       size_t count, gyre_op_cb callback);
GYRE_API int gyre_sendmsg(gyre_loop *loop, gyre_op *op, int fd, const struct msghdr *message,
                          int flags, gyre_op_cb callback);
GYRE_API int gyre_shutdown(gyre_loop *loop, gyre_op *op, int fd, int how, gyre_op_cb callback);
/* Releases the fd at once, waits for workers that still use it, and closes it. */
GYRE_API int gyre_close(gyre_loop *loop, gyre_op *op, int fd, gyre_op_cb callback);
GYRE_API int gyre_openat(gyre_loop *loop, gyre_op *op, int dir_fd, const char *path, int flags,
                         mode_t mode, gyre_op_cb callback);
/* An offset of -1 means the file's position. There reads run in order, and so do writes. They keep
 * no order with receives and sends. On a pipe, a terminal or a socket, a write that was cancelled
 * part-way ends as such a send does, and takes the later writes along. */
GYRE_API int gyre_read(gyre_loop *loop, gyre_op *op, int fd, void *buffer, size_t length,
                       int64_t offset, gyre_op_cb callback);
GYRE_API int gyre_write(gyre_loop *loop, gyre_op *op, int fd, const void *buffer, size_t length,
                        int64_t offset, gyre_op_cb callback);
/* At most 1,024 pieces. gyre_writev writes every byte, as gyre_send sends them: its result is their
 * number or an error, unless it was cancelled part-way. At the position, a failure takes the later
 * writes along. */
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

/* The callback gets -ECANCELED, or the real result if that came first. -ENOENT if not active. */
GYRE_API int gyre_cancel(gyre_loop *loop, gyre_op *op);
/* Cancels an active operation when the loop's time reaches `deadline_ns`, with -ETIMEDOUT in place
 * of -ECANCELED. Another call moves the deadline, and UINT64_MAX removes it. -ENOENT if not active.
 */
GYRE_API int gyre_set_deadline(gyre_loop *loop, gyre_op *op, uint64_t deadline_ns);

/* As the fd of a chained operation: the one that its predecessor makes, or else uses. */
enum { GYRE_PREVIOUS_FD = -0x10000 };
/*
 * Chains `op` behind `previous`, and returns it for the call that starts it:
 *
 *   gyre_fsync(loop, gyre_after(&write, &sync), fd, true, on_sync);
 *
 * It is as if that call came just before the callback of `previous`. If that one fails, or writes
 * less than it was given, the rest of the chain is cancelled, except that a gyre_close still closes
 * its fd. Callbacks come in order, but one that is itself cancelled while it waits, or whose fd is
 * released, calls back at once. The start gives -ENOENT unless `previous` is active, and -EBUSY if
 * it has a successor. A `previous` of NULL chains nothing.
 */
GYRE_API gyre_op *gyre_after(gyre_op *previous, gyre_op *op);

/*
 * Call this before close(2) on an fd that operations have used. It stops the fd's watcher and
 * cancels its operations, and when it returns 0 the loop no longer holds the file. -EBUSY means
 * that a worker or the kernel is still inside a file operation; gyre_close waits for that. It also
 * means that the loop has changed thread while a child that ran no fork handler had its ring. The
 * fd may then be closed, but its file stays open until that child execs or ends.
 * After gyre_recv_multishot, a result above 0 is a success that dropped so many unread bytes.
 */
GYRE_API int gyre_release_fd(gyre_loop *loop, int fd);

/*
 * A job whose `run` makes the file call that `request` describes. It takes the route of the file
 * operations above, as far as `flags` allow, and `run` is called only if that ends on a worker.
 * Otherwise the loop stores the call's result in `*result`. Either way `callback` follows, as for
 * any job. A kind of 0 stands for any other call, on `fd` unless that is -1.
 *
 * Returns 1 if the call has been made inline, else 0 or an error. Only a read's or a write's memory
 * is used after that. On one fd, a close waits for all earlier jobs that the backend holds, a kind
 * of 0 for its reads and writes, and any other call that is no read or write for its writes. Later
 * jobs wait behind a kind of 0. Writes that the backend holds are finished when the process exits.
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
 * These call back for each result. The last callback has an error, or 0 for the end of a stream,
 * and only in that one is the operation inactive. A cancel or a deadline ends them, and loses
 * nothing: what has not been called back stays for the next operation.
 */

/* Each result is a non-blocking socket. A shortage of fds or memory is waited out. */
GYRE_API int gyre_accept_multishot(gyre_loop *loop, gyre_op *op, int fd, gyre_op_cb callback);
/* Each result counts bytes of a stream socket, in the loop's memory: see gyre_received. The loop
 * may receive ahead. So until the fd is released, only this, and gyre_recv and gyre_try_recv
 * without flags, may read it. Other operations that would are refused with -EBUSY. To pass the
 * socket on, end this, call gyre_try_recv with MSG_DONTWAIT until it gives -EAGAIN, and then
 * release it. */
GYRE_API int gyre_recv_multishot(gyre_loop *loop, gyre_op *op, int fd, gyre_op_cb callback);
/* Each result is the signal's number. Signals that precede a callback merge into it. The handler
 * is the loop's until the last such operation in the process has ended. */
GYRE_API int gyre_catch_signal(gyre_loop *loop, gyre_op *op, int signal_number,
                               gyre_op_cb callback);

/* Messages between threads. Embed a gyre_message in the payload, which changes hands uncopied. */
typedef struct gyre_message {
  struct gyre_message *next;
} gyre_message;

typedef struct gyre_channel {
  void *state[16];
} gyre_channel;

/* Safe from any thread. One sender's messages keep their order, and wait for a receiver. */
GYRE_API void gyre_channel_send(gyre_channel *channel, gyre_message *message);
/* Each result is 1: see gyre_received. A channel has one receiver at a time, or -EBUSY. */
GYRE_API int gyre_channel_receive(gyre_loop *loop, gyre_op *op, gyre_channel *channel,
                                  gyre_op_cb callback);

/* In a callback with a positive result: the message, which is now yours, or the bytes, which last
 * until the callback returns or runs the loop. */
GYRE_API void *gyre_received(const gyre_op *op);
/* Back-pressure: a paused operation calls back only for a cancel or its deadline. -ENOENT if it is
 * not active, and -EINVAL if it is not multishot. */
GYRE_API int gyre_pause(gyre_loop *loop, gyre_op *op);
GYRE_API int gyre_resume(gyre_loop *loop, gyre_op *op);

/* ---- Operations that move bytes without a copy ---- */

/* The first two keep their order with a socket's receives and sends, and the release of either fd
 * cancels them. Either may be GYRE_PREVIOUS_FD, and is then the one that a successor gets.
 * Otherwise that is the first. */

/* Waits for bytes on `from_fd`, moves up to `length` of them, and ends when `to_fd` has taken them
 * all. Each is a stream socket or a pipe, and is made non-blocking. 0 is the end of the input. A
 * cancel or a deadline that loses bytes which were taken gives -ECONNABORTED, as do the sends that
 * are behind it or start before its callback. */
GYRE_API int gyre_splice(gyre_loop *loop, gyre_op *op, int from_fd, int to_fd, size_t length,
                         gyre_op_cb callback);
/* As gyre_send, for `length` bytes of a file. It is short if the file ends first, unless `length`
 * is SIZE_MAX, which means "to the end". `fd` is a stream socket, and is made non-blocking. While a
 * worker has it, it is a file operation on both fds. */
GYRE_API int gyre_sendfile(gyre_loop *loop, gyre_op *op, int fd, int file_fd, int64_t offset,
                           size_t length, gyre_op_cb callback);
/* As gyre_send, but the kernel may send from `bytes` itself. The one callback comes when it no
 * longer needs them, which can be after those of later sends. No cancel takes them back. Until then
 * gyre_release_fd gives -EBUSY, although the fd may be closed, and gyre_close closes it at once but
 * calls back afterwards. */
GYRE_API int gyre_send_zero_copy(gyre_loop *loop, gyre_op *op, int fd, const void *bytes,
                                 size_t length, gyre_op_cb callback);

/* ---- UDP in batches ---- */

typedef union gyre_address {
  struct sockaddr any; /* its family is AF_UNSPEC where there is no address */
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
} gyre_address;

/* One datagram, or a run of them between the same two addresses. Every field is public. */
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

/* At most 1,024 entries. The result counts those that left. It is short if the next one failed or
 * was cancelled, and then part of that one's run may have left. */
GYRE_API int gyre_send_datagrams(gyre_loop *loop, gyre_op *op, int fd,
                                 const gyre_datagram *datagrams, size_t count, gyre_op_cb callback);
/* Waits for one, and fills up to `count` entries. The result is their number. Both calls give
 * -EPROTOTYPE for a socket that is not UDP. */
GYRE_API int gyre_recv_datagrams(gyre_loop *loop, gyre_op *op, int fd, gyre_datagram *datagrams,
                                 size_t count, gyre_op_cb callback);

/* ---- Hosts and ports ---- */

enum {
  GYRE_LISTEN_UDP = 1,
  GYRE_LISTEN_SHARED = 2, /* SO_REUSEPORT, for a listener in each loop */
  GYRE_LISTEN_GRO = 4,    /* an entry of gyre_recv_datagrams may hold a run, of up to 64 KiB */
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

/* For their `flags`, alone: the calls are read, write and writev, so the fd need be no socket. */
enum { GYRE_ANY_FD = 0x1000000 };

/* recv and sendmsg, as the loop counts them and a research backend may shorten them. They block if
 * the socket does, unless `flags` has MSG_DONTWAIT. */
GYRE_API ssize_t gyre_try_recv(gyre_loop *loop, int fd, void *buffer, size_t length, int flags);
GYRE_API ssize_t gyre_try_send(gyre_loop *loop, int fd, const struct iovec *pieces, size_t count,
                               int flags);
/* connect(2), with any error that the setting `inject` adds. It may give -EINPROGRESS. */
GYRE_API int gyre_try_connect(gyre_loop *loop, int fd, const struct sockaddr *address,
                              socklen_t length);

enum {
  /* The backend may receive ahead of gyre_try_recv and gyre_recv without flags, while the socket is
   * awaited with GYRE_HINT. Any other way of reading it misses those bytes. */
  GYRE_READ_AHEAD = 1,
  /* Inside a run, gyre_try_send may copy the bytes and report them as sent. They leave by the end
   * of the poll phase or the start of the next, and before an exit or a fork. */
  GYRE_WRITE_BEHIND = 2,
};

/* Lets the loop buffer a non-blocking stream socket while it is busy with small transfers, or with
 * `modes` of 0 stops that. Bytes that were received ahead stay for gyre_try_recv until
 * gyre_release_fd, which must precede the close. */
GYRE_API int gyre_buffer_socket(gyre_loop *loop, int fd, unsigned modes);
/* Sends what GYRE_WRITE_BEHIND holds, for all sockets. -EAGAIN if `fd` has no room for its part. */
GYRE_API int gyre_flush_sends(gyre_loop *loop, int fd);

/* Each gives what the blocking syscall would, if it is sure not to wait for a disk. Otherwise it
 * gives -EAGAIN and has done nothing, though a read may have written to its buffers. They also give
 * -EAGAIN for a read above 512 KiB, and after 256 calls or 4 MiB in a turn. Some files earn trust
 * only through the operations above: see docs/architecture.md. */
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
  uint64_t backend_calls;    /* syscalls of the backend: waits, submissions, changes of interest */
  uint64_t backend_rebuilds; /* times the backend started afresh because the loop changed thread */
  uint64_t submissions;      /* ring entries submitted */
  uint64_t io_calls;         /* syscalls that the loop made to move data or to ask a cache */
  uint64_t file_ops;
  uint64_t file_ops_pooled; /* those that needed a worker */

  /* These count only after gyre_measure_time. */
  uint64_t phase_ns[GYRE_PHASE_CLOSE + 1]; /* by gyre_phase; the poll phase includes wait_ns */
  uint64_t wait_ns;                        /* time in the backend's wait, asleep or not */
  uint64_t callbacks;
  uint64_t slowest_callback_ns;
  uint64_t timers_fired;
  uint64_t timer_late_ns; /* the sum, from each deadline to its callback */
  uint64_t timer_late_max_ns;
  uint64_t batches;        /* poll phases that had events */
  uint64_t batched_events; /* and the events of them all */
  uint64_t largest_batch;
  uint64_t pool_jobs;    /* jobs and file operations that a worker has taken */
  uint64_t pool_wait_ns; /* the sum of their times in its queue */
  uint64_t pool_wait_max_ns;

  /* These always count: the rounds of wake-ups among `events` that came with a job. */
  uint64_t shared_events;
  uint64_t shared_events_waiting;

  /* These too: the bytes that the backend moved, and not a syscall of the loop or a worker. */
  uint64_t backend_bytes_received, backend_bytes_sent; /* sockets */
  uint64_t backend_bytes_read, backend_bytes_written;  /* files */
} gyre_counters;

/* Fills the first `size` bytes of `out`. Fields that this release lacks read as 0. */
GYRE_API void gyre_loop_counters(const gyre_loop *loop, gyre_counters *out, size_t size);
/* Starts to count idle_ns, and to tell waiting events from those that ended a sleep. */
GYRE_API void gyre_measure_idle(gyre_loop *loop);
/* idle_ns, with the sleep under way. Safe from any thread. */
GYRE_API uint64_t gyre_idle_ns(const gyre_loop *loop);
/* Starts to time phases, callbacks and the pool's queue, from the next call of gyre_run. */
GYRE_API int gyre_measure_time(gyre_loop *loop);
/* Which callback took slowest_callback_ns, in words, or "". The loop owns the text. */
GYRE_API const char *gyre_slowest_callback(const gyre_loop *loop);

/* ---- Tracing, for layers on top of this API. $GYRE_TRACE switches it on ---- */

typedef void (*gyre_function)(void);

/* What a trace and gyre_slowest_callback say about a source. New fields go at the end. */
typedef struct gyre_description {
  const char *name; /* must outlast the callback */
  gyre_function function;
  const char *path; /* or NULL */
  int fd;           /* or -1 */
  int64_t result;   /* what the callback is about to get: a result, a status or events */
} gyre_description;

/* Amends a description, so that it names the layer's user in place of the layer. `function` comes
 * in as the source's callback. For a job it may be called on a worker, just before `run`. */
typedef void (*gyre_describer)(const gyre_source *source, gyre_description *description);
GYRE_API void gyre_loop_set_describer(gyre_loop *loop, gyre_describer describer);

/* Fixed when the loop is made. */
GYRE_API bool gyre_loop_traced(const gyre_loop *loop);
/* Shows work of your own as an operation. Both ends give the same `id` and `name`. */
GYRE_API void gyre_trace_begin(gyre_loop *loop, const void *id, const char *name, int fd);
GYRE_API void gyre_trace_end(gyre_loop *loop, const void *id, const char *name, int64_t result);

#ifdef __cplusplus
}
#endif

#endif
