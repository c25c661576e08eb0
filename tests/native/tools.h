/*
 * What the native tests share.
 *
 * Apart from builtin_*.c they are the conformance suite of every backend, so they assume only what
 * the API promises. In particular a poll phase's callbacks come in any order, an operation or a job
 * may call back some turns late, and a transfer on a stream may be short.
 */
#ifndef GYRE_TESTS_TOOLS_H
#define GYRE_TESTS_TOOLS_H

#include "native.h"

#include <gyre/watch.h>

#include <stdatomic.h>
#include <time.h>

/* A callback's unused arguments. */
#define UNUSED __attribute__((unused))

/* Runs until nothing keeps the loop alive. */
void run(void);
/* Turns that do not wait, whether or not the loop is alive. */
void turns(int count);
void run_for_ms(unsigned ms);
void run_until_positive(const int *count);
/* Runs for a while, and fails if the loop spins. */
void assert_sleeps(void);
/* After a wait of 60 ms that began when clock() was `cpu_before`. */
void assert_did_not_spin(clock_t cpu_before);
gyre_counters counters(void);
/* Replaces the fixture's loop. */
void use_loop_with(gyre_options options);
void assert_no_loop(const gyre_options *options, int error, const char *words);
int count_in(const char *text, const char *words);
void assert_mentions(const char *text, const char *words);
/* Waits for a timer and moves a byte. */
void assert_loop_works(void);
void on_another_thread(void (*body)(void));

/* An operation that keeps its result, and notes its name if it has one. */
struct call {
  gyre_op op;
  const char *name;
  ssize_t result;
  int callbacks;
};
void record(gyre_loop *unused, gyre_op *op, ssize_t result);
/* Runs until the one callback has come, and leaves the call ready for another use. */
ssize_t result_of(struct call *call);
void start_recv(struct call *call, int fd, void *buffer, size_t length);
void start_connect(struct call *call, int fd, const struct sockaddr_in *address);
/* Receives exactly `length` bytes of a stream through the loop. */
void receive_all(int fd, void *buffer, size_t length);

/* A watcher that counts its callbacks and keeps the last events. */
struct probe {
  gyre_watcher watcher;
  int callbacks;
  int events;
};
void start_probe(struct probe *probe, int fd, uint32_t events);
/* The events of one turn that does not wait, or 0. */
int events_of_turn(struct probe *probe);

/* These note their names. */
struct named_timer {
  gyre_timer timer;
  const char *name;
};
struct named_hook {
  gyre_hook hook;
  const char *name;
};
void note_timer(gyre_loop *unused, gyre_timer *timer);
void note_hook(gyre_loop *unused, gyre_hook *hook);

/* A job that holds a worker until it is opened. */
struct gate {
  gyre_job job;
  atomic_bool entered, open;
  int status;
  int callbacks;
};
void submit_gate(struct gate *gate, unsigned flags);
void await_flag(const atomic_bool *flag);

/* Two non-blocking fds: fds[1] writes what fds[0] reads. */
enum link { LINK_TCP, LINK_UNIX, LINK_UDP, LINK_PIPE, LINK_KINDS };
#define STREAM_LINKS LINK_UDP
#define SOCKET_LINKS LINK_PIPE
void make_link(enum link kind, int fds[2]);
int make_udp(struct sockaddr_in *address);
int make_tcp(void);
/* Writes, and returns when the other end has it. */
void feed(const int fds[2], const char *text);
/* Reads until EAGAIN or the end, and returns how much. */
size_t drain(int fd);
/* Fills a link that nobody reads, until it stays full. */
size_t choke(int fd);
/* Blocks in poll(2). */
void await_events(int fd, short events);
bool is_readable(int fd);
bool can_bind(int type, const struct sockaddr_in *address);
/* gyre_release_fd, then close. */
void discard(int fd);
void discard_both(const int fds[2]);

void add_watch(gyre_watch_set *set, int fd, uint32_t events);
/* The events of a wait that does not block, which must be on one fd at most. */
uint32_t events_of_wait(gyre_watch_set *set);

#endif
