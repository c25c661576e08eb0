#include "disk_calls.h"

#include <stdlib.h>

enum { WARM_READS = 32 };

struct call calls[DEPTH + 2], *const next_call = &calls[DEPTH],
                                     *const last_call = &calls[DEPTH + 1];
_Alignas(BLOCK_BYTES) char blocks[DEPTH][BLOCK_BYTES];
int file, outstanding;

__attribute__((constructor)) static void prepare(void) {
  setenv("UV_THREADPOOL_SIZE", "4", 1);
}

void record(uv_fs_t *request) {
  struct call *call = (struct call *)request;
  call->result = request->result;
  call->callbacks++;
  outstanding--;
  uv_fs_req_cleanup(request);
}

uv_fs_t *begin(struct call *call) {
  call->callbacks = 0;
  outstanding++;
  return &call->request;
}

void run(void) {
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
}

ssize_t result_of(const struct call *call) {
  while (call->callbacks == 0)
    uv_run(loop, UV_RUN_ONCE);
  assert_int_equal(call->callbacks, 1);
  return call->result;
}

void start_read(int index) {
  const uv_buf_t piece = {blocks[index], BLOCK_BYTES};
  memset(blocks[index], 0, BLOCK_BYTES);
  assert_ok(uv_fs_read(loop, begin(&calls[index]), file, &piece, 1, index * BLOCK_BYTES, record));
}

void start_write_at(int index, int64_t offset) {
  const uv_buf_t piece = {blocks[index], BLOCK_BYTES};
  memset(blocks[index], index + 1, BLOCK_BYTES);
  assert_ok(uv_fs_write(loop, begin(&calls[index]), file, &piece, 1, offset, record));
}

void start_write(int index) {
  start_write_at(index, index * BLOCK_BYTES);
}

void start_reads(void) {
  for (int i = 0; i < DEPTH; i++)
    start_read(i);
}

void start_writes(void) {
  for (int i = 0; i < DEPTH; i++)
    start_write(i);
}

void assert_transfers(void) {
  for (int i = 0; i < DEPTH; i++) {
    assert_int_equal(result_of(&calls[i]), BLOCK_BYTES);
    assert_int_equal(block_index(blocks[i]), i);
  }
}

int count_written(void) {
  char block[BLOCK_BYTES];
  int fd = open_file("file", O_RDONLY), count = 0;
  for (int i = 0; read(fd, block, sizeof block) == BLOCK_BYTES; i++)
    count += block_index(block) == i;
  close(fd);
  return count;
}

void create(int flags) {
  file = open_file("file", O_RDWR | O_CREAT | O_TRUNC);
  assert_true(fcntl(file, F_SETFL, O_DIRECT | flags) == 0 || errno == EINVAL);
  assert_ok(uv_fs_fsync(loop, begin(next_call), file, record));
  assert_ok(result_of(next_call));
}

void warm_up(void) {
  for (int i = 0; i < WARM_READS; i++) {
    start_read(0);
    assert_int_equal(result_of(&calls[0]), BLOCK_BYTES);
  }
}

void open_blocks(int flags) {
  write_blocks("file", DEPTH);
  file = open_file("file", O_RDWR);
  assert_true(fcntl(file, F_SETFL, O_NOATIME | flags) == 0 || errno == EINVAL);
  evict(file, 0);
}

static void (*in_timer)(void);

static void on_timer(uv_timer_t *timer) {
  uv_close((uv_handle_t *)timer, NULL);
  in_timer();
}

static void in_callback(void (*body)(void)) {
  static uv_timer_t timer;
  in_timer = body;
  assert_ok(uv_timer_init(loop, &timer));
  assert_ok(uv_timer_start(&timer, on_timer, 0, 0));
  run();
}

static void outside_callbacks(void (*body)(void)) {
  body();
  run();
}

void (*const places[2])(void (*)(void)) = {outside_callbacks, in_callback};

void use_new_loop(void) {
  static uv_loop_t memory;
  assert_ok(uv_loop_init(loop = &memory));
}

static uv_sem_t entered, released;
static uv_work_t blockers[WORKERS];

static void block(uv_work_t *work) {
  (void)work;
  uv_sem_post(&entered);
  uv_sem_wait(&released);
}

void block_workers(int count) {
  assert_ok(uv_sem_init(&entered, 0));
  assert_ok(uv_sem_init(&released, 0));
  for (int i = 0; i < count; i++) {
    assert_ok(uv_queue_work(loop, &blockers[i], block, NULL));
    uv_sem_wait(&entered);
  }
}

void release_workers(int count) {
  for (int i = 0; i < count; i++)
    uv_sem_post(&released);
}

void write_and_await_the_file(void) {
  start_write(0);
  while (stat_of("file").st_size == 0)
    sleep_ms(1);
}
