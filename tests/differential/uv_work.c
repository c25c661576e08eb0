/*
 * Work requests. The pool has one thread, which a request of another loop keeps busy. So the
 * program's requests stay queued until it lets them all run, and a cancel has no race to lose.
 */
#include "uv_program.h"

enum { QUEUED_MAX = 8 };

static uv_loop_t plug_loop;
static uv_sem_t plugged, pulled;
static bool has_pool, has_plug;
static uv_work_t *requests[QUEUED_MAX]; /* until their callbacks */
static bool cancelled[QUEUED_MAX];

static void block_worker(uv_work_t *request) {
  (void)request;
  uv_sem_post(&plugged);
  uv_sem_wait(&pulled);
}

static void free_plug(uv_work_t *request, int status) {
  (void)status;
  free(request);
}

static void announce(uv_work_t *request) {
  (void)request;
  uv_sem_post(&plugged);
}

/* When the worker has got to this request, all before it have been handed back to their loops. */
static void await_worker(uv_work_cb work) {
  if (!has_pool) {
    NEED(uv_loop_init(&plug_loop));
    NEED(uv_sem_init(&plugged, 0));
    NEED(uv_sem_init(&pulled, 0));
  }
  has_pool = true;
  if (uv_queue_work(&plug_loop, malloc(sizeof(uv_work_t)), work, free_plug) != 0)
    abort();
  if (has_plug)
    uv_sem_post(&pulled);
  has_plug = work == block_worker;
  uv_sem_wait(&plugged);
  uv_run(&plug_loop, UV_RUN_NOWAIT);
}

void plug_pool(void) {
  if (!has_plug)
    await_worker(block_worker);
}

/* The worker must also have left the last request, or Gyre would count it as busy. */
void drain_pool(void) {
  await_worker(announce);
  waits_in_real_time = true;
  uv_run(&plug_loop, UV_RUN_DEFAULT);
  waits_in_real_time = false;
}

void unplug_pool(void) {
  if (has_plug || !has_pool)
    drain_pool();
}

static void do_nothing(uv_work_t *request) {
  (void)request;
}

static void on_done(uv_work_t *request, int status) {
  for (size_t i = 0; i < QUEUED_MAX; i++)
    if (requests[i] == request)
      requests[i] = NULL;
  react(NULL, "work %ld: %d", free_request(request), status);
}

void queue_work(void) {
  unsigned index = below(QUEUED_MAX);
  if (requests[index])
    return;
  plug_pool();
  requests[index] = new_request();
  cancelled[index] = false;
  CALL(uv_queue_work(&loop, requests[index], do_nothing, on_done));
}

void cancel_work(void) {
  unsigned index = below(QUEUED_MAX);
  if (requests[index] && !cancelled[index])
    cancelled[index] = CALL(uv_cancel((uv_req_t *)requests[index])) == 0;
}

bool has_work(void) {
  for (size_t i = 0; i < QUEUED_MAX; i++)
    if (requests[i])
      return true;
  return has_file_calls();
}

void finish_work(void) {
  if (has_plug && has_work()) {
    trace("  the pool runs");
    await_worker(block_worker);
  }
}

void stop_pool(void) {
  if (!has_pool)
    return;
  unplug_pool();
  NEED(uv_loop_close(&plug_loop));
}
