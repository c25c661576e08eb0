/* Reads the command line of `gyre compare`. */
#include "comparison.h"

#include "cli.h"

#include <stdlib.h>
#include <string.h>

enum {
  DEFAULT_ROUNDS = 9,
  DEFAULT_LIMIT_S = 600,
  DEFAULT_REPLY_LIMIT_S = 10,
  DEFAULT_CONNECTIONS = 64,
  DEFAULT_SECONDS = 2,
  DEFAULT_WARM_UP_S = 1,
  CONNECTIONS_MAX = 10000,
  RATE_MAX = 1000000,
};

static void print_help(void) {
  printf("Usage: gyre compare [OPTIONS] -- PROGRAM ARGS...\n"
         "Runs a libuv program, such as Node.js, on libuv, and on Gyre with epoll and io_uring.\n"
         "A program that uses libgyre runs on Gyre's backends only.\n"
         "It reports wall time, CPU time, context switches and peak memory.\n\n"
         "  --prepare 'COMMAND'   a shell command before each run, which is not measured\n"
         "  --before 'COMMAND'    the same, but once a server listens: it can warm the server up\n"
         "  --after 'COMMAND'     the same after each run; if any fails, there is no figure\n"
         "  --timeout S           the limit on a run (default: %d) and on an HTTP reply (%d)\n\n"
         "For a server:\n"
         "  --http URL            send it GET requests, and report requests a second, latency\n"
         "                        and CPU per request; a loopback URL, or a path such as /\n"
         "  --connections N,...   of --http (default: %d)\n"
         "  --seconds S           the measured time of --http in each run (default: %d)\n"
         "  --warm-up S           the time before it (default: %d)\n"
         "  --rate N,...          send N requests a second, however fast the replies come;\n"
         "                        several rates give a latency curve\n"
         "  --load 'COMMAND'      instead of --http: measure it while this shell command runs\n"
         "  --port N              start the load once this port is open (default: any)\n\n"
         "Shared with gyre bench:\n"
         "%s",
         DEFAULT_LIMIT_S, DEFAULT_REPLY_LIMIT_S, DEFAULT_CONNECTIONS, DEFAULT_SECONDS,
         DEFAULT_WARM_UP_S, trial_help);
}

static int set_target(struct http_target *target) {
  http_free_target(target);
  *target = (struct http_target){0};
  char *fault = http_parse_target(optarg, target);
  int status = fault ? complain(EXIT_USAGE, "--http is \"%s\", but %s", optarg, fault) : 0;
  free(fault);
  return status;
}

static int set_values(struct sweep *sweep, enum dimension dimension, unsigned max) {
  int status = parse_values(sweep, dimension, optarg);
  const struct values *values = &sweep->values[dimension];
  if (status || values->each[values->count - 1] <= max)
    return status;
  return complain(EXIT_USAGE, "--%s can be at most %u", dimension_names[dimension], max);
}

static void set_default(struct values *values, uint64_t value) {
  if (values->count == 0)
    values->each[values->count++] = value;
}

static int take_option(struct comparison *comparison, int letter) {
  static const char hooks[] = {[HOOK_PREPARE] = 'e', [HOOK_BEFORE] = 'b', [HOOK_AFTER] = 'a', 0};
  int status = 0;
  switch (letter) {
  case 'e':
  case 'b':
  case 'a':
    if (letter == 'e' && comparison->hooks[HOOK_PREPARE])
      return complain(EXIT_USAGE, "--prepare is given twice; join the commands with &&");
    comparison->hooks[strchr(hooks, letter) - hooks] = optarg;
    return 0;
  case 'l':
    comparison->load = optarg;
    return 0;
  case 'p':
    return parse_count("--port", UINT16_MAX, &comparison->port);
  case 't':
    status = parse_number("--timeout", 0.01, 1e6, &comparison->limit_s);
    comparison->plan.limit_s = comparison->limit_s;
    return status;
  case 'u':
    return set_target(&comparison->target);
  case 'c':
    return set_values(&comparison->sweep, CONNECTIONS, CONNECTIONS_MAX);
  case 'r':
    return set_values(&comparison->sweep, RATE, RATE_MAX);
  case 's':
    return parse_number("--seconds", 0.001, 600, &comparison->seconds);
  case 'w':
    return parse_number("--warm-up", 0, 600, &comparison->warm_up_s);
  default:
    return trial_option(&comparison->trial, letter);
  }
}

static int check_load(struct comparison *comparison, bool shapes_requests) {
  unsigned url_port = comparison->target.wanted.port;
  if (comparison->target.path && comparison->load)
    return complain(EXIT_USAGE, "--http and --load are two loads; give one");
  if (!comparison->target.path && shapes_requests)
    return complain(EXIT_USAGE, "--connections, --seconds, --warm-up and --rate need --http");
  if (!comparison->target.path && !comparison->load && comparison->port)
    return complain(EXIT_USAGE, "--port needs --load or --http");
  if (url_port && comparison->port && url_port != comparison->port)
    return complain(EXIT_USAGE, "--http and --port name different ports");
  comparison->port = url_port ? url_port : comparison->port;
  return 0;
}

static int check_exports(const struct comparison *comparison) {
  if (comparison->trial.csv[CSV_SYSCALLS])
    return complain(EXIT_USAGE, "--csv-syscalls needs gyre bench: compare counts no syscalls");
  if (comparison->trial.csv[CSV_HISTOGRAMS] && !comparison->target.path)
    return complain(EXIT_USAGE, "--csv-histograms needs --http, which measures latency");
  return 0;
}

int read_comparison(int argc, char **argv, struct comparison *comparison) {
  static const struct option options[] = {
      {"prepare", required_argument, NULL, 'e'},
      {"before", required_argument, NULL, 'b'},
      {"after", required_argument, NULL, 'a'},
      {"timeout", required_argument, NULL, 't'},
      {"load", required_argument, NULL, 'l'},
      {"port", required_argument, NULL, 'p'},
      {"http", required_argument, NULL, 'u'},
      {"connections", required_argument, NULL, 'c'},
      {"rate", required_argument, NULL, 'r'},
      {"seconds", required_argument, NULL, 's'},
      {"warm-up", required_argument, NULL, 'w'},
      TRIAL_OPTIONS,
      {NULL, 0, NULL, 0},
  };
  *comparison = (struct comparison){
      .trial.rounds = DEFAULT_ROUNDS,
      .limit_s = DEFAULT_LIMIT_S,
      .plan.limit_s = DEFAULT_REPLY_LIMIT_S,
      .seconds = DEFAULT_SECONDS,
      .warm_up_s = DEFAULT_WARM_UP_S,
  };
  bool shapes_requests = false;
  for (int letter; (letter = next_option(argc, argv, options, true)) != -1;) {
    if (letter == 'h') {
      print_help();
      return 0;
    }
    shapes_requests |= strchr("crsw", letter) != NULL;
    int status = take_option(comparison, letter);
    if (status)
      return status;
  }
  if (optind == argc)
    return complain(EXIT_USAGE, "no program to compare; --help shows the usage");
  comparison->argv = (const char *const *)argv + optind;
  set_default(&comparison->sweep.values[CONNECTIONS], DEFAULT_CONNECTIONS);
  set_default(&comparison->sweep.values[RATE], 0);
  int status = check_load(comparison, shapes_requests);
  return status ? status : check_exports(comparison);
}
