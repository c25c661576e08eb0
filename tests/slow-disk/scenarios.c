/*
 * Usage: PROGRAM BACKEND DEVICE TYPE CONTROL MOUNT_POINT SCENARIO
 *        PROGRAM                                                    lists the scenarios
 *
 * Mounts the device afresh, so that nothing of it is cached, and runs one scenario. It passes if
 * the disk held a request, the timer fired during every hold, and the bytes are right.
 */
#include "api.h"
#include "control.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>

/* Debian 12's kernel headers do not export this. */
#define EXT4_IOC_CLEAR_ES_CACHE _IO('f', 40)

/* A file is EXTENTS single blocks with holes between them, so its block map takes many blocks of
 * the disk. The PROBES are far enough apart that each needs another one of those. */
enum { BLOCK = 4096, WORDS = BLOCK / sizeof(uint64_t), STRIDE = 4 * BLOCK, EXTENTS = 4096 };
enum { PROBES = 2 * FEW_REQUESTS, WARM_ROUNDS = 64, PAUSE_TICKS = 300, TIME_LIMIT_S = 30 };
enum { TRUSTED_EXTENTS = 1024, WARM_TICKS = 10, MAPPING_TICKS = 3000 };

static const char *device, *type, *mount_point;
static struct control *control;
static _Alignas(BLOCK) uint64_t blocks[MAX_REQUESTS][WORDS];
/* Part of every word of a file. It is 0 in "read", and new in each run that writes. */
static uint64_t stamp;
/* The file that is read. A loop never trusts a block map as large as the first one's. */
static const char *read_path = "read";
static int extents = EXTENTS;

#define CHECK(call)                                                                                \
  do {                                                                                             \
    if ((call) < 0)                                                                                \
      err(EXIT_FAILURE, "%s", #call);                                                              \
  } while (0)

/* ---- The disk ---- */

static void mount_disk(void) {
  CHECK(mount(device, mount_point, type, MS_RELATIME, NULL));
  CHECK(chdir(mount_point));
}

static void unmount_disk(void) {
  CHECK(chdir("/"));
  CHECK(umount(mount_point));
}

static void tick(void) {
  control->ticks++;
}

static void begin_holding(void) {
  control->held = 0;
  control->holding = true;
}

static void end_holding(void) {
  control->holding = false;
  if (control->held == 0)
    errx(EXIT_FAILURE, "no request reached the disk, so nothing was tested");
}

/* ---- Bytes ---- */

static off_t probe_offset(int probe) {
  return (off_t)((probe + 1) * (extents / PROBES) - 1) * STRIDE;
}

static uint64_t word_at(off_t offset, size_t index) {
  return stamp + (uint64_t)offset + index + 1;
}

static void fill_block(uint64_t *block, off_t offset) {
  for (size_t i = 0; i < WORDS; i++)
    block[i] = word_at(offset, i);
}

static void check_block(const uint64_t *block, off_t offset) {
  for (size_t i = 0; i < WORDS; i++)
    if (block[i] != word_at(offset, i))
      errx(EXIT_FAILURE, "wrong bytes in the block at %lld", (long long)offset);
}

static void renew_stamp(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  stamp = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Reads the probes back from the disk, without the loop. */
static void check_written(const char *path) {
  int fd;
  CHECK(fd = open(path, O_RDONLY | O_DIRECT));
  for (int probe = 0; probe < PROBES; probe++) {
    memset(blocks[0], 0, BLOCK);
    CHECK(pread(fd, blocks[0], BLOCK, probe_offset(probe)));
    check_block(blocks[0], probe_offset(probe));
  }
  close(fd);
}

/* ---- Requests through the loop ---- */

static int run_request(struct request request) {
  api_run(&request, 1);
  if (request.result < 0)
    errx(EXIT_FAILURE, "a request of kind %d: %s", request.kind, strerror((int)-request.result));
  return (int)request.result;
}

static int open_file(const char *path, int flags) {
  return run_request((struct request){.kind = OPEN, .path = path, .flags = flags});
}

static void close_file(int fd) {
  run_request((struct request){.kind = CLOSE, .fd = fd});
}

/* Reads or writes a block at each offset, all at once. */
static void transfer(int kind, int fd, const off_t *offsets, size_t count) {
  struct request requests[MAX_REQUESTS];
  memset(blocks, 0, count * BLOCK);
  for (size_t i = 0; i < count; i++) {
    requests[i] = (struct request){
        .kind = kind, .fd = fd, .buffer = (char *)blocks[i], .length = BLOCK, .offset = offsets[i]};
    if (kind == WRITE)
      fill_block(blocks[i], offsets[i]);
  }
  api_run(requests, count);
  for (size_t i = 0; i < count; i++) {
    if (requests[i].result != BLOCK)
      errx(EXIT_FAILURE, "the transfer at %lld gave %zd", (long long)offsets[i],
           requests[i].result);
    check_block(blocks[i], offsets[i]);
  }
}

/* Half of the probes one at a time, and then the other half together. */
static void transfer_probes(int kind, int fd) {
  off_t offsets[PROBES];
  for (int probe = 0; probe < PROBES; probe++)
    offsets[probe] = probe_offset(probe);
  for (int probe = 0; probe < FEW_REQUESTS; probe++)
    transfer(kind, fd, &offsets[probe], 1);
  transfer(kind, fd, &offsets[FEW_REQUESTS], FEW_REQUESTS);
}

static void transfer_probes_held(int kind, int fd) {
  begin_holding();
  transfer_probes(kind, fd);
  end_holding();
}

/* The ring takes several reads together only from a file that is GYRE_FILE_MAPPED. */
static bool can_see_mapping(void) {
  return api_ring_bytes() >= 0 && (strcmp(type, "ext4") == 0 || strcmp(type, "xfs") == 0);
}

static void read_until_mapped(int fd) {
  static const off_t start[FEW_REQUESTS] = {0};
  for (unsigned begun = control->ticks; control->ticks - begun < MAPPING_TICKS;) {
    ssize_t before = api_ring_bytes();
    transfer(READ, fd, start, FEW_REQUESTS);
    if (can_see_mapping() ? api_ring_bytes() - before == (ssize_t)FEW_REQUESTS * BLOCK
                          : control->ticks - begun >= WARM_TICKS)
      return;
  }
  errx(EXIT_FAILURE, "the file never became mapped, so nothing was tested");
}

/* Brings the probes' part of the block map into memory, and gives the loop a history of quick
 * requests on this file. */
static int open_warm(int kind) {
  if (kind == READ) {
    read_path = "trusted";
    extents = TRUSTED_EXTENTS;
  }
  int fd = kind == READ ? open_file(read_path, O_RDONLY | O_DIRECT)
                        : open_file("written", O_WRONLY | O_DIRECT);
  for (int round = 0; round < WARM_ROUNDS; round++)
    transfer_probes(kind, fd);
  if (kind == READ)
    read_until_mapped(fd);
  return fd;
}

/* A tick takes at least a millisecond. */
static void pause_program(void) {
  for (unsigned start = control->ticks; control->ticks - start < PAUSE_TICKS;)
    api_turn();
}

/* ---- A block map that is not in memory ---- */

static void read_file_cold(int flags) {
  int fd = open_file(read_path, flags);
  transfer_probes_held(READ, fd);
  close_file(fd);
}

static void read_cold(void) {
  read_file_cold(O_RDONLY | O_DIRECT);
}

static void read_buffered(void) {
  read_file_cold(O_RDONLY);
}

/* Readahead leaves a mark on a cached page, and the read that meets it starts more. */
static void read_in_sequence(void) {
  enum { STEP = 4 * STRIDE };
  int fd = open_file("read", O_RDONLY | O_NOATIME);
  begin_holding();
  for (off_t offset = 0; offset < EXTENTS / 4 * STRIDE; offset += STEP) {
    run_request((struct request){
        .kind = READ, .fd = fd, .buffer = (char *)blocks, .length = STEP, .offset = -1});
    check_block(blocks[0], offset);
    api_turn();
  }
  end_holding();
  close_file(fd);
}

static void read_after_start(void) {
  static const off_t start[FEW_REQUESTS] = {0, STRIDE, 2 * STRIDE, 3 * STRIDE};
  int fd = open_file("read", O_RDONLY | O_DIRECT);
  for (int round = 0; round < WARM_ROUNDS; round++) {
    for (int i = 0; i < FEW_REQUESTS; i++)
      transfer(READ, fd, &start[i], 1);
    transfer(READ, fd, start, FEW_REQUESTS);
  }
  transfer_probes_held(READ, fd);
  close_file(fd);
}

/* The file stays open. Only ext3 and ext4 can be told to forget an open file's block map. */
static void read_after_eviction(void) {
  int fd = open_warm(READ);
  int device_fd;
  CHECK(syncfs(fd));
  if (ioctl(fd, EXT4_IOC_CLEAR_ES_CACHE) != 0 && strncmp(type, "ext", 3) == 0)
    err(EXIT_FAILURE, "EXT4_IOC_CLEAR_ES_CACHE");
  CHECK(device_fd = open(device, O_RDONLY));
  CHECK(ioctl(device_fd, BLKFLSBUF));
  close(device_fd);
  pause_program();
  transfer_probes_held(READ, fd);
  close_file(fd);
}

/* Every file system forgets the map. The file comes back with its device, inode and fd numbers. */
static void read_after_remount(void) {
  close_file(open_warm(READ));
  unmount_disk();
  mount_disk();
  pause_program();
  read_cold();
}

static void write_file_cold(const char *path, int flags) {
  renew_stamp();
  int fd = open_file(path, O_WRONLY | O_DIRECT | flags);
  transfer_probes_held(WRITE, fd);
  close_file(fd);
  check_written(path);
}

static void overwrite_cold(void) {
  write_file_cold("written", 0);
}

static void write_new_blocks(void) {
  write_file_cold("new", O_CREAT | O_TRUNC);
}

/* ---- A block map that is trusted, and more reads than the disk's queue holds ---- */

static void read_mapped(void) {
  int fd = open_warm(READ);
  transfer_probes_held(READ, fd);
  close_file(fd);
}

static void read_deeply(int flags) {
  off_t offsets[MAX_REQUESTS];
  for (int i = 0; i < MAX_REQUESTS; i++)
    offsets[i] = (off_t)(i + 1) * STRIDE;
  int fd = open_file("dense", flags);
  read_until_mapped(fd);
  ssize_t before = api_ring_bytes();
  begin_holding();
  transfer(READ, fd, offsets, MAX_REQUESTS);
  end_holding();
  if (can_see_mapping() && api_ring_bytes() - before <= (ssize_t)FEW_REQUESTS * BLOCK)
    errx(EXIT_FAILURE, "the reads were not mapped, so nothing was tested");
  close_file(fd);
}

static void read_deep_direct(void) {
  read_deeply(O_RDONLY | O_DIRECT);
}

static void read_deep_buffered(void) {
  read_deeply(O_RDONLY);
}

/* ---- The journal ---- */

static void sync_dirty_file(void) {
  int fd = open_file("written", O_WRONLY);
  for (int kind = FSYNC; kind <= FDATASYNC; kind++) {
    renew_stamp();
    transfer_probes(WRITE, fd);
    begin_holding();
    run_request((struct request){.kind = kind, .fd = fd});
    end_holding();
    check_written("written");
  }
  close_file(fd);
}

static void *commit(void *fd) {
  CHECK(fsync(*(const int *)fd));
  return NULL;
}

/* Backdating the file makes an update of its times due, and puts its inode in the running
 * transaction. The transfers start when the disk holds that transaction's commit. No tick comes
 * before them, so the commit cannot end first. */
static void transfer_during_commit(int kind, int fd) {
  static const struct timespec long_ago[2] = {{.tv_sec = 1}, {.tv_sec = 1}};
  CHECK(syncfs(fd));
  CHECK(futimens(fd, long_ago));
  begin_holding();
  pthread_t thread;
  if ((errno = pthread_create(&thread, NULL, commit, &fd)))
    err(EXIT_FAILURE, "pthread_create");
  while (control->held == 0)
    usleep(100);
  /* A timer that is overdue fires before the submission, but only once. */
  transfer_probes(kind, fd);
  end_holding();
  pthread_join(thread, NULL);
}

static void read_with_atime_due(void) {
  int fd = open_warm(READ);
  transfer_during_commit(READ, fd);
  close_file(fd);
}

static void read_cached_with_atime_due(void) {
  read_path = "dense";
  extents = EXTENTS * BLOCK / STRIDE;
  int fd = open_file(read_path, O_RDONLY);
  while (read(fd, blocks, sizeof blocks) > 0)
    continue;
  for (int round = 0; round < WARM_ROUNDS; round++)
    transfer_probes(READ, fd);
  transfer_during_commit(READ, fd);
  close_file(fd);
}

static void write_with_mtime_due(void) {
  int fd = open_warm(WRITE);
  renew_stamp();
  transfer_during_commit(WRITE, fd);
  struct stat status;
  CHECK(fstat(fd, &status));
  if (status.st_mtime == 1)
    errx(EXIT_FAILURE, "the writes did not update mtime");
  close_file(fd);
  check_written("written");
}

/* ---- Others who wait for the disk ---- */

/* The child holds the lock on the position while the disk holds its read. */
static void read_at_shared_position(void) {
  int fd = open_file("dense", O_RDONLY | O_NOATIME);
  pid_t child;
  begin_holding();
  CHECK(child = fork());
  if (child == 0)
    _exit(read(fd, blocks[0], BLOCK) != BLOCK);
  while (control->held == 0)
    usleep(100);
  run_request((struct request){
      .kind = READ, .fd = fd, .buffer = (char *)blocks, .length = BLOCK, .offset = -1});
  end_holding();
  check_block(blocks[0], BLOCK);
  CHECK(waitpid(child, NULL, 0));
  close_file(fd);
}

/* After a truncate, the next close of any fd writes the file out. */
static void close_beside_writer(void) {
  int writer;
  CHECK(writer = open("log", O_WRONLY | O_CREAT, 0600));
  CHECK(write(writer, blocks, BLOCK));
  CHECK(fsync(writer));
  int fd = open_file("log", O_RDONLY);
  CHECK(ftruncate(writer, 0));
  for (int i = 0; i < 4; i++)
    CHECK(write(writer, blocks, sizeof blocks));
  begin_holding();
  close_file(fd);
  run_request((struct request){.kind = FSYNC, .fd = writer});
  end_holding();
  close(writer);
}

/* As in a container whose image is fetched on demand: the lower layer's server is the disk. */
static void read_through_overlay(void) {
  char options[256];
  snprintf(options, sizeof options, "lowerdir=%s.disk:%s", mount_point, mount_point);
  CHECK(mount("overlay", mount_point, "overlay", MS_RDONLY, options));
  CHECK(chdir(mount_point));
  begin_holding();
  for (int round = 0; round < PROBES; round++) {
    int fd = open_file("image", O_RDONLY);
    if (run_request((struct request){
            .kind = READ, .fd = fd, .buffer = (char *)blocks, .length = BLOCK}) != BLOCK)
      errx(EXIT_FAILURE, "a read was short");
    close_file(fd);
  }
  end_holding();
  unmount_disk();
}

/* The layer is local, and the file's last reads have been quick. */
static void read_overlay_after_eviction(void) {
  static const off_t start = 0;
  char options[256];
  snprintf(options, sizeof options, "lowerdir=%s:%s.disk", mount_point, mount_point);
  CHECK(mount("overlay", mount_point, "overlay", MS_RDONLY, options));
  CHECK(chdir(mount_point));
  for (int round = 0; round <= WARM_ROUNDS; round++) {
    int fd = open_file("small", O_RDONLY | O_NOATIME);
    if (round == WARM_ROUNDS) {
      posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
      begin_holding();
    }
    transfer(READ, fd, &start, 1);
    close_file(fd);
  }
  end_holding();
  unmount_disk();
}

/* ---- The program ---- */

static void make_file(const char *path, int count, off_t stride) {
  int fd;
  CHECK(fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600));
  CHECK(ftruncate(fd, count * stride));
  for (off_t offset = 0; offset < count * stride; offset += stride) {
    fill_block(blocks[0], offset);
    CHECK(pwrite(fd, blocks[0], BLOCK, offset));
  }
  CHECK(fsync(fd));
  close(fd);
}

static void make_files(void) {
  make_file("read", EXTENTS, STRIDE);
  make_file("trusted", TRUSTED_EXTENTS, STRIDE);
  make_file("written", EXTENTS, STRIDE);
  make_file("dense", EXTENTS, BLOCK);
  make_file("small", PROBES, BLOCK);
}

static const struct scenario {
  const char *name;
  void (*run)(void);
  const char *options; /* for $GYRE_OPTIONS */
} scenarios[] = {
    {"make-files", make_files}, /* not listed, as it is no test */
    {"read-cold", read_cold},
    {"read-after-start", read_after_start},
    {"read-after-eviction", read_after_eviction},
    {"read-after-remount", read_after_remount},
    {"read-buffered", read_buffered},
    {"read-in-sequence", read_in_sequence},
    {"read-mapped", read_mapped},
    {"read-deep-direct", read_deep_direct},
    {"read-deep-buffered", read_deep_buffered, "cached_files=0"},
    {"read-atime-due", read_with_atime_due},
    {"read-cached-atime-due", read_cached_with_atime_due},
    {"read-shared-position", read_at_shared_position},
    {"read-overlay", read_through_overlay},
    {"read-overlay-evicted", read_overlay_after_eviction},
    {"close-beside-writer", close_beside_writer},
    {"write-cold", overwrite_cold},
    {"write-new-blocks", write_new_blocks},
    {"write-mtime-due", write_with_mtime_due},
    {"fsync", sync_dirty_file},
    {NULL},
};

int main(int argc, char **argv) {
  if (argc == 1) {
    for (const struct scenario *scenario = scenarios + 1; scenario->name; scenario++)
      puts(scenario->name);
    return EXIT_SUCCESS;
  }
  if (argc != 7)
    errx(EXIT_FAILURE, "usage: PROGRAM BACKEND DEVICE TYPE CONTROL MOUNT_POINT SCENARIO");
  const struct scenario *scenario = scenarios;
  while (scenario->name && strcmp(scenario->name, argv[6]) != 0)
    scenario++;
  if (!scenario->name)
    errx(EXIT_FAILURE, "no scenario is called \"%s\"", argv[6]);
  device = argv[2];
  type = argv[3];
  control = map_control(argv[4]);
  control->holding = false;
  control->stalled = false;
  mount_point = argv[5];

  alarm(TIME_LIMIT_S);
  /* The mount ends with this process. In the disk's namespace, the disk's own exit could be the
   * one to unmount it, and would wait for itself. */
  CHECK(unshare(CLONE_NEWNS));
  mount_disk();
  if (scenario->options)
    CHECK(setenv("GYRE_OPTIONS", scenario->options, 1));
  const char *backend = api_start(tick);
  if (strcmp(backend, argv[1]) != 0)
    errx(EXIT_FAILURE, "the loop is on %s, not on %s", backend, argv[1]);
  scenario->run();
  unmount_disk();
  if (control->stalled)
    errx(EXIT_FAILURE, "the timer stopped while the disk held a request");
  return EXIT_SUCCESS;
}
