/*
 * Loops on several threads, which follow a growing file through one fd, at its position. Who gets
 * which bytes is a race. That each byte is read once is not.
 */
#include "uv_program.h"

#include <stdatomic.h>

enum { THREADS = 2, APPENDS = 1000, READS_WHILE_IT_GROWS = 500 };

static struct {
  int fd;
  unsigned read_bytes;
  atomic_bool is_complete;
  uv_barrier_t start, end;
} shared;

struct reader {
  uv_thread_t thread;
  long bytes, errors;
  uint64_t sum;
};

static void do_nothing(uv_fs_t *request) {
  (void)request;
}

static long read_once(struct reader *reader, uv_loop_t *own) {
  unsigned char bytes[65536];
  uv_buf_t buffer = uv_buf_init((char *)bytes, shared.read_bytes);
  uv_fs_t request;
  int error = uv_fs_read(own, &request, shared.fd, &buffer, 1, -1, do_nothing);
  uv_run(own, UV_RUN_DEFAULT);
  uv_fs_req_cleanup(&request);
  long count = error ? error : request.result;
  reader->errors += count < 0;
  reader->bytes += count;
  for (long i = 0; i < count; i++)
    reader->sum += (uint64_t)bytes[i] * bytes[i];
  return count;
}

static void follow(void *argument) {
  struct reader *reader = argument;
  uv_loop_t own;
  waits_in_real_time = true;
  if (uv_loop_init(&own) != 0)
    abort();
  uv_barrier_wait(&shared.start);
  for (int i = 0; i < READS_WHILE_IT_GROWS && !shared.is_complete; i++)
    read_once(reader, &own);
  uv_barrier_wait(&shared.end);
  while (read_once(reader, &own) > 0)
    continue;
  reader->errors += uv_loop_close(&own) != 0;
}

static void append(int fd) {
  uv_barrier_wait(&shared.start);
  for (int i = 0; i < APPENDS; i++) {
    uv_buf_t bytes = random_bytes(false);
    NEED((int)write(fd, bytes.base, bytes.len));
  }
  shared.is_complete = true;
  uv_barrier_wait(&shared.end);
}

void share_file_between_threads(void) {
  struct reader readers[THREADS] = {0};
  struct reader total = {0};
  unplug_pool();
  int writer = NEED(open("shared", O_WRONLY | O_CREAT | O_EXCL, 0600));
  shared.fd = NEED(open("shared", O_RDONLY));
  shared.read_bytes = (unsigned)PICK(1000, 4096, 65536);
  shared.is_complete = false;
  NEED(uv_barrier_init(&shared.start, THREADS + 1));
  NEED(uv_barrier_init(&shared.end, THREADS + 1));
  for (unsigned i = 0; i < THREADS; i++)
    NEED(uv_thread_create(&readers[i].thread, follow, &readers[i]));
  append(writer);
  for (unsigned i = 0; i < THREADS; i++) {
    uv_thread_join(&readers[i].thread);
    total.bytes += readers[i].bytes;
    total.errors += readers[i].errors;
    total.sum += readers[i].sum;
  }
  trace("the threads read %ld bytes, sum %lu, with %ld errors", total.bytes, total.sum,
        total.errors);
  uv_barrier_destroy(&shared.start);
  uv_barrier_destroy(&shared.end);
  close(shared.fd);
  close(writer);
  NEED(unlink("shared"));
}
