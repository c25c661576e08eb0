/* gyre_recv_datagrams: one recvmmsg, and what its control messages say. */
#include "state.h"

#include <netinet/udp.h>

/* Ours take 120 bytes. The rest is for what the program has switched on, such as timestamps. */
enum { MESSAGES_PER_CALL = 64, CONTROL_BYTES = 384, ECN_MASK = 3 };

/* An IPv6 socket reports an IPv4 datagram with IPv4's messages. */
static int prepare_recv(gyre_loop *loop, const gyre_request *request) {
  static const int options[][2] = {{IPPROTO_IP, IP_PKTINFO},
                                   {IPPROTO_IP, IP_RECVTOS},
                                   {IPPROTO_IPV6, IPV6_RECVPKTINFO},
                                   {IPPROTO_IPV6, IPV6_RECVTCLASS}};
  struct udp_facts *facts = &fd_ops_at(loop, request->fd)->udp;
  int error = udp_examine(loop, request->fd);
  if (error || facts->reports_headers)
    return error;
  for (size_t i = 0; i < COUNT_OF(options); i++)
    if ((options[i][0] == IPPROTO_IP || facts->family == AF_INET6) &&
        setsockopt(request->fd, options[i][0], options[i][1], &(int){1}, sizeof(int)) != 0)
      return -errno;
  facts->reports_headers = true;
  return 0;
}

/* It is mapped where the peer's address is. */
static gyre_address v4_destination(const void *data, int family) {
  struct in_pktinfo info;
  memcpy(&info, data, sizeof info);
  if (family == AF_INET)
    return (gyre_address){.v4 = {.sin_family = AF_INET, .sin_addr = info.ipi_addr}};
  gyre_address mapped = {.v6 = {.sin6_family = AF_INET6}};
  mapped.v6.sin6_addr.s6_addr32[2] = htonl(0xffff);
  mapped.v6.sin6_addr.s6_addr32[3] = info.ipi_addr.s_addr;
  return mapped;
}

static gyre_address v6_destination(const void *data) {
  struct in6_pktinfo info;
  memcpy(&info, data, sizeof info);
  uint32_t scope = IN6_IS_ADDR_LINKLOCAL(&info.ipi6_addr) ? info.ipi6_ifindex : 0;
  return (gyre_address){
      .v6 = {.sin6_family = AF_INET6, .sin6_addr = info.ipi6_addr, .sin6_scope_id = scope}};
}

static int int_at(const void *data) {
  int value;
  memcpy(&value, data, sizeof value);
  return value;
}

/* The last one is cut short if the buffer was too small. */
static bool is(const struct cmsghdr *header, int level, int type, size_t size) {
  return header->cmsg_level == level && header->cmsg_type == type &&
         header->cmsg_len >= CMSG_LEN(size);
}

static void read_control(gyre_datagram *entry, struct cmsghdr *header, int family) {
  const unsigned char *data = CMSG_DATA(header);
  if (is(header, IPPROTO_UDP, UDP_GRO, sizeof(int)))
    entry->segment_size = (size_t)int_at(data);
  else if (is(header, IPPROTO_IP, IP_PKTINFO, sizeof(struct in_pktinfo)))
    entry->local = v4_destination(data, family);
  else if (is(header, IPPROTO_IPV6, IPV6_PKTINFO, sizeof(struct in6_pktinfo)))
    entry->local = v6_destination(data);
  else if (is(header, IPPROTO_IP, IP_TOS, 1))
    entry->ecn = *data & ECN_MASK;
  else if (is(header, IPPROTO_IPV6, IPV6_TCLASS, sizeof(int)))
    entry->ecn = (uint8_t)(int_at(data) & ECN_MASK);
}

static void fill_entry(gyre_datagram *entry, struct mmsghdr *received, int family) {
  struct msghdr *message = &received->msg_hdr;
  *entry = (gyre_datagram){entry->bytes, entry->capacity, received->msg_len,
                           .is_truncated = (message->msg_flags & MSG_TRUNC) != 0};
  memcpy(&entry->peer, message->msg_name, message->msg_namelen);
  for (struct cmsghdr *header = CMSG_FIRSTHDR(message); header;
       header = CMSG_NXTHDR(message, header))
    read_control(entry, header, family);
}

/* A research backend may shorten the batch, and so does virtual time. */
static size_t batch_size(const gyre_loop *loop, const gyre_request *request) {
  gyre_backend *backend = loop->backend.main;
  size_t count = request->length < MESSAGES_PER_CALL ? request->length : MESSAGES_PER_CALL;
  if (is_simulated(loop) && count > 1)
    return draw(&simulation.lengths, 2) ? count : 1 + draw(&simulation.lengths, count);
  return UNLIKELY(backend->type->limit != NULL) && backend->type->version >= 4 && count > 1
             ? backend->type->limit(backend, request->fd, count, GYRE_IN)
             : count;
}

static ssize_t try_recv_datagrams(gyre_loop *loop, gyre_request *request) {
  gyre_datagram *entries = request->buffer;
  struct mmsghdr messages[MESSAGES_PER_CALL];
  struct {
    struct iovec bytes;
    gyre_address peer;
    _Alignas(size_t) char control[CONTROL_BYTES];
  } parts[MESSAGES_PER_CALL];
  size_t count = batch_size(loop, request);
  for (size_t i = 0; i < count; i++) {
    parts[i].bytes = (struct iovec){entries[i].bytes, entries[i].capacity};
    messages[i].msg_hdr = (struct msghdr){.msg_name = &parts[i].peer,
                                          .msg_namelen = sizeof parts[i].peer,
                                          .msg_iov = &parts[i].bytes,
                                          .msg_iovlen = 1,
                                          .msg_control = parts[i].control,
                                          .msg_controllen = CONTROL_BYTES};
  }
  loop->counters.io_calls++;
  count_socket_call(loop, RECV_INLINE);
  ssize_t received =
      RETRY_SYSCALL(recvmmsg(request->fd, messages, (unsigned)count, MSG_DONTWAIT, NULL));
  for (ssize_t i = 0; i < received; i++)
    fill_entry(&entries[i], &messages[i], fd_ops_at(loop, request->fd)->udp.family);
  return unless_blocked(received);
}

const struct op_type recv_datagrams_type = {"gyre_recv_datagrams", QUEUE_READING,
                                            try_recv_datagrams, .prepare = prepare_recv};

int gyre_recv_datagrams(gyre_loop *loop, gyre_op *op, int fd, gyre_datagram *datagrams,
                        size_t count, gyre_op_cb callback) {
  if (!datagrams || count == 0)
    return op_refuse(op, -EINVAL);
  return START(RECV_DATAGRAMS, .fd = fd, .buffer = datagrams, .length = count);
}
