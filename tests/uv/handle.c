/* The calls that take any handle or request, and the private fields that real programs touch. */
#include "ends.h"

#include <stdlib.h>

enum { READABLE_FLAG = 0x4000, WRITABLE_FLAG = 0x8000, BLOCKING_WRITES_FLAG = 0x100000 };

static uv_timer_t timers[3];
static struct end end;

static void close_the_third(uv_handle_t *handle) {
  note("%s", (const char *)handle->data);
  assert_true(uv_is_closing(handle));
  if (handle != (uv_handle_t *)&timers[2] && !uv_is_closing((uv_handle_t *)&timers[2]))
    uv_close((uv_handle_t *)&timers[2], close_the_third);
}

static void start_three_timers(void) {
  start_timer(&timers[0], "a", note_timer, 900000);
  start_timer(&timers[1], "b", note_timer, 900000);
  start_timer(&timers[2], "c", note_timer, 900000);
}

TEST(close_callbacks_run_newest_first_and_a_later_close_waits_a_turn) {
  start_three_timers();
  uv_close((uv_handle_t *)&timers[0], close_the_third);
  uv_close((uv_handle_t *)&timers[1], close_the_third);
  assert_false(uv_is_active((uv_handle_t *)&timers[0]));
  assert_ptr_equal(timers[0].close_cb, close_the_third); /* Node.js reads this field */
  turn();
  assert_notes("b a");
  turn();
  assert_notes("c");
}

static void free_handle(uv_handle_t *handle) {
  note_close(handle);
  explicit_bzero(handle, uv_handle_size(handle->type));
  free(handle);
}

TEST(nothing_touches_a_handle_after_its_close_callback) {
  EACH_MEDIUM (medium) {
    struct end *doomed = malloc(sizeof *doomed);
    open_reader(doomed, medium);
    int peer = doomed->peer;
    turn();
    send_byte(peer);
    uv_close(&doomed->as.handle, free_handle);
    run_for_ms(1);
    assert_notes("close");
    close(peer);
  }
}

TEST(references_are_not_counted) {
  uv_handle_t *handle = (uv_handle_t *)&timers[0];
  start_timer(&timers[0], "", note_timer, 900000);
  uv_ref(handle);
  assert_int_equal(loop->active_handles, 1);
  uv_unref(handle);
  uv_unref(handle);
  assert_ok(uv_timer_start(&timers[0], note_timer, 900000, 0));
  assert_false(uv_has_ref(handle));
  assert_int_equal(loop->active_handles, 0);
  uv_ref(handle);
  assert_true(uv_has_ref(handle) && uv_loop_alive(loop));
}

static void note_name(uv_handle_t *handle, void *suffix) {
  note("%s%s", (const char *)handle->data, (const char *)suffix);
}

TEST(a_walk_visits_open_and_closing_handles_in_order) {
  start_three_timers();
  uv_close((uv_handle_t *)&timers[1], NULL);
  uv_walk(loop, note_name, (void *)"1");
  turn();
  uv_walk(loop, note_name, (void *)"2");
  assert_notes("a1 b1 c1 a2 c2");
}

static void assert_printed(void (*print)(uv_loop_t *, FILE *), const char *flags, void *handle) {
  char expected[64];
  char text[1024] = "";
  FILE *stream = fmemopen(text, sizeof text, "w");
  print(loop, stream);
  fclose(stream);
  snprintf(expected, sizeof expected, "[%s] timer    %p\n", flags ? flags : "R--", handle);
  assert_true((strstr(text, expected) != NULL) == (flags != NULL));
}

TEST(handles_print_with_their_state) {
  start_three_timers();
  uv_timer_stop(&timers[1]);
  uv_unref((uv_handle_t *)&timers[2]);
  assert_printed(uv_print_all_handles, "RA-", &timers[0]);
  assert_printed(uv_print_all_handles, "R--", &timers[1]);
  assert_printed(uv_print_active_handles, "-A-", &timers[2]);
  assert_printed(uv_print_active_handles, NULL, &timers[1]);
}

TEST(accessors_give_the_public_fields) {
  uv_handle_t *handle = (uv_handle_t *)&timers[0];
  uv_req_t request = {.type = UV_WORK};
  uv_handle_set_data(handle, &request);
  assert_ok(uv_timer_init(loop, &timers[0]));
  assert_ptr_equal(uv_handle_get_data(handle), &request);
  assert_ptr_equal(uv_handle_get_loop(handle), loop);
  assert_int_equal(uv_handle_get_type(handle), UV_TIMER);
  uv_req_set_data(&request, handle);
  assert_ptr_equal(uv_req_get_data(&request), handle);
  assert_int_equal(uv_req_get_type(&request), UV_WORK);
}

TEST(every_type_has_a_name_and_a_size) {
#define CHECK_HANDLE(upper, lower)                                                                 \
  assert_string_equal(uv_handle_type_name(UV_##upper), #lower);                                    \
  assert_int_equal(uv_handle_size(UV_##upper), sizeof(uv_##lower##_t));
#define CHECK_REQUEST(upper, lower)                                                                \
  assert_string_equal(uv_req_type_name(UV_##upper), #lower);                                       \
  assert_int_equal(uv_req_size(UV_##upper), sizeof(uv_##lower##_t));
  UV_HANDLE_TYPE_MAP(CHECK_HANDLE)
  UV_REQ_TYPE_MAP(CHECK_REQUEST)
  assert_string_equal(uv_handle_type_name(UV_FILE), "file");
  assert_null(uv_handle_type_name(UV_UNKNOWN_HANDLE));
  assert_null(uv_req_type_name(UV_REQ_TYPE_MAX));
  assert_int_equal(uv_handle_size(UV_FILE), SIZE_MAX);
  assert_int_equal(uv_req_size(UV_UNKNOWN_REQ), SIZE_MAX);
}

TEST(the_fd_is_where_bind_reads_it) {
  int fd;
  EACH_MEDIUM (medium) {
    open_end(&end, medium, false);
    assert_ok(uv_fileno(&end.as.handle, &fd));
    assert_int_equal(fd, end.fd);
    assert_int_equal(medium == OVER_UDP ? end.as.udp.io_watcher.fd : end.as.stream.io_watcher.fd,
                     fd);
    uv_close(&end.as.handle, NULL);
    assert_int_equal(uv_fileno(&end.as.handle, &fd), UV_EBADF);
    close_end(&end);
  }
  assert_ok(uv_timer_init(loop, &timers[0]));
  assert_int_equal(uv_fileno((uv_handle_t *)&timers[0], &fd), UV_EINVAL);
}

TEST(socket_buffer_sizes_can_be_read_and_set) {
  int size = 8192;
  open_end(&end, OVER_TCP, false);
  assert_ok(uv_send_buffer_size(&end.as.handle, &size));
  assert_ok(uv_recv_buffer_size(&end.as.handle, &size));
  size = 0;
  assert_ok(uv_recv_buffer_size(&end.as.handle, &size));
  assert_int_equal(size, 2 * 8192);
  assert_int_equal(uv_send_buffer_size(&end.as.handle, NULL), UV_EINVAL);
  assert_ok(uv_timer_init(loop, &timers[0]));
  assert_int_equal(uv_send_buffer_size((uv_handle_t *)&timers[0], &size), UV_ENOTSUP);
  close(end.peer);
}

/* uvloop does this, to learn when the reader of a pipe goes away. */
TEST(a_readable_flag_set_before_open_is_kept) {
  static uv_pipe_t writer;
  int fds[2];
  make_pair(OVER_PIPE, true, fds);
  assert_ok(uv_pipe_init(loop, &writer, 0));
  writer.flags |= READABLE_FLAG;
  assert_ok(uv_pipe_open(&writer, fds[0]));
  assert_true(writer.flags & WRITABLE_FLAG);
  assert_ok(uv_read_start((uv_stream_t *)&writer, give_buffer, note_read));
  close(fds[1]);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("read:-9");
}

static char large[1 << 20];

static void read_all(void *unused) {
  (void)unused;
  while (end.bytes < sizeof large && events_of(end.peer, POLLIN, -1))
    end.bytes += drain(end.peer);
}

TEST(the_blocking_flag_makes_a_write_finish_inside_the_call) {
  uv_thread_t reader;
  uv_write_t request;
  open_end(&end, OVER_PIPE, true);
  end.as.handle.flags |= BLOCKING_WRITES_FLAG;
  assert_ok(uv_thread_create(&reader, read_all, NULL));
  assert_ok(uv_write(&request, &end.as.stream, &(uv_buf_t){large, sizeof large}, 1, note_write));
  assert_int_equal(end.as.stream.write_queue_size, 0);
  assert_ok(uv_thread_join(&reader));
  turn();
  assert_notes("write:0");
  close(end.peer);
}
