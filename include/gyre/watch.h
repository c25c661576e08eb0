/*
 * Epoll-style watchers on a Gyre loop.
 *
 * These calls take epoll's arguments and, unlike the rest of Gyre, fail as epoll does: with -1 and
 * errno. A hand-written loop ports line for line:
 *
 *   epoll_create1(0)               gyre_watch_create(loop, NULL, NULL)
 *   epoll_ctl(set, op, fd, event)  gyre_watch_ctl(set, op, fd, event)
 *   epoll_wait(set, events, n, ms) gyre_watch_wait(set, events, n, ms)
 *   close(fd), while it is watched gyre_watch_close(set, fd)
 *   close(set)                     gyre_watch_destroy(set)
 *
 * What differs from epoll:
 *   - A watch may keep its file open, so close(2) does not remove it. Delete the watch first.
 *   - An fd has one watcher per loop. Adding it to a second set gives EEXIST.
 *   - A signal interrupts a wait only if its handler calls gyre_watch_interrupt.
 *   - EPOLLEXCLUSIVE and EPOLLWAKEUP are accepted, and have no effect.
 *   - A set belongs to its loop's thread. A forked child gets its own copy of the set.
 */
#ifndef GYRE_WATCH_H
#define GYRE_WATCH_H

#include <gyre.h>

#include <sys/epoll.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gyre_watch_set gyre_watch_set;

/*
 * Runs in the poll phase, and may add, change or delete any watch, or destroy the set. A watch that
 * was deleted is not reported again, even if its event was already collected. A watch that was
 * changed reports only its new events, with its new data.
 */
typedef void (*gyre_watch_cb)(gyre_watch_set *set, const struct epoll_event *event, void *context);

/* With a callback, gyre_run delivers the events. Without one, gyre_watch_wait returns them. Each
 * watch keeps the loop alive. Returns NULL if there is no memory. */
GYRE_API gyre_watch_set *gyre_watch_create(gyre_loop *loop, gyre_watch_cb callback, void *context);
/* Call it before destroying the loop. Closes no fd. EBUSY during the set's gyre_watch_wait. */
GYRE_API int gyre_watch_destroy(gyre_watch_set *set);

GYRE_API int gyre_watch_ctl(gyre_watch_set *set, int operation, int fd,
                            const struct epoll_event *event);
/* Deletes the fd's watch, if it has one, cancels its operations, and closes it. EBUSY, with the fd
 * still open, while a file operation on it is in flight. */
GYRE_API int gyre_watch_close(gyre_watch_set *set, int fd);

/* Runs the loop, with its timers and other callbacks, until the set has events or the time is up.
 * Do not call it from a callback. EINVAL if the set has a callback. */
GYRE_API int gyre_watch_wait(gyre_watch_set *set, struct epoll_event *events, int capacity,
                             int timeout_ms);
/* Makes the current gyre_watch_wait, or else the next one that finds no events, fail with EINTR.
 * Safe from any thread and from signal handlers. */
GYRE_API void gyre_watch_interrupt(gyre_watch_set *set);

#ifdef __cplusplus
}
#endif

#endif
