/* Usage: file_copy FROM TO. Copies a regular file to a new one, several blocks at a time. */
#include <gyre.h>

#include <err.h>
#include <fcntl.h>
#include <string.h>

enum { LANES = 4, BLOCK_BYTES = 128 << 10 };

/* Each lane copies every fourth block. A read may be short, but gyre_writev never is. */
static struct lane {
  gyre_op op;
  int64_t offset;
  struct iovec piece;
  char bytes[BLOCK_BYTES];
} lanes[LANES];

static int source, target;

static ssize_t check(ssize_t result, const char *what) {
  if (result < 0)
    errx(1, "%s: %s", what, strerror((int)-result));
  return result;
}

static void read_next(gyre_loop *loop, struct lane *lane);

static void on_written(gyre_loop *loop, gyre_op *op, ssize_t result) {
  struct lane *lane = GYRE_CONTAINER_OF(op, struct lane, op);
  lane->offset += check(result, "write");
  if (lane->offset % BLOCK_BYTES == 0)
    lane->offset += (LANES - 1) * BLOCK_BYTES;
  read_next(loop, lane);
}

static void on_read(gyre_loop *loop, gyre_op *op, ssize_t result) {
  struct lane *lane = GYRE_CONTAINER_OF(op, struct lane, op);
  lane->piece = (struct iovec){lane->bytes, (size_t)check(result, "read")};
  if (result > 0)
    check(gyre_writev(loop, op, target, &lane->piece, 1, lane->offset, on_written), "write");
}

static void read_next(gyre_loop *loop, struct lane *lane) {
  size_t rest = BLOCK_BYTES - (size_t)(lane->offset % BLOCK_BYTES);
  check(gyre_read(loop, &lane->op, source, lane->bytes, rest, lane->offset, on_read), "read");
}

static void on_finishing(gyre_loop *loop, gyre_op *op, ssize_t result) {
  (void)loop, (void)op;
  check(result, "sync and close");
}

int main(int argc, char **argv) {
  gyre_loop *loop;
  gyre_op sync = {0}, close = {0};
  if (argc != 3 || gyre_loop_create(NULL, &loop) != 0)
    errx(2, "%s", argc != 3 ? "the arguments are FROM and TO" : gyre_last_error());
  if ((source = open(argv[1], O_RDONLY)) < 0)
    err(1, "%s", argv[1]);
  if ((target = open(argv[2], O_WRONLY | O_CREAT | O_EXCL, 0666)) < 0)
    err(1, "%s", argv[2]);
  for (int i = 0; i < LANES; i++) {
    lanes[i].offset = (int64_t)i * BLOCK_BYTES;
    read_next(loop, &lanes[i]);
  }
  check(gyre_run(loop, GYRE_RUN_DEFAULT), "copy");
  check(gyre_fsync(loop, &sync, target, false, on_finishing), "sync");
  check(gyre_close(loop, gyre_after(&sync, &close), target, on_finishing), "close");
  check(gyre_run(loop, GYRE_RUN_DEFAULT), "sync and close");
  return gyre_loop_destroy(loop) != 0;
}
