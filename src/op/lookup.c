/*
 * Name look-ups.
 *
 * Nothing interrupts getaddrinfo. So its job belongs to no loop and owns its arguments, and a
 * cancel leaves it to end alone. A job that is still wanted posts its operation to the mailbox.
 */
#include "op/lookup.h"
#include "state.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

/* Without the spaces around it, and then without brackets. */
static bool copy_trimmed(char *to, size_t size, const char *text) {
  size_t length = trim_spaces(&text, strlen(text));
  if (length > 2 && text[0] == '[' && text[length - 1] == ']') {
    text++;
    length -= 2;
  }
  if (length >= size)
    return false;
  memcpy(to, text, length);
  to[length] = '\0';
  return true;
}

static bool is_number(const char *text) {
  return text[strspn(text, "0123456789")] == '\0';
}

int query_init(struct query *query, const char *host, const char *service,
               const struct addrinfo *hints) {
  *query = (struct query){host != NULL, service != NULL, hints != NULL};
  if (hints)
    query->hints = (struct addrinfo){.ai_flags = hints->ai_flags,
                                     .ai_family = hints->ai_family,
                                     .ai_socktype = hints->ai_socktype,
                                     .ai_protocol = hints->ai_protocol};
  if ((host && !copy_trimmed(query->host, sizeof query->host, host)) ||
      (service && !copy_trimmed(query->service, sizeof query->service, service)))
    return -ENAMETOOLONG;
  char *end;
  long port = strtol(query->service, &end, 10);
  return *end == '\0' && (port < 0 || port > PORT_MAX) ? -EINVAL : 0; /* glibc would wrap it */
}

int query_init_with_port(struct query *query, const char *host, unsigned port, int socket_type) {
  char service[16];
  snprintf(service, sizeof service, "%u", port);
  const struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = socket_type};
  return query_init(query, host, service, &hints);
}

static int errno_of(int status) {
  switch (status) {
  case 0:
    return 0;
  case EAI_NONAME:
  case EAI_NODATA:
  case EAI_ADDRFAMILY:
    return ENXIO;
  case EAI_SERVICE:
    return ENOENT;
  case EAI_AGAIN:
    return EAGAIN;
  case EAI_MEMORY:
    return ENOMEM;
  case EAI_BADFLAGS:
    return EINVAL;
  case EAI_FAMILY:
    return EAFNOSUPPORT;
  case EAI_SOCKTYPE:
    return ESOCKTNOSUPPORT;
  default:
    return status == EAI_SYSTEM && errno ? errno : EIO;
  }
}

int query_run(const struct query *query, struct addrinfo **out) {
  errno = 0;
  int error = -errno_of(getaddrinfo(query->has_host ? query->host : NULL,
                                    query->has_service ? query->service : NULL,
                                    query->has_hints ? &query->hints : NULL, out));
  if (error)
    *out = NULL;
  return error;
}

/* Then getaddrinfo reads no file and asks no server. */
static bool is_numeric(const struct query *query) {
  struct in6_addr address;
  return is_number(query->service) &&
         (!query->has_host || (query->hints.ai_flags & AI_NUMERICHOST) ||
          inet_pton(AF_INET, query->host, &address) == 1 ||
          inet_pton(AF_INET6, query->host, &address) == 1);
}

struct lookup {
  gyre_job job;
  _Atomic(gyre_op *) op; /* whichever of the worker and a cancel takes it first ends it */
  lookup_cb callback;
  int error;
  struct addrinfo *addresses;
  struct query query;
};

static struct lookup *lookup_of(const gyre_op *op) {
  return (struct lookup *)(uintptr_t)op->request.backend_data;
}

static void run_on_worker(gyre_job *job) {
  struct lookup *lookup = GYRE_CONTAINER_OF(job, struct lookup, job);
  lookup->error = query_run(&lookup->query, &lookup->addresses);
  gyre_op *op = atomic_exchange(&lookup->op, NULL);
  if (op) {
    mailbox_wake_and_leave(mailbox_put_job(&op->job));
    return;
  }
  if (lookup->addresses)
    freeaddrinfo(lookup->addresses);
  gyre_free(lookup);
}

static void on_worker_done(gyre_loop *loop, gyre_job *job, int status) {
  (void)status;
  gyre_op *op = GYRE_CONTAINER_OF(job, gyre_op, job);
  struct lookup *lookup = lookup_of(op);
  gyre_list_init(&op->source.link);
  op->progress &= ~(uint32_t)OP_POOLED;
  lookup->callback(loop, op, lookup->error, lookup->addresses);
  gyre_free(lookup);
}

static int submit(gyre_loop *loop, gyre_op *op, const struct query *query, lookup_cb callback) {
  has_own_backend(loop); /* or a forked child would take this job for its parent's */
  struct lookup *lookup = gyre_realloc(NULL, sizeof *lookup);
  if (!lookup)
    return -ENOMEM;
  *lookup = (struct lookup){{.run = run_on_worker}, op, callback, .query = *query};
  op->job.loop = loop;
  op->job.callback = on_worker_done;
  op->request.backend_data = (uintptr_t)lookup;
  int error = pool_submit(&lookup->job, GYRE_JOB_SLOW);
  if (error) {
    gyre_free(lookup);
    return error;
  }
  op->progress |= OP_POOLED;
  loop->thread.pooled++;
  live_count_call(loop, (unsigned)op->request.kind, ROUTE_POOL, REASON_NEEDS_WORKER);
  return 0;
}

void lookup_start(gyre_loop *loop, gyre_op *op, const struct query *query, lookup_cb callback) {
  struct addrinfo *addresses = NULL;
  int error = is_numeric(query) ? query_run(query, &addresses) : submit(loop, op, query, callback);
  if (!(op->progress & OP_POOLED))
    callback(loop, op, error, addresses);
}

static void give_up(gyre_loop *loop, gyre_op *op, lookup_cb callback) {
  gyre_list_init(&op->source.link);
  op->progress &= ~(uint32_t)OP_POOLED;
  loop->thread.pooled--;
  callback(loop, op, -ECANCELED, NULL);
}

void lookup_cancel(gyre_loop *loop, gyre_op *op) {
  struct lookup *lookup = lookup_of(op);
  lookup_cb callback = lookup->callback;
  if (pool_withdraw(&lookup->job))
    gyre_free(lookup);
  else if (!atomic_exchange(&lookup->op, NULL))
    return; /* its result is on the way to the mailbox */
  give_up(loop, op, callback);
}

/* The parent's worker may have been in the middle of making the addresses, so those stay. */
static void leave_to_parent(gyre_loop *loop, gyre_op *op) {
  if (op->job.callback != on_worker_done || !(op->progress & OP_POOLED))
    return;
  struct lookup *lookup = lookup_of(op);
  give_up(loop, op, lookup->callback);
  pool_withdraw(&lookup->job);
  gyre_free(lookup);
}

void lookups_leave_parent(gyre_loop *loop) {
  fd_ops_visit(loop, &loop->ops.without_fd, leave_to_parent);
}
