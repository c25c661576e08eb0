/* What idle connections cost on the native API. */
#include "native.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

/* The least of the loop's receive buffers. */
enum { CONNECTIONS = 9000, AT_A_TIME = 50, BUFFER_BYTES = 2048, MESSAGE_BYTES = 2000, ROUNDS = 2 };

static gyre_op receives[CONNECTIONS];
static int pairs[CONNECTIONS][2];
static size_t bytes_received;

static void on_bytes(gyre_loop *unused, gyre_op *op, ssize_t result) {
  (void)unused, (void)op;
  bytes_received += result > 0 ? (size_t)result : 0;
}

static size_t resident_bytes(void) {
  char text[100] = "";
  FILE *file = fopen("/proc/self/statm", "r");
  assert_non_null(fgets(text, sizeof text, file));
  fclose(file);
  return strtoul(strchr(text, ' '), NULL, 10) * (size_t)getpagesize();
}

/* The pool's buffers are used in turn, so one that grew with the connections would show. */
TEST(idle_connections_hold_no_receive_buffer) {
  static const char message[MESSAGE_BYTES];
  const rlim_t fds = 2 * CONNECTIONS + 100;
  if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){fds, fds}) != 0)
    skip_because("the limit on open files is too low");
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  skip_because("a sanitizer adds to every allocation");
#endif
  skip_under_qemu("the resident memory is QEMU's");
  memset(receives, 0, sizeof receives);
  for (size_t i = 0; i < CONNECTIONS; i++)
    make_socket_pair(pairs[i]);
  size_t before = resident_bytes(), sent = 0;
  for (size_t i = 0; i < CONNECTIONS; i++)
    assert_ok(gyre_recv_multishot(loop, &receives[i], pairs[i][0], on_bytes));
  for (size_t i = 0; i < (size_t)ROUNDS * CONNECTIONS; i++) {
    sent += (size_t)write(pairs[i % CONNECTIONS][1], message, sizeof message);
    while (i % AT_A_TIME == AT_A_TIME - 1 && bytes_received < sent)
      assert_int_equal(gyre_run(loop, GYRE_RUN_ONCE), 1);
  }
  assert_int_equal(bytes_received, sizeof message * ROUNDS * CONNECTIONS);
  size_t each = (resident_bytes() - before) / CONNECTIONS;
  printf("%d idle connections cost the loop %zu bytes each\n", CONNECTIONS, each);
  assert_in_range(each, 0, BUFFER_BYTES - 1);
  for (size_t i = 0; i < CONNECTIONS; i++) {
    assert_ok(gyre_release_fd(loop, pairs[i][0]));
    close(pairs[i][0]);
    close(pairs[i][1]);
  }
  assert_ok(gyre_run(loop, GYRE_RUN_DEFAULT));
}
