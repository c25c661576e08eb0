/* uv_random. */
#include "libuv.h"

enum { SIZE = 1 << 20, BLOCK = 32, CROWD = 64 };

static char bytes[SIZE + 1];

static void assert_filled_and_clear(void) {
  static const char zeroes[BLOCK];
  for (size_t at = 0; at < SIZE; at += BLOCK)
    assert_true(memcmp(bytes + at, zeroes, BLOCK) != 0);
  assert_int_equal(bytes[SIZE], 0);
  memset(bytes, 0, sizeof bytes);
}

static void note_random(uv_random_t *request, int status, void *buffer, size_t size) {
  assert_ptr_equal(request->loop, loop);
  assert_ptr_equal(buffer, bytes);
  note("%s:%zu", status ? uv_err_name(status) : "ok", size);
}

TEST(the_whole_buffer_is_filled) {
  assert_ok(uv_random(NULL, NULL, bytes, SIZE, 0, NULL));
  assert_filled_and_clear();
  uv_random_t request;
  assert_ok(uv_random(loop, &request, bytes, SIZE, 0, note_random));
  assert_notes("");
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("ok:1048576");
  assert_filled_and_clear();
}

TEST(bad_requests_are_refused) {
  uv_random_t request;
  assert_int_equal(uv_random(loop, &request, bytes, 1, 1, note_random), UV_EINVAL);
  assert_int_equal(uv_random(loop, &request, bytes, 1U << 31, 0, note_random), UV_E2BIG);
  assert_int_equal(uv_random(NULL, NULL, NULL, 1, 0, NULL), UV_EFAULT);
  assert_false(uv_loop_alive(loop));
}

static void wait_for_gate(uv_work_t *work) {
  uv_sem_wait(work->data);
}

TEST(a_queued_request_can_be_cancelled) {
  uv_sem_t gate;
  uv_work_t crowd[CROWD];
  assert_ok(uv_sem_init(&gate, 0));
  for (int i = 0; i < CROWD; i++) {
    crowd[i].data = &gate;
    assert_ok(uv_queue_work(loop, &crowd[i], wait_for_gate, NULL));
  }
  uv_random_t request;
  assert_ok(uv_random(loop, &request, bytes, 8, 0, note_random));
  assert_ok(uv_cancel((uv_req_t *)&request));
  for (int i = 0; i < CROWD; i++)
    uv_sem_post(&gate);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("ECANCELED:8");
  uv_sem_destroy(&gate);
}
