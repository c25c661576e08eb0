/*
 * Random libuv programs.
 *
 * A seed is a program: one stream of random numbers picks each call, between runs of the loop and
 * inside every callback. Each call and callback leaves a line in a trace, which uv_compare.py
 * compares between libraries. uv_world.c removes what would make two runs of one library differ.
 */
#ifndef GYRE_TESTS_UV_PROGRAM_H
#define GYRE_TESTS_UV_PROGRAM_H

#include "newer.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define ONE_OF(...) ((const long[]){__VA_ARGS__}[below(COUNT_OF(((const long[]){__VA_ARGS__})))])
/* Traces a call's text and its result, and yields the result. */
#define CALL(call) traced(#call, (long)(call))
/* For what a program needs from the system, as opposed to what it tests. */
#define NEED(call) (lift_fd_limit(), needed(#call, (call)))
/* Like ONE_OF, for an argument, which is traced. */
#define PICK(...) traced("argument", ONE_OF(__VA_ARGS__))
#define PICK_TEXT(...)                                                                             \
  ((const char *[]){__VA_ARGS__}[traced("text", below(COUNT_OF(((const char *[]){__VA_ARGS__}))))])

enum { ACTORS_MAX = 10, UNUSED_FD = 1000 };

/* A handle, and what the program knows about it. */
struct actor {
  union uv_any_handle as;
  const struct kind *kind; /* NULL while the entry is free */
  int peer;                /* the other end, on which the program makes plain syscalls, or -1 */
  int polled_fd;
  int requests;      /* writes and shutdowns, until their callbacks return */
  long described[7]; /* what the trace last said of it */
  bool in_read_callback;
  bool is_bound, listens, has_connected, connecting, may_get_errors;
};

struct action {
  void (*perform)(struct actor *actor);
  unsigned weight;
  bool even_if_closing;
};

struct kind {
  const char *name;
  void (*create)(struct actor *actor);
  const struct action *actions;
  size_t action_count;
};

extern const struct kind timer_kind, idle_kind, prepare_kind, check_kind, async_kind;
extern const struct kind tcp_kind, pipe_kind, poll_kind, udp_kind;
extern const struct kind signal_kind, process_kind;
extern const struct kind odd_tcp_kind, odd_pipe_kind, odd_udp_kind, tty_kind;

/* uv_program.c */
extern uv_loop_t loop;
extern struct actor actors[ACTORS_MAX];
extern struct actor *caller; /* whose callback runs, or NULL */
extern bool in_callback, in_child;
unsigned below(size_t bound);
/* TCP, pipe and UDP handles. */
bool is_socket_type(const uv_handle_t *handle);
/* -1 if it has none. */
int fd_of(const struct actor *actor);
/* NULL if there is no room. The caller initialises the handle. */
struct actor *claim_actor(const struct kind *kind);
void close_actor(struct actor *actor);
void on_closed(uv_handle_t *handle);
/* Ends every callback: traces it, and makes some more calls. `handle` may be NULL. */
void react(void *handle, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Requests carry a serial number, and are overwritten when they are freed. */
void *new_request(void);
long free_request(void *request);
/* Frees the request if its call failed. */
bool started(void *request, long error);

/* uv_trace.c */
void trace_open(void);
void trace(const char *format, ...) __attribute__((format(printf, 1, 2)));
long traced(const char *call, long result);
int needed(const char *call, int result);
/* The cause ends in "FATAL\n". */
_Noreturn void die(const char *cause);
void trace_end_program(void);
void trace_flush(void);

/* uv_world.c */
extern _Thread_local bool waits_in_real_time;
void world_begin(void);
void world_fork(void);
void world_end(void);
void spend_ns(uint64_t ns);
/* Where a callback's source comes in a poll phase. uv_order.c asks. */
int rank_of_source(const void *source);

/* uv_work.c */
void queue_work(void);
void cancel_work(void);
void finish_work(void);
bool has_work(void);
void plug_pool(void);
void unplug_pool(void);
/* Returns when a free pool has handed every request back to its loop. */
void drain_pool(void);
void stop_pool(void);

/* uv_files.c and uv_threads.c */
void call_on_file(bool plugs_pool);
bool has_file_calls(void);
void run_other_loops(void);
void files_end(void);
void share_file_between_threads(void);

/* uv_arguments.c and uv_system.c */
void misuse_handle(struct actor *actor);
void misuse_system(void);

/* uv_limits.c */
void change_limits(void);
void end_fd_shortage(void);
void limits_end(void);
/* These nest. */
void lift_fd_limit(void);
void restore_fd_limit(void);

/* uv_peer.c: bytes, and the other ends of connections */
enum { PLACES = 3 }; /* addresses; the program itself answers at the first. Place PLACES refuses. */
void peers_begin(void);
void peers_end(void);
uv_buf_t random_bytes(bool may_be_large);
unsigned checksum(const char *bytes, ssize_t count);
void give_buffer(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer);
/* `family` is AF_INET or AF_UNIX. Returns the address's size. */
socklen_t place_address(int family, unsigned place, struct sockaddr_storage *address);
/* Of a UDP socket that stays open. */
void sink_address(struct sockaddr_storage *address);
int visit_place(int family, unsigned place);
int answer_first_place(int family);
/* Each returns one end of a new connection, and makes the other the actor's peer. */
int open_tcp_pair(struct actor *actor);
int open_local_pair(struct actor *actor);
void set_peer(struct actor *actor, int fd);
void acknowledge_tcp(void);
void peer_writes(struct actor *actor);
void peer_reads(struct actor *actor);
void peer_leaves(struct actor *actor);

#endif
