/* Requests that run on the worker pool. */
#include "stream.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { POOL_SIZE_DEFAULT = 4, POOL_SIZE_MAX = 1024, BLOCKED_MAX = 64 };

/* The first job's loop decides it, and pthread_once passes no argument. */
static _Thread_local const gyre_loop *first_loop;

static void configure_pool(void) {
  const char *text = secure_getenv("UV_THREADPOOL_SIZE");
  unsigned long size = text ? (unsigned long)strtol(text, NULL, 10) : POOL_SIZE_DEFAULT;
  gyre_pool_configure(size == 0              ? 1
                      : size > POOL_SIZE_MAX ? POOL_SIZE_MAX
                                             : (unsigned)size,
                      "libuv-worker");
  if (!text && gyre_loop_setting(first_loop, "grow_pool", 1))
    gyre_pool_allow_blocked(BLOCKED_MAX);
}

void pool_prepare(const gyre_loop *core) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  first_loop = core;
  pthread_once(&once, configure_pool);
}

int request_submit(uv_loop_t *loop, struct request *request, unsigned flags, gyre_job_fn run,
                   gyre_job_cb callback) {
  pool_prepare(core_of(loop));
  int error = gyre_job_submit(core_of(loop), &request->job, flags, run, callback);
  if (!error)
    request_begin(loop);
  return error;
}

static uv_work_t *work_of(gyre_job *job) {
  return (uv_work_t *)GYRE_CONTAINER_OF(job, struct request, job);
}

static void run_work(gyre_job *job) {
  work_of(job)->work_cb(work_of(job));
}

static void finish_work(gyre_loop *core, gyre_job *job, int status) {
  (void)core;
  uv_work_t *work = work_of(job);
  request_end(work->loop);
  if (work->after_work_cb)
    work->after_work_cb(work, status);
}
SERVES_REQUEST(finish_work);

int uv_queue_work(uv_loop_t *loop, uv_work_t *req, uv_work_cb work_cb,
                  uv_after_work_cb after_work_cb) {
  if (!work_cb)
    return UV_EINVAL;
  struct request *request = request_of((uv_req_t *)req);
  request_init(request, UV_WORK);
  req->loop = loop;
  req->work_cb = work_cb;
  req->after_work_cb = after_work_cb;
  return request_submit(loop, request, GYRE_JOB_KIND(KIND_WORK), run_work, finish_work);
}

/* It succeeds again for as long as the callback is still to come. */
static int cancel(struct request *request) {
  if (request->cancelled && gyre_active(&request->job.source))
    return 0;
  int error = gyre_job_cancel(&request->job);
  request->cancelled = !error;
  return error;
}

int uv_cancel(uv_req_t *req) {
  switch (req->type) {
  case UV_FS:
  case UV_GETADDRINFO:
  case UV_GETNAMEINFO:
  case UV_RANDOM:
  case UV_WORK:
    return cancel(request_of(req));
  case UV_WRITE:
    return stream_cancel_write(write_of((uv_write_t *)req));
  default:
    return UV_EINVAL;
  }
}

static atomic_uint closers;

bool pool_is_closing(void) {
  return closers > 0;
}

/* At exit too, so that queued writes reach their files and no worker outlives the library. */
__attribute__((destructor)) void uv_library_shutdown(void) {
  closers++;
  gyre_pool_shutdown();
  closers--;
}
