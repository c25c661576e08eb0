/*
 * What every handle and request shares.
 *
 * libuv's counts of active handles and requests are public, so this layer keeps them, and holds the
 * core loop while either is above zero. The core sources of a handle are all unreferenced.
 */
#ifndef GYRE_UV_HANDLE_H
#define GYRE_UV_HANDLE_H

#include "describe.h"
#include "layout.h"
#include "os/alloc.h"

#include <string.h>

#define NS_PER_MS 1000000

static inline gyre_loop *core_of(const uv_loop_t *loop) {
  return loop_of(loop)->core;
}

/* Zeroes `size` bytes of the handle, all but `data`, and adds it to the loop. */
static inline void handle_init(uv_loop_t *loop, struct handle *handle, uv_handle_type type,
                               size_t size) {
  memset(&handle->loop, 0, size - offsetof(struct handle, loop));
  handle->loop = loop;
  handle->type = type;
  handle->flags = HANDLE_REF;
  gyre_unref(core_of(loop), &handle->hook.source);
  gyre_list_append(&loop_of(loop)->handles, &handle->link);
}

/* For an init call that fails after handle_init. */
static inline void handle_forget(struct handle *handle) {
  gyre_list_remove(&handle->link);
}

/* Holds the core exactly while active_handles is above zero. A program can change that count
 * itself, so the calls that ask whether the loop is alive come here first. */
static inline void follow_active_handles(struct loop *loop) {
  if (loop->held_by_handles == (loop->active_handles > 0))
    return;
  loop->held_by_handles = !loop->held_by_handles;
  (loop->held_by_handles ? gyre_hold : gyre_unhold)(loop->core);
}

static inline void handle_set_flags(struct handle *handle, unsigned flags) {
  const unsigned counted = HANDLE_ACTIVE | HANDLE_REF;
  bool was = (handle->flags & counted) == counted;
  bool is = (flags & counted) == counted;
  struct loop *loop = loop_of(handle->loop);
  handle->flags = flags;
  if (is != was) {
    loop->active_handles = is ? loop->active_handles + 1 : loop->active_handles - 1;
    follow_active_handles(loop);
    if (handle->type == UV_ASYNC) /* the loop is kept alive for another thread's sake */
      (is ? gyre_hold_clock : gyre_unhold_clock)(loop->core);
  }
}

static inline void handle_start(struct handle *handle) {
  handle_set_flags(handle, handle->flags | HANDLE_ACTIVE);
}

static inline void handle_stop(struct handle *handle) {
  handle_set_flags(handle, handle->flags & ~(unsigned)HANDLE_ACTIVE);
}

static inline bool handle_is_active(const struct handle *handle) {
  return (handle->flags & HANDLE_ACTIVE) != 0;
}

static inline bool handle_is_closing(const struct handle *handle) {
  return (handle->flags & (HANDLE_CLOSING | HANDLE_CLOSED)) != 0;
}

/* Keeps `data`, and clears the job. */
static inline void request_init(struct request *request, uv_req_type type) {
  request->type = type;
  request->cancelled = false;
  memset(&request->job, 0, sizeof request->job);
}

static inline void request_begin(uv_loop_t *loop) {
  if (loop_of(loop)->active_requests++ == 0)
    gyre_hold(core_of(loop));
}

/* Call it just before the request's callback. */
static inline void request_end(uv_loop_t *loop) {
  if (--loop_of(loop)->active_requests == 0)
    gyre_unhold(core_of(loop));
}

/* The same two, for a write, send, connect or shutdown. */
static inline void transfer_begin(uv_loop_t *loop, const void *request, int fd) {
  request_begin(loop);
  if (__builtin_expect(loop_of(loop)->traced, 0))
    trace_transfer_begin(loop, request, fd);
}

static inline void transfer_end(uv_loop_t *loop, const void *request, int status) {
  request_end(loop);
  if (__builtin_expect(loop_of(loop)->traced, 0))
    trace_transfer_end(loop, request, status);
}

/* work.c: hands the request's job to the pool and, on success, calls request_begin. */
int request_submit(uv_loop_t *loop, struct request *request, unsigned flags, gyre_job_fn run,
                   gyre_job_cb callback);
/* Sizes the pool from UV_THREADPOOL_SIZE, once. */
void pool_prepare(const gyre_loop *core);
/* True inside uv_library_shutdown, which must not wait for look-ups that have yet to start. */
bool pool_is_closing(void);

/* Each type's part of uv_close, and of the close phase just before the close callback. */
void timer_close(struct handle *handle);
void hook_close(struct handle *handle);
void async_close(struct handle *handle);
/* Queues the close callback. uv_close does, unless an fs poll handle still has a survey. */
void handle_queue_closed(struct handle *handle);

/* fs/event.c: its part of uv_loop_fork and uv_loop_close. */
int fs_events_fork(struct loop *loop);
void fs_events_close(struct loop *loop);

#endif
