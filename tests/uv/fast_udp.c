/* With `fast`, a busy UDP handle's datagrams come as they would without it. */
#include "busy.h"

enum { SENDERS = 3, BURST = 40, STEP = 13 };

static uv_udp_t udp;
static struct sockaddr_in address, senders[SENDERS];
static int sender_fds[SENDERS];
static unsigned sent, received, act_at, buffer_size;
static void (*act)(void);

/* A datagram's number gives its sender, its bytes and its size, which is often 0. */
static unsigned size_of(unsigned number) {
  return number % 5 * STEP;
}

static void on_alloc(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
  give_buffer(handle, suggested, buffer);
  buffer->len = buffer_size;
}

static void on_datagram(uv_udp_t *handle, ssize_t size, const uv_buf_t *buffer,
                        const struct sockaddr *sender, unsigned flags) {
  (void)handle;
  if (!sender) {
    assert_ok(size);
    return;
  }
  bool is_cut = size_of(received) > buffer_size;
  assert_true(received < sent);
  assert_int_equal(size, is_cut ? buffer_size : size_of(received));
  assert_int_equal(flags, is_cut ? UV_UDP_PARTIAL : 0);
  assert_memory_equal(buffer->base, pattern_at(received), (size_t)size);
  assert_memory_equal(sender, &senders[received % SENDERS], sizeof *senders);
  if (++received == act_at)
    act();
}

static void start(void) {
  assert_ok(uv_udp_recv_start(&udp, on_alloc, on_datagram));
}

static void stop(void) {
  assert_ok(uv_udp_recv_stop(&udp));
}

static void send_datagrams(unsigned count) {
  for (; count > 0; count--, sent++)
    assert_int_equal(sendto(sender_fds[sent % SENDERS], pattern_at(sent), size_of(sent), 0,
                            (struct sockaddr *)&address, sizeof address),
                     size_of(sent));
}

static void exchange(unsigned count) {
  send_datagrams(count);
  RUN_UNTIL(received == sent);
}

static void begin(void) {
  use_settings("fast");
  sent = received = act_at = 0;
  buffer_size = 1000;
  assert_ok(uv_ip4_addr("127.0.0.1", 0, &address));
  for (int i = 0; i < SENDERS; i++) {
    sender_fds[i] = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    assert_ok(bind(sender_fds[i], (struct sockaddr *)&address, sizeof address));
    assert_ok(
        getsockname(sender_fds[i], (struct sockaddr *)&senders[i], &(socklen_t){sizeof address}));
  }
  assert_ok(uv_udp_init(loop, &udp));
  assert_ok(uv_udp_bind(&udp, (struct sockaddr *)&address, 0));
  assert_ok(uv_udp_getsockname(&udp, (struct sockaddr *)&address, &(int){sizeof address}));
  start();
  exchange(BURST);
}

static void end(void) {
  for (int i = 0; i < SENDERS; i++)
    close(sender_fds[i]);
  close_and_wait(&udp);
}

/* Sends a burst, and runs until `action` was called in the middle of it. */
static void interrupt_burst(unsigned count, void (*action)(void)) {
  act = action;
  act_at = received + 3;
  send_datagrams(count);
  RUN_UNTIL(received >= act_at);
}

TEST(bursts_of_every_length_keep_their_order_sizes_and_senders) {
  begin();
  for (unsigned count = 1; count <= BURST; count++)
    exchange(count);
  end();
}

TEST(a_small_buffer_cuts_only_what_is_longer) {
  begin();
  for (buffer_size = STEP - 1; buffer_size <= STEP + 1; buffer_size++)
    exchange(BURST);
  end();
}

TEST(a_stop_in_a_burst_keeps_the_rest_for_the_next_start) {
  begin();
  for (unsigned count = 10; count <= BURST; count += 30) {
    interrupt_burst(count, stop);
    assert_true(run_for_ms(40) < 20 * MS);
    assert_int_equal(received, act_at);
    start();
    RUN_UNTIL(received == sent);
  }
  end();
}

static void stop_and_start(void) {
  stop();
  start();
  act_at++;
}

TEST(a_stop_and_a_start_in_each_callback_lose_nothing) {
  begin();
  act = stop_and_start;
  act_at = received + 1;
  exchange(BURST);
  end();
}

static void close_handle(void) {
  uv_close((uv_handle_t *)&udp, NULL);
}

TEST(a_close_in_a_callback_ends_the_burst) {
  for (int was_stopped = 0; was_stopped < 2; was_stopped++) {
    begin();
    interrupt_burst(BURST, was_stopped ? stop : close_handle);
    if (was_stopped) {
      start();
      interrupt_burst(0, close_handle);
    }
    assert_ok(uv_run(loop, UV_RUN_DEFAULT));
    assert_int_equal(received, act_at);
    end();
  }
}

static void assert_next_is_in_kernel(int fd) {
  char bytes[5 * STEP];
  assert_int_equal(recv(fd, bytes, sizeof bytes, 0), size_of(received));
  assert_memory_equal(bytes, pattern_at(received), size_of(received));
}

TEST(an_escaped_fd_keeps_what_the_handle_has_not_delivered) {
  int fd;
  begin();
  assert_ok(uv_fileno((uv_handle_t *)&udp, &fd));
  interrupt_burst(10, stop);
  assert_next_is_in_kernel(fd);
  end();
}

TEST(an_fd_from_outside_keeps_what_the_handle_has_not_delivered) {
  int fd;
  begin();
  assert_ok(uv_fileno((uv_handle_t *)&udp, &fd));
  fd = dup(fd);
  close_and_wait(&udp);
  assert_ok(uv_udp_init(loop, &udp));
  assert_ok(uv_udp_open(&udp, fd));
  start();
  exchange(BURST);
  interrupt_burst(10, stop);
  assert_next_is_in_kernel(fd);
  end();
}
