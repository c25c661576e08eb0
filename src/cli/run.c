/* gyre run: preloads the drop-in, and becomes the program. */
#include "cli.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

static int usage(FILE *out, int status) {
  fputs("Usage: gyre run [OPTIONS] -- PROGRAM ARGS...\n"
        "Runs a program that links libuv.so.1 on Gyre, and its child processes too.\n\n"
        "  --backend NAME      auto (the default), io_uring, epoll, or the path of a backend\n"
        "  --set NAME=VALUE    a setting, as in GYRE_OPTIONS; may be repeated\n",
        out);
  return status;
}

int command_run(int argc, char **argv) {
  static const struct option options[] = {
      {"backend", required_argument, NULL, 'b'},
      {"set", required_argument, NULL, 'o'},
      {"help", no_argument, NULL, 'h'},
      {NULL, 0, NULL, 0},
  };
  const char *backend = NULL;
  for (int letter; (letter = getopt_long(argc, argv, "+h", options, NULL)) != -1;) {
    if (letter == 'b')
      backend = optarg;
    else if (letter == 'o')
      add_setting(optarg);
    else
      return letter == 'h' ? usage(stdout, EXIT_SUCCESS) : usage(stderr, EXIT_USAGE);
  }
  if (optind == argc)
    return usage(stderr, complain(EXIT_USAGE, "no program to run"));
  int status = choose_backend(backend);
  if (status)
    return status;
  char *drop_in = find_drop_in();
  status = drop_in ? preload(drop_in) : EXIT_FAILURE;
  free(drop_in);
  if (status)
    return status;
  warn_if_libuv_is_built_in(argv[optind]);
  return exec_program(argv + optind);
}
