/* Usage: file_copy FROM TO. Copies a regular file to a new one, several blocks at a time. */
#include <gyre.h>

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LANES = 4, BLOCK_BYTES = 128 << 10 };

/* Each lane copies every fourth block. A read or a write may be short, so it keeps its place. */
static struct lane {
  gyre_op op;
  int64_t offset;
  size_t filled, written;
  char bytes[BLOCK_BYTES];
} lanes[LANES];

static int source, target;
static ssize_t outcome;

static ssize_t check(ssize_t result, const char *what) {
  if (result < 0) {
    fprintf(stderr, "file_copy: %s: %s\n", what, strerror((int)-result));
    exit(1);
  }
  return result;
}

static void on_read(gyre_loop *loop, gyre_op *op, ssize_t result);
static void on_written(gyre_loop *loop, gyre_op *op, ssize_t result);

static void step(gyre_loop *loop, struct lane *lane) {
  if (lane->written == BLOCK_BYTES) {
    lane->offset += LANES * BLOCK_BYTES;
    lane->filled = lane->written = 0;
  }
  char *bytes = lane->bytes + lane->written;
  int64_t offset = lane->offset + (int64_t)lane->written;
  if (lane->written < lane->filled)
    check(gyre_write(loop, &lane->op, target, bytes, lane->filled - lane->written, offset,
                     on_written),
          "write");
  else
    check(gyre_read(loop, &lane->op, source, bytes, BLOCK_BYTES - lane->filled, offset, on_read),
          "read");
}

static void on_read(gyre_loop *loop, gyre_op *op, ssize_t result) {
  struct lane *lane = GYRE_CONTAINER_OF(op, struct lane, op);
  lane->filled += (size_t)check(result, "read");
  if (result > 0)
    step(loop, lane);
}

static void on_written(gyre_loop *loop, gyre_op *op, ssize_t result) {
  struct lane *lane = GYRE_CONTAINER_OF(op, struct lane, op);
  lane->written += (size_t)check(result, "write");
  step(loop, lane);
}

static void keep(gyre_loop *loop, gyre_op *op, ssize_t result) {
  (void)loop, (void)op;
  outcome = result;
}

/* Runs the loop until the operation that has just started is done, and returns its result. */
static int await(gyre_loop *loop, int started, const char *what) {
  check(started, what);
  check(gyre_run(loop, GYRE_RUN_DEFAULT), what);
  return (int)check(outcome, what);
}

int main(int argc, char **argv) {
  gyre_loop *loop;
  gyre_op op = {0};
  if (argc != 3 || gyre_loop_create(NULL, &loop) != 0) {
    fprintf(stderr, "%s\n", argc != 3 ? "Usage: file_copy FROM TO" : gyre_last_error());
    return 2;
  }
  source = await(loop, gyre_openat(loop, &op, AT_FDCWD, argv[1], O_RDONLY, 0, keep), argv[1]);
  target = await(loop,
                 gyre_openat(loop, &op, AT_FDCWD, argv[2], O_WRONLY | O_CREAT | O_EXCL, 0666, keep),
                 argv[2]);
  for (int i = 0; i < LANES; i++) {
    lanes[i].offset = (int64_t)i * BLOCK_BYTES;
    step(loop, &lanes[i]);
  }
  check(gyre_run(loop, GYRE_RUN_DEFAULT), "copy");
  await(loop, gyre_fsync(loop, &op, target, false, keep), "fsync");
  await(loop, gyre_close(loop, &op, target, keep), "close");
  await(loop, gyre_close(loop, &op, source, keep), "close");
  return gyre_loop_destroy(loop) != 0;
}
