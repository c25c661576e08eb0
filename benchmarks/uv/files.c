/* File workloads. Each of --depth lanes starts its next operation when its last one ends. */
#include "workloads.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

struct lane {
  uv_fs_t request;
  char *block;
  uint64_t number, began_ns;
  int fd;
};

static void (*operation)(struct lane *);
static const char *path;
static int file;
static uint64_t started;

static void begin(struct lane *lane) {
  lane->began_ns = latency_begin();
  lane->number = started++;
  operation(lane);
}

static void end(struct lane *lane) {
  latency_end(lane->began_ns);
  if (meter_count(1))
    begin(lane);
}

static void run_lanes(void (*each)(struct lane *)) {
  static struct lane *lanes;
  lanes = allocate(options.depth * sizeof *lanes);
  operation = each;
  for (size_t i = 0; i < options.depth; i++) {
    lanes[i].block = allocate_block();
    begin(&lanes[i]);
  }
  run_loop();
}

static long take_result(uv_fs_t *request, const char *what) {
  long result = need(request->result, what);
  uv_fs_req_cleanup(request);
  return result;
}

static void on_done(uv_fs_t *request) {
  take_result(request, "close or fsync");
  end((struct lane *)request);
}

static void read_block(struct lane *lane, int fd, uint64_t number, uv_fs_cb callback) {
  uv_buf_t buffer = {lane->block, BLOCK_BYTES};
  lane->number = number;
  need(uv_fs_read(loop, &lane->request, fd, &buffer, 1, (int64_t)number * BLOCK_BYTES, callback),
       "uv_fs_read");
}

static struct lane *check_read(uv_fs_t *request) {
  struct lane *lane = (struct lane *)request;
  check_block(lane->block, lane->number, take_result(request, "read"));
  return lane;
}

static void on_read(uv_fs_t *request) {
  end(check_read(request));
}

static void read_next(struct lane *lane) {
  read_block(lane, file, lane->number % CACHED_BLOCKS, on_read);
}

static void read_scattered(struct lane *lane) {
  read_block(lane, file, scattered_block(lane->number), on_read);
}

static void read_uncached(struct lane *lane) {
  keep_uncached(file, lane->number);
  read_scattered(lane);
}

void read_cached(void) {
  file = open_blocks(CACHED_BLOCKS, O_RDONLY);
  run_lanes(read_next);
}

void read_cold(void) {
  file = open_uncached();
  run_lanes(read_uncached);
}

void read_direct(void) {
  file = open_direct();
  run_lanes(read_scattered);
}

static void close_after_read(uv_fs_t *request) {
  need(uv_fs_close(loop, request, check_read(request)->fd, on_done), "uv_fs_close");
}

static void read_after_open(uv_fs_t *request) {
  struct lane *lane = (struct lane *)request;
  lane->fd = (int)take_result(request, "open");
  read_block(lane, lane->fd, 0, close_after_read);
}

static void open_next(struct lane *lane) {
  need(uv_fs_open(loop, &lane->request, path, O_RDONLY, 0, read_after_open), "uv_fs_open");
}

void open_read_close(void) {
  path = file_of_blocks(1);
  run_lanes(open_next);
}

static void on_stat(uv_fs_t *request) {
  if (request->result == 0 && request->statbuf.st_size != BLOCK_BYTES)
    fail("stat gave the wrong size");
  request->statbuf.st_size = 0;
  take_result(request, "stat");
  end((struct lane *)request);
}

static void stat_next(struct lane *lane) {
  need(uv_fs_stat(loop, &lane->request, path, on_stat), "uv_fs_stat");
}

void stat_cached(void) {
  path = file_of_blocks(1);
  run_lanes(stat_next);
}

static void write_at(struct lane *lane, uint64_t number, uv_fs_cb callback) {
  uv_buf_t buffer = {lane->block, BLOCK_BYTES};
  need(uv_fs_write(loop, &lane->request, file, &buffer, 1, (int64_t)number * BLOCK_BYTES, callback),
       "uv_fs_write");
}

static void write_block(struct lane *lane, uv_fs_cb callback) {
  uint64_t number = lane->number % CACHED_BLOCKS;
  stamp_block(lane->block, number);
  write_at(lane, number, callback);
}

static struct lane *check_write(uv_fs_t *request) {
  if (take_result(request, "write") != BLOCK_BYTES)
    fail("a write was short");
  return (struct lane *)request;
}

static void on_write(uv_fs_t *request) {
  end(check_write(request));
}

static void sync_after_write(uv_fs_t *request) {
  need(uv_fs_fsync(loop, &check_write(request)->request, file, on_done), "uv_fs_fsync");
}

static void write_next(struct lane *lane) {
  write_block(lane, on_write);
}

static void write_and_sync_next(struct lane *lane) {
  write_block(lane, sync_after_write);
}

static void run_writers(void (*each)(struct lane *)) {
  file = open_scratch_file();
  run_lanes(each);
  check_written(file, started);
}

void write_buffered(void) {
  run_writers(write_next);
}

void write_synced(void) {
  need_disk();
  run_writers(write_and_sync_next);
}

static void overwrite_next(struct lane *lane) {
  write_at(lane, stamp_overwrite(lane->block, lane->number), on_write);
}

void write_direct(void) {
  file = open_overwritten();
  run_lanes(overwrite_next);
  check_overwritten(started);
}
