/* main(): runs the registered tests under cmocka. */
#include "check.h"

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
} tests[TESTS_MAX];
static size_t test_count;

static char scratch[256];
static int fds_before;
static bool is_child;
static char notes[16384];

void register_test(const char *name, void (*body)(void)) {
  if (test_count == TESTS_MAX)
    abort();
  tests[test_count++] = (struct test){name, body};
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

void assert_notes(const char *expected) {
  assert_string_equal(notes, expected);
  notes[0] = '\0';
}

static void end_as_skipped(void) {
  if (is_child)
    _exit(EXIT_SKIPPED);
  fixture_end();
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
  pid_t child = fork();
  assert_true(child >= 0);
  if (child == 0) {
    is_child = true;
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    alarm(TIME_LIMIT_S);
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
  assert_int_equal(status, 0);
}

static int begin(void **state) {
  (void)state;
  const char *base = getenv("TMPDIR");
  snprintf(scratch, sizeof scratch, "%s/gyre-test-XXXXXX", base ? base : "/tmp");
  assert_non_null(mkdtemp(scratch));
  assert_ok(chdir(scratch));
  notes[0] = '\0';
  alarm(TIME_LIMIT_S);
  fixture_prepare();
  fds_before = count_open_fds();
  fixture_begin();
  return 0;
}

static int remove_entry(const char *path, const struct stat *about, int type, struct FTW *walk) {
  (void)about, (void)type, (void)walk;
  return remove(path);
}

static int end(void **state) {
  (void)state;
  assert_ok(chdir("/"));
  nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
  return 0;
}

static void run_body(void **state) {
  const struct test *test = *state;
  test->body();
  fixture_end();
  assert_int_equal(count_open_fds(), fds_before);
}

int main(int argc, char **argv) {
  static struct CMUnitTest units[TESTS_MAX];
  for (size_t i = 0; i < test_count; i++)
    units[i] = (struct CMUnitTest){tests[i].name, run_body, begin, end, &tests[i]};
  if (argc > 1)
    cmocka_set_test_filter(argv[1]);
  signal(SIGPIPE, SIG_IGN);
  return _cmocka_run_group_tests(program_invocation_short_name, units, test_count, NULL, NULL) != 0;
}
