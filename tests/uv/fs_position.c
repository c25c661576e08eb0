/* Loops on several threads read one fd at its position. Each read takes its own bytes, once. */
#include "files.h"
#include "libuv.h"

#include <stdatomic.h>

enum { READERS = 3, RECORDS = 1 << 21, RECORDS_PER_WRITE = 16, RECORDS_PER_READ = 3000 };

static struct reader {
  uv_thread_t thread;
  uv_loop_t loop;
  uv_fs_t request;
  bool is_last_read;
  uint32_t records[RECORDS_PER_READ];
} readers[READERS];

static int shared_fd;
static atomic_bool is_complete;
static atomic_uchar deliveries[RECORDS];
static atomic_int faults;

static void read_next(struct reader *reader);

static void on_read(uv_fs_t *request) {
  struct reader *reader = request->data;
  ssize_t size = request->result;
  uv_fs_req_cleanup(request);
  /* Only the end of the file makes a read short. */
  bool is_cut = reader->is_last_read && size > 0 && (size_t)size < sizeof reader->records &&
                reader->records[(size_t)size / sizeof(uint32_t) - 1] != RECORDS - 1;
  if (size < 0 || is_cut) {
    faults++;
    return;
  }
  for (size_t i = 0; i < (size_t)size / sizeof(uint32_t); i++)
    deliveries[reader->records[i] % RECORDS]++;
  if (size > 0 || !reader->is_last_read)
    read_next(reader);
}

static void read_next(struct reader *reader) {
  const uv_buf_t buffer = {(char *)reader->records, sizeof reader->records};
  reader->request.data = reader;
  reader->is_last_read = is_complete;
  faults += uv_fs_read(&reader->loop, &reader->request, shared_fd, &buffer, 1, -1, on_read) != 0;
}

static void follow_file(void *argument) {
  struct reader *reader = argument;
  read_next(reader);
  uv_run(&reader->loop, UV_RUN_DEFAULT);
}

static void start_readers(void) {
  for (size_t i = 0; i < RECORDS; i++)
    deliveries[i] = 0;
  for (int i = 0; i < READERS; i++) {
    assert_ok(uv_loop_init(&readers[i].loop));
    assert_ok(uv_thread_create(&readers[i].thread, follow_file, &readers[i]));
  }
}

static void assert_each_record_arrived_once(void) {
  for (int i = 0; i < READERS; i++) {
    assert_ok(uv_thread_join(&readers[i].thread));
    assert_ok(uv_loop_close(&readers[i].loop));
  }
  assert_int_equal(faults, 0);
  for (size_t i = 0; i < RECORDS; i++)
    assert_int_equal(deliveries[i], 1);
  close(shared_fd);
}

static void append_records(int fd) {
  uint32_t records[RECORDS_PER_WRITE];
  for (uint32_t number = 0; number < RECORDS;) {
    for (int i = 0; i < RECORDS_PER_WRITE; i++)
      records[i] = number++;
    assert_int_equal(write(fd, records, sizeof records), sizeof records);
  }
  close(fd);
  is_complete = true;
}

TEST(readers_of_a_growing_file_get_each_record_once) {
  int fd = open_file("file", O_WRONLY | O_CREAT);
  shared_fd = open_file("file", O_RDONLY);
  is_complete = false;
  start_readers();
  append_records(fd);
  assert_each_record_arrived_once();
}

TEST(readers_of_a_file_that_is_not_cached_get_each_record_once) {
  append_records(open_file("file", O_WRONLY | O_CREAT));
  shared_fd = open_file("file", O_RDONLY);
  evict(shared_fd, 0);
  start_readers();
  assert_each_record_arrived_once();
}
