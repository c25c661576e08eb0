/* One program for libuv and for Gyre's drop-in. LD_PRELOAD chooses, and this checks the choice. */
#include "workloads.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

uv_loop_t *loop;

void run_loop(void) {
  uv_run(loop, UV_RUN_DEFAULT);
}

/* The loader only warns when it cannot preload a library, and then uses the installed one. */
static void check_library(void) {
  const char *preload = getenv("LD_PRELOAD");
  Dl_info found;
  if (!dladdr(dlsym(RTLD_DEFAULT, "uv_run"), &found))
    fail("cannot tell which libuv is loaded");
  /* A library that was preloaded by a bare name of its own was found on the search path. */
  const char *name = basename(found.dli_fname);
  if (preload && *preload &&
      !strstr(preload, strncmp(name, "libuv.", 6) != 0 ? name : found.dli_fname))
    fail("LD_PRELOAD is %s, but libuv came from %s", preload, found.dli_fname);
}

static void open_loop(void) {
  const char *(*backend_of)(const uv_loop_t *) = dlsym(RTLD_DEFAULT, "gyre_uv_backend");
  const char *(*last_error)(void) = dlsym(RTLD_DEFAULT, "gyre_uv_last_error");
  loop = uv_default_loop();
  if (!loop)
    fail("%s", last_error ? last_error() : "cannot make a loop");
  printf("backend=%s\n", backend_of ? backend_of(loop) : "libuv");
}

int main(int argc, char **argv) {
  static const struct workload workloads[] = {
      {"tcp", serve_streams},
      {"http", serve_streams},
      {"udp", serve_udp},
      {"read", read_cached},
      {"cold", read_cold},
      {"direct", read_direct},
      {"open", open_read_close},
      {"stat", stat_cached},
      {"write", write_buffered},
      {"fsync", write_synced},
      {"direct-write", write_direct},
      {"timers", cycle_timers},
      {"turn", turn_empty},
      {"loop", create_loops},
      {"work", queue_work},
      {"wake", wake_across_threads},
      {"spawn", spawn_processes},
      {"spawn-large", spawn_from_large_parent},
      {NULL},
  };
  parse_options(argc, argv);
  check_library();
  open_loop();
  run_workload(workloads);
}
