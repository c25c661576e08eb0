/* gyre run: preloads the drop-in, and becomes the program. */
#include "cli.h"
#include "observe/report.h"

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int usage(FILE *out, int status) {
  fputs("Usage: gyre run [OPTIONS] -- PROGRAM ARGS...\n"
        "Runs Node.js or another libuv program on Gyre, and its child processes too.\n\n"
        "  --backend NAME      auto (the default), io_uring, epoll, shuffle, or a path\n"
        "  --fast              buffer busy sockets: faster, but a program can tell\n"
        "  --set NAME=VALUE    a setting, as in GYRE_OPTIONS; may be repeated\n"
        "  --virtual-time      simulate the clock, and take every choice from the seed\n"
        "  --seed N            the seed of --virtual-time, or of the shuffle backend\n"
        "  --trace FILE        write a trace that Perfetto opens; other processes write FILE.PID\n"
        "  --slow-ms N         trace only the turns around one that works for N ms or more\n"
        "  --stats             print each loop's statistics at exit\n"
        "  --stats-file FILE   append them to a file, as one line of JSON for each loop\n",
        out);
  return status;
}

/* NULL on success. A process that is tracing holds a lock on its file. */
static const char *empty_trace(int fd, const char *path) {
  struct stat about;
  if (fstat(fd, &about) == 0 && !S_ISREG(about.st_mode))
    return "it is not a regular file";
  if (lockf(fd, F_TEST, 0) != 0 && (errno == EACCES || errno == EAGAIN))
    return "another process is tracing to it";
  if (holds_something_else(path, "\"gyreTraceVersion\""))
    return "it holds something other than a trace";
  return ftruncate(fd, 0) == 0 ? NULL : strerror(errno);
}

/* The "+" gives the file to the first process that makes a loop, and to no later one. */
static int start_trace(const char *path) {
  int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666);
  const char *problem = fd < 0 ? strerror(errno) : empty_trace(fd, path);
  char *absolute = problem ? NULL : realpath(path, NULL);
  if (!absolute)
    return complain(EXIT_USAGE, "cannot trace to \"%s\": %s", path,
                    problem ? problem : strerror(errno));
  close(fd);
  char *request = format_text("+%s", absolute);
  setenv("GYRE_TRACE", request, 1);
  free(request);
  free(absolute);
  return 0;
}

/* The library checks the number, as it does any setting's. */
static bool record_slow_turns(const char *slow_ms, const char *trace) {
  const char *file = trace ? trace : getenv("GYRE_TRACE");
  if (!file || !*file)
    return !complain(EXIT_USAGE, "--slow-ms needs --trace FILE");
  if (strchr(slow_ms, ','))
    return !complain(EXIT_USAGE, "--slow-ms is \"%s\", but must be a whole number", slow_ms);
  char *setting = format_text("trace_slow_ms=%s", slow_ms);
  add_setting(setting);
  free(setting);
  return true;
}

static int choose_stats_file(const char *path) {
  char *absolute = absolute_stats_path(path);
  if (!absolute)
    return complain(EXIT_FAILURE, "out of memory");
  setenv("GYRE_STATS_FILE", absolute, 1);
  free(absolute);
  return check_appended_output(path, REPORT_MARK, "statistics");
}

int command_run(int argc, char **argv) {
  static const struct option options[] = {
      LOOP_OPTIONS,
      {"trace", required_argument, NULL, 't'},
      {"slow-ms", required_argument, NULL, 'm'},
      {"stats", no_argument, NULL, 'S'},
      {"stats-file", required_argument, NULL, 'F'},
      {"help", no_argument, NULL, 'h'},
      {NULL, 0, NULL, 0},
  };
  const char *backend = NULL;
  const char *trace = NULL, *slow_ms = NULL, *stats_file = NULL;
  for (int letter; (letter = next_option(argc, argv, options, true)) != -1;) {
    if (letter == 't')
      trace = optarg;
    else if (letter == 'm')
      slow_ms = optarg;
    else if (letter == 'S')
      setenv("GYRE_STATS", "1", 1);
    else if (letter == 'F')
      stats_file = optarg;
    else if (!take_loop_option(letter, &backend))
      return letter == 'h' ? usage(stdout, EXIT_SUCCESS) : usage(stderr, EXIT_USAGE);
  }
  if (optind == argc)
    return usage(stderr, complain(EXIT_USAGE, "no program to run"));
  if (slow_ms && !record_slow_turns(slow_ms, trace))
    return EXIT_USAGE;
  if (is_same_file(stats_file, trace))
    return complain(EXIT_USAGE, "--stats-file and --trace name the same file");
  int status = choose_backend(backend);
  if (status || (stats_file && (status = choose_stats_file(stats_file))))
    return status;
  char *drop_in = find_drop_in();
  status = drop_in ? preload(drop_in) : EXIT_FAILURE;
  free(drop_in);
  /* A mistyped program is not to cost the last trace. */
  char *program = search_path(argv[optind]);
  bool can_start = program && access(program, X_OK) == 0;
  free(program);
  if (status || (trace && can_start && (status = start_trace(trace))))
    return status;
  warn_if_out_of_reach((const char *const *)argv + optind);
  return exec_program(argv + optind);
}
