#include "quiet_machine.h"
#include "check.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <time.h>

#define EXPORTED __attribute__((visibility("default")))

/* A look-up that fails has no side effect, so a path that is not cached fails them all. */
enum { LOOKUP_TRIES = 2000 };

typedef long syscall_fn(long number, long a, long b, long c, long d, long e, long f);
EXPORTED syscall_fn retrying_syscall __asm__("syscall");

long retrying_syscall(long number, long a, long b, long c, long d, long e, long f) {
  static syscall_fn *_Atomic found;
  if (!atomic_load(&found))
    atomic_store(&found, (syscall_fn *)dlsym(RTLD_NEXT, "syscall"));
  syscall_fn *real = atomic_load(&found);
  long result;
  int tries = number == SYS_openat2 ? LOOKUP_TRIES : 1;
  do
    result = real(number, a, b, c, d, e, f);
  while (result < 0 && errno == EAGAIN && --tries > 0);
  return result;
}

static _Atomic uint64_t capped_ns = 1000 * MS, last_real_ns;

void advance_clock_ms(unsigned ms) {
  atomic_fetch_add(&capped_ns, ms * MS);
}

EXPORTED int clock_gettime(clockid_t clock, struct timespec *now) {
  int error = (int)syscall(SYS_clock_gettime, clock, now);
  if (error || clock != CLOCK_MONOTONIC)
    return error;
  uint64_t real_ns = (uint64_t)now->tv_sec * 1000 * MS + (uint64_t)now->tv_nsec;
  uint64_t before_ns = atomic_exchange(&last_real_ns, real_ns);
  uint64_t gap_ns = real_ns > before_ns ? real_ns - before_ns : 0;
  uint64_t step_ns = gap_ns < MS ? gap_ns : MS;
  uint64_t now_ns = atomic_fetch_add(&capped_ns, step_ns) + step_ns;
  *now = (struct timespec){(time_t)(now_ns / (1000 * MS)), (long)(now_ns % (1000 * MS))};
  return 0;
}
