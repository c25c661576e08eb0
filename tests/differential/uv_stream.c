/* TCP and pipe handles. */
#include "uv_program.h"

#include <sys/un.h>

static bool is_tcp(const struct actor *actor) {
  return actor->kind == &tcp_kind;
}

static int family_of(const struct actor *actor) {
  return is_tcp(actor) ? AF_INET : AF_UNIX;
}

static void init_stream(struct actor *actor) {
  if (is_tcp(actor)) {
    NEED(uv_tcp_init(&loop, &actor->as.tcp));
    NEED(uv_tcp_nodelay(&actor->as.tcp, 1));
  } else {
    NEED(uv_pipe_init(&loop, &actor->as.pipe, (int)CALL(below(8) == 0)));
  }
}

static void open_stream(struct actor *actor, int fd) {
  actor->has_connected = true;
  NEED(is_tcp(actor) ? uv_tcp_open(&actor->as.tcp, fd) : uv_pipe_open(&actor->as.pipe, fd));
}

static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer) {
  ((struct actor *)stream)->in_read_callback = true;
  react(stream, "read %zd into %zu, sum %x", count, buffer->len, checksum(buffer->base, count));
  ((struct actor *)stream)->in_read_callback = false;
}

/* libuv reports the end ahead of unread bytes if a writer's hang-up is in the batch already. */
static void start_reading(struct actor *actor) {
  if (!actor->listens && !(in_callback && caller != actor && actor->requests > 0))
    CALL(uv_read_start(&actor->as.stream, give_buffer, on_read));
}

static void stop_reading(struct actor *actor) {
  CALL(uv_read_stop(&actor->as.stream));
}

static void on_written(uv_write_t *request, int status) {
  uv_stream_t *stream = request->handle;
  react(stream, "write %ld: %d", free_request(request), status);
  ((struct actor *)stream)->requests--;
}

static void write_some(struct actor *actor) {
  uv_stream_t *stream = &actor->as.stream;
  uv_buf_t buffers[6];
  unsigned count = (unsigned)ONE_OF(1, 1, 1, 2, COUNT_OF(buffers));
  size_t total = 0;
  for (unsigned i = 0; i < count; i++)
    total += (buffers[i] = random_bytes(!is_tcp(actor))).len;
  if (is_tcp(actor))
    acknowledge_tcp();
  trace("    %zu bytes in %u buffers", total, count);
  if (below(4) == 0) {
    CALL(uv_try_write(stream, buffers, count));
    return;
  }
  uv_write_t *request = new_request();
  actor->requests += started(request, CALL(uv_write(request, stream, buffers, count, on_written)));
}

/* More than one turn serves. */
static void write_burst(struct actor *actor) {
  for (unsigned i = !is_tcp(actor) && below(4) == 0 ? 50 : 3; i > 0; i--)
    write_some(actor);
}

static void on_shutdown(uv_shutdown_t *request, int status) {
  uv_stream_t *stream = request->handle;
  react(stream, "shutdown %ld: %d", free_request(request), status);
  ((struct actor *)stream)->requests--;
}

/* libuv leaves a shutdown that was asked for during a connect unanswered. Gyre serves it. */
static void shut_down(struct actor *actor) {
  if (actor->connecting)
    return;
  uv_shutdown_t *request = new_request();
  actor->requests += started(request, CALL(uv_shutdown(request, &actor->as.stream, on_shutdown)));
}

static void on_connect(uv_connect_t *request, int status) {
  struct actor *actor = (struct actor *)request->handle;
  actor->connecting = false;
  react(actor, "connect %ld: %d", free_request(request), status);
}

static const char *local_name(const struct sockaddr_storage *address) {
  return ((const struct sockaddr_un *)address)->sun_path;
}

static size_t local_length(socklen_t size) {
  return size - offsetof(struct sockaddr_un, sun_path);
}

/* libuv loses requests if a stream connects while it writes or from its own read callback, and if a
 * pipe connects twice at once. */
static void connect_somewhere(struct actor *actor) {
  if (actor->listens || actor->requests > 0 || actor->in_read_callback ||
      (actor->connecting && !is_tcp(actor)))
    return;
  struct sockaddr_storage address;
  unsigned place = (unsigned)CALL(below(PLACES));
  socklen_t size = place_address(family_of(actor), place, &address);
  if (place == 0)
    answer_first_place(family_of(actor));
  uv_connect_t *request = new_request();
  long error = is_tcp(actor) ? uv_tcp_connect(request, &actor->as.tcp, (void *)&address, on_connect)
                             : uv_pipe_connect2(request, &actor->as.pipe, local_name(&address),
                                                local_length(size), 0, on_connect);
  if (started(request, traced("connect", error)))
    actor->connecting = true;
  actor->has_connected = true;
  int answered = place == 0 ? answer_first_place(family_of(actor)) : -1;
  if (answered >= 0)
    set_peer(actor, answered);
}

static void accept_one(struct actor *server) {
  struct actor *client = server->listens ? claim_actor(server->kind) : NULL;
  if (!client)
    return;
  init_stream(client);
  client->has_connected = CALL(uv_accept(&server->as.stream, &client->as.stream)) == 0;
  client->peer = server->peer;
  server->peer = -1;
  if (below(2))
    start_reading(client);
}

static void on_connection(uv_stream_t *server, int status) {
  if (below(3))
    accept_one((struct actor *)server);
  react(server, "connection: %d", status);
}

/* Only once: a second uv_listen makes libuv drop a connection that awaits uv_accept. */
static void listen_somewhere(struct actor *actor) {
  if (actor->has_connected || actor->listens)
    return;
  struct sockaddr_storage address;
  socklen_t size = place_address(family_of(actor), (unsigned)CALL(1 + below(PLACES - 1)), &address);
  traced("bind", is_tcp(actor)
                     ? uv_tcp_bind(&actor->as.tcp, (void *)&address, 0)
                     : uv_pipe_bind2(&actor->as.pipe, local_name(&address), local_length(size), 0));
  /* TCP retries later when a backlog is full. */
  int backlog = is_tcp(actor) ? 256 : (int)ONE_OF(0, 8);
  if (below(8) && CALL(uv_listen(&actor->as.stream, backlog, on_connection)) == 0)
    actor->listens = true;
}

static void be_visited(struct actor *actor) {
  if (actor->listens)
    set_peer(actor, visit_place(family_of(actor), 1 + below(PLACES - 1)));
}

/* Both ends of the connection are then in the loop. */
static void adopt_peer(struct actor *actor) {
  struct actor *other = actor->peer >= 0 ? claim_actor(actor->kind) : NULL;
  if (!other)
    return;
  init_stream(other);
  open_stream(other, actor->peer);
  actor->peer = -1;
  start_reading(other);
}

static void close_and_reset(struct actor *actor) {
  if (is_tcp(actor))
    CALL(uv_tcp_close_reset(&actor->as.tcp, on_closed));
}

static void ask_names(struct actor *actor) {
  struct sockaddr_storage address;
  int size = sizeof address;
  size_t length = sizeof address;
  if (is_tcp(actor)) {
    CALL(uv_tcp_getsockname(&actor->as.tcp, (void *)&address, &size));
    CALL(uv_tcp_getpeername(&actor->as.tcp, (void *)&address, &size));
  } else {
    CALL(uv_pipe_getpeername(&actor->as.pipe, (char *)&address, &length));
  }
}

static void create_stream(struct actor *actor) {
  unsigned way = below(8);
  init_stream(actor);
  if (way < 3)
    open_stream(actor, is_tcp(actor) ? open_tcp_pair(actor) : open_local_pair(actor));
  else if (way < 5)
    connect_somewhere(actor);
  else if (way < 7)
    listen_somewhere(actor);
  if (below(2))
    start_reading(actor);
}

static const struct action actions[] = {
    {start_reading, 8, true}, {stop_reading, 3, true}, {write_some, 14, true}, {write_burst, 1},
    {shut_down, 3, true},     {connect_somewhere, 2},  {listen_somewhere, 1},  {accept_one, 3},
    {be_visited, 10},         {adopt_peer, 1},         {close_and_reset, 1},   {ask_names, 1, true},
    {peer_writes, 12, true},  {peer_reads, 8, true},   {peer_leaves, 4, true},
};
const struct kind tcp_kind = {"tcp", create_stream, actions, COUNT_OF(actions)};
const struct kind pipe_kind = {"pipe", create_stream, actions, COUNT_OF(actions)};
