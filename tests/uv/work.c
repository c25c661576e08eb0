/* Wake-ups, and work on the pool. */
#include "ends.h"

#include <stdatomic.h>

enum { WORKERS = 4, SENDS = 2000 };

static uv_async_t first = {.data = (void *)"first"}, second = {.data = (void *)"second"};
static uv_work_t work;

TEST(sends_merge_and_wake_ups_keep_their_order) {
  assert_ok(uv_async_init(loop, &first, note_async));
  assert_ok(uv_async_init(loop, &second, note_async));
  assert_true(uv_is_active((uv_handle_t *)&first));
  assert_ok(uv_async_send(&second));
  assert_ok(uv_async_send(&first));
  assert_ok(uv_async_send(&second));
  turn();
  turn();
  assert_notes("first second");
}

TEST(a_send_ends_a_wait_even_if_nothing_is_called) {
  assert_ok(uv_async_init(loop, &first, NULL));
  assert_ok(uv_async_init(loop, &second, note_async));
  assert_ok(uv_async_send(&first));
  assert_int_not_equal(uv_run(loop, UV_RUN_ONCE), 0);
  assert_ok(uv_async_send(&second));
  uv_close((uv_handle_t *)&second, NULL);
  assert_int_not_equal(uv_run(loop, UV_RUN_ONCE), 0);
  assert_notes("");
}

static atomic_int sent;
static int seen;

static void look_at_count(uv_async_t *async) {
  (void)async;
  seen = sent;
}

static void send_many(void *unused) {
  (void)unused;
  for (int i = 0; i < SENDS; i++) {
    sent++;
    uv_async_send(&first);
  }
}

TEST(the_last_send_from_another_thread_is_never_lost) {
  uv_thread_t thread;
  assert_ok(uv_async_init(loop, &first, look_at_count));
  assert_ok(uv_thread_create(&thread, send_many, NULL));
  RUN_UNTIL(seen == SENDS);
  assert_ok(uv_thread_join(&thread));
}

static uv_thread_t worker;

static void record_thread(uv_work_t *request) {
  (void)request;
  worker = uv_thread_self();
}

static void note_work(uv_work_t *request, int status) {
  note("work:%d,%u", status, request->loop->active_reqs.count);
}

TEST(work_runs_on_another_thread_and_keeps_the_loop_alive) {
  uv_thread_t self = uv_thread_self();
  work.data = &self;
  assert_int_equal(uv_queue_work(loop, &work, NULL, note_work), UV_EINVAL);
  assert_ok(uv_queue_work(loop, &work, record_thread, note_work));
  assert_int_equal(uv_loop_close(loop), UV_EBUSY);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_false(uv_thread_equal(&self, &worker));
  assert_ptr_equal(work.data, &self);
  assert_ok(uv_queue_work(loop, &work, record_thread, NULL));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("work:0,0");
}

static uv_sem_t started, released;
static uv_work_t blockers[WORKERS];

static void block(uv_work_t *request) {
  (void)request;
  uv_sem_post(&started);
  uv_sem_wait(&released);
}

static void occupy_pool(void) {
  assert_ok(uv_sem_init(&started, 0));
  assert_ok(uv_sem_init(&released, 0));
  for (int i = 0; i < WORKERS; i++) {
    assert_ok(uv_queue_work(loop, &blockers[i], block, NULL));
    uv_sem_wait(&started);
  }
}

static void release_pool(void) {
  for (int i = 0; i < WORKERS; i++)
    uv_sem_post(&released);
  RUN_UNTIL(loop->active_reqs.count == 0);
}

TEST(only_queued_work_can_be_cancelled) {
  uv_write_t write = {.type = UV_WRITE};
  occupy_pool();
  assert_ok(uv_queue_work(loop, &work, block, note_work));
  assert_int_equal(uv_cancel((uv_req_t *)&blockers[0]), UV_EBUSY);
  assert_int_equal(uv_cancel((uv_req_t *)&write), UV_EINVAL);
  assert_ok(uv_cancel((uv_req_t *)&work));
  note("returned");
  RUN_UNTIL(loop->active_reqs.count == WORKERS);
  assert_notes("returned work:-125,4");
  release_pool();
}

TEST(a_second_cancel_succeeds_and_adds_no_callback) {
  occupy_pool();
  assert_ok(uv_queue_work(loop, &work, block, note_work));
  assert_ok(uv_cancel((uv_req_t *)&work));
  assert_ok(uv_cancel((uv_req_t *)&work));
  RUN_UNTIL(loop->active_reqs.count == WORKERS);
  release_pool();
  assert_notes("work:-125,4");
}

static void send_and_make(uv_work_t *request, int status) {
  (void)request, (void)status;
  note("work");
  assert_ok(uv_async_init(loop, &second, note_async));
  assert_ok(uv_async_send(&second));
  assert_ok(uv_async_send(&first));
}

static bool first_was_called;

static void record_call(uv_async_t *async) {
  (void)async;
  first_was_called = true;
}

TEST(sends_from_a_work_callback_arrive) {
  occupy_pool();
  assert_ok(uv_async_init(loop, &first, record_call));
  assert_ok(uv_queue_work(loop, &work, block, send_and_make));
  assert_ok(uv_cancel((uv_req_t *)&work));
  RUN_UNTIL(first_was_called);
  turn();
  assert_notes("work second");
  release_pool();
}
