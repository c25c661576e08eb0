/* UDP handles. The peer keeps its port to the end, so no datagram can reach anyone else. */
#include "uv_program.h"

static struct sockaddr_in name_of(int fd) {
  struct sockaddr_in address = {0};
  socklen_t size = sizeof address;
  getsockname(fd, (struct sockaddr *)&address, &size);
  return address;
}

static void on_datagram(uv_udp_t *udp, ssize_t count, const uv_buf_t *buffer,
                        const struct sockaddr *sender, unsigned flags) {
  if (flags & UV_UDP_LINUX_RECVERR) /* libuv 1.52.1 fails to extend the error's sign */
    count = (int)count;
  react(udp, "datagram %zd into %zu, sum %x, sender %d, flags %u", count, buffer->len,
        checksum(buffer->base, count), sender != NULL, flags);
}

static void start(struct actor *actor) {
  CALL(uv_udp_recv_start(&actor->as.udp, give_buffer, on_datagram));
}

/* libuv calls a null alloc_cb if an error is signalled on a handle that does not receive. */
static void expect_errors(struct actor *actor) {
  actor->may_get_errors = true;
  start(actor);
}

static void stop(struct actor *actor) {
  if (!actor->may_get_errors)
    CALL(uv_udp_recv_stop(&actor->as.udp));
}

static void on_sent(uv_udp_send_t *request, int status) {
  uv_udp_t *udp = request->handle;
  react(udp, "send %ld: %d", free_request(request), status);
}

static void send_one(struct actor *actor) {
  static char too_long[70000];
  uv_udp_t *udp = &actor->as.udp;
  struct sockaddr_in peer = name_of(actor->peer);
  /* Now and then the address is missing, or is one too many. */
  const struct sockaddr *to = actor->has_connected == (below(16) == 0) ? (void *)&peer : NULL;
  uv_buf_t buffers[6];
  unsigned count = (unsigned)ONE_OF(1, 1, 2, COUNT_OF(buffers));
  for (unsigned i = 0; i < count; i++)
    buffers[i] = below(40) ? random_bytes(false) : uv_buf_init(too_long, sizeof too_long);
  if (below(4) == 0) {
    CALL(uv_udp_try_send(udp, buffers, count, to));
    return;
  }
  uv_udp_send_t *request = new_request();
  started(request, CALL(uv_udp_send(request, udp, buffers, count, to, on_sent)));
}

static void send_burst(struct actor *actor) {
  for (long i = ONE_OF(3, 3, 45); i > 0; i--)
    send_one(actor);
}

static void toggle_connection(struct actor *actor) {
  struct sockaddr_in peer = name_of(actor->peer);
  if (CALL(uv_udp_connect(&actor->as.udp, below(3) ? (void *)&peer : NULL)) == 0)
    actor->has_connected = !actor->has_connected;
}

static void peer_sends(struct actor *actor) {
  int fd;
  NEED(uv_fileno(&actor->as.handle, &fd));
  struct sockaddr_in address = name_of(fd);
  for (long i = ONE_OF(1, 1, 1, 2, 3, 40); i > 0 && address.sin_port != 0; i--) {
    uv_buf_t bytes = random_bytes(false);
    CALL(sendto(actor->peer, bytes.base, bytes.len, 0, (void *)&address, sizeof address));
  }
}

/* Connected to itself, it takes nothing from the handle, whose datagrams are then refused. */
static void peer_refuses(struct actor *actor) {
  if (in_child) /* the parent shares the socket, and would not expect errors */
    return;
  struct sockaddr_in peer = name_of(actor->peer);
  expect_errors(actor);
  CALL(connect(actor->peer, (struct sockaddr *)&peer, sizeof peer));
}

static void create(struct actor *actor) {
  struct sockaddr_storage any_port;
  socklen_t size = place_address(AF_INET, 0, &any_port);
  ((struct sockaddr_in *)&any_port)->sin_port = 0;
  set_peer(actor, NEED(socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0)));
  NEED(bind(actor->peer, (struct sockaddr *)&any_port, size));
  /* Not both, on which libuv crashes when an error arrives. */
  unsigned flag = (unsigned)CALL(ONE_OF(0, 0, UV_UDP_RECVMMSG, UV_UDP_LINUX_RECVERR));
  NEED(uv_udp_init_ex(&loop, &actor->as.udp, flag & UV_UDP_RECVMMSG));
  NEED(uv_udp_bind(&actor->as.udp, (struct sockaddr *)&any_port, flag & UV_UDP_LINUX_RECVERR));
  if (flag == UV_UDP_LINUX_RECVERR)
    expect_errors(actor);
  else if (below(2))
    start(actor);
}

static const struct action actions[] = {
    {start, 6},      {stop, 2, true},        {send_one, 12},    {send_burst, 1},
    {peer_sends, 8}, {toggle_connection, 2}, {peer_refuses, 1}, {peer_reads, 3, true},
};
const struct kind udp_kind = {"udp", create, actions, COUNT_OF(actions)};
