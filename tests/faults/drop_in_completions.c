/* The drop-in's ring requests, under faults in their completions. None may show. */
#include "drop_in.h"
#include "files.h"

#include <netinet/tcp.h>

enum { PAIRS = 2, ROUNDS = 8, PIECE_BYTES = 100 };

static uv_tcp_t streams[PAIRS];
static int peers[PAIRS];
static size_t bytes_read[PAIRS], rounds_written;

static void lend_buffer(uv_handle_t *handle, size_t size, uv_buf_t *buffer) {
  (void)handle, (void)size;
  *buffer = uv_buf_init(received, 1000);
}

static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer) {
  size_t *total = &bytes_read[(uv_tcp_t *)stream - streams];
  if (!went_well(count))
    return;
  assert_memory_equal(buffer->base, payload + *total, (size_t)count);
  *total += (size_t)count;
}

/* All write in one callback, so that their bytes leave in a batch. */
static void write_pieces(uv_timer_t *timer) {
  (void)timer;
  const uv_buf_t piece = uv_buf_init(payload + rounds_written++ * PIECE_BYTES, PIECE_BYTES);
  for (size_t i = 0; i < PAIRS; i++)
    assert_int_equal(uv_try_write(STREAM(streams[i]), &piece, 1), PIECE_BYTES);
}

static void echo_piece(int fd) {
  char piece[PIECE_BYTES];
  while (recv(fd, piece, sizeof piece, MSG_PEEK) < PIECE_BYTES)
    uv_run(loop, UV_RUN_NOWAIT);
  assert_int_equal(read(fd, piece, sizeof piece), PIECE_BYTES);
  assert_int_equal(write(fd, piece, sizeof piece), PIECE_BYTES);
}

static void on_connected(uv_connect_t *request, int status) {
  finished(request, status);
}

static void keep_streams_busy(void) {
  static uv_timer_t timer;
  static uv_connect_t request;
  struct sockaddr_in address;
  int listener = keep_fd(make_listener(&address));
  must(uv_timer_init(loop, &timer));
  for (size_t i = 0; i < PAIRS; i++) {
    must(uv_tcp_init(loop, &streams[i]));
    must(uv_tcp_nodelay(&streams[i], 1));
    started(&request,
            uv_tcp_connect(&request, &streams[i], (struct sockaddr *)&address, on_connected));
    settle();
    peers[i] = keep_fd(accept4(listener, NULL, NULL, SOCK_NONBLOCK));
    assert_ok(setsockopt(peers[i], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
    must(uv_read_start(STREAM(streams[i]), lend_buffer, on_read));
  }
  for (size_t round = 1; round <= ROUNDS; round++) {
    must(uv_timer_start(&timer, write_pieces, 0, 0));
    AWAIT(rounds_written == round);
    for (size_t i = 0; i < PAIRS; i++)
      echo_piece(peers[i]);
    for (size_t i = 0; i < PAIRS; i++)
      AWAIT(bytes_read[i] == round * PIECE_BYTES);
  }
  for (size_t i = 0; i < PAIRS; i++)
    assert_int_equal(read(peers[i], received, 1), -1);
}

TEST(multishot_receives_and_batched_sends) {
  sweep_completions(keep_streams_busy, "fast");
}

TEST(streams_on_ring_polls) {
  sweep_completions(keep_streams_busy, "ring_polls");
}

static void on_transferred(uv_fs_t *request) {
  if (went_well(request->result))
    assert_int_equal(request->result, 2 * BLOCK_BYTES);
  finished(request, 0);
  uv_fs_req_cleanup(request);
}

static void transfer_directly(void) {
  enum { PIECES = 4, PIECE = 2 * BLOCK_BYTES };
  static _Alignas(BLOCK_BYTES) char out[PIECES][PIECE], in[PIECES][PIECE];
  static uv_fs_t request;
  int fd = keep_fd(open_direct("file", O_RDWR | O_CREAT));
  memcpy(out, payload, sizeof out);
  for (int i = 0; i < 2 * PIECES; i++) {
    int piece = i % PIECES;
    const uv_buf_t buffer = uv_buf_init(i < PIECES ? out[piece] : in[piece], PIECE);
    started(&request, (i < PIECES ? uv_fs_write : uv_fs_read)(
                          loop, &request, fd, &buffer, 1, (int64_t)piece * PIECE, on_transferred));
    settle();
  }
  assert_memory_equal(in, payload, sizeof in);
}

TEST(direct_file_transfers) {
  sweep_completions(transfer_directly, "");
}
