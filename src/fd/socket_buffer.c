/* The life of a socket's buffer, which read_ahead.c and write_behind.c share. */
#include "state.h"

struct socket_buffer *socket_buffer_open(gyre_loop *loop, int fd) {
  struct socket_state *sockets = &loop->sockets;
  if (loop->fds.entries[fd].flags & FD_HAS_BUFFER)
    return sockets->buffers[fd];
  struct socket_buffer **buffers = grow_array(sockets->buffers, &sockets->buffer_count,
                                              (size_t)fd + 1, sizeof(struct socket_buffer *));
  if (!buffers)
    return NULL;
  sockets->buffers = buffers;
  if (!buffers[fd] && !(buffers[fd] = gyre_realloc(NULL, sizeof(struct socket_buffer))))
    return NULL;
  *buffers[fd] = (struct socket_buffer){.receive = {GYRE_REQUEST_RECV_MULTISHOT, fd}};
  gyre_list_init(&buffers[fd]->unread_link);
  loop->fds.entries[fd].flags |= FD_HAS_BUFFER;
  return buffers[fd];
}

void socket_buffer_keep_error(struct socket_buffer *socket, ssize_t result) {
  if (result == -ECONNRESET || result == -ECONNABORTED || result == -ECONNREFUSED ||
      result == -ETIMEDOUT || result == -EHOSTUNREACH || result == -ENETUNREACH ||
      result == -EHOSTDOWN || result == -ENETDOWN)
    socket->error = (int)result;
}

int gyre_buffer_socket(gyre_loop *loop, int fd, unsigned modes) {
  int error =
      modes & ~(unsigned)(GYRE_READ_AHEAD | GYRE_WRITE_BEHIND) ? -EINVAL : fd_reserve(loop, fd);
  if (error)
    return error;
  if (is_simulated(loop)) /* what is buffered would depend on the backend */
    return 0;
  struct fd_entry *entry = &loop->fds.entries[fd];
  entry->flags &= (uint16_t) ~(FD_READ_AHEAD | FD_WRITE_BEHIND);
  entry->flags |= (modes & GYRE_READ_AHEAD ? FD_READ_AHEAD : 0) |
                  (modes & GYRE_WRITE_BEHIND ? FD_WRITE_BEHIND : 0);
  read_ahead_stop(loop, fd);
  if (entry->flags & FD_HAS_BUFFER) {
    loop->sockets.buffers[fd]->send_room = 0;
    write_behind_drain(loop, loop->sockets.buffers[fd]);
  }
  return 0;
}

/* The memory stays for the next socket with this number. */
int socket_buffer_release(gyre_loop *loop, int fd) {
  write_behind_release(loop, loop->sockets.buffers[fd]);
  int dropped = read_ahead_release(loop, loop->sockets.buffers[fd]);
  loop->fds.entries[fd].flags &= (uint16_t)~FD_HAS_BUFFER;
  return dropped;
}

void socket_buffers_free(gyre_loop *loop) {
  write_behind_free(loop);
  read_ahead_free(loop);
  for (size_t fd = 0; fd < loop->sockets.buffer_count; fd++)
    gyre_free(loop->sockets.buffers[fd]);
  gyre_free(loop->sockets.buffers);
}
