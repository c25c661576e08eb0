/*
 * Usage: disk IMAGE CONTROL MOUNT_POINT
 *
 * A FUSE file system of one file, "image", to put a loop device or overlayfs on. While the program
 * asks for it, each request is held until the program's timer has fired a few times. A loop that
 * waits for that request inside a submission fires no timer, so the two deadlock until the
 * watchdog ends it. The watchdog's length decides only how long a failure takes.
 */
#define FUSE_USE_VERSION 31

#include "control.h"

#include <fuse3/fuse.h>

#include <errno.h>
#include <string.h>

#define UNUSED __attribute__((unused))

enum { TICKS_PER_REQUEST = 3, POLL_US = 500, WATCHDOG_POLLS = 4000 };

static int image;
static struct control *control;

static void hold_request(void) {
  if (!control->holding)
    return;
  unsigned start = control->ticks;
  control->held++;
  for (int polls = 0; control->holding && control->ticks - start < TICKS_PER_REQUEST; polls++) {
    if (polls == WATCHDOG_POLLS) {
      control->stalled = true;
      control->holding = false;
    }
    usleep(POLL_US);
  }
}

static int result_of(ssize_t result) {
  return result < 0 ? -errno : (int)result;
}

static int disk_getattr(const char *path, struct stat *status, struct fuse_file_info *file UNUSED) {
  hold_request();
  if (strcmp(path, "/image") == 0)
    return result_of(fstat(image, status));
  *status = (struct stat){.st_mode = S_IFDIR | 0755, .st_nlink = 2};
  return strcmp(path, "/") == 0 ? 0 : -ENOENT;
}

/* No page cache may answer in the disk's place. */
static int disk_open(const char *path UNUSED, struct fuse_file_info *file) {
  hold_request();
  file->direct_io = 1;
  return 0;
}

static int disk_flush(const char *path UNUSED, struct fuse_file_info *file UNUSED) {
  hold_request();
  return 0;
}

static int disk_read(const char *path UNUSED, char *buffer, size_t size, off_t offset,
                     struct fuse_file_info *file UNUSED) {
  hold_request();
  return result_of(pread(image, buffer, size, offset));
}

static int disk_write(const char *path UNUSED, const char *bytes, size_t size, off_t offset,
                      struct fuse_file_info *file UNUSED) {
  hold_request();
  return result_of(pwrite(image, bytes, size, offset));
}

static int disk_fsync(const char *path UNUSED, int data_only UNUSED,
                      struct fuse_file_info *file UNUSED) {
  hold_request();
  return 0;
}

int main(int argc, char **argv) {
  static const struct fuse_operations operations = {
      .getattr = disk_getattr,
      .open = disk_open,
      .flush = disk_flush,
      .read = disk_read,
      .write = disk_write,
      .fsync = disk_fsync,
  };
  if (argc != 4)
    errx(EXIT_FAILURE, "usage: disk IMAGE CONTROL MOUNT_POINT");
  image = open(argv[1], O_RDWR | O_CLOEXEC);
  if (image < 0)
    err(EXIT_FAILURE, "%s", argv[1]);
  control = map_control(argv[2]);
  /* Returns once the file system is mounted, and serves it from a child. */
  return fuse_main(3, ((char *[]){argv[0], (char[]){"-s"}, argv[3], NULL}), &operations, NULL);
}
