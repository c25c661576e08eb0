/*
 * Operations.
 *
 * Those on a socket wait in two queues, one for each direction. Only a queue's head is with the
 * backend, so order holds whatever the backend does. File operations run side by side, except the
 * reads, and the writes, at a file's position.
 */
#ifndef GYRE_OP_H
#define GYRE_OP_H

#include "fd/fd.h"
#include "observe/live.h"
#include "thread/thread.h"

#include <limits.h>

/* An attempt's result, where -EAGAIN could be the final answer. */
#define WOULD_BLOCK ((ssize_t)INT_MIN)

static inline ssize_t unless_blocked(ssize_t result) {
  return result == -EAGAIN ? WOULD_BLOCK : result;
}

enum { FUTILE_WAKES_MAX = 16 };

/* Readiness that does not help, such as an unread error queue, may last. Then only edges count. */
static inline uint32_t events_after_wakes(int awaited, unsigned futile_wakes) {
  return (uint32_t)awaited | (futile_wakes == FUTILE_WAKES_MAX ? GYRE_EDGE : 0);
}

/* A kind in QUEUE_OTHERS runs itself, through its `begin` and `cancel`. */
enum op_queue_kind { QUEUE_READING, QUEUE_WRITING, QUEUE_POLLS, QUEUE_FILES, QUEUE_OTHERS };

enum data_access { ACCESS_NONE, ACCESS_READS, ACCESS_WRITES, ACCESS_SYNCS, ACCESS_RESIZES };

/* One kind of operation: a row of types.c. */
struct op_type {
  const char *name;
  enum op_queue_kind queue;
  /* Makes the call if it does not block, or else gives WOULD_BLOCK. NULL if it always might. */
  ssize_t (*try_call)(gyre_loop *loop, gyre_request *request);
  /* What a worker calls, for a file operation. */
  ssize_t (*blocking_call)(const gyre_request *request);
  enum data_access access; /* what it does with the bytes of its fd */
  bool has_path;           /* so `fd` is a directory, and may be AT_FDCWD */
  bool has_no_fd;
  bool makes_fd; /* as its result */
  /* Makes it multishot: so many results at most in a turn, each from `try_call`. */
  unsigned results_per_turn;
  /* Optional: readies the fd, just before the operation begins. */
  int (*prepare)(gyre_loop *loop, const gyre_request *request);
  /* For a kind that writes: the result of one that has done all. Less ends a chain. */
  size_t (*whole_result)(const gyre_request *request);
  void (*begin)(gyre_loop *loop, gyre_op *op);
  /* Leads to op_finish, now or later. A multishot kind's must be now. */
  void (*cancel)(gyre_loop *loop, gyre_op *op);
  /* Optional: just before the last callback, even of one that never began. */
  void (*end)(gyre_loop *loop, gyre_op *op);
};

/* In gyre_op.progress. */
enum {
  OP_FINISHED = 1,  /* on the ready queue */
  OP_CANCELLED = 2, /* cancelled while the backend had it */
  OP_CONNECTING = 4,
  OP_DECLINED = 8,   /* not to be offered to the backend again */
  OP_IN_FLIGHT = 16, /* with the backend */
  OP_POOLED = 32,    /* with the pool, or a thread of its own */
  OP_WAITING = 64,   /* in a chain, for its predecessor */
  OP_MULTISHOT = 128,
  OP_PAUSED = 256,
  OP_LINGERING = 512,    /* it has its result, and waits for the kernel: see zero_copy.c */
  OP_MUST_FINISH = 1024, /* it may have changed its file, so no cancel stops the pool's repeat */
};

/* For `gyre stat`, the rest of `progress` has a file call's kind, and why it is not inline. */
enum { OP_KIND_SHIFT = 16, OP_REASON_SHIFT = 24 };

static inline void op_set_reason(gyre_op *op, enum reason reason) {
  op->progress = (op->progress & ((1U << OP_REASON_SHIFT) - 1)) | (unsigned)reason
                                                                      << OP_REASON_SHIFT;
}

static inline enum reason op_reason(const gyre_op *op) {
  return (enum reason)(op->progress >> OP_REASON_SHIFT);
}

/* One direction of a socket. */
struct op_queue {
  gyre_link ops;
  gyre_op *in_flight;   /* the head, or the merged send */
  bool waits_ready;     /* its call would have blocked */
  bool has_received;    /* its last call was a receive that got bytes */
  uint8_t futile_wakes; /* in a row, after which its call would still have blocked */
};

/* The reads, or the writes, at a file's position. */
struct stream {
  gyre_op *first;     /* under way */
  gyre_link behind;   /* through their `source.link` */
  gyre_link waiting;  /* in `typeless_reads`, while it is one that waits */
  size_t done;        /* bytes that a blocking write has moved so far */
  gyre_timer timeout; /* its deadline is 0 unless the call has one */
  mode_t type;
  int flags; /* of the fd, when the operation started */
  bool waits_ready;
  uint8_t futile_wakes;
};

/* The facts of the last fd that took the route. They hold until user code runs. */
struct route_memo {
  int fd;
  enum data_access access;
  unsigned facts;
  uint64_t size;
  bool is_allowed; /* by the sandbox */
};
#define EMPTY_ROUTE_MEMO                                                                           \
  { .fd = -1 }

/* What the next call of a read or a write moves. It may point into itself. */
struct transfer {
  int fd;
  bool reads;
  const struct iovec *iov;
  size_t count, length;
  struct iovec single;
};

/* Of a UDP socket. All zero until udp_examine. */
struct udp_facts {
  sa_family_t family;
  bool has_gso;
  bool reports_headers; /* each datagram's destination and ECN */
};

/* The operations of one fd. */
struct fd_ops {
  /* What each receive and send touches comes first, on few cache lines. */
  struct fd_client client;
  int fd;
  struct op_queue reading, writing;
  gyre_link polls; /* operations that wait for events, in no order */
  gyre_link files; /* file operations */
  gyre_op *closer; /* waits for `files` to empty */
  /* These were cut or have failed, and have yet to call back. Nothing may follow their bytes until
   * then. */
  const gyre_op *cut_send, *cut_write;
  gyre_timer send_retry; /* stands in for readiness, where that says nothing */
  /* The sends that are leaving as one sendmsg. */
  size_t merged_count;
  struct iovec *iov; /* `first_iov`, until more are needed */
  size_t iov_capacity;
  struct iovec first_iov;
  struct msghdr message;
  gyre_op merged;

  gyre_timer deadline; /* no operation's deadline is earlier */
  gyre_link others;    /* those that run themselves, and those that wait in a chain */
  gyre_timer accept_retry;
  bool receives_ahead; /* gyre_recv_multishot has been used */
  struct udp_facts udp;
  int cut_write_error;
  struct stream stream_reads, stream_writes;
};

/* File jobs that operations of the loop's own carry: see file_job.c. */
struct file_jobs {
  gyre_link carriers; /* in the order of submission, under the hook's lock */
  gyre_link queued;   /* those that have yet to take the route */
  gyre_link spare;
  size_t count, queued_count, waiting_count, barrier_count;
  pthread_t thread; /* the last to use the loop while it had carriers */
  struct process_hook exit_hook;
};

/* What splices and sendfiles have left for the next. */
struct relay_state {
  struct relay *spare;
  int pipes[4][2]; /* empty ones */
  size_t pipe_count;
  char *bytes;
};

/* A loop's entry in the list that the signal handler walks. */
struct signal_catcher {
  _Atomic(struct signal_catcher *) next;
  _Atomic uint64_t caught; /* a bit for each signal. It is listed while this is not 0 */
  atomic_bool is_signalled;
  struct mail_waiter waiter;
};

struct op_state {
  gyre_link typeless_reads; /* streams that wait to read a file without a type */
  size_t in_flight;         /* requests that the backend holds */
  size_t pins;              /* zero-copy requests whose bytes the kernel still has */
  struct relay_state relays;
  gyre_link files_queued; /* file operations that the next flush starts */
  gyre_link files_in_flight;
  size_t files_in_flight_count;
  struct file_jobs jobs;
  struct signal_catcher signals;
  struct fd_ops without_fd; /* lists the operations that have none */
  char *received;           /* the bytes of a multishot receive's callback; made on first use */
  struct iovec *registered; /* GYRE_REGISTERED_BUFFERS_MAX of them; made on first use */
  bool released; /* the ready queue may hold operations that must precede the close phase */
};

/* types.c: NULL for a number that is no kind. */
const struct op_type *op_type_of(const gyre_request *request);

static inline bool op_is_file(const gyre_op *op) {
  return op_type_of(&op->request)->queue == QUEUE_FILES;
}

/* In a queue, that is one of its parts: see relay.c. */
static inline bool op_is_relay(const gyre_op *op) {
  return op->request.kind == GYRE_REQUEST_SPLICE || op->request.kind == GYRE_REQUEST_SENDFILE;
}

/* Whether send_merge.c makes its requests. */
static inline bool op_is_merged_send(const gyre_op *op) {
  return op->request.kind == GYRE_REQUEST_SEND || op->request.kind == GYRE_REQUEST_SEND_ZERO_COPY;
}

static inline bool op_is_send(const gyre_op *op) {
  return op_is_merged_send(op) || op->request.kind == GYRE_REQUEST_SENDMSG || op_is_relay(op);
}

static inline bool op_is_pinned(const gyre_op *op) {
  return (op->request.kind == GYRE_REQUEST_SEND_ZERO_COPY ||
          op->request.kind == GYRE_REQUEST_CLOSE) &&
         op->request.flags > 0;
}

/* What a send gets that starts while the stream is cut. */
static inline ssize_t cut_error(const struct fd_ops *ops) {
  return ops->cut_send->result < 0 ? ops->cut_send->result : -ECANCELED;
}

static inline gyre_op *op_of_fd_link(gyre_link *link) {
  return GYRE_CONTAINER_OF(link, gyre_op, fd_link);
}

static inline gyre_op *head_of(const struct op_queue *queue) {
  return gyre_list_empty(&queue->ops) ? NULL : op_of_fd_link(queue->ops.next);
}

/* op.c. A public function ends in one of these two. */
int op_start(gyre_loop *loop, gyre_op *op, const gyre_request *request, gyre_op_cb callback);
int op_refuse(gyre_op *op, int error);

#define START(what, ...)                                                                           \
  op_start(loop, op, &(gyre_request){.kind = GYRE_REQUEST_##what, __VA_ARGS__}, callback)

/* Begins an operation that has waited in a chain, or finishes it with the reason why it cannot. */
void op_begin_late(gyre_loop *loop, gyre_op *op);
/* Whether the backend took it. */
bool op_offer(gyre_loop *loop, gyre_op *op);
void op_complete_request(gyre_host *host, gyre_request *request, ssize_t result);
void op_finish(gyre_loop *loop, gyre_op *op, ssize_t result);
void op_dispatch(gyre_loop *loop, gyre_op *op);
/* A timer that keeps no loop alive, and that the program does not see. */
void op_timer_start(gyre_loop *loop, gyre_timer *timer, uint64_t delay_ns, gyre_timer_cb callback);
void op_timer_start_at(gyre_loop *loop, gyre_timer *timer, uint64_t deadline_ns,
                       gyre_timer_cb callback);
void op_describe(const gyre_op *op, gyre_description *out);

/* chain.c */
void chain_add(gyre_loop *loop, gyre_op *previous, gyre_op *op);
/* Just before the callback of an operation that has a successor. */
void chain_continue(gyre_loop *loop, gyre_op *op);
/* For one that waits. A close goes on waiting, unless its fd is being released. */
void chain_cancel(gyre_loop *loop, gyre_op *op, bool ends_close);
/* In a forked child: cancels what waits for an operation that stays the parent's. */
void chains_leave_parent(gyre_loop *loop, struct fd_ops *ops);

/* deadline.c: for an operation that has one, and has joined a list of these. */
void deadline_watch(gyre_loop *loop, struct fd_ops *ops, const gyre_op *op);

/* multishot.c */
/* For one at the head of its socket's reading queue. */
void multishot_wait(gyre_loop *loop, struct fd_ops *ops, const gyre_op *op);
/* It may have a result, which its `try_call` is asked for in the poll phase. */
void multishot_wake(gyre_loop *loop, gyre_op *op);
/* For one that the poll phase has reached. False if there is nothing to call back. */
bool multishot_take(gyre_loop *loop, gyre_op *op);
extern const struct op_type accept_multishot_type, recv_multishot_type;

/* Each in the file of its name. */
extern const struct op_type catch_signal_type, channel_receive_type, resolve_type,
    connect_host_type;

/* udp.c: -EPROTOTYPE for any other socket. */
int udp_examine(gyre_loop *loop, int fd);
extern const struct op_type send_datagrams_type, recv_datagrams_type;

/* lookup.c: in a forked child, cancels those that the parent's workers have. */
void lookups_leave_parent(gyre_loop *loop);
/* connect_host.c: follows that, and cancels those that have their addresses. */
void connects_leave_parent(gyre_loop *loop);

/* fd_ops.c */
void fd_ops_init(struct fd_ops *ops, int fd);
struct fd_ops *fd_ops_open(gyre_loop *loop, int fd, int *error);
/* Those of the fd, or `without_fd`. */
struct fd_ops *fd_ops_of(gyre_loop *loop, const gyre_op *op);
void fd_ops_each(gyre_loop *loop, void (*visit)(gyre_loop *, struct fd_ops *));
/* Calls `visit` for each operation, and more than once if that finishes others. */
void fd_ops_visit(gyre_loop *loop, struct fd_ops *ops, void (*visit)(gyre_loop *, gyre_op *));
int fd_ops_release(gyre_loop *loop, struct fd_ops *ops);
void fd_ops_recall(gyre_loop *loop, const struct fd_ops *ops);
int make_nonblocking(gyre_loop *loop, int fd);
/* A `prepare` for a kind that needs no more. */
int prepare_nonblocking(gyre_loop *loop, const gyre_request *request);
/* -EBUSY if the loop may have received bytes ahead, which a syscall on the fd would miss. */
int check_not_read_ahead(const gyre_loop *loop, int fd);

/* queue.c */
void queues_flush(gyre_loop *loop, struct fd_client *client);
uint32_t queues_interest(gyre_loop *loop, const struct fd_client *client);
void queues_report(gyre_loop *loop, struct fd_client *client, int events);
void queue_add(gyre_loop *loop, struct fd_ops *ops, gyre_op *op);
void queue_complete(gyre_loop *loop, gyre_op *op, ssize_t result);
void queue_cancel(gyre_loop *loop, gyre_op *op);
/* Whether nothing has to leave before this operation of the writing queue. */
bool queue_may_write(const gyre_loop *loop, const struct fd_ops *ops, const gyre_op *op);

/* send_merge.c */
gyre_op *sends_merge(gyre_loop *loop, struct fd_ops *ops);
bool merged_send_includes(const struct fd_ops *ops, const gyre_op *op);
void merged_send_complete(gyre_loop *loop, struct fd_ops *ops, ssize_t result);
/* Finishes any queued operation with `error`. A send that leaves a gap takes the later ones along.
 */
void queued_op_abort(gyre_loop *loop, struct fd_ops *ops, gyre_op *op, ssize_t error);
/* Ends the queued sends, and those that start before `cut` has called back. */
void sends_cut(gyre_loop *loop, struct fd_ops *ops, const gyre_op *cut, ssize_t error);

/* relay.c. Unless a try gives WOULD_BLOCK, the part has left its queue or has paused. */
ssize_t relay_try(gyre_loop *loop, gyre_op *part, bool just_woken);
void relay_abort(gyre_loop *loop, const gyre_op *part, ssize_t error);
void relays_leave_parent(gyre_loop *loop);
void relays_free(gyre_loop *loop);
extern const struct op_type splice_type, sendfile_type;

/* zero_copy.c */
/* Whether the backend is to be asked for the rest of this send. */
bool zero_copy_suits(gyre_loop *loop, const gyre_op *op);
void *zero_copy_pin(gyre_host *host, gyre_request *request);
void zero_copy_unpin(gyre_host *host, void *pin);
/* In place of the ready queue, for an operation that has finished with pins. */
void zero_copy_linger(gyre_loop *loop, gyre_op *op);
/* Whether sends linger on the fd. A `closer` then calls back only after them. */
bool zero_copy_release(gyre_loop *loop, struct fd_ops *ops, gyre_op *closer);
/* The kernel has the parent's pages, and not the child's. */
void zero_copy_leave_parent(gyre_loop *loop);
extern const struct op_type send_zero_copy_type;

/* send_datagrams.c: sends those at the head of the queue together, if there are several. False if
 * it has left some that should go one by one, without waiting for the backend. */
bool datagrams_send(gyre_loop *loop, struct fd_ops *ops);

/* socket_calls.c */
/* Whether the backend, or virtual time, may shorten transfers. */
bool limits_transfers(const gyre_loop *loop);
/* How much of `length` they let one call move. */
size_t transfer_limit(gyre_loop *loop, int fd, size_t length, int direction);
size_t limit_iov(gyre_loop *loop, int fd, struct iovec *iov, size_t count);
ssize_t try_accept(gyre_loop *loop, gyre_request *request);
ssize_t try_connect(gyre_loop *loop, gyre_request *request);
ssize_t try_recv(gyre_loop *loop, gyre_request *request);
ssize_t try_recvmsg(gyre_loop *loop, gyre_request *request);
ssize_t try_sendmsg(gyre_loop *loop, gyre_request *request);
ssize_t try_shutdown(gyre_loop *loop, gyre_request *request);
ssize_t try_waitid(gyre_loop *loop, gyre_request *request);
/* For an operation of the reading queue that would block: WOULD_BLOCK, unless that is for ever. */
ssize_t try_after_shutdown(gyre_loop *loop, gyre_request *request);

/* transfer.c. `done` bytes of the request have moved. */
void transfer_init(struct transfer *transfer, const gyre_request *request, size_t done);
/* One blocking call, on any fd for the same file. An offset of -1 means the position. */
ssize_t transfer_call(const struct transfer *transfer, int fd, int64_t offset);
/* Gives the size of the whole request, or an error. */
ssize_t transfer_all(const gyre_request *request, size_t done);

/* registered.c: tells a new backend of the buffers. */
void registered_buffers_announce(gyre_loop *loop);

/* stream_calls.c, for the stream's first operation. Beside WOULD_BLOCK, a try may ask for the
 * blocking call to be made elsewhere. */
#define NEEDS_WORKER (WOULD_BLOCK + 1) /* it is sure to end */
#define NEEDS_THREAD (WOULD_BLOCK + 2) /* it may not */
ssize_t stream_try_call(gyre_loop *loop, const struct stream *stream);
ssize_t stream_blocking_call(const gyre_request *request, size_t done);
/* How long the blocking call would wait, or -1. */
int64_t stream_timeout_ns(const struct stream *stream);

/* stream.c: NULL unless it is a read or a write at the position. */
struct stream *stream_of(const gyre_loop *loop, const gyre_op *op);
void stream_start(gyre_loop *loop, struct stream *stream, gyre_op *op);
uint32_t stream_interest(const struct stream *stream);
void stream_report(gyre_loop *loop, struct stream *stream, int events);
/* These are for its first operation. When that leaves, the next flush starts the second. */
void stream_finish(gyre_loop *loop, struct stream *stream, ssize_t result);
/* A signalfd is ready only for the thread that has the signal. Any other that polls its epoll set
 * drops the event, so the loop's thread has to look for itself. */
void streams_poll_typeless(gyre_loop *loop);
void stream_leave(gyre_loop *loop, struct stream *stream);

/* file_route.c. The owner of an operation sets its `job.run`, which stores the blocking call's
 * result, and its `job.callback`, which hears of the end. */
/* Precedes the other steps. No user code runs between them, as one may ask for a survey. */
void route_begin(gyre_loop *loop, const gyre_request *request);
ssize_t route_try_inline(gyre_loop *loop, gyre_request *request);
void route_to_backend(gyre_loop *loop, gyre_op *op, struct route_memo *memo);
/* Why route_try_inline has just had an answer. */
enum reason reason_for_answer(const gyre_loop *loop);
/* Why a call goes to the pool, if it was refused inline for `reason` and the backend was not asked.
 */
enum reason reason_without_ring(const gyre_loop *loop, enum reason reason);
/* The error that virtual time injects in place of the call, or 0. */
int route_injected_error(const gyre_loop *loop, const gyre_request *request);
void route_skip_call(gyre_job *job);
void route_count(gyre_loop *loop, const gyre_op *op, enum route route, enum reason reason);
submit_fn submitter_of(const gyre_request *request, bool is_direct);
void route_to_pool(gyre_loop *loop, gyre_op *op);
/* For a job that goes to the pool without route_to_backend. */
void route_attach_survey(gyre_loop *loop, gyre_job *job, const gyre_request *request,
                         const ssize_t *result);
void route_complete(gyre_loop *loop, gyre_op *op, ssize_t result);
void route_forget_backend(gyre_loop *loop);

/* file.c */
void file_add(gyre_loop *loop, struct fd_ops *ops, gyre_op *op);
void file_finish(gyre_loop *loop, gyre_op *op, ssize_t result);
/* For when an operation has left the fd's `files`. */
void file_resume_close(gyre_loop *loop, const struct fd_ops *ops);
void files_flush(gyre_loop *loop);
void file_cancel(gyre_loop *loop, gyre_op *op);
void files_forget_pool(gyre_loop *loop);

/* file_job.c */
void file_jobs_start(gyre_loop *loop);
/* Tells the exit hook that the loop is this thread's now. */
void file_jobs_claim(gyre_loop *loop);
void file_jobs_leave_parent(gyre_loop *loop);
void file_jobs_free(gyre_loop *loop);

#endif
