/* Whether the trace's disk can take more without harm to the program. */
#include "observer.h"

#include <sys/resource.h>
#include <sys/statfs.h>

enum { FREE_BYTES_MIN = 256 << 10 };

/* The program may need the space. And a Btrfs that is nearly full makes each write wait while it
 * looks for more. A file system that gives no figures is taken to have room. */
bool disk_has_room(int fd, uint64_t trace_bytes) {
  struct statfs disk;
  if (fstatfs(fd, &disk) != 0 || disk.f_blocks == 0)
    return true;
  uint64_t free_bytes = disk.f_bavail * (uint64_t)disk.f_frsize;
  return free_bytes >= FREE_BYTES_MIN && free_bytes >= trace_bytes;
}

/* A wait is forgiven after this many times its length. A single one never ends a trace, as the
 * process may only have been stopped. */
enum { FORGIVEN_AFTER = 20 };
enum { SHORTEST_NS = 2 * NS_PER_MS, LONGEST_NS = 150 * NS_PER_MS, ALLOWED_NS = 250 * NS_PER_MS };

/* A call that was merely preempted adds none. */
static long count_sleeps(void) {
  struct rusage usage = {0};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

void disk_call_begin(struct disk_waits *waits) {
  waits->sleeps = count_sleeps();
  waits->start_ns = real_clock_ns();
}

void disk_call_end(struct disk_waits *waits) {
  uint64_t now_ns = real_clock_ns();
  uint64_t wait_ns = now_ns - waits->start_ns;
  if (wait_ns < SHORTEST_NS || count_sleeps() == waits->sleeps)
    return;
  uint64_t forgiven_ns = (waits->start_ns - waits->last_end_ns) / FORGIVEN_AFTER;
  waits->total_ns -= forgiven_ns < waits->total_ns ? forgiven_ns : waits->total_ns;
  waits->total_ns += wait_ns < LONGEST_NS ? wait_ns : LONGEST_NS;
  waits->last_end_ns = now_ns;
}

bool disk_is_too_slow(const struct disk_waits *waits) {
  return waits->total_ns > ALLOWED_NS;
}
