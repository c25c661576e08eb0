/* Sending datagrams. The handle's list holds those that were sent, and from `unsent` on the rest.
 */
#include "udp.h"

#include "buffers.h"

#include <limits.h>

static struct udp_send *send_at(gyre_link *link) {
  return GYRE_CONTAINER_OF(link, struct udp_send, link);
}

static struct msghdr make_message(const uv_buf_t *buffers, unsigned count,
                                  const struct sockaddr *address) {
  socklen_t size = address ? address_size(address) : 0;
  return (struct msghdr){size ? (void *)address : NULL, size, (struct iovec *)buffers, count};
}

/* Returns how many left, or the first one's error. */
static int transmit(int fd, struct mmsghdr *messages, unsigned count) {
  const struct msghdr *first = &messages->msg_hdr;
  ssize_t result;
  if (count > 1)
    result = RETRY(sendmmsg(fd, messages, count, 0));
  else if (first->msg_iovlen == 1 && first->msg_iov && first->msg_iov->iov_len <= SSIZE_MAX)
    result = RETRY(sendto(fd, first->msg_iov->iov_base, first->msg_iov->iov_len, 0,
                          (const struct sockaddr *)first->msg_name, first->msg_namelen));
  else
    result = RETRY(sendmsg(fd, first, 0));
  if (result < 0)
    return result == UV_ENOBUFS ? UV_EAGAIN : (int)result;
  return count > 1 ? (int)result : 1;
}

static void finish_first(struct udp *udp, int status) {
  udp->unsent->status = status;
  gyre_link *next = udp->unsent->link.next;
  udp->unsent = next == &udp->sends ? NULL : send_at(next);
}

/* Returns whether any request has finished. */
static bool send_queued(struct udp *udp) {
  const struct udp_send *before = udp->unsent;
  while (udp->unsent) {
    struct mmsghdr messages[UDP_BATCH];
    unsigned count = 0;
    gyre_link *link = &udp->unsent->link;
    do {
      const struct udp_send *send = send_at(link);
      messages[count++].msg_hdr =
          make_message(send->buffers, send->count, (const struct sockaddr *)&send->address);
    } while ((link = link->next) != &udp->sends && count < UDP_BATCH);
    int sent = transmit(udp_fd(udp), messages, count);
    if (sent < 0) {
      if (sent != UV_EAGAIN)
        finish_first(udp, sent);
      break;
    }
    for (; sent > 0 && udp->unsent; sent--)
      finish_first(udp, 0);
  }
  return udp->unsent != before;
}

static void run_callbacks(struct udp *udp) {
  udp->handle.flags |= UDP_IN_SEND_CALLBACKS;
  while (!gyre_list_empty(&udp->sends) && send_at(udp->sends.next) != udp->unsent) {
    struct udp_send *send = send_at(gyre_list_pop(&udp->sends));
    udp->send_queue_size -= buffers_size(send->buffers, send->count);
    udp->send_queue_count--;
    buffers_drop(send->inline_buffers, &send->buffers);
    transfer_end(udp->handle.loop, send, send->status);
    if (send->callback)
      send->callback((uv_udp_send_t *)send, send->status);
  }
  udp->handle.flags &= ~(unsigned)UDP_IN_SEND_CALLBACKS;
}

static void on_pending(gyre_loop *core, gyre_hook *hook) {
  (void)core;
  udp_serve_sends(GYRE_CONTAINER_OF(hook, struct udp, handle.hook));
}
SERVES_HANDLE(on_pending, struct udp, handle.hook);

static void defer(struct udp *udp) {
  gyre_defer(core_of(udp->handle.loop), &udp->handle.hook, on_pending);
}

/* Requests that cannot wait for room fail. */
static void await_room(struct udp *udp) {
  udp->handle.flags |= UDP_AWAITS_ROOM;
  int error = udp_update(udp);
  if (error)
    defer(udp);
  while (error && udp->unsent)
    finish_first(udp, error);
}

void udp_serve_sends(struct udp *udp) {
  if (send_queued(udp))
    defer(udp);
  run_callbacks(udp);
  if (!udp->unsent) {
    udp->handle.flags &= ~(unsigned)UDP_AWAITS_ROOM;
    udp_settle(udp);
  }
}

void udp_cancel_sends(struct udp *udp) {
  while (udp->unsent)
    finish_first(udp, UV_ECANCELED);
  run_callbacks(udp);
}

static int check_destination(const struct udp *udp, const struct sockaddr *address) {
  if (udp->handle.type != UV_UDP)
    return UV_EINVAL;
  if ((address != NULL) == ((udp->handle.flags & UDP_CONNECTED) != 0))
    return address ? UV_EISCONN : UV_EDESTADDRREQ;
  return address && address_size(address) == 0 ? UV_EINVAL : 0;
}

static int prepare_to_send(struct udp *udp, const struct sockaddr *address) {
  if (handle_is_closing(&udp->handle))
    return UV_EBADF;
  return address ? udp_ensure_bound(udp, address->sa_family, 0) : 0;
}

int uv_udp_send(uv_udp_send_t *req, uv_udp_t *handle, const uv_buf_t bufs[], unsigned int nbufs,
                const struct sockaddr *addr, uv_udp_send_cb send_cb) {
  struct udp *udp = udp_of(handle);
  struct udp_send *send = udp_send_of(req);
  int error = check_destination(udp, addr);
  if (error || (error = prepare_to_send(udp, addr)))
    return error;
  if (!(send->buffers = buffers_copy(send->inline_buffers, bufs, nbufs)))
    return UV_ENOMEM;
  send->request.type = UV_UDP_SEND;
  send->udp = handle;
  send->callback = send_cb;
  send->count = nbufs;
  send->address.ss_family = AF_UNSPEC;
  if (addr)
    memcpy(&send->address, addr, address_size(addr));
  transfer_begin(handle->loop, req, udp_fd(udp));
  gyre_list_append(&udp->sends, &send->link);
  if (!udp->unsent)
    udp->unsent = send;
  udp->send_queue_size += buffers_size(bufs, nbufs);
  /* One sent from a send's callback waits for the poll phase, or a chain of them would never end.
   */
  if (udp->send_queue_count++ == 0 && !(udp->handle.flags & UDP_IN_SEND_CALLBACKS) &&
      send_queued(udp))
    defer(udp);
  handle_start(&udp->handle);
  if (udp->unsent)
    await_room(udp);
  return 0;
}

int uv_udp_try_send(uv_udp_t *handle, const uv_buf_t bufs[], unsigned int nbufs,
                    const struct sockaddr *addr) {
  struct udp *udp = udp_of(handle);
  int error = check_destination(udp, addr);
  if (error || (error = nbufs > 0 ? prepare_to_send(udp, addr) : UV_EINVAL))
    return error;
  if (udp->send_queue_count > 0)
    return UV_EAGAIN;
  struct mmsghdr message = {make_message(bufs, nbufs, addr)};
  int sent = transmit(udp_fd(udp), &message, 1);
  return sent < 0 ? sent : (int)buffers_size(bufs, nbufs);
}

int uv_udp_try_send2(uv_udp_t *handle, unsigned count, uv_buf_t *bufs[], unsigned nbufs[],
                     struct sockaddr *addrs[], unsigned flags) {
  const struct udp *udp = udp_of(handle);
  if (count == 0 || flags != 0)
    return UV_EINVAL;
  if (udp->send_queue_count > 0)
    return UV_EAGAIN;
  if (udp_fd(udp) < 0)
    return UV_EINVAL;
  unsigned total = 0;
  while (total < count) {
    struct mmsghdr messages[UDP_BATCH];
    unsigned batch = 0;
    for (unsigned i = total; i < count && batch < UDP_BATCH; i++) {
      if (addrs[i] && addrs[i]->sa_family != AF_UNSPEC && address_size(addrs[i]) == 0)
        break;
      messages[batch++].msg_hdr = make_message(bufs[i], nbufs[i], addrs[i]);
    }
    int sent = batch > 0 ? transmit(udp_fd(udp), messages, batch) : UV_EINVAL;
    if (sent < 0)
      return total > 0 ? (int)total : sent;
    total += (unsigned)sent;
    if ((unsigned)sent < batch)
      break;
  }
  return (int)total;
}

size_t uv_udp_get_send_queue_size(const uv_udp_t *handle) {
  return handle->send_queue_size;
}

size_t uv_udp_get_send_queue_count(const uv_udp_t *handle) {
  return handle->send_queue_count;
}
