/*
 * What every test program shares.
 *
 * A program runs once per backend, and $GYRE_BACKEND says which. A program written against libuv's
 * API also runs on real libuv, where that variable is unset. No test asks which one it is on.
 */
#ifndef GYRE_TESTS_CHECK_H
#define GYRE_TESTS_CHECK_H

#include "assertions.h"
#include "rules.h"

#include <errno.h>
#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MS 1000000ULL /* in nanoseconds */

/* Defines a test. It runs between fixture_begin and fixture_end, in a scratch directory of its own,
 * and fails if it leaks an fd or takes a minute. `PROGRAM PATTERN` runs those that match.
 * `gyre check` prints the name as what was expected, so it must read as a sentence. */
#define TEST(name) TEST_OF_RULE(NULL, name)

/* The same, for a test of one rule of rules.h. A hazard's test has its rules by its number. */
#define TEST_OF_RULE(rule, name)                                                                   \
  static void name(void);                                                                          \
  __attribute__((constructor)) static void register_##name(void) {                                 \
    register_test(#name, name, rule);                                                              \
  }                                                                                                \
  static void name(void)

void register_test(const char *name, void (*body)(void), const char *rules);

/* Supplied by native.c or libuv.c. What fixture_prepare opens does not count as a leak. */
void fixture_prepare(void);
void fixture_begin(void);
void fixture_end(void);

enum { EXIT_SKIPPED = 77 }; /* how a child skips its test */

/* Ends the test as skipped, and prints why. It works in run_in_child too. */
void skip_because(const char *cause);
/* tests/platforms says so, in $GYRE_TEST_EMULATOR. */
void skip_under_qemu(const char *cause);

#ifdef __GLIBC__
#define skip_on_musl(cause) (void)(cause)
#else
#define skip_on_musl(cause) skip_because(cause)
#endif

/* Fails unless `name` is the backend that $GYRE_BACKEND asks for. */
void assert_backend(const char *name);

/* A log of callbacks, as words: note("timer"); note("read%d", 3); assert_notes("timer read3"). */
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Also empties the log. */
#define assert_notes(expected)                                                                     \
  ASSERTION("the log of callbacks equals " #expected, "the log", #expected, check_notes, (expected))
void check_notes(const struct assertion *assertion, const char *expected);

uint64_t clock_ns(void);
void sleep_ms(unsigned ms);
int count_open_fds(void);

/* All of these are non-blocking, and on loopback. */
void make_socket_pair(int fds[2]);
void make_tcp_pair(int fds[2]);
int make_listener(struct sockaddr_in *address);
/* An address where nothing listens. */
struct sockaddr_in unused_address(void);
/* A connected, blocking socket. */
int connect_to(const struct sockaddr_in *address);
/* Writes until EAGAIN, and returns how much. */
size_t fill_socket(int fd);
void write_file(const char *path, const void *bytes, size_t size);

/* Runs `body` in a forked child, and fails if it does. Assertions work there. */
void run_in_child(void (*body)(void));

#endif
