/*
 * Binds a worker to one CPU, and frees it again.
 *
 * The pool never binds its first worker, so that one shows where workers may run, also after
 * `taskset -a` or a change of cpuset. It is the `model`.
 */
#include "state.h"

#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>

static bool get_cpus(pthread_t thread, cpu_set_t *cpus) {
  return pthread_getaffinity_np(thread, sizeof *cpus, cpus) == 0;
}

static bool set_cpus(pthread_t thread, const cpu_set_t *cpus) {
  return pthread_setaffinity_np(thread, sizeof *cpus, cpus) == 0;
}

static cpu_set_t only(int cpu) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET((unsigned)cpu, &cpus);
  return cpus;
}

static bool has_cpus(pthread_t thread, const cpu_set_t *cpus) {
  cpu_set_t own;
  return get_cpus(thread, &own) && CPU_EQUAL(&own, cpus);
}

/* The kernel makes the id of a thread's clock from the thread's own. */
static pid_t id_of(pthread_t thread) {
  clockid_t clock = 0;
  pthread_getcpuclockid(thread, &clock);
  return ~(clock >> 3);
}

/* musl's sched_getscheduler only returns ENOSYS. */
static long policy_of(pid_t id) {
  return syscall(SYS_sched_getscheduler, id);
}

/* Otherwise one could keep the other from the CPU for long. This thread can also move to another
 * while the worker makes a long call. */
static bool shares_cpu_fairly(pthread_t worker) {
  cpu_set_t own;
  pid_t id = id_of(worker);
  return (policy_of(0) & ~SCHED_RESET_ON_FORK) == SCHED_OTHER && policy_of(id) == SCHED_OTHER &&
         getpriority(PRIO_PROCESS, (id_t)id_of(pthread_self())) ==
             getpriority(PRIO_PROCESS, (id_t)id) &&
         get_cpus(pthread_self(), &own) && CPU_COUNT(&own) > 1;
}

bool affinity_bind(pthread_t thread, pthread_t model, int old_cpu, int cpu) {
  cpu_set_t allowed;
  if (!sandbox_allows(FEATURE_AFFINITY, real_clock_ns()) || !get_cpus(model, &allowed) ||
      CPU_COUNT(&allowed) < 2 || !CPU_ISSET((unsigned)cpu, &allowed) || !shares_cpu_fairly(thread))
    return false;
  /* A program that has placed this worker itself keeps its choice. */
  const cpu_set_t before = old_cpu == NO_CPU ? allowed : only(old_cpu);
  const cpu_set_t after = only(cpu);
  return has_cpus(thread, &before) && (old_cpu == cpu || set_cpus(thread, &after));
}

bool affinity_free(pthread_t thread, pthread_t model, int cpu) {
  cpu_set_t allowed;
  if (!sandbox_allows(FEATURE_AFFINITY, real_clock_ns()) || !get_cpus(model, &allowed))
    return false;
  if (cpu != NO_CPU) {
    const cpu_set_t bound = only(cpu);
    if (!has_cpus(thread, &bound))
      return true;
  }
  /* The kernel remembers a narrower set, and would keep to it if the cpuset grew. */
  cpu_set_t all;
  memset(&all, 0xff, sizeof all);
  if (!set_cpus(thread, &all) || !has_cpus(thread, &allowed))
    set_cpus(thread, &allowed);
  return true;
}
