/* Name look-ups. They can block for many seconds, so they never take a thread from file work. */
#include "fd.h"
#include "handle.h"
#include "os/idna.h"

/* What a look-up needs once the caller's arguments are gone. */
struct query {
  struct addrinfo hints;
  bool has_hints, has_host, has_service;
  char host[HOST_NAME_SIZE];
  char service[];
};

static int translate(int result) {
  static const int codes[][2] = {
      {0, 0},
      {EAI_ADDRFAMILY, UV_EAI_ADDRFAMILY},
      {EAI_AGAIN, UV_EAI_AGAIN},
      {EAI_BADFLAGS, UV_EAI_BADFLAGS},
      {EAI_CANCELED, UV_EAI_CANCELED},
      {EAI_FAMILY, UV_EAI_FAMILY},
      {EAI_MEMORY, UV_EAI_MEMORY},
      {EAI_NODATA, UV_EAI_NODATA},
      {EAI_NONAME, UV_EAI_NONAME},
      {EAI_OVERFLOW, UV_EAI_OVERFLOW},
      {EAI_SERVICE, UV_EAI_SERVICE},
      {EAI_SOCKTYPE, UV_EAI_SOCKTYPE},
  };
  for (size_t i = 0; i < sizeof codes / sizeof codes[0]; i++)
    if (codes[i][0] == result)
      return codes[i][1];
  return result == EAI_SYSTEM && errno ? -errno : UV_EAI_FAIL;
}

static void find_addresses(gyre_job *job) {
  struct address_lookup *lookup = GYRE_CONTAINER_OF(job, struct address_lookup, request.job);
  const struct query *query = lookup->query;
  lookup->status = translate(getaddrinfo(query->has_host ? query->host : NULL,
                                         query->has_service ? query->service : NULL,
                                         query->has_hints ? &query->hints : NULL, &lookup->found));
}

static void find_addresses_on_worker(gyre_job *job) {
  if (pool_is_closing())
    GYRE_CONTAINER_OF(job, struct address_lookup, request.job)->status = UV_EAI_CANCELED;
  else
    find_addresses(job);
}

static void report_addresses(gyre_loop *core, gyre_job *job, int status) {
  (void)core;
  struct address_lookup *lookup = GYRE_CONTAINER_OF(job, struct address_lookup, request.job);
  mem_free(lookup->query);
  request_end(lookup->loop);
  lookup->callback((uv_getaddrinfo_t *)lookup, status ? UV_EAI_CANCELED : lookup->status,
                   lookup->found);
}
SERVES_REQUEST(report_addresses);

static int make_query(struct query **result, const char *host, const char *service,
                      const struct addrinfo *hints) {
  struct query fixed = {.has_hints = hints, .has_host = host, .has_service = service};
  if (host ? !idna_to_ascii(host, fixed.host) : !service)
    return UV_EINVAL;
  if (hints)
    fixed.hints = *hints;
  size_t service_size = service ? strlen(service) + 1 : 0;
  struct query *query = mem_alloc(sizeof *query + service_size);
  if (!query)
    return UV_ENOMEM;
  *query = fixed;
  if (service)
    memcpy(query->service, service, service_size);
  *result = query;
  return 0;
}

int uv_getaddrinfo(uv_loop_t *loop, uv_getaddrinfo_t *req, uv_getaddrinfo_cb getaddrinfo_cb,
                   const char *node, const char *service, const struct addrinfo *hints) {
  if (!req)
    return UV_EINVAL;
  struct address_lookup *lookup = address_lookup_of(req);
  int error = make_query(&lookup->query, node, service, hints);
  if (error)
    return error;
  request_init(&lookup->request, UV_GETADDRINFO);
  lookup->loop = loop;
  lookup->callback = getaddrinfo_cb;
  lookup->found = NULL;
  if (getaddrinfo_cb) {
    error = request_submit(loop, &lookup->request, GYRE_JOB_SLOW | GYRE_JOB_KIND(KIND_GETADDRINFO),
                           find_addresses_on_worker, report_addresses);
    if (!error)
      return 0;
  } else {
    find_addresses(&lookup->request.job);
    error = lookup->status;
  }
  mem_free(lookup->query);
  return error;
}

void uv_freeaddrinfo(struct addrinfo *ai) {
  if (ai)
    freeaddrinfo(ai);
}

static void find_name(gyre_job *job) {
  struct name_lookup *lookup = GYRE_CONTAINER_OF(job, struct name_lookup, request.job);
  uv_getnameinfo_t *req = (uv_getnameinfo_t *)lookup;
  const struct sockaddr *address = (const struct sockaddr *)&lookup->address;
  lookup->status =
      translate(getnameinfo(address, address_size(address), req->host, sizeof req->host,
                            req->service, sizeof req->service, lookup->flags));
}

static void find_name_on_worker(gyre_job *job) {
  if (pool_is_closing())
    GYRE_CONTAINER_OF(job, struct name_lookup, request.job)->status = UV_EAI_CANCELED;
  else
    find_name(job);
}

static void report_name(gyre_loop *core, gyre_job *job, int status) {
  (void)core;
  struct name_lookup *lookup = GYRE_CONTAINER_OF(job, struct name_lookup, request.job);
  uv_getnameinfo_t *req = (uv_getnameinfo_t *)lookup;
  int result = status ? UV_EAI_CANCELED : lookup->status;
  request_end(lookup->loop);
  lookup->callback(req, result, result ? NULL : req->host, result ? NULL : req->service);
}
SERVES_REQUEST(report_name);

int uv_getnameinfo(uv_loop_t *loop, uv_getnameinfo_t *req, uv_getnameinfo_cb getnameinfo_cb,
                   const struct sockaddr *addr, int flags) {
  if (!req || !addr || (addr->sa_family != AF_INET && addr->sa_family != AF_INET6))
    return UV_EINVAL;
  struct name_lookup *lookup = name_lookup_of(req);
  request_init(&lookup->request, UV_GETNAMEINFO);
  lookup->loop = loop;
  lookup->callback = getnameinfo_cb;
  lookup->flags = flags;
  memcpy(&lookup->address, addr, address_size(addr));
  if (getnameinfo_cb)
    return request_submit(loop, &lookup->request, GYRE_JOB_SLOW | GYRE_JOB_KIND(KIND_GETNAMEINFO),
                          find_name_on_worker, report_name);
  find_name(&lookup->request.job);
  return lookup->status;
}
