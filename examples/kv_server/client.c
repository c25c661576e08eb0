/*
 * A connection. It goes round three steps: execute the requests that have come, wait until the log
 * has every change that their replies could reveal, and send those replies.
 *
 * Bytes that come in the last two steps pause the receive. So neither a slow disk nor a client that
 * does not read makes memory grow.
 */
#include "kv.h"

enum { REPLY_BATCH_BYTES = 64 << 10, STOP_LIMIT_NS = 1000000000 };

struct client {
  gyre_op receive, send, close;
  gyre_link link;
  struct log_waiter waiter;
  struct buffer input, replies; /* it is in the first step while it has no replies */
  struct iovec piece;
  int fd;
  bool is_ending; /* its input is dropped */
};

uint64_t idle_limit_ns;
static gyre_link clients = {&clients, &clients};

static void limit_wait(gyre_loop *loop, gyre_op *op) {
  gyre_set_deadline(loop, op, gyre_now_ns(loop) + idle_limit_ns);
}

/* The other operations have called back by now. */
static void on_closed(gyre_loop *loop, gyre_op *op, ssize_t result) {
  (void)loop, (void)result;
  struct client *client = GYRE_CONTAINER_OF(op, struct client, close);
  buffer_clear(&client->input);
  buffer_clear(&client->replies);
  free(client);
}

static void hang_up(gyre_loop *loop, struct client *client) {
  gyre_list_remove(&client->link);
  gyre_list_remove(&client->waiter.link);
  must_start(gyre_close(loop, &client->close, client->fd, on_closed));
}

/* A close with unread input resets the connection, which can destroy the last replies. So the
 * server reads on, and waits for the client to close first. */
static void end_input(gyre_loop *loop, struct client *client) {
  client->is_ending = true;
  buffer_clear(&client->input);
  gyre_resume(loop, &client->receive);
}

static void execute_input(gyre_loop *loop, struct client *client) {
  struct request request;
  struct slice rest = {client->input.bytes, client->input.length};
  size_t used;
  while ((used = parse_request(rest, &request)) && client->replies.length < REPLY_BATCH_BYTES) {
    if (execute(&request, &client->replies))
      log_append(loop, (struct slice){rest.bytes, used});
    rest = (struct slice){rest.bytes + used, rest.length - used};
  }
  buffer_drop_front(&client->input, client->input.length - rest.length);
  if (request.error) {
    reply_line(&client->replies, request.error);
    end_input(loop, client);
  } else if (used == 0) {
    gyre_resume(loop, &client->receive);
  }
}

static void serve(gyre_loop *loop, struct client *client) {
  execute_input(loop, client);
  if (client->replies.length > 0) {
    gyre_set_deadline(loop, &client->receive, UINT64_MAX); /* it is the server's turn */
    log_wait(loop, &client->waiter);
  } else if (!gyre_active(&client->receive.source)) {
    hang_up(loop, client);
  } else {
    if (client->is_ending)
      shutdown(client->fd, SHUT_WR);
    limit_wait(loop, &client->receive);
  }
}

static void on_sent(gyre_loop *loop, gyre_op *op, ssize_t result) {
  struct client *client = GYRE_CONTAINER_OF(op, struct client, send);
  if (gyre_active(&client->close.source))
    return;
  if (result != (ssize_t)client->replies.length) { /* a deadline can also cut it short */
    hang_up(loop, client);
    return;
  }
  buffer_clear(&client->replies);
  serve(loop, client);
}

static void on_committed(gyre_loop *loop, struct log_waiter *waiter) {
  struct client *client = GYRE_CONTAINER_OF(waiter, struct client, waiter);
  client->piece = (struct iovec){client->replies.bytes, client->replies.length};
  must_start(gyre_send(loop, &client->send, client->fd, &client->piece, 1, on_sent));
  limit_wait(loop, &client->send);
}

static void on_received(gyre_loop *loop, gyre_op *op, ssize_t result) {
  struct client *client = GYRE_CONTAINER_OF(op, struct client, receive);
  if (gyre_active(&client->close.source) || (result > 0 && client->is_ending))
    return;
  if (result > 0)
    buffer_append(&client->input, gyre_received(op), (size_t)result);
  if (result < 0)
    hang_up(loop, client);
  else if (client->replies.length == 0)
    serve(loop, client);
  else if (result > 0)
    gyre_pause(loop, op);
}

void client_start(gyre_loop *loop, int fd) {
  struct client *client = allocated(calloc(1, sizeof *client));
  client->fd = fd;
  client->waiter.callback = on_committed;
  gyre_list_init(&client->waiter.link);
  gyre_list_append(&clients, &client->link);
  must_start(gyre_recv_multishot(loop, &client->receive, fd, on_received));
  limit_wait(loop, &client->receive);
}

void clients_stop(gyre_loop *loop) {
  if (idle_limit_ns > STOP_LIMIT_NS)
    idle_limit_ns = STOP_LIMIT_NS;
  for (gyre_link *link; (link = gyre_list_pop(&clients));) {
    struct client *client = GYRE_CONTAINER_OF(link, struct client, link);
    end_input(loop, client);
    if (client->replies.length == 0)
      serve(loop, client);
    else
      limit_wait(loop, &client->send);
  }
}
