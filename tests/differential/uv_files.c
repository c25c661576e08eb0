/*
 * File calls on a few names and fds, which several loops share.
 *
 * Either the pool is plugged, and requests pile up in order, or it is free, and each request has
 * ended before the next call. Only then may Gyre answer one without a worker.
 */
#include "uv_program.h"

#include <ftw.h>
#include <limits.h>
#include <math.h>
#include <sys/stat.h>

enum { FILES = 3, OTHER_LOOPS = 2, REQUESTS_MAX = 8, ROOM = 6000 };

struct call {
  uv_fs_t request;
  bool is_pending, is_cancelled;
  long serial;
  char bytes[ROOM];
};

static const char *const names[] = {"a", "b", "c", "c/a"};
static struct {
  bool has_begun;
  int fds[FILES];
  uv_loop_t loops[OTHER_LOOPS];
  bool has_loop[OTHER_LOOPS];
  long serial;
} files;
static struct call calls[REQUESTS_MAX];

static void begin(void) {
  files.has_begun = true;
  files.serial = 0;
  memset(files.fds, -1, sizeof files.fds);
  files.fds[0] = NEED(open("a", O_RDWR | O_CREAT | O_EXCL, 0600));
  uv_buf_t bytes = random_bytes(true);
  CALL(pwrite(files.fds[0], bytes.base, bytes.len, 0));
}

static uv_loop_t *any_loop(void) {
  unsigned index = (unsigned)traced("loop", below(OTHER_LOOPS + 1));
  if (index == OTHER_LOOPS)
    return &loop;
  if (!files.has_loop[index]) {
    end_fd_shortage(); /* each library's loop takes its own number of fds */
    NEED(uv_loop_init(&files.loops[index]));
  }
  files.has_loop[index] = true;
  return &files.loops[index];
}

static const char *any_name(void) {
  static char too_long[PATH_MAX + 1];
  if (below(10))
    return names[traced("name", ONE_OF(0, 0, 0, 1, 1, 2, 3))];
  memset(too_long, 'x', PATH_MAX);
  return PICK_TEXT("", "a/", "a/b", "missing/a", too_long, too_long + PATH_MAX - NAME_MAX - 1);
}

static int *any_fd(void) {
  static int bad;
  if (below(12)) {
    int *fd = &files.fds[traced("file", ONE_OF(0, 0, 0, 1, 2))];
    if (*fd < 0)
      *fd = open("a", O_RDWR);
    return fd;
  }
  bad = (int)PICK(-1, AT_FDCWD - 1, UNUSED_FD);
  return &bad;
}

static void keep_fd(int fd) {
  for (size_t i = 0; i < FILES; i++)
    if (files.fds[i] < 0) {
      files.fds[i] = fd;
      return;
    }
  close(fd);
}

static void report(struct call *call) {
  uv_fs_t *request = &call->request;
  uv_fs_type type = request->fs_type;
  long result = request->result;
  if (type == UV_FS_OPEN && result >= 0) {
    keep_fd((int)result);
    result = 0;
  }
  trace("    call %ld of type %d: %ld, ptr %d", call->serial, type, result, request->ptr != NULL);
  if (type == UV_FS_READ && result > 0)
    trace("    sum %x", checksum(call->bytes, result));
  if (request->ptr == &request->statbuf)
    trace("    mode %lo, links %lu, size %lu", request->statbuf.st_mode, request->statbuf.st_nlink,
          S_ISDIR(request->statbuf.st_mode) ? 0 : request->statbuf.st_size);
  if (type == UV_FS_READLINK && result == 0)
    trace("    %.20s", (const char *)request->ptr);
  uv_fs_req_cleanup(request);
  call->is_pending = false;
}

static void on_done(uv_fs_t *request) {
  report((struct call *)request);
  react(NULL, "file call");
}

static long transfer(uv_loop_t *on, struct call *call, uv_fs_cb callback) {
  static uv_buf_t buffers[IOV_MAX + 1];
  bool reads = below(3);
  unsigned count = (unsigned)(below(8) ? PICK(1, 1, 1, 2, 5) : PICK(0, IOV_MAX, IOV_MAX + 1));
  size_t size = (size_t)PICK(0, 1, 100, 4096, ROOM) / (count ? count : 1);
  char *bytes = reads ? call->bytes : random_bytes(false).base;
  for (unsigned i = 0; i < count; i++)
    buffers[i] = uv_buf_init(bytes + i * size, (unsigned)size);
  const uv_buf_t *list = below(30) ? buffers : NULL;
  int64_t offset = PICK(-1, -1, -1, 0, 0, 1, 4000, 20000, -2, INT64_MAX);
  return reads ? CALL(uv_fs_read(on, &call->request, *any_fd(), list, count, offset, callback))
               : CALL(uv_fs_write(on, &call->request, *any_fd(), list, count, offset, callback));
}

static long close_file(uv_loop_t *on, uv_fs_t *request, uv_fs_cb callback) {
  int *place = any_fd();
  int fd = *place;
  *place = -1;
  return CALL(uv_fs_close(on, request, fd, callback));
}

static long look(uv_loop_t *on, uv_fs_t *request, uv_fs_cb callback) {
  switch (below(10)) {
  case 0:
  case 1:
    return CALL(uv_fs_stat(on, request, any_name(), callback));
  case 2:
    return CALL(uv_fs_lstat(on, request, any_name(), callback));
  case 3:
  case 4:
    return CALL(uv_fs_fstat(on, request, *any_fd(), callback));
  case 5:
    return CALL(uv_fs_access(on, request, any_name(), PICK(F_OK, R_OK, X_OK, 8, -1), callback));
  case 6:
    return CALL(uv_fs_readlink(on, request, any_name(), callback));
  case 7:
    return CALL(uv_fs_realpath(on, request, any_name(), callback));
  case 8:
    return CALL(uv_fs_scandir(on, request, below(2) ? "." : any_name(), PICK(0, -1), callback));
  default:
    return CALL(uv_fs_statfs(on, request, any_name(), callback));
  }
}

static long change(uv_loop_t *on, uv_fs_t *request, uv_fs_cb callback) {
  const char *name = any_name();
  switch (below(11)) {
  case 0:
    return CALL(uv_fs_unlink(on, request, name, callback));
  case 1:
    return CALL(uv_fs_mkdir(on, request, name, 0700, callback));
  case 2:
    return CALL(uv_fs_rmdir(on, request, name, callback));
  case 3:
    return CALL(uv_fs_rename(on, request, name, any_name(), callback));
  case 4:
    return CALL(uv_fs_link(on, request, name, any_name(), callback));
  case 5:
    return CALL(uv_fs_symlink(on, request, name, any_name(), PICK(0, -1), callback));
  case 6:
    return CALL(uv_fs_copyfile(on, request, name, any_name(), PICK(0, 0, 1, 2, 8), callback));
  case 7:
    return CALL(uv_fs_ftruncate(on, request, *any_fd(), PICK(-1, 0, 50, 5000), callback));
  case 8:
    return CALL(uv_fs_fchmod(on, request, *any_fd(), PICK(0700, 0755, -1), callback));
  case 9:
    return CALL(uv_fs_utime(on, request, name, -1.5, below(2) ? NAN : INFINITY, callback));
  default:
    return CALL(uv_fs_sendfile(on, request, *any_fd(), *any_fd(), PICK(-1, 0, 0, 10, 1 << 20),
                               PICK(0, 1, 100, 5000), callback));
  }
}

static long start(uv_loop_t *on, struct call *call, uv_fs_cb callback) {
  unsigned choice = below(16);
  if (choice < 7)
    return transfer(on, call, callback);
  if (choice < 10)
    return look(on, &call->request, callback);
  if (choice < 13)
    return change(on, &call->request, callback);
  if (choice == 13)
    return close_file(on, &call->request, callback);
  int flags = (int)PICK(O_RDONLY, O_RDONLY, O_RDWR | O_CREAT, O_WRONLY | O_APPEND, O_ACCMODE,
                        O_RDWR | O_TRUNC, O_CREAT | O_EXCL, O_DIRECTORY, O_NOFOLLOW, O_PATH,
                        O_PATH | O_RDWR, 1 << 30);
  int result = uv_fs_open(on, &call->request, any_name(), flags, PICK(0600, -1), callback);
  return traced("uv_fs_open", result < 0 ? result : 0);
}

bool has_file_calls(void) {
  for (size_t i = 0; i < REQUESTS_MAX; i++)
    if (calls[i].is_pending)
      return true;
  return false;
}

void call_on_file(bool plugs_pool) {
  struct call *call = &calls[below(REQUESTS_MAX)];
  trace("  file call");
  if (!files.has_begun)
    begin();
  /* Gyre may have answered a request that libuv's free pool has yet to start. */
  if (call->is_pending && plugs_pool && !call->is_cancelled && call->request.fs_type != UV_FS_CLOSE)
    call->is_cancelled = CALL(uv_cancel((uv_req_t *)&call->request)) == 0;
  if (call->is_pending)
    return;
  /* A synchronous close would free a number that a queued request still names. */
  uv_fs_cb callback = below(6) || (plugs_pool && has_file_calls()) ? on_done : NULL;
  uv_loop_t *on = any_loop();
  (plugs_pool ? plug_pool : unplug_pool)();
  memset(&call->request, 0xa5, sizeof call->request);
  call->serial = ++files.serial;
  call->is_cancelled = false;
  long error = start(on, call, callback);
  call->is_pending = callback && !error;
  if (!call->is_pending)
    report(call);
  else if (!plugs_pool)
    drain_pool();
}

void run_other_loops(void) {
  for (size_t i = 0; i < OTHER_LOOPS; i++)
    if (files.has_loop[i] && uv_loop_alive(&files.loops[i])) {
      trace("loop %zu runs", i);
      CALL(uv_run(&files.loops[i], UV_RUN_NOWAIT));
    }
}

static int remove_entry(const char *path, const struct stat *about, int type, struct FTW *place) {
  (void)about, (void)type;
  return place->level > 0 ? remove(path) : 0;
}

void files_end(void) {
  if (!files.has_begun)
    return;
  for (size_t i = 0; i < OTHER_LOOPS; i++)
    if (files.has_loop[i])
      NEED(uv_loop_close(&files.loops[i]));
  for (size_t i = 0; i < FILES; i++)
    if (files.fds[i] >= 0) {
      CALL(lseek(files.fds[i], 0, SEEK_CUR));
      close(files.fds[i]);
    }
  NEED(nftw(".", remove_entry, 4, FTW_DEPTH | FTW_PHYS));
  files.has_begun = false;
  memset(files.has_loop, 0, sizeof files.has_loop);
}
