/* UDP handles. Like streams, they wait for readiness and use the program's own buffers. */
#ifndef GYRE_UV_UDP_H
#define GYRE_UV_UDP_H

#include "fd.h"
#include "handle.h"

enum {
  UDP_CONNECTED = HANDLE_OWN_FLAG,
  UDP_USES_RECVMMSG = HANDLE_OWN_FLAG << 1,
  UDP_IN_SEND_CALLBACKS = HANDLE_OWN_FLAG << 2,
  UDP_AWAITS_ROOM = HANDLE_OWN_FLAG << 3, /* from a send that must wait until all are answered */
  UDP_HAS_ESCAPED = HANDLE_OWN_FLAG << 4, /* its fd came from outside, or uv_fileno gave it away */
};

/* The most datagrams that one syscall moves, which programs size their buffers for. */
enum { UDP_BATCH = 20 };
enum { DATAGRAM_MAX_BYTES = 64 << 10 };

static inline int udp_fd(const struct udp *udp) {
  return udp->watcher.fd;
}

/* udp.c */
/* Binds to any address and port of the family, unless the handle has a socket. */
int udp_ensure_bound(struct udp *udp, int family, unsigned flags);
/* Makes the watcher match the handle's state. */
int udp_update(struct udp *udp);
/* The same, and a handle that waits for nothing becomes inactive. */
void udp_settle(struct udp *udp);
void udp_close(struct udp *udp);

/* udp_recv.c */
void udp_receive(struct udp *udp, int events);

/* udp_batch.c */
/* As recvfrom with MSG_TRUNC, which gives the datagram's whole size. */
ssize_t udp_receive_from(struct udp *udp, const uv_buf_t *buffer, struct sockaddr_storage *peer);
/* After a start, or a round that has received so many. */
void udp_batch_update(struct udp *udp, int received);
void udp_batch_close(struct udp *udp);

/* udp_send.c */
void udp_serve_sends(struct udp *udp);
void udp_cancel_sends(struct udp *udp);

#endif
