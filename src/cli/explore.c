/* gyre explore: runs a program under virtual time with one seed after another, until one fails. */
#include "child.h"
#include "cli.h"
#include "time/time.h"

#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { SEEDS_DEFAULT = 100, SEEDS_MAX = 1000000000, TIMEOUT_DEFAULT_S = 60 };
/* How often a run's time limit is checked, and how often a log gets a line of progress. */
enum { LOOK_MS = 100, LOG_PROGRESS_S = 5 };

struct run {
  int64_t seed;
  char settings[48];
  struct subject subject;
  struct child child; /* its pid is 0 while the place is free */
};

struct exploration {
  int64_t first_seed;
  unsigned seeds, jobs;
  double limit_s;
  bool quiet;
  const char *const *argv;

  char *drop_in, *report;
  int report_fd;
  unsigned started, passed;
  uint64_t start_ns, logged_ns;
  int64_t failed_seed;
  char *failure; /* of that seed, or NULL */
  struct run runs[CHILDREN_MAX];
};

static int usage(FILE *out, int status) {
  fputs("Usage: gyre explore [OPTIONS] -- PROGRAM ARGS...\n"
        "Runs a program under virtual time with one seed after another. It stops at the first\n"
        "that fails, and prints the command that repeats the failure.\n\n"
        "  --seeds N           how many to try; 100 by default\n"
        "  --seed N            the first; 1 by default\n"
        "  --jobs N            runs side by side; by default one for each CPU\n"
        "  --timeout S         a run that lasts longer in real time has failed; 60 by default\n"
        "  --inject PERCENT    so many calls get ECONNRESET, ECONNREFUSED, ENOSPC or EMFILE\n"
        "  --backend NAME      auto (the default), io_uring, epoll, or a path\n"
        "  --set NAME=VALUE    a setting, as in GYRE_OPTIONS; may be repeated\n"
        "  --quiet             show no progress\n",
        out);
  return status;
}

/* ---- Runs ---- */

static void prepare_run(const struct exploration *all, struct run *run, int64_t seed) {
  *run = (struct run){.seed = seed};
  snprintf(run->settings, sizeof run->settings, "virtual_time,seed=%" PRId64, seed);
  run->subject = (struct subject){.library = all->drop_in, .settings = run->settings};
  run->child =
      (struct child){all->argv, &run->subject, .report = all->report, .joins_output = true};
}

static void end_run(struct exploration *all, struct run *run, bool counts) {
  child_end(&run->child, all->limit_s);
  all->passed += counts && !run->child.failure;
  if (counts && run->child.failure) {
    free(all->failure);
    all->failure = run->child.failure;
    all->failed_seed = run->seed;
    run->child.failure = NULL;
  }
  child_free(&run->child);
  run->child.pid = 0;
}

static bool has_made_a_loop(const struct exploration *all) {
  return lseek(all->report_fd, 0, SEEK_END) > 0;
}

/* After a failure only earlier seeds matter, so the seed that is reported never depends on --jobs.
 * Returns whether the place has a run. */
static bool tend(struct exploration *all, struct run *run) {
  bool is_moot = all->failure && run->seed > all->failed_seed;
  if (run->child.pid &&
      (is_moot || child_wait(&run->child, 0) || (double)run->child.wall_ns >= all->limit_s * 1e9))
    end_run(all, run, !is_moot);
  bool is_pointless = all->passed > 0 && !has_made_a_loop(all);
  if (!run->child.pid && !all->failure && !is_pointless && all->started < all->seeds) {
    prepare_run(all, run, all->first_seed + all->started++);
    child_start(&run->child);
  }
  return run->child.pid != 0;
}

static double elapsed_s(const struct exploration *all) {
  return (double)(real_clock_ns() - all->start_ns) / 1e9;
}

static void show_progress(struct exploration *all) {
  bool redraws = isatty(STDERR_FILENO);
  uint64_t now_ns = real_clock_ns();
  if (all->quiet ||
      (!redraws && all->logged_ns && now_ns - all->logged_ns < (uint64_t)LOG_PROGRESS_S * NS_PER_S))
    return;
  all->logged_ns = now_ns;
  fprintf(stderr, "%s%u of %u seeds passed, %.0f s%s", redraws ? "\r\033[K" : "", all->passed,
          all->seeds, elapsed_s(all), redraws ? " " : "\n");
}

static void run_seeds(struct exploration *all) {
  all->start_ns = real_clock_ns();
  for (;;) {
    bool is_running = false;
    for (unsigned i = 0; i < all->jobs; i++)
      is_running |= tend(all, &all->runs[i]);
    if (!is_running)
      break;
    show_progress(all);
    await_any_child(LOOK_MS / 1e3);
  }
  if (!all->quiet && isatty(STDERR_FILENO))
    fputs("\r\033[K", stderr);
}

/* ---- The outcome ---- */

static void print_replay(const struct exploration *all) {
  const char *settings = getenv("GYRE_OPTIONS");
  print_shell_word("  ", program_invocation_name);
  fputs(" run", stdout);
  print_shell_word(" --backend ", getenv("GYRE_BACKEND"));
  print_shell_word(" --set ", settings && settings[0] ? settings : NULL);
  printf(" --virtual-time --seed %" PRId64 " --", all->failed_seed);
  for (const char *const *word = all->argv; *word; word++)
    print_shell_word(" ", *word);
  putchar('\n');
}

static bool fails_again(struct exploration *all) {
  struct run *run = &all->runs[0];
  prepare_run(all, run, all->failed_seed);
  child_run(&run->child, all->limit_s);
  bool failed = run->child.failure != NULL;
  child_free(&run->child);
  return failed;
}

static int report_outcome(struct exploration *all) {
  if (!has_made_a_loop(all))
    return complain(EXIT_USAGE, "%s never made a loop on Gyre, so no seed can change it%s%s",
                    all->argv[0], all->failure ? ". It " : "", all->failure ? all->failure : "");
  if (!all->failure) {
    printf("No failure with seeds %" PRId64 " to %" PRId64 ", in %.1f s.\n", all->first_seed,
           all->first_seed + all->seeds - 1, elapsed_s(all));
    return EXIT_SUCCESS;
  }
  printf("With seed %" PRId64 ", the program %s\n\n", all->failed_seed, all->failure);
  fflush(stdout);
  if (fails_again(all))
    puts("It failed again. To repeat it:");
  else
    printf("It passed when it was run again, so the cause is outside the simulation.\n%s",
           all->jobs > 1 ? "If runs share a port or a file, add --jobs 1. The run was:\n"
                         : "The run was:\n");
  print_replay(all);
  return EXIT_FAILURE;
}

/* ---- Options ---- */

static int parse_seed(int64_t *seed) {
  struct settings settings = {0};
  char *text = format_text("seed=%s", optarg);
  int error = settings_parse(&settings, text);
  free(text);
  *seed = settings_get(&settings, "seed", 0);
  return error ? complain(EXIT_USAGE, "%s", gyre_last_error()) : 0;
}

static int set_injection(void) {
  char *setting = format_text("inject=%.*s", (int)strcspn(optarg, "%"), optarg);
  add_setting(setting);
  free(setting);
  return 0;
}

static int take_option(struct exploration *all, int letter, const char **backend) {
  switch (letter) {
  case 's':
    return parse_seed(&all->first_seed);
  case 'n':
    return parse_count("--seeds", SEEDS_MAX, &all->seeds);
  case 'j':
    return parse_count("--jobs", CHILDREN_MAX, &all->jobs);
  case 't':
    return parse_number("--timeout", 0.01, 1e6, &all->limit_s);
  case 'i':
    return set_injection();
  case 'q':
    all->quiet = true;
    return 0;
  default:
    return take_loop_option(letter, backend) ? 0 : usage(stderr, EXIT_USAGE);
  }
}

static unsigned allowed_cpus(void) {
  cpu_set_t cpus;
  int count = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 1;
  return count < CHILDREN_MAX ? (unsigned)count : CHILDREN_MAX;
}

/* The settings are tried as a run will have them, and then left as the user gave them. */
static int check_settings(const char *backend) {
  const char *given = getenv("GYRE_OPTIONS");
  char *settings = format_text("%s", given ? given : "");
  add_setting("virtual_time");
  int status = choose_backend(backend);
  setenv("GYRE_OPTIONS", settings, 1);
  free(settings);
  return status;
}

static int explore(struct exploration *all) {
  if ((all->report_fd = memfd_create("gyre-report", MFD_CLOEXEC)) < 0)
    return complain(EXIT_FAILURE, "cannot make a file in memory: %s", strerror(errno));
  all->report = format_text("/proc/%d/fd/%d", (int)getpid(), all->report_fd);
  stop_observing();
  warn_if_out_of_reach(all->argv);
  run_seeds(all);
  int status = report_outcome(all);
  close(all->report_fd);
  free(all->report);
  free(all->failure);
  return status;
}

int command_explore(int argc, char **argv) {
  static const struct option options[] = {
      LOOP_OPTIONS,
      {"seeds", required_argument, NULL, 'n'},
      {"jobs", required_argument, NULL, 'j'},
      {"timeout", required_argument, NULL, 't'},
      {"inject", required_argument, NULL, 'i'},
      {"quiet", no_argument, NULL, 'q'},
      {"help", no_argument, NULL, 'h'},
      {NULL, 0, NULL, 0},
  };
  struct exploration all = {1, SEEDS_DEFAULT, allowed_cpus(), TIMEOUT_DEFAULT_S};
  const char *backend = NULL;
  int status = 0;
  for (int letter; !status && (letter = next_option(argc, argv, options, true)) != -1;) {
    if (letter == 'h')
      return usage(stdout, EXIT_SUCCESS);
    status = take_option(&all, letter, &backend);
  }
  if (status)
    return status;
  if (optind == argc)
    return usage(stderr, complain(EXIT_USAGE, "no program to explore"));
  if (all.first_seed > INT64_MAX - (all.seeds - 1))
    return complain(EXIT_USAGE, "the last seed would be above %" PRId64, INT64_MAX);
  all.argv = (const char *const *)argv + optind;
  if ((status = check_settings(backend)))
    return status;
  status = (all.drop_in = find_drop_in()) ? explore(&all) : EXIT_FAILURE;
  free(all.drop_in);
  return status;
}
