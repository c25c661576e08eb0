/*
 * The segment: the memory in which a process publishes its statistics, and `gyre stat` reads them.
 *
 * The two may be of different releases. So no field moves or changes its meaning without a new
 * LIVE_VERSION. The header and the record grow at their ends, and the header gives both sizes. It
 * also names the kinds of call and the reasons, so that a reader can show ones that it never knew.
 *
 * The writer takes no lock for the reader, which may find it stopped anywhere. Each figure is
 * therefore one word, and a count only ever rises.
 */
#ifndef GYRE_LIVE_LAYOUT_H
#define GYRE_LIVE_LAYOUT_H

#include <stdint.h>

#define LIVE_FILE_NAME "gyre-stat"
#define LIVE_MAGIC 0x7461747365727967U /* "gyrestat" */

enum { LIVE_VERSION = 1, LIVE_RECORDS_MAX = 128 };

/* ---- Histograms ---- */

/* Bucket 0 has all times under 2^14 ns. Each doubling from there has 8 buckets, up to 2^36 ns. The
 * last has the rest. */
enum {
  FIRST_BUCKET_BITS = 14,
  FIRST_BUCKET_NS = 1 << FIRST_BUCKET_BITS,
  STEP_BITS = 3,
  BUCKETS_PER_DOUBLING = 1 << STEP_BITS,
  BUCKET_COUNT = (36 - FIRST_BUCKET_BITS) * BUCKETS_PER_DOUBLING + 2,
};

struct histogram {
  uint64_t sum_ns;
  uint64_t max_ns; /* bucket 0 may not raise it */
  uint64_t buckets[BUCKET_COUNT];
};

static inline unsigned bucket_of(uint64_t time_ns) {
  if (time_ns < FIRST_BUCKET_NS)
    return 0;
  unsigned bits = 63 - (unsigned)__builtin_clzll(time_ns);
  unsigned bucket = 1 + (bits - FIRST_BUCKET_BITS) * BUCKETS_PER_DOUBLING +
                    (unsigned)(time_ns >> (bits - STEP_BITS)) % BUCKETS_PER_DOUBLING;
  return bucket < BUCKET_COUNT ? bucket : BUCKET_COUNT - 1;
}

/* Its times are below this. */
static inline uint64_t bucket_end_ns(unsigned bucket) {
  if (bucket == BUCKET_COUNT - 1)
    return UINT64_MAX;
  return (uint64_t)(BUCKETS_PER_DOUBLING + bucket % BUCKETS_PER_DOUBLING)
         << (FIRST_BUCKET_BITS - STEP_BITS + bucket / BUCKETS_PER_DOUBLING);
}

/* ---- Stopwatches ---- */

/* A total time and a state in one word. While it runs, it holds the clock minus the total, so a
 * reader sees the time pass without the writer's help. */
enum watch_state { WATCH_STOPPED, WATCH_RUNNING, WATCH_WAITING, WATCH_STATES = 4 };

static inline enum watch_state stopwatch_state(uint64_t watch) {
  return (enum watch_state)(watch % WATCH_STATES);
}

static inline uint64_t stopwatch_total_ns(uint64_t watch, uint64_t now_ns) {
  uint64_t value = watch / WATCH_STATES;
  if (stopwatch_state(watch) != WATCH_RUNNING)
    return value;
  return now_ns > value ? now_ns - value : 0;
}

static inline uint64_t stopwatch_switch(uint64_t watch, enum watch_state state, uint64_t now_ns) {
  uint64_t total_ns = stopwatch_total_ns(watch, now_ns);
  return (state == WATCH_RUNNING ? now_ns - total_ns : total_ns) * WATCH_STATES + state;
}

/* ---- Calls ---- */

enum route { ROUTE_INLINE, ROUTE_RING, ROUTE_POOL, ROUTE_COUNT };
enum { LIVE_KINDS = 128, LIVE_REASONS = 64, LIVE_NAME_SIZE = 24, LIVE_CELLS = 512 };

/* A count of the calls of one kind that took one route for one reason. The key is 0 while unused.
 */
struct call_cell {
  uint64_t key, count;
};

static inline uint64_t call_key_of(unsigned kind, enum route route, unsigned reason) {
  return (uint64_t)(route + 1) << 16 | reason << 8 | kind;
}

enum socket_call { RECV_INLINE, RECV_ON_RING, SEND_INLINE, SEND_ON_RING, SOCKET_CALLS };

/* ---- The segment ---- */

/* One loop's. A later loop that takes it over adds to its counts. */
struct live_record {
  uint64_t busy;          /* a stopwatch, which is stopped outside the loop's runs */
  uint64_t turn_start_ns; /* 0 unless it is busy */
  uint64_t socket_calls[SOCKET_CALLS];
  uint64_t open;  /* a stopwatch, which runs while a loop has the record */
  uint64_t loops; /* how many have had it */
  struct histogram turns, timers;
  char backend[32], backend_reason[384];
  struct call_cell cells[LIVE_CELLS];
};

enum { POOL_LANES = 8 };

/* Submitters and workers write to different cache lines. */
struct live_pool {
  _Alignas(64) uint64_t submitted;
  uint64_t withdrawn, queued_max, size, threads;
  struct {
    _Alignas(64) uint64_t started;
    uint64_t finished;
  } lanes[POOL_LANES];
  struct histogram waits; /* of a sample of the jobs */
};

struct live_header {
  /* Every version starts with these. */
  uint64_t magic, version;
  char release[32];

  uint64_t header_size, record_size; /* the records follow the header */
  uint64_t record_count;             /* those that a loop has had */
  uint64_t pid;                      /* in the process's own namespace */
  uint64_t unlisted_loops;           /* open ones that found no record free */
  uint64_t names_kinds;              /* 1 if a layer such as the drop-in has named its jobs */
  struct live_pool pool;
  char kinds[LIVE_KINDS][LIVE_NAME_SIZE], reasons[LIVE_REASONS][LIVE_NAME_SIZE];
};

_Static_assert(sizeof(struct live_record) == 11552 && sizeof(struct live_header) == 6784,
               "only add fields at the ends, and then change these sizes");

static inline uint64_t load_word(const uint64_t *word) {
  return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

static inline void store_word(uint64_t *word, uint64_t value) {
  __atomic_store_n(word, value, __ATOMIC_RELEASE);
}

#endif
