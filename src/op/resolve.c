/* gyre_resolve. Its request has the host as `path`, the service as `second_path`, the hints in
 * `offset`, and the place for the addresses in `length`. */
#include "op/lookup.h"
#include "state.h"

static void on_looked_up(gyre_loop *loop, gyre_op *op, int error, struct addrinfo *addresses) {
  *(struct addrinfo **)op->request.length = addresses;
  op_finish(loop, op, error);
}

static void begin_resolve(gyre_loop *loop, gyre_op *op) {
  const gyre_request *request = &op->request;
  struct query query;
  int error = query_init(&query, request->path, request->second_path,
                         (const struct addrinfo *)(intptr_t)request->offset);
  if (error)
    on_looked_up(loop, op, error, NULL);
  else
    lookup_start(loop, op, &query, on_looked_up);
}

const struct op_type resolve_type = {
    "gyre_resolve",    QUEUE_OTHERS,           .has_path = true,
    .has_no_fd = true, .begin = begin_resolve, .cancel = lookup_cancel,
};

int gyre_resolve(gyre_loop *loop, gyre_op *op, const char *host, const char *service,
                 const struct addrinfo *hints, struct addrinfo **out, gyre_op_cb callback) {
  struct query query;
  int error = out && (host || service) ? query_init(&query, host, service, hints) : -EINVAL;
  if (error)
    return op_refuse(op, error);
  return START(RESOLVE, .fd = -1, .path = host, .second_path = service, .offset = (intptr_t)hints,
               .length = (uintptr_t)out);
}
