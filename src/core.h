/* The loop's state, and what the core's files call in one another. */
#ifndef GYRE_CORE_H
#define GYRE_CORE_H

#include "recent.h"
#include "settings.h"
#include "support.h"
#include "wheel.h"

#include <gyre/backend.h>

#include <stdatomic.h>

enum source_kind {
  SOURCE_TIMER = 1,
  SOURCE_HOOK,
  SOURCE_ASYNC,
  SOURCE_JOB,
  SOURCE_WATCHER,
  SOURCE_OP
};
enum { SOURCE_ACTIVE = 1, SOURCE_UNREF = 2 };

/* What the loop knows about one fd number. */
struct slot {
  gyre_watcher *watcher;
  struct channel *channel; /* its operations; made on first use and kept */
  uint32_t armed;          /* the events that the backend or the side set has */
  int32_t next_dirty;
  uint8_t flags;
};

enum {
  SLOT_DIRTY = 1,      /* on the list that the next flush goes through */
  SLOT_AFRESH = 2,     /* to be watched again even if its events are the same */
  SLOT_IN_SIDE = 4,    /* the backend declined it */
  SLOT_CLASSIFIED = 8, /* the three flags below are known */
  SLOT_STREAM = 16,
  SLOT_HOLDS_PORT = 32,
  SLOT_LOCAL = 64, /* a pipe, a device such as a terminal, or a socket that is not IP */
  SLOT_NONBLOCKING = 128,
};

/* What other threads touch, on cache lines of its own. */
struct mailbox {
  char before[64];
  _Atomic(gyre_link *) finished_jobs; /* a stack, linked through `next` */
  atomic_bool has_mail;
  atomic_bool asleep;       /* a sender must write to `fd` */
  _Atomic uint64_t senders; /* threads that may still touch the loop: see wake.c */
  int fd;
  char after[64];
};

struct gyre_loop {
  uint64_t now_ns;
  uint64_t clock_step_ns;
  size_t references;
  size_t unfinished; /* operations and jobs that await their callback */
  size_t pooled;     /* those of them that the pool has not handed back */
  bool running, stopping;
  struct observer *observer; /* NULL unless the loop is timed or traced */

  gyre_link pending, idle, prepare, check, closing;
  gyre_link ready;       /* for the next poll phase */
  gyre_link ready_last;  /* the same, for GYRE_LAST watchers */
  gyre_link dispatching; /* for this one */
  gyre_link asyncs;
  gyre_link asyncs_in_round;
  gyre_source async_round;
  bool released_ops; /* `ready` may hold operations that must precede the close phase */

  gyre_host host;
  gyre_backend *backend; /* NULL in a forked child until it runs */
  gyre_backend *side;    /* an epoll set for the watches that the backend declines */
  int side_fd;
  bool side_watched, side_ready, side_only;
  bool redo_wait;        /* work changed hands during the wait */
  uint64_t epoch;        /* of the process that made the kernel objects */
  uint64_t forked_epoch; /* of the last child that left its parent's behind */

  struct slot *slots;
  size_t slot_count;
  size_t armed_count;
  int first_dirty, last_dirty;
  size_t flying;          /* requests that the backend holds */
  gyre_link files_queued; /* file operations that the next flush starts */
  gyre_link files_flying;
  uint64_t copy_turn;      /* the turn in which the loop last read from the page cache, */
  size_t copied_bytes;     /* and how much it read then */
  unsigned opens_to_probe; /* see cached.c */
  struct recent_files recent;

  gyre_watcher wake_watcher;
  int embed_fd, embed_signal_fd, embed_backend_fd;
  bool embed_signalled, embed_has_backend;
  sigset_t blocked;
  bool blocks_signals;

  bool measures_idle;
  atomic_uint_fast64_t idle_state; /* see poll.c */
  gyre_counters counters;
  gyre_describer describer;

  struct settings settings;
  bool pins_ports, tries_cache;
  bool reads_ahead; /* the backend may hold bytes, which a receive that went around it would skip */
  uint64_t busy_poll_ns;
  char *wanted_backend;
  const char *backend_name;
  bool chose_backend; /* it was "auto", so the loop may still fall back */
  char reason[ERROR_TEXT_SIZE];

  struct mailbox mailbox;
  struct wheel wheel; /* last, because most of it needs no initialising */
};

static inline gyre_loop *loop_of_host(gyre_host *host) {
  return GYRE_CONTAINER_OF(host, gyre_loop, host);
}

static inline bool has_ready(const gyre_loop *loop) {
  return !gyre_list_empty(&loop->ready) || !gyre_list_empty(&loop->ready_last) ||
         !gyre_list_empty(&loop->dispatching);
}

static inline bool source_active(const gyre_source *source) {
  return (source->flags & SOURCE_ACTIVE) != 0;
}

static inline void source_activate(gyre_loop *loop, gyre_source *source, enum source_kind kind) {
  source->kind = (uint8_t)kind;
  loop->references += source->flags == 0;
  source->flags |= SOURCE_ACTIVE;
}

static inline void source_deactivate(gyre_loop *loop, gyre_source *source) {
  loop->references -= source->flags == SOURCE_ACTIVE;
  source->flags &= SOURCE_UNREF;
}

/* attach.c: the loop's kernel objects */
int attach_backend(gyre_loop *loop);
void detach_backend(gyre_loop *loop);
int fall_back_to_epoll(gyre_loop *loop, const char *cause);
/* False in a forked child, whose inherited backend this drops. */
bool backend_is_ours(gyre_loop *loop);
int ensure_backend(gyre_loop *loop);

/* run.c, poll.c: the phases */
bool must_not_wait(const gyre_loop *loop);
int run_poll(gyre_loop *loop, bool may_wait);
int run_poll_observed(gyre_loop *loop, bool may_wait);
void run_released_ops(gyre_loop *loop);
void flush_work(gyre_loop *loop);
bool has_poll_work(const gyre_loop *loop);

/* arrange.c */
void arrange_batch(gyre_loop *loop, bool mode_waits);

/* wake.c */
int mailbox_open(gyre_loop *loop);
void mailbox_close(gyre_loop *loop);
/* Hands a finished job to its loop. The caller then rings, and touches the job no more. */
struct mailbox *mailbox_put_job(gyre_job *job);
void mailbox_ring_and_leave(struct mailbox *mailbox);
bool mailbox_collect_jobs(gyre_loop *loop); /* whether there were any */
void mailbox_collect(gyre_loop *loop);
void mailbox_forget_sends(gyre_loop *loop);
bool async_round_follows_jobs(const gyre_loop *loop);
void begin_async_round(gyre_loop *loop);
void run_asyncs(gyre_loop *loop);
void run_asyncs_observed(gyre_loop *loop);

/* embed.c */
int embed_attach(gyre_loop *loop);
void embed_close(gyre_loop *loop);
int embed_publish(gyre_loop *loop);
void embed_signal(gyre_loop *loop);

/* slot.c */
int slot_reserve(gyre_loop *loop, int fd);
void slot_mark(gyre_loop *loop, int fd);
uint8_t slot_classify(gyre_loop *loop, int fd);
bool slot_must_stay_unpinned(gyre_loop *loop, int fd, uint8_t kinds);
void slot_disarm(gyre_loop *loop, int fd);
void slot_forget_file(gyre_loop *loop, int fd);
void slots_flush(gyre_loop *loop);
void slots_forget_backend(gyre_loop *loop);
void slots_free(gyre_loop *loop);
void slot_report(gyre_host *host, int fd, int events);

/* watcher.c */
uint32_t watcher_interest(gyre_loop *loop, const gyre_watcher *watcher);
void watcher_report(gyre_loop *loop, gyre_watcher *watcher, int events);
void watcher_dispatch(gyre_loop *loop, gyre_watcher *watcher);

/* Counts a read towards what this turn may copy. False if the turn has copied enough. */
bool reserve_copy(gyre_loop *loop, int fd, size_t length);

/* pool.c */
int pool_submit(gyre_job *job, unsigned flags);
bool pool_withdraw(gyre_job *job);
bool pool_is_serial(void);

#endif
