/*
 * Seeded traffic on streams, with sends, receives, cancels, releases and watchers mixed at random,
 * from callbacks too. Every operation must call back once, and the bytes must be the ones sent.
 */
#include "tools.h"

#include <stdlib.h>

enum { FLOWS = 8, OPS = 4, CHUNK = 12000, STEPS = 1500 };

struct transfer {
  gyre_op op;
  struct flow *flow;
  struct iovec piece;
  unsigned char bytes[CHUNK];
  uint64_t serial;
  bool active;
};

/* One direction of a link. Flows 2n and 2n + 1 share their fds. */
static struct flow {
  int from, to;
  struct transfer sends[OPS], receives[OPS];
  uint64_t serials, last_send, last_receive;
  uint64_t sent, received, sent_hash, received_hash;
  struct probe probe;
} flows[FLOWS];

static unsigned short dice[3];
static bool winding_down;

static unsigned below(unsigned limit) {
  return (unsigned)(nrand48(dice) >> 8) % limit;
}

static void step(void);

/* Only those that moved bytes must keep their order: a cancel may overtake. */
static void account(gyre_op *op, ssize_t result, uint64_t *last, uint64_t *count, uint64_t *hash) {
  struct transfer *transfer = GYRE_CONTAINER_OF(op, struct transfer, op);
  assert_true(transfer->active);
  transfer->active = false;
  if (result != -ECANCELED) {
    assert_in_range(result, 1, transfer->piece.iov_len);
    assert_true(transfer->serial > *last);
    *last = transfer->serial;
    *count += (uint64_t)result;
    for (ssize_t i = 0; i < result; i++)
      *hash = *hash * 31 + transfer->bytes[i];
  }
  if (!winding_down && below(2))
    step();
}

static void on_sent(gyre_loop *unused UNUSED, gyre_op *op, ssize_t result) {
  struct flow *flow = GYRE_CONTAINER_OF(op, struct transfer, op)->flow;
  account(op, result, &flow->last_send, &flow->sent, &flow->sent_hash);
}

static void on_received(gyre_loop *unused UNUSED, gyre_op *op, ssize_t result) {
  struct flow *flow = GYRE_CONTAINER_OF(op, struct transfer, op)->flow;
  account(op, result, &flow->last_receive, &flow->received, &flow->received_hash);
}

static void start_transfer(struct flow *flow, bool sends) {
  struct transfer *transfer = &(sends ? flow->sends : flow->receives)[below(OPS)];
  if (transfer->active)
    return;
  size_t size = 1 + below(below(2) ? 20 : CHUNK);
  transfer->flow = flow;
  transfer->piece = (struct iovec){transfer->bytes, size};
  transfer->serial = ++flow->serials;
  transfer->active = true;
  for (size_t i = 0; sends && i < size; i++)
    transfer->bytes[i] = (unsigned char)(transfer->serial * 101 + i + i / 251);
  if (sends)
    assert_ok(gyre_send(loop, &transfer->op, flow->from, &transfer->piece, 1, on_sent));
  else
    assert_ok(gyre_recv(loop, &transfer->op, flow->to, transfer->bytes, size, 0, on_received));
}

static void step(void) {
  static const uint32_t modes[] = {0, GYRE_EDGE, GYRE_ONESHOT, GYRE_UNPINNED, GYRE_HINT};
  struct flow *flow = &flows[below(FLOWS)];
  unsigned choice = below(32);
  if (choice < 24) {
    start_transfer(flow, choice < 12);
  } else if (choice < 28) {
    struct transfer *victim = &(choice % 2 ? flow->sends : flow->receives)[below(OPS)];
    assert_int_equal(gyre_cancel(loop, &victim->op), victim->active ? 0 : -ENOENT);
  } else if (choice == 28) {
    assert_ok(gyre_release_fd(loop, flow->to));
  } else if (choice == 29) {
    start_probe(&flow->probe, flow->to,
                (below(2) ? GYRE_IN : GYRE_OUT) | modes[below(COUNT_OF(modes))]);
  } else {
    gyre_watcher_stop(loop, &flow->probe.watcher);
  }
}

static void open_flows(unsigned short seed) {
  memset(flows, 0, sizeof flows);
  dice[0] = dice[1] = dice[2] = seed;
  winding_down = false;
  for (int i = 0; i < FLOWS; i += 2) {
    int fds[2];
    make_link(i == 0 ? LINK_TCP : LINK_UNIX, fds);
    for (int end = 0; end < 2; end++) {
      assert_ok(setsockopt(fds[end], SOL_SOCKET, SO_SNDBUF, &(int){i ? 4096 : 65536}, sizeof(int)));
      flows[i + end].from = fds[end];
      flows[i + end].to = fds[!end];
    }
  }
}

static bool any_active(const struct transfer *transfers) {
  for (int i = 0; i < OPS; i++)
    if (transfers[i].active)
      return true;
  return false;
}

/* Nothing is cancelled here until all has arrived, so an operation that was forgotten hangs. */
static void close_flows(void) {
  winding_down = true;
  for (struct flow *flow = flows; flow < flows + FLOWS; flow++)
    gyre_watcher_stop(loop, &flow->probe.watcher);
  for (struct flow *flow = flows; flow < flows + FLOWS; flow++) {
    while (any_active(flow->sends) || flow->received < flow->sent) {
      start_transfer(flow, false);
      assert_true(gyre_run(loop, GYRE_RUN_ONCE) >= 0);
    }
    assert_true(flow->sent > 0);
    assert_int_equal(flow->received, flow->sent);
    assert_int_equal(flow->received_hash, flow->sent_hash);
  }
  for (struct flow *flow = flows; flow < flows + FLOWS; flow++)
    discard(flow->to);
  run();
}

static void take_a_turn(void) {
  turns(1);
}

static void stop_soon(gyre_loop *unused UNUSED, gyre_hook *hook UNUSED) {
  if (below(4) == 0)
    gyre_stop(loop);
  step();
}

static void run_for_some_turns(void) {
  gyre_hook idle = {0};
  assert_ok(gyre_hook_start(loop, &idle, GYRE_PHASE_IDLE, stop_soon));
  assert_int_equal(gyre_run(loop, GYRE_RUN_DEFAULT), 1);
  gyre_hook_stop(loop, &idle);
}

static void run_seeds(unsigned short count, bool changes_thread) {
  for (unsigned short seed = 1; seed <= count; seed++) {
    open_flows(seed);
    for (int i = 0; i < STEPS; i++) {
      step();
      if (changes_thread && below(150) == 0)
        on_another_thread(take_a_turn);
      else if (below(6) == 0)
        below(2) ? take_a_turn() : run_for_some_turns();
    }
    close_flows();
  }
}

TEST(random_traffic_arrives_whole) {
  run_seeds(10, false);
}

TEST(random_traffic_arrives_whole_in_an_embedded_loop) {
  assert_true(gyre_loop_fd(loop) >= 0);
  run_seeds(5, false);
}

TEST(hazard_08_random_traffic_arrives_whole_across_threads) {
  run_seeds(3, true);
}
