/* File calls that a worker makes on the loop's CPU, and what must not show of that. */
#include "filter.h"
#include "tools.h"

#include <dirent.h>
#include <pthread.h>
#include <sched.h>

enum { WORKERS = 4 };

static cpu_set_t allowed, seen;
static pthread_t worker;
static gyre_job job;

static cpu_set_t own_cpus(void) {
  cpu_set_t cpus;
  assert_ok(sched_getaffinity(0, sizeof cpus, &cpus));
  return cpus;
}

static void look_around(gyre_job *unused UNUSED) {
  seen = own_cpus();
  worker = pthread_self();
}

static void expect_success(gyre_loop *unused UNUSED, gyre_job *done UNUSED, int status) {
  assert_ok(status);
}

static void submit_file_call(gyre_job_fn call) {
  static ssize_t result;
  assert_ok(gyre_job_submit_file(loop, &job, 0, &(gyre_request){.fd = -1}, &result, call,
                                 expect_success));
}

static bool is_handed_off(void) {
  submit_file_call(look_around);
  run();
  return CPU_COUNT(&seen) == 1;
}

/* On a busy machine most calls are not. */
static void call_until_handed_off(void) {
  while (!is_handed_off())
    sleep_ms(1);
}

static void begin(const char *settings) {
  allowed = own_cpus();
  if (CPU_COUNT(&allowed) < 2)
    skip_because("it needs two CPUs");
  gyre_pool_shutdown();
  use_loop_with((gyre_options){.settings = settings});
}

static pthread_barrier_t all_at_work;
static atomic_int restricted;

static void compare_cpus(gyre_job *unused UNUSED) {
  cpu_set_t cpus = own_cpus();
  restricted += !CPU_EQUAL(&cpus, &allowed);
  pthread_barrier_wait(&all_at_work);
}

static void assert_every_worker_has_the_allowed_cpus(void) {
  gyre_job jobs[WORKERS] = {0};
  restricted = 0;
  assert_ok(pthread_barrier_init(&all_at_work, NULL, WORKERS));
  for (int i = 0; i < WORKERS; i++)
    assert_ok(gyre_job_submit(loop, &jobs[i], 0, compare_cpus, expect_success));
  run();
  assert_ok(pthread_barrier_destroy(&all_at_work));
  assert_int_equal(restricted, 0);
}

TEST(no_other_job_finds_its_worker_bound) {
  begin("hand_off=1");
  for (int i = 0; i < 3; i++) {
    call_until_handed_off();
    assert_false(pthread_equal(worker, pthread_self()));
    assert_every_worker_has_the_allowed_cpus();
  }
  const cpu_set_t own = own_cpus();
  assert_true(CPU_EQUAL(&own, &allowed));
}

TEST(the_setting_turns_it_off) {
  begin("hand_off=0");
  for (int i = 0; i < 200; i++)
    assert_false(is_handed_off());
}

/* As `taskset -a -p` does. */
static void move_process(const cpu_set_t *cpus) {
  DIR *threads = opendir("/proc/self/task");
  assert_non_null(threads);
  for (const struct dirent *entry; (entry = readdir(threads));)
    if (entry->d_name[0] != '.')
      sched_setaffinity((pid_t)strtol(entry->d_name, NULL, 10), sizeof *cpus, cpus);
  closedir(threads);
}

TEST(a_process_that_is_moved_to_the_same_cpu_stays_there) {
  begin("hand_off=1");
  call_until_handed_off();
  const cpu_set_t before = allowed;
  allowed = seen;
  move_process(&allowed);
  assert_every_worker_has_the_allowed_cpus();
  move_process(&before);
}

static atomic_bool has_started;

static void note_start(gyre_job *unused) {
  look_around(unused);
  has_started = true;
}

TEST(a_call_starts_while_the_loop_keeps_its_cpu_busy) {
  begin("hand_off=1");
  do {
    has_started = false;
    sleep_ms(1);
    submit_file_call(note_start);
    while (!has_started)
      continue;
    run();
  } while (CPU_COUNT(&seen) > 1);
}

static atomic_bool timer_has_fired;

static void use_cpu_until_the_timer(gyre_job *unused) {
  look_around(unused);
  while (!timer_has_fired)
    continue;
}

static void end_the_call(gyre_loop *unused UNUSED, gyre_timer *timer UNUSED) {
  timer_has_fired = true;
}

TEST(timers_fire_while_a_call_keeps_the_cpu_busy) {
  gyre_timer timer = {0};
  begin("hand_off=1");
  do {
    timer_has_fired = false;
    submit_file_call(use_cpu_until_the_timer);
    gyre_timer_start(loop, &timer, MS, end_the_call);
    run();
  } while (CPU_COUNT(&seen) > 1);
}

static void work_in_child(void) {
  call_until_handed_off();
  assert_every_worker_has_the_allowed_cpus();
}

TEST(a_forked_child_binds_its_own_workers) {
  begin("hand_off=1");
  call_until_handed_off();
  run_in_child(work_in_child);
}

static void forbid_binding_after_a_hand_off(void) {
  call_until_handed_off();
  forbid(SYS_sched_setaffinity, SECCOMP_RET_KILL_PROCESS);
  for (int i = 0; i < 200; i++)
    is_handed_off();
  assert_every_worker_has_the_allowed_cpus();
}

TEST(a_filter_may_come_while_a_worker_is_bound) {
  begin("hand_off=1");
  run_in_child(forbid_binding_after_a_hand_off);
}

static void assert_hand_offs_end(void) {
  sleep_ms(2);
  for (int i = 0; i < 200; i++) {
    submit_file_call(look_around);
    run();
    assert_true(CPU_EQUAL(&seen, &allowed));
  }
}

static void pin_the_loop(void) {
  call_until_handed_off();
  assert_ok(sched_setaffinity(0, sizeof seen, &seen));
  assert_hand_offs_end();
}

static void lower_the_loops_priority(void) {
  call_until_handed_off();
  assert_ok(setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + 1));
  assert_hand_offs_end();
}

static void change_the_loops_policy(void) {
  call_until_handed_off();
  assert_ok(pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){0}));
  assert_hand_offs_end();
}

TEST(a_loop_that_cannot_share_its_cpu_fairly_makes_none) {
  begin("hand_off=1");
  run_in_child(pin_the_loop);
  run_in_child(lower_the_loops_priority);
  run_in_child(change_the_loops_policy);
}
