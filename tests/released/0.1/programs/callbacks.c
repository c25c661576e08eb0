/* Timers, hooks, jobs, wake-ups, watchers and counters. */
#include "fixture.h"

#include <gyre/watch.h>

enum { MS = 1000000 };

static char notes[16];

static void note(char letter) {
  size_t length = strlen(notes);
  assert_true(length + 1 < sizeof notes);
  notes[length] = letter;
}

static void assert_notes(const char *expected) {
  assert_string_equal(notes, expected);
  memset(notes, 0, sizeof notes);
}

static void on_early(gyre_loop *from, gyre_timer *timer) {
  assert_true(gyre_now_ns(from) >= timer->deadline_ns);
  note('e');
}

static void on_late(gyre_loop *from, gyre_timer *timer) {
  assert_true(gyre_now_ns(from) >= timer->deadline_ns);
  note('l');
}

static void timers_fire_in_order(void **state) {
  (void)state;
  gyre_timer *late = NEW(gyre_timer), *stopped = NEW(gyre_timer), *unreferenced = NEW(gyre_timer);
  gyre_timer_start(loop, late, 2 * MS, on_late);
  gyre_timer_start_at(loop, NEW(gyre_timer), gyre_now_ns(loop) + MS, on_early);
  assert_int_equal(late->deadline_ns, gyre_now_ns(loop) + 2 * MS);
  gyre_timer_start(loop, stopped, 0, on_late);
  gyre_timer_stop(loop, stopped);
  gyre_timer_start(loop, unreferenced, 3600000ULL * MS, on_late);
  gyre_unref(loop, &unreferenced->source);
  run_loop();
  assert_notes("el");
  assert_false(gyre_active(&late->source));
  assert_true(gyre_active(&unreferenced->source));
}

static gyre_hook *hooks[GYRE_PHASE_CLOSE + 1];

static void on_hook(gyre_loop *from, gyre_hook *hook) {
  for (int phase = 0; phase <= GYRE_PHASE_CLOSE; phase++)
    if (hooks[phase] == hook)
      note('0' + phase);
  gyre_hook_stop(from, hook);
}

static void hooks_run_in_their_phases(void **state) {
  (void)state;
  for (int phase = 0; phase <= GYRE_PHASE_CLOSE; phase++)
    hooks[phase] = NEW(gyre_hook);
  gyre_defer_close(loop, hooks[GYRE_PHASE_CLOSE], on_hook);
  assert_ok(gyre_hook_start(loop, hooks[GYRE_PHASE_CHECK], GYRE_PHASE_CHECK, on_hook));
  assert_ok(gyre_hook_start(loop, hooks[GYRE_PHASE_PREPARE], GYRE_PHASE_PREPARE, on_hook));
  assert_ok(gyre_hook_start(loop, hooks[GYRE_PHASE_IDLE], GYRE_PHASE_IDLE, on_hook));
  gyre_defer(loop, hooks[GYRE_PHASE_PENDING], on_hook);
  run_loop();
  assert_notes("12356");
}

static gyre_async *wake_up;
static pid_t job_thread;

static void run_job(gyre_job *job) {
  (void)job;
  job_thread = gettid();
  gyre_async_send(wake_up);
}

static void on_job(gyre_loop *from, gyre_job *job, int status) {
  (void)from, (void)job;
  assert_ok(status);
  note('x');
}

static void on_wake_up(gyre_loop *from, gyre_async *async) {
  gyre_async_stop(from, async);
  note('x');
}

static void a_job_wakes_the_loop(void **state) {
  (void)state;
  static const unsigned flags[] = {0, GYRE_JOB_SLOW, GYRE_JOB_FILE | GYRE_JOB_BRIEF};
  for (size_t i = 0; i < sizeof flags / sizeof *flags; i++) {
    job_thread = gettid();
    wake_up = NEW(gyre_async);
    gyre_async_start(loop, wake_up, on_wake_up);
    assert_ok(gyre_job_submit(loop, NEW(gyre_job), flags[i], run_job, on_job));
    run_loop();
    assert_notes("xx");
    assert_int_not_equal(job_thread, gettid());
  }
  gyre_job_post(loop, NEW(gyre_job), 0, on_job);
  run_loop();
  assert_notes("x");
  assert_int_equal(read_counters()->file_ops, 1);
}

static void on_readable(gyre_loop *from, gyre_watcher *watcher, int events) {
  char letter;
  assert_int_equal(events, GYRE_IN);
  assert_int_equal(read(watcher->fd, &letter, 1), 1);
  note(letter);
  if (letter == 'c')
    gyre_watcher_stop(from, watcher);
}

static void a_watcher_is_level_triggered(void **state) {
  (void)state;
  int fds[2];
  assert_ok(pipe(fds));
  gyre_watcher *watcher = NEW(gyre_watcher);
  assert_ok(gyre_watcher_start(loop, watcher, fds[0], GYRE_IN, on_readable));
  assert_ptr_equal(gyre_watcher_of(loop, fds[0]), watcher);
  assert_int_equal(gyre_watcher_start(loop, NEW(gyre_watcher), fds[0], GYRE_IN, on_readable),
                   -EEXIST);
  assert_int_equal(write(fds[1], "abc", 3), 3);
  run_loop();
  assert_notes("abc");
  close(fds[0]);
  close(fds[1]);
}

static void a_watch_set_reports_an_edge_once(void **state) {
  (void)state;
  int fds[2];
  assert_ok(pipe(fds));
  gyre_watch_set *set = gyre_watch_create(loop, NULL, NULL);
  assert_non_null(set);
  struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.u64 = 7};
  assert_ok(gyre_watch_ctl(set, EPOLL_CTL_ADD, fds[0], &event));
  assert_int_equal(write(fds[1], "a", 1), 1);
  event = (struct epoll_event){0};
  assert_int_equal(gyre_watch_wait(set, &event, 1, -1), 1);
  assert_int_equal(event.events, EPOLLIN);
  assert_int_equal(event.data.u64, 7);
  assert_int_equal(gyre_watch_wait(set, &event, 1, 0), 0);
  assert_ok(gyre_watch_close(set, fds[0]));
  assert_ok(gyre_watch_destroy(set));
  close(fds[1]);
}

static void describe(const gyre_source *source, gyre_description *description) {
  (void)source;
  *description = (gyre_description){.name = "described", .fd = -1};
}

static void counters_and_descriptions_keep_their_meaning(void **state) {
  (void)state;
  assert_ok(gyre_measure_time(loop));
  gyre_loop_set_describer(loop, describe);
  gyre_timer_start(loop, NEW(gyre_timer), MS, on_early);
  gyre_timer_start(loop, NEW(gyre_timer), 2 * MS, on_late);
  run_loop();
  assert_notes("el");
  const gyre_counters *counters = read_counters();
  assert_int_equal(counters->timers_fired, 2);
  assert_int_equal(counters->callbacks, 2);
  assert_int_equal(counters->file_ops, 0);
  assert_true(counters->phase_ns[GYRE_PHASE_TIMERS] > 0);
  assert_non_null(strstr(gyre_slowest_callback(loop), "described"));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      LOOP_TEST(timers_fire_in_order),
      LOOP_TEST(hooks_run_in_their_phases),
      LOOP_TEST(a_job_wakes_the_loop),
      LOOP_TEST(a_watcher_is_level_triggered),
      LOOP_TEST(a_watch_set_reports_an_edge_once),
      LOOP_TEST(counters_and_descriptions_keep_their_meaning),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
