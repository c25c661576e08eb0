/* Seccomp filters, which cannot be removed: a test installs them in a child. */
#ifndef GYRE_TESTS_FILTER_H
#define GYRE_TESTS_FILTER_H

#include "check.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

/* Needs no runner, as programs that are not tests install filters too. */
static inline void skip_child_under_qemu(const char *cause) {
  if (!getenv("GYRE_TEST_EMULATOR"))
    return;
  dprintf(STDOUT_FILENO, "skipped: %s\n", cause);
  _exit(EXIT_SKIPPED);
}

/* The listed calls get one action, and all others another. */
static inline void install_filter(const unsigned *numbers, size_t count, unsigned listed,
                                  unsigned others) {
  skip_child_under_qemu("QEMU refuses seccomp filters");
  struct sock_filter steps[256] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))};
  assert_true(count + 3 <= COUNT_OF(steps));
  for (size_t i = 0; i < count; i++)
    steps[1 + i] =
        (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, numbers[i], count - i, 0);
  steps[count + 1] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, others);
  steps[count + 2] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, listed);
  assert_ok(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
  assert_ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
  assert_ok(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){count + 3, steps}));
}

static inline void forbid(unsigned number, unsigned action) {
  install_filter(&number, 1, action, SECCOMP_RET_ALLOW);
}

/* Replaces this process with a run of one test, which then has inherited the filters, as a
 * container's program has. That test finds is_run_again() true. */
static inline void run_again(const char *test) {
  skip_child_under_qemu("an exec leaves QEMU");
  assert_ok(setenv("GYRE_TEST_RUN_AGAIN", test, 1));
  execl("/proc/self/exe", program_invocation_name, test, NULL);
  fail_msg("exec: %s", strerror(errno));
}

static inline bool is_run_again(void) {
  return getenv("GYRE_TEST_RUN_AGAIN") != NULL;
}

/* For a constructor, which gets no arguments on musl. */
static inline bool is_run_again_as(const char *test) {
  const char *name = getenv("GYRE_TEST_RUN_AGAIN");
  return name && strcmp(name, test) == 0;
}

#endif
