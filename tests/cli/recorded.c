/*
 * A libuv program for tests/cli/recorder. Usage: recorded TURNS [TURN:ACTION]...
 *
 * An idle handle counts the turns from 1, and acts in those named. Work that is slow moves the
 * clock on, so the test takes no time and a busy machine makes no other turn slow.
 */
#include "../support/quiet_fork.h"

#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uv.h>

enum { SLOW_S = 100, FLOOD = 20000, THREADS = 3 };

static char **arguments;
static long last_turn;
static atomic_long skipped_s;
static uv_idle_t idle;
static uv_timer_t timers[FLOOD];
static uv_work_t works[FLOOD];
static uv_sem_t started, released;
static bool is_done;
static jmp_buf outside;

int skipping_clock(clockid_t clock, struct timespec *now) __asm__("clock_gettime");
int skipping_clock(clockid_t clock, struct timespec *now) {
  int result = (int)syscall(SYS_clock_gettime, clock, now);
  if (clock == CLOCK_MONOTONIC)
    now->tv_sec += skipped_s;
  return result;
}

/* Exported, so that a trace can name them. */
void on_turn(uv_idle_t *handle);
void on_quick(uv_timer_t *handle);
void on_slow(uv_timer_t *handle);

void on_quick(uv_timer_t *handle) {
  (void)handle;
}

void on_slow(uv_timer_t *handle) {
  (void)handle;
  skipped_s += SLOW_S;
}

static void start_timer(uv_timer_t *timer, uv_timer_cb callback, uint64_t timeout_ms) {
  if (!timer->loop)
    uv_timer_init(idle.loop, timer);
  uv_timer_start(timer, callback, timeout_ms, 0);
}

static void slow(void) {
  on_slow(NULL);
}

static void flood(void) {
  for (int i = 0; i < FLOOD; i++)
    start_timer(&timers[i], i == 10 ? on_slow : on_quick, 0);
}

static void quick_flood(void) {
  for (int i = 0; i < FLOOD; i++)
    start_timer(&timers[i], on_quick, 0);
}

static void work_at_once(uv_work_t *request) {
  (void)request;
}

static void work_until_released(uv_work_t *request) {
  (void)request;
  uv_sem_post(&started);
  uv_sem_wait(&released);
}

static void work_and_tell(uv_work_t *request) {
  (void)request;
  uv_sem_post(&started);
}

/* With one worker, the job has been recorded once the next has started. */
static void await_worker(void) {
  static size_t used = 1;
  uv_queue_work(idle.loop, &works[used++], work_and_tell, NULL);
  uv_sem_wait(&started);
}

static void hold_worker(void) {
  uv_queue_work(idle.loop, &works[0], work_until_released, NULL);
  uv_sem_wait(&started);
}

static void release_worker(void) {
  uv_sem_post(&released);
}

static void queue_many(void) {
  for (int i = 100; i < FLOOD; i++)
    uv_queue_work(idle.loop, &works[i], work_at_once, NULL);
  await_worker();
}

static void make_directory(void) {
  static uv_fs_t request;
  char path[] = "missing/\"q\"";
  uv_fs_mkdir(idle.loop, &request, path, 0700, uv_fs_req_cleanup);
  await_worker();
}

static void write_for_ever(void) {
  static uv_pipe_t writer;
  static uv_write_t request;
  int fds[2];
  uv_pipe(fds, 0, 0);
  uv_pipe_init(idle.loop, &writer, 0);
  uv_pipe_open(&writer, fds[1]);
  uv_write(&request, (uv_stream_t *)&writer, &(uv_buf_t){(char *)works, sizeof works}, 1, NULL);
}

static void wake(uv_timer_t *handle) {
  (void)handle;
  uv_idle_start(&idle, on_turn);
}

static void sleep_a_second(void) {
  uv_idle_stop(&idle);
  start_timer(&timers[0], wake, 1000);
}

static void die(void) {
  raise(SIGKILL);
}

static void leave(void) {
  exit(3);
}

static void exit_soon(void *unused) {
  (void)unused;
  uv_sleep(300);
  slow();
  leave();
}

static void die_soon(void *unused) {
  (void)unused;
  uv_sleep(1000);
  die();
}

static void sleep_until(uv_thread_cb end) {
  uv_thread_t thread;
  uv_idle_stop(&idle);
  start_timer(&timers[0], wake, 3600000);
  uv_thread_create(&thread, end, NULL);
}

static void exit_asleep(void) {
  sleep_until(exit_soon);
}

static void die_asleep(void) {
  sleep_until(die_soon);
}

static void hang(void) {
  uv_thread_t thread;
  uv_thread_create(&thread, exit_soon, NULL);
  uv_thread_join(&thread);
}

static void jump(void) {
  longjmp(outside, 1);
}

static void nest(void) {
  uv_idle_stop(&idle);
  start_timer(&timers[0], on_slow, 0);
  uv_run(idle.loop, UV_RUN_NOWAIT);
  uv_idle_start(&idle, on_turn);
}

static void run_own_loop(void *unused) {
  (void)unused;
  uv_loop_t loop;
  uv_timer_t timer;
  uv_loop_init(&loop);
  uv_timer_init(&loop, &timer);
  uv_timer_start(&timer, on_slow, 0, 0);
  uv_run(&loop, UV_RUN_DEFAULT);
  uv_close((uv_handle_t *)&timer, NULL);
  uv_run(&loop, UV_RUN_DEFAULT);
  uv_loop_close(&loop);
}

static void threads(void) {
  uv_thread_t all[THREADS];
  for (int i = 0; i < THREADS; i++)
    uv_thread_create(&all[i], run_own_loop, NULL);
  for (int i = 0; i < THREADS; i++)
    uv_thread_join(&all[i]);
}

/* The child goes on with the turns, and the parent does no more. */
static void fork_and_wait(void) {
  await_other_threads_asleep();
  if (fork() == 0) {
    uv_loop_fork(idle.loop);
    return;
  }
  wait(NULL);
  is_done = true;
}

/* Fails if anything has been written to t.json since the last time. */
static void check_file(void) {
  static struct timespec changed;
  struct stat about;
  if (stat("t.json", &about) != 0 ||
      (changed.tv_sec && memcmp(&changed, &about.st_mtim, sizeof changed) != 0))
    _exit(9);
  changed = about.st_mtim;
  uv_sleep(20);
}

static const struct {
  const char *name;
  void (*run)(void);
} actions[] = {
    {"slow", slow},
    {"flood", flood},
    {"quick-flood", quick_flood},
    {"hold", hold_worker},
    {"release", release_worker},
    {"many", queue_many},
    {"mkdir", make_directory},
    {"write", write_for_ever},
    {"sleep", sleep_a_second},
    {"exit", leave},
    {"die", die},
    {"exit-asleep", exit_asleep},
    {"die-asleep", die_asleep},
    {"hang", hang},
    {"jump", jump},
    {"nest", nest},
    {"threads", threads},
    {"fork", fork_and_wait},
    {"check", check_file},
};

static void act(const char *name) {
  for (size_t i = 0; i < sizeof actions / sizeof *actions; i++)
    if (strcmp(actions[i].name, name) == 0) {
      actions[i].run();
      return;
    }
  abort();
}

/* A TURN of 0 means each turn. */
void on_turn(uv_idle_t *handle) {
  static long turn;
  turn++;
  for (char **argument = arguments, *colon; *argument; argument++) {
    long when = strtol(*argument, &colon, 10);
    if (when == turn || when == 0)
      act(colon + 1);
  }
  if (turn == last_turn || is_done)
    uv_idle_stop(handle);
}

int main(int argc, char **argv) {
  (void)argc;
  alarm(60);
  last_turn = strtol(argv[1], NULL, 10);
  arguments = argv + 2;
  uv_sem_init(&started, 0);
  uv_sem_init(&released, 0);
  uv_idle_init(uv_default_loop(), &idle);
  uv_idle_start(&idle, on_turn);
  if (setjmp(outside))
    slow();
  return uv_run(idle.loop, UV_RUN_DEFAULT);
}
