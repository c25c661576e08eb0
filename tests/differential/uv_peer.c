/*
 * Bytes, addresses, and the other ends of connections.
 *
 * Local sockets and pipes have small buffers and get large writes, so they fill and drain. When a
 * TCP buffer has room depends on the kernel's timers, so TCP gets small writes only, which are
 * acknowledged at once and thus arrive inside the call.
 */
#include "uv_program.h"

#include <sys/un.h>

enum { BUFFER_BYTES = 4096, LARGEST_WRITE = 12000 };

static char pattern[2 * LARGEST_WRITE];
static unsigned program_count;
static pid_t first_pid;
static int reservations[PLACES + 1]; /* bound, so that nobody else gets the port */
static int tcp_listener, local_listener, sink;

void peers_begin(void) {
  if (program_count++ == 0) {
    first_pid = getpid();
    for (size_t i = 0; i < sizeof pattern; i++)
      pattern[i] = (char)(i * i % 251);
  }
  tcp_listener = local_listener = sink = -1;
  memset(reservations, -1, sizeof reservations);
}

static void close_if_open(int fd) {
  if (fd >= 0)
    close(fd);
}

void peers_end(void) {
  close_if_open(tcp_listener);
  close_if_open(local_listener);
  close_if_open(sink);
  for (int place = 0; place <= PLACES; place++)
    close_if_open(reservations[place]);
}

uv_buf_t random_bytes(bool may_be_large) {
  long size = may_be_large && below(3) == 0 ? ONE_OF(3000, 4096, LARGEST_WRITE)
                                            : ONE_OF(0, 1, 1, 7, 8, 64, 100);
  return uv_buf_init(pattern + below(LARGEST_WRITE), (unsigned)size);
}

unsigned checksum(const char *bytes, ssize_t count) {
  unsigned sum = 0;
  for (ssize_t i = 0; i < count; i++)
    sum = sum * 33 + (unsigned char)bytes[i];
  return sum;
}

void give_buffer(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
  static char bytes[4 << 16];
  long size = below(30) ? ONE_OF(1, 7, 8, 64, 4096, 65536, 65536, sizeof bytes) : 0;
  if (size > 0 && handle->type == UV_UDP && uv_udp_using_recvmmsg((uv_udp_t *)handle))
    size = sizeof bytes; /* as its manual demands */
  *buffer = uv_buf_init(bytes, (unsigned)size);
  trace("alloc for %td: %zu suggested, %ld given", (struct actor *)handle - actors, suggested,
        size);
}

static void set_option(int fd, int level, int name, int value) {
  setsockopt(fd, level, name, &value, sizeof value);
}

static int new_socket(int family) {
  int fd = NEED(socket(family, SOCK_STREAM | SOCK_NONBLOCK, 0));
  if (family == AF_INET)
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  return fd;
}

/* Each program has a loopback address of its own, so it meets no connection of an earlier one. */
socklen_t place_address(int family, unsigned place, struct sockaddr_storage *address) {
  if (family == AF_UNIX) {
    struct sockaddr_un *local = (struct sockaddr_un *)address;
    *local = (struct sockaddr_un){AF_UNIX};
    int length = sprintf(local->sun_path + 1, "gyre-%d-%u-%u", first_pid, program_count, place);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
  }
  socklen_t size = sizeof(struct sockaddr_in);
  if (reservations[place] < 0) {
    uint32_t host = 127U << 24 | (1 + (unsigned)first_pid % 250) << 16 | (program_count & 0xffff);
    struct sockaddr_in any_port = {AF_INET, 0, {htonl(host)}};
    reservations[place] = new_socket(AF_INET);
    NEED(bind(reservations[place], (struct sockaddr *)&any_port, size));
  }
  NEED(getsockname(reservations[place], (struct sockaddr *)address, &size));
  return size;
}

void sink_address(struct sockaddr_storage *address) {
  socklen_t size = place_address(AF_INET, 0, address);
  if (sink < 0) {
    ((struct sockaddr_in *)address)->sin_port = 0;
    sink = NEED(socket(AF_INET, SOCK_DGRAM, 0));
    NEED(bind(sink, (struct sockaddr *)address, size));
  }
  NEED(getsockname(sink, (struct sockaddr *)address, &size));
}

static int connect_to_place(int family, unsigned place, int *fd) {
  struct sockaddr_storage address;
  socklen_t size = place_address(family, place, &address);
  *fd = new_socket(family);
  return connect(*fd, (struct sockaddr *)&address, size) == 0 ? 0 : -errno;
}

int visit_place(int family, unsigned place) {
  int fd;
  CALL(connect_to_place(family, place, &fd));
  return fd;
}

/* Listens from its first call on. Returns a connection that has arrived, or -1. */
int answer_first_place(int family) {
  int *listener = family == AF_INET ? &tcp_listener : &local_listener;
  if (*listener < 0) {
    struct sockaddr_storage address;
    socklen_t size = place_address(family, 0, &address);
    *listener = new_socket(family);
    NEED(bind(*listener, (struct sockaddr *)&address, size));
    NEED(listen(*listener, 128));
  }
  lift_fd_limit();
  int fd = accept4(*listener, NULL, NULL, SOCK_NONBLOCK);
  restore_fd_limit();
  return fd;
}

void set_peer(struct actor *actor, int fd) {
  close_if_open(actor->peer);
  actor->peer = fd;
}

int open_tcp_pair(struct actor *actor) {
  int fd;
  answer_first_place(AF_INET);
  connect_to_place(AF_INET, 0, &fd);
  set_peer(actor, NEED(answer_first_place(AF_INET)));
  return fd;
}

int open_local_pair(struct actor *actor) {
  int fds[2];
  unsigned ours = below(2);
  if (below(3)) {
    NEED(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds));
    set_option(fds[0], SOL_SOCKET, SO_SNDBUF, BUFFER_BYTES);
    set_option(fds[1], SOL_SOCKET, SO_SNDBUF, BUFFER_BYTES);
    trace("    a socket pair");
  } else {
    NEED(pipe2(fds, O_NONBLOCK));
    NEED(fcntl(fds[0], F_SETPIPE_SZ, BUFFER_BYTES));
    trace("    end %u of a pipe", ours);
  }
  set_peer(actor, fds[!ours]);
  return fds[ours];
}

static void acknowledge(int fd) {
  if (fd >= 0) {
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, IPPROTO_TCP, TCP_QUICKACK, 1);
  }
}

void acknowledge_tcp(void) {
  for (struct actor *actor = actors; actor < actors + ACTORS_MAX; actor++)
    if (actor->kind == &tcp_kind || actor->kind == &odd_tcp_kind || actor->kind == &poll_kind) {
      acknowledge(fd_of(actor));
      acknowledge(actor->peer);
    }
}

static long or_error(long result) {
  return result < 0 ? -errno : result;
}

void peer_writes(struct actor *actor) {
  if (actor->peer < 0)
    return;
  bool is_tcp = uv_guess_handle(actor->peer) == UV_TCP;
  if (is_tcp)
    acknowledge_tcp();
  uv_buf_t bytes = random_bytes(!is_tcp);
  trace("    the peer writes: %ld", or_error(write(actor->peer, bytes.base, bytes.len)));
}

void peer_reads(struct actor *actor) {
  static char bytes[65536];
  for (long count = 1; actor->peer >= 0 && count > 0;) {
    count = or_error(read(actor->peer, bytes, sizeof bytes));
    trace("    the peer reads: %ld, sum %x", count, checksum(bytes, count));
  }
}

void peer_leaves(struct actor *actor) {
  const struct linger reset = {.l_onoff = 1};
  unsigned way = below(5);
  if (actor->peer < 0)
    return;
  if (way < 2) {
    int how = (int)ONE_OF(SHUT_WR, SHUT_WR, SHUT_RD, SHUT_RDWR);
    trace("    the peer shuts down %d: %ld", how, or_error(shutdown(actor->peer, how)));
    return;
  }
  if (way == 2)
    setsockopt(actor->peer, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
  trace("    the peer %s", way == 2 ? "resets" : "closes");
  set_peer(actor, -1);
}
