/*
 * gyre check: runs the conformance suite on a backend, and explains each failure.
 *
 * Each test gets a process of its own, so that one failure cannot cause the next, and the command
 * that repeats it does just what happened here. tests/support/runner.c is the other side.
 */
#include "cli.h"

#include <gyre.h>

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TIMEOUT_DEFAULT_S = 60, TIMEOUT_MAX_S = 86400, GRACE_S = 5, EXIT_SKIPPED = 77 };

struct tally {
  int passed, failed, skipped;
};

struct test {
  const char *program; /* such as "native/timers" */
  const char *path;    /* of the program */
  const char *name;
  const char *rules; /* quotations of backend.h, with tabs between them */
};

static unsigned timeout_s = TIMEOUT_DEFAULT_S;
static char *backend_name, *backend_argument; /* which is the name, or else a path */
static char *first_failure;

static int usage(FILE *out, int status) {
  fputs("Usage: gyre check [OPTIONS] [PATTERN]\n"
        "Runs the conformance suite. A pattern chooses programs, such as 'uv/*', or tests as\n"
        "PROGRAM:TEST, such as '*:hazard_05*'.\n\n"
        "  --backend NAME      auto (the default), io_uring, epoll, shuffle, or a path\n"
        "  --fast              the same as --set fast\n"
        "  --set NAME=VALUE    a setting, as in GYRE_OPTIONS; may be repeated\n"
        "  --seed N            the seed of the shuffle backend\n"
        "  --timeout SECONDS   the time limit of each test (default: 60)\n",
        out);
  return status;
}

/* ---- Running ---- */

static void interrupt_wait(int number) {
  (void)number;
}

/* A test ends itself with SIGALRM, unless the backend has blocked that. */
static int await_child(pid_t child) {
  int status = 0;
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = interrupt_wait}, NULL);
  alarm(timeout_s + GRACE_S);
  if (waitpid(child, &status, 0) < 0) {
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    status = W_EXITCODE(0, SIGALRM);
  }
  alarm(0);
  return status;
}

/* Returns the output, and stores a wait status. The output goes to a file, since a pipe would stay
 * open for as long as any process that a broken test has left behind. */
static FILE *run_program(const char *path, const char *option, const char *value, int *status) {
  fflush(stdout);
  FILE *output = fdopen(memfd_create("output", MFD_CLOEXEC), "w+");
  pid_t child = output ? fork() : -1;
  if (child < 0)
    exit(complain(EXIT_FAILURE, "cannot run %s: %s", path, strerror(errno)));
  if (child == 0) {
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(fileno(output), STDOUT_FILENO);
    dup2(fileno(output), STDERR_FILENO);
    _exit(exec_program((char *[]){(char *)path, (char *)option, (char *)value, NULL}));
  }
  *status = await_child(child);
  rewind(output);
  return output;
}

static bool timed_out(int status) {
  return WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM;
}

/* ---- Explaining a failure ---- */

static void print_expectation(const char *name) {
  if (strncmp(name, "hazard_", strlen("hazard_")) == 0)
    name += strlen("hazard_NN_");
  fputs("    expected:  ", stdout);
  for (; *name; name++)
    putchar(*name == '_' ? ' ' : *name);
  putchar('\n');
}

/* A test that exits with a failure has said why itself. */
static void print_outcome(FILE *output, int status) {
  if (timed_out(status))
    printf("    but:       it timed out after %u s: a wait never ended, or an awaited callback "
           "never came\n",
           timeout_s);
  else if (WIFSIGNALED(status))
    printf("    but:       it crashed with signal %d (%s)\n", WTERMSIG(status),
           strsignal(WTERMSIG(status)));
  int lines = 0;
  char *line = NULL;
  for (size_t size = 0; getline(&line, &size, output) > 0; lines++)
    printf("    %.*s\n", (int)strcspn(line, "\n"), line);
  free(line);
  if (lines == 0 && WIFEXITED(status))
    printf("    but:       it exited with status %d, and gave no reason\n", WEXITSTATUS(status));
}

/* Each rule is a place in the header, a colon, and a quotation. */
static void print_rules(const char *rules) {
  while (*rules) {
    int place = (int)strcspn(rules, ":"), length = (int)strcspn(rules, "\t");
    printf("    rule:      backend.h, %.*s: \"%.*s\"\n", place, rules, length - place - 2,
           rules + place + 2);
    rules += length + (rules[length] == '\t');
  }
}

static void print_commands(const struct test *test, int status) {
  const char *settings = getenv("GYRE_OPTIONS");
  print_shell_word("    run again: ", program_invocation_name);
  print_shell_word(" check --backend ", backend_argument);
  print_shell_word(" --set ", settings);
  if (timeout_s != TIMEOUT_DEFAULT_S)
    printf(" --timeout %u", timeout_s);
  printf(" %s:%s\n", test->program, test->name);
  if (!WIFSIGNALED(status))
    return;
  print_shell_word("    debug:     GYRE_BACKEND=", backend_argument);
  print_shell_word(" GYRE_TEST_BACKEND_NAME=", backend_name);
  print_shell_word(" GYRE_OPTIONS=", settings);
  print_shell_word(" gdb --args ", test->path);
  printf(" --alone %s\n", test->name);
}

static void explain_failure(const struct test *test, FILE *output, int status) {
  printf("FAILED %s:%s\n", test->program, test->name);
  print_expectation(test->name);
  print_outcome(output, status);
  if (!WIFSIGNALED(status) || timed_out(status)) /* a crash says nothing about the rule */
    print_rules(test->rules);
  print_commands(test, status);
  if (!first_failure)
    first_failure = format_text("%s:%s", test->program, test->name);
}

/* ---- The suite ---- */

static void print_tally(const struct tally *tally) {
  if (tally->skipped)
    printf("%d skipped, ", tally->skipped);
  printf("%d passed, %d failed\n", tally->passed, tally->failed);
}

/* Returns a wait status. */
static int check_test(const struct test *test, struct tally *tally) {
  int status;
  FILE *output = run_program(test->path, "--alone", test->name, &status);
  if (status == 0) {
    tally->passed++;
  } else if (status == W_EXITCODE(EXIT_SKIPPED, 0)) {
    tally->skipped++;
  } else {
    tally->failed++;
    explain_failure(test, output, status);
  }
  fclose(output);
  return status;
}

static bool is_chosen(const char *pattern, const struct test *test) {
  char *full_name = format_text("%s:%s", test->program, test->name);
  bool chosen = list_matches(pattern, test->program) ||
                (strchr(pattern, ':') && list_matches(pattern, full_name));
  free(full_name);
  return chosen;
}

/* After a time-out the rest are not run, since a backend that hangs would take hours. */
static void check_tests(struct test test, FILE *list, const char *pattern, struct tally *tally) {
  bool gave_up = false;
  int not_run = 0;
  char *line = NULL;
  for (size_t size = 0; getline(&line, &size, list) > 0;) {
    char *rest = line;
    test.name = strsep(&rest, "\t");
    test.rules = strsep(&rest, "\n");
    if (!test.rules || !is_chosen(pattern, &test))
      continue;
    if (gave_up)
      not_run++;
    else
      gave_up = timed_out(check_test(&test, tally));
  }
  free(line);
  if (not_run)
    printf("After that time-out, %d more of %s did not run, and count as failed\n", not_run,
           test.program);
  tally->failed += not_run;
}

static void check_program(const char *folder, const char *name, const char *pattern,
                          struct tally *total) {
  char *path = format_text("%s/%s", folder, name);
  struct tally tally = {0};
  int status;
  FILE *list = run_program(path, "--list", NULL, &status);
  if (status == 0) {
    check_tests((struct test){name, path}, list, pattern, &tally);
  } else {
    printf("FAILED %s, which cannot list its tests\n", name);
    print_outcome(list, status);
    tally.failed++;
  }
  if (tally.passed + tally.failed + tally.skipped > 0) {
    printf("%-28s", name);
    print_tally(&tally);
  }
  total->passed += tally.passed;
  total->failed += tally.failed;
  total->skipped += tally.skipped;
  fclose(list);
  free(path);
}

/* Whether the pattern has an item for the program, or for one of its tests. */
static bool names_program(const char *pattern, const char *name) {
  bool found = false;
  for (char *item; !found && (item = next_item(&pattern)); free(item)) {
    item[strcspn(item, ":")] = '\0';
    found = list_matches(item, name);
  }
  return found;
}

/* Every test asserts that its loop is on the backend of this name. */
static int announce_backend(void) {
  gyre_loop *loop;
  if (gyre_loop_create(NULL, &loop) != 0)
    return complain(EXIT_USAGE, "%s", gyre_last_error());
  printf("Checking %s (%s)\n", gyre_loop_backend(loop), gyre_loop_backend_reason(loop));
  const char *asked = getenv("GYRE_BACKEND");
  backend_name = format_text("%s", gyre_loop_backend(loop));
  backend_argument = format_text("%s", asked && strchr(asked, '/') ? asked : backend_name);
  setenv("GYRE_TEST_BACKEND_NAME", backend_name, 1);
  setenv("GYRE_BACKEND", backend_argument, 1);
  return gyre_loop_destroy(loop);
}

/* The list has a program on each line, relative to the list itself. */
static int check_programs(char *list_path, const char *pattern) {
  FILE *list = fopen(list_path, "re");
  if (!list)
    return complain(EXIT_FAILURE, "cannot read %s: %s", list_path, strerror(errno));
  const char *folder = dirname(list_path);
  struct tally total = {0};
  for (char name[256]; fscanf(list, "%255s", name) == 1;)
    if (names_program(pattern, name))
      check_program(folder, name, pattern, &total);
  fclose(list);
  if (total.passed + total.failed + total.skipped == 0)
    return complain(EXIT_USAGE,
                    "no %s of the suite matches \"%s\"; a pattern is like 'uv/*' or '*:hazard_05*'",
                    strchr(pattern, ':') ? "test" : "program", pattern);
  if (total.skipped)
    printf("%d skipped, as this machine lacks what they need\n", total.skipped);
  if (total.failed > 1 && first_failure)
    printf("One flaw can fail many tests, so begin with the first: %s\n", first_failure);
  total.skipped = 0;
  print_tally(&total);
  return total.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

int command_check(int argc, char **argv) {
  static const struct option options[] = {LOOP_OPTIONS,
                                          {"timeout", required_argument, NULL, 't'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
  const char *backend = NULL;
  for (int letter; (letter = next_option(argc, argv, options, false)) != -1;) {
    if (letter == 't' && parse_count("--timeout", TIMEOUT_MAX_S, &timeout_s) != 0)
      return EXIT_USAGE;
    if (letter != 't' && !take_loop_option(letter, &backend))
      return letter == 'h' ? usage(stdout, EXIT_SUCCESS) : usage(stderr, EXIT_USAGE);
  }
  if (argc - optind > 1)
    return usage(stderr, complain(EXIT_USAGE, "more than one pattern"));
  stop_observing();
  char timeout[16];
  snprintf(timeout, sizeof timeout, "%u", timeout_s);
  setenv("GYRE_TEST_TIMEOUT", timeout, 1);
  signal(SIGCHLD, SIG_DFL);
  int status = choose_backend(backend);
  if (status || (status = announce_backend()))
    return status;
  char *list = find_helper("check/programs", "tests/programs");
  status = list ? check_programs(list, optind < argc ? argv[optind] : "*") : EXIT_FAILURE;
  free(list);
  return status;
}
