/* Finds a process's segments through /proc, and reads them. It may be another user's, and lie. */
#include "stat.h"

#include "base/base.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/vfs.h>

enum { FD_PATH_SIZE = 64 };

/* What /proc tells about the writer. */
struct writer {
  int pid;
  uint64_t own_pid; /* in its own namespace */
  char state;
  bool has_memory;
  int64_t clock_offset_ns;
};

int open_process(int pid) {
  char path[FD_PATH_SIZE];
  snprintf(path, sizeof path, "/proc/%d", pid);
  return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/* ---- Facts from /proc ---- */

static void visit_file(int folder, const char *name, visit_fn *visit, void *context) {
  char path[FD_PATH_SIZE];
  snprintf(path, sizeof path, "/proc/self/fd/%d/%s", folder, name);
  for_each_line(path, visit, context);
}

static void note_status(const char *line, void *context) {
  struct writer *writer = context;
  const char *value = strrchr(line, '\t');
  if (!value++)
    return;
  if (strncmp(line, "State:", 6) == 0)
    writer->state = *value;
  else if (strncmp(line, "VmSize:", 7) == 0)
    writer->has_memory = true;
  else if (strncmp(line, "Tgid:", 5) == 0)
    writer->own_pid = (uint64_t)(writer->pid = (int)strtol(value, NULL, 10));
  else if (strncmp(line, "NStgid:", 7) == 0)
    writer->own_pid = strtoull(value, NULL, 10);
}

static void note_clock_offset(const char *line, void *offset_ns) {
  if (strncmp(line, "monotonic ", 10) == 0)
    *(int64_t *)offset_ns = strtoll(word_at(line, 1), NULL, 10) * (int64_t)NS_PER_S +
                            strtoll(word_at(line, 2), NULL, 10);
}

static struct writer describe_writer(int folder) {
  struct writer writer = {0};
  int64_t own_offset_ns = 0;
  visit_file(folder, "status", note_status, &writer);
  visit_file(folder, "timens_offsets", note_clock_offset, &writer.clock_offset_ns);
  for_each_line("/proc/self/timens_offsets", note_clock_offset, &own_offset_ns);
  writer.clock_offset_ns -= own_offset_ns;
  return writer;
}

/* A first word with a space is a title that the program has set, and not a path. */
static void read_command(int folder, struct process *process) {
  char text[PATH_MAX] = "";
  int fd = openat(folder, "cmdline", O_RDONLY | O_CLOEXEC);
  ssize_t length = fd < 0 ? 0 : read(fd, text, sizeof text - 1);
  if (fd >= 0)
    close(fd);
  const char *slash = strchr(text, ' ') ? NULL : strrchr(text, '/');
  const char *name = slash ? slash + 1 : text;
  copy_clean_text(process->report.program, sizeof process->report.program, name, strlen(name));
  while (length > 0 && text[length - 1] == '\0')
    length--;
  for (ssize_t i = 0; i < length; i++)
    if (text[i] == '\0')
      text[i] = ' ';
  copy_clean_text(process->command, sizeof process->command, name, strlen(name));
}

/* ---- Segments ---- */

/* Each shared word is read once, as it may change between a check and a use. */
static enum outcome read_segment(const struct live_header *header, size_t size,
                                 const struct writer *writer, unsigned first_number,
                                 struct report *report) {
  uint64_t magic = load_word(&header->magic);
  if (magic != LIVE_MAGIC)
    return magic == 0 ? NOT_PUBLISHED : DAMAGED;
  if (load_word(&header->version) != LIVE_VERSION)
    return OTHER_VERSION;
  uint64_t header_size = load_word(&header->header_size);
  uint64_t record_size = load_word(&header->record_size);
  uint64_t count = load_word(&header->record_count);
  if (header_size < sizeof *header || header_size > size ||
      record_size < sizeof(struct live_record) ||
      (header_size | record_size) % sizeof(uint64_t) != 0 || count > LIVE_RECORDS_MAX ||
      count > (size - header_size) / record_size)
    return DAMAGED;
  if (load_word(&header->pid) != writer->own_pid) /* a child that still has its parent's fd */
    return NOT_PUBLISHED;
  for (unsigned i = 0; i < count; i++) {
    const void *record = (const char *)header + header_size + i * record_size;
    if (!report_add_loop(report, header, record, first_number + i, writer->clock_offset_ns))
      return DAMAGED;
  }
  report_add_pool(report, header);
  report->unlisted_loops += load_word(&header->unlisted_loops);
  return WAS_READ;
}

/* Reading any other mapped file could raise SIGBUS. */
static bool keeps_its_pages(int fd) {
  struct statfs system;
  int seals = fcntl(fd, F_GET_SEALS);
  return seals >= 0 && (seals & F_SEAL_SHRINK) && fstatfs(fd, &system) == 0 &&
         system.f_type == TMPFS_MAGIC;
}

static enum outcome map_segment(int fd, const struct writer *writer, unsigned first_number,
                                struct report *report) {
  struct stat about;
  if (!keeps_its_pages(fd) || fstat(fd, &about) != 0) /* as while it is being made */
    return NOT_PUBLISHED;
  size_t size = (size_t)about.st_size;
  void *memory = size < sizeof(struct live_header) ? MAP_FAILED
                                                   : mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
  if (memory == MAP_FAILED)
    return DAMAGED;
  enum outcome outcome = read_segment(memory, size, writer, first_number, report);
  munmap(memory, size);
  return outcome;
}

static bool links_to_segment(int folder, const char *name) {
  static const char wanted[] = "/memfd:" LIVE_FILE_NAME " (deleted)";
  char target[sizeof wanted];
  return readlinkat(folder, name, target, sizeof target) == sizeof wanted - 1 &&
         memcmp(target, wanted, sizeof wanted - 1) == 0;
}

/* The number may stand for another file by now, and a FIFO or a device would notice an open. */
static int open_segment(int fds, const char *name) {
  int held = links_to_segment(fds, name) ? openat(fds, name, O_PATH | O_CLOEXEC) : -1;
  if (held < 0)
    return -1;
  char path[FD_PATH_SIZE];
  snprintf(path, sizeof path, "/proc/self/fd/%d", held);
  struct stat about;
  bool is_segment =
      links_to_segment(AT_FDCWD, path) && fstat(held, &about) == 0 && S_ISREG(about.st_mode);
  int fd = is_segment ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
  close(held);
  return fd;
}

/* A process has a segment for each copy of Gyre in it. */
static enum outcome read_segments(DIR *fds, const struct writer *writer, struct report *report) {
  unsigned segments = 0;
  for (struct dirent *entry; segments < REPORT_SEGMENTS_MAX && (entry = readdir(fds));) {
    errno = 0;
    int fd = open_segment(dirfd(fds), entry->d_name);
    if (fd < 0 && (errno == EACCES || errno == EPERM))
      return NOT_PERMITTED;
    if (fd < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
      return READ_FAILED;
    if (fd < 0)
      continue;
    enum outcome outcome = map_segment(fd, writer, segments * LIVE_RECORDS_MAX + 1, report);
    close(fd);
    if (outcome != WAS_READ && outcome != NOT_PUBLISHED)
      return outcome;
    segments += outcome == WAS_READ;
  }
  return segments > 0 ? WAS_READ : NOT_PUBLISHED;
}

enum outcome read_process(int folder, struct process *process) {
  const struct writer writer = describe_writer(folder);
  *process = (struct process){.report = {.pid = writer.pid, .is_stopped = writer.state == 'T'}};
  int fd = openat(folder, "fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  DIR *fds = fd < 0 ? NULL : fdopendir(fd);
  enum outcome outcome = fds               ? read_segments(fds, &writer, &process->report)
                         : errno == EACCES ? NOT_PERMITTED
                                           : READ_FAILED;
  int error = errno;
  if (fds)
    closedir(fds);
  if (outcome == WAS_READ) {
    read_command(folder, process);
    return WAS_READ;
  }
  report_free(&process->report);
  /* An ending process gives up its memory first, and from then on its fds are closed to its user.
   */
  bool has_ended = !describe_writer(folder).has_memory;
  errno = error;
  return has_ended ? HAS_ENDED : outcome;
}
