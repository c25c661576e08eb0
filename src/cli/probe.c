/* gyre probe: finds out what works by making a loop of each kind. */
#include "cli.h"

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

int command_probe(int argc, char **argv) {
  if (argc > 1) {
    bool asked = list_matches("--help,-h", argv[1]);
    fputs("Usage: gyre probe\nShows the kernel, the ring features found, and the backend that auto "
          "picks.\n",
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
  return try_loop("auto picks", "auto", NULL) ? EXIT_SUCCESS : EXIT_FAILURE;
}
