/*
 * gyre_send_datagrams. `result` counts the entries that have left, and `request.offset` the bytes
 * of the next. `request.flags` is set once the kernel has refused GSO.
 *
 * A run becomes as few GSO messages as the kernel's limits allow, or else one for each datagram.
 */
#include "state.h"

#include <netinet/udp.h>

enum { ENTRIES_MAX = 1024, MESSAGES_PER_CALL = 64, SEGMENTS_MAX = 64, GSO_BYTES_MAX = 65507 };
enum { ECN_MASK = 3 };

struct position {
  size_t entry, offset;
};

/* What one message points to. */
struct message_parts {
  struct iovec bytes;
  bool is_segmented;
  struct position end;
  _Alignas(
      size_t) char control[CMSG_SPACE(sizeof(struct in6_pktinfo)) + 3 * CMSG_SPACE(sizeof(int))];
};

struct batch {
  int fd;
  struct udp_facts facts;
  int traffic_class[2]; /* the socket's, for IPv4 and IPv6, or -1 until it is needed */
  struct mmsghdr messages[MESSAGES_PER_CALL];
  struct message_parts parts[MESSAGES_PER_CALL];
};

/* The IP version on the wire, as a family. */
static int wire_family(const gyre_address *address) {
  return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr)
             ? AF_INET
             : address->any.sa_family;
}

/* AF_UNSPEC where the kernel is to choose. */
static int source_family(const gyre_address *local) {
  return local->any.sa_family == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&local->v6.sin6_addr)
             ? AF_UNSPEC
             : wire_family(local);
}

/* The zeroes matter on musl, whose cmsghdr has padding where the kernel has its length. */
static void add_control(struct msghdr *message, int level, int type, const void *data,
                        size_t size) {
  struct cmsghdr *header = (void *)((char *)message->msg_control + message->msg_controllen);
  memset(header, 0, CMSG_SPACE(size));
  header->cmsg_len = CMSG_LEN(size);
  header->cmsg_level = level;
  header->cmsg_type = type;
  memcpy(CMSG_DATA(header), data, size);
  message->msg_controllen += CMSG_SPACE(size);
}

static void add_source(struct msghdr *message, const gyre_address *local) {
  if (source_family(local) == AF_INET6) {
    const struct in6_pktinfo info = {local->v6.sin6_addr, local->v6.sin6_scope_id};
    add_control(message, IPPROTO_IPV6, IPV6_PKTINFO, &info, sizeof info);
  } else if (source_family(local) == AF_INET) {
    struct in_pktinfo info = {.ipi_spec_dst = local->v4.sin_addr};
    if (local->any.sa_family == AF_INET6)
      info.ipi_spec_dst.s_addr = local->v6.sin6_addr.s6_addr32[3];
    add_control(message, IPPROTO_IP, IP_PKTINFO, &info, sizeof info);
  }
}

/* The control message replaces the whole byte, so it repeats the socket's DSCP. */
static void add_ecn(struct batch *batch, struct msghdr *message, bool is_v6, int ecn) {
  int level = is_v6 ? IPPROTO_IPV6 : IPPROTO_IP;
  int name = is_v6 ? IPV6_TCLASS : IP_TOS;
  int *own = &batch->traffic_class[is_v6];
  if (*own < 0 && (getsockopt(batch->fd, level, name, own, &(socklen_t){sizeof *own}) || *own < 0))
    *own = 0;
  const int value = (*own & ~ECN_MASK) | ecn;
  add_control(message, level, name, &value, sizeof value);
}

/* The most bytes of the entry that one message may take. */
static size_t message_limit(const struct batch *batch, const gyre_datagram *entry) {
  if (entry->segment_size == 0)
    return entry->length;
  size_t segments = batch->facts.has_gso ? GSO_BYTES_MAX / entry->segment_size : 1;
  segments = segments > SEGMENTS_MAX ? SEGMENTS_MAX : segments;
  return entry->segment_size * (segments > 0 ? segments : 1);
}

/* Returns where the next message begins. */
static struct position fill_message(struct batch *batch, size_t index, const gyre_datagram *entry,
                                    struct position start) {
  struct message_parts *parts = &batch->parts[index];
  struct msghdr *message = &batch->messages[index].msg_hdr;
  size_t left = entry->length - start.offset, limit = message_limit(batch, entry);
  parts->bytes.iov_base = start.offset ? (char *)entry->bytes + start.offset : entry->bytes;
  parts->bytes.iov_len = left < limit ? left : limit;
  parts->is_segmented = entry->segment_size > 0 && parts->bytes.iov_len > entry->segment_size;
  parts->end = left > limit ? (struct position){start.entry, start.offset + limit}
                            : (struct position){start.entry + 1, 0};
  *message =
      (struct msghdr){.msg_iov = &parts->bytes, .msg_iovlen = 1, .msg_control = parts->control};
  if (entry->peer.any.sa_family != AF_UNSPEC) {
    message->msg_name = (void *)&entry->peer;
    message->msg_namelen =
        entry->peer.any.sa_family == AF_INET ? sizeof entry->peer.v4 : sizeof entry->peer.v6;
  }
  if (parts->is_segmented)
    add_control(message, IPPROTO_UDP, UDP_SEGMENT, &(uint16_t){(uint16_t)entry->segment_size},
                sizeof(uint16_t));
  add_source(message, &entry->local);
  /* A connected IPv6 socket may use either version. Each ignores the other's message. */
  if (entry->ecn && wire_family(&entry->peer) != AF_INET6)
    add_ecn(batch, message, false, entry->ecn);
  if (entry->ecn && wire_family(&entry->peer) != AF_INET && batch->facts.family == AF_INET6)
    add_ecn(batch, message, true, entry->ecn);
  return parts->end;
}

static unsigned fill_batch(struct batch *batch, const gyre_op *op) {
  const gyre_datagram *entries = op->request.bytes;
  struct position next = {(size_t)op->result, (size_t)op->request.offset};
  unsigned count = 0;
  batch->facts.has_gso &= !op->request.flags;
  while (count < MESSAGES_PER_CALL && next.entry < op->request.length)
    next = fill_message(batch, count++, &entries[next.entry], next);
  return count;
}

/* The route's device lacks checksum offload, the socket sends no checksums, or a segment is larger
 * than the MTU. Plain datagrams may still leave, or else fail with an error of their own. */
static bool refuses_gso(ssize_t error) {
  return error == -EIO || error == -EINVAL || error == -EMSGSIZE;
}

/* sendmmsg drops the error that ends it early. A datagram's own comes again in the next call. One
 * that the socket owed for an earlier datagram does not, and then the rest simply leave. */
static ssize_t try_send_datagrams(gyre_loop *loop, gyre_request *request) {
  gyre_op *op = GYRE_CONTAINER_OF(request, gyre_op, request);
  struct batch batch;
  batch.fd = request->fd;
  batch.facts = fd_ops_at(loop, request->fd)->udp;
  batch.traffic_class[0] = batch.traffic_class[1] = -1;
  for (unsigned count; (count = fill_batch(&batch, op)) > 0;) {
    loop->counters.io_calls++;
    count_socket_call(loop, SEND_INLINE);
    ssize_t sent =
        RETRY_SYSCALL(sendmmsg(request->fd, batch.messages, count, MSG_DONTWAIT | MSG_NOSIGNAL));
    if (sent > 0) {
      op->result = (ssize_t)batch.parts[sent - 1].end.entry;
      request->offset = (int64_t)batch.parts[sent - 1].end.offset;
    } else if (batch.parts[0].is_segmented && refuses_gso(sent)) {
      request->flags = 1;
    } else {
      return sent == -EAGAIN ? WOULD_BLOCK : op->result > 0 ? op->result : sent;
    }
  }
  return op->result;
}

static bool is_ip_or_none(int family) {
  return family == AF_UNSPEC || family == AF_INET || family == AF_INET6;
}

static int connected_family(int fd) {
  gyre_address peer = {0};
  getpeername(fd, &peer.any, &(socklen_t){sizeof peer});
  return wire_family(&peer);
}

/* The kernel would ignore a source address of the other version. `*connected` starts as -1. */
static int check_entry(const gyre_datagram *entry, int fd, int *connected) {
  static const uint8_t zeroes[sizeof entry->reserved];
  int to = wire_family(&entry->peer), from = source_family(&entry->local);
  if (!is_ip_or_none(to) || !is_ip_or_none(from))
    return -EAFNOSUPPORT;
  if (to == AF_UNSPEC && from != AF_UNSPEC)
    to = *connected = *connected < 0 ? connected_family(fd) : *connected;
  bool mixes_versions = to != AF_UNSPEC && from != AF_UNSPEC && to != from;
  return mixes_versions || entry->ecn > ECN_MASK || (!entry->bytes && entry->length > 0) ||
                 memcmp(entry->reserved, zeroes, sizeof zeroes) != 0
             ? -EINVAL
             : 0;
}

/* Not before now, as a receive that precedes it in a chain may fill the entries. */
static int prepare_send(gyre_loop *loop, const gyre_request *request) {
  const gyre_datagram *entries = request->bytes;
  int error = 0, connected = -1;
  for (size_t i = 0; !error && i < request->length; i++)
    error = check_entry(&entries[i], request->fd, &connected);
  return error ? error : udp_examine(loop, request->fd);
}

static size_t entry_count(const gyre_request *request) {
  return request->length;
}

const struct op_type send_datagrams_type = {
    "gyre_send_datagrams",       QUEUE_WRITING, try_send_datagrams, .prepare = prepare_send,
    .whole_result = entry_count,
};

int gyre_send_datagrams(gyre_loop *loop, gyre_op *op, int fd, const gyre_datagram *datagrams,
                        size_t count, gyre_op_cb callback) {
  if (count > ENTRIES_MAX)
    return op_refuse(op, -EMSGSIZE);
  if (!datagrams && count > 0)
    return op_refuse(op, -EINVAL);
  return START(SEND_DATAGRAMS, .fd = fd, .bytes = datagrams, .length = count);
}
