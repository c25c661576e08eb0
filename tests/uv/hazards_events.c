/* Ways in which a ring's readiness and transfers differ from epoll's, none of which may show. */
#include "ends.h"

#include <stdatomic.h>
#include <sys/epoll.h>

enum { CROWD = 200, BURST = 100 };

static struct end end, crowd[CROWD];
static uv_write_t write_request;
static uv_thread_t helper, main_thread;

static void watch(enum medium medium, bool writes, int events) {
  int fds[2];
  make_pair(medium, writes, fds);
  end = (struct end){.fd = fds[0], .peer = fds[1]};
  assert_ok(uv_poll_init(loop, &end.as.poll, end.fd));
  assert_ok(uv_poll_start(&end.as.poll, events, note_poll));
}

static void unwatch(void) {
  close_end(&end);
  close(end.fd);
}

TEST(hazard_04_what_stays_ready_is_reported_every_turn) {
  EACH_MEDIUM (medium)
    for (int events = UV_READABLE; events <= UV_WRITABLE; events++) {
      watch(medium, events == UV_WRITABLE, events);
      if (events == UV_READABLE)
        send_byte(end.peer);
      for (int round = 0; round < 3; round++) {
        uv_run(loop, UV_RUN_ONCE);
        assert_notes(events == UV_READABLE ? "events:1" : "events:2");
      }
      unwatch();
    }
  EACH_STREAM (medium) {
    open_end(&end, medium, false);
    assert_ok(uv_read_start(&end.as.stream, give_no_buffer, note_read));
    send_byte(end.peer);
    uv_run(loop, UV_RUN_ONCE);
    uv_run(loop, UV_RUN_ONCE);
    assert_notes("read:-105 read:-105");
    close_end(&end);
  }
}

static void ready_and_drained(void) {
  turn();
  send_byte(end.peer);
  assert_int_equal(drain(end.fd), 1);
  turn();
  assert_notes("");
  assert_int_equal(end.calls, 0);
}

TEST(hazard_05_readiness_that_has_passed_causes_no_callback) {
  EACH_MEDIUM (medium) {
    watch(medium, false, UV_READABLE);
    ready_and_drained();
    unwatch();
    open_reader(&end, medium);
    ready_and_drained();
    close_end(&end);
  }
  for (enum medium medium = OVER_LOCAL_SOCKET; medium <= OVER_PIPE; medium++) {
    watch(medium, true, UV_WRITABLE);
    fill_socket(end.fd);
    turn();
    drain(end.peer);
    fill_socket(end.fd);
    turn();
    assert_notes("");
    unwatch();
  }
}

TEST(hazard_06_a_blocked_writer_sleeps_when_its_peer_has_half_closed) {
  static char large[16 << 20];
  for (enum medium medium = OVER_TCP; medium <= OVER_LOCAL_SOCKET; medium++) {
    open_end(&end, medium, true);
    assert_ok(
        uv_write(&write_request, &end.as.stream, &(uv_buf_t){large, sizeof large}, 1, note_write));
    assert_ok(shutdown(end.peer, SHUT_WR));
    run_for_ms(50);
    assert_true(run_for_ms(100) < 50 * MS);
    while (end.as.stream.write_queue_size > 0) {
      drain(end.peer);
      turn();
    }
    assert_notes("write:0");
    close_end(&end);
  }
}

static void send_soon(void *unused) {
  (void)unused;
  sleep_ms(5);
  send_byte(end.peer);
}

TEST(hazard_09_the_backend_fd_is_readable_exactly_while_work_remains) {
  int fd = uv_backend_fd(loop);
  EACH_MEDIUM (medium) {
    watch(medium, false, UV_READABLE);
    turn();
    turn();
    assert_int_equal(events_of(fd, POLLIN, 0), 0);
    assert_ok(uv_thread_create(&helper, send_soon, NULL));
    assert_int_equal(events_of(fd, POLLIN, 30000), POLLIN);
    assert_ok(uv_thread_join(&helper));
    for (int round = 0; round < 2; round++) {
      turn();
      assert_notes("events:1");
      assert_int_equal(events_of(fd, POLLIN, 0), POLLIN);
    }
    drain(end.fd);
    turn();
    assert_int_equal(events_of(fd, POLLIN, 0), 0);
    /* It is prompt: readable by the time that the sender's call returns. */
    send_byte(end.peer);
    assert_int_equal(events_of(end.fd, POLLIN, 30000), POLLIN);
    assert_int_equal(events_of(fd, POLLIN, 0), POLLIN);
    unwatch();
  }
}

TEST(hazard_10_one_turn_serves_every_ready_fd) {
  for (int i = 0; i < CROWD; i++)
    open_reader(&crowd[i], (enum medium)(i % 4));
  /* In the first round the watches are new, and in the others they have waited. */
  for (size_t round = 1; round <= 3; round++) {
    for (int i = 0; i < CROWD; i++) {
      send_byte(crowd[i].peer);
      assert_int_equal(events_of(crowd[i].fd, POLLIN, 30000), POLLIN);
    }
    turn();
    for (int i = 0; i < CROWD; i++)
      assert_int_equal(crowd[i].bytes, round);
    turn();
  }
  for (int i = 0; i < CROWD; i++)
    close(crowd[i].peer);
}

/* epoll_wait is never restarted, so it shows any interruption. */
static void block_in_callback(uv_check_t *check) {
  struct epoll_event event;
  int empty = epoll_create1(0);
  assert_ok(uv_thread_create(&helper, send_soon, NULL));
  while (!events_of(end.fd, POLLIN, 0))
    assert_ok(epoll_wait(empty, &event, 1, 20));
  assert_ok(uv_thread_join(&helper));
  close(empty);
  uv_close((uv_handle_t *)check, NULL);
}

static void block_on_each_medium(void) {
  static uv_check_t check;
  assert_ok(uv_loop_fork(loop));
  EACH_MEDIUM (medium) {
    open_reader(&end, medium);
    start_check(&check, "", block_in_callback);
    turn();
    RUN_UNTIL(end.bytes == 1);
    close_end(&end);
  }
}

/* In a child, as the kernel interrupts a thread once for each ring that it closed, libuv's too. */
TEST(hazard_11_blocking_calls_in_callbacks_are_undisturbed) {
  run_in_child(block_on_each_medium);
}

static void read_once(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer) {
  note_read(stream, count, buffer);
  send_byte(end.peer);
  uv_read_stop(stream);
}

TEST(hazard_12_what_the_program_has_not_asked_for_stays_in_the_kernel) {
  EACH_MEDIUM (medium) {
    open_reader(&end, medium);
    turn();
    send_byte(end.peer);
    assert_ok(medium == OVER_UDP ? uv_udp_recv_stop(&end.as.udp) : uv_read_stop(&end.as.stream));
    if (medium != OVER_UDP) {
      assert_ok(uv_read_start(&end.as.stream, give_buffer, read_once));
      assert_ok(uv_run(loop, UV_RUN_DEFAULT));
      assert_notes("read:1");
    }
    run_for_ms(1);
    assert_int_equal(drain(end.fd), 1);
    close_end(&end);
  }
}

TEST(hazard_12_a_listener_takes_one_connection_ahead_and_leaks_none) {
  static uv_tcp_t server;
  struct sockaddr_in address;
  int clients[3];
  listen_on_loopback(&server, &address, note_connection);
  for (size_t i = 0; i < COUNT_OF(clients); i++)
    clients[i] = connect_to(&address);
  int before = count_open_fds();
  uv_run(loop, UV_RUN_ONCE);
  assert_true(run_for_ms(40) < 20 * MS);
  assert_notes("connection:0");
  assert_int_equal(count_open_fds(), before + 1);
  uv_close((uv_handle_t *)&server, NULL);
  for (size_t i = 0; i < COUNT_OF(clients); i++) {
    assert_true(events_of(clients[i], POLLRDHUP, 30000) & POLLRDHUP);
    close(clients[i]);
  }
}

TEST(hazard_14_bursts_with_empty_datagrams_arrive_whole) {
  open_reader(&end, OVER_UDP);
  for (unsigned round = 1; round <= 30; round++) {
    for (int i = 0; i < BURST; i++)
      assert_int_equal(send(end.peer, "x", (size_t)i % 2, 0), i % 2);
    RUN_UNTIL(end.calls == round * BURST);
    assert_int_equal(end.bytes, round * BURST / 2);
  }
  assert_ok(end.status);
  close(end.peer);
}

static unsigned finished;

static void accept_next(uv_stream_t *server, int status) {
  assert_ok(status);
  assert_ok(uv_tcp_init(loop, &crowd[finished].as.tcp));
  assert_ok(uv_accept(server, &crowd[finished++].as.stream));
}

TEST(hazard_14_a_burst_of_connections_arrives_whole) {
  static uv_tcp_t server;
  struct sockaddr_in address;
  finished = 0;
  listen_on_loopback(&server, &address, accept_next);
  turn();
  for (int i = 0; i < BURST; i++)
    close(connect_to(&address));
  RUN_UNTIL(finished == BURST);
}

TEST(hazard_15_a_busy_socket_starves_no_other) {
  open_reader(&end, OVER_LOCAL_SOCKET);
  EACH_MEDIUM (medium)
    open_reader(&crowd[medium], medium);
  for (size_t round = 1; round <= 50; round++) {
    fill_socket(end.peer);
    EACH_MEDIUM (medium) {
      send_byte(crowd[medium].peer);
      assert_int_equal(events_of(crowd[medium].fd, POLLIN, 30000), POLLIN);
    }
    turn();
    EACH_MEDIUM (medium) {
      assert_int_equal(crowd[medium].bytes, round);
      assert_ok(crowd[medium].status);
    }
  }
  assert_ok(end.status);
  close(end.peer);
  EACH_MEDIUM (medium)
    close(crowd[medium].peer);
}

static void expect_next_write(uv_write_t *request, int status) {
  assert_ok(status);
  assert_int_equal((uintptr_t)request->data, finished++);
}

TEST(hazard_16_bytes_arrive_in_the_order_written) {
  enum { WRITES = 64, WRITE_BYTES = 50001 };
  static char sent[WRITES * WRITE_BYTES], received[sizeof sent];
  static uv_write_t requests[WRITES];
  for (size_t i = 0; i < sizeof sent; i++)
    sent[i] = (char)(i % 251);
  EACH_STREAM (medium) {
    finished = 0;
    open_end(&end, medium, true);
    for (uintptr_t i = 0; i < WRITES; i++) {
      uv_buf_t buffer = uv_buf_init(sent + i * WRITE_BYTES, WRITE_BYTES);
      requests[i].data = (void *)i;
      assert_ok(uv_write(&requests[i], &end.as.stream, &buffer, 1, expect_next_write));
    }
    for (size_t size = 0; size < sizeof sent || finished < WRITES; turn()) {
      ssize_t count = read(end.peer, received + size, sizeof received - size);
      size += count > 0 ? (size_t)count : 0;
    }
    assert_ok(memcmp(sent, received, sizeof sent));
    close_end(&end);
  }
}

TEST(hazard_16_datagrams_arrive_in_the_order_sent) {
  static uv_udp_send_t requests[BURST];
  char numbers[BURST];
  open_end(&end, OVER_UDP, true);
  for (int i = 0; i < BURST; i++) {
    numbers[i] = (char)i;
    assert_ok(uv_udp_send(&requests[i], &end.as.udp, &(uv_buf_t){&numbers[i], 1}, 1, NULL, NULL));
  }
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  for (int i = 0; i < BURST; i++) {
    assert_int_equal(read(end.peer, numbers, sizeof numbers), 1);
    assert_int_equal(numbers[0], i);
  }
  close(end.peer);
}

static atomic_int signals;
static atomic_bool enough;

static void count_signal(int number) {
  (void)number;
  signals++;
}

TEST(hazard_17_a_write_to_a_peer_that_has_gone_raises_sigpipe) {
  assert_ok(sigaction(SIGPIPE, &(struct sigaction){.sa_handler = count_signal}, NULL));
  EACH_STREAM (medium) {
    signals = 0;
    open_end(&end, medium, true);
    close(end.peer);
    if (medium == OVER_TCP) { /* only the answer to a first byte tells */
      send_byte(end.fd);
      events_of(end.fd, 0, 30000);
    }
    write_byte(&write_request, &end, note_write);
    close_and_wait(&end);
    assert_notes("write:-32");
    assert_int_equal(signals, 1);
  }
  signal(SIGPIPE, SIG_IGN);
}

static void keep_interrupting(void *unused) {
  (void)unused;
  while (!enough) {
    pthread_kill(main_thread, SIGUSR1);
    sleep_ms(1);
  }
}

/* A wait that began anew after each signal would never end. */
TEST(hazard_17_signals_do_not_shift_timers) {
  static uv_timer_t timer;
  assert_ok(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count_signal}, NULL));
  main_thread = uv_thread_self();
  open_reader(&end, OVER_TCP);
  assert_ok(uv_thread_create(&helper, keep_interrupting, NULL));
  uv_update_time(loop);
  uint64_t due_ms = uv_now(loop) + 200;
  start_timer(&timer, "timer", note_timer, 200);
  RUN_UNTIL(!uv_is_active((uv_handle_t *)&timer));
  enough = true;
  assert_ok(uv_thread_join(&helper));
  assert_notes("timer");
  assert_true(uv_now(loop) >= due_ms);
  close(end.peer);
}
