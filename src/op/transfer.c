/* Reads and writes, of one buffer or of pieces, as the arguments of their next syscall. */
#include "state.h"

void transfer_init(struct transfer *transfer, const gyre_request *request, size_t done) {
  int kind = request->kind;
  *transfer = (struct transfer){.fd = request->fd,
                                .reads = kind == GYRE_REQUEST_READ || kind == GYRE_REQUEST_READV,
                                .iov = request->iov,
                                .count = request->length};
  if (kind == GYRE_REQUEST_READ || kind == GYRE_REQUEST_WRITE) {
    transfer->single =
        (struct iovec){transfer->reads ? request->buffer : (void *)request->bytes, request->length};
    transfer->iov = &transfer->single;
    transfer->count = 1;
  }
  for (; transfer->count > 1 && done >= transfer->iov->iov_len; transfer->count--)
    done -= transfer->iov++->iov_len;
  if (done > 0) { /* the rest of a piece goes alone, as the caller's array may not be changed */
    transfer->single =
        (struct iovec){(char *)transfer->iov->iov_base + done, transfer->iov->iov_len - done};
    transfer->iov = &transfer->single;
    transfer->count = 1;
  }
  transfer->length = iov_size(transfer->iov, transfer->count);
}

static ssize_t call_single(bool reads, int fd, struct iovec piece, int64_t offset) {
  if (offset < 0)
    return reads ? read(fd, piece.iov_base, piece.iov_len)
                 : write(fd, piece.iov_base, piece.iov_len);
  return reads ? pread(fd, piece.iov_base, piece.iov_len, offset)
               : pwrite(fd, piece.iov_base, piece.iov_len, offset);
}

static ssize_t call_vectored(bool reads, int fd, const struct iovec *iov, int count,
                             int64_t offset) {
  if (offset < 0)
    return reads ? readv(fd, iov, count) : writev(fd, iov, count);
  return reads ? preadv(fd, iov, count, offset) : pwritev(fd, iov, count, offset);
}

ssize_t transfer_call(const struct transfer *transfer, int fd, int64_t offset) {
  return RETRY_SYSCALL(
      transfer->count == 1
          ? call_single(transfer->reads, fd, *transfer->iov, offset)
          : call_vectored(transfer->reads, fd, transfer->iov, (int)transfer->count, offset));
}

ssize_t transfer_all(const gyre_request *request, size_t done) {
  size_t whole = transfer_size(request);
  do {
    struct transfer transfer;
    transfer_init(&transfer, request, done);
    ssize_t result = transfer_call(&transfer, request->fd,
                                   request->offset < 0 ? -1 : request->offset + (int64_t)done);
    if (result < 0 || (result == 0 && done < whole))
      return result < 0 ? result : -EIO;
    done += (size_t)result;
  } while (done < whole);
  return (ssize_t)done;
}
