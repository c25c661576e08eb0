/* gyre probe: finds out what works by making a loop of each kind. */
#include "cli.h"

#include "backend/sandbox.h"
#include "state.h"

#include <gyre.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

static bool try_loop(const char *label, const char *backend, const char *settings) {
  const gyre_options options = {.size = sizeof options, .backend = backend, .settings = settings};
  gyre_loop *loop;
  printf("%-22s", label);
  if (gyre_loop_create(&options, &loop) != 0) {
    printf("no: %s\n", gyre_last_error());
    return false;
  }
  const char *reason = gyre_loop_backend_reason(loop);
  const char *found = strstr(reason, ": ");
  if (strcmp(backend, "auto") == 0)
    printf("%s\n%-22s%s\n", gyre_loop_backend(loop), "why", reason);
  else
    printf("yes%s\n", found ? found : "");
  return gyre_loop_destroy(loop) == 0;
}

static void show_fast_paths(void) {
  static const struct {
    const char *label;
    enum feature needs[2];
    const char *setting;
  } paths[] = {
      {"cached paths", {FEATURE_CACHED_PATHS}, "cached_files"},
      {"  of others, overlays", {FEATURE_CACHED_PATHS, FEATURE_SLEEP_COUNTS}, "cached_files"},
      {"cached reads", {FEATURE_CACHED_READS}, "cached_files"},
      {"  of part of a file", {FEATURE_CACHED_READS, FEATURE_CACHESTAT}, "cached_files"},
      {"  on overlays", {FEATURE_CACHED_READS, FEATURE_MINCORE}, "cached_files"},
      {"files on the ring", {FEATURE_RING, FEATURE_FILE_FACTS}, "ring_files"},
      {"  without a worker", {FEATURE_RING, FEATURE_BLOCK_MAPS}, "ring_files"},
      {"hand-offs to workers", {FEATURE_AFFINITY}, "hand_off"},
      {"timers wake a host", {FEATURE_TIMERFD}},
      {"spawns without fork", {FEATURE_FORKLESS_SPAWN}, "forkless_spawn"},
      {"gyre stat", {FEATURE_LIVE_STATS}, "live_stats"},
  };
  gyre_loop *loop;
  if (gyre_loop_create(&(gyre_options){sizeof(gyre_options), "epoll"}, &loop) != 0)
    return;
  for (size_t i = 0; i < COUNT_OF(paths); i++) {
    const char *obstacle = sandbox_obstacle(paths[i].needs[0]);
    if (!obstacle && paths[i].needs[1])
      obstacle = sandbox_obstacle(paths[i].needs[1]);
    printf("%-22s", paths[i].label);
    if (obstacle)
      printf("no: %s\n", obstacle);
    else if (paths[i].setting && !gyre_loop_setting(loop, paths[i].setting, 1))
      printf("no: the setting %s is off\n", paths[i].setting);
    else
      puts("yes");
  }
  gyre_loop_destroy(loop);
}

/* NULL if the ring takes a request of this kind. `loop` is NULL where there is no ring. */
static const char *why_emulated(gyre_loop *loop, int kind, bool is_file) {
  static char buffer[1];
  const gyre_request request = {kind, .file_facts = GYRE_FILE_REGULAR | GYRE_FILE_DIRECT};
  if (!loop)
    return "there is no ring";
  if (!gyre_loop_setting(loop, is_file ? "ring_files" : "ring_sockets", 1))
    return is_file ? "the setting ring_files is off" : "the setting ring_sockets is off";
  if (is_file && sandbox_obstacle(FEATURE_FILE_FACTS))
    return sandbox_obstacle(FEATURE_FILE_FACTS);
  if (!ring_supports(loop->backend.main, &request))
    return "this kernel lacks the request";
  if (kind == GYRE_REQUEST_RECV_MULTISHOT &&
      ring_backend.provide_buffer(loop->backend.main, 0, buffer, sizeof buffer) != 0)
    return "this ring takes no provided buffers";
  return NULL;
}

static void show_operations(void) {
  static const struct {
    const char *label;
    int kind;
    bool is_file;
  } operations[] = {
      {"recv, send, connect", GYRE_REQUEST_RECV},
      {"multishot recv", GYRE_REQUEST_RECV_MULTISHOT},
      {"zero-copy send", GYRE_REQUEST_SEND_ZERO_COPY},
      {"O_DIRECT transfers", GYRE_REQUEST_READV, true},
      {"registered buffers", GYRE_REQUEST_READ, true},
      {"fallocate", GYRE_REQUEST_FALLOCATE, true},
      {"ftruncate", GYRE_REQUEST_FTRUNCATE, true},
  };
  gyre_loop *loop = NULL;
  gyre_loop_create(&(gyre_options){sizeof(gyre_options), "io_uring"}, &loop);
  puts("native operations");
  for (size_t i = 0; i < COUNT_OF(operations); i++) {
    const char *cause = why_emulated(loop, operations[i].kind, operations[i].is_file);
    printf("  %-20s%s%s\n", operations[i].label, cause ? "emulated: " : "ring", cause ? cause : "");
  }
  gyre_loop_destroy(loop);
  printf("  %-20s%s\n", "always by the loop",
         "deadlines, chains, multishot accept, splice, UDP batches, signals, channels");
  printf("  %-20s%s\n", "always by the pool",
         "buffered writes, fsync, rename, unlink, mkdir, sendfile, look-ups");
}

int command_probe(int argc, char **argv) {
  if (argc > 1) {
    bool asked = list_matches("--help,-h", argv[1]);
    fputs("Usage: gyre probe\nShows the kernel, the ring features found, which fast paths are off "
          "and why,\nwhich native operations the ring does, and the backend that auto picks.\n",
          asked ? stdout : stderr);
    return asked ? EXIT_SUCCESS : EXIT_USAGE;
  }
  struct utsname system;
  uname(&system);
  printf("%-22s%s %s %s\n", "kernel", system.sysname, system.release, system.machine);
  try_loop("epoll", "epoll", NULL);
  try_loop("io_uring", "io_uring", NULL);
  try_loop("  task_run=coop", "io_uring", "task_run=coop,sqpoll=0");
  try_loop("  task_run=interrupt", "io_uring", "task_run=interrupt,sqpoll=0");
  try_loop("  sqpoll=1", "io_uring", "sqpoll=1");
  show_fast_paths();
  show_operations();
  return try_loop("auto picks", "auto", NULL) ? EXIT_SUCCESS : EXIT_FAILURE;
}
