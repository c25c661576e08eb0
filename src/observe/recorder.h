/*
 * The flight recorder: a trace of only the turns around a slow one.
 *
 * A loop's recent past stays in memory as records, and becomes JSON only if it is kept. Whatever
 * is written has both its ends, so the file's spans are balanced.
 */
#ifndef GYRE_RECORDER_H
#define GYRE_RECORDER_H

#include "observer.h"

#include <string.h>

/* A record has copies, as a description's strings do not last until it is written. */
enum { RECORD_NAME_SIZE = 40, RECORD_TEXT_SIZE = 184 };

/* ---- recorder_spans.c: phases, waits and callbacks, which nest ---- */

enum span_kind { SPAN_PHASE, SPAN_WAIT, SPAN_CALLBACK };
enum { SPANS_HELD = 4096, SPANS_PER_TURN = SPANS_HELD / 2, SPAN_DEPTH_MAX = 16 };

struct span {
  uint64_t start_ns, end_ns;
  uint8_t kind, depth, phase;
  bool is_timer, is_unfinished;
  int fd;
  union {
    struct {              /* a wait, or a phase */
      const char *reason; /* or NULL */
      int64_t timeout_ns;
      uint64_t events;
      uint64_t omitted, omitted_ns; /* spans inside it that thin_spans has dropped */
    };
    struct { /* a callback */
      gyre_function function;
      uint64_t late_ns;
      char name[RECORD_NAME_SIZE];
    };
  };
};

/* A ring, in the order in which the spans began. Positions count on without wrapping. */
struct spans {
  uint64_t next;
  uint64_t furthest; /* that `next` has been before thin_spans moved it back */
  unsigned depth;
  uint64_t open[SPAN_DEPTH_MAX]; /* those that have not ended, outermost first */
  struct span ring[SPANS_HELD];
};

static inline struct span *span_at(struct spans *spans, uint64_t position) {
  return &spans->ring[position % SPANS_HELD];
}

bool spans_still_hold(const struct spans *spans, uint64_t position);
/* Drops the shorter half of the spans from `first` on, which must be a phase of a turn. */
void thin_spans(struct spans *spans, uint64_t first);
/* All from `first` to before `end` must have ended. */
void write_spans(struct spans *spans, uint64_t first, uint64_t end, struct track *track,
                 struct symbol symbols[SYMBOLS_CACHED]);

/* ---- recorder_intervals.c: operations and workers' jobs, which outlast turns ---- */

enum { INTERVALS_HELD = 1024 };

struct interval {
  uint64_t start_ns, end_ns; /* an operation's start is 0 if it was forgotten */
  union {
    struct { /* an operation */
      const void *id;
      int64_t result;
    };
    struct { /* a job */
      uint64_t queued_ns;
      unsigned track;
    };
  };
  char name[RECORD_NAME_SIZE];
  char text[RECORD_TEXT_SIZE]; /* an operation's path, or the name of a job's track */
  int fd;
  bool has_path;
};

/* One that began by `kept_until_ns` belongs to turns that are in the file, and is written as it
 * ends. The others wait in the ring for a slow turn. */
struct ended_intervals {
  uint64_t kept_until_ns;
  size_t count;
  struct interval ring[INTERVALS_HELD];
};

struct operations {
  uintptr_t keys[INTERVALS_HELD]; /* a hash table of those under way; 0 for a free slot */
  struct interval under_way[INTERVALS_HELD];
  struct ended_intervals ended;
};

void operations_reset(struct operations *operations);
void operations_begin(struct operations *operations, const void *id,
                      const gyre_description *description);
/* True if it has written the operation. */
bool operations_end(struct operations *operations, struct track *track, const void *id,
                    const char *name, int64_t result);
/* Writes the loop's operations and the process's jobs that overlap that time. */
void keep_intervals(struct operations *operations, struct track *track, uint64_t from_ns,
                    uint64_t until_ns);
/* Writes the operations of kept turns that will never end. */
void write_unfinished_operations(struct operations *operations, struct track *track);

#endif
