/*
 * What the workload programs share.
 *
 * Each is run as `PROGRAM WORKLOAD [OPTIONS]` and prints lines of the form name=value. A workload
 * that needs no peer times itself. A server prints its port and serves until it is killed, and
 * `measure` supplies the load. docs/benchmarking.md describes the method.
 */
#ifndef GYRE_BENCH_H
#define GYRE_BENCH_H

#include "histogram.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

enum { EXIT_SKIPPED = 77, PATTERN_PERIOD = 23, MESSAGE_MAX = 1 << 20 };

/* ---- The program ---- */

extern struct options {
  const char *workload;
  const char *dir;
  uint64_t duration_ns, warm_up_ns;
  uint64_t warm_up_count; /* of requests, as a JIT compiler warms by count and not by time */
  uint64_t rate;          /* requests a second, or 0 for a closed loop */
  size_t depth, connections, size, piece, port, timers, resident_mib;
  bool churn, threads, count_syscalls, epoll_client;
} options;

struct workload {
  const char *name;
  void (*run)(void);
};

/* Leaves `argv` as it is, and raises the limit on open files to suit. */
void parse_options(int argc, char **argv);
/* `workloads` ends with a NULL name. */
_Noreturn void run_workload(const struct workload *workloads);
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* For what this machine cannot run. */
_Noreturn void skip(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* These return `result`, unless it is a negative errno value, or -1 with errno. */
long need(long result, const char *what);
long need_call(long result, const char *what);
/* Zeroed. */
void *allocate(size_t size);
uint64_t clock_ns(void);
/* MESSAGE_MAX letters, which repeat after PATTERN_PERIOD, and one more period. */
const char *pattern(void);

/* ---- Timing ---- */

/* Counts finished operations. The first call starts the warm-up, and false means that the time is
 * up: the figures are then printed, and no more operations should start. */
bool meter_count(uint64_t operations);
bool meter_warming_up(void);
/* Call these around an operation. Only some are timed, so that the clock costs next to nothing. */
uint64_t latency_begin(void);
void latency_end(uint64_t began_ns);

extern struct histogram latencies;
/* Prints the figures of a run, with the latencies if there are any. */
void print_figures(uint64_t operations, uint64_t wall_ns, uint64_t cpu_ns);

/* ---- Timers ---- */

struct timer_calls {
  void (*start)(size_t index, unsigned delay_ms); /* restarts an active timer */
  void (*stop)(size_t index);
  void (*run)(void); /* until no timer is active */
};
/* The callback of every timer adds one. */
extern size_t timers_fired;
void exercise_timers(const struct timer_calls *calls);

/* ---- Files ---- */

enum { BLOCK_BYTES = 4096, CACHED_BLOCKS = 256 };

/* The path of a file in options.dir whose every block differs. It is made unless it exists. */
const char *file_of_blocks(size_t count);
/* Opens that file. */
int open_blocks(size_t count, int flags);
/* A new, empty file without a name. */
int open_scratch_file(void);
/* Skips the workload unless options.dir is on a disk. */
void need_disk(void);
/* Aligned for O_DIRECT. */
char *allocate_block(void);
void stamp_block(char *block, uint64_t number);
/* Also spoils the block, so that a read which does nothing cannot pass. */
void check_block(char *block, uint64_t number, long length);
/* Checks a file to which stamped blocks were written in turn, wrapping at CACHED_BLOCKS. */
void check_written(int fd, uint64_t writes);

/* These open a large file on a disk, to be read at scattered_block(0), (1) and so on. */
int open_direct(void);
int open_uncached(void);
uint64_t scattered_block(uint64_t read);
/* Call it before each read. It drops the file from the page cache before each pass. */
void keep_uncached(int fd, uint64_t read);

/* Opens a fully written file on a disk for O_DIRECT writes. */
int open_overwritten(void);
/* Makes `block` the data of write 0, 1 and so on, and returns the number of its place. */
uint64_t stamp_overwrite(char *block, uint64_t write);
void check_overwritten(uint64_t writes);

/* ---- Servers ---- */

/* A socket on loopback, at --port. */
int open_bound_socket(int type, struct sockaddr_in *address);
/* Binds a socket, listens if it is a stream, and prints the port. */
int open_server(int type);
/* Tells `measure` that the server is ready. */
void print_port(unsigned port);
/* Enough that what a connection has in flight never fills it. */
size_t read_buffer_size(void);
/* What to send for these bytes: the same, or one response for each HTTP request that they end.
 * `state` belongs to the connection and starts as 0. */
struct iovec reply_to(unsigned char *state, void *bytes, size_t length);
/* A reply leaves in pieces of at most this size, each with a call of its own. */
size_t piece_size(void);
size_t pieces_max(void);

/* A connected socket on which nothing ever arrives. */
int open_silent_socket(void);

/* The I/O of servers whose library only reports readiness. */
int accept_plain(int listener);
/* False once the connection has ended. The caller closes it. */
bool serve_plain(int fd, unsigned char *state);
void serve_datagrams(int fd);

#endif
