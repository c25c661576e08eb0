/* With `fast`, a busy stream's reads give what they would without it. */
#include "busy.h"

#include <signal.h>
#include <sys/wait.h>

enum { CROWD = 100 };

static struct connection one, other, crowd[CROWD];

static void begin(void) {
  use_settings("fast");
  open_busy_reader(&one);
}

TEST(alternating_small_and_large_transfers_arrive_whole) {
  begin();
  for (size_t size = 2047; size < LARGE; size = size * 3 / 2) {
    feed(&one, size);
    feed(&one, SMALL);
    receive_what_was_fed(&one);
    make_busy(&one);
  }
  close_connection(&one);
}

/* Nothing takes what arrives from now on, though the loop waits in its backend. */
static void assert_bytes_stay_in_kernel(void) {
  feed(&one, SMALL);
  make_busy(&other);
  assert_int_equal(unread_in_kernel(&one), SMALL);
  receive_from_fd(&one);
}

TEST(hazard_12_after_a_stop_the_rest_is_in_the_kernel) {
  begin();
  open_busy_reader(&other);
  stop_reading(&one);
  assert_bytes_stay_in_kernel();
  start_reading(&one);
  make_busy(&one);
  close_connection(&one);
  close_connection(&other);
}

/* The stream reads one byte of many, and stops. */
static void leave_bytes_unread(size_t size) {
  size_t before = one.received;
  one.buffer_size = 1;
  one.after_read = stop_reading;
  feed(&one, size);
  RUN_UNTIL(one.received > before);
  one.after_read = NULL;
  one.buffer_size = 0;
}

TEST(bytes_taken_early_wait_for_the_next_start) {
  begin();
  leave_bytes_unread(5000);
  size_t received = one.received;
  assert_true(run_for_ms(40) < 20 * MS);
  assert_int_equal(one.received, received);
  start_reading(&one); /* with nothing new in the kernel */
  receive_what_was_fed(&one);
  make_busy(&one);
  leave_bytes_unread(5000);
  feed(&one, SMALL);
  start_reading(&one);
  receive_what_was_fed(&one);
  close_connection(&one);
}

static void stop_and_start(struct connection *connection) {
  stop_reading(connection);
  start_reading(connection);
}

TEST(tiny_buffers_get_every_byte) {
  begin();
  for (size_t size = 1; size < 8; size++) {
    make_busy(&one);
    one.buffer_size = size;
    one.after_read = size % 2 ? NULL : stop_and_start;
    for (int i = 0; i < 4; i++) {
      feed(&one, 1500);
      turn();
    }
    receive_what_was_fed(&one);
    one.after_read = NULL;
  }
  close_connection(&one);
}

TEST(the_end_follows_the_bytes_and_the_other_half_stays_open) {
  begin();
  one.buffer_size = 1;
  feed(&one, 500);
  assert_ok(shutdown(one.peer, SHUT_WR));
  RUN_UNTIL(one.status);
  assert_int_equal(one.status, UV_EOF);
  assert_int_equal(one.received, one.fed);
  assert_true(run_for_ms(40) < 20 * MS);
  write_burst(&one);
  collect_all(&one);
  close_connection(&one);
}

TEST(a_stream_that_has_shut_down_reads_on) {
  uv_shutdown_t request;
  begin();
  assert_ok(uv_shutdown(&request, &one.as.stream, note_shutdown));
  make_busy(&one);
  assert_notes("shutdown:0");
  collect_to_end(&one);
  one.buffer_size = 1;
  feed(&one, 500);
  assert_ok(shutdown(one.peer, SHUT_WR));
  RUN_UNTIL(one.status);
  assert_int_equal(one.status, UV_EOF);
  assert_int_equal(one.received, one.fed);
  close_connection(&one);
}

TEST(a_reset_follows_the_bytes) {
  use_settings("fast");
  for (size_t size = 0; size <= 500; size += 500) {
    open_busy_reader(&one);
    one.buffer_size = 1;
    if (size > 0)
      feed(&one, size);
    reset_peer(&one);
    RUN_UNTIL(one.status);
    assert_int_equal(one.status, UV_ECONNRESET);
    assert_int_equal(one.received, one.fed);
    close_connection(&one);
  }
}

TEST(hazard_01_a_close_ends_the_connection_without_a_run) {
  begin();
  uv_close(&one.as.handle, NULL);
  collect_to_end(&one);
  close_connection(&one);
}

TEST(hazard_25_the_next_socket_with_that_number_starts_afresh) {
  begin();
  for (int i = 0; i < 3; i++) {
    int fd = one.fd;
    if (i % 2)
      leave_bytes_unread(5000);
    else
      feed(&one, SMALL);
    close_connection(&one);
    open_busy_reader(&one);
    assert_int_equal(one.fd, fd);
  }
  close_connection(&one);
}

/* ---- Escapes ---- */

static void take_from_fd(uv_prepare_t *prepare) {
  uv_close((uv_handle_t *)prepare, NULL);
  feed(&one, SMALL);
  uv_close(&other.as.handle, NULL); /* which waits in the backend */
  assert_int_equal(unread_in_kernel(&one), SMALL);
  receive_from_fd(&one);
}

/* However busy the stream is, its bytes stay in the socket until it reads them. */
static void check_escape(void (*escape)(void)) {
  static uv_prepare_t prepare;
  use_settings("fast");
  for (int is_busy_again = 0; is_busy_again < 2; is_busy_again++) {
    open_busy_reader(&one);
    open_busy_reader(&other);
    escape();
    if (is_busy_again) {
      make_busy(&one);
      make_busy(&other);
    }
    assert_ok(uv_prepare_init(loop, &prepare));
    assert_ok(uv_prepare_start(&prepare, take_from_fd));
    turn();
    make_busy(&one);
    close_connection(&one);
    close_connection(&other);
  }
}

static void ask_for_fd(void) {
  int fd;
  assert_ok(uv_fileno(&one.as.handle, &fd));
  assert_int_equal(fd, one.fd);
}

TEST(an_fd_escapes_through_uv_fileno) {
  check_escape(ask_for_fd);
}

static void pass_handle(void) {
  static uv_pipe_t channel;
  int fds[2];
  make_socket_pair(fds);
  assert_ok(uv_pipe_init(loop, &channel, 1));
  assert_ok(uv_pipe_open(&channel, fds[0]));
  uv_buf_t byte = uv_buf_init(pattern_at(0), 1);
  assert_int_equal(uv_try_write2((uv_stream_t *)&channel, &byte, 1, &one.as.stream), 1);
  uv_close((uv_handle_t *)&channel, NULL);
  close(fds[1]);
}

TEST(an_fd_escapes_when_its_handle_is_passed) {
  check_escape(pass_handle);
}

static void on_exit_close(uv_process_t *process, int64_t status, int signal_number) {
  assert_true(status == 0 && signal_number == 0);
  uv_close((uv_handle_t *)process, NULL);
}

static void give_to_child(void) {
  static uv_process_t process;
  uv_stdio_container_t stdio[4] = {[3] = {UV_INHERIT_STREAM, {.stream = &one.as.stream}}};
  char name[] = "true";
  const uv_process_options_t options = {on_exit_close, name, (char *[]){name, NULL},
                                        .stdio_count = 4, .stdio = stdio};
  assert_ok(uv_spawn(loop, &process, &options));
  RUN_UNTIL(uv_is_closing((uv_handle_t *)&process));
}

TEST(an_fd_escapes_as_the_stdio_of_a_child) {
  check_escape(give_to_child);
}

static void do_nothing(void) {
}

TEST(a_parent_that_closes_its_streams_takes_nothing_from_its_child) {
  begin();
  open_busy_reader(&other);
  run_in_child(do_nothing);
  feed(&one, SMALL);
  uv_close(&other.as.handle, NULL);
  assert_int_equal(unread_in_kernel(&one), SMALL);
  receive_what_was_fed(&one);
  close_connection(&one);
  close_connection(&other);
}

static void go_on_reading(void) {
  assert_ok(uv_loop_fork(loop));
  start_reading(&one);
  receive_what_was_fed(&one);
  make_busy(&one);
}

TEST(a_forked_child_goes_on_where_its_parent_stopped) {
  begin();
  leave_bytes_unread(5000);
  feed(&one, SMALL);
  run_in_child(go_on_reading);
  close_connection(&one);
}

/* It forks a child that outlives it, and only then connects. */
static void serve_and_die(const struct sockaddr_in *address, const int lifeline[2]) {
  static uv_connect_t request;
  open_busy_reader(&other);
  if (fork() == 0) {
    close(lifeline[1]);
    _exit(events_of(lifeline[0], POLLIN, 30000) == 0);
  }
  one = (struct connection){0};
  one.fed = SIZE_MAX;
  one.buffer_size = 1;
  assert_ok(uv_tcp_init(loop, &one.as.tcp));
  assert_ok(uv_tcp_connect(&request, &one.as.tcp, (const struct sockaddr *)address, NULL));
  start_reading(&one);
  RUN_UNTIL(one.received == SMALL);
  turn();
  raise(SIGKILL);
}

TEST(hazard_29_a_connection_ends_with_its_process) {
  static const char *const settings[] = {"", "fast", "ring_polls"};
  for (size_t i = 0; i < COUNT_OF(settings); i++) {
    struct sockaddr_in address;
    int listener = make_listener(&address), lifeline[2], status;
    make_socket_pair(lifeline);
    pid_t server = fork();
    if (server == 0) {
      assert_ok(uv_loop_fork(loop));
      use_settings(settings[i]);
      serve_and_die(&address, lifeline);
    }
    assert_int_equal(events_of(listener, POLLIN, 10000), POLLIN);
    struct connection ours = {.peer = accept4(listener, NULL, NULL, SOCK_NONBLOCK)};
    assert_int_equal(write(ours.peer, pattern_at(0), SMALL), SMALL);
    assert_int_equal(waitpid(server, &status, 0), server);
    assert_int_equal(status, SIGKILL);
    collect_to_end(&ours);
    close(ours.peer);
    close(listener);
    close(lifeline[0]);
    close(lifeline[1]);
  }
}

/* ---- Threads and embedders ---- */

static void resume_and_leave_bytes(void) {
  start_reading(&one);
  receive_what_was_fed(&one);
  receive_what_was_fed(&other);
  make_busy(&one);
  make_busy(&other);
  leave_bytes_unread(5000);
  feed(&one, SMALL);
  feed(&other, SMALL); /* for a receive that is still in flight */
}

TEST(no_byte_is_lost_when_the_loop_changes_thread) {
  begin();
  open_busy_reader(&other);
  stop_reading(&one);
  for (int i = 0; i < 3; i++) {
    on_another_thread(resume_and_leave_bytes);
    resume_and_leave_bytes();
  }
  close_connection(&one);
  close_connection(&other);
}

static void embed_until_received(void) {
  while (one.received < one.fed) {
    if (uv_backend_timeout(loop) != 0)
      assert_int_equal(events_of(uv_backend_fd(loop), POLLIN, 10000), POLLIN);
    turn();
  }
}

TEST(an_embedder_hears_of_every_byte) {
  begin();
  assert_true(uv_backend_fd(loop) >= 0);
  for (int i = 0; i < 20; i++) {
    if (i % 5 == 0)
      run_for_ms(1);
    one.buffer_size = (size_t)i % 2;
    feed(&one, 100);
    embed_until_received();
  }
  close_connection(&one);
}

static void feed_from_prepare(uv_prepare_t *prepare) {
  if (one.received == one.fed && one.fed < 400)
    feed(&one, SMALL);
  if (one.fed < 400)
    return;
  one.buffer_size = 1;
  feed(&one, 1000);
  uv_stop(loop);
  uv_close((uv_handle_t *)prepare, NULL);
}

TEST(an_embedder_hears_of_bytes_that_a_default_run_left) {
  static uv_prepare_t prepare;
  begin();
  assert_true(uv_backend_fd(loop) >= 0);
  assert_ok(uv_prepare_init(loop, &prepare));
  assert_ok(uv_prepare_start(&prepare, feed_from_prepare));
  uv_run(loop, UV_RUN_DEFAULT);
  while (one.received < one.fed) {
    assert_int_equal(events_of(uv_backend_fd(loop), POLLIN, 10000), POLLIN);
    turn();
  }
  close_connection(&one);
}

/* ---- Crowds ---- */

#define EACH_OF_CROWD(each) for (struct connection *each = crowd; (each) < crowd + CROWD; (each)++)

static void serve_crowd_in_one_run(void) {
  size_t before[CROWD];
  EACH_OF_CROWD(each) {
    before[each - crowd] = each->received;
    feed(each, 1);
  }
  turn();
  EACH_OF_CROWD(each) {
    assert_true(each->received > before[each - crowd]);
  }
}

static void open_crowd(const char *settings) {
  use_settings(settings);
  EACH_OF_CROWD(each) {
    open_connection(each);
    start_reading(each);
  }
}

static void close_crowd(void) {
  EACH_OF_CROWD(each) {
    close_connection(each);
  }
}

static const char *const crowd_settings[] = {"fast", "fast,ring_size=4", "fast,ring_polls"};

/* The end comes in each round in turn, also in that which moves the streams over. */
TEST(hazard_10_one_run_serves_every_stream_and_every_end) {
  for (size_t i = 0; i < COUNT_OF(crowd_settings); i++)
    for (int rounds = 3; rounds < 7; rounds++) {
      open_crowd(crowd_settings[i]);
      for (int round = 0; round < rounds; round++)
        serve_crowd_in_one_run();
      EACH_OF_CROWD(each) {
        assert_ok(shutdown(each->peer, SHUT_WR));
        assert_true(events_of(each->fd, POLLIN, 10000) & POLLIN);
      }
      turn();
      EACH_OF_CROWD(each) {
        assert_int_equal(each->status, UV_EOF);
      }
      close_crowd();
    }
}

static void flood(struct connection *connection) {
  for (ssize_t count; (count = write(connection->peer, pattern_at(connection->fed), LARGE)) > 0;)
    connection->fed += (size_t)count;
}

TEST(hazard_15_a_flood_starves_nobody_and_arrives_whole) {
  for (size_t i = 0; i < COUNT_OF(crowd_settings); i++) {
    open_crowd(crowd_settings[i]);
    open_busy_reader(&one);
    /* More than the shared buffers hold. */
    assert_ok(setsockopt(one.fd, SOL_SOCKET, SO_RCVBUF, &(int){1 << 20}, sizeof(int)));
    for (int round = 0; round < 6; round++)
      serve_crowd_in_one_run();
    one.buffer_size = 1;
    for (int round = 0; round < 12; round++) {
      flood(&one);
      serve_crowd_in_one_run();
    }
    one.buffer_size = 0;
    receive_what_was_fed(&one);
    make_busy(&one);
    close_connection(&one);
    close_crowd();
  }
}
