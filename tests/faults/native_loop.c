/* The loop of the native API's scenarios, and their common callbacks. */
#include "native_loop.h"

#include <sys/wait.h>

gyre_loop *loop, *second_loop;
gyre_op ops[24];
gyre_watcher watchers[10];
pid_t child;
ssize_t results[COUNT_OF(ops)];
char received[sizeof payload];

void open_loop(void) {
  gyre_set_allocator(faulty_realloc, counted_free);
  assert_ok(gyre_loop_create(NULL, &loop));
  assert_backend(gyre_loop_backend(loop));
}

bool turn_loop(void) {
  return gyre_alive(loop) && gyre_run(loop, GYRE_RUN_ONCE) >= 0;
}

void close_loop(void) {
  for (size_t i = 0; i < COUNT_OF(ops); i++)
    gyre_cancel(loop, &ops[i]);
  for (size_t i = 0; i < COUNT_OF(watchers); i++)
    gyre_watcher_stop(loop, &watchers[i]);
  assert_ok(gyre_run(loop, GYRE_RUN_DEFAULT));
  gyre_pool_shutdown();
  assert_ok(gyre_loop_destroy(loop));
  if (second_loop)
    assert_ok(gyre_loop_destroy(second_loop));
  if (child)
    waitpid(child, NULL, 0);
}

void on_op(gyre_loop *unused, gyre_op *op, ssize_t result) {
  (void)unused;
  results[op - ops] = result;
  finished(op, result);
}

void on_new_fd(gyre_loop *unused, gyre_op *op, ssize_t result) {
  if (result >= 0)
    keep_fd((int)result);
  on_op(unused, op, result);
}

void on_watched(gyre_loop *unused, gyre_watcher *watcher, int events) {
  (void)unused;
  if (went_well(events))
    results[watcher - watchers]++;
}

void receive_payload(int fd, int index, size_t start, size_t end) {
  size_t total = start;
  do {
    START(index, gyre_recv, fd, received + total, end - total, 0, on_op);
    AWAIT(!gyre_active(&ops[index].source));
    total += (size_t)results[index];
  } while (results[index] > 0 && total < end);
  assert_int_equal(total, end);
  assert_memory_equal(received, payload, end);
}

static void on_bytes(gyre_loop *unused, gyre_op *op, ssize_t result) {
  if (result <= 0) {
    on_op(unused, op, result);
    return;
  }
  assert_memory_equal(gyre_received(op), payload + results[1], (size_t)result);
  results[1] += result;
}

void receive_multishot(void) {
  int fds[2];
  keep_socket_pair(fds);
  START(0, gyre_recv_multishot, fds[0], on_bytes);
  for (ssize_t sent = 0, size = 1; size < 20000; size *= 7) {
    must(gyre_run(loop, GYRE_RUN_NOWAIT));
    assert_int_equal(write(fds[1], payload + sent, (size_t)size), size);
    sent += size;
    AWAIT(results[1] == sent);
  }
  assert_ok(shutdown(fds[1], SHUT_WR));
  settle();
  assert_ok(results[0]);
}
