/* The loop, over a backend whose fsync lasts until the test ends it, whoever cancels it. */
#include "tools.h"

#include <fcntl.h>
#include <gyre/backend.h>

static gyre_backend slow;
static gyre_backend *inner;
static gyre_host *host;
static gyre_request *held;
static bool disk_is_done;

static int slow_open(gyre_host *given, gyre_backend **out) {
  host = given;
  *out = &slow;
  return gyre_backend_open("epoll", host, &inner);
}

static void slow_close(gyre_backend *backend UNUSED, bool forked) {
  inner->type->close(inner, forked);
}

static int slow_watch(gyre_backend *backend UNUSED, int fd, uint32_t before, uint32_t events) {
  return inner->type->watch(inner, fd, before, events);
}

static void finish_held(void) {
  host->complete(host, held, 0);
  held = NULL;
}

static int slow_wait(gyre_backend *backend UNUSED, int64_t timeout_ns, const sigset_t *mask) {
  if (!held || !disk_is_done)
    return inner->type->wait(inner, timeout_ns, mask);
  finish_held();
  return 0;
}

static int slow_submit(gyre_backend *backend UNUSED, gyre_request *request) {
  held = request;
  return 0;
}

static void slow_cancel(gyre_backend *backend UNUSED, gyre_request *request UNUSED) {
}

static void slow_release_fd(gyre_backend *backend UNUSED, int fd UNUSED) {
  note(held ? "blocked" : "released");
  if (held)
    finish_held();
}

static const gyre_backend_type slow_backend = {
    .version = GYRE_BACKEND_VERSION,
    .name = "slow_disk",
    .open = slow_open,
    .close = slow_close,
    .watch = slow_watch,
    .wait = slow_wait,
    .submit = slow_submit,
    .cancel = slow_cancel,
    .release_fd = slow_release_fd,
};

TEST(hazard_23_closing_a_file_during_its_fsync_leaves_the_loop_free) {
  struct call sync = {.name = "fsync"};
  struct call closer = {.name = "close"};
  assert_ok(gyre_backend_register(&slow_backend));
  use_loop_with((gyre_options){.backend = slow_backend.name});
  int fd = open("file", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  assert_ok(gyre_fsync(loop, &sync.op, fd, false, record));
  turns(1);
  assert_int_equal(gyre_release_fd(loop, fd), -EBUSY);
  assert_ok(gyre_close(loop, &closer.op, fd, record));
  assert_sleeps();
  assert_notes("");
  disk_is_done = true;
  run();
  assert_notes("fsync released close");
  assert_ok(sync.result);
  assert_ok(closer.result);
  assert_int_equal(fcntl(fd, F_GETFD), -1);
  use_loop_with((gyre_options){0});
}
