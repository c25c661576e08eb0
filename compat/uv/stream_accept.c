/* Connections that arrive: at a listener, or as fds over an IPC pipe. */
#include "stream.h"

#include <sys/param.h>

enum { NS_PER_US = 1000, LONG_TURN_US = 2000, SLEEP_US = 1000 };

/* Those behind `accepted_fd`, which is the next to be accepted. */
struct passed_fds {
  size_t count, capacity;
  int fds[];
};

void reserve_spare_fd(struct loop *loop) {
  if (loop->spare_fd < 0)
    loop->spare_fd = open("/", O_PATH | O_CLOEXEC);
}

int uv_listen(uv_stream_t *outside, int backlog, uv_connection_cb cb) {
  struct stream *stream = stream_of(outside);
  int error = UV_EINVAL;
  if (handle_is_closing(&stream->handle))
    return UV_EINVAL;
  if (outside->type == UV_TCP)
    error = tcp_prepare_to_listen(stream);
  else if (outside->type == UV_NAMED_PIPE && stream_fd(stream) >= 0 && !stream_is_ipc(stream))
    error = 0;
  if (error || (error = (int)or_error(listen(stream_fd(stream), backlog))))
    return error;
  stream->connection_cb = cb;
  stream->listens = true;
  if ((error = stream_update(stream)))
    return error;
  stream->handle.flags |= HANDLE_BOUND;
  handle_start(&stream->handle);
  return 0;
}

static int accept_from(const struct stream *server) {
  return (int)RETRY(accept4(stream_fd(server), NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

/* Out of fds, the listener would stay readable and the loop would spin. The spare fd makes room to
 * accept those who wait and hang up on them. */
static void turn_away(const struct stream *server) {
  struct loop *loop = loop_of(server->handle.loop);
  if (loop->spare_fd >= 0) {
    close(loop->spare_fd);
    loop->spare_fd = -1;
    for (int fd; (fd = accept_from(server)) >= 0;)
      close(fd);
  }
  reserve_spare_fd(loop);
}

static bool accept_one(struct stream *server) {
  int fd = accept_from(server);
  if (fd == UV_EMFILE || fd == UV_ENFILE)
    turn_away(server);
  if (fd < 0)
    return false;
  server->accepted_fd = fd;
  if (server->connection_cb)
    server->connection_cb((uv_stream_t *)server, 0);
  if (server->accepted_fd >= 0)
    stream_update(server);
  return true;
}

/* A listener that is also a child's standard input has been made blocking. */
static bool wants_another(const struct stream *server) {
  return stream_fd(server) >= 0 && server->accepted_fd < 0 &&
         !loop_of(server->handle.loop)->stop_flag &&
         (fcntl(stream_fd(server), F_GETFL) & O_NONBLOCK);
}

static uint32_t clock_us(void) {
  return (uint32_t)(gyre_clock_ns() / NS_PER_US);
}

/*
 * One connection a turn, as on libuv, unless turns are long and connections are waiting in each.
 * Then each long turn takes twice as many as the last, for no longer than the turn itself took.
 *
 * An empty backlog, or a sleep, sets the count back to one. So it stays low while an idle process
 * that shares the listener keeps up, and busy processes start each burst level with each other.
 */
void stream_accept(struct stream *server) {
  const struct loop *loop = loop_of(server->handle.loop);
  gyre_counters counters;
  gyre_loop_counters(loop->core, &counters, sizeof counters);
  uint32_t began_us = clock_us();
  uint32_t turn_us = began_us - server->accept_clock_us;
  uint32_t waited_us = (uint32_t)(gyre_waited_ns(loop->core) / NS_PER_US);
  bool is_behind = server->accept_count > 0 &&
                   (uint16_t)(counters.turns - server->accept_turn) == 1 &&
                   waited_us - server->accept_waited_us < SLEEP_US;
  bool is_long = turn_us >= LONG_TURN_US;
  unsigned limit = is_behind && is_long ? MIN(2 * server->accept_count, loop->accepts_per_turn) : 1;
  unsigned count = 0;
  bool found;
  while ((found = accept_one(server)) && ++count < limit && wants_another(server) &&
         clock_us() - began_us < turn_us)
    continue;
  if (!found)
    server->accept_count = 0;
  else if (!is_behind || is_long) /* a short turn among long ones changes nothing */
    server->accept_count = (uint16_t)count;
  server->accept_turn = (uint16_t)counters.turns;
  server->accept_clock_us = clock_us();
  server->accept_waited_us = waited_us;
}

int stream_add_passed_fd(struct stream *stream, int fd) {
  if (stream->accepted_fd < 0) {
    stream->accepted_fd = fd;
    return 0;
  }
  struct passed_fds *passed = stream->passed_fds;
  size_t count = passed ? passed->count : 0;
  if (!passed || count == passed->capacity) {
    size_t capacity = 2 * count + 8;
    if (!(passed = mem_realloc(passed, sizeof *passed + capacity * sizeof fd))) {
      close(fd);
      return UV_ENOMEM;
    }
    passed->capacity = capacity;
    stream->passed_fds = passed;
  }
  passed->fds[count] = fd;
  passed->count = count + 1;
  return 0;
}

static int take_accepted_fd(struct stream *stream) {
  int fd = stream->accepted_fd;
  struct passed_fds *passed = stream->passed_fds;
  stream->accepted_fd = -1;
  if (passed && passed->count > 0) {
    stream->accepted_fd = passed->fds[0];
    memmove(passed->fds, passed->fds + 1, --passed->count * sizeof fd);
  }
  return fd;
}

void stream_close_passed_fds(struct stream *stream) {
  while (stream->accepted_fd >= 0)
    close(take_accepted_fd(stream));
  mem_free(stream->passed_fds);
  stream->passed_fds = NULL;
}

int uv_accept(uv_stream_t *listener, uv_stream_t *client) {
  struct stream *server = stream_of(listener);
  if (server->accepted_fd < 0)
    return UV_EAGAIN;
  if (client->type != UV_TCP && client->type != UV_NAMED_PIPE && client->type != UV_UDP)
    return UV_EINVAL;
  int fd = take_accepted_fd(server);
  int error = client->type == UV_UDP
                  ? uv_udp_open((uv_udp_t *)client, fd)
                  : stream_open(stream_of(client), fd, HANDLE_READABLE | HANDLE_WRITABLE);
  if (error)
    close(fd);
  else
    stream_of(client)->handle.flags |= HANDLE_BOUND;
  if (server->listens && !gyre_active(&server->watcher.source))
    stream_update(server);
  return error;
}

int uv_pipe_pending_count(uv_pipe_t *handle) {
  const struct stream *stream = &pipe_of(handle)->stream;
  if (!handle->ipc || stream->accepted_fd < 0)
    return 0;
  return 1 + (stream->passed_fds ? (int)stream->passed_fds->count : 0);
}
