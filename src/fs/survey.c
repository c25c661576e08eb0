/*
 * Surveys: what a worker finds out around a call that the loop's thread did not dare to make, so
 * that it may make the next. A job's `source.reserved` is the number of its slot, from 1.
 */
#include "state.h"

#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/statfs.h>

/* A walk that takes longer is of too large a file, or of a map that is only partly in memory. */
enum { WALK_LIMIT_NS = 2 * NS_PER_MS, EXTENTS_PER_CALL = 64, BYTES_PER_CALL = 4 << 20 };

static struct slot {
  _Atomic uint64_t epoch; /* of the process that has taken it, so a forked child finds all free */
  struct survey survey;
  const ssize_t *result;
  long switches;
} slots[UINT8_MAX];

/* ---- The questions ---- */

/* A thread that wakes a FUSE daemon may be preempted by it before it can sleep, so both kinds
 * count. -1 if they cannot be counted. */
static long count_context_switches(void) {
  struct rusage usage;
  if (!sandbox_allows(FEATURE_SLEEP_COUNTS, real_clock_ns()) ||
      getrusage(RUSAGE_THREAD, &usage) != 0)
    return -1;
  return usage.ru_nvcsw + usage.ru_nivcsw;
}

/* Btrfs also reads checksums as a read starts, and ext3's indirect blocks have no bound. */
static bool needs_only_its_extents(int fd) {
  struct statfs system;
  int flags = 0;
  if (fstatfs(fd, &system) != 0)
    return false;
  return system.f_type == XFS_SUPER_MAGIC ||
         (system.f_type == EXT4_SUPER_MAGIC && ioctl(fd, FS_IOC_GETFLAGS, &flags) == 0 &&
          (flags & (FS_EXTENT_FL | FS_VERITY_FL | FS_ENCRYPT_FL | FS_DAX_FL)) == FS_EXTENT_FL);
}

/* The walk leaves the map in memory. */
static bool walk_extents(int fd) {
  union {
    struct fiemap map;
    char bytes[sizeof(struct fiemap) + EXTENTS_PER_CALL * sizeof(struct fiemap_extent)];
  } reply;
  uint64_t limit_ns = real_clock_ns() + WALK_LIMIT_NS;
  for (uint64_t start = 0; real_clock_ns() < limit_ns;) {
    memset(&reply, 0, sizeof reply);
    reply.map.fm_start = start;
    reply.map.fm_length = FIEMAP_MAX_OFFSET - start;
    reply.map.fm_extent_count = EXTENTS_PER_CALL;
    if (ioctl(fd, FS_IOC_FIEMAP, &reply) != 0)
      return false;
    if (reply.map.fm_mapped_extents < EXTENTS_PER_CALL)
      return true;
    const struct fiemap_extent *last = &reply.map.fm_extents[EXTENTS_PER_CALL - 1];
    start = last->fe_logical + last->fe_length;
  }
  return false;
}

static bool walk_pages(int fd, uint64_t size) {
  uint64_t limit_ns = real_clock_ns() + WALK_LIMIT_NS;
  for (uint64_t start = 0; start < size; start += BYTES_PER_CALL) {
    uint64_t end = size - start < BYTES_PER_CALL ? size : start + BYTES_PER_CALL;
    if (real_clock_ns() > limit_ns || pages_are_cached(fd, start, end) != RESIDENT)
      return false;
  }
  return true;
}

static bool is_same_file(const struct survey *survey) {
  struct statx about;
  return statx(survey->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, READ_MASK | MOUNT_ID_MASK,
               &about) == 0 &&
         file_key(&about) == survey->file;
}

/* Another worker may close the fd meanwhile, and its number be reused. */
static void survey_file(const struct survey *survey, ssize_t result) {
  uint64_t now_ns = real_clock_ns();
  if (!sandbox_allows(FEATURE_FILE_FACTS, now_ns) || !is_same_file(survey))
    return;
  bool is_cached = ((survey->questions & SURVEY_WHOLE_READ) && result == (ssize_t)survey->size) ||
                   walk_pages(survey->fd, survey->size);
  bool is_mapped = sandbox_also_allows(FEATURE_BLOCK_MAPS) && needs_only_its_extents(survey->fd) &&
                   walk_extents(survey->fd);
  if (!is_same_file(survey))
    return;
  fact_note(survey->file, FACT_CACHED, is_cached ? now_ns + TRUST_NS : now_ns);
  fact_note(survey->file, FACT_MAPPED, is_mapped ? now_ns + TRUST_NS : now_ns);
}

static void note_quick_call(const struct survey *survey) {
  uint64_t now_ns = real_clock_ns();
  fact_note(call_key(survey->mount, survey->call), FACT_SUSPECT, now_ns);
  if (survey->file)
    fact_note(call_key(survey->file, survey->call), FACT_WAS_QUICK, now_ns + LONG_TRUST_NS);
}

static void answer(const struct slot *slot, const gyre_loop *loop) {
  const struct survey *survey = &slot->survey;
  ssize_t result = *slot->result;
  if (slot->switches >= 0 && result >= 0 && count_context_switches() == slot->switches)
    note_quick_call(survey);
  if ((survey->questions & SURVEY_OPEN) && result >= 0)
    position_claim(loop, (int)result);
  if (survey->questions & SURVEY_MOUNT)
    mount_look_up(survey->mount, survey->listed_mount, true);
  if (survey->questions & SURVEY_FILE)
    survey_file(survey, result);
}

/* ---- Slots ---- */

static void follow_job(gyre_job *job, enum job_step step) {
  struct slot *slot = &slots[job->source.reserved - 1];
  if (step == JOB_STARTS) {
    slot->switches = slot->survey.questions & SURVEY_SLEEP ? count_context_switches() : -1;
    return;
  }
  if (step == JOB_RAN)
    answer(slot, job->loop);
  job->source.reserved = 0;
  atomic_store_explicit(&slot->epoch, 0, memory_order_release);
}

/* A few places are tried, from where this thread left off. Without one there is no survey. */
static struct slot *take_slot(void) {
  enum { TRIES = 8 };
  static _Thread_local unsigned next;
  for (int i = 0; i < TRIES; i++) {
    struct slot *slot = &slots[next++ % COUNT_OF(slots)];
    uint64_t epoch = atomic_load_explicit(&slot->epoch, memory_order_relaxed);
    if (epoch != fork_epoch() && atomic_compare_exchange_strong(&slot->epoch, &epoch, fork_epoch()))
      return slot;
  }
  return NULL;
}

void survey_attach(gyre_loop *loop, gyre_job *job, const ssize_t *result) {
  struct slot *slot = loop->fs.survey.questions ? take_slot() : NULL;
  job->source.reserved = slot ? (uint8_t)(slot - slots + 1) : 0;
  if (slot) {
    slot->survey = loop->fs.survey;
    slot->result = result;
    if (!loop->thread.follow_job)
      loop->thread.follow_job = follow_job;
  }
  loop->fs.survey.questions = 0;
}
