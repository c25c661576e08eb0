/*
 * A version 1 backend around the built-in one that $WRAPPED_BACKEND names.
 *
 * The inner backend gets a gyre_host of the wrapper's own. That and the wrapper's gyre_backend_type
 * have their released sizes and end at an inaccessible page, so using a newer field crashes.
 */
#include "../guard.h"

#include <gyre/backend.h>

struct wrapper {
  gyre_backend backend;
  gyre_backend *inner;
  gyre_host *outer;
  size_t in_flight;
  gyre_host host; /* last, to touch the guard page */
};

/* ---- The host that the inner backend sees ---- */

static struct wrapper *wrapper_of(gyre_host *host) {
  return GYRE_CONTAINER_OF(host, struct wrapper, host);
}

static void host_ready(gyre_host *host, int fd, int events) {
  gyre_host *outer = wrapper_of(host)->outer;
  outer->ready(outer, fd, events);
}

static void host_complete(gyre_host *host, gyre_request *request, ssize_t result) {
  struct wrapper *wrapper = wrapper_of(host);
  if (wrapper->in_flight-- == 0)
    abort(); /* a result without a request */
  wrapper->outer->complete(wrapper->outer, request, result);
}

static int64_t host_setting(gyre_host *host, const char *name, int64_t fallback) {
  gyre_host *outer = wrapper_of(host)->outer;
  return outer->setting(outer, name, fallback);
}

static void host_explain(gyre_host *host, const char *text) {
  gyre_host *outer = wrapper_of(host)->outer;
  outer->explain(outer, text);
}

/* ---- The backend that the loop sees ---- */

static gyre_backend *inner_of(gyre_backend *backend) {
  return ((struct wrapper *)backend)->inner;
}

static int wrapper_open(gyre_host *host, gyre_backend **out) {
  const char *name = getenv("WRAPPED_BACKEND");
  if (!name) {
    host->explain(host, "WRAPPED_BACKEND is not set");
    return -EINVAL;
  }
  struct wrapper *wrapper = guarded_alloc(sizeof *wrapper);
  wrapper->outer = host;
  wrapper->host =
      (gyre_host){host_ready, host_complete, host_setting, host_explain, host->counters};
  int error = gyre_backend_open(name, &wrapper->host, &wrapper->inner);
  if (error) {
    host->explain(host, gyre_last_error());
    guarded_free(wrapper, sizeof *wrapper);
    return error;
  }
  *out = &wrapper->backend;
  return 0;
}

static void wrapper_close(gyre_backend *backend, bool forked) {
  struct wrapper *wrapper = (struct wrapper *)backend;
  wrapper->inner->type->close(wrapper->inner, forked);
  if (!forked && wrapper->in_flight != 0)
    abort(); /* a request whose result did not come through `complete` */
  guarded_free(wrapper, sizeof *wrapper);
}

static int wrapper_watch(gyre_backend *backend, int fd, uint32_t before, uint32_t events) {
  gyre_backend *inner = inner_of(backend);
  return inner->type->watch(inner, fd, before, events);
}

static int wrapper_wait(gyre_backend *backend, int64_t timeout_ns, const sigset_t *mask) {
  gyre_backend *inner = inner_of(backend);
  return inner->type->wait(inner, timeout_ns, mask);
}

static int wrapper_submit(gyre_backend *backend, gyre_request *request) {
  struct wrapper *wrapper = (struct wrapper *)backend;
  if (!wrapper->inner->type->submit)
    return GYRE_DECLINED;
  wrapper->in_flight++; /* it may complete inside the call */
  int error = wrapper->inner->type->submit(wrapper->inner, request);
  if (error)
    wrapper->in_flight--;
  return error;
}

static void wrapper_cancel(gyre_backend *backend, gyre_request *request) {
  gyre_backend *inner = inner_of(backend);
  inner->type->cancel(inner, request);
}

static void wrapper_release_fd(gyre_backend *backend, int fd) {
  gyre_backend *inner = inner_of(backend);
  if (inner->type->release_fd)
    inner->type->release_fd(inner, fd);
}

static int wrapper_pollable_fd(gyre_backend *backend) {
  gyre_backend *inner = inner_of(backend);
  return inner->type->pollable_fd(inner);
}

static int wrapper_flush(gyre_backend *backend) {
  gyre_backend *inner = inner_of(backend);
  return inner->type->flush ? inner->type->flush(inner) : 0;
}

static _Alignas(PAGE) struct plugin_pages {
  char padding[PAGE - sizeof(gyre_backend_type)];
  gyre_backend_type type;
  char guard[PAGE];
} plugin_pages = {
    .type.version = GYRE_BACKEND_VERSION,
    .type.name = "wrapper",
    .type.open = wrapper_open,
    .type.close = wrapper_close,
    .type.watch = wrapper_watch,
    .type.wait = wrapper_wait,
    .type.submit = wrapper_submit,
    .type.cancel = wrapper_cancel,
    .type.release_fd = wrapper_release_fd,
    .type.pollable_fd = wrapper_pollable_fd,
    .type.flush = wrapper_flush,
};

/* C cannot give a member a symbol, so the assembler does. */
__attribute__((constructor)) static void guard_plugin(void) {
  __asm__(
      ".globl gyre_backend_plugin\n"
      ".set gyre_backend_plugin, plugin_pages + %c0" ::"i"(offsetof(struct plugin_pages, type)));
  if (mprotect(plugin_pages.guard, PAGE, PROT_NONE) != 0)
    abort();
}
