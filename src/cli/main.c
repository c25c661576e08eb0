/* The `gyre` command: finds the subcommand. */
#include "cli.h"

#include <gyre.h>

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef HAVE_BENCHMARKS
#define command_bench NULL
#define command_compare NULL
#endif
#ifndef HAVE_TESTS
#define command_check NULL
#endif

static const struct command {
  const char *name;
  int (*run)(int argc, char **argv); /* NULL if the build leaves it out */
  const char *purpose;
  const char *build_option, *dependency;
} commands[] = {
    {"run", command_run, "run a libuv program on Gyre"},
    {"stat", command_stat, "show the loops and calls of a live process, or list those on Gyre"},
    {"probe", command_probe, "show what this kernel offers, and the backend that auto picks"},
    {"bench", command_bench, "compare libuv, epoll and io_uring on standard workloads",
     "benchmarks", "jansson"},
    {"compare", command_compare, "compare them on your own program", "benchmarks", "jansson"},
    {"explore", command_explore, "search for a race with many seeds, and print its replay"},
    {"check", command_check, "run the conformance suite on a backend", "tests", "cmocka"},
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
    fprintf(out, "  %-8s %s%s\n", commands[i].name, commands[i].purpose,
            commands[i].run ? "" : " (not in this build)");
  fputs("\n`gyre COMMAND --help` lists a command's options, and `gyre --version` the version.\n",
        out);
  return status;
}

static int explain_absence(const struct command *command) {
  return complain(EXIT_USAGE,
                  "%s is not in this build, which was made without the %s. Build Gyre from source "
                  "with -D%s=enabled, which needs %s",
                  command->name, command->build_option, command->build_option, command->dependency);
}

static int run_command(const char *word, int argc, char **argv) {
  argv[0] = program_invocation_short_name; /* getopt starts its messages with it */
  for (int i = 0; i < COMMAND_COUNT; i++)
    if (list_matches(commands[i].name, word))
      return commands[i].run ? commands[i].run(argc, argv) : explain_absence(&commands[i]);
  return usage(stderr, complain(EXIT_USAGE, "unknown command \"%s\"", word));
}

static int dispatch(int argc, char **argv) {
  if (argc < 2)
    return usage(stderr, EXIT_USAGE);
  if (list_matches("--help,-h,help", argv[1]))
    return argc > 2 ? run_command(argv[2], 2, (char *[]){NULL, (char[]){"-h"}, NULL})
                    : usage(stdout, EXIT_SUCCESS);
  if (list_matches("--version,version", argv[1])) {
    printf("gyre %s\n", gyre_version());
    return EXIT_SUCCESS;
  }
  return run_command(argv[1], argc - 1, argv + 1);
}

int main(int argc, char **argv) {
  int status = dispatch(argc, argv);
  if (fflush(stdout) == 0 && !ferror(stdout))
    return status;
  return complain(status ? status : EXIT_FAILURE, "cannot write to standard output: %s",
                  strerror(errno));
}
