/*
 * The io_uring backend.
 *
 * The ring defers its task work to our own enter calls, as every other mode interrupts the
 * program's syscalls. That binds it to one thread, so it is made disabled, enabled by the first
 * thread that waits, and made anew if the loop moves. Entries that name an fd are written only on
 * the way into an enter, so none is left to meet a reused fd number or new credentials.
 */
#ifndef GYRE_RING_H
#define GYRE_RING_H

#include "base/base.h"
#include "time/time.h"

#include <gyre/backend.h>

#include <liburing.h>

/* Newer than liburing 2.3. */
#define RING_FEAT_NO_IOWAIT (1U << 17)
#define RING_ENTER_NO_IOWAIT (1U << 7)
enum { RING_OP_FTRUNCATE = 55 };

enum { DEFAULT_ENTRIES = 256 };

/* A thread with this many closed rings (closed.c) waits for their teardown before it makes or
 * closes another. Well before that, its new loops start without a ring. */
enum { CLOSED_MAX = 32, CLOSED_BEFORE_POSTPONING = 8 };

/* user_data is a tag, a generation, and an fd or a ticket's index: never a pointer. */
enum tag { TAG_IGNORE, TAG_WATCH, TAG_REQUEST, TAG_FENCE, TAG_SEND, TAG_LIFELINE };

static inline uint64_t pack(enum tag tag, uint16_t generation, uint32_t index) {
  return (uint64_t)tag << 48 | (uint64_t)generation << 32 | index;
}

struct watch {
  uint32_t events;
  int32_t fired; /* events, or an error, that the next wait reports */
  int32_t next_to_arm, next_fired;
  uint32_t requests; /* on this fd */
  uint32_t releases; /* after which it may stand for another file */
  uint16_t generation;
  uint8_t polls; /* in the kernel, counting removed ones until their last completion */
  bool armed : 1, listed_to_arm : 1, listed_fired : 1, doubtful : 1;
  bool busy : 1;    /* it last fired in a large batch */
  bool is_held : 1; /* by a retired ring */
};

struct ticket {
  gyre_request *request;
  void *pin; /* the host's, once a zero-copy send has completed and left its bytes in use */
  int pinned_fd;
  uint32_t pinned_releases; /* of that fd, at the time */
  uint32_t next_free;
  int32_t result;
  uint16_t generation;
  uint8_t awaited; /* completions: the request's, and its fence's */
  bool uses_worker, is_cancelled;
  bool awaits_notice; /* the second CQE of a zero-copy send, which may outlast the request */
  bool has_notice;
  bool is_retired;    /* a retired ring has it */
  bool must_be_whole; /* with RWF_NOWAIT, a short count only says where it would have waited */
};

struct fd_list {
  int first, last;
};

struct retired_ring {
  struct retired_ring *next;
  int lifeline_fd;
};

struct ring {
  gyre_backend backend;
  gyre_host *host;
  struct io_uring uring;
  bool exists;
  bool is_postponed;    /* it will be made for the first work that needs it */
  unsigned declined;    /* watches and requests, while it was postponed */
  int reserved_fds[2];  /* they stand for a postponed ring's, or are -1 */
  int side_fd, wake_fd; /* the loop's own files, or -1 */
  int error;            /* sticks once the kernel has refused the ring for good */
  unsigned entries, setup_flags, enter_flags;
  bool takes_edges, takes_sockets, takes_files;
  bool may_fall_back; /* "auto" chose it */
  uint64_t maker;     /* the thread that made it */
  uint64_t owner;     /* the thread that enabled it, or 0 */
  int lifeline_fd;    /* a pipe that hangs up when the kernel has torn the ring down */
  int notify_fd;      /* an eventfd for embedders, or -1 */
  bool notifies;      /* it is registered with this ring */
  bool completed;     /* a request has, since the last wait */
  bool waiting;       /* what is reaped now is reported before any user code runs */

  struct watch *watches;
  size_t watch_count;
  struct fd_list to_arm, fired;

  struct io_uring_buf_ring *buffers; /* provided ones; mapped with the first */
  uint16_t buffers_taken;            /* the kernel's head in that ring */

  struct {
    size_t requests;
    int shared_fd;      /* of the O_DIRECT transfers that they are, or -1 */
    unsigned old_limit; /* of the thread's workers, while it is lowered to one; else 0 */
    bool are_unavailable;
  } workers;

  struct {
    struct iovec buffers[GYRE_REGISTERED_BUFFERS_MAX];
    uint64_t wanted, pinned; /* a bit for each */
    bool has_table;
  } registered;

  gyre_batched_send *sends; /* the batch under way */
  size_t sends_awaited;

  struct process_hook fork_hook;
  struct retired_ring *retired; /* closed, and not yet torn down: see teardown.c */
  bool polls_lifeline;          /* of the first of those */

  struct ticket *tickets;
  size_t ticket_count, tickets_used, tickets_held;
  size_t tickets_retired;    /* among those held */
  size_t pins, pins_retired; /* tickets that have one. They do not count as held */
  uint32_t free_ticket;      /* its index plus one, or 0 */
};

/* setup.c */
int ring_configure(struct ring *ring);
/* Makes the ring, or postpones that. */
int ring_begin(struct ring *ring);
void ring_destroy(struct ring *ring);
/* -EPERM if the loop may fall back, and a syscall on it might now be fatal. */
int ring_check_sandbox(const struct ring *ring);
int ring_claim(struct ring *ring);
/* Claims it for a watch, a request or a batch that may be declined. */
bool ring_takes_work(struct ring *ring);
/* Whether the kernel knows the opcode. */
bool ring_has_opcode(const struct ring *ring, int opcode);
bool ring_is_claimed(const struct ring *ring);

/* closed.c */
/* For each thread that makes or enables a ring. */
void closed_rings_enlist(uint64_t thread_id);
/* Closes the ring's fd, and takes over its mappings. */
void closed_rings_add(struct ring *ring);
/* This thread's. */
unsigned closed_rings_count(void);
/* Starts the teardown of this thread's. */
void closed_rings_release(void);

/* teardown.c */
/* Ends this thread's closed rings and this idle one, and waits for the kernel to tear them down. */
void ring_end_with_closed(struct ring *ring);
/* Ends the ring. Its watches, and the requests that it left undone, can then start again. */
void ring_abandon(struct ring *ring);
/* Declines the retired requests, if their rings have been torn down. */
void retired_collect(struct ring *ring, int timeout_ms);
/* The same, or else makes the next wait end when that may be so. */
void retired_watch(struct ring *ring);
void retired_free(struct ring *ring);
bool ring_holds_fd(gyre_backend *backend, int fd);

/* queue.c */
bool ring_make_room(struct ring *ring, unsigned entries);
struct io_uring_sqe *ring_get_sqe(struct ring *ring);
void ring_queue_cancel(struct ring *ring, uint64_t target);
int ring_enter(struct ring *ring, int64_t timeout_ns, const sigset_t *mask);
void ring_start(gyre_backend *backend);
bool ring_has_kernel_work(const struct ring *ring);
void ring_reap(struct ring *ring);
bool ring_await(struct ring *ring);

/* watch.c */
struct watch *watch_reserve(struct ring *ring, int fd);
int ring_watch(gyre_backend *backend, int fd, uint32_t before, uint32_t events);
void watches_arm(struct ring *ring);
void watch_complete(struct ring *ring, const struct io_uring_cqe *cqe);
void watches_report(struct ring *ring);
void watches_cancel(struct ring *ring);
void watches_restart(struct ring *ring);

/* buffers.c */
int ring_provide_buffer(gyre_backend *backend, uint32_t id, void *bytes, uint32_t size);
int buffers_register(struct ring *ring);
void buffers_free(struct ring *ring);

/* registered.c */
void ring_register_buffer(gyre_backend *backend, unsigned index, void *memory, size_t length);
/* Makes a prepared read or write a fixed one, if its memory is registered. */
void registered_apply(struct ring *ring, struct io_uring_sqe *sqe);
void registered_unpin(struct ring *ring, uint64_t indexes);

/* send_batch.c */
void ring_send_batch(gyre_backend *backend, gyre_batched_send *sends, size_t count);
void send_complete(struct ring *ring, const struct io_uring_cqe *cqe);

/* One kind of request: a row of types.c. */
struct request_type {
  bool (*suits)(const struct ring *ring, const gyre_request *request);
  void (*prepare)(struct io_uring_sqe *sqe, const gyre_request *request);
  bool uses_disk; /* so a kernel worker may hold its file, and no cancel hurries it */
};

/* types.c: NULL for a kind that the ring never takes. */
const struct request_type *request_type_of(const gyre_request *request);

/* workers.c */
bool may_need_worker(const struct request_type *type, const gyre_request *request);
bool workers_admit(struct ring *ring, const gyre_request *request);
void workers_release(struct ring *ring, bool found_none);
void workers_leave_parent(const struct ring *ring);

/* request.c */
int ring_submit(gyre_backend *backend, gyre_request *request);
void ring_cancel(gyre_backend *backend, gyre_request *request);
void ring_release_fd(gyre_backend *backend, int fd);
void request_complete(struct ring *ring, const struct io_uring_cqe *cqe);
/* For zero-copy sends whose notices a retired ring would get. */
void requests_unpin_acknowledged(struct ring *ring);
void requests_decline(struct ring *ring, bool retired);

#endif
