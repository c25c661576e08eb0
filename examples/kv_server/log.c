/* Group commit: the changes that arrive during one write and sync make up the next. */
#include "kv.h"

#include <unistd.h>

struct commit {
  struct buffer requests;
  gyre_link waiters;
};

static struct commit commits[2], *filling = &commits[0], *writing = &commits[1];
static const char *log_path;
static int log_fd;
static int64_t synced_size;

static gyre_hook start_hook;
static gyre_op write_op, sync_op;
static struct record_header header;
static struct iovec pieces[2];

void log_open(const char *path) {
  log_path = path;
  log_fd = replay(path, &synced_size);
  gyre_list_init(&filling->waiters);
  gyre_list_init(&writing->waiters);
}

/* The store has changes that the disk lacks, so the server cannot go on. After a failed sync the
 * cache may have them too, where the next replay would find them. */
static void exit_if_failed(ssize_t result, const char *action) {
  if (result >= 0)
    return;
  warnx("cannot %s %s: %s", action, log_path, strerror((int)-result));
  if (ftruncate(log_fd, synced_size) != 0)
    warn("cannot cut the failed commit off");
  exit(1);
}

static void on_written(gyre_loop *loop, gyre_op *op, ssize_t result) {
  (void)loop, (void)op;
  exit_if_failed(result, "write");
}

static void start_commit(gyre_loop *loop, gyre_hook *hook);

static void on_synced(gyre_loop *loop, gyre_op *op, ssize_t result) {
  (void)op;
  exit_if_failed(result, "sync");
  synced_size += (int64_t)(sizeof header + header.length);
  buffer_clear(&writing->requests);
  for (gyre_link *link; (link = gyre_list_pop(&writing->waiters));) {
    struct log_waiter *waiter = GYRE_CONTAINER_OF(link, struct log_waiter, link);
    waiter->callback(loop, waiter);
  }
  if (filling->requests.length > 0)
    gyre_defer(loop, &start_hook, start_commit);
}

/* Deferred, so that it takes the changes of every client that this turn has heard from. */
static void start_commit(gyre_loop *loop, gyre_hook *hook) {
  (void)hook;
  struct commit *empty = writing;
  writing = filling;
  filling = empty;
  header = header_of((struct slice){writing->requests.bytes, writing->requests.length});
  pieces[0] = (struct iovec){&header, sizeof header};
  pieces[1] = (struct iovec){writing->requests.bytes, writing->requests.length};
  must_start(gyre_writev(loop, &write_op, log_fd, pieces, 2, synced_size, on_written));
  must_start(gyre_fsync(loop, gyre_after(&write_op, &sync_op), log_fd, true, on_synced));
}

void log_append(gyre_loop *loop, struct slice request) {
  buffer_append(&filling->requests, request.bytes, request.length);
  if (writing->requests.length == 0)
    gyre_defer(loop, &start_hook, start_commit);
}

void log_wait(gyre_loop *loop, struct log_waiter *waiter) {
  struct commit *last = filling->requests.length > 0 ? filling : writing;
  if (last->requests.length > 0)
    gyre_list_append(&last->waiters, &waiter->link);
  else
    waiter->callback(loop, waiter);
}
