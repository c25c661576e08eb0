/* gyre check: runs the conformance suite's programs on a backend, and counts their tests. */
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

struct tally {
  int passed, failed, skipped;
};

static int usage(FILE *out, int status) {
  fputs("Usage: gyre check [OPTIONS] [PATTERN]\n"
        "Runs the conformance suite, or those of its programs that match, such as 'uv/*'.\n\n"
        "  --backend NAME      auto (the default), io_uring, epoll, shuffle, or a path\n"
        "  --fast              the same as --set fast\n"
        "  --set NAME=VALUE    a setting, as in GYRE_OPTIONS; may be repeated\n"
        "  --seed N            the seed of the shuffle backend\n",
        out);
  return status;
}

static bool starts_with(const char *text, const char *start) {
  return strncmp(text, start, strlen(start)) == 0;
}

/* Returns a wait status. The output goes to a file, since a pipe would stay open for as long as
 * any process that a broken test has left behind. */
static int run_program(const char *path, int output_fd) {
  fflush(stdout);
  pid_t child = fork();
  if (child == 0) {
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(output_fd, STDOUT_FILENO);
    dup2(output_fd, STDERR_FILENO);
    _exit(exec_program((char *[]){(char *)path, NULL}));
  }
  int status = -1;
  if (child < 0)
    dprintf(output_fd, "cannot fork: %s\n", strerror(errno));
  else
    waitpid(child, &status, 0);
  return status;
}

/* Reads cmocka's TAP, and shows all but its good news. Returns how many tests were planned. */
static int read_results(FILE *output, struct tally *tally, FILE *complaints) {
  int planned = 0;
  char *line = NULL;
  for (size_t size = 0; getline(&line, &size, output) > 0;) {
    if (starts_with(line, "1..")) {
      planned = (int)strtol(line + 3, NULL, 10);
    } else if (strstr(line, "# SKIP")) {
      tally->skipped++;
    } else if (starts_with(line, "ok ")) {
      tally->passed++;
    } else if (!starts_with(line, "# ok - ") && !starts_with(line, "# not ok - ")) {
      tally->failed += starts_with(line, "not ok ");
      fprintf(complaints, "    %s", line);
    }
  }
  free(line);
  return planned;
}

static void print_tally(const struct tally *tally) {
  if (tally->skipped)
    printf("%d skipped, ", tally->skipped);
  printf("%d passed, %d failed\n", tally->passed, tally->failed);
}

static void check_program(const char *folder, const char *name, struct tally *total) {
  char *text = NULL;
  size_t size = 0;
  FILE *complaints = open_memstream(&text, &size);
  FILE *output = fdopen(memfd_create("output", MFD_CLOEXEC), "w+");
  if (!complaints || !output)
    exit(complain(EXIT_FAILURE, "cannot keep a program's output: %s", strerror(errno)));
  char *path = format_text("%s/%s", folder, name);
  printf("%-28s", name);
  int status = run_program(path, fileno(output));
  rewind(output);
  struct tally tally = {0};
  int planned = read_results(output, &tally, complaints);
  int unfinished = planned - tally.passed - tally.failed - tally.skipped;
  if (WIFSIGNALED(status))
    fprintf(complaints, "    test %d of %d ended with: %s\n", planned - unfinished + 1, planned,
            WTERMSIG(status) == SIGALRM ? "its time limit" : strsignal(WTERMSIG(status)));
  /* Tests that a crash kept from running have failed, and so has a program that only says so. */
  tally.failed += unfinished > 0 ? unfinished : !tally.failed && (status != 0 || planned == 0);
  fclose(complaints);
  print_tally(&tally);
  if (tally.failed)
    fputs(text, stdout);
  total->passed += tally.passed;
  total->failed += tally.failed;
  total->skipped += tally.skipped;
  fclose(output);
  free(text);
  free(path);
}

/* Every test asserts that its loop is on the backend of this name. */
static int announce_backend(void) {
  gyre_loop *loop;
  if (gyre_loop_create(NULL, &loop) != 0)
    return complain(EXIT_USAGE, "%s", gyre_last_error());
  printf("Checking %s (%s)\n", gyre_loop_backend(loop), gyre_loop_backend_reason(loop));
  setenv("GYRE_TEST_BACKEND_NAME", gyre_loop_backend(loop), 1);
  const char *asked = getenv("GYRE_BACKEND");
  if (!asked || !strchr(asked, '/'))
    setenv("GYRE_BACKEND", gyre_loop_backend(loop), 1);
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
    if (list_matches(pattern, name))
      check_program(folder, name, &total);
  fclose(list);
  if (total.passed + total.failed + total.skipped == 0)
    return complain(EXIT_USAGE, "no program of the suite matches \"%s\"", pattern);
  if (total.skipped)
    printf("%d skipped, as this machine lacks what they need\n", total.skipped);
  total.skipped = 0;
  print_tally(&total);
  return total.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

int command_check(int argc, char **argv) {
  static const struct option options[] = {LOOP_OPTIONS, {"help", no_argument, NULL, 'h'}, {0}};
  const char *backend = NULL;
  for (int letter; (letter = next_option(argc, argv, options, false)) != -1;)
    if (!take_loop_option(letter, &backend))
      return letter == 'h' ? usage(stdout, EXIT_SUCCESS) : usage(stderr, EXIT_USAGE);
  if (argc - optind > 1)
    return usage(stderr, complain(EXIT_USAGE, "more than one pattern"));
  stop_observing();
  setenv("CMOCKA_MESSAGE_OUTPUT", "TAP", 1);
  signal(SIGCHLD, SIG_DFL);
  int status = choose_backend(backend);
  if (status || (status = announce_backend()))
    return status;
  char *list = find_helper("check/programs", "tests/programs");
  status = list ? check_programs(list, optind < argc ? argv[optind] : "*") : EXIT_FAILURE;
  free(list);
  return status;
}
