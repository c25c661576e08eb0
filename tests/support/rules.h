/*
 * The rules of <gyre/backend.h> that `gyre check` quotes when a test fails: a place in the header,
 * a colon, and its exact words. tests/cli/check compares them with the header.
 */
#ifndef GYRE_TESTS_RULES_H
#define GYRE_TESTS_RULES_H

#define RULE_SAME_RESULT                                                                           \
  "requests: A request has the effect and the result that its syscall would have had when it was " \
  "submitted"
#define RULE_NO_READ_AHEAD                                                                         \
  "requests: Take no bytes or connections from a socket unless a request asks for them"
#define RULE_THREADS                                                                               \
  "threads: Calls never overlap, but may come from different threads, and watches and requests "   \
  "outlive the thread that started them"
#define RULE_UNDISTURBED "threads: Never interrupt the program's own syscalls"
#define RULE_RETURNS_ZERO                                                                          \
  "results: An entry point that returns an int gives 0 or a negative errno value"
#define RULE_EVENTS                                                                                \
  "ready: Reports the events that are ready on a watched fd, as poll(2) does in `revents`"
#define RULE_ERROR_ENDS_WATCH                                                                      \
  "ready: `events` may instead be a negative errno value or GYRE_DECLINED. Either ends the watch"
#define RULE_COMPLETE_ONCE "complete: Call it exactly once for each request that `submit` accepted"
#define RULE_CLOSE "close: Frees the state and closes the backend's own fds"
#define RULE_FORKED                                                                                \
  "close: `forked` is true in the child of a fork, where the kernel objects still belong to the "  \
  "parent. Then close them without using them"
#define RULE_REPLACE "watch: `events` replaces `before`, the fd's previous events"
#define RULE_LEVEL                                                                                 \
  "watch: A watch is level-triggered: every `wait` reports the fd for as long as it is ready"
#define RULE_EDGE "watch: With GYRE_EDGE it is edge-triggered instead, as with EPOLLET"
#define RULE_ANEW                                                                                  \
  "watch: Each call checks readiness anew, so an fd that is already ready gets reported"
#define RULE_NOT_STALE                                                                             \
  "watch: An event must still be true when it is reported, unless the watch has GYRE_HINT"
#define RULE_UNPINNED "watch: With GYRE_UNPINNED, hold no reference to the open file outside `wait`"
#define RULE_REMOVE                                                                                \
  "watch: Once a watch is removed, stop polling its fd, and hold no reference to its file at all"
#define RULE_REPORT_ALL                                                                            \
  "wait: Reports every ready fd through `host->ready`, and every finished request through "        \
  "`host->complete`"
#define RULE_BLOCK "wait: If there is nothing to report, it blocks until there is"
#define RULE_TIMEOUT                                                                               \
  "wait: If there is nothing to report, it blocks until there is, for at most `timeout_ns` "       \
  "nanoseconds"
#define RULE_NO_TIMEOUT "wait: A timeout of -1 means no limit"
#define RULE_MASK "wait: Unless `mask` is NULL, it is the signal mask while blocked, as in ppoll(2)"
#define RULE_NO_IOWAIT "wait: The time must not count as iowait"
#define RULE_EINTR                                                                                 \
  "wait: It may return 0 before the timeout with nothing to report, and does so on EINTR"
#define RULE_SUBMIT_AT_ONCE "submit: It must not block"
#define RULE_CANCEL                                                                                \
  "cancel: Makes a request complete soon: with -ECANCELED if its I/O has not happened yet, and "   \
  "otherwise with its real result"
#define RULE_RELEASE                                                                               \
  "release_fd: Returns only when all requests on the fd have completed, because the fd may be "    \
  "closed next"
#define RULE_START "start: Submits the queued requests to the kernel now, without blocking"
#define RULE_POLLABLE                                                                              \
  "pollable_fd: Returns an fd that is readable whenever `wait` would report something"

/* The rules that a test named hazard_NN_* checks, with tabs between them. Or else NULL. */
const char *rules_of_hazard(const char *test_name);

#endif
