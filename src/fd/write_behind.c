/*
 * Write-behind: a busy socket's small sends are copied, and a turn's leave in one batch.
 *
 * The caller has been told that they were sent. So bytes are held only while the kernel is known to
 * have room for them. If it refuses them after all, as it may when TCP is short of memory, they
 * stay ahead of later ones and are tried again, even after the socket was released. A send that
 * fails looks like one that was made just before the connection broke.
 *
 * Any thread may fork or exit, and then sends what is held. The hook's lock guards against that.
 */
#include "state.h"

#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdatomic.h>
#include <string.h>

enum { SMALL_BYTES = 8 << 10, ARENA_BYTES = 256 << 10, SOCKETS_MAX = 256, ALIGNMENT = 64 };
/* The kernel charges each packet about this beside its bytes. */
enum { PACKET_OVERHEAD = 1024, ROOM_MAX = 128 << 10 };
/* How long a drain waits for a socket that takes nothing. */
enum { PATIENCE_MS = 2000 };

struct held_send {
  struct socket_buffer *socket; /* NULL once it was released: `fd` is then a duplicate of ours */
  int fd;
  int error;
  uint32_t start, end, limit; /* in the arena */
};

struct held_sends {
  struct process_hook hook;
  gyre_loop *loop;
  uint32_t used;
  struct held_send sends[SOCKETS_MAX];
  gyre_batched_send batch[SOCKETS_MAX];
  struct held_send *batched[SOCKETS_MAX]; /* what each of those stands for */
  char arena[ARENA_BYTES];
};

/* ---- Under the lock, on any thread ---- */

/* Bytes count as sent from before their syscall. A signal handler that exits or forks as it returns
 * would otherwise send them again. */
static gyre_batched_send take_bytes(const struct held_sends *held, struct held_send *send) {
  const gyre_batched_send bytes = {send->fd, held->arena + send->start, send->end - send->start,
                                   GYRE_DECLINED};
  send->start = send->end;
  atomic_signal_fence(memory_order_seq_cst);
  return bytes;
}

static void put_back_unsent(struct held_send *send, size_t length, ssize_t result) {
  if (result >= 0)
    send->start -= (uint32_t)(length - (size_t)result);
  else if (result == -EAGAIN || result == -ENOBUFS || result == -ENOMEM || result == -EINTR ||
           result == -ECANCELED)
    send->start -= (uint32_t)length;
  else
    send->error = (int)result;
}

static void send_plainly(const struct held_sends *held, struct held_send *one) {
  if (one->start == one->end)
    return;
  const gyre_batched_send taken = take_bytes(held, one);
  ssize_t sent =
      RETRY_SYSCALL(send(taken.fd, taken.bytes, taken.length, MSG_DONTWAIT | MSG_NOSIGNAL));
  put_back_unsent(one, taken.length, sent);
}

/* TCP_NOTSENT_LOWAT, or its sysctl, refuses bytes for which there is room. */
static void send_past_low_water_mark(const struct held_sends *held, struct held_send *send) {
  int mark;
  if (send->start == send->end ||
      getsockopt(send->fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &mark, &(socklen_t){sizeof mark}) != 0)
    return;
  setsockopt(send->fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){INT32_MAX}, sizeof(int));
  send_plainly(held, send);
  setsockopt(send->fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &mark, sizeof mark);
}

static void send_patiently(const struct held_sends *held, struct held_send *send) {
  send_plainly(held, send);
  send_past_low_water_mark(held, send);
  uint64_t deadline_ns = 0;
  for (uint32_t before = UINT32_MAX;; before = send->start) {
    send_plainly(held, send);
    if (send->start != before)
      deadline_ns = real_clock_ns() + (uint64_t)PATIENCE_MS * NS_PER_MS;
    if (send->start == send->end || real_clock_ns() >= deadline_ns)
      return;
    poll(&(struct pollfd){.fd = send->fd, .events = POLLOUT}, 1, PATIENCE_MS / 100);
  }
}

static void on_fork_or_exit(struct process_hook *hook, enum process_event event) {
  struct held_sends *held = GYRE_CONTAINER_OF(hook, struct held_sends, hook);
  for (size_t i = 0; i < held->loop->sockets.held_count; i++)
    if (event == BEFORE_FORK)
      send_plainly(held, &held->sends[i]);
    else if (event == AT_EXIT)
      send_patiently(held, &held->sends[i]);
}

/* ---- Flushing ---- */

static void send_all(gyre_loop *loop, struct held_sends *held) {
  gyre_backend *backend = loop->backend.main;
  size_t count = 0;
  for (size_t i = 0; i < loop->sockets.held_count; i++)
    if (held->sends[i].start < held->sends[i].end)
      held->batched[count++] = &held->sends[i];
  bool batches = count > 1 && backend && BACKEND_ENTRY(backend, send_batch);
  if (batches) {
    /* A handler that exits between two of the sends would lose the rest. The ring makes them in
     * one syscall. */
    bool blocks_signals = backend->type != &ring_backend;
    sigset_t all, before;
    sigfillset(&all);
    if (blocks_signals)
      pthread_sigmask(SIG_BLOCK, &all, &before);
    for (size_t i = 0; i < count; i++)
      held->batch[i] = take_bytes(held, held->batched[i]);
    backend->type->send_batch(backend, held->batch, count);
    for (size_t i = 0; i < count; i++) {
      ssize_t result = held->batch[i].result;
      loop->counters.backend_bytes_sent += result > 0 ? (uint64_t)result : 0;
      if (result != GYRE_DECLINED)
        count_socket_call(loop, SEND_ON_RING);
      put_back_unsent(held->batched[i], held->batch[i].length,
                      result == GYRE_DECLINED ? 0 : result);
    }
    if (blocks_signals)
      pthread_sigmask(SIG_SETMASK, &before, NULL);
  }
  for (size_t i = 0; i < count; i++)
    if (!batches || held->batch[i].result == GYRE_DECLINED) {
      loop->counters.io_calls++;
      count_socket_call(loop, SEND_INLINE);
      send_plainly(held, held->batched[i]);
    }
}

/* Drops what has left. The rest keeps its place in the arena. */
static void settle(gyre_loop *loop, struct held_sends *held) {
  size_t kept = 0;
  held->used = 0;
  for (size_t i = 0; i < loop->sockets.held_count; i++) {
    const struct held_send send = held->sends[i];
    bool has_left = send.start == send.end;
    if (!has_left) {
      held->sends[kept++] = send;
      held->used = send.limit > held->used ? send.limit : held->used;
    }
    if (!send.socket) {
      if (has_left)
        close(send.fd);
      continue;
    }
    send.socket->held = has_left ? 0 : (uint32_t)kept;
    if (!has_left)
      send.socket->send_room = 0;
    if (send.error) {
      socket_buffer_keep_error(send.socket, send.error);
      loop->fds.entries[send.fd].flags &= (uint16_t)~FD_WRITE_BEHIND;
    }
  }
  loop->sockets.held_count = kept;
}

void write_behind_flush(gyre_loop *loop) {
  has_own_backend(loop);
  if (loop->sockets.held_count == 0)
    return;
  struct held_sends *held = loop->sockets.held;
  recursive_lock(&held->hook.lock);
  send_all(loop, held);
  settle(loop, held);
  recursive_unlock(&held->hook.lock);
}

int gyre_flush_sends(gyre_loop *loop, int fd) {
  if (loop->sockets.held_count == 0)
    return 0;
  write_behind_flush(loop);
  return fd_has_flags(loop, fd, FD_HAS_BUFFER) && loop->sockets.buffers[fd]->held ? -EAGAIN : 0;
}

void write_behind_drain(gyre_loop *loop, const struct socket_buffer *socket) {
  if (socket->held)
    write_behind_flush(loop);
  if (!socket->held)
    return;
  struct held_sends *held = loop->sockets.held;
  recursive_lock(&held->hook.lock);
  send_patiently(held, &held->sends[socket->held - 1]);
  settle(loop, held);
  recursive_unlock(&held->hook.lock);
}

/* ---- Holding ---- */

/* Half of what is free, as the kernel's account is not exactly ours. */
static uint32_t measure_room(gyre_loop *loop, int fd) {
  uint32_t memory[SK_MEMINFO_VARS] = {0};
  socklen_t size = sizeof memory;
  loop->counters.io_calls++;
  if (getsockopt(fd, SOL_SOCKET, SO_MEMINFO, memory, &size) != 0 ||
      memory[SK_MEMINFO_SNDBUF] < memory[SK_MEMINFO_WMEM_QUEUED])
    return 0;
  uint32_t room = (memory[SK_MEMINFO_SNDBUF] - memory[SK_MEMINFO_WMEM_QUEUED]) / 2;
  return room < ROOM_MAX ? room : ROOM_MAX;
}

static struct held_sends *open_held_sends(gyre_loop *loop) {
  struct held_sends *held = loop->sockets.held;
  if (!held && (held = loop->sockets.held = gyre_realloc(NULL, sizeof *held))) {
    memset(held, 0, offsetof(struct held_sends, sends));
    held->loop = loop;
  }
  return held && process_hook_add(&held->hook, on_fork_or_exit) ? held : NULL;
}

/* Room for `size` more bytes behind the socket's others, or NULL. One that outgrows its place moves
 * to a place of twice the size. */
static struct held_send *make_room(gyre_loop *loop, struct held_sends *held,
                                   struct socket_buffer *socket, uint32_t size) {
  struct held_send *send = socket->held ? &held->sends[socket->held - 1] : NULL;
  if (send && send->limit - send->end >= size)
    return send;
  uint32_t length = send ? send->end - send->start : 0;
  uint32_t capacity = (2 * length + size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  if (capacity > ARENA_BYTES - held->used || (!send && loop->sockets.held_count == SOCKETS_MAX))
    return NULL;
  if (!send) {
    send = &held->sends[loop->sockets.held_count];
    *send = (struct held_send){socket, socket->receive.fd};
    socket->held = (uint32_t)++loop->sockets.held_count;
  }
  memcpy(held->arena + held->used, held->arena + send->start, length);
  send->start = held->used;
  send->end = held->used + length;
  send->limit = held->used += capacity;
  return send;
}

static bool hold(gyre_loop *loop, struct socket_buffer *socket, const struct iovec *iov,
                 size_t count, uint32_t size) {
  uint32_t charge = size + (socket->held ? 0 : PACKET_OVERHEAD);
  if (socket->send_room < charge && !socket->held)
    socket->send_room = measure_room(loop, socket->receive.fd);
  struct held_sends *held = socket->send_room >= charge ? open_held_sends(loop) : NULL;
  if (!held)
    return false;
  recursive_lock(&held->hook.lock);
  struct held_send *send = make_room(loop, held, socket, size);
  for (size_t i = 0; send && i < count; i++)
    if (iov[i].iov_len > 0) {
      memcpy(held->arena + send->end, iov[i].iov_base, iov[i].iov_len);
      send->end += (uint32_t)iov[i].iov_len;
    }
  recursive_unlock(&held->hook.lock);
  socket->send_room -= charge;
  return send != NULL;
}

static bool is_busy(gyre_loop *loop, int fd, size_t size, int flags) {
  struct fd_entry *entry = &loop->fds.entries[fd];
  if (!(entry->flags & FD_WRITE_BEHIND) || size == 0 || size > SMALL_BYTES ||
      (flags & ~(MSG_DONTWAIT | MSG_NOSIGNAL)))
    entry->small_sends = 0;
  else if (entry->small_sends < BUSY_AFTER)
    entry->small_sends++;
  return entry->small_sends == BUSY_AFTER && loop->run.running && socket_buffer_open(loop, fd);
}

ssize_t write_behind_send(gyre_loop *loop, int fd, const struct iovec *iov, size_t count,
                          int flags) {
  size_t size = iov_size(iov, count);
  bool may_hold = is_busy(loop, fd, size, flags);
  if (!(loop->fds.entries[fd].flags & FD_HAS_BUFFER))
    return GYRE_DECLINED;
  struct socket_buffer *socket = loop->sockets.buffers[fd];
  /* A child that was forked in a callback may never return to the run, nor call exit. */
  may_hold &= has_own_backend(loop);
  if (loop->sockets.held_count == SOCKETS_MAX)
    write_behind_flush(loop);
  if (may_hold && !socket->error && hold(loop, socket, iov, count, (uint32_t)size))
    return (ssize_t)size;
  if (socket->held || may_hold)
    write_behind_flush(loop);
  socket->send_room = 0;
  if (may_hold) /* it has no room, which is not worth measuring for each send */
    loop->fds.entries[fd].small_sends = 0;
  int error = socket->error;
  socket->error = 0;
  if (error)
    return error;
  return socket->held ? -EAGAIN : GYRE_DECLINED;
}

/* ---- Ends ---- */

static bool closes_with_reset(int fd) {
  struct linger linger = {0};
  getsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, &(socklen_t){sizeof linger});
  return linger.l_onoff && linger.l_linger == 0;
}

void write_behind_release(gyre_loop *loop, struct socket_buffer *socket) {
  if (socket->held)
    write_behind_flush(loop);
  if (!socket->held)
    return;
  struct held_sends *held = loop->sockets.held;
  struct held_send *send = &held->sends[socket->held - 1];
  bool resets = closes_with_reset(send->fd); /* which drops unsent bytes in the kernel too */
  int duplicate = resets ? -1 : fcntl(send->fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  recursive_lock(&held->hook.lock);
  if (duplicate >= 0) {
    send->fd = duplicate;
    send->socket = NULL;
  } else {
    if (!resets)
      send_patiently(held, send);
    send->start = send->end;
  }
  settle(loop, held);
  recursive_unlock(&held->hook.lock);
  socket->held = 0;
}

void write_behind_discard(gyre_loop *loop) {
  struct held_sends *held = loop->sockets.held;
  for (size_t i = 0; i < loop->sockets.held_count; i++)
    held->sends[i].start = held->sends[i].end;
  if (held)
    settle(loop, held);
}

void write_behind_free(gyre_loop *loop) {
  struct held_sends *held = loop->sockets.held;
  if (!held)
    return;
  process_hook_remove(&held->hook);
  on_fork_or_exit(&held->hook, AT_EXIT);
  write_behind_discard(loop);
  gyre_free(held);
}
