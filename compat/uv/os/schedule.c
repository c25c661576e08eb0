/* Where threads and processes run, and with what priority. */
#include "cgroup.h"
#include "fd.h"

#include <sched.h>
#include <sys/resource.h>

int uv_cpumask_size(void) {
  return CPU_SETSIZE;
}

int uv_thread_getcpu(void) {
  return (int)or_error(sched_getcpu());
}

int uv_thread_getaffinity(uv_thread_t *tid, char *cpumask, size_t mask_size) {
  if (mask_size < CPU_SETSIZE)
    return UV_EINVAL;
  cpu_set_t set;
  int error = pthread_getaffinity_np(*tid, sizeof set, &set);
  for (size_t cpu = 0; !error && cpu < CPU_SETSIZE; cpu++)
    cpumask[cpu] = (char)(CPU_ISSET(cpu, &set) != 0);
  return -error;
}

int uv_thread_setaffinity(uv_thread_t *tid, char *cpumask, char *oldmask, size_t mask_size) {
  if (mask_size < CPU_SETSIZE)
    return UV_EINVAL;
  int error = oldmask ? uv_thread_getaffinity(tid, oldmask, mask_size) : 0;
  if (error)
    return error;
  cpu_set_t set;
  CPU_ZERO(&set);
  for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
    if (cpumask[cpu])
      CPU_SET(cpu, &set);
  return -pthread_setaffinity_np(*tid, sizeof set, &set);
}

unsigned int uv_available_parallelism(void) {
  cpu_set_t set;
  /* The call fails on a machine with more CPUs than the set holds. */
  long cpus =
      sched_getaffinity(0, sizeof set, &set) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&set);
  uint64_t quota = cgroup_cpu_quota();
  if (cpus < 1 || quota < 1)
    return 1;
  return (unsigned)(quota < (uint64_t)cpus ? quota : (uint64_t)cpus);
}

int uv_os_getpriority(uv_pid_t pid, int *priority) {
  if (!priority)
    return UV_EINVAL;
  errno = 0;
  int value = getpriority(PRIO_PROCESS, (id_t)pid);
  if (value == -1 && errno)
    return -errno;
  *priority = value;
  return 0;
}

int uv_os_setpriority(uv_pid_t pid, int priority) {
  if (priority < UV_PRIORITY_HIGHEST || priority > UV_PRIORITY_LOW)
    return UV_EINVAL;
  return (int)or_error(setpriority(PRIO_PROCESS, (id_t)pid, priority));
}

/* The default policy has only nice values. Those go by kernel id, and we know only our own. */
static bool goes_by_nice(uv_thread_t thread, int policy) {
  return policy == SCHED_OTHER && pthread_equal(thread, pthread_self());
}

int uv_thread_getpriority(uv_thread_t tid, int *priority) {
  if (!priority)
    return UV_EINVAL;
  int policy;
  struct sched_param parameters;
  int error = pthread_getschedparam(tid, &policy, &parameters);
  if (error)
    return -error;
  if (goes_by_nice(tid, policy))
    return uv_os_getpriority(gettid(), priority);
  *priority = parameters.sched_priority;
  return 0;
}

int uv_thread_setpriority(uv_thread_t tid, int priority) {
  const int lowest = UV_THREAD_PRIORITY_LOWEST;
  const int highest = UV_THREAD_PRIORITY_HIGHEST;
  if (priority < lowest || priority > highest)
    return UV_EINVAL;
  int policy;
  struct sched_param parameters;
  int error = pthread_getschedparam(tid, &policy, &parameters);
  if (error)
    return -error;
  if (goes_by_nice(tid, policy))
    return uv_os_setpriority(gettid(), -2 * priority);
  int least = sched_get_priority_min(policy);
  int span = sched_get_priority_max(policy) - least;
  int wanted = least + span * (priority - lowest) / (highest - lowest);
  if (wanted == parameters.sched_priority)
    return 0;
  parameters.sched_priority = wanted;
  return -pthread_setschedparam(tid, policy, &parameters);
}
