/* Which route a file job takes on io_uring, seen by a backend that wraps the ring. */
#include "files.h"
#include "tools.h"

#include <gyre/backend.h>
#include <stdlib.h>
#include <sys/resource.h>

enum { DEPTH = 32, WORKERS = 4, TRUST_MS = 100, ROUTES = GYRE_JOB_INLINE | GYRE_JOB_BACKEND };

static const gyre_backend_type *ring;
static unsigned last_facts;
static bool delays_start; /* until the wait, so that no request can end before it */

static int spy_open(gyre_host *host, gyre_backend **out) {
  int error = gyre_backend_open("io_uring", host, out);
  if (!error)
    ring = (*out)->type;
  return error;
}

static void spy_close(gyre_backend *backend, bool forked) {
  ring->close(backend, forked);
}

static int spy_watch(gyre_backend *backend, int fd, uint32_t before, uint32_t events) {
  return ring->watch(backend, fd, before, events);
}

static int spy_wait(gyre_backend *backend, int64_t timeout_ns, const sigset_t *mask) {
  return ring->wait(backend, timeout_ns, mask);
}

static int spy_submit(gyre_backend *backend, gyre_request *request) {
  last_facts = request->file_facts;
  return ring->submit(backend, request);
}

static void spy_cancel(gyre_backend *backend, gyre_request *request) {
  ring->cancel(backend, request);
}

static void spy_release_fd(gyre_backend *backend, int fd) {
  ring->release_fd(backend, fd);
}

static void spy_start(gyre_backend *backend) {
  if (!delays_start)
    ring->start(backend);
}

static const gyre_backend_type spy = {
    .version = GYRE_BACKEND_VERSION,
    .name = "spy",
    .open = spy_open,
    .close = spy_close,
    .watch = spy_watch,
    .wait = spy_wait,
    .submit = spy_submit,
    .cancel = spy_cancel,
    .release_fd = spy_release_fd,
    .start = spy_start,
};

static struct file_job {
  gyre_job job;
  gyre_request request;
  ssize_t result;
} jobs[DEPTH];
static _Alignas(BLOCK_BYTES) char blocks[DEPTH][BLOCK_BYTES];
static int file;

/* A kind of 0 empties the file. */
static ssize_t make_call(const gyre_request *request) {
  switch (request->kind) {
  case GYRE_REQUEST_READ:
    return pread(request->fd, request->buffer, request->length, request->offset);
  case GYRE_REQUEST_WRITE:
    return pwrite(request->fd, request->bytes, request->length, request->offset);
  case GYRE_REQUEST_FSYNC:
    return fsync(request->fd);
  case GYRE_REQUEST_CLOSE:
    return close(request->fd);
  default:
    return ftruncate(request->fd, 0);
  }
}

static void on_worker(gyre_job *job) {
  struct file_job *own = (struct file_job *)job;
  ssize_t result = make_call(&own->request);
  own->result = result < 0 ? -errno : result;
}

static void on_end(gyre_loop *unused UNUSED, gyre_job *job, int status) {
  if (status)
    ((struct file_job *)job)->result = status;
}

/* The job moves the block of its own number. */
static void submit(int index, int kind) {
  struct file_job *own = &jobs[index];
  own->request = (gyre_request){.kind = kind, .fd = file};
  own->result = -EINPROGRESS;
  if (kind == GYRE_REQUEST_READ || kind == GYRE_REQUEST_WRITE) {
    memset(blocks[index], kind == GYRE_REQUEST_WRITE ? index + 1 : 0, BLOCK_BYTES);
    own->request.bytes = own->request.buffer = blocks[index];
    own->request.length = BLOCK_BYTES;
    own->request.offset = index * BLOCK_BYTES;
  }
  assert_in_range(
      gyre_job_submit_file(loop, &own->job, ROUTES, &own->request, &own->result, on_worker, on_end),
      0, 1);
}

static void begin_with(int flags, const char *settings) {
  int error = gyre_backend_register(&spy);
  assert_true(error == 0 || error == -EEXIST);
  use_loop_with((gyre_options){.backend = spy.name, .settings = settings});
  write_blocks("file", DEPTH);
  file = open_file("file", O_RDWR | flags);
  evict(file, 0);
}

/* Without multishot polls, a worker's wake-ups would count among the submissions. */
static void begin(void) {
  begin_with(O_DIRECT | O_NOATIME, "ring_files=1,multishot_poll=1");
}

static void end(void) {
  close(file);
  use_loop_with((gyre_options){0});
}

static void in_callback(gyre_timer_cb body) {
  static gyre_timer timer;
  gyre_timer_start(loop, &timer, 0, body);
  run();
}

/* The facts with which a read reached the backend. 0 if it did not, as when it makes a survey. */
static unsigned facts_of_read(void) {
  last_facts = 0;
  submit(0, GYRE_REQUEST_READ);
  run();
  assert_int_equal(jobs[0].result, BLOCK_BYTES);
  return last_facts;
}

static void read_until_mapped(void) {
  for (uint64_t limit_ns = clock_ns() + 10000 * MS; !(facts_of_read() & GYRE_FILE_MAPPED);)
    assert_true(clock_ns() < limit_ns);
}

/* ---- Routes ---- */

TEST(a_direct_read_and_write_need_no_worker_and_an_fsync_gets_one) {
  begin();
  assert_int_equal(facts_of_read(), GYRE_FILE_REGULAR | GYRE_FILE_DIRECT | GYRE_FILE_IN_BOUNDS);
  submit(1, GYRE_REQUEST_WRITE);
  run();
  submit(2, GYRE_REQUEST_FSYNC);
  run();
  assert_ok(jobs[2].result);
  assert_int_equal(counters().backend_bytes_read, BLOCK_BYTES);
  assert_int_equal(counters().backend_bytes_written, BLOCK_BYTES);
  assert_int_equal(counters().file_ops, 3);
  assert_int_equal(counters().file_ops_pooled, 1);
  end();
}

static void read_all(gyre_loop *unused UNUSED, gyre_timer *timer UNUSED) {
  for (int i = 0; i < DEPTH; i++)
    submit(i, GYRE_REQUEST_READ);
}

/* A round may meet a survey or the end of the trust, so some round must do. */
TEST(mapped_reads_go_to_the_ring_at_depth) {
  for (int flags = 0; flags <= O_DIRECT; flags += O_DIRECT) {
    begin_with(flags | O_NOATIME, "ring_files=1,cached_files=0");
    for (uint64_t moved = 0, rounds = 0; moved < DEPTH * BLOCK_BYTES; rounds++) {
      assert_true(rounds < 100);
      read_until_mapped();
      assert_ok(posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED));
      uint64_t before = counters().backend_bytes_read;
      in_callback(read_all);
      moved = counters().backend_bytes_read - before;
      for (int i = 0; i < DEPTH; i++)
        assert_int_equal(block_index(blocks[i]), i);
    }
    end();
  }
}

static unsigned facts_of_operation(void) {
  struct call call = {0};
  last_facts = 0;
  assert_ok(gyre_read(loop, &call.op, file, blocks[0], BLOCK_BYTES, 0, record));
  assert_int_equal(result_of(&call), BLOCK_BYTES);
  return last_facts;
}

TEST(the_very_next_operation_sees_a_change) {
  begin();
  sleep_ms(20); /* a tick of the clock that stamps files */
  for (uint64_t limit_ns = clock_ns() + 10000 * MS; !(facts_of_operation() & GYRE_FILE_MAPPED);)
    assert_true(clock_ns() < limit_ns);
  assert_ok(futimens(file, NULL));
  assert_false(facts_of_operation() & GYRE_FILE_MAPPED);
  end();
}

TEST(a_change_or_a_pause_ends_the_trust) {
  begin();
  read_until_mapped();
  sleep_ms(20); /* a tick of the clock that stamps files */
  assert_int_equal(pwrite(file, blocks[0], BLOCK_BYTES, 2 * BLOCK_BYTES * DEPTH), BLOCK_BYTES);
  assert_false(facts_of_read() & GYRE_FILE_MAPPED);
  read_until_mapped();
  sleep_ms(TRUST_MS + 1);
  assert_int_equal(facts_of_read(), GYRE_FILE_REGULAR | GYRE_FILE_DIRECT | GYRE_FILE_IN_BOUNDS);
  end();
}

TEST(another_file_on_the_same_fd_is_not_trusted) {
  begin();
  write_blocks("other", 1);
  int other = open_file("other", O_RDONLY | O_DIRECT | O_NOATIME);
  read_until_mapped();
  assert_int_equal(dup2(other, file), file);
  assert_false(facts_of_read() & GYRE_FILE_MAPPED);
  close(other);
  end();
}

TEST(a_pool_of_one_gets_every_job) {
  begin();
  assert_ok(gyre_pool_configure(1, NULL));
  in_callback(read_all);
  assert_ok(gyre_pool_configure(WORKERS, NULL));
  assert_int_equal(counters().file_ops_pooled, DEPTH);
  assert_int_equal(counters().backend_bytes_read, 0);
  end();
}

static void write_without_new_threads(void) {
  enum { NOBODY = 65534 };
  begin();
  submit(0, 0); /* starts the pool */
  run();
  assert_true(getuid() != 0 || setuid(NOBODY) == 0); /* the limit does not bind root */
  assert_ok(setrlimit(RLIMIT_NPROC, &(struct rlimit){0, 0}));
  uint64_t submissions[3];
  for (size_t i = 0; i < COUNT_OF(submissions); i++) {
    submit(0, GYRE_REQUEST_WRITE);
    run();
    assert_int_equal(jobs[0].result, BLOCK_BYTES);
    submissions[i] = counters().submissions;
  }
  assert_int_equal(counters().backend_bytes_written, 0);
  assert_int_equal(submissions[2], submissions[0]);
}

TEST(hazard_27_the_ring_is_asked_only_once_for_a_worker_that_it_cannot_make) {
  run_in_child(write_without_new_threads);
}

/* ---- Cancelling, and order ---- */

static int burst;

static void cancel_last_of_burst(gyre_loop *unused UNUSED, gyre_timer *timer UNUSED) {
  delays_start = true;
  for (int i = 0; i < burst; i++)
    submit(i, GYRE_REQUEST_READ);
  delays_start = false;
  assert_ok(gyre_job_cancel(&jobs[burst - 1].job));
}

TEST(the_last_of_a_burst_can_be_cancelled) {
  begin();
  for (burst = WORKERS + 1; burst <= DEPTH; burst++) {
    in_callback(cancel_last_of_burst);
    for (int i = 0; i < burst; i++)
      assert_int_equal(jobs[i].result, i < burst - 1 ? BLOCK_BYTES : -ECANCELED);
  }
  end();
}

static void write_truncate_and_write(void) {
  submit(2, GYRE_REQUEST_WRITE);
  submit(1, 0);
  submit(0, GYRE_REQUEST_WRITE);
}

TEST(a_truncate_keeps_its_place_between_writes) {
  begin();
  write_truncate_and_write();
  sleep_ms(20);
  run();
  assert_int_equal(stat_of("file").st_size, BLOCK_BYTES);
  end();
}

static void read_and_truncate(gyre_loop *unused UNUSED, gyre_timer *timer UNUSED) {
  for (int i = 1; i < DEPTH; i++)
    submit(i, GYRE_REQUEST_READ);
  submit(0, 0);
  sleep_ms(20);
}

TEST(a_truncate_waits_for_reads) {
  begin();
  in_callback(read_and_truncate);
  for (int i = 1; i < DEPTH; i++)
    assert_int_equal(block_index(blocks[i]), i);
  assert_int_equal(stat_of("file").st_size, 0);
  end();
}

TEST(a_waiting_job_can_be_cancelled_and_lets_later_ones_go) {
  begin();
  write_truncate_and_write();
  assert_ok(gyre_job_cancel(&jobs[1].job));
  run();
  assert_int_equal(jobs[1].result, -ECANCELED);
  assert_int_equal(jobs[0].result, BLOCK_BYTES);
  assert_int_equal(stat_of("file").st_size, DEPTH * BLOCK_BYTES);
  end();
}

TEST(hazard_25_a_close_waits_for_the_ring) {
  begin();
  submit(0, GYRE_REQUEST_WRITE);
  submit(1, GYRE_REQUEST_FSYNC);
  submit(2, GYRE_REQUEST_CLOSE);
  run();
  assert_int_equal(counters().backend_bytes_written, BLOCK_BYTES);
  assert_ok(jobs[1].result);
  assert_ok(jobs[2].result);
  end();
}

static void *refuse(void *memory UNUSED, size_t size UNUSED) {
  return NULL;
}

TEST(without_a_carrier_a_write_takes_a_worker_and_a_close_still_waits) {
  begin();
  submit(0, GYRE_REQUEST_WRITE);
  gyre_set_allocator(refuse, free);
  int first = file;
  file = dup(first);
  submit(1, GYRE_REQUEST_WRITE);
  int second = file;
  file = first;
  submit(2, GYRE_REQUEST_CLOSE);
  gyre_set_allocator(realloc, free);
  assert_int_equal(counters().backend_bytes_written, BLOCK_BYTES);
  run();
  assert_int_equal(jobs[1].result, BLOCK_BYTES);
  assert_ok(jobs[2].result);
  assert_int_equal(counters().file_ops_pooled, 2);
  file = second;
  end();
}

/* ---- Exit, fork and tracing ---- */

static void exit_now(void) {
  exit(0);
}

static void exit_with_waiting_jobs(void) {
  begin();
  write_truncate_and_write();
  exit_now();
}

static void exit_elsewhere_with_waiting_jobs(void) {
  begin();
  write_truncate_and_write();
  sleep_ms(100); /* or the ring's write could land after the truncate, as a worker's could */
  on_another_thread(exit_now);
}

TEST(exit_makes_the_waiting_calls_in_order) {
  run_in_child(exit_with_waiting_jobs);
  assert_int_equal(stat_of("file").st_size, BLOCK_BYTES);
  run_in_child(exit_elsewhere_with_waiting_jobs);
  assert_int_equal(stat_of("file").st_size, BLOCK_BYTES);
}

static void write_and_exit(gyre_loop *unused UNUSED, gyre_job *job UNUSED, int status UNUSED) {
  submit(0, GYRE_REQUEST_WRITE);
  assert_int_equal(last_facts, 0);
  exit_now();
}

static void exit_before_another_callback(void) {
  static gyre_job posts[2];
  begin();
  assert_ok(ftruncate(file, 0));
  last_facts = 0;
  gyre_job_post(loop, &posts[0], 0, write_and_exit);
  gyre_job_post(loop, &posts[1], 0, write_and_exit);
  run();
}

TEST(exit_makes_a_write_that_has_yet_to_start) {
  run_in_child(exit_before_another_callback);
  assert_int_equal(stat_of("file").st_size, BLOCK_BYTES);
}

static void destroy_inherited_loop(void) {
  assert_ok(gyre_loop_destroy(loop));
  exit_now();
}

TEST(a_forked_child_drops_the_jobs_of_its_parent) {
  begin();
  write_truncate_and_write();
  run_in_child(destroy_inherited_loop);
  assert_int_equal(stat_of("file").st_size, DEPTH * BLOCK_BYTES);
  run();
  assert_int_equal(stat_of("file").st_size, BLOCK_BYTES);
  end();
}

static void trace_jobs(void) {
  assert_ok(setenv("GYRE_TRACE", "trace", 1));
  begin();
  write_truncate_and_write();
  run();
  assert_int_equal(counters().backend_bytes_written, BLOCK_BYTES);
  end();
}

TEST(a_trace_has_one_span_for_each_job) {
  static char text[1 << 18];
  run_in_child(trace_jobs);
  int fd = open_file("trace", O_RDONLY);
  assert_in_range(read(fd, text, sizeof text - 1), 1, sizeof text - 2);
  close(fd);
  assert_int_equal(count_in(text, "\"ph\":\"b\""), 3);
  assert_int_equal(count_in(text, "\"ph\":\"e\""), 3);
}
