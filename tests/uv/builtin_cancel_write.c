/* uv_cancel on a write, and uv_write_nwritten. libuv has them from 1.53. */
#include "busy.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <termios.h>

enum { TOO_MUCH = 16 << 20, WRITES = 8 };

static struct end end;
static uv_write_t writes[WRITES];
static size_t written[WRITES];
static uv_shutdown_t shutdown_request;
static void (*after_write)(size_t index);
static char bulk[TOO_MUCH], received[TOO_MUCH];
static size_t received_size;

static void on_write(uv_write_t *request, int status) {
  size_t index = (size_t)(request - writes);
  written[index] = uv_write_nwritten(request);
  note("%zu:%s", index, status ? uv_err_name(status) : "ok");
  if (after_write)
    after_write(index);
}

static void reset(void) {
  after_write = NULL;
  received_size = 0;
  memset(written, 0xff, sizeof written);
  for (size_t i = 0; i < TOO_MUCH; i++)
    bulk[i] = (char)(i % 251);
}

static void begin(enum medium medium) {
  reset();
  open_end(&end, medium, true);
}

static void write_text(size_t index, const char *text) {
  uv_buf_t buffer = uv_buf_init((char *)text, (unsigned)strlen(text));
  assert_ok(uv_write(&writes[index], &end.as.stream, &buffer, 1, on_write));
}

/* In more pieces than a request holds itself. Only a part of it fits. */
static void write_bulk(size_t index, uv_stream_t *send_handle) {
  const uv_buf_t pieces[] = {{bulk, 1},      {NULL, 0},       {bulk + 1, 9},
                             {bulk + 10, 5}, {bulk + 15, 85}, {bulk + 100, TOO_MUCH - 100}};
  assert_ok(
      uv_write2(&writes[index], &end.as.stream, pieces, COUNT_OF(pieces), send_handle, on_write));
}

static int cancel(size_t index) {
  return uv_cancel((uv_req_t *)&writes[index]);
}

static void finish_requests(void) {
  RUN_UNTIL(loop->active_reqs.count == 0);
}

/* The peer gets that much of the bulk, then `text`, and no more. */
static void expect_bytes(size_t bulk_size, const char *text) {
  size_t size = bulk_size + strlen(text);
  while (received_size < size || loop->active_reqs.count > 0) {
    turn();
    events_of(end.peer, POLLIN, 1);
    ssize_t count = read(end.peer, received + received_size, TOO_MUCH - received_size);
    received_size += count > 0 ? (size_t)count : 0;
  }
  assert_int_equal(received_size + drain(end.peer), size);
  assert_memory_equal(received, bulk, bulk_size);
  assert_memory_equal(received + bulk_size, text, strlen(text));
  assert_int_equal(end.as.stream.write_queue_size, 0);
}

static void check_partly_sent(void) {
  write_bulk(0, NULL);
  size_t sent = TOO_MUCH - end.as.stream.write_queue_size;
  assert_in_range(sent, 101, TOO_MUCH - 1);
  write_text(1, "one ");
  write_text(2, "two ");
  write_text(3, "three ");
  assert_ok(cancel(2));
  assert_ok(cancel(0));
  write_text(4, "four");
  assert_notes("");
  expect_bytes(sent, "one three four");
  assert_notes("2:ECANCELED 0:ECANCELED 1:ok 3:ok 4:ok");
  const size_t expected[] = {sent, 4, 0, 6, 4};
  assert_memory_equal(written, expected, sizeof expected);
  close_end(&end);
}

TEST(later_writes_follow_the_bytes_that_a_cancelled_one_sent) {
  EACH_STREAM (medium) {
    begin(medium);
    check_partly_sent();
  }
}

TEST(a_terminal_does_the_same) {
  reset();
  end.peer = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK);
  assert_ok(unlockpt(end.peer));
  end.fd = open(ptsname(end.peer), O_RDWR | O_NOCTTY);
  struct termios raw;
  assert_ok(tcgetattr(end.fd, &raw));
  cfmakeraw(&raw);
  assert_ok(tcsetattr(end.fd, TCSANOW, &raw));
  assert_ok(uv_tty_init(loop, &end.as.tty, end.fd, 0));
  check_partly_sent();
  close(end.fd); /* the handle has opened the terminal anew */
}

TEST(a_queued_write_is_called_back_while_an_earlier_one_is_stuck) {
  begin(OVER_PIPE);
  write_bulk(0, NULL);
  size_t unsent = end.as.stream.write_queue_size;
  write_text(1, "never");
  assert_ok(cancel(1));
  assert_ok(cancel(1));
  assert_int_equal(end.as.stream.write_queue_size, unsent + 5);
  turn();
  assert_notes("1:ECANCELED");
  assert_int_equal(end.as.stream.write_queue_size, unsent);
  assert_ok(cancel(1));
  expect_bytes(TOO_MUCH, "");
  assert_notes("0:ok");
  assert_int_equal(written[0], TOO_MUCH);
  close_end(&end);
}

TEST(a_write_that_has_ended_keeps_its_result) {
  EACH_STREAM (medium) {
    begin(medium);
    write_text(0, "sent");
    assert_ok(cancel(0));
    expect_bytes(0, "sent");
    assert_notes("0:ok");
    assert_int_equal(written[0], 4);
    close_end(&end);
  }
}

TEST(a_write_that_failed_keeps_its_error_and_its_count) {
  begin(OVER_PIPE);
  sighandler_t before = signal(SIGPIPE, SIG_IGN);
  write_bulk(0, NULL);
  size_t sent = TOO_MUCH - end.as.stream.write_queue_size;
  close(end.peer);
  finish_requests();
  write_text(1, "late");
  assert_ok(cancel(1));
  finish_requests();
  signal(SIGPIPE, before);
  assert_notes("0:EPIPE 1:EPIPE");
  assert_int_equal(written[0], sent);
  assert_int_equal(written[1], 0);
  close_and_wait(&end.as);
}

TEST(a_write_to_a_blocking_stream_has_ended) {
  begin(OVER_LOCAL_SOCKET);
  assert_ok(uv_stream_set_blocking(&end.as.stream, 1));
  write_text(0, "a");
  assert_ok(cancel(0));
  write_text(1, "b");
  expect_bytes(0, "ab");
  assert_notes("0:ok 1:ok");
  close_end(&end);
}

TEST(a_stream_whose_writes_were_all_cancelled_lets_the_loop_sleep) {
  begin(OVER_PIPE);
  write_bulk(0, NULL);
  assert_ok(cancel(0));
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("0:ECANCELED");
  assert_int_equal(drain(end.peer), written[0]);
  uv_metrics_t before, after;
  uv_metrics_info(loop, &before);
  run_for_ms(20);
  uv_metrics_info(loop, &after);
  assert_int_equal(after.events, before.events);
  assert_int_equal(uv_try_write(&end.as.stream, &(uv_buf_t){bulk, 3}, 1), 3);
  close_end(&end);
}

static void reuse_request(size_t index) {
  after_write = NULL;
  assert_ok(cancel(index));
  note("sent:%d", written[index] > 0);
  drain(end.peer);
  write_text(index, "again");
}

TEST(a_callback_can_cancel_and_reuse_its_own_request) {
  begin(OVER_PIPE);
  write_bulk(0, NULL);
  after_write = reuse_request;
  assert_ok(cancel(0));
  finish_requests();
  assert_notes("0:ECANCELED sent:1 0:ok");
  assert_int_equal(written[0], 5);
  expect_bytes(0, "again");
  close_end(&end);
}

static void cancel_previous(size_t index) {
  if (index > 0)
    assert_ok(cancel(index - 1));
}

TEST(a_shutdown_follows_writes_that_callbacks_cancel) {
  for (enum medium medium = OVER_TCP; medium <= OVER_LOCAL_SOCKET; medium++) {
    begin(medium);
    write_bulk(0, NULL);
    write_text(1, "one");
    write_text(2, "two");
    assert_ok(uv_shutdown(&shutdown_request, &end.as.stream, note_shutdown));
    after_write = cancel_previous;
    assert_ok(cancel(2));
    finish_requests();
    assert_notes("2:ECANCELED 1:ECANCELED 0:ECANCELED shutdown:0");
    expect_bytes(written[0], "");
    assert_true(events_of(end.peer, POLLRDHUP, 5000) & POLLRDHUP);
    close_end(&end);
  }
}

TEST(a_closing_stream_refuses_and_calls_each_write_back_once) {
  begin(OVER_PIPE);
  write_bulk(0, NULL);
  write_text(1, "one");
  assert_ok(cancel(1));
  uv_close(&end.as.handle, note_close);
  assert_int_equal(cancel(0), UV_EBUSY);
  assert_int_equal(cancel(1), UV_EBUSY);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("1:ECANCELED 0:ECANCELED close");
  assert_int_equal(drain(end.peer), written[0]);
  memset(&end.as, 0xff, sizeof end.as);
  assert_ok(cancel(0));
  close(end.peer);
}

/* Returns how many fds came with the bytes that the peer has. */
static int receive_fds(void) {
  for (int count = 0;;) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message = {.msg_iov = &(struct iovec){received, TOO_MUCH},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    if (recvmsg(end.peer, &message, 0) <= 0)
      return count;
    if (message.msg_controllen > 0) {
      int fd;
      memcpy(&fd, CMSG_DATA((struct cmsghdr *)control), sizeof fd);
      count += close(fd) == 0;
    }
  }
}

TEST(a_handle_is_sent_only_with_a_first_byte) {
  static struct end passed;
  int fds[2];
  reset();
  open_end(&passed, OVER_TCP, true);
  make_socket_pair(fds);
  end.peer = fds[1];
  assert_ok(uv_pipe_init(loop, &end.as.pipe, 1));
  assert_ok(uv_pipe_open(&end.as.pipe, fds[0]));
  write_bulk(0, &passed.as.stream);
  write_bulk(1, &passed.as.stream);
  write_text(2, "plain");
  assert_ok(cancel(0));
  assert_ok(cancel(1));
  assert_int_equal(receive_fds(), 1);
  finish_requests();
  assert_notes("0:ECANCELED 1:ECANCELED 2:ok");
  assert_true(written[0] > 0 && written[1] == 0);
  assert_int_equal(receive_fds(), 0);
  close_end(&end);
  close_end(&passed);
}

static void connect_and_write(const struct sockaddr_in *address) {
  static uv_connect_t request;
  reset();
  assert_ok(uv_tcp_init(loop, &end.as.tcp));
  assert_ok(uv_tcp_connect(&request, &end.as.tcp, (const struct sockaddr *)address, note_connect));
  write_text(0, "never");
  write_text(1, "kept");
  assert_ok(cancel(0));
}

TEST(a_cancelled_write_does_not_wait_for_a_connect) {
  struct sockaddr_in address;
  int listener = make_listener(&address);
  assert_ok(listen(listener, 0));
  int first = connect_to(&address); /* it fills the backlog */
  events_of(listener, POLLIN, 5000);
  connect_and_write(&address);
  turn();
  assert_notes("0:ECANCELED");
  close_and_wait(&end.as);
  assert_notes("connect:-125 1:ECANCELED");
  close(first);
  close(listener);
}

TEST(a_connect_that_ends_first_sends_only_the_other_writes) {
  struct sockaddr_in address;
  int listener = make_listener(&address);
  connect_and_write(&address);
  events_of(listener, POLLIN, 5000);
  end.peer = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
  expect_bytes(0, "kept");
  assert_notes("connect:0 0:ECANCELED 1:ok");
  close_end(&end);
  close(listener);
}

static struct connection busy;

static void write_pattern(size_t index, size_t size) {
  uv_buf_t buffer = uv_buf_init(pattern_at(busy.written), (unsigned)size);
  assert_ok(uv_write(&writes[index], &busy.as.stream, &buffer, 1, on_write));
}

static void cancel_held_write(void) {
  write_burst(&busy);
  write_pattern(0, SMALL);
  busy.written += SMALL;
  assert_ok(cancel(0));
  collect(&busy);
  assert_true(busy.collected < busy.written);
}

TEST(a_write_that_fast_holds_back_has_ended) {
  skip_under_qemu("QEMU does not pass on the socket option");
  reset();
  use_settings("fast");
  open_connection(&busy);
  in_callback(cancel_held_write);
  finish_requests();
  assert_notes("0:ok");
  assert_int_equal(written[0], SMALL);
  collect_all(&busy);
  close_connection(&busy);
}

static void cancel_behind_held_bytes(void) {
  write_burst(&busy);
  for (int taken = 0; taken >= 0; busy.written += taken > 0 ? (size_t)taken : 0)
    taken = uv_try_write(&busy.as.stream, &(uv_buf_t){pattern_at(busy.written), 1000}, 1);
  write_pattern(0, LARGE);
  assert_ok(cancel(0));
}

TEST(with_fast_the_count_is_what_the_peer_gets) {
  reset();
  use_settings("fast");
  open_connection(&busy);
  for (int round = 0; round < 3; round++) {
    in_callback(cancel_behind_held_bytes);
    finish_requests();
    assert_notes(written[0] < LARGE ? "0:ECANCELED" : "0:ok");
    busy.written += written[0];
    collect_all(&busy);
  }
  close_connection(&busy);
}
