/*
 * The trace file, which is valid JSON at every instant.
 *
 * A fatal signal can cut a write short, but only between pages. So the file is whole pages, the
 * last ends with the closing brackets, and events replace the spaces before them without ever
 * crossing into another page.
 *
 * Nothing that happens to the file may harm the program. Only the kernel touches the file's pages,
 * so a full disk or a truncation is an error and not a SIGBUS. Any error ends the trace, and so
 * does a disk that is nearly full or slow.
 *
 * The process that takes $GYRE_TRACE's file turns the variable into "+FILE" for its descendants.
 * That means: take FILE only if it is empty, and else write FILE.PID. A flight recorder makes
 * FILE.PID only once it has an event, or a service would leave a file for each child.
 */
#include "observer.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>

enum { PAGE = 4096, NAMES_TRIED = 100, LAST_EVENT_SIZE = 160 };

#define OPENING "{\"gyreTraceVersion\":1,\"gyreVersion\":\"" GYRE_VERSION "\",\"traceEvents\":[\n"
/* The last bytes of the last page, as four pairs: see carry_brackets. */
static const char closing[8] = "    ]}  ";
static const char no_room[] = "its disk is nearly full";
static const char changed[] = "something else has changed its size";

static struct {
  pthread_mutex_t lock;
  atomic_uint_fast64_t epoch; /* of the process that last opened a file */
  atomic_uint serial;
  unsigned files_opened;
  int fd, pid;
  struct stat identity;
  uint64_t limit_bytes;
  char request[PATH_MAX + 1]; /* "+FILE" once a file was taken */
  struct disk_waits waits;
  bool is_sparse, is_put_off;
  bool has_events;
  off_t size, page_offset;
  size_t used, flushed;
  char page[PAGE];
} file = {.lock = PTHREAD_MUTEX_INITIALIZER, .fd = -1};

EARLY_CONSTRUCTOR static void handle_forks(void) {
  hold_across_forks(TRACE_LOCK, &file.lock, NULL);
}

static void lock(void) {
  finish_fork_early();
  pthread_mutex_lock(&file.lock);
}

static void unlock(void) {
  pthread_mutex_unlock(&file.lock);
}

static bool stop(const char *cause) {
  char text[PATH_MAX + 256];
  int length = snprintf(text, sizeof text, "gyre: no more is traced to %s: %s\n",
                        file.request + (file.request[0] == '+'), cause);
  if (poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, 0) == 1) /* nobody may be reading it */
    write_without_signals(STDERR_FILENO, text, (size_t)length, -1);
  file.serial = 0;
  return false;
}

/* A program may close every fd that it does not know, and reuse the numbers. */
static bool fd_is_ours(struct stat *about) {
  return fstat(file.fd, about) == 0 && about->st_dev == file.identity.st_dev &&
         about->st_ino == file.identity.st_ino;
}

static bool write_at(const char *bytes, size_t length, off_t offset) {
  struct stat about;
  if (!fd_is_ours(&about))
    return stop("the program has closed it");
  if (about.st_size != file.size)
    return stop(changed);
  disk_call_begin(&file.waits);
  for (size_t done = 0; done < length;) { /* the call after a short one names the cause */
    ssize_t written =
        write_without_signals(file.fd, bytes + done, length - done, offset + (off_t)done);
    if (written <= 0)
      return stop(strerror(written < 0 ? (int)-written : ENOSPC));
    done += (size_t)written;
  }
  disk_call_end(&file.waits);
  return true;
}

static void flush(void) {
  if (file.serial && file.used > file.flushed)
    write_at(file.page + file.flushed, file.used - file.flushed,
             file.page_offset + (off_t)file.flushed);
  file.flushed = file.used;
  if (file.serial && disk_is_too_slow(&file.waits))
    stop("the program was waiting for its disk");
}

static void clear_page(void) {
  memset(file.page, ' ', PAGE);
  file.used = file.flushed = 0;
}

static bool add_page(void) {
  if (!disk_has_room(file.fd, (uint64_t)file.size))
    return stop(no_room);
  if (!write_at(file.page, PAGE, file.size))
    return false;
  file.page_offset = file.size;
  file.size += PAGE;
  file.flushed = file.used;
  return true;
}

/* The brackets must leave one page as they reach the next, and a kill can divide a write between
 * the two. It does not divide a read of one page. So the file reads its own closing, and scatters
 * that into a mapping of both. The first two pairs change nothing, and take the page faults. */
static bool carry_brackets(void) {
  off_t source = file.page_offset - (off_t)sizeof closing;
  off_t start = source & ~((off_t)getpagesize() - 1);
  size_t length = (size_t)(file.size - start);
  char *map = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, file.fd, start);
  if (map == MAP_FAILED)
    return stop(strerror(errno));
  char *to = map + length - 4, *from = to - PAGE;
  const struct iovec pairs[] = {{to, 2}, {from + 2, 2}, {to, 2}, {from, 2}};
  disk_call_begin(&file.waits);
  ssize_t copied = RETRY_SYSCALL(preadv(file.fd, pairs, COUNT_OF(pairs), source));
  munmap(map, length);
  disk_call_end(&file.waits);
  return copied == sizeof closing ||
         stop(lseek(file.fd, 0, SEEK_END) == file.size ? no_room : changed);
}

static bool turn_page(void) {
  flush();
  clear_page();
  return file.serial && add_page() && carry_brackets();
}

static void put(const char *text, size_t length) {
  memcpy(file.page + file.used, text, length);
  file.used += length;
}

static void put_event(const char *text, size_t length) {
  put(file.has_events ? "," : " ", 1);
  put(text, length);
  put("\n", 1);
  file.has_events = true;
}

static void end_at_limit(void) {
  char text[LAST_EVENT_SIZE];
  int length = snprintf(text, sizeof text,
                        "{\"ph\":\"i\",\"name\":\"size limit reached\",\"ts\":%llu,\"pid\":%d,"
                        "\"tid\":0,\"s\":\"g\"}",
                        (unsigned long long)real_clock_ns() / NS_PER_US + 1, file.pid);
  put_event(text, (size_t)length);
  flush();
  stop("it has reached its size limit (the setting trace_limit_mb, or ulimit -f)");
}

static bool open_own_file(void);

static bool make_room(size_t length) {
  if (!file.serial || (file.is_put_off && !open_own_file()))
    return false;
  return file.used + length + 2 <= PAGE - sizeof closing || turn_page();
}

void trace_file_append(const char *text, size_t length) {
  int saved = errno;
  lock();
  if (make_room(length)) {
    if ((uint64_t)file.page_offset + PAGE + PAGE > file.limit_bytes)
      end_at_limit();
    else
      put_event(text, length);
  }
  unlock();
  errno = saved;
}

/* The last page is for the last event. Of the two before it, one may be nearly full. */
bool trace_file_has_room(void) {
  if (!trace_file_serial())
    return false;
  lock();
  bool has_room = (uint64_t)file.page_offset + 4 * (uint64_t)PAGE <= file.limit_bytes;
  unlock();
  return has_room;
}

void trace_file_end(void) {
  int saved = errno;
  lock();
  if (make_room(LAST_EVENT_SIZE))
    end_at_limit();
  unlock();
  errno = saved;
}

void trace_file_flush(void) {
  if (!trace_file_serial())
    return;
  int saved = errno;
  lock();
  flush();
  unlock();
  errno = saved;
}

/* Returns the fd of the emptied file, or -EEXIST if it is another process's. The lock is a POSIX
 * one, which a forked child does not inherit. */
static int claim(const char *path, bool replaces) {
  int fd = (int)or_errno(open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666));
  if (fd < 0)
    return fd;
  bool locked_out = lockf(fd, F_TLOCK, 0) != 0 && (errno == EACCES || errno == EAGAIN);
  int error = (int)or_errno(fstat(fd, &file.identity));
  if (!error && !S_ISREG(file.identity.st_mode))
    error = -ESPIPE;
  else if (!error && (locked_out || (!replaces && file.identity.st_size > 0)))
    error = -EEXIST;
  else if (!error)
    error = (int)or_errno(ftruncate(fd, 0));
  if (error)
    close(fd);
  return error ? error : fd;
}

static int claim_own_file(const char *path) {
  int fd = -EEXIST;
  for (int attempt = 0; attempt < NAMES_TRIED && fd == -EEXIST; attempt++) {
    char own[PATH_MAX + 32];
    int length = snprintf(own, sizeof own, "%s.%d", path, file.pid);
    if (attempt > 0)
      snprintf(own + length, sizeof own - (size_t)length, "-%d", attempt);
    fd = claim(own, false);
  }
  return fd;
}

static bool write_opening(void) {
  if (file.fd < 0)
    return stop(file.fd == -ESPIPE ? "it is not a regular file" : strerror(-file.fd));
  put(OPENING, strlen(OPENING));
  memcpy(file.page + PAGE - sizeof closing, closing, sizeof closing);
  if (add_page())
    return true;
  RETRY_SYSCALL(ftruncate(file.fd, 0)); /* a part of the page is no JSON */
  return false;
}

static bool open_own_file(void) {
  file.is_put_off = false;
  file.fd = claim_own_file(file.request + (file.request[0] == '+'));
  return write_opening();
}

static void open_file(void) {
  bool replaces = file.request[0] != '+';
  const char *path = file.request + !replaces;
  file.pid = getpid();
  file.fd = claim(path, replaces);
  file.is_put_off = file.fd == -EEXIST;
  char absolute[PATH_MAX];
  if ((file.fd >= 0 || file.is_put_off) && realpath(path, absolute)) {
    snprintf(file.request, sizeof file.request, "+%s", absolute);
    /* Replacing a variable swaps one pointer, so other threads may go on reading. */
    if (replaces && secure_getenv("GYRE_TRACE"))
      setenv("GYRE_TRACE", file.request, 1);
  }
  file.waits = (struct disk_waits){0};
  clear_page();
  file.size = file.page_offset = 0;
  file.has_events = false;
  if (file.is_put_off ? file.is_sparse || open_own_file() : write_opening())
    file.serial = ++file.files_opened;
}

static void renew(void) {
  lock();
  struct stat about;
  bool is_ours = fd_is_ours(&about);
  if (file.epoch != fork_epoch() || (file.serial && !is_ours && !file.is_put_off)) {
    if (is_ours)
      close(file.fd);
    open_file();
    file.epoch = fork_epoch();
  }
  unlock();
}

unsigned trace_file_serial(void) {
  if (file.epoch != fork_epoch())
    renew();
  return file.serial;
}

int trace_file_pid(void) {
  return file.pid;
}

bool trace_file_open(uint64_t limit_bytes, bool is_sparse) {
  const char *request = secure_getenv("GYRE_TRACE");
  if (!request || !*request)
    return false;
  lock();
  if (!file.request[0]) {
    snprintf(file.request, sizeof file.request, "%s", request);
    file.is_sparse = is_sparse;
    struct rlimit allowed;
    getrlimit(RLIMIT_FSIZE, &allowed);
    file.limit_bytes = limit_bytes < allowed.rlim_cur ? limit_bytes : allowed.rlim_cur;
  }
  unlock();
  renew();
  return file.serial != 0;
}
