/* One row for each kind of request. Whatever the ring would get wrong does not suit it. */
#include "ring.h"

#include "registry.h"

#include <linux/falloc.h>
#include <string.h>

static size_t clamp_length(size_t length) {
  return length < INT32_MAX ? length : INT32_MAX;
}

/* ---- Sockets ---- */

static bool socket_suits(const struct ring *ring, const gyre_request *request) {
  (void)request;
  return ring->takes_sockets;
}

/* A local socket connects at once or not at all. */
static bool connect_suits(const struct ring *ring, const gyre_request *request) {
  return ring->takes_sockets && request->address->sa_family != AF_UNIX;
}

/* musl has an int and padding where the kernel reads a size_t. Its wrappers clear the padding, so a
 * program need not. The ring would take what is there for the length's upper half. */
#define PADDING_IS_CLEAR(pointer, field)                                                           \
  (sizeof(pointer)->field == sizeof(size_t) ||                                                     \
   size_at((const char *)(pointer) + offsetof(__typeof__(*(pointer)), field)) ==                   \
       (size_t)(pointer)->field)

static size_t size_at(const char *bytes) {
  size_t size;
  memcpy(&size, bytes, sizeof size);
  return size;
}

static bool has_clear_padding(const struct msghdr *message) {
  return PADDING_IS_CLEAR(message, msg_iovlen) && PADDING_IS_CLEAR(message, msg_controllen);
}

static bool recvmsg_suits(const struct ring *ring, const gyre_request *request) {
  return ring->takes_sockets && has_clear_padding(request->buffer);
}

/* Control messages have such padding too. */
static bool sendmsg_suits(const struct ring *ring, const gyre_request *request) {
  const struct msghdr *message = request->message;
  if (is_plain_message(message) || sizeof((struct cmsghdr){0}).cmsg_len == sizeof(size_t))
    return ring->takes_sockets;
  return ring->takes_sockets && message->msg_controllen == 0 && has_clear_padding(message);
}

static void prepare_accept(struct io_uring_sqe *sqe, const gyre_request *request) {
  io_uring_prep_accept(sqe, request->fd, request->buffer, request->address_length, request->flags);
}

static void prepare_connect(struct io_uring_sqe *sqe, const gyre_request *request) {
  io_uring_prep_connect(sqe, request->fd, request->address, (socklen_t)request->length);
}

static void prepare_recv(struct io_uring_sqe *sqe, const gyre_request *request) {
  io_uring_prep_recv(sqe, request->fd, request->buffer, clamp_length(request->length),
                     request->flags);
}

static void prepare_recv_multishot(struct io_uring_sqe *sqe, const gyre_request *request) {
  io_uring_prep_recv_multishot(sqe, request->fd, NULL, 0, 0);
  sqe->flags = IOSQE_BUFFER_SELECT;
  sqe->buf_group = 0;
}

static void prepare_recvmsg(struct io_uring_sqe *sqe, const gyre_request *request) {
  io_uring_prep_recvmsg(sqe, request->fd, request->buffer, (unsigned)request->flags);
}

static void prepare_sendmsg(struct io_uring_sqe *sqe, const gyre_request *request) {
  const struct msghdr *message = request->message;
  if (is_plain_message(message))
    io_uring_prep_send(sqe, request->fd, message->msg_iov->iov_base,
                       clamp_length(message->msg_iov->iov_len), request->flags);
  else
    io_uring_prep_sendmsg(sqe, request->fd, message, (unsigned)request->flags);
}

static void prepare_send_zero_copy(struct io_uring_sqe *sqe, const gyre_request *request) {
  io_uring_prep_send_zc(sqe, request->fd, request->bytes, clamp_length(request->length),
                        MSG_NOSIGNAL, 0);
}

/* ---- Files ---- */

static bool file_suits(const struct ring *ring, const gyre_request *request) {
  (void)request;
  return ring->takes_files;
}

/* At the file's position, concurrent ring reads return the same block, and a short write does not
 * move it. Pipes, terminals and devices wait, or do not, where the syscall does the opposite. */
static bool transfer_suits(const struct ring *ring, const gyre_request *request) {
  return ring->takes_files && (request->file_facts & GYRE_FILE_REGULAR) && request->offset >= 0 &&
         transfer_size(request) <= COPY_MAX_BYTES;
}

/* A buffered transfer on a kernel worker is no quicker than on one of ours. */
static bool read_suits(const struct ring *ring, const gyre_request *request) {
  return transfer_suits(ring, request) &&
         (request->file_facts & (GYRE_FILE_DIRECT | GYRE_FILE_MAPPED));
}

/* An append could not be repeated if the loop changed thread. */
static bool write_suits(const struct ring *ring, const gyre_request *request) {
  return transfer_suits(ring, request) &&
         (request->file_facts & (GYRE_FILE_DIRECT | GYRE_FILE_APPEND)) == GYRE_FILE_DIRECT;
}

/* The kernel starts a transfer inside the enter, and waits there for the block map and the journal
 * although it was told not to. So a kernel worker starts those that might need either. */
static void prepare_transfer(int opcode, struct io_uring_sqe *sqe, const gyre_request *request,
                             const void *memory) {
  io_uring_prep_rw(opcode, sqe, request->fd, memory, (unsigned)request->length,
                   (uint64_t)request->offset);
  const unsigned goes_straight_to_disk = GYRE_FILE_MAPPED | GYRE_FILE_DIRECT | GYRE_FILE_IN_BOUNDS;
  if (!(request->file_facts & GYRE_FILE_MAPPED))
    sqe->flags = IOSQE_ASYNC;
  else if ((request->file_facts & goes_straight_to_disk) == goes_straight_to_disk)
    sqe->rw_flags = RWF_NOWAIT; /* no kernel worker takes it over, which saves its fence */
}

static void prepare_read(struct io_uring_sqe *sqe, const gyre_request *request) {
  prepare_transfer(IORING_OP_READ, sqe, request, request->buffer);
}

static void prepare_readv(struct io_uring_sqe *sqe, const gyre_request *request) {
  prepare_transfer(IORING_OP_READV, sqe, request, request->iov);
}

static void prepare_write(struct io_uring_sqe *sqe, const gyre_request *request) {
  prepare_transfer(IORING_OP_WRITE, sqe, request, request->bytes);
}

static void prepare_writev(struct io_uring_sqe *sqe, const gyre_request *request) {
  prepare_transfer(IORING_OP_WRITEV, sqe, request, request->iov);
}

static void prepare_statx(struct io_uring_sqe *sqe, const gyre_request *request) {
  io_uring_prep_statx(sqe, request->fd, request->path, request->flags, request->mask,
                      request->buffer);
}

static bool resize_suits(const struct ring *ring, const gyre_request *request) {
  return ring->takes_files && (request->file_facts & GYRE_FILE_REGULAR) && request->offset >= 0;
}

static bool ftruncate_suits(const struct ring *ring, const gyre_request *request) {
  return resize_suits(ring, request) && ring_has_opcode(ring, RING_OP_FTRUNCATE);
}

/* The other modes move the file's contents, so they could not be repeated. */
static bool fallocate_suits(const struct ring *ring, const gyre_request *request) {
  return resize_suits(ring, request) &&
         !(request->flags & ~(FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE));
}

static void prepare_ftruncate(struct io_uring_sqe *sqe, const gyre_request *request) {
  io_uring_prep_rw(RING_OP_FTRUNCATE, sqe, request->fd, NULL, 0, (uint64_t)request->offset);
}

static void prepare_fallocate(struct io_uring_sqe *sqe, const gyre_request *request) {
  io_uring_prep_fallocate(sqe, request->fd, request->flags, request->offset,
                          (off_t)request->length);
}

#define ROW(kind, ...)                                                                             \
  case GYRE_REQUEST_##kind: {                                                                      \
    static const struct request_type row = {__VA_ARGS__};                                          \
    return &row;                                                                                   \
  }

/* A switch, so that a kind without a row does not compile. */
const struct request_type *request_type_of(const gyre_request *request) {
  switch ((gyre_request_kind)request->kind) {
    ROW(ACCEPT, socket_suits, prepare_accept)
    ROW(CONNECT, connect_suits, prepare_connect)
    ROW(RECV, socket_suits, prepare_recv)
    ROW(RECV_MULTISHOT, socket_suits, prepare_recv_multishot)
    ROW(RECVMSG, recvmsg_suits, prepare_recvmsg)
    ROW(SENDMSG, sendmsg_suits, prepare_sendmsg)
    ROW(SEND_ZERO_COPY, socket_suits, prepare_send_zero_copy)
    ROW(READ, read_suits, prepare_read, .uses_disk = true)
    ROW(WRITE, write_suits, prepare_write, .uses_disk = true)
    ROW(READV, read_suits, prepare_readv, .uses_disk = true)
    ROW(WRITEV, write_suits, prepare_writev, .uses_disk = true)
    ROW(STATX, file_suits, prepare_statx)
    ROW(FTRUNCATE, ftruncate_suits, prepare_ftruncate, .uses_disk = true)
    ROW(FALLOCATE, fallocate_suits, prepare_fallocate, .uses_disk = true)
  case GYRE_REQUEST_POLL:         /* the loop asks for a watch */
  case GYRE_REQUEST_WAIT_PROCESS: /* likewise */
  case GYRE_REQUEST_SEND:         /* arrives as SENDMSG */
  case GYRE_REQUEST_SHUTDOWN:     /* never blocks, but would always go to a kernel worker */
  case GYRE_REQUEST_OPENAT:       /* would not wait for a FIFO's other end */
  case GYRE_REQUEST_CLOSE:        /* would finish too late for an exec of the file */
  case GYRE_REQUEST_FSYNC:    /* reports an error once, so one that a new ring repeats hides it */
  case GYRE_REQUEST_RENAMEAT: /* these three would fail if a new ring repeated them */
  case GYRE_REQUEST_UNLINKAT:
  case GYRE_REQUEST_MKDIRAT:
    break;

  case GYRE_REQUEST_SPLICE: /* no backend is offered these */
  case GYRE_REQUEST_SENDFILE:
  case GYRE_REQUEST_ACCEPT_MULTISHOT:
  case GYRE_REQUEST_SEND_DATAGRAMS:
  case GYRE_REQUEST_RECV_DATAGRAMS:
  case GYRE_REQUEST_CATCH_SIGNAL:
  case GYRE_REQUEST_CHANNEL_RECEIVE:
  case GYRE_REQUEST_RESOLVE:
  case GYRE_REQUEST_CONNECT_HOST:
    break;
  }
  return NULL;
}

bool ring_supports(const gyre_backend *backend, const gyre_request *request) {
  const struct ring *ring = (const struct ring *)backend;
  const struct request_type *type = request_type_of(request);
  struct io_uring_sqe sqe;
  if (!type || !type->suits(ring, request))
    return false;
  type->prepare(&sqe, request);
  return ring_has_opcode(ring, sqe.opcode);
}
