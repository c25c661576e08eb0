/* One TCP path from end to end: accept, connect, send, receive, close. */
#include "native.h"

static void record(gyre_loop *unused, gyre_op *op, ssize_t result) {
  (void)unused, (void)op;
  note("%zd", result);
}

static int accepted;

static void keep_fd(gyre_loop *unused, gyre_op *op, ssize_t result) {
  (void)unused, (void)op;
  accepted = (int)result;
}

TEST(tcp_serves_closes_and_binds_again) {
  struct sockaddr_in address;
  int listener = make_listener(&address);
  int client = socket(AF_INET, SOCK_STREAM, 0);
  gyre_op ops[3] = {0};
  assert_ok(gyre_accept(loop, &ops[0], listener, NULL, NULL, keep_fd));
  assert_ok(
      gyre_connect(loop, &ops[1], client, (struct sockaddr *)&address, sizeof address, record));
  assert_ok(gyre_run(loop, GYRE_RUN_DEFAULT));
  assert_notes("0");

  char text[] = "abc";
  char received[8] = "";
  const struct iovec piece = {text, 3};
  assert_ok(gyre_send(loop, &ops[0], client, &piece, 1, record));
  assert_ok(gyre_send(loop, &ops[1], client, &piece, 1, record));
  assert_ok(gyre_run(loop, GYRE_RUN_DEFAULT));
  assert_ok(gyre_recv(loop, &ops[0], accepted, received, sizeof received, 0, record));
  assert_ok(gyre_run(loop, GYRE_RUN_DEFAULT));
  assert_notes("3 3 6");
  assert_string_equal(received, "abcabc");

  assert_ok(gyre_recv(loop, &ops[0], accepted, received, sizeof received, 0, record));
  assert_int_equal(gyre_run(loop, GYRE_RUN_NOWAIT), 1);
  assert_ok(gyre_close(loop, &ops[1], accepted, record));
  assert_ok(gyre_close(loop, &ops[2], listener, record));
  assert_ok(gyre_run(loop, GYRE_RUN_DEFAULT));
  assert_notes("-125 0 0");
  close(client);

  const int on = 1;
  listener = socket(AF_INET, SOCK_STREAM, 0);
  assert_ok(setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on));
  assert_ok(bind(listener, (struct sockaddr *)&address, sizeof address));
  assert_ok(listen(listener, 1));
  close(listener);
}
