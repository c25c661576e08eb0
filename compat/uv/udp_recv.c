/* Receiving datagrams. A round ends with a callback that says "nothing more". */
#include "udp.h"

#include <linux/errqueue.h>

enum { DATAGRAMS_PER_TURN = 32 };

int uv_udp_recv_start(uv_udp_t *handle, uv_alloc_cb alloc_cb, uv_udp_recv_cb recv_cb) {
  struct udp *udp = udp_of(handle);
  if (handle->type != UV_UDP || !alloc_cb || !recv_cb || handle_is_closing(&udp->handle))
    return UV_EINVAL;
  if (udp->recv_cb)
    return UV_EALREADY;
  int error = udp_ensure_bound(udp, AF_INET, 0);
  if (error)
    return error;
  udp->alloc_cb = alloc_cb;
  udp->recv_cb = recv_cb;
  handle_start(&udp->handle);
  if ((error = udp_update(udp)))
    uv_udp_recv_stop(handle);
  udp_batch_update(udp, 0);
  return error;
}

int uv_udp_recv_stop(uv_udp_t *handle) {
  struct udp *udp = udp_of(handle);
  if (handle->type != UV_UDP)
    return UV_EINVAL;
  udp->recv_cb = NULL;
  udp_settle(udp);
  return 0;
}

int uv_udp_using_recvmmsg(const uv_udp_t *handle) {
  return (udp_of(handle)->handle.flags & UDP_USES_RECVMMSG) != 0;
}

static unsigned truncation(const struct msghdr *message) {
  return message->msg_flags & MSG_TRUNC ? UV_UDP_PARTIAL : 0;
}

/* Each of these makes the callbacks for one buffer, and returns the datagrams or an error. */

static int report_nothing(struct udp *udp, uv_udp_recv_cb recv_cb, ssize_t error,
                          const uv_buf_t *buffer) {
  recv_cb((uv_udp_t *)udp, error == UV_EAGAIN ? 0 : error, buffer, NULL, 0);
  return error < 0 ? (int)error : UV_EAGAIN;
}

static int receive_one(struct udp *udp, uv_udp_recv_cb recv_cb, const uv_buf_t *buffer) {
  struct sockaddr_storage peer = {0};
  ssize_t size = udp_receive_from(udp, buffer, &peer);
  if (size < 0)
    return report_nothing(udp, recv_cb, size, buffer);
  bool cut = (size_t)size > buffer->len;
  recv_cb((uv_udp_t *)udp, cut ? (ssize_t)buffer->len : size, buffer, (struct sockaddr *)&peer,
          cut ? UV_UDP_PARTIAL : 0);
  return 1;
}

static int receive_many(struct udp *udp, uv_udp_recv_cb recv_cb, const uv_buf_t *buffer) {
  struct sockaddr_in6 peers[UDP_BATCH];
  uv_buf_t chunks[UDP_BATCH];
  struct mmsghdr messages[UDP_BATCH];
  size_t room =
      buffer->len / DATAGRAM_MAX_BYTES < UDP_BATCH ? buffer->len / DATAGRAM_MAX_BYTES : UDP_BATCH;
  for (size_t i = 0; i < room; i++) {
    chunks[i] = (uv_buf_t){buffer->base + i * DATAGRAM_MAX_BYTES, DATAGRAM_MAX_BYTES};
    messages[i].msg_hdr =
        (struct msghdr){&peers[i], sizeof peers[i], (struct iovec *)&chunks[i], 1};
  }
  int count = (int)RETRY(recvmmsg(udp_fd(udp), messages, (unsigned)room, 0, NULL));
  if (count <= 0)
    return report_nothing(udp, recv_cb, count, buffer);
  /* Stopping ends the callbacks at once. Closing does not, so the buffer still comes back. */
  for (int i = 0; i < count && udp->recv_cb; i++)
    recv_cb((uv_udp_t *)udp, messages[i].msg_len, &chunks[i], (struct sockaddr *)&peers[i],
            UV_UDP_MMSG_CHUNK | truncation(&messages[i].msg_hdr));
  if (udp->recv_cb)
    recv_cb((uv_udp_t *)udp, 0, buffer, NULL, UV_UDP_MMSG_FREE);
  return count;
}

/* With UV_UDP_LINUX_RECVERR, ICMP errors queue up, and the socket signals until they are read. */
static int receive_error(struct udp *udp, uv_udp_recv_cb recv_cb, const uv_buf_t *buffer) {
  _Alignas(struct cmsghdr) char control[256];
  struct sockaddr_storage peer = {0};
  struct msghdr message = {.msg_name = &peer,
                           .msg_namelen = sizeof peer,
                           .msg_iov = (struct iovec *)buffer,
                           .msg_iovlen = 1,
                           .msg_control = control,
                           .msg_controllen = sizeof control};
  ssize_t size = RETRY(recvmsg(udp_fd(udp), &message, MSG_ERRQUEUE));
  if (size < 0)
    return report_nothing(udp, recv_cb, size, buffer);
  for (struct cmsghdr *header = CMSG_FIRSTHDR(&message); header;
       header = CMSG_NXTHDR(&message, header)) {
    if ((header->cmsg_level == SOL_IP && header->cmsg_type == IP_RECVERR) ||
        (header->cmsg_level == SOL_IPV6 && header->cmsg_type == IPV6_RECVERR)) {
      const struct sock_extended_err *error = (const struct sock_extended_err *)CMSG_DATA(header);
      recv_cb((uv_udp_t *)udp, -(ssize_t)error->ee_errno, buffer, SO_EE_OFFENDER(error),
              UV_UDP_LINUX_RECVERR | truncation(&message));
      return 1;
    }
  }
  recv_cb((uv_udp_t *)udp, size, buffer, (struct sockaddr *)&peer, truncation(&message));
  return 1;
}

/* Returns how many it has received. */
static int drain(struct udp *udp, int (*receive)(struct udp *, uv_udp_recv_cb, const uv_buf_t *)) {
  int total = 0;
  for (int count = 0; total < DATAGRAMS_PER_TURN && count >= 0 && udp->recv_cb && udp_fd(udp) >= 0;
       total += count > 0 ? count : 0) {
    uv_udp_recv_cb recv_cb = udp->recv_cb;
    uv_buf_t buffer = {NULL, 0};
    udp->alloc_cb((uv_handle_t *)udp, DATAGRAM_MAX_BYTES, &buffer);
    count = buffer.base && buffer.len > 0 ? receive(udp, recv_cb, &buffer)
                                          : report_nothing(udp, recv_cb, UV_ENOBUFS, &buffer);
  }
  return total;
}

void udp_receive(struct udp *udp, int events) {
  if (events & GYRE_IN)
    udp_batch_update(
        udp, drain(udp, udp->handle.flags & UDP_USES_RECVMMSG ? receive_many : receive_one));
  if (events & GYRE_ERR)
    drain(udp, receive_error);
}
