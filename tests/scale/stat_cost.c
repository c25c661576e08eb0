/*
 * The measurement of scripts/stat-cost: stat_cost DROP_IN OTHER_DROP_IN.
 *
 * Two processes differ by more than 1% from run to run. So both libraries are loaded into this one,
 * and take turns of about a millisecond. The callbacks do nothing, so the ratios are upper bounds.
 */
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <uv.h>

/* The sign test's 95% interval reaches this many ranks from the median. */
enum { ROUNDS = 2001, INTERVAL_RANKS = 44, TIMERS = 1000, JOBS = 32 };

// clang-format off
#define FUNCTIONS(X)                                                                               \
  X(uv_loop_init) X(uv_run) X(uv_stop) X(uv_idle_init) X(uv_idle_start) X(uv_idle_stop)            \
  X(uv_pipe_init) X(uv_pipe_open) X(uv_read_start) X(uv_try_write)           \
  X(uv_fs_read) X(uv_fs_req_cleanup) X(uv_timer_init) X(uv_timer_start) X(uv_queue_work)
// clang-format on

static struct subject {
#define DECLARE(name) __typeof__(name) *name;
  FUNCTIONS(DECLARE)
  uv_loop_t loop;
  uv_idle_t idle;
  uv_pipe_t ends[2];
  uv_fs_t request;
  uv_timer_t timers[TIMERS];
  uv_work_t jobs[JOBS];
} subjects[2], *on;

static long left;
static int file;
static char bytes[4096];
static const uv_buf_t message = {bytes, 64}, page = {bytes, sizeof bytes};

static void need(long result) {
  if (result < 0)
    errx(EXIT_FAILURE, "a call failed with %ld", result);
}

/* ---- Workloads. Each starts `left` operations. ---- */

static void give_page(uv_handle_t *handle, size_t size, uv_buf_t *buffer) {
  (void)handle, (void)size;
  *buffer = page;
}

static void on_message(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer) {
  (void)buffer;
  need(size);
  if (size > 0 && --left > 0)
    need(on->uv_try_write(stream, &message, 1));
  else if (size > 0)
    on->uv_stop(&on->loop);
}

static void start_messages(void) {
  int fds[2];
  if (!on->ends[0].loop) {
    need(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds));
    for (int i = 0; i < 2; i++) {
      need(on->uv_pipe_init(&on->loop, &on->ends[i], 0));
      need(on->uv_pipe_open(&on->ends[i], fds[i]));
      need(on->uv_read_start((uv_stream_t *)&on->ends[i], give_page, on_message));
    }
  }
  need(on->uv_try_write((uv_stream_t *)&on->ends[0], &message, 1));
}

static void on_page(uv_fs_t *request) {
  need(request->result);
  on->uv_fs_req_cleanup(request);
  if (--left > 0)
    need(on->uv_fs_read(&on->loop, request, file, &page, 1, 0, on_page));
}

static void start_reads(void) {
  need(on->uv_fs_read(&on->loop, &on->request, file, &page, 1, 0, on_page));
}

static void do_nothing(uv_work_t *job) {
  (void)job;
}

static void on_job(uv_work_t *job, int status) {
  need(status);
  if (--left >= JOBS)
    need(on->uv_queue_work(&on->loop, job, do_nothing, on_job));
}

static void start_jobs(void) {
  for (int i = 0; i < JOBS; i++)
    need(on->uv_queue_work(&on->loop, &on->jobs[i], do_nothing, on_job));
}

static void on_timer(uv_timer_t *timer) {
  (void)timer;
  left--;
}

static void start_timers(void) {
  for (int i = 0; i < TIMERS; i++)
    on->uv_timer_start(&on->timers[i], on_timer, 0, 0);
}

static void on_idle(uv_idle_t *idle) {
  if (--left == 0)
    on->uv_idle_stop(idle);
}

static void start_turns(void) {
  on->uv_idle_start(&on->idle, on_idle);
}

/* The messages come last, as their sockets stay open. */
static const struct workload {
  const char *name;
  void (*start)(void);
  long operations;
} workloads[] = {
    {"An empty turn", start_turns, 10000},
    {"A timer, started and fired, in a burst", start_timers, TIMERS},
    {"An empty job, at depth 32", start_jobs, 500},
    {"A cached 4 KiB read", start_reads, 200},
    {"A 64-byte message on a local socket", start_messages, 200},
};

/* ---- Measuring ---- */

static void load(struct subject *subject, const char *path) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library)
    errx(EXIT_FAILURE, "%s", dlerror());
#define FIND(name) subject->name = (__typeof__(name) *)dlsym(library, #name);
  FUNCTIONS(FIND)
  need(subject->uv_loop_init(&subject->loop));
  need(subject->uv_idle_init(&subject->loop, &subject->idle));
  for (int i = 0; i < TIMERS; i++)
    need(subject->uv_timer_init(&subject->loop, &subject->timers[i]));
}

static double cpu_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
  return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static double cost_ns(const struct workload *workload, struct subject *subject) {
  on = subject;
  left = workload->operations;
  double began_ns = cpu_ns();
  workload->start();
  on->uv_run(&on->loop, UV_RUN_DEFAULT);
  if (left != 0)
    errx(EXIT_FAILURE, "%s: %ld operations are left", workload->name, left);
  return (cpu_ns() - began_ns) / (double)workload->operations;
}

static int compare_numbers(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void compare(const struct workload *workload) {
  static double costs[ROUNDS], ratios[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    double pair[2];
    int first = round % 2;
    pair[first] = cost_ns(workload, &subjects[first]);
    pair[!first] = cost_ns(workload, &subjects[!first]);
    costs[round] = pair[0];
    ratios[round] = pair[1] / pair[0];
  }
  qsort(costs, ROUNDS, sizeof *costs, compare_numbers);
  qsort(ratios, ROUNDS, sizeof *ratios, compare_numbers);
  const double *median = &ratios[ROUNDS / 2];
  printf("| %s | %.0f ns | %.3fx (%.3f-%.3f) |\n", workload->name, costs[ROUNDS / 2], *median,
         median[-INTERVAL_RANKS], median[INTERVAL_RANKS]);
}

int main(int argc, char **argv) {
  if (argc != 3)
    errx(EXIT_FAILURE, "usage: stat_cost DROP_IN OTHER_DROP_IN");
  load(&subjects[0], argv[1]);
  load(&subjects[1], argv[2]);
  need(file = open(argv[1], O_RDONLY));
  puts("| Operation | CPU time without counting | With it |\n|---|---|---|");
  for (size_t i = 0; i < sizeof workloads / sizeof *workloads; i++)
    compare(&workloads[i]);
  return EXIT_SUCCESS;
}
