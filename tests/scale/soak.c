/*
 * Many connections with checked traffic and random disconnects, while memory and fds are watched.
 *
 * Each message is made from a seed, so every byte of its echo can be checked. Connections open a
 * few at a time, as an overflowing backlog would test the kernel and not the loop. With `fast`,
 * both ends also stop reading and use small buffers at random.
 */
#include "scale.h"
#include "servers.h"

#include <glob.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { OPENING_MAX = 64, DISCONNECT_ONE_IN = 200, SAMPLES = 10, SETTLED_SAMPLE = 3 };
enum { MEMORY_SLACK_KIB = 1024, FD_SLACK = 256 };

static struct client {
  uv_tcp_t tcp;
  uv_connect_t connect;
  struct client *next_waiting, *next_stopped;
  size_t size, echoed;
  bool greeted;
  char message[MESSAGE_MAX_BYTES];
} * clients, *waiting, *stopped;

static struct sockaddr_in address;
static uv_timer_t restart;
static unsigned opening, open_count;
static uint64_t draws, messages, disconnects;
static bool filling, stopping, is_erratic;

static uint64_t draw(void) {
  return scramble(++draws);
}

static void open_waiting(void);

static void on_closed(uv_handle_t *handle) {
  struct client *client = (struct client *)handle;
  client->next_waiting = waiting;
  waiting = client;
  open_count--;
  open_waiting();
}

static void send_message(struct client *client) {
  client->size = draw() % MESSAGE_MAX_BYTES + 1;
  client->echoed = 0;
  for (size_t at = 0; at < client->size; at += sizeof(uint64_t))
    memcpy(client->message + at, &(uint64_t){draw()}, sizeof(uint64_t));
  const uv_buf_t buffer = uv_buf_init(client->message, (unsigned)client->size);
  assert_int_equal(uv_try_write((uv_stream_t *)&client->tcp, &buffer, 1), client->size);
}

/* In the middle of an exchange or between two, politely or with a reset. */
static void disconnect(struct client *client) {
  disconnects++;
  if (draw() % 2)
    send_message(client);
  if (draw() % 2)
    assert_ok(uv_tcp_close_reset(&client->tcp, on_closed));
  else
    uv_close((uv_handle_t *)client, on_closed);
}

static void give_buffer(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
  static char bytes[2 * MESSAGE_MAX_BYTES];
  (void)handle, (void)suggested;
  *buffer = uv_buf_init(bytes, is_erratic ? erratic_size(draw(), sizeof bytes) : sizeof bytes);
}

static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer);

static void restart_stopped(uv_timer_t *timer) {
  (void)timer;
  for (; stopped; stopped = stopped->next_stopped)
    assert_ok(uv_read_start((uv_stream_t *)stopped, give_buffer, on_read));
}

static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer) {
  struct client *client = (struct client *)stream;
  assert_in_range(count, 0, client->size - client->echoed);
  assert_memory_equal(buffer->base, client->message + client->echoed, (size_t)count);
  if ((client->echoed += (size_t)count) < client->size) {
    if (is_erratic && draw() % STOP_ONE_IN == 0) {
      assert_ok(uv_read_stop(stream));
      client->next_stopped = stopped;
      stopped = client;
      assert_ok(uv_timer_start(&restart, restart_stopped, draw() % 2, 0));
    }
    return;
  }
  messages++;
  if (!client->greeted) {
    client->greeted = true;
    opening--;
    open_waiting();
  }
  if (filling)
    return;
  if (stopping)
    uv_close((uv_handle_t *)client, on_closed);
  else if (!waiting && draw() % DISCONNECT_ONE_IN == 0)
    disconnect(client);
  else
    send_message(client);
}

static void on_connect(uv_connect_t *request, int status) {
  assert_ok(status);
  assert_ok(uv_read_start(request->handle, give_buffer, on_read));
  send_message((struct client *)request->handle);
}

static void open_waiting(void) {
  for (; waiting && opening < OPENING_MAX && !stopping; opening++, open_count++) {
    struct client *client = waiting;
    waiting = client->next_waiting;
    client->greeted = false;
    assert_ok(uv_tcp_init(loop, &client->tcp));
    assert_ok(
        uv_tcp_connect(&client->connect, &client->tcp, (struct sockaddr *)&address, on_connect));
  }
}

struct usage {
  long memory_kib, fds;
};

static struct usage usage_of(pid_t pid) {
  struct usage usage = {0};
  char text[64];
  snprintf(text, sizeof text, "/proc/%d/statm", (int)pid);
  FILE *file = fopen(text, "r");
  assert_non_null(file);
  assert_int_equal(fscanf(file, "%*d %ld", &usage.memory_kib), 1);
  fclose(file);
  usage.memory_kib *= sysconf(_SC_PAGESIZE) / 1024;
  glob_t fds;
  snprintf(text, sizeof text, "/proc/%d/fd/*", (int)pid);
  assert_ok(glob(text, GLOB_NOSORT, NULL, &fds));
  usage.fds = (long)fds.gl_pathc;
  globfree(&fds);
  return usage;
}

static void stop_running(uv_timer_t *timer) {
  uv_stop(timer->loop);
}

static void run_for(uint64_t ms) {
  static uv_timer_t timer;
  if (!timer.loop)
    assert_ok(uv_timer_init(loop, &timer));
  assert_ok(uv_timer_start(&timer, stop_running, ms, 0));
  uv_run(loop, UV_RUN_DEFAULT);
  if (stopping) {
    uv_close((uv_handle_t *)&timer, NULL);
    assert_ok(uv_run(loop, UV_RUN_DEFAULT));
    timer.loop = NULL;
  }
}

static pid_t start_server(void (*serve)(int, unsigned), unsigned fds_max) {
  int listener = make_listener(&address);
  pid_t server = fork();
  if (server == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    serve(listener, fds_max);
    _exit(1);
  }
  close(listener);
  return server;
}

static void watch_for_growth(pid_t server, unsigned count, unsigned seconds) {
  struct usage settled = {0};
  for (int sample = 1; sample <= SAMPLES; sample++) {
    uint64_t messages_before = messages;
    do
      run_for(seconds * 1000 / SAMPLES);
    while (messages == messages_before);
    struct usage now = usage_of(server);
    printf("%4u s: %u connections, %llu messages, %llu disconnects; server %ld KiB, %ld fds\n",
           seconds * (unsigned)sample / SAMPLES, open_count, (unsigned long long)messages,
           (unsigned long long)disconnects, now.memory_kib, now.fds);
    fflush(stdout);
    if (sample <= SETTLED_SAMPLE)
      settled = now;
    assert_in_range(now.memory_kib, 0, settled.memory_kib + MEMORY_SLACK_KIB);
    assert_in_range(now.fds, 0, count + FD_SLACK);
  }
}

/* They stay quiet until all are open. libuv accepts one a turn, and busy turns are long. */
static void open_all(unsigned count) {
  waiting = NULL;
  for (unsigned i = 0; i < count; i++) {
    clients[i].next_waiting = waiting;
    waiting = &clients[i];
  }
  filling = true;
  open_waiting();
  while (opening > 0)
    uv_run(loop, UV_RUN_ONCE);
  filling = false;
}

static void soak(void (*serve)(int, unsigned)) {
  unsigned count = scaled(300, 9000);
  unsigned seconds = scaled(2, 300);
  allow_fds(count + 2 * FD_SLACK);
  alarm(seconds + 60);
  pid_t server = start_server(serve, count + FD_SLACK);
  clients = calloc(count, sizeof *clients);
  messages = disconnects = 0;
  stopping = false;
  assert_ok(uv_timer_init(loop, &restart));
  open_all(count);
  for (unsigned i = 0; i < count; i++)
    send_message(&clients[i]);
  while (disconnects == 0)
    uv_run(loop, UV_RUN_ONCE);
  watch_for_growth(server, count, seconds);
  stopping = true;
  run_for(0);
  assert_int_equal(open_count, 0);
  uv_close((uv_handle_t *)&restart, NULL);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  while (usage_of(server).fds > FD_SLACK / 8) /* it has let go of every connection */
    sleep_ms(10);
  int status;
  assert_ok(kill(server, SIGKILL));
  assert_int_equal(waitpid(server, &status, 0), server);
  assert_int_equal(status, SIGKILL);
  free(clients);
}

TEST(a_libuv_server_stays_flat) {
  soak(serve_with_libuv);
}

TEST(a_native_server_stays_flat) {
  soak(serve_natively);
}

/* The clients' loop prints its statistics, whose line "bytes via ring" shows the path taken. */
TEST(a_fast_server_and_its_clients_stay_flat) {
  assert_ok(setenv("GYRE_OPTIONS", "fast", 1));
  assert_ok(setenv("GYRE_STATS", "1", 1));
  assert_ok(uv_loop_close(loop));
  assert_ok(uv_loop_init(loop));
  assert_ok(unsetenv("GYRE_STATS"));
  is_erratic = true;
  soak(serve_erratically);
  is_erratic = false;
  assert_ok(unsetenv("GYRE_OPTIONS"));
}
