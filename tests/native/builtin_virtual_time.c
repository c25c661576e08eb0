/* Virtual time: its clock, its jobs, and what stays real. */
#include "virtual.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/wait.h>

/* ---- The clock ---- */

static struct named_timer hour = {.name = "hour"};

static void start_hour(void) {
  hour.timer = (gyre_timer){0};
  gyre_timer_start(loop, &hour.timer, HOUR, note_timer);
}

TEST(the_clock_jumps_exactly_to_the_next_timer) {
  simulate(1, "");
  uint64_t start_ns = gyre_clock_ns();
  assert_int_equal(gyre_now_ns(loop), start_ns);
  gyre_measure_idle(loop);
  start_hour();
  run();
  assert_notes("hour");
  assert_int_equal(gyre_clock_ns() - start_ns, HOUR);
  assert_in_range(gyre_idle_ns(loop), HOUR - 3 * MS, HOUR);
  assert_int_equal(gyre_waited_ns(loop), gyre_idle_ns(loop));
  assert_true(counters().timer_late_max_ns < 1000 * MS);
}

TEST(the_clock_jumps_past_listeners_and_connections_within_the_process) {
  for (enum link kind = 0; kind < LINK_KINDS; kind++) {
    struct sockaddr_in address;
    struct probe probes[3] = {0};
    int fds[2];
    simulate(1, "");
    int listener = make_listener(&address);
    make_link(kind, fds);
    start_probe(&probes[0], listener, GYRE_IN);
    start_probe(&probes[1], fds[0], GYRE_IN);
    start_probe(&probes[2], fds[1], GYRE_IN);
    start_hour();
    gyre_run(loop, GYRE_RUN_ONCE);
    assert_notes("hour");
    discard(listener);
    discard_both(fds);
  }
}

TEST(a_deadline_of_an_hour_ends_an_operation) {
  struct call call = {0};
  int fds[2];
  char byte;
  simulate(1, "");
  make_socket_pair(fds);
  start_recv(&call, fds[0], &byte, 1);
  assert_ok(gyre_set_deadline(loop, &call.op, gyre_clock_ns() + HOUR));
  assert_int_equal(result_of(&call), -ETIMEDOUT);
  discard_both(fds);
}

TEST(reading_the_clock_moves_it_only_for_a_caller_that_waits_for_that) {
  simulate(1, "");
  uint64_t start_ns = gyre_clock_ns();
  for (int i = 0; i < 10000; i++)
    assert_int_equal(gyre_clock_ns(), start_ns);
  while (gyre_clock_ns() - start_ns < 3 * MS)
    continue;
  assert_int_equal(gyre_clock_ns() - start_ns, 3 * MS);
  gyre_sleep_ns(5 * MS);
  assert_int_equal(gyre_clock_ns() - start_ns, 8 * MS);
  for (int naps = 0; gyre_clock_ns() - start_ns < 100 * MS; naps++) {
    assert_true(naps < 200);
    sleep_ms(50);
  }
}

static void do_nothing(gyre_loop *unused UNUSED, gyre_hook *hook UNUSED) {
}

static void defer_again(gyre_loop *unused UNUSED, gyre_hook *hook) {
  gyre_defer(loop, hook, defer_again);
}

static void stop(gyre_loop *unused UNUSED, gyre_timer *timer UNUSED) {
  gyre_stop(loop);
}

TEST(a_loop_that_never_waits_still_reaches_its_timer) {
  gyre_hook hook = {0};
  gyre_timer timer = {0};
  simulate(1, "");
  for (int way = 0; way < 2; way++) {
    if (way == 0)
      assert_ok(gyre_hook_start(loop, &hook, GYRE_PHASE_IDLE, do_nothing));
    else
      defer_again(loop, &hook);
    gyre_timer_start(loop, &timer, 10 * MS, stop);
    gyre_run(loop, GYRE_RUN_DEFAULT);
    gyre_hook_stop(loop, &hook);
    assert_false(gyre_active(&timer.source));
  }
  gyre_timer_start(loop, &timer, 10 * MS, stop);
  turns(10);
  assert_false(gyre_active(&timer.source));
}

/* ---- Outside the simulation ---- */

/* Had the clock jumped, the hour would be over. */
static void assert_comes_within_the_hour(const int *count) {
  start_hour();
  run_until_positive(count);
  assert_notes("");
  gyre_timer_stop(loop, &hour.timer);
}

TEST(the_clock_waits_for_a_child) {
  struct call call = {0};
  simulate(1, "");
  pid_t child = fork();
  if (child == 0) {
    sleep_ms(30);
    _exit(0);
  }
  assert_ok(gyre_wait_process(loop, &call.op, child, record));
  assert_comes_within_the_hour(&call.callbacks);
}

/* The writer is an orphan, so that only the fd can tell the loop about it. */
static void write_from_another_process(int fd) {
  pid_t child = fork();
  if (child == 0 && fork() == 0) {
    sleep_ms(30);
    _exit(write(fd, "x", 1) != 1);
  }
  if (child == 0)
    _exit(0);
  assert_int_equal(waitpid(child, NULL, 0), child);
  close(fd);
}

TEST(the_clock_waits_for_a_peer_in_another_process) {
  static const enum link kinds[] = {LINK_TCP, LINK_UDP, LINK_PIPE};
  for (size_t i = 0; i < COUNT_OF(kinds); i++) {
    struct probe probe = {0};
    int fds[2];
    simulate(1, "");
    make_link(kinds[i], fds);
    struct sockaddr_in peer;
    if (kinds[i] == LINK_UDP) {
      assert_ok(getsockname(fds[1], (struct sockaddr *)&peer, &(socklen_t){sizeof peer}));
      assert_ok(connect(fds[0], (struct sockaddr *)&peer, sizeof peer));
    }
    write_from_another_process(fds[1]);
    start_probe(&probe, fds[0], GYRE_IN);
    assert_comes_within_the_hour(&probe.callbacks);
    discard(fds[0]);
  }
}

static gyre_async wake_up;
static int wake_ups;

static void count_wake_up(gyre_loop *unused UNUSED, gyre_async *async UNUSED) {
  wake_ups++;
}

static void *send_after_sleeping(void *unused) {
  sleep_ms(30);
  gyre_async_send(&wake_up);
  return unused;
}

static void *send_after_working(void *unused) {
  for (uint64_t end_ns = clock_ns() + 30 * MS; clock_ns() < end_ns;)
    continue;
  gyre_async_send(&wake_up);
  return unused;
}

static void assert_wake_up_comes(void *(*send)(void *), bool is_referenced) {
  pthread_t thread;
  wake_up = (gyre_async){0};
  wake_ups = 0;
  if (!is_referenced)
    gyre_unref(loop, &wake_up.source);
  gyre_async_start(loop, &wake_up, count_wake_up);
  assert_ok(pthread_create(&thread, NULL, send, NULL));
  assert_comes_within_the_hour(&wake_ups);
  assert_ok(pthread_join(thread, NULL));
  gyre_async_stop(loop, &wake_up);
}

TEST(the_clock_waits_for_a_thread_that_works_or_is_expected) {
  skip_under_qemu("QEMU has threads of its own");
  simulate(1, "");
  assert_wake_up_comes(send_after_working, false);
  assert_wake_up_comes(send_after_sleeping, true);
  gyre_hold_clock(loop);
  assert_wake_up_comes(send_after_sleeping, false);
  gyre_unhold_clock(loop);
  start_hour();
  run();
  assert_notes("hour");
}

static void run_for_real(void) {
  uint64_t start_ns = clock_ns();
  run();
  assert_true(clock_ns() - start_ns >= 20 * MS);
}

/* Node.js times a script out with such a loop. */
TEST(a_loop_that_moves_to_another_thread_goes_on_in_real_time) {
  struct named_timer timer = {.name = "timer"};
  struct gate job = {.open = true};
  simulate(1, "");
  start_hour();
  run();
  uint64_t start_ns = gyre_now_ns(loop);
  gyre_timer_start(loop, &timer.timer, 200 * MS, note_timer);
  submit_gate(&job, 0);
  on_another_thread(run_for_real);
  assert_notes("hour timer");
  assert_int_equal(job.callbacks, 1);
  assert_in_range(gyre_now_ns(loop) - start_ns, 200 * MS, HOUR);
}

static void ask_for_virtual_time(void) {
  assert_no_loop(&(gyre_options){sizeof(gyre_options), .settings = "virtual_time"}, -EBUSY,
                 "another thread");
}

TEST(settings_that_cannot_work_are_refused) {
  assert_no_loop(&(gyre_options){sizeof(gyre_options), .settings = "inject_enospc=5"}, -EINVAL,
                 "only with the setting virtual_time");
  simulate(1, "");
  on_another_thread(ask_for_virtual_time);
}

TEST(an_embedded_loop_follows_its_host) {
  struct named_timer timer = {.name = "timer"};
  struct gate job = {.open = true};
  simulate(1, "");
  int fd = gyre_loop_fd(loop);
  gyre_timer_start(loop, &timer.timer, 100 * MS, note_timer);
  submit_gate(&job, 0);
  int waits = 0;
  while (gyre_run(loop, GYRE_RUN_NOWAIT) == 1)
    if (!is_readable(fd)) {
      assert_true(waits++ < 10);
      await_events(fd, POLLIN);
    }
  assert_notes("timer");
  assert_int_equal(job.callbacks, 1);
}

/* ---- Jobs ---- */

enum { JOBS = 8 };
static gyre_job jobs[JOBS];
static char story[4 * JOBS];
static pthread_t loop_thread;

static void tell(char first, const gyre_job *job) {
  story[strlen(story)] = (char)(first + (job - jobs));
}

static void tell_of_run(gyre_job *job) {
  tell(pthread_equal(pthread_self(), loop_thread) ? '0' : 'a', job);
}

static void tell_of_callback(gyre_loop *unused UNUSED, gyre_job *job, int status) {
  tell(status == 0 ? 'A' : 'S', job);
}

static void submit_jobs(int seed, size_t count, gyre_job_fn body) {
  simulate(seed, "");
  loop_thread = pthread_self();
  memset(story, 0, sizeof story);
  for (size_t i = 0; i < count; i++)
    assert_ok(gyre_job_submit(loop, &jobs[i], 0, body, tell_of_callback));
}

TEST(a_seed_says_when_each_job_runs_and_calls_back) {
  char earlier[sizeof story] = "";
  int overtaken = 0;
  for (int seed = 1; seed <= SEEDS; seed++) {
    submit_jobs(seed, JOBS, tell_of_run);
    run();
    assert_int_equal(strspn(story, "abcdefghABCDEFGH"), 2 * JOBS);
    assert_string_not_equal(story, earlier);
    overtaken += strchr(story, 'b') < strchr(story, 'a');
    memcpy(earlier, story, sizeof story);
    submit_jobs(seed, JOBS, tell_of_run);
    sleep_ms(2); /* real time must not matter */
    run();
    assert_string_equal(story, earlier);
  }
  assert_in_range(overtaken, 1, SEEDS - 1);
}

static void *work_past_the_watchdog(void *unused) {
  for (uint64_t end_ns = clock_ns() + 1400 * MS; clock_ns() < end_ns;)
    continue;
  return unused;
}

/* On a busy machine, a runtime's compiler takes that long. */
TEST(a_long_wait_for_another_thread_leaves_the_jobs_to_the_seed) {
  char expected[sizeof story];
  pthread_t thread;
  submit_jobs(1, JOBS, tell_of_run);
  run();
  uint64_t end_ns = gyre_clock_ns();
  memcpy(expected, story, sizeof story);
  submit_jobs(1, JOBS, tell_of_run);
  assert_ok(pthread_create(&thread, NULL, work_past_the_watchdog, NULL));
  run();
  assert_ok(pthread_join(thread, NULL));
  assert_string_equal(story, expected);
  assert_int_equal(gyre_clock_ns(), end_ns);
}

static void assert_in_order(const char *letters) {
  for (; letters[1]; letters++)
    assert_true(strchr(story, letters[0]) < strchr(story, letters[1]));
}

TEST(a_pool_of_one_thread_keeps_its_order) {
  assert_ok(gyre_pool_configure(1, NULL));
  for (int seed = 1; seed <= SEEDS; seed++) {
    submit_jobs(seed, JOBS, tell_of_run);
    run();
    assert_in_order("abcdefgh");
    assert_in_order("ABCDEFGH");
  }
  assert_ok(gyre_pool_configure(4, NULL));
}

TEST(a_job_that_has_not_run_can_be_cancelled) {
  submit_jobs(1, JOBS, tell_of_run);
  assert_ok(gyre_job_cancel(&jobs[0]));
  assert_ok(gyre_job_cancel(&jobs[JOBS - 1]));
  run();
  assert_int_equal(strlen(story), 2 * JOBS - 2);
  assert_int_equal(strspn(story, "bcdefgBCDEFGSZ"), 2 * JOBS - 2);
}

static sem_t signal_from_job, signal_from_loop;

static void wait_for_loop(gyre_job *job UNUSED) {
  sem_wait(&signal_from_loop);
}

static void post_for_job(gyre_loop *unused UNUSED, gyre_timer *timer UNUSED) {
  sem_post(&signal_from_loop);
}

TEST(a_job_may_wait_for_the_loop) {
  gyre_timer timer = {0};
  sem_init(&signal_from_loop, 0, 0);
  submit_jobs(1, 1, wait_for_loop);
  gyre_timer_start(loop, &timer, 50 * MS, post_for_job);
  run();
  assert_string_equal(story, "A");
}

static void cancel_rest_and_post(gyre_loop *unused UNUSED, gyre_timer *timer UNUSED) {
  for (size_t i = 2; i < JOBS; i++)
    assert_ok(gyre_job_cancel(&jobs[i]));
  sem_post(&signal_from_loop);
  sem_post(&signal_from_loop);
}

TEST(no_job_overtakes_those_that_block_every_worker) {
  gyre_timer timer = {0};
  sem_init(&signal_from_loop, 0, 0);
  assert_ok(gyre_pool_configure(2, NULL));
  submit_jobs(1, 2, wait_for_loop);
  for (size_t i = 2; i < JOBS; i++)
    assert_ok(gyre_job_submit(loop, &jobs[i], 0, tell_of_run, tell_of_callback));
  gyre_timer_start(loop, &timer, 50 * MS, cancel_rest_and_post);
  run();
  assert_int_equal(strspn(story, "ABUVWXYZ"), JOBS);
  assert_ok(gyre_pool_configure(4, NULL));
}

static void post_for_loop(gyre_job *job UNUSED) {
  sem_post(&signal_from_job);
}

TEST(the_loops_thread_may_wait_for_jobs_without_running_the_loop) {
  char expected[sizeof story];
  sem_init(&signal_from_job, 0, 0);
  submit_jobs(1, 4, post_for_loop);
  run();
  memcpy(expected, story, sizeof story);
  for (size_t count = 4; count <= JOBS; count += 4) {
    sem_init(&signal_from_job, 0, 0);
    submit_jobs(1, count, post_for_loop);
    for (size_t i = 0; i < count; i++)
      assert_ok(sem_wait(&signal_from_job));
    run();
    assert_int_equal(strlen(story), count);
    if (count == 4) /* each had a worker, so the seed still has the say */
      assert_string_equal(story, expected);
  }
}

TEST(a_shutdown_of_the_pool_runs_the_jobs_that_were_held) {
  sem_init(&signal_from_job, 0, 0);
  submit_jobs(1, JOBS, post_for_loop);
  gyre_pool_shutdown();
  for (size_t i = 0; i < JOBS; i++)
    assert_ok(sem_trywait(&signal_from_job));
  run();
  assert_int_equal(strlen(story), JOBS);
}

static void go_on_in_child(void) {
  struct gate own = {.open = true};
  submit_gate(&own, 0);
  start_hour();
  while (gyre_active(&hour.timer.source))
    gyre_run(loop, GYRE_RUN_ONCE);
  assert_int_equal(own.callbacks, 1);
  assert_string_equal(story, "");
}

TEST(a_forked_child_simulates_its_own_jobs_and_leaves_its_parents) {
  skip_under_qemu("QEMU cannot start a thread in the child of a process with threads");
  submit_jobs(1, JOBS, tell_of_run);
  run_in_child(go_on_in_child);
  run();
  assert_int_equal(strlen(story), 2 * JOBS);
}
