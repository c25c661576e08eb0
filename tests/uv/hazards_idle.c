/* What an idle loop looks like from outside. */
#include "ends.h"

#include <stdlib.h>

enum { SLEEPERS = 16, SAMPLES = 50 };

static uv_barrier_t all_ready;
static int fds[2];

static void stop_polling(uv_poll_t *poller, int status, int events) {
  (void)status, (void)events;
  uv_close((uv_handle_t *)poller, NULL);
}

static void sleep_in_a_loop(void *unused) {
  (void)unused;
  uv_loop_t own;
  uv_poll_t poller;
  assert_ok(uv_loop_init(&own));
  assert_ok(uv_poll_init(&own, &poller, fds[0]));
  assert_ok(uv_poll_start(&poller, UV_READABLE, stop_polling));
  uv_run(&own, UV_RUN_NOWAIT);
  uv_barrier_wait(&all_ready);
  assert_ok(uv_run(&own, UV_RUN_DEFAULT));
  assert_ok(uv_loop_close(&own));
}

static long threads_in_iowait(void) {
  static const char label[] = "procs_blocked ";
  FILE *file = fopen("/proc/stat", "re");
  assert_non_null(file);
  char line[256];
  long count = -1;
  while (fgets(line, sizeof line, file))
    if (strncmp(line, label, strlen(label)) == 0)
      count = strtol(line + strlen(label), NULL, 10);
  fclose(file);
  return count;
}

/* The setting stands in for an older kernel. */
static bool rings_can_wait_without_iowait(void) {
  const char *settings = getenv("GYRE_OPTIONS");
  uv_utsname_t system;
  assert_ok(uv_os_uname(&system));
  return strverscmp(system.release, "6.15") >= 0 && !(settings && strstr(settings, "no_iowait=0"));
}

/* The count is the whole machine's, so one low sample is the proof. */
TEST(hazard_26_an_idle_loop_adds_no_iowait) {
  if (!rings_can_wait_without_iowait())
    skip_because("the kernel counts a wait in a ring as iowait");
  uv_thread_t threads[SLEEPERS];
  make_socket_pair(fds);
  assert_ok(uv_barrier_init(&all_ready, SLEEPERS + 1));
  for (int i = 0; i < SLEEPERS; i++)
    assert_ok(uv_thread_create(&threads[i], sleep_in_a_loop, NULL));
  uv_barrier_wait(&all_ready);
  sleep_ms(100);
  long count = threads_in_iowait();
  for (int i = 0; i < SAMPLES && count >= SLEEPERS / 2; i++) {
    sleep_ms(20);
    count = threads_in_iowait();
  }
  send_byte(fds[1]);
  for (int i = 0; i < SLEEPERS; i++)
    assert_ok(uv_thread_join(&threads[i]));
  uv_barrier_destroy(&all_ready);
  close(fds[0]);
  close(fds[1]);
  assert_in_range(count, 0, SLEEPERS / 2 - 1);
}
