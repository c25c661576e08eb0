/* gyre probe: finds out what works by making a loop of each kind. */
#include "cli.h"

#include "backend/sandbox.h"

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

int command_probe(int argc, char **argv) {
  if (argc > 1) {
    bool asked = list_matches("--help,-h", argv[1]);
    fputs("Usage: gyre probe\nShows the kernel, the ring features found, which fast paths are off "
          "and why, and the backend that auto picks.\n",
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
  return try_loop("auto picks", "auto", NULL) ? EXIT_SUCCESS : EXIT_FAILURE;
}
