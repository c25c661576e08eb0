/*
 * Publishes the process's statistics, in a memfd that `gyre stat` opens through /proc/PID/fd.
 *
 * The kernel allows that to the process's own user and root, even where Yama forbids ptrace, and no
 * name is left behind. The fd is open only while the process has a loop, since programs count their
 * fds. The mapping stays, so the next loop's memfd starts with the same counts.
 */
#undef GYRE_WITHOUT_LIVE_STATS
#include "backend/sandbox.h"
#include "observer.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum { NOT_EXECUTABLE = 8 }; /* Linux 6.3's MFD_NOEXEC_SEAL, which a host may insist on */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Nothing that steers a write is read back from the shared memory. */
static struct segment {
  struct live_header *header; /* NULL until a loop has been published */
  uint64_t epoch;
  int fd;
  dev_t device;
  ino_t inode;
  unsigned capacity, used; /* records */
  unsigned open_loops;     /* listed or not */
  bool is_taken[LIVE_RECORDS_MAX];
} segment = {.fd = -1}, inherited = {.fd = -1};

static struct live_header private_header;
static uint64_t private_epoch;         /* of the process whose jobs that counts */
static struct live_record last_resort; /* for all loops that found no memory */
static const char *const *named_kinds;
static unsigned named_kind_count;

static size_t size_for(unsigned records) {
  return sizeof(struct live_header) + records * sizeof(struct live_record);
}

static struct live_record *record_at(unsigned index) {
  return (struct live_record *)(segment.header + 1) + index;
}

static void lock_segment(void) {
  finish_fork_early();
  pthread_mutex_lock(&lock);
}

/* ---- Names ---- */

static void write_names(struct live_header *header, const gyre_loop *loop) {
  static const char *const reasons[REASON_COUNT] = {
      [REASON_NEEDS_WORKER] = "needs_worker",
      [REASON_BEHIND_CHANGE] = "behind_change",
      [REASON_FD_IN_USE] = "fd_in_use",
      [REASON_POOL_BUSY] = "pool_busy",
      [REASON_POOL_NOT_STARTED] = "pool_not_started",
      [REASON_CACHED] = "cached",
      [REASON_NONBLOCKING] = "nonblocking",
      [REASON_OFFERED] = "ring_preferred",
      [REASON_NOT_CACHED] = "not_cached",
      [REASON_DIRECT_IO] = "direct_io",
      [REASON_UNTRUSTED_MOUNT] = "untrusted_file_system",
      [REASON_SPECIAL_FILE] = "special_file",
      [REASON_UNPROVEN] = "not_yet_proven",
      [REASON_ATIME_DUE] = "atime_due",
      [REASON_SHARED_POSITION] = "shared_position",
      [REASON_TOO_LARGE] = "too_large",
      [REASON_MAY_WRITE] = "may_write",
      [REASON_FAILS] = "may_fail",
      [REASON_TURN_BUDGET] = "turn_budget",
      [REASON_STALL_BACKOFF] = "stall_backoff",
      [REASON_SANDBOX] = "sandbox",
      [REASON_SETTING_OFF] = "setting_off",
      [REASON_NO_RING] = "no_ring",
  };
  if (!header->reasons[0][0]) {
    copy_text(header->release, sizeof header->release, gyre_version());
    for (unsigned i = 0; i < REASON_COUNT; i++)
      copy_text(header->reasons[i], LIVE_NAME_SIZE, reasons[i]);
    for (int kind = 0; kind < FIRST_NAMED_KIND; kind++) {
      gyre_description description;
      loop->observe.describe_op(&(gyre_op){.request.kind = kind}, &description);
      copy_text(header->kinds[kind], LIVE_NAME_SIZE, description.name);
    }
  }
  if (named_kinds && !header->names_kinds) {
    for (unsigned i = 0; i < named_kind_count; i++)
      if (named_kinds[i])
        copy_text(header->kinds[FIRST_NAMED_KIND + i], LIVE_NAME_SIZE, named_kinds[i]);
    header->names_kinds = 1;
  }
}

int gyre_name_job_kinds(const char *const *names, unsigned count) {
  if (!names || count > GYRE_JOB_KINDS_MAX)
    return -EINVAL;
  lock_segment();
  bool is_free = !named_kinds || named_kinds == names;
  if (!named_kinds) {
    named_kinds = names;
    named_kind_count = count;
  }
  pthread_mutex_unlock(&lock);
  return is_free ? 0 : -EEXIST;
}

/* ---- The memfd ---- */

/* The program may have closed all its fds, and that number may be a file of its own by now. */
static void close_memfd(struct segment *own) {
  struct stat about;
  if (own->fd >= 0 && fstat(own->fd, &about) == 0 && about.st_ino == own->inode &&
      about.st_dev == own->device)
    close(own->fd);
  own->fd = -1;
}

static void free_if_unused(struct segment *own) {
  if (!own->header || own->open_loops > 0)
    return;
  close_memfd(own);
  munmap(own->header, size_for(own->capacity));
  *own = (struct segment){.fd = -1};
}

/* A larger file than RLIMIT_FSIZE allows would raise SIGXFSZ. */
static unsigned records_allowed(void) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < size_for(0))
    return 0;
  uint64_t records = (limit.rlim_cur - size_for(0)) / sizeof(struct live_record);
  return records < LIVE_RECORDS_MAX ? (unsigned)records : LIVE_RECORDS_MAX;
}

/* A program that lacks a standard stream must not print into this. */
static int create_memfd(void) {
  int fd = memfd_create(LIVE_FILE_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING | NOT_EXECUTABLE);
  if (fd < 0 && errno == EINVAL)
    fd = memfd_create(LIVE_FILE_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (fd < 0 || fd > STDERR_FILENO)
    return fd;
  int higher = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  close(fd);
  return higher;
}

/* Pages are allocated only as records are used. Where the kernel does not overcommit, a first write
 * could then raise SIGBUS. Before Linux 5.14 there is no such advice, and the error is EINVAL. */
static bool allocate_pages(struct live_header *header, unsigned records) {
  return madvise(header, size_for(records), MADV_POPULATE_WRITE) == 0 ||
         (errno != EFAULT && errno != ENOMEM);
}

/* The seals keep the other causes of SIGBUS from both sides. */
static struct live_header *map_memfd(int fd, size_t size, struct stat *about) {
  if (fchmod(fd, S_IRUSR) != 0 || ftruncate(fd, (off_t)size) != 0 ||
      fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0 ||
      fstat(fd, about) != 0)
    return NULL;
  void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  return memory == MAP_FAILED ? NULL : memory;
}

/* No loop is open, so nothing writes to an earlier mapping. */
static void publish(void) {
  unsigned capacity = records_allowed();
  int fd = capacity > 0 && capacity >= segment.used ? create_memfd() : -1;
  if (fd < 0)
    return;
  struct stat about;
  struct live_header *header = map_memfd(fd, size_for(capacity), &about);
  if (!header || !allocate_pages(header, segment.used > 0 ? segment.used : 1)) {
    if (header)
      munmap(header, size_for(capacity));
    close(fd);
    return;
  }
  if (segment.header) {
    const size_t skipped = sizeof header->magic;
    memcpy((char *)header + skipped, (char *)segment.header + skipped,
           size_for(segment.used) - skipped);
    munmap(segment.header, size_for(segment.capacity));
  }
  header->version = LIVE_VERSION;
  header->header_size = sizeof *header;
  header->record_size = sizeof(struct live_record);
  header->pid = (uint64_t)getpid();
  segment.header = header;
  segment.epoch = fork_epoch();
  segment.capacity = capacity;
  segment.fd = fd;
  segment.device = about.st_dev;
  segment.inode = about.st_ino;
}

/* A child keeps its parent's memfd until it has used or destroyed each loop that counted there, as
 * it does those loops' own fds. */
static void leave_parent(const struct live_state *live) {
  if (private_epoch != fork_epoch() && private_header.pool.submitted > 0)
    private_header.pool = (struct live_pool){0};
  private_epoch = fork_epoch();
  if (segment.header && segment.epoch != fork_epoch()) {
    close_memfd(&inherited);
    inherited = segment;
    segment = (struct segment){.fd = -1};
  }
  if (inherited.header && live->header == inherited.header)
    inherited.open_loops--;
  free_if_unused(&inherited);
}

EARLY_CONSTRUCTOR static void handle_forks(void) {
  hold_across_forks(SEGMENT_LOCK, &lock, NULL);
}

/* For dlclose. A signal handler may exit while its thread has the lock. */
__attribute__((destructor)) static void unmap_segment(void) {
  if (pthread_mutex_trylock(&lock) != 0)
    return;
  free_if_unused(&segment);
  pthread_mutex_unlock(&lock);
}

/* ---- Records ---- */

static void take_shared_record(struct live_state *live) {
  unsigned index = 0;
  while (index < segment.capacity && segment.is_taken[index])
    index++;
  live->header = segment.header;
  segment.open_loops++;
  live->is_unlisted = index == segment.capacity ||
                      (index == segment.used && !allocate_pages(segment.header, index + 1));
  if (live->is_unlisted) {
    segment.header->unlisted_loops++;
    return;
  }
  segment.is_taken[index] = true;
  segment.used += index == segment.used;
  live->index = (int)index;
  live->record = record_at(index);
}

static void free_private_record(struct live_state *live) {
  if (live->index < 0 && live->record != &last_resort)
    gyre_free(live->record);
  live->record = NULL;
}

static void write_backend(struct live_record *record, const gyre_loop *loop) {
  copy_text(record->backend, sizeof record->backend, loop->backend.name);
  copy_text(record->backend_reason, sizeof record->backend_reason, loop->backend.reason);
}

static void open_record(struct live_state *live, const gyre_loop *loop) {
  struct live_record *record = live->record;
  memcpy(live->socket_calls, record->socket_calls, sizeof live->socket_calls);
  write_backend(record, loop);
  record->loops++;
  store_word(&record->open, stopwatch_switch(record->open, WATCH_RUNNING, live->opened_ns));
}

void live_attach(struct live_state *live) {
  const gyre_loop *loop = GYRE_CONTAINER_OF(live, gyre_loop, observe.live);
  int saved = errno;
  free_private_record(live);
  bool is_wanted = settings_get(&loop->settings, "live_stats", 1);
  lock_segment();
  leave_parent(live);
  *live = (struct live_state){
      .epoch = fork_epoch(), .header = &private_header, .index = -1, .opened_ns = real_clock_ns()};
  if (is_wanted && segment.fd < 0 && sandbox_allows(FEATURE_LIVE_STATS, live->opened_ns))
    publish();
  if (is_wanted && segment.fd >= 0)
    take_shared_record(live);
  write_names(live->header, loop);
  if (live->record) {
    open_record(live, loop);
    store_word(&segment.header->record_count, segment.used);
    store_word(&segment.header->magic, LIVE_MAGIC);
  }
  pthread_mutex_unlock(&lock);
  if (!live->record && (live->record = allocate_zeroed(sizeof *live->record)))
    open_record(live, loop);
  if (!live->record)
    live->record = &last_resort;
  errno = saved;
}

void live_describe_backend(gyre_loop *loop) {
  if (loop->observe.live.epoch == fork_epoch())
    write_backend(loop->observe.live.record, loop);
  else
    live_attach(&loop->observe.live);
}

static void release_shared_record(struct live_state *live) {
  struct live_record *record = live->record;
  uint64_t now_ns = real_clock_ns();
  live_switch(live, WATCH_STOPPED, now_ns);
  memcpy(record->socket_calls, live->socket_calls, sizeof live->socket_calls);
  store_word(&record->open, stopwatch_switch(record->open, WATCH_STOPPED, now_ns));
  lock_segment();
  if (live->is_unlisted)
    segment.header->unlisted_loops--;
  else
    segment.is_taken[live->index] = false;
  if (--segment.open_loops == 0)
    close_memfd(&segment);
  pthread_mutex_unlock(&lock);
}

void live_detach(struct live_state *live) {
  if (!live->record)
    return;
  if (!is_this_process(live->epoch)) {
    lock_segment();
    leave_parent(live);
    pthread_mutex_unlock(&lock);
  } else if (live->header != &private_header) {
    release_shared_record(live);
  }
  free_private_record(live);
}
