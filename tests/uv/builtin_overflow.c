/* When inotify's queue overflows, every watcher is told. libuv tells none. */
#include "libuv.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { MANY = 40, QUEUE_MAX = 1 << 18 };

static struct watcher {
  uv_fs_event_t handle;
  int calls, events;
  char name[16];
} flooded, watchers[MANY];

static void record(uv_fs_event_t *handle, const char *name, int events, int status) {
  struct watcher *watcher = (struct watcher *)handle;
  assert_ok(status);
  watcher->calls++;
  watcher->events = events;
  snprintf(watcher->name, sizeof watcher->name, "%s", name ? name : "no name");
}

static void watch(struct watcher *watcher, const char *path, uv_fs_event_cb callback) {
  *watcher = (struct watcher){0};
  assert_ok(uv_fs_event_init(loop, &watcher->handle));
  assert_ok(uv_fs_event_start(&watcher->handle, callback, path, 0));
}

static void watch_new_directory(int index, uv_fs_event_cb callback) {
  char path[16];
  snprintf(path, sizeof path, "%d", index);
  assert_ok(mkdir(path, 0700));
  watch(&watchers[index], path, callback);
}

static long room_in_queue(void) {
  char text[32];
  FILE *file = fopen("/proc/sys/fs/inotify/max_queued_events", "r");
  long room = file && fgets(text, sizeof text, file) ? strtol(text, NULL, 10) : LONG_MAX;
  if (file)
    fclose(file);
  if (room > QUEUE_MAX)
    skip_because("inotify's queue is too long to fill");
  return room;
}

/* Equal events in a row count as one, so two files take turns. */
static void overflow(void) {
  long room = room_in_queue();
  assert_ok(mkdir("flood", 0700));
  write_file("flood/a", "", 0);
  write_file("flood/b", "", 0);
  watch(&flooded, "flood", record);
  for (long i = 0; i <= room; i++)
    assert_ok(chmod(i % 2 ? "flood/a" : "flood/b", 0600));
}

static void assert_told(const struct watcher *watcher, const char *name, int events) {
  assert_int_equal(watcher->calls, 1);
  assert_string_equal(watcher->name, name);
  assert_int_equal(watcher->events, events);
}

TEST(directories_get_no_name_and_files_their_own) {
  write_file("kept", "", 0);
  write_file("replaced", "", 0);
  write_file("other", "", 0);
  watch_new_directory(0, record);
  watch_new_directory(1, record);
  watch(&watchers[2], "0", record);
  watch(&watchers[3], "./kept", record);
  watch(&watchers[4], "replaced", record);
  overflow();
  write_file("0/lost", "", 0);
  assert_ok(rmdir("1"));
  assert_ok(rename("other", "replaced"));
  uv_run(loop, UV_RUN_ONCE);
  assert_string_equal(flooded.name, "no name");
  assert_told(&watchers[0], "no name", UV_CHANGE);
  assert_told(&watchers[1], "no name", UV_CHANGE | UV_RENAME);
  assert_told(&watchers[2], "no name", UV_CHANGE);
  assert_told(&watchers[3], "kept", UV_CHANGE);
  assert_told(&watchers[4], "replaced", UV_CHANGE | UV_RENAME);

  watchers[0].calls = 0;
  assert_ok(mkdir("0/seen", 0700));
  uv_run(loop, UV_RUN_ONCE);
  assert_told(&watchers[0], "seen", UV_RENAME);
}

static void rearrange(uv_fs_event_t *handle, const char *name, int events, int status) {
  record(handle, name, events, status);
  assert_ok(uv_fs_event_stop(handle));
  assert_ok(uv_fs_event_start(handle, record, "0", 0));
  uv_close((uv_handle_t *)&watchers[1].handle, NULL);
  for (int i = 4; i < MANY; i++)
    watch_new_directory(i, record);
}

TEST(a_callback_may_restart_close_and_add_watchers) {
  watch_new_directory(0, rearrange);
  watch_new_directory(1, record);
  watch(&watchers[2], "1", record);
  watch_new_directory(3, record);
  overflow();
  uv_run(loop, UV_RUN_ONCE);
  for (int i = 0; i < MANY; i++)
    assert_int_equal(watchers[i].calls, i == 0 || i == 2 || i == 3);

  watchers[2].calls = 0;
  assert_ok(mkdir("1/seen", 0700));
  uv_run(loop, UV_RUN_ONCE);
  assert_told(&watchers[2], "seen", UV_RENAME);
}

TEST(the_report_ends_when_more_paths_are_replaced_than_the_queue_holds) {
  char path[32];
  long count = room_in_queue() + 1, watched = 0;
  struct watcher *all = calloc((size_t)count, sizeof *all);
  assert_ok(mkdir("files", 0700));
  assert_ok(mkdir("others", 0700));
  for (; watched < count; watched++) {
    snprintf(path, sizeof path, "others/%ld", watched);
    write_file(path, "", 0);
    snprintf(path, sizeof path, "files/%ld", watched);
    write_file(path, "", 0);
    assert_ok(uv_fs_event_init(loop, &all[watched].handle));
    assert_ok(uv_fs_event_start(&all[watched].handle, record, path, 0));
  }
  assert_ok(syscall(SYS_renameat2, AT_FDCWD, "files", AT_FDCWD, "others", RENAME_EXCHANGE));
  overflow();
  uv_run(loop, UV_RUN_ONCE);
  assert_int_equal(all[0].events, UV_CHANGE | UV_RENAME);
  assert_in_range(all[0].calls, 1, 2);
  for (long i = 0; i < watched; i++)
    uv_close((uv_handle_t *)&all[i].handle, NULL);
  uv_run(loop, UV_RUN_NOWAIT);
  free(all);
}
