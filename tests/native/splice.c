/* gyre_splice. In each link, [1] writes what [0] reads. */
#include "bulk.h"

#include <fcntl.h>
#include <sys/resource.h>

static int in[2], out[2];
static struct call call, other, third;
static struct iovec pieces[2];

static void make_links(enum link from, enum link to) {
  call = other = third = (struct call){0};
  make_link(from, in);
  make_narrow_link(to, out);
}

static void discard_links(void) {
  discard_both(in);
  discard_both(out);
}

static void start_splice(struct call *splice, size_t length) {
  assert_ok(gyre_splice(loop, &splice->op, in[0], out[1], length, record));
}

static void assert_arrives(const char *text) {
  assert_int_equal(collect(out[0], arrived, strlen(text)), strlen(text));
  assert_memory_equal(arrived, text, strlen(text));
}

/* Splices until `text` has been moved, as each may be short. */
static void splice_text(const char *text) {
  for (size_t moved = 0; moved < strlen(text); moved += (size_t)call.result) {
    start_splice(&call, SIZE_MAX);
    assert_true(result_of(&call) > 0);
  }
  assert_arrives(text);
}

static size_t pumped;

static void pump(gyre_loop *unused UNUSED, gyre_op *op, ssize_t result) {
  assert_true(result >= 0);
  pumped += (size_t)result;
  if (result > 0)
    assert_ok(gyre_splice(loop, op, in[0], out[1], SIZE_MAX, pump));
}

/* Through a slow reader, and up to the end of the input. */
static void pump_bulk(void) {
  pumped = 0;
  assert_ok(gyre_splice(loop, &call.op, in[0], out[1], SIZE_MAX, pump));
  for (size_t written = 0, total = 0; total < BULK;) {
    ssize_t size = write(in[1], bulk + written, BULK - written);
    written += size > 0 ? (size_t)size : 0;
    total += collect(out[0], arrived + total, written - total < 20000 ? written - total : 20000);
  }
  discard(in[1]);
  run();
  assert_int_equal(pumped, BULK);
  assert_memory_equal(arrived, bulk, BULK);
  discard(in[0]);
  discard_both(out);
}

TEST(a_splice_moves_every_byte_between_any_two_kinds_of_fd) {
  const enum link kinds[] = {LINK_TCP, LINK_UNIX, LINK_PIPE};
  for (size_t from = 0; from < COUNT_OF(kinds); from++)
    for (size_t to = 0; to < COUNT_OF(kinds); to++) {
      make_links(kinds[from], kinds[to]);
      pump_bulk();
    }
}

static void pump_without_fds(void) {
  struct rlimit limit, none;
  make_links(LINK_TCP, LINK_UNIX);
  turns(1);
  assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
  int first_free = dup(in[0]);
  close(first_free);
  none = (struct rlimit){(rlim_t)first_free, limit.rlim_max};
  assert_ok(setrlimit(RLIMIT_NOFILE, &none));
  pump_bulk();
  assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
}

TEST(a_splice_needs_no_free_fd) {
  run_in_child(pump_without_fds);
}

TEST(a_splice_takes_no_more_than_its_length_and_keeps_order_on_both_fds) {
  struct call first_read = {.name = "read"}, last_read = {0};
  char first, last;
  make_links(LINK_UNIX, LINK_UNIX);
  call.name = "splice";
  start_recv(&first_read, in[0], &first, 1);
  start_text(&other, out[1], &pieces[0], "<");
  start_splice(&call, 2);
  start_recv(&last_read, in[0], &last, 1);
  third.name = "send";
  start_text(&third, out[1], &pieces[1], ">");
  assert_int_equal(result_of(&other), 1);
  assert_sleeps();
  assert_int_equal(write(in[1], "abcde", 5), 5);
  run();
  assert_notes("read splice send");
  assert_in_range(call.result, 1, 2);
  assert_true(first == 'a' && last == 'b' + call.result);
  assert_arrives(call.result == 2 ? "<bc>" : "<b>");
  discard_links();
}

TEST(a_splice_behind_a_blocked_send_takes_nothing) {
  make_links(LINK_UNIX, LINK_UNIX);
  size_t stuck = choke(out[1]);
  start_text(&other, out[1], &pieces[0], "<");
  feed(in, "abc");
  start_splice(&call, 3);
  assert_sleeps();
  expire(&call);
  assert_int_equal(result_of(&call), -ETIMEDOUT);
  start_splice(&call, 3);
  turns(2);
  assert_int_equal(collect(out[0], arrived, stuck), stuck);
  assert_arrives("<");
  for (ssize_t moved = result_of(&call); moved < 3; moved += result_of(&call)) {
    assert_true(call.result > 0);
    start_splice(&call, 3);
  }
  assert_arrives("abc");
  run();
  discard_links();
}

TEST(a_socket_can_echo_to_itself_and_blocking_fds_do_not_block) {
  make_links(LINK_UNIX, LINK_UNIX);
  assert_ok(fcntl(in[0], F_SETFL, 0));
  assert_ok(gyre_splice(loop, &call.op, in[0], in[0], 9, record));
  turns(2);
  assert_int_equal(write(in[1], "abc", 3), 3);
  assert_in_range(result_of(&call), 1, 3);
  assert_int_equal(collect(in[1], arrived, (size_t)call.result), call.result);
  assert_memory_equal(arrived, "abc", (size_t)call.result);
  discard_links();
}

TEST(splices_that_wait_for_input_hold_no_fds) {
  enum { COUNT = 24 };
  static struct call calls[COUNT];
  int links[COUNT][2];
  for (int i = 0; i < COUNT; i++)
    make_socket_pair(links[i]);
  turns(1);
  int before = count_open_fds();
  for (int i = 0; i < COUNT; i++)
    assert_ok(gyre_splice(loop, &calls[i].op, links[i][0], links[i][0], 9, record));
  turns(3);
  assert_in_range(count_open_fds(), before, before + 8);
  for (int i = 0; i < COUNT; i++)
    discard_both(links[i]);
  run();
}

TEST(a_cancel_or_a_deadline_loses_nothing_while_it_waits_for_input) {
  make_links(LINK_TCP, LINK_TCP);
  start_splice(&call, 9);
  start_text(&other, out[1], &pieces[0], "<");
  expire(&call);
  assert_int_equal(result_of(&call), -ETIMEDOUT);
  assert_int_equal(result_of(&other), 1);
  start_splice(&call, 9);
  turns(2);
  assert_ok(gyre_cancel(loop, &call.op));
  feed(in, "abc");
  assert_int_equal(result_of(&call), -ECANCELED);
  assert_arrives("<");
  splice_text("abc");
  discard_links();
}

/* Returns how much is before the splice's bytes. In Linux 6.1 a full local socket still takes some.
 */
static size_t stall_with_bytes(void) {
  make_links(LINK_UNIX, LINK_PIPE);
  size_t stuck = choke(out[1]);
  feed(in, "x"); /* one byte, as a splice may take fewer than there are */
  start_splice(&call, 9);
  turns(3);
  assert_false(is_readable(in[0]));
  return stuck;
}

TEST(an_end_that_loses_bytes_says_so_and_no_send_follows) {
  for (int by_deadline = 0; by_deadline < 2; by_deadline++) {
    size_t stuck = stall_with_bytes();
    start_text(&other, out[1], &pieces[0], "behind");
    if (by_deadline) {
      expire(&call);
      start_splice(&third, 9);
    } else {
      assert_ok(gyre_cancel(loop, &call.op));
      start_splice(&third, 9); /* before the callback */
    }
    assert_int_equal(result_of(&call), -ECONNABORTED);
    assert_int_equal(result_of(&other), -ECONNABORTED);
    assert_int_equal(result_of(&third), -ECONNABORTED);
    assert_int_equal(drain(out[0]), stuck);
    feed(in, "new"); /* and not behind what was lost */
    splice_text("new");
    discard_links();
  }
}

TEST(closing_either_fd_cancels_a_splice_first_even_in_a_chain) {
  for (int round = 0; round < 16; round++) {
    bool closes_input = round & 1, is_chained = round & 2;
    int idle[2];
    make_links(LINK_UNIX, LINK_UNIX);
    make_socket_pair(idle);
    call.name = "splice";
    other.name = "close";
    start_recv(&third, idle[0], arrived, 1);
    gyre_after(is_chained ? &third.op : NULL, &call.op);
    start_splice(&call, 9);
    turns(round & 4 ? 2 : 0);
    assert_ok(gyre_close(loop, &other.op, closes_input ? in[0] : out[1], record));
    assert_int_equal(read(closes_input ? in[1] : out[0], arrived, 1), 0);
    assert_ok(result_of(&other));
    assert_notes("splice close");
    assert_int_equal(call.result, -ECANCELED);
    discard(closes_input ? out[1] : in[0]);
    discard(in[1]);
    discard(out[0]);
    discard_both(idle);
    run();
  }
}

TEST(a_chain_can_supply_either_fd_or_both) {
  for (int which = 1; which <= 3; which++) {
    struct sockaddr_in address;
    int listener = make_listener(&address), client = connect_to(&address);
    make_links(LINK_UNIX, LINK_UNIX);
    assert_ok(gyre_accept(loop, &other.op, listener, NULL, NULL, record));
    assert_ok(gyre_splice(loop, gyre_after(&other.op, &call.op),
                          which & 1 ? GYRE_PREVIOUS_FD : in[0],
                          which & 2 ? GYRE_PREVIOUS_FD : out[1], 9, record));
    assert_ok(gyre_close(loop, gyre_after(&call.op, &third.op), GYRE_PREVIOUS_FD, record));
    assert_int_equal(write(which & 1 ? client : in[1], "x", 1), 1);
    run();
    assert_true(call.result == 1 && third.result == 0);
    assert_int_equal(read(which & 2 ? client : out[0], arrived, 9), 1);
    assert_int_equal(read(client, arrived, 9), 0);
    discard(client);
    discard(listener);
    discard_links();
  }
}

static void splice_to_nobody(void) {
  const enum link kinds[] = {LINK_UNIX, LINK_PIPE};
  sigset_t set;
  assert_true(signal(SIGPIPE, SIG_DFL) != SIG_ERR);
  for (size_t i = 0; i < COUNT_OF(kinds); i++) {
    make_links(LINK_UNIX, kinds[i]);
    discard(out[0]);
    feed(in, "abc");
    start_splice(&call, 9);
    assert_int_equal(result_of(&call), -EPIPE);
    discard_both(in);
    discard(out[1]);
  }
  assert_ok(pthread_sigmask(SIG_BLOCK, NULL, &set));
  assert_false(sigismember(&set, SIGPIPE));

  sigaddset(&set, SIGPIPE);
  assert_ok(pthread_sigmask(SIG_BLOCK, &set, NULL));
  make_links(LINK_UNIX, LINK_PIPE);
  discard(out[0]);
  for (int was_pending = 0; was_pending < 2; was_pending++) {
    feed(in, "abc");
    start_splice(&call, 9);
    assert_int_equal(result_of(&call), -EPIPE);
    assert_ok(sigpending(&set));
    assert_int_equal(sigismember(&set, SIGPIPE), was_pending);
    assert_ok(raise(SIGPIPE));
  }
}

TEST(a_splice_raises_no_sigpipe_and_leaves_the_programs_own_alone) {
  run_in_child(splice_to_nobody);
}

TEST(a_reset_of_the_input_is_no_end_and_does_not_cut_the_output) {
  make_links(LINK_TCP, LINK_UNIX);
  start_splice(&call, 9);
  start_text(&other, out[1], &pieces[0], "next");
  turns(2);
  reset(in[1]);
  assert_int_equal(result_of(&call), -ECONNRESET);
  assert_int_equal(result_of(&other), 4);
  discard(in[0]);
  discard_both(out);
}

TEST(urgent_data_neither_stalls_nor_ends_a_splice) {
  for (int ends = 0; ends < 2; ends++) {
    make_links(LINK_TCP, LINK_UNIX);
    assert_ok(setsockopt(in[0], SOL_SOCKET, SO_OOBINLINE, &(int){1}, sizeof(int)));
    assert_int_equal(send(in[1], "ab!", 3, MSG_OOB), 3);
    assert_int_equal(write(in[1], "cd", 2), 2);
    if (ends)
      assert_ok(shutdown(in[1], SHUT_WR));
    splice_text("ab!cd");
    discard_links();
  }
}

TEST(a_splice_gets_the_bytes_that_were_received_ahead) {
  make_links(LINK_TCP, LINK_UNIX);
  assert_ok(gyre_buffer_socket(loop, in[0], GYRE_READ_AHEAD));
  for (int i = 0; i < 12; i++) {
    start_recv(&other, in[0], arrived, 1);
    turns(1);
    assert_int_equal(write(in[1], "xabc", i < 11 ? 1 : 4), i < 11 ? 1 : 4);
    assert_int_equal(result_of(&other), 1);
  }
  splice_text("abc");
  assert_int_equal(write(in[1], "de", 2), 2);
  splice_text("de");
  discard_links();
}

static void splice_in_child(void) {
  assert_int_equal(result_of(&call), -ECONNABORTED);
  discard_links();
  make_links(LINK_UNIX, LINK_PIPE);
  choke(out[1]);
  feed(in, "child"); /* it stays in whichever pipe the child uses */
  start_splice(&call, 9);
  turns(3);
}

TEST(a_forked_child_shares_no_pipe_and_leaves_taken_bytes_to_its_parent) {
  int link[2];
  struct call spare = {0};
  size_t stuck = stall_with_bytes();
  make_socket_pair(link);
  feed(link, "x");
  assert_ok(gyre_splice(loop, &spare.op, link[0], link[0], 1, record));
  assert_int_equal(result_of(&spare), 1);
  run_in_child(splice_in_child);
  feed(link, "y");
  assert_ok(gyre_splice(loop, &spare.op, link[0], link[0], 1, record));
  assert_int_equal(result_of(&spare), 1);
  assert_int_equal(read(link[1], arrived, 9), 2);
  assert_memory_equal(arrived, "xy", 2);
  assert_int_equal(collect(out[0], arrived, stuck), stuck);
  assert_arrives("x");
  assert_int_equal(result_of(&call), 1);
  discard_both(link);
  discard_links();
}

static void finish_stalled(void) {
  turns(1);
  drain(out[0]);
  assert_int_equal(result_of(&call), 1);
}

TEST(a_splice_goes_on_in_another_thread) {
  stall_with_bytes();
  on_another_thread(finish_stalled);
  assert_arrives("x");
  discard_links();
}

TEST(an_embedder_is_woken_for_both_sides) {
  int fd = gyre_loop_fd(loop);
  make_links(LINK_UNIX, LINK_PIPE);
  choke(out[1]);
  start_splice(&call, 9);
  turns(2);
  feed(in, "x");
  while (is_readable(in[0])) {
    await_events(fd, POLLIN);
    turns(1);
  }
  drain(out[0]);
  while (call.callbacks == 0) {
    await_events(fd, POLLIN);
    turns(1);
  }
  assert_arrives("x");
  discard_links();
}

TEST(unsuitable_arguments_are_refused) {
  int udp[2], file = open("file", O_RDWR | O_CREAT, 0600);
  make_links(LINK_UNIX, LINK_UNIX);
  make_link(LINK_UDP, udp);
  assert_int_equal(gyre_splice(loop, &call.op, in[0], out[1], 0, record), -EINVAL);
  assert_int_equal(gyre_splice(loop, &call.op, in[0], out[1], 1, NULL), -EINVAL);
  const int bad[][2] = {{-1, -EBADF}, {900, -EBADF}, {file, -ENOTSOCK}, {udp[0], -EPROTOTYPE}};
  for (size_t i = 0; i < COUNT_OF(bad); i++) {
    assert_int_equal(gyre_splice(loop, &call.op, bad[i][0], out[1], 1, record), bad[i][1]);
    assert_int_equal(gyre_splice(loop, &call.op, in[0], bad[i][0], 1, record), bad[i][1]);
  }
  start_splice(&call, 1);
  assert_int_equal(gyre_splice(loop, &call.op, in[0], out[1], 1, record), -EBUSY);
  assert_ok(gyre_recv_multishot(loop, &other.op, out[0], record));
  assert_int_equal(gyre_splice(loop, &third.op, out[0], in[1], 1, record), -EBUSY);
  close(file);
  discard_both(udp);
  discard_links();
  run();
}
