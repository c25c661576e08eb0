/* The workloads of scripts/hook-cost: hook_cost WORKLOAD TURNS. Each does as little as it can. */
#include <gyre.h>

#include <stdlib.h>
#include <string.h>

static long turns_left;
static int pair[2];
static char byte;
static const struct iovec piece = {&byte, 1};

static void count_down(gyre_loop *loop) {
  if (--turns_left <= 0)
    gyre_stop(loop);
}

static void on_idle(gyre_loop *loop, gyre_hook *hook) {
  (void)hook;
  count_down(loop);
}

static void on_timer(gyre_loop *loop, gyre_timer *timer) {
  gyre_timer_start(loop, timer, 0, on_timer);
  count_down(loop);
}

static void on_job(gyre_loop *loop, gyre_job *job, int status) {
  (void)status;
  gyre_job_post(loop, job, 0, on_job);
  count_down(loop);
}

static void on_async(gyre_loop *loop, gyre_async *async) {
  gyre_async_send(async);
  count_down(loop);
}

static void on_writable(gyre_loop *loop, gyre_watcher *watcher, int events) {
  (void)watcher, (void)events;
  count_down(loop);
}

static void on_sent(gyre_loop *loop, gyre_op *op, ssize_t result) {
  (void)result;
  gyre_try_recv(loop, pair[1], &byte, 1, MSG_DONTWAIT);
  gyre_send(loop, op, pair[0], &piece, 1, on_sent);
  count_down(loop);
}

int main(int argc, char **argv) {
  static gyre_hook hook;
  static gyre_timer timer;
  static gyre_job job;
  static gyre_async async;
  static gyre_watcher watcher;
  static gyre_op op;
  static gyre_loop *loop;
  if (argc != 3 || gyre_loop_create(NULL, &loop) != 0 ||
      socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) != 0)
    return EXIT_FAILURE;
  const char *workload = argv[1];
  turns_left = strtol(argv[2], NULL, 10);
  if (strcmp(workload, "empty") == 0) {
    for (gyre_hold(loop); turns_left > 0; turns_left--)
      gyre_run(loop, GYRE_RUN_NOWAIT);
    return EXIT_SUCCESS;
  }
  if (strcmp(workload, "idle") == 0) {
    gyre_hook_start(loop, &hook, GYRE_PHASE_IDLE, on_idle);
  } else if (strcmp(workload, "timer") == 0) {
    on_timer(loop, &timer);
  } else if (strcmp(workload, "job") == 0) {
    on_job(loop, &job, 0);
  } else if (strcmp(workload, "async") == 0) {
    gyre_async_start(loop, &async, on_async);
    gyre_async_send(&async);
  } else if (strcmp(workload, "watcher") == 0) {
    gyre_watcher_start(loop, &watcher, pair[0], GYRE_OUT, on_writable);
  } else if (strcmp(workload, "send") == 0) {
    on_sent(loop, &op, 0);
  }
  return gyre_run(loop, GYRE_RUN_DEFAULT) == 1 ? EXIT_SUCCESS : EXIT_FAILURE;
}
