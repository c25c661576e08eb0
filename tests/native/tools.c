/* Driving the loop from a test. */
#include "tools.h"

#include <pthread.h>
#include <time.h>

void run(void) {
  assert_ok(gyre_run(loop, GYRE_RUN_DEFAULT));
}

void turns(int count) {
  gyre_hold(loop);
  for (int i = 0; i < count; i++)
    assert_int_equal(gyre_run(loop, GYRE_RUN_NOWAIT), 1);
  gyre_unhold(loop);
}

static void do_nothing(gyre_loop *unused UNUSED, gyre_timer *timer UNUSED) {
}

void run_for_ms(unsigned ms) {
  gyre_timer timer = {0};
  gyre_update_time(loop);
  gyre_timer_start(loop, &timer, ms * MS, do_nothing);
  while (gyre_active(&timer.source))
    assert_in_range(gyre_run(loop, GYRE_RUN_ONCE), 0, 1);
}

void run_until_positive(const int *count) {
  while (*count <= 0) {
    assert_true(gyre_alive(loop));
    assert_in_range(gyre_run(loop, GYRE_RUN_ONCE), 0, 1);
  }
}

void assert_did_not_spin(clock_t cpu_before) {
  const long cpu_ms = (long)((clock() - cpu_before) / (CLOCKS_PER_SEC / 1000));
  if (cpu_ms > 45)
    fail_msg("the loop spun: it used %ld ms of CPU time in a wait of 60 ms", cpu_ms);
}

void assert_sleeps(void) {
  turns(3);
  const gyre_counters before = counters();
  const clock_t cpu_before = clock();
  run_for_ms(60);
  const uint64_t turns_while_idle = counters().turns - before.turns;
  const uint64_t syscalls_while_idle = counters().backend_calls - before.backend_calls;
  if (turns_while_idle > 30 || syscalls_while_idle > 100)
    fail_msg(
        "the loop spun: with nothing to do for 60 ms, it made %ju turns and %ju backend syscalls",
        (uintmax_t)turns_while_idle, (uintmax_t)syscalls_while_idle);
  assert_true(turns_while_idle >= 1);
  assert_did_not_spin(cpu_before);
}

gyre_counters counters(void) {
  gyre_counters now;
  gyre_loop_counters(loop, &now, sizeof now);
  return now;
}

void use_loop_with(gyre_options options) {
  options.size = sizeof options;
  assert_ok(gyre_loop_destroy(loop));
  if (gyre_loop_create(&options, &loop) != 0)
    fail_msg("%s", gyre_last_error());
}

int count_in(const char *text, const char *words) {
  int count = 0;
  for (; (text = strstr(text, words)); text++)
    count++;
  return count;
}

void assert_mentions(const char *text, const char *words) {
  if (!strstr(text, words))
    fail_msg("\"%s\" lacks \"%s\"", text, words);
}

void assert_no_loop(const gyre_options *options, int error, const char *words) {
  gyre_loop *made = NULL;
  assert_int_equal(gyre_loop_create(options, &made), error);
  assert_null(made);
  assert_mentions(gyre_last_error(), words);
}

void assert_loop_works(void) {
  int fds[2];
  struct call call = {0};
  char byte = 0;
  make_socket_pair(fds);
  start_recv(&call, fds[0], &byte, 1);
  run_for_ms(1);
  assert_int_equal(write(fds[1], "x", 1), 1);
  assert_int_equal(result_of(&call), 1);
  assert_int_equal(byte, 'x');
  discard_both(fds);
}

static void *call_body(void *body) {
  (*(void (**)(void))body)();
  return NULL;
}

void on_another_thread(void (*body)(void)) {
  pthread_t thread;
  assert_ok(pthread_create(&thread, NULL, call_body, (void *)&body));
  assert_ok(pthread_join(thread, NULL));
}

void record(gyre_loop *unused UNUSED, gyre_op *op, ssize_t result) {
  struct call *call = GYRE_CONTAINER_OF(op, struct call, op);
  call->result = result;
  call->callbacks++;
  if (call->name)
    note("%s", call->name);
}

ssize_t result_of(struct call *call) {
  run_until_positive(&call->callbacks);
  assert_int_equal(call->callbacks, 1);
  call->callbacks = 0;
  return call->result;
}

void start_recv(struct call *call, int fd, void *buffer, size_t length) {
  assert_ok(gyre_recv(loop, &call->op, fd, buffer, length, 0, record));
}

void start_connect(struct call *call, int fd, const struct sockaddr_in *address) {
  assert_ok(
      gyre_connect(loop, &call->op, fd, (const struct sockaddr *)address, sizeof *address, record));
}

void receive_all(int fd, void *buffer, size_t length) {
  struct call call = {0};
  for (size_t done = 0; done < length; done += (size_t)call.result) {
    start_recv(&call, fd, (char *)buffer + done, length - done);
    assert_in_range(result_of(&call), 1, length - done);
  }
}

static void on_probe(gyre_loop *unused UNUSED, gyre_watcher *watcher, int events) {
  struct probe *probe = GYRE_CONTAINER_OF(watcher, struct probe, watcher);
  probe->callbacks++;
  probe->events = events;
}

void start_probe(struct probe *probe, int fd, uint32_t events) {
  assert_ok(gyre_watcher_start(loop, &probe->watcher, fd, events, on_probe));
}

int events_of_turn(struct probe *probe) {
  probe->callbacks = probe->events = 0;
  turns(1);
  assert_int_equal(probe->callbacks, probe->events != 0);
  return probe->events;
}

void note_timer(gyre_loop *unused UNUSED, gyre_timer *timer) {
  note("%s", GYRE_CONTAINER_OF(timer, struct named_timer, timer)->name);
}

void note_hook(gyre_loop *unused UNUSED, gyre_hook *hook) {
  note("%s", GYRE_CONTAINER_OF(hook, struct named_hook, hook)->name);
}

void await_flag(const atomic_bool *flag) {
  while (!*flag)
    sleep_ms(1);
}

static void wait_at_gate(gyre_job *job) {
  struct gate *gate = GYRE_CONTAINER_OF(job, struct gate, job);
  gate->entered = true;
  await_flag(&gate->open);
}

static void after_gate(gyre_loop *unused UNUSED, gyre_job *job, int status) {
  struct gate *gate = GYRE_CONTAINER_OF(job, struct gate, job);
  gate->status = status;
  gate->callbacks++;
}

void submit_gate(struct gate *gate, unsigned flags) {
  assert_ok(gyre_job_submit(loop, &gate->job, flags, wait_at_gate, after_gate));
}

void add_watch(gyre_watch_set *set, int fd, uint32_t events) {
  assert_ok(gyre_watch_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){events, {.fd = fd}}));
}

uint32_t events_of_wait(gyre_watch_set *set) {
  struct epoll_event events[2] = {0};
  assert_in_range(gyre_watch_wait(set, events, 2, 0), 0, 1);
  return events[0].events;
}
