/*
 * gyre_connect_host. Each address gets a gyre_connect of the loop's own.
 *
 * As in RFC 8305, the next address is tried as soon as one fails, or after a short delay, while the
 * earlier ones go on. The first to connect wins. So a silent address costs only that delay.
 */
#include "op/lookup.h"
#include "state.h"

enum { ATTEMPT_DELAY_NS = 250 * NS_PER_MS };

struct address_attempt {
  gyre_op connect;
  struct attempts *all;
  const struct addrinfo *address;
  int fd; /* -1 unless it is under way */
};

struct attempts {
  gyre_op *op;
  struct addrinfo *addresses;
  gyre_timer delay;
  size_t count, started;
  size_t unfinished; /* connects that have yet to call back */
  bool is_decided;
  int result; /* until then, the most useful error so far, or 0 */
  struct address_attempt each[];
};

/* A host often has an address of a family that this machine cannot reach, which explains least. */
static int usefulness(int error) {
  switch (-error) {
  case 0:
    return 0;
  case EAFNOSUPPORT:
  case EADDRNOTAVAIL:
  case ENETUNREACH:
    return 1;
  case EHOSTUNREACH:
  case ETIMEDOUT:
    return 2;
  case ECONNREFUSED:
    return 3;
  default: /* such as a shortage of fds */
    return 4;
  }
}

static void note_failure(struct attempts *all, int error) {
  if (usefulness(error) > usefulness(all->result))
    all->result = error;
}

static void close_attempt(gyre_loop *loop, struct address_attempt *attempt) {
  if (attempt->fd < 0)
    return;
  gyre_release_fd(loop, attempt->fd);
  close(attempt->fd);
  attempt->fd = -1;
}

static void finish_if_quiet(gyre_loop *loop, struct attempts *all) {
  if (all->unfinished > 0)
    return;
  op_finish(loop, all->op, all->result);
  freeaddrinfo(all->addresses);
  gyre_free(all);
}

static void decide(gyre_loop *loop, struct attempts *all, int result) {
  all->is_decided = true;
  all->result = result;
  gyre_timer_stop(loop, &all->delay);
  for (size_t i = 0; i < all->started; i++)
    close_attempt(loop, &all->each[i]);
  finish_if_quiet(loop, all);
}

static void try_next_address(gyre_loop *loop, gyre_timer *delay);

static void on_connect(gyre_loop *loop, gyre_op *connect, ssize_t result) {
  struct address_attempt *attempt = GYRE_CONTAINER_OF(connect, struct address_attempt, connect);
  struct attempts *all = attempt->all;
  int fd = attempt->fd;
  all->unfinished--;
  if (all->is_decided) {
    finish_if_quiet(loop, all);
  } else if (result == 0) {
    gyre_release_fd(loop, fd); /* the program may close it without that */
    attempt->fd = -1;
    decide(loop, all, fd);
  } else {
    close_attempt(loop, attempt);
    note_failure(all, (int)result);
    try_next_address(loop, &all->delay);
  }
}

static int start_attempt(gyre_loop *loop, struct address_attempt *attempt) {
  const struct addrinfo *address = attempt->address;
  attempt->fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (attempt->fd < 0)
    return -errno;
  attempt->connect.source.flags = SOURCE_UNREF;
  int error = gyre_connect(loop, &attempt->connect, attempt->fd, address->ai_addr,
                           address->ai_addrlen, on_connect);
  if (error)
    close_attempt(loop, attempt);
  return error;
}

/* Every address gets a share of the time that is left. */
static uint64_t delay_ns(const gyre_loop *loop, const struct attempts *all) {
  uint64_t deadline_ns = all->op->deadline_ns;
  uint64_t left_ns = deadline_ns > loop->time.now_ns ? deadline_ns - loop->time.now_ns : 0;
  uint64_t share_ns = left_ns / (all->count - all->started + 1);
  return share_ns < ATTEMPT_DELAY_NS ? share_ns : ATTEMPT_DELAY_NS;
}

static void try_next_address(gyre_loop *loop, gyre_timer *delay) {
  struct attempts *all = GYRE_CONTAINER_OF(delay, struct attempts, delay);
  gyre_timer_stop(loop, delay);
  while (all->started < all->count) {
    int error = start_attempt(loop, &all->each[all->started++]);
    if (!error) {
      all->unfinished++;
      break;
    }
    note_failure(all, error);
  }
  if (all->started < all->count)
    op_timer_start(loop, delay, delay_ns(loop, all), try_next_address);
  else
    finish_if_quiet(loop, all);
}

/* The next address from `*cursor` on that is, or is not, of that family. */
static const struct addrinfo *take_address(const struct addrinfo **cursor, int family, bool is_of) {
  const struct addrinfo *address = *cursor;
  while (address && (address->ai_family == family) != is_of)
    address = address->ai_next;
  *cursor = address ? address->ai_next : NULL;
  return address;
}

/* The families take turns, since a broken route silences all addresses of one. */
static struct attempts *plan_attempts(gyre_op *op, struct addrinfo *addresses) {
  size_t count = 0;
  for (const struct addrinfo *address = addresses; address; address = address->ai_next)
    count++;
  struct attempts *all = allocate_zeroed(sizeof *all + count * sizeof all->each[0]);
  if (!all)
    return NULL;
  all->op = op;
  all->addresses = addresses;
  const struct addrinfo *cursors[] = {addresses, addresses};
  for (size_t turn = 0; all->count < count; turn ^= 1) {
    const struct addrinfo *address = take_address(&cursors[turn], addresses->ai_family, turn == 0);
    if (address)
      all->each[all->count++] = (struct address_attempt){.all = all, .address = address, .fd = -1};
  }
  return all;
}

static void on_looked_up(gyre_loop *loop, gyre_op *op, int error, struct addrinfo *addresses) {
  if (!error && (op->progress & OP_CANCELLED))
    error = -ECANCELED;
  struct attempts *all = error ? NULL : plan_attempts(op, addresses);
  if (all) {
    op->request.backend_data = (uintptr_t)all;
    op_timer_start_at(loop, &all->delay, loop->time.now_ns, try_next_address);
    return;
  }
  if (addresses)
    freeaddrinfo(addresses);
  op_finish(loop, op, error ? error : -ENOMEM);
}

static void begin_connect_host(gyre_loop *loop, gyre_op *op) {
  struct query query;
  int error =
      query_init_with_port(&query, op->request.path, (unsigned)op->request.flags, SOCK_STREAM);
  if (error)
    op_finish(loop, op, error);
  else
    lookup_start(loop, op, &query, on_looked_up);
}

static void cancel_connect_host(gyre_loop *loop, gyre_op *op) {
  struct attempts *all = (struct attempts *)(uintptr_t)op->request.backend_data;
  if (op->progress & OP_POOLED)
    lookup_cancel(loop, op);
  else if (!all->is_decided)
    decide(loop, all, -ECANCELED);
}

/* Of two processes that connect one socket, the second would get -EISCONN. */
static void leave_to_parent(gyre_loop *loop, gyre_op *op) {
  if (op->request.kind == GYRE_REQUEST_CONNECT_HOST && !(op->progress & OP_WAITING))
    cancel_connect_host(loop, op);
}

void connects_leave_parent(gyre_loop *loop) {
  fd_ops_visit(loop, &loop->ops.without_fd, leave_to_parent);
}

const struct op_type connect_host_type = {
    "gyre_connect_host",
    QUEUE_OTHERS,
    .has_path = true,
    .has_no_fd = true,
    .makes_fd = true,
    .begin = begin_connect_host,
    .cancel = cancel_connect_host,
};

int gyre_connect_host(gyre_loop *loop, gyre_op *op, const char *host, unsigned port,
                      gyre_op_cb callback) {
  struct query query;
  int error = host && port > 0 ? query_init_with_port(&query, host, port, SOCK_STREAM) : -EINVAL;
  if (error)
    return op_refuse(op, error);
  return START(CONNECT_HOST, .fd = -1, .path = host, .flags = (int)port);
}
