/* With `fast`, whatever a stream has reported as written arrives, once and in order. */
#include "busy.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>

static struct connection one, other;

static void begin(void) {
  use_settings("fast");
  open_connection(&one);
  open_connection(&other);
}

static void end(void) {
  close_connection(&one);
  close_connection(&other);
}

static void write_bursts(void) {
  write_burst(&one);
  write_burst(&other);
}

static void collect_both(void) {
  collect_all(&one);
  collect_all(&other);
}

static void on_written(uv_write_t *request, int status) {
  assert_ok(status);
  free(request);
}

static void queue_write(struct connection *connection, size_t size, uv_write_cb callback) {
  const uv_buf_t pieces[] = {uv_buf_init(pattern_at(connection->written), 1), uv_buf_init(NULL, 0),
                             uv_buf_init(pattern_at(connection->written + 1), (unsigned)size - 1)};
  connection->written += size;
  assert_ok(uv_write(malloc(sizeof(uv_write_t)), &connection->as.stream, pieces, COUNT_OF(pieces),
                     callback));
}

static void run_until_collected(struct connection *connection) {
  while (connection->collected < connection->written && !connection->peer_status) {
    turn();
    events_of(connection->peer, POLLIN, 1);
    collect(connection);
  }
  assert_int_equal(connection->collected, connection->written);
}

static void mix_writes(void) {
  write_bursts();
  write_now(&one, 9000);
  write_bursts();
  for (int i = 0; i < 40; i++)
    queue_write(&one, i % 10 == 9 ? LARGE : 700, on_written);
}

TEST(small_and_large_writes_keep_their_order) {
  begin();
  for (int i = 0; i < 5; i++) {
    in_callback(mix_writes);
    run_until_collected(&one);
    collect_all(&other);
  }
  end();
}

enum { CROWD = 300 };
static struct connection crowd[CROWD];

static void write_to_crowd(void) {
  for (int round = 0; round < 8; round++)
    for (size_t i = 0; i < CROWD; i++)
      write_now(&crowd[i], i % 3 ? SMALL : 2000);
}

TEST(more_than_can_be_held_arrives_by_the_end_of_the_run) {
  for (int is_small = 0; is_small < 2; is_small++) {
    use_settings(is_small ? "fast,ring_size=4" : "fast");
    for (size_t i = 0; i < CROWD; i++)
      open_connection(&crowd[i]);
    in_callback(write_to_crowd);
    for (size_t i = 0; i < CROWD; i++)
      collect_all(&crowd[i]);
    for (size_t i = 0; i < CROWD; i++)
      close_connection(&crowd[i]);
  }
}

static void on_written_collect(uv_write_t *request, int status) {
  on_written(request, status);
  collect_all(&one);
  note("collected");
}

static void write_from_timer(uv_timer_t *timer) {
  uv_close((uv_handle_t *)timer, NULL);
  write_burst(&one);
  queue_write(&one, 2, on_written_collect);
}

TEST(the_bytes_have_left_when_a_write_calls_back) {
  static uv_timer_t timer;
  begin();
  start_timer(&timer, "", write_from_timer, 0);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("collected");
  end();
}

static void write_then_shut_down_and_close(void) {
  static uv_shutdown_t request;
  write_bursts();
  assert_ok(uv_shutdown(&request, &one.as.stream, note_shutdown));
  write_burst(&other);
  uv_close(&other.as.handle, NULL);
  collect_to_end(&other);
}

TEST(a_shutdown_and_a_close_follow_the_writes) {
  begin();
  in_callback(write_then_shut_down_and_close);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("shutdown:0");
  collect_to_end(&one);
  end();
}

static void write_around_the_stream(void) {
  int fd;
  write_burst(&one);
  assert_ok(uv_fileno(&one.as.handle, &fd));
  for (int i = 0; i < 2; i++) {
    assert_int_equal(write(fd, pattern_at(one.written++), 1), 1);
    write_burst(&one);
  }
  collect_all(&one);
}

TEST(writes_to_an_escaped_fd_keep_their_place) {
  begin();
  in_callback(write_around_the_stream);
  end();
}

/* ---- Exits, forks and spawns ---- */

static void (*last_act)(void);
static size_t *written_by_child; /* shared, for both streams */

static void write_and_act(void) {
  write_bursts();
  written_by_child[0] = one.written;
  written_by_child[1] = other.written;
  last_act();
}

static void run_child_loop(void) {
  assert_ok(uv_loop_fork(loop));
  in_callback(write_and_act);
  fail_msg("the child has not exited");
}

static void check_exit(void (*act)(void)) {
  begin();
  last_act = act;
  written_by_child =
      mmap(NULL, 2 * sizeof(size_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  run_in_child(run_child_loop);
  one.written = written_by_child[0];
  other.written = written_by_child[1];
  assert_ok(munmap(written_by_child, 2 * sizeof(size_t)));
  collect_both();
  end();
}

static void exit_now(void) {
  exit(0);
}

TEST(an_exit_in_a_callback_loses_nothing) {
  check_exit(exit_now);
}

static void exit_on_another_thread(void) {
  on_another_thread(exit_now);
}

TEST(an_exit_on_another_thread_loses_nothing) {
  check_exit(exit_on_another_thread);
}

static void exit_on_signal(int signal_number) {
  (void)signal_number;
  exit(0); /* NOLINT(bugprone-signal-handler,cert-sig30-c): programs do */
}

/* The peer's SIGIO comes just as the last send returns. */
static void exit_as_the_bytes_arrive(void) {
  signal(SIGIO, exit_on_signal);
  assert_ok(fcntl(other.peer, F_SETOWN, getpid()));
  assert_ok(fcntl(other.peer, F_SETFL, O_NONBLOCK | O_ASYNC));
  written_by_child[1]++;
  write_now(&other, 1);
  uv_close(&other.as.handle, NULL);
  sleep_ms(10000);
}

TEST(an_exit_in_a_signal_handler_doubles_nothing) {
  check_exit(exit_as_the_bytes_arrive);
}

static void write_and_fork(void) {
  write_bursts();
  run_in_child(exit_now);
  collect_both();
}

TEST(a_fork_sends_the_bytes_once) {
  begin();
  in_callback(write_and_fork);
  in_callback(write_bursts);
  collect_both();
  end();
}

static void let_child_write(void) {
  write_bursts();
  size_t size = one.written;
  run_in_child(write_bursts); /* which ends with _exit */
  one.written += size;
  other.written += size;
  write_bursts();
}

TEST(a_child_that_was_forked_in_a_callback_writes_at_once) {
  begin();
  in_callback(let_child_write);
  collect_both();
  end();
}

static void on_exit_close(uv_process_t *process, int64_t status, int signal_number) {
  assert_true(status == 0 && signal_number == 0);
  uv_close((uv_handle_t *)process, NULL);
}

static void write_and_spawn(void) {
  static uv_process_t process;
  char name[] = "true";
  write_bursts();
  assert_ok(uv_spawn(loop, &process,
                     &(uv_process_options_t){on_exit_close, name, (char *[]){name, NULL}}));
  collect_both();
}

TEST(a_spawn_sends_the_bytes_once) {
  begin();
  in_callback(write_and_spawn);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  collect_both();
  end();
}

/* ---- Sockets that refuse ---- */

static int try_one_byte(void) {
  uv_buf_t byte = uv_buf_init(pattern_at(one.written), 1);
  int result = uv_try_write(&one.as.stream, &byte, 1);
  one.written += result == 1;
  return result;
}

static void try_on_full_socket(void) {
  int result = try_one_byte();
  assert_true(result == 1 || result == UV_EAGAIN);
}

/* Fills the socket behind the loop's back, which still counts on its room. */
static void begin_with_refusal(void) {
  begin();
  in_callback(write_bursts);
  assert_ok(setsockopt(one.fd, SOL_SOCKET, SO_SNDBUF, &(int){32768}, sizeof(int)));
  for (size_t before = 0; before < one.written; sleep_ms(60)) {
    before = one.written;
    for (ssize_t count; (count = write(one.fd, pattern_at(one.written), LARGE)) > 0;)
      one.written += (size_t)count;
  }
  in_callback(try_on_full_socket);
}

TEST(later_writes_and_a_shutdown_wait_for_refused_bytes) {
  for (int writes_more = 0; writes_more < 2; writes_more++) {
    uv_shutdown_t request;
    begin_with_refusal();
    if (writes_more)
      queue_write(&one, SMALL, on_written);
    assert_ok(uv_shutdown(&request, &one.as.stream, note_shutdown));
    assert_true(run_for_ms(40) < 20 * MS);
    run_until_collected(&one);
    assert_ok(uv_run(loop, UV_RUN_DEFAULT));
    assert_notes("shutdown:0");
    collect_to_end(&one);
    end();
  }
}

TEST(refused_bytes_outlive_a_close) {
  begin_with_refusal();
  close_and_wait(&one);
  run_until_collected(&one);
  collect_to_end(&one);
  end();
}

static void collect_on_thread(void *unused) {
  (void)unused;
  sleep_ms(30);
  collect_to_end(&one);
}

TEST(refused_bytes_outlive_their_loop) {
  uv_thread_t thread;
  begin_with_refusal();
  close_connection(&other);
  close_and_wait(&one);
  assert_ok(uv_thread_create(&thread, collect_on_thread, NULL));
  use_settings("");
  assert_ok(uv_thread_join(&thread));
  close(one.peer);
}

TEST(refused_bytes_do_not_delay_a_reset) {
  begin_with_refusal();
  assert_ok(uv_tcp_close_reset(&one.as.tcp, NULL));
  assert_true(events_of(one.peer, 0, 5000) & POLLHUP);
  end();
}

static void write_until_broken(void) {
  assert_int_equal(try_one_byte(), UV_ECONNRESET);
  for (int i = 0; i < 10; i++)
    assert_int_equal(try_one_byte(), UV_EPIPE);
}

TEST(no_write_succeeds_after_one_has_failed) {
  begin();
  reset_peer(&one);
  in_callback(write_until_broken);
  end();
}

static int first_error;

static void write_and_keep_error(void) {
  int result = try_one_byte();
  first_error = result < 0 ? result : 0;
  write_burst(&other);
}

TEST(a_busy_writer_learns_of_a_reset_by_its_next_turn) {
  begin();
  in_callback(write_bursts);
  reset_peer(&one);
  in_callback(write_and_keep_error);
  if (!first_error)
    in_callback(write_and_keep_error);
  assert_int_equal(first_error, UV_ECONNRESET);
  for (int i = 0; i < 6; i++) {
    in_callback(write_and_keep_error);
    assert_int_equal(first_error, UV_EPIPE);
  }
  collect_all(&other);
  end();
}
