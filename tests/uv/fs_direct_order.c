/* Cancelling requests that go to the disk, and their order. */
#include "disk_calls.h"

static void cancel_behind_blockers(void) {
  block_workers(WORKERS);
  start_writes();
  assert_ok(uv_fs_fsync(loop, begin(next_call), file, record));
  for (int i = 0; i <= DEPTH; i++)
    assert_ok(uv_cancel((uv_req_t *)&calls[i].request));
  release_workers(WORKERS);
}

TEST(requests_behind_a_saturated_pool_can_be_cancelled) {
  create(0);
  EACH_PLACE(place) {
    places[place](cancel_behind_blockers);
    for (int i = 0; i <= DEPTH; i++)
      assert_int_equal(result_of(&calls[i]), UV_ECANCELED);
    assert_int_equal(stat_of("file").st_size, 0);
  }
  close(file);
}

static int cancel_results[DEPTH];

static void cancel_a_burst(void) {
  start_writes();
  for (int i = DEPTH - 1; i >= 0; i--)
    cancel_results[i] = uv_cancel((uv_req_t *)&calls[i].request);
}

TEST(a_write_is_either_cancelled_or_made) {
  EACH_PLACE(place) {
    int made = 0;
    create(0);
    places[place](cancel_a_burst);
    for (int i = 0; i < DEPTH; i++) {
      assert_true(cancel_results[i] == 0 || cancel_results[i] == UV_EBUSY);
      assert_int_equal(result_of(&calls[i]), cancel_results[i] ? BLOCK_BYTES : UV_ECANCELED);
      made += cancel_results[i] != 0;
    }
    assert_int_equal(count_written(), made);
    close(file);
  }
}

static void overwrite_with_one_free_worker(void) {
  block_workers(WORKERS - 1);
  start_write_at(0, BLOCK_BYTES);
  assert_ok(uv_fs_ftruncate(loop, begin(next_call), file, 0, record));
  for (int i = DEPTH - 1; i > 0; i--)
    start_write_at(i, 0);
  const uv_buf_t piece = {blocks[DEPTH - 1], BLOCK_BYTES};
  assert_ok(uv_fs_read(loop, begin(last_call), file, &piece, 1, 0, record));
}

TEST(one_free_worker_keeps_the_order_of_requests) {
  create(0);
  overwrite_with_one_free_worker();
  while (outstanding > 0)
    uv_run(loop, UV_RUN_ONCE);
  release_workers(WORKERS - 1);
  run();
  assert_int_equal(block_index(blocks[DEPTH - 1]), 1);
  assert_int_equal(stat_of("file").st_size, BLOCK_BYTES);
  close(file);
}

static void write_and_truncate(void) {
  start_writes();
  assert_ok(uv_fs_ftruncate(loop, begin(next_call), file, 0, record));
}

/* The other workers may each still hold an earlier request. */
TEST(a_truncate_follows_all_but_a_few_writes) {
  EACH_PLACE(place) {
    create(0);
    places[place](write_and_truncate);
    assert_ok(result_of(next_call));
    assert_in_range(count_written(), 0, WORKERS - 1);
    close(file);
  }
}

static void write_sync_and_close(void) {
  start_writes();
  assert_ok(uv_fs_fsync(loop, begin(next_call), file, record));
  assert_ok(uv_fs_close(loop, begin(last_call), file, record));
}

TEST(a_close_follows_all_but_a_few_writes) {
  EACH_PLACE(place) {
    int made = 0;
    create(0);
    places[place](write_sync_and_close);
    assert_ok(result_of(last_call));
    for (int i = 0; i < DEPTH; i++)
      made += result_of(&calls[i]) == BLOCK_BYTES;
    assert_in_range(made, DEPTH - (WORKERS - 1), DEPTH);
    assert_int_equal(count_written(), made);
  }
}

/* The kernel refuses to run a file that is open for writing before it looks inside. */
TEST(hazard_24_a_written_file_is_not_busy_after_its_callback) {
  for (int round = 0; round < 50; round++) {
    create(0);
    assert_ok(fchmod(file, 0700));
    start_write(0);
    assert_int_equal(result_of(&calls[0]), BLOCK_BYTES);
    close(file);
    assert_int_equal(execv("file", (char *[]){(char[]){"file"}, NULL}), -1);
    assert_int_equal(errno, ENOEXEC);
  }
}

TEST_OF_RULE(RULE_START, a_write_proceeds_while_the_loop_stands_still) {
  EACH_PLACE(place) {
    create(0);
    places[place](write_and_await_the_file);
    assert_int_equal(count_written(), 1);
    close(file);
  }
}
