/*
 * The measured process. A thread starts it and waits for it, and is its tracer when syscalls are
 * counted: ptrace sees any library's, and needs no privilege. Its threads count, its children not.
 */
#include "measure.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { SYSCALL_STOP = SIGTRAP | 0x80 };

static struct {
  char **command;
  const cpu_set_t *cpus;
  int output[2];
  pthread_t keeper;
  sem_t started;
  pid_t pid;
  int status;
} subject;

static _Noreturn void become_subject(void) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(subject.output[1], STDOUT_FILENO);
  if (options.count_syscalls && ptrace(PTRACE_TRACEME, 0, NULL, NULL) != 0)
    skip("ptrace: %s", strerror(errno));
  execvp(subject.command[0], subject.command);
  fail("%s: %s", subject.command[0], strerror(errno));
}

static void count_syscall(pid_t thread) {
  /* PTRACE_GET_SYSCALL_INFO, of Linux 5.3, for which each libc has other names or none. */
  enum { GET_SYSCALL_INFO = 0x420e, AT_ENTRY = 1 };
  struct {
    uint8_t op;
    uint64_t instruction, stack, number, args[6];
  } info = {0};
  syscall(SYS_ptrace, GET_SYSCALL_INFO, thread, sizeof info, &info);
  if (info.op != AT_ENTRY)
    return;
  if (info.number == SYS_getpriority && info.args[1] == 0)
    syscalls_mark();
  else
    syscalls_count(info.number);
}

static void resume(pid_t thread, long stop) {
  if (stop == SYSCALL_STOP)
    count_syscall(thread);
  if (stop == SIGTRAP)
    ptrace(PTRACE_SETOPTIONS, thread, NULL,
           (long)(PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_EXITKILL));
  bool from_tracing = stop == SYSCALL_STOP || stop == SIGTRAP || stop == SIGSTOP;
  ptrace(PTRACE_SYSCALL, thread, NULL, from_tracing ? 0L : stop);
}

static void *keep(void *unused) {
  need_call(sched_setaffinity(0, sizeof *subject.cpus, subject.cpus), "sched_setaffinity");
  subject.pid = (pid_t)need_call(fork(), "fork");
  if (subject.pid == 0)
    become_subject();
  sem_post(&subject.started);
  for (;;) {
    pid_t thread = (pid_t)need_call(waitpid(-1, &subject.status, __WALL), "waitpid");
    if (WIFSTOPPED(subject.status))
      resume(thread, WSTOPSIG(subject.status));
    else if (thread == subject.pid)
      return unused;
  }
}

FILE *subject_start(char **command, const cpu_set_t *cpus) {
  subject.command = command;
  subject.cpus = cpus;
  need_call(pipe2(subject.output, O_CLOEXEC), "pipe");
  sem_init(&subject.started, 0, 0);
  need(-pthread_create(&subject.keeper, NULL, keep, NULL), "pthread_create");
  sem_wait(&subject.started);
  close(subject.output[1]);
  return fdopen(subject.output[0], "r");
}

int subject_wait(void) {
  pthread_join(subject.keeper, NULL);
  return subject.status;
}

void subject_kill(void) {
  kill(subject.pid, SIGKILL);
}

uint64_t subject_cpu_ns(void) {
  clockid_t clock = 0;
  struct timespec used;
  need(-clock_getcpuclockid(subject.pid, &clock), "the server's CPU clock");
  need_call(clock_gettime(clock, &used), "the server's CPU clock");
  return (uint64_t)used.tv_sec * 1000000000 + (uint64_t)used.tv_nsec;
}

/* This file counts pages one by one. The figures in `status` are approximate. */
uint64_t subject_resident_bytes(void) {
  static const char key[] = "\nRss:";
  char text[2048];
  snprintf(text, sizeof text, "/proc/%d/smaps_rollup", subject.pid);
  int fd = (int)need_call(open(text, O_RDONLY | O_CLOEXEC), text);
  text[need_call(read(fd, text, sizeof text - 1), "smaps_rollup")] = '\0';
  close(fd);
  const char *line = strstr(text, key);
  if (!line)
    fail("the server's memory is unknown");
  return strtoull(line + strlen(key), NULL, 10) * 1024;
}
