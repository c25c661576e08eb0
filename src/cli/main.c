/* The `gyre` command: finds the subcommand. */
#include "cli.h"

#include <gyre.h>

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

static const struct {
  const char *name;
  int (*run)(int argc, char **argv);
  const char *purpose;
} commands[] = {
    {"run", command_run, "run a libuv program on Gyre"},
    {"probe", command_probe, "show what this kernel offers, and the backend that auto picks"},
    {"bench", command_bench, "compare libuv, epoll and io_uring on standard workloads"},
    {"compare", command_compare, "compare them on your own program"},
    {"check", command_check, "run the conformance suite on a backend"},
};

enum { COMMAND_COUNT = sizeof commands / sizeof commands[0] };

int complain(int status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("gyre: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  return status;
}

char *format_text(const char *format, ...) {
  char *text;
  va_list arguments;
  va_start(arguments, format);
  int length = vasprintf(&text, format, arguments);
  va_end(arguments);
  if (length < 0)
    exit(complain(EXIT_FAILURE, "out of memory"));
  return text;
}

static int usage(FILE *out, int status) {
  fputs("Usage: gyre COMMAND [OPTIONS]\n\n", out);
  for (int i = 0; i < COMMAND_COUNT; i++)
    fprintf(out, "  %-8s %s\n", commands[i].name, commands[i].purpose);
  fputs("\n`gyre COMMAND --help` lists a command's options, and `gyre --version` the version.\n",
        out);
  return status;
}

int main(int argc, char **argv) {
  if (argc < 2)
    return usage(stderr, EXIT_USAGE);
  const char *word = argv[1];
  if (strcasecmp(word, "--help") == 0 || strcasecmp(word, "-h") == 0 ||
      strcasecmp(word, "help") == 0)
    return usage(stdout, EXIT_SUCCESS);
  if (strcasecmp(word, "--version") == 0) {
    printf("gyre %s\n", gyre_version());
    return EXIT_SUCCESS;
  }
  for (int i = 0; i < COMMAND_COUNT; i++)
    if (strcasecmp(word, commands[i].name) == 0)
      return commands[i].run(argc - 1, argv + 1);
  return usage(stderr, complain(EXIT_USAGE, "unknown command \"%s\"", word));
}
