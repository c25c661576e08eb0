/*
 * A backend that uses every freedom that <gyre/backend.h> grants, at random from `lenient.seed`.
 * `gyre check` must pass it. Underneath is the example backend.
 *
 * With -DREQUIRED_ONLY it has none of the optional entry points.
 */
#define gyre_backend_plugin poll_backend
#include "../../examples/poll_backend/poll.c" /* NOLINT(bugprone-suspicious-include) */
#undef gyre_backend_plugin

#include <string.h>
#include <sys/socket.h>

enum { REQUESTS_MAX = 64 };

struct lenient {
  struct state poll; /* first, so that poll_close frees it all */
  uint64_t random;
  bool declines_every_watch;
  uint32_t *events_of; /* by fd, with poll.capacity entries */
  gyre_request *requests[REQUESTS_MAX];
  size_t request_count;
};

static struct lenient *lenient_of(gyre_backend *backend) {
  return (struct lenient *)backend;
}

static size_t below(struct lenient *lenient, size_t bound) {
  lenient->random = lenient->random * 6364136223846793005U + 1442695040888963407U;
  return (size_t)(lenient->random >> 33) % bound;
}

static bool one_in(struct lenient *lenient, size_t count) {
  return below(lenient, count) == 0;
}

static int lenient_open(gyre_host *host, gyre_backend **out) {
  struct lenient *lenient = calloc(1, sizeof *lenient);
  if (!lenient)
    return -ENOMEM;
  lenient->poll.host = host;
  lenient->random = (uint64_t)host->setting(host, "lenient.seed", 0);
  lenient->declines_every_watch = host->setting(host, "lenient.no_watches", 0);
  *out = &lenient->poll.backend;
  return 0;
}

/* ---- Requests ---- */

static ssize_t nothing_done(struct lenient *lenient, const gyre_request *request) {
  static const int results[] = {GYRE_DECLINED, -EAGAIN, -EINTR, -ECANCELED, -ENOMEM};
  return results[below(lenient, request->kind == GYRE_REQUEST_FSYNC ? 4 : 5)];
}

static bool is_stream(int fd) {
  int type = 0;
  getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
  return type == SOCK_STREAM;
}

/* Half of the plain receives from streams are really made, and may be short. */
static ssize_t perform(struct lenient *lenient, gyre_request *request) {
  if (request->kind != GYRE_REQUEST_RECV || request->flags || request->length == 0 ||
      !is_stream(request->fd) || one_in(lenient, 2))
    return nothing_done(lenient, request);
  size_t length = 1 + below(lenient, request->length);
  ssize_t result = recv(request->fd, request->buffer, length, MSG_DONTWAIT);
  return result < 0 ? -errno : result;
}

/* Completes the requests on `fd`, or all if it is -1, and returns whether there were any. */
static bool complete_requests(struct lenient *lenient, int fd,
                              ssize_t (*result_of)(struct lenient *, gyre_request *)) {
  size_t count = lenient->request_count;
  lenient->request_count = 0;
  for (size_t i = 0; i < count; i++) {
    gyre_request *request = lenient->requests[i];
    if (fd >= 0 && request->fd != fd)
      lenient->requests[lenient->request_count++] = request;
    else
      lenient->poll.host->complete(lenient->poll.host, request,
                                   request->backend_data ? -ECANCELED
                                                         : result_of(lenient, request));
  }
  return lenient->request_count < count;
}

static ssize_t decline(struct lenient *lenient, gyre_request *request) {
  (void)lenient, (void)request;
  return GYRE_DECLINED;
}

static void lenient_close(gyre_backend *backend, bool forked) {
  if (!forked)
    complete_requests(lenient_of(backend), -1, decline);
  free(lenient_of(backend)->events_of);
  poll_close(backend, forked);
}

#ifndef REQUIRED_ONLY
/* A request is declined now, completed from inside this call, or completed later. */
static int lenient_submit(gyre_backend *backend, gyre_request *request) {
  struct lenient *lenient = lenient_of(backend);
  if (lenient->request_count == REQUESTS_MAX || one_in(lenient, 4))
    return GYRE_DECLINED;
  request->backend_data = false;
  if (one_in(lenient, 4))
    lenient->poll.host->complete(lenient->poll.host, request, perform(lenient, request));
  else
    lenient->requests[lenient->request_count++] = request;
  return 0;
}

static void lenient_cancel(gyre_backend *backend, gyre_request *request) {
  (void)backend;
  request->backend_data = true;
}

static void lenient_release_fd(gyre_backend *backend, int fd) {
  complete_requests(lenient_of(backend), fd, decline);
}

static int lenient_flush(gyre_backend *backend) {
  complete_requests(lenient_of(backend), -1, perform);
  return 0;
}

/* With this, the backend is offered the file calls of libuv programs too. */
static void lenient_start(gyre_backend *backend) {
  lenient_flush(backend);
}

static void lenient_send_batch(gyre_backend *backend, gyre_batched_send *sends, size_t count) {
  for (gyre_batched_send *next = sends; next < sends + count; next++) {
    if (one_in(lenient_of(backend), 2))
      continue;
    ssize_t result = send(next->fd, next->bytes, next->length, MSG_DONTWAIT | MSG_NOSIGNAL);
    next->result = result < 0 ? -errno : result;
  }
}

static size_t lenient_limit(gyre_backend *backend, int fd, size_t length, int direction) {
  (void)fd, (void)direction;
  return one_in(lenient_of(backend), 2) ? length : 1 + below(lenient_of(backend), length);
}
#endif

/* ---- Watches ---- */

static int lenient_watch(gyre_backend *backend, int fd, uint32_t before, uint32_t events) {
  struct lenient *lenient = lenient_of(backend);
  if (events && (lenient->declines_every_watch || one_in(lenient, 8)))
    return GYRE_DECLINED;
  if (!make_room(&lenient->poll, fd))
    return -ENOMEM;
  uint32_t *events_of = realloc(lenient->events_of, lenient->poll.capacity * sizeof *events_of);
  if (!events_of)
    return -ENOMEM;
  lenient->events_of = events_of;
  int error = poll_watch(backend, fd, before, events);
  if (!error)
    events_of[fd] = events;
  return error;
}

/* Ends some watches by declining them, and reports events that are not true for hinted ones.
 * Returns whether it reported anything. */
static bool take_liberties(struct lenient *lenient) {
  struct state *state = &lenient->poll;
  bool reported = false;
  for (size_t i = state->count; i-- > 0;) {
    const int fd = state->watches[i].fd;
    if (one_in(lenient, 16)) {
      forget(state, fd);
      state->host->ready(state->host, fd, GYRE_DECLINED);
      reported = true;
    } else if (lenient->events_of[fd] & GYRE_HINT) {
      state->host->ready(state->host, fd, (int)lenient->events_of[fd] & (GYRE_IN | GYRE_OUT));
      reported = true;
    }
  }
  return reported;
}

static int lenient_wait(gyre_backend *backend, int64_t timeout_ns, const sigset_t *mask) {
  struct lenient *lenient = lenient_of(backend);
  bool reported = complete_requests(lenient, -1, perform);
  if (timeout_ns == 0 || one_in(lenient, 2)) /* in every wait, the loop could never sleep */
    reported |= take_liberties(lenient);
  bool returns_early = !mask && one_in(lenient, 4);
  return poll_wait(backend, reported || returns_early ? 0 : timeout_ns, mask);
}

GYRE_API extern const gyre_backend_type gyre_backend_plugin;
const gyre_backend_type gyre_backend_plugin = {
    .version = GYRE_BACKEND_VERSION,
    .name = "lenient",
    .open = lenient_open,
    .close = lenient_close,
    .watch = lenient_watch,
    .wait = lenient_wait,
#ifndef REQUIRED_ONLY
    .submit = lenient_submit,
    .cancel = lenient_cancel,
    .release_fd = lenient_release_fd,
    .flush = lenient_flush,
    .limit = lenient_limit,
    .start = lenient_start,
    .send_batch = lenient_send_batch,
    .may_be_bypassed = true,
#endif
};
