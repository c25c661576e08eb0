/*
 * Preloaded into kv_server, whose syncs are libc calls on every backend.
 *
 * With $SYNC_GATE, the number of a socket, each sync first sends "SIZE PATH" there, and waits for a
 * byte: 0 to go on, or an errno value to fail with. With $SYNCED_SIZE, the number of a file, each
 * sync of a regular file then stores there how much of it would outlast a power cut.
 */
#include <errno.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int ask_gate(int gate, int fd, int64_t size) {
  char link[32], path[PATH_MAX] = "";
  unsigned char error;
  snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  if (readlink(link, path, sizeof path - 1) < 0 ||
      dprintf(gate, "%lld %s", (long long)size, path) < 0 ||
      TEMP_FAILURE_RETRY(read(gate, &error, 1)) != 1)
    abort();
  return error;
}

static int watch(long call, int fd) {
  const char *gate = getenv("SYNC_GATE"), *record = getenv("SYNCED_SIZE");
  struct stat about;
  if (fstat(fd, &about) != 0)
    return -1;
  int64_t size = about.st_size;
  if ((gate && (errno = ask_gate(atoi(gate), fd, size))) || syscall(call, fd) != 0)
    return -1;
  if (record && S_ISREG(about.st_mode) && pwrite(atoi(record), &size, sizeof size, 0) < 0)
    abort();
  return 0;
}

int fsync(int fd) {
  return watch(SYS_fsync, fd);
}

int fdatasync(int fd) {
  return watch(SYS_fdatasync, fd);
}
