/*
 * Read-ahead: a busy socket's watch for input is replaced by a multishot receive.
 *
 * The backend fills buffers that all sockets share. They queue in the socket's buffer, which counts
 * as readable, and each receive is a copy from there. The memory is the loop's, so the bytes
 * outlive a backend. Whatever ends the request, a large transfer or a shortage of buffers too, only
 * sends the socket back to its watch and to recv(2).
 */
#include "state.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

/* A transfer that fills one is large. */
enum { BUFFER_BYTES = 2048, SPARE_BUFFERS = 64, CACHE_LINE_BYTES = 64 };

/* Only the pages of the buffers in use are touched. Without the gaps, all small messages would
 * compete for the same few sets of the CPU's caches. */
struct buffer_pool {
  char bytes[GYRE_PROVIDED_BUFFERS_MAX][BUFFER_BYTES + CACHE_LINE_BYTES];
  struct {
    uint16_t start, end; /* of the unread bytes. An end of 0 means that it is in no queue */
    uint16_t next;
  } buffers[GYRE_PROVIDED_BUFFERS_MAX];
  size_t provided; /* the backend has each buffer below this that is in no queue */
  /* The sockets that have unread bytes, and those that found no buffer meanwhile. The pool grows
   * with their sum, so idle sockets cost it nothing. */
  size_t holders, starved, peak_demand;
  bool is_declined;
  struct process_hook fork_hook;
  atomic_bool has_forked;
};

static struct socket_buffer *socket_at(const gyre_loop *loop, size_t fd) {
  return fd_has_flags(loop, (int)fd, FD_HAS_BUFFER) ? loop->sockets.buffers[fd] : NULL;
}

/* ---- The shared buffers ---- */

static int provide(gyre_loop *loop, size_t id) {
  gyre_backend *backend = loop->backend.main;
  return backend->type->provide_buffer(backend, (uint32_t)id, loop->sockets.pool->bytes[id],
                                       BUFFER_BYTES);
}

static void note_fork(struct process_hook *hook, enum process_event event) {
  if (event == BEFORE_FORK)
    GYRE_CONTAINER_OF(hook, struct buffer_pool, fork_hook)->has_forked = true;
}

static bool provide_enough(gyre_loop *loop) {
  struct socket_state *sockets = &loop->sockets;
  if (!sockets->pool) {
    void *memory = mmap(NULL, sizeof *sockets->pool, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
      return false;
    sockets->pool = memory;
  }
  struct buffer_pool *pool = sockets->pool;
  size_t wanted = SPARE_BUFFERS + 2 * pool->peak_demand;
  if (wanted > GYRE_PROVIDED_BUFFERS_MAX)
    wanted = GYRE_PROVIDED_BUFFERS_MAX;
  if (!process_hook_add(&pool->fork_hook, note_fork))
    return false;
  while (!pool->is_declined && pool->provided < wanted) {
    pool->is_declined =
        pool->buffers[pool->provided].end == 0 && provide(loop, pool->provided) != 0;
    pool->provided = pool->is_declined ? 0 : pool->provided + 1;
  }
  return !pool->is_declined;
}

static void recycle(gyre_loop *loop, uint16_t id) {
  loop->sockets.pool->buffers[id].end = 0;
  if (id < loop->sockets.pool->provided)
    provide(loop, id);
}

static void drop_first(gyre_loop *loop, struct socket_buffer *socket) {
  uint16_t id = socket->first;
  socket->first = loop->sockets.pool->buffers[id].next;
  if (--socket->filled == 0) {
    gyre_list_remove(&socket->unread_link);
    if (--loop->sockets.pool->holders == 0)
      loop->sockets.pool->starved = 0;
  }
  recycle(loop, id);
}

static void list_if_unread(gyre_loop *loop, struct socket_buffer *socket) {
  if (socket->filled > 0 && gyre_list_empty(&socket->unread_link))
    gyre_list_append(&loop->sockets.unread, &socket->unread_link);
}

/* ---- The multishot request ---- */

static void start(gyre_loop *loop, struct socket_buffer *socket) {
  gyre_backend *backend = loop->backend.main;
  if (!BACKEND_ENTRY(backend, provide_buffer) || !provide_enough(loop))
    return;
  socket->is_receiving = true;
  socket->is_stopping = false;
  loop->sockets.receiving++;
  if (backend->type->submit(backend, &socket->receive) != 0) {
    socket->is_receiving = false;
    loop->sockets.receiving--;
  }
}

static void cancel(gyre_loop *loop, struct socket_buffer *socket) {
  if (!has_own_backend(loop) || !socket->is_receiving || socket->is_stopping)
    return;
  socket->is_stopping = true;
  loop->backend.main->type->cancel(loop->backend.main, &socket->receive);
}

void read_ahead_begin(gyre_loop *loop, int fd) {
  if (!BACKEND_ENTRY(loop->backend.main, provide_buffer) || is_simulated(loop) ||
      !socket_buffer_open(loop, fd))
    return;
  loop->fds.entries[fd].flags |= FD_READ_AHEAD;
  loop->fds.entries[fd].small_receives = BUSY_AFTER;
}

void read_ahead_stop(gyre_loop *loop, int fd) {
  struct socket_buffer *socket = socket_at(loop, (size_t)fd);
  loop->fds.entries[fd].small_receives = 0;
  if (socket)
    cancel(loop, socket);
}

/* Either process may go on with a connection after a fork, so each must show that it does. */
void read_ahead_stop_after_fork(gyre_loop *loop) {
  struct buffer_pool *pool = loop->sockets.pool;
  if (pool && UNLIKELY(pool->has_forked) && atomic_exchange(&pool->has_forked, false))
    for (size_t fd = 0; fd < loop->sockets.buffer_count; fd++)
      if (socket_at(loop, fd))
        read_ahead_stop(loop, (int)fd);
}

uint32_t read_ahead_reconcile(gyre_loop *loop, int fd, uint32_t events) {
  struct socket_buffer *socket = loop->sockets.buffers[fd];
  const uint32_t telling = GYRE_IN | GYRE_HINT | GYRE_EDGE | GYRE_PRI | GYRE_RDHUP;
  if (loop->fds.side_only || (events & telling) != (GYRE_IN | GYRE_HINT))
    read_ahead_stop(loop, fd);
  else if (!socket->is_receiving && loop->fds.entries[fd].small_receives == BUSY_AFTER)
    start(loop, socket);
  if (events & GYRE_IN)
    list_if_unread(loop, socket);
  if (!socket->is_receiving || socket->is_stopping)
    return events;
  return events & GYRE_OUT ? events & ~(uint32_t)GYRE_IN : 0;
}

static void add_demand(struct buffer_pool *pool, size_t *count) {
  ++*count;
  if (pool->peak_demand < pool->holders + pool->starved)
    pool->peak_demand = pool->holders + pool->starved;
}

static void enqueue(gyre_loop *loop, struct socket_buffer *socket, uint16_t id, uint16_t size) {
  struct buffer_pool *pool = loop->sockets.pool;
  pool->buffers[id].start = 0;
  pool->buffers[id].end = size;
  if (socket->filled == 0)
    add_demand(pool, &pool->holders);
  *(socket->filled++ == 0 ? &socket->first : &pool->buffers[socket->last].next) = id;
  socket->last = id;
  list_if_unread(loop, socket);
  loop->counters.backend_bytes_received += size;
  count_socket_call(loop, RECV_ON_RING);
}

/* The end of the stream is not kept, since recv(2) finds it again. */
void read_ahead_complete(gyre_host *host, gyre_request *request,
                         const gyre_completion *completion) {
  gyre_loop *loop = loop_of_host(host);
  struct socket_buffer *socket = GYRE_CONTAINER_OF(request, struct socket_buffer, receive);
  ssize_t result = completion->result;
  if ((completion->flags & GYRE_COMPLETION_BUFFER) && result > 0)
    enqueue(loop, socket, (uint16_t)completion->buffer_id, (uint16_t)result);
  else if (completion->flags & GYRE_COMPLETION_BUFFER)
    recycle(loop, (uint16_t)completion->buffer_id);
  if (completion->flags & GYRE_COMPLETION_MORE)
    return;
  socket->is_receiving = false;
  loop->sockets.receiving--;
  socket_buffer_keep_error(socket, result);
  if (result == -ENOBUFS && socket->filled == 0)
    add_demand(loop->sockets.pool, &loop->sockets.pool->starved);
  if (result <= 0)
    loop->fds.entries[request->fd].small_receives = result == -ENOBUFS ? BUSY_AFTER - 1 : 0;
  fd_mark_dirty(loop, request->fd);
  loop->backend.redo_wait = true;
}

/* A socket stays listed while it has bytes, which makes its readiness level-triggered. */
void read_ahead_report(gyre_loop *loop) {
  struct socket_state *sockets = &loop->sockets;
  read_ahead_stop_after_fork(loop);
  gyre_link round;
  gyre_list_take(&round, &sockets->unread);
  for (gyre_link *link; (link = gyre_list_pop(&round));) {
    int fd = GYRE_CONTAINER_OF(link, struct socket_buffer, unread_link)->receive.fd;
    if (!(fd_interest(loop, fd) & GYRE_IN))
      continue;
    gyre_list_append(&sockets->unread, link);
    fd_deliver(loop, fd, GYRE_IN);
  }
}

/* ---- Receiving ---- */

static size_t copy_out(gyre_loop *loop, struct socket_buffer *socket, char *out, size_t room) {
  struct buffer_pool *pool = loop->sockets.pool;
  size_t copied = 0;
  while (socket->filled > 0 && copied < room) {
    uint16_t id = socket->first;
    size_t size = (size_t)(pool->buffers[id].end - pool->buffers[id].start);
    size = size < room - copied ? size : room - copied;
    memcpy(out + copied, pool->bytes[id] + pool->buffers[id].start, size);
    copied += size;
    if ((pool->buffers[id].start += (uint16_t)size) == pool->buffers[id].end)
      drop_first(loop, socket);
  }
  return copied;
}

/* A reader with a small buffer makes small reads of a large transfer, and leaves a backlog. */
static void judge_size(gyre_loop *loop, int fd, size_t size, bool is_backlogged) {
  struct fd_entry *entry = &loop->fds.entries[fd];
  if (size >= BUFFER_BYTES || is_backlogged) {
    read_ahead_stop(loop, fd);
  } else if ((entry->flags & FD_READ_AHEAD) && entry->small_receives < BUSY_AFTER &&
             ++entry->small_receives == BUSY_AFTER && socket_buffer_open(loop, fd)) {
    fd_mark_dirty(loop, fd);
  }
}

ssize_t read_ahead_recv(gyre_loop *loop, int fd, void *bytes, size_t length, int flags) {
  struct socket_buffer *socket = socket_at(loop, (size_t)fd);
  if (socket)
    has_own_backend(loop); /* a forked child must not wait for its parent's receive */
  if (socket && socket->filled > 0) {
    size_t size = copy_out(loop, socket, bytes, length);
    judge_size(loop, fd, size, socket->filled > 1);
    return (ssize_t)size;
  }
  if (socket && socket->is_receiving && !socket->is_stopping)
    return -EAGAIN;
  loop->counters.io_calls++;
  count_socket_call(loop, RECV_INLINE);
  ssize_t result = RETRY_SYSCALL(recv(fd, bytes, length, flags));
  if (result > 0) {
    judge_size(loop, fd, (size_t)result, false);
  } else if (result == 0 && length > 0 && socket && socket->error) {
    result = socket->error;
    socket->error = 0;
  }
  return result;
}

/* ---- Ends ---- */

int read_ahead_release(gyre_loop *loop, struct socket_buffer *socket) {
  read_ahead_stop_after_fork(loop);
  cancel(loop, socket);
  if (socket->is_receiving)
    loop->backend.main->type->release_fd(loop->backend.main, socket->receive.fd);
  int dropped = 0;
  for (const struct buffer_pool *pool = loop->sockets.pool; socket->filled > 0;) {
    dropped += pool->buffers[socket->first].end - pool->buffers[socket->first].start;
    drop_first(loop, socket);
  }
  return dropped;
}

void read_ahead_forget_backend(gyre_loop *loop) {
  struct socket_state *sockets = &loop->sockets;
  if (!sockets->pool)
    return;
  sockets->pool->provided = sockets->receiving = 0;
  sockets->pool->is_declined = false;
  for (size_t fd = 0; fd < sockets->buffer_count; fd++)
    if (socket_at(loop, fd)) {
      sockets->buffers[fd]->is_receiving = false;
      loop->fds.entries[fd].small_receives = 0;
    }
}

void read_ahead_free(gyre_loop *loop) {
  if (!loop->sockets.pool)
    return;
  process_hook_remove(&loop->sockets.pool->fork_hook);
  munmap(loop->sockets.pool, sizeof *loop->sockets.pool);
}
