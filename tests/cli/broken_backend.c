/* A backend for gyre check to fail: it cannot wait, or with broken.crash=1 it crashes there. */
#include <gyre/backend.h>

#include <stdlib.h>

static gyre_backend instance;
static bool crashes;

static int broken_open(gyre_host *host, gyre_backend **out) {
  crashes = host->setting(host, "broken.crash", 0);
  *out = &instance;
  return 0;
}

static void broken_close(gyre_backend *backend, bool forked) {
  (void)backend, (void)forked;
}

static int broken_watch(gyre_backend *backend, int fd, uint32_t before, uint32_t events) {
  (void)backend, (void)fd, (void)before, (void)events;
  return 0;
}

static int broken_wait(gyre_backend *backend, int64_t timeout_ns, const sigset_t *mask) {
  (void)backend, (void)timeout_ns, (void)mask;
  if (crashes)
    raise(SIGKILL);
  return -EIO;
}

const gyre_backend_type gyre_backend_plugin = {
    GYRE_BACKEND_VERSION, "broken", broken_open, broken_close, broken_watch, broken_wait,
};
