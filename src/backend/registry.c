/* Finds a backend by name or path. "auto" falls back; a backend that was asked for fails. */
#include "registry.h"
#include "sandbox.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

enum { TYPES_MAX = 32, NAME_SIZE = 64 };

/* Entries are only ever added, so reading takes no lock, even in a forked child. */
static _Atomic(const gyre_backend_type *) types[TYPES_MAX] = {&ring_backend, &epoll_backend,
                                                              &shuffle_backend};

static bool same_name(const char *a, const char *b) {
  char clean_a[NAME_SIZE];
  char clean_b[NAME_SIZE];
  clean_name(clean_a, sizeof clean_a, a, strlen(a));
  clean_name(clean_b, sizeof clean_b, b, strlen(b));
  return strcmp(clean_a, clean_b) == 0;
}

bool backend_is_auto(const char *name) {
  return !name || same_name(name, "") || same_name(name, "auto");
}

static int check_type(const gyre_backend_type *type) {
  if (type->version < 1 || type->version > GYRE_BACKEND_VERSION)
    return fail_with(-EPROTO, "the backend has interface version %u, and Gyre %s has %d",
                     type->version, gyre_version(), GYRE_BACKEND_VERSION);
  if (backend_is_auto(type->name) || !type->open || !type->close || !type->watch || !type->wait)
    return fail_with(-EINVAL, "a backend needs a name, open, close, watch and wait");
  if (type->submit && (!type->cancel || !type->release_fd))
    return fail_with(-EINVAL, "backend %s has submit, so it needs cancel and release_fd",
                     type->name);
  return 0;
}

int gyre_backend_register(const gyre_backend_type *type) {
  int error = check_type(type);
  for (size_t i = 0; !error && i < TYPES_MAX; i++) {
    const gyre_backend_type *present = NULL;
    if (atomic_compare_exchange_strong(&types[i], &present, type))
      return 0;
    if (same_name(present->name, type->name))
      return fail_with(-EEXIST, "a backend named %s exists already", type->name);
  }
  return error ? error : fail_with(-ENOSPC, "more than %d backends", TYPES_MAX);
}

static int find_by_name(const char *name, const gyre_backend_type **out) {
  if (same_name(name, "iouring") || same_name(name, "uring"))
    name = ring_backend.name;
  char known[ERROR_TEXT_SIZE] = "auto";
  for (size_t i = 0; i < TYPES_MAX && (*out = types[i]); i++) {
    if (same_name((*out)->name, name))
      return 0;
    size_t used = strlen(known);
    snprintf(known + used, sizeof known - used, ", %s", (*out)->name);
  }
  return fail_with(-EINVAL, "unknown backend \"%.60s\" (known: %s, or the path of a shared object)",
                   name, known);
}

/* The object stays loaded, since any number of loops may use it. */
static int load(const char *text, const gyre_backend_type **out) {
  char path[PATH_MAX];
  size_t length = trim_spaces(&text, strlen(text));
  if (length >= sizeof path)
    return fail_with(-ENAMETOOLONG, "the backend's path is longer than %d bytes", PATH_MAX - 1);
  snprintf(path, sizeof path, "%.*s", (int)length, text);
  void *object = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!object)
    return fail_with(-ENOENT, "cannot load the backend: %s", dlerror());
  if (!(*out = dlsym(object, "gyre_backend_plugin"))) {
    dlclose(object);
    return fail_with(-EINVAL, "%.200s does not define gyre_backend_plugin", path);
  }
  return check_type(*out);
}

int backend_open_type(const gyre_backend_type *type, gyre_host *host, gyre_backend **out) {
  gyre_backend *backend = NULL;
  int error = type->open(host, &backend);
  if (error)
    return error;
  backend->type = type;
  *out = backend;
  return 0;
}

/* A backend explains itself to its host. This hears it on the way, to build on its words. */
static _Thread_local char explanation[ERROR_TEXT_SIZE];

static void overhear(gyre_host *host, const char *text) {
  (void)host;
  snprintf(explanation, sizeof explanation, "%s", text);
}

static int open_explained(const gyre_backend_type *type, gyre_host *host, const char *why,
                          gyre_backend **out) {
  void (*explain)(gyre_host *, const char *) = host->explain;
  host->explain = overhear;
  explanation[0] = '\0';
  int error = backend_open_type(type, host, out);
  host->explain = explain;
  if (error)
    return fail_with(error, "the %s backend is unavailable: %s", type->name,
                     explanation[0] ? explanation : strerror(-error));
  char reason[2 * ERROR_TEXT_SIZE + 2];
  snprintf(reason, sizeof reason, "%s%s%s", why, explanation[0] ? ": " : "", explanation);
  explain(host, reason);
  return 0;
}

static int open_by_name(const char *name, gyre_host *host, gyre_backend **out) {
  if (backend_is_auto(name)) {
    const char *obstacle = sandbox_obstacle(FEATURE_RING);
    if (!obstacle && open_explained(&ring_backend, host, "auto chose io_uring", out) == 0)
      return 0;
    char why[ERROR_TEXT_SIZE];
    snprintf(why, sizeof why, "auto fell back to epoll: %.300s",
             obstacle ? obstacle : gyre_last_error());
    return open_explained(&epoll_backend, host, why, out);
  }
  const gyre_backend_type *type = NULL;
  int error = strchr(name, '/') ? load(name, &type) : find_by_name(name, &type);
  return error || !type ? error : open_explained(type, host, "asked for by name", out);
}

static _Thread_local bool opens_for_loop;

bool backend_opens_for_loop(void) {
  return opens_for_loop;
}

int backend_open_for_loop(const char *name, gyre_host *host, gyre_backend **out) {
  opens_for_loop = true;
  int error = open_by_name(name, host, out);
  opens_for_loop = false;
  return error;
}

int gyre_backend_open(const char *name, gyre_host *host, gyre_backend **out) {
  opens_for_loop = false;
  return open_by_name(name, host, out);
}
