/* The drop-in's file requests and file watchers under faults. */
#include "drop_in.h"

#include <sys/stat.h>

static uv_fs_t request;
static uv_dir_t *directory;
static int events;

static void on_done(uv_fs_t *done) {
  if ((done->fs_type == UV_FS_OPEN || done->fs_type == UV_FS_MKSTEMP) && done->result >= 0)
    keep_fd((int)done->result);
  if (done->fs_type == UV_FS_OPENDIR)
    directory = done->ptr;
  finished(done, done->result);
}

static void clean_up(void) {
  uv_fs_req_cleanup(&request);
  if (directory) {
    assert_ok(uv_fs_closedir(NULL, &request, directory, NULL));
    uv_fs_req_cleanup(&request);
  }
}

static int await_result(int error) {
  started(&request, error);
  settle();
  return (int)request.result;
}

/* Makes one request and waits for it. What it holds stays until the next. */
#define FS(name, ...)                                                                              \
  (after_closing = clean_up, uv_fs_req_cleanup(&request),                                          \
   await_result(uv_fs_##name(loop, &request, __VA_ARGS__, on_done)))

static void cut_into_pieces(uv_buf_t pieces[6], char *bytes) {
  for (size_t i = 0; i < 6; i++)
    pieces[i] = uv_buf_init(bytes + 1000 * i, 1000);
}

SCENARIO(writing_and_reading_a_file) {
  uv_buf_t pieces[6];
  int fd = FS(open, "file", O_WRONLY | O_CREAT, 0600);
  cut_into_pieces(pieces, payload);
  assert_int_equal(FS(write, fd, pieces, 6, -1), 6000);
  FS(ftruncate, fd, 5500);
  fd = FS(open, "file", O_RDONLY, 0);
  FS(fstat, fd);
  assert_int_equal(request.statbuf.st_size, 5500);
  cut_into_pieces(pieces, received);
  assert_int_equal(FS(read, fd, pieces, 1, -1), 1000);
  assert_int_equal(FS(read, fd, pieces + 1, 5, 1000), 4500);
  assert_memory_equal(received, payload, 5500);
  uv_fs_req_cleanup(&request);
  int error = uv_fs_close(loop, &request, fd, on_done);
  if (!error)
    hand_over_fd(fd);
  await_result(error);
}

SCENARIO(copying_and_linking) {
  write_file("file", payload, 6000);
  FS(copyfile, "file", "copy", 0);
  FS(rename, "copy", "moved");
  FS(symlink, "moved", "link", 0);
  FS(readlink, "link");
  assert_string_equal(request.ptr, "moved");
  FS(realpath, "link");
  assert_non_null(strstr(request.ptr, "/moved"));
  FS(stat, "link");
  assert_int_equal(request.statbuf.st_size, 6000);
  int out = FS(mkstemp, "tempXXXXXX");
  assert_int_equal(FS(sendfile, out, keep_fd(open("moved", O_RDONLY)), 0, 6000), 6000);
  FS(statfs, ".");
}

SCENARIO(listing_a_directory) {
  static uv_dirent_t entries[4];
  write_file("a", "", 0);
  write_file("b", "", 0);
  FS(mkdtemp, "cXXXXXX");
  assert_int_equal(FS(scandir, ".", 0), 3);
  assert_ok(uv_fs_scandir_next(&request, &entries[0]));
  assert_string_equal(entries[0].name, "a");
  FS(opendir, ".");
  directory->dirents = entries;
  directory->nentries = COUNT_OF(entries);
  assert_int_equal(FS(readdir, directory), 3);
}

static void on_event(uv_fs_event_t *handle, const char *name, int kinds, int status) {
  (void)kinds;
  if (went_well(status)) {
    assert_string_equal(name, "file");
    assert_ok(uv_fs_event_stop(handle));
    events++;
  }
}

SCENARIO(file_events) {
  static uv_fs_event_t watchers[2];
  for (size_t i = 0; i < COUNT_OF(watchers); i++) {
    must(uv_fs_event_init(loop, &watchers[i]));
    must(uv_fs_event_start(&watchers[i], on_event, ".", 0));
  }
  write_file("file", "", 0);
  AWAIT(events == COUNT_OF(watchers));
}

static void on_change(uv_fs_poll_t *handle, int status, const uv_stat_t *before,
                      const uv_stat_t *now) {
  (void)handle, (void)before, (void)now;
  events += went_well(status == UV_ENOENT ? 0 : status);
}

SCENARIO(polling_a_file) {
  static uv_fs_poll_t poller;
  must(uv_fs_poll_init(loop, &poller));
  must(uv_fs_poll_start(&poller, on_change, "file", 1));
  AWAIT(events == 1);
  assert_ok(mkdir("file", 0700));
  AWAIT(events == 2);
}
