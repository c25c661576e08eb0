/* Watching files: uv_fs_event_t and uv_fs_poll_t. */
#include "files.h"
#include "libuv.h"

static uv_fs_event_t events[3];
static uv_fs_poll_t poller;

static void note_event(uv_fs_event_t *event, const char *name, int kinds, int status) {
  assert_ok(status);
  note("%td:%s:%s%s", event - events, name, kinds & UV_RENAME ? "R" : "",
       kinds & UV_CHANGE ? "C" : "");
}

static void watch(int index, const char *path, uv_fs_event_cb callback) {
  assert_ok(uv_fs_event_init(loop, &events[index]));
  assert_ok(uv_fs_event_start(&events[index], callback, path, 0));
}

static void assert_events(const char *expected) {
  uv_run(loop, UV_RUN_ONCE);
  assert_notes(expected);
}

TEST(a_directory_reports_its_entries) {
  watch(0, ".", note_event);
  write_file("a", "x", 1);
  assert_events("0:a:R 0:a:C");
  assert_ok(rename("a", "b"));
  assert_ok(chmod("b", 0600));
  assert_ok(unlink("b"));
  assert_events("0:a:R 0:b:R 0:b:C 0:b:R");
  assert_ok(mkdir("dir", 0700));
  assert_ok(chmod("dir", 0750));
  assert_events("0:dir:R 0:dir:RC");
}

TEST(a_file_is_known_by_the_first_path_to_it) {
  write_file("a", "", 0);
  assert_ok(link("a", "b"));
  watch(0, "./a", note_event);
  watch(1, "b", note_event);
  assert_ok(chmod("b", 0600));
  assert_events("0:a:C 1:a:C");
  assert_ok(uv_fs_event_stop(&events[0]));
  assert_ok(unlink("a"));
  assert_ok(unlink("b"));
  assert_events("1:a:C 1:a:R 1:a:R");
}

static void stop_first_two(uv_fs_event_t *event, const char *name, int kinds, int status) {
  note_event(event, name, kinds, status);
  assert_ok(uv_fs_event_stop(&events[0]));
  uv_close((uv_handle_t *)&events[1], NULL);
}

TEST(a_callback_may_stop_handles_that_share_its_watch) {
  watch(0, ".", stop_first_two);
  watch(1, ".", note_event);
  watch(2, ".", note_event);
  write_file("a", "x", 1);
  assert_events("0:a:R 2:a:R 2:a:C");
  assert_ok(unlink("a"));
  assert_events("2:a:R");
}

static void restart(uv_fs_event_t *event, const char *name, int kinds, int status) {
  note_event(event, name, kinds, status);
  assert_ok(uv_fs_event_stop(event));
  if (strcmp(name, "c") != 0)
    assert_ok(uv_fs_event_start(event, restart, ".", 0));
}

TEST(a_callback_that_restarts_its_handle_loses_no_event) {
  watch(0, ".", restart);
  assert_ok(mkdir("a", 0700));
  assert_ok(mkdir("b", 0700));
  assert_ok(mkdir("c", 0700));
  assert_events("0:a:R 0:b:R 0:c:R");
  assert_ok(mkdir("unwatched", 0700));
  watch(1, ".", note_event);
  assert_ok(mkdir("d", 0700));
  assert_events("1:d:R");
}

TEST(an_event_handle_starts_once_and_knows_its_path) {
  char path[8];
  size_t size = sizeof path;
  assert_ok(uv_fs_event_init(loop, events));
  assert_int_equal(uv_fs_event_start(events, note_event, "missing", 0), UV_ENOENT);
  assert_int_equal(uv_fs_event_getpath(events, path, &size), UV_EINVAL);
  assert_false(uv_loop_alive(loop));
  assert_ok(uv_fs_event_start(events, note_event, "./", UV_FS_EVENT_RECURSIVE));
  assert_int_equal(uv_fs_event_start(events, note_event, ".", 0), UV_EINVAL);
  size = 2;
  assert_int_equal(uv_fs_event_getpath(events, path, &size), UV_ENOBUFS);
  assert_int_equal(size, 3);
  assert_ok(uv_fs_event_getpath(events, path, &size));
  assert_int_equal(size, 2);
  assert_string_equal(path, "./");
  assert_true(uv_loop_alive(loop));
  uv_unref((uv_handle_t *)events);
  assert_false(uv_loop_alive(loop));
}

static void watch_in_child(void) {
  assert_ok(uv_loop_fork(loop));
  assert_ok(mkdir("a", 0700));
  assert_events("0:a:R 1:a:R");
  assert_ok(uv_fs_event_stop(&events[0]));
  assert_ok(uv_fs_event_stop(&events[1]));
}

TEST(parent_and_child_each_get_every_event) {
  watch(0, ".", note_event);
  watch(1, ".", note_event);
  uv_run(loop, UV_RUN_NOWAIT);
  run_in_child(watch_in_child);
  assert_ok(mkdir("b", 0700));
  assert_events("0:a:R 1:a:R 0:b:R 1:b:R");
}

TEST(events_go_on_after_uv_loop_fork) {
  watch(0, ".", note_event);
  assert_ok(uv_loop_fork(loop));
  assert_ok(mkdir("a", 0700));
  assert_events("0:a:R");
}

static int changes;

static void note_change(uv_fs_poll_t *handle, int status, const uv_stat_t *before,
                        const uv_stat_t *now) {
  assert_ptr_equal(handle, &poller);
  note("%s:%d>%d", status ? uv_err_name(status) : "ok", (int)before->st_size, (int)now->st_size);
  changes++;
}

static void assert_change(const char *expected) {
  for (changes = 0; changes == 0;)
    uv_run(loop, UV_RUN_ONCE);
  for (int i = 0; i < 6 && uv_is_active((uv_handle_t *)&poller); i++)
    uv_run(loop, UV_RUN_ONCE);
  assert_notes(expected);
}

static void start_polling(const char *path, uv_fs_poll_cb callback) {
  assert_ok(uv_fs_poll_init(loop, &poller));
  assert_ok(uv_fs_poll_start(&poller, callback, path, 0));
}

/* Through a link that is replaced, as a stat can see a file half-way through its removal. */
static void point_link_at(const char *target, const char *contents) {
  if (contents)
    write_file(target, contents, strlen(contents));
  assert_ok(symlink(target, "next"));
  assert_ok(rename("next", "link"));
}

TEST(polling_reports_each_change_once) {
  start_polling("link", note_change);
  assert_change("ENOENT:0>0");
  point_link_at("a", "x");
  assert_change("ok:0>1");
  point_link_at("b", "xyz");
  assert_change("ok:1>3");
  point_link_at("b/", NULL);
  assert_change("ENOTDIR:3>0");
  point_link_at("b", NULL);
  assert_change("ok:3>3");
}

static void note_closed(uv_handle_t *handle) {
  assert_int_equal(handle->loop->active_reqs.count, 0);
  note("closed");
}

static void close_on_change(uv_fs_poll_t *handle, int status, const uv_stat_t *before,
                            const uv_stat_t *now) {
  note_change(handle, status, before, now);
  uv_close((uv_handle_t *)handle, note_closed);
}

TEST(a_stopped_poll_reports_nothing_and_can_start_again) {
  start_polling("missing", note_change);
  assert_ok(uv_fs_poll_stop(&poller));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_ok(uv_fs_poll_start(&poller, close_on_change, "/dev/null/x", 1));
  assert_ok(uv_fs_poll_start(&poller, note_change, "ignored", 1));
  char path[16];
  assert_ok(uv_fs_poll_getpath(&poller, path, &(size_t){sizeof path}));
  assert_string_equal(path, "/dev/null/x");
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("ENOTDIR:0>0 closed");
}

TEST(closing_waits_for_the_request_under_way) {
  start_polling("/proc/missing", note_change);
  assert_ok(uv_fs_poll_stop(&poller));
  assert_ok(uv_fs_poll_start(&poller, note_change, "missing", 1));
  uv_close((uv_handle_t *)&poller, note_closed);
  char path[16];
  assert_int_equal(uv_fs_poll_getpath(&poller, path, &(size_t){sizeof path}), UV_EINVAL);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("closed");
}

static void note_type(uv_handle_t *handle) {
  note("%s", uv_handle_type_name(handle->type));
}

TEST(a_poll_closes_a_turn_after_the_handles_closed_with_it) {
  assert_ok(uv_fs_event_init(loop, events));
  assert_ok(uv_fs_poll_init(loop, &poller));
  assert_ok(uv_fs_poll_start(&poller, note_change, ".", 100000));
  while (loop->active_reqs.count > 0)
    uv_run(loop, UV_RUN_ONCE);
  uv_close((uv_handle_t *)events, note_type);
  uv_close((uv_handle_t *)&poller, note_type);
  assert_events("fs_event");
  assert_events("fs_poll");
}

TEST(an_unreferenced_poll_lets_the_loop_end) {
  assert_ok(uv_fs_poll_init(loop, &poller));
  assert_ok(uv_fs_poll_start(&poller, note_change, ".", 100000));
  uv_unref((uv_handle_t *)&poller);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("");
}
