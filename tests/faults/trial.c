#include "trial.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum { OWED_MAX = 64, KEPT_MAX = 16, TRIAL_LIMIT_S = 20, REPORTS_MAX = 5, REPEATS = 4 };

char payload[300000];

static struct fault *fault;
static bool is_in_completions;
static jmp_buf giving_up;
static long first_error;
static const void *owed[OWED_MAX];
static size_t owed_count;
static int kept[KEPT_MAX];
static size_t kept_count;

bool went_well(long result) {
  if (result < 0 && first_error == 0)
    first_error = result;
  return result >= 0;
}

void give_up_on_error(void) {
  if (first_error)
    longjmp(giving_up, 1);
}

long must(long result) {
  went_well(result);
  give_up_on_error();
  return result;
}

void owe(const void *key) {
  assert_true(owed_count < OWED_MAX);
  owed[owed_count++] = key;
}

void started(const void *key, long result) {
  if (result >= 0)
    owe(key);
  must(result);
}

void finished(const void *key, long result) {
  size_t i = 0;
  while (i < owed_count && owed[i] != key)
    i++;
  if (i == owed_count)
    fail_msg("a callback came twice, or for a call that failed");
  owed[i] = owed[--owed_count];
  went_well(result);
}

void take_turn(void) {
  give_up_on_error();
  if (!turn_loop())
    fail_msg("the loop has ended while the scenario waits");
}

void settle(void) {
  AWAIT(owed_count == 0);
}

int keep_fd(int fd) {
  assert_true(fd >= 0 && kept_count < KEPT_MAX);
  return kept[kept_count++] = fd;
}

void hand_over_fd(int fd) {
  for (size_t i = 0; i < kept_count; i++)
    if (kept[i] == fd)
      kept[i] = kept[--kept_count];
}

void keep_socket_pair(int fds[2]) {
  make_socket_pair(fds);
  keep_fd(fds[0]);
  keep_fd(fds[1]);
}

static void run_trial(void (*scenario)(void)) {
  setenv("CMOCKA_TEST_ABORT", "1", 1);
  alarm(TRIAL_LIMIT_S);
  int fds = count_open_fds();
  open_loop();
  inject(fault);
  if (setjmp(giving_up) == 0)
    scenario();
  long error = first_error;
  close_loop();
  inject(NULL);
  while (kept_count > 0)
    assert_ok(close(kept[--kept_count]));
  if (error && !fault->may_show)
    fail_msg("the scenario failed without cause: %s", strerror((int)-error));
  assert_int_equal(owed_count, 0);
  assert_int_equal(live_allocations(), 0);
  assert_int_equal(count_open_fds(), fds);
  assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
}

/* Returns the trial's wait status. Each has a folder of its own. */
static int try_chance(void (*scenario)(void), int chance, int repeats) {
  *fault = (struct fault){
      .chances_left = chance, .repeats_left = repeats, .is_in_completions = is_in_completions};
  char folder[32];
  snprintf(folder, sizeof folder, "%d-%d", chance, repeats);
  assert_ok(mkdir(folder, 0700));
  fflush(NULL);
  pid_t child = fork();
  if (child == 0) {
    /* cmocka would catch these, and go on with the next test in this copy of the process. */
    static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS};
    for (size_t i = 0; i < COUNT_OF(crashes); i++)
      signal(crashes[i], SIG_DFL);
    assert_ok(chdir(folder));
    run_trial(scenario);
    _exit(0);
  }
  int status = -1;
  assert_int_equal(waitpid(child, &status, 0), child);
  return status;
}

static void try_every_chance(void (*scenario)(void), int repeats) {
  int failures = 0;
  int chance = 0;
  do {
    alarm(2 * TRIAL_LIMIT_S);
    int status = try_chance(scenario, chance, repeats);
    if (status != 0) {
      failures++;
      print_error("\nchance %d, %d repeats, %s in %s: %s\n", chance, repeats,
                  strerror(fault->error), fault->call ? fault->call : "no call",
                  WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "exited");
    }
    chance++;
  } while (fault->call && failures < REPORTS_MAX);
  print_message("%d faults\n", chance - 1);
  assert_int_equal(failures, 0);
  assert_true(chance > 1); /* or the library's calls do not reach the injector */
}

void sweep(void (*scenario)(void)) {
  try_every_chance(scenario, 0);
  try_every_chance(scenario, REPEATS);
}

void sweep_completions(void (*scenario)(void), const char *settings) {
  assert_ok(setenv("GYRE_OPTIONS", settings, 1));
  is_in_completions = true;
  sweep(scenario);
}

void fixture_prepare(void) {
  for (size_t i = 0; i < sizeof payload; i++)
    payload[i] = (char)(i + i / 251);
}

void fixture_begin(void) {
  fault = mmap(NULL, sizeof *fault, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  assert_true(fault != MAP_FAILED);
}

void fixture_end(void) {
  assert_ok(munmap(fault, sizeof *fault));
}
