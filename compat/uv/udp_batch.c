/*
 * The `fast` setting: a busy handle takes its datagrams from the kernel with one recvmmsg, and
 * hands them out one by one. A ring's multishot receive would keep the port bound after the process
 * died.
 */
#include "udp.h"

enum { BATCH_SIZE = 16, BUSY_AFTER = 4 };

/* Only the pages that datagrams reach are touched. The padding spreads them over the cache's sets.
 */
struct datagram_batch {
  gyre_hook hook; /* serves those that a stop left behind */
  struct udp *udp;
  unsigned next, count;
  bool is_drained; /* the round ends with these, as when recvmmsg emptied the socket */
  struct mmsghdr messages[BATCH_SIZE];
  struct iovec iov[BATCH_SIZE];
  struct sockaddr_storage peers[BATCH_SIZE];
  char bytes[BATCH_SIZE][DATAGRAM_MAX_BYTES + 192];
};

static bool has_unread(const struct udp *udp) {
  return udp->batch && udp->batch->next < udp->batch->count;
}

static void open_batch(struct udp *udp) {
  struct datagram_batch *batch = udp->batch = mem_alloc(sizeof *batch);
  if (!batch)
    return;
  memset(batch, 0, offsetof(struct datagram_batch, bytes));
  batch->udp = udp;
  gyre_unref(core_of(udp->handle.loop), &batch->hook.source);
  for (int i = 0; i < BATCH_SIZE; i++)
    batch->iov[i] = (struct iovec){batch->bytes[i], DATAGRAM_MAX_BYTES};
}

static int fill(struct udp *udp, struct datagram_batch *batch) {
  for (int i = 0; i < BATCH_SIZE; i++)
    batch->messages[i].msg_hdr =
        (struct msghdr){&batch->peers[i], sizeof batch->peers[i], &batch->iov[i], 1};
  int count = (int)RETRY(recvmmsg(udp_fd(udp), batch->messages, BATCH_SIZE, MSG_TRUNC, NULL));
  batch->next = 0;
  batch->count = count > 0 ? (unsigned)count : 0;
  batch->is_drained = count > 0 && count < BATCH_SIZE;
  return count;
}

ssize_t udp_receive_from(struct udp *udp, const uv_buf_t *buffer, struct sockaddr_storage *peer) {
  struct datagram_batch *batch = udp->batch;
  if (batch && !has_unread(udp) && batch->is_drained) {
    batch->is_drained = false;
    return UV_EAGAIN;
  }
  if (!has_unread(udp) && (!batch || (udp->handle.flags & UDP_HAS_ESCAPED))) {
    socklen_t size = sizeof *peer;
    return RETRY(recvfrom(udp_fd(udp), buffer->base, buffer->len, MSG_TRUNC,
                          (struct sockaddr *)peer, &size));
  }
  int error = has_unread(udp) ? 0 : fill(udp, batch);
  if (error < 0)
    return error;
  const struct mmsghdr *message = &batch->messages[batch->next];
  size_t size = message->msg_len < DATAGRAM_MAX_BYTES ? message->msg_len : DATAGRAM_MAX_BYTES;
  memcpy(peer, message->msg_hdr.msg_name, message->msg_hdr.msg_namelen);
  memcpy(buffer->base, batch->bytes[batch->next++], size < buffer->len ? size : buffer->len);
  return (ssize_t)size;
}

static void serve_unread(gyre_loop *core, gyre_hook *hook) {
  (void)core;
  struct datagram_batch *batch = GYRE_CONTAINER_OF(hook, struct datagram_batch, hook);
  if (!has_unread(batch->udp))
    return;
  batch->is_drained = true; /* the socket's own wait for the poll phase */
  udp_receive(batch->udp, GYRE_IN);
}
SERVES_ALL(serve_unread, uv_udp_t);

void udp_batch_update(struct udp *udp, int received) {
  if (udp_fd(udp) < 0)
    return;
  if (udp->batch)
    udp->batch->is_drained = false;
  else if (received >= BUSY_AFTER && loop_of(udp->handle.loop)->batches_datagrams &&
           !(udp->handle.flags & (UDP_USES_RECVMMSG | UDP_HAS_ESCAPED)))
    open_batch(udp);
  if (has_unread(udp) && udp->recv_cb)
    gyre_defer(core_of(udp->handle.loop), &udp->batch->hook, serve_unread);
}

void udp_batch_close(struct udp *udp) {
  if (udp->batch)
    gyre_hook_stop(core_of(udp->handle.loop), &udp->batch->hook);
  mem_free(udp->batch);
  udp->batch = NULL;
}
