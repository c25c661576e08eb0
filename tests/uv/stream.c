/* Reading, writing and shutting down, on every kind of stream. */
#include "ends.h"

static struct end end;
static uv_stream_t *const stream = &end.as.stream;
static uv_write_t writes[3];
static uv_shutdown_t shutdown_request;
static char bytes[] = "abcdef";

static void hang_up(void) {
  close(end.peer);
  end.peer = -1;
}

TEST(reading_ends_with_eof_and_leaves_the_handle_inactive) {
  EACH_STREAM (medium) {
    open_reader(&end, medium);
    assert_true(uv_is_readable(stream) && uv_is_active(&end.as.handle));
    size_t total = fill_socket(end.peer);
    hang_up();
    assert_ok(uv_run(loop, UV_RUN_DEFAULT));
    assert_int_equal(end.bytes, total);
    assert_int_equal(end.status, UV_EOF);
    close_end(&end);
  }
}

static int allocations;

static void give_one_byte(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
  static char byte;
  (void)handle, (void)suggested;
  assert_int_equal(allocations++, 0);
  *buffer = uv_buf_init(&byte, 1);
}

static void take_buffer_back(uv_stream_t *source, ssize_t count, const uv_buf_t *buffer) {
  assert_int_equal(allocations--, 1);
  assert_in_range(count, 0, buffer->len);
  ((struct end *)source)->bytes += (size_t)count;
}

TEST(allocs_and_reads_come_in_pairs_and_a_turn_reads_32_times) {
  static struct end other;
  open_end(&end, OVER_TCP, false);
  open_end(&other, OVER_PIPE, false);
  assert_ok(uv_read_start(stream, give_one_byte, take_buffer_back));
  assert_ok(uv_read_start(&other.as.stream, give_one_byte, take_buffer_back));
  fill_socket(end.peer);
  fill_socket(other.peer);
  turn();
  assert_int_equal(end.bytes, 32);
  assert_int_equal(other.bytes, 32);
  assert_int_equal(allocations, 0);
  close(end.peer);
  close(other.peer);
}

TEST(bad_calls_name_their_cause) {
  uv_buf_t buffer = uv_buf_init(bytes, 1);
  assert_ok(uv_pipe_init(loop, &end.as.pipe, 0));
  assert_int_equal(uv_read_start(stream, give_buffer, note_read), UV_ENOTCONN);
  assert_int_equal(uv_write(writes, stream, &buffer, 1, note_write), UV_EBADF);
  assert_int_equal(uv_try_write(stream, &buffer, 1), UV_EBADF);
  assert_int_equal(uv_shutdown(&shutdown_request, stream, note_shutdown), UV_ENOTCONN);
  close_and_wait(stream);
  open_reader(&end, OVER_PIPE);
  assert_int_equal(uv_read_start(stream, NULL, note_read), UV_EINVAL);
  assert_int_equal(uv_read_start(stream, give_buffer, note_read), UV_EALREADY);
  assert_int_equal(uv_write(writes, stream, &buffer, 1, note_write), UV_EPIPE);
  uv_close(&end.as.handle, NULL);
  assert_int_equal(uv_read_start(stream, give_buffer, note_read), UV_EINVAL);
  assert_ok(uv_read_stop(stream));
  close_end(&end);
  assert_notes("");
}

TEST(a_reset_is_an_error_and_ends_both_directions) {
  open_reader(&end, OVER_TCP);
  assert_ok(
      setsockopt(end.peer, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)));
  hang_up();
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_int_equal(end.status, UV_ECONNRESET);
  assert_false(uv_is_readable(stream) || uv_is_writable(stream));
}

TEST(writes_leave_inside_the_call_and_call_back_later) {
  EACH_STREAM (medium) {
    open_end(&end, medium, true);
    write_byte(writes, stream, note_write);
    assert_int_equal(uv_stream_get_write_queue_size(stream), 0);
    assert_int_equal(uv_try_write(stream, &(uv_buf_t){bytes, 1}, 1), 1);
    assert_int_equal(drain(end.peer), 2);
    note("returned");
    close_end(&end);
    assert_notes("returned write:0");
  }
}

TEST(many_buffers_and_empty_ones_arrive_whole) {
  const uv_buf_t buffers[] = {{bytes, 0},     {bytes, 2},     {bytes, 0},
                              {bytes + 2, 1}, {bytes + 3, 3}, {bytes, 0}};
  EACH_STREAM (medium) {
    char received[8] = "";
    open_end(&end, medium, true);
    assert_ok(uv_write(writes, stream, buffers, COUNT_OF(buffers), note_write));
    assert_ok(uv_shutdown(&shutdown_request, stream, NULL));
    assert_ok(uv_run(loop, UV_RUN_DEFAULT));
    for (size_t size = 0; size < 6 && events_of(end.peer, POLLIN, -1);)
      size += (size_t)read(end.peer, received + size, sizeof received - size);
    assert_string_equal(received, bytes);
    assert_notes("write:0");
    close_end(&end);
  }
}

TEST(a_full_stream_queues_writes_and_the_shutdown_follows_them) {
  open_end(&end, OVER_LOCAL_SOCKET, true);
  size_t total = fill_socket(end.fd);
  write_byte(&writes[0], stream, note_write);
  write_byte(&writes[1], stream, note_write);
  assert_int_equal(uv_try_write(stream, &(uv_buf_t){bytes, 1}, 1), UV_EAGAIN);
  assert_ok(uv_shutdown(&shutdown_request, stream, note_shutdown));
  assert_false(uv_is_writable(stream));
  assert_int_equal(uv_shutdown(&shutdown_request, stream, note_shutdown), UV_ENOTCONN);
  turn();
  assert_int_equal(stream->write_queue_size, 2);
  assert_int_equal(drain(end.peer), total);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("write:0 write:0 shutdown:0");
  assert_int_equal(drain(end.peer), 2);
  assert_int_equal(read(end.peer, bytes, 1), 0);
  close(end.peer);
}

TEST(closing_cancels_what_has_not_left) {
  EACH_STREAM (medium) {
    open_end(&end, medium, true);
    write_byte(&writes[0], stream, note_write);
    static char large[16 << 20];
    assert_ok(uv_write(&writes[1], stream, &(uv_buf_t){large, sizeof large}, 1, note_write));
    assert_ok(uv_shutdown(&shutdown_request, stream, note_shutdown));
    uv_close(&end.as.handle, note_close);
    close_end(&end);
    assert_notes("write:0 write:-125 shutdown:-125 close");
    assert_int_equal(stream->write_queue_size, 0);
  }
}

TEST(each_write_to_a_peer_that_has_gone_fails) {
  for (enum medium medium = OVER_LOCAL_SOCKET; medium <= OVER_PIPE; medium++) {
    open_end(&end, medium, true);
    hang_up();
    write_byte(&writes[0], stream, note_write);
    write_byte(&writes[1], stream, note_write);
    assert_ok(uv_run(loop, UV_RUN_DEFAULT));
    assert_notes("write:-32 write:-32");
    assert_int_equal(uv_try_write(stream, &(uv_buf_t){bytes, 1}, 1), UV_EPIPE);
    assert_int_equal(uv_try_write(stream, (uv_buf_t[]){{bytes, 0}, {bytes, 0}}, 2), 0);
    close_end(&end);
  }
}

TEST(a_stream_that_waits_both_ways_reads_first) {
  open_end(&end, OVER_LOCAL_SOCKET, true);
  assert_ok(uv_read_start(stream, give_buffer, note_read));
  fill_socket(end.fd);
  write_byte(writes, stream, note_write);
  turn();
  send_byte(end.peer);
  drain(end.peer);
  turn();
  assert_notes("read:1 write:0");
  close(end.peer);
}

TEST(an_empty_buffer_behind_the_last_byte_waits_for_the_poll_phase) {
  static uv_prepare_t prepare = {.data = (void *)"prepare"};
  open_end(&end, OVER_PIPE, true);
  assert_ok(uv_prepare_init(loop, &prepare));
  assert_ok(uv_prepare_start(&prepare, note_prepare));
  assert_ok(uv_write(writes, stream, (uv_buf_t[]){{bytes, 1}, {bytes, 0}}, 2, note_write));
  turn();
  assert_notes("prepare write:0");
  close(end.peer);
}

static void write_and_shut_down(uv_write_t *request, int status) {
  note_write(request, status);
  write_byte(&writes[1], stream, note_write);
  assert_ok(uv_shutdown(&shutdown_request, stream, note_shutdown));
}

TEST(a_shutdown_waits_for_bytes_and_not_for_callbacks) {
  since_libuv(49);
  open_end(&end, OVER_TCP, true);
  write_byte(&writes[0], stream, write_and_shut_down);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("write:0 shutdown:0 write:0");
  close(end.peer);
}

TEST(set_blocking_changes_the_fd) {
  open_end(&end, OVER_PIPE, true);
  assert_ok(uv_stream_set_blocking(stream, 1));
  assert_false(fcntl(end.fd, F_GETFL) & O_NONBLOCK);
  assert_ok(uv_stream_set_blocking(stream, 0));
  assert_true(fcntl(end.fd, F_GETFL) & O_NONBLOCK);
  close(end.peer);
}
