/*
 * The statistics that every loop keeps for `gyre stat`. They are always on, so they use the clock
 * readings that the loop takes anyway, and a short turn is counted by the inline code here.
 *
 * A loop is busy from the first callback of a run, except while it waits. A turn is the busy time
 * from one poll to the next, during which the loop would not notice an event.
 */
#ifndef GYRE_LIVE_H
#define GYRE_LIVE_H

#include "base/base.h"
#include "live_layout.h"
#include "time/time.h"

/* Why a call took its route. docs/stat.md explains each. A job's flags hold the public ones. */
enum reason {
  REASON_NEEDS_WORKER,
  REASON_BEHIND_CHANGE = GYRE_JOB_BEHIND_CHANGE >> 8,
  REASON_FD_IN_USE = GYRE_JOB_FD_IN_USE >> 8,
  REASON_POOL_BUSY = GYRE_JOB_POOL_BUSY >> 8,
  REASON_POOL_NOT_STARTED = GYRE_JOB_POOL_NOT_STARTED >> 8,
  REASON_CACHED,
  REASON_NONBLOCKING,
  REASON_OFFERED,
  REASON_NOT_CACHED,
  REASON_DIRECT_IO,
  REASON_UNTRUSTED_MOUNT,
  REASON_SPECIAL_FILE,
  REASON_UNPROVEN,
  REASON_ATIME_DUE,
  REASON_SHARED_POSITION,
  REASON_TOO_LARGE,
  REASON_MAY_WRITE,
  REASON_FAILS,
  REASON_TURN_BUDGET,
  REASON_STALL_BACKOFF,
  REASON_SANDBOX,
  REASON_SETTING_OFF,
  REASON_NO_RING,
  REASON_COUNT
};

/* A kind of call is a gyre_request_kind, 0 for any other job, or one that a layer has named. */
enum { FIRST_NAMED_KIND = LIVE_KINDS - GYRE_JOB_KINDS_MAX };

static inline unsigned kind_of_job(unsigned flags, unsigned otherwise) {
  unsigned named = flags / GYRE_JOB_KIND(0) % 256;
  return named > 0 && named <= GYRE_JOB_KINDS_MAX ? FIRST_NAMED_KIND + named - 1 : otherwise;
}

static inline enum reason reason_of_job(unsigned flags) {
  unsigned reason = flags >> 8 & 0xff;
  return reason <= REASON_POOL_NOT_STARTED ? (enum reason)reason : REASON_NEEDS_WORKER;
}

struct live_state {
  struct live_record *record; /* in a forked child, the parent's until live_own has been called */
  uint64_t epoch;             /* of the process that it belongs to */
  bool is_busy;
  uint64_t quiet_ns; /* the last reading of the clock, if no timer has fired since */
  uint64_t socket_calls[SOCKET_CALLS]; /* the record gets them after a long turn, and at a pause */
  struct live_header *header;
  int index; /* of the record in the segment, or -1 if it is private */
  bool is_unlisted;
  uint64_t opened_ns;
};

/* segment.c. Nothing here fails: a loop that cannot be published counts in private memory. */
void live_attach(struct live_state *live);
void live_detach(struct live_state *live);
void live_describe_backend(gyre_loop *loop);

static inline struct live_record *live_own(struct live_state *live) {
  if (UNLIKELY(!is_this_process(live->epoch)))
    live_attach(live);
  return live->record;
}

/* live.c */
void count_time(struct histogram *histogram, uint64_t time_ns, uint64_t count);
/* Ends the turn if the loop is busy, and starts one if `state` is WATCH_RUNNING. */
void live_switch(struct live_state *live, enum watch_state state, uint64_t now_ns);
void live_end_run(struct live_state *live, bool was_nested);
/* Counts `count` timers as being as late as this one. */
void live_count_timers(struct live_state *live, uint64_t deadline_ns, uint64_t now_ns,
                       unsigned count);
void live_count_call(gyre_loop *loop, unsigned kind, enum route route, enum reason reason);

/* Only where no callback has run since the loop last looked for a fork. */
static inline void live_next_turn(struct live_state *live, uint64_t now_ns) {
  struct live_record *record = live->record;
  uint64_t turn_ns = now_ns - record->turn_start_ns;
  if (turn_ns >= FIRST_BUCKET_NS) { /* as it is if the loop was not busy */
    live_switch(live, WATCH_RUNNING, now_ns);
    return;
  }
  record->turn_start_ns = now_ns;
  record->turns.sum_ns += turn_ns;
  record->turns.buckets[0]++;
}

static inline void live_before_callbacks(struct live_state *live) {
  if (UNLIKELY(!live->is_busy))
    live_switch(live, WATCH_RUNNING, real_clock_ns());
}

static inline void live_begin_timers(struct live_state *live, uint64_t deadline_ns,
                                     uint64_t now_ns) {
  uint64_t late_ns = now_ns - deadline_ns;
  live->quiet_ns = 0;
  if (UNLIKELY(!live->is_busy))
    live_switch(live, WATCH_RUNNING, now_ns);
  if (late_ns >= FIRST_BUCKET_NS || !is_surely_this_process(live->epoch)) {
    live_count_timers(live, deadline_ns, now_ns, 1);
    return;
  }
  live->record->timers.sum_ns += late_ns;
  live->record->timers.buckets[0]++;
}

static inline void live_count_socket_call(struct live_state *live, enum socket_call call) {
  live->socket_calls[call]++;
}

#ifdef GYRE_WITHOUT_LIVE_STATS /* only for the scripts that measure costs */
#define live_own(live) ((void)0)
#define live_switch(live, state, now_ns) ((void)(now_ns))
#define live_next_turn(live, now_ns) ((void)(now_ns))
#define live_before_callbacks(live) ((void)0)
#define live_begin_timers(...) ((void)0)
#define live_count_timers(live, deadline_ns, now_ns, count) ((void)(deadline_ns))
#define live_count_call(...) ((void)0)
#define live_count_socket_call(live, call) ((void)(live), (void)(call))
#define live_describe_backend(loop) ((void)0)
#endif

#endif
