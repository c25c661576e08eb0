/* The drop-in's loops, timers, work, look-ups, signals and processes under faults. */
#include "drop_in.h"

#include <sys/wait.h>

static int ticks, wake_ups, signals, exits;
static uv_loop_t second_loop;
static uv_timer_t timer;
static uv_async_t async;
static uv_process_t process;

static void on_tick(uv_timer_t *handle) {
  if (++ticks == 2)
    uv_close((uv_handle_t *)handle, NULL);
}

SCENARIO(a_second_loop_with_a_timer) {
  must(uv_loop_init(&second_loop));
  assert_ok(uv_timer_init(&second_loop, &timer));
  assert_ok(uv_timer_start(&timer, on_tick, 1, 1));
  went_well(uv_backend_fd(&second_loop));
  assert_ok(uv_run(&second_loop, UV_RUN_DEFAULT));
  assert_int_equal(ticks, 2);
  assert_ok(uv_loop_close(&second_loop));
}

static void on_wake_up(uv_async_t *handle) {
  (void)handle;
  wake_ups++;
}

static void do_work(uv_work_t *request) {
  ++*(int *)request->data;
}

static void on_worked(uv_work_t *request, int status) {
  assert_int_equal(*(int *)request->data, status != UV_ECANCELED);
  finished(request, status == UV_ECANCELED ? 0 : status);
}

static void on_random(uv_random_t *request, int status, void *bytes, size_t size) {
  (void)bytes, (void)size;
  finished(request, status);
}

SCENARIO(work_and_wake_ups) {
  static uv_work_t requests[6];
  static int runs[COUNT_OF(requests)];
  static uv_random_t random;
  must(uv_async_init(loop, &async, on_wake_up));
  for (size_t i = 0; i < COUNT_OF(requests); i++) {
    requests[i].data = &runs[i];
    started(&requests[i], uv_queue_work(loop, &requests[i], do_work, on_worked));
  }
  uv_cancel((uv_req_t *)&requests[5]);
  started(&random, uv_random(loop, &random, received, 64, 0, on_random));
  must(uv_async_send(&async));
  settle();
  AWAIT(wake_ups == 1);
}

static void on_address(uv_getaddrinfo_t *request, int status, struct addrinfo *list) {
  if (status == 0)
    assert_int_equal(((struct sockaddr_in *)list->ai_addr)->sin_port, htons(80));
  uv_freeaddrinfo(list);
  finished(request, status);
}

static void on_name(uv_getnameinfo_t *request, int status, const char *host, const char *service) {
  (void)service;
  if (status == 0)
    assert_string_equal(host, "127.0.0.1");
  finished(request, status);
}

SCENARIO(numeric_look_ups) {
  static uv_getaddrinfo_t forward;
  static uv_getnameinfo_t reverse;
  const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_family = AF_INET};
  struct sockaddr_in address;
  must(uv_ip4_addr("127.0.0.1", 80, &address));
  started(&forward, uv_getaddrinfo(loop, &forward, on_address, "127.0.0.1", "80", &hints));
  started(&reverse, uv_getnameinfo(loop, &reverse, on_name, (struct sockaddr *)&address,
                                   NI_NUMERICHOST | NI_NUMERICSERV));
  settle();
}

static void on_signal(uv_signal_t *handle, int signum) {
  (void)handle, (void)signum;
  signals++;
}

SCENARIO(signal_handles) {
  static uv_signal_t lasting, once;
  must(uv_signal_init(loop, &lasting));
  must(uv_signal_init(loop, &once));
  must(uv_signal_start(&lasting, on_signal, SIGUSR1));
  must(uv_signal_start_oneshot(&once, on_signal, SIGUSR1));
  raise(SIGUSR1);
  raise(SIGUSR1);
  AWAIT(signals == 3);
}

static void on_child_exit(uv_process_t *handle, int64_t status, int signum) {
  (void)handle;
  assert_int_equal(++exits, 1);
  went_well(status == 0 && signum == 0 ? 0 : UV_EPIPE);
}

/* A process handle that is closed early leaves its child to the program. */
static void reap_child(void) {
  if (uv_process_get_pid(&process) != 0 && exits == 0)
    assert_int_equal(waitpid(process.pid, NULL, 0), process.pid);
}

SCENARIO(a_child_process) {
  static uv_pipe_t pipe;
  must(uv_pipe_init(loop, &pipe, 0));
  uv_stdio_container_t stdio[10] = {
      [1] = {UV_CREATE_PIPE | UV_WRITABLE_PIPE, {.stream = STREAM(pipe)}},
      [9] = {UV_INHERIT_FD, {.fd = STDERR_FILENO}},
  };
  const uv_process_options_t options = {.exit_cb = on_child_exit,
                                        .file = "/bin/echo",
                                        .args = (char *[]){(char *)"echo", (char *)"hi", NULL},
                                        .stdio_count = COUNT_OF(stdio),
                                        .stdio = stdio};
  after_closing = reap_child;
  must(uv_spawn(loop, &process, &options));
  start_reading(STREAM(pipe));
  AWAIT(exits == 1 && ends_seen == 1);
  assert_string_equal(received, "hi\n");
}

SCENARIO(system_information) {
  uv_cpu_info_t *cpus;
  uv_env_item_t *variables;
  int count;
  must(uv_cpu_info(&cpus, &count));
  uv_free_cpu_info(cpus, count);
  assert_true(count > 0);
  must(uv_os_environ(&variables, &count));
  uv_os_free_environ(variables, count);
  assert_true(count > 0);
  size_t size = 0;
  must(uv_resident_set_memory(&size));
  assert_true(size > 0);
}
