/*
 * The log's format, and reading it at the start. Nobody is waiting yet, so these calls may block.
 *
 * A record is synced before the next is written. So a crash can tear only the last one, which
 * nobody was told of. A bad record with more behind it is damage, and is left for a person to see.
 */
#include "kv.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static const char first_line[] = "kv_server log 1\n";
enum { FIRST_LINE_BYTES = sizeof first_line - 1, HEADER_BYTES = sizeof(struct record_header) };

/* CRC-32, as in zlib. */
static uint32_t crc_of(const void *bytes, size_t length) {
  static uint32_t table[256];
  for (uint32_t i = 1; !table[255]; i++) {
    table[i] = i;
    for (int bit = 0; bit < 8; bit++)
      table[i] = table[i] >> 1 ^ (table[i] & 1 ? 0xedb88320 : 0);
  }
  uint32_t crc = UINT32_MAX;
  for (size_t i = 0; i < length; i++)
    crc = crc >> 8 ^ table[(crc ^ ((const uint8_t *)bytes)[i]) & 255];
  return ~crc;
}

struct record_header header_of(struct slice requests) {
  struct record_header header;
  memset(&header, 0, sizeof header);
  header.length = requests.length;
  header.requests_crc = crc_of(requests.bytes, requests.length);
  header.header_crc = crc_of(&header, offsetof(struct record_header, header_crc));
  return header;
}

static bool read_header(struct slice log, size_t offset, struct record_header *header) {
  if (log.length - offset < HEADER_BYTES)
    return false;
  memcpy(header, log.bytes + offset, HEADER_BYTES);
  return header->header_crc == crc_of(header, offsetof(struct record_header, header_crc));
}

/* Where the record ends. If its header is bad, that is where the next good header is. */
static size_t end_of_record(struct slice log, size_t offset) {
  struct record_header header;
  if (read_header(log, offset, &header))
    return header.length < log.length - offset - HEADER_BYTES
               ? offset + HEADER_BYTES + header.length
               : log.length;
  while (offset < log.length && !read_header(log, offset, &header))
    offset++;
  return offset;
}

static bool is_intact(struct slice record) {
  if (record.length < HEADER_BYTES)
    return false;
  struct record_header header =
      header_of((struct slice){record.bytes + HEADER_BYTES, record.length - HEADER_BYTES});
  return memcmp(&header, record.bytes, HEADER_BYTES) == 0;
}

static bool execute_all(struct slice requests) {
  struct request request;
  struct buffer replies = {0};
  for (size_t used; (used = parse_request(requests, &request)) && execute(&request, &replies);)
    requests = (struct slice){requests.bytes + used, requests.length - used};
  buffer_clear(&replies);
  return requests.length == 0;
}

/* Returns the length of the part that is whole. */
static size_t replay_records(const char *path, struct slice log) {
  size_t offset = log.length < FIRST_LINE_BYTES ? log.length : FIRST_LINE_BYTES;
  if (memcmp(log.bytes, first_line, offset) != 0)
    errx(1, "%s is not a log of kv_server: it lacks the mark at offset 0", path);
  if (offset < FIRST_LINE_BYTES)
    return 0;
  for (size_t end; offset < log.length; offset = end) {
    end = end_of_record(log, offset);
    bool intact = is_intact((struct slice){log.bytes + offset, end - offset});
    if (!intact && end == log.length)
      break;
    size_t body = offset + HEADER_BYTES;
    if (!intact || !execute_all((struct slice){log.bytes + body, end - body}))
      errx(1, "%s is damaged in the record at offset %zu, and was left as it is", path, offset);
  }
  return offset;
}

static size_t replay_file(const char *path, int fd, size_t size) {
  void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
  if (bytes == MAP_FAILED)
    err(1, "cannot read %s", path);
  size_t whole = replay_records(path, (struct slice){bytes, size});
  munmap(bytes, size);
  if (whole < size && ftruncate(fd, (off_t)whole) != 0)
    err(1, "cannot cut the torn tail off %s", path);
  if (whole < size)
    warnx("%s: cut off a torn tail of %zu bytes at offset %zu", path, size - whole, whole);
  return whole;
}

static void sync_directory_of(const char *path) {
  char *real = realpath(path, NULL);
  int fd = real ? open(dirname(real), O_RDONLY | O_CLOEXEC) : -1;
  if (fd < 0 || fsync(fd) != 0)
    err(1, "cannot sync the directory of %s", path);
  close(fd);
  free(real);
}

int replay(const char *path, int64_t *size) {
  struct stat about;
  int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (fd < 0)
    err(1, "cannot open %s", path);
  /* Unlike a flock, this lock ends with the process even if a ring still holds the file. */
  if (lockf(fd, F_TLOCK, 0) != 0)
    errx(1, "cannot lock %s: %s", path,
         errno == EACCES || errno == EAGAIN ? "another server uses it" : strerror(errno));
  if (fstat(fd, &about) != 0 || !S_ISREG(about.st_mode))
    errx(1, "%s is not a regular file", path);
  *size = about.st_size ? (int64_t)replay_file(path, fd, (size_t)about.st_size) : 0;
  errno = ENOSPC; /* for a short write */
  if (*size == 0 && (*size = write(fd, first_line, FIRST_LINE_BYTES)) != FIRST_LINE_BYTES)
    err(1, "cannot write %s", path);
  /* Also for an old log: its server may have died before these, and clients are about to read. */
  if (fsync(fd) != 0)
    err(1, "cannot sync %s", path);
  sync_directory_of(path);
  return fd;
}
