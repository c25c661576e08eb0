/*
 * The load client, the same for every server. Replies are taken in the order they come, so that no
 * server gains from the order in which it serves.
 *
 * In a closed loop, a connection sends its next requests when it has the replies to its last ones.
 * In an open loop (--rate), each request has a due time that no reply can change, and its latency
 * runs from then. So a stall counts against every request that it delays, sent or not.
 *
 * The window begins and ends with nothing in flight. So all the CPU time in it belongs to counted
 * requests, and the server is asleep, which is when the kernel's account of that time is exact.
 */
#include "measure.h"
#include "requests.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { OPENING_BATCH = 32, PATIENCE_S = 30, SETTLE_US = 1000 };
static const uint64_t SECOND_NS = 1000000000;

static struct connection *connections;
static const struct transport *transport;
static bool spinning;
static size_t in_flight;
static uint64_t replies, deadline_ns;

static struct {
  uint64_t start_ns; /* 0 in a closed loop */
  uint64_t total, sent;
  /* A queue of the idle connections, so that all of them take turns. */
  struct connection *first_idle, *last_idle;
} schedule;

static uint64_t due_ns(uint64_t request) {
  return schedule.start_ns + request / options.rate * SECOND_NS +
         request % options.rate * SECOND_NS / options.rate;
}

static void add_idle(struct connection *connection) {
  connection->next_idle = NULL;
  *(schedule.first_idle ? &schedule.last_idle->next_idle : &schedule.first_idle) = connection;
  schedule.last_idle = connection;
}

static void send_now(struct connection *connection, uint64_t now_ns) {
  connection->sent_ns = now_ns;
  in_flight += options.depth;
  send_requests(connection, options.depth);
}

void request_answered(struct connection *connection, uint64_t now_ns) {
  uint64_t began_ns = schedule.start_ns ? due_ns(connection->request++) : connection->sent_ns;
  histogram_add(&latencies, now_ns - began_ns);
  replies++;
  in_flight--;
  if (connection->in_flight > 0)
    return;
  if (schedule.start_ns)
    add_idle(connection);
  else if (now_ns < deadline_ns)
    send_now(connection, now_ns);
}

/* A client that slept would charge the server for waking it, by an amount that varies. */
static bool take_replies(uint64_t timeout_ns) {
  return transport->poll(spinning ? 0 : timeout_ns);
}

static void wait_for_all_replies(void) {
  while (in_flight > 0) {
    if (take_replies(SECOND_NS))
      continue;
    uint64_t give_up_ns = clock_ns() + PATIENCE_S * SECOND_NS;
    while (!take_replies(SECOND_NS))
      if (clock_ns() > give_up_ns)
        fail("the server left %zu requests unanswered for %d s", in_flight, PATIENCE_S);
  }
}

/* Each of these connections sends once, and again until the time is up. */
static void run_closed_loop(size_t first, size_t count, uint64_t duration_ns) {
  deadline_ns = clock_ns() + duration_ns;
  for (size_t i = first; i < first + count; i++)
    send_now(&connections[i], clock_ns());
  wait_for_all_replies();
}

static bool is_due(uint64_t request, uint64_t now_ns) {
  return request < schedule.total && due_ns(request) <= now_ns;
}

static void send_due_requests(uint64_t now_ns) {
  while (schedule.first_idle && is_due(schedule.sent, now_ns)) {
    struct connection *connection = schedule.first_idle;
    schedule.first_idle = connection->next_idle;
    size_t count = 1;
    while (count < options.depth && is_due(schedule.sent + count, now_ns))
      count++;
    connection->request = schedule.sent;
    schedule.sent += count;
    in_flight += count;
    send_requests(connection, count);
  }
}

/* A server that falls behind gets as long again to catch up. What is unsent even then is counted
 * with the time that it has waited, which its latency would have exceeded. */
static void run_open_loop(void) {
  schedule.total = (uint64_t)((double)options.duration_ns * (double)options.rate / 1e9 + 0.5);
  schedule.total += schedule.total == 0;
  for (size_t i = 0; i < options.connections; i++)
    add_idle(&connections[i]);
  uint64_t now_ns = schedule.start_ns = clock_ns();
  uint64_t end_ns = due_ns(schedule.total);
  uint64_t cutoff_ns = end_ns + (end_ns - schedule.start_ns);
  for (; now_ns < cutoff_ns; now_ns = clock_ns()) {
    send_due_requests(now_ns);
    if (schedule.sent == schedule.total)
      break;
    take_replies((schedule.first_idle ? due_ns(schedule.sent) : cutoff_ns) - now_ns);
  }
  wait_for_all_replies();
  while ((now_ns = clock_ns()) < end_ns)
    take_replies(end_ns - now_ns);
}

static void count_unsent(uint64_t now_ns) {
  for (uint64_t request = schedule.sent; request < schedule.total; request++)
    histogram_add(&latencies, now_ns - due_ns(request));
  printf("offered=%" PRIu64 "\nunsent=%" PRIu64 "\n", schedule.total,
         schedule.total - schedule.sent);
}

/* Small batches keep the backlog from overflowing, and keep the buffers of requests in flight out
 * of the memory figure. What the first batch costs is the server's start, so it does not count. */
static void open_connections(void) {
  uint64_t base_bytes = 0;
  for (size_t first = 0; first < options.connections; first += OPENING_BATCH) {
    size_t left = options.connections - first;
    size_t count = left < OPENING_BATCH ? left : OPENING_BATCH;
    for (size_t i = first; i < first + count; i++) {
      connections[i].phase = (unsigned)(i % PATTERN_PERIOD);
      open_connection(&connections[i]);
    }
    run_closed_loop(first, count, 0);
    if (first == 0)
      base_bytes = subject_resident_bytes();
  }
  uint64_t bytes = subject_resident_bytes();
  if (options.connections > OPENING_BATCH)
    printf("bytes_per_connection=%" PRIu64 "\n",
           (bytes > base_bytes ? bytes - base_bytes : 0) / (options.connections - OPENING_BATCH));
}

/* For each connection, so that a server which adapts to busy ones is measured after that. */
enum { WARM_UP_SENDS = 8 };

static void measure_window(void) {
  memset(&latencies, 0, sizeof latencies);
  replies = 0;
  usleep(SETTLE_US);
  syscalls_mark();
  uint64_t cpu_ns = subject_cpu_ns();
  uint64_t start_ns = clock_ns();
  if (options.rate)
    run_open_loop();
  else
    run_closed_loop(0, options.connections, options.duration_ns);
  uint64_t end_ns = clock_ns();
  usleep(SETTLE_US);
  cpu_ns = subject_cpu_ns() - cpu_ns;
  syscalls_mark();
  if (options.rate)
    count_unsent(end_ns);
  bool in_pieces = options.piece && strcmp(options.workload, "tcp") == 0;
  size_t pieces = in_pieces ? (options.size - 1) / options.piece + 1 : 1;
  print_figures(replies * pieces, end_ns - start_ns, cpu_ns);
}

void run_load(unsigned port, bool spin) {
  spinning = spin;
  prctl(PR_SET_TIMERSLACK, 1L); /* or a client that sleeps would send 50 us late */
  transport = requests_prepare(port);
  connections = allocate(options.connections * sizeof *connections);
  open_connections();
  do
    run_closed_loop(0, options.connections, options.warm_up_ns);
  while (replies < options.warm_up_count ||
         replies < WARM_UP_SENDS * options.connections * options.depth);
  measure_window();
}
