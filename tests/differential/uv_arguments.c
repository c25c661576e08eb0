/*
 * Handles whose calls get arguments from the edges of their ranges and beyond, in any order.
 *
 * Left out are pointers that libuv follows unchecked, and sequences that break its own state. Every
 * address that a call could use is on loopback.
 */
#include "uv_program.h"

#include <limits.h>
#include <sys/un.h>

enum { TOO_MANY_BUFFERS = (1 << 20) + 1 };

static char bytes[] = "odd";

static struct actor *any_actor(void) {
  struct actor *actor = &actors[below(ACTORS_MAX)];
  trace("    with %td", actor->kind ? actor - actors : -1);
  return actor->kind ? actor : NULL;
}

static bool has_fd(const struct actor *actor) {
  return fd_of(actor) >= 0;
}

/* The place at which nobody listens, in either version of IP, or no IP address at all. */
static const struct sockaddr *odd_address(bool any_port) {
  static struct sockaddr_storage address;
  long family = PICK(AF_INET, AF_INET, AF_INET, AF_INET6, AF_UNIX, AF_UNSPEC, 99);
  place_address(AF_INET, PLACES, &address);
  struct sockaddr_in *v4 = (struct sockaddr_in *)&address;
  if (any_port)
    v4->sin_port = 0;
  if (family == AF_INET6) {
    struct sockaddr_in6 mapped = {AF_INET6, v4->sin_port, .sin6_addr.s6_addr = {[10] = 255, 255}};
    mapped.sin6_addr.s6_addr32[3] = v4->sin_addr.s_addr;
    memcpy(&address, &mapped, sizeof mapped);
  } else if (family != AF_INET) {
    address = (struct sockaddr_storage){(sa_family_t)family};
  }
  return (const struct sockaddr *)&address;
}

static void size_buffers(struct actor *actor) {
  int size = (int)PICK(0, 0, -1, 1, 65536, INT_MAX);
  int *value = below(8) ? &size : NULL;
  if (below(2))
    CALL(uv_send_buffer_size(&actor->as.handle, value));
  else
    CALL(uv_recv_buffer_size(&actor->as.handle, value));
}

/* ---- Streams ---- */

static void on_written(uv_write_t *request, int status) {
  uv_stream_t *stream = request->handle;
  react(stream, "odd write %ld: %d", free_request(request), status);
  ((struct actor *)stream)->requests--;
}

static void write_oddly(struct actor *actor) {
  uv_buf_t buffers[2];
  uv_stream_t *stream = &actor->as.stream;
  unsigned count = (unsigned)PICK(0, 1, 1, 1, 2, TOO_MANY_BUFFERS, -42, INT_MAX);
  buffers[0] = uv_buf_init(bytes, 3);
  buffers[1] = uv_buf_init(below(4) ? bytes : NULL, 0);
  /* It may be gone by the time that a queued write leaves. */
  struct actor *sent = below(2) && actor->requests == 0 && !actor->connecting ? any_actor() : NULL;
  /* A local socket in flight may stay open until the kernel collects garbage. */
  if (sent && (sent->as.handle.type == UV_NAMED_PIPE || stream->write_queue_size > 0))
    sent = NULL;
  uv_stream_t *send_handle = sent ? &sent->as.stream : NULL;
  acknowledge_tcp();
  if (below(3) == 0) {
    CALL(uv_try_write2(stream, buffers, count, send_handle));
    return;
  }
  uv_write_t *request = new_request();
  actor->requests +=
      started(request, CALL(uv_write2(request, stream, buffers, count, send_handle, on_written)));
}

static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer) {
  (void)buffer;
  uv_read_stop(stream);
  react(stream, "odd read: %zd", count);
}

static void read_oddly(struct actor *actor) {
  long way = PICK(0, 1, 2, 3);
  CALL(uv_read_start(way == 0 ? NULL : &actor->as.stream, way == 1 ? NULL : give_buffer,
                     way == 2 || actor->has_connected ? NULL : on_read));
}

static void accept_oddly(struct actor *actor) {
  CALL(uv_accept(&actor->as.stream, &actor->as.stream));
}

static void set_nonblocking(struct actor *actor) {
  CALL(uv_stream_set_blocking(&actor->as.stream, 0));
}

static void on_connect(uv_connect_t *request, int status) {
  struct actor *actor = (struct actor *)request->handle;
  actor->connecting = false;
  react(actor, "odd connect %ld: %d", free_request(request), status);
}

static void listen_oddly(struct actor *actor) {
  bool binds_to_any = actor->as.handle.type == UV_TCP && !actor->is_bound;
  if (!binds_to_any && !actor->has_connected)
    actor->listens |= CALL(uv_listen(&actor->as.stream, (int)PICK(-1, 0, INT_MAX), NULL)) == 0;
}

/* ---- TCP ---- */

static void create_tcp(struct actor *actor) {
  unsigned flags = (unsigned)PICK(0, 0, 0, AF_INET, AF_INET, AF_INET6, AF_UNIX, 256, 258, -1);
  if (CALL(uv_tcp_init_ex(&loop, &actor->as.tcp, flags)) != 0)
    actor->kind = NULL;
}

static void bind_tcp(struct actor *actor) {
  unsigned flags = (unsigned)PICK(0, 0, 0, UV_TCP_IPV6ONLY, UV_TCP_REUSEPORT, 4, -2, -1);
  actor->is_bound |= CALL(uv_tcp_bind(&actor->as.tcp, odd_address(true), flags)) == 0;
}

static void connect_tcp(struct actor *actor) {
  if (actor->requests > 0 || actor->listens)
    return;
  uv_connect_t *request = new_request();
  const struct sockaddr *address = odd_address(false);
  actor->has_connected = true;
  actor->is_bound = false;
  if (started(request, CALL(uv_tcp_connect(request, &actor->as.tcp, address, on_connect))))
    actor->connecting = true;
}

static void tune_tcp(struct actor *actor) {
  uv_tcp_t *tcp = &actor->as.tcp;
  int on = (int)PICK(0, 1, 1, 2, -1);
  unsigned idle = (unsigned)PICK(0, 1, 60, 32767, 32768, -1);
  switch (below(4)) {
  case 0:
    CALL(uv_tcp_nodelay(tcp, on));
    break;
  case 1:
    CALL(uv_tcp_keepalive(tcp, on, idle));
    break;
  case 2:
    CALL(uv_tcp_keepalive_ex(tcp, on, idle, PICK(0, 1, 32768), PICK(0, 1, 127, 128)));
    break;
  default:
    CALL(uv_tcp_simultaneous_accepts(tcp, on));
  }
}

static void name_socket(struct actor *actor) {
  struct sockaddr_storage memory;
  struct sockaddr *name = (struct sockaddr *)&memory;
  int size = (int)PICK(-1, 0, 1, sizeof memory);
  bool peer = PICK(false, true);
  if (actor->as.handle.type == UV_TCP)
    CALL((peer ? uv_tcp_getpeername : uv_tcp_getsockname)(&actor->as.tcp, name, &size));
  else
    CALL((peer ? uv_udp_getpeername : uv_udp_getsockname)(&actor->as.udp, name, &size));
  CALL(size);
}

static void reset_tcp(struct actor *actor) {
  CALL(uv_tcp_close_reset(&actor->as.tcp, on_closed));
}

/* A number that is not open, or one end of a connection. */
static int odd_fd(struct actor *actor) {
  long fd = PICK(-1, -2, UNUSED_FD, 0, 0);
  if (fd)
    return (int)fd;
  if (has_fd(actor))
    return NEED(dup(fd_of(actor)));
  return actor->kind == &odd_tcp_kind ? open_tcp_pair(actor) : open_local_pair(actor);
}

static void open_oddly(struct actor *actor) {
  int fd = odd_fd(actor);
  uv_handle_type type = actor->as.handle.type;
  long error = type == UV_TCP ? CALL(uv_tcp_open(&actor->as.tcp, fd))
               : type == UV_NAMED_PIPE
                   ? CALL(uv_pipe_open(&actor->as.pipe, fd))
                   : CALL(uv_udp_open_ex(&actor->as.udp, fd, PICK(0, 4, 1, -1)));
  if (error)
    close(fd);
  else
    actor->has_connected = true;
}

static const struct action tcp_actions[] = {
    {bind_tcp, 4, true},     {connect_tcp, 3},           {tune_tcp, 4, true},
    {name_socket, 2, true},  {listen_oddly, 2, true},    {reset_tcp, 1},
    {open_oddly, 2},         {write_oddly, 4, true},     {read_oddly, 1, true},
    {accept_oddly, 1, true}, {set_nonblocking, 1, true}, {size_buffers, 2, true},
};
const struct kind odd_tcp_kind = {"odd tcp", create_tcp, tcp_actions, COUNT_OF(tcp_actions)};

/* ---- Pipes ---- */

static void create_pipe(struct actor *actor) {
  CALL(uv_pipe_init(&loop, &actor->as.pipe, (int)PICK(0, 1, 1, 2)));
  if (below(2))
    open_oddly(actor);
}

/* The paths are in a folder that does not exist, and the abstract names are this process's own. A
 * listener has no callback, so binds and connects get different fillers. */
static const char *odd_name(char filler, size_t *length) {
  static char name[200];
  memset(name, filler, sizeof name - 1);
  int start = PICK(0, 1) ? sprintf(name, "missing/") : sprintf(name, "%cgyre%9d", 0, getpid());
  name[start] = filler;
  name[20] = PICK(0, 0, 0, 1) ? '\0' : filler;
  /* With a path of no length, libuv binds one abstract name for the whole machine. */
  *length = (size_t)PICK(name[0] ? 16 : 0, 19, 30, 107, 108, 109, sizeof name - 1);
  return PICK(0, 0, 0, 0, 0, 1) ? NULL : name;
}

static void bind_pipe(struct actor *actor) {
  size_t length;
  const char *name = odd_name('b', &length);
  CALL(uv_pipe_bind2(&actor->as.pipe, name, length, PICK(0, 0, UV_PIPE_NO_TRUNCATE, 2, -1)));
}

static void connect_pipe(struct actor *actor) {
  if (actor->requests > 0 || actor->listens || actor->connecting)
    return;
  size_t length;
  const char *name = odd_name('c', &length);
  unsigned flags = (unsigned)PICK(0, 0, UV_PIPE_NO_TRUNCATE, 2, -1);
  uv_connect_t *request = new_request();
  actor->has_connected = true;
  actor->connecting = started(
      request, CALL(uv_pipe_connect2(request, &actor->as.pipe, name, length, flags, on_connect)));
}

static void ask_pipe(struct actor *actor) {
  uv_pipe_t *pipe = &actor->as.pipe;
  char name[200];
  size_t size = (size_t)PICK(0, 1, 19, 20, sizeof name);
  CALL((PICK(0, 1) ? uv_pipe_getpeername : uv_pipe_getsockname)(pipe, below(8) ? name : NULL,
                                                                &size));
  CALL(size);
  CALL(uv_pipe_pending_count(pipe));
  CALL(uv_pipe_pending_type(pipe));
  CALL(uv_pipe_chmod(below(8) ? pipe : NULL, (int)PICK(0, UV_READABLE, 3, 4, 7, -1)));
}

static const struct action pipe_actions[] = {
    {bind_pipe, 4, true},    {connect_pipe, 3},
    {ask_pipe, 3, true},     {listen_oddly, 2, true},
    {open_oddly, 2},         {write_oddly, 8, true},
    {read_oddly, 1, true},   {set_nonblocking, 1, true},
    {accept_oddly, 1, true}, {size_buffers, 1, true},
};
const struct kind odd_pipe_kind = {"odd pipe", create_pipe, pipe_actions, COUNT_OF(pipe_actions)};

/* ---- Terminals ---- */

/* Bytes cross a terminal when a kernel thread gets to them, so none are sent. */
static void create_tty(struct actor *actor) {
  int fd = below(3) ? NEED(posix_openpt(O_RDWR | O_NOCTTY)) : odd_fd(actor);
  if (CALL(uv_tty_init(&loop, &actor->as.tty, fd, (int)PICK(0, 1))) != 0) {
    close(fd);
    set_peer(actor, -1);
    actor->kind = NULL;
  }
}

static void tune_tty(struct actor *actor) {
  int width = -1;
  int height = -1;
  CALL(uv_tty_set_mode(&actor->as.tty, (uv_tty_mode_t)PICK(0, 1, 2, 3)));
  CALL(uv_tty_get_winsize(&actor->as.tty, &width, &height));
  CALL(width + height);
}

static const struct action tty_actions[] = {
    {tune_tty, 3, true}, {listen_oddly, 1, true}, {accept_oddly, 1, true}, {size_buffers, 1, true}};
const struct kind tty_kind = {"tty", create_tty, tty_actions, COUNT_OF(tty_actions)};

/* ---- UDP ---- */

static void create_udp(struct actor *actor) {
  unsigned flags = (unsigned)PICK(0, 0, AF_INET, AF_INET, AF_INET6, AF_UNIX, 256, 258, 512, -1);
  if (CALL(uv_udp_init_ex(&loop, &actor->as.udp, flags)) != 0)
    actor->kind = NULL;
}

/* With a flag that shares ports, the kernel could pick one that another handle has. */
static void bind_udp(struct actor *actor) {
  unsigned flags = (unsigned)PICK(0, 0, 0, 0, UV_UDP_IPV6ONLY, 2, 8, 64, 512, -1);
  CALL(uv_udp_bind(&actor->as.udp, odd_address(true), flags));
}

/* A socket that takes every datagram, or else an address of no use. libuv aborts if it has to bind
 * for a local one. */
static const struct sockaddr *odd_destination(const struct actor *actor) {
  static struct sockaddr_storage address;
  long family =
      PICK(AF_INET, AF_INET, AF_INET, -1, -1, has_fd(actor) ? AF_UNIX : -1, AF_UNSPEC, 99);
  address = (struct sockaddr_storage){(sa_family_t)family};
  if (family == AF_INET)
    sink_address(&address);
  return family < 0 ? NULL : (const struct sockaddr *)&address;
}

static void connect_udp(struct actor *actor) {
  CALL(uv_udp_connect(&actor->as.udp, odd_destination(actor)));
}

static void on_sent(uv_udp_send_t *request, int status) {
  uv_udp_t *udp = request->handle;
  react(udp, "odd send %ld: %d", free_request(request), status);
}

static void send_oddly(struct actor *actor) {
  static uv_buf_t buffers[IOV_MAX + 1] = {{bytes, 3}};
  uv_udp_t *udp = &actor->as.udp;
  unsigned count = (unsigned)PICK(0, 1, 1, 1, IOV_MAX, IOV_MAX + 1);
  const struct sockaddr *to = odd_destination(actor);
  unsigned way = below(3);
  if (way == 0) {
    CALL(uv_udp_try_send(udp, buffers, count, to));
  } else if (way == 1 && !(to && to->sa_family == 99)) { /* libuv would return a stale errno */
    uv_buf_t *lists[] = {buffers, buffers, buffers};
    unsigned counts[] = {1, count, 1};
    struct sockaddr *addresses[] = {(void *)to, (void *)to, (void *)to};
    CALL(uv_udp_try_send2(udp, PICK(0, 1, 2, 3), lists, counts, addresses, PICK(0, 0, 0, 1)));
  } else {
    uv_udp_send_t *request = new_request();
    started(request, CALL(uv_udp_send(request, udp, buffers, count, to, on_sent)));
  }
}

static void tune_udp(struct actor *actor) {
  uv_udp_t *udp = &actor->as.udp;
  int value = (int)PICK(INT_MIN, -2, -1, 0, 1, 2, 255, 256, INT_MAX);
  CALL(uv_udp_set_ttl(udp, value));
  CALL(uv_udp_set_multicast_ttl(udp, value));
  CALL(uv_udp_set_multicast_loop(udp, value));
  CALL(uv_udp_set_broadcast(udp, value));
  CALL(uv_udp_recv_start(udp, value > 0 ? give_buffer : NULL, NULL));
}

/* A group is only ever left, which sends nothing. */
static void leave_group(struct actor *actor) {
  uv_udp_t *udp = &actor->as.udp;
  const char *group = PICK_TEXT("239.255.0.1", "ff01::1", "127.0.0.1", "", "junk");
  const char *interface = PICK_TEXT("127.0.0.1", "::1%lo", "junk", NULL);
  uv_membership membership = (uv_membership)PICK(UV_LEAVE_GROUP, UV_LEAVE_GROUP, 2, -1);
  const char *source = PICK_TEXT("127.0.0.1", "::1", "junk");
  unsigned way = below(3);
  if (way == 0)
    CALL(uv_udp_set_multicast_interface(udp, interface));
  else if (way == 1)
    CALL(uv_udp_set_membership(udp, group, interface, membership));
  else
    CALL(uv_udp_set_source_membership(udp, group, interface, source, membership));
}

static const struct action udp_actions[] = {
    {bind_udp, 3},    {connect_udp, 3},       {send_oddly, 6},         {tune_udp, 3, true},
    {leave_group, 3}, {name_socket, 2, true}, {size_buffers, 1, true}, {open_oddly, 1},
};
const struct kind odd_udp_kind = {"odd udp", create_udp, udp_actions, COUNT_OF(udp_actions)};

/* ---- Any handle ---- */

void misuse_handle(struct actor *actor) {
  union uv_any_handle *as = &actor->as;
  if (as->handle.type == UV_TIMER)
    CALL(uv_timer_start(&as->timer, NULL, 0, 0));
  else if (as->handle.type == UV_IDLE)
    CALL(uv_idle_start(&as->idle, NULL));
  else if (as->handle.type == UV_PREPARE)
    CALL(uv_prepare_start(&as->prepare, NULL));
  else if (as->handle.type == UV_CHECK)
    CALL(uv_check_start(&as->check, NULL));
  else if (actor->kind == &tcp_kind || actor->kind == &pipe_kind)
    write_oddly(actor);
  if (!is_socket_type(&as->handle))
    size_buffers(actor);
}
