/* What the files of src/observe/ share. */
#ifndef GYRE_OBSERVER_H
#define GYRE_OBSERVER_H

#include "report.h"
#include "state.h"

#include <pthread.h>
#include <string.h>

enum { PHASE_COUNT = GYRE_PHASE_CLOSE + 1, SYMBOL_SIZE = 160, SYMBOLS_CACHED = 128 };

struct symbol {
  gyre_function function;
  char name[SYMBOL_SIZE];
};

/* A row of the trace: a loop or a worker. */
struct track {
  unsigned id;
  unsigned file; /* the serial number of the last file that was told the track's name */
  char name[64];
};

/* Where a loop's statistics go at its end. */
struct stats_request {
  bool to_stderr;
  char *path;
  struct report earlier; /* what other loops left in its record */
  uint64_t epoch;        /* of the process in which that holds */
};

struct observer {
  gyre_loop *loop;
  gyre_link link; /* among the loops whose statistics are still to be printed */
  bool traces, prints;
  struct recorder *recorder; /* it stands in for `traces` if only slow turns are wanted */
  struct track track;
  uint64_t start_ns;

  /* What is under way, for a process that exits from there. A time is 0 if nothing is. */
  gyre_phase phase;
  uint64_t phase_start_ns, wait_start_ns;
  struct call call;
  pthread_t caller;

  /* The poll phase under way. */
  uint64_t events_before;
  int64_t timeout_ns;
  const char *timeout_reason;

  atomic_uint_fast64_t pool_jobs, pool_wait_ns, pool_wait_max_ns;
  struct stats_request stats;
  char slowest[SYMBOL_SIZE + 128];
  struct symbol symbols[SYMBOLS_CACHED];
};

/* observe.c */
void count_call(struct observer *observer, const struct call *call, uint64_t end_ns);

/* As much as fits. */
static inline void copy_text(char *copy, size_t size, const char *text) {
  size_t length = strnlen(text, size - 1);
  memcpy(copy, text, length);
  copy[length] = '\0';
}

/* describe.c */
const char *phase_name(gyre_phase phase);
void describe_source(gyre_loop *loop, const gyre_source *source, gyre_description *out);
/* For a worker, which must not read `source.kind`: the loop's thread may be writing it. */
void describe_job(const gyre_job *job, gyre_description *out);
const char *symbol_name(struct observer *observer, gyre_function function);
const char *cached_symbol_name(struct symbol cache[SYMBOLS_CACHED], gyre_function function);
const char *timeout_reason(const gyre_loop *loop, int64_t timeout_ns, bool may_wait);

/* stats.c */
bool stats_are_wanted(void);
int stats_enlist(struct observer *observer);
void stats_print_and_delist(struct observer *observer);

/* output.c: write(2), or pwrite(2) unless `offset` is -1, that raises no SIGPIPE or SIGXFSZ. */
ssize_t write_without_signals(int fd, const char *bytes, size_t length, off_t offset);

/* disk.c: whether the trace's disk can take more without harm to the program. */
struct disk_waits {
  uint64_t start_ns;              /* of the call under way */
  long sleeps;                    /* the thread's, before that call */
  uint64_t total_ns, last_end_ns; /* of the waits that are not yet forgiven */
};
bool disk_has_room(int fd, uint64_t trace_bytes);
void disk_call_begin(struct disk_waits *waits);
void disk_call_end(struct disk_waits *waits);
bool disk_is_too_slow(const struct disk_waits *waits);

/* event.c: one JSON object of the trace. Text that does not fit is cut short. */
struct event {
  bool has_arguments;
  size_t length;
  char text[2048];
};

/* `type` is Chrome's "ph". `category` may be NULL. */
void event_start(struct event *event, struct track *track, char type, const char *category,
                 const char *name, uint64_t time_ns);
/* Pairs the two ends of an operation. It precedes the arguments. */
void event_identify(struct event *event, const void *id);
void event_add_text(struct event *event, const char *key, const char *text);
void event_add_number(struct event *event, const char *key, int64_t number);
void event_add_ms(struct event *event, const char *key, uint64_t time_ns);
void event_add_timeout(struct event *event, int64_t timeout_ns, const char *reason);
void event_write(struct event *event);

/* trace_file.c: the process's one file. All are safe from any thread. */
/* False if $GYRE_TRACE asks for nothing, or the file cannot be written. With `is_sparse`, a
 * FILE.PID is made only for its first event. */
bool trace_file_open(uint64_t limit_bytes, bool is_sparse);
/* Differs in a forked child, which has a file of its own. 0 once nothing more can be written. */
unsigned trace_file_serial(void);
int trace_file_pid(void);
void trace_file_append(const char *text, size_t length);
/* What was appended before this outlives the process, however that ends. */
void trace_file_flush(void);
/* Whether a span could begin, and it and those around it could still end before the size limit. */
bool trace_file_has_room(void);
/* Ends the file as its size limit does. */
void trace_file_end(void);

/* recorder*.c: the flight recorder. The end of a span names it by its start. */
bool recorder_open(struct observer *observer, int64_t slow_ns);
void recorder_close(struct recorder *recorder);
void record_phase(struct recorder *recorder, gyre_phase phase, uint64_t now_ns);
void record_phase_end(struct recorder *recorder, uint64_t start_ns, uint64_t now_ns,
                      uint64_t events);
void record_wait(struct recorder *recorder, uint64_t now_ns, int64_t timeout_ns,
                 const char *reason);
void record_wait_end(struct recorder *recorder, uint64_t start_ns, uint64_t now_ns);
void record_call(struct recorder *recorder, const gyre_source *source, const struct call *call,
                 uint64_t late_ns);
void record_call_end(struct recorder *recorder, uint64_t start_ns, uint64_t now_ns);
void record_submission(struct recorder *recorder, const void *id,
                       const gyre_description *description);
void record_completion(struct recorder *recorder, const void *id, const char *name, int64_t result);
void record_run_end(struct recorder *recorder);
void record_run_abandoned(struct recorder *recorder);
/* Runs the job, on its worker. */
void record_job_run(gyre_job *job, const struct track *worker, uint64_t queued_ns);

#endif
