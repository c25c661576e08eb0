/*
 * main() of a test program.
 *
 *   PROGRAM [PATTERN]      runs the tests under cmocka
 *   PROGRAM --list         prints each test's name and then its rules, with tabs between them
 *   PROGRAM --alone NAME   runs one test, prints only why it failed, and exits 0, 1 or EXIT_SKIPPED
 *
 * `gyre check` uses the last two. $GYRE_TEST_TIMEOUT replaces a test's time limit, in seconds.
 */
#include "check.h"
#include "quiet_fork.h"

#include <dirent.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

enum { TESTS_MAX = 512, TIME_LIMIT_S = 60 };

static struct test {
  const char *name;
  void (*body)(void);
  const char *rules;
} tests[TESTS_MAX];
static size_t test_count;

static char scratch[256];
static int fds_before;
static bool is_child;
static pid_t runner_pid;
static unsigned time_limit_s = TIME_LIMIT_S;
static char notes[16384];

void register_test(const char *name, void (*body)(void), const char *rules) {
  if (test_count == TESTS_MAX)
    abort();
  tests[test_count++] = (struct test){name, body, rules ? rules : rules_of_hazard(name)};
}

void note(const char *format, ...) {
  size_t used = strlen(notes);
  assert_true(used + 2 < sizeof notes);
  if (used > 0)
    notes[used++] = ' ';
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(notes + used, sizeof notes - used, format, arguments);
  va_end(arguments);
}

void check_notes(const struct assertion *assertion, const char *expected) {
  check_strings(assertion, true, notes, expected);
  notes[0] = '\0';
}

static int remove_entry(const char *path, const struct stat *about, int type, struct FTW *walk) {
  (void)about, (void)type, (void)walk;
  return remove(path);
}

static void remove_scratch(void) {
  nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

/* Without exit handlers, which might wait for work that the test has left unfinished. */
static void exit_early(int status) {
  if (getpid() == runner_pid)
    remove_scratch();
  fflush(NULL);
  _exit(status);
}

static void end_as_skipped(void) {
  if (is_child)
    _exit(EXIT_SKIPPED);
  fixture_end();
  if (failure_handler)
    exit_early(EXIT_SKIPPED);
  skip();
}

void skip_because(const char *cause) {
  print_message("skipped: %s\n", cause);
  end_as_skipped();
}

void skip_under_qemu(const char *cause) {
  if (getenv("GYRE_TEST_EMULATOR"))
    skip_because(cause);
}

/* A backend given as a path has a name of its own, which $GYRE_TEST_BACKEND_NAME then holds. */
void assert_backend(const char *name) {
  const char *wanted = getenv("GYRE_TEST_BACKEND_NAME");
  if (!wanted)
    wanted = getenv("GYRE_BACKEND");
  assert_string_equal(name, wanted ? wanted : "(set GYRE_BACKEND)");
}

int count_open_fds(void) {
  DIR *directory = opendir("/proc/self/fd");
  assert_non_null(directory);
  int count = 0;
  while (readdir(directory))
    count++;
  closedir(directory);
  return count;
}

void run_in_child(void (*body)(void)) {
  fflush(NULL);
  await_other_threads_asleep();
  pid_t child = fork();
  assert_true(child >= 0);
  if (child == 0) {
    is_child = true;
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    alarm(time_limit_s);
    body();
#ifdef WITH_COVERAGE
    exit(0); /* writes the child's counts */
#else
    _exit(0);
#endif
  }
  int status = -1;
  assert_int_equal(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)), child);
  if (status == W_EXITCODE(EXIT_SKIPPED, 0))
    end_as_skipped();
  if (WIFSIGNALED(status))
    fail_msg("the test's child process ended with a signal: %s", strsignal(WTERMSIG(status)));
  if (status != 0)
    fail_msg("the test's child process failed, with exit status %d", WEXITSTATUS(status));
}

static int begin(void **state) {
  (void)state;
  const char *base = getenv("TMPDIR");
  snprintf(scratch, sizeof scratch, "%s/gyre-test-XXXXXX", base ? base : "/tmp");
  assert_non_null(mkdtemp(scratch));
  assert_ok(chdir(scratch));
  notes[0] = '\0';
  alarm(time_limit_s);
  fixture_prepare();
  fds_before = count_open_fds();
  fixture_begin();
  return 0;
}

static int end(void **state) {
  (void)state;
  assert_ok(chdir("/"));
  remove_scratch();
  return 0;
}

static void run_body(void **state) {
  const struct test *test = *state;
  test->body();
  fixture_end();
  const int fds_leaked = count_open_fds() - fds_before;
  assert_int_equal(fds_leaked, 0);
}

static void die_with_position(int number) {
  if (is_child || getpid() == runner_pid)
    print_position(); /* NOLINT(bugprone-signal-handler): the process is about to die anyway */
  signal(number, SIG_DFL);
  raise(number);
}

static void exit_with_failure(const char *message) {
  fputs(message, stderr);
  exit_early(EXIT_FAILURE);
}

static int run_alone(const char *name) {
  static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
  for (size_t i = 0; i < COUNT_OF(crashes); i++)
    signal(crashes[i], die_with_position);
  failure_handler = exit_with_failure;
  for (size_t i = 0; i < test_count; i++) {
    if (strcmp(tests[i].name, name) != 0)
      continue;
    void *state = &tests[i];
    begin(&state);
    run_body(&state);
    return end(&state);
  }
  fprintf(stderr, "no test is named %s\n", name);
  return EXIT_FAILURE;
}

static int list_tests(void) {
  for (size_t i = 0; i < test_count; i++)
    printf("%s\t%s\n", tests[i].name, tests[i].rules ? tests[i].rules : "");
  return 0;
}

static int run_under_cmocka(const char *pattern) {
  static struct CMUnitTest units[TESTS_MAX];
  for (size_t i = 0; i < test_count; i++)
    units[i] = (struct CMUnitTest){tests[i].name, run_body, begin, end, &tests[i]};
  if (pattern)
    cmocka_set_test_filter(pattern);
  return _cmocka_run_group_tests(program_invocation_short_name, units, test_count, NULL, NULL) != 0;
}

int main(int argc, char **argv) {
  const char *timeout = getenv("GYRE_TEST_TIMEOUT");
  if (timeout)
    time_limit_s = (unsigned)strtoul(timeout, NULL, 10);
  runner_pid = getpid();
  signal(SIGPIPE, SIG_IGN);
  signal(SIGALRM, die_with_position);
  if (argc == 2 && strcmp(argv[1], "--list") == 0)
    return list_tests();
  if (argc == 3 && strcmp(argv[1], "--alone") == 0)
    return run_alone(argv[2]);
  return run_under_cmocka(argc > 1 ? argv[1] : NULL);
}
